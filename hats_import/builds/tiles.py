"""The reduce of a catalog: each tile's rows are one range of the shuffle's keys."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hats_core.arrays import from_numpy, to_numpy
from hats_core.errors import ArgumentError, CatalogError, DataError
from hats_core.format import layout
from hats_core.shuffle import Ordering, Outputs, Share, SortedRun, key_of, merged, shares
from hats_core.sky.healpix import KEY_COLUMN
from hats_core.sky.partitioning import Partition
from hats_core.sky.pixels import Pixel, Tiles
from hats_import.builds.job import Job
from hats_import.builds.pour import Poured, Sink, pour

MOST_TILES = 2_000_000
PATH_COLUMNS = (layout.ORDER_COLUMN, layout.DIR_COLUMN, layout.PIXEL_COLUMN)
_BYTES_PER_FILE = 1 << 18  # making a file costs about as much as writing this many bytes of rows


@dataclass(frozen=True)
class _MergedTiles:
    share: Share
    tiles: Tiles
    ordering: Ordering
    schema: pa.Schema

    def read(self, outputs: Outputs) -> Iterator[tuple[Pixel, pa.Table]]:
        for table in merged(outputs.scratch, self.share, self.ordering, outputs.chunk_bytes):
            keys = to_numpy(table[KEY_COLUMN])
            starts, ends = keys.searchsorted(self.tiles.starts), keys.searchsorted(self.tiles.ends)
            for number in np.flatnonzero(ends > starts).tolist():
                pixel = self.tiles[number]
                yield pixel, self._as_stored(table[starts[number] : ends[number]], pixel)
            del table, keys

    def _as_stored(self, table: pa.Table, pixel: Pixel) -> pa.Table:
        if table.schema.equals(self.schema):
            return table
        # An older catalog that gains rows repeats each tile's path in columns.
        for name, value in zip(
            PATH_COLUMNS, (pixel.order, pixel.pixel // 10000 * 10000, pixel.pixel), strict=True
        ):
            if name in self.schema.names and name not in table.column_names:
                table = table.append_column(name, from_numpy(np.full(len(table), value)))
        try:
            return table.select(self.schema.names).cast(self.schema)
        except (ValueError, pa.ArrowException) as error:
            raise DataError(
                f"The rows do not fit the catalog's schema ({error}). Correct the input."
            ) from None


def check_tile_count(partition: Partition) -> None:
    if len(partition.tiles) > MOST_TILES:
        raise ArgumentError(
            f"These settings give {len(partition.tiles):,} tiles, and the limit is {MOST_TILES:,}. Raise "
            "--pixel-threshold, or lower the lowest or constant order."
        )


def write_tiles(
    job: Job, runs: Sequence[SortedRun], ordering: Ordering, partition: Partition, sink: Sink
) -> Poured:
    """Merge the runs into the partition's leaves, and check that each got the rows counted for it."""
    assert sink.writer
    runs, tiles = job.narrowed("reduce", list(runs), ordering), partition.tiles
    batches = job.workspace.sizing.batches(partition.nbytes + _BYTES_PER_FILE)
    cuts = [key_of(tiles[batch.start].start) for batch in batches[1:]]
    sources = [
        _MergedTiles(share, tiles.select(batch), ordering, sink.writer.schema)
        for share, batch in zip(shares(runs, ordering, cuts), batches, strict=True)
    ]
    poured = pour(job, "reduce", sources, sink)
    counted = list(zip(tiles, partition.rows.tolist(), strict=True))
    if [(leaf.pixel, leaf.rows) for leaf in poured.leaves] != counted or poured.rows != sum(
        r.rows for r in runs
    ):
        raise CatalogError(
            f"{poured.rows:,} rows were written, but the scratch files should hold {partition.rows.sum():,}. "
            "They may be damaged: run again with --no-resume (resume=False)."
        )
    return poured
