"""A join that finds partners wherever they lie."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hats_core.arrays import Column, Ints, contiguous, run_starts, to_numpy
from hats_core.dataset import StoredTable
from hats_core.errors import LimitError
from hats_core.query.join.joins import Join, comparable
from hats_core.query.join.pairing import PartnerSearch
from hats_core.query.plan.base import Plan, Request
from hats_core.query.plan.filters import Lookup, id_values
from hats_core.query.plan.rows import Rows, batched
from hats_core.sky.healpix import KEY_ORDER, key_shift
from hats_core.sky.pixels import Pixel, Tiles, merge_ranges
from hats_core.sky.ranges import (
    NOWHERE,
    WHOLE_SKY,
    cells_to_ranges,
    intersect,
    spread,
)

if TYPE_CHECKING:
    from hats_core.query.runtime.running import QueryRun, Task

_MOST_LOOKUPS = 100_000
_BYTES_PER_KEY = 64  # a key, its hash and its tile, and the room to sort them
_ORDERS_WITHIN_TILE = 3


@dataclass(frozen=True, eq=False)
class FullJoin(Join):
    """Partners may lie anywhere. A first pass over the two key columns finds where, for each partition."""

    right_index: StoredTable | None = None
    reach: dict[Pixel, Ints] | None = field(default=None, init=False)

    def _right_ranges(self, tiles: Tiles) -> Ints:
        if self.reach is None:
            return WHOLE_SKY
        return merge_ranges(np.concatenate([NOWHERE, *(self.reach.get(tile, NOWHERE) for tile in tiles)]))

    def _candidates(self, search: PartnerSearch) -> Iterator[Rows]:
        assert self.reach is not None
        request = Request(self.reach.get(search.tile, NOWHERE), search.columns, shared=True)
        return batched(self.right.read(request, search.workspace), search.workspace.chunk_bytes)

    @property
    def needs_preparing(self) -> bool:
        return self.reach is None

    def narrowed(self, ranges: Ints) -> Plan:
        reach = {tile: (self.reach or {}).get(tile, NOWHERE) for tile in self.tiles_in(ranges)}
        return super().narrowed(ranges)._changed(reach=reach, right_index=None)

    def prepared(self, ranges: Ints, run: QueryRun) -> Plan:
        ready = super().prepared(ranges, run)._changed(reach={})
        assert isinstance(ready, FullJoin)
        keys, total = {}, 0
        for tile, found in run.each_tile(_left_keys, ready, Request(ranges, ()), "Left keys"):
            keys[tile] = found
            if (total := total + len(found)) * _BYTES_PER_KEY > run.result_bytes:
                raise LimitError(
                    f"The left side of the join has more than {total:,} keys, too many to look for all over "
                    "the sky. Give radius_arcsec, the most that partners lie apart, or raise memory_limit."
                )
        return ready._changed(reach=ready._reach(keys, run)) if total else ready

    def _reach(self, keys: dict[Pixel, pa.Array], run: QueryRun) -> dict[Pixel, Ints]:
        """For each partition, the cells in which the right side has any of its keys."""
        tiles, right = list(keys), self.right
        if sum(map(len, keys.values())) <= _MOST_LOOKUPS and self.key_type != pa.float64():
            kind = right.shape.schema.field(self.right_on).type
            values = id_values(pa.concat_arrays(list(keys.values())), kind, self.right_on)
            indexes = {self.right_on: self.right_index} if self.right_index else {}
            right = Lookup(right, {self.right_on: values}, indexes)
        hashes = np.concatenate([self._hashes(each) for each in keys.values()])
        order = np.argsort(hashes)
        hashes, owners = (
            hashes[order],
            np.repeat(np.arange(len(tiles)), [len(each) for each in keys.values()])[order],
        )
        found: dict[Pixel, list[Ints]] = {}
        request = Request(WHOLE_SKY, (self.right_on,))
        for tile, (values, cells) in run.each_tile(_right_keys, right, request, "Right keys"):
            wanted = self._hashes(values)
            by_hash = np.argsort(wanted)
            firsts = np.searchsorted(hashes, wanted[by_hash])
            counts = np.searchsorted(hashes, wanted[by_hash], side="right") - firsts
            links = np.sort(owners[spread(firsts, counts)] << 8 | np.repeat(cells[by_hash], counts))
            links, depth = links[run_starts(links)], _cell_order(tile)
            for own in np.split(links, run_starts(links >> 8))[1:]:
                ranges = cells_to_ranges((tile.start >> key_shift(depth)) + (own & 255), depth)
                found.setdefault(tiles[own[0] >> 8], []).append(ranges)
        return {tile: merge_ranges(np.concatenate(parts)) for tile, parts in found.items()}

    def _hashes(self, keys: pa.Array) -> Ints:
        """Equal for equal keys. Those that are equal by chance only cause some needless reading."""
        if pa.types.is_integer(keys.type) and not pa.types.is_floating(self.key_type):
            return to_numpy(keys).astype(np.int64)
        from pandas.util import hash_array

        return hash_array(comparable(keys, self.key_type).to_numpy(zero_copy_only=False)).view(np.int64)


def _cell_order(tile: Pixel) -> int:
    return min(tile.order + _ORDERS_WITHIN_TILE, KEY_ORDER)


def _plain(keys: Column) -> Column:
    return keys.cast(keys.type.value_type) if pa.types.is_dictionary(keys.type) else keys


def _left_keys(task: Task) -> pa.Array:
    """The distinct left keys of one partition of a join."""
    join = task.plan
    assert isinstance(join, Join)
    plan, name = join.seeker
    ranges = task.request.ranges if join.links else intersect(task.request.ranges, join.cover)
    request = Request(ranges, (name,), shared=task.tile not in plan.tiles)
    parts = [pc.unique(_plain(rows.table[name])) for rows in plan.read(request, task.workspace)]
    empty = _plain(pa.nulls(0, plan.shape.schema.field(name).type))
    return (parts[0] if len(parts) == 1 else pc.unique(pa.concat_arrays([empty, *parts]))).drop_null()


def _right_keys(task: Task) -> tuple[pa.Array, Ints]:
    """The keys of one right tile, each with the number of its cell within the tile."""
    (name,) = task.request.columns
    keys, cells = [_plain(pa.nulls(0, task.plan.shape.schema.field(name).type))], [np.empty(0, np.uint8)]
    for rows in task.rows():
        rows = rows.select(to_numpy(rows.table[name].is_valid()))
        keys.append(contiguous(_plain(rows.table[name])))
        cells.append((rows.keys - task.tile.start >> key_shift(_cell_order(task.tile))).astype(np.uint8))
    return pa.concat_arrays(keys), np.concatenate(cells)
