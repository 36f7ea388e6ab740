"""Evaluate a tree on an Arrow table."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hats_core.arrays import Column, Mask
from hats_core.errors import ArgumentError
from hats_core.expression.kernels import Values, apply_function, to_mask
from hats_core.expression.literals import convert_literal
from hats_core.expression.nests import Nest
from hats_core.expression.tree import Call, Constant, Literal, Node, Reference

#: What Arrow, NumPy and pandas raise for values or types that a function does not take.
FAILURES = (pa.ArrowException, TypeError, ValueError, ArithmeticError, LookupError, NotImplementedError)


class Evaluator:
    """Evaluates nodes for the rows of a table or, if `nest` names a column, for that column's elements."""

    def __init__(self, table: pa.Table, nest: str | None = None) -> None:
        self._table, self._nest_name = table, nest

    @cached_property
    def nest(self) -> Nest:
        assert self._nest_name is not None
        return Nest(self._nest_name, self._table[self._nest_name])

    def evaluate(self, node: Node) -> Column:
        values = self._for_each(node, self._nest_name)
        if isinstance(values, pa.Scalar):
            return pa.repeat(values, int(self.nest.counts.sum()) if self._nest_name else len(self._table))
        return values

    def _for_each(self, node: Node, nest: str | None) -> Values:
        values = self._compute(node)
        is_spread = nest and not node.nest and not isinstance(values, pa.Scalar)
        return self.nest.repeat_rows(values) if is_spread else values

    def _compute(self, node: Node) -> Values:
        if isinstance(node, Reference):
            if node.field is None:
                return self._table[node.column]
            if node.is_element:
                return self.nest.read_field(node.field)
            column = self._table[node.column]
            return pc.struct_field(column, [column.type.get_field_index(node.field)])
        if isinstance(node, Literal):
            constant = convert_literal(node.value, node.type)
            assert constant
            return constant.scalar
        if isinstance(node, Constant):
            return node.scalar
        assert isinstance(node, Call), "reductions are computed first"
        arguments = [self._for_each(each, node.nest) for each in node.arguments]
        try:
            return apply_function(node.function, arguments, node.options)
        except MemoryError:
            raise
        except FAILURES as error:
            reason = str(error).partition("\n")[0].rstrip(".")
            advice = "Leave them out first, or compute in floats by writing 1.0 * before a column."
            raise ArgumentError(
                f"{node} cannot be computed for some rows: {reason}. "
                + (advice if "overflow" in reason else "Leave them out with an earlier query.")
            ) from None


def evaluate(node: Node, table: pa.Table) -> Column:
    """A value for each row of a table that has `node.paths`, or for each element of `node.nest`."""
    return Evaluator(table, node.nest).evaluate(node)


def evaluate_constant(node: Node) -> pa.Scalar:
    """The value of a node that reads no column."""
    return Evaluator(pa.Table.from_arrays([pa.nulls(1)], ["none"])).evaluate(node)[0]


def row_mask(condition: Node, table: pa.Table) -> Mask:
    """The rows of a table for which a condition is true, and so neither false nor unknown."""
    return to_mask(evaluate(condition, table))


def passing_rows(conditions: Iterable[Node], table: pa.Table) -> Mask:
    """The rows that may meet all the conditions, for a scan that wants to read no others.

    A condition that cannot be computed rules nothing out: the rows at fault may be ones that the query drops.
    """
    kept = np.ones(len(table), bool)
    for condition in conditions:
        with suppress(ArgumentError):
            kept &= row_mask(condition, table)
    return kept
