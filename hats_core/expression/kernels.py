"""The functions that calls name, where Arrow has none that does the same. Null in gives null out."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hats_core.arrays import Column, Mask, contiguous, from_numpy, numbers_of, to_numpy
from hats_core.convert.frames import to_column, to_series
from hats_core.expression.literals import build_array, make_constant
from hats_core.expression.sky import compute_sky_function
from hats_core.keys import cast_values, find_keys

Values: TypeAlias = pa.Array | pa.ChunkedArray | pa.Scalar


def apply_function(function: str, arguments: Sequence[Values], options: Mapping[str, Any]) -> Values:
    """The result is a scalar only if all the arguments are."""
    kernel = _KERNELS.get(function) or getattr(pc, function)
    if all(isinstance(each, pa.Scalar) for each in arguments):
        return kernel(pa.repeat(arguments[0], 1), *arguments[1:], **options)[0]
    return kernel(*arguments, **options)


def to_mask(truths: Column, *, unknown: bool = False) -> Mask:
    if truths.null_count:
        truths = pc.coalesce(truths, make_constant(unknown, pa.bool_()).scalar)
    return to_numpy(truths)


def _unpack(*arguments: Values) -> tuple[list[np.ndarray], Mask | None]:
    """Numbers for NumPy, with anything in the place of nulls, and where any argument is null."""
    arrays = [pa.repeat(each, 1) if isinstance(each, pa.Scalar) else contiguous(each) for each in arguments]
    nulls = [to_numpy(array.is_null()) for array in arrays if array.null_count]
    return list(map(numbers_of, arrays)), functools.reduce(operator.or_, nulls) if nulls else None


def _pack(numbers: np.ndarray, nulls: Mask | None) -> pa.Array:
    array = from_numpy(numbers)
    if nulls is None:
        return array
    validity = from_numpy(~np.broadcast_to(nulls, numbers.shape)).buffers()[1]
    return pa.Array.from_buffers(array.type, len(array), [validity, array.buffers()[1]])


def _apply_ufunc(*arguments: Values, name: str) -> pa.Array:
    numbers, nulls = _unpack(*arguments)
    with np.errstate(all="ignore"):
        return _pack(getattr(np, name)(*numbers), nulls)


def _apply_sky_function(*arguments: Values, name: str, order: int | None) -> pa.Array:
    """Null for a position that is not on the sky."""
    degrees, nulls = _unpack(*arguments)
    values, is_off_sky = compute_sky_function(name, list(np.broadcast_arrays(*degrees)), order)
    nulls = is_off_sky if nulls is None else nulls | is_off_sky
    return _pack(values, nulls if nulls.any() else None)


def _scale_values(values: Column, *, factor: float) -> Column:
    """To another unit. Dividing by 1000 is exact more often than multiplying by 0.001."""
    floats, divisor = cast_values(values, pa.float64(), safe=False), round(1 / factor)
    if divisor and 1 / divisor == factor:
        return pc.divide(floats, make_constant(divisor, pa.float64()).scalar)
    return pc.multiply(floats, make_constant(factor, pa.float64()).scalar)


def _pair_values(value: Values, rank: Values) -> pa.Array:
    """The argument of `at_min` and `at_max`, which is null where the rank is missing."""
    count = max(len(each) for each in (value, rank) if not isinstance(each, pa.Scalar))
    arrays = [
        pa.repeat(each, count) if isinstance(each, pa.Scalar) else contiguous(each) for each in (value, rank)
    ]
    return pa.StructArray.from_arrays(arrays, ["value", "rank"], mask=arrays[1].is_null(nan_is_null=True))


def _divide_whole(left: Values, right: Values, *, name: str) -> pa.Array:
    """`//` or `%` of integers, as in Python. Division by zero gives null."""
    (a, b), nulls = _unpack(left, right)
    if not b.all():
        nulls = b == 0 if nulls is None else nulls | (b == 0)
    if name == "floor_divide" and a.dtype.kind == "i" and (b == -1).any():
        _refuse_overflow((a == np.iinfo(a.dtype).min) & (b == -1), nulls)
    with np.errstate(all="ignore"):
        return _pack(getattr(np, name)(a, b), nulls)


def _divide_decimals(left: Values, right: Values, *, name: str, kind: pa.DataType) -> pa.Array:
    """`//` or `%` of decimals, exactly and so one at a time."""
    count = max(len(each) for each in (left, right) if not isinstance(each, pa.Scalar))
    sides = (
        [each.as_py()] * count if isinstance(each, pa.Scalar) else each.to_pylist() for each in (left, right)
    )
    divide, unit = operator.floordiv if name == "floor_divide" else operator.mod, Fraction(10) ** kind.scale
    results = [
        None if a is None or not b else math.floor(divide(Fraction(a), Fraction(b)) * unit)
        for a, b in zip(*sides, strict=True)
    ]
    known = from_numpy(np.array([each is not None for each in results], bool))
    return pc.if_else(known, build_array([each or 0 for each in results], kind), pa.nulls(1, kind)[0])


def _shift_bits(left: Values, right: Values, *, name: str) -> pa.Array:
    (a, b), nulls = _unpack(left, right)
    if (b < 0 if nulls is None else (b < 0) & ~nulls).any():
        raise ArithmeticError("a shift by a negative number of bits")
    bits = np.minimum(b, 64).astype(a.dtype)
    shifted = getattr(np, name)(a, bits)
    if name == "left_shift":
        _refuse_overflow(shifted >> bits != a, nulls)
    return _pack(shifted, nulls)


def _refuse_overflow(overflows: Mask, nulls: Mask | None) -> None:
    if (overflows if nulls is None else overflows & ~nulls).any():
        raise OverflowError("overflow")


def _subtract_exactly(whole: Values, floats: Values) -> pa.Array:
    """A float with the sign of the true difference, though the integers may be too long for floats."""
    (a, b), nulls = _unpack(whole, floats)
    low = a & 0xFFFFFFFF
    high, rounded = (a - low).astype(np.float64), a.astype(np.float64)
    with np.errstate(all="ignore"):
        return _pack((rounded - b) + ((high - rounded) + low), nulls)


def _find_members(values: Column, members: pa.LargeListScalar) -> Column:
    """The members are as `distinct_keys` gives them."""
    among = members.values
    if pa.types.is_floating(among.type) and not to_numpy(among).all():
        among = pa.concat_arrays([among, build_array([-0.0], among.type)])
    found = pc.is_in(values, among)
    return pc.if_else(values.is_valid(), found, pa.nulls(1, pa.bool_())[0]) if values.null_count else found


def _map_keys(values: Column, *, keys: pa.Array, results: pa.Array) -> pa.Array:
    places = find_keys(values, keys)
    return results.take(_pack(places, places < 0))


def _take_item(lists: Column, *, place: int) -> pa.Array:
    """One item of each list, counted from the end if `place` is negative. Null where a list is too short."""
    lists = contiguous(lists)
    lengths = count_items(lists)
    ends = np.cumsum(lengths)
    places = (ends if place < 0 else ends - lengths) + place
    return lists.flatten().take(_pack(places, lengths <= (~place if place < 0 else place)))


def count_items(lists: Column) -> np.ndarray:
    """The length of each list, which is 0 for a null one."""
    lengths = pc.list_value_length(lists).cast(pa.int64())
    return to_numpy(pc.coalesce(lengths, make_constant(0, pa.int64()).scalar))


class Operand(NamedTuple):
    """Among the arguments of a pandas method, stands for the values of one of the call's operands."""

    number: int


def _call_pandas(
    *arguments: Values,
    name: str,
    args: Sequence[Any] | None,
    kwargs: Mapping[str, Any],
    kind: pa.DataType | None = None,
) -> Column:
    """A method of a nested-pandas series, or a property if `args` is None."""
    import pandas as pd

    def convert(values: Values) -> Any:
        return values.as_py() if isinstance(values, pa.Scalar) else to_series(values)

    def fill(value: Any) -> Any:
        return convert(arguments[value.number]) if isinstance(value, Operand) else value

    result = operator.attrgetter(name)(convert(arguments[0]))
    if args is not None:
        result = result(*map(fill, args), **{key: fill(value) for key, value in kwargs.items()})
    if np.ndim(result) != 1 or len(result) != len(arguments[0]):
        raise TypeError(f"{name} does not give one value for each row")
    column = to_column(pd.Series(result))
    return column if kind in (None, column.type) else column.cast(kind)


_KERNELS: dict[str, Callable[..., Column]] = {
    "cast": lambda values, kind: cast_values(values, kind, safe=not pa.types.is_floating(kind)),
    "wrap": lambda values, kind: values.cast(kind, safe=False),
    "ufunc": _apply_ufunc,
    "sky": _apply_sky_function,
    "scale": _scale_values,
    "pair": _pair_values,
    "divide_whole": _divide_whole,
    "divide_decimals": _divide_decimals,
    "shift": _shift_bits,
    "subtract_exactly": _subtract_exactly,
    "isin": _find_members,
    "item": _take_item,
    "map": _map_keys,
    "pandas": _call_pandas,
}
