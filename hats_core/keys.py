"""Keys of look-ups, joins and indexes: which types can be one, and when two are equal.

Equal values are equal keys however they are stored, so -0.0 equals 0.0. Null and NaN equal nothing.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hats_core.arrays import Column, Ints, contiguous, from_numpy, to_numpy
from hats_core.errors import ArgumentError

_TIME_UNITS = ("s", "ms", "us", "ns")


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string())


def is_bytes(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary())


def decoded_type(kind: pa.DataType) -> pa.DataType:
    """The type of the values behind a dictionary or an extension type."""
    if pa.types.is_dictionary(kind):
        return decoded_type(kind.value_type)
    return decoded_type(kind.storage_type) if isinstance(kind, pa.BaseExtensionType) else kind


def plain_type(kind: pa.DataType) -> pa.DataType:
    """A type that holds the same values, and that Arrow can compare, sort and hash."""
    kind = decoded_type(kind)
    if pa.types.is_float16(kind):
        return pa.float32()
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_decimal(kind):
        return pa.decimal128(kind.precision, kind.scale) if kind.bit_width < 128 else kind
    return pa.large_binary() if pa.types.is_binary_view(kind) or pa.types.is_fixed_size_binary(kind) else kind


def to_plain(values: Column) -> Column:
    """The same values in their `plain_type`."""
    for kind in (decoded_type(values.type), plain_type(values.type)):
        values = values if values.type == kind else values.cast(kind)
    return values


def check_key_type(name: str, kind: pa.DataType) -> None:
    """Raise `ArgumentError` unless the column of this name and type can be a key."""
    plain = plain_type(kind)
    if pa.types.is_nested(plain) or pa.types.is_null(plain) or pa.types.is_interval(plain):
        raise ArgumentError(
            f"The column {name!r} holds {kind}, which cannot be a key. "
            "Choose a column with one number, text or time in each row."
        )


def common_type(left: pa.DataType, right: pa.DataType) -> pa.DataType | None:
    """The type in which values of two types are compared, if they can be.

    It holds both exactly, except that float64 stands for a float together with a long integer or a decimal.
    """
    kinds, types = (plain_type(left), plain_type(right)), pa.types
    if any(map(types.is_nested, kinds)):
        return None
    if kinds[0] == kinds[1] or types.is_null(kinds[1]):
        return kinds[0]
    if types.is_null(kinds[0]):
        return kinds[1]
    if all(map(types.is_unsigned_integer, kinds)):
        return pa.uint64()
    if all(map(types.is_integer, kinds)) and pa.uint64() not in kinds:
        return pa.int64()
    if all(types.is_integer(kind) or types.is_decimal(kind) for kind in kinds):
        decimals = [kind if types.is_decimal(kind) else pa.decimal128(20) for kind in kinds]
        scale = max(kind.scale for kind in decimals)
        digits = scale + max(kind.precision - kind.scale for kind in decimals)
        return pa.decimal128(digits, scale) if digits <= 38 else pa.decimal256(min(digits, 76), scale)
    if all(types.is_integer(kind) or types.is_decimal(kind) or types.is_floating(kind) for kind in kinds):
        return pa.float64()
    if all(map(is_text, kinds)):
        return pa.large_string()
    if all(map(is_bytes, kinds)):
        return pa.large_binary()
    return _common_time_type(kinds)


def _common_time_type(kinds: tuple[pa.DataType, pa.DataType]) -> pa.DataType | None:
    unit = max((getattr(kind, "unit", "ms") for kind in kinds), key=_TIME_UNITS.index)
    if all(map(pa.types.is_duration, kinds)):
        return pa.duration(unit)
    if all(map(pa.types.is_time, kinds)):
        return pa.time64("ns")
    if all(pa.types.is_timestamp(kind) or pa.types.is_date(kind) for kind in kinds):
        zones = [getattr(kind, "tz", None) for kind in kinds]
        if all(zones) or not any(zones):  # a time with no zone is no known instant
            return pa.timestamp(unit, zones[0])
    return None


def common_key_type(left: pa.Field, right: pa.Field) -> pa.DataType:
    """The type to give `normalize_keys` for both sides. Raises `ArgumentError` if there is none."""
    for field in (left, right):
        check_key_type(field.name, field.type)
    if (kind := common_type(left.type, right.type)) is None:
        raise ArgumentError(
            f"{left.name!r} holds {left.type} and {right.name!r} holds {right.type}, which cannot be joined. "
            "Convert one first, as assign(key=\"id.astype('int64')\") does."
        )
    return kind


def cast_values(values: Column, kind: pa.DataType, *, safe: bool = True) -> Column:
    """The values in a wider type. Unless `safe`, a long integer may be rounded to a float."""
    values = to_plain(values)
    if pa.types.is_decimal(values.type) and pa.types.is_floating(kind):
        values = values.cast(pa.string())  # Arrow's direct cast can miss the nearest float, as for 2.30
    return values if values.type == kind else values.cast(kind, safe=safe)


def normalize_keys(keys: Column, kind: pa.DataType | None = None) -> pa.Array:
    """Keys that are equal exactly if their bytes are, in a type from `common_key_type` or their plain one.

    -0.0 becomes 0.0, and NaN becomes null.
    """
    try:
        keys = contiguous(cast_values(keys, kind or plain_type(keys.type)))
    except pa.ArrowInvalid:
        if kind is None or not pa.types.is_floating(kind):
            raise ArgumentError(
                f"Some keys of type {keys.type} do not fit in {kind}. Give both sides the same type."
            ) from None
        raise ArgumentError(
            "One side's keys are floats, which cannot tell the other's long ids apart. Keep ids as integers."
        ) from None
    if not pa.types.is_floating(keys.type):
        return keys
    with np.errstate(invalid="ignore"):
        numbers = to_numpy(keys) + 0
    missing = np.isnan(numbers)
    normal = from_numpy(numbers)
    return pc.if_else(from_numpy(missing), pa.nulls(1, keys.type)[0], normal) if missing.any() else normal


def distinct_keys(keys: Column, kind: pa.DataType | None = None) -> pa.Array:
    """Each key once, normalized and ascending, without null."""
    distinct = pc.unique(normalize_keys(keys, kind)).drop_null()
    return distinct.take(pc.sort_indices(distinct))


def find_keys(keys: Column, among: pa.Array) -> Ints:
    """The first place of each key among normalized ones, or -1 where it is not there."""
    places = pc.index_in(normalize_keys(keys, among.type), among, skip_nulls=True)
    return to_numpy(pc.coalesce(places, from_numpy(np.array([-1], np.int32))[0])).astype(np.int64)


def to_ticks(values: pa.Array) -> pa.Array:
    """Dates, times and durations as the integers that store them. Other values stay as they are."""
    if not pa.types.is_temporal(values.type):
        return values
    return values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
