"""The least and greatest values of a column in tiles, files, row groups or pages."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hats_core.arrays import Column, Ints, Mask, contiguous, from_numpy, to_numpy
from hats_core.parquet.records import WIDTHS, ChunkMetadata, Physical

#: A block as a file has it: the bytes of its two bounds, its nulls, whether it is empty, and its stored size.
RawBlock: TypeAlias = tuple[bytes | None, bytes | None, int, bool, int]

_INTEGERS = (Physical.INT32, Physical.INT64)
_TEXTS = (pa.string(), pa.large_string(), pa.string_view())
_BINARIES = (pa.binary(), pa.large_binary(), pa.binary_view())
_COLUMNS = ("least", "greatest", "empty", "nulls", "nbytes")


class Statistics:
    """What is known of one column in each of some *blocks*: tiles, files, row groups or pages.

    A bound that is null or NaN is unknown, as is a count of -1. As in Parquet, the bounds leave NaN out, and
    any block may hold NaN. Those of a field of a nested column bound its elements, and `nulls` then also
    counts the lists that are null or empty. A manifest's bounds are values that occur. Those of a row group
    or a page need not be, and are binary for text, since they may be cut within a letter.
    """

    def __init__(
        self,
        least: Column,
        greatest: Column,
        nulls: Ints | None = None,
        rows: Ints | None = None,
        empty: Mask | None = None,
        nbytes: Ints | None = None,
    ) -> None:
        unknown = np.full(len(least), -1)
        self.least, self.greatest = contiguous(least), contiguous(greatest)
        self.nulls: Ints = unknown if nulls is None else nulls
        self.rows: Ints = unknown if rows is None else rows
        #: Whether a block is known to hold nothing but nulls.
        self.empty: Mask = (self.nulls == self.rows) & (self.rows >= 0) if empty is None else empty
        self.nbytes: Ints = unknown if nbytes is None else nbytes  #: as stored

    @classmethod
    def unknown(cls, count: int, kind: pa.DataType | None = None) -> Statistics:
        bounds = pa.nulls(count, kind or pa.null())
        return cls(bounds, bounds)

    @classmethod
    def from_table(cls, table: pa.Table, rows: Ints | None = None) -> Statistics:
        empty, nulls, nbytes = (to_numpy(table[name]) for name in _COLUMNS[2:])
        return cls(table["least"], table["greatest"], nulls, rows, empty, nbytes)

    def to_table(self) -> pa.Table:
        """As a manifest stores them. It has each file's rows once, for all the columns."""
        counts = map(from_numpy, (self.empty, self.nulls, self.nbytes))
        return pa.Table.from_arrays([self.least, self.greatest, *counts], list(_COLUMNS))

    def __len__(self) -> int:
        return len(self.empty)

    def take(self, blocks: Ints) -> Statistics:
        places = from_numpy(blocks)
        least, greatest = self.least.take(places), self.greatest.take(places)
        nulls, rows, nbytes = self.nulls[blocks], self.rows[blocks], self.nbytes[blocks]
        return Statistics(least, greatest, nulls, rows, self.empty[blocks], nbytes)

    def where(self, is_true: Mask) -> Statistics:
        """With nothing known of the other blocks."""
        if is_true.all():
            return self
        least, greatest = (_nulled(each, is_true) for each in (self.least, self.greatest))
        nulls, rows, nbytes = (np.where(is_true, each, -1) for each in (self.nulls, self.rows, self.nbytes))
        return Statistics(least, greatest, nulls, rows, self.empty & is_true, nbytes)

    @property
    def is_bounded(self) -> Mask:
        """Which blocks have both bounds."""
        bounded = np.ones(len(self), bool)
        for bounds in (self.least, self.greatest):
            if pa.types.is_floating(bounds.type):
                bounded &= ~np.isnan(to_numpy(bounds))
            elif bounds.null_count:
                bounded &= to_numpy(bounds.is_valid())
        return bounded

    def merge(self, counts: Ints) -> Statistics:
        """Those of larger blocks, each of `counts` consecutive ones. A bound is unknown if any part's is."""
        is_bounded = self.is_bounded
        is_known = sum_runs(~(is_bounded | self.empty), counts) == 0

        def total(values: Ints) -> Ints:
            return np.where(sum_runs(values < 0, counts) == 0, sum_runs(values, counts), -1)

        def bound(values: pa.Array, order: str) -> pa.Array:
            return _nulled(_extremes(_nulled(values, is_bounded), counts, order), is_known)

        return Statistics(
            bound(self.least, "ascending"),
            bound(self.greatest, "descending"),
            total(self.nulls),
            total(self.rows),
            sum_runs(~self.empty, counts) == 0,
            total(self.nbytes),
        )

    @property
    def range(self) -> tuple[pa.Scalar, pa.Scalar] | None:
        """The least and greatest value of all the blocks, null if they have none; None if one is unknown."""
        whole = self.merge(np.array([len(self)]))
        return (whole.least[0], whole.greatest[0]) if whole.empty[0] or whole.is_bounded[0] else None

    def to_bounds(self) -> list[tuple[Any, Any] | None]:
        """Each block's least and greatest value in Python; None where they are unknown."""
        pairs = zip(self.least.to_pylist(), self.greatest.to_pylist(), strict=True)
        return [pair if is_known else None for pair, is_known in zip(pairs, self.is_bounded, strict=True)]


def sum_runs(values: np.ndarray, counts: Ints) -> Ints:
    """The sum of each run of `counts` consecutive values."""
    running, ends = np.zeros(len(values) + 1, np.int64), counts.cumsum()
    np.cumsum(values, out=running[1:])
    return running[ends] - running[ends - counts]


def _extremes(values: pa.Array, counts: Ints, order: str) -> pa.Array:
    """The value that sorts first in each run; null for a run that has none."""
    if (counts == 1).all():
        return values
    if not len(values) or pa.types.is_null(values.type):
        return pa.nulls(len(counts), values.type)
    ranked = to_numpy(pc.array_sort_indices(values, order=order)).astype(np.int64)  # nulls come last
    runs = np.repeat(np.arange(len(counts)), counts)
    ranked = ranked[np.argsort(runs[ranked], kind="stable")]
    firsts = (counts.cumsum() - counts).clip(max=len(values) - 1)
    return _nulled(values.take(from_numpy(ranked[firsts])), counts > 0)


def _nulled(values: pa.Array, keep: Mask) -> pa.Array:
    return values if keep.all() else pc.if_else(from_numpy(keep), values, pa.nulls(len(values), values.type))


def bound_types(schema: pa.Schema) -> dict[str, pa.DataType]:
    """The type of the bounds of each column and `nest.field`: the null type if its values have no order."""
    columns = list(stored_columns(schema))
    uses = Counter(name for name, _ in columns)
    return {name: kind for name, kind in columns if uses[name] == 1}


def stored_columns(schema: pa.Schema) -> Iterator[tuple[str, pa.DataType]]:
    """The name and the type of the bounds of each Parquet column, in the file's order."""

    def walk(name: str, kind: pa.DataType) -> Iterator[tuple[str, pa.DataType]]:
        kind = getattr(kind, "storage_type", kind)
        if pa.types.is_map(kind):
            yield from walk(f"{name}.key", kind.key_type)
            yield from walk(f"{name}.value", kind.item_type)
        elif pa.types.is_struct(kind):
            for field in kind:
                yield from walk(f"{name}.{field.name}", field.type)
        elif hasattr(kind, "value_type"):  # a list or a dictionary
            yield from walk(name, kind.value_type)
        else:
            yield name, _bound_type(kind)

    for field in schema:
        yield from walk(field.name, field.type)


def _bound_type(kind: pa.DataType) -> pa.DataType:
    if kind in _TEXTS or kind in _BINARIES:
        return pa.string() if kind in _TEXTS else pa.binary()
    is_whole = pa.types.is_integer(kind) or pa.types.is_temporal(kind) or pa.types.is_decimal(kind)
    return kind if is_whole or kind in (pa.bool_(), pa.float32(), pa.float64()) else pa.null()


class BoundRules:
    """How a file stores the bounds of one column, whose values Arrow reads as `kind`."""

    def __init__(self, physical: int, kind: pa.DataType, created_by: str) -> None:
        self._physical, self.kind, types = physical, kind, pa.types
        # Many writers have compared the bytes of a decimal as if they were text. Arrow has not since it took
        # this name, in its version 4.
        is_packed = types.is_decimal(kind) and physical not in _INTEGERS
        self._is_trusted = not is_packed or created_by.startswith("parquet-cpp-arrow")
        # The deprecated fields are in the order of signed numbers, whatever the column's is.
        self._is_signed = types.is_signed_integer(kind) or types.is_floating(kind) or types.is_temporal(kind)

    def read_chunk(self, chunk: ChunkMetadata) -> RawBlock:
        if (stated := chunk.statistics) is None:
            return None, None, -1, not chunk.values, chunk.stored_bytes
        least, greatest, nulls = stated.least, stated.greatest, stated.nulls
        if least is None and self._is_signed:
            least, greatest = stated.signed_least, stated.signed_greatest
        return least, greatest, -1 if nulls is None else nulls, nulls == chunk.values, chunk.stored_bytes

    def decode(self, blocks: Sequence[RawBlock], rows: Ints | None = None) -> Statistics:
        """Damage raises `OSError`."""
        return self.decode_joined(list(chain.from_iterable(blocks)), rows)

    def decode_joined(self, fields: list[Any], rows: Ints | None = None) -> Statistics:
        """As `decode`, for the fields of the blocks in one list, which holds many in far less memory."""
        least, greatest, nulls, empty, nbytes = (fields[first::5] for first in range(5))
        if not self._is_trusted:
            least = greatest = [None] * len(nulls)
        return Statistics(
            _decode_bounds(least, self._physical, self.kind),
            _decode_bounds(greatest, self._physical, self.kind),
            np.array(nulls, np.int64),
            rows,
            np.array(empty, bool),
            np.array(nbytes, np.int64),
        )


def _decode_bounds(bounds: Sequence[bytes | None], physical: int, kind: pa.DataType) -> pa.Array:
    """Built from buffers, since `pyarrow.array` would import pandas."""
    types, count, validity = pa.types, len(bounds), None
    if None in bounds:
        validity = from_numpy(np.array([bound is not None for bound in bounds], bool)).buffers()[1]
    if physical == Physical.BYTE_ARRAY and (kind in _TEXTS or kind in _BINARIES):
        texts = [bound or b"" for bound in bounds]
        offsets = pa.py_buffer(np.cumsum([0, *map(len, texts)], dtype=np.int32))
        return pa.Array.from_buffers(pa.binary(), count, [validity, offsets, pa.py_buffer(b"".join(texts))])
    if types.is_decimal(kind):
        order: Any = "little" if physical in _INTEGERS else "big"
        numbers = [int.from_bytes(bound or b"", order, signed=True) for bound in bounds]
        if any(abs(number) >= 10**kind.precision for number in numbers):
            return pa.nulls(count, kind)
        data = b"".join(number.to_bytes(kind.byte_width, "little", signed=True) for number in numbers)
        return pa.Array.from_buffers(kind, count, [validity, pa.py_buffer(data)])
    if physical not in WIDTHS or physical == Physical.INT96:
        return pa.nulls(count, kind)
    width = WIDTHS[physical]
    filled = [bytes(width) if bound is None else bound for bound in bounds]
    if set(map(len, filled)) - {width}:
        raise OSError("a statistic is not as long as a value")
    data = b"".join(filled)
    if types.is_boolean(kind):
        values = np.packbits(np.frombuffer(data, np.uint8), bitorder="little")
    elif types.is_integer(kind):
        values = np.frombuffer(data, f"<i{width}").astype(f"i{kind.byte_width}")
    elif (types.is_floating(kind) or types.is_temporal(kind)) and kind.byte_width == width:
        values = np.frombuffer(data, f"<i{width}").copy()  # aligned, as Arrow wants
    else:
        return pa.nulls(count, kind)
    return pa.Array.from_buffers(kind, count, [validity, pa.py_buffer(values)])
