"""Rows on their way through a query, and streams of them in sky order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from hats_core.arrays import Column, Ints, Mask, is_ascending, pick, take
from hats_core.sky.points import Points
from hats_core.sky.ranges import sorted_keys_within


@dataclass(frozen=True)
class Rows:
    """Columns, with each row's `_healpix_29` and, if asked for, its position, whichever columns there are."""

    table: pa.Table
    keys: Ints
    points: Points | None = None

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def positions(self) -> Points:
        assert self.points is not None
        return self.points

    @property
    def nbytes(self) -> int:
        return self.table.nbytes + self.keys.nbytes * (1 if self.points is None else 3)

    def select(self, which: Mask | Ints | slice) -> Rows:
        if not isinstance(which, slice) and which.dtype == bool:
            which = slice(None) if which.all() else np.flatnonzero(which)
        table = self.table
        if table.num_columns:
            table = table[which] if isinstance(which, slice) else take(table, which)
        return Rows(table, pick(self.keys, which), self.points and self.points.select(which))

    def only(self, columns: Sequence[str], *, positions: bool) -> Rows:
        return Rows(self.table.select(list(columns)), self.keys, self.points if positions else None)

    def with_table(self, table: pa.Table) -> Rows:
        return replace(self, table=table)

    def with_column(self, field: pa.Field, values: Column) -> Rows:
        """With one more column. The table may have none, and then does not know its number of rows."""
        schema = pa.schema([*self.table.schema, field])
        return self.with_table(pa.Table.from_arrays([*self.table.columns, values], schema=schema))

    def sorted(self) -> Rows:
        return self if is_ascending(self.keys) else self.select(np.argsort(self.keys, kind="stable"))

    def within(self, ranges: Ints) -> Rows:
        """Of sorted rows, those with their keys in the ranges."""
        return self.select(sorted_keys_within(self.keys, ranges))


def concatenate(parts: Sequence[Rows]) -> Rows:
    """One or more parts, end to end."""
    if len(parts) == 1:
        return parts[0]
    points = parts[0].points and Points(*map(np.concatenate, zip(*(p.positions for p in parts), strict=True)))
    keys = np.concatenate([part.keys for part in parts])
    return Rows(pa.concat_tables([part.table for part in parts]), keys, points)


def batched(stream: Iterable[Rows], nbytes: int) -> Iterator[Rows]:
    """The same rows, with small parts joined up to about this size."""
    held: list[Rows] = []
    held_bytes = 0
    for rows in stream:
        held.append(rows)
        held_bytes += rows.nbytes
        if held_bytes >= nbytes:
            yield concatenate(held)
            held, held_bytes = [], 0
    if held:
        yield concatenate(held)


def sliced(stream: Iterable[Rows], most_rows: int) -> Iterator[Rows]:
    for rows in stream:
        for first in range(0, len(rows), most_rows):
            yield rows.select(slice(first, first + most_rows))


def whole_keys(stream: Iterable[Rows]) -> Iterator[Rows]:
    """The same rows, cut only between different keys."""
    held: Rows | None = None
    for rows in stream:
        if held and held.keys[-1] == rows.keys[0]:
            rows = concatenate([held, rows])
            cut = int(np.searchsorted(rows.keys, held.keys[-1]))
            held, rows = rows.select(slice(cut)), rows.select(slice(cut, None))
        if held:
            yield held
        held = rows
    if held:
        yield held


def interleaved(first: Iterator[Rows], second: Iterator[Rows]) -> Iterator[Rows]:
    """Two sorted streams as one. Among equal keys, the rows of the first come first."""
    a, b = next(first, None), next(second, None)
    while a and b:
        # Either stream may go on with its last key, so the second's rows wait until the first is past theirs.
        cut_a = int(np.searchsorted(a.keys, b.keys[-1], side="right"))
        cut_b = int(np.searchsorted(b.keys, a.keys[-1]))
        yield concatenate([a.select(slice(cut_a)), b.select(slice(cut_b))]).sorted()
        a = a.select(slice(cut_a, None)) or next(first, None)
        b = b.select(slice(cut_b, None)) or next(second, None)
    for rest, stream in ((a, first), (b, second)):
        if rest:
            yield rest
            yield from stream
