"""Run tasks on threads of this process. Arrow and NumPy release the interpreter lock for the real work."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain, islice
from typing import TypeVar

from hats_core.execution.futures import map_futures
from hats_core.execution.processes import ProcessOverflow
from hats_core.execution.read_ahead import map_reading_ahead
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
        firsts = list(islice(tasks := iter(tasks), 2))
        if len(firsts) < 2:  # handing a small query's one task to a thread would take a tenth of its time
            yield from enumerate(map(function, firsts))
            return
        tasks = chain(iter(firsts), tasks)
        del firsts  # a task may hold rows
        with (
            closing(ProcessOverflow(self.workers, self.memory, self.chunk_bytes)) as overflow,
            ExitStack() as stack,
        ):
            pool = ThreadPoolExecutor(self.workers, thread_name_prefix="hats")
            stack.callback(pool.shutdown, cancel_futures=True)
            run = partial(overflow.run, function)
            yield from map_futures(
                lambda number, task: pool.submit(run, task), tasks, lambda: 2 * self.workers, ordered=ordered
            )

    def map_reading_ahead(
        self, function: Callable[[T], R], tasks: Iterable[T], *, allowance: int, ordered: bool = False
    ) -> Iterator[tuple[int, R]]:
        """As `map`, for tasks that mostly wait on the network. More start early, each with so many bytes."""
        with closing(ProcessOverflow(self.workers, self.memory, self.chunk_bytes)) as overflow:
            run = partial(overflow.run, function)
            yield from map_reading_ahead(
                run, tasks, workers=self.workers, allowance=allowance, ordered=ordered
            )

    def check_shared(self, folder: Location) -> None:
        """Threads see the same files as their process."""
