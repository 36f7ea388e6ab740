"""Run a job on one worker. Prints JSON: the runs, their processor seconds, and the driving thread's."""

import json
import sys
import time

import hats_core
from hats_import import ImportArguments, pipeline

job = json.loads(sys.argv[1])
FOUR = ["id", "ra", "dec", "mag_0"]
OPTIONS = {"workers": 1, "progress_bar": False}
LEAST_SECONDS = 20  # a shorter job is repeated, or the profiler would have too few samples


def ingest() -> None:
    place = {"output_path": job["output"], "output_artifact_name": f"run_{runs}"}
    pipeline(ImportArguments(input_path=job["inputs"], **place, **OPTIONS))


def pairs() -> None:
    survey, other = (hats_core.open_catalog(job[name], columns=FOUR) for name in ("survey", "other"))
    survey.crossmatch(other, radius_arcsec=1).to_arrow(**OPTIONS)


def reduce() -> None:
    hats_core.open_catalog(job["survey"]).aggregate({"mag_0": ["mean", "std", "max"]}, by="kind", **OPTIONS)


# Loading the libraries takes no longer for a larger job.
hats_core.open_catalog(job["survey"]).head(1)
runs, began, driver_began = 0, time.process_time(), time.thread_time()
while (seconds := time.process_time() - began) < LEAST_SECONDS:
    {"ingest": ingest, "pairs": pairs, "reduce": reduce}[job["name"]]()
    runs += 1
print(json.dumps([runs, seconds, time.thread_time() - driver_began]))
