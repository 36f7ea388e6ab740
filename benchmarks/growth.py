"""How time grows with the rows, and how an append compares with an import."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq

from benchmarks.measure import HATS, PYTHON, SCRIPTS, measured, median
from benchmarks.setting import Setting, duration, heading, megabytes, row
from benchmarks.workloads import WORKLOADS, survey_file


def _rows(setting: Setting) -> None:
    heading("`parquet` with `--memory 2GB`", "Time", "Peak memory", "Against the first")
    runs = []
    for scale in (0.5 * setting.scale, 5 * setting.scale):
        output = setting.place(scale) / "sky"
        runs.append(setting.imported(setting.inputs("parquet", scale), output, "--memory", "2GB"))
        shutil.rmtree(output)
        seconds, peak, _ = runs[-1]
        title = f"{WORKLOADS['parquet'].rows * scale:,.0f} rows"
        row(title, duration(seconds), megabytes(peak), f"{seconds / runs[0].seconds:.1f}x")


def _planner(setting: Setting) -> None:
    heading("10 billion rows, on the driver", "Time", "Result")
    run = measured(PYTHON, SCRIPTS / "huge_plan.py", setting.place() / "huge")
    for title, seconds, result in json.loads(run.output):
        row(title, duration(seconds), result)
    print(f"\nThe driver's peak memory: {megabytes(run.peak_bytes)}.")


def _append(setting: Setting) -> None:
    """1% more rows, in a field two degrees wide."""
    heading("`parquet` with a margin", "Import", "Append of 1%", "Share")
    place, workload = setting.place() / "append", WORKLOADS["parquet"]
    place.mkdir(parents=True, exist_ok=True)
    table = survey_file(workload, int(workload.rows * setting.scale) // 100, setting.seed, 1000)
    ra, dec = np.random.default_rng(setting.seed).uniform(-1, 1, (2, len(table)))
    pq.write_table(
        table.set_column(1, "ra", [ra + 150]).set_column(2, "dec", [dec + 2]), place / "new.parquet"
    )
    for threshold in (1_000_000, 50_000):
        imports, appends = [], []
        for _ in range(setting.repeats):
            flags = ("--pixel-threshold", threshold, "--margin", 5)
            imports.append(setting.imported(setting.inputs("parquet"), place / "sky", *flags, repeats=1))
            appends.append(measured(HATS, "append", place / "sky", place / "new.parquet"))
        whole, part = median(imports).seconds, median(appends).seconds
        row(f"threshold {threshold:,}", duration(whole), duration(part), f"{part / whole:.0%}")
    shutil.rmtree(place)


def run(setting: Setting) -> None:
    for name, part in {"rows": _rows, "planner": _planner, "append": _append}.items():
        if setting.wants(name):
            part(setting)
