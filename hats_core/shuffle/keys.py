"""Sort keys as Python tuples that compare just as Arrow sorts their columns."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hats_core.arrays import Ints, contiguous, from_numpy, sort_table, take, to_numpy

#: One part for each of the leading key columns. A shorter key comes before all that begin with it.
Key: TypeAlias = tuple[tuple[Any, ...], ...]

_NAN, _NULL = (1,), (2,)


class KeyRange(NamedTuple):
    """From `start` up to, but without, `end`. None is no bound."""

    start: Key | None = None
    end: Key | None = None


def key_of(*values: Any) -> Key:
    return tuple(map(_part, values))


def _part(value: Any) -> tuple[Any, ...]:
    return _NULL if value is None else _NAN if value != value else (0, value)


def is_sortable(kind: pa.DataType) -> bool:
    return not (pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType) or kind == pa.float16())


def _plain(array: pa.Array) -> pa.Array:
    """The same order in a type whose Python values lose nothing."""
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_temporal(array.type):
        return array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
    return array


def _cast(table: pa.Table, schema: pa.Schema) -> pa.Table:
    return table.cast(schema)


@dataclass(frozen=True)
class Ordering:
    """The rows of one shuffle: their schema, and the columns they are sorted by."""

    schema: pa.Schema
    by: tuple[str, ...]
    distinct: bool = False  #: keep only the first of the rows that share a key
    #: Brings the rows of a run that was written with other types to a schema, keeping their order.
    conform: Callable[[pa.Table, pa.Schema], pa.Table] = _cast
    #: Rows that agree in so many leading key columns go to one task. By default a cut may fall anywhere.
    cut_columns: int | None = None

    @cached_property
    def for_cuts(self) -> Ordering:
        return replace(self, by=self.by[: self.cut_columns])

    def keys(self, table: pa.Table) -> list[Key]:
        """The key of each row of a small table."""
        table, wanted = table.select(self.by), pa.schema([self.schema.field(name) for name in self.by])
        if not table.schema.equals(wanted):
            table = self.conform(table, wanted)
        columns = (_plain(contiguous(column)).to_pylist() for column in table.columns)
        return [key_of(*values) for values in zip(*columns, strict=True)]

    def position(self, batch: pa.RecordBatch | pa.Table, key: Key, *, after: bool = False) -> int:
        """Where a key belongs among sorted rows: before its equals, or `after` them."""
        low, high = 0, len(batch)
        for name, part in zip(self.by, key, strict=False):
            low, high = _equal_stretch(_plain(contiguous(batch.column(name))), part, low, high)
            if low == high:
                break
        return high if after else low

    def sort(self, table: pa.Table) -> pa.Table:
        table = sort_table(table, self.by)
        return self.without_repeats(table) if self.distinct else table

    def without_repeats(self, table: pa.Table) -> pa.Table:
        """Sorted rows, less those whose key equals the one before."""
        repeats = self.find_repeats(table)
        return take(table, np.delete(np.arange(len(table)), repeats)) if len(repeats) else table

    def find_repeats(self, table: pa.Table) -> Ints:
        """The numbers of the sorted rows whose key equals the one before."""
        repeats = np.arange(1, len(table))
        for number, name in enumerate(self.by):
            if not len(repeats):
                break
            column = _plain(contiguous(table[name]))
            if number:
                pair = column.take(from_numpy(repeats)), column.take(from_numpy(repeats - 1))
            else:
                pair = column[1:], column[:-1]
            repeats = repeats[_same(*pair)]
        return repeats

    def find_starts(self, table: pa.Table) -> Ints:
        """Where each key begins among sorted rows."""
        return np.delete(np.arange(len(table)), self.find_repeats(table))


def _equal_stretch(column: pa.Array, part: tuple[Any, ...], low: int, high: int) -> tuple[int, int]:
    if pa.types.is_integer(column.type) and not column.null_count and len(part) == 2:
        values = to_numpy(column)[low:high]
        value = values.dtype.type(part[1])
        return low + int(values.searchsorted(value)), low + int(values.searchsorted(value, "right"))

    def part_at(row: int) -> tuple[Any, ...]:
        return _part(column[row].as_py())

    rows = range(len(column))
    low = bisect_left(rows, part, low, high, key=part_at)
    return low, bisect_right(rows, part, low, high, key=part_at)


def _same(left: pa.Array, right: pa.Array) -> np.ndarray:
    """Equality in which null equals null and NaN equals NaN."""
    if pa.types.is_null(left.type):
        return np.ones(len(left), bool)
    same = pc.equal(left, right)
    if pa.types.is_floating(left.type):
        same = pc.or_(same, pc.and_(pc.is_nan(left), pc.is_nan(right)))
    if same.null_count:
        same = pc.coalesce(same, pc.and_(left.is_null(), right.is_null()))
    return to_numpy(same)
