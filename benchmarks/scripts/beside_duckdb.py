"""Time queries of a collection's main catalog with one library, each to an Arrow table. Prints JSON."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import hats_core
from hats_core.execution.resources import machine_cores
from hats_core.parquet.reader import READER_OPTIONS

job = json.loads(sys.argv[1])
FOUR = ["id", "ra", "dec", "mag_0"]
LEAVES = Path(job["catalog"], Path(job["catalog"]).name, "dataset", "Norder=*", "Dir=*", "Npix=*.parquet")
database = duckdb.connect()


def opened() -> hats_core.Catalog:
    return hats_core.open_catalog(job["catalog"], columns="all")


def select(query: str) -> pa.Table:
    leaves = f"read_parquet('{LEAVES}', hive_partitioning = false)"
    return pa.table(database.sql(query.format(leaves=leaves)))


def read_leaves(columns: list[str] | None, faintest: float | None = None) -> pa.Table:
    """With no versions, order or budget to care for. Text stays a dictionary."""

    def read(path: str) -> pa.Table:
        with pq.ParquetFile(path, read_dictionary=["kind"], **READER_OPTIONS) as file:
            table = file.read(columns, use_threads=False)
        return (
            table if faintest is None else table.take(pc.indices_nonzero(pc.less(table["mag_0"], faintest)))
        )

    with ThreadPoolExecutor(machine_cores()) as pool:
        return pa.concat_tables(pool.map(read, glob(str(LEAVES))))


QUERIES = {
    "hats_core": {
        "groups": lambda: pa.table(opened().aggregate({"mag_0": ["mean", "std", "max"]}, by="kind")),
        "smallest": lambda: pa.table(opened().nsmallest(100, "parallax")),
        "bright": lambda: opened().query("mag_0 < 12").to_arrow(),
        "columns": lambda: opened()[FOUR].to_arrow(),
    },
    "duckdb": {
        "groups": lambda: select(
            "select kind, avg(mag_0) mag_0_mean, stddev(mag_0) mag_0_std, max(mag_0) mag_0_max "
            "from {leaves} group by kind order by kind"
        ),
        "smallest": lambda: select("select * from {leaves} order by parallax limit 100"),
        "bright": lambda: select("select * from {leaves} where mag_0 < 12"),
        "columns": lambda: select(f"select {', '.join(FOUR)} from {{leaves}}"),
    },
    "pyarrow": {
        "bright": lambda: read_leaves(None, 12.0),
        "columns": lambda: read_leaves(["_healpix_29", *FOUR]),
    },
}[job["library"]]


def summarise(table: pa.Table) -> list[float]:
    """The number of rows, and the sums of the columns that every answer is sure to share."""
    names = sorted(name for name in table.column_names if name.startswith("mag_0") and name != "mag_0_err")
    names = ["parallax"] if len(table) == 100 else names  # rows that tie may differ in the others
    return [len(table), *(pc.sum(table[name].cast(pa.float64())).as_py() for name in names)]


results = {}
for name in filter(QUERIES.__contains__, job["queries"]):
    seconds = []
    for _ in range(job["repeats"] + 1):  # the first warms the process
        began = time.perf_counter()
        table = QUERIES[name]()
        seconds.append(time.perf_counter() - began)
        answer = summarise(table)
        del table
    results[name] = float(np.median(seconds[1:])), answer
print(f"\n{json.dumps(results)}")
