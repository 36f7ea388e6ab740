"""The data for a catalog's coverage and its pictures, as cut down by its steps."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from hats_core.arrays import Floats, Ints, to_numpy
from hats_core.errors import ArgumentError, require_columns
from hats_core.format.skymap import SkyMap
from hats_core.query.api.origin import Origin
from hats_core.query.plan.base import Plan, Request
from hats_core.query.runtime.running import RunOptions, Task, running
from hats_core.sky.healpix import KEY_ORDER
from hats_core.sky.ranges import WHOLE_SKY, cells_to_ranges, intersect

_CELLS_ACROSS = 256
_DEEPEST_MOC_ORDER = 18


def split_options(options: dict[str, Any]) -> Any:
    """Take out the options that are for computing, and return them."""
    return {name: options.pop(name) for name in RunOptions.__annotations__ if name in options}


def coverage(plan: Plan, origin: Origin) -> Ints:
    """Ranges outside which there are no rows, according to the steps and any stored sky map."""
    if origin.table and origin.table.kind == "index":
        return WHOLE_SKY[:0]
    if plan.source is origin.source and origin.table and origin.table.skymap:
        occupied = origin.table.skymap.read()
        return intersect(plan.cover, cells_to_ranges(occupied.cells, occupied.order))
    return plan.cover


def moc(plan: Plan, origin: Origin) -> Any:
    if origin.table and origin.keeps_all_rows(plan):
        return origin.table.moc
    from mocpy import MOC

    ranges = coverage(plan, origin)
    finest = int(np.bitwise_or.reduce(ranges, axis=None, initial=1 << 2 * KEY_ORDER))
    depth = min(KEY_ORDER - ((finest & -finest).bit_length() - 1) // 2, _DEEPEST_MOC_ORDER)
    return MOC.from_depth29_ranges(depth, ranges.astype(np.uint64))


def density(plan: Plan, origin: Origin, options: RunOptions) -> SkyMap:
    """The stored sky map if it is that of these very rows; otherwise they are counted."""
    if origin.keeps_all_rows(plan) and origin.table and origin.table.skymap:
        stored = origin.table.skymap.read()
        if stored.counts.sum() == origin.properties.total_rows:
            return stored
    if plan.shape.key_place is None and not plan.shape.has_positions:
        plan.shape.require_sky("A map of density")
    span = int(np.diff(plan.cover).sum()) // _CELLS_ACROSS**2
    order = min(KEY_ORDER - span.bit_length() // 2, _DEEPEST_MOC_ORDER)
    with running(options) as run:
        found = run.each_tile(
            partial(_counted, order), plan.prepared(WHOLE_SKY, run), Request(WHOLE_SKY, ()), "Counting"
        )
        return SkyMap.total(order, (piece for _, piece in found))


def _counted(order: int, task: Task) -> SkyMap:
    return SkyMap.total(order, (SkyMap.of_keys(rows.keys, order) for rows in task.rows()))


def points(plan: Plan, names: tuple[str | None, ...], options: RunOptions) -> list[Floats]:
    """These columns as floats. None, as the first or the second, stands for the rows' own position."""
    columns = tuple(dict.fromkeys(name for name in names if name))
    require_columns(columns, plan.shape.schema.names, "the catalog")
    for field in map(plan.shape.schema.field, columns):
        if not any(
            test(field.type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
        ):
            raise ArgumentError(f"The column {field.name!r} holds {field.type}. Choose one of numbers.")
    if None in names and not plan.shape.has_positions:
        raise ArgumentError("These rows have no positions. Name the columns with ra_column and dec_column.")
    request = replace(Request(WHOLE_SKY, columns), positions=None in names)
    with running(options) as run:
        found = run.each_tile(
            partial(_values, names), plan.prepared(WHOLE_SKY, run), request, "Reading", ordered=True
        )
        return list(
            np.concatenate(
                [np.empty((len(names), 0)), *(part for _, parts in found for part in parts)], axis=1
            )
        )


def _values(names: tuple[str | None, ...], task: Task) -> list[Floats]:
    return [
        np.stack(
            [
                to_numpy(rows.table[name].cast(pa.float64(), safe=False)) if name else rows.positions[axis]
                for axis, name in enumerate(names)
            ]
        )
        for rows in task.rows()
    ]
