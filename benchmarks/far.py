"""Queries through a slow link, opening included, beside LSDB on its own importer's files."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import hats_core
from benchmarks.imports import COLLECTION, OTHER, by_reference, by_us
from benchmarks.measure import PYTHON, REFERENCE_PYTHON, scripted, warmed
from benchmarks.setting import Setting, duration, heading, ratio, row
from benchmarks.slow_link import slow_server
from benchmarks.workloads import positions
from hats_import import ImportArguments, pipeline

CASES = {
    "cone": ("a cone of 1′, 4 columns", 22),
    "chain": ("a cone of 1°, a match and a filter", 20),
    "targets": ("30 targets over the sky", 25),
    "ids": ("20 ids", 25),
    "rare": ("the brightest row, by a filter", 60),
}
_GAIA_GROUP_ROWS = 690_000


def _wanted(setting: Setting, catalog: Path) -> dict[str, Any]:
    """The targets, the ids and the magnitude that the queries ask for."""
    rng, survey = np.random.default_rng(setting.seed), hats_core.open_catalog(catalog)
    ids = pa.table(survey[["id"]])["id"].to_numpy()
    return {
        "targets": np.array(positions(rng, 30)).tolist(),
        "ids": rng.choice(ids, 20).tolist(),
        "limit": float(survey.nsmallest(2, "mag_0")["mag_0"].mean()),
    }


def _traffic(run: dict[str, Any]) -> str:
    return f"{run['requests']:,}, {run['bytes'] / 1e6:,.2f} MB"


def _crowded_tile(setting: Setting) -> Path:
    """One tile of 680,000 rows and 150 columns, with the row groups that a catalog of Gaia's size gets."""
    path = setting.place() / "ours" / "crowded"
    shutil.rmtree(path, ignore_errors=True)
    place = {"output_path": path.parent, "output_artifact_name": path.name, "progress_bar": False}
    groups = {"row_group_kwargs": {"num_rows": _GAIA_GROUP_ROWS}}
    pipeline(ImportArguments(input_path=setting.inputs("crowded"), file_reader="parquet", **place, **groups))
    return path


def run(setting: Setting) -> None:
    ours = [warmed(by_us(setting, build, repeats=1)[0]) for build in (COLLECTION, OTHER)]
    theirs = [warmed(by_reference(setting, build)[0]) for build in (COLLECTION, OTHER)]
    wanted = _wanted(setting, ours[0])
    with slow_server(setting.place()) as server:

        def ask(
            library: str, folders: list[Path], query: str, repeats: int = 1, **more: str
        ) -> dict[str, Any]:
            """Each run has a process of its own, so that it finds no connection open."""
            urls = [f"{server}/{folder.relative_to(setting.place())}" for folder in folders]
            job = {"library": library, "server": server, "catalogs": urls, "query": query, **wanted, **more}
            python = REFERENCE_PYTHON if library == "lsdb" else PYTHON
            runs = [scripted(python, "far_query.py", job) for _ in range(repeats)]
            return sorted(runs, key=lambda each: each["seconds"])[repeats // 2]

        heading("Query", "Ours", "Requests, bytes", "LSDB", "Requests, bytes", "Ratio", "Ours on its files")
        for name, (title, goal) in CASES.items():
            if setting.wants(name):
                lsdb = setting.of_reference(f"far_{name}", partial(ask, "lsdb", theirs, name))
                own, crossed = ask("hats_core", ours, name, setting.repeats), ask("hats_core", theirs, name)
                if not own["answer"] == lsdb["answer"] == crossed["answer"]:
                    raise SystemExit(f"The answers to {title} differ: {own}, {lsdb}, {crossed}")
                cells = [cell for each in (own, lsdb) for cell in (duration(each["seconds"]), _traffic(each))]
                row(title, *cells, ratio(lsdb["seconds"], own["seconds"], goal), duration(crossed["seconds"]))
        if setting.wants("bytes"):
            heading("Ours alone", "Time", "Requests, bytes")
            cache = setting.place() / "cache"
            shutil.rmtree(cache, ignore_errors=True)
            for title, found in {
                "opening a collection": ask("hats_core", ours, "open"),
                "a cone of 5″ in `crowded`, 4 columns": ask(
                    "hats_core", [_crowded_tile(setting)] * 2, "spot"
                ),
                "the cone, match and filter, filling a cache": ask(
                    "hats_core", ours, "chain", cache=str(cache)
                ),
                "the same again": ask("hats_core", ours, "chain", cache=str(cache)),
            }.items():
                row(title, duration(found["seconds"]), _traffic(found))
