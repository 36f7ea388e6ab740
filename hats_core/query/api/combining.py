"""Check the arguments of a match or a join, name its columns, and make its plan."""

from __future__ import annotations

import logging
import numbers
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from hats_core.convert.angles import radius_in_arcsec, to_number
from hats_core.convert.columns import warn_of_case_twins
from hats_core.errors import ArgumentError, CatalogError, HatsWarning, listed, require_columns
from hats_core.format.layout import DIR_COLUMN, ORDER_COLUMN, PIXEL_COLUMN
from hats_core.format.properties import Properties
from hats_core.query.api.origin import Origin
from hats_core.query.join.full_join import FullJoin
from hats_core.query.join.joins import Join, Links, LocalJoin, NearJoin
from hats_core.query.join.matches import OUTER_POSITION_COLUMNS, Match, OuterMatch
from hats_core.query.join.pairing import DISTANCE_COLUMN
from hats_core.query.plan.base import Plan
from hats_core.query.plan.steps import renamed
from hats_core.sky.matching import Limits

_PATH_COLUMNS = {f"{p}{name}" for p in ("", "join_") for name in (ORDER_COLUMN, DIR_COLUMN, PIXEL_COLUMN)}
_ROUNDING_ARCSEC = 1e-4  # of the largest separation that an association states


class Side(NamedTuple):
    """A catalog, taken apart."""

    plan: Plan
    origin: Origin
    properties: Properties

    @property
    def names(self) -> list[str]:
        return self.plan.shape.schema.names

    def near(self, arcsec: float) -> Plan:
        return self.origin.with_margin(self.plan, arcsec)


@dataclass(frozen=True)
class Naming:
    """How the columns of the two sides are told apart: by suffixes, or by nesting the right ones."""

    suffixes: Sequence[str] | None = None
    method: str | None = None
    nest: str | None = None
    log: bool = False

    def new_names(
        self, left: Side, right: Side, added: Iterable[str]
    ) -> tuple[dict[str, str], dict[str, str]]:
        """For each side, the new name of each column. `added` are the names of the result's own columns."""
        if self.nest is not None:
            if self.nest in left.names or not isinstance(self.nest, str) or not self.nest:
                raise ArgumentError(
                    f"A new column cannot be called {self.nest!r}. Choose a nested_column_name."
                )
            suffixes, clashes = ("", f"_{right.properties.name}"), set(added)
            return {n: n for n in left.names}, {n: n + suffixes[1] * (n in clashes) for n in right.names}
        suffixes = self._suffixes(left, right)
        clashes = {*added, *(set(left.names) & set(right.names))}
        if self.method == "all_columns":
            clashes = {*left.names, *right.names}
        elif self.method not in (None, "overlapping_columns"):
            raise ArgumentError(
                f"suffix_method is 'overlapping_columns' or 'all_columns', not {self.method!r}."
            )
        lefts, rights = (
            {name: name + suffix * (name in clashes) for name in side.names}
            for side, suffix in zip((left, right), suffixes, strict=True)
        )
        names = [*lefts.values(), *rights.values(), *added]
        if len(set(names)) < len(names):
            repeated = dict.fromkeys(name for name in names if names.count(name) > 1)
            raise ArgumentError(f"Two columns would each be called {listed(repeated)}. Give other suffixes.")
        warn_of_case_twins(names, "Rename one, or give suffix_method='all_columns'")
        if self.log and (changes := [f"{a} to {b}" for a, b in (*lefts.items(), *rights.items()) if a != b]):
            logging.getLogger("hats_core").info("Renamed %s.", listed(changes))
        return lefts, rights

    def _suffixes(self, left: Side, right: Side) -> tuple[str, str]:
        names = left.properties.name, right.properties.name
        if self.suffixes is None:
            return ("", "_right") if names[0] == names[1] else (f"_{names[0]}", f"_{names[1]}")
        if isinstance(self.suffixes, str) or [type(each) for each in self.suffixes] != [str, str]:
            raise ArgumentError(f"suffixes must be two texts, such as ('_a', '_b'), not {self.suffixes!r}.")
        return self.suffixes[0], self.suffixes[1]


def match_limits(n_neighbors: Any, radius_arcsec: Any, min_radius_arcsec: Any) -> Limits:
    arcsec = radius_in_arcsec(1.0 if radius_arcsec is None else radius_arcsec, "radius_arcsec")
    least = 0 if min_radius_arcsec is None else to_number(min_radius_arcsec, "arcsec", "min_radius_arcsec")
    if not 0 <= least < arcsec:
        raise ArgumentError(
            f"min_radius_arcsec must be at least 0 and below the radius ({arcsec:g}), not {least:g}."
        )
    if n_neighbors == "all":
        return Limits(arcsec, None, least)
    if n_neighbors is not None and (not isinstance(n_neighbors, numbers.Integral) or int(n_neighbors) < 1):
        raise ArgumentError(
            f"n_neighbors must be a whole number of at least 1, or 'all', not {n_neighbors!r}."
        )
    return Limits(arcsec, int(n_neighbors or 1), least)


def match_plan(
    left: Side,
    right: Side,
    naming: Naming,
    limits: Limits,
    how: str,
    *,
    one_to_one: bool,
    require_margin: bool,
) -> Plan:
    _check_how(how, ("inner", "left") if naming.nest else ("inner", "left", "outer"))
    _check_positions(left, right, "A cross-match")
    if one_to_one and limits.neighbours != 1:
        raise ArgumentError("one_to_one pairs each row with one other. Leave out n_neighbors.")
    if require_margin:
        _require_margin(right, limits.arcsec)
    added = [DISTANCE_COLUMN, *(OUTER_POSITION_COLUMNS if how == "outer" else ())]
    lefts, rights = naming.new_names(left, right, added)
    left_plan = left.near(limits.arcsec) if one_to_one or how == "outer" else left.plan
    plans = renamed(left_plan, lefts), renamed(right.near(limits.arcsec), rights)
    return (OuterMatch if how == "outer" else Match)(*plans, how, naming.nest, limits, one_to_one)


def _check_how(how: str, choices: Sequence[str]) -> None:
    if how not in choices:
        raise ArgumentError(f"how must be one of {listed(map(repr, choices))} here, not {how!r}.")


def _check_frames(left: Side, right: Side) -> None:
    a, b = left.properties, right.properties
    if a.frame != b.frame:
        raise ArgumentError(
            f"{a.name} is in the {a.frame} frame and {b.name} in the {b.frame}. "
            "Import one again with positions in the other's frame."
        )


def _check_positions(left: Side, right: Side, action: str) -> None:
    for side in (left, right):
        side.plan.shape.require_sky(action)
    _check_frames(left, right)
    a, b = left.properties, right.properties
    if a.epoch and b.epoch and _year(a.epoch) != _year(b.epoch):
        epochs = f"{a.name} has positions for {a.epoch} and {b.name} for {b.epoch}"
        warnings.warn(f"{epochs}, so stars that move may be missed.", HatsWarning, stacklevel=4)


def _year(epoch: str) -> float | str:
    try:
        return float(epoch.strip().removeprefix("J"))
    except ValueError:
        return epoch.strip()


def _require_margin(right: Side, arcsec: float) -> None:
    margin = right.origin.margin_of(right.plan)
    if not margin or margin.arcsec < arcsec:
        has = f"a margin of only {margin.arcsec:g} arcsec" if margin else "no margin"
        raise ArgumentError(
            f"{right.properties.name} has {has}, and require_right_margin asks for {arcsec:g} arcsec. "
            "Build one with `hats margin`, or leave that argument out: the match is complete without it."
        )


def join_plan(
    left: Side, right: Side, naming: Naming, on: tuple[str, str] | Side, how: str, radius_arcsec: Any
) -> Plan:
    """By the two key columns that `on` names, or through the association that it is."""
    _check_how(how, ("inner", "left"))
    links, keys = (
        (on if on.properties.has_leaves else None, _linked_keys(on)) if isinstance(on, Side) else (None, on)
    )
    for side, name in zip((left, right), keys, strict=True):
        require_columns([name], side.names, side.properties.name)
        if not side.plan.shape.placed:
            side.plan.shape.require_sky("A join")
    lefts, rights = naming.new_names(left, right, _link_extras(links) if links else ())
    if radius_arcsec is not None:
        _check_positions(left, right, "A join within a radius")
    arcsec = None if radius_arcsec is None else radius_in_arcsec(radius_arcsec, "radius_arcsec")
    if links and arcsec is None and links.properties.max_separation_arcsec is not None:
        _check_frames(left, right)
        margin = right.origin.margin_of(right.plan)
        reach = max(links.properties.max_separation_arcsec + _ROUNDING_ARCSEC, margin.arcsec if margin else 0)
    else:
        reach = arcsec
    plans = renamed(left.plan, lefts), renamed(right.near(reach) if reach else right.plan, rights)
    common = (*plans, how, naming.nest, lefts[keys[0]], rights[keys[1]], _links(links) if links else None)
    join: Join
    if reach is None:
        join = FullJoin(*common, right.origin.index(right.plan, keys[1]))
    else:
        join = (LocalJoin if arcsec is None else NearJoin)(*common, reach)
    join.check()
    return join


def _linked_keys(links: Side) -> tuple[str, str]:
    about = links.properties
    if about.kind != "association":
        raise ArgumentError(f"through must be an association, but {about.name} is of kind {about.kind}.")
    in_leaves = {about.primary_column_in_leaves, about.join_column_in_leaves}
    if not (about.primary_column and about.join_column) or (
        about.has_leaves and in_leaves - set(links.names)
    ):
        raise CatalogError(
            f"The association {about.name} lacks its key columns, or their names in its properties."
        )
    return about.primary_column, about.join_column


def _link_extras(links: Side) -> list[str]:
    keys = links.properties.primary_column_in_leaves, links.properties.join_column_in_leaves
    return [name for name in links.names if name not in {*keys, *_PATH_COLUMNS}]


def _links(links: Side) -> Links:
    about = links.properties
    return Links(
        links.plan, about.primary_column_in_leaves, about.join_column_in_leaves, tuple(_link_extras(links))
    )
