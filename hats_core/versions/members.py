"""Tell which margins and indexes of a collection another program has left behind.

Our own changes keep them true. A record marks those that may not be, until they are built again.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from hats_core.errors import HatsError
from hats_core.format import layout
from hats_core.format.finding import inner_members
from hats_core.format.properties import COLLECTION, Properties
from hats_core.storage import Location
from hats_core.versions.history import UNUSABLE
from hats_core.versions.snapshot import Snapshot


class Table(NamedTuple):
    """As much of a table as its age can be told from."""

    location: Location
    properties: Properties

    @property
    def is_ours(self) -> bool:
        return (self.properties.builder or "").startswith("hats-core")

    @property
    def created(self) -> datetime | None:
        """No later than the truth: the properties give only the minute."""
        return parse_time(self.properties.creation_date)

    def is_rebuilt_since(self, before: Properties) -> bool:
        """Whether another program has made it anew since it had these properties."""
        return not self.is_ours and self.properties.creation_date != before.creation_date


def parse_time(text: str | None) -> datetime | None:
    with suppress(ValueError):
        found = datetime.fromisoformat((text or "").removesuffix("UTC"))
        return found if found.tzinfo else found.replace(tzinfo=UTC)
    return None


def is_dated_before(member: Table, main: Table) -> bool:
    return member.created is not None and main.created is not None and member.created < main.created


def was_changed_on_disk(main: Table, member: Table) -> bool:
    """Whether a table's tile list was written after a member, and not by a copy.

    A copy gives all files new times. So the list must be of the minute in which the table says that it was
    made, or else some of the table's folders must be from before the member.
    """
    if not (main.location.is_local and member.location.is_local):
        return False
    dataset = main.location / layout.DATASET
    with suppress(*UNUSABLE):
        made = int((member.location / layout.COMMON_METADATA).info().version)
        listed = int((main.location / layout.PARTITION_INFO).info().version)
        if made >= listed:
            return False
        if not main.is_ours and main.created and 0 <= listed / 1e9 - main.created.timestamp() < 60:
            return True
        folders = (dataset / name for name in dataset.children() if name.startswith(layout.ORDER_COLUMN))
        return any(int(folder.info().version) < made for folder in folders)
    return False


def seems_older(member: Table, main: Table) -> bool:
    """By dates alone, for two tables of one collection. Our own builds finish the main table last."""
    if member.is_ours and main.is_ours:
        return False
    return is_dated_before(member, main) or was_changed_on_disk(main, member)


def is_left_behind(
    member: Table, main: Table, last: Snapshot | None, is_as_recorded: Callable[[Snapshot, str], bool]
) -> bool:
    """For two tables of one collection, in a state that we did not make. `last` is the last that we did.

    `is_as_recorded` tells whether the table in a folder is as that version has it.
    """
    if last is None:
        return seems_older(member, main)
    folder, main_folder = last.find_folder(member.location), last.find_folder(main.location)
    if not (folder and main_folder) or member.is_rebuilt_since(last.properties(folder)):
        return member.is_ours or seems_older(member, main)
    is_unchanged = is_as_recorded(last, main_folder) and is_as_recorded(last, folder)
    return folder in last.record.outdated or not is_unchanged


def find_outdated(found: Snapshot, head: Snapshot | None) -> set[str]:
    """The folders of the members that may be untrue, in a state that we did not make. `head` is our last."""
    properties = found.properties("")
    if properties.kind != COLLECTION:
        return set()
    main, *members = (
        name.removeprefix("./").rstrip("/")
        for name in (properties.primary_table or "", *properties.margins, *properties.indexes.values())
    )
    inner = set(inner_members(properties)) & set(found.record.folders)
    if main not in inner:
        return set()
    main_table, content = Table(found.locate(main), found.properties(main)), _content(found, main)

    def has_same_rows(last: Snapshot, folder: str) -> bool:
        return (own := _content(found, folder)) is not None and own == _content(last, folder)

    def is_outdated(folder: str) -> bool:
        member = Table(found.locate(folder), found.properties(folder))
        is_of_these_rows = content and member.properties.primary_content == content
        return not is_of_these_rows and is_left_behind(member, main_table, head, has_same_rows)

    return set(filter(is_outdated, inner.intersection(members)))


def _content(snapshot: Snapshot, folder: str) -> str | None:
    with suppress(HatsError):
        if folder in snapshot.record.folders and (manifest := snapshot.manifest(folder)):
            return manifest.content
    return None
