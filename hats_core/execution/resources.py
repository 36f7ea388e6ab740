"""How many workers a job gets, and how much memory each."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from hats_core.errors import ArgumentError

MB = 1 << 20
PROCESS_BYTES = 160 * MB  # the interpreter and its libraries
LEAST_TASK_BYTES = 64 * MB
CHUNKS_PER_TASK = 10
USUAL_CHUNK_BYTES = 32 * MB  # unless the input is wide or large
MOST_CHUNK_BYTES = 512 * MB  # four of them still fit Arrow's 32-bit offsets
LEAST_MEMORY = PROCESS_BYTES + LEAST_TASK_BYTES
_DEFAULT_SHARE = 0.5
_CGROUP = Path("/sys/fs/cgroup")


def parse_size(size: int | str) -> int:
    """Bytes from a number or from text such as `2GB` (10**9 each) or `512 MiB` (2**20 each)."""
    if match := re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?) *(?:([kmgt])(i?))?b?", str(size).strip().lower()):
        return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))
    raise ArgumentError(f"{size!r} is no size. Write it as 2GB, 500MB or a number of bytes.")


def format_size(nbytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if nbytes < 999.5:
            return f"{nbytes:.3g} {unit}"
        nbytes /= 1000
    return f"{nbytes:,.1f} TB"


@cache
def _cgroup_files(root: Path, *names: str) -> list[Path]:
    """Those of this process and of the groups above it. Finding them is much of a small query's time."""
    folders = {root, root / "memory"}
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            own = root / controller / group.lstrip("/")
            folders |= {own, *(parent for parent in own.parents if parent.is_relative_to(root))}
    return [folder / name for folder in folders for name in names if os.path.exists(folder / name)]


def _cgroup_numbers(*names: str) -> list[list[int]]:
    """The numbers in each of these control files that sets a limit."""
    found = []
    for path in _cgroup_files(_CGROUP, *names):
        with suppress(OSError, ValueError):  # "max"
            found.append([int(word) for word in path.read_text().split()])
    return found


def machine_memory() -> int:
    """The memory of this machine, or of its container if that has less."""
    limits = [limit for limit, *_ in _cgroup_numbers("memory.max", "memory.limit_in_bytes")]
    if hasattr(os, "sysconf"):  # which spares loading psutil
        return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *limits])
    import psutil

    return min([psutil.virtual_memory().total, *limits])


def machine_cores() -> int:
    """The cores that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *(-(-quota // period) for quota, period in _cgroup_numbers("cpu.max"))])


def keep_freed_memory() -> None:
    """Have each thread keep up to 62 MiB that it frees, so that NumPy's temporaries need no fresh pages.

    glibc's allocator keeps twice the largest block that it has seen freed, if that is under 32 MiB. No
    result depends on it. It spares an import of 20M rows over half of its page faults.
    """
    np.empty(31 * MB, np.uint8)


@dataclass(frozen=True)
class Resources:
    """What a job may use. What is left as None comes from the machine or the cluster."""

    workers: int | None = None
    memory_limit: int | str | None = None
    ray_address: str | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and (not isinstance(self.workers, int) or self.workers < 1):
            raise ArgumentError(f"workers must be a whole number of at least 1, not {self.workers!r}.")
        if self.memory_limit is not None and parse_size(self.memory_limit) < LEAST_MEMORY:
            raise ArgumentError(
                f"A memory limit of {self.memory_limit} is too small. "
                f"Give at least {format_size(LEAST_MEMORY)}."
            )

    def memory(self, available: int | None = None) -> int:
        """The budget on one machine, which has `available` bytes if it is not this one."""
        if self.memory_limit is not None:
            return parse_size(self.memory_limit)
        return max(int((available or machine_memory()) * _DEFAULT_SHARE), LEAST_MEMORY)


def chunk_bytes(task_memory: int, most: int = USUAL_CHUNK_BYTES) -> int:
    """How many bytes of rows a task should hold at a time.

    A task keeps several copies while it decodes, sorts and encodes, and its allocator keeps more.
    """
    return min(task_memory // CHUNKS_PER_TASK, most)
