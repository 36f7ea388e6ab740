"""What the steps that call a user's function share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from hats_core.convert.columns import column_paths
from hats_core.convert.nested_lists import is_nested
from hats_core.errors import ArgumentError
from hats_core.expression import Node
from hats_core.expression.operators import refer_to
from hats_core.expression.tree import Reference
from hats_core.expression.units import forget_units
from hats_core.query.plan.base import Plan
from hats_core.query.plan.chain import RowStep, Step
from hats_core.query.plan.expressions import ExpressionStep
from hats_core.query.plan.result_units import paths_with_units
from hats_core.query.plan.results import ColumnsDiffer, ResultColumns, UnitsDiffer

R = TypeVar("R")


@dataclass(frozen=True)
class Call:
    """A user's function, with the arguments that follow the rows."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ArgumentError(f"func must be a function, not {type(self.function).__name__}.")

    def __call__(self, *first: Any) -> Any:
        return self.function(*first, *self.args, **self.kwargs)

    def name_after(self, plan: Plan) -> str:
        """A name for this call on a plan. It is the same in each run, so that a write can resume."""
        return f"{getattr(self.function, '__qualname__', 'function')} {len(function_steps(plan))}"


@dataclass(frozen=True, eq=False)
class FunctionStep(Step):
    """A step whose columns come from a user's function."""

    call: Call
    columns: ResultColumns

    @cached_property
    def expected(self) -> ResultColumns:
        """`columns`, each with a type."""
        return self._add_units(self.columns)

    def _add_units(self, columns: ResultColumns) -> ResultColumns:
        shapes = [each.shape for each in self.children.values()]
        has_units = any(shape.unit(path) for shape in shapes for path in column_paths(shape.schema))
        return columns.typed_like(self.child.shape.schema, has_units)

    @cached_property
    def inherited_units(self) -> frozenset[str]:
        """The columns and `nest.field`s that have their units only for as long as they keep their values."""
        positions = self.shape.position_columns or ()
        return paths_with_units(self.expected.schema) - self.columns.stated - set(positions)


def function_steps(plan: Plan) -> list[FunctionStep]:
    """The steps of a plan that call a user's function."""
    return [each for each in plan.walk() if isinstance(each, FunctionStep)]


def correct_columns(plan: Plan, error: ColumnsDiffer) -> Plan:
    """The plan with the columns that one of its functions proved to have.

    A column that a later expression was checked against keeps its type. The error stands if its values do
    not fit that, or if there are new names and a later step has already given out the names of the result.
    """
    if isinstance(error, UnitsDiffer):
        return _correct_units(plan, error)
    better = error.better

    def is_at_fault(part: Plan) -> bool:
        return isinstance(part, FunctionStep) and part.columns.owner == better.owner

    def correct(top: Plan, names_are_fixed: bool, in_expressions: frozenset[str]) -> Plan:
        part, steps = top, []
        while isinstance(part, RowStep) and not is_at_fault(part):
            sources = {name: part.source_path(name) or name for name in part.shape.schema.names}
            names_are_fixed |= any(name != source for name, source in sources.items())
            in_expressions = frozenset(sources.get(name, name) for name in in_expressions)
            if isinstance(part, ExpressionStep):
                in_expressions |= set(part.node.columns)
            steps.append(part)
            part = part.child
        corrected: Plan
        if isinstance(part, FunctionStep) and is_at_fault(part):
            old = part.expected
            columns = better.keep_types(old, in_expressions)
            is_stuck = part.columns == columns or not in_expressions & set(old.names) <= set(better.names)
            if is_stuck or (names_are_fixed and set(old.names) != set(better.names)):
                raise error
            corrected = replace(part, columns=columns)
        else:
            old_inputs = part.children
            names_are_fixed |= len(old_inputs) > 1
            inputs = {
                name: correct(each, names_are_fixed, in_expressions) for name, each in old_inputs.items()
            }
            if inputs == old_inputs:
                return top
            corrected = replace(part, **inputs)  # type: ignore[type-var]
        for step in reversed(steps):
            corrected = replace(step, child=corrected)
        return corrected

    if (corrected := correct(plan, False, frozenset())) is plan:
        raise error
    return corrected


def _correct_units(plan: Plan, error: UnitsDiffer) -> Plan:
    """The plan in which the columns that a function changed, and all made of them, have unknown units.

    The error stands if a later step has converted values by such a unit.
    """
    corrected: dict[Plan, Plan] = {}
    for old in sorted(plan.walk(), key=lambda each: each.length):
        inputs = {name: corrected[each] for name, each in old.children.items()}
        new = old if inputs == old.children else replace(old, **inputs)  # type: ignore[type-var]
        if isinstance(new, FunctionStep) and new.columns.owner == error.better.owner:
            if (changed := new.columns.changed | error.better.changed) != new.columns.changed:
                new = replace(new, columns=replace(new.columns, changed=changed))
        elif new is not old:
            lost = frozenset().union(*(_lost_units(each, corrected[each]) for each in old.children.values()))
            new = _without_units(new, lost, error)
        corrected[old] = new
    if corrected[plan] is plan:
        raise error
    return corrected[plan]


def _without_units(step: Plan, lost: frozenset[str], error: UnitsDiffer) -> Plan:
    """A later step, whose inputs have lost the units of some columns."""
    if not lost.isdisjoint(step.converted_columns):
        raise error
    if not isinstance(step, ExpressionStep):
        return step
    if isinstance(step.node, Reference) and is_nested(step.node.type):  # its type has its fields' units
        return replace(step, node=refer_to(step.node.path, step.child.shape.schema))
    return replace(step, node=_require_unconverted(step.node, lost, error))


def _lost_units(old: Plan, new: Plan) -> frozenset[str]:
    return paths_with_units(old.shape.schema) - paths_with_units(new.shape.schema)


def _require_unconverted(node: Node, lost: frozenset[str], error: UnitsDiffer) -> Node:
    if (found := forget_units(node, lost)) is None:
        raise error
    return found


def despite_lost_units(work: Callable[[Plan], R], plan: Plan, nodes: Sequence[Node]) -> R:
    """Run some work that evaluates nodes on a plan, and again if a column proves not to keep its unit."""
    while True:
        try:
            return work(plan)
        except UnitsDiffer as error:
            old, plan = plan, _correct_units(plan, error)
            for node in nodes:
                _require_unconverted(node, _lost_units(old, plan), error)
