"""Imports as whole processes, beside hats-import."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from benchmarks.agreement import check_same_catalog
from benchmarks.measure import PYTHON, REFERENCE_PYTHON, SCRIPTS, Measured, folder_bytes, measured, median
from benchmarks.setting import Setting, duration, heading, megabytes, ratio, row
from benchmarks.workloads import WORKLOADS
from hats_core.execution.resources import machine_cores


@dataclass(frozen=True)
class Build:
    """What both sides are asked for."""

    workload: str
    threshold: int
    collection: bool = False  #: with a 5 arcsec margin and an index on id

    @property
    def name(self) -> str:
        return f"{self.workload}_{self.threshold}{'_collection' * self.collection}"


@dataclass(frozen=True)
class Case:
    title: str
    build: Build
    goal: float
    flags: tuple[str, ...] = ()
    reference_at_level_1: bool = False
    also_at_level_1: bool = False


PARQUET = Build("parquet", 1_000_000)
COLLECTION, OTHER = Build("parquet", 1_000_000, True), Build("other", 1_000_000, True)
CASES = {
    "parquet": Case("`parquet`", PARQUET, 18, also_at_level_1=True),
    "csv": Case("`csv`", Build("csv", 250_000), 10),
    "gzip": Case("`gzip`", Build("gzip", 250_000), 10),
    "fits": Case("`fits`", Build("fits", 500_000), 12),
    "small": Case("`small`", Build("small", 10_000), 6),
    "collection": Case("`parquet`, margin and index", COLLECTION, 10),
    "ray": Case("`parquet`, `--ray local`", PARQUET, 12, ("--ray", "local")),
    "tiles": Case("`parquet`, small tiles", Build("parquet", 50_000), 10, reference_at_level_1=True),
}


def by_us(setting: Setting, build: Build, *flags: str, repeats: int | None = None) -> tuple[Path, Measured]:
    output = setting.place() / "ours" / build.name
    members = ("--margin", 5, "--index", "id") if build.collection else ()
    options = ("--pixel-threshold", build.threshold, *members, *flags)
    return output, setting.imported(setting.inputs(build.workload), output, *options, repeats=repeats)


def by_reference(setting: Setting, build: Build, at_level_1: bool = False) -> tuple[Path, Measured]:
    """One run, or the record of an earlier one."""
    output = setting.place() / "reference" / f"{build.name}{'_level_1' * at_level_1}"
    job = {
        "inputs": str(setting.inputs(build.workload)),
        "reader": WORKLOADS[build.workload].suffix,
        "output": str(output),
        "threshold": build.threshold,
        "collection": build.collection,
        "at_level_1": at_level_1,
        "workers": machine_cores(),
    }

    def measure() -> Measured:
        shutil.rmtree(output, ignore_errors=True)
        return measured(REFERENCE_PYTHON, SCRIPTS / "reference_import.py", json.dumps(job))

    return output, Measured(*setting.of_reference(output.name, measure))


def _dataset_bytes(folder: Path) -> int:
    return folder_bytes(folder, "**/dataset/**/*")


def run(setting: Setting) -> None:
    heading(
        "Import", "Tiles", "Ours", "Reference", "Ratio", "Reference at level 1", "Peak memory", "`dataset/`"
    )
    for case in (case for name, case in CASES.items() if setting.wants(name)):
        their_path, theirs = by_reference(setting, case.build, case.reference_at_level_1)
        level_1 = theirs if case.reference_at_level_1 else None
        if case.also_at_level_1:
            level_1 = by_reference(setting, case.build, True)[1]
        our_path, ours = by_us(setting, case.build, *case.flags)
        tiles = check_same_catalog(our_path, their_path)
        size = _dataset_bytes(our_path)
        row(
            case.title,
            tiles,
            duration(ours.seconds),
            duration(theirs.seconds),
            ratio(theirs.seconds, ours.seconds, case.goal),
            duration(level_1.seconds) if level_1 else "",
            f"{megabytes(ours.peak_bytes)}, against {megabytes(theirs.peak_bytes)}",
            f"{megabytes(size)}, {size / _dataset_bytes(their_path) - 1:+.1%}",
        )
    for workload in ("parquet", "csv") if setting.wants("floor") else ():
        command = (PYTHON, SCRIPTS / "floor.py", setting.inputs(workload), machine_cores())
        floor = median([measured(*command) for _ in range(setting.repeats)])
        print(f"\nDecoding `{workload}` and encoding it again, with no sort: {duration(floor.seconds)}.")
