"""Send quick partitions to other processes several at a time.

Sending a task costs the driver about as much as reducing a tile costs a worker. One at a time, such tasks
would keep only a few cores busy, however many there are.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from hats_core.execution import Executor
from hats_core.execution.workers import pickled_bytes
from hats_core.query.plan.base import Plan, Request
from hats_core.query.plan.tasks import Task, make_tasks
from hats_core.query.plan.workspace import Workspace
from hats_core.sky.pixels import Tiles, merge_ranges

R = TypeVar("R")

_SECONDS = 0.5  # that a bundle should take
_CHUNK_SHARE = 0.25  # that its results should take of a chunk. With a whole one it is cut short
_MOST_PARTITIONS = 64
_MOST_GROWTH = 4  # from a bundle that has ended to the next
_LAST_BUNDLES = 2  # that the remaining partitions make for each worker, so that all finish together


@dataclass(frozen=True)
class Bundle:
    """Neighbouring partitions of an optimised plan."""

    plan: Plan
    tiles: Tiles
    request: Request
    workspace: Workspace

    def __reduce__(self) -> tuple[Any, ...]:
        plan = self.plan.narrowed(ranges := merge_ranges(self.tiles.ranges))
        return Bundle, (plan, self.tiles, replace(self.request, ranges=ranges), self.workspace)

    def part(self, numbers: range) -> Bundle:
        return replace(self, tiles=self.tiles.select(slice(numbers.start, numbers.stop)))


class _Outcome(NamedTuple):
    results: list[Any]  #: of the first partitions, and at least one
    load: float  #: what they took of a bundle's seconds or of its bytes, whichever is the greater share


def _run_bundle(function: Callable[[Task], Any], bundle: Bundle) -> _Outcome:
    results, chunks, began = [], 0.0, time.monotonic()
    for task in make_tasks(bundle.plan, bundle.tiles, bundle.request, bundle.workspace):
        results.append(function(task))
        if (chunks := chunks + pickled_bytes(results[-1]) / bundle.workspace.chunk_bytes) > 1:
            break
    return _Outcome(results, max((time.monotonic() - began) / _SECONDS, chunks / _CHUNK_SHARE))


def map_in_bundles(
    executor: Executor, function: Callable[[Task], R], whole: Bundle, *, ordered: bool
) -> Iterator[tuple[int, R]]:
    """As `Executor.map`, with a task for each partition. Bundles begin with one, and grow if they are light.

    What one leaves undone is sent again: at once if the order matters, and otherwise in a further round.
    """
    run, size = partial(_run_bundle, function), 1
    waiting = [range(len(whole.tiles))]

    def cut(stretches: list[range], sent: list[range]) -> Iterator[Bundle]:
        left = sum(map(len, stretches))
        for rest in stretches:
            while rest:
                sent.append(rest[: max(min(size, left // (_LAST_BUNDLES * executor.workers)), 1)])
                rest, left = rest[len(sent[-1]) :], left - len(sent[-1])
                yield whole.part(sent[-1])

    while waiting:
        sent: list[range] = []
        outcomes, waiting = executor.map(run, cut(waiting, sent), ordered=ordered), []
        with closing(outcomes):  # type: ignore[type-var]
            for number, (results, load) in outcomes:
                size = min(int(len(results) / max(load, 1 / _MOST_GROWTH)), _MOST_PARTITIONS)
                yield from enumerate(results, sent[number].start)
                rest = sent[number][len(results) :]
                while rest and ordered:
                    ((_, (results, _)),) = executor.map(run, [whole.part(rest)])
                    yield from enumerate(results, rest.start)
                    rest = rest[len(results) :]
                if rest:
                    waiting.append(rest)
