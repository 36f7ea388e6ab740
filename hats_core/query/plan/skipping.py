"""Use what a table records of each tile: to skip tiles that a filter rules out, and to give extremes.

This happens once for a query, before its tasks are made, and reads no leaf.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hats_core.arrays import Ints
from hats_core.expression import Node, Statistics, may_pass
from hats_core.query.plan.base import Plan
from hats_core.query.plan.expressions import Assign, ElementQuery, Query
from hats_core.query.plan.filters import Lookup
from hats_core.query.plan.sources import Scan
from hats_core.query.plan.steps import Rename, Select, WholeTiles, Within
from hats_core.sky.healpix import KEY_COLUMN
from hats_core.sky.pixels import merge_ranges
from hats_core.sky.ranges import WHOLE_SKY, intersect

#: The steps that give no row which does not come from one of their child's, at the same key.
_ROW_BY_ROW = (Select, Rename, Within, WholeTiles, Query, ElementQuery, Assign, Lookup)


@dataclass(frozen=True, eq=False)
class _Promising(WholeTiles):
    """The partitions that the statistics leave for the filter which follows."""


def _find_conditions(plan: Plan) -> tuple[Node, ...]:
    """Those of a filter that has not been judged yet."""
    if not isinstance(plan, Query | Lookup) or isinstance(plan.child, _Promising):
        return ()
    if isinstance(plan, Query):
        return (plan.node,)
    return tuple(each for each in plan.conditions if not set(each.paths) <= set(plan.indexes))


def _has_conditions(plan: Plan) -> bool:
    return bool(_find_conditions(plan)) or any(map(_has_conditions, plan._parts))


def skip_tiles(plan: Plan, ranges: Ints) -> Plan:
    """A plan with the same partitions, and the same rows in these ranges, that opens fewer leaves."""
    if not _has_conditions(plan):
        return plan
    tiles = plan.tiles_in(ranges)
    inputs = plan.inputs(tiles)
    changed = {name: skip_tiles(each, own) for name, (each, own) in inputs.items()}
    if conditions := _find_conditions(plan):
        child, own = changed["child"], inputs["child"][1]
        changed["child"] = _Promising(child, _judge(child, conditions, own))
    return plan._changed(**changed)


def _judge(plan: Plan, conditions: tuple[Node, ...], ranges: Ints) -> Ints:
    """The sky without the stored tiles, in some ranges, in which no row of a plan meets the conditions."""
    source = plan
    while isinstance(source, _ROW_BY_ROW):
        source = source.child
    paths = {leaf.path for each in conditions for leaf in each.references if not leaf.nest} - {KEY_COLUMN}
    if not isinstance(source, Scan) or not source.table.properties.has_leaves:
        return WHOLE_SKY
    names = {path: name for path in paths if (name := plan.stored_name(path))}
    if not (names and len(tiles := source.tiles_in(intersect(ranges, plan.cover)))):
        return WHOLE_SKY
    known = source.table.statistics(list(names.values()), tiles)
    statistics = {
        path: Statistics(each.least, each.greatest, each.nulls, each.rows)
        for path, name in names.items()
        if (each := known.get(name))
    }
    skipped = merge_ranges(tiles.select(~may_pass(conditions, statistics, len(tiles))).ranges)
    gaps = np.concatenate([WHOLE_SKY[0, :1], skipped.ravel(), WHOLE_SKY[0, 1:]]).reshape(-1, 2)
    return gaps[gaps[:, 0] < gaps[:, 1]]


def promising_ranges(plan: Plan) -> Ints:
    """Ranges outside which a plan from `skip_tiles` has no rows."""
    ranges = WHOLE_SKY
    while isinstance(plan, _ROW_BY_ROW):
        ranges = intersect(ranges, plan.ranges) if isinstance(plan, _Promising) else ranges
        plan = plan.child
    return ranges


def _find_whole_table(plan: Plan) -> Scan | None:
    """The stored table, if a plan has all its rows and no others."""
    while isinstance(plan, Select | Rename | Assign):
        plan = plan.child
    return plan if isinstance(plan, Scan) and plan.table.properties.has_leaves else None


def recorded_range(plan: Plan, path: str) -> tuple[pa.Scalar, pa.Scalar] | None:
    """The least and greatest value of a column or `nest.field`, nulls and NaN aside, if they are recorded.

    Text is left out, since a writer may cut its bounds short.
    """
    scan = _find_whole_table(plan)
    found = scan.table.column_range(name) if scan and (name := plan.stored_name(path)) else None
    if found is None or found[0].type in (pa.string(), pa.binary(), pa.null()):
        return None
    if pa.types.is_floating(kind := found[0].type) and found[0].as_py() == 0:  # Parquet states it as -0.0
        return pa.scalar(0.0, kind), found[1]
    return found
