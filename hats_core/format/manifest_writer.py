"""Write a manifest, holding little more than one column's statistics in memory."""

from __future__ import annotations

import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from tempfile import SpooledTemporaryFile, gettempdir
from typing import Any, Self

import numpy as np
import pyarrow as pa

from hats_core.arrays import take
from hats_core.format import layout
from hats_core.format.file_record import FileRecord, digest_bytes
from hats_core.format.manifest import Entry, Manifest, Section, decode_section, encode_footer, encode_section
from hats_core.parquet.footer import Footer
from hats_core.parquet.records import ChunkMetadata, Physical
from hats_core.parquet.statistics import BoundRules, RawBlock, Statistics, bound_types, stored_columns
from hats_core.storage import Location
from hats_core.storage.failures import explained

_CHUNKS_AT_ONCE = 1 << 17
_SPOOL_BYTES = 16 << 20
_MOST_TEXT_BYTES = 256  # longer bounds are dropped, not cut short, so that every bound is a value


class _TextRules(BoundRules):
    """Keeps only the bounds that are whole values, and short."""

    def read_chunk(self, chunk: ChunkMetadata) -> RawBlock:
        least, greatest, nulls, empty, nbytes = super().read_chunk(chunk)
        stated = chunk.statistics
        is_cut = stated is not None and False in (stated.is_least_exact, stated.is_greatest_exact)
        if is_cut or not (self._is_value(least) and self._is_value(greatest)):
            least = greatest = None
        return least, greatest, nulls, empty, nbytes

    def _is_value(self, bound: bytes | None) -> bool:
        if bound is None or len(bound) > _MOST_TEXT_BYTES:
            return False
        return self.kind == pa.binary() or bound.decode(errors="ignore").encode() == bound


class _Batch:
    """The row groups of consecutive files whose columns are stored alike.

    A column that they hold as another type than the table's stays unknown.
    """

    def __init__(self, types: dict[str, pa.DataType], footer: Footer | None) -> None:
        self._types, self.chunks = types, 0
        self._group_counts: list[int] = []
        self._has_footer: list[bool] = []
        self._columns: dict[str, tuple[int, BoundRules, list[Any]]] = {}
        self._has_decimals = any(map(pa.types.is_decimal, types.values()))
        self._layout = footer and self._layout_of(footer)
        if footer is None:
            return
        schema = footer.metadata.schema
        columns = list(stored_columns(schema.to_arrow_schema()))
        for number, (name, kind) in enumerate(columns if len(columns) == len(schema) else ()):
            if types.get(name) == kind:
                physical = Physical[schema.column(number).physical_type]
                rules = _TextRules if kind in (pa.string(), pa.binary()) else BoundRules
                self._columns[name] = number, rules(physical, kind, self._layout_of(footer)[1]), []

    def _layout_of(self, footer: Footer) -> tuple[bytes, str]:
        return footer.schema_bytes, footer.metadata.created_by if self._has_decimals else ""

    def takes(self, footer: Footer | None) -> bool:
        return self.chunks < _CHUNKS_AT_ONCE and (footer is None or self._layout_of(footer) == self._layout)

    def add(self, footer: Footer | None) -> None:
        groups = [footer.row_group(n) for n, rows in enumerate(footer.row_counts) if rows] if footer else []
        for group in groups:
            chunks = group.chunks
            for number, rules, fields in self._columns.values():
                fields += rules.read_chunk(chunks[number].metadata)
        self._group_counts.append(len(groups))
        self._has_footer.append(footer is not None)
        self.chunks += max(len(groups), 1) * len(self._types)

    def to_table(self, name: str) -> pa.Table:
        """A row for each file."""
        kind = self._types[name]
        if name in self._columns:
            _, rules, fields = self._columns[name]
            with suppress(OSError):  # a bound of the wrong length
                by_file = rules.decode_joined(fields).merge(np.array(self._group_counts, np.int64))
                by_file.least, by_file.greatest = by_file.least.cast(kind), by_file.greatest.cast(kind)
                return by_file.where(np.array(self._has_footer, bool)).to_table()
        return Statistics.unknown(len(self._group_counts), kind).to_table()


class ManifestWriter:
    """Takes a table's files in sky order. Those that an `old` manifest lists need no footer."""

    def __init__(self, schema: pa.Schema, old: Manifest | None = None) -> None:
        self._schema, self._old = schema, old
        self._types = bound_types(schema)
        self._entries: list[Entry] = []
        #: Each file's row among the old manifest's statistics followed by the new ones.
        self._sources: list[int] = []
        self._next_source = len(old) if old else 0
        self._batch = _Batch(self._types, None)
        self._spool = SpooledTemporaryFile(_SPOOL_BYTES)  # noqa: SIM115
        self._spooled: dict[str, list[tuple[int, int]]] = defaultdict(list)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._spool.close()

    def add(self, entry: Entry, footer: Footer | None) -> None:
        """A new file. Without a footer, which must be sound, its statistics are unknown."""
        self._entries.append(entry)
        self._sources.append(self._next_source)
        self._next_source += 1
        if not self._batch.takes(footer):
            self._spool_batch()
            self._batch = _Batch(self._types, footer)
        self._batch.add(footer)

    def keep(self, entry: Entry) -> None:
        """A file that the old manifest lists at the same path."""
        assert self._old is not None
        self._entries.append(entry)
        self._sources.append(self._old.by_path[entry.path])

    def _spool_batch(self) -> None:
        with explained(gettempdir()):
            for name in self._types if self._batch.chunks else ():
                start, data = self._spool.tell(), encode_section(self._batch.to_table(name))
                self._spooled[name].append((start, self._spool.write(data)))

    def _old_tables(self) -> Iterator[pa.Table]:
        """The old statistics of each column in turn, fetched several at a time."""
        old, types = self._old, self._types
        names, count = list(types), len(old) if old else 0
        step = max(8 * _CHUNKS_AT_ONCE // max(count, 1), 1)
        for first in range(0, len(names), step):
            batch = names[first : first + step]
            found = old.read_statistics(n for n in batch if old.types.get(n) == types[n]) if old else {}
            for name in batch:
                yield (found[name] if name in found else Statistics.unknown(count, types[name])).to_table()

    def _new_tables(self, name: str) -> Iterator[pa.Table]:
        for start, length in self._spooled[name]:
            self._spool.seek(start)
            yield decode_section(self._spool.read(length))
        yield self._batch.to_table(name)

    def write(self, root: Location) -> FileRecord:
        """Write the manifest, named by its digest, among the versions at `root`."""
        sources, sections = np.array(self._sources, np.int64), {}
        with SpooledTemporaryFile(_SPOOL_BYTES) as file, explained(gettempdir()):
            for name, old in zip(self._types, self._old_tables(), strict=True):
                data = encode_section(take(pa.concat_tables([old, *self._new_tables(name)]), sources))
                sections[name] = Section(file.tell(), file.tell() + len(data), digest_bytes(data))
                file.write(data)
            footer = encode_footer(self._entries, self._schema, sections)
            file.write(footer)
            record = FileRecord(file.tell(), len(footer), digest_bytes(footer))
            file.seek(0)
            with (root / layout.manifest_path(record.digest)).writer() as sink:
                shutil.copyfileobj(file, sink)
        return record
