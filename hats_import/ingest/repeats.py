"""The record of the files that a catalog has been given."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hats_core.errors import CatalogError, NotFoundError, RepeatedRowsError, listed
from hats_core.format import layout
from hats_core.storage import each_file
from hats_core.table import StoredTable
from hats_core.versions.staging import Destination
from hats_import.readers import InputPlan

_SAMPLE_BYTES = 1 << 16


def fingerprints(plan: InputPlan) -> list[str]:
    """A digest of each file's size, table, and first, middle and last bytes. A renamed copy matches."""

    def fingerprint(file: Any) -> str:
        size, part = file.info.size, f"{file.table or ''}{plan.describe_shaping(file)}"
        summary = hashlib.sha256(f"{size}{part}".encode())
        if file.info.is_folder:  # which a user's reader takes whole
            return hashlib.sha256(summary.digest() + file.info.version.encode()).hexdigest()[:32]
        spans = [(start, start + _SAMPLE_BYTES) for start in (0, size // 2, size - _SAMPLE_BYTES)]
        for start, end in spans if size > 4 * _SAMPLE_BYTES else [(0, size)] * bool(size):
            summary.update(file.location.read_bytes(start, end))
        return summary.hexdigest()[:32]

    return list(each_file(plan.files[0].location, fingerprint, plan.files))


@dataclass(frozen=True)
class Fingerprints:
    """Of the files whose rows a catalog was given."""

    whole: tuple[str, ...] = ()
    partly_deleted: tuple[str, ...] = ()  #: rows were deleted since, and may have been theirs
    marks: tuple[str, ...] = ()  #: exact ones, from `KnownFiles`

    @classmethod
    def of(cls, table: StoredTable) -> Fingerprints:
        file = table.file(layout.INPUT_FINGERPRINTS)
        try:
            found = json.loads(file.read_bytes())
            lists = found["fingerprints"], found.get("partly_deleted", ()), found.get("marks", ())
            return cls(*(tuple(map(str, each)) for each in lists))
        except NotFoundError:
            return cls()
        except (ValueError, KeyError, TypeError):
            raise CatalogError(f"{file} is damaged. Restore it, or delete it to go on without.") from None

    def with_inputs(self, new: Sequence[str], marks: Sequence[str]) -> Fingerprints:
        whole = dict.fromkeys([*self.whole, *new])
        partly_deleted = tuple(each for each in self.partly_deleted if each not in whole)
        return Fingerprints(tuple(whole), partly_deleted, tuple(dict.fromkeys([*self.marks, *marks])))

    def after_deletion(self) -> Fingerprints:
        return Fingerprints((), (*self.partly_deleted, *self.whole), self.marks)

    def write(self, destination: Destination) -> None:
        lists = {"fingerprints": self.whole, "partly_deleted": self.partly_deleted, "marks": self.marks}
        destination.add(layout.INPUT_FINGERPRINTS).write_bytes(json.dumps(lists, indent=0).encode())


def refuse_known_files(table: StoredTable, plan: InputPlan, new: Sequence[str], old: Sequence[str]) -> None:
    """For files whose rows equal no stored ones, as when those have been corrected since."""
    known = set(old)
    repeated = [
        f.location for f, each in zip(plan.files, new, strict=True) if each in known and f.estimated_rows
    ]
    if repeated:
        from hats_core.write.rewrite.repeats import WAY_OUT

        raise RepeatedRowsError(
            f"{table.location} was given the rows of {listed(repeated, 3)} already, though they have been "
            f"changed since. {WAY_OUT}"
        )
