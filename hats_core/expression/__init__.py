"""Expressions as one typed tree, which evaluation, pruning and the choice of columns all read.

Nulls follow SQL and NaN follows IEEE 754. This package knows Arrow tables and schemas, not catalogs.
"""

from hats_core.expression.evaluation import evaluate, passing_rows, row_mask
from hats_core.expression.parsing import parse_condition, parse_expression, parse_filters
from hats_core.expression.pruning import Statistics, may_pass
from hats_core.expression.tree import Node

__all__ = [
    "Node",
    "Statistics",
    "evaluate",
    "may_pass",
    "parse_condition",
    "parse_expression",
    "parse_filters",
    "passing_rows",
    "row_mask",
]
