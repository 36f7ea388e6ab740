"""Bring an index up to date.

New entries become a layer: parts whose values overlap those of the older parts. A layer is merged with the
one before it once that is no more than twice as large, so there are few. A part that loses entries is
filtered.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import pyarrow as pa

from hats_core.arrays import from_numpy
from hats_core.execution.checkpoints import TaskOutputs
from hats_core.format import layout
from hats_core.shuffle import Key, KeyRange, Ordering, RunReader, SortedRun
from hats_core.sky.healpix import KEY_ORDER
from hats_core.sky.pixels import Pixel, Tiles
from hats_core.table.index import IndexPart, index_parts
from hats_core.write.index import IndexBuild, PartFile
from hats_core.write.index_rows import TILE_START, IndexFeed, place_entries, stored_layout
from hats_core.write.member import Primary
from hats_core.write.output import TableChange
from hats_core.write.rewrite.edits import TileChanges, without
from hats_core.write.rewrite.index_diff import NEW, OLD, RemovedEntries, SideFeed, compare_entries
from hats_core.write.rewrite.schema_change import SchemaChange
from hats_core.write.rewrite.target import TableRewrite
from hats_core.write.stored import StoredLeaves, feed_from_leaves, files_of, leaf_sources
from hats_core.write.stream import Feed, PartialFeed, Sink, stream_tiles

_NOWHERE = Pixel(KEY_ORDER, 0)
_MOST_STALE_SHARE = 1 / 3  # of the tiles; beyond it, one pass over the index costs less than the comparison
_LAYER_RATIO = 2
_LEAST_PART_ROWS = 1 << 17  # a smaller part counts as a layer, so that rising ids do not pile up small files


@dataclass(frozen=True)
class _OldEntries:
    """Parts of an index, as rows of its shuffle, without the entries that go."""

    parts: StoredLeaves
    feed: IndexFeed
    removed: RemovedEntries | Tiles

    @property
    def tiles(self) -> Tiles:
        return Tiles.of([_NOWHERE])

    def read(self, outputs: TaskOutputs) -> Iterator[tuple[Pixel, pa.Table]]:
        return ((_NOWHERE, table) for table in self.read_entries(outputs))

    def read_entries(self, outputs: TaskOutputs) -> Iterator[pa.Table]:
        tables = (self._conform(table) for _, table in self.parts.read(outputs))
        if isinstance(removed := self.removed, RemovedEntries):
            return removed.drop_from(tables, outputs)
        return (table.filter(from_numpy(removed.locate(place_entries(table)) < 0)) for table in tables)

    def _conform(self, table: pa.Table) -> pa.Table:
        schema = self.feed.ordering.schema
        if TILE_START in schema.names:
            table = table.append_column(TILE_START, from_numpy(place_entries(table)))
        return self.feed.findable(table.select(schema.names).cast(schema))


@dataclass(frozen=True)
class _SameRows(Feed):
    def rows(self, table: pa.Table, home: Pixel) -> pa.Table:
        return table


@dataclass(frozen=True)
class IndexRewrite:
    table: TableRewrite
    changes: TileChanges
    compacts: bool
    schema_change: SchemaChange | None

    @cached_property
    def _is_built_anew(self) -> bool:
        """Whether it is outdated, or one of its columns changes its name or type, or goes."""
        old, change = stored_layout(self.table.stored), self.schema_change
        is_altered = change is not None and not all(map(change.leaves_alone, (old.column, *old.extras)))
        return is_altered or self.table.is_outdated

    @cached_property
    def _build(self) -> IndexBuild:
        old, change = self.table.stored, self.schema_change
        spec = stored_layout(old)
        if change:
            (column,) = change.follow_all([spec.column])
            spec = replace(spec, column=column, extras=change.follow_all(spec.extras))
        return IndexBuild(self.table.output, spec, old.properties.primary_table)

    @cached_property
    def _parts(self) -> list[IndexPart]:
        return index_parts(self.table.stored)

    @cached_property
    def _current(self) -> Tiles:
        """The rewritten tiles whose entries stay as they are."""
        paths = (self._build.spec.column, *self._build.spec.extras)
        is_patched = any(
            f"{path}.".startswith(f"{name}.") for path in paths for name in self.changes.patched_columns
        )
        return Tiles.of([]) if is_patched or self._is_built_anew else self.changes.only_patched

    @cached_property
    def _stale(self) -> Tiles:
        return without(self.changes.rewritten, self._current)

    def _gains_layer(self, feed: IndexFeed) -> bool:
        """Whether its parts are ours, and so sorted and bounded, and most of them can stay."""
        is_ours = self._is_bounded and self.table.stored.schema.equals(feed.stored_schema)
        return (
            is_ours
            and not (self.compacts or self._is_built_anew)
            and len(self._stale) <= _MOST_STALE_SHARE * len(self.changes.before.tiles)
        )

    def feed(self, primary: Primary) -> PartialFeed:
        entries = self._build.feed(primary)
        feed = SideFeed.of(entries, NEW) if self._gains_layer(entries) else entries
        return PartialFeed(feed.ordering, feed, without(self.changes.partition.tiles, self._current))

    def write(self, primary: Primary, runs: list[SortedRun]) -> TableChange:
        feed = self._build.feed(primary)
        if self._is_built_anew:
            stage, changes = f"entries {self.table.stored.location.name}", self.changes
            (kept,) = feed_from_leaves(self.table.job, stage, changes.before, [feed], changes.kept)
            return self._build.write(primary, [*kept, *runs], self._removed(self._parts))
        bounds = [self._bounds(feed, part) for part in self._parts] if self._is_bounded else []
        if not runs and not len(self._stale) and not (self.compacts and _overlap(bounds)):
            return self.table.unchanged
        if self._gains_layer(feed):
            return self._add_layer(primary, feed, runs, bounds)
        carried = self._shuffle(feed, feed.ordering, self._parts, self._stale)
        return self._build.write(primary, [*carried, *runs], self._removed(self._parts))

    @cached_property
    def _is_bounded(self) -> bool:
        is_listed = self.table.output.destination.has(layout.INDEX_PARTS)
        return is_listed and all(part.bounds is not None and part.least is not None for part in self._parts)

    def _add_layer(
        self, primary: Primary, feed: IndexFeed, runs: list[SortedRun], bounds: list[tuple[Key, Key]]
    ) -> TableChange:
        job, before, name = self.table.job, self.changes.before, self.table.stored.location.name
        divided = Tiles.of(pixel for pixel, files in files_of(before, self._stale) if len(files) > 1)
        old_feed = SideFeed.of(IndexFeed.of(before.reader, feed.spec), OLD, divided)
        (old_runs,) = feed_from_leaves(job, f"entries {name}", before, [old_feed], self._stale)
        changes = compare_entries(job, f"compare {name}", old_feed, [*old_runs, *runs])
        if not changes.added and not changes.removed:
            return self.table.unchanged

        removed = RemovedEntries(feed.group_ordering, changes.removed, self._stale)
        count = _count_kept(self._parts, bounds, sum(run.rows for run in changes.added))
        # Entries that repeat are dropped only when all parts are merged. `hats verify` relies on that.
        ordering = replace(feed.ordering, distinct=feed.ordering.distinct and not count)
        carried = self._shuffle(feed, ordering, self._parts[count:], removed)
        with job.timed(f"compare {name}"):
            reader = RunReader(job.scratch, removed.runs, removed.ordering)
            shrinks = [_holds_any(reader, feed.value_ordering, *pair) for pair in bounds[:count]]
        older = list(zip(self._parts, shrinks, strict=False))
        filtered = {part.path: self._read_parts(feed, [part], removed)[0] for part, does in older if does}
        rows = sum(part.rows for part in self._parts) + sum(run.rows for run in changes.added)
        first = max((layout.index_part_number(part.path) + 1 for part, _ in older), default=0)
        written = [
            *self._build.write_files(f"filter {name}", feed, filtered, rows),
            *self._build.write_runs(feed, ordering, [*carried, *changes.added], rows, first),
        ]
        kept = [PartFile.of(part, feed) for part, does in older if not does]
        gone = [part for part in self._parts if part.path not in {each.path for each in kept}]
        return self._build.finish(primary, written, kept, self._removed(gone))

    def _read_parts(
        self, feed: IndexFeed, parts: Sequence[IndexPart], removed: RemovedEntries | Tiles
    ) -> list[_OldEntries]:
        """One source for each part, so that the rows of a source are sorted."""
        old = self.table.stored
        sources = (
            leaf_sources(self.table.job, old.reader, [(_NOWHERE, [old.file(part.path)])]) for part in parts
        )
        return [_OldEntries(source, feed, removed) for (source,) in sources]

    def _shuffle(
        self, feed: IndexFeed, ordering: Ordering, parts: Sequence[IndexPart], removed: RemovedEntries | Tiles
    ) -> list[SortedRun]:
        stage, sink = f"old {self.table.stored.location.name}", Sink(feeds=(_SameRows(ordering),))
        return stream_tiles(self.table.job, stage, self._read_parts(feed, parts, removed), sink).fed[0]

    @staticmethod
    def _bounds(feed: IndexFeed, part: IndexPart) -> tuple[Key, Key]:
        least, greatest = feed.value_ordering.keys(PartFile.bounds_table(part, feed))
        return least, greatest

    @staticmethod
    def _removed(parts: Sequence[IndexPart]) -> list[str]:
        return [layout.METADATA, *(part.path for part in parts)]


def _overlap(bounds: Sequence[tuple[Key, Key]]) -> bool:
    return any(later[0] < earlier[1] for earlier, later in pairwise(bounds))


def _count_kept(parts: Sequence[IndexPart], bounds: Sequence[tuple[Key, Key]], new_rows: int) -> int:
    """How many of the parts, oldest first, stay out of the merge that makes the new layer."""
    count, layer_rows = len(parts), 0
    for number in reversed(range(len(parts))):
        layer_rows += parts[number].rows
        if layer_rows > _LAYER_RATIO * new_rows:
            break
        if not number or parts[number].rows < _LEAST_PART_ROWS or _overlap(bounds[number - 1 : number + 1]):
            count, new_rows, layer_rows = number, new_rows + layer_rows, 0
    return count


def _holds_any(reader: RunReader, by_value: Ordering, least: Key, greatest: Key) -> bool:
    """Whether the runs have a key whose value lies between these two, or is one of them."""
    following = next(reader.read(KeyRange(least), 1), None)
    return following is not None and by_value.keys(following[:1])[0] <= greatest
