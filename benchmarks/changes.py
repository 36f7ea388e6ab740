"""What a change costs, as a share of a full import, and what a long history costs a reader."""

import shutil
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import hats_core
from benchmarks.measure import HATS, measured, median
from benchmarks.setting import Setting, duration, heading, row, verdict
from benchmarks.workloads import WORKLOADS, in_field, survey_file
from hats_import import AppendArguments, pipeline

CASES = ("field", "sky", "corrections", "history")
_MEMBERS = ("--margin", 5, "--index", "id")


def _corrections(catalog: Path) -> pa.Table:
    """A thousand stored rows of one field, each with a new magnitude."""
    table = pa.table(hats_core.open_catalog(catalog).cone_search(266.4, -28.9, 3600))[:1000]
    table = table.drop_columns("_healpix_29")
    return table.set_column(table.column_names.index("mag_0"), "mag_0", pc.negate(table["mag_0"]))


def _shares(setting: Setting, place: Path) -> None:
    heading("Change", "Import", "Change", "Share")
    sky, file = place / "sky", place / "new.parquet"
    more = survey_file(int(WORKLOADS["parquet"].rows * setting.scale) // 100, setting.seed, 1000)
    changes = {
        "field": ("1% more rows in a field 2° wide", lambda: in_field(more, setting.seed), (), (), 0.15),
        "sky": ("1% more over the sky, `--leaf-folders`", lambda: more, ("--leaf-folders",), (), 0.3),
        "corrections": ("1,000 corrections in a field", lambda: _corrections(sky), (), ("--key", "id"), 0.15),
    }
    for name, (title, make, import_flags, flags, goal) in changes.items():
        if setting.wants(name):
            imports, appends = [], []
            for _ in range(setting.repeats):
                imports.append(
                    setting.imported(setting.inputs("parquet"), sky, *_MEMBERS, *import_flags, repeats=1)
                )
                pq.write_table(make(), file)
                appends.append(measured(HATS, "append", sky, file, *flags))
            if problems := hats_core.verify(sky).problems:
                raise SystemExit(f"{sky} does not verify: {problems[0]}")
            whole, part = median(imports).seconds, median(appends).seconds
            row(
                title,
                duration(whole),
                duration(part),
                f"{part / whole:.0%}{verdict(f'{goal:.0%}', part <= goal * whole)}",
            )


def _opening_seconds(catalogs: list[Path]) -> np.ndarray:
    """The catalogs take turns, so that a slow moment costs each alike."""

    def seconds(catalog: Path) -> float:
        began = time.perf_counter()
        len(hats_core.open_catalog(catalog))
        return time.perf_counter() - began

    return np.median([list(map(seconds, catalogs)) for _ in range(200)], axis=0)


def _history(setting: Setting, place: Path) -> None:
    heading("Opening `small`, with a margin and an index", "Time")
    sky, early = place / "nightly", place / "early"
    setting.imported(setting.inputs("small"), sky, *_MEMBERS, "--pixel-threshold", 10_000, repeats=1)
    for night in range(100):
        file = place / f"night-{night}.parquet"
        pq.write_table(in_field(survey_file(10, setting.seed, 100 + night), night), file)
        pipeline(AppendArguments(catalog_path=sky, input_path=file, progress_bar=False))
        if not night:
            shutil.copytree(sky, early)
    for title, seconds in zip(("after 1 change", "after 100"), _opening_seconds([early, sky]), strict=True):
        row(title, f"{seconds * 1000:.1f} ms")


def run(setting: Setting) -> None:
    place = setting.place() / "changes"
    shutil.rmtree(place, ignore_errors=True)
    place.mkdir(parents=True)
    if any(map(setting.wants, CASES[:3])):
        _shares(setting, place)
    if setting.wants("history"):
        _history(setting, place)
    shutil.rmtree(place)
