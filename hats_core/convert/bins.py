"""The bins of `pandas.cut` in Arrow, where they are a column of pandas' own interval type."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pyarrow as pa

if TYPE_CHECKING:
    import pandas as pd


def holds_bins(values: pd.Series | pd.Index) -> bool:
    import pandas as pd

    is_categorical = isinstance(values.dtype, pd.CategoricalDtype)
    return isinstance(values.dtype.categories.dtype if is_categorical else values.dtype, pd.IntervalDtype)


def is_bin_type(kind: pa.DataType) -> bool:
    return getattr(kind, "extension_name", None) == "pandas.interval"


def bins_to_column(values: pd.Series | pd.Index) -> pa.Array:
    """Each row's own interval. Arrow can neither join nor store dictionaries of intervals."""
    column = pa.array(values.array)
    return column.dictionary.take(column.indices) if pa.types.is_dictionary(column.type) else column


def column_to_bins(column: pa.ChunkedArray) -> pd.Categorical:
    """Ordered categories, as `pandas.cut` gives them, but only those that occur."""
    import numpy as np
    import pandas as pd

    known = column.drop_null().to_pandas()
    bins = pd.Categorical(known.array, ordered=True)
    codes = np.full(len(column), -1)
    codes[column.is_valid().to_numpy(zero_copy_only=False)] = bins.codes
    return pd.Categorical.from_codes(codes, dtype=bins.dtype)
