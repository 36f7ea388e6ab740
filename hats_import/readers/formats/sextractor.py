"""Source Extractor's text, with a numbered comment for each column. astropy reads the header."""

from __future__ import annotations

import re
from collections.abc import Sequence

import pyarrow as pa

from hats_core.convert.text_values import Notation
from hats_core.errors import DataError
from hats_core.storage import FileInfo, Location
from hats_import.readers import limits
from hats_import.readers.base import TableReader
from hats_import.readers.meaning import make_field
from hats_import.readers.source import InputFile, ReadHints
from hats_import.readers.streams import Stream
from hats_import.readers.text.cells import DelimitedCutter
from hats_import.readers.text.delimited import DelimitedFile
from hats_import.readers.text.fixed_width import read_past_header
from hats_import.readers.text.layout import SPACES, TextLayout, TextOptions
from hats_import.readers.text.lines import estimate_rows, find_newline

_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s*+#[^\r\n]*+[\r\n])*+")


def inspect_sextractor(location: Location, info: FileInfo, hints: ReadHints) -> DelimitedFile:
    """Read the header. The values of a vector, such as `FLUX_APER`, get the endings `_1`, `_2` and so on."""
    from astropy.io.ascii import SExtractor

    stream = Stream.of(location, info, encoding=hints.encoding)
    head, body = read_past_header(
        stream, lambda head: match.end() if (match := _HEADER.match(head)) else None
    )
    comments = [line.strip() for line in stream.decode(head[:body]).splitlines() if line.strip()]
    numbers = [int(match[1]) for line in comments if (match := re.match(r"# *(\d+) +[-\w]", line))]
    if not numbers or numbers[0] != 1:
        raise DataError(f"{location} does not begin with numbered columns. Name its format with --reader.")
    limits.check_column_count(max(numbers), location)
    rows = head[body:].decode(errors="replace").strip().splitlines()[:20]
    # Only a row shows how long a vector in the last column is.
    widths = [len(row.split()) for row in rows]
    width = max(*numbers, max(widths, key=widths.count, default=0))
    limits.check_column_count(width, location)
    header = SExtractor().header
    header.get_cols([*comments, "0 " * width])
    schema = pa.schema(
        make_field(column.name, pa.null(), {"unit": column.unit, "description": column.description})
        for column in header.cols
    )
    layout = TextLayout(SPACES, tuple(schema.names), len(comments), has_header=False)
    count = estimate_rows(stream, head, body)
    return DelimitedFile(
        location=location,
        info=info,
        format="sextractor",
        schema=schema,
        estimated_rows=count,
        estimated_bytes=count * 8 * len(schema),
        notation=Notation(),
        stream=stream,
        cutter=DelimitedCutter(layout, TextOptions(), find_newline(head)),
        body=body,
    )


class SExtractorReader(TableReader):
    _format = "sextractor"

    def _inspect(self, location: Location, info: FileInfo, hints: ReadHints) -> Sequence[InputFile]:
        return [inspect_sextractor(location, info, hints)]
