"""A transaction: any number of steps that are staged on one base, and committed as one version or not at all.

A step writes to the destinations that it asks for, and is then ended. The next step reads the catalog with
all that was staged so far. Tags and pruning are committed together with the files.
"""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from hats_core.errors import (
    CatalogError,
    CatalogExistsError,
    HatsError,
    HatsWarning,
    NotFoundError,
    listed,
)
from hats_core.format import layout
from hats_core.format.file_record import digest_bytes
from hats_core.format.finding import find_properties, inner_members, is_finished
from hats_core.format.manifest import Manifest
from hats_core.storage import UNFINISHED_SUFFIX, Location, each_file
from hats_core.versions.base import Base
from hats_core.versions.commit import Commit, PendingCommit
from hats_core.versions.durability import postponed_signals
from hats_core.versions.history import History
from hats_core.versions.history_edits import COMMITTED, HistoryEdits
from hats_core.versions.inventory import DAMAGE, Inventory
from hats_core.versions.journal import Journal, remove_empty_folders
from hats_core.versions.listing import SUMMARY_PAGES
from hats_core.versions.lock import OutputLock
from hats_core.versions.record import VersionRecord, VersionStep, time_now
from hats_core.versions.snapshot import Snapshot
from hats_core.versions.staging import Destination, StagedChanges, StagedSnapshot


@dataclass(frozen=True)
class Lineage:
    """Whose version the new one is. A copy sets it; otherwise it is the base's."""

    catalog_id: str | None
    role: str | None
    least_version: int = 1  #: the number if the next one is lower, so that a mirror's are its source's


class Transaction:
    """Use `open_transaction` to get one. Paths and folders are from the root."""

    def __init__(
        self, root: Location, job: str, lock: OutputLock, tidy: Callable[[], None], ending: ExitStack
    ) -> None:
        self.root, self.lock, self._job, self._tidy, self._ending = root, lock, job, tidy, ending
        #: What this same job did, if it was cut short while swapping and has now been completed.
        self.completed: Commit | None = None
        self._begin()

    def _begin(self) -> None:
        self._staged = StagedChanges(self.root)
        self._destinations: dict[str, Destination] = {}  # of the running step
        self._used_folders: set[str] = set()
        self._begun = _read_begun(self.root)
        self._steps: list[VersionStep] = []
        #: Whether this job has written anything. Until then, all that is there is an earlier job's.
        self.has_begun = False
        self._state: StagedSnapshot | None = None
        self.history = HistoryEdits(self.root)
        self.base = Base(self._staged)
        self.lineage = Lineage(self.base.catalog_id, self.base.role)

    # ---- What a step reads ----

    @property
    def staged(self) -> StagedSnapshot | None:
        """The catalog with the changes of the earlier steps; None if they have made none."""
        return self._state

    def require_state(self) -> Snapshot:
        """The catalog as the running step finds it."""
        if (state := self._state or self.base.snapshot) is None:
            raise CatalogError(f"{self.root} has no readable properties. Restore them.")
        return state

    def find_version(self, version: int | str) -> Snapshot:
        """A version by its number or its tag. A tag that is yet to be committed gives the state."""
        number, base = self.history.find_number(version), self.base.snapshot
        if number == COMMITTED:
            return self.require_state()
        if base and number == base.version:
            return base
        return Snapshot(self.root, History(self.root).require_record(number, self.base.version))

    def fingerprint_state(self) -> str:
        """A digest of the data files that the running step finds, if earlier steps have changed any."""
        digests = (entry.record.digest for _, entry in (self._state.entries() if self._state else ()))
        return digest_bytes("".join(digests).encode())

    def _find_old_manifest(self, folder: str) -> Manifest | None:
        """Each of its entries must be checked before it is relied on."""
        with suppress(*DAMAGE):
            if (last := self._state or self.base.head) and folder in last.record.folders:
                return last.manifest(folder)
        return None

    def is_finished(self, folder: str) -> bool:
        """Whether the running step finds a catalog or a collection in a folder."""
        return any(self._staged.has(layout.join(folder, name)) for name in layout.PROPERTIES_FILES)

    # ---- Where a step writes ----

    def destination(self, folder: str = "") -> Destination:
        """The root, or a folder in it."""
        if folder not in self._destinations:
            in_place = not self._staged and not self.is_finished(folder)
            old_manifest = partial(self._find_old_manifest, folder)
            self._destinations[folder] = Destination(self._staged, folder, in_place, old_manifest)
            self._used_folders.add(folder)
        return self._destinations[folder]

    def claim(self, folder: str = "", *, overwrite: bool) -> Destination:
        """The destination of something new. A finished catalog there is an error unless `overwrite`."""
        destination = self.destination(folder)
        if not (destination.in_place or overwrite) and self.is_finished(folder):
            raise CatalogExistsError(
                f"There is a finished catalog at {destination.final}. Choose another output, "
                "or replace it with --overwrite (overwrite=True)."
            )
        return destination

    def refuse_foreign_pages(self, paths: Iterable[str]) -> None:
        """Raise if one of these paths holds a provider's own page, of which no version has a copy."""
        for folder, _, name in (path.rpartition("/") for path in paths):
            if name in SUMMARY_PAGES:
                self.destination(folder).refuse_foreign_pages([name])

    def note_begun(self) -> None:
        """Record the folders that are being written in place, for a later job that has no use for them."""
        self.has_begun = True
        begun = self._begun | {name for name, each in self._destinations.items() if each.in_place}
        if begun != self._begun:
            (self.root / layout.BEGUN).write_bytes(json.dumps(sorted(begun)).encode())
            self._begun = begun

    def replaced_files(self, folders: Iterable[str] | None = None) -> list[str]:
        """The layout's files not written anew, in these destinations and an old collection's members."""
        suffixes = {name: set(self._destinations[name].suffixes) for name in folders or self._destinations}
        pending = list(suffixes)
        for name in pending:
            with suppress(HatsError):
                if self._state and name in self._state.record.folders:
                    old = self._state.properties(name)
                else:
                    old = find_properties(self.root / name if name else self.root)[1]
                suffixes[name].add(old.suffix)
                for member in (layout.join(name, inner) for inner in inner_members(old)):
                    if member not in suffixes:
                        suffixes[member] = set()
                        pending.append(member)
        written = self._written()
        return [
            path for name in suffixes for path in self._own_files(name, suffixes[name]) if path not in written
        ]

    def _own_files(self, folder: str, suffixes: Iterable[str] = ()) -> list[str]:
        paths = Destination(self._staged, folder, False, lambda: None).own_files(suffixes)
        return [layout.join(folder, path) for path in paths]

    def _written(self) -> set[str]:
        return {layout.join(name, path) for name, each in self._destinations.items() for path in each.written}

    def end_step(
        self, step: VersionStep, removed: Iterable[str] = (), outdated: Iterable[str] | None = None
    ) -> None:
        """Take what the running step wrote and removed into the state. With neither, it changed nothing.

        Members stay `outdated` until they are built again, unless the step brings a list of its own.
        """
        written, destinations = self._written(), self._destinations.items()
        self._destinations = {}
        self._steps.append(step)
        self.has_begun = True
        if not (deletes := set(removed) - written) and not written:
            return
        in_place = {
            layout.join(name, path)
            for name, each in destinations
            for path in each.written
            if each.in_place and not layout.is_properties(path)
        }
        folder, moves = self._staged.next_folder, written - in_place
        found = folder.files()
        if lost := sorted(moves - found.keys()):
            raise CatalogError(f"{listed(lost, 3)} went missing from {folder}. Run the same command again.")
        for name in (name for name, each in destinations if each.in_place):
            self._staged.forget_listing(name)
        before = self._state or self.base.snapshot
        self._staged.add_step({path: found[path] for path in moves}, in_place, deletes)
        after = Inventory(
            self._staged.list_changed,
            self._staged.stage,
            before,
            {name: each.manifest for name, each in destinations if each.manifest},
            {
                layout.join(name, p): digest
                for name, each in destinations
                for p, digest in each.digests.items()
            },
            moves,
        )
        if not after.run():
            raise CatalogError(f"The job wrote no readable properties for {self.root}. Check its settings.")
        record = VersionRecord(max(self.base.version, 1), "", after.rows, after.folders, after.files)
        if outdated is None:
            built = {name for name, each in destinations if each.manifest}
            outdated = set(before.record.outdated if before else ()) - built
        outdated = tuple(sorted(after.folders.keys() & outdated))
        self._state = StagedSnapshot(
            self.root,
            replace(record, catalog_id=self.lineage.catalog_id, outdated=outdated),
            step_folders=tuple(self._staged.step_folders),
            places={path: file.location for path, file in self._staged.files.items() if path in after.files},
        )

    # ---- The end ----

    def commit(self, results: list[dict[str, Any]], message: str | None = None) -> Commit:
        """Swap in all that was staged. A version is made only if a step changed the catalog's files."""
        self.lock.check()
        abandoned = {
            path
            for folder in self._begun - {"", *self._used_folders}
            if not is_finished(self.root / folder)
            for path in self._own_files(folder)
        }
        pending = PendingCommit(
            self._job, self.base, self._staged, self.history, self._new_record(message), abandoned
        )
        commit, journal = pending.prepare(results, message)
        if journal is None:
            self._clear()
            return commit
        self.lock.check()
        self._ending.enter_context(postponed_signals())
        if not journal.create(self.root):
            raise self.base.overtaken()
        self.complete(journal)
        return commit

    def _new_record(self, message: str | None) -> VersionRecord | None:
        if self._state is None:
            return None
        number = max(self.base.version + 1, self.lineage.least_version)
        return replace(
            self._state.record,
            version=number,
            time=time_now(),
            steps=tuple(self._steps),
            message=message,
            catalog_id=self.lineage.catalog_id,
            role=self.lineage.role,
            skipped=number - self.base.version - 1,
        )

    def complete(self, journal: Journal) -> None:
        """Carry out a committed swap. The transaction then begins anew, on the result."""
        journal.carry_out(self.root, self.lock.check_if_late)
        self._clear()
        self.lock.check_if_late()
        (self.root / layout.JOURNAL).remove()
        self.root.sync()
        self._begin()

    def discard(self) -> None:
        """Remove all that the steps have written, and the job's scratch files."""
        self.lock.check()
        unfinished = {name for name in self._begun if not is_finished(self.root / name)}
        paths = self._staged.in_place.union(*map(self._own_files, unfinished - self._destinations.keys()))
        for name, each in self._destinations.items():
            own = {*each.own_files(each.suffixes), *each.written} if each.in_place else ()
            paths.update(layout.join(name, path) for path in own)
        list(each_file(self.root, lambda path: (self.root / path).remove(), paths))
        remove_empty_folders(self.root, paths)
        self._clear()
        self._begin()

    def _clear(self) -> None:
        """Remove the stage, the scratch files, and what a killed job left half written in the root."""
        self._staged.stage.remove_tree()
        self._tidy()
        for name in self.root.children():
            if name.endswith(UNFINISHED_SUFFIX):
                (self.root / name).remove()


@contextmanager
def open_transaction(
    root: Location, job: str = "", tidy: Callable[[], None] = lambda: None
) -> Iterator[Transaction]:
    """Lock an output, and complete any swap that was cut short there.

    Parameters
    ----------
    job
        A digest of the job's settings and input, which tells whether such a swap is this job's own.
    tidy
        Removes the job's scratch files, once they are of no more use.
    """
    try:
        with ExitStack() as ending, OutputLock(root) as lock:
            transaction = Transaction(root, job, lock, tidy, ending)
            if journal := Journal.find_pending(root):
                with postponed_signals():
                    transaction.complete(journal)
                if job and journal.job == job:
                    transaction.completed = Commit(**journal.result)
                else:
                    message = f"An earlier job on {root}, with other settings or input, was cut short."
                    warnings.warn(f"{message} It has now been completed.", HatsWarning, stacklevel=3)
            yield transaction
    finally:
        root.remove_if_empty()


def settle(root: Location) -> None:
    """Carry out a swap that was cut short. Its journal stays, so that its own command sees it done."""
    if not root.is_web and (root / layout.JOURNAL).exists():
        with postponed_signals(), OutputLock(root) as lock:
            if journal := Journal.find_pending(root):
                journal.carry_out(root, lock.check_if_late)


def with_properties(changed: Iterable[str], removed: Collection[str], paths: Iterable[str]) -> list[str]:
    """The paths to swap in. If any, they include all properties, whose absence keeps other readers out."""
    changed = set(changed)
    return sorted(changed.union(filter(layout.is_properties, paths))) if changed or removed else []


def _read_begun(root: Location) -> set[str]:
    with suppress(NotFoundError, ValueError, TypeError, AttributeError):
        names = json.loads((root / layout.BEGUN).read_bytes())
        return {name for name in names if name == "" or layout.is_inside(name)}
    return set()
