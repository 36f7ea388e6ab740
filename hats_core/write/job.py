"""Run steps as one transaction: its lock, executor, checkpoints, clock and results."""

from __future__ import annotations

import re
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from hats_core.errors import (
    ArgumentError,
    CatalogError,
    CatalogExistsError,
    DataError,
    HatsError,
    NotFoundError,
    VersionError,
)
from hats_core.execution import Executor, Progress, ProgressEvent, open_executor, progress_bars
from hats_core.execution.checkpoints import Checkpoints, ScratchSpent, TaskOutputs
from hats_core.execution.digest import digest
from hats_core.execution.sizing import Sizing, most_chunk_bytes
from hats_core.format.finding import is_finished
from hats_core.shuffle import Ordering, SortedRun, reduce_fan_in
from hats_core.shuffle.fitting import fitting_chunk_bytes, is_worth_compressing
from hats_core.storage import Location, PathLike, StorageOptions
from hats_core.table import StoredCollection, StoredTable, open_stored
from hats_core.table.opening import RecordedVersion, main_table
from hats_core.versions.commit import Commit
from hats_core.versions.history_edits import COMMITTED
from hats_core.versions.record import VersionStep
from hats_core.versions.transaction import Transaction, open_transaction, settle
from hats_core.write.spec import JobSpec

T = TypeVar("T")
R = TypeVar("R")

_RUNS, _RECORDS = "runs", "records"
_MOST_INPUT_NAMES = 100_000


@dataclass(frozen=True)
class BuildResult:
    """What a build made. For a collection, the counts are those of its main catalog."""

    path: Path | str  #: a `Path` on a disk, and otherwise the URL
    rows: int
    tiles: int
    seconds: Mapping[str, float]  #: by stage
    rejected_rows: int = 0  #: set aside by this build
    added_rows: int = 0  #: by an append, beside those that it replaced
    replaced_rows: int = 0  #: by an append with a key; rows that were equal already do not count
    deleted_rows: int = 0  #: or in a dry run, those that would be
    nested_rows: int = 0  #: the detections that went into nested columns
    replaced_detections: int = 0  #: by an append with a key of detections, or by an update
    deleted_detections: int = 0
    skipped_files: int = 0  #: that an append passed over, since they are in already
    matched_rows: int = 0  #: that have a key of the input, for added columns or an update
    version: int | None = None  #: the version that this build made; None if it changed nothing
    tagged_version: int | None = None  #: by a tag
    pruned_versions: tuple[int, ...] = ()  #: by the transaction, as are the `freed_bytes`
    freed_bytes: int = 0


@dataclass(frozen=True)
class RowCounts:
    """The counts of a `BuildResult`, which a swap's record keeps for the run that completes it."""

    rows: int
    tiles: int
    rejected_rows: int = 0
    added_rows: int = 0
    replaced_rows: int = 0
    deleted_rows: int = 0
    nested_rows: int = 0
    replaced_detections: int = 0
    deleted_detections: int = 0
    skipped_files: int = 0
    matched_rows: int = 0


@dataclass(frozen=True)
class Outcome:
    """A step whose files are all written. If it wrote none and removes none, it has changed nothing."""

    removed: Iterable[str]  #: the paths that go, from the output's root
    counts: RowCounts | None  #: None for those of the catalog as the step leaves it
    command: str = "import"  #: as the history names it
    changes: Mapping[str, int] = field(default_factory=dict)  #: for the history, such as `added_rows`
    inputs: Sequence[str] = ()  #: the names of the files that it read, for the history
    details: Mapping[str, Any] = field(default_factory=dict)  #: other facts for the history, as JSON values
    tagged: int | None = None  #: the version whose tag it edited
    outdated: Iterable[str] | None = None  #: if it brings a whole state, the members that are untrue in that


@dataclass
class Job:
    """What one step works with."""

    transaction: Transaction
    checkpoints: Checkpoints
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def sizing(self) -> Sizing:
        return self.checkpoints.sizing

    @property
    def scratch(self) -> Location:
        return self.checkpoints.scratch

    def open_base(self) -> StoredTable | StoredCollection:
        """The catalog at the output, with all that earlier steps have staged."""
        return self.open_folder(self.transaction.root)

    def open_folder(self, location: Location) -> StoredTable | StoredCollection:
        """As `open_base`, for a member of the output or a catalog elsewhere."""
        staged = self.transaction.staged
        return RecordedVersion(staged).open_folder(location) if staged else open_stored(location)

    def is_finished(self, location: Location) -> bool:
        """Whether `open_folder` has anything to open there."""
        folder = "" if location == self.transaction.root else location.relative_to(self.transaction.root)
        return is_finished(location) if folder is None else self.transaction.is_finished(folder)

    def fit(self, nbytes: int, columns: int) -> None:
        """Size the tasks for rows of so many bytes in all. It counts only before the first stage."""
        chunk_bytes = fitting_chunk_bytes(
            nbytes, columns, self.sizing.workers, most_chunk_bytes(self.checkpoints.executor)
        )
        self.checkpoints.fit(chunk_bytes, compresses=is_worth_compressing(nbytes))

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[stage] = self.seconds.get(stage, 0) + time.perf_counter() - began

    def run(self, stage: str, function: Callable[[T, TaskOutputs], R], tasks: Mapping[str, T]) -> list[R]:
        """Run the tasks, given by their digests, that no earlier run has finished."""
        self.transaction.note_begun()
        with self.timed(stage):
            return self.checkpoints.run(stage, function, tasks)

    def discard_work(self, members: Iterable[str], suffix: str) -> None:
        """Remove all that a failed job wrote, whose leaves in these folders of its output have a suffix."""
        for destination in map(self.transaction.destination, members):
            destination.suffixes.add(suffix)
        self.transaction.discard()

    def reduce_fan_in(
        self, stage: str, runs: Sequence[SortedRun], ordering: Ordering, *, spend: bool = True
    ) -> list[SortedRun]:
        with self.timed("merge"):
            return reduce_fan_in(self.checkpoints, f"{stage} merge", runs, ordering, spend=spend)


@dataclass(frozen=True)
class Step:
    """One command of a transaction."""

    #: A digest of its settings and input, which tells whether a swap that was cut short is its own.
    identity: str
    build: Callable[[Job], Outcome]
    suits: frozenset[str] = frozenset()  #: the roles of copies that it may be run on, such as `MIRROR`


def run_job(
    spec: JobSpec,
    identity: str,
    build: Callable[[Job], Outcome],
    executor: Executor | None = None,
    show: Progress | None = None,
) -> BuildResult:
    """Run a transaction of one step."""
    return run_steps(spec, [Step(identity, build)], executor, show)[0]


def run_steps(
    spec: JobSpec, steps: Sequence[Step], executor: Executor | None = None, show: Progress | None = None
) -> list[BuildResult]:
    """Run steps in turn under the output's lock, and commit them as one version, or none of them.

    If the same steps were cut short during their swap, that is completed instead.
    """
    identity = digest([step.identity for step in steps], spec.dry_run)
    with open_transaction(spec.output, identity, partial(_remove_scratch, spec)) as transaction:
        if transaction.completed:
            return _results(spec.output, transaction.completed, [{}] * len(steps))
        if (role := transaction.base.role) and any(role not in step.suits for step in steps):
            raise transaction.base.read_only()
        with (
            _working(spec, executor, show) as (executor, show),
            _leaving_nothing_if_refused(spec, transaction),
        ):
            results, seconds = [], []
            for number, step in enumerate(steps):
                job = _begin_step(spec, transaction, number, executor, show)
                results.append(_run_step(job, step))
                seconds.append(job.seconds)
            if spec.dry_run:
                commit = Commit(results, transaction.base.head.version if transaction.base.head else 1)
                transaction.discard()
            else:
                with job.timed("publish"):
                    commit = transaction.commit(results, spec.message)
        return _results(spec.output, commit, seconds)


@contextmanager
def open_step(spec: JobSpec) -> Iterator[tuple[Job, Callable[[Callable[[Job], Outcome]], BuildResult]]]:
    """A transaction of one step that the caller feeds bit by bit, and the function that ends and commits it.

    No rerun could tell that it is given the same, so all that is not committed is thrown away.
    """
    identity, is_committing = secrets.token_hex(12), False

    def commit(build: Callable[[Job], Outcome]) -> BuildResult:
        nonlocal is_committing
        result = _run_step(job, Step(identity, build))
        is_committing = True
        with job.timed("publish"):
            done = transaction.commit([result], spec.message)
        return _results(spec.output, done, [job.seconds])[0]

    with open_transaction(spec.output, identity, partial(_remove_scratch, spec)) as transaction:
        if transaction.base.role:
            raise transaction.base.read_only()
        try:
            with _working(spec, None, None) as (executor, show):
                job = _begin_step(spec, transaction, 0, executor, show)
                yield job, commit
        finally:
            if transaction.has_begun and not is_committing:
                transaction.discard()


@contextmanager
def _working(
    spec: JobSpec, executor: Executor | None, show: Progress | None
) -> Iterator[tuple[Executor, Progress | None]]:
    """The job's executor and progress bars, unless the caller has brought them."""
    if not spec.resume:
        for folder in (spec.records_home / _RECORDS, spec.scratch_home / _RUNS):
            folder.remove_tree()
    with ExitStack() as stack:
        executor = executor or stack.enter_context(open_executor(spec.resources))
        if spec.progress_style is not None:
            show = stack.enter_context(progress_bars(**spec.progress_style))
        yield executor, show


def _remove_scratch(spec: JobSpec) -> None:
    if not spec.keeps_records:
        (spec.records_home / _RECORDS).remove_tree()
    if not spec.keeps_scratch:
        (spec.scratch_home / _RUNS).remove_tree()
    for home in (spec.scratch_home, spec.records_home):
        home.remove_if_empty()


@contextmanager
def _leaving_nothing_if_refused(spec: JobSpec, transaction: Transaction) -> Iterator[None]:
    """Rows that a catalog refuses must not stay in its folder, which may be public.

    After any other failure the work stays, so that the same command can resume. So does that of a first
    import, whose folder is no catalog yet.
    """
    try:
        yield
    except Exception as error:
        is_refusal = isinstance(error, DataError | ArgumentError | CatalogExistsError | VersionError)
        with suppress(HatsError):
            if transaction.has_begun and (spec.dry_run or (is_refusal and is_finished(spec.output))):
                transaction.discard()
        raise


def _begin_step(
    spec: JobSpec, transaction: Transaction, number: int, executor: Executor, show: Progress | None
) -> Job:
    """The tasks of a later step are resumed only on the very files that the steps before it left."""

    def progress(event: ProgressEvent) -> None:
        transaction.lock.check_if_late()
        if show:
            show(event)

    scratch, records = spec.scratch_home / _RUNS, spec.records_home / _RECORDS
    if number:
        folder = f"step{number + 1}-{transaction.fingerprint_state()[:16]}"
        scratch, records = scratch / folder, records / folder
    keeps = spec.keeps_scratch
    return Job(
        transaction, Checkpoints(scratch, records, spec.output, executor, progress, keeps_scratch=keeps)
    )


def _run_step(job: Job, step: Step) -> dict[str, Any]:
    """Returns the step's part of a `BuildResult`."""
    outcome = None
    while outcome is None:
        with suppress(ScratchSpent):
            outcome = step.build(job)
    names = tuple(re.split(r"[/\\]", name)[-1] for name in outcome.inputs[:_MOST_INPUT_NAMES])
    counts = {name: int(count) for name, count in outcome.changes.items()}
    counts |= {"input_files": len(outcome.inputs)} if len(outcome.inputs) > len(names) else {}
    with job.timed("publish"):
        job.transaction.end_step(
            VersionStep(outcome.command, counts, names, outcome.details), outcome.removed, outcome.outdated
        )
    return asdict(outcome.counts or _count_rows(job)) | {"tagged_version": outcome.tagged}


def _count_rows(job: Job) -> RowCounts:
    with suppress(
        CatalogError, NotFoundError
    ):  # a version may be restored or copied as it is, however damaged
        table = main_table(job.open_base())
        return RowCounts(table.properties.total_rows or 0, len(table.tiles))
    return RowCounts(0, 0)


def _results(output: Location, commit: Commit, seconds: Sequence[Mapping[str, float]]) -> list[BuildResult]:
    whole: dict[str, Any] = {
        "path": Path(output.url) if output.is_local else str(output),
        "version": commit.current_version if commit.is_new else None,
        "pruned_versions": tuple(commit.pruned_versions),
        "freed_bytes": commit.freed_bytes,
    }
    results = [
        BuildResult(**whole, **each, seconds=own) for each, own in zip(commit.results, seconds, strict=True)
    ]
    return [
        replace(each, tagged_version=commit.current_version) if each.tagged_version == COMMITTED else each
        for each in results
    ]


def open_settled(path: PathLike, storage_options: StorageOptions | None) -> StoredTable | StoredCollection:
    """Open what a build is to add to, first completing any swap that was cut short there."""
    location = Location.of(path, storage_options)
    settle(location)
    return open_stored(location)
