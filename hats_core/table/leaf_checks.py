"""Check that files are still those of a manifest, before its statistics stand in for their rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import compress

import numpy as np

from hats_core.arrays import Mask
from hats_core.format.manifest import Entry
from hats_core.storage import FileInfo, Location, each_file
from hats_core.versions.history import ABSENT
from hats_core.versions.listing import list_dataset
from hats_core.versions.snapshot import VersionPin
from hats_core.versions.stored_file import is_same_file

#: A web server cannot be listed, so it is asked about so many of the files.
WEB_SAMPLE = 6
_FILES_WORTH_A_LISTING = 64
_MOST_FOOTER_BYTES = 8 << 10  # a connection sends so many without waiting for the receiver


def find_files(location: Location, paths: Sequence[str], is_most: bool = False) -> dict[str, FileInfo]:
    """At least those of these data files that are there, by whichever way takes fewer requests."""
    if not (location.is_local or location.is_web) and (is_most or len(paths) > _FILES_WORTH_A_LISTING):
        with suppress(*ABSENT):  # a public bucket may refuse to be listed
            return list_dataset(location)

    def find(path: str) -> FileInfo | None:
        with suppress(*ABSENT):
            return (location / path).info()
        return None

    found = zip(paths, each_file(location, find, paths), strict=True)
    return {path: info for path, info in found if info}


def _seems_unchanged(folder: Location, entry: Entry) -> bool:
    """By its footer's digest if that comes as fast as its size, and otherwise by its size."""
    file, record = folder / entry.path, entry.record
    if record.footer_bytes <= _MOST_FOOTER_BYTES and folder.session and folder.session.has_ranges:
        return is_same_file(file, record)
    with suppress(*ABSENT):
        return file.info().size == record.size
    return False


@dataclass(frozen=True, eq=False)
class LeafChecker:
    location: Location
    pin: VersionPin
    #: Files whose stamps differ from the manifest's, as in a copy, but that were found to agree.
    _confirmed: set[tuple[str, FileInfo | None]] = field(default_factory=set, repr=False)

    def find_unchanged(self, entries: Sequence[Entry], is_most: bool) -> Mask:
        """For a disk or a store, where every file can be checked."""
        return self._check_each(
            entries, find_files(self.location, [entry.path for entry in entries], is_most)
        )

    def is_sample_unchanged(self, sample: Sequence[Entry]) -> bool:
        """For a web server. One file that differs puts all the others in doubt."""
        doubted = [each for each in sample if (each.path, None) not in self._confirmed]
        for place in (self.location, self.location.past_caches()):
            agree = list(each_file(place, partial(_seems_unchanged, place), doubted))
            self._confirmed.update((each.path, None) for each in compress(doubted, agree))
            doubted = [each for each, does in zip(doubted, agree, strict=True) if not does]
        return not (doubted and self.pin.is_current())

    def _check_each(self, entries: Sequence[Entry], present: Mapping[str, FileInfo]) -> Mask:
        def is_same(entry: Entry) -> bool:
            if entry.path not in present or not is_same_file(self.location / entry.path, entry.record):
                return False
            self._confirmed.add((entry.path, present[entry.path]))
            return True

        def is_sure(entry: Entry) -> bool:
            info = present.get(entry.path)
            return info is not None and (
                entry.record.has_stamp(info) or (entry.path, info) in self._confirmed
            )

        unchanged = np.array(list(map(is_sure, entries)), bool)
        if not (unchanged.all() or self.location.is_local) and self.pin.is_copy():
            # No stamp survives a copy, and a request for each footer would cost what skipping saves.
            unchanged |= [e.path in present and present[e.path].size == e.record.size for e in entries]
        doubted = np.flatnonzero(~unchanged)
        # Once the version is no longer current, its files are read by their identity or not at all.
        if len(doubted) and self.pin.is_current():
            unchanged[doubted] = list(
                each_file(self.location, is_same, (entries[n] for n in doubted.tolist()))
            )
        else:
            unchanged[:] = True
        return unchanged
