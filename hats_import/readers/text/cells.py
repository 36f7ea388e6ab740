"""Cut whole lines of text into cells. Arrow does it, and keeps every cell as text."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from hats_core.arrays import contiguous, from_numpy, take, to_numpy
from hats_import.readers.source import MALFORMED
from hats_import.readers.text.layout import SPACES, Layout, TextOptions
from hats_import.readers.text.values import holds, null_where, strings

_END = "\x00end"
_NO_ROW = re.compile(r"""\s*"?#.*|[\s,;|+:="\x1a-]*""", re.DOTALL)


@dataclass(frozen=True)
class Cutter:
    layout: Layout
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
        data, closing = buffer[:size], self._closing
        if self.layout.gutters:
            return self._without_blank_rows(self._cut_by_place(bytes(data))), 0
        buffer[size : size + len(closing)] = closing
        prepared = self._prepared(data)
        table, strays = self._parse(
            buffer[: size + len(closing)] if prepared is data else bytes(prepared) + closing
        )
        unfinished = 0
        if strays and strays[-1].text.endswith(_END):
            unfinished = strays.pop().text.count(self.newline.decode())
        else:  # the closing line went into the last field of a row
            last, table = table[-1:], table[:-1]
            unfinished = sum(
                (column[0].as_py() or "").count(self.newline.decode()) for column in last.columns
            )
        if self.layout.padded:
            table = pa.Table.from_arrays([self._trimmed(c) for c in table.columns], table.column_names)
        return self._without_blank_rows(self._with_malformed(table, strays)), unfinished

    def _parse(self, data: bytes | memoryview) -> tuple[pa.Table, list[Any]]:
        """The rows, and the lines that have another number of fields."""
        layout, strays = self.layout, []

        def keep(row: Any) -> str:
            strays.append(row)
            return "skip"

        block = pa.py_buffer(data)
        _as_string(block).validate(full=True)
        table = arrow_csv.read_csv(
            pa.BufferReader(block),
            arrow_csv.ReadOptions(use_threads=False, block_size=block.size + 1, column_names=layout.names),
            arrow_csv.ParseOptions(
                delimiter=layout.delimiter, quote_char=self.options.quote, invalid_row_handler=keep
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(layout.names, pa.string()),
                null_values=["", *self.options.null_values],
                strings_can_be_null=True,
                check_utf8=False,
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
        cells = pc.ascii_trim(contiguous(column), " \t\r")
        return null_where(pc.is_in(cells, strings("", *self.options.null_values)), cells)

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
        text.validate(full=True)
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

    def _without_blank_rows(self, table: pa.Table) -> pa.Table:
        """Drop rows of nothing but delimiters, as spreadsheets write for blank lines and after comments."""
        if not len(table) or not all(column.null_count for column in table.columns[1:]):
            return table
        first = contiguous(table.column(0))
        blank = ~holds(pc.invert(pc.match_substring_regex(first, r"^\s*(#|$)")))
        for column in table.columns[1:]:
            blank &= to_numpy(column.is_null())
        return table.filter(from_numpy(~blank)) if blank.any() else table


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
