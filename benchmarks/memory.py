"""Peak memory against the budget, for inputs of awkward shapes and for each kind of job."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.measure import HATS, PYTHON, Measured, measured
from benchmarks.setting import Setting, duration, heading, megabytes, row
from benchmarks.workloads import positions, survey_file

BUDGET = 500_000_000
_WRITE_CATALOG = """
import sys, hats_core
hats_core.open_catalog(sys.argv[1]).query("mag_0 < 22").write_catalog(sys.argv[2], memory_limit=sys.argv[3])
"""


def _surveys(setting: Setting, files: int, rows: int) -> Iterator[pa.Table]:
    for number in range(files):
        yield survey_file(max(int(rows * setting.scale), 1), setting.seed, number)


def _one_row_group(setting: Setting, folder: Path) -> None:
    table = pa.concat_tables(_surveys(setting, 8, 2_000_000))
    pq.write_table(table, folder / "all.parquet", row_group_size=len(table))


def _one_text_file(setting: Setting, folder: Path) -> None:
    pyarrow.csv.write_csv(pa.concat_tables(_surveys(setting, 8, 1_000_000)), folder / "all.csv")


def _one_spot(setting: Setting, folder: Path) -> None:
    """The whole sky, shrunk into one cell of order 0."""
    folder.mkdir(parents=True)
    for number, table in enumerate(_surveys(setting, 8, 2_000_000)):
        table = table.set_column(1, "ra", [table["ra"].to_numpy() / 20 + 80])
        pq.write_table(
            table.set_column(2, "dec", [table["dec"].to_numpy() / 10]), folder / f"{number}.parquet"
        )


def _small_files(setting: Setting, folder: Path) -> None:
    for number, table in enumerate(_surveys(setting, 5000, 2000)):
        pq.write_table(table, folder / f"{number:04}.parquet")


def _wide(setting: Setting, folder: Path) -> None:
    rng, rows = np.random.default_rng(setting.seed), int(100_000 * setting.scale)
    for number in range(4):
        columns = dict(zip(("ra", "dec"), positions(rng, rows), strict=True))
        columns |= {f"c{column}": rng.random(rows) for column in range(498)}
        pq.write_table(pa.table(columns), folder / f"{number}.parquet", use_dictionary=False)


def _light_curves(setting: Setting, folder: Path) -> None:
    rng, rows = np.random.default_rng(setting.seed), int(4000 * setting.scale)
    for number in range(4):
        offsets = pa.array(np.cumsum([0, *rng.exponential(4000, rows).astype(int)]), pa.int32())
        lists = [pa.ListArray.from_arrays(offsets, rng.random(offsets[-1].as_py())) for _ in range(3)]
        curves = pa.StructArray.from_arrays(lists, ["time", "flux", "error"])
        table = pa.table([*positions(rng, rows), curves], ["ra", "dec", "lc"])
        pq.write_table(table, folder / f"{number}.parquet", use_dictionary=False)


SHAPES: dict[str, tuple[str, Callable[[Setting, Path], None]]] = {
    "group": ("one Parquet row group of 16M rows", _one_row_group),
    "text": ("one CSV file of 8M rows", _one_text_file),
    "files": ("5,000 files of 2,000 rows", _small_files),
    "wide": ("500 columns, 1.6 GB", _wide),
    "nested": ("nested rows of about 100 kB, 1.5 GB", _light_curves),
}


def _long_curve(setting: Setting, folder: Path) -> None:
    """The detections of `objects`, and a million more of its first row."""
    folder.mkdir(parents=True)
    for file in setting.inputs("detections").iterdir():
        (folder / file.name).symlink_to(file)
    table = pq.read_table(file)[:1_000_000]
    first = pq.read_table(min(setting.inputs("objects").iterdir()))["id"][0]
    pq.write_table(table.set_column(0, "object_id", pa.repeat(first, len(table))), folder / "one.parquet")


def _report(title: str, run: Measured) -> None:
    row(title, duration(run.seconds), megabytes(run.peak_bytes), f"{run.peak_bytes / BUDGET:.2f}")


def run(setting: Setting) -> None:
    heading(f"Job, with `--memory {BUDGET / 1e6:.0f}MB`", "Time", "Peak memory", "Of the budget")
    place, budget = setting.place() / "memory", ("--memory", BUDGET)
    shutil.rmtree(place, ignore_errors=True)
    for name, (title, make) in SHAPES.items():
        if setting.wants(name):
            (place / "inputs").mkdir(parents=True)
            make(setting, place / "inputs")
            _report(title, setting.imported(place / "inputs", place / "sky", *budget, repeats=1))
            shutil.rmtree(place)
    if setting.wants("curve"):
        _long_curve(setting, place / "inputs")
        nest = ("--nest", f"lc={place / 'inputs'}", "--nest-on", "id=object_id", "--nest-sort", "mjd")
        nested = setting.imported(setting.inputs("objects"), place / "sky", *budget, *nest, repeats=1)
        _report("`--nest` of 21M detections, a million of one object", nested)
        shutil.rmtree(place)
    if setting.wants("jobs"):
        sky, large = place / "sky", ("--pixel-threshold", 10**9)
        _one_spot(setting, place / "inputs")
        _report("one tile of 16M rows", setting.imported(place / "inputs", sky, *budget, *large, repeats=1))
        _report("a margin of that", measured(HATS, "margin", sky, "--arcsec", 60, *budget))
        _report("an index of that", measured(HATS, "index", sky, "id", *budget))
        _report(
            "`write_catalog` of that", measured(PYTHON, "-c", _WRITE_CATALOG, sky, place / "copy", BUDGET)
        )
        members = ("--margin", 5, "--index", "id")
        _report(
            "a collection", setting.imported(setting.inputs("parquet"), sky, *budget, *members, repeats=1)
        )
        _report("`hats verify` on that", measured(HATS, "verify", sky, *budget))
        shutil.rmtree(place)
