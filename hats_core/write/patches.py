"""Values for rows that are known by their key, sorted by those rows' positions so as to meet them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hats_core.arrays import contiguous, empty_table, take_or_null
from hats_core.keys import find_keys
from hats_core.shuffle import Key, Ordering, Share, SortedRun, merged, pair_chunks, regroup_by_key, shares
from hats_core.sky.healpix import KEY_COLUMN
from hats_core.storage import Location
from hats_core.write.nests import NestRule, extend_nest

#: The column that holds a row's normalized key while it is shuffled.
MATCH = "_hats_match"


def patch_ordering(key_type: pa.DataType, fields: Sequence[pa.Field] = ()) -> Ordering:
    return Ordering(pa.schema([(KEY_COLUMN, pa.int64()), (MATCH, key_type), *fields]), (KEY_COLUMN,))


@dataclass(frozen=True)
class Patch:
    """New columns, or more elements for a nested one. It has one row for each row that it changes."""

    key: str
    ordering: Ordering
    runs: Sequence[SortedRun]
    sort_columns: tuple[str, ...] = ()  #: of a nested column's elements

    @property
    def fields(self) -> list[pa.Field]:
        return list(self.ordering.schema)[2:]

    @property
    def is_nest(self) -> bool:
        return any(map(NestRule.of, self.fields))

    def divide(self, cuts: Sequence[Key]) -> list[PatchShare]:
        return [
            PatchShare(self.key, self.ordering, share, self.sort_columns)
            for share in shares(self.runs, self.ordering, cuts)
        ]


@dataclass(frozen=True)
class PatchShare:
    """The part of a patch that one task needs."""

    key: str
    ordering: Ordering
    share: Share
    sort_columns: tuple[str, ...]

    def apply(self, tables: Iterator[pa.Table], scratch: Location, window_bytes: int) -> Iterator[pa.Table]:
        """The rows, which are sorted by position, in pieces that gain about `window_bytes` at most."""
        patches = regroup_by_key(merged(scratch, self.share, self.ordering, window_bytes), self.ordering)
        for table, patch in pair_chunks(tables, patches, self.ordering):
            if patch is None:
                patch, rows = empty_table(self.ordering.schema), np.full(len(table), -1)
            else:
                rows = find_keys(table[self.key], contiguous(patch[MATCH]))
            for field in list(self.ordering.schema)[2:]:
                values = take_or_null(contiguous(patch[field.name]), rows)
                if (number := table.schema.get_field_index(field.name)) < 0:
                    table = table.append_column(field, values)
                else:
                    values = extend_nest(contiguous(table.column(number)), values, self.sort_columns)
                    table = table.set_column(number, table.field(number), values)
            yield table
