"""The step that keeps the rows with some ids."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from hats_core.arrays import Ints, Mask, to_numpy
from hats_core.convert.nesting import flatten
from hats_core.errors import ArgumentError, CatalogError
from hats_core.expression import Node
from hats_core.expression.literals import convert_values, to_python
from hats_core.expression.operators import find_among, refer_to
from hats_core.format.layout import ORDER_COLUMN, PIXEL_COLUMN
from hats_core.keys import check_key_type, find_keys, plain_type
from hats_core.query.plan.base import SOME_ROWS, WHOLE_TILES, Request, Traits
from hats_core.query.plan.chain import RowStep
from hats_core.query.plan.rows import Rows
from hats_core.query.plan.sources import Scan
from hats_core.query.plan.workspace import Workspace
from hats_core.sky.healpix import KEY_COLUMN
from hats_core.sky.pixels import Tiles, merge_ranges
from hats_core.sky.ranges import around_keys, intersect
from hats_core.table import StoredTable
from hats_core.table.index import look_up
from hats_core.table.members import has_changed_leaves


@dataclass(frozen=True, eq=False)
class Lookup(RowStep):
    """The rows that have one of some values in each of some columns. Indexes say where they are."""

    values: Mapping[str, pa.Array]  #: as `id_values` gives them
    indexes: Mapping[str, StoredTable]
    fine: bool = True  #: if not, the partitions that hold those rows are kept whole

    @property
    def keeps(self) -> Traits:
        return SOME_ROWS if self.fine else WHOLE_TILES

    @cached_property
    def sky(self) -> Ints:
        ranges = self.child.cover
        for column, index in self.indexes.items() if self.shape.placed else ():
            entries = look_up(index, self.values[column], _place_columns(index))
            is_complete = len(entries[index.properties.index_column].unique()) >= len(self.values[column])
            # A value that the index lacks leads to no leaf, whose reading would show another program's work.
            if is_complete or not (isinstance(scan := self.source, Scan) and has_changed_leaves(scan.table)):
                ranges = intersect(_places(index, entries), ranges)
        return ranges if self.fine else merge_ranges(self.child.tiles_in(ranges).ranges)

    @property
    def is_sky_pending(self) -> bool:
        return bool(self.indexes) and "sky" not in vars(self)

    @cached_property
    def cuts(self) -> tuple[Node, ...]:
        columns = (refer_to(path, self.shape.schema) for path in self.tested_columns)
        return tuple(
            find_among(column, self.values[column.path])
            for column in columns
            if not column.nest and not pa.types.is_nested(plain_type(column.type))
        )

    def locates(self, cut: Node) -> bool:
        return set(cut.paths) <= set(self.indexes)

    @property
    def tested_columns(self) -> Iterable[str]:
        return self.values if self.fine else ()

    def apply(self, rows: Rows, request: Request, workspace: Workspace) -> Iterator[Rows]:
        if not self.fine:
            yield rows
            return
        kept = np.logical_and.reduce([_holds(rows.table, *each) for each in self.values.items()])
        if kept.any():
            yield rows.only(self.shape.columns_of(request.columns), positions=request.positions).select(kept)

    def for_tiles(self, tiles: Tiles) -> RowStep:
        return self.updated(indexes={})


def _holds(table: pa.Table, column: str, values: pa.Array) -> Mask:
    """Which rows have one of the values: for a field of a nested column, in any element."""
    elements, owners = flatten(table, column)
    found = find_keys(elements, values) >= 0
    if owners is None:
        return found
    return np.bincount(owners[found], minlength=len(table)) > 0


def _place_columns(index: StoredTable) -> list[str]:
    return [name for name in (KEY_COLUMN, ORDER_COLUMN, PIXEL_COLUMN) if name in index.schema.names]


def _places(index: StoredTable, entries: pa.Table) -> Ints:
    """Ranges that hold the rows of these entries: their own keys if the index has them, else their tiles."""
    names = entries.column_names
    if KEY_COLUMN in names and not entries[KEY_COLUMN].null_count:
        return around_keys(np.sort(to_numpy(entries[KEY_COLUMN]).astype(np.int64)), 0)
    if ORDER_COLUMN not in names or PIXEL_COLUMN not in names:
        raise CatalogError(f"The index {index.location} does not say where its rows are. Build it again.")
    orders, pixels = (to_numpy(entries[name]).astype(np.int64) for name in (ORDER_COLUMN, PIXEL_COLUMN))
    return merge_ranges(Tiles(orders, pixels).ranges)


def id_values(given: Any, kind: pa.DataType, column: str) -> pa.Array:
    """One value or many, as the column's distinct keys. Those that its type cannot hold are left out."""
    check_key_type(column, kind)
    given = pa.repeat(given, 1) if isinstance(given, pa.Scalar) else given
    is_one = (
        isinstance(given, str | bytes) or not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0
    )
    values = (
        [given] if is_one else given if hasattr(given, "dtype") or hasattr(given, "type") else list(given)
    )
    if pa.types.is_integer(plain_type(kind)) and not _has_integer_type(values):
        for value in map(to_python, values):
            if isinstance(value, float) and not (value.is_integer() and abs(value) < 2**53):
                raise ArgumentError(
                    f"The column {column!r} holds whole numbers, and {value!r} is none or may have lost "
                    "digits. Give the ids as integers."
                )
    try:
        return convert_values(values, kind)
    except ArgumentError as error:
        raise ArgumentError(f"The column {column!r} holds {kind}. {error}") from None


def _has_integer_type(values: Any) -> bool:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return pa.types.is_integer(values.type)
    return getattr(getattr(values, "dtype", None), "kind", None) in ("i", "u")
