"""Runs: sorted rows in batches, with the first key of each, as an Arrow IPC file or in memory."""

from __future__ import annotations

import zlib
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from hats_core.arrays import Ints, row_bytes, take, to_numpy
from hats_core.execution.checkpoints import TaskOutputs
from hats_core.shuffle.keys import Key, KeyRange, Ordering
from hats_core.storage import Location

BATCHES_PER_CHUNK = 64
SAMPLES_PER_CHUNK = 16
_WRITE_BYTES = 1 << 18
_FIRST_KEYS = b"first_keys"
WHOLE_NUMBERS = b"int64..."  # no IPC stream begins so


@dataclass(frozen=True, slots=True)
class SortedRun:
    """What the driver knows of a run. It is plain data, as a task's record holds it."""

    name: str  #: in the scratch folder
    rows: int
    nbytes: int  #: in memory
    file_bytes: int
    samples: bytes  #: the first key, an even sample of keys, and the last key
    held: Any = field(default=None, compare=False, repr=False)  #: the rows, if they stay in memory

    @property
    def fingerprint(self) -> str:
        return self.name

    def sampled_keys(self, ordering: Ordering, step: int = 1, offset: int = 0) -> list[Key]:
        """Evenly spaced keys: one of every `step` samples, and at least one."""
        some = _unpack_keys(self.samples, ordering.for_cuts, slice(1 + offset % step, -1, step))
        return some or _unpack_keys(self.samples, ordering.for_cuts, slice(1, 2))

    def bounds(self, ordering: Ordering) -> tuple[Key, Key]:
        """The first key and the last, as far as they count for cuts."""
        first, last = _unpack_keys(self.samples, ordering.for_cuts, [0, -1])
        return first, last


@dataclass(frozen=True)
class _HeldRows:
    batches: Sequence[pa.RecordBatch]
    first_keys: bytes


def table_to_bytes(table: pa.Table) -> bytes:
    """A small table in a form that a record can hold."""
    columns = [c.cast(c.type.value_type) if pa.types.is_dictionary(c.type) else c for c in table.columns]
    table = pa.Table.from_arrays(columns, table.column_names)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def table_from_bytes(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()


def _pack_keys(keys: pa.Table) -> bytes:
    """Whole numbers, which most keys are, go without Arrow's framing: a driver may read a million such."""
    if all(column.type == pa.int64() and not column.null_count for column in keys.columns):
        return (
            WHOLE_NUMBERS + np.stack([to_numpy(column) for column in keys.columns], 1).astype("<i8").tobytes()
        )
    return table_to_bytes(keys)


class _WholeKeys(Sequence[Key]):
    """Packed keys of whole numbers. Each is unpacked when it is asked for, since a search needs few."""

    def __init__(self, data: bytes, width: int) -> None:
        self._numbers = np.frombuffer(data, "<i8", offset=len(WHOLE_NUMBERS)).reshape(-1, width)

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, number: Any) -> Any:
        if isinstance(number, slice):
            return [tuple([(0, value) for value in row]) for row in self._numbers[number].tolist()]
        return tuple([(0, value) for value in self._numbers[number].tolist()])


def _unpack_keys(data: bytes, ordering: Ordering, wanted: slice | list[int] = slice(None)) -> list[Key]:
    if not data.startswith(WHOLE_NUMBERS):
        keys = table_from_bytes(data)
        return ordering.keys(take(keys, np.arange(len(keys))[wanted]))
    whole = _WholeKeys(data, len(ordering.by))
    return whole[wanted] if isinstance(wanted, slice) else [whole[number] for number in wanted]


class RunWriter:
    """Takes rows in any order and writes them as runs, holding at most about `hold_bytes` at a time."""

    def __init__(
        self,
        outputs: TaskOutputs,
        ordering: Ordering,
        hold_bytes: int | None = None,
        sample_bytes: int | None = None,
    ) -> None:
        self._outputs, self._ordering = outputs, ordering
        self._hold_bytes = hold_bytes or outputs.chunk_bytes
        self._sample_bytes = min(
            outputs.chunk_bytes // SAMPLES_PER_CHUNK, sample_bytes or outputs.chunk_bytes
        )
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
        outputs, name = self._outputs, self._outputs.new_name("arrow")
        table = table.combine_chunks()  # also gives a categorical column one dictionary, as the file needs
        keys, nbytes = table.select(self._ordering.by), table.nbytes
        starts = _batch_starts(table, -(-nbytes * BATCHES_PER_CHUNK // outputs.chunk_bytes))
        (whole,) = table.to_batches()
        batches = [whole[start:end] for start, end in pairwise([*starts.tolist(), len(table)])]
        rows = _HeldRows(batches, _pack_keys(take(keys, starts)))
        # Each run samples at an offset of its own. Otherwise like runs would all sample the same few keys.
        count = min(nbytes // self._sample_bytes + 1, len(table))
        sample = (np.arange(count) + zlib.crc32(name.encode()) / 2**32) * len(table) / count
        sampled = np.concatenate([[0], sample, [len(table) - 1]]).astype(np.int64)
        samples = _pack_keys(take(keys.select(self._ordering.for_cuts.by), sampled))
        if outputs.may_hold(table.get_total_buffer_size()):
            self._runs.append(SortedRun(name, len(table), nbytes, 0, samples, rows))
        else:
            self._runs.append(SortedRun(name, len(table), nbytes, self._write_file(name, rows), samples))

    def _write_file(self, name: str, rows: _HeldRows) -> int:
        schema = rows.batches[0].schema.with_metadata({_FIRST_KEYS: rows.first_keys})
        codec = pa.Codec("zstd", 1) if self._outputs.compresses else None
        options = pa.ipc.IpcWriteOptions(compression=codec, use_threads=False)
        with self._outputs.add(self._outputs.scratch / name).writer() as sink:
            buffered = pa.BufferedOutputStream(sink, _WRITE_BYTES)  # Arrow writes each buffer by itself
            with pa.ipc.new_file(buffered, schema, options=options) as writer:
                for batch in rows.batches:
                    writer.write_batch(batch)
            buffered.detach()
            return int(sink.tell())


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
        if run.held:
            self._batch, schema = run.held.batches.__getitem__, run.held.batches[0].schema
            first_keys = run.held.first_keys
        else:
            source = (scratch / run.name).open(size=run.file_bytes, mapped=True)
            if scratch.is_local:
                with source:
                    source = pa.BufferReader(source.read_buffer())
            reader = pa.ipc.open_file(source, options=pa.ipc.IpcReadOptions(use_threads=False))
            self._batch, schema = reader.get_batch, reader.schema
            first_keys = schema.metadata[_FIRST_KEYS]
        self._ordering, self._conforms = ordering, schema.equals(ordering.schema)
        self.first_keys: Sequence[Key]
        if first_keys.startswith(WHOLE_NUMBERS):
            self.first_keys = _WholeKeys(first_keys, len(ordering.by))
        else:
            self.first_keys = _unpack_keys(first_keys, ordering)
        self.batch_bytes = run.nbytes / len(self.first_keys)

    def batches_in(self, keys: KeyRange) -> range:
        """The numbers of the batches that may hold keys of a range."""
        first = 0 if keys.start is None else max(bisect_left(self.first_keys, keys.start) - 1, 0)
        return range(
            first, len(self.first_keys) if keys.end is None else bisect_left(self.first_keys, keys.end)
        )

    def batch(self, number: int) -> pa.RecordBatch:
        """One batch, with the ordering's schema."""
        batch = self._batch(number)
        if self._conforms:
            return batch
        table = self._ordering.conform(pa.Table.from_batches([batch]), self._ordering.schema)
        return table.combine_chunks().to_batches()[0]
