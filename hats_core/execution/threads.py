"""Run tasks on threads of this process. Arrow and NumPy release the interpreter lock for the real work."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import TypeVar

from hats_core.execution.resources import (
    LEAST_TASK_BYTES,
    MOST_CHUNK_BYTES,
    PROCESS_BYTES,
    USUAL_CHUNK_BYTES,
    Resources,
    chunk_bytes,
    keep_freed_memory,
    machine_cores,
)
from hats_core.storage import Location

T = TypeVar("T")
R = TypeVar("R")


class ThreadExecutor:
    """An `Executor` on threads. It uses fewer than asked for if the memory would not go round."""

    def __init__(self, resources: Resources | None = None) -> None:
        resources = resources or Resources()
        self.memory = resources.memory()
        for_tasks = self.memory - PROCESS_BYTES
        self.workers = min(resources.workers or machine_cores(), for_tasks // LEAST_TASK_BYTES)
        self.chunk_bytes = chunk_bytes(for_tasks // self.workers)
        self.most_chunk_bytes = chunk_bytes(for_tasks // self.workers, MOST_CHUNK_BYTES)
        if self.most_chunk_bytes >= 2 * USUAL_CHUNK_BYTES:
            keep_freed_memory()

    def map(
        self, function: Callable[[T], R], tasks: Iterable[T], *, ordered: bool = False
    ) -> Iterator[tuple[int, R]]:
        waiting = enumerate(tasks)
        running: dict[Future[R], int] = {}
        pool = ThreadPoolExecutor(self.workers, thread_name_prefix="hats")
        try:
            while True:
                for number, task in islice(waiting, 2 * self.workers - len(running)):
                    running[pool.submit(function, task)] = number
                if not running:
                    return
                candidates = islice(running, 1) if ordered else running
                future = min(wait(candidates, return_when=FIRST_COMPLETED).done, key=running.__getitem__)
                yield running.pop(future), future.result()
        finally:
            pool.shutdown(cancel_futures=True)

    def check_shared(self, folder: Location) -> None:
        """Threads see the same files as their process."""
