"""Run more tasks than there are workers, for as long as they mostly wait on the network.

A task may start early, and fetch footers and a few pages. Once it wants more memory than a small allowance,
or to call a user's function, it waits for its *turn*: until a plain pool of threads would have started it.
So many requests are in flight on any number of cores, and the memory budget and `workers` still hold.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

TASKS_AT_ONCE = 32


class _Queue:
    """The tasks whose results have not been taken. The oldest always has its turn, so none waits forever."""

    def __init__(self, workers: int) -> None:
        self._workers, self._changed = workers, threading.Condition()
        self._is_done: dict[int, bool] = {}
        self._is_closed = False

    def note(self, number: int, *, is_done: bool) -> None:
        with self._changed:
            self._is_done[number] = is_done
            self._changed.notify_all()

    def remove(self, number: int) -> None:
        with self._changed:
            del self._is_done[number]
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def wait_for(self, number: int) -> None:
        def has_come() -> bool:
            older = [is_done for other, is_done in self._is_done.items() if other < number]
            return self._is_closed or (older.count(False) < self._workers and len(older) < 2 * self._workers)

        with self._changed:
            self._changed.wait_for(has_come)
            if self._is_closed:
                raise CancelledError


@dataclass
class _Ticket:
    queue: _Queue
    number: int
    allowance: float


_ticket: ContextVar[_Ticket | None] = ContextVar("ticket", default=None)


def spend(nbytes: float) -> None:
    """Say that the running task is about to take this much more memory. That may wait for its turn.

    So it must not be called under a lock that an older task may want.
    """
    if ticket := _ticket.get():
        ticket.allowance -= nbytes
        if ticket.allowance < 0:
            ticket.queue.wait_for(ticket.number)


def take_turn() -> None:
    """Wait, if the running task was started early, until it is one of the `workers` that may do anything."""
    spend(math.inf)


def map_in_turns(
    function: Callable[[T], R], tasks: Iterable[T], *, workers: int, allowance: int, ordered: bool = False
) -> Iterator[tuple[int, R]]:
    """As `Executor.map`, on threads, with `allowance` bytes for each task that is started early."""
    queue, at_once = _Queue(workers), max(TASKS_AT_ONCE, 2 * workers)

    def run(number: int, task: T) -> R:
        _ticket.set(_Ticket(queue, number, allowance))
        try:
            return function(task)
        finally:
            queue.note(number, is_done=True)

    waiting = enumerate(tasks)
    running: dict[Future[R], int] = {}
    pool = ThreadPoolExecutor(at_once, thread_name_prefix="hats")
    try:
        while True:
            for number, task in islice(waiting, at_once - len(running)):
                queue.note(number, is_done=False)
                running[pool.submit(run, number, task)] = number
            if not running:
                return
            candidates = islice(running, 1) if ordered else running
            future = min(wait(candidates, return_when=FIRST_COMPLETED).done, key=running.__getitem__)
            queue.remove(number := running.pop(future))
            yield number, future.result()
    finally:
        queue.close()
        pool.shutdown(cancel_futures=True)
