"""Choose tiles for a synthetic histogram of 10 billion rows, then finish that catalog. Prints JSON.

Every leaf is a link to one real file of the mean size, so the footers that are read are true ones.
"""

import json
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

sys.path.insert(0, str(Path(__file__).parents[2]))

from benchmarks.workloads import positions, survey_file
from hats_core.arrays import Ints, sum_by_key
from hats_core.format.layout import leaf_path
from hats_core.format.properties import Properties
from hats_core.format.skymap import SkyMap
from hats_core.parquet.writer import ParquetOptions, group_rows_for, write_parquet
from hats_core.sky.healpix import KEY_COLUMN, cell_count, radec_to_cells
from hats_core.sky.partitioning import WHOLE_SKY, Histogram, Tiling, choose_tiles
from hats_core.storage import Location
from hats_core.table.finish import Draft, Extras, Leaf, finish_table
from hats_core.versions.record import VersionStep
from hats_core.versions.transaction import open_transaction

ROWS, THRESHOLD, COARSE, FINE, ROW_BYTES = 10**10, 200_000, 6, 10, 66

sample = radec_to_cells(*positions(np.random.default_rng(0), 2_000_000), COARSE)
density = np.bincount(sample, minlength=cell_count(COARSE)) + 1
coarse_rows = (density * (ROWS / density.sum())).astype(np.int64)


def count(ranges: Ints, order: int) -> Histogram:
    """Each coarse cell's rows, spread evenly over its children."""
    coarse = Histogram(COARSE, np.arange(len(coarse_rows)), coarse_rows, coarse_rows)
    coarse, children = coarse.select(coarse.touching(ranges)), 4 ** (order - COARSE)
    cells = np.add.outer(coarse.cells * children, np.arange(children)).ravel()
    rows = np.repeat(coarse.rows // children, children)
    fine = Histogram(order, cells, rows, rows * ROW_BYTES)
    return fine.select(fine.touching(ranges))


def sky_map() -> Iterator[SkyMap]:
    for ranges in count(WHOLE_SKY, COARSE).at(1).ranges:
        piece = count(ranges[None], FINE)
        yield SkyMap(FINE, *sum_by_key(piece.cells, piece.rows))


began = time.perf_counter()
tiles = choose_tiles(count(WHOLE_SKY, COARSE), count, Tiling(threshold=THRESHOLD)).tiles
steps = [("choosing tiles", time.perf_counter() - began, f"{len(tiles):,} tiles")]

folder = Path(sys.argv[1])
shutil.rmtree(folder, ignore_errors=True)
table = survey_file(ROWS // len(tiles), 0, 0)
table = table.add_column(0, KEY_COLUMN, pa.array(radec_to_cells(table["ra"], table["dec"])))
options = ParquetOptions(group_rows=group_rows_for(ROWS, table.schema))
write_parquet(Location.of(folder / "leaf.parquet"), table.schema, [table], options)
leaves = [Leaf(leaf_path(pixel, ".parquet", None), pixel, len(table)) for pixel in tiles]
for leaf in leaves:
    (folder / "sky" / leaf.path).parent.mkdir(parents=True, exist_ok=True)
    (folder / "sky" / leaf.path).symlink_to(folder / "leaf.parquet")

began = time.perf_counter()
with open_transaction(Location.of(folder / "sky")) as transaction:
    properties = Properties().replace(name="sky", product_type="object", ra_column="ra", dec_column="dec")
    destination = transaction.destination()
    for leaf in leaves:  # as a build's own, whose footers need no screening
        destination.add(leaf.path)
    finish_table(destination, Draft(properties, table.schema, leaves, FINE, sky_map), Extras())
    transaction.end_step(VersionStep("import"))
    committing = time.perf_counter()
    transaction.commit([])
size = (folder / "sky/dataset/_metadata").stat().st_size
ended = time.perf_counter()
steps.append(("finishing", ended - began, f"`_metadata` of {size / 1e6:.0f} MB"))
steps.append(("of that, the commit", ended - committing, "every leaf is synced"))
shutil.rmtree(folder)
print(json.dumps(steps))
