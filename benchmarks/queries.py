"""Queries in a warm process, opening included, beside LSDB."""

from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from benchmarks.imports import COLLECTION, OTHER, Build, by_reference, by_us
from benchmarks.measure import PYTHON, REFERENCE_PYTHON, measured, median, scripted, warmed
from benchmarks.setting import Setting, duration, heading, ratio, row, verdict

CASES = {
    "start": ("importing the library", 3),
    "arcminute": ("cone of 1′", 20),
    "degree": ("cone of 1°", 10),
    "id": ("`id_search` for one id", 20),
    "filter": ('`query("mag_0 < 12")`, whole sky', 5),
    "match": ("`parquet` x `other` at 1″", 8),
}


def _answers(setting: Setting, python: Path, library: str, folders: list[Path]) -> dict[str, Any]:
    """Each query's median seconds, rows and digest of ids."""
    first_file = min(setting.inputs("parquet").iterdir())
    job = {
        "library": library,
        "collections": [str(warmed(folder)) for folder in folders],
        "id": pq.ParquetFile(first_file).read_row_group(0, ["id"])["id"][0].as_py(),
        "repeats": setting.repeats,
        "queries": [name for name in CASES if name != "start" and setting.wants(name)],
    }
    answers = scripted(python, "queries.py", job)
    start = f"import {library}; {library}.open_catalog"
    return answers | {"start": [median([measured(python, "-c", start) for _ in range(3)]).seconds, "", 0]}


def _epochs(setting: Setting, other: Path) -> None:
    """One star of `moving` goes 160 arcsec in these years."""
    moving = by_us(setting, Build("moving", COLLECTION.threshold, collection=True), repeats=1)[0]
    job = {
        "library": "hats_core",
        "collections": [str(warmed(moving)), str(other)],
        "repeats": setting.repeats,
    }
    found = scripted(PYTHON, "queries.py", job | {"queries": ["match", "epoch"]})
    plain, moved = found["match"][0], found["epoch"][0]
    heading("`moving` x `other` at 1″", "Rows", "Time", "Against the first")
    row("as stored", f"{found['match'][1]:,}", duration(plain), "")
    share = f"{moved / plain:.2f}x{verdict('2x', moved <= 2 * plain)}"
    row("`at_epoch`, 16 years back", f"{found['epoch'][1]:,}", duration(moved), share)


def run(setting: Setting) -> None:
    our_folders = [by_us(setting, build, repeats=1)[0] for build in (COLLECTION, OTHER)]
    their_folders = [by_reference(setting, build)[0] for build in (COLLECTION, OTHER)]
    theirs = setting.of_reference(
        "queries", lambda: _answers(setting, REFERENCE_PYTHON, "lsdb", their_folders)
    )
    ours, crossed = (_answers(setting, PYTHON, "hats_core", each) for each in (our_folders, their_folders))
    heading("Query", "Rows", "Ours", "LSDB", "Ratio", "Ours on the reference's files")
    for name, (title, goal) in CASES.items():
        if name in ours and name in theirs:
            if not ours[name][1:] == theirs[name][1:] == crossed[name][1:]:
                raise SystemExit(f"The answers to {title} differ: {ours[name], theirs[name], crossed[name]}")
            (seconds, rows, _), lsdb = ours[name], theirs[name][0]
            on_theirs = "" if name == "start" else duration(crossed[name][0])
            count = f"{rows:,}" if name != "start" else ""
            row(title, count, duration(seconds), duration(lsdb), ratio(lsdb, seconds, goal), on_theirs)
    if setting.wants("epoch"):
        _epochs(setting, our_folders[1])
