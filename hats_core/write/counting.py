"""Count rows by cell: coarsely as they are mapped, deeper from their runs, and for the sky map."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hats_core.arrays import Floats, Ints, is_ascending, row_bytes, sum_by_key, to_numpy
from hats_core.execution import run_stage
from hats_core.execution.checkpoints import TaskOutputs
from hats_core.format.skymap import SkyMap, SkyMapPieces
from hats_core.shuffle import Ordering, RunFile, SortedRun
from hats_core.sky.healpix import KEY_COLUMN, KEY_END, cell_count, key_shift
from hats_core.sky.partitioning import WHOLE_SKY, Counter, Histogram
from hats_core.sky.pixels import Tiles, merge_ranges, ranges_touch
from hats_core.storage import Location, each_file
from hats_core.write.job import Job

COARSE_ORDER = 6  # deeper, the histogram of one task would have nearly a cell for each row
_FILES_PER_SUM = 1024
_CELLS_PER_FILE = 1 << 18
_BIT = 8  # sizes are summed in bits, since a row may have a fraction of a byte


class CoarseCounter:
    """Counts a task's rows as they pass, which spares a reading of its runs."""

    def __init__(self) -> None:
        self._counts = np.zeros(cell_count(COARSE_ORDER), np.int64)

    def add(self, table: pa.Table) -> None:
        cells = to_numpy(table[KEY_COLUMN]) >> key_shift(COARSE_ORDER)
        self._counts += np.bincount(cells, minlength=len(self._counts))

    def close(self, outputs: TaskOutputs) -> str:
        """The name of the scratch file that holds the counts."""
        cells, name = np.flatnonzero(self._counts), outputs.new_file("counts")
        (outputs.scratch / name).write_bytes(np.stack([cells, self._counts[cells]]).astype("<u4").tobytes())
        return name


def coarse_histogram(job: Job, names: Sequence[str], row_bytes: float) -> Histogram:
    """The sum of the files of some `CoarseCounter`s."""
    tasks = [(job.scratch, names[n : n + _FILES_PER_SUM]) for n in range(0, len(names), _FILES_PER_SUM)]
    total = np.zeros(cell_count(COARSE_ORDER), np.int64)
    for _, counts in run_stage(job.checkpoints.executor, _sum_files, tasks):
        total += counts
    cells = np.flatnonzero(total)
    return Histogram(COARSE_ORDER, cells, total[cells], (total[cells] * row_bytes).astype(np.int64))


def _sum_files(task: tuple[Location, Sequence[str]]) -> Ints:
    scratch, names = task
    total = np.zeros(cell_count(COARSE_ORDER), np.int64)
    for data in each_file(scratch, lambda name: (scratch / name).read_bytes(), names):
        cells, counts = np.frombuffer(data, "<u4").reshape(2, -1)
        total[cells] += counts
    return total


@dataclass(frozen=True)
class _Count:
    scratch: Location
    runs: Sequence[SortedRun]
    ordering: Ordering
    ranges: Ints
    order: int
    exact_bytes: bool


def run_counter(
    job: Job, runs: Sequence[SortedRun], ordering: Ordering, exact_bytes: bool = False
) -> Counter:
    """Without `exact_bytes`, the bytes of a cell are taken from each run's mean row."""
    checkpoints = job.checkpoints
    batches = checkpoints.sizing.batches(np.array([run.nbytes for run in runs]))

    def count(ranges: Ints, order: int) -> Histogram:
        tasks = [
            _Count(checkpoints.scratch, runs[batch], ordering, ranges, order, exact_bytes)
            for batch in batches
        ]
        results = run_stage(checkpoints.executor, _count, tasks, "count", checkpoints.progress)
        total = _total(order, (histogram for _, histogram in results))
        return Histogram(order, total.cells, total.rows, total.nbytes // _BIT)

    return count


def count_by_tile(job: Job, runs: Sequence[SortedRun], ordering: Ordering, tiles: Tiles) -> Ints:
    """How many rows of these runs lie in each tile."""
    rows = np.zeros(len(tiles), np.int64)
    if not runs or not len(tiles):
        return rows
    count = run_counter(job, runs, ordering)
    coarse, is_deep = count(WHOLE_SKY, COARSE_ORDER), tiles.orders > COARSE_ORDER
    levels = [(coarse, ~is_deep)]
    if len(deep := tiles.select(is_deep & tiles.touching(coarse.ranges))):
        levels.append((count(merge_ranges(deep.ranges), int(deep.orders.max())), is_deep))
    for counts, is_counted in levels:
        numbers = tiles.locate(counts.ranges[:, 0])
        inside = (numbers >= 0) & is_counted[numbers]
        np.add.at(rows, numbers[inside], counts.rows[inside])
    return rows


def _total(order: int, parts: Iterator[Histogram]) -> Histogram:
    """Sum as the parts come, so that few are held and the sum is sorted few times."""
    held = [Histogram(order, *[np.empty(0, np.int64)] * 3)]
    for part in parts:
        held.append(part)
        if sum(len(each.cells) for each in held[1:]) > max(len(held[0].cells), 1 << 18):
            held = [Histogram.total(held)]
    return Histogram.total(held)


def _count(task: _Count) -> Histogram:
    return _total(task.order, (part for run in task.runs for part in _count_run(task, run)))


def _count_run(task: _Count, run: SortedRun) -> Iterator[Histogram]:
    file = RunFile(task.scratch, run, task.ordering)
    starts = np.array([key[0][1] for key in file.first_keys[:]])
    for number in np.flatnonzero(ranges_touch(starts, np.append(starts[1:] + 1, KEY_END), task.ranges)):
        batch = file.batch(int(number))
        cells = to_numpy(batch.column(KEY_COLUMN)) >> key_shift(task.order)
        occupied, rows = sum_by_key(cells)
        size: Floats | float = run.nbytes / run.rows
        if task.exact_bytes:
            size = row_bytes(pa.Table.from_batches([batch]).drop_columns(KEY_COLUMN))
        bits = sum_by_key(cells, size * _BIT)[1] if isinstance(size, np.ndarray) else rows * size * _BIT
        part = Histogram(task.order, occupied, rows, np.rint(bits).astype(np.int64))
        yield part.select(part.touching(task.ranges))


class SkyCounter:
    """Counts a task's own tiles for the sky map, into scratch files that are read back in sky order."""

    def __init__(self, order: int, outputs: TaskOutputs) -> None:
        self._order, self._outputs = order, outputs
        self._held: list[SkyMap] = []
        self._names: list[str] = []

    def add(self, keys: Ints) -> None:
        self._held.append(SkyMap.of_keys(keys if is_ascending(keys) else np.sort(keys), self._order))

    def end_tile(self) -> None:
        if sum(len(piece.cells) for piece in self._held) >= _CELLS_PER_FILE:
            self._flush()

    def close(self) -> list[str]:
        """The names of the files written."""
        if self._held:
            self._flush()
        return self._names

    def _flush(self) -> None:
        total, self._held = SkyMap.total(self._order, self._held), []
        data = io.BytesIO()
        for values in (total.cells[:1], np.diff(total.cells), total.counts):
            np.save(data, values.astype(np.min_scalar_type(values.max(initial=0))), allow_pickle=False)
        self._names.append(self._outputs.new_file("sky"))
        (self._outputs.scratch / self._names[-1]).write_bytes(data.getvalue())


def counted_pieces(scratch: Location, names: Sequence[str], order: int) -> SkyMapPieces:
    """The sky map in the files of some `SkyCounter`s."""

    def pieces() -> Iterator[SkyMap]:
        for name in names:
            data = io.BytesIO((scratch / name).read_bytes())
            first, gaps, counts = (np.load(data, allow_pickle=False) for _ in range(3))
            cells = np.concatenate([first, gaps], dtype=np.int64, casting="unsafe")
            yield SkyMap(order, np.cumsum(cells, out=cells), counts.astype(np.int64))

    return pieces
