"""Tables with a byte-by-byte description: in a ReadMe, as CDS has it, or above the rows, as journals do."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

import pyarrow as pa

from hats_core.convert.stated_frames import StatedFrame, frame_of_description
from hats_core.errors import AccessError, DataError, NotFoundError
from hats_core.storage import FileInfo, Location, PathLike
from hats_import.readers import limits
from hats_import.readers.base import TableReader, find_file
from hats_import.readers.meaning import make_field
from hats_import.readers.source import InputFile, NotATableError, ReadHints
from hats_import.readers.streams import PEEK_BYTES, Stream, split_name
from hats_import.readers.text.fixed_width import (
    FixedColumn,
    FixedWidthCutter,
    FixedWidthFile,
    declared_type,
    read_past_header,
    spell_null,
)
from hats_import.readers.text.lines import find_newline

_TITLE = re.compile(r"(?im)^Byte-(?:by|per)-byte Description(?: of(?: files?)?)? *:?")
_RULE = re.compile(r"(?m)^(?:-{20,}|={20,})[ \t]*$")
_RULE_BYTES = re.compile(rb"(?<![^\r\n])(?:-{20,}+|={20,}+)[ \t]*+[\r\n]")
_REMARKS = re.compile(
    rb"(?i)\s*+(?:-{20}|={20}|(?:global |foot)?notes?\b"
    rb"|(?:references?|history|remarks?|description of|acknowledge?ments?|see also)\b)"
)
_COLUMN = re.compile(
    r"(?i) {0,12}(?P<bytes>(?:\d+ *- *)?\d+) +(?P<repeat>\d*)(?P<format>[AIFED]\d+(?:\.\d+)?) +"
    r"(?P<unit>\S+) +(?P<label>\S+) *(?P<text>.*)"
)
# An explanation may begin with a star for a note, with limits, and with an order, before its `?` for null.
_BEFORE_NULL = re.compile(r"\*? ?([\[\]][^\[\]]*[\[\]])?[+-]?=? ?(?=\?)")
_FILLER = "---"  # the label of bytes that hold the same in every row
_README_NAMES = [
    stem + end for end in ("", ".txt", ".gz") for stem in ("ReadMe", "README", "Readme", "readme")
]
_PART_NUMBER = re.compile(r"[._]\d+$")


@dataclass(frozen=True)
class ByteDescription:
    """One byte-by-byte description, and the names or patterns of the files that it is for."""

    patterns: tuple[str, ...]
    text: str  # its lines about columns


@dataclass(frozen=True)
class ReadMe:
    location: Location
    descriptions: tuple[ByteDescription, ...]

    @classmethod
    def read(cls, location: Location) -> ReadMe:
        data = Stream.of(location, location.info()).read(limits.HEADER_BYTES)
        return cls(location, tuple(_find_descriptions(data.decode(errors="replace"))))

    def find_description(self, file: Location) -> ByteDescription | None:
        """That of a file, which may be compressed, or one of numbered parts such as `tyc2.dat.03.gz`."""
        path = file.relative_to(self.location.parent) or file.name
        plain = path.rpartition(".")[0] if split_name(path)[2] else path
        for name in (path, plain, _PART_NUMBER.sub("", plain), plain.removesuffix(".dat")):
            for is_match in (str.__eq__, fnmatchcase):
                for description in self.descriptions:
                    if any(is_match(name.lower(), pattern.lower()) for pattern in description.patterns):
                        return description
        return None


def find_readme(folder: Location) -> ReadMe | None:
    """The ReadMe in a folder, if it describes any files. A store is asked only for CDS's own spelling."""
    for name in _README_NAMES if folder.is_local else _README_NAMES[:1]:
        with suppress(NotFoundError, AccessError):
            if not (folder / name).info().is_folder and (readme := ReadMe.read(folder / name)).descriptions:
                return readme
    return None


def _find_descriptions(text: str) -> Iterator[ByteDescription]:
    for section in _TITLE.split("\n".join(text.expandtabs().splitlines()))[1:]:
        names, *parts = _RULE.split(section, maxsplit=3)
        if lines := next((part for part in parts[:2] if any(map(_COLUMN.match, part.splitlines()))), None):
            yield ByteDescription(tuple(names.replace(",", " ").split()), lines)


def inspect_cds(location: Location, info: FileInfo, hints: ReadHints) -> FixedWidthFile:
    """Read the description of a file: its own if it has one, and otherwise that in the ReadMe."""
    stream = Stream.of(location, info, encoding=hints.encoding)
    head, body = stream.read(PEEK_BYTES), 0
    description = hints.readme.find_description(location) if hints.readme else None
    if description is None or _TITLE.search(head.decode(errors="replace")):
        head, body = read_past_header(stream, _find_body)
        description = _own_description(stream.decode(head[:body]), head[body:], location)
    where = location if body or not hints.readme else hints.readme.location
    try:
        schema, columns, width, frames = _read_columns(description.text)
    except ValueError as error:
        raise DataError(
            f"The byte-by-byte description in {where} was not understood ({error!s:.200}). Correct it."
        ) from None
    cutter = FixedWidthCutter(columns, width, find_newline(head), comment="-" * 20)
    return replace(
        FixedWidthFile.of(stream, "mrt" if body else "cds", schema, cutter, head, body), frames=frames
    )


def _find_body(head: bytes) -> int:
    """The rows follow the rule that closes the description, or those that close any notes after it."""
    titles = [title.end() for title in re.finditer(_TITLE.pattern.encode(), head.replace(b"\r", b"\n"))]
    rules = [rule.end() for rule in _RULE_BYTES.finditer(head, titles[-1])] if titles else []
    closing = (end for end in rules[2:] if not _REMARKS.match(head, end))
    return next(closing, rules[-1] if rules else 0)


def _own_description(header: str, rows: bytes, where: Location) -> ByteDescription:
    descriptions = list(_find_descriptions(header))
    if not descriptions:
        raise DataError(
            f"{where} has no byte-by-byte description, and no ReadMe beside it describes a file of that "
            "name. Fetch the ReadMe too, and keep the file's name."
        )
    if len(descriptions) > 1 or rows.lstrip().startswith(b"(End)"):
        raise NotATableError(f"{where} only describes other files. Import those, or their folder.")
    return descriptions[0]


@lru_cache(maxsize=64)
def _read_columns(text: str) -> tuple[pa.Schema, tuple[FixedColumn, ...], int, dict[str, StatedFrame]]:
    """The schema, the columns' places, the width of a line, and the frames that the explanations state."""
    from astropy.io.ascii import Cds

    entries = _join_entries(text)
    reader = Cds()
    reader.data.fill_values = []
    # astropy takes a continued explanation that begins with a number for a column, and respells units.
    lines = [f"{e['bytes']} {e['format'].replace('D', 'E')} --- {e['label']} {e['text']}" for e in entries]
    reader.header.get_cols(["Byte-by-byte Description", "", "", "", *lines])
    fields, frames = [], {}
    columns: list[FixedColumn] = []
    for entry, column in zip(entries, reader.header.cols, strict=True):
        if not 0 <= column.start < column.end:
            raise ValueError(f"{column.name} is at bytes {entry['bytes']}")
        if column.name == _FILLER:
            continue
        kind, null = declared_type(column), getattr(column, "null", "").strip("\"'")
        nulls = tuple("-" * n for n in range(1, 13)) if set(null) == {"-"} else spell_null(null, kind)
        meaning = {"unit": entry["unit"].strip("-") and entry["unit"], "description": column.description}
        count = min(int(entry["repeat"] or 1), column.end - column.start) or 1
        limits.check_column_count(len(columns) + count, "A byte-by-byte description")
        step = (column.end - column.start) // count
        for number in range(count):  # an array, such as 3F6.2, has a column for each value
            name, start = f"{column.name}_{number}" if number else column.name, column.start + number * step
            fields.append(make_field(name, kind, meaning))
            columns.append(FixedColumn(name, start, start + step, nulls))
        if frame := frame_of_description(column.description):
            frames[column.name] = frame
    return pa.schema(fields), tuple(columns), max(column.end for column in reader.header.cols), frames


def _join_entries(text: str) -> list[dict[str, str]]:
    """What is said of each column, with its explanation on one line that begins with any mark for null."""
    entries: list[dict[str, str]] = []
    for line in filter(str.strip, text.splitlines()):
        if match := _COLUMN.match(line):
            before = _BEFORE_NULL.match(match["text"])
            entries.append(match.groupdict() | {"text": match["text"][before.end() if before else 0 :]})
        elif re.match(r" {0,4}\d+ *- *\d+ ", line):
            raise ValueError(f"{line.strip()!r:.80} lacks a format, a unit or a label")
        elif entries:
            entries[-1]["text"] += f" {line.strip()}"
    return entries


class CdsReader(TableReader):
    """`readme` names a ReadMe that does not lie beside the files."""

    _format = "cds"

    def __init__(self, *, readme: PathLike | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.readme = readme

    def _inspect(self, location: Location, info: FileInfo, hints: ReadHints) -> Sequence[InputFile]:
        readme = ReadMe.read(find_file(self.readme)[0]) if self.readme else hints.readme
        return [inspect_cds(location, info, replace(hints, readme=readme or find_readme(location.parent)))]
