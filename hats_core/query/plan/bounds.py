"""What a filter demands of one column, as a cheap test that rules out row groups and rows, safely."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hats_core.arrays import Column, Mask, to_numpy


class Bounds(NamedTuple):
    """A row is of no use unless its value in a column lies in one of these closed spans."""

    column: str
    spans: Sequence[tuple[Any, Any]]  #: ascending; None leaves an end open
    values: pa.Array | None = None  #: the same, if each span is one value of the column's type

    def may_overlap(self, statistics: Any) -> bool:
        """Whether a row group with these statistics may hold a value within the bounds."""
        if statistics is None:
            return True
        try:
            least, greatest = statistics.min, statistics.max
            first = bisect_left(self.spans, True, key=lambda span: span[1] is None or not span[1] < least)
            return first < len(self.spans) and not (
                (low := self.spans[first][0]) is not None and low > greatest
            )
        except (TypeError, ValueError):  # values of another kind, or text that was cut within a letter
            return True

    def may_hold(self, column: Column) -> Mask:
        """Which of these values may be within the bounds."""
        if self.values is not None:
            return to_numpy(pc.is_in(column, self.values))
        kept = np.full(len(column), bool(self.spans))
        if self.spans and (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
            if column.null_count:
                kept, column = to_numpy(column.is_valid()), column.fill_null(0)
            numbers, low, high = to_numpy(column), self.spans[0][0], self.spans[-1][1]
            kept = kept if low is None else kept & (numbers >= low)
            kept = kept if high is None else kept & (numbers <= high)
        return kept


def may_pass(table: pa.Table, bounds: Iterable[Bounds]) -> Mask:
    """Which rows may be within all the bounds."""
    kept = np.ones(len(table), bool)
    for each in bounds:
        kept &= each.may_hold(table[each.column])
    return kept
