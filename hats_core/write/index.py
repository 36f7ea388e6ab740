"""Indexes: rows keyed by value, then by place, and cut into files at sampled keys."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from hats_core.arrays import take
from hats_core.errors import ArgumentError
from hats_core.execution.checkpoints import TaskOutputs
from hats_core.execution.digest import digest
from hats_core.format import layout
from hats_core.format.properties import Properties, words
from hats_core.parquet.voparquet import for_storage
from hats_core.parquet.writer import CHUNK_BUDGET, LEAST_GROUP_ROWS, ParquetOptions, write_parquet
from hats_core.shuffle import (
    Key,
    Ordering,
    Share,
    SortedRun,
    even_cuts,
    merged,
    shares,
    table_from_bytes,
    table_to_bytes,
)
from hats_core.storage import Location
from hats_core.table.finish import Leaf
from hats_core.table.index import IndexPart, parts_table
from hats_core.write.index_rows import KEEPS_DUPLICATES, IndexFeed, extra_columns
from hats_core.write.member import Primary
from hats_core.write.output import TableChange, TableOutput
from hats_core.write.spec import IndexLayout


class EntrySource(Protocol):
    def read_entries(self, outputs: TaskOutputs) -> Iterator[pa.Table]:
        """The entries of one part, in order."""


@dataclass(frozen=True)
class _MergedEntries:
    share: Share
    ordering: Ordering

    def read_entries(self, outputs: TaskOutputs) -> Iterator[pa.Table]:
        return merged(outputs.scratch, self.share, self.ordering, outputs.chunk_bytes)


@dataclass(frozen=True)
class PartFile:
    path: str
    rows: int
    bounds: bytes  #: a table of the least and the greatest value

    @classmethod
    def of(cls, part: IndexPart, feed: IndexFeed) -> PartFile:
        return cls(part.path, part.rows, table_to_bytes(cls.bounds_table(part, feed)))

    @staticmethod
    def bounds_table(part: IndexPart, feed: IndexFeed) -> pa.Table:
        assert part.bounds is not None
        column = feed.stored_schema.field(feed.spec.column)
        return pa.Table.from_arrays([part.bounds.cast(column.type)], [column.name])


@dataclass(frozen=True)
class _Part:
    source: EntrySource
    folder: Location
    path: str
    schema: pa.Schema
    parquet: ParquetOptions


def _write_part(task: _Part, outputs: TaskOutputs) -> PartFile | None:
    """A part with no entries is not written."""
    ends: list[pa.Table] = []

    def read() -> Iterator[pa.Table]:
        for table in filter(len, task.source.read_entries(outputs)):
            ends.append(take(table.select(task.parquet.sorted_by), np.array([0, len(table) - 1])))
            yield table.select(task.schema.names)

    tables = read()
    if not (first := list(islice(tables, 1))):
        return None
    rows = write_parquet(
        outputs.add(task.folder / task.path), task.schema, chain(first, tables), task.parquet
    )
    return PartFile(task.path, rows, table_to_bytes(pa.concat_tables([ends[0][:1], ends[-1][1:]])))


@dataclass(frozen=True)
class IndexBuild:
    output: TableOutput
    spec: IndexLayout
    primary_reference: str
    with_positions: bool = False
    hints: Sequence[Any] = ()

    def feed(self, primary: Primary) -> IndexFeed:
        spec, reader = self.spec, primary.reader
        if self.with_positions and not reader.position_columns:
            raise ArgumentError("The catalog has no position columns. Leave out include_radec.")
        wanted = [*spec.extras, *(reader.position_columns or () if self.with_positions else ())]
        feed = IndexFeed.of(reader, replace(spec, extras=extra_columns(wanted, spec.column, spec.with_key)))
        self._hint_keys(feed)
        self.output.leaf_writer(feed.stored_schema, [spec.column], 0)
        return feed

    def _hint_keys(self, feed: IndexFeed) -> list[Key]:
        if not len(self.hints):
            return []
        column = feed.stored_schema.field(self.spec.column)
        try:
            values = pa.table({column.name: pa.array(self.hints).cast(column.type)})
        except (pa.ArrowException, OverflowError):
            raise ArgumentError(f"division_hints must be values of {column.name}, a {column.type}.") from None
        return sorted(feed.value_ordering.keys(values))

    def write(self, primary: Primary, runs: list[SortedRun], removed: Sequence[str] = ()) -> TableChange:
        feed = self.feed(primary)
        parts = self.write_runs(feed, feed.ordering, runs, sum(run.rows for run in runs))
        return self.finish(primary, parts, removed=removed)

    def write_runs(
        self,
        feed: IndexFeed,
        ordering: Ordering,
        runs: list[SortedRun],
        total_rows: int,
        first_number: int = 0,
    ) -> list[PartFile]:
        """Merge runs into parts that follow one another."""
        stage = f"index {self.output.destination.final.name}"
        runs = self.output.job.reduce_fan_in(stage, runs, ordering)
        cuts = even_cuts(runs, ordering, self._part_bytes, hints=self._hint_keys(feed))
        sources = {
            layout.index_part_path(number): _MergedEntries(share, ordering)
            for number, share in enumerate(shares(runs, ordering, cuts) if runs else (), first_number)
        }
        return self.write_files(stage, feed, sources, total_rows)

    def write_files(
        self, stage: str, feed: IndexFeed, sources: Mapping[str, EntrySource], total_rows: int
    ) -> list[PartFile]:
        """Write each source as the part at its path, for an index of about so many rows."""
        output, schema = self.output, for_storage(feed.stored_schema)
        parquet = output.leaf_writer(schema, [self.spec.column], total_rows).parquet
        if output.spec.encoding.group_rows is None:  # other readers read a whole row group for a look-up
            parquet = replace(
                parquet, group_rows=max(LEAST_GROUP_ROWS, total_rows * len(schema) // CHUNK_BUDGET)
            )
        parts = [
            _Part(source, output.destination.folder, path, schema, parquet)
            for path, source in sources.items()
        ]
        return list(filter(None, output.job.run(stage, _write_part, {digest(part): part for part in parts})))

    def finish(
        self,
        primary: Primary,
        written: Sequence[PartFile],
        kept: Sequence[PartFile] = (),
        removed: Sequence[str] = (),
    ) -> TableChange:
        feed = self.feed(primary)
        schema = for_storage(feed.stored_schema)
        self._write_part_list(
            schema, sorted([*kept, *written], key=lambda part: layout.index_part_number(part.path))
        )
        new, old = ([Leaf(part.path, None, part.rows) for part in parts] for parts in (written, kept))
        return self.output.finish(
            self._properties(primary, feed.spec), schema, new, kept=old, removed=removed
        )

    def _part_bytes(self, remaining: float) -> float:
        return min(self.output.job.sizing.task_bytes(remaining), self.spec.part_bytes)

    def _write_part_list(self, schema: pa.Schema, parts: Sequence[PartFile]) -> None:
        none = pa.table({self.spec.column: pa.nulls(0, schema.field(self.spec.column).type)})
        bounds = pa.concat_tables([none, *(table_from_bytes(part.bounds) for part in parts)])
        least, greatest = (take(bounds, np.arange(first, len(bounds), 2)).column(0) for first in (0, 1))
        table = parts_table([part.path for part in parts], [part.rows for part in parts], least, greatest)
        write_parquet(self.output.destination.add(layout.INDEX_PARTS), table.schema, [table])

    def _properties(self, primary: Primary, spec: IndexLayout) -> Properties:
        own = Properties({**self.output.spec.properties, KEEPS_DUPLICATES: None if spec.distinct else True})
        return primary.inherited(own).replace(
            product_type="index",
            primary_table=self.primary_reference,
            index_column=spec.column,
            index_extra_columns=[name for name in spec.extras if words(name) == (name,)],
            default_columns=None,
            survey_id_columns=None,
        )
