"""Compute the reductions of lazy columns, and hand them over as NumPy and pandas would."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from hats_core.arrays import to_numpy
from hats_core.convert.frames import to_series
from hats_core.expression import Node
from hats_core.expression.evaluation import evaluate_constant
from hats_core.expression.reductions import count_rows
from hats_core.query.aggregate.groups import Aggregation
from hats_core.query.aggregate.whole_columns import aggregate_all, resolve_reductions
from hats_core.query.api.alignment import PlanNode
from hats_core.query.plan.functions import despite_lost_units
from hats_core.query.run.running import RunOptions, running

if TYPE_CHECKING:
    import pandas as pd


def compute_values(nodes: Sequence[Node], options: RunOptions) -> list[Any]:
    with running(options) as run:
        return [_to_value(evaluate_constant(node)) for node in resolve_reductions(nodes, run)]


def _to_value(scalar: pa.Scalar) -> Any:
    kind = scalar.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return to_numpy(pa.repeat(scalar, 1))[0] if scalar.is_valid else np.nan
    is_whole = pa.types.is_decimal(kind) and not kind.scale and scalar.is_valid  # a sum of long integers
    return int(scalar.as_py()) if is_whole else scalar.as_py()


def compute_series(nodes: Mapping[Any, Node], name: str | None, options: RunOptions) -> pd.Series:
    import pandas as pd

    return pd.Series(compute_values(list(nodes.values()), options), list(nodes), name=name)


def count_values(column: PlanNode, name: str | None, options: RunOptions, *, with_missing: bool) -> pd.Series:
    """By ascending value. Null and NaN count together, last."""
    import pandas as pd

    with running(options) as run:
        work = partial(aggregate_all, Aggregation.of([count_rows()], [column.node], run), run)
        (values,), (counts,) = despite_lost_units(work, column.plan, [column.node])
    if not with_missing:
        values, counts = values.drop_null(), counts.filter(values.is_valid())
    return to_series(counts).set_axis(pd.Index(to_series(values), name=name)).rename("count")
