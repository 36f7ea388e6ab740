"""The record of one version: when and how it was made, and the identity of every file in it."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from hats_core.errors import CatalogError
from hats_core.format import layout
from hats_core.format.file_record import FileRecord

FORMAT_VERSION = 4
MOST_RECORD_BYTES = 64 << 20

#: The commands of versions that were made by a program which keeps none.
FIRST_COMMAND, FOREIGN_COMMAND = "import", "another program"
#: The roles of copies, which take no changes.
MIRROR, RELEASE = "mirror", "release"
#: Format version 2 has no roles, but its commands tell them.
_ROLE_OF_COMMAND = {"copy": MIRROR, "copy --version": RELEASE}


@dataclass(frozen=True)
class VersionStep:
    """One of the commands that made a version.

    Attributes
    ----------
    command : str
        Such as ``"append"``.
    counts : mapping of str to int
        What it did, such as ``added_rows``.
    inputs : tuple of str
        The names of the files that it read, without their folders.
    details : mapping
        Other facts, such as the ``sources`` of a query.
    """

    command: str
    counts: Mapping[str, int] = field(default_factory=dict)
    inputs: tuple[str, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> VersionStep:
        return cls(
            str(values["command"]),
            {name: int(count) for name, count in values["counts"].items()},
            tuple(map(str, values.get("inputs", ()))),
            dict(values.get("details", {})),
        )


@dataclass(frozen=True)
class Version:
    """One state of a catalog or collection.

    Attributes
    ----------
    version : int
        Its number, for ``open_catalog(version=)``.
    time : str or None
        When it was made, in UTC and ISO 8601. A program that keeps no versions may not have said.
    command : str
        What made it, such as ``"append"``, or ``"delete, append"`` for two steps.
    rows : int or None
        The rows of the main table.
    counts : mapping of str to int
        What its steps did in all, such as ``added_rows``.
    message : str or None
        What its author said of it.
    inputs : tuple of str
        The names of the files that its steps read.
    steps : tuple of VersionStep
        Each command by itself, in order.
    tags : tuple of str
        The names that it has been given.
    notes : tuple of str
        The messages with which it was tagged or pruned.
    undone_by : int or None
        The version that rolled it back, if the current one does not build on it.
    is_pruned : bool
        Whether its files are gone, so that it can no longer be opened.
    """

    version: int
    time: str | None
    command: str
    rows: int | None
    counts: Mapping[str, int]
    message: str | None = None
    inputs: tuple[str, ...] = ()
    steps: tuple[VersionStep, ...] = ()
    tags: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    undone_by: int | None = None
    is_pruned: bool = False

    @classmethod
    def of_steps(
        cls,
        number: int,
        time: str | None,
        rows: int | None,
        steps: Iterable[VersionStep],
        message: str | None = None,
    ) -> Version:
        steps, counts = tuple(steps), Counter[str]()
        for step in steps:
            counts.update(step.counts)
        command = ", ".join(step.command for step in steps)
        inputs = tuple(name for step in steps for name in step.inputs)
        return cls(number, time, command, rows, dict(counts), message, inputs, steps)


@dataclass(frozen=True)
class FolderRecord:
    """A table of a version, or a collection's own folder."""

    properties_file: str  #: the name that readers find first
    properties: str  #: its text, so that a version opens while the file is being replaced
    manifest: FileRecord | None = None  #: none for a collection, or for a table without leaves


@dataclass(frozen=True)
class VersionRecord:
    """Paths are from the root of the catalog or collection, whose own folder is ``""``."""

    version: int
    time: str  #: UTC, in ISO 8601
    rows: int | None  #: of the main table
    folders: Mapping[str, FolderRecord]  #: by folder
    files: Mapping[str, FileRecord]  #: all but those that the manifests list
    steps: tuple[VersionStep, ...] = ()
    message: str | None = None
    catalog_id: str | None = None  #: the same in all versions of a catalog and of its mirrors
    role: str | None = None  #: `MIRROR` or `RELEASE`; None for a catalog that takes changes
    skipped: int = 0  #: how many numbers before this one were never used, as in a mirror
    #: The folders of the margins and indexes that another program's change may have left untrue.
    outdated: tuple[str, ...] = ()

    @property
    def summary(self) -> Version:
        return Version.of_steps(self.version, self.time, self.rows, self.steps, self.message)

    @property
    def is_foreign(self) -> bool:
        """Whether a program that keeps no versions made this one, and so kept no file of the one before."""
        return any(step.command == FOREIGN_COMMAND for step in self.steps)

    def as_head(self) -> VersionRecord:
        """Every reader fetches the head, so it leaves out the names of the inputs, which may be many."""
        return replace(self, steps=tuple(replace(step, inputs=()) for step in self.steps))

    def to_bytes(self) -> bytes:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}).encode()

    @classmethod
    def from_bytes(cls, data: bytes, source: str) -> VersionRecord:
        try:
            values = json.loads(data)
            if values["format_version"] <= FORMAT_VERSION:
                return cls._from_values(values)
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
            raise CatalogError(f"{source} is damaged. Restore it, or delete it and that version.") from None
        raise NewerFormatError(f"{source} was written by a later release. Upgrade hats-core.")

    @classmethod
    def _from_values(cls, values: dict[str, Any]) -> VersionRecord:
        folders = {
            folder: FolderRecord(
                each["properties_file"],
                str(each["properties"]),
                _file_record(each["manifest"]) if each["manifest"] else None,
            )
            for folder, each in values["folders"].items()
        }
        files = {path: _file_record(file) for path, file in values["files"].items()}
        marks = [layout.join(folder, each.properties_file) for folder, each in folders.items()]
        if "" not in folders or not all(map(layout.is_inside, files)) or not set(marks) <= set(files):
            raise ValueError("it names files outside the catalog")
        if values["format_version"] == 2:  # it has one command, with its counts
            values = values | {"steps": [values], "role": _ROLE_OF_COMMAND.get(values["command"])}
        message, catalog_id, role = (
            None if values.get(key) is None else str(values[key]) for key in ("message", "catalog_id", "role")
        )
        return cls(
            int(values["version"]),
            str(values["time"]),
            None if values["rows"] is None else int(values["rows"]),
            folders,
            files,
            tuple(map(VersionStep.from_values, values["steps"])),
            message,
            catalog_id,
            role,
            max(int(values.get("skipped", 0)), 0),
            tuple(map(str, values.get("outdated", ()))),
        )


class NewerFormatError(CatalogError):
    """Versions are kept in a form that this release does not know. It may read, but must not write."""


def mark_undone(versions: Iterable[Version]) -> list[Version]:
    """A history in order, in which the versions that were rolled back say so."""
    marked: list[Version] = []
    restored, rollback = math.inf, None
    for version in sorted(versions, key=lambda version: version.version, reverse=True):
        marked.append(replace(version, undone_by=rollback) if version.version > restored else version)
        targets = [
            step.counts["restored_version"] for step in version.steps if "restored_version" in step.counts
        ]
        if targets and version.version <= restored:
            restored, rollback = targets[-1], version.version
    return marked[::-1]


def time_now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _file_record(values: dict[str, Any]) -> FileRecord:
    return FileRecord(
        int(values["size"]), int(values["footer_bytes"]), values["digest"], int(values["stamp"])
    )
