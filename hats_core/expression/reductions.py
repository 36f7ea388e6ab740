"""Reduce all the values of a column to one, a chunk at a time. Null and NaN are passed over.

Sums are exact until the last step, so no result depends on how the rows are cut into chunks.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hats_core.arrays import Column, Floats, contiguous, from_numpy, to_numpy
from hats_core.errors import ArgumentError
from hats_core.expression.arithmetic import is_number
from hats_core.expression.literals import make_constant
from hats_core.expression.operators import cast, decode, describe, is_condition, pack_members
from hats_core.expression.tree import Node, Reduction
from hats_core.keys import cast_values, distinct_keys, normalize_keys, plain_type, to_ticks

_COUNTS = ("count", "size")
_SPREADS = ("var", "std", "sem")
_MOMENTS = ("sum", "mean", *_SPREADS)
_EXTREMES = ("min", "max", "any", "all")
#: Those that a method of a column offers. `members` and `value_counts` give many values.
REDUCTIONS = (*_COUNTS, *_MOMENTS, *_EXTREMES, "median", "quantile", "nunique")
_BLOCK = 1 << 15  # values summed at once: few enough to stay in the cache, and to keep partial sums exact


def make_reduction(function: str, node: Node, parameter: float | None = None) -> Reduction:
    kind = plain_type(node.type)
    if function in _COUNTS:
        return Reduction(pa.int64(), function, node)
    is_time = pa.types.is_temporal(kind) and function in ("mean", "median", "quantile")
    needs_number = function in (*_MOMENTS, "median", "quantile", "any", "all") and not is_time
    if pa.types.is_nested(kind) or (needs_number and not is_number(node)):
        raise ArgumentError(f"{describe(node)} has no {function}.")
    if function == "quantile" and not (isinstance(parameter, int | float) and 0 <= parameter <= 1):
        raise ArgumentError(f"A quantile is one number from 0 to 1, not {parameter!r}.")
    if function in _SPREADS and not isinstance(parameter, int | float):
        raise ArgumentError(f"ddof is a number, not {parameter!r}.")
    if function in ("any", "all"):
        return Reduction(pa.bool_(), function, cast(node, pa.bool_()))
    node = cast(node, pa.uint8()) if needs_number and is_condition(node) else decode(node)
    if function == "nunique" or (function == "sum" and pa.types.is_integer(node.type)):
        is_long = function == "sum" and node.type.bit_width == 64
        kind = pa.decimal128(38) if is_long else pa.int64()
    elif function == "sum" and pa.types.is_decimal(kind):
        kind = pa.decimal128(38, kind.scale) if kind.precision < 28 else pa.decimal256(76, kind.scale)
    elif needs_number:
        kind = pa.float64()
    return Reduction(kind, function, node, parameter)


@dataclass(frozen=True)
class Partial:
    """What some chunks contribute to a reduction."""

    count: int = 0
    total: Fraction = Fraction(0)
    squares: Fraction = Fraction(0)
    infinite: float = 0.0  #: the sum of the values that are not finite
    values: tuple[pa.Array, ...] = ()
    weights: tuple[pa.Array, ...] = ()  #: how often each of `values` occurs

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self.values, *self.weights))


def reduce_chunk(reduction: Reduction, column: Column) -> Partial:
    function = reduction.function
    if function == "size":
        return Partial(len(column))
    if pa.types.is_floating(plain_type(column.type)):
        column = normalize_keys(column)
    if function == "count":
        return Partial(len(column) - pc.sum(column.is_null(), min_count=0).as_py())
    values = contiguous(column.drop_null())
    if not len(values):
        return Partial()
    if function in _MOMENTS:
        return _measure_moments(values, with_squares=function in _SPREADS)
    if function in _EXTREMES:
        extreme = (pc.min if function in ("min", "all") else pc.max)(to_ticks(values))
        return Partial(values=(pa.repeat(extreme, 1).view(values.type),))
    if function == "value_counts":
        distinct, counts = pc.value_counts(values).flatten()
        return Partial(values=(distinct,), weights=(counts,))
    return Partial(
        values=(pa.concat_arrays([values]) if function in ("median", "quantile") else pc.unique(values),)
    )


def merge_partials(reduction: Reduction, parts: Sequence[Partial]) -> Partial:
    values = tuple(array for part in parts for array in part.values)
    weights = tuple(array for part in parts for array in part.weights)
    if len(weights) > 1:
        encoded = pc.dictionary_encode(pa.concat_arrays(values))
        counts = np.bincount(to_numpy(encoded.indices), to_numpy(pa.concat_arrays(weights)))
        return Partial(values=(encoded.dictionary,), weights=(from_numpy(counts.astype(np.int64)),))
    if len(values) > 1 and reduction.function not in ("median", "quantile"):
        return reduce_chunk(reduction, pa.concat_arrays(values))
    return Partial(
        sum(part.count for part in parts),
        sum((part.total for part in parts), Fraction(0)),
        sum((part.squares for part in parts), Fraction(0)),
        sum(part.infinite for part in parts),
        values,
        weights,
    )


def finish_reduction(reduction: Reduction, merged: Partial) -> pa.Scalar:
    """The result. With no values, counts and sums are 0 and most others are null."""
    function, kind = reduction.function, reduction.type
    values = pa.concat_arrays(merged.values) if merged.values else pa.nulls(0, reduction.argument.type)
    if function == "members":
        return pack_members(distinct_keys(values)).scalar
    if function in (*_COUNTS, "nunique"):
        return make_constant(len(values) if function == "nunique" else merged.count, kind).scalar
    if function in _MOMENTS:
        return make_constant(_finish_moments(reduction, merged), kind).scalar
    if not len(values):
        return make_constant({"any": False, "all": True}.get(function), kind).scalar
    if function in _EXTREMES:
        return values[0]
    share = Fraction(str(0.5 if reduction.parameter is None else reduction.parameter))
    numbers = to_numpy(cast_values(values, kind) if pa.types.is_decimal(values.type) else to_ticks(values))
    place = share * (len(numbers) - 1)
    places = [math.floor(place), math.ceil(place)]
    low, high = np.partition(numbers, places)[places].tolist()
    if not math.isfinite(high - low):
        return make_constant(low if low == high else low + high, kind).scalar
    between = Fraction(low) + (Fraction(high) - Fraction(low)) * (place % 1)
    return make_constant(round(between) if pa.types.is_temporal(kind) else float(between), kind).scalar


def _finish_moments(reduction: Reduction, merged: Partial) -> float | int | None:
    function, kind, count = reduction.function, reduction.type, merged.count
    if merged.infinite:
        return math.nan if function in _SPREADS else merged.infinite
    if function == "sum":
        is_float = pa.types.is_floating(kind)
        return (
            _round_to_float(merged.total) if is_float else int(merged.total * 10 ** getattr(kind, "scale", 0))
        )
    freedom = count - Fraction(reduction.parameter or 0)
    if not count or freedom <= 0:
        return None
    if function == "mean":
        return round(merged.total / count) if pa.types.is_temporal(kind) else float(merged.total / count)
    variance = _round_to_float(max(merged.squares - merged.total**2 / count, Fraction(0)) / freedom)
    return variance if function == "var" else math.sqrt(variance / (count if function == "sem" else 1))


def _round_to_float(value: Fraction) -> float:
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def _measure_moments(values: pa.Array, *, with_squares: bool) -> Partial:
    if pa.types.is_decimal(values.type):
        exact = list(map(Fraction, values.to_pylist())) if with_squares else []
        total = pc.sum(values.cast(pa.decimal256(76, values.type.scale))).as_py()
        return Partial(len(values), Fraction(total), sum((each * each for each in exact), Fraction(0)))
    numbers, infinite = to_numpy(to_ticks(values)), 0.0
    if numbers.dtype.kind == "f" and not (finite := np.isfinite(numbers)).all():
        infinite, numbers = sum(set(numbers[~finite].tolist())), numbers[finite]
    total = squares = Fraction(0)
    for first in range(0, len(numbers), _BLOCK):
        limbs, scales = _split_limbs(numbers[first : first + _BLOCK])
        for number, limb in enumerate(limbs):
            total += _sum_scaled(limb, scales, 1) * 2 ** (_LIMB_BITS * number)
            for other in range(number + 1) if with_squares else ():
                weight = 2 ** (_LIMB_BITS * (number + other) + (other < number))
                squares += _sum_scaled(limb * limbs[other], scales, 2) * weight
    return Partial(len(values), total, squares, infinite)


_LIMB_BITS = 18  # a block's products of two limbs then sum to less than 2**53


def _split_limbs(numbers: np.ndarray) -> tuple[list[Floats], np.ndarray | None]:
    """Each number as small whole ones, the least significant first, and for floats times a power of two."""
    scales, bits = None, 8 * numbers.itemsize
    if numbers.dtype.kind == "f":
        fractions, exponents = np.frexp(numbers)
        bits = np.finfo(numbers.dtype).nmant + 1
        numbers, scales = (fractions * 2.0**bits).astype(np.int64), exponents.astype(np.intp) - bits
    shifts = range(0, bits, _LIMB_BITS)
    limbs = [(numbers >> shift) & (2**_LIMB_BITS - 1) for shift in shifts[:-1]] + [numbers >> shifts[-1]]
    return [limb.astype(np.float64) for limb in limbs], scales


def _sum_scaled(whole: Floats, scales: np.ndarray | None, power: int) -> Fraction:
    if scales is None:
        return Fraction(int(whole.sum()))
    least = int(scales.min())
    sums = np.bincount(scales - least, whole)
    total = sum(int(sums[place]) << (power * place) for place in np.flatnonzero(sums).tolist())
    return total * Fraction(2) ** (power * least)
