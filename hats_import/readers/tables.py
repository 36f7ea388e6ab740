"""Choose among the tables of a file that has several. None is left out in silence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import pyarrow as pa

from hats_core.errors import ArgumentError, DataError, listed
from hats_core.positions import position_candidates
from hats_core.sky.healpix import KEY_COLUMN
from hats_import.readers.positions.derived import find_angles_in_parts
from hats_import.readers.source import ReadHints

T = TypeVar("T")
_MOST_LISTED = 20


class TableChoiceError(DataError):
    """A file has several tables, and which to read is not clear."""


@dataclass(frozen=True)
class ListedTable(Generic[T]):
    """One table of a file, with the header by which its format would read it."""

    number: int  # from 1; in FITS, that of its HDU
    names: tuple[str, ...]  # any of them chooses it, and the first is shown
    schema: pa.Schema  # its columns' names and UCDs; the types need not be known
    has_rows: bool
    header: T

    def __str__(self) -> str:
        return f"{self.number} ({self.names[0]})" if self.names else str(self.number)


@dataclass(frozen=True)
class TableChoice(Generic[T]):
    tables: list[ListedTable[T]]
    notes: tuple[str, ...] = ()


def has_wanted_columns(schema: pa.Schema, hints: ReadHints) -> bool:
    """Whether a table has the positions or, in a job that needs none, the columns that were asked for."""
    names = {name.lower() for name in schema.names}
    wanted = {name.lower() for name in hints.key_names if name != KEY_COLUMN}
    if not hints.has_positions or (wanted and wanted <= names):
        return wanted <= names
    return bool(position_candidates(schema) or any(find_angles_in_parts(schema.names)) or KEY_COLUMN in names)


def choose_tables(tables: Sequence[ListedTable[T]], hints: ReadHints, where: object) -> TableChoice[T]:
    """The table that was asked for, or else the only one with positions, and any with the same columns."""
    if hints.table is not None:
        return TableChoice(_find_named(tables, hints.table, where))
    groups: dict[frozenset[str], list[ListedTable[T]]] = {}
    for table in [table for table in tables if table.has_rows] or tables[:1]:
        groups.setdefault(frozenset(table.schema.names), []).append(table)
    alike = list(groups.values())
    if len(alike) == 1:
        return TableChoice(alike[0])
    named = {name for name in hints.key_names if name != KEY_COLUMN}
    fitting = [group for group in alike if named and named <= set(group[0].schema.names)] or [
        group for group in alike if has_wanted_columns(group[0].schema, hints)
    ]
    if len(fitting) != 1 and not hints.may_take_first:
        what = "positions" if hints.has_positions else "the columns needed"
        shown = listed((table for group in fitting or alike for table in group), _MOST_LISTED)
        count = f"several tables that have {what} and differ in their columns"
        raise TableChoiceError(
            f"{where} holds {count if fitting else f'several tables, and none is seen to have {what}'}: "
            f"{shown}. Choose one with --table NAME or --table NUMBER (table)."
        )
    chosen = (fitting or alike)[0]
    others = [table for group in alike if group is not chosen for table in group]
    note = (
        f"Of the tables in {where}, {listed(chosen, 3)} {'is' if len(chosen) == 1 else 'are'} read, and not "
        f"{listed(others, _MOST_LISTED)}. --table chooses another."
    )
    return TableChoice(chosen, (note,))


def _find_named(tables: Sequence[ListedTable[T]], wanted: str | int, where: object) -> list[ListedTable[T]]:
    text = str(wanted)
    found = (
        [table for table in tables if isinstance(wanted, str) and text in table.names]
        or [table for table in tables if text == str(table.number)]
        or [
            table
            for table in tables
            if isinstance(wanted, str) and text.lower() in map(str.lower, table.names)
        ]
    )
    if not found:
        raise ArgumentError(f"{where} has no table {wanted!r}. Choose among {listed(tables, _MOST_LISTED)}.")
    return found
