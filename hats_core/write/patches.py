"""Changes to rows that are known by their key, sorted by those rows' positions so as to meet them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from hats_core.arrays import Column, Ints, Mask, contiguous, empty_table, from_numpy, take_or_null
from hats_core.convert.nesting import unpack
from hats_core.keys import find_keys
from hats_core.shuffle import Key, Ordering, Share, SortedRun, merged, pair_chunks, regroup_by_key, shares
from hats_core.sky.healpix import KEY_COLUMN
from hats_core.storage import Location
from hats_core.table.row_keys import RowKey
from hats_core.write.nests import extend_nest, filter_nest, refill_nest

if TYPE_CHECKING:
    from hats_core.expression import Node

#: The column that holds the value of a `RowKey` while rows are shuffled.
MATCH = "_hats_match"


def patch_ordering(key: RowKey, fields: Sequence[pa.Field] = ()) -> Ordering:
    return Ordering(pa.schema([(KEY_COLUMN, pa.int64()), (MATCH, key.type), *fields]), (KEY_COLUMN,))


def find_selected(rule: RowKey | Node, table: pa.Table, listed: pa.Table) -> Mask:
    """Which rows or detections of a table meet a condition, or have one of the `listed` keys."""
    if isinstance(rule, RowKey):
        return find_keys(rule.read(table), contiguous(listed[MATCH])) >= 0
    from hats_core.expression import row_mask

    return row_mask(rule, table)


def with_column(table: pa.Table, name: str, values: Column) -> pa.Table:
    """The table with other values in one of its columns."""
    number = table.schema.get_field_index(name)
    return table.set_column(number, table.field(number), values)


@dataclass(frozen=True)
class Patch:
    """Its runs have the position of each row that it changes."""

    ordering: Ordering
    runs: Sequence[SortedRun]

    @property
    def rows(self) -> int:
        return sum(run.rows for run in self.runs)

    @property
    def fields(self) -> list[pa.Field]:
        """The whole columns that it brings, which a table gains if it lacks them."""
        return list(self.ordering.schema)[2:]

    @property
    def columns(self) -> list[str]:
        """The columns that it changes."""
        return [field.name for field in self.fields]

    def apply(self, table: pa.Table, entries: pa.Table) -> pa.Table:
        """Change a table, given all of the patch's entries for its rows, and maybe others."""
        raise NotImplementedError

    def divide(self, cuts: Sequence[Key]) -> list[PatchShare]:
        return [PatchShare(replace(self, runs=()), share) for share in shares(self.runs, self.ordering, cuts)]


@dataclass(frozen=True)
class SetValues(Patch):
    """Values for some columns of the rows, or for some fields of the detections, that have these keys."""

    key: RowKey
    sort_columns: tuple[str, ...] = ()  #: by which curves are sorted again, if one of them is set

    @property
    def fields(self) -> list[pa.Field]:
        return [] if self.key.nest else super().fields

    @property
    def columns(self) -> list[str]:
        return [self.key.nest] if self.key.nest else super().columns

    def apply(self, table: pa.Table, entries: pa.Table) -> pa.Table:
        numbers = find_keys(self.key.read(table), contiguous(entries[MATCH]))
        values = entries.select(entries.column_names[2:])
        if self.key.nest is None:
            return _set_values(table, values, numbers)
        if not (numbers >= 0).any():
            return table
        stored = contiguous(table[self.key.nest])
        by = self.sort_columns if set(self.sort_columns) & set(values.column_names) else ()
        elements = _set_values(unpack(stored)[0], values, numbers)
        return with_column(table, self.key.nest, refill_nest(stored, elements, by))


def _set_values(table: pa.Table, values: pa.Table, numbers: Ints) -> pa.Table:
    """Each row takes the row of `values` with its number. With -1 it keeps its own, or gets a null."""
    choices = from_numpy(np.where(numbers < 0, np.arange(len(table)), len(table) + numbers))
    for field, column in zip(values.schema, values.columns, strict=True):
        if field.name not in table.column_names:
            table = table.append_column(field, take_or_null(contiguous(column), numbers))
        elif (numbers >= 0).any():
            both = pa.concat_arrays([*table[field.name].chunks, *column.chunks])
            table = with_column(table, field.name, both.take(choices))
    return table


@dataclass(frozen=True)
class AddDetections(Patch):
    """One cell of a nested column for each object that gains detections."""

    key: RowKey  #: of the objects
    sort_columns: tuple[str, ...] = ()
    #: If a detection that equals a stored one is to stop the change, the fields in which they are compared.
    compared_fields: tuple[str, ...] = ()

    @property
    def nest(self) -> str:
        return self.fields[0].name

    def as_rows(self, entries: pa.Table) -> pa.Table:
        """Some entries as rows of objects that have just the new detections."""
        (name,) = self.key.paths
        return entries if name in entries.column_names else entries.append_column(name, entries[MATCH])

    def find_cells(self, table: pa.Table, entries: pa.Table) -> Ints:
        """For each row, the number of its entry, or -1."""
        return find_keys(self.key.read(table), contiguous(entries[MATCH]))

    def apply(self, table: pa.Table, entries: pa.Table) -> pa.Table:
        if self.nest in table.column_names and not len(entries):
            return table
        cells = take_or_null(contiguous(entries[self.nest]), self.find_cells(table, entries))
        if self.nest not in table.column_names:
            return table.append_column(self.fields[0], cells)
        stored = contiguous(table[self.nest])
        return with_column(table, self.nest, extend_nest(stored, cells, self.sort_columns))


@dataclass(frozen=True)
class DropDetections(Patch):
    """An entry for each detection that goes. A condition, or else the entries' keys, tell which."""

    rule: RowKey | Node

    @property
    def columns(self) -> list[str]:
        assert self.rule.nest
        return [self.rule.nest]

    def apply(self, table: pa.Table, entries: pa.Table) -> pa.Table:
        if not len(entries) or not (goes := find_selected(self.rule, table, entries)).any():
            return table
        (nest,) = self.columns
        return with_column(table, nest, filter_nest(contiguous(table[nest]), ~goes))


@dataclass(frozen=True)
class PatchShare:
    """The part of a patch that one task needs."""

    patch: Patch  #: without its runs
    share: Share

    def pair(
        self, tables: Iterator[pa.Table], scratch: Location, window_bytes: int
    ) -> Iterator[tuple[pa.Table, pa.Table]]:
        """Rows that are sorted by position, in pieces, each with about `window_bytes` of entries at most."""
        ordering = self.patch.ordering
        windows = regroup_by_key(merged(scratch, self.share, ordering, window_bytes), ordering)
        for table, entries in pair_chunks(tables, windows, ordering):
            yield table, empty_table(ordering.schema) if entries is None else entries

    def apply(self, tables: Iterator[pa.Table], scratch: Location, window_bytes: int) -> Iterator[pa.Table]:
        return (self.patch.apply(*pair) for pair in self.pair(tables, scratch, window_bytes))
