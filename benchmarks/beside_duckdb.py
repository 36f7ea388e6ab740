"""Local queries in a warm process, opening included, beside DuckDB on the same leaves.

For the scans there is also a floor: pyarrow alone, reading the same pages and checking their checksums.
"""

from pathlib import Path

import numpy as np

from benchmarks.imports import COLLECTION, by_us
from benchmarks.measure import PYTHON, scripted, warmed
from benchmarks.setting import Setting, duration, heading, row

CASES = {
    "groups": "Mean, deviation and maximum by `kind`",
    "smallest": '`nsmallest(100, "parallax")`',
    "bright": '`query("mag_0 < 12")`, all columns',
    "columns": "Four whole columns",
}
_LIBRARIES = ("hats_core", "duckdb", "pyarrow")
_SITTINGS = 5  # in which the libraries take turns, so that a busy spell of the machine slows them alike


def compare(catalog: Path, names: list[str], repeats: int) -> None:
    job = {"catalog": str(warmed(catalog)), "queries": names, "repeats": repeats}
    sittings = [
        {each: scripted(PYTHON, "beside_duckdb.py", job | {"library": each}) for each in _LIBRARIES}
        for _ in range(_SITTINGS)
    ]
    heading("Query", "Ours", "DuckDB", "Ratio", "pyarrow alone")
    for name in names:
        answers = [found[name][1] for found in sittings[0].values() if name in found]
        if not np.allclose(answers, answers[0], rtol=1e-9, atol=0):
            raise SystemExit(f"The answers to {CASES[name]} differ: {answers}.")
        ours, duckdb, *floor = (
            float(np.median([sitting[each][name][0] for sitting in sittings]))
            for each in _LIBRARIES
            if name in sittings[0][each]
        )
        alone = duration(floor[0]) if floor else ""
        row(CASES[name], duration(ours), duration(duckdb), f"{duckdb / ours:.2f}", alone)


def run(setting: Setting) -> None:
    compare(by_us(setting, COLLECTION, repeats=1)[0], list(filter(setting.wants, CASES)), setting.repeats)
