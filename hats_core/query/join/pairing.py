"""What a cross-match and a join share: giving each left row its partners, side by side or nested."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hats_core.arrays import Ints, from_numpy
from hats_core.convert.nesting import nested_type, pack
from hats_core.errors import LimitError
from hats_core.execution.resources import MB
from hats_core.query.plan.base import REPEATED_ROWS, Plan, Request, Traits
from hats_core.query.plan.rows import Rows, batched, concatenate
from hats_core.query.plan.shape import Shape
from hats_core.query.plan.workspace import Workspace
from hats_core.sky.matching import Budget, Pairs, TooManyPairs
from hats_core.sky.pixels import Pixel, Tiles
from hats_core.sky.ranges import finer_tiles, intersect, pixel_to_ranges

_ALL_ROWS = 1 << 30
_PAIR_BYTES = 32  # of a pair's row numbers and distances
_LEAST_ROW_BYTES = 256 * MB


class Partners(NamedTuple):
    """Pairs in order of their left rows, and the right row of each.

    The right rows also have any columns that belong to the pair, such as its distance.
    """

    pairs: Pairs
    right: Rows

    @property
    def left(self) -> Ints:
        return self.pairs.left

    def select(self, which: Ints) -> Partners:
        return Partners(self.pairs.select(which), self.right.select(which))

    def plus(self, later: Partners, count: int | None) -> Partners:
        """With those among later right rows; of them all, each left row's best few."""
        pairs = Pairs.concatenate([self.pairs, later.pairs])
        pairs = pairs._replace(right=np.arange(len(pairs.left))).sort_by_left().best(count)
        return Partners(pairs, concatenate([self.right, later.right]).select(pairs.right))


class PartnerSearch(NamedTuple):
    """Left rows of one tile that want partners."""

    rows: Rows
    tile: Pixel
    columns: tuple[str, ...]  #: wanted of the right rows
    workspace: Workspace
    can_split: bool = False  #: whether the rows could be taken in smaller parts
    beyond_arcsec: float = 0  #: how far outside the tile they may lie, if they are other rows' partners

    def most_pairs(self, right: Rows) -> float:
        """How many pairs there is room for. Rows that cannot be split get all that a task may have."""
        pair_bytes = _PAIR_BYTES + self.rows.nbytes / len(self.rows) + right.nbytes / len(right)
        if self.can_split:
            return self.workspace.hold_bytes / pair_bytes
        return max(8 * self.workspace.hold_bytes, _LEAST_ROW_BYTES) / pair_bytes

    def has_room_to_spare(self, found: Partners) -> bool:
        """Whether twice as many rows with as many partners each would fit easily."""
        return not len(found.left) or 4 * len(found.left) < self._replace(can_split=True).most_pairs(
            found.right
        )

    def budget(self, most_pairs: float = math.inf) -> Budget:
        return Budget(most_pairs, self.workspace.partitions)


class ColumnLabel(NamedTuple):
    """Which catalog a column of a match or a join comes from."""

    name: str  #: that it had there
    suffix: str  #: that stands for the catalog


@dataclass(frozen=True, eq=False)
class Pairing(Plan):
    """Unless the partners are nested, the names of the two sides' columns must all differ."""

    left: Plan
    right: Plan
    how: str
    nest: str | None
    #: Columns of either side that are there only for finding the pairs, and are left out of the result.
    hidden: frozenset[str] = field(default=frozenset(), kw_only=True)
    #: For naming the columns of a further match or join.
    labels: Mapping[str, ColumnLabel] = field(default_factory=dict, kw_only=True)

    @abstractmethod
    def _partners(self, search: PartnerSearch) -> Partners | None:
        """Raises `TooManyPairs` to be given fewer rows."""

    @abstractmethod
    def _left_request(self, request: Request) -> Request:
        """The request, with whatever else is needed of the left rows to find their partners."""

    @abstractmethod
    def _right_request(self, request: Request) -> Request:
        """The request, widened to all that may be needed of the right rows for left rows in its ranges."""

    @cached_property
    @abstractmethod
    def _partner_schema(self) -> pa.Schema:
        """The columns that a left row gains."""

    def _shown_fields(self, side: Plan) -> list[pa.Field]:
        return [each for each in side.shape.schema if each.name not in self.hidden]

    @cached_property
    def shape(self) -> Shape:
        added = (
            [pa.field(self.nest, nested_type(self._partner_schema))] if self.nest else self._partner_schema
        )
        return replace(
            self.left.shape, schema=pa.schema([*self._shown_fields(self.left), *added]), key_place=0
        )

    @cached_property
    def cover(self) -> Ints:
        return self.left.cover

    @cached_property
    def tiles(self) -> Tiles:
        """The finer of the two tilings, so that no partition has more rows than a tile of either side."""
        tiles = finer_tiles(self.left.tiles_in(self.cover), self.right.tiles)
        return tiles.within(self.cover)

    def _sides(self, paths: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The paths wanted of the left rows, and of the right."""
        lefts, rights = set(self.left.shape.schema.names), set(self.right.shape.schema.names)
        left = tuple(path for path in paths if self.shape.column_of(path) in lefts)
        if self.nest:
            wanted = self._partner_schema.names if self.nest in self.shape.columns_of(paths) else []
        else:
            wanted = [name for name in self.shape.columns_of(paths) if name not in lefts]
        return left, tuple(name for name in wanted if name in rights)

    def _left_part(self, request: Request) -> Request:
        return Request(request.ranges, self._sides(request.columns)[0], request.positions)

    def side_requests(self, request: Request) -> list[tuple[Plan, Request]]:
        """About the most that is asked of the two sides, judged without any of their rows."""
        right = self._right_request(Request(request.ranges, self._sides(request.columns)[1]))
        return [(self.left, self._left_request(self._left_part(request))), (self.right, right)]

    def read(self, request: Request, workspace: Workspace) -> Iterator[Rows]:
        for tile in self.tiles_in(request.ranges):
            ranges = intersect(intersect(pixel_to_ranges(tile), request.ranges), self.cover)
            if len(ranges):
                yield from filter(len, self._tile_rows(tile, replace(request, ranges=ranges), workspace))

    def _tile_rows(self, tile: Pixel, request: Request, workspace: Workspace) -> Iterator[Rows]:
        left_columns, right_columns = self._sides(request.columns)
        wanted = replace(self._left_part(request), shared=request.shared or tile not in self.left.tiles)
        step = _ALL_ROWS
        for chunk in self._left_chunks(self._left_request(wanted), workspace):
            while len(chunk):
                rows = chunk.select(slice(self._cut(chunk.keys, step)))
                search = PartnerSearch(
                    rows, tile, right_columns, workspace, self._cut(chunk.keys, 1) < len(rows)
                )
                try:
                    partners = self._partners(search)
                except TooManyPairs:
                    if not search.can_split:
                        raise LimitError(
                            "The partners of one row do not fit in memory. Ask for fewer partners or "
                            "columns, or raise memory_limit."
                        ) from None
                    step = max(min(step, len(rows)) // 4, 1)
                    continue
                chunk = chunk.select(slice(len(rows), None))
                if not partners or search.has_room_to_spare(partners):
                    step = min(2 * step, _ALL_ROWS)
                if partners or self.how != "inner":
                    rows = rows.only(self.left.shape.columns_of(left_columns), positions=request.positions)
                    yield self._assembled(rows, partners, self.shape.columns_of(request.columns))

    def _cut(self, keys: Ints, step: int) -> int:
        """How many left rows to take, to have about `step` of them."""
        return min(step, len(keys))

    def _left_chunks(self, request: Request, workspace: Workspace) -> Iterator[Rows]:
        return batched(self.left.read(request, workspace), workspace.chunk_bytes // 2)

    def _assembled(self, rows: Rows, partners: Partners | None, wanted: Sequence[str]) -> Rows:
        """The left rows with the wanted columns of their partners."""
        schema = self._partner_schema
        names = (schema.names if self.nest in wanted else []) if self.nest else wanted
        fields = [schema.field(name) for name in names if name in schema.names]
        if partners is None:
            owners, columns = np.empty(0, np.int64), [pa.nulls(0, each.type) for each in fields]
        else:
            owners, columns = partners.left, [partners.right.table[each.name] for each in fields]
        if self.nest:
            counts = np.bincount(owners, minlength=len(rows))
            if self.how == "inner":
                rows, counts = rows.select(counts > 0), counts[counts > 0]
            if fields:
                table, nest = pa.Table.from_arrays(columns, names=names), self.shape.schema.field(self.nest)
                fields, columns = [nest], [pack(table, counts, nest.type)]
        elif self.how == "anti":
            rows = rows.select(np.bincount(owners, minlength=len(rows)) == 0)
        elif self.how == "inner":
            rows = rows.select(owners)
        else:
            rows, columns = with_the_unpaired(rows, owners, columns)
        schema = pa.schema([*rows.table.schema, *fields])
        return rows.with_table(pa.Table.from_arrays([*rows.table.columns, *columns], schema=schema))

    def count(self, ranges: Ints, *, surely: bool) -> int:
        """As if each left row had one partner."""
        return (
            0
            if surely and self.how in ("inner", "anti")
            else self.left.count(intersect(ranges, self.cover), surely=surely)
        )

    def row_bytes(self, columns: Sequence[str]) -> float:
        left, right = self._sides(columns)
        return self.left.row_bytes(left) + self.right.row_bytes(right)

    @property
    def traits(self) -> Mapping[str, Traits]:
        return {"left": REPEATED_ROWS}


def with_the_unpaired(rows: Rows, owners: Ints, columns: list[pa.Array]) -> tuple[Rows, list[pa.Array]]:
    """Each row once for each partner, or once with nulls. Types stay, so no id passes through a float."""
    counts = np.bincount(owners, minlength=len(rows))
    repeats = np.maximum(counts, 1)
    paired = np.repeat(counts > 0, repeats)
    buffers = [from_numpy(paired).buffers()[1], pa.py_buffer(np.maximum(np.cumsum(paired) - 1, 0))]
    picks = pa.Array.from_buffers(pa.int64(), len(paired), buffers)
    if len(paired) > len(rows):
        rows = rows.select(np.repeat(np.arange(len(rows)), repeats))
    return rows, [pc.take(column, picks) for column in columns]
