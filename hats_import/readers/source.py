"""What every format gives: a file whose header has been read, and whose rows can be, a span at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, TypeAlias

import pyarrow as pa

from hats_core.errors import DataError
from hats_core.storage import FileInfo, Location

if TYPE_CHECKING:
    from hats_import.readers.text.shortcut import Shortcut
    from hats_import.readers.text.values import Notation

# A part of a file in its format's own measure (bytes, rows or row groups); None is all of it.
Span: TypeAlias = tuple[int, int] | None

# A column that a text source adds for lines with the wrong number of fields. It holds those lines.
MALFORMED = "_malformed_line"


class NotATableError(DataError):
    """A file holds something else than a table, which is no fault if it only lies beside the data."""


class BlankFileError(NotATableError):
    """A file holds nothing but blank lines and comments."""


class RowError(DataError):
    """A fault in the row with this index in the table at hand. Whoever knows the file completes it."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(row, problem)
        self.row, self.problem = row, problem


class MiscutError(Exception):
    """A span of text ends inside a quoted field, so its file must be read from end to end."""


@dataclass(frozen=True, kw_only=True, eq=False)
class InputFile:
    """One input file.

    A source with a `notation` yields its cells as text. They are to be parsed as the types in
    `schema`, where the null type leaves the choice to the values.
    """

    location: Location
    info: FileInfo
    format: str
    schema: pa.Schema
    estimated_rows: int
    estimated_bytes: int
    notation: Notation | None = None
    notes: tuple[str, ...] = ()
    constants: pa.Table | None = None  # one row: the columns that folders named `key=value` hold

    @property
    def settings(self) -> object:
        """All but the file's bytes that decides its rows, as a value with a stable `repr`."""
        return None

    def with_schema(self, schema: pa.Schema) -> InputFile:
        """This file with only some of its columns. A format that can avoid reading the others does."""
        return replace(self, schema=schema)

    def cut(self, count: int) -> list[Span]:
        """At most `count` spans of similar size."""
        return [None]

    def tables(self, span: Span, chunk_bytes: int) -> Iterator[pa.Table]:
        """The rows of a span in order, about `chunk_bytes` or less at a time."""
        raise NotImplementedError

    def tables_by(self, shortcut: Shortcut, span: Span, chunk_bytes: int) -> Iterator[pa.Table]:
        """The same, but cells that the shortcut names may come as floats instead of text."""
        return self.tables(span, chunk_bytes)

    def sample(self, nbytes: int) -> pa.Table | None:
        """Some first rows, if there are any and they are cheap to get."""
        return next((table for table in self.tables(None, nbytes) if len(table)), None)

    def row_count(self, span: Span) -> int | None:
        """How many rows the file itself says that a span has."""
        return None

    def rows_before(self, span: tuple[int, int]) -> int | None:
        """How many rows precede a span, for a message; None if counting would take too long."""
        return self.row_count((0, span[0]))

    def locate_error(self, error: RowError, span: Span, rows_done: int) -> DataError:
        """The error with this file and the number of its row, counted from 1."""
        number = rows_done + error.row + 1
        before = self.rows_before(span) if span else 0
        if span and before is None:
            return DataError(f"In row {number:,} after byte {span[0]:,} of {self.location}, {error.problem}")
        return DataError(f"In row {(before or 0) + number:,} of {self.location}, {error.problem}")

    def starts_at_a_row(self, span: Span) -> bool:
        """Whether it is certain that the span does not begin in the middle of a row."""
        return True


def even_spans(start: int, end: int, count: int) -> list[Span]:
    count = min(count, end - start)
    if count <= 1:
        return [None]
    return list(pairwise(start + (end - start) * number // count for number in range(count + 1)))
