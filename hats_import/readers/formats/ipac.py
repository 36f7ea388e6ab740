"""IPAC tables, as IRSA serves them. astropy reads the header."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from hats_core.convert.stated_frames import frame_of_keywords
from hats_core.errors import DataError
from hats_core.storage import FileInfo, Location
from hats_import.readers.base import TableReader
from hats_import.readers.meaning import make_field
from hats_import.readers.source import ANY_COLUMN, InputFile, ReadHints
from hats_import.readers.streams import Stream
from hats_import.readers.text.fixed_width import (
    FixedColumn,
    FixedWidthCutter,
    FixedWidthFile,
    declared_type,
    read_past_header,
    spell_null,
)
from hats_import.readers.text.lines import find_newline

_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?(?:\\[^\r\n]*+|\s)*+(?:\|[^\r\n]*+[\r\n]++)++")
_COLUMN_COMMENT = re.compile(r"(\S+)(?: +\(.*\))?")


def inspect_ipac(location: Location, info: FileInfo, hints: ReadHints) -> FixedWidthFile:
    """Read the keywords and the one to four lines of names, types, units and nulls."""
    from astropy.io.ascii import Ipac

    stream = Stream.of(location, info, encoding=hints.encoding)
    head, body = read_past_header(
        stream, lambda head: match.end() if (match := _HEADER.match(head)) else None
    )
    lines = [line.rstrip() for line in stream.decode(head[:body]).splitlines() if line.strip()]
    reader, meta = Ipac(), {"table": {}}  # type: ignore[var-annotated]
    reader.data.fill_values = []
    try:
        reader.header.get_cols(lines)
        reader.header.update_meta(lines, meta)
    except (ValueError, IndexError) as error:
        raise DataError(
            f"The IPAC header of {location} was not understood ({error!s:.120}). Its lines of names, types, "
            "units and nulls must have the same bars. Correct it, or name another format with --reader."
        ) from None
    nulls = {name: word for word, _, name in reader.data.fill_values}
    descriptions = _find_descriptions(meta["table"]["comments"])
    fields, columns = [], []
    for column in reader.header.cols:
        kind = declared_type(column)
        meaning = {"unit": getattr(column, "unit", None), "description": descriptions.get(column.name)}
        fields.append(make_field(column.name, kind, meaning))
        columns.append(
            FixedColumn(column.name, column.start, column.end, spell_null(nulls.get(column.name, ""), kind))
        )
    if not all(column.name for column in columns):
        raise DataError(f"A column in the IPAC header of {location} has no name. Give it one.")
    bars = (0, *(column.end for column in columns))
    cutter = FixedWidthCutter(tuple(columns), bars[-1] + 1, find_newline(head), bars, comment="\\")
    frame = frame_of_keywords({name: each["value"] for name, each in meta["table"]["keywords"].items()})
    source = FixedWidthFile.of(stream, "ipac", pa.schema(fields), cutter, head, body)
    return replace(source, frames={ANY_COLUMN: frame} if frame else {})


def _find_descriptions(comments: list[str]) -> dict[str, str]:
    """IRSA describes a column in comments: its name and unit, and then lines that begin with `___`."""
    descriptions: dict[str, str] = {}
    name = None
    for comment in comments:
        if not comment.startswith("___"):
            name = match[1] if (match := _COLUMN_COMMENT.fullmatch(comment)) else None
        elif name:
            descriptions[name] = f"{descriptions.get(name, '')} {comment.lstrip('_ ')}"
    return descriptions


class IpacReader(TableReader):
    _format = "ipac"

    def _inspect(self, location: Location, info: FileInfo, hints: ReadHints) -> Sequence[InputFile]:
        return [inspect_ipac(location, info, hints)]
