"""The share of a job that more threads cannot speed up: the driver's, and the tasks' under Python's lock."""

import json
import shutil
import tempfile
from pathlib import Path

from benchmarks.imports import COLLECTION, OTHER, by_us
from benchmarks.measure import PYTHON, SCRIPTS, measured, warmed
from benchmarks.setting import Setting, duration, heading, row

CASES = {
    "ingest": "An import of Parquet",
    "pairs": "A match with half as many rows",
    "reduce": "Mean, deviation and maximum by a key of text",
}
_SAMPLES_PER_SECOND = 200
_CORES = 64


def measure_shares(job: dict[str, str]) -> tuple[float, float, float]:
    """The job's processor seconds, and the shares of them that are serial and that hold the lock.

    It has one worker, since a thread that has the lock and waits for a core would be counted too.
    """
    with tempfile.NamedTemporaryFile("r") as samples:
        profiler = (PYTHON.with_name("py-spy"), "record", "--gil", "--nonblocking", "--format", "raw")
        script = (PYTHON, SCRIPTS / "shares.py", json.dumps(job))
        output = measured(*profiler, "--rate", _SAMPLES_PER_SECOND, "--output", samples.name, "--", *script)
        stacks = [line.rpartition(" ") for line in samples]
    runs, seconds, driver = next(
        json.loads(line) for line in output.output.splitlines() if line.startswith("[")
    )
    held = sum(
        int(count) for stack, _, count in stacks if "threading.py" in stack and "importlib" not in stack
    )
    return seconds / runs, driver / seconds, held / _SAMPLES_PER_SECOND / seconds


def compare(inputs: Path, survey: Path, other: Path, output: Path, names: list[str]) -> None:
    heading("Job", "Processor time", "Serial", "Tasks hold the lock", f"On {_CORES} cores, at most")
    places = {"inputs": warmed(inputs), "survey": warmed(survey), "other": warmed(other), "output": output}
    for name in names:
        shutil.rmtree(output, ignore_errors=True)
        seconds, serial, held = measure_shares({"name": name} | {k: str(v) for k, v in places.items()})
        gain = 1 / (serial + max(held, (1 - serial) / _CORES))
        row(CASES[name], duration(seconds), f"{serial:.1%}", f"{held:.1%}", f"{gain:.0f}x")


def run(setting: Setting) -> None:
    survey, other = (by_us(setting, build, repeats=1)[0] for build in (COLLECTION, OTHER))
    names = list(filter(setting.wants, CASES))
    compare(setting.inputs("parquet"), survey, other, setting.place() / "ours" / "shares", names)
