"""A job's scratch files, and the record of each finished task that lets a rerun skip it.

A task is known by a digest of all that decides its result, so a changed input or setting makes a new
task and nothing needs comparing. A record counts only while the files it lists are as it left them.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from hats_core._version import __version__
from hats_core.errors import NotFoundError
from hats_core.execution import Executor, Progress, run_stage
from hats_core.storage import Location, each_file

T = TypeVar("T")

_SIZING = "sizing.json"
_MOST_CHUNKS = 16


def digest(*parts: Any) -> str:
    """A short name for some settings. Credentials play no part in it."""
    return hashlib.sha256(json.dumps([__version__, parts], default=_plain).encode()).hexdigest()[:24]


def _plain(value: Any) -> Any:
    if isinstance(value, Location):
        return value.identity
    if isinstance(value, pa.Schema):
        return value.serialize().hex().decode()
    if isinstance(value, np.ndarray):
        return hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, Mapping):
        return sorted(value.items())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, each.name) for each in dataclasses.fields(value)]
    return getattr(value, "__qualname__", None) or repr(value)


class Sizing(NamedTuple):
    """What the size of a job's tasks is chosen from."""

    workers: int
    chunk_bytes: int

    def task_bytes(self, remaining: float) -> float:
        """Tasks shrink as the work runs out, so that the workers finish together."""
        share = remaining / (3 * self.workers)
        return min(max(share, self.chunk_bytes / 8), self.chunk_bytes * _MOST_CHUNKS)

    def batches(self, weights: np.ndarray) -> list[slice]:
        """Group neighbouring items, of so many bytes each, into tasks."""
        ends = np.cumsum(weights)
        found, first = [], 0
        while first < len(ends):
            done = ends[first - 1] if first else 0
            last = int(np.searchsorted(ends, done + self.task_bytes(ends[-1] - done), side="right"))
            found.append(slice(first, max(last, first + 1)))
            first = found[-1].stop
        return found


@dataclass
class Outputs:
    """Where one task writes, and what it has written."""

    scratch: Location
    prefix: str
    chunk_bytes: int
    files: list[Location] = field(default_factory=list)

    def new(self, kind: str) -> str:
        """The name in `scratch` for one more file, which is the same each time the task runs."""
        name = f"{self.prefix}.{len(self.files)}.{kind}"
        self.files.append(self.scratch / name)
        return name

    def add(self, file: Location) -> Location:
        """Count a file outside the scratch folder as this task's."""
        self.files.append(file)
        return file


@dataclass(frozen=True)
class _Recorded:
    """A task that writes its own record once its files are whole."""

    function: Callable[[Any, Outputs], Any]
    task: Any
    outputs: Outputs
    record: Location

    def run(self) -> Any:
        outputs = dataclasses.replace(self.outputs, files=[])
        result = self.function(self.task, outputs)
        infos = each_file(outputs.scratch, Location.info, outputs.files)
        files = {
            str(file): [info.size, info.version] for file, info in zip(outputs.files, infos, strict=True)
        }
        text = json.dumps({"files": files, "result": result})
        self.record.write_bytes(text.encode())
        return json.loads(text)["result"]  # the same types as a rerun will read


class Checkpoints:
    """Runs the stages of one job. `scratch` and `records` are its own folders; `output` gets leaves."""

    def __init__(
        self,
        scratch: Location,
        records: Location,
        output: Location,
        executor: Executor,
        progress: Progress | None,
    ) -> None:
        self.scratch, self.executor, self.progress = scratch, executor, progress
        self._records, self._output = records, output
        self._begun = False
        self.sizing = Sizing(executor.workers, executor.chunk_bytes)
        # An earlier run's tasks are found again only if they are cut the same way, though nodes came or went.
        with suppress(NotFoundError, ValueError, TypeError):
            earlier = Sizing(*map(int, json.loads((records / _SIZING).read_bytes())))
            if earlier.workers > 0 and 0 < earlier.chunk_bytes <= executor.chunk_bytes:
                self.sizing = earlier

    def _begin(self) -> None:
        if not self._begun:
            for folder in (self.scratch, self._records, self._output):
                self.executor.check_shared(folder)
            (self._records / _SIZING).write_bytes(json.dumps(self.sizing).encode())
            self._begun = True

    def run(self, stage: str, function: Callable[[T, Outputs], Any], tasks: Mapping[str, T]) -> list[Any]:
        """The JSON result of each task, in order. Tasks are given by their digests; done ones are skipped."""
        self._begin()
        folder = stage.replace(" ", "-")
        results = self._recorded(folder, tasks)
        pending = [key for key in tasks if key not in results]
        work = [
            _Recorded(
                function,
                tasks[key],
                Outputs(self.scratch, f"{folder}/{key}", self.sizing.chunk_bytes),
                self._records / f"{folder}/{key}.json",
            )
            for key in pending
        ]
        label = f"{stage} ({len(results)} done before)" if results else stage
        for number, result in run_stage(self.executor, _Recorded.run, work, label, self.progress):
            results[pending[number]] = result
        return [results[key] for key in tasks]

    def _recorded(self, folder: str, tasks: Mapping[str, Any]) -> dict[str, Any]:
        """The results that still hold. What other tasks left in this stage is deleted."""
        present: dict[str, Any] = {}
        for place in (self.scratch / folder, self._records / folder):
            files = place.files()
            stale = [place / name for name in files if name.partition(".")[0] not in tasks]
            list(each_file(place, Location.remove, stale))
            present |= {str(place / name): info for name, info in files.items()}
        records = {
            key: file for key in tasks if str(file := self._records / f"{folder}/{key}.json") in present
        }
        if records:
            present |= {str(self._output / name): info for name, info in self._output.files().items()}
        results = {}
        for key, data in zip(
            records, each_file(self._records, Location.read_bytes, records.values()), strict=True
        ):
            with suppress(ValueError, KeyError, TypeError, AttributeError):  # the task is then done again
                record = json.loads(data)
                if all(
                    [present[name].size, present[name].version] == was
                    for name, was in record["files"].items()
                ):
                    results[key] = record["result"]
        return results
