"""Compute the reductions within expressions, such as the mean in `mag > mag.mean()`: groups with no key."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from hats_core.expression import Node
from hats_core.expression.operators import pack_members
from hats_core.expression.tree import Constant, Reduction, Reference
from hats_core.query.aggregate.groups import Aggregation, Groups
from hats_core.query.optimize import recorded_range
from hats_core.query.plan.base import Plan
from hats_core.query.plan.functions import despite_lost_units
from hats_core.query.plan.tasks import Runner
from hats_core.sky.healpix import KEY_COLUMN
from hats_core.sky.ranges import WHOLE_SKY


def resolve_reductions(nodes: Sequence[Node], run: Runner) -> list[Node]:
    """The nodes with values for their reductions, at the cost of one pass over each source."""
    by_source: dict[object, list[Reduction]] = {}
    for reduction in dict.fromkeys(each for node in nodes for each in node.reductions if not each.computed):
        if (extreme := _recorded_extreme(reduction)) is not None:
            reduction.computed.append(extreme)
        else:
            by_source.setdefault(reduction.source, []).append(reduction)
    for plan, reductions in by_source.items():
        assert isinstance(plan, Plan)
        work = partial(aggregate_all, Aggregation.of(reductions, [], run), run)
        for reduction, (value,) in zip(reductions, despite_lost_units(work, plan, nodes).values, strict=True):
            if reduction.function == "members" and not value.is_valid:
                value = pack_members(pa.nulls(0, reduction.type.value_type)).scalar
            reduction.computed.append(value)
    return [node.rewrite(_put_value) if node.reductions else node for node in nodes]


def aggregate_all(aggregation: Aggregation, run: Runner, plan: Plan) -> Groups:
    """An aggregation of all the rows of a plan, which need not be prepared."""
    return aggregation.compute(plan.prepared(WHOLE_SKY, run), run)


def _put_value(leaf: Node) -> Node:
    return Constant(leaf.type, leaf.computed[0], unit=leaf.unit) if isinstance(leaf, Reduction) else leaf


def _recorded_extreme(reduction: Reduction) -> pa.Scalar | None:
    """The least or greatest value of a whole stored column, if its table records it."""
    column, plan = reduction.argument, reduction.source
    if reduction.function not in ("min", "max") or not isinstance(column, Reference):
        return None
    assert isinstance(plan, Plan)
    found = recorded_range(plan, column.path) if column.path != KEY_COLUMN else None
    extreme = found[reduction.function == "max"] if found else None
    return extreme if extreme is not None and extreme.is_valid and extreme.type == reduction.type else None
