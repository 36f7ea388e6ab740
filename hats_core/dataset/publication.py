"""One job's claim on an output folder, from taking the lock to swapping its files in."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from hats_core.dataset.finding import find_properties, is_finished
from hats_core.dataset.journal import Swap, is_inside
from hats_core.dataset.lock import OutputLock
from hats_core.errors import CatalogError, CatalogExistsError, HatsError, HatsWarning, NotFoundError, listed
from hats_core.format import layout
from hats_core.format.properties import Properties
from hats_core.storage import UNFINISHED_SUFFIX, Location


@dataclass
class Destination:
    """Where one table or collection is being written.

    A new one is written in place, since an object store cannot rename; one that replaces another is
    staged. The properties files are always staged, so that they appear last.
    """

    final: Location
    stage: Location
    in_place: bool
    written: set[str] = field(default_factory=set)
    suffixes: set[str] = field(default_factory=set)

    @property
    def folder(self) -> Location:
        """Where the data files go for now."""
        return self.final if self.in_place else self.stage

    def add(self, path: str) -> Location:
        """Count a file as part of the result, and say where to write it."""
        self.written.add(path)
        return (self.stage if layout.is_properties(path) else self.folder) / path

    def current(self, path: str) -> Location:
        """Where a file of the result can be read now: as just written, or as it was before."""
        return self.add(path) if path in self.written else self.final / path


class Publication:
    """Use `publishing` to get one."""

    def __init__(self, root: Location, job: str, lock: OutputLock) -> None:
        self.root, self._job, self.lock = root, job, lock
        self._destinations: dict[str, Destination] = {}
        self._begun = _begun_before(root)
        #: The result of this same job, if it was cut short while swapping and has now been completed.
        self.completed: dict[str, Any] | None = None

    def destination(self, member: str = "") -> Destination:
        """The root, or a folder in it."""
        if member not in self._destinations:
            stage = self.root / layout.STAGE
            final, stage = (self.root / member, stage / member) if member else (self.root, stage)
            self._destinations[member] = Destination(final, stage, in_place=not is_finished(final))
        return self._destinations[member]

    def claim(self, member: str = "", *, overwrite: bool) -> Destination:
        """The destination of something new. A finished catalog there is an error unless `overwrite`."""
        destination = self.destination(member)
        if not destination.in_place and not overwrite:
            raise CatalogExistsError(
                f"There is a finished catalog at {destination.final}. Choose another output, "
                "or replace it with --overwrite (overwrite=True)."
            )
        return destination

    def note_begun(self) -> None:
        """Record the folders that are being written in place, for a later job that has no use for them."""
        begun = self._begun | {name for name, each in self._destinations.items() if each.in_place}
        if begun != self._begun:
            (self.root / layout.BEGUN).write_bytes(json.dumps(sorted(begun)).encode())
            self._begun = begun

    def _abandoned_files(self) -> Iterator[str]:
        for name in self._begun - {"", *self._destinations}:
            if not is_finished(self.root / name):
                yield from (f"{name}/{own}" for own in _own_files(self.root / name, {layout.DEFAULT_SUFFIX}))

    def replaced_files(self, members: Iterable[str] | None = None) -> list[str]:
        """The layout's files not written anew, in these destinations and an old collection's members."""
        folders = {name: set(self._destinations[name].suffixes) for name in members or self._destinations}
        pending = list(folders)
        for name in pending:
            with suppress(HatsError):
                old = find_properties(self.root / name if name else self.root)[1]
                folders[name].add(old.suffix)
                for member in (_joined(name, inner) for inner in _inner_members(old)):
                    if member not in folders:
                        folders[member] = set()
                        pending.append(member)
        written = self._written()
        return [
            path
            for name, suffixes in folders.items()
            for own in _own_files(self.root / name if name else self.root, suffixes | {layout.DEFAULT_SUFFIX})
            if (path := _joined(name, own)) not in written
        ]

    def _written(self) -> set[str]:
        return {_joined(name, path) for name, each in self._destinations.items() for path in each.written}

    def commit(
        self, deletes: Iterable[str], result: dict[str, Any], tidy: Callable[[], None] | None = None
    ) -> None:
        """Swap in all that was written and delete these paths. `tidy` runs before the record is dropped."""
        stage = self.root / layout.STAGE
        staged = stage.files()
        moves = sorted(
            _joined(name, path)
            for name, each in self._destinations.items()
            for path in each.written
            if not each.in_place or layout.is_properties(path)
        )
        unwanted = sorted({*deletes, *self._abandoned_files()} - self._written())
        self.lock.check()
        if lost := [path for path in moves if path not in staged]:
            raise CatalogError(f"{listed(lost, 3)} went missing from {stage}. Run the same command again.")
        swap = Swap(self._job, {path: staged[path].size for path in moves}, unwanted, result)
        replaces = not all(each.in_place for each in self._destinations.values())
        for path in moves if replaces else ():  # the old files are about to go
            (stage / path).sync()
        swap.record(self.root)
        if replaces:
            (self.root / layout.JOURNAL).sync()
        self._complete(swap, tidy)

    def _complete(self, swap: Swap, tidy: Callable[[], None] | None) -> None:
        swap.carry_out(self.root)
        if tidy:
            tidy()
        for name in self.root.children():
            if name.endswith(UNFINISHED_SUFFIX):
                (self.root / name).remove()
        self._begun = set()
        (self.root / layout.JOURNAL).remove()


@contextmanager
def publishing(
    root: Location, job: str = "", tidy: Callable[[], None] | None = None
) -> Iterator[Publication]:
    """Lock an output and complete any swap left there. `job` tells whether that swap was this job's own."""
    try:
        with OutputLock(root) as lock:
            publication = Publication(root, job, lock)
            if swap := Swap.pending(root):
                publication._complete(swap, tidy)
                if job and swap.job == job:
                    publication.completed = swap.result
                else:
                    message = f"An earlier job on {root}, with other settings or input, was cut short."
                    warnings.warn(f"{message} It has now been completed.", HatsWarning, stacklevel=3)
            yield publication
    except BaseException:
        root.remove_if_empty()
        raise


def _begun_before(root: Location) -> set[str]:
    with suppress(NotFoundError, ValueError, TypeError, AttributeError):
        names = json.loads((root / layout.BEGUN).read_bytes())
        return {name for name in names if name == "" or is_inside(name)}
    return set()


def _joined(folder: str, path: str) -> str:
    return f"{folder}/{path}" if folder else path


def _inner_members(properties: Properties) -> list[str]:
    """The members of a collection that lie in its own folder. Those elsewhere are not its to delete."""
    if properties.product_type:
        return []
    names = [properties.primary_table, *properties.margins, *properties.indexes.values()]
    return [name for name in names if name not in (".", "..") and not set(name) & set("/:")]


def _own_files(folder: Location, suffixes: set[str]) -> Iterator[str]:
    below = (f"{layout.DATASET}/{path}" for path in (folder / layout.DATASET).files())
    for path in (*folder.children(), *below):
        if (
            layout.is_own_file(path, suffixes)
            or path.endswith(UNFINISHED_SUFFIX)
            or is_own_summary(folder, path)
        ):
            yield path


def is_own_summary(folder: Location, path: str) -> bool:
    """Whether this is a README or an index.html that we wrote."""
    is_summary = path in (layout.SUMMARY_HTML, layout.SUMMARY_MARKDOWN)
    return is_summary and layout.SUMMARY_MARK.encode() in (folder / path).read_bytes()
