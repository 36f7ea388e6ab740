"""Have pyarrow decode a folder of Parquet or CSV files and encode each again, with no sort and no disk."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq


def recode(path: Path) -> None:
    if path.suffix == ".csv":
        batches = arrow_csv.open_csv(path, arrow_csv.ReadOptions(use_threads=False))
        schema = batches.schema
    else:
        file = pq.ParquetFile(path)
        schema, batches = file.schema_arrow, file.iter_batches(use_threads=False)
    with pq.ParquetWriter(pa.MockOutputStream(), schema, compression="lz4", use_dictionary=False) as writer:
        for batch in batches:
            writer.write_batch(batch)


with ThreadPoolExecutor(int(sys.argv[2])) as pool:
    list(pool.map(recode, Path(sys.argv[1]).iterdir()))
