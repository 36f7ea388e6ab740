"""Find the brightest row of a catalog, one tile at a time: read_partitions.py CATALOG"""

import sys

import pyarrow as pa

import hats_core

catalog = hats_core.open_catalog(sys.argv[1])
candidates = []
for pixel in catalog.pixels:
    table = catalog.read_partition(pixel, columns=["id", "mag"])
    print(f"order {pixel.order}, pixel {pixel.pixel}: {len(table):,} rows")
    candidates.append(table.sort_by("mag")[:1])
print("Brightest:", pa.concat_tables(candidates).sort_by("mag")[:1].to_pylist()[0])
