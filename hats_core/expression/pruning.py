"""Judge from statistics alone whether any row of a tile, a row group or a page may meet some conditions.

Each of those is a block here, and all blocks are judged at once. Whatever is not understood may pass.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hats_core.arrays import Column, Mask, contiguous, from_numpy, numbers_of, to_numpy
from hats_core.errors import ArgumentError
from hats_core.expression.evaluation import FAILURES, evaluate_constant
from hats_core.expression.kernels import apply_function, to_mask
from hats_core.expression.literals import make_constant
from hats_core.expression.sky import bound_sky_function
from hats_core.expression.tree import Call, Node, Reference, RowReduction
from hats_core.keys import cast_values, is_bytes, is_text, plain_type, to_plain, to_ticks
from hats_core.parquet.statistics import Statistics

_SHALLOW = 30  # levels of an expression that are judged by recursion
#: The reductions whose result lies between the least and the greatest of a row's elements.
_WITHIN_ELEMENTS = ("min", "max", "first", "last")


class _Span(NamedTuple):
    """Bounds on a node's values in each block, with text as bytes, and the blocks where all are null."""

    least: pa.Array
    greatest: pa.Array
    all_null: Mask


def may_pass(conditions: Iterable[Node], statistics: Mapping[str, Statistics], count: int) -> Mask:
    """Which of `count` blocks may hold a row that meets all the conditions.

    `statistics` is by column or `nest.field`, and may leave any out.
    """
    judge, kept = _Judge(statistics, count), np.ones(count, bool)
    for condition in conditions:
        if not condition.nest:  # a condition on elements keeps every row
            kept &= judge.judge_operands(condition).find_outcomes(condition)[0]
    return kept


def find_bounds(
    node: Node, statistics: Mapping[str, Statistics], count: int
) -> tuple[pa.Array, pa.Array] | None:
    """Bounds on a node's values in each block, with text as bytes and null where they are unknown."""
    span = _Judge(statistics, count).judge_operands(node).find_span(node)
    return span and (span.least, span.greatest)


def _may(function: str, left: pa.Array, right: pa.Array) -> Mask:
    return to_mask(pc.call_function(function, [left, right]), unknown=True)


def _to_ordered(values: Column) -> pa.Array:
    """Text as bytes, since a bound may have been cut within a letter, and NaN as null."""
    array = contiguous(to_plain(values))
    if is_text(array.type) or is_bytes(array.type):
        return array.cast(pa.large_binary())
    if pa.types.is_floating(array.type) and np.isnan(numbers_of(array)).any():
        return pc.if_else(pc.is_nan(array), pa.nulls(1, array.type)[0], array)
    return array


class _Judge:
    def __init__(self, statistics: Mapping[str, Statistics], count: int) -> None:
        self._statistics, self._count = statistics, count
        self._everywhere = np.ones(count, bool)
        self.find_outcomes = cache(self._find_outcomes)
        self.find_span = cache(self._find_span)

    def judge_operands(self, root: Node) -> _Judge:
        """Judge a deep expression from its leaves up, so that nothing recurses far."""
        for node in root.walk() if root.depth > _SHALLOW else ():
            self.find_span(node)
            if pa.types.is_boolean(node.type):
                self.find_outcomes(node)
        return self

    def _find_outcomes(self, node: Node) -> tuple[Mask, Mask]:
        """The blocks in which a condition may be true, and those in which it may be false."""
        function, arguments = (node.function, node.arguments) if isinstance(node, Call) else (None, ())
        if function == "invert":
            true, false = self.find_outcomes(arguments[0])
            return false, true
        if function in ("and_kleene", "or_kleene"):
            (true, false), (also_true, also_false) = map(self.find_outcomes, arguments)
            if function == "and_kleene":
                return true & also_true, false | also_false
            return true | also_true, false & also_false
        if function in ("any", "all") and pa.types.is_boolean(arguments[0].type):
            return self.find_outcomes(arguments[0])  # either answer needs an element that gives it
        if function == "is_null":
            return self._find_missing(arguments[0])
        if isinstance(node, Call) and function in ("less", "less_equal", "equal", "isin", "starts_with"):
            found = self._compare(node)
        elif span := self.find_span(node):
            true, false = to_mask(span.greatest, unknown=True), ~to_mask(span.least)
            found = true & ~span.all_null, false & ~span.all_null
        else:
            found = None
        return found or (self._everywhere, self._everywhere)

    def _find_missing(self, node: Node) -> tuple[Mask, Mask]:
        """Statistics count null but not NaN, so any block of floats may have a missing value."""
        node = node.arguments[0] if isinstance(node, Call) and node.function == "cast" else node
        known = self._statistics.get(node.path) if isinstance(node, Reference) and not node.nest else None
        kind = plain_type(node.type)
        if known is None or pa.types.is_nested(kind):
            return self._everywhere, self._everywhere
        return (known.nulls != 0) | pa.types.is_floating(kind), ~known.empty

    def _compare(self, node: Call) -> tuple[Mask, Mask] | None:
        if not (a := self.find_span(node.arguments[0])):
            return None
        false, all_null = self._everywhere, a.all_null
        if node.function == "isin":
            if node.arguments[1].reductions:
                return None
            true = _may_hold(a, _to_ordered(evaluate_constant(node.arguments[1]).values))
        elif node.function == "starts_with":
            prefix = node.options["pattern"].encode()  # and no text holds the byte 255
            first, last = (
                make_constant(each, pa.large_binary()).scalar for each in (prefix, prefix + b"\xff")
            )
            true = _may("less_equal", first, a.greatest) & _may("less", a.least, last)
        elif not (b := self.find_span(node.arguments[1])):
            return None
        else:
            all_null = all_null | b.all_null
            if node.function == "equal":
                true = _may("less_equal", a.least, b.greatest) & _may("less_equal", b.least, a.greatest)
                false = _may("less", a.least, b.greatest) | _may("less", b.least, a.greatest)
            else:
                true = _may(node.function, a.least, b.greatest)
                false = _may("less" if node.function == "less_equal" else "less_equal", b.least, a.greatest)
        if pa.types.is_floating(node.arguments[0].type):  # any block may hold NaN, which fails them all
            false = self._everywhere
        return true & ~all_null, false & ~all_null

    def _find_span(self, node: Node) -> _Span | None:
        if node.reductions or pa.types.is_nested(plain_type(node.type)):
            return None
        try:
            if not node.references:
                value = evaluate_constant(node)
                values = _to_ordered(pa.repeat(value, self._count))
                return _Span(values, values, np.full(self._count, not value.is_valid))
            if isinstance(node, Reference):
                return self._read_span(node)
            return self._derive_span(node) if isinstance(node, Call) else None
        except (*FAILURES, ArgumentError):  # such as a bound that overflows
            return None

    def _read_span(self, node: Reference) -> _Span | None:
        if (known := self._statistics.get(node.path)) is None:
            return None
        kind, bounds = _to_ordered(pa.nulls(0, node.type)).type, []
        for given in map(_to_ordered, (known.least, known.greatest)):
            if pa.types.is_temporal(kind) and pa.types.is_integer(given.type):
                given = given.cast(to_ticks(pa.nulls(0, kind)).type).view(kind)
            bounds.append(cast_values(given, kind))
        least, greatest = bounds
        # A writer that let NaN into one bound may have spoilt the other.
        if least.null_count or greatest.null_count:
            is_known, unknown = pc.and_(least.is_valid(), greatest.is_valid()), pa.nulls(1, kind)[0]
            least, greatest = (pc.if_else(is_known, each, unknown) for each in bounds)
        # The nulls of a nested field are not rows, so they do not show that a block has no values.
        return _Span(least, greatest, ~self._everywhere if node.nest else known.empty)

    def _derive_span(self, node: Call) -> _Span | None:
        """For the functions that keep or reverse order, as rounding does too."""
        function = node.function.removesuffix("_checked")
        if isinstance(node, RowReduction):
            return self.find_span(node.arguments[0]) if function in _WITHIN_ELEMENTS else None
        if function not in ("cast", "scale", "negate", "abs", "add", "subtract", "multiply", "sky"):
            return None
        spans = [span for each in node.arguments if (span := self.find_span(each))]
        if len(spans) < len(node.arguments):
            return None
        if function == "sky":
            boxes = [(to_numpy(each.least), to_numpy(each.greatest)) for each in spans]
            if (bounds := bound_sky_function(node.options["name"], boxes)) is None:
                return None
            least, greatest = (_to_ordered(from_numpy(each)) for each in bounds)
            return _Span(least, greatest, ~self._everywhere)
        a, b = spans[0], spans[-1]
        if function == "cast":
            if is_bytes(a.least.type) or pa.types.is_boolean(node.type):
                return a if is_bytes(a.least.type) or a.least.type == node.type else None
            corners = [[a.least], [a.greatest]]
        elif len(spans) == 1:
            corners = [[a.least], [a.greatest]]
        else:
            corners = [[x, y] for x in (a.least, a.greatest) for y in (b.least, b.greatest)]
        values = [_to_ordered(apply_function(node.function, each, node.options)) for each in corners]
        least, greatest = (f(*values, skip_nulls=False) for f in (pc.min_element_wise, pc.max_element_wise))
        if function == "abs":
            zero = make_constant(0, node.type).scalar
            may_be_zero = _may("less_equal", a.least, zero) & _may("less_equal", zero, a.greatest)
            least = pc.if_else(from_numpy(may_be_zero), zero, least)
        return _Span(least, greatest, a.all_null | b.all_null)


def _may_hold(span: _Span, members: pa.Array) -> Mask:
    """Which blocks may hold one of some ascending values."""
    if not len(members):
        return np.zeros(len(span.least), bool)
    least, among = to_ticks(pc.coalesce(span.least, members[0])), to_ticks(members)
    if pa.types.is_integer(among.type) or pa.types.is_floating(among.type):
        firsts = np.searchsorted(to_numpy(among), to_numpy(least))
    elif len(among) <= 16 * len(least):
        values = among.to_pylist()
        firsts = np.array([bisect_left(values, each) for each in least.to_pylist()], np.int64)
    else:
        places = (bisect_left(among, each, key=lambda member: member.as_py()) for each in least.to_pylist())
        firsts = np.fromiter(places, np.int64)
    nearest = members.take(from_numpy(np.minimum(firsts, len(members) - 1)))
    return (firsts < len(members)) & _may("less_equal", nearest, span.greatest)
