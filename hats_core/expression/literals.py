"""Give a value that the user wrote the type of the column that it meets.

Arrays are made from buffers, since `pyarrow.scalar` and `pyarrow.array` import pandas.
"""

from __future__ import annotations

import datetime as dt
import math
import uuid
from collections.abc import Iterable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from hats_core.arrays import from_numpy, from_texts, to_numpy
from hats_core.errors import ArgumentError
from hats_core.expression.tree import Constant, Literal
from hats_core.keys import decoded_type, distinct_keys, is_bytes, is_text, plain_type

NUMBERS = (int, float, Decimal)
_TIMES = (dt.date, dt.time, dt.timedelta, np.datetime64, np.timedelta64)
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1, "day": 86_400 * 10**9}


def to_python(value: Any) -> Any:
    """NumPy's and Arrow's scalars as Python's, and every kind of null as None."""
    if isinstance(value, pa.Scalar):
        return value.as_py()
    if isinstance(value, np.datetime64 | np.timedelta64):
        return None if np.isnat(value) else value
    if isinstance(value, np.generic) or (type(value) is np.ndarray and not value.ndim):
        return value.item()
    if isinstance(value, Decimal) and not value.is_finite():
        return float(value)
    return None if type(value).__name__ in ("NAType", "NaTType", "MaskedConstant") else value


def make_literal(value: Any) -> Literal:
    value = to_python(value)
    if value is None or isinstance(value, bool):
        return Literal(pa.null() if value is None else pa.bool_(), value)
    if isinstance(value, int) and -(2**63) <= value < 2**64:
        return Literal(pa.int64() if value < 2**63 else pa.uint64(), value)
    if isinstance(value, NUMBERS):
        return Literal(pa.float64(), value)
    if isinstance(value, str | bytes | uuid.UUID):
        return Literal(pa.string() if isinstance(value, str) else pa.binary(), value)
    if isinstance(value, _TIMES):
        if isinstance(value, np.datetime64 | np.timedelta64) or hasattr(value, "asm8"):
            return Literal(_pandas_time_type(value), value)
        return Literal(pa.scalar(value).type, value)
    raise ArgumentError(
        f"A {type(value).__name__} cannot be part of an expression. Use a column or a single value."
    )


def _pandas_time_type(value: Any) -> pa.DataType:
    import pandas as pd

    if isinstance(value, np.timedelta64 | dt.timedelta):
        return pa.duration(pd.Timedelta(value).unit)
    return pa.timestamp(pd.Timestamp(value).unit, "UTC" if getattr(value, "tzinfo", None) else None)


def bracket_value(value: Any, kind: pa.DataType) -> tuple[Any, Any]:
    """The nearest values of a type at or below, and at or above, a value; None where there is none.

    They are equal if the type holds the value, and are in the form that `build_array` takes.
    A float type holds any number that it can round to. NaN has no neighbours.
    """
    kind, plain = decoded_type(kind), plain_type(kind)
    if isinstance(value, NUMBERS):
        if isinstance(value, float) and math.isnan(value) and _is_number(kind):
            return None, None
        if pa.types.is_floating(kind):
            return _bracket_float(value, np.dtype(f"f{kind.byte_width}").type)
        if pa.types.is_boolean(kind):
            return _bracket_integer(value, 0, 1)
        if pa.types.is_integer(kind):
            limits = np.iinfo(numpy_type(kind))
            return _bracket_integer(value, limits.min, limits.max)
        if pa.types.is_decimal(kind):
            most = 10**kind.precision - 1
            if not (isinstance(value, float) and math.isinf(value)):
                value = (
                    Fraction(repr(value) if isinstance(value, float) else value) * Fraction(10) ** kind.scale
                )
            return _bracket_integer(value, -most, most)
    if isinstance(value, str) and is_text(plain):
        return value, value
    if isinstance(value, str | bytes | uuid.UUID) and is_bytes(plain):
        data = value.encode() if isinstance(value, str) else getattr(value, "bytes", value)
        return data, data
    if pa.types.is_temporal(kind) and isinstance(value, (str, int, *_TIMES)):
        unit = "day" if kind == pa.date32() else getattr(kind, "unit", "ms")
        most = 2 ** (kind.bit_width - 1) - 1
        return _bracket_integer(Fraction(_count_nanoseconds(value, kind), _NANOSECONDS[unit]), -most, most)
    raise _mismatch(value, kind)


def _mismatch(value: Any, kind: pa.DataType) -> ArgumentError:
    return ArgumentError(
        f"{value if isinstance(value, Decimal) else repr(value)} is no value of type {kind}."
    )


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def numpy_type(kind: pa.DataType) -> np.dtype:
    return to_numpy(pa.nulls(0, kind)).dtype


def _bracket_integer(value: Any, least: int, greatest: int) -> tuple[int | None, int | None]:
    if value < least:
        return None, least
    return (greatest, None) if value > greatest else (math.floor(value), math.ceil(value))


def _bracket_float(value: Any, dtype: type[np.floating]) -> tuple[float, float]:
    with np.errstate(all="ignore"):
        nearest = float(dtype(float(Decimal(value))))
        if nearest == value or (nearest and math.isfinite(nearest)):
            return nearest, nearest
        # Too large or too small to round: it lies between infinity or zero and the next float.
        beside = float(np.nextafter(dtype(nearest), dtype(math.inf if nearest < value else -math.inf)))
    return min(nearest, beside), max(nearest, beside)


def _count_nanoseconds(value: Any, kind: pa.DataType) -> int:
    """Since 1970 or midnight, or in a duration. A time with no zone is taken to be in the column's."""
    import pandas as pd

    try:
        if pa.types.is_duration(kind) or pa.types.is_time(kind):
            if isinstance(value, int):
                raise _mismatch(value, kind)
            is_clock = pa.types.is_time(kind) and isinstance(value, str) and value.count(":") == 1
            text = value.isoformat() if isinstance(value, dt.time) else f"{value}:00" if is_clock else value
            time = pd.Timedelta(text)
        else:
            time, zone = (
                pd.Timestamp(str(value) if isinstance(value, int) else value),
                getattr(kind, "tz", None),
            )
            if time.tzinfo and not zone:
                raise ArgumentError(f"{value!r} has a time zone, and the column has none. Leave it out.")
            time = time.tz_localize(zone) if zone and not time.tzinfo else time
        return int(time.asm8.view(np.int64)) * _NANOSECONDS[time.unit]
    except ArgumentError:
        raise
    except (ValueError, TypeError, AttributeError, OverflowError):
        raise _mismatch(value, kind) from None


def build_array(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Values from `bracket_value`, in the plain form of their type."""
    kind = plain_type(kind)
    if is_text(kind):
        return from_texts(values).cast(kind)
    if is_bytes(kind):
        offsets = pa.py_buffer(np.cumsum([0, *map(len, values)], dtype=np.int64))
        buffers = [None, offsets, pa.py_buffer(b"".join(values))]
        return pa.Array.from_buffers(pa.large_binary(), len(values), buffers).cast(kind)
    if pa.types.is_decimal(kind) or pa.types.is_temporal(kind):
        data = b"".join(value.to_bytes(kind.byte_width, "little", signed=True) for value in values)
        return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(data)])
    return from_numpy(np.array(values, numpy_type(kind)))


def make_constant(stored: Any, kind: pa.DataType) -> Constant:
    """A value from `bracket_value`, or None."""
    array = pa.nulls(1, plain_type(kind)) if stored is None else build_array([stored], kind)
    return Constant(array.type, array[0])


def convert_literal(value: Any, kind: pa.DataType) -> Constant | None:
    """The value in a type, if that can hold it."""
    if value is None or (pa.types.is_floating(kind) and isinstance(value, float) and math.isnan(value)):
        return make_constant(value, kind)
    below, above = bracket_value(value, kind)
    if below is not None and below == above:
        return make_constant(below, kind)
    return make_constant(float(Decimal(value)), kind) if kind == pa.float64() else None


def convert_values(values: Iterable[Any], kind: pa.DataType) -> pa.Array:
    """Those of some values that a type can hold, as `distinct_keys` gives them. No row has the others."""
    plain = plain_type(kind)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        if decoded_type(values.type) == decoded_type(kind):
            return distinct_keys(values)
        values = to_numpy(values.drop_null()) if pa.types.is_integer(values.type) else values.to_pylist()
    elif isinstance(getattr(values, "dtype", None), np.dtype) and not np.ma.isMaskedArray(values):
        values = np.asarray(values).ravel()
    if type(values) is np.ndarray and values.dtype.kind in "iu" and pa.types.is_integer(plain):
        limits = np.iinfo(numpy_type(plain))
        held = values[(values >= limits.min) & (values <= limits.max)]
        return distinct_keys(from_numpy(held.astype(limits.dtype)))
    if pa.types.is_integer(plain) and isinstance(values, list) and all(type(each) is int for each in values):
        limits = np.iinfo(numpy_type(plain))
        least, greatest = limits.min, limits.max
        return distinct_keys(build_array([each for each in values if least <= each <= greatest], kind))
    known = (each for each in map(to_python, values) if each is not None and each == each)
    brackets = (bracket_value(each, kind) for each in known)
    return distinct_keys(build_array([below for below, above in brackets if below == above], kind))
