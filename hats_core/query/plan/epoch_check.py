"""The step that compares two sides' epochs by reading them, where no statistics tell."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from hats_core.arrays import Ints
from hats_core.query.plan.base import ALL_ROWS, Plan, Request
from hats_core.query.plan.chain import RowStep
from hats_core.query.plan.motion import to_years
from hats_core.query.plan.rows import Rows
from hats_core.query.plan.tasks import Runner, Task
from hats_core.query.plan.workspace import Workspace
from hats_core.sky.pixels import merge_ranges

#: The first and the last epoch of some positions, as Julian years.
Years: TypeAlias = tuple[float, float]


def span_of(years: list[float]) -> Years | None:
    """To the precision at which floats of 32 bits hold them."""
    return (round(min(years), 3), round(max(years), 3)) if years else None


@dataclass(frozen=True, eq=False)
class CheckedEpochs(RowStep):
    """Passes its rows on, once the epochs of some plans are read in the partitions that lie at them."""

    sides: tuple[Plan | Years, ...]  #: each with an `epoch_column`, or else its years; none once checked
    require: Callable[..., None] | None  #: is given the years of each side, and raises unless they suit

    keeps = ALL_ROWS

    @property
    def needs_pass(self) -> bool:
        return bool(self.sides)

    def after_pass_for(self, ranges: Ints, run: Runner) -> RowStep:
        found = [_read_years(each, ranges, run) if isinstance(each, Plan) else each for each in self.sides]
        if self.require and all(found):
            self.require(*found)
        return self.updated(sides=(), require=None)

    def apply(self, rows: Rows, request: Request, workspace: Workspace) -> Iterator[Rows]:
        yield rows


def _read_years(plan: Plan, ranges: Ints, run: Runner) -> Years | None:
    column, ranges = plan.shape.epoch_column, merge_ranges(plan.tiles_in(ranges).ranges)
    assert column
    work, request = partial(_tile_years, column), Request(ranges, (column,))
    found = run.each_tile(work, plan.prepared(ranges, run), request, "Checking epochs")
    return span_of([year for _, years in found for year in years])


def _tile_years(column: str, task: Task) -> list[float]:
    """The least and the greatest of each chunk."""
    chunks = (to_years(rows.table[column], column) for rows in task.rows())
    known = (years[~np.isnan(years)] for years in chunks)
    return [float(end) for years in known if len(years) for end in (years.min(), years.max())]
