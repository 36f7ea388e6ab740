"""Merge a catalog with a map of the sky, such as a dust map, where both have partitions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from hats_core.arrays import Ints, empty_table
from hats_core.errors import ArgumentError
from hats_core.query.api.naming import Naming
from hats_core.query.plan.base import SOME_ROWS, Plan, Request
from hats_core.query.plan.chain import Step
from hats_core.query.plan.functions import Call
from hats_core.query.plan.rows import Rows
from hats_core.query.plan.shape import Shape
from hats_core.query.plan.steps import renamed
from hats_core.query.plan.workspace import Workspace
from hats_core.query.relation import Relation, require_same_sky
from hats_core.query.run.mapping import (
    Mapped,
    empty_frame,
    read_frame,
    read_whole_tile,
    with_checked_positions,
)
from hats_core.sky.pixels import Pixel, Tiles, merge_ranges
from hats_core.sky.ranges import finer_tiles, intersect, pixel_to_ranges

if TYPE_CHECKING:
    import pandas as pd


def _common_tiles(plan: Plan, other: Plan) -> Tiles:
    """Cells that each lie in one tile of both plans."""
    tiles = finer_tiles(plan.tiles, other.tiles)
    return tiles.select(tiles.touching(merge_ranges(other.tiles.ranges)) & tiles.touching(plan.cover))


def _tile_around(plan: Plan, cell: Pixel) -> Pixel:
    return plan.tiles_in(pixel_to_ranges(cell))[0]


def _inputs(child: Plan, other: Plan, tiles: Tiles) -> dict[str, tuple[Plan, Ints]]:
    ranges = merge_ranges(tiles.ranges)
    return {"child": (child, ranges), "other": (other, merge_ranges(other.tiles_in(ranges).ranges))}


@dataclass(frozen=True, eq=False)
class MappedWithMap(Mapped):
    """The function gets a cell's rows, the map's whole partition there, and the tiles of the two."""

    other: Plan = field(kw_only=True)

    @cached_property
    def tiles(self) -> Tiles:
        return _common_tiles(self.child, self.other)

    def _empty_arguments(self) -> tuple[Any, ...]:
        return empty_frame(self.child), empty_frame(self.other), Pixel(0, 0), Pixel(0, 0)

    def _arguments(self, frame: pd.DataFrame, tile: Pixel, workspace: Workspace) -> tuple[Any, ...]:
        map_tile = _tile_around(self.other, tile)
        values = read_frame(self.other, map_tile, workspace)
        return (
            frame,
            empty_frame(self.other) if values is None else values,
            _tile_around(self.child, tile),
            map_tile,
        )

    def inputs(self, tiles: Tiles) -> dict[str, tuple[Plan, Ints]]:
        return _inputs(self.child, self.other, tiles)


@dataclass(frozen=True, eq=False)
class MergedByKey(Step):
    """Each row with the row of `other` that has the next key, among those of the partition it lies in."""

    other: Plan
    direction: str

    keeps = SOME_ROWS

    @cached_property
    def shape(self) -> Shape:
        added = (each.with_nullable(True) for each in self.other.shape.schema)
        return replace(self.child.shape, schema=pa.schema([*self.child.shape.schema, *added]), key_place=0)

    @cached_property
    def tiles(self) -> Tiles:
        return _common_tiles(self.child, self.other)

    @cached_property
    def cover(self) -> Ints:
        return intersect(merge_ranges(self.tiles.ranges), self.child.cover)

    def _split_columns(self, paths: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        own, names = set(self.child.shape.schema.names), self.shape.columns_of(paths)
        return tuple(name for name in names if name in own), tuple(name for name in names if name not in own)

    def read(self, request: Request, workspace: Workspace) -> Iterator[Rows]:
        own, added = self._split_columns(request.columns)
        for tile in self.tiles_in(request.ranges):
            ranges, around = intersect(pixel_to_ranges(tile), request.ranges), _tile_around(self.other, tile)
            wanted = Request(ranges, own, request.positions, shared=tile not in self.child.tiles)
            for rows in self.child.read(wanted, workspace):
                values = workspace.kept(
                    (self, around, added), partial(self._read_other, around, added, workspace)
                )
                places = _nearest_places(rows.keys, values.keys, self.direction)
                picks = pa.array(places, mask=places < 0)
                columns = [
                    *(rows.table[name] for name in own),
                    *(values.table[name].take(picks) for name in added),
                ]
                fields = [*map(rows.table.field, own), *map(self.shape.schema.field, added)]
                yield rows.with_table(pa.Table.from_arrays(columns, schema=pa.schema(fields)))

    def _read_other(self, tile: Pixel, columns: tuple[str, ...], workspace: Workspace) -> Rows:
        rows = read_whole_tile(self.other, tile, Request(pixel_to_ranges(tile), columns), workspace)
        return rows or Rows(empty_table(self.other.shape.schema), np.empty(0, np.int64))

    def count(self, ranges: Ints, *, surely: bool) -> int:
        return self.child.count(intersect(ranges, self.cover), surely=surely)

    def row_bytes(self, columns: Sequence[str]) -> float:
        own, added = self._split_columns(columns)
        return self.child.row_bytes(own) + self.other.row_bytes(added)

    def inputs(self, tiles: Tiles) -> dict[str, tuple[Plan, Ints]]:
        return _inputs(self.child, self.other, tiles)


def _nearest_places(keys: Ints, known: Ints, direction: str) -> Ints:
    """For each key, its partner's place among sorted keys as `pandas.merge_asof` chooses it, or -1."""
    before, after = np.searchsorted(known, keys, side="right") - 1, np.searchsorted(known, keys)
    after[after == len(known)] = -1
    if direction != "nearest" or not len(known):
        return before if direction == "backward" else after
    is_after = (before < 0) | ((after >= 0) & (known[after] - keys < keys - known[before]))
    return np.where(is_after, after, before)


def merge_asof_plan(left: Relation, right: Relation, naming: Naming, direction: str) -> Plan:
    if direction not in ("backward", "forward", "nearest"):
        raise ArgumentError(f"direction is 'backward', 'forward' or 'nearest', not {direction!r}.")
    require_same_sky(left, right, "merge_asof")
    lefts, rights, _ = naming.new_names(left, right, ())
    return with_checked_positions(
        MergedByKey(renamed(left.plan, lefts), renamed(right.plan, rights), direction)
    )


def merge_map_plan(catalog: Relation, sky_map: Relation, call: Call, meta: Any) -> Plan:
    require_same_sky(catalog, sky_map, "merge_map")
    rows, values = with_checked_positions(catalog.plan), with_checked_positions(sky_map.plan)
    return MappedWithMap.of(rows, call, meta, other=values)
