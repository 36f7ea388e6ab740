"""Between Arrow tables and pandas frames, at the user's edge."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from hats_core.arrays import Ints, from_numpy
from hats_core.convert.bins import bins_to_column, column_to_bins, holds_bins, is_bin_type
from hats_core.convert.columns import complex_column_error
from hats_core.errors import ArgumentError
from hats_core.sky.healpix import KEY_COLUMN

if TYPE_CHECKING:
    import pandas as pd
    from nested_pandas import NestedFrame


def to_frame(
    table: pa.Table,
    keys: Ints | pa.ChunkedArray | None = None,
    dtypes: Mapping[tuple[str, pa.DataType], Any] | None = None,
) -> NestedFrame:
    """Arrow-backed columns, without a copy, indexed by the keys. pandas metadata is not heeded.

    `dtypes` gives other pandas types, by name and Arrow type. A column whose nulls they would lose stays.
    """
    import pandas as pd
    from nested_pandas.nestedframe.io import from_pyarrow

    frame = from_pyarrow(table.replace_schema_metadata())
    for place, kind in enumerate(table.schema.types):
        if is_bin_type(kind):
            frame.isetitem(place, column_to_bins(table.column(place)))
        elif dtypes and (dtype := dtypes.get((table.column_names[place], kind))) is not None:
            holds_nulls = not isinstance(dtype, np.dtype) or dtype.kind not in "biu"
            if holds_nulls or not table.column(place).null_count:
                frame.isetitem(place, frame.iloc[:, place].astype(dtype))
    if keys is None:
        return frame
    values = keys if isinstance(keys, pa.ChunkedArray) else from_numpy(keys)
    index = pd.Index(pd.arrays.ArrowExtensionArray(values), name=KEY_COLUMN, copy=False)
    if not table.num_columns:
        return type(frame)(index=index)
    frame.index = index
    return frame


def to_series(values: pa.Array | pa.ChunkedArray) -> pd.Series:
    """One column as `to_frame` gives it, with no name."""
    return to_frame(pa.Table.from_arrays([values], ["values"]))["values"].rename(None)


def to_numpy_frame(table: pa.Table, dtype_backend: str | None = None) -> pd.DataFrame:
    """A frame as pandas' own readers give it, but that integers with nulls do not become floats."""
    import pandas as pd

    if dtype_backend == "pyarrow":
        return table.to_pandas(types_mapper=pd.ArrowDtype)
    frame = table.to_pandas()
    for field, column in zip(table.schema, table.columns, strict=True):
        if pa.types.is_integer(field.type) and column.null_count and field.name in frame.columns:
            nullable = (
                f"{'UInt' if pa.types.is_unsigned_integer(field.type) else 'Int'}{field.type.bit_width}"
            )
            frame[field.name] = pd.arrays.ArrowExtensionArray(column).astype(nullable)
    return frame.convert_dtypes(convert_integer=False) if dtype_backend else frame


def to_table(frame: pd.DataFrame) -> pa.Table:
    """A frame's named index levels and its columns. Nested columns become structs of lists."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    pairs = [*((name, frame.index.get_level_values(name)) for name in named), *frame.items()]
    names = [str(name) for name, _ in pairs]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ArgumentError(f"More than one column is called {repeated[0]!r}. Rename one.")
    return pa.Table.from_arrays([to_column(values) for _, values in pairs], names=names)


def to_column(values: pd.Series | pd.Index, kind: pa.DataType | None = None) -> pa.Array | pa.ChunkedArray:
    """A column of a frame in Arrow. `kind` matters only to nested columns, which have two forms."""
    if hasattr(values.array, "struct_array"):
        if kind is None or pa.types.is_struct(kind):
            lists = values.array.struct_array
            return lists.cast(kind or pa.struct((f.name, pa.list_(f.type.value_type)) for f in lists.type))
        return values.array.list_array.cast(kind)
    if holds_bins(values):
        return bins_to_column(values)
    if values.dtype.kind == "c":
        raise complex_column_error(values.name)
    if isinstance(values.dtype, np.dtype) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError) as error:
        raise ArgumentError(
            f"The column {values.name!r} has no one type ({error!s:.120}). Convert it with astype first."
        ) from None
