"""Send a task to another process and take its answer, be that a worker of Ray, of Dask or of this machine."""

from __future__ import annotations

import math
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pickle import Pickler
from types import ModuleType
from typing import Any

import pyarrow as pa

from hats_core._version import __version__
from hats_core.errors import HatsError, HatsWarning, NotFoundError, StorageError
from hats_core.execution.user_code import is_users_module
from hats_core.storage import UNFINISHED_SUFFIX, Location
from hats_core.storage.traffic import count_fetched, fetched_bytes

_pickling = threading.RLock()
_task_warnings: ContextVar[list[str] | None] = ContextVar("task_warnings", default=None)


@dataclass(frozen=True)
class Answer:
    """What a worker sends back. Our errors and warnings travel in it, so that they arrive unwrapped."""

    result: Any
    warnings: Sequence[str] = ()
    fetched_bytes: int = 0

    def unwrap(self, *, is_local: bool = True) -> Any:
        """The task's result, with its warnings given and its error raised here."""
        count_fetched(self.fetched_bytes)  # for the progress that is shown here
        for message in self.warnings:
            warnings.warn(message, HatsWarning, stacklevel=2)
        if isinstance(self.result, NotFoundError) and not is_local:
            raise NotFoundError(f"{self.result} On a cluster, every node must see it under that path.")
        if isinstance(self.result, HatsError):
            raise self.result
        return self.result


@cache
def _collect_warnings() -> None:
    """Done once in a worker, since `catch_warnings` is not safe where tasks share the process."""
    show = warnings.showwarning

    def collect(message: Any, category: type[Warning], *where: Any, **more: Any) -> None:
        messages = _task_warnings.get()
        if category is HatsWarning and messages is not None:
            messages.append(str(message))
        else:
            show(message, category, *where, **more)

    warnings.showwarning = collect
    warnings.simplefilter("always", HatsWarning)


def answer(function: Callable[[Any], Any], task: Any) -> Answer:
    """Run one task, in a process that does nothing else."""
    _collect_warnings()
    messages: list[str] = []
    token, fetched_before = _task_warnings.set(messages), fetched_bytes()
    try:
        result = function(task)
    except HatsError as error:
        result = error
    finally:
        _task_warnings.reset(token)
    return Answer(result, messages, fetched_bytes() - fetched_before)


def users_modules() -> list[ModuleType]:
    """The caller's own modules, whose files a worker may not have."""
    return [
        module
        for name, module in list(sys.modules.items())
        if str(getattr(module, "__dict__", {}).get("__file__")).endswith(".py")
        and module.__name__ == name != "__main__"
        and is_users_module(name)
    ]


@contextmanager
def sent_by_value(modules: Sequence[ModuleType], cloudpickle: ModuleType) -> Iterator[None]:
    """Have these modules' code travel with the tasks. Ray brings a copy of cloudpickle of its own."""
    with _pickling:
        already = cloudpickle.list_registry_pickle_by_value()
        added = [each for each in modules if each.__name__ in sys.modules and each.__name__ not in already]
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)


class Parcel:
    """A function and its task as bytes, which a scheduler passes on without looking inside."""

    def __init__(self, function: Callable[[Any], Any], task: Any, modules: Sequence[ModuleType]) -> None:
        import cloudpickle

        with sent_by_value(modules, cloudpickle):
            self.data: bytes = cloudpickle.dumps((function, task))

    def open(self) -> tuple[Callable[[Any], Any], Any]:
        """Only ever called for bytes that the job's own driver made."""
        import cloudpickle

        return cloudpickle.loads(self.data)

    def check(self) -> None:
        """Raise unless this process can load it."""
        self.open()

    def answer(self) -> Answer:
        return answer(*self.open())


def pickled_bytes(result: Any) -> float:
    """What sending a result takes, found without copying its arrays; infinite if plain pickle cannot."""
    try:
        Pickler(counter := pa.MockOutputStream(), 5).dump(result)
    except Exception:  # whatever a user's object raises
        return math.inf
    return counter.size()


def cannot_send(scheduler: str, cause: BaseException) -> HatsError:
    return HatsError(
        f"A task cannot be sent to {scheduler}'s workers ({cause}). Your reader or function must not hold an "
        "open file, a lock or a connection: make those where they are used."
    )


def look_at(probe: Location) -> tuple[str, bool]:
    """A node's version, and whether it sees a file. It imports this by name, so the version is its own."""
    return __version__, probe.exists()


def check_nodes(folder: Location, ask: Callable[[Location], Mapping[str, tuple[str, bool]]]) -> None:
    """Raise unless every node has this version, and sees the folder. `ask` runs `look_at` on each."""
    probe = folder / f".probe.{os.urandom(8).hex()}{UNFINISHED_SUFFIX}"
    probe.write_bytes(b"shared")
    try:
        answers = ask(probe)
    finally:
        probe.remove()
    for node, (version, is_seen) in answers.items():
        if version != __version__:
            raise HatsError(f"{node} has hats-core {version}, not {__version__}. Install the same on all.")
        if not is_seen:
            raise StorageError(
                f"{node} cannot see {folder}. Put the output and --tmp-dir on a shared mount or an "
                "object store."
            )
