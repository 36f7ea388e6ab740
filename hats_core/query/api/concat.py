"""Check the arguments of `concat`, and give its result its properties and its margin."""

from __future__ import annotations

from dataclasses import dataclass

from hats_core.errors import ArgumentError, listed
from hats_core.format.properties import Properties
from hats_core.query.plan.base import Plan
from hats_core.query.plan.computed_margin import ComputedMargin
from hats_core.query.plan.concat import concat_plan
from hats_core.query.relation import Margin, Origin, Relation, require_same_sky


def concatenate(first: Relation, second: Relation, join: str, ignore_empty_margins: bool) -> Relation:
    if join not in ("outer", "inner"):
        raise ArgumentError(f"join is 'outer' or 'inner', not {join!r}.")
    require_same_sky(first, second, "concat")
    ours, theirs = (side.plan.shape.position_columns or ("none",) for side in (first, second))
    if ours != theirs:
        raise ArgumentError(
            f"The position columns are {listed(ours)} in one catalog and {listed(theirs)} in the other. "
            "Rename them to agree."
        )
    plan = concat_plan(first.plan, second.plan, shared_only=join == "inner")
    motions = first.shape.motion_columns, second.shape.motion_columns
    if motions[0] and motions[1] and motions[0] != motions[1] and plan.shape.motion_columns:
        raise ArgumentError(
            f"The proper motions are {listed(motions[0])} in one catalog and {listed(motions[1])} in the "
            "other, so at_epoch would move only some rows. Rename them to agree, or drop them."
        )
    has_motions = first.shape.motion_columns or second.shape.motion_columns
    if has_motions and first.shape.has_other_epoch(second.shape) and not plan.shape.epoch_column:
        raise ArgumentError(
            f"{first.name} has positions for {first.shape.epoch} and {second.name} for {second.shape.epoch}, "
            "and their stars move. Bring one to the other's epoch first, with at_epoch."
        )
    ra, dec = plan.shape.position_columns or (None, None)
    is_whole = all(side.origin.keeps_all_rows(side.plan) for side in (first, second))
    counts = [side.about.total_rows for side in (first, second)]
    unknown = ("size_kb", "sky_fraction", "order", "default_columns", "sort_columns", "skymap_order")
    properties = plan.shape.describe(first.about).replace(
        **dict.fromkeys(unknown),
        total_rows=sum(counts) if is_whole and None not in counts else None,
        ra_column=ra,
        dec_column=dec,
    )
    earlier = first.origin.open_margin if first.plan is first.origin.source else None
    is_alike = isinstance(earlier, _CommonMargin) and earlier.ignore_empty == ignore_empty_margins
    sides = earlier.sides if isinstance(earlier, _CommonMargin) and is_alike else (first,)
    open_margin = _CommonMargin((*sides, second), plan, properties, ignore_empty_margins)
    return Relation(plan, Origin(plan, properties, open_margin=open_margin, is_counted=is_whole), properties)


@dataclass(frozen=True)
class _CommonMargin:
    """Opens a margin as wide as the narrowest of the sides'. It is made from the rows, so it is whole."""

    sides: tuple[Relation, ...]
    plan: Plan
    main: Properties
    ignore_empty: bool  #: whether there is one even if some side has none

    def __call__(self) -> Margin | None:
        widths = [margin.arcsec for side in self.sides if (margin := side.origin.margin_of(side.plan))]
        if len(widths) < (1 if self.ignore_empty else len(self.sides)) or not self.plan.shape.has_positions:
            return None
        properties = self.main.replace(
            name=f"{self.main.name}_margin",
            product_type="margin",
            primary_table=self.main.name,
            margin_arcsec=min(widths),
            total_rows=None,
        )
        return Margin(ComputedMargin(self.plan, min(widths)), properties)
