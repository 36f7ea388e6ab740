"""Summaries of a whole survey in a warm process, opening included, beside LSDB on the same files."""

from pathlib import Path

import numpy as np

from benchmarks.imports import COLLECTION, by_us
from benchmarks.measure import PYTHON, REFERENCE_PYTHON, scripted, warmed
from benchmarks.setting import Setting, duration, heading, ratio, row

CASES = {
    "histogram": "`histogram` of a magnitude, 100 bins",
    "diagram": "`histogram` of a colour and a magnitude, 200 x 200 bins",
    "map": "`sky_map` of the mean parallax, order 6",
}
_GOAL = 5


def compare(catalog: Path, names: list[str], repeats: int) -> None:
    job = {"catalog": str(warmed(catalog)), "summaries": names, "repeats": repeats}
    ours = scripted(PYTHON, "summaries.py", job | {"library": "hats_core"})
    theirs = scripted(REFERENCE_PYTHON, "summaries.py", job | {"library": "lsdb"})
    heading("Summary", "Ours", "LSDB's `map_partitions`", "Ratio")
    for name in names:
        (seconds, answer), (lsdb, expected) = ours[name], theirs[name]
        if not np.allclose(answer, expected, rtol=1e-12, atol=0, equal_nan=True):
            raise SystemExit(f"The answers to {CASES[name]} differ.")
        row(CASES[name], duration(seconds), duration(lsdb), ratio(lsdb, seconds, _GOAL))


def run(setting: Setting) -> None:
    compare(by_us(setting, COLLECTION, repeats=1)[0], list(filter(setting.wants, CASES)), setting.repeats)
