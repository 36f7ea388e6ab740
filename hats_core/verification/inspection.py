"""One run of the verifier: where its tasks run, and what it has found so far."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeVar

import pyarrow as pa

from hats_core.errors import HatsError, StorageError
from hats_core.execution import Executor, Progress, run_stage
from hats_core.storage import Location
from hats_core.verification.report import CHECKS, Finding, Report

T = TypeVar("T")
R = TypeVar("R")

_MOST_ITEMS_A_TASK = 32
# Damaged bytes surface as any of these, depending on which library meets them first.
_DAMAGE = (HatsError, pa.ArrowException, OSError, ValueError, TypeError, LookupError, ArithmeticError)


class Fault(NamedTuple):
    """A problem as a task returns it."""

    check: str
    file: Location
    message: str


@contextmanager
def guarded(faults: list[Fault], check: str, file: Location) -> Iterator[None]:
    """Record a failure to read `file` as a fault. A store that is out of reach is no fault of the catalog."""
    try:
        yield
    except _DAMAGE as error:
        if type(error) is StorageError and not file.is_local:
            raise
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        message = f"{cause}." if isinstance(error, HatsError) else f"{file} cannot be read ({cause})."
        faults.append(Fault(check, file, message))


def _each(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    return [function(item) for item in items]


@dataclass
class Inspection:
    root: Location
    executor: Executor
    progress: Progress | None
    quick: bool
    check_metadata: bool
    faults: list[Fault] = field(default_factory=list)
    made: set[str] = field(default_factory=set)
    files: int = 0
    skipped: list[Fault] = field(default_factory=list)

    def problem(self, check: str, file: Location, message: str) -> None:
        self.faults.append(Fault(check, file, message))

    def skip(self, check: str, file: Location, reason: str) -> None:
        self.skipped.append(Fault(check, file, reason))

    def attempt(self, check: str, file: Location, action: Callable[[], R]) -> R | None:
        """The action's result; or None, and a problem, if `file` is too damaged for it."""
        with guarded(self.faults, check, file):
            return action()
        return None

    def in_batches(self, stage: str, function: Callable[[Sequence[T]], R], items: Sequence[T]) -> Iterator[R]:
        """The result of each task, in any order. A task takes enough items to be worth sending."""
        size = min(max(len(items) // (8 * self.executor.workers), 1), _MOST_ITEMS_A_TASK)
        batches = [items[first : first + size] for first in range(0, len(items), size)]
        return (result for _, result in run_stage(self.executor, function, batches, stage, self.progress))

    def for_each(self, stage: str, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """The result for each item, in any order."""
        for results in self.in_batches(stage, partial(_each, function), items):
            yield from results

    def name(self, file: Location) -> str:
        return "." if file == self.root else file.relative_to(self.root) or str(file)

    def report(self, rows: int | None) -> Report:
        made = self.made | {fault.check for fault in self.faults}
        checks = tuple(name for name in CHECKS if name in made)
        problems, skipped = self._findings(self.faults), self._findings(self.skipped)
        return Report(str(self.root), problems, skipped, checks, rows, self.files)

    def _findings(self, faults: list[Fault]) -> list[Finding]:
        """Each once, in an order that does not depend on which task finished first."""
        found = {
            Finding(
                check,
                self.name(file),
                "It" + rest if (rest := text.removeprefix(str(file))) != text else text,
            )
            for check, file, text in faults
        }
        return sorted(found, key=lambda each: (list(CHECKS).index(each.check), each.file, each.message))
