"""What all benchmarks of one run share, and how they print."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.measure import HATS, Measured, measured, median, warmed
from benchmarks.workloads import generated


@dataclass(frozen=True)
class Setting:
    folder: Path
    scale: float
    seed: int
    repeats: int
    reuse_reference: bool
    only: tuple[str, ...]
    _recorded: set[str] = field(default_factory=set)

    def wants(self, name: str) -> bool:
        return not self.only or name in self.only

    def place(self, scale: float | None = None) -> Path:
        return self.folder / f"scale-{scale or self.scale:g}-seed-{self.seed}"

    def inputs(self, workload: str, scale: float | None = None) -> Path:
        return warmed(generated(self.place(scale) / "inputs", workload, scale or self.scale, self.seed))

    def of_reference(self, name: str, measure: Callable[[], Any]) -> Any:
        """A figure of the reference, which is measured once in a run, or kept from an earlier run."""
        record = self.place() / "reference" / f"{name}.json"
        if not (record.exists() and (self.reuse_reference or name in self._recorded)):
            record.parent.mkdir(parents=True, exist_ok=True)
            record.write_text(json.dumps(measure()))
            self._recorded.add(name)
        return json.loads(record.read_text())

    def imported(self, inputs: Path, output: Path, *flags: object, repeats: int | None = None) -> Measured:
        """The median of some runs of `hats import`, each into an empty folder."""
        runs = []
        for _ in range(repeats or self.repeats):
            shutil.rmtree(output, ignore_errors=True)
            runs.append(measured(HATS, "import", inputs, "--output", output, *flags))
        return median(runs)


def heading(*names: str) -> None:
    """Begin a Markdown table."""
    print()
    row(*names)
    row(*["---"] * len(names))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def megabytes(nbytes: float) -> str:
    return f"{nbytes / 1e6:,.0f} MB"


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 0.9995 else f"{seconds:.{2 if seconds < 10 else 1}f} s"


def ratio(theirs: float, ours: float, goal: float | None) -> str:
    return f"{theirs / ours:.1f}x{'' if goal is None else verdict(f'{goal:g}x', theirs / ours >= goal)}"


def verdict(goal: str, is_met: bool) -> str:
    return f" (goal {goal}{'' if is_met else ', short'})"
