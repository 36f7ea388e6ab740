"""Tell whether a catalog is still as its head says, or was changed by a program that keeps no versions."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from hats_core.errors import CatalogError, LimitError
from hats_core.format import layout
from hats_core.format.file_record import FileRecord, digest_bytes
from hats_core.format.finding import inner_members
from hats_core.storage import Location, each_file
from hats_core.versions.fetcher import Fetcher
from hats_core.versions.history import ABSENT, UNUSABLE, History
from hats_core.versions.journal import is_swapping_from
from hats_core.versions.record import VersionRecord
from hats_core.versions.snapshot import Snapshot

_EARLIER_RECORDS = 16


def open_head(root: Location, head: VersionRecord, folder: str, fetcher: Fetcher) -> Snapshot | None:
    """The current version of a folder that the head lists, in one round; None if the head is stale.

    Files that differ from the head may also be those of a change that is under way. Its readers get the
    version that it began from, whose files are all in the history by then.
    """
    is_new = False
    while folder in head.folders:
        snapshot, differing = Snapshot(root, head), {}
        with suppress(CatalogError, LimitError):  # a manifest is damaged or gone
            if not _load(snapshot, folder, fetcher, root) or is_new:
                return snapshot
            # Some of the files were asked for together with the head, and so may be older than it.
            differing = _load(snapshot, folder, Fetcher(), root.past_caches())
            if not differing or is_swapping_from(root, head):
                return snapshot
        latest = History(root.past_caches()).read_head()
        if latest is None or latest == head:
            return snapshot if latest and differing and _are_our_own(differing, snapshot) else None
        head, is_new = latest, True
    return None


def _load(snapshot: Snapshot, folder: str, fetcher: Fetcher, root: Location) -> dict[str, str | int | None]:
    """Fetch the manifests that most queries need, and check some plain files, which are read from `root`.

    Returns those that differ from the record, each with its digest or its size; None for one that is absent.
    """
    properties = snapshot.properties(folder)
    names = {name: layout.join(folder, name) for name in inner_members(properties)}
    members = {name: path for name, path in names.items() if path in snapshot.record.folders}
    main = members.get(properties.primary_table) if members else folder
    wanted = [properties.default_margin, *properties.indexes.values()]
    tables = [*([] if main is None else [main]), *(members[name] for name in wanted if name in members)]

    paths = _choose_files(snapshot, folder, main, list(members.values()))
    fetcher.begin(root / path for path in paths)
    # A tool that rewrites leaves and keeps the rows may touch nothing else. Its size is cheap to ask.
    metadata = layout.join(folder if main is None else main, layout.METADATA)
    steps: list[Callable[[], Any]] = [partial(snapshot.manifest, table) for table in tables]
    steps.append(partial(_find_size, root / metadata, snapshot.record.files.get(metadata)))
    *_, size = each_file(root, lambda step: step(), steps)
    found = {path: _find_digest(root / path, snapshot.record.files.get(path), fetcher) for path in paths}
    marks = {**found, metadata: size}
    return {path: mark for path, mark in marks.items() if not _has(snapshot.record, path, mark)}


def is_as_recorded(snapshot: Snapshot, folder: str) -> bool:
    """Whether one table shows no other program's work, by the files that opening a catalog checks."""
    root, record = snapshot.root, snapshot.record
    names = (record.folders[folder].properties_file, layout.PARTITION_INFO, layout.COMMON_METADATA)
    paths, metadata = [layout.join(folder, name) for name in names], layout.join(folder, layout.METADATA)
    (fetcher := Fetcher()).begin(root / path for path in paths)
    return _has(record, metadata, _find_size(root / metadata, record.files.get(metadata))) and all(
        _has(record, path, _find_digest(root / path, record.files.get(path), fetcher)) for path in paths
    )


def _has(record: VersionRecord, path: str, mark: str | int | None) -> bool:
    file = record.files.get(path)
    return mark in (file.digest, file.size) if file else mark is None


def _are_our_own(differing: Mapping[str, str | int | None], snapshot: Snapshot) -> bool:
    """Whether files are of other versions than the head's, as from a cache or a copy that is under way."""
    history = History(snapshot.root)
    with suppress(*UNUSABLE):
        if snapshot.root.is_web and history.read_record(snapshot.version + 1):
            return True
        records = list(history.read_back(snapshot.record, _EARLIER_RECORDS))
        return all(
            mark is not None and any(_has(record, path, mark) for record in records)
            for path, mark in differing.items()
        )
    return False


def _choose_files(snapshot: Snapshot, folder: str, main: str | None, members: list[str]) -> list[str]:
    """Small files that a change by any tool rewrites. From afar, only as many as one round has room for."""
    paths = [layout.join(folder, name) for name in layout.PROPERTIES_FILES]
    paths += [layout.join(each, snapshot.record.folders[each].properties_file) for each in members]
    for table in members or [folder]:
        if snapshot.root.is_local or table == main:
            paths.append(layout.join(table, layout.PARTITION_INFO))
        if snapshot.root.is_local or table == folder:
            paths.append(layout.join(table, layout.COMMON_METADATA))
    return paths


def _find_digest(file: Location, record: FileRecord | None, fetcher: Fetcher) -> str | None:
    try:
        return digest_bytes(fetcher.read(file))
    except UNUSABLE as error:
        if record and not isinstance(error, ABSENT):
            raise
        return None


def _find_size(file: Location, record: FileRecord | None) -> int | None:
    """The recorded size, unless the file is seen to have another."""
    with suppress(*UNUSABLE):
        if record and (file.is_local or file.is_web):  # a store's leaves are checked by a listing
            return file.info().size
    return record.size if record else None
