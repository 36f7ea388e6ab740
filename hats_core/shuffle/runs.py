"""Runs: sorted rows in an Arrow IPC file, which carries the first key of each of its batches."""

from __future__ import annotations

import base64
import zlib
from bisect import bisect_left
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hats_core.arrays import Ints, row_bytes, take
from hats_core.execution.checkpoints import Outputs
from hats_core.shuffle.keys import Key, KeyRange, Ordering
from hats_core.storage import Location

BATCHES_PER_CHUNK = 64
_MARKS_PER_CHUNK = 16
_FIRST_KEYS = b"first_keys"


class SortedRun(NamedTuple):
    """What the driver knows of a run. It is plain data, as a task's record holds it."""

    name: str  #: in the scratch folder
    rows: int
    size: int
    marks: str  #: the first key, an even sample of keys, and the last key

    def marked_keys(self, ordering: Ordering) -> list[Key]:
        return ordering.keys(table_from_text(self.marks))


def table_to_text(table: pa.Table) -> str:
    """A small table in a form that JSON can hold."""
    columns = [c.cast(c.type.value_type) if pa.types.is_dictionary(c.type) else c for c in table.columns]
    table = pa.Table.from_arrays(columns, table.column_names)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return base64.b64encode(sink.getvalue()).decode()


def table_from_text(text: str | bytes) -> pa.Table:
    return pa.ipc.open_stream(base64.b64decode(text)).read_all()


class RunWriter:
    """Takes rows in any order and writes them as runs, holding at most about `hold_bytes` at a time."""

    def __init__(
        self,
        outputs: Outputs,
        ordering: Ordering,
        hold_bytes: int | None = None,
        mark_bytes: int | None = None,
    ) -> None:
        self._outputs, self._ordering = outputs, ordering
        self._hold_bytes = hold_bytes or outputs.chunk_bytes
        self._mark_bytes = min(outputs.chunk_bytes // _MARKS_PER_CHUNK, mark_bytes or outputs.chunk_bytes)
        self._held: list[pa.Table] = []
        self._held_bytes = 0
        self._runs: list[SortedRun] = []

    def add(self, table: pa.Table) -> None:
        if not len(table):
            return
        nbytes = table.nbytes
        if self._held and (
            self._held_bytes + nbytes > self._hold_bytes or table.schema != self._held[0].schema
        ):
            self._flush()
        self._held.append(table)
        self._held_bytes += nbytes
        if self._held_bytes > 0.75 * self._hold_bytes:
            self._flush()

    def close(self) -> list[SortedRun]:
        """Every run written, in the order in which their rows came."""
        if self._held:
            self._flush()
        return self._runs

    def _flush(self) -> None:
        held, self._held, self._held_bytes = self._held, [], 0
        self.write_sorted(self._ordering.sort(pa.concat_tables(held)))

    def write_sorted(self, table: pa.Table) -> None:
        """Write rows that are in order already as a run of their own."""
        name = self._outputs.new("arrow")
        table = table.combine_chunks()  # also gives a categorical column one dictionary, as the file needs
        keys, nbytes = table.select(self._ordering.by), table.nbytes
        starts = _batch_starts(table, -(-nbytes * BATCHES_PER_CHUNK // self._outputs.chunk_bytes))
        table = table.replace_schema_metadata({_FIRST_KEYS: table_to_text(take(keys, starts))})
        (whole,) = table.to_batches()
        with (self._outputs.scratch / name).writer() as sink:
            with pa.ipc.new_file(sink, table.schema) as writer:
                batches = [whole[start:end] for start, end in pairwise([*starts.tolist(), len(table)])]
                writer.write_table(pa.Table.from_batches(batches))
            size = sink.tell()
        # Each run samples at an offset of its own. Otherwise like runs would all mark the same few keys.
        count = min(nbytes // self._mark_bytes + 1, len(table))
        sample = (np.arange(count) + zlib.crc32(name.encode()) / 2**32) * len(table) / count
        marked = np.concatenate([[0], sample, [len(table) - 1]]).astype(np.int64)
        self._runs.append(SortedRun(name, len(table), size, table_to_text(take(keys, marked))))


def _batch_starts(table: pa.Table, count: int) -> Ints:
    """Cut rows into about `count` batches of one size in bytes."""
    shares = np.arange(max(count, 1)) / max(count, 1)
    nested = any(pa.types.is_nested(kind) for kind in table.schema.types)
    if nested and isinstance(sizes := row_bytes(table), np.ndarray):
        ends = np.cumsum(sizes)
        starts = np.searchsorted(ends, shares * ends[-1])
    else:
        starts = (shares * len(table)).astype(np.int64)
    return np.array(sorted(set(starts.tolist())))


class RunFile:
    """An open run. On a disk it is mapped, and holds no file descriptor."""

    def __init__(self, scratch: Location, run: SortedRun, ordering: Ordering) -> None:
        source = (scratch / run.name).open(size=run.size, mapped=True)
        if scratch.is_local:
            with source:
                source = pa.BufferReader(source.read_buffer())
        self._reader = pa.ipc.open_file(source, options=pa.ipc.IpcReadOptions(use_threads=False))
        schema = self._reader.schema
        self._ordering, self._conforms = ordering, schema.equals(ordering.schema)
        self.first_keys = ordering.keys(table_from_text(schema.metadata[_FIRST_KEYS]))
        self.batch_bytes = run.size / len(self.first_keys)

    def batches_in(self, keys: KeyRange) -> range:
        """The numbers of the batches that may hold keys of a range."""
        first = 0 if keys.start is None else max(bisect_left(self.first_keys, keys.start) - 1, 0)
        return range(
            first, len(self.first_keys) if keys.end is None else bisect_left(self.first_keys, keys.end)
        )

    def batch(self, number: int) -> pa.RecordBatch:
        """One batch, with the ordering's schema."""
        batch = self._reader.get_batch(number)
        if self._conforms:
            return batch
        table = self._ordering.conform(pa.Table.from_batches([batch]), self._ordering.schema)
        return table.combine_chunks().to_batches()[0]
