"""Check the arguments of a join, and make its plan."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from hats_core.errors import ArgumentError, CatalogError, require_columns
from hats_core.expression.literals import convert_values
from hats_core.format.layout import DIR_COLUMN, ORDER_COLUMN, PIXEL_COLUMN
from hats_core.keys import common_key_type, distinct_keys, normalize_keys
from hats_core.query.api.alignment import unused_name
from hats_core.query.api.match_epochs import align_positions, names_epochs
from hats_core.query.api.naming import Naming
from hats_core.query.join.arguments import check_how
from hats_core.query.join.full_join import FullJoin
from hats_core.query.join.joins import Join, Links, LocalJoin, NearJoin, TableJoin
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
