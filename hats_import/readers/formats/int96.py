"""Spark's INT96 timestamps. Arrow reads them as nanoseconds, which wrap outside the years 1678 to 2261."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from hats_core.arrays import contiguous, to_numpy
from hats_core.errors import DataError

UNIT_OPTION = "coerce_int96_timestamp_unit"
_MOST_MICROSECONDS = 2**63 // 1000 - 1  # that nanoseconds hold


def choose_unit(coarse: Iterable[pa.Table], fine: Iterable[pa.Table], where: object) -> str:
    """The unit that changes no value, from the same rows read as microseconds and as nanoseconds."""
    has_nanoseconds = is_far = False
    for tables in zip(coarse, fine, strict=True):
        for micro, nano in zip(*(_find_ticks(contiguous(t.to_struct_array())) for t in tables), strict=True):
            has_nanoseconds |= bool((micro * 1000 != nano).any())  # both wrap alike
            is_far |= bool((np.abs(micro) > _MOST_MICROSECONDS).any())
    if has_nanoseconds and is_far:
        raise DataError(
            f"The INT96 timestamps of {where} have both nanoseconds and years outside 1678 to 2261, and no "
            f"type holds both. To drop the nanoseconds, use ParquetPyarrowReader({UNIT_OPTION}='us')."
        )
    return "ns" if has_nanoseconds else "us"


def _find_ticks(array: pa.Array) -> Iterator[np.ndarray]:
    if pa.types.is_timestamp(array.type):
        yield to_numpy(array.drop_null().view(pa.int64()))
    elif pa.types.is_struct(array.type):
        for child in array.flatten():
            yield from _find_ticks(child)
    elif pa.types.is_nested(array.type):
        yield from _find_ticks(array.values)
