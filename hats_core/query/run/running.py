"""Run a plan's partitions on an executor, and gather or stream their rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypedDict, TypeVar

import pyarrow as pa

from hats_core.arrays import empty_table
from hats_core.errors import ArgumentError, counted, listed, nearest_name
from hats_core.execution import (
    Executor,
    Progress,
    ProgressEvent,
    Resources,
    ThreadExecutor,
    format_size,
    machine_memory,
    open_executor,
    progress_bars,
)
from hats_core.execution.read_ahead import TASKS_AT_ONCE
from hats_core.execution.resources import MB
from hats_core.execution.sizing import most_chunk_bytes
from hats_core.expression import Node
from hats_core.query.aggregate.whole_columns import resolve_reductions
from hats_core.query.join.pairing import Pairing
from hats_core.query.optimize import optimize
from hats_core.query.plan.base import Plan, Request
from hats_core.query.plan.shape import Shape
from hats_core.query.plan.tasks import Task, make_tasks
from hats_core.query.plan.workspace import Workspace
from hats_core.query.run.bundles import Bundle, map_in_bundles
from hats_core.query.run.pieces import Piece, Rest, Runaway, Tally, read_piece, result_table, too_large
from hats_core.sky.pixels import Pixel, Tiles, merge_ranges
from hats_core.sky.ranges import WHOLE_SKY

R = TypeVar("R")

_QUIET_SECONDS = 2
_HEAD_BYTES = 1 * MB
_EARLY_BYTES = 8 * MB  # the most that a task reads from afar before it has a worker
_USABLE_MEMORY = 0.8
_RUNAWAY_GROWTH = 10


class RunOptions(TypedDict, total=False):
    """What every method that computes accepts."""

    workers: int | None
    memory_limit: int | str | None
    ray_address: str | None
    progress_bar: bool
    tqdm_kwargs: Mapping[str, Any] | None


def refuse_unknown(given: Mapping[str, Any], known: Sequence[str], where: str) -> None:
    """Raise for any argument that is not honoured, by its name."""
    if unknown := [name for name in given if name not in known]:
        nearest = nearest_name(unknown[0], known)
        hint = f"Did you mean {nearest}?" if nearest else "Leave it out."
        raise ArgumentError(f"{where} does not take {listed(unknown)}. {hint}")


@dataclass(frozen=True)
class QueryRun:
    """A `Runner`: an open executor, with all that the stages of one query share."""

    executor: Executor
    workspace: Workspace
    progress: Progress | None
    result_bytes: int  #: the most that may be gathered in this process

    @property
    def workers(self) -> int:
        return self.executor.workers

    def each_tile(
        self,
        function: Callable[[Task], R],
        plan: Plan,
        request: Request,
        stage: str,
        *,
        ordered: bool = False,
    ) -> Iterator[tuple[Pixel, R]]:
        """Call a function for each partition of a prepared plan that touches the requested ranges."""
        tiles = plan.tiles_in(request.ranges)
        report = self.progress if self.progress and len(tiles) else lambda event: None
        report(ProgressEvent(stage, 0, len(tiles)))
        with closing(self._map_tiles(function, plan, tiles, request, ordered)) as results:  # type: ignore[type-var]
            for done, (number, result) in enumerate(results, start=1):
                report(ProgressEvent(stage, done, len(tiles)))
                yield tiles[number], result

    def _map_tiles(
        self, function: Callable[[Task], R], plan: Plan, tiles: Tiles, request: Request, ordered: bool
    ) -> Iterator[tuple[int, R]]:
        executor = self.executor
        if not isinstance(executor, ThreadExecutor):
            whole = Bundle(self._optimize(plan, tiles), tiles, request, self.workspace)
            return map_in_bundles(executor, function, whole, ordered=ordered)
        tasks = self.tasks(plan, tiles, request)
        if not plan.is_remote:
            return executor.map(function, tasks, ordered=ordered)
        allowance = min(self.workspace.hold_bytes * executor.workers // TASKS_AT_ONCE, _EARLY_BYTES)
        return executor.map_reading_ahead(function, tasks, allowance=allowance, ordered=ordered)

    def tasks(self, plan: Plan, tiles: Tiles, request: Request) -> Iterator[Task]:
        """One for each of some tiles of a prepared plan."""
        return make_tasks(self._optimize(plan, tiles), tiles, request, self.workspace)

    def _optimize(self, plan: Plan, tiles: Tiles) -> Plan:
        """The plan for a pass over these tiles, of whose number the workspace takes note."""
        self.workspace.partitions = max(self.workspace.partitions, len(tiles))
        return optimize(plan, merge_ranges(tiles.ranges)).plan

    def resolve_reductions(self, nodes: Sequence[Node]) -> list[Node]:
        return resolve_reductions(nodes, self)


def checked_resources(options: RunOptions) -> Resources:
    refuse_unknown(options, list(RunOptions.__annotations__), "This method")
    return Resources(options.get("workers"), options.get("memory_limit"), options.get("ray_address"))


@contextmanager
def running(options: RunOptions) -> Iterator[QueryRun]:
    resources = checked_resources(options)
    with ExitStack() as stack:
        executor = stack.enter_context(open_executor(resources))
        progress = None
        if options.get("progress_bar", True):
            style = {"delay": _QUIET_SECONDS, **(options.get("tqdm_kwargs") or {})}
            progress = stack.enter_context(progress_bars(**style))
        yield QueryRun(executor, Workspace.of(executor), progress, _result_bytes(resources))


def _result_bytes(resources: Resources) -> int:
    return resources.memory() if resources.memory_limit else int(machine_memory() * _USABLE_MEMORY)


def all_columns(plan: Plan) -> Request:
    return Request(WHOLE_SKY, tuple(plan.shape.schema.names))


def _prepare(plan: Plan, run: QueryRun) -> tuple[Plan, Request]:
    """A plan that is ready, and a request for all its rows that leaves out the tiles known to have none."""
    plan, ranges = optimize(plan.prepared(WHOLE_SKY, run), WHOLE_SKY)
    return plan, replace(all_columns(plan), ranges=ranges)


def _first_tables(shape: Shape, most_rows: int, task: Task) -> list[pa.Table]:
    """At least the first few rows of a partition."""
    tables, count = [], 0
    for rows in task.rows():
        tables.append(result_table(rows, shape))
        if (count := count + len(rows)) >= most_rows:
            break
    return tables


def _result_pieces(
    plan: Plan, request: Request, shape: Shape, run: QueryRun, tally: Tally | None
) -> Iterator[tuple[Pixel, Piece]]:
    """All rows, each partition's in order. Without a tally the partitions come in order too.

    What a task leaves of a partition is read on from its open stream or, in another process, by a new task.
    """
    most_bytes = run.workspace.hold_bytes
    if not isinstance(run.executor, ThreadExecutor):
        most_bytes = max(most_bytes, 2 * most_chunk_bytes(run.executor))
    read = partial(read_piece, shape, most_bytes, tally)
    firsts = run.each_tile(partial(read, Rest()), plan, request, "Querying", ordered=tally is None)
    with closing(firsts):  # type: ignore[type-var]
        for tile, piece in firsts:
            yield tile, piece
            while rest := piece.rest:
                (task,) = run.tasks(plan, Tiles.of([tile]), request)
                if rest.rows:
                    piece = read(rest, task)
                else:
                    ((_, piece),) = run.executor.map(partial(read, rest), [task])
                yield tile, piece


def joined(tables: Sequence[pa.Table], shape: Shape) -> pa.Table:
    return pa.concat_tables(tables) if tables else empty_table(shape.result_schema)


def with_keys(shape: Shape) -> Shape:
    """A result that has `_healpix_29`, even if the stored table has not."""
    return replace(shape, key_place=0) if shape.key_place is None and shape.placed else shape


class Estimate(NamedTuple):
    """About how large a result is at most, judged without reading rows or knowing what a filter keeps."""

    partitions: int
    rows: int
    nbytes: int

    def __repr__(self) -> str:
        rows, partitions = counted(self.rows, "row"), counted(self.partitions, "partition")
        return f"Up to about {rows} and {format_size(self.nbytes)} in memory, from {partitions}"


def estimate(plan: Plan, *, surely: bool = False) -> Estimate:
    rows = plan.count(WHOLE_SKY, surely=surely)
    nbytes = rows and rows * (8 + plan.row_bytes(plan.shape.schema.names))
    return Estimate(len(plan.tiles), rows, int(nbytes))


def gather(plan: Plan, shape: Shape, options: RunOptions) -> pa.Table:
    """All rows. What is known not to fit in memory is refused first, and the rest once it proves not to.

    A result that runs away from its estimate is measured, without being held, before it is gathered.
    """
    limit = _result_bytes(checked_resources(options))
    if (least := estimate(plan, surely=True).nbytes) > limit:
        raise too_large(f"about {format_size(least)}", limit)
    with running(options) as run:
        plan, request = _prepare(plan, run)
        pieces = partial(_result_pieces, plan, request, shape, run)
        try:
            return _hold(pieces, Tally(limit, partial(_is_runaway, plan)), shape)
        except Runaway:
            pass
        measure = Tally(limit)
        with closing(pieces(None)) as results:  # type: ignore[type-var]
            for _, piece in results:
                measure.add(piece.nbytes)
                piece.tables.clear()
        return _hold(pieces, Tally(limit), shape)


def _is_runaway(plan: Plan, nbytes: int) -> bool:
    """Whether a match or a join has given far more than metadata foretold, and so may give any amount."""
    has_pairs = any(isinstance(each, Pairing) for each in plan.walk())
    return has_pairs and nbytes > _RUNAWAY_GROWTH * estimate(plan).nbytes


def _hold(pieces: Callable[[Tally], Iterator[tuple[Pixel, Piece]]], tally: Tally, shape: Shape) -> pa.Table:
    found: dict[int, list[pa.Table]] = {}
    with closing(pieces(tally)) as results:  # type: ignore[type-var]
        for tile, piece in results:
            found.setdefault(tile.start, []).extend(piece.tables)
            if not piece.is_tallied:
                tally.add(piece.nbytes)
    return joined([table for start in sorted(found) for table in found[start]], shape)


def stream(plan: Plan, options: RunOptions) -> Iterator[pa.RecordBatch]:
    """All rows in sky order, with only a few pieces of bounded size in memory at a time."""
    with running(options) as run:
        pieces = _result_pieces(*_prepare(plan, run), plan.shape, run, None)
        with closing(pieces):  # type: ignore[type-var]
            for _, piece in pieces:
                while piece.tables:
                    yield from piece.tables.pop(0).to_batches()


def head(plan: Plan, shape: Shape, count: int, options: RunOptions) -> pa.Table:
    """The first rows: from the start of the first partition, and from others only if that is not enough."""
    if not isinstance(count, int) or count < 0:
        raise ArgumentError(f"The number of rows must be a whole number, 0 or more, not {count!r}.")
    tables: list[pa.Table] = []
    with running(options) as run:
        run.workspace.chunk_bytes = _HEAD_BYTES
        plan, request = _prepare(plan, run)
        # The partitions are taken in ever larger rounds, so that few more are read than are needed.
        promising, first = plan.tiles_in(request.ranges), 0
        while first < len(promising) and (missing := count - sum(map(len, tables))) > 0:
            tiles = promising.select(slice(first, first + 1 + first // 2))
            request = replace(request, ranges=tiles.ranges)
            work = partial(_first_tables, shape, missing)
            for _, found in run.each_tile(work, plan, request, "Querying", ordered=True):
                tables += found
            first += len(tiles)
    return joined(tables, shape).slice(0, count)
