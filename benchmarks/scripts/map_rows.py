"""Time a weighted mean of each light curve with either library, whose calls are the same. Prints JSON."""

import json
import sys
import time
from importlib import import_module

import numpy as np

job = json.loads(sys.argv[1])
open_catalog = import_module(job["library"]).open_catalog
FIELDS = ["lc.mag", "lc.mag_err"]


def weighted_mean(mag: np.ndarray, error: np.ndarray) -> dict[str, float]:
    if np.ndim(mag) == 0 or not len(mag):  # a curve with no detections
        return {"mean": 0.0}
    weights = 1 / (error * error)
    return {"mean": float(mag @ weights / weights.sum())}


seconds = []
for _ in range(job["repeats"] + 1):  # the first warms the process
    began = time.perf_counter()
    curves = open_catalog(job["catalog"], columns=FIELDS)
    means = curves.map_rows(
        weighted_mean, columns=FIELDS, row_container="args", meta={"mean": float}
    ).compute()
    seconds.append(time.perf_counter() - began)
print(f"\n{json.dumps([float(np.median(seconds[1:])), [len(means), float(means['mean'].sum())]])}")
