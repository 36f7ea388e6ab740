"""Between Arrow tables and pandas frames, at the user's edge."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pyarrow as pa

from hats_core.arrays import Ints, from_numpy
from hats_core.errors import ArgumentError
from hats_core.sky.healpix import KEY_COLUMN

if TYPE_CHECKING:
    import pandas as pd
    from nested_pandas import NestedFrame


def to_frame(table: pa.Table, keys: Ints | pa.ChunkedArray | None = None) -> NestedFrame:
    """Arrow-backed columns, without a copy, indexed by the keys. pandas metadata is not heeded."""
    import pandas as pd
    from nested_pandas.nestedframe.io import from_pyarrow

    frame = from_pyarrow(table.replace_schema_metadata())
    if keys is None:
        return frame
    values = keys if isinstance(keys, pa.ChunkedArray) else from_numpy(keys)
    index = pd.Index(pd.arrays.ArrowExtensionArray(values), name=KEY_COLUMN, copy=False)
    if not table.num_columns:
        return type(frame)(index=index)
    frame.index = index
    return frame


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
    from nested_pandas import NestedDtype

    if isinstance(values.dtype, NestedDtype):
        if kind is None or pa.types.is_struct(kind):
            lists = values.array.struct_array
            return lists.cast(kind or pa.struct((f.name, pa.list_(f.type.value_type)) for f in lists.type))
        return values.array.list_array.cast(kind)
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError) as error:
        raise ArgumentError(
            f"The column {values.name!r} has no one type ({error}). Convert it with astype first."
        ) from None
