"""Run benchmarks and print their figures as Markdown. Run nothing else meanwhile."""

import argparse
import compileall
from pathlib import Path

from benchmarks import (
    adql,
    beside_duckdb,
    changes,
    curves,
    far,
    growth,
    imports,
    matching,
    memory,
    queries,
    shapes,
    shares,
    summaries,
)
from benchmarks.measure import ROOT
from benchmarks.setting import Setting
from hats_core.execution.resources import machine_cores, machine_memory

SUITES = {
    "imports": imports.run,
    "queries": queries.run,
    "matching": matching.run,
    "adql": adql.run,
    "far": far.run,
    "changes": changes.run,
    "curves": curves.run,
    "shapes": shapes.run,
    "summaries": summaries.run,
    "duckdb": beside_duckdb.run,
    "shares": shares.run,
    "memory": memory.run,
    "growth": growth.run,
}
ROWS = {
    *(
        name
        for suite in (
            imports,
            queries,
            matching,
            adql,
            far,
            changes,
            curves,
            shapes,
            summaries,
            beside_duckdb,
            shares,
        )
        for name in suite.CASES
    ),
    *memory.SHAPES,
    *("floor", "epoch", "bytes", "curve", "jobs", "rows", "nodes", "planner", "shuffle"),
}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)}; by default the first two")
parser.add_argument(
    "--only", nargs="+", default=[], choices=ROWS, metavar="ROW", help=", ".join(sorted(ROWS))
)
parser.add_argument("--folder", type=Path, default=ROOT / "build" / "bench", help="needs about 40 GB")
parser.add_argument("--scale", type=float, default=1, help="multiplies the rows")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--repeats", type=int, default=3, help="runs to take a median of; hats-import runs once")
parser.add_argument("--reuse-reference", action="store_true", help="keep its figures from an earlier run")
options = parser.parse_args()
if unknown := set(options.suites) - set(SUITES):
    parser.error(f"there is no suite {unknown.pop()}")

for package in ("hats_core", "hats_import"):  # as installing does
    compileall.compile_dir(ROOT / package, quiet=1)
print(
    f"{machine_cores()} cores, {machine_memory() / 1e9:.0f} GB; scale {options.scale:g}, seed {options.seed}"
)
setting = Setting(
    options.folder.resolve(),
    options.scale,
    options.seed,
    options.repeats,
    options.reuse_reference,
    tuple(options.only),
)
for suite in options.suites or ["imports", "queries"]:
    SUITES[suite](setting)
