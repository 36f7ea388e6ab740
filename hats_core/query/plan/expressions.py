"""Understand a `query` expression: which columns it uses, and what it plainly says. pandas does the rest."""

from __future__ import annotations

import ast
import math
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hats_core.arrays import Mask
from hats_core.convert.columns import column_paths, nested_fields
from hats_core.convert.frames import to_column, to_frame
from hats_core.errors import ArgumentError, require_columns
from hats_core.query.plan.base import Shape
from hats_core.query.plan.bounds import Bounds, may_pass
from hats_core.query.plan.rows import Rows
from hats_core.sky.healpix import KEY_COLUMN

_TOKENS = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`|[&|@]""")
_QUOTED = "_quoted_name_"
_CONSTANTS = {"inf", "Inf", "True", "False", "None"}
_INDEX_NAMES = {KEY_COLUMN, "index"}
# Methods whose answer for a row depends on that row alone. Any other, such as `mean`, sees a whole partition.
_ROW_METHODS = {
    *("isna", "isnull", "notna", "notnull", "between", "abs", "round", "str", "contains", "startswith"),
    *("endswith", "lower", "upper", "strip", "len", "match", "fullmatch", "isin"),
}
_FLIPPED: dict[type, type] = {
    ast.Lt: ast.Gt,
    ast.LtE: ast.GtE,
    ast.Gt: ast.Lt,
    ast.GtE: ast.LtE,
    ast.Eq: ast.Eq,
}


class _Condition(NamedTuple):
    """What is known of a condition without pandas. Only a column compared with constants has either."""

    outer: Bounds | None = None  #: no row outside these meets it
    inner: Bounds | None = None  #: every row within these does


@dataclass(frozen=True)
class Expression:
    text: str
    columns: tuple[str, ...]
    uses_keys: bool
    by_row: bool  #: whether each row's fate depends on that row alone
    bounds: tuple[Bounds, ...]  #: a row that fails one of these is dropped
    sure: tuple[Bounds, ...]  #: if there are any, a row within them all is kept
    nest: str | None = None  #: the nested column whose elements it filters, if it keeps every row

    @classmethod
    def parse(cls, text: str, shape: Shape) -> Expression:
        """Raises `ArgumentError` unless the expression is sound for these columns."""
        tree = _syntax_tree(text)
        called = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
        names = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and id(node) not in called]
        columns = set(shape.schema.names)
        require_columns(set(names) - _CONSTANTS - _INDEX_NAMES, shape.schema.names, "the catalog")
        outer, inner = zip(*_conditions(tree, shape.schema), strict=True)
        unchecked = cls(
            text,
            tuple(name for name in dict.fromkeys(names) if name in columns),
            bool(_INDEX_NAMES & set(names) - columns),
            all([_is_by_row(node, shape.schema, called) for node in ast.walk(tree)]),  # noqa: C419
            tuple(filter(None, outer)),
            inner if all(inner) else (),
        )
        return replace(unchecked, nest=unchecked._try(shape.schema))

    def _try(self, schema: pa.Schema) -> str | None:
        """Evaluate on no rows, and on a made-up one, since pandas checks types only against values."""
        import pandas as pd

        # nested-pandas always passes this keyword. Tasks are threads, so no block can scope a filter.
        warnings.filterwarnings("ignore", "The inplace keyword in NestedFrame.eval", DeprecationWarning)
        schema = pa.schema(schema.field(name) for name in self.columns)
        try:
            frame = to_frame(schema.empty_table(), np.empty(0, np.int64))
            answer = frame.eval(self.text)
            if not np.ndim(answer) or not pd.api.types.is_bool_dtype(answer.dtype):
                raise ValueError("it is no condition that is true or false for each row")
            frame.query(self.text)
        except Exception as error:
            raise self._refusal(error) from None
        try:
            sample = pa.Table.from_arrays([_one_value(field.type) for field in schema], schema=schema)
            to_frame(sample, np.zeros(1, np.int64)).eval(self.text)
        except (TypeError, NotImplementedError) as error:
            raise self._refusal(error) from None
        except (ValueError, ArithmeticError, LookupError):
            pass  # the made-up value may be at fault
        return getattr(answer, "nest_name", None)

    def _refusal(self, error: Exception) -> ArgumentError:
        return ArgumentError(f"The expression {self.text!r} cannot be used: {str(error).rstrip('.')}.")

    def apply(self, rows: Rows) -> Rows:
        """The rows, or the elements of a nested column, for which the expression is true."""
        if self.nest:
            place = rows.table.schema.get_field_index(self.nest)
            field, kept = rows.table.field(place), self._evaluate(rows)
            return rows.with_table(rows.table.set_column(place, field, to_column(kept, field.type)))
        if not (self.by_row and self.bounds):
            return rows.select(_true(self._evaluate(rows)))
        # pandas takes many times as long over a row, so it sees only those that the bounds leave in doubt.
        kept = may_pass(rows.table, self.bounds)
        doubtful = kept & ~may_pass(rows.table, self.sure) if self.sure else kept.copy()
        if doubtful.any():
            kept[doubtful] = _true(self._evaluate(rows.only(self.columns, positions=False).select(doubtful)))
        return rows.select(kept)

    def _evaluate(self, rows: Rows) -> Any:
        frame = to_frame(rows.table.select(list(self.columns)), rows.keys if self.uses_keys else None)
        try:
            return frame.query(self.text)[self.nest] if self.nest else frame.eval(self.text)
        except (pa.ArrowException, TypeError, ValueError, ArithmeticError) as error:
            raise self._refusal(error) from None


def _true(answer: Any) -> Mask:
    return answer if isinstance(answer, np.ndarray) else answer.to_numpy(dtype=bool, na_value=False)


def _syntax_tree(text: str) -> ast.expr:
    """As pandas reads it: `&` and `|` bind like `and` and `or`, and backticks quote a name."""
    if not isinstance(text, str):
        raise ArgumentError(f"A query is a text such as 'mag < 19', not {text!r}.")
    quoted: dict[str, str] = {}

    def plain(match: re.Match[str]) -> str:
        token = match[0]
        if token == "@":
            raise ArgumentError(
                f"The expression {text!r} uses @ for a variable. Put in its value, as an f-string does."
            )
        if token[0] == "`":
            quoted[name := f"{_QUOTED}{len(quoted)}"] = token[1:-1]
            return name
        return {"&": " and ", "|": " or "}.get(token, token)

    try:
        tree = ast.parse(_TOKENS.sub(plain, text).strip(), mode="eval").body
    except SyntaxError as error:
        raise ArgumentError(
            f"The expression {text!r} cannot be read ({error.msg}). Write it as in pandas, such as "
            "\"mag < 19 and kind == 'star'\", with unusual names in backticks."
        ) from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = quoted.get(node.id, node.id)
        elif isinstance(node, ast.Attribute):
            node.attr = quoted.get(node.attr, node.attr)
    return tree


def _is_by_row(node: ast.AST, schema: pa.Schema, called: set[int]) -> bool:
    """Also raises for an unknown field of a nested column."""
    if isinstance(node, ast.Attribute):
        owner = node.value.id if isinstance(node.value, ast.Name) else None
        if owner in schema.names and nested_fields(schema.field(owner).type) and id(node) not in called:
            require_columns([f"{owner}.{node.attr}"], column_paths(schema), "the catalog")
            return True
        return node.attr in _ROW_METHODS
    if isinstance(node, ast.Compare):
        pairs = zip(node.ops, node.comparators, strict=True)
        return all(_literal(value) is not None for op, value in pairs if isinstance(op, ast.In | ast.NotIn))
    if isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "isin":
        return all(_literal(value) is not None for value in [*node.args, *node.keywords])
    return not isinstance(node, ast.Subscript)


def _literal(node: Any) -> Any:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return None


def _conditions(node: ast.expr, schema: pa.Schema) -> Iterator[_Condition]:
    """One for each part of an expression that must be true for the whole to be."""
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
        for part in node.values:
            yield from _conditions(part, schema)
    elif isinstance(node, ast.Compare):
        terms = [node.left, *node.comparators]
        for left, op, right in zip(terms, map(type, node.ops), terms[1:], strict=False):
            if not isinstance(left, ast.Name) and op in _FLIPPED:
                left, op, right = right, _FLIPPED[op], left
            if isinstance(left, ast.Name) and left.id in schema.names:
                yield _comparison(schema.field(left.id), op, _literal(right))
            else:
                yield _Condition()
    else:
        yield _Condition()


def _comparison(field: pa.Field, op: type, value: Any) -> _Condition:
    values = list(value) if op is ast.In and isinstance(value, list | tuple) else [value]
    spans = [_span(each, field.type) for each in values]
    if not (known := sorted(span for span in spans if span)) or len(known) < len(spans):
        return _Condition()
    (low, high), is_text = known[0], type(values[0]) is str
    if op in (ast.Eq, ast.In):
        bounds = Bounds(field.name, known, pa.array(values, field.type) if is_text else None)
        return _Condition(bounds, bounds if is_text or low == known[-1][1] else None)
    if op not in _FLIPPED:
        return _Condition()
    below = op in (ast.Lt, ast.LtE)
    outer = Bounds(field.name, [(None, high) if below else (low, None)])
    if is_text:
        return _Condition(outer)
    step = int(low == high and op in (ast.Lt, ast.Gt))  # to the next whole number
    return _Condition(outer, Bounds(field.name, [(None, low - step) if below else (high + step, None)]))


def _span(value: Any, kind: pa.DataType) -> tuple[Any, Any] | None:
    """The stored values that may count as equal to a constant, however either is rounded to compare them."""
    if type(value) is str and kind in (pa.string(), pa.large_string()):
        return value, value
    if type(value) is int and pa.types.is_integer(kind):
        return value, value
    is_number = pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64())
    if type(value) in (int, float) and is_number and abs(value) < 1e38 and math.isfinite(value):
        rounding = abs(value) * 2e-7 + 1e-44
        return value - rounding, value + rounding
    return None


def _one_value(kind: pa.DataType) -> pa.Array:
    if pa.types.is_primitive(kind) or kind in (pa.string(), pa.large_string()):
        try:
            return pa.array([1]).cast(kind)
        except pa.ArrowException:
            pass
    return pa.nulls(1, kind)
