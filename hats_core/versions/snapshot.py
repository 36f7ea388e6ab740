"""One recorded version of a catalog or collection, and finding its files after later changes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hats_core.errors import CatalogError, NotFoundError, VersionError
from hats_core.format import layout
from hats_core.format.file_record import FileRecord, digest_bytes
from hats_core.format.finding import MOST_PROPERTIES_BYTES, parse_properties
from hats_core.format.manifest import Entry, Manifest
from hats_core.format.properties import Properties
from hats_core.parquet.reader import read_footer_bytes
from hats_core.parquet.writer import CONTENT_KEY, is_own_footer
from hats_core.storage import TAIL_BYTES, Location, OpenFile, each_file
from hats_core.versions.history import ABSENT, History
from hats_core.versions.record import VersionRecord
from hats_core.versions.stored_file import GONE, Opened, StoredFile, is_same_file, open_if_same

#: A file with no footer and of more bytes than this, such as a sky map, is not read whole to identify it.
MOST_HASHED_BYTES = 4 << 20
REWRITE_SAMPLE = 8


def spread_sample(count: int, most: int) -> list[int]:
    """The numbers of at most `most` among `count` things, evenly spread."""
    taken = min(count, most)
    return [(2 * step + 1) * count // (2 * taken) for step in range(taken)]


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A version's record, with its manifests read on first use. Folders are named from the root."""

    root: Location
    record: VersionRecord
    _manifests: dict[str, Manifest] = field(default_factory=dict, repr=False)
    _properties: dict[str, Properties] = field(default_factory=dict, repr=False)  #: by their text

    @property
    def version(self) -> int:
        return self.record.version

    def locate(self, folder: str) -> Location:
        return self.root / folder if folder else self.root

    def find_folder(self, location: Location) -> str | None:
        """The name of the folder at a location, if that is one of this version's."""
        folder = "" if location == self.root else location.relative_to(self.root)
        return folder if folder in self.record.folders else None

    def properties(self, folder: str) -> Properties:
        found = self.record.folders[folder]
        if found.properties not in self._properties:
            file = self.locate(folder) / found.properties_file
            self._properties[found.properties] = parse_properties(file, found.properties.encode())
        return self._properties[found.properties]

    def manifest(self, folder: str) -> Manifest | None:
        record = self.record.folders[folder].manifest
        if record and folder not in self._manifests:
            try:
                self._manifests[folder] = Manifest.read(
                    self.root / layout.manifest_path(record.digest), record
                )
            except ABSENT:
                raise self.pin(folder).explain_loss(f"The manifest of {self.locate(folder)}") from None
        return self._manifests.get(folder)

    def with_files(self, files: Mapping[str, FileRecord]) -> Snapshot:
        return replace(self, record=replace(self.record, files=files))

    def pin(self, folder: str) -> VersionPin:
        path = layout.join(folder, self.record.folders[folder].properties_file)
        return VersionPin(self.root, self.version, self.record.time, path, self.record.files[path])

    def other_files(self, folder: str) -> dict[str, FileRecord]:
        """The files of a folder that its manifest does not list, by their paths from that folder."""
        prefix = layout.join(folder, "")
        return {
            inner: record
            for path, record in self.record.files.items()
            if path.startswith(prefix)
            and "/" not in (inner := path.removeprefix(prefix)).removeprefix(f"{layout.DATASET}/")
        }

    def entries(self) -> Iterator[tuple[str, Entry]]:
        """Each data file, with its table's folder."""
        for folder in self.record.folders:
            manifest = self.manifest(folder)
            yield from ((folder, entry) for entry in (manifest.entries() if manifest else ()))

    def file_records(self) -> dict[str, FileRecord]:
        """Every file, by its path from the root."""
        data = {layout.join(folder, entry.path): entry.record for folder, entry in self.entries()}
        return {**self.record.files, **data}

    def stored_files(self) -> dict[str, StoredFile]:
        """Every file, pinned, by its path from the root."""
        pins = {folder: (self.locate(folder), self.pin(folder)) for folder in self.record.folders}
        files = {
            layout.join(folder, entry.path): StoredFile.at(
                pins[folder][0], entry.path, pins[folder][1], entry.record, entry.rows
            )
            for folder, entry in self.entries()
        }
        for folder, (location, pin) in pins.items():
            for path, record in self.other_files(folder).items():
                files[layout.join(folder, path)] = StoredFile.at(location, path, pin, record)
        return files


@dataclass(frozen=True)
class VersionPin:
    """Finds a file by its identity: at its own path, there past any cache, or else in the history."""

    root: Location
    version: int
    time: str  #: tells this version from one of the same number in a catalog that was built anew
    properties_path: str
    properties: FileRecord
    #: The folders in which another program was found to have rewritten the leaves.
    _rewritten: set[str] = field(default_factory=set, compare=False, repr=False)

    def open(self, file: StoredFile, tail_bytes: int) -> Opened:
        if file.record is None:
            raise NotFoundError(f"There is no file {file}.")
        is_large = file.record.footer_bytes == file.record.size > MOST_HASHED_BYTES
        found = self._find_large(file, file.record) if is_large else self._find(file, file.record, tail_bytes)
        if found:
            return Opened(found, True)
        place = file.unpinned.past_caches()
        with suppress(*GONE):
            found = _open_now(place)
        if not found and History(self.root).read_head() is None:
            raise NotFoundError(f"There is no file {file}.")
        if not self.is_current():
            raise self.explain_loss(str(file))
        found = found or _open_now(place)
        # A file with no rows, such as a picture, may be replaced by hand. One that was damaged has no digest.
        if not layout.is_data_file(file.path) or file.rows is None or self._is_rewritten(found):
            return Opened(found, False)
        found.close()
        raise CatalogError(
            f"{file} is not the file that version {self.version} lists: it is damaged, out of date, or was "
            "replaced. Restore it, finish the copy, or purge the cache in front of its server. If another "
            "program changed it on purpose, any `hats set` records the catalog as it now is."
        )

    def _find(self, file: StoredFile, record: FileRecord, tail_bytes: int) -> OpenFile | None:
        """A rollback and a prune can move a file back between two looks, so there is a last."""
        place, kept = file.unpinned, History(self.root).displaced_file(record.digest)
        fresh = [place.past_caches()] if place.is_web else []
        for each in (place, *fresh, kept, *(kept.past_caches() for _ in fresh), place.past_caches()):
            if found := open_if_same(each, record, tail_bytes):
                return found
        return None

    def _is_rewritten(self, found: OpenFile) -> bool:
        """Whether this file, and most of its table's, are another program's. The manifest then yields."""
        folder, history = self.properties_path.rpartition("/")[0], History(self.root)
        if not self._is_foreign(found):
            return False
        if folder not in self._rewritten and (head := history.read_head()) and folder in head.folders:
            snapshot = Snapshot(self.root.past_caches(), head)

            def is_replaced(entry: Entry) -> bool:
                file = snapshot.locate(folder) / entry.path
                with suppress(*GONE), _open_now(file) as opened:
                    return not is_same_file(file, entry.record) and self._is_foreign(opened)
                return False

            if manifest := snapshot.manifest(folder):
                sample = list(manifest.entries(np.array(spread_sample(len(manifest), REWRITE_SAMPLE), int)))
                if 2 * sum(each_file(self.root, is_replaced, sample)) > len(sample):
                    self._rewritten.add(folder)
        return folder in self._rewritten

    def _is_foreign(self, file: OpenFile) -> bool:
        """Whether a file is Parquet that we did not write, and that no earlier version had."""
        try:
            footer = read_footer_bytes(file, TAIL_BYTES)
            if is_own_footer(pq.read_metadata(pa.BufferReader(footer))):
                return False
        except (OSError, ValueError, pa.ArrowException):
            return False
        with suppress(*ABSENT):
            return not History(self.root).displaced_file(digest_bytes(footer)).exists()
        return True

    def _find_large(self, file: StoredFile, record: FileRecord) -> OpenFile | None:
        """A change keeps a file before it replaces it, so one that is not kept yet was still in place."""
        history, found = History(self.root), None
        with suppress(*GONE):
            found = _open_now(file.unpinned, record.size)
        with suppress(*GONE):
            return _open_now(history.displaced_file(record.digest), record.size)
        return found if found and self.is_kept() else None

    def is_kept(self) -> bool:
        record = History(self.root).read_record(self.version)
        return record is not None and record.time == self.time

    def is_copy(self) -> bool:
        """Whether the files were put here by some other program since they were recorded."""
        with suppress(*GONE):
            return not self.properties.has_stamp((self.root / self.properties_path).info())
        return False

    def is_current(self) -> bool:
        """Whether no change, of ours or of a program that writes properties, has come since this version."""
        history = History(root := self.root.past_caches())
        if history.is_swapping() or not is_same_file(root / self.properties_path, self.properties):
            return False
        head = history.read_head()
        return head is not None and (head.version, head.time) == (self.version, self.time)

    def explain_loss(self, what: str) -> VersionError:
        if not self.is_kept():
            return VersionError(
                f"Version {self.version} of {self.root} was pruned or deleted after it was opened. "
                "Open the catalog again."
            )
        return VersionError(
            f"{what} is no longer as in version {self.version}: another program changed or deleted it, and "
            "kept no copy, or a cache holds an old one. Open the current version, or restore the file."
        )


def _open_now(location: Location, size: int | None = None) -> OpenFile:
    """An open file that is held to the version which is there at this moment."""
    file = location.open_file(size=size)
    file.read_tail(1)
    return file


@dataclass(frozen=True)
class Watch:
    """A folder where the first change to a table would be recorded, and the head that it had, if any."""

    root: Location
    folder: str
    version: int = 0
    time: str = ""

    def has_moved(self) -> bool:
        head = History(self.root).read_head()
        return head is not None and (head.version, head.time) != (self.version, self.time)


@dataclass(frozen=True)
class PlainPin:
    """For a table with no manifest, or a stale one.

    A change first records such a table as a version. So a file is still the one that was opened as long as
    the head has not moved, and after that the new record says where to find it.
    """

    location: Location
    version: int
    properties_file: str
    properties_digest: str
    watches: tuple[Watch, ...]
    parent: Watch | None = None  #: the folder above, which is looked at only once the properties change

    def open(self, file: StoredFile, tail_bytes: int) -> Opened:
        found, is_foreign = None, False
        with suppress(*GONE):
            opened = file.unpinned.open_file()
            if not file.is_local:  # a change writes our own leaves, so another writer's needs no request
                tail = opened.read_tail(max(tail_bytes, TAIL_BYTES))
                is_foreign = tail.endswith(b"PAR1") and CONTENT_KEY.encode() not in tail
                is_foreign &= layout.is_data_file(file.path) and not any(w.version for w in self.watches)
            found = opened
        if is_foreign or not (recorded := self.find_recorded()):
            return Opened(found or _open_now(file.unpinned), False)
        if found:
            found.close()
        snapshot, folder = recorded
        manifest, record = snapshot.manifest(folder), snapshot.other_files(folder).get(file.path)
        rows = None
        if manifest and (entry := manifest.find_entry(file.path)):
            record, rows = entry.record, entry.rows if entry.rows >= 0 else None
        pin = snapshot.pin(folder)
        return pin.open(StoredFile.at(self.location, file.path, pin, record, rows), tail_bytes)

    def find_recorded(self) -> tuple[Snapshot, str] | None:
        """The version that this table was recorded as, and its folder there, if a change has begun."""
        watches = [*self.watches, *filter(None, [self.parent])]
        moved = list(each_file(self.location, self._has_moved, watches))
        for watch in (watch for watch, has_moved in zip(watches, moved, strict=True) if has_moved):
            record = History(watch.root).read_record(watch.version + 1)
            if record and watch.folder not in record.folders:
                continue
            if record is None:
                raise VersionError(
                    f"Version {self.version} of {self.location} was pruned after it was opened. "
                    "Open the catalog again."
                )
            snapshot = _cached_snapshot(watch.root, record.to_bytes())
            if snapshot.pin(watch.folder).properties.digest != self.properties_digest:
                raise CatalogError(f"{self.location} was replaced after it was opened. Open it again.")
            return snapshot, watch.folder
        return None

    def _has_moved(self, watch: Watch) -> bool:
        if watch is self.parent:
            with suppress(*ABSENT):
                data = (self.location / self.properties_file).read_bytes(most=MOST_PROPERTIES_BYTES)
                if digest_bytes(data) == self.properties_digest:
                    return False
        return watch.has_moved()


@lru_cache(maxsize=2)
def _cached_snapshot(root: Location, record: bytes) -> Snapshot:
    """So that a query does not fetch the manifest again for each leaf."""
    return Snapshot(root, VersionRecord.from_bytes(record, str(root)))
