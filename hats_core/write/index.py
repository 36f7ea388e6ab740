"""Indexes: rows keyed by value, then by place, and cut into files at sampled keys."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from hats_core.arrays import empty_table, take
from hats_core.dataset.finish import Leaf
from hats_core.dataset.index import parts_table
from hats_core.errors import ArgumentError
from hats_core.execution.checkpoints import TaskOutputs
from hats_core.execution.digest import digest
from hats_core.format import layout
from hats_core.format.parquet_writer import CHUNK_BUDGET, ParquetOptions, write_parquet
from hats_core.format.properties import Properties, words
from hats_core.format.voparquet import for_storage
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
from hats_core.write.index_rows import KEEPS_DUPLICATES, IndexFeed, extra_columns
from hats_core.write.member import Primary
from hats_core.write.output import TableChange, TableOutput
from hats_core.write.spec import IndexLayout

_LEAST_GROUP_ROWS = 1 << 15


@dataclass(frozen=True)
class _Part:
    share: Share
    ordering: Ordering
    file: Location
    schema: pa.Schema
    parquet: ParquetOptions


def _write_part(task: _Part, outputs: TaskOutputs) -> tuple[int, bytes]:
    """Returns the rows, and the least and the greatest value."""
    ends: list[pa.Table] = []

    def tables() -> Iterator[pa.Table]:
        for table in merged(outputs.scratch, task.share, task.ordering, outputs.chunk_bytes):
            ends.append(take(table.select(task.ordering.by[:1]), np.array([0, len(table) - 1])))
            yield table.select(task.schema.names)

    rows = write_parquet(outputs.add(task.file), task.schema, tables(), task.parquet)
    return rows, table_to_bytes(pa.concat_tables([ends[0][:1], ends[-1][1:]]))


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
        return sorted(replace(feed.ordering, by=(column.name,)).keys(values))

    def write(self, primary: Primary, runs: list[SortedRun], removed: Sequence[str] = ()) -> TableChange:
        output, feed = self.output, self.feed(primary)
        job, stage = output.job, f"index {output.destination.final.name}"
        ordering, schema, rows = feed.ordering, for_storage(feed.stored_schema), sum(run.rows for run in runs)
        parquet = output.leaf_writer(schema, [self.spec.column], rows).parquet
        if output.spec.encoding.group_rows is None:  # a look-up reads one row group
            parquet = replace(parquet, group_rows=max(_LEAST_GROUP_ROWS, rows * len(schema) // CHUNK_BUDGET))
        runs = job.reduce_fan_in(stage, runs, ordering)
        cuts = even_cuts(runs, ordering, self._part_bytes, hints=self._hint_keys(feed))
        paths = [layout.index_part_path(number) for number in range(len(cuts) + 1 if runs else 0)]
        parts = [
            _Part(share, ordering, output.destination.folder / path, schema, parquet)
            for path, share in zip(paths, shares(runs, ordering, cuts), strict=False)
        ]
        results = job.run(stage, _write_part, {digest(part): part for part in parts})
        self._write_part_list(schema, paths, results)
        leaves = [Leaf(path, None, count) for path, (count, _) in zip(paths, results, strict=True)]
        return output.finish(self._properties(primary, feed.spec), schema, leaves, removed=removed)

    def _part_bytes(self, remaining: float) -> float:
        return min(self.output.job.sizing.task_bytes(remaining), self.spec.part_bytes)

    def _write_part_list(self, schema: pa.Schema, paths: list[str], results: list[tuple[int, bytes]]) -> None:
        none = empty_table(schema).select([self.spec.column]).replace_schema_metadata()
        bounds = pa.concat_tables([none, *(table_from_bytes(text) for _, text in results)])
        least, greatest = (take(bounds, np.arange(first, len(bounds), 2)).column(0) for first in (0, 1))
        table = parts_table(paths, [count for count, _ in results], least, greatest)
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
