"""The shuffle by position: each tile's rows are one range of its keys."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from hats_core.arrays import Ints, from_numpy, to_numpy
from hats_core.errors import ArgumentError, CatalogError, DataError, require_columns
from hats_core.execution.checkpoints import TaskOutputs
from hats_core.format import layout
from hats_core.shuffle import Ordering, Share, SortedRun, even_cuts, is_sortable, key_of, merged, shares
from hats_core.sky.healpix import KEY_COLUMN
from hats_core.sky.partitioning import WHOLE_SKY, Histogram, Partition, Tiling, choose_tiles
from hats_core.sky.pixels import Pixel, Tiles
from hats_core.table.leaves import LeafReader
from hats_core.write.counting import COARSE_ORDER, run_counter
from hats_core.write.job import Job
from hats_core.write.patches import Patch, PatchShare
from hats_core.write.stream import Feed, Sink, TileSource, stream_tiles

MOST_TILES = 2_000_000
PATH_COLUMNS = (layout.ORDER_COLUMN, layout.DIR_COLUMN, layout.PIXEL_COLUMN)
_BASE_TILES = Tiles.of((0, pixel) for pixel in range(12))
_BYTES_PER_FILE = 1 << 18  # making a file costs about as much as writing this many bytes of rows


def path_values(pixel: Pixel) -> dict[str, int]:
    """What the path of a tile's leaf says, which older catalogs repeat in columns."""
    return dict(zip(PATH_COLUMNS, (pixel.order, pixel.pixel // 10000 * 10000, pixel.pixel), strict=True))


def position_ordering(schema: pa.Schema, sort_columns: Sequence[str] = ()) -> Ordering:
    require_columns(sort_columns, schema.names, "the input, yet rows are to be sorted by it")
    for name in sort_columns:
        if not is_sortable(kind := schema.field(name).type):
            raise ArgumentError(
                f"Rows cannot be sorted by {name}, which is of type {kind}. Choose a plain column."
            )
    return Ordering(schema, tuple(dict.fromkeys([KEY_COLUMN, *sort_columns])), cut_columns=1)


def key_columns(reader: LeafReader) -> list[str]:
    """The fewest columns that give the rows' `_healpix_29`."""
    return [KEY_COLUMN] if KEY_COLUMN in reader.schema.names else reader.place_columns


def place_rows(reader: LeafReader, table: pa.Table, home: Pixel) -> pa.Array:
    """The `_healpix_29` of rows that lie in a tile."""
    keys = reader.keys(table)
    if (
        KEY_COLUMN in table.column_names
        and len(keys)
        and not home.start <= keys.min() <= keys.max() < home.end
    ):
        raise CatalogError(f"The tile {home} holds rows from outside it. Run `hats verify`.")
    # A key computed now may fall just outside: libraries differ on points exactly on an edge.
    return from_numpy(np.clip(keys, home.start, home.end - 1))


@dataclass(frozen=True)
class PositionFeed(Feed):
    """Rows that lie in tiles already, as rows of the shuffle. Its schema has `_healpix_29` first."""

    reader: LeafReader

    def rows(self, table: pa.Table, home: Pixel) -> pa.Table:
        keys = place_rows(self.reader, table, home)
        schema = self.ordering.schema
        return pa.Table.from_arrays([keys, *table.select(schema.names[1:]).columns], schema=schema)


@dataclass(frozen=True)
class _MergedTiles:
    share: Share
    tiles: Tiles
    rows: Ints | None  #: as counted, for each tile
    ordering: Ordering
    schema: pa.Schema
    patches: tuple[PatchShare, ...] = ()

    def read(self, outputs: TaskOutputs) -> Iterator[tuple[Pixel, pa.Table]]:
        found, window_bytes = (
            np.zeros(len(self.tiles), np.int64),
            outputs.chunk_bytes // (len(self.patches) + 1),
        )
        tables = merged(outputs.scratch, self.share, self.ordering, window_bytes)
        for patch in self.patches:
            tables = patch.apply(tables, outputs.scratch, window_bytes)
        for table in tables:
            keys = to_numpy(table[KEY_COLUMN])
            starts, ends = keys.searchsorted(self.tiles.starts), keys.searchsorted(self.tiles.ends)
            found += ends - starts
            for number in np.flatnonzero(ends > starts).tolist():
                pixel = self.tiles[number]
                yield pixel, self._as_stored(table[starts[number] : ends[number]], pixel)
            del table, keys
        if self.rows is not None:
            _check_rows(found, self.rows)

    def _as_stored(self, table: pa.Table, pixel: Pixel) -> pa.Table:
        if table.schema.equals(self.schema):
            return table
        # An older catalog that gains rows repeats each tile's path in columns.
        for name, value in path_values(pixel).items():
            if name in self.schema.names and name not in table.column_names:
                table = table.append_column(name, from_numpy(np.full(len(table), value)))
        try:
            return table.select(self.schema.names).cast(self.schema)
        except (ValueError, pa.ArrowException) as error:
            raise DataError(
                f"The rows do not fit the catalog's schema ({error}). Correct the input."
            ) from None


def _check_rows(found: Ints | int, counted: Ints | int) -> None:
    if not np.array_equal(found, counted):
        raise CatalogError(
            f"The scratch files give {np.sum(found):,} rows where {np.sum(counted):,} were counted. "
            "They may be damaged: run again with --no-resume (resume=False)."
        )


def choose_partition(
    job: Job,
    runs: Sequence[SortedRun],
    ordering: Ordering,
    tiling: Tiling,
    coarse: Histogram | None = None,
    patches: Sequence[Patch] = (),
) -> Partition:
    """The tiles for the rows of these runs, once patched. `coarse` spares one reading of their keys."""
    count_rows, *count_patches = (
        run_counter(job, each, by, tiling.counts_bytes)
        for each, by in [(runs, ordering), *((patch.runs, patch.ordering) for patch in patches)]
    )

    def count(ranges: Ints, order: int) -> Histogram:
        sizes = (count_patch(ranges, order) for count_patch in count_patches)
        return Histogram.total([count_rows(ranges, order), *(replace(s, rows=0 * s.rows) for s in sizes)])

    with job.timed("tiles"):
        if coarse is None or tiling.counts_bytes or patches:
            coarse = count(WHOLE_SKY, COARSE_ORDER)
        partition = choose_tiles(coarse, count, tiling)
    if len(partition.tiles) > MOST_TILES:
        raise ArgumentError(
            f"These settings give {len(partition.tiles):,} tiles, and the limit is {MOST_TILES:,}. Raise "
            "--pixel-threshold, or lower the lowest or constant order."
        )
    return partition


def merged_tiles(
    job: Job,
    runs: Sequence[SortedRun],
    ordering: Ordering,
    partition: Partition,
    schema: pa.Schema,
    patches: Sequence[Patch] = (),
) -> list[TileSource]:
    """Sources that merge the runs into the partition's tiles, and patch them, as rows of this schema."""
    _check_rows(sum(run.rows for run in runs), int(partition.rows.sum()))
    tiles, batches = partition.tiles, job.sizing.batches(partition.nbytes + _BYTES_PER_FILE)
    cuts = [key_of(tiles[batch.start].start) for batch in batches[1:]]
    divided = zip(batches, shares(runs, ordering, cuts), *(p.divide(cuts) for p in patches), strict=False)
    return [
        _MergedTiles(share, tiles.select(batch), partition.rows[batch], ordering, schema, tuple(own))
        for batch, share, *own in divided
    ]


def feed_from_runs(
    job: Job,
    stage: str,
    runs: Sequence[SortedRun],
    ordering: Ordering,
    feeds: Sequence[Feed],
    patches: Sequence[Patch] = (),
    tiles: Tiles = _BASE_TILES,
) -> list[list[SortedRun]]:
    """The runs of each feed, from those rows of the shuffle by position that lie in these tiles."""
    sources, cuts = [], even_cuts(runs, ordering, job.sizing.task_bytes)
    for share, *own_patches in zip(
        shares(runs, ordering, cuts), *(p.divide(cuts) for p in patches), strict=True
    ):
        start, end = (
            key[0][1] if key else bound for key, bound in zip(share.keys, WHOLE_SKY[0], strict=True)
        )
        if share.runs and len(own := tiles.within(np.array([[start, end]]))):
            sources.append(_MergedTiles(share, own, None, ordering, ordering.schema, tuple(own_patches)))
    return stream_tiles(job, stage, sources, Sink(feeds=tuple(feeds))).fed
