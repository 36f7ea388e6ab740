"""Decode a folder of Parquet files and encode each again, with no sort and no disk."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def recode(path: Path) -> None:
    file = pq.ParquetFile(path)
    options = {"compression": "zstd", "compression_level": 1, "use_dictionary": False}
    with pq.ParquetWriter(pa.MockOutputStream(), file.schema_arrow, **options) as writer:
        for group in range(file.num_row_groups):
            writer.write_table(file.read_row_group(group, use_threads=False))


with ThreadPoolExecutor(int(sys.argv[2])) as pool:
    list(pool.map(recode, Path(sys.argv[1]).iterdir()))
