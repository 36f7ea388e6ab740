"""Cut whole lines of text into cells. Arrow does it, and keeps the cells as text."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from hats_core.arrays import Mask, contiguous, from_numpy, take
from hats_core.convert.text_values import bytes_of, holds, null_where, strings
from hats_import.readers.source import MALFORMED
from hats_import.readers.text.layout import SPACES, UNNAMED, TextLayout, TextOptions

# Arrow passes over a piece of the lines once for each column, so a piece should fit the processor's cache.
_PIECE_BYTES = 1 << 20
_PIECE_BYTES_PER_COLUMN = 32 << 10
_PIECE_SIZES_TRIED = 64
_END = "\x00end"
_NO_ROW = re.compile(r"""\s*"?#.*|[\s,;|+:="\x1a-]*""", re.DOTALL)


@dataclass(frozen=True)
class DelimitedCutter:
    layout: TextLayout
    options: TextOptions
    newline: bytes

    @property
    def _closing(self) -> bytes:
        """A line to add to a block, which comes back whole unless the block ends inside quotes."""
        return ("#" + self.layout.delimiter * len(self.layout.names) + _END).encode()

    @property
    def room(self) -> int:
        """How many bytes `cut` may overwrite after the lines that it is given."""
        return len(self._closing) + 1

    def cut(self, buffer: memoryview, size: int) -> tuple[pa.Table, int]:
        """The rows in the first `size` bytes, and how many of their last lines are of an unfinished row.

        Lines with the wrong number of fields become rows of nulls, with their text in `MALFORMED`.
        """
        layout, quote, lines = self.layout, self.options.quote, buffer[:size]
        _as_string(pa.py_buffer(lines)).validate(full=True)
        if layout.gutters:
            return self._rows_only(self._cut_by_place(bytes(lines))), 0
        data, closing = self._prepared(lines), self._closing
        if _has_stray_quotes(np.frombuffer(data, np.uint8), layout.delimiter, quote):
            data = _with_strays_quoted(bytes(data), layout.delimiter, quote)
        buffer[size : size + len(closing)] = closing
        table, strays, unfinished = self._texts(
            buffer[: size + len(closing)] if data is lines else bytes(data) + closing
        )
        if layout.padded:
            table = pa.Table.from_arrays([self._trimmed(c) for c in table.columns], table.column_names)
        return self._rows_only(self._with_malformed(table, strays)), unfinished

    def _texts(self, block: bytes | memoryview) -> tuple[pa.Table, list[Any], int]:
        """From lines that end with the closing one: rows, stray lines, and how many lines are unfinished."""
        newline = self.newline.decode()
        table, strays = self._parse(block)
        if strays and strays[-1].text.endswith(_END):
            return table, strays[:-1], strays[-1].text.count(newline)
        last = table[-1:].columns  # the closing line went into the last field of a row
        return table[:-1], strays, sum((column[0].as_py() or "").count(newline) for column in last)

    def _parse(self, block: bytes | memoryview) -> tuple[pa.Table, list[Any]]:
        """The rows, and the lines that have another number of fields."""
        if piece_bytes := _choose_piece_bytes(block, len(self.layout.names)):
            with suppress(pa.ArrowInvalid):  # as for a row that is longer than a piece
                return self._parse_in_pieces(block, piece_bytes)
        return self._parse_in_pieces(block, len(block) + 1)

    def _parse_in_pieces(self, block: bytes | memoryview, piece_bytes: int) -> tuple[pa.Table, list[Any]]:
        layout, strays = self.layout, []

        def keep(row: Any) -> str:
            strays.append(row)
            return "skip"

        table = arrow_csv.read_csv(
            pa.BufferReader(pa.py_buffer(block)),
            arrow_csv.ReadOptions(use_threads=False, block_size=piece_bytes, column_names=layout.names),
            arrow_csv.ParseOptions(
                delimiter=layout.delimiter,
                quote_char=self.options.quote,
                newlines_in_values=piece_bytes <= len(block),
                invalid_row_handler=keep,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(layout.names, pa.string()),
                check_utf8=False,
                null_values=["", *self.options.null_values],
                strings_can_be_null=True,
            ),
        )
        return table, strays

    def _prepared(self, data: bytes | memoryview) -> bytes | memoryview:
        """Take out what Arrow has no option for: runs of spaces, spaces before quotes, and comments."""
        layout, options = self.layout, self.options
        if layout.delimiter != SPACES and not layout.padded and not options.comment:
            return data
        data, quote = bytes(data), options.quote.encode()
        mark = re.escape(layout.delimiter.encode()) + (b"\t" if layout.delimiter == SPACES else b"")
        quoted = b'((?<![^%b \r\n])"[^"]*(?:""[^"]*)*(?:"|\\Z))'.replace(b'"', re.escape(quote)) % mark
        if options.comment and options.comment.encode() in data:
            data = re.sub(quoted + b"|" + re.escape(options.comment.encode()) + b"[^\r\n]*", rb"\1", data)
        if layout.delimiter == SPACES:
            if (single := _single_spaced(data)) is data or quote not in data:
                return single
            spare = rb"|(?<![^\r\n])[ \t]+|[ \t]+(?=[\r\n])|([ \t])[ \t]*"
            return re.sub(quoted + spare, lambda match: match[1] or (b" " if match[2] else b""), data)
        if layout.padded and b" " + quote in data:
            return re.sub(quoted + b"|(?<![^%b\r\n]) +(?=%b)" % (mark, re.escape(quote)), rb"\1", data)
        return data

    def _trimmed(self, column: pa.ChunkedArray | pa.Array) -> pa.Array:
        return self._with_nulls(pc.ascii_trim(contiguous(column), " \t\r"))

    def _with_nulls(self, cells: pa.Array) -> pa.Array:
        if self.options.null_values:
            return null_where(pc.is_in(cells, strings("", *self.options.null_values)), cells)
        return null_where(from_numpy(np.diff(bytes_of(cells)[0]) == 0), cells)

    def _with_malformed(self, table: pa.Table, strays: list[Any]) -> pa.Table:
        # Arrow numbers rows from 1, and counts those that it skips.
        found = [
            (row.number - 1 - n, row.text) for n, row in enumerate(strays) if not _NO_ROW.fullmatch(row.text)
        ]
        if not found:
            return table
        places, texts = zip(*found, strict=True)
        both = pa.concat_tables([table, pa.table({MALFORMED: texts})], promote_options="default")
        return take(both, np.insert(np.arange(len(table)), places, np.arange(len(table), len(both))))

    def _cut_by_place(self, data: bytes) -> pa.Table:
        text = _as_string(pa.py_buffer(data))
        lines = pc.split_pattern(text, self.newline.decode()).flatten()
        lines = lines.filter(pc.invert(pc.match_substring_regex(lines, r"^\s*#|^[\s=-]*$")))
        gutters = self.layout.gutters
        ends = zip((0, *gutters), (*gutters, 2**31 - 1), strict=True)
        columns = [self._trimmed(pc.utf8_slice_codeunits(lines, start, end)) for start, end in ends]
        crossed = np.zeros(len(lines), bool)
        for place in gutters:
            crossed |= ~holds(
                pc.is_in(pc.utf8_slice_codeunits(lines, place, place + 1), strings("", " ", "\r"))
            )
        if not crossed.any():
            return pa.Table.from_arrays(columns, self.layout.names)
        columns = [null_where(from_numpy(crossed), column) for column in columns]
        return pa.Table.from_arrays(
            [*columns, null_where(from_numpy(~crossed), lines)], [*self.layout.names, MALFORMED]
        )

    def _rows_only(self, table: pa.Table) -> pa.Table:
        """Drop what has as many fields as a row and is none.

        Spreadsheets fill blank lines and comments with delimiters, and joined files repeat their header.
        """
        if not len(table):
            return table
        first, name = contiguous(table.column(0)), self.layout.names[0]
        offsets, data = bytes_of(first)
        leads = data.take(offsets[:-1], mode="clip") if len(data) else np.zeros(len(table), np.uint8)
        suspect = _is_among(leads, f"# \t\ufeff{name[0]}") | holds(first.is_null())
        if not suspect.any():
            return table
        columns = table.select(self.layout.names).columns
        is_header = suspect & any(not name.startswith(UNNAMED) for name in self.layout.names[1:])
        is_header &= self.layout.has_header
        for column, name in zip(columns[1:], self.layout.names[1:], strict=True):
            if is_header.any() and not name.startswith(UNNAMED):
                is_header &= holds(pc.is_in(column, strings(name)))
        is_comment = holds(pc.match_substring_regex(first, r"^\s*#"))
        is_blank = ~holds(pc.match_substring_regex(first, r"\S"))
        for column in table.columns[1:]:
            if not (is_blank.any() or is_comment.any()):
                break
            is_blank = is_blank & holds(column.is_null())
            is_comment = is_comment & ~_may_be_number(contiguous(column), is_comment)
        dropped = is_header | is_comment | is_blank
        return table.filter(from_numpy(~dropped)) if dropped.any() else table


def _choose_piece_bytes(block: bytes | memoryview, columns: int) -> int | None:
    """How much of a block Arrow is to parse at a time, if not all.

    Arrow drops a line feed that begins a piece and follows a carriage return, even within quotes.
    """
    least = max(_PIECE_BYTES, _PIECE_BYTES_PER_COLUMN * columns)
    for size in range(least, min(least + _PIECE_SIZES_TRIED, len(block))):
        if all(block[end - 1 : end + 1] != b"\r\n" for end in range(size, len(block), size)):
            return size
    return None


def _may_be_number(cells: pa.Array, wanted: Mask) -> Mask:
    if not wanted.any():
        return holds(cells.is_valid())
    return holds(pc.match_substring_regex(cells, r"^\s*[-+\x{2212}]?[.,]?\d"))


def _as_string(buffer: pa.Buffer) -> pa.Array:
    return pa.StringArray.from_buffers(1, pa.py_buffer(np.array([0, buffer.size], np.int32)), buffer)


def _single_spaced(data: bytes) -> bytes:
    """Lines with one space between words and none around them; the same object if they are so already."""
    codes = np.frombuffer(data.replace(b"\t", b" "), np.uint8)
    for side in (-1, 1):
        is_space, is_break = codes == ord(" "), (codes == ord("\n")) | (codes == ord("\r"))
        spare = is_space & np.roll(is_space | is_break, side)  # the lines end with a break, which rolls round
        codes = codes[~spare] if spare.any() else codes
    return data if len(codes) == len(data) and b"\t" not in data else codes.tobytes()


def _has_stray_quotes(codes: np.ndarray, delimiter: str, quote: str) -> bool:
    """Whether some quote in these whole lines neither opens a field, nor closes one, nor is doubled.

    Arrow would drop such quotes, or join the rows between two of them.
    """
    marks, edges = np.flatnonzero(codes == ord(quote)), f"{delimiter}{quote}\r\n"
    before, after = codes[marks[::2] - 1], codes[marks[1::2] + 1]  # place -1 is the last line's end
    return not (_is_among(before, edges).all() and _is_among(after, edges).all())


def _with_strays_quoted(data: bytes, delimiter: str, quote: str) -> bytes:
    """Lines in which a field that begins with a quote, and does not end with one, stands as it is written."""
    mark, inside = quote.encode(), b"^" + re.escape(delimiter.encode()) + b"\r\n"
    pattern = rb'"(?<![IN]")(?:(?:[^"]++|"")*+(?:" *(?![IN])|\Z)|([IN]*))'
    pattern = pattern.replace(b'"', re.escape(mark)).replace(b"IN", inside)

    def mended(match: re.Match[bytes]) -> bytes:
        return match[0] if match[1] is None else mark + match[0].replace(mark, 2 * mark) + mark

    return re.sub(pattern, mended, data)


def _is_among(codes: np.ndarray, characters: str) -> Mask:
    table = np.zeros(256, bool)
    table[list(characters.encode())] = True
    return table[codes]
