"""Moving between Arrow and NumPy without copies, and sorting tables.

`pyarrow.array` and `to_numpy` import pandas, which takes as long as a small import; these do not.
"""

from collections.abc import Sequence
from functools import cache
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

Ints = npt.NDArray[np.int64]
Floats = npt.NDArray[np.float64]
Mask = npt.NDArray[np.bool_]
Column: TypeAlias = pa.Array | pa.ChunkedArray

_LEAST_ROWS_GATHERED = 1 << 15  # fewer are in the processor's cache anyway


_arrow_type = cache(pa.from_numpy_dtype)
_NUMPY_TYPES = {
    pa.from_numpy_dtype(dtype).id: dtype
    for dtype in map(np.dtype, ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"])
}


def contiguous(column: Column) -> pa.Array:
    """The column as one array, copied only if it is in several chunks."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    if column.num_chunks == 1:
        return column.chunk(0)
    return column.combine_chunks() if column.num_chunks else pa.nulls(0, column.type)


def from_numpy(values: np.ndarray) -> pa.Array:
    """An Arrow array over a one-dimensional array of numbers or booleans."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(_arrow_type(values.dtype), len(values), [None, pa.py_buffer(data)])


def from_texts(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def empty_table(schema: pa.Schema) -> pa.Table:
    return pa.Table.from_arrays([pa.nulls(0, kind) for kind in schema.types], schema=schema)


def to_numpy(column: Column) -> np.ndarray:
    """A read-only view of a column of numbers or booleans. Null floats become NaN."""
    array = contiguous(column)
    dtype, has_nulls = _NUMPY_TYPES.get(array.type.id), array.null_count
    if dtype is not None and not has_nulls:
        if not len(array):
            return np.empty(0, dtype)
        return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    if pa.types.is_boolean(array.type) and not has_nulls:
        return _unpack_bits(array.buffers()[1], array).view(bool)
    if pa.types.is_floating(array.type):
        values, valid = _split_nulls(array)
        return np.where(valid.view(bool), to_numpy(values), np.nan)
    return array.to_numpy(zero_copy_only=False)


def _unpack_bits(bits: pa.Buffer, array: pa.Array) -> np.ndarray:
    """A 0 or a 1 for each row of an array, from one of its buffers of bits."""
    if not len(array):
        return np.empty(0, np.uint8)
    first, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(bits, np.uint8, offset=first)
    return np.unpackbits(packed, count=skipped + len(array), bitorder="little")[skipped:]


def pick(values: np.ndarray, rows: Ints | Mask | slice) -> np.ndarray:
    """As `values[rows]`, which takes twice as long for row numbers."""
    return values[rows] if isinstance(rows, slice) or rows.dtype == bool else values.take(rows)


def take(table: pa.Table, rows: np.ndarray) -> pa.Table:
    """The given rows, whose numbers must be in range."""
    return pc.take(table, from_numpy(rows), boundscheck=False)


def ignore_nulls(array: pa.Array) -> pa.Array:
    """A view of an array of numbers, with anything at all in the place of each null."""
    return pa.Array.from_buffers(array.type, len(array), [None, array.buffers()[1]], offset=array.offset)


def numbers_of(array: pa.Array) -> np.ndarray:
    """The same view, for NumPy."""
    return to_numpy(ignore_nulls(array) if array.null_count else array)


def _split_nulls(array: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The numbers, with anything in place of a null, and for each a 1 if it is valid."""
    return ignore_nulls(array), _unpack_bits(array.buffers()[0], array)


def take_valid(column: Column, rows: Ints) -> pa.Array:
    """The numbers in these rows, of which none is null."""
    return pc.take(ignore_nulls(contiguous(column)), from_numpy(rows), boundscheck=False)


def is_ascending(values: np.ndarray) -> bool:
    return bool((values[1:] >= values[:-1]).all())


def run_starts(values: np.ndarray) -> Ints:
    """Where each stretch of equal values begins."""
    first = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=first[1:])
    return np.flatnonzero(first)


def sum_by_key(keys: Ints, weights: np.ndarray | None = None) -> tuple[Ints, Ints]:
    """The distinct values of sorted `keys`, and the count or total weight of each."""
    starts = run_starts(keys)
    if weights is None or not len(keys):
        return keys[starts], np.diff(starts, append=len(keys))
    return keys[starts], np.add.reduceat(weights, starts)


def sort_order(table: pa.Table, by: Sequence[str]) -> np.ndarray | None:
    """Row numbers that sort a table stably, ascending, nulls last; None if it is sorted already."""
    if len(table) < 2:
        return None
    first = table[by[0]]
    if not pa.types.is_integer(first.type) or first.null_count:
        return _arrow_order(table, by)
    keys = to_numpy(first)
    if is_ascending(keys):
        ties = np.flatnonzero(keys[1:] == keys[:-1]) if len(by) > 1 else np.empty(0, np.int64)
        if not len(ties) or _are_in_order(table, by, ties, ties + 1):
            return None
        order = np.arange(len(keys))
    else:
        order, ties = _packed_order(keys)
        if len(ties) and _are_in_order(table, by, order[ties], order[ties + 1]):
            return order
    if len(ties):
        tied = np.zeros(len(keys), bool)
        tied[ties] = tied[ties + 1] = True
        rows = order[tied]
        order[tied] = rows[_arrow_order(take(table.select(list(by)), rows), by)]
    return order


def _are_in_order(table: pa.Table, by: Sequence[str], earlier: Ints, later: Ints) -> bool:
    """Whether these pairs of rows are sure to be in order, as the detections of an object mostly are."""
    for column in (table[name] for name in by):
        if column.null_count or not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
            return False
        values = to_numpy(column)
        first, second = values[earlier], values[later]
        if not (first <= second).all():
            return False
        if not (tied := first == second).all():
            earlier, later = earlier[tied], later[tied]
        if not len(earlier):
            break
    return True


def sort_table(table: pa.Table, by: Sequence[str]) -> pa.Table:
    """The table sorted as `sort_order` says."""
    order = sort_order(table, by)
    if order is None:
        return table
    if len(table) < _LEAST_ROWS_GATHERED:
        return take(table, order)
    return pa.Table.from_arrays([_gather(column, order) for column in table.columns], schema=table.schema)


def _gather(column: pa.ChunkedArray, order: np.ndarray) -> Column:
    """A column in another order, in little over half the time of `take`.

    Copying it first brings it into the processor's cache at the speed of a sequential read. Arrow would also
    test each row for null as it goes, which costs five times as much as moving a number.
    """
    rows, kind = from_numpy(order), column.type
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    if not is_number and kind != pa.string():
        return pc.take(column, rows, boundscheck=False)
    if column.num_chunks == 1:
        array = pa.concat_arrays(column.chunks)
    else:  # only a table joins its chunks without making a Python object of each
        array = contiguous(pa.Table.from_arrays([column], [""]).combine_chunks().column(0))
    if not (is_number and array.null_count):
        return pc.take(array, rows, boundscheck=False)
    values, valid = _split_nulls(array)
    bits = pa.py_buffer(np.packbits(valid.take(order, mode="wrap"), bitorder="little"))
    taken = pc.take(values, rows, boundscheck=False)
    return pa.Array.from_buffers(kind, len(order), [bits, taken.buffers()[1]])


def take_or_null(values: Column, rows: Ints) -> Column:
    """The values in the given rows, and null for a row of -1."""
    valid = pa.py_buffer(np.packbits(rows >= 0, bitorder="little"))
    numbers = pa.py_buffer(np.maximum(rows, 0, dtype=np.int64))
    return values.take(pa.Array.from_buffers(pa.int64(), len(rows), [valid, numbers]))


def _packed_order(keys: np.ndarray) -> tuple[Ints, Ints]:
    """Sort by the keys' leading bits with the row number packed below them.

    NumPy's vectorised sort of plain integers is several times as fast as any argsort. Returns the
    order, and each place whose leading bits equal the next one's, where the order is yet undecided.
    """
    row_bits = (len(keys) - 1).bit_length()
    least = int(keys.min())
    dropped = max((int(keys.max()) - least).bit_length() + row_bits - 64, 0)
    packed = keys.astype(np.uint64)
    packed -= np.uint64(least % 2**64)
    packed >>= np.uint64(dropped)
    packed <<= np.uint64(row_bits)
    order = np.arange(len(keys), dtype=np.uint64)
    packed |= order
    packed.sort()
    np.bitwise_and(packed, np.uint64(2**row_bits - 1), out=order)
    packed >>= np.uint64(row_bits)
    return order.view(np.int64), np.flatnonzero(packed[1:] == packed[:-1])


def _arrow_order(table: pa.Table, by: Sequence[str]) -> Ints:
    columns = [table[name] for name in by]
    plain = [c.cast(c.type.value_type) if pa.types.is_dictionary(c.type) else c for c in columns]
    names = [f"key{number}" for number in range(len(plain))]  # Arrow reads a dot in a sort key as a path
    keys = pa.RecordBatch.from_arrays([contiguous(column) for column in plain], names=names)
    return to_numpy(pc.sort_indices(keys, [(name, "ascending") for name in names])).view(np.int64)


def row_bytes(table: pa.Table) -> Floats | float:
    """The size in memory of each row, or of every row if they are all alike."""
    return sum((_value_bytes(contiguous(column)) for column in table.columns), 0.0)


def _value_bytes(array: pa.Array) -> Floats | float:
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    kind, types = array.type, pa.types
    validity = 1 / 8 if array.null_count else 0.0
    if types.is_struct(kind):
        return sum((_value_bytes(array.field(i)) for i in range(kind.num_fields)), validity)
    if isinstance(array, pa.ListArray | pa.LargeListArray) and len(array):
        offsets = to_numpy(array.offsets)
        inner = _value_bytes(array.values[offsets[0] : offsets[-1]])
        ends = offsets * inner if np.isscalar(inner) else np.append(0, np.cumsum(inner))[offsets - offsets[0]]
        return np.diff(ends) + (offsets.itemsize + validity)
    if kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()) and len(array):
        dtype = np.dtype("i4" if kind in (pa.string(), pa.binary()) else "i8")
        offsets = np.frombuffer(array.buffers()[1], dtype, len(array) + 1, array.offset * dtype.itemsize)
        return np.diff(offsets) + (dtype.itemsize + validity)
    if types.is_primitive(kind) and not types.is_null(kind):
        return kind.bit_width / 8 + validity
    return array.nbytes / max(len(array), 1)


def is_list(kind: pa.DataType) -> bool:
    """Whether a type is a list, of fixed or varying length."""
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
