"""Time one query through the slow link with either library, whose calls are the same. Prints JSON."""

import json
import sys
import time
from functools import partial
from importlib import import_module
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pandas as pd

job = json.loads(sys.argv[1])
library = import_module(job["library"])
open_catalog = partial(library.open_catalog, **{name: job[name] for name in job.keys() & {"cache"}})
four = partial(open_catalog, columns=["id", "ra", "dec", "mag_0"])
survey, other = job["catalogs"]
SUFFIXES = {"suffixes": ("_left", "_right"), "suffix_method": "all_columns"}
frame = pd.DataFrame(dict(zip(("ra", "dec"), job["targets"], strict=True)))
QUERIES = {
    "cone": lambda: four(survey).cone_search(266.4, -28.9, 60),
    "spot": lambda: four(survey).cone_search(150.1, 2.1, 5),
    "chain": lambda: (
        four(survey)
        .cone_search(266.4, -28.9, 3600)
        .crossmatch(four(other), radius_arcsec=1, **SUFFIXES)
        .query("mag_0_left < 19")
    ),
    "targets": lambda: library.from_dataframe(frame).crossmatch(
        four(survey), radius_arcsec=5, n_neighbors=5, **SUFFIXES
    ),
    "ids": lambda: four(survey).id_search({"id": job["ids"]}),
    "rare": lambda: open_catalog(survey).query(f"mag_0 < {job['limit']}"),
}


def traffic() -> dict[str, int]:
    return json.load(build_opener(ProxyHandler({})).open(f"{job['server']}/traffic"))


def answer() -> list[int]:
    """The rows, and a digest of their ids that does not depend on their order."""
    if job["query"] == "open":
        return [len(open_catalog(survey)), 0]
    found = QUERIES[job["query"]]().compute(progress_bar=False)
    ids = [found[column].to_numpy(np.uint64) for column in found.columns if column.startswith("id")]
    return [len(found), int(np.prod(ids, axis=0).sum())]


in_memory = library.from_dataframe(frame)  # a match loads most of either library
in_memory.crossmatch(in_memory, radius_arcsec=1, **SUFFIXES).compute(progress_bar=False)
traffic()
began = time.perf_counter()
result = {"answer": answer(), "seconds": time.perf_counter() - began}
print(f"\n{json.dumps(result | traffic())}")
