"""Nested columns that are built from detections: how each is matched and ordered, and how one grows."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec
import numpy as np
import pyarrow as pa

from hats_core.arrays import from_numpy, sort_order, take
from hats_core.convert.nesting import pack, unpack

#: The most bytes, in memory, of a tile whose rows hold light curves. Its rows say little of its size.
MOST_TILE_BYTES = 256 << 20
_METADATA_KEY = b"hats.nest"


@dataclass(frozen=True)
class NestRule:
    """What a nested column's metadata says of its making, so that an append can do the same."""

    object_column: str
    detection_column: str
    sort_columns: tuple[str, ...] = ()

    @classmethod
    def of(cls, field: pa.Field) -> NestRule | None:
        with suppress(KeyError, msgspec.DecodeError):
            return msgspec.json.decode((field.metadata or {})[_METADATA_KEY], type=cls)
        return None

    def make_field(self, name: str, kind: pa.DataType) -> pa.Field:
        return pa.field(name, kind, metadata={_METADATA_KEY: msgspec.json.encode(self)})


def extend_nest(stored: pa.Array, added: pa.Array, sort_columns: Sequence[str]) -> pa.Array:
    """Each row's stored elements and then its added ones, sorted. A row that gains none stays as it is."""
    (old, old_counts), (new, new_counts) = unpack(stored), unpack(added)
    if not len(new):
        return stored
    rows = np.arange(len(stored))
    owners = np.concatenate([rows.repeat(old_counts), rows.repeat(new_counts)])
    elements = pa.concat_tables([old, new])
    keys = [from_numpy(owners), *elements.select(sort_columns).columns]
    names = [str(number) for number in range(len(keys))]
    if (order := sort_order(pa.Table.from_arrays(keys, names), names)) is not None:
        elements = take(elements, order)
    grown = pack(elements, old_counts + new_counts, stored.type)
    if new_counts.all():
        return grown
    return pa.concat_arrays([stored, grown]).take(from_numpy(rows + len(rows) * (new_counts > 0)))
