"""Tables of other libraries to and from Arrow, at the edge where users' readers meet ours."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from hats_core.errors import DataError
from hats_import.readers.meaning import described, with_meanings


def to_frame(table: pa.Table, dtype_backend: str | None = None) -> Any:
    """A pandas frame. Integers with nulls become pandas' nullable ones, since floats would round them."""
    import pandas as pd

    if dtype_backend == "pyarrow":
        return table.to_pandas(types_mapper=pd.ArrowDtype)
    frame = table.to_pandas()
    for field, column in zip(table.schema, table.columns, strict=True):
        if pa.types.is_integer(field.type) and column.null_count and field.name in frame.columns:
            frame[field.name] = pd.arrays.ArrowExtensionArray(column).astype(_nullable(field.type))
    return frame.convert_dtypes(convert_integer=False) if dtype_backend else frame


def _nullable(kind: pa.DataType) -> str:
    return f"{'UInt' if pa.types.is_unsigned_integer(kind) else 'Int'}{kind.bit_width}"


def to_table(chunk: Any, where: object) -> pa.Table:
    """What a reader yielded, as an Arrow table with no metadata but its columns' meaning."""
    if isinstance(chunk, pa.RecordBatch):
        chunk = pa.Table.from_batches([chunk])
    elif hasattr(chunk, "colnames"):
        chunk = from_astropy(chunk)
    elif hasattr(chunk, "iloc") and hasattr(chunk, "columns"):
        chunk = _from_frame(chunk, where)
    elif hasattr(chunk, "__arrow_c_stream__") and not isinstance(chunk, pa.Table):
        chunk = pa.table(chunk)
    if not isinstance(chunk, pa.Table):
        raise DataError(
            f"The reader gave a {type(chunk).__name__} for {where}. "
            "Have it yield pandas frames or Arrow tables."
        )
    return pa.Table.from_arrays(chunk.columns, schema=with_meanings(chunk.schema, {}))


def _from_frame(frame: Any, where: object) -> pa.Table:
    """A named index becomes a column, and an unnamed one only numbered the rows."""
    columns = [(str(name), frame.iloc[:, number]) for number, name in enumerate(frame.columns)]
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns = [(str(name), frame.index.get_level_values(name)) for name in levels] + columns
    arrays = []
    for name, values in columns:
        if isinstance(values.dtype, np.dtype) and not values.dtype.isnative:
            values = values.astype(values.dtype.newbyteorder("="))
        try:
            arrays.append(pa.array(values, from_pandas=True))
        except (pa.ArrowException, OverflowError) as error:
            raise DataError(
                f"Column {name!r} of {where} has no one type ({error!s:.120}). Give it one in the reader."
            ) from None
    return pa.Table.from_arrays(arrays, [name for name, _ in columns])


def from_astropy(table: Any, flatten: bool = True) -> pa.Table:
    """An astropy table with its masks as nulls, its array cells as lists, and its columns' meaning."""
    fields, arrays = [], []
    for name in table.colnames:
        column = table[name]
        arrays.append(_from_cells(column, flatten))
        meaning = {"unit": column.info.unit, "description": column.info.description}
        fields.append(
            described(name, arrays[-1].type, {**meaning, "ucd": (column.info.meta or {}).get("ucd")})
        )
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def _from_cells(column: Any, flatten: bool) -> pa.Array:
    data = np.asarray(getattr(column, "unmasked", column))
    mask = np.broadcast_to(getattr(column, "mask", False), data.shape).reshape(-1)
    flat = data.reshape(-1)
    if flat.dtype.kind == "O":
        values = pa.array([None if hidden else _plain(cell) for cell, hidden in zip(flat, mask, strict=True)])
        inner = next((cell.dtype for cell in flat if isinstance(cell, np.ndarray) and cell.ndim == 1), None)
        if inner is not None and inner.kind in "biuf":
            values = values.cast(pa.list_(pa.from_numpy_dtype(inner.newbyteorder("="))))
    elif flat.dtype.kind == "c":
        parts = [_from_cells(part, flatten) for part in (flat.real, flat.imag)]
        values = pa.StructArray.from_arrays(parts, ["real", "imag"], mask=pa.array(mask))
    else:
        flat = np.char.decode(flat) if flat.dtype.kind == "S" else flat
        values = pa.array(flat.astype(flat.dtype.newbyteorder("=")), mask=mask.copy())
    return shaped(values, data.shape[1:], flatten)


def _plain(cell: Any) -> Any:
    return (
        cell.tolist() if isinstance(cell, np.ndarray) else cell.decode() if isinstance(cell, bytes) else cell
    )


def shaped(values: pa.Array, shape: tuple[int, ...], flatten: bool) -> pa.Array:
    """Values gathered into cells of this shape: lists of fixed size or, unless flattened, tensors."""
    if not shape:
        return values
    lists = pa.FixedSizeListArray.from_arrays(values, int(np.prod(shape)))
    if flatten or len(shape) == 1:
        return lists
    return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(values.type, shape), lists)
