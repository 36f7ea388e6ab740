"""Tell whether a margin or an index was made from the rows that a table has.

Our changes keep a collection's own members true, and leave behind those that lie elsewhere. Another
program's changes leave all behind.
"""

from __future__ import annotations

import warnings
from datetime import datetime

import numpy as np

from hats_core.errors import HatsWarning
from hats_core.format.finding import inner_members
from hats_core.format.properties import Properties
from hats_core.sky.pixels import Tiles
from hats_core.table.collection import StoredCollection
from hats_core.table.contents import RecordedContents
from hats_core.table.opening import PlainVersion, RecordedVersion, open_beside
from hats_core.table.table import StoredTable
from hats_core.versions.freshness import is_as_recorded
from hats_core.versions.history import History
from hats_core.versions.members import Table, is_dated_before, is_left_behind, parse_time, was_changed_on_disk
from hats_core.versions.snapshot import REWRITE_SAMPLE, Snapshot, spread_sample

_MOST_RECORDS = 50


def describe_source(primary: StoredTable) -> Properties:
    """The properties by which a member says what it was made from."""
    content = primary.contents.manifest.content if isinstance(primary.contents, RecordedContents) else None
    rows = primary.properties.total_rows
    return Properties().replace(primary_id=primary.catalog_id, primary_content=content, primary_rows=rows)


def is_usable(member: StoredTable, primary: StoredTable) -> bool:
    """Warns if it is not."""
    if (reason := find_staleness(member, primary)) is None:
        return True
    warnings.warn(
        f"The {member.kind} {member.location} is not used, since {reason}. The result is complete without "
        "it, but slower. Build it again with --overwrite. In a collection, our changes then keep it true.",
        HatsWarning,
        stacklevel=2,
    )
    return False


def find_staleness(member: StoredTable, primary: StoredTable) -> str | None:
    """Why a member may not hold for a table's rows; None if it does."""
    if has_changed_leaves(primary, in_sample=True):
        return f"another program has rewritten leaves of {primary.location}"
    if _are_of_one_collection(member, primary):
        is_behind = _is_left_behind(member, primary)
        return f"another program may have changed {primary.location} after it was made" if is_behind else None
    if _is_marked_outdated(member):
        return "another program may have changed its collection after it was made"
    stated, found = _stated_source(member), describe_source(primary)
    other = f"it was made from other rows, or for other tiles, than {primary.location} has"
    if stated.primary_content and found.primary_content:
        return None if stated.primary_content == found.primary_content else other
    if stated.primary_rows not in (None, found.primary_rows):
        return other
    # Other writers and earlier formats say nothing of the source, which leaves only the order of events.
    if isinstance(primary.opened, RecordedVersion) and primary.version > 1:
        is_later = _follows_last_change(member, primary, primary.opened)
    elif primary.version > 1:  # another program has been at work since the last version, at a time unknown
        is_later = stated.primary_rows is not None and not stated.primary_content
    else:
        is_later = not _is_dated_before(member, primary) and not _was_changed_on_disk(primary, member)
    return None if is_later else f"{primary.location} may have changed after it was made"


def outdated_members(stored: StoredTable | StoredCollection) -> list[str]:
    """The folders of a collection's own members that another program has left behind."""
    if isinstance(stored.opened, RecordedVersion):
        return list(stored.opened.snapshot.record.outdated)
    if not isinstance(stored, StoredCollection):
        return []
    members = (*stored.properties.margins, *stored.properties.indexes.values())
    inner = (stored.location / name for name in inner_members(stored.properties))
    own = set(inner).intersection(map(stored.location.resolve, members))
    return [each.name for each in own if _is_left_behind(open_beside(stored.main, each), stored.main)]


def has_changed_leaves(table: StoredTable, *, in_sample: bool = False) -> bool:
    """Whether any leaf on a disk differs from the table's record. Elsewhere that would take more requests.

    Unless one `in_sample` does, a reader takes no other program's leaf for the table's, and raises instead.
    """
    if not (isinstance(contents := table.contents, RecordedContents) and table.location.is_local):
        return False
    tiles, manifest = contents.tiles, contents.manifest
    if in_sample:
        sample = manifest.entries(np.array(spread_sample(len(manifest), REWRITE_SAMPLE), int))
        tiles = Tiles.of(filter(None, {entry.pixel for entry in sample}))
    return bool(len(tiles)) and contents.tile_rows(tiles) is None


def _is_marked_outdated(member: StoredTable) -> bool:
    if not isinstance(member.opened, RecordedVersion):
        return False
    snapshot = member.opened.snapshot
    return snapshot.find_folder(member.location) in snapshot.record.outdated


def _is_left_behind(member: StoredTable, primary: StoredTable) -> bool:
    """For two tables of one collection. With no record of this state, the last that has one tells."""
    if not isinstance(opened := primary.opened, PlainVersion):
        return _is_marked_outdated(member)
    head = None if opened.version == 1 else History(opened.root).read_head()
    last = Snapshot(opened.root, head) if head else None
    return is_left_behind(_as_table(member), _as_table(primary), last, is_as_recorded)


def _as_table(table: StoredTable) -> Table:
    return Table(table.location, table.properties)


def _stated_source(member: StoredTable) -> Properties:
    """A member of another collection was made from that one's main table."""
    if isinstance(member.opened, RecordedVersion):
        home = member.opened.open_folder(member.opened.root)
        if isinstance(home, StoredCollection) and home.main.opened is member.opened:
            return describe_source(home.main)
    return member.properties


def _are_of_one_collection(member: StoredTable, primary: StoredTable) -> bool:
    a, b = member.opened, primary.opened
    if isinstance(a, RecordedVersion) and isinstance(b, RecordedVersion):
        return (a.root, a.version) == (b.root, b.version)
    return a is not None and a is b


def _follows_last_change(member: StoredTable, primary: StoredTable, opened: RecordedVersion) -> bool:
    """Whether a member was made while the table had the data files of the version that was opened."""
    history, folder = History(opened.root), opened.snapshot.find_folder(primary.location) or ""
    if (head := history.read_head()) is None or head.version < opened.version:
        return False
    manifest, unchanged = opened.snapshot.record.folders[folder].manifest, []
    for record in history.read_back(head, _MOST_RECORDS):
        if folder not in record.folders or record.folders[folder].manifest != manifest:
            break
        unchanged.append(record)
    if not unchanged or unchanged[-1].version > opened.version:
        return False
    if unchanged[-1].version == 1:
        return not _is_dated_before(member, primary)
    made, changed = _made_at(member), parse_time(unchanged[-1].time)
    return made is not None and changed is not None and made > changed


def _made_at(member: StoredTable) -> datetime | None:
    """No later than the truth: the properties give only the minute."""
    if isinstance(member.opened, RecordedVersion) and member.version == 1:
        return parse_time(member.opened.snapshot.record.time)
    return parse_time(member.properties.creation_date)


def _is_dated_before(member: StoredTable, primary: StoredTable) -> bool:
    if isinstance(primary.opened, RecordedVersion) and isinstance(member.opened, RecordedVersion):
        times = [each.snapshot.record.time for each in (member.opened, primary.opened) if each.version == 1]
        if len(times) == 2 and times[0] < times[1]:
            return True
    return is_dated_before(_as_table(member), _as_table(primary))


def _was_changed_on_disk(primary: StoredTable, member: StoredTable) -> bool:
    """For a table with no versions."""
    is_plain = isinstance(primary.opened, PlainVersion)
    return is_plain and was_changed_on_disk(_as_table(primary), _as_table(member))
