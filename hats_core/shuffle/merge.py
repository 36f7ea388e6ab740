"""Merge one range of keys from many runs, a window at a time."""

from __future__ import annotations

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

        def load(place: _Batch) -> pa.RecordBatch:
            batch = files[place.run].batch(place.number)
            if keys.end is not None and place.number == wanted[place.run][-1]:
                batch = batch[: ordering.position(batch, keys.end)]
            if keys.start is not None and place.number == wanted[place.run][0]:
                batch = batch[ordering.position(batch, keys.start) :]
            return batch

        held: dict[int, list[pa.RecordBatch]] = {}
        last_key: list[Key] = []
        for window, following in _windows(batches, files, keys, window_bytes):
            for place, batch in zip(window, each_file(self._scratch, load, window), strict=True):
                held.setdefault(place.run, []).append(batch)
            table = ordering.sort(
                pa.Table.from_batches(_take_due(held, following, ordering), ordering.schema)
            )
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


def _take_due(
    held: dict[int, list[pa.RecordBatch]], following: _Batch | None, ordering: Ordering
) -> list[pa.RecordBatch]:
    """Remove from `held`, and return, the rows that come before the first row of `following`."""
    due = []
    for run in sorted(held):
        *whole, last = held.pop(run)
        if following:
            cut = ordering.position(last, following.first_key, after=run <= following.run)
            if cut < len(last):
                held[run], last = [last[cut:]], last[:cut]
        due += [batch for batch in (*whole, last) if len(batch)]
    return due
