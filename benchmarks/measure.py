"""Time a whole process and its children, and watch their memory."""

import json
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

ROOT = Path(__file__).parents[1]
SCRIPTS = Path(__file__).parent / "scripts"
PYTHON, HATS = Path(sys.executable), Path(sys.executable).with_name("hats")
REFERENCE_PYTHON = ROOT / ".venv-reference" / "bin" / "python"
_SAMPLE_SECONDS = 0.05
_SAMPLES_PER_LISTING = 10  # finding the children costs far more than reading their memory


class Measured(NamedTuple):
    seconds: float
    peak_bytes: int  #: resident, summed over the processes, less mapped files
    output: str
    peak_scratch: int = 0  #: the most bytes in the folder that was watched


def measured(*command: object, watched: Path | None = None) -> Measured:
    """Run a command, which must succeed, with settings that keep Ray and Dask on loopback."""
    os.sync()  # so that it does not pay for writing an earlier run's files
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+") as out:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        quiet = {"HOME": home, "RAY_USAGE_STATS_ENABLED": "0", "AWS_EC2_METADATA_DISABLED": "true"}
        with Path(home, "errors").open("w") as errors:
            began = time.perf_counter()
            process = psutil.Popen(
                list(map(str, command)), stdout=out, stderr=errors, cwd=home, env=os.environ | quiet
            )
            peak, scratch = _peaks_until_done(process, watched)
            seconds = time.perf_counter() - began
        if process.returncode:
            raise SystemExit(
                f"{' '.join(map(str, command))} failed:\n{Path(home, 'errors').read_text()[-3000:]}"
            )
        out.seek(0)
        return Measured(seconds, peak, out.read(), scratch)


def _peaks_until_done(process: psutil.Popen, watched: Path | None) -> tuple[int, int]:
    peak, scratch, family = 0, 0, [process]
    for sample in range(1, sys.maxsize):
        with suppress(psutil.TimeoutExpired):
            process.wait(0)
            break
        with suppress(psutil.Error):
            if sample % _SAMPLES_PER_LISTING == 0:
                family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(map(_own_bytes, family)))
        if watched and sample % _SAMPLES_PER_LISTING == 0:
            with suppress(FileNotFoundError):
                scratch = max(scratch, folder_bytes(watched))
        time.sleep(_SAMPLE_SECONDS if sample > 200 else _SAMPLE_SECONDS / 5)
    return peak, scratch


def folder_bytes(folder: Path, pattern: str = "**/*") -> int:
    return sum(file.stat().st_size for file in folder.glob(pattern) if file.is_file())


def _own_bytes(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        memory = process.memory_info()
        return memory.rss - getattr(memory, "shared", 0)
    return 0


def scripted(python: Path, script: str, job: object) -> Any:
    """Give one of `scripts/` its job, and return the JSON that it prints last."""
    return json.loads(measured(python, SCRIPTS / script, json.dumps(job)).output.splitlines()[-1])


def median(runs: Sequence[Measured]) -> Measured:
    """The run of middle time, with the highest peak of any."""
    middle = sorted(runs)[len(runs) // 2]
    return middle._replace(peak_bytes=max(run.peak_bytes for run in runs))


def warmed(folder: Path) -> Path:
    """Read a folder's files, so that neither side pays for the disk."""
    for file in folder.rglob("*.*"):
        if file.is_file():
            with file.open("rb", buffering=0) as stream:
                while stream.read(1 << 22):
                    pass
    return folder
