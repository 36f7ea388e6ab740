"""Between Arrow columns and the Python values that a function of one row takes and returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from hats_core.arrays import Column, contiguous, from_numpy, to_numpy
from hats_core.convert.cells import gather_lists, list_lengths
from hats_core.errors import ArgumentError


def column_to_cells(column: Column) -> list[Any]:
    """Each value as an Arrow-backed frame gives it: a Python object, or `pandas.NA` for null."""
    import pandas as pd

    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        if pa.types.is_temporal(column.type):
            return list(pd.arrays.ArrowExtensionArray(column))
        cells = column.to_pylist()
    else:
        cells = to_numpy(column.fill_null(0) if column.null_count else column).tolist()
    for place in np.flatnonzero(to_numpy(column.is_null())).tolist() if column.null_count else ():
        cells[place] = pd.NA
    return cells


def lists_to_arrays(lists: pa.Array) -> list[np.ndarray]:
    """Each list as a NumPy array, which for numbers is a read-only view. A null list is empty.

    A null number becomes NaN, so a list of integers becomes floats if it has one, and only then.
    """
    values, ends = lists.flatten(), np.cumsum(list_lengths(lists))
    parts = list(map(slice, [0, *ends[:-1].tolist()], ends.tolist()))
    if not (values.null_count and (pa.types.is_integer(values.type) or pa.types.is_boolean(values.type))):
        return list(map(_values_to_numpy(values).__getitem__, parts))
    arrays = list(map(to_numpy(values.fill_null(pa.scalar(0).cast(values.type))).__getitem__, parts))
    with_nulls = to_numpy(values)
    for row in np.unique(np.searchsorted(ends, np.flatnonzero(to_numpy(values.is_null())), "right")).tolist():
        arrays[row] = with_nulls[parts[row]]
    return arrays


def _values_to_numpy(values: pa.Array) -> np.ndarray:
    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        values = values.dictionary_encode()  # a few bands, repeated: one Python object serves for each
    if pa.types.is_dictionary(values.type):
        if not (
            pa.types.is_string(values.dictionary.type) or pa.types.is_large_string(values.dictionary.type)
        ):
            return to_numpy(values.dictionary_decode())
        words = np.array([*values.dictionary.to_pylist(), None], object)
        return words[
            to_numpy(values.indices.cast(pa.int64()).fill_null(-1) if values.null_count else values.indices)
        ]
    return to_numpy(values)


def cells_to_column(cells: Sequence[Any], name: str) -> pa.Array:
    """A column of a function's outputs. None, NaN and `pandas.NA` become null, and arrays become lists."""
    try:
        first: Any = next((cell for cell in cells if cell is not None), None)
        if isinstance(first, list | tuple) or np.ndim(first):
            return _arrays_to_lists(cells)
        return _scalars_to_column(cells)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise ArgumentError(
            f"What the function returned for {name!r} has no one type ({error!s:.120}). "
            "Return a number, a text or an array of the same kind for each row, or None."
        ) from None


def _scalars_to_column(cells: Sequence[Any]) -> pa.Array:
    try:
        return contiguous(pa.array(cells, from_pandas=True))
    except (pa.ArrowException, TypeError):  # Arrow takes no mix of NumPy's types, nor masked or 0-d values
        plain = [
            None if cell is np.ma.masked else cell.item() if hasattr(cell, "item") else cell for cell in cells
        ]
        return contiguous(pa.array(plain, from_pandas=True))


def _arrays_to_lists(cells: Sequence[Any]) -> pa.Array:
    lengths = [0 if cell is None else len(cell) for cell in cells]
    filled = [cell for cell, length in zip(cells, lengths, strict=True) if length]
    if filled and all(type(cell) is np.ndarray and cell.ndim == 1 for cell in filled):
        values = contiguous(pa.array(np.concatenate(filled), from_pandas=True))
    else:
        values = cells_to_column([value for cell in filled for value in cell], "an array")
    return gather_lists(values, np.array(lengths), from_numpy(np.array([cell is None for cell in cells])))
