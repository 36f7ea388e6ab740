"""One build from start to end: its lock, executor, workspace, clock and result."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from hats_core.dataset import StoredCollection, StoredTable, open_stored
from hats_core.dataset.journal import Swap
from hats_core.dataset.lock import OutputLock
from hats_core.dataset.publication import Publication, publishing
from hats_core.execution import Executor, ProgressEvent, open_executor, progress_bars
from hats_core.format import layout
from hats_core.shuffle import Checkpoints, Ordering, Outputs, SortedRun, narrowed
from hats_core.storage import Location, PathLike, StorageOptions
from hats_import.arguments.runtime import JobArguments
from hats_import.builds.identity import identity

T = TypeVar("T")


@dataclass(frozen=True)
class BuildResult:
    """What a build made. For a collection, the counts are those of its main catalog."""

    path: Path | str  #: a `Path` on a disk, and otherwise the URL
    rows: int
    tiles: int
    seconds: Mapping[str, float]  #: by stage
    rejected_rows: int = 0  #: set aside by this build
    added_rows: int = 0  #: by an append


@dataclass(frozen=True)
class Built:
    """A build whose files are all written: the paths that they replace, and the counts of its result."""

    deletes: Iterable[str]
    counts: dict[str, int]


@dataclass
class Job:
    publication: Publication
    workspace: Checkpoints
    own_folders: tuple[Location, ...]  #: never to be taken for input
    seconds: dict[str, float] = field(default_factory=dict)

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[stage] = self.seconds.get(stage, 0) + time.perf_counter() - began

    def run(self, stage: str, function: Callable[[T, Outputs], Any], tasks: Mapping[str, T]) -> list[Any]:
        self.publication.note_begun()
        with self.timed(stage):
            return self.workspace.run(stage, function, tasks)

    def narrowed(self, stage: str, runs: list[SortedRun], ordering: Ordering) -> list[SortedRun]:
        with self.timed("merge"):
            return narrowed(self.workspace, f"{stage} merge", runs, ordering)


def run_job(
    arguments: JobArguments, output: Location, executor: Executor | None, build: Callable[[Job], Built]
) -> BuildResult:
    """Run a build under the output's lock and publish it, or complete its swap if that was cut short."""
    homes = arguments._scratch(output), arguments._scratch(output, arguments.resume_tmp)
    scratch, records = homes[0] / "runs", homes[1] / "records"

    def tidy() -> None:
        if arguments.delete_resume_log_files:
            records.remove_tree()
        if arguments.delete_intermediate_parquet_files:
            scratch.remove_tree()
        for home in homes:
            home.remove_if_empty()

    def result(counts: Mapping[str, Any], seconds: Mapping[str, float]) -> BuildResult:
        return BuildResult(Path(output.url) if output.is_local else str(output), seconds=seconds, **counts)

    own_folders = (output, *homes)
    with publishing(output, identity(arguments, own_folders), tidy) as publication, ExitStack() as stack:
        if publication.completed is not None:
            return result(publication.completed, {})
        if not arguments.resume:
            for folder in (records, scratch):
                folder.remove_tree()
        executor = executor or stack.enter_context(open_executor(arguments._resources()))
        bars = progress_bars(plain=arguments.simple_progress_bar, **(arguments.tqdm_kwargs or {}))
        show = stack.enter_context(bars) if arguments.progress_bar else None

        def progress(event: ProgressEvent) -> None:
            publication.lock.check_if_late()
            if show:
                show(event)

        job = Job(publication, Checkpoints(scratch, records, output, executor, progress), own_folders)
        built = build(job)
        with job.timed("publish"):
            publication.commit(built.deletes, built.counts, tidy)
        return result(built.counts, job.seconds)


def settled(path: PathLike, storage_options: StorageOptions | None) -> StoredTable | StoredCollection:
    """Open what a build is to add to, first completing any swap that was cut short there."""
    location = Location.of(path, storage_options)
    if not location.is_web and (location / layout.JOURNAL).exists():
        with OutputLock(location):
            if swap := Swap.pending(location):
                swap.carry_out(location)  # its record stays, so that its own command sees that it is done
    return open_stored(location)
