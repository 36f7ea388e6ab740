"""The base of a transaction: the catalog as it was found. All that is committed is conditional on that."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property

from hats_core.errors import BusyError, CatalogError, ReadOnlyError
from hats_core.format import layout
from hats_core.format.file_record import FileRecord
from hats_core.format.finding import is_finished
from hats_core.format.properties import Properties
from hats_core.storage import each_file
from hats_core.versions.durability import sync_files, sync_folders
from hats_core.versions.history import History
from hats_core.versions.identities import UNREADABLE
from hats_core.versions.inventory import Inventory
from hats_core.versions.members import find_outdated
from hats_core.versions.record import (
    FIRST_COMMAND,
    FOREIGN_COMMAND,
    MIRROR,
    NewerFormatError,
    VersionRecord,
    VersionStep,
    time_now,
)
from hats_core.versions.snapshot import Snapshot
from hats_core.versions.staging import StagedChanges, StagedSnapshot


class Base:
    """For a job that holds the lock."""

    def __init__(self, staged: StagedChanges) -> None:
        self.root, self._staged, self._history = staged.root, staged, History(staged.root)
        self._head_bytes = self._history.read_head_bytes()
        #: The last version that was recorded. Another program may have changed the files since.
        self.head = self._parse_head()

    def _parse_head(self) -> Snapshot | None:
        if self._head_bytes is None:
            return None
        try:
            return Snapshot(
                self.root, VersionRecord.from_bytes(self._head_bytes, str(self._history.head_file))
            )
        except NewerFormatError:
            raise
        except CatalogError:
            return None

    @property
    def role(self) -> str | None:
        return self.head.record.role if self.head else None

    @cached_property
    def catalog_id(self) -> str | None:
        """A catalog that has none gets one, unless it is a copy: that has its source's, or none."""
        known = self.head.record.catalog_id if self.head else None
        return known if known or self.role else new_catalog_id()

    @cached_property
    def _last_recorded(self) -> int:
        """If the head is lost or damaged, the records that are left must not be overwritten."""
        if self.head:
            return self.head.version
        names = (name.removesuffix(".json") for name in (self.root / layout.VERSIONS).children())
        numbers = sorted(int(name) for name in names if name.isdecimal())
        return numbers[-1] if numbers and numbers != [1] else 0  # a first record alone was never published

    @property
    def version(self) -> int:
        """The highest number that is taken; 0 if none is."""
        return self.snapshot.version if self.snapshot else self._last_recorded

    @cached_property
    def snapshot(self) -> Snapshot | None:
        """The catalog as its files are, if there is one. If the head differs, it is a version to record."""
        if self.head is None and not is_finished(self.root):  # which spares listing a new catalog's leaves
            return None
        found = Inventory(self._staged.list_stored, self._staged.stage, self.head)
        if not found.run():
            return None
        if self.head and _is_same_version(self.head.record, found):
            # The stamps are refreshed, so that the files of a copied catalog are read only once.
            return self.head.with_files(found.files)
        number = self._last_recorded + 1
        step, time = describe_unrecorded(number, Properties.from_bytes(found.folders[""].properties.encode()))
        record = VersionRecord(number, time or time_now(), found.rows, found.folders, found.files, (step,))
        outdated = tuple(sorted(find_outdated(StagedSnapshot(self.root, record), self.head)))
        record = replace(record, catalog_id=self.catalog_id, role=self.role, outdated=outdated)
        return StagedSnapshot(self.root, record)

    def record(self) -> None:
        """Make the base a version, unless it is one. Its readers then follow the files that are displaced."""
        if not isinstance(self.snapshot, StagedSnapshot):
            return
        record, stage = self.snapshot.record, self._staged.stage
        self.check_head()
        manifests = [path for path in manifest_paths(record) if (stage / path).exists()]
        for path in manifests:
            (stage / path).link_to(self.root / path)
        (self.root / layout.version_path(record.version)).write_bytes(data := record.to_bytes())
        sync_files(self.root, [*manifests, layout.version_path(record.version)])
        if not self._history.head_file.write_if(data, self._head_bytes):
            raise self.overtaken()
        sync_folders(self.root, [layout.HEAD])
        self._head_bytes = data
        self.head = self.snapshot = Snapshot(self.root, record)

    def check_head(self) -> None:
        if self._history.read_head_bytes() != self._head_bytes:
            raise self.overtaken()

    def overtaken(self) -> BusyError:
        return BusyError(f"Another job changed {self.root} while this one ran. Run the same command again.")

    def read_only(self) -> ReadOnlyError:
        """For a change to a mirror or a release."""
        why = (
            "whose next refresh would undo a change"
            if self.role == MIRROR
            else "which stays as it was published"
        )
        return ReadOnlyError(
            f"{self.root} is a {self.role}, {why}. Change its source, or make a catalog of your own from it "
            f"with `hats copy {self.root} NEW --working-copy` (working_copy=True)."
        )

    def keep_displaced(self, after: VersionRecord) -> list[str]:
        """Put the files that the staged changes displace into the history. Returns their paths there.

        Properties are kept even if they stay the same, since a swap hides them for a moment.
        """

        def is_displaced(path: str, record: FileRecord) -> bool:
            stays = path in after.files and after.files[path].digest == record.digest
            is_touched = path in self._staged.files or path in self._staged.deletes
            return is_touched and record != UNREADABLE and (not stays or layout.is_properties(path))

        def keep(digest: str) -> None:
            if not (target := self._history.displaced_file(digest)).exists():
                (self.root / paths[digest]).link_to(target)

        files = self.snapshot.file_records() if self.snapshot else {}
        paths = {record.digest: path for path, record in files.items() if is_displaced(path, record)}
        list(each_file(self.root, keep, paths))
        return list(map(layout.displaced_path, paths))


def new_catalog_id() -> str:
    return os.urandom(16).hex()


def manifest_paths(record: VersionRecord) -> list[str]:
    manifests = (folder.manifest for folder in record.folders.values())
    return sorted({layout.manifest_path(manifest.digest) for manifest in manifests if manifest})


def _is_same_version(record: VersionRecord, found: Inventory) -> bool:
    digests = [{path: file.digest for path, file in files.items()} for files in (record.files, found.files)]
    return record.folders == found.folders and digests[0] == digests[1]


def describe_unrecorded(version: int, properties: Properties) -> tuple[VersionStep, str | None]:
    """The step and, if it is known, the time of a version that a program without versions made."""
    if version > 1:
        return VersionStep(FOREIGN_COMMAND), None
    with suppress(ValueError):
        made = datetime.fromisoformat((properties.creation_date or "").removesuffix("UTC").removesuffix("Z"))
        return VersionStep(FIRST_COMMAND), f"{made:%Y-%m-%dT%H:%M:%SZ}"
    return VersionStep(FIRST_COMMAND), None
