"""Check the arguments of the methods that take a user's function, and make their plans."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

import pyarrow as pa

from hats_core.arrays import is_list
from hats_core.convert.columns import column_paths, nested_fields
from hats_core.convert.nested_lists import is_nested
from hats_core.errors import ArgumentError, listed, require_columns
from hats_core.expression.grouped import item_type
from hats_core.query.plan.base import Plan
from hats_core.query.plan.functions import Call, correct_columns, function_steps
from hats_core.query.plan.result_units import paths_with_units
from hats_core.query.plan.results import ColumnsDiffer, ResultColumns, meta_to_schema, result_to_frame
from hats_core.query.plan.row_mapping import MappedRows, input_paths, nest_of
from hats_core.query.plan.steps import selected
from hats_core.query.run import running
from hats_core.query.run.mapping import Mapped
from hats_core.query.run.running import RunOptions
from hats_core.sky.healpix import KEY_COLUMN

_TRIAL_ROWS, _TRIAL_ROWS_OF_INTEGERS = 256, 16
_DASK_ARGUMENTS = ("enforce_metadata", "transform_divisions", "clear_divisions", "align_dataframes")


def confirm_columns(plan: Plan, options: RunOptions) -> Plan:
    """The plan, once any columns that were only guessed have been checked against its first row."""
    while any(step.inherited_units or not step.columns.is_declared for step in function_steps(plan)):
        try:
            running.head(plan, plan.shape, 1, options)
            break
        except ColumnsDiffer as error:
            plan = correct_columns(plan, error)
    return plan


def gives_summaries(plan: Plan) -> TypeGuard[Mapped]:
    """Whether a plan ends in a function whose results are best gathered as it returns them."""
    return isinstance(plan, Mapped) and plan.may_be_summary


def partition_call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    if given := [name for name in _DASK_ARGUMENTS if name in kwargs]:
        raise ArgumentError(f"{listed(given)} is an option of Dask, which is not used here. Leave it out.")
    return Call(function, args, kwargs)


def result_plan(plan: Plan, result: Any, meta: Any) -> Plan:
    """For a plan of one partition, the frame that a function has already returned for it."""
    return Mapped.of(plan, Call(_return_result, (result,), {}), meta)


def _return_result(frame: Any, result: Any) -> Any:
    return result


@dataclass(frozen=True)
class RowOptions:
    """The arguments of `Catalog.map_rows` that say what its function takes and returns."""

    columns: str | Sequence[str] | None
    meta: Any
    row_container: str
    output_names: str | Sequence[str] | None
    infer_nesting: bool
    append_columns: bool


def map_rows_plan(plan: Plan, call: Call, options: RowOptions) -> Plan:
    schema = plan.shape.schema
    if options.row_container not in ("dict", "args"):
        raise ArgumentError(f"row_container is 'dict' or 'args', not {options.row_container!r}.")
    names = schema.names if options.columns is None else _as_names(options.columns)
    if not names:
        raise ArgumentError("map_rows needs at least one column to give the function.")
    require_columns(names, column_paths(schema), "the catalog")
    output_names = None if options.output_names is None else tuple(_as_names(options.output_names))
    columns = ResultColumns(call.name_after(plan), pa.schema([]), is_declared=options.meta is not None)
    step = MappedRows(
        plan,
        call,
        columns,
        input_paths(schema, names),
        options.row_container == "dict",
        output_names,
        options.infer_nesting,
        options.append_columns,
    )
    outputs = _try_first_rows(step) if options.meta is None else _output_schema(options)
    if output_names is not None and sorted(output_names) != sorted(outputs.names):
        raise ArgumentError(
            f"output_names has {listed(output_names)}, and meta has {listed(outputs.names)}. "
            "Give both the same."
        )
    _check_output_names(outputs.names, schema if options.append_columns else pa.schema([]), options)
    stated = paths_with_units(outputs) if isinstance(options.meta, pa.Schema) else frozenset()
    columns = replace(columns, schema=outputs, is_seen=not columns.is_declared, stated=stated)
    step = replace(step, columns=columns)
    positions = plan.shape.position_columns
    if options.append_columns or not positions or not set(positions) <= set(outputs.names):
        return step
    # The function returns positions, so its rows must be placed by them.
    return Mapped.with_same_columns(step, Call(result_to_frame, (), {}), position_names=positions)


def _try_first_rows(step: MappedRows) -> pa.Schema:
    """The outputs of the first row, or of a few more while one is None, or is an integer that may be a 0."""
    inputs = selected(step.child, step.paths)
    rows = running.head(inputs, inputs.shape, _TRIAL_ROWS, {"progress_bar": False})
    if not len(rows):
        raise ArgumentError(
            "There is no row to try the function on. Name its outputs and their types in meta."
        )
    count, outputs = 1, step.try_rows(rows[:1])
    while count < len(rows) and any(_is_in_doubt(item_type(kind), count) for kind in outputs.types):
        count *= 4
        outputs = step.try_rows(rows[:count])
    return outputs


def _is_in_doubt(kind: pa.DataType, rows: int) -> bool:
    return pa.types.is_null(kind) or (pa.types.is_integer(kind) and rows < _TRIAL_ROWS_OF_INTEGERS)


def _as_names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else [str(name) for name in names]


def _output_schema(options: RowOptions) -> pa.Schema:
    """From `meta`, with each field of a nested column as a list of its own, named ``nest.field``."""
    fields = []
    for field in meta_to_schema(options.meta):
        if is_nested(field.type):
            as_struct = pa.types.is_struct(field.type)
            fields += [
                inner.with_name(f"{field.name}.{inner.name}")
                .with_type(pa.list_(inner.type.value_type if as_struct else inner.type))
                .with_nullable(True)
                for inner in nested_fields(field.type)
            ]
        elif options.infer_nesting and nest_of(field.name) and not is_list(field.type):
            fields.append(
                field.with_type(pa.list_(pa.large_string() if field.type == pa.null() else field.type))
            )
        elif field.name != KEY_COLUMN:
            fields.append(field)
    if not fields:
        raise ArgumentError("meta must name the function's outputs and their types, as in {'mean': float}.")
    return pa.schema(fields)


def _check_output_names(names: Sequence[str], kept: pa.Schema, options: RowOptions) -> None:
    nests = {nest_of(name) for name in names} if options.infer_nesting else set()
    plain = [field.name for field in kept if not is_nested(field.type)]
    taken = [name for name in names if name in column_paths(kept)] + [
        n for n in (*plain, *names) if n in nests
    ]
    if taken:
        raise ArgumentError(
            f"There would be two columns called {listed(map(repr, taken))}. In meta, name only the new "
            "columns, and give them new names."
        )
