"""Put two catalogs together: name the columns of a match or a join, and make the plan of a join."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Any, NamedTuple

import pyarrow as pa

from hats_core.convert.columns import warn_of_case_twins
from hats_core.errors import ArgumentError, CatalogError, listed, require_columns
from hats_core.expression.literals import convert_values
from hats_core.format.layout import DIR_COLUMN, ORDER_COLUMN, PIXEL_COLUMN
from hats_core.keys import common_key_type, distinct_keys, normalize_keys
from hats_core.query.api.alignment import unused_name
from hats_core.query.api.match_epochs import align_positions, names_epochs
from hats_core.query.join.arguments import check_how, refuse_repeated_names, suffix_names
from hats_core.query.join.full_join import FullJoin
from hats_core.query.join.joins import Join, Links, LocalJoin, NearJoin, TableJoin
from hats_core.query.join.pairing import ColumnLabel, Pairing
from hats_core.query.optimize import stored_name
from hats_core.query.plan.base import Plan
from hats_core.query.plan.lookup import Lookup
from hats_core.query.plan.moved import Shifted, displacements
from hats_core.query.plan.sources import Held
from hats_core.query.plan.steps import renamed, selected
from hats_core.query.relation import Relation, require_same_frame
from hats_core.sky.angles import radius_in_arcsec
from hats_core.table.opening import RecordedVersion

_PATH_COLUMNS = {f"{p}{name}" for p in ("", "join_") for name in (ORDER_COLUMN, DIR_COLUMN, PIXEL_COLUMN)}
_ROUNDING_ARCSEC = 1e-4  # of the largest separation that an association states


class NewNames(NamedTuple):
    """For each side, the new name of each column; and where each column of the result comes from."""

    left: dict[str, str]
    right: dict[str, str]
    labels: dict[str, ColumnLabel]


@dataclass(frozen=True)
class Naming:
    """How the columns of the two sides are told apart: by suffixes, or by nesting the right ones."""

    suffixes: Sequence[str] | None = None
    method: str | None = None
    nest: str | None = None
    log: bool = False

    @property
    def suffix_method(self) -> str:
        return "overlapping_columns" if self.method is None else self.method

    def new_names(
        self, left: Relation, right: Relation, added: Sequence[str], *, with_right: bool = True
    ) -> NewNames:
        """`added` are the names of the result's own columns."""
        earlier = _earlier_labels(left.plan)
        if self.nest is not None:
            if self.nest in left.names or not isinstance(self.nest, str) or not self.nest:
                raise ArgumentError(
                    f"A new column cannot be called {self.nest!r}. Choose a nested_column_name."
                )
            rights = {name: f"{name}_{right.name}" if name in added else name for name in right.names}
            return NewNames({name: name for name in left.names}, rights, earlier)
        suffixes, shown = self.suffixes_for(left, right), right.names if with_right else []
        if earlier and with_right and self.method is None:
            names = self._chain_names(left, right, added, earlier)
        else:
            lefts, rights = suffix_names(left.names, shown, added, suffixes, self.suffix_method)
            names = _label(lefts, rights, added, suffixes, earlier)
        if not with_right:
            return NewNames(names.left, {name: name for name in right.names}, names.labels if earlier else {})
        warn_of_case_twins(list(names.labels), "Rename one, or give suffix_method='all_columns'")
        changes = [
            f"{old} to {new}" for old, new in (*names.left.items(), *names.right.items()) if old != new
        ]
        if self.log and changes:
            logging.getLogger("hats_core").info("Renamed %s.", listed(changes))
        return names

    def _chain_names(
        self, left: Relation, right: Relation, added: Sequence[str], earlier: Mapping[str, ColumnLabel]
    ) -> NewNames:
        """For a left side that is a match or a join already, where a plain name must not pass to a newcomer.

        A right column gets its suffix if any earlier catalog has a column of its name. A left column that
        clashes gets that of the catalog that it comes from.
        """
        left_suffix, right_suffix = self.suffixes_for(left, right)
        if self.suffixes is None:
            used = {label.suffix for label in earlier.values()}
            options = chain([right_suffix], (f"{right_suffix}_{number}" for number in count(2)))
            right_suffix = next(suffix for suffix in options if suffix not in used)
        taken = {*left.names, *added, *(label.name for label in earlier.values())}
        rights = {name: name + right_suffix if name in taken else name for name in right.names}
        lefts = {name: name for name in left.names}
        for name in lefts.keys() & {*right.names, *added}:
            label = earlier.get(name) if self.suffixes is None else None
            is_suffixed = label and label.suffix and name == label.name + label.suffix
            lefts[name] = name if is_suffixed else name + (label.suffix if label else left_suffix)
        refuse_repeated_names([*lefts.values(), *rights.values(), *added])
        return _label(lefts, rights, added, (left_suffix, right_suffix), earlier)

    def suffixes_for(self, left: Relation, right: Relation) -> tuple[str, str]:
        names = left.name, right.name
        if self.suffixes is None:
            return ("", "_right") if names[0] == names[1] else (f"_{names[0]}", f"_{names[1]}")
        if isinstance(self.suffixes, str) or [type(each) for each in self.suffixes] != [str, str]:
            raise ArgumentError(f"suffixes must be two texts, such as ('_a', '_b'), not {self.suffixes!r}.")
        return self.suffixes[0], self.suffixes[1]


def _label(
    lefts: dict[str, str],
    rights: dict[str, str],
    added: Sequence[str],
    suffixes: tuple[str, str],
    earlier: Mapping[str, ColumnLabel],
) -> NewNames:
    """The columns that a match adds count as the right side's."""
    labels = {new: earlier.get(old, ColumnLabel(old, suffixes[0])) for old, new in lefts.items()}
    labels |= {new: ColumnLabel(old, suffixes[1]) for old, new in rights.items()}
    return NewNames(lefts, rights, labels | {name: ColumnLabel(name, suffixes[1]) for name in added})


def _earlier_labels(plan: Plan) -> dict[str, ColumnLabel]:
    """By their present names, the labels of the columns that come unchanged from a match or a join."""
    names: dict[str, str] = {name: name for name in plan.shape.schema.names}
    while not isinstance(plan, Pairing):
        if not names or "child" not in plan.traits:
            return {}
        child = plan.children["child"]
        names = {new: plan.source_path(old) or old for new, old in names.items()}
        plan, names = child, {new: old for new, old in names.items() if child.shape.has(old)}
    return {new: plan.labels[old] for new, old in names.items() if old in plan.labels}


@dataclass(frozen=True, kw_only=True)
class JoinRule:
    """What makes a pair and which rows stay, as `Catalog.join` was told."""

    on: tuple[str, str] | Relation  #: two key columns, or an association
    how: str
    radius_arcsec: Any
    epoch: Any


def join_plan(left: Relation, right: Relation, naming: Naming, rule: JoinRule) -> Plan:
    check_how(rule.how, ("inner", "left"))
    on, is_table = rule.on, isinstance(right.plan, Held) and not right.shape.has_positions
    links, keys = (
        (on if on.about.has_leaves else None, _linked_keys(on)) if isinstance(on, Relation) else (None, on)
    )
    for side, name in zip((left, right), keys, strict=True):
        require_columns([name], side.names, side.name)
        if not side.shape.placed and not (side is right and is_table):
            side.shape.require_sky("A join")
    lefts, rights, labels = naming.new_names(left, right, _link_extras(links) if links else ())
    arcsec = reach = (
        None if rule.radius_arcsec is None else radius_in_arcsec(rule.radius_arcsec, "radius_arcsec")
    )
    if rule.epoch is not None and (arcsec is None or names_epochs(rule.epoch, left, right)):
        raise ArgumentError("In a join, epoch goes with radius_arcsec, and is a year or 'ignore'.")
    if arcsec is not None:
        left, right = align_positions(left, right, rule.epoch, "A join within a radius")
    elif (
        links
        and links.about.max_separation_arcsec is not None
        and not (is_table or displacements(right.plan))
        and not (_has_changed(left, links) or _has_changed(right, links))
    ):
        require_same_frame(left, right)
        margin = right.origin.margin_of(right.plan)
        reach = max(links.about.max_separation_arcsec + _ROUNDING_ARCSEC, margin.arcsec if margin else 0)
    if links:
        _check_link_places(left, links)
    left_plan = left.plan
    if is_table and rule.how == "inner" and not links:
        left_plan = _with_keys_of(left, keys[0], right, keys[1])
    plans = renamed(left_plan, lefts), renamed(right.near(reach) if reach else right.plan, rights)
    common = (
        *plans,
        rule.how,
        naming.nest,
        lefts[keys[0]],
        rights[keys[1]],
        _links(links, left, keys[0]) if links else None,
    )
    join: Join
    if is_table:
        join = TableJoin(*common, labels=labels)
    elif reach is None:
        join = FullJoin(*common, right.origin.index(right.plan, keys[1]), labels=labels)
    else:
        join = (LocalJoin if arcsec is None else NearJoin)(*common, reach, labels=labels)
    join.check()
    return join


def _with_keys_of(left: Relation, name: str, table: Relation, table_name: str) -> Plan:
    """The left rows that have a key of a table in memory. An index or statistics then spare most reading."""
    assert isinstance(table.plan, Held)
    own = left.shape.field(name)
    if pa.types.is_floating(common_key_type(own, table.shape.field(table_name))):
        return left.plan  # keys that are equal as doubles may differ in their own types
    (rows,) = table.plan.parts.values()
    index = left.origin.index(left.plan, name)
    values = convert_values(distinct_keys(normalize_keys(rows.table[table_name])), own.type)
    return Lookup(left.plan, {name: values}, {name: index} if index else {})


def _linked_keys(links: Relation) -> tuple[str, str]:
    about = links.about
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


def _check_link_places(left: Relation, links: Relation) -> None:
    """A link is sought in its left row's tile, so the rows must lie where they did when it was made."""
    epoch, steps = links.shape.epoch, displacements(left.plan)
    if epoch and (not left.shape.epoch or left.shape.has_other_epoch(links.shape)):
        raise ArgumentError(
            f"The association {links.name} is for the positions of {epoch}, and those of {left.name} are "
            f"not. Move them first, with at_epoch({epoch!r})."
        )
    if steps and (not epoch or any(isinstance(step, Shifted) for step in steps)):
        raise ArgumentError(
            f"The association {links.name} is for the stored positions of {left.name}. Join first, and move "
            "the result."
        )


def _link_extras(links: Relation) -> list[str]:
    keys = links.about.primary_column_in_leaves, links.about.join_column_in_leaves
    return [name for name in links.names if name not in {*keys, *_PATH_COLUMNS}]


def _has_changed(side: Relation, links: Relation) -> bool:
    """Whether a side may be of another version than an association was made from, and so have moved rows."""
    if (table := side.origin.table) is None:
        return False
    opened = links.origin.table and links.origin.table.opened
    steps = opened.snapshot.record.steps if isinstance(opened, RecordedVersion) else ()
    sources = (each for step in steps for each in step.details.get("sources", ()))
    versions = {each["version"] for each in sources if table.catalog_id and each["id"] == table.catalog_id}
    return table.version not in (versions or {1})


def _links(links: Relation, left: Relation, key: str) -> Links:
    """If the left rows may have moved, each link is first brought to its row, by a pass over the keys."""
    about, plan = links.about, links.plan
    if _has_changed(left, links):
        stored = None if displacements(left.plan) else stored_name(left.plan, key)
        rows = selected(left.origin.source if stored else left.plan, [stored or key])
        own = unused_name(links.names)
        plan = FullJoin(
            renamed(rows, {stored or key: own}),
            plan,
            "inner",
            None,
            own,
            about.primary_column_in_leaves,
            None,
        )
    return Links(
        plan, about.primary_column_in_leaves, about.join_column_in_leaves, tuple(_link_extras(links))
    )
