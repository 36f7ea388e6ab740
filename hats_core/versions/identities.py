"""Work out what a manifest or a version records of a file, reading no more of it than must be."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from hats_core.errors import CatalogError
from hats_core.format.file_record import DIGEST_BYTES, FileRecord, Hasher, digest_bytes, stamp_file
from hats_core.format.manifest import Entry, Manifest
from hats_core.parquet.footer import Footer, RowGroups
from hats_core.parquet.reader import damage_explained, read_footer_bytes
from hats_core.sky.pixels import Pixel
from hats_core.storage import TAIL_BYTES, FileInfo, Location
from hats_core.versions.snapshot import MOST_HASHED_BYTES
from hats_core.versions.stored_file import is_same_file

_BLOCK_BYTES = 8 << 20
_FIRST_BYTES = 8 << 10  # holds most footers, and costs a disk no more than their length alone
#: Of a data file that is missing or damaged. No file has this identity.
UNREADABLE = FileRecord(0, 0, "00" * DIGEST_BYTES)


class FoundFile(NamedTuple):
    """A file where it is now, which may be the stage, as a listing gave it."""

    location: Location
    info: FileInfo


def find_kept_entry(path: str, file: FoundFile, old: Manifest | None) -> Entry | None:
    """A data file's entry in an old manifest, if it is still true. It is read only if its stamp changed."""
    entry = old.find_entry(path) if old else None
    if entry is None or entry.record.has_stamp(file.info):
        return entry
    if entry.record.size != file.info.size or not is_same_file(file.location, entry.record):
        return None
    return entry._replace(record=replace(entry.record, stamp=stamp_file(file.info)))


def read_entry(
    path: str,
    pixel: Pixel | None,
    location: Location,
    listed: FileInfo | None,
    *,
    known: FileRecord | None = None,
    is_own: bool = False,
    like: Footer | None = None,
) -> tuple[Entry, Footer]:
    """A data file's entry, and its footer. On a disk, the file need not have been `listed`.

    Screening a footer takes ten times as long as reading it. One that this job wrote, or that is as a
    manifest knows it, needs none.
    """
    with damage_explained(location, CatalogError), location.open_file() as opened:
        tail = read_footer_bytes(opened, _FIRST_BYTES if location.is_local else TAIL_BYTES)
        info, digest = listed or opened.info, digest_bytes(tail)
        is_known = known is not None and known.digest == digest
        footer = Footer(tail[:-8], like=like, decodes_all=not is_known)
        if not (is_own or is_known):
            RowGroups(footer, footer.metadata).screen()
    record = FileRecord(info.size, len(tail), digest, stamp_file(info))
    return Entry(path, pixel, sum(footer.row_counts), len(footer.row_counts), record), footer


def record_file(file: FoundFile, old: FileRecord | None = None, digest: str | None = None) -> FileRecord:
    """The record of a file with no footer, from its digest if that is known, or from its old record."""
    size = file.info.size
    if digest is None and old and (old.has_stamp(file.info) or MOST_HASHED_BYTES < size == old.size):
        digest = old.digest
    return FileRecord(size, size, digest or digest_file(file.location), stamp_file(file.info))


def digest_file(location: Location) -> str:
    hasher, start = Hasher(), 0
    with location.open_file() as file:
        while block := file.read(start, start + _BLOCK_BYTES):
            hasher.update(block)
            start += len(block)
    return hasher.digest
