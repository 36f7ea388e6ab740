"""Delimited and aligned text, cut into byte ranges at the ends of rows."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import pyarrow as pa

from hats_core.errors import DataError, require_columns
from hats_core.storage import FileInfo, Location
from hats_import.readers import limits
from hats_import.readers.formats.ecsv import ECSV_NULL_WORDS, ecsv_header, is_ecsv
from hats_import.readers.formats.exported import restore_exported
from hats_import.readers.meaning import make_field
from hats_import.readers.source import (
    MALFORMED,
    BlankFileError,
    InputFile,
    MiscutError,
    RowError,
    Span,
    even_spans,
)
from hats_import.readers.streams import Stream, undecodable
from hats_import.readers.text.cells import DelimitedCutter
from hats_import.readers.text.layout import TextLayout, TextOptions, find_layout, is_number, records
from hats_import.readers.text.shortcut import Shortcut
from hats_import.readers.text.values import NULL_WORDS, Notation

_SAMPLE_BYTES = 32 << 10
_BLOCK_BYTES = 4 << 20  # larger blocks fall out of the cache, and smaller ones spend their time in Python
_BLOCK_BYTES_PER_COLUMN = 256 << 10
_FIRST_BLOCK_SHARE = 64  # it shows which columns are floats, and is cut the slow way
_MOST_BYTES_RECOUNTED = 1 << 30
_NO_TEXT = {
    b"\x1f\x8b": "gzip (.gz)",
    b"\x28\xb5\x2f\xfd": "zstd (.zst)",
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"PAR1\x15": "Parquet",
    b"SIMPLE  =": "FITS",
}


@dataclass(frozen=True, kw_only=True, eq=False)
class DelimitedFile(InputFile):
    stream: Stream
    cutter: DelimitedCutter
    body: int  # the byte at which the rows begin

    @property
    def settings(self) -> object:
        options = replace(self.cutter.options, position_names=(), spare_names=())
        return self.cutter.layout, options, self.body, self.stream.compression, self.stream.encoding

    def cut(self, count: int) -> list[Span]:
        return even_spans(self.body, self.info.size, count) if self.stream.is_seekable else [None]

    def tables(self, span: Span, chunk_bytes: int) -> Iterator[pa.Table]:
        return self.tables_by(None, span, chunk_bytes)

    def tables_by(self, shortcut: Shortcut | None, span: Span, chunk_bytes: int) -> Iterator[pa.Table]:
        start, end = (self._boundary(span[0]), self._boundary(span[1])) if span else (self.body, None)
        wanted = max(_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN * len(self.cutter.layout.names))
        for table in self._blocks(start, end, max(min(wanted, chunk_bytes // 4), 1 << 10), shortcut):
            yield table.select([*self.schema.names, *table.column_names[len(self.cutter.layout.names) :]])

    def _blocks(
        self, start: int, end: int | None, nbytes: int, shortcut: Shortcut | None = None
    ) -> Iterator[pa.Table]:
        newline, pending, at = self.cutter.newline, b"", start
        buffer = bytearray()  # one for all blocks, since fresh memory is slow to touch
        with self.stream.open_in_blocks(start, nbytes) as file:
            while True:
                step = max(nbytes // _FIRST_BLOCK_SHARE if shortcut and at == start else nbytes, len(pending))
                step = step if end is None else min(step, end - at)
                if len(buffer) < (needed := len(pending) + step + self.cutter.room):
                    buffer = bytearray(needed + _SAMPLE_BYTES)
                buffer[: len(pending)] = pending
                fresh = file.readinto(memoryview(buffer)[len(pending) : len(pending) + step]) if step else 0
                at, size = at + fresh, len(pending) + (fresh or 1)
                if not fresh and not pending:
                    return
                if not fresh:
                    buffer[size - 1] = ord(newline)
                cut = buffer.rfind(newline, 0, size) + 1
                pending = bytes(buffer[cut:size])
                if cut:
                    table, unfinished = self._cells(memoryview(buffer), cut, shortcut)
                    last_row = cut
                    for _ in range(unfinished):
                        last_row = buffer.rfind(newline, 0, last_row - 1) + 1
                    pending = bytes(buffer[last_row:cut]) + pending
                    yield table
                self._check_pending(pending, not fresh, end)

    def _check_pending(self, pending: bytes, is_last: bool, end: int | None) -> None:
        if pending and is_last and end is not None and end < self.info.size:
            raise MiscutError
        if pending and is_last:
            raise RowError(0, "a quote is opened and never closed. Close it, or fetch the file again.")
        if len(pending) > limits.ROW_BYTES:
            raise RowError(0, f"the row {_TOO_LONG}")

    def _cells(self, buffer: memoryview, size: int, shortcut: Shortcut | None) -> tuple[pa.Table, int]:
        try:
            return self.cutter.cut(buffer, size, shortcut)
        except pa.ArrowInvalid as error:
            if "UTF8" in str(error):
                raise undecodable(self.location, self.stream.encoding) from None
            raise DataError(f"{self.location} cannot be read as text ({error!s:.200}). Check it.") from None

    def _boundary(self, place: int) -> int:
        """A line start at or after a byte, which the spans on both sides of it find alike.

        One after a closing quote is surely the start of a row. Any other is taken on trust, and the
        span that ends there finds out.
        """
        if place <= self.body or place >= self.info.size:
            return place
        newline, nbytes = self.cutter.newline, _SAMPLE_BYTES
        while newline not in (window := self.stream.read(nbytes, place)):
            if len(window) < nbytes:
                return self.info.size
            if nbytes > limits.ROW_BYTES:
                raise DataError(f"The row of {self.location} at byte {place:,} {_TOO_LONG}")
            nbytes *= 4
        line_end = window.index(newline)
        if self._quote in window and (
            sure := re.search(self._closed + b"[^%b]*?%b" % (self._quote, newline), window)
        ):
            line_end = sure.end() - 1
        return place + line_end + 1

    @property
    def _quote(self) -> bytes:
        return self.cutter.options.quote.encode()

    @property
    def _closed(self) -> bytes:
        """A pattern for a quote that cannot be opening a field, nor be the second of a doubled pair."""
        marks = re.escape(self._quote + self.cutter.layout.delimiter.encode())
        return rb"[^%b\s]%b" % (marks, re.escape(self._quote))

    def starts_at_a_row(self, span: Span) -> bool:
        if not span:
            return True
        start = self._boundary(span[0])
        since = max(start - limits.ROW_BYTES, self.body)
        before = self.stream.read(start - since, since)
        last = before.rfind(self._quote)
        return last < 0 or bool(re.match(self._closed, before[max(last - 1, 0) :]))

    def rows_before(self, span: tuple[int, int]) -> int | None:
        if span[0] > _MOST_BYTES_RECOUNTED:
            return None
        try:
            return sum(map(len, self._blocks(self.body, self._boundary(span[0]), _BLOCK_BYTES)))
        except (DataError, MiscutError):
            return None


_TOO_LONG = (
    f"is longer than the limit of {limits.in_mib(limits.ROW_BYTES)}. "
    "Look for a quote that is never closed, or for missing line ends."
)


def inspect_text(location: Location, info: FileInfo, options: TextOptions) -> InputFile:
    """Read the first lines of a file of delimited text, which may be ECSV whatever its name."""
    stream = Stream.of(location, info, options.compression, options.encoding)
    lines, mark, is_whole = _first_lines(stream, options)
    declared = export_notes = None
    if is_ecsv(lines) and not options.names and not options.skip_lines:
        declared, delimiter, export_notes = ecsv_header(lines, location)
        layout = _ecsv_layout(lines, declared, delimiter, options, location)
    elif (found := find_layout(lines, options, location)) is None:
        raise BlankFileError(f"{location} holds no rows and no header. Leave it out, or fetch it again.")
    else:
        layout = found
    if MALFORMED in layout.names:
        raise DataError(f"{location} has a column {MALFORMED!r}, a name kept for rejected rows. Rename it.")
    units = dict(zip(layout.names, layout.units, strict=False))
    schema = declared or pa.schema(
        make_field(name, pa.null(), {"unit": units.get(name)}) for name in layout.names
    )
    limits.check_schema(schema, location)
    if options.columns is not None:
        require_columns(options.columns, schema.names, str(location))
        schema = pa.schema(field for field in schema if field.name in options.columns)
    body = mark + len("".join(lines[: layout.first_line]).encode())
    rows, nbytes = _estimates(lines, layout, options, None if is_whole else stream.estimated_size - body)
    words = (ECSV_NULL_WORDS if declared else NULL_WORDS) if options.default_nulls else ()
    file = DelimitedFile(
        location=location,
        info=info,
        format="ecsv" if declared else "csv",
        schema=schema,
        estimated_rows=rows,
        estimated_bytes=nbytes,
        notation=Notation(words, layout.decimal_comma),
        stream=stream,
        cutter=DelimitedCutter(
            layout, options, b"\r" if all(line[-1] != "\n" for line in lines[:-1] or ["\n"]) else b"\n"
        ),
        body=body,
    )
    return restore_exported(file, export_notes)


def _first_lines(stream: Stream, options: TextOptions) -> tuple[list[str], int, bool]:
    """Lines enough to show the header and some rows, the size of any byte-order mark, and if that is all."""
    nbytes = _SAMPLE_BYTES
    while True:
        data = stream.read(nbytes)
        is_whole, mark = len(data) < nbytes, len(codecs.BOM_UTF8) * data.startswith(codecs.BOM_UTF8)
        raw = data[mark:].splitlines(keepends=True)
        raw = raw if is_whole else raw[:-1]
        content = (line for line in raw[options.skip_lines :] if line.strip() and not line.startswith(b"#"))
        count = len(list(islice(content, 20)))
        if is_whole or count == 20 or (count > 1 and nbytes >= 1 << 20) or nbytes > limits.ROW_BYTES:
            break
        if len(raw) > (1000 if nbytes >= limits.HEADER_BYTES else limits.HEADER_LINES):
            break
        nbytes = min(nbytes * 4, limits.ROW_BYTES + _SAMPLE_BYTES)
    if not is_whole and not count:
        raise DataError(
            f"{stream.location} has a header over the limit of {limits.in_mib(limits.HEADER_BYTES)} or "
            f"{limits.HEADER_LINES:,} lines. Shorten it."
            if len(raw) > 1000
            else f"The first row of {stream.location} {_TOO_LONG}"
        )
    if kind := next((kind for start, kind in _NO_TEXT.items() if data.startswith(start)), None):
        raise DataError(f"{stream.location} is not text but {kind}. Give its name the right ending.")
    try:
        lines = [line.decode() for line in raw]
    except UnicodeDecodeError:
        raise undecodable(stream.location, stream.encoding) from None
    if lines and "\0" in lines[0]:
        raise undecodable(stream.location, stream.encoding)
    return lines, mark, is_whole


def _ecsv_layout(
    lines: list[str], schema: pa.Schema, delimiter: str, options: TextOptions, where: Location
) -> TextLayout:
    header = next(records(lines, 0, delimiter, options), None)
    if header is None or [cell.strip() for cell in header.cells] != [name.strip() for name in schema.names]:
        raise DataError(
            f"The column names of {where} are not those that its ECSV header declares. Correct them."
        )
    return TextLayout(delimiter, tuple(schema.names), header.end)


def _estimates(
    lines: list[str], layout: TextLayout, options: TextOptions, size: int | None
) -> tuple[int, int]:
    """The rows, and their size in memory, of a body of this size, or of these lines if they are all."""
    sample = lines[layout.first_line :]
    line_bytes = max(sum(map(len, sample)) / max(len(sample), 1), 1)
    rows = len(sample) if size is None else max(round(size / line_bytes), len(sample))
    first = next(records(lines, layout.first_line, layout.delimiter, options), None)
    numbers = [cell for cell in first.cells if is_number(cell)] if first else []
    text_bytes = max(line_bytes - sum(map(len, numbers)) - len(layout.names), 0)
    return rows, int(rows * (8 * len(layout.names) + text_bytes))
