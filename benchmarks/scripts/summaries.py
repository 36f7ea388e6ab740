"""Time summaries: ours in one call each, and LSDB's through `map_partitions`. Prints JSON."""

import json
import sys
import time
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

job = json.loads(sys.argv[1])
open_catalog = import_module(job["library"]).open_catalog
BINS: dict[str, Any] = {"bins": 100, "range": (10, 22)}
GRID: dict[str, Any] = {"bins": 200, "range": [(-5, 5), (10, 22)]}
ORDER = 6


def opened(*columns: str) -> Any:
    return open_catalog(job["catalog"], columns=list(columns))


def count_bins(frame: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({"n": np.histogram(frame["mag_0"].to_numpy(), **BINS)[0]})


def count_grid(frame: pd.DataFrame) -> pd.DataFrame:
    first, second = frame["mag_0"].to_numpy(), frame["mag_1"].to_numpy()
    return pd.DataFrame({"n": np.histogram2d(first - second, first, **GRID)[0].ravel()})


def sum_cells(frame: pd.DataFrame) -> pd.DataFrame:
    cells = frame.index.to_numpy(np.int64) >> 2 * (29 - ORDER)
    values = pd.Series(frame["parallax"].to_numpy(np.float64, na_value=np.nan))
    return values.groupby(cells).agg(["sum", "count"]).rename_axis("cell").reset_index()


def added_up(parts: pd.DataFrame, size: int) -> np.ndarray:
    return parts["n"].to_numpy().reshape(-1, size).sum(axis=0)


def mean_of_cells() -> np.ndarray:
    totals = pd.DataFrame(opened("parallax").map_partitions(sum_cells).compute()).groupby("cell").sum()
    return (
        (totals["sum"] / totals["count"]).reindex(range(12 * 4**ORDER)).to_numpy(np.float64, na_value=np.nan)
    )


SUMMARIES = {
    "hats_core": {
        "histogram": lambda: opened("mag_0").histogram("mag_0", **BINS)[0],
        "diagram": lambda: opened("mag_0", "mag_1").histogram("mag_0 - mag_1", "mag_0", **GRID)[0].ravel(),
        "map": lambda: opened("parallax").sky_map("parallax", "mean", ORDER),
    },
    "lsdb": {
        "histogram": lambda: added_up(opened("mag_0").map_partitions(count_bins).compute(), 100),
        "diagram": lambda: added_up(opened("mag_0", "mag_1").map_partitions(count_grid).compute(), 200**2),
        "map": mean_of_cells,
    },
}[job["library"]]

results = {}
for name in job["summaries"]:
    seconds = []
    for _ in range(job["repeats"] + 1):  # the first warms the process
        began = time.perf_counter()
        answer = SUMMARIES[name]()
        seconds.append(time.perf_counter() - began)
    results[name] = float(np.median(seconds[1:])), answer.tolist()
print(f"\n{json.dumps(results)}")
