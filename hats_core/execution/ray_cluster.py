"""Run tasks on the Ray cluster that this process is connected to."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from types import ModuleType
from typing import Any, TypeVar

import ray
from ray import cloudpickle
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from hats_core.errors import HatsError, LimitError
from hats_core.execution.ray_connection import OWNER_HOME
from hats_core.execution.resources import (
    LEAST_TASK_BYTES,
    MB,
    MOST_CHUNK_BYTES,
    PROCESS_BYTES,
    USUAL_CHUNK_BYTES,
    Resources,
    chunk_bytes,
    keep_freed_memory,
)
from hats_core.execution.workers import (
    Answer,
    answer,
    cannot_send,
    check_nodes,
    look_at,
    sent_by_value,
    users_modules,
)
from hats_core.storage import Location

T = TypeVar("T")
R = TypeVar("R")

RETRIES = 8  # for a lost worker or node; an error that a task raises is not retried
_MEMORY_RETRIES = 2  # another task may have been the cause
_MOST_TASK_BYTES = 1024 * MB
_RECOUNT_SECONDS = 10
_FEW_TASKS = 16
_BATCH_SECONDS = 0.02
_GRACE_SECONDS = 2
_INTERRUPT_SECONDS = 5
_CANCEL_SECONDS = 60


def _call(function: Callable[[T], R], task: T, has_spare_memory: bool = False) -> Answer:
    if has_spare_memory:
        keep_freed_memory()
    if OWNER_HOME in os.environ:  # where credentials are kept
        os.environ["HOME"] = os.environ.pop(OWNER_HOME)
    return answer(function, task)


def _nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]


class _Lost(HatsError):
    """A task's worker or node is gone."""

    def __init__(self, error: RayError) -> None:
        super().__init__(f"Ray lost a task ({type(error).__name__}). Run the same command again.")
        self.error = error


@dataclass
class _Attempt:
    task: Any
    reference: Any
    losses: int = 0
    memory_losses: int = 0

    def count_loss(self, error: RayError) -> None:
        """Raise unless the task is to be tried again."""
        self.losses += 1
        self.memory_losses += isinstance(error, OutOfMemoryError)
        way_out = "--workers or --memory (workers, memory_limit). A build resumes with the same command."
        if self.memory_losses > _MEMORY_RETRIES:
            raise LimitError(
                f"Ray killed a task {self.memory_losses} times because its node ran out of memory. "
                f"Lower {way_out}"
            ) from error
        if self.losses > RETRIES:
            raise HatsError(
                f"Ray could not finish a task ({type(error).__name__}) in {self.losses} tries. "
                f"If its workers run out of memory, lower {way_out}"
            ) from error


class RayExecutor:
    """An `Executor` on Ray. `is_local` says that every worker is on this machine."""

    def __init__(self, resources: Resources, is_local: bool = False) -> None:
        nodes = [node["Resources"] for node in _nodes()] or [{"CPU": 1}]  # it may be scaling up
        cores = int(max(node["CPU"] for node in nodes))
        smallest = int(min(node.get("memory", 0) for node in nodes))
        self.memory = resources.memory(None if is_local else smallest)
        at_once = max(min(cores, self.memory // (PROCESS_BYTES + LEAST_TASK_BYTES) - 1), 1)
        share = min((self.memory - PROCESS_BYTES) // at_once, _MOST_TASK_BYTES, smallest or _MOST_TASK_BYTES)
        self.chunk_bytes = chunk_bytes(max(share - PROCESS_BYTES, LEAST_TASK_BYTES))
        budget = (self.memory - PROCESS_BYTES) // at_once - PROCESS_BYTES
        self.most_chunk_bytes = max(chunk_bytes(budget, MOST_CHUNK_BYTES), self.chunk_bytes)
        self._is_local, self._most_workers = is_local, resources.workers
        self._most_per_node = at_once if at_once < cores else None
        self._count_workers()
        # Given any retries, Ray repeats a task that it killed for memory without end. So they are ours.
        self._remote = ray.remote(num_cpus=1, memory=share, max_retries=0, scheduling_strategy="SPREAD")(
            _call
        )

    def _count_workers(self) -> None:
        """Where the cores are the only limit, some tasks queue: none idles, and an autoscaler sees demand."""
        cores = [int(node["Resources"]["CPU"]) for node in _nodes()]
        usable = max(sum(min(each, self._most_per_node or each) for each in cores), 1)
        self.workers = min(usable, self._most_workers or usable)
        most = usable if self._most_per_node else 2 * usable + 2
        is_held_back = self._most_workers and not (self._is_local and self._most_workers >= usable)
        self._in_flight = min(most, self._most_workers or most) if is_held_back else most
        self._counted = time.monotonic()

    def map(
        self, function: Callable[[T], R], tasks: Iterable[T], *, ordered: bool = False
    ) -> Iterator[tuple[int, R]]:
        waiting, modules = enumerate(tasks), users_modules()
        running: dict[int, _Attempt] = {}
        try:
            while True:
                if time.monotonic() - self._counted > _RECOUNT_SECONDS:  # nodes come and go
                    self._count_workers()
                for number, task in islice(waiting, max(self._in_flight - len(running), 0)):
                    running[number] = _Attempt(task, self._submit(function, task, modules))
                if not running:
                    return
                awaited = {running[n].reference: n for n in (islice(running, 1) if ordered else running)}
                for reference in _finished(list(awaited)):
                    attempt = running[number := awaited[reference]]
                    try:
                        result = self._result(reference)
                    except _Lost as lost:
                        attempt.count_loss(lost.error)
                        attempt.reference = self._submit(function, attempt.task, modules)
                    else:
                        del running[number]
                        yield number, result
        finally:
            _cancel([attempt.reference for attempt in running.values()])

    def _submit(self, function: Callable[[T], R], task: T, modules: list[ModuleType]) -> Any:
        try:
            with sent_by_value(modules, cloudpickle):
                return self._remote.remote(function, task, self.most_chunk_bytes >= 2 * USUAL_CHUNK_BYTES)
        except TypeError as error:
            raise cannot_send("Ray", error.__cause__ or error) from error

    def _result(self, reference: Any) -> Any:
        try:
            found: Answer = ray.get(reference)
        except RayTaskError as error:
            if isinstance(error.cause, ray.exceptions.RaySystemError | ImportError):
                raise HatsError(
                    f"A Ray worker cannot load a task ({_last_line(error.cause)}). Install the same packages "
                    "on every node, or name them in the job's runtime_env."
                ) from error
            raise
        except RayError as error:
            raise _Lost(error) from error
        return found.unwrap(is_local=self._is_local)

    def check_shared(self, folder: Location) -> None:
        if not self._is_local:
            check_nodes(folder, self._look_from_each_node)

    def _look_from_each_node(self, probe: Location) -> dict[str, tuple[str, bool]]:
        checks = {
            f"The Ray node {node['NodeID'][:8]} at {node['NodeManagerAddress']}": self._remote.options(
                num_cpus=0,
                memory=0,
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True),
            ).remote(look_at, probe)
            for node in _nodes()
        }
        return {node: self._result(check) for node, check in checks.items()}


def _finished(references: list[Any]) -> list[Any]:
    """Wait for a task to end, and for those that end with it.

    Each wait costs the driver something for every task in flight. Taken one at a time, a task would so cost
    more the more nodes there are.
    """
    ended = ray.wait(references, timeout=_RECOUNT_SECONDS)[0]
    if ended and len(references) > _FEW_TASKS:
        ended = ray.wait(references, num_returns=len(references), timeout=_BATCH_SECONDS)[0]
    return ended


def _last_line(error: BaseException) -> str:
    return str(error).strip().rpartition("\n")[2]


def _cancel(references: list[Any]) -> None:
    """Wait for them to end, so that none writes after the job has given up its lock.

    Ray 2.61 aborts this process if a task is cancelled just as its answer arrives. So tasks that have ended,
    or soon will, are left alone.
    """
    if not references or not ray.is_initialized():
        return
    ended, running = ray.wait(references, num_returns=len(references), timeout=_GRACE_SECONDS)
    # A task that is still loading its modules may swallow the interrupt, so in the end its worker is killed.
    for force, seconds in ((False, _INTERRUPT_SECONDS), (True, _CANCEL_SECONDS)):
        if running:
            for reference in running:
                ray.cancel(reference, force=force)
            stopped, running = ray.wait(running, num_returns=len(running), timeout=seconds)
            ended += stopped
    for reference in ended:
        with suppress(RayError):  # Ray would print each error that nobody has looked at
            ray.get(reference)
