"""The stage that every build has: rows flow tile by tile from a source into leaves, counts and feeds.

The source is a share of the shuffle or some stored leaves. A feed is the map of another shuffle, so a
margin or an index is made from rows that are in memory anyway.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Protocol

import pyarrow as pa

from hats_core.dataset.finish import Leaf
from hats_core.dataset.leaves import LeafReader
from hats_core.format.skymap import SkyMapPieces
from hats_core.shuffle import Ordering, Outputs, RunWriter, SortedRun, digest
from hats_core.sky.pixels import Pixel, Tiles
from hats_import.builds.job import Job
from hats_import.builds.output import LeafWriter
from hats_import.builds.sky_counts import SkyCounter, counted_pieces


class Source(Protocol):
    """The rows of one task. It is a frozen dataclass, whose fields decide the rows."""

    @property
    def tiles(self) -> Tiles: ...

    def read(self, outputs: Outputs) -> Iterator[tuple[Pixel, pa.Table]]:
        """The rows in chunks, each with its tile. A tile's chunks come together."""


@dataclass(frozen=True)
class Feed:
    """Turns a tile's rows into those of another shuffle."""

    ordering: Ordering

    @property
    def mark_bytes(self) -> int | None:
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
class Sink:
    writer: LeafWriter | None = None
    feeds: tuple[Feed, ...] = ()
    skymap: tuple[int, LeafReader] | None = None  #: the order to count at, and how to place a row


@dataclass(frozen=True)
class Poured:
    leaves: list[Leaf]
    fed: list[list[SortedRun]]  #: for each feed
    skymap: tuple[int, SkyMapPieces] | None

    @property
    def rows(self) -> int:
        return sum(leaf.rows or 0 for leaf in self.leaves)


def pour(job: Job, stage: str, sources: Sequence[Source], sink: Sink) -> Poured:
    """Run one task for each source. The sources are in sky order."""
    settings = digest(sink)
    tasks = {
        digest(settings, source): (
            source,
            replace(sink, feeds=tuple(f.near(source.tiles) for f in sink.feeds)),
        )
        for source in sources
    }
    results = job.run(stage, _pour, tasks)
    leaves = [Leaf(path, Pixel(*pixel), rows) for each in results for path, pixel, rows in each["leaves"]]
    fed = [
        [SortedRun(*run) for each in results for run in each["fed"][number]]
        for number in range(len(sink.feeds))
    ]
    names = [name for each in results for name in each["sky"]]
    skymap = sink.skymap and (sink.skymap[0], counted_pieces(job.workspace.scratch, names, sink.skymap[0]))
    return Poured(leaves, fed, skymap)


def _pour(task: tuple[Source, Sink], outputs: Outputs) -> dict[str, Any]:
    source, sink = task
    hold_bytes = 2 * outputs.chunk_bytes // max(len(sink.feeds), 2)
    runs = [RunWriter(outputs, feed.ordering, hold_bytes, feed.mark_bytes) for feed in sink.feeds]
    counter = SkyCounter(sink.skymap[0] if sink.skymap else 0, outputs)

    def watched(chunks: Iterable[tuple[Pixel, pa.Table]]) -> Iterator[pa.Table]:
        for home, table in chunks:
            if sink.skymap:
                counter.add(sink.skymap[1].keys(table))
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
    return {"leaves": leaves, "fed": [writer.close() for writer in runs], "sky": counter.close()}
