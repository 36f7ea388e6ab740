"""Merge one range of keys from many runs, a window at a time."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from hats_core.shuffle.keys import Key, KeyRange, Ordering
from hats_core.shuffle.ranges import Share
from hats_core.shuffle.runs import RunFile, SortedRun
from hats_core.storage import Location, each_file


class _Batch(NamedTuple):
    """Where a batch is. These sort in the order in which their first rows are due."""

    first_key: Key
    run: int
    number: int


class _Cursor:
    """A loaded batch, whose rows from `start` up to `end` are yet to come.

    Each window cuts a batch of every run, under the interpreter's lock. So where the key begins with a
    whole number, that is searched without a call to Arrow or NumPy.
    """

    __slots__ = ("_numbers", "_ordering", "batch", "end", "start")

    def __init__(self, batch: pa.RecordBatch, ordering: Ordering) -> None:
        self.batch, self._ordering = batch, ordering
        self.start, self.end = 0, len(batch)
        self._numbers: memoryview | None = None
        leading = batch.column(ordering.by[0])
        if leading.type == pa.int64() and not leading.null_count:
            data = memoryview(leading.buffers()[1])
            self._numbers = data[8 * leading.offset : 8 * (leading.offset + self.end)].cast("q")

    def position(self, key: Key, *, after: bool = False) -> int:
        """As `Ordering.position`, in the whole batch."""
        if (numbers := self._numbers) is not None and key and len(key[0]) == 2:
            place = bisect_left(numbers, key[0][1])
            if place == len(numbers) or numbers[place] != key[0][1]:
                return place
        return self._ordering.position(self.batch, key, after=after)


def merged(scratch: Location, share: Share, ordering: Ordering, window_bytes: int) -> Iterator[pa.Table]:
    """The share's rows in order, about `window_bytes` at a time."""
    return RunReader(scratch, share.runs, ordering).read(share.keys, window_bytes)


class RunReader:
    """Open runs, from which any range of keys can be read."""

    def __init__(self, scratch: Location, runs: Sequence[SortedRun], ordering: Ordering) -> None:
        self._scratch, self._ordering = scratch, ordering
        self._files = list(each_file(scratch, lambda run: RunFile(scratch, run, ordering), runs))

    def read(self, keys: KeyRange, window_bytes: int) -> Iterator[pa.Table]:
        """The rows in order, about `window_bytes` at a time. Equal keys keep the order of their runs.

        Batches are loaded in the order of their first keys. All that comes before the first row of the next
        batch is then at hand, and is sorted in one go; at most one batch of each run is left over.
        """
        files, ordering = self._files, self._ordering
        wanted = [file.batches_in(keys) for file in files]
        batches = sorted(
            _Batch(file.first_keys[number], run, number)
            for run, file in enumerate(files)
            for number in wanted[run]
        )

        def load(place: _Batch) -> _Cursor:
            cursor = _Cursor(files[place.run].batch(place.number), ordering)
            if keys.end is not None and place.number == wanted[place.run][-1]:
                cursor.end = cursor.position(keys.end)
            if keys.start is not None and place.number == wanted[place.run][0]:
                cursor.start = cursor.position(keys.start)
            return cursor

        held: list[list[_Cursor]] = [[] for _ in files]
        last_key: list[Key] = []
        for window, following in _windows(batches, files, keys, window_bytes):
            for place, cursor in zip(window, each_file(self._scratch, load, window), strict=True):
                held[place.run].append(cursor)
            table = ordering.sort(pa.Table.from_batches(_take_due(held, following), ordering.schema))
            if ordering.distinct and len(table):  # a key's repeats may lie on both sides of a window's end
                repeated, last_key = ordering.keys(table[:1]) == last_key, ordering.keys(table[-1:])
                table = table[int(repeated) :]
            if len(table):
                yield table
            del table


def _windows(
    batches: list[_Batch], files: list[RunFile], keys: KeyRange, window_bytes: int
) -> Iterator[tuple[list[_Batch], _Batch | None]]:
    """The batches to load for each window, and the batch that follows them."""
    first, nbytes = 0, 0.0
    for number, place in enumerate(batches):
        if nbytes >= window_bytes:
            yield batches[first:number], place
            first, nbytes = number, 0.0
        if keys.start is None or place.first_key >= keys.start:
            nbytes += files[place.run].batch_bytes
    yield batches[first:], None


def _take_due(held: list[list[_Cursor]], following: _Batch | None) -> list[pa.RecordBatch]:
    """Remove from each run's batches, and return, the rows that come before the first row of `following`."""
    due = []
    for run, cursors in enumerate(held):
        for cursor in cursors:
            cut = cursor.end
            if following and cursor is cursors[-1]:
                cut = min(cursor.position(following.first_key, after=run <= following.run), cut)
            if cut > cursor.start:
                due.append(cursor.batch.slice(cursor.start, cut - cursor.start))
                cursor.start = cut
        held[run] = cursors[-1:] if cursors and cursors[-1].start < cursors[-1].end else []
    return due
