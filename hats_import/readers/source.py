"""What every format gives: a file whose header has been read, and whose rows can be, a span at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import pyarrow as pa

from hats_core.convert.axes import Axis
from hats_core.convert.stated_frames import StatedFrame
from hats_core.errors import DataError, RowError, SchemaError
from hats_core.sky.healpix import KEY_COLUMN
from hats_core.storage import FileInfo, Location
from hats_import.readers.types.casts import unencoded_type

if TYPE_CHECKING:
    from hats_core.convert.axes import Axis
    from hats_core.convert.text_values import Notation
    from hats_import.readers.formats.cds import ReadMe
    from hats_import.readers.positions.derived import DerivedPositions

# A part of a file in its format's own measure (bytes, rows or row groups); None is all of it.
Span: TypeAlias = tuple[int, int] | None

# A column that a text source adds for lines with the wrong number of fields. It holds those lines.
MALFORMED = "_malformed_line"
ANY_COLUMN = ""  # the key of a frame that a header states for its whole table


@dataclass(frozen=True)
class ReadHints:
    """What a job knows that bears on how a file is read."""

    encoding: str | None = None
    key_names: tuple[str, ...] = ()  # the position columns that were named or, without any, those wanted
    fallback_names: tuple[str, ...] = ()  # of a schema file, for text that proves to have no header
    has_positions: bool = True
    tables: tuple[str | int, ...] = ()  # those that were asked for
    names: tuple[str, ...] | None = None  # of the columns, for text that has no header
    null_columns: tuple[str, ...] = ()  # those for which the user says what stands for null
    may_take_first: bool = False  # of tables that are equally likely, with a warning
    readme: ReadMe | None = None
    sidecar: Location | None = None  # the metadata of a CSV file, if it may have any
    head: bytes | None = None  # the file's first bytes, decompressed, if they have been read


class NotATableError(DataError):
    """A file holds something else than a table, which is no fault if it only lies beside the data."""


class TypeMismatchError(RowError):
    """A row has a value that the type of the catalog's column cannot hold."""


class BlankFileError(NotATableError):
    """A file holds nothing but blank lines and comments."""


class MiscutError(Exception):
    """A span of text ends inside a quoted field, so its file must be read from end to end."""


@dataclass(frozen=True, kw_only=True, eq=False)
class InputFile:
    """One input file, or one table of a file that has several.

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
    table: str | None = None  # its number and name, if the file has others
    frames: Mapping[str, StatedFrame] = field(default_factory=dict)  # by column
    derived: DerivedPositions | None = None
    assigned: tuple[str, ...] = ()  # the columns that expressions add or replace
    label: str = ""  # its path from the folder that all the job's files share
    is_incidental: bool = False  # it reads as a row, but beside real tables it is more likely their settings

    def __str__(self) -> str:
        return f"table {self.table} of {self.location}" if self.table else str(self.location)

    @property
    def doubt(self) -> str | None:
        """Why its header looks misread, if it does."""
        return None

    @property
    def schema_key(self) -> tuple[int, bool]:
        """Equal for files with the same columns, since equal headers share one schema object."""
        return id(self.schema), self.derived is None

    @property
    def has_fixed_columns(self) -> bool:
        """Whether `schema` is declared by a header, so that later rows can bring no other columns."""
        return True

    @property
    def unassigned_schema(self) -> pa.Schema:
        """Its own columns, and then the positions that are derived from them."""
        return self.derived.extend(self.schema) if self.derived else self.schema

    @property
    def full_schema(self) -> pa.Schema:
        """The same with the columns that are assigned, whose types are left open."""
        if not self.assigned:
            return self.unassigned_schema
        fields = {field.name: field for field in self.unassigned_schema}
        return pa.schema((fields | {name: pa.field(name, pa.null()) for name in self.assigned}).values())

    def position_field(self, axis: Axis) -> pa.Field:
        schema = self.full_schema
        return schema.field(axis.name_in(schema.names, self))

    def frame_of(self, name: str) -> StatedFrame:
        return (self.frames.get(name) or self.frames.get(ANY_COLUMN) or StatedFrame()).for_column(name)

    @property
    def settings(self) -> object:
        """All but the file's bytes that decides its rows, as a value for `digest`."""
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

    def sample(self, nbytes: int) -> pa.Table | None:
        """Some first rows, if there are any and they are cheap to get."""
        return self.read_first(nbytes)

    def read_first(self, nbytes: int) -> pa.Table | None:
        """Some first rows, if there are any."""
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
            return error_at(f"row {number:,} after byte {span[0]:,} of {self}", error)
        return error_at(f"row {(before or 0) + number:,} of {self}", error)

    def is_first(self, span: Span) -> bool:
        """Whether the span begins with the first row."""
        return not span or not span[0]

    def starts_at_a_row(self, span: Span) -> bool:
        """Whether it is certain that the span does not begin in the middle of a row."""
        return True

    def explain_malformed(self, line: str) -> str:
        """Why a line that it gave in `MALFORMED` is no row."""
        return "its fields do not match the columns of the header"


@dataclass(frozen=True, kw_only=True, eq=False)
class WrappedFile(InputFile):
    """The rows of another file, with each table passed through `convert`."""

    stored: InputFile

    @classmethod
    def around(cls, stored: InputFile, **changes: Any) -> Self:
        common = {name: getattr(stored, name) for name in InputFile.__dataclass_fields__}
        return cls(**common | changes, stored=stored)

    def convert(self, table: pa.Table) -> pa.Table:
        raise NotImplementedError

    def tables(self, span: Span, chunk_bytes: int) -> Iterator[pa.Table]:
        return map(self.convert, self.stored.tables(span, chunk_bytes))

    def sample(self, nbytes: int) -> pa.Table | None:
        table = self.stored.sample(nbytes)
        return None if table is None else self.convert(table)

    @property
    def settings(self) -> object:
        return self.stored.settings

    @property
    def doubt(self) -> str | None:
        return self.stored.doubt

    @property
    def has_fixed_columns(self) -> bool:
        return self.stored.has_fixed_columns

    def is_first(self, span: Span) -> bool:
        return self.stored.is_first(span)

    def cut(self, count: int) -> list[Span]:
        return self.stored.cut(count)

    def row_count(self, span: Span) -> int | None:
        return self.stored.row_count(span)

    def locate_error(self, error: RowError, span: Span, rows_done: int) -> DataError:
        return self.stored.locate_error(error, span, rows_done)

    def starts_at_a_row(self, span: Span) -> bool:
        return self.stored.starts_at_a_row(span)

    def explain_malformed(self, line: str) -> str:
        return self.stored.explain_malformed(line)


@dataclass(frozen=True, kw_only=True, eq=False)
class BlankFile(InputFile):
    """A file with no header and no rows, which stands for the columns of the catalog that it is to join."""

    def tables(self, span: Span, chunk_bytes: int) -> Iterator[pa.Table]:
        return iter(())


def even_spans(start: int, end: int, count: int) -> list[Span]:
    count = min(count, end - start)
    if count <= 1:
        return [None]
    return list(pairwise(start + (end - start) * number // count for number in range(count + 1)))


def error_at(place: str, error: RowError) -> DataError:
    """The error of a row, completed with its place."""
    return (SchemaError if isinstance(error, TypeMismatchError) else DataError)(
        f"In {place}, {error.problem}"
    )


def header_fields(source: InputFile, axes: Sequence[Axis] = ()) -> list[pa.Field]:
    """The columns that a file has by its header and its folders, with the positions under the job's names."""
    renamed = {source.position_field(axis).name: axis.name for axis in axes}
    fields = [*source.full_schema, *(source.constants.schema if source.constants else ())]
    return [
        field.with_name(renamed.get(field.name, field.name)).with_type(unencoded_type(field.type))
        for field in fields
        if field.name != KEY_COLUMN
    ]


def distinct_headers(sources: Sequence[InputFile]) -> list[InputFile]:
    """The first file of each header. Files with equal headers share one schema object."""
    first: dict[object, InputFile] = {}
    for source in sources:
        first.setdefault(source.schema_key, source)
    return list(first.values())
