"""Steps that keep rows by their values: an expression, Parquet-style filters, or a list of ids."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hats_core.arrays import Ints, Mask, contiguous, from_numpy, to_numpy
from hats_core.convert.nesting import flatten
from hats_core.dataset import StoredTable
from hats_core.dataset.index import look_up
from hats_core.errors import ArgumentError, CatalogError
from hats_core.format.layout import ORDER_COLUMN, PIXEL_COLUMN
from hats_core.query.plan.base import Plan, Request, Step
from hats_core.query.plan.bounds import Bounds
from hats_core.query.plan.expressions import Expression
from hats_core.query.plan.rows import Rows
from hats_core.query.plan.workspace import Workspace
from hats_core.sky.healpix import KEY_COLUMN
from hats_core.sky.pixels import Tiles, merge_ranges
from hats_core.sky.ranges import around_keys, intersect


@dataclass(frozen=True, eq=False)
class Filter(Step):
    """Subclasses say which columns they need, and which rows pass."""

    def _needs(self) -> tuple[tuple[str, ...], tuple[Bounds, ...]]:
        raise NotImplementedError

    def _apply(self, rows: Rows) -> Rows:
        raise NotImplementedError

    def read(self, request: Request, workspace: Workspace) -> Iterator[Rows]:
        columns, bounds = self._needs()
        wanted = self.shape.columns_of(request.columns)
        for rows in self.child.read(
            replace(request.also(columns), bounds=request.bounds + bounds), workspace
        ):
            if len(rows := self._apply(rows)):
                yield rows.only(wanted, positions=request.positions)


@dataclass(frozen=True, eq=False)
class Query(Filter):
    expression: Expression

    def _needs(self) -> tuple[tuple[str, ...], tuple[Bounds, ...]]:
        return self.expression.columns, self.expression.bounds

    def _apply(self, rows: Rows) -> Rows:
        return self.expression.apply(rows)


@dataclass(frozen=True, eq=False)
class ArrowFilter(Filter):
    """Filters as `pyarrow.parquet.read_table` takes them."""

    condition: pc.Expression
    columns: tuple[str, ...]

    def _needs(self) -> tuple[tuple[str, ...], tuple[Bounds, ...]]:
        return self.columns, ()

    def _apply(self, rows: Rows) -> Rows:
        columns = [rows.table[name] for name in self.columns]
        columns += [from_numpy(rows.keys), from_numpy(np.arange(len(rows)))]
        numbered = pa.Table.from_arrays(columns, names=[*self.columns, KEY_COLUMN, "__row"])
        return rows.select(np.sort(to_numpy(numbered.filter(self.condition)["__row"])))


@dataclass(frozen=True, eq=False)
class Lookup(Filter):
    """The rows that have one of some values in each of some columns. Indexes say where they are."""

    values: Mapping[str, pa.Array]
    indexes: Mapping[str, StoredTable]
    fine: bool = True  #: if not, the partitions that hold those rows are kept whole

    @cached_property
    def cover(self) -> Ints:
        ranges = self.child.cover
        for column, index in self.indexes.items() if self.shape.placed else ():
            ranges = intersect(_places(index, self.values[column]), ranges)
        return ranges if self.fine else merge_ranges(self.child.tiles_in(ranges).ranges)

    @cached_property
    def tiles(self) -> Tiles:
        return self.child.tiles_in(self.cover)

    @property
    def awaits_lookup(self) -> bool:
        return "cover" not in vars(self) and (bool(self.indexes) or super().awaits_lookup)

    @cached_property
    def _bounds(self) -> tuple[Bounds, ...]:
        return tuple(
            Bounds(column, [(value, value) for value in sorted(values.to_pylist())], values)
            for column, values in self.values.items()
            if column in self.shape.schema.names
            and self.shape.schema.field(column).type == values.type
            and not pa.types.is_floating(values.type)
        )

    def _needs(self) -> tuple[tuple[str, ...], tuple[Bounds, ...]]:
        return (self.shape.columns_of(self.values), self._bounds) if self.fine else ((), ())

    def _apply(self, rows: Rows) -> Rows:
        for column, values in self.values.items() if self.fine else ():
            rows = rows.select(_holds(rows.table, column, values))
        return rows

    def read(self, request: Request, workspace: Workspace) -> Iterator[Rows]:
        return super().read(replace(request, ranges=intersect(request.ranges, self.cover)), workspace)

    def count(self, ranges: Ints, *, surely: bool) -> int:
        return super().count(intersect(ranges, self.cover), surely=surely)

    def narrowed(self, ranges: Ints) -> Plan:
        return super().narrowed(ranges)._changed(indexes={})


def _holds(table: pa.Table, column: str, values: pa.Array) -> Mask:
    """Which rows have one of the values: for a field of a nested column, in any element."""
    elements, owners = flatten(table, column)
    found = to_numpy(pc.is_in(elements, values))
    if owners is None:
        return found
    return np.bincount(owners[found], minlength=len(table)) > 0


def _places(index: StoredTable, values: pa.Array) -> Ints:
    """Ranges that hold the rows with these values: their own keys if the index has them, else their tiles."""
    entries = look_up(index, values)
    names = entries.column_names
    if KEY_COLUMN in names and not entries[KEY_COLUMN].null_count:
        return around_keys(np.sort(to_numpy(entries[KEY_COLUMN]).astype(np.int64)), 0)
    if ORDER_COLUMN not in names or PIXEL_COLUMN not in names:
        raise CatalogError(f"The index {index.location} does not say where its rows are. Build it again.")
    orders, pixels = (to_numpy(entries[name]).astype(np.int64) for name in (ORDER_COLUMN, PIXEL_COLUMN))
    return merge_ranges(Tiles(orders, pixels).ranges)


def id_values(given: Any, kind: pa.DataType, column: str) -> pa.Array:
    """One value or many, as the column's type. Those that the type cannot hold are in no row, and go."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if isinstance(given, pa.Array | pa.ChunkedArray):
        given = contiguous(given).to_pylist()
    if hasattr(given, "tolist"):
        given = given.tolist()
    values = [given] if isinstance(given, str | bytes) or not hasattr(given, "__iter__") else list(given)
    values = [value for value in values if value is not None and type(value).__name__ != "NAType"]
    if pa.types.is_integer(kind):
        limits = np.iinfo(f"{'i' if pa.types.is_signed_integer(kind) else 'u'}{kind.byte_width}")
        whole = {_whole_number(value, column) for value in values}
        return from_numpy(np.array([v for v in whole if limits.min <= v <= limits.max], limits.dtype))
    try:
        return pa.array(values, kind)
    except (pa.ArrowException, OverflowError):
        raise ArgumentError(f"The column {column!r} holds {kind}, which {values[0]!r} is not.") from None


def _whole_number(value: Any, column: str) -> int:
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    raise ArgumentError(
        f"The column {column!r} holds whole numbers, and {value!r} is none or may have lost digits. "
        "Give the ids as integers."
    )
