"""Time the queries with either library, whose calls are the same. Prints JSON."""

import json
import sys
import time
from importlib import import_module

import numpy as np

job = json.loads(sys.argv[1])
open_catalog = import_module(job["library"]).open_catalog
survey, other = job["collections"]
FOUR = ["id", "ra", "dec", "mag_0"]
MATCH = {"radius_arcsec": 1, "suffixes": ("_left", "_right"), "suffix_method": "all_columns"}
QUERIES = {
    "arcminute": lambda: open_catalog(survey).cone_search(266.4, -28.9, 60),
    "degree": lambda: open_catalog(survey).cone_search(266.4, -28.9, 3600),
    "id": lambda: open_catalog(survey).id_search(values={"id": job["id"]}),
    "filter": lambda: open_catalog(survey).query("mag_0 < 12"),
    "match": lambda: open_catalog(survey, columns=FOUR).crossmatch(
        open_catalog(other, columns=FOUR), **MATCH
    ),
    "epoch": lambda: (
        open_catalog(survey)
        .at_epoch(2000, epoch=2016)[FOUR]
        .crossmatch(open_catalog(other, columns=FOUR), **MATCH)
    ),
}


def answer(name: str) -> tuple[float, int, int]:
    """The seconds, the rows, and a digest of the ids that does not depend on their order."""
    began = time.perf_counter()
    frame = QUERIES[name]().compute()
    seconds = time.perf_counter() - began
    ids = [frame[column].to_numpy(np.uint64) for column in frame.columns if column.startswith("id")]
    return seconds, len(frame), int(np.prod(ids, axis=0).sum())


results = {}
for query in job["queries"]:
    _, *runs = (answer(query) for _ in range(job["repeats"] + 1))  # the first warms the process
    results[query] = sorted(runs)[len(runs) // 2]
print(f"\n{json.dumps(results)}")
