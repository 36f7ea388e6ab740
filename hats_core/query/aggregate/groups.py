"""Reduce the rows of a plan by their keys: none for a whole column, columns for groups, a cell for a map.

Each chunk is added to states of its own. Those are merged in sky order, within a tile and then across tiles,
so a result is the same each time, and finished at the end.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hats_core.arrays import Column, Ints, empty_table, from_numpy, to_numpy
from hats_core.errors import ArgumentError, LimitError
from hats_core.execution import format_size
from hats_core.expression import Node
from hats_core.expression.evaluation import Evaluator
from hats_core.expression.grouped import (
    COUNTS,
    ORDERED,
    Known,
    choose_reducer,
    fill_groups,
    gather_known,
    item_type,
)
from hats_core.expression.reducers import Quantiles, Reducer, Result, State
from hats_core.expression.tree import Reduction, Reference, common_nest
from hats_core.keys import is_text, plain_type
from hats_core.query.aggregate.keys import Grouping, group_rows, sort_codes
from hats_core.query.aggregate.quantiles import Cells, Window, open_window
from hats_core.query.plan.base import Plan, Request
from hats_core.query.plan.chain import RowStep
from hats_core.query.plan.reductions import request_for, visible_schema, visible_table
from hats_core.query.plan.sources import Scan
from hats_core.query.plan.tasks import Runner, Task
from hats_core.sky.ranges import WHOLE_SKY

_MOST_PENDING = 16
_MOST_BYTES_TO_HOLD = 400 << 20  # beyond which two passes on all cores beat sorting the values on one
#: What a column or a group with no values gives, as in pandas. The other functions give null.
_OF_NOTHING = {**dict.fromkeys(COUNTS, 0), "sum": 0, "any": False, "all": True}


class Groups(NamedTuple):
    """A key and a value of each reduction for each group, in ascending order of keys."""

    keys: list[pa.Array]
    values: list[pa.Array]


class _Accumulator(NamedTuple):
    """A state to keep, which several reductions may share."""

    argument: Node
    reducer: Reducer
    window: Window | None = None


class _Partial(NamedTuple):
    """What some rows contribute."""

    keys: list[pa.Array]
    size: int  #: the number of groups
    states: list[tuple[Ints, State]]  #: for each accumulator, the groups that have values, and their state

    @property
    def nbytes(self) -> int:
        arrays = [*self.keys, *(array for numbers, state in self.states for array in (numbers, *state))]
        return sum(array.nbytes for array in arrays)


class _TooLarge(LimitError):
    """The states do not fit in memory."""


@dataclass(frozen=True)
class _Pass:
    """One pass over the rows. If a key is a nested field, each element counts as a row."""

    by: tuple[Node, ...]
    accumulators: tuple[_Accumulator, ...]

    def add(self, table: pa.Table) -> _Partial:
        nest = common_nest(self.by)
        evaluator = Evaluator(table, nest)
        keys = [evaluator.evaluate_key(node) for node in self.by]
        grouping = group_rows(keys, len(keys[0]) if keys else len(table))
        states, gathered = [], {}
        for argument, reducer, window in self.accumulators:
            if argument not in gathered:
                gathered[argument] = _gather_values(argument, evaluator if nest else None, table, grouping)
            known = window.select(gathered[argument], grouping.keys) if window else gathered[argument]
            with np.errstate(all="ignore"):
                states.append((known.numbers, reducer.add(known.values, known.groups)))
        return _Partial(grouping.keys, len(grouping.groups), states)

    def merge(self, parts: Sequence[_Partial], *, sort: bool = False) -> _Partial:
        firsts = np.cumsum([0, *(part.size for part in parts)])
        keys = [pa.concat_arrays(each) for each in zip(*(part.keys for part in parts), strict=True)]
        grouping = group_rows(keys, firsts[-1])
        keys, numbers = grouping.keys, grouping.numbers
        if sort and keys:
            names = list(map(str, range(len(keys))))
            order = pc.sort_indices(pa.Table.from_arrays(keys, names), [(n, "ascending") for n in names])
            keys, numbers = [key.take(order) for key in keys], np.argsort(to_numpy(order))[numbers]
        states = []
        for place, accumulator in enumerate(self.accumulators):
            own = [part.states[place] for part in parts]
            groups = numbers[
                np.concatenate([each[0] + first for each, first in zip(own, firsts, strict=False)])
            ]
            order, runs = sort_codes(groups)
            state = tuple(
                _join_arrays(arrays, order) for arrays in zip(*(each[1] for each in own), strict=True)
            )
            with np.errstate(all="ignore"):
                state = accumulator.reducer.merge(state, runs)
            states.append((groups[runs.starts if order is None else order[runs.starts]], state))
        return _Partial(keys, len(grouping.groups), states)

    def merge_stream(self, stream: Iterable[_Partial], most_bytes: float = np.inf) -> list[_Partial]:
        """Few enough to be merged at once."""
        pending: list[_Partial] = []
        held = merged = 0
        for part in stream:
            pending.append(part)
            held += part.nbytes
            # Merging only when what is held has doubled keeps the work linear in the number of groups.
            if held > most_bytes or (len(pending) > _MOST_PENDING and held >= 2 * merged):
                pending = [self.merge(pending)]
                held = merged = pending[0].nbytes
            if held > most_bytes:
                raise _TooLarge(
                    f"The groups, or the distinct values, take more than {format_size(held)}. "
                    "Make fewer, or raise memory_limit."
                )
        return pending

    def reduce_tile(self, task: Task) -> _Partial | None:
        tables = (visible_table(rows) if task.request.keys else rows.table for rows in task.rows())
        parts = self.merge_stream(map(self.add, tables))
        if len(parts) > 1:
            return self.merge(parts)
        return parts[0] if parts else None


def _gather_values(node: Node, by_element: Evaluator | None, table: pa.Table, grouping: Grouping) -> Known:
    evaluator = by_element or Evaluator(table, node.nest)
    values: Column = evaluator.evaluate(node)
    if node.nest and not by_element:
        values = evaluator.nest.segments.to_lists(values)
    is_same_everywhere = not node.references
    return gather_known(values, grouping.groups, None if is_same_everywhere else grouping.order)


def _join_arrays(arrays: Sequence[Any], order: Ints | None) -> Any:
    if isinstance(arrays[0], np.ndarray):
        joined = np.concatenate(arrays)
        return joined if order is None else joined[order]
    joined = pa.concat_arrays(arrays)
    return joined if order is None else joined.take(from_numpy(order))


@dataclass(frozen=True)
class Aggregation:
    """Some reductions for each distinct key. Any reductions within them have been computed."""

    reductions: tuple[Reduction, ...]
    by: tuple[Node, ...]
    fills_empty: bool = True  #: whether a group with no values gets a count or a sum of 0, and not null

    @classmethod
    def of(cls, reductions: Sequence[Reduction], by: Sequence[Node], run: Runner) -> Aggregation:
        for key in by:
            if pa.types.is_nested(plain_type(key.type)):
                raise ArgumentError(f"Rows cannot be grouped by {key}, which holds many values in each.")
        nodes = list(dict.fromkeys([*by, *(each.argument for each in reductions)]))
        if common_nest(by):
            common_nest(nodes)
        ready = dict(zip(nodes, run.resolve_reductions(nodes), strict=True))
        return cls(
            tuple(replace(each, argument=ready[each.argument], source=None) for each in reductions),
            tuple(ready[key] for key in by),
        )

    def _request(self, plan: Plan, ranges: Ints) -> Request:
        nodes = [*self.by, *(each.argument for each in self.reductions)]
        in_order = any(each.function in ORDERED for each in self.reductions)
        return replace(request_for(nodes, plan, in_order=in_order), ranges=ranges)

    def _with_dictionaries(self, plan: Plan) -> Plan:
        """The plan, with the stored text that is used for nothing but a key read as dictionaries."""
        keys = [key for key in self.by if isinstance(key, Reference) and not key.field and is_text(key.type)]
        scan = plan.base if isinstance(plan, RowStep) else plan
        if not keys or not isinstance(scan, Scan):
            return plan
        others = [*(key for key in self.by if key not in keys), *(each.argument for each in self.reductions)]
        names, request = [key.path for key in keys], request_for(others, plan)
        for step in plan.steps if isinstance(plan, RowStep) else ():
            names, request = list(filter(None, map(step.source_path, names))), step.input_request(request)
        reader = scan.reader.with_dictionaries([name for name in names if name not in request.columns])
        scan = scan.updated(shape=scan.shape, reader=reader)
        return plan.rebased(scan) if isinstance(plan, RowStep) else scan

    def _plan_pass(self, quantiles: Reducer) -> tuple[_Pass, list[int]]:
        """The first pass, and for each reduction the number of its accumulator."""
        wanted = []
        for each in self.reductions:
            reducer = choose_reducer(each.function, each.argument.type, has_key=bool(self.by))
            wanted.append(_Accumulator(each.argument, quantiles if reducer == Quantiles() else reducer))
        distinct = list(dict.fromkeys(wanted))
        return _Pass(self.by, tuple(distinct)), list(map(distinct.index, wanted))

    def compute(self, plan: Plan, run: Runner, ranges: Ints = WHOLE_SKY) -> Groups:
        """For the rows of a prepared plan, in the tiles that touch some ranges."""
        plan = self._with_dictionaries(plan)
        ways = [Quantiles(), Cells()]  # to find quantiles: many small groups fit better in the first
        held = [each.argument for each in self.reductions if each.function in ("median", "quantile")]
        if not held:
            return self._compute(plan, run, ranges, ways[0])
        row_bytes = plan.row_bytes(request_for(held, plan).columns)
        if plan.count(ranges, surely=False) * row_bytes > _MOST_BYTES_TO_HOLD:
            ways.reverse()
        try:
            return self._compute(plan, run, ranges, ways[0])
        except _TooLarge:
            pass  # not within the handler, whose traceback holds the states
        return self._compute(plan, run, ranges, ways[1])

    def _compute(self, plan: Plan, run: Runner, ranges: Ints, quantiles: Reducer) -> Groups:
        def read(work: _Pass) -> _Partial:
            found = run.each_tile(
                work.reduce_tile, plan, self._request(plan, ranges), "Reducing", ordered=True
            )
            with closing(found):  # type: ignore[type-var]
                parts = work.merge_stream((part for _, part in found if part), run.result_bytes // 4)
            return work.merge(parts or [work.add(empty_table(visible_schema(plan.shape)))], sort=True)

        work, places = self._plan_pass(quantiles)
        total = read(work)
        values = self._finish(work, places, total)
        first_windows = {}
        for number, place in enumerate(places):
            if work.accumulators[place].reducer == Cells():
                keys = [key.take(from_numpy(total.states[place][0])) for key in total.keys]
                first_windows[number] = open_window(values[number], keys, self._result(number))
        for number, window in self._narrow_windows(first_windows, read).items():
            kind = item_type(self.reductions[number].argument.type)
            values[number] = window.find_quantiles(kind, self._result(number))
        return self._fill(places, total, values)

    def _narrow_windows(
        self, windows: dict[int, Window], read: Callable[[_Pass], _Partial]
    ) -> dict[int, Window]:
        """By the number of each quantile among the reductions, its window once that is exact."""
        while pending := [number for number, window in windows.items() if not window.is_exact]:
            within = (_Accumulator(self.reductions[n].argument, Cells(), windows[n]) for n in pending)
            states = read(_Pass(self.by, tuple(within))).states
            for number, (_, (cells,)) in zip(pending, states, strict=True):
                windows[number] = windows[number].narrow(cells)
        return windows

    def compute_in_tiles(self, plan: Plan, run: Runner, ranges: Ints) -> Iterator[Groups]:
        """Where no group spans two tiles, so that each task can finish its own."""
        found = run.each_tile(self._finish_tile, plan, self._request(plan, ranges), "Reducing")
        return (groups for _, groups in found if groups)

    def _finish_tile(self, task: Task) -> Groups | None:
        work, places = self._plan_pass(Quantiles())
        if (total := work.reduce_tile(task)) is None:
            return None
        return self._fill(places, total, self._finish(work, places, total))

    def _result(self, number: int) -> Result:
        reduction = self.reductions[number]
        return Result(reduction.function, reduction.parameter, reduction.type)

    def _finish(self, work: _Pass, places: list[int], total: _Partial) -> list[pa.Array]:
        """For each reduction, the values of the groups that have any."""
        found: dict[int, pa.Array] = {}
        for place, (accumulator, (_, state)) in enumerate(zip(work.accumulators, total.states, strict=True)):
            own = [number for number, each in enumerate(places) if each == place]
            with np.errstate(all="ignore"):
                found |= zip(
                    own, accumulator.reducer.finish(state, list(map(self._result, own))), strict=True
                )
        return [found[number] for number in range(len(places))]

    def _fill(self, places: list[int], total: _Partial, values: list[pa.Array]) -> Groups:
        filled = []
        for reduction, place, own in zip(self.reductions, places, values, strict=True):
            empty = _OF_NOTHING.get(reduction.function) if self.fills_empty else None
            filled.append(fill_groups(own, total.states[place][0], total.size, empty))
        return Groups(total.keys, filled)
