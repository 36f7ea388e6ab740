"""The stage that every build has: rows flow tile by tile from a source into leaves, counts and feeds.

A feed is the map of another shuffle, so a margin or an index is made from rows that are in memory anyway.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Protocol

import numpy as np
import pyarrow as pa

from hats_core.arrays import to_numpy
from hats_core.execution.checkpoints import TaskOutputs
from hats_core.execution.digest import digest
from hats_core.format.skymap import SkyMapPieces
from hats_core.shuffle import Ordering, RunWriter, SortedRun
from hats_core.sky.pixels import Pixel, Tiles
from hats_core.table.finish import Leaf
from hats_core.table.leaves import LeafReader
from hats_core.write.counting import SkyCounter, counted_pieces
from hats_core.write.job import Job
from hats_core.write.output import LeafWriter


class TileSource(Protocol):
    """The rows of one task: sorted runs, stored leaves, or a part of a query.

    A source is a frozen dataclass. Its fields decide its rows and name its task, unless it has a
    `fingerprint` property for that.
    """

    @property
    def tiles(self) -> Tiles: ...

    def read(self, outputs: TaskOutputs) -> Iterator[tuple[Pixel, pa.Table]]:
        """The rows in chunks, each with its tile. A tile's chunks come together."""


@dataclass(frozen=True)
class Feed:
    """Turns a tile's rows into those of another shuffle."""

    ordering: Ordering

    @property
    def sample_bytes(self) -> int | None:
        """How finely its runs must be sampled, if the usual spacing is too coarse."""
        return None

    @property
    def columns(self) -> list[str] | None:
        """The columns that it needs, or None for all."""
        return None

    def near(self, homes: Tiles) -> Feed:
        """The same feed, carrying only what the rows of these tiles need."""
        return self

    def rows(self, table: pa.Table, home: Pixel) -> pa.Table:
        raise NotImplementedError


@dataclass(frozen=True)
class PartialFeed(Feed):
    """A feed that takes the rows of some tiles only."""

    feed: Feed
    homes: Tiles

    @property
    def sample_bytes(self) -> int | None:
        return self.feed.sample_bytes

    def near(self, homes: Tiles) -> PartialFeed:
        own = self.homes.within(homes.ranges)
        return replace(self, feed=self.feed.near(homes), homes=own)

    def rows(self, table: pa.Table, home: Pixel) -> pa.Table:
        return self.feed.rows(table, home) if home in self.homes else table[:0]


@dataclass(frozen=True)
class Sink:
    writer: LeafWriter | None = None
    feeds: tuple[Feed, ...] = ()
    skymap: tuple[int, LeafReader] | None = None  #: the order to count at, and how to place a row
    greatest_of: str | None = None  #: a column whose greatest value is wanted

    def near(self, tiles: Tiles) -> Sink:
        feeds = tuple(feed.near(tiles) for feed in self.feeds)
        return replace(self, writer=self.writer and self.writer.near(tiles), feeds=feeds)


@dataclass(frozen=True)
class Streamed:
    leaves: list[Leaf]
    fed: list[list[SortedRun]]  #: for each feed
    skymap: SkyMapPieces
    greatest: float

    @property
    def rows(self) -> int:
        return sum(leaf.rows or 0 for leaf in self.leaves)


@dataclass(frozen=True)
class TaskResult:
    leaves: list[Leaf]
    fed: list[list[SortedRun]]
    sky_files: list[str]
    greatest: float


def stream_tiles(job: Job, stage: str, sources: Sequence[TileSource], sink: Sink) -> Streamed:
    """Run one task for each source. The sources are in sky order."""
    settings = digest(sink)
    tasks = {digest(settings, source): (source, sink.near(source.tiles)) for source in sources}
    results = job.run(stage, _stream, tasks)
    fed = [[run for each in results for run in each.fed[number]] for number in range(len(sink.feeds))]
    names = [name for each in results for name in each.sky_files]
    skymap = counted_pieces(job.scratch, names, sink.skymap[0] if sink.skymap else 0)
    greatest = max((each.greatest for each in results), default=0.0)
    return Streamed([leaf for each in results for leaf in each.leaves], fed, skymap, greatest)


def _stream(task: tuple[TileSource, Sink], outputs: TaskOutputs) -> TaskResult:
    source, sink = task
    hold_bytes = 2 * outputs.chunk_bytes // max(len(sink.feeds), 2)
    runs = [RunWriter(outputs, feed.ordering, hold_bytes, feed.sample_bytes) for feed in sink.feeds]
    counter = SkyCounter(sink.skymap[0] if sink.skymap else 0, outputs)
    peaks = [0.0]

    def watched(chunks: Iterable[tuple[Pixel, pa.Table]]) -> Iterator[pa.Table]:
        for home, table in chunks:
            if sink.skymap:
                counter.add(sink.skymap[1].keys(table))
            if sink.greatest_of:
                values = to_numpy(table[sink.greatest_of].cast(pa.float64()))
                peaks.append(float(values.max(where=np.isfinite(values), initial=0)))
            for feed, writer in zip(sink.feeds, runs, strict=True):
                writer.add(feed.rows(table, home))
            yield table
        counter.end_tile()

    leaves = []
    for pixel, chunks in groupby((c for c in source.read(outputs) if len(c[1])), key=lambda chunk: chunk[0]):
        if sink.writer:
            leaves.append(sink.writer.write(pixel, watched(chunks), outputs))
        else:
            for _ in watched(chunks):
                pass
    return TaskResult(leaves, [writer.close() for writer in runs], counter.close(), max(peaks))
