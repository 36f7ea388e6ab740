"""VOTables. Rows written as XML are streamed; binary ones are read whole, by astropy."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

import pyarrow as pa
import pyarrow.compute as pc

from hats_core.convert.from_astropy import from_astropy_table
from hats_core.errors import DataError, require_columns
from hats_core.export.values import NOTES_KEY
from hats_core.storage import FileInfo, Location
from hats_import.readers import limits
from hats_import.readers.formats.exported import restore_exported
from hats_import.readers.meaning import local_name, make_field, votable_meaning
from hats_import.readers.source import InputFile, NotATableError, RowError, Span
from hats_import.readers.streams import Stream
from hats_import.readers.text.values import Notation, null_where

_TYPES = {"boolean": pa.bool_(), "bit": pa.bool_(), "unsignedByte": pa.uint8(), "short": pa.int16()}
_TYPES |= {"int": pa.int32(), "long": pa.int64(), "float": pa.float32(), "double": pa.float64()}
_NOTATION = Notation(null_words=("nan", "?", "null"))
_MOST_DEPTH = 100
_STEP_BYTES = 64 << 10
_PYTHON_BYTES_PER_CELL = 64


@dataclass(frozen=True, kw_only=True, eq=False)
class VOTableFile(InputFile):
    stream: Stream
    names: tuple[str, ...]  # of every field, kept or not
    nulls: tuple[str | None, ...]  # the value that stands for null in each
    claimed_rows: int | None

    @property
    def settings(self) -> object:
        return self.schema.names

    def row_count(self, span: Span) -> int | None:
        return self.claimed_rows

    def sample(self, nbytes: int) -> pa.Table | None:
        return super().sample(nbytes) if self.notation else None

    def tables(self, span: Span, chunk_bytes: int) -> Iterator[pa.Table]:
        tables = self._streamed(chunk_bytes) if self.notation else self._whole()
        return (table.select(self.schema.names) for table in tables)

    def _streamed(self, chunk_bytes: int) -> Iterator[pa.Table]:
        """astropy would hold all rows at once, and clip numbers and text that outgrow their declaration."""
        rows: list[list[str | None]] = []
        nbytes, parent = 0, None
        for event, element in _events(self.stream):
            tag = local_name(element)
            if event == "start":
                parent = element if tag == "TABLEDATA" else parent
            elif tag == "TR" and parent is not None:
                if len(element) != len(self.names):
                    raise RowError(
                        len(rows), f"there are {len(element)} cells for {len(self.names)} fields. Correct it."
                    )
                rows.append([cell.text for cell in element])
                nbytes += sum(len(cell or "") + _PYTHON_BYTES_PER_CELL for cell in rows[-1])
                parent.clear()
            if rows and (nbytes > chunk_bytes // 2 or (event, tag) == ("end", "TABLEDATA")):
                yield pa.Table.from_arrays(list(map(_cells, zip(*rows, strict=True), self.nulls)), self.names)
                rows, nbytes = [], 0
            if (event, tag) == ("end", "TABLEDATA"):
                return

    def _whole(self) -> Iterator[pa.Table]:
        from astropy.io import votable

        data = self.stream.read(limits.WHOLE_FILE_BYTES + 1)
        if re.search(rb"<[\w:]*STREAM[^>]*\shref\s*=", data):
            raise _external(self.location)
        # astropy would take room for as many rows as a table claims.
        data = re.sub(rb"""(<[\w:]*TABLE\s[^>]*?)\bnrows\s*=\s*["']\d*["']""", rb"\1", data)
        try:
            tables = votable.parse(io.BytesIO(data), verify="ignore").iter_tables()
            table = next((each for each in tables if len(each.array)), None)
            if table is not None:
                yield from_astropy_table(table.to_table(), split_complex=True).rename_columns(self.names)
        except (ValueError, TypeError, votable.VOWarning) as error:
            raise _damaged(self.location, error) from None


def _cells(texts: Sequence[str | None], null: str | None) -> pa.Array:
    cells = pa.array(texts, pa.string())
    return null_where(pc.equal(pc.utf8_trim_whitespace(cells), null), cells) if null else cells


def _events(stream: Stream) -> Iterator[tuple[str, ElementTree.Element]]:
    parser: ElementTree.XMLPullParser = ElementTree.XMLPullParser(("start", "end"))
    since_row, depth, previous = 0, 0, b""
    with stream.open() as file:
        try:
            while data := file.read(_STEP_BYTES):
                if b"<!ENTITY" in previous + data:
                    raise DataError(
                        f"{stream.location} declares XML entities, which are not read. Save it without."
                    )
                parser.feed(data)
                since_row, previous = since_row + len(data), data[-8:]
                for event in parser.read_events():
                    since_row = 0 if event[1].tag.endswith("TR") else since_row  # type: ignore[union-attr,misc]
                    depth += 1 if event[0] == "start" else -1
                    if depth > _MOST_DEPTH:
                        raise ElementTree.ParseError(f"its elements are nested over {_MOST_DEPTH} deep")
                    yield event  # type: ignore[misc]
                if since_row > limits.ROW_BYTES:
                    raise DataError(
                        f"A row or the header of {stream.location} is longer than the limit of "
                        f"{limits.in_mib(limits.ROW_BYTES)}. Shorten it."
                    )
            parser.close()
        except ElementTree.ParseError as error:
            raise _damaged(stream.location, error) from None


def _damaged(where: Location, error: Exception) -> DataError:
    return DataError(f"{where} is damaged, cut short or no VOTable ({error!s:.200}). Fetch it again.")


def _external(where: Location) -> DataError:
    return DataError(f"{where} only points at rows that are kept elsewhere. Import that file instead.")


def inspect_votable(location: Location, info: FileInfo, columns: Sequence[str] | None = None) -> InputFile:
    """Read the fields of the first table that has rows."""
    stream = Stream.of(location, info)
    elements, encoding, claimed = _header(stream)
    is_streamed = encoding == "TABLEDATA" and not any(_needs_astropy(element) for element in elements)
    most = limits.ROW_BYTES if is_streamed else limits.BINARY_VOTABLE_ROW_BYTES
    limits.check_row_size(sum(_fixed_bytes(element, is_streamed) for element in elements), location, most)
    if not is_streamed:
        size = stream.size(limits.WHOLE_FILE_BYTES)
        limits.check_whole_file(
            size, location, "it is a binary VOTable", "Divide it, or save it as FITS or Parquet."
        )
    schema = pa.schema(_field(element, number) for number, element in enumerate(elements, 1))
    limits.check_schema(schema, location)
    require_columns(columns or (), schema.names, str(location))
    rows = stream.estimated_size // (len(schema) * (24 if is_streamed else 8))
    file = VOTableFile(
        location=location,
        info=info,
        format="votable",
        schema=pa.schema(map(schema.field, columns or schema.names)),
        estimated_rows=rows,
        estimated_bytes=rows * 8 * len(schema),
        notation=_NOTATION if is_streamed else None,
        stream=stream,
        claimed_rows=int(claimed) if re.fullmatch(r"[1-9]\d{0,18}", claimed) else None,
        names=tuple(schema.names),
        nulls=tuple(None if (v := each.find("{*}VALUES")) is None else v.get("null") for each in elements),
    )
    return restore_exported(file, _export_notes(stream))


def _export_notes(stream: Stream) -> str | None:
    for _, element in _events(stream):
        if element.get("name") == NOTES_KEY or local_name(element) == "TABLE":
            return element.get("value")
    return None


def _header(stream: Stream) -> tuple[list[ElementTree.Element], str, str]:
    """A table's fields, the tag that holds its rows, and what it says of their number."""
    fields: list[ElementTree.Element] = []
    claimed = ""
    for number, (event, element) in enumerate(_events(stream)):
        tag = local_name(element)
        if not number and tag != "VOTABLE":
            break
        if event == "start" and tag == "TABLE":
            fields, claimed = [], element.get("nrows", "")
        elif event == "end" and tag == "FIELD":
            fields.append(element)
        elif fields and tag == "STREAM" and element.get("href"):
            raise _external(stream.location)
        elif fields and tag in ("TABLEDATA", "STREAM"):
            return fields, tag, claimed
    if not fields:
        raise NotATableError(f"{stream.location} is no VOTable with a table in it. Leave it out.")
    return fields, "TABLEDATA", ""


def _needs_astropy(field: ElementTree.Element) -> bool:
    kind, size = field.get("datatype", ""), field.get("arraysize")
    has_null = field.find("{*}VALUES[@null]") is not None
    return "Complex" in kind or (size is not None and (kind == "bit" or (has_null and kind in _TYPES)))


def _fixed_bytes(field: ElementTree.Element, is_streamed: bool) -> int:
    """The room that a cell takes even when it is empty."""
    kind, size = field.get("datatype", ""), field.get("arraysize", "1")
    is_text = kind in ("char", "unicodeChar")
    if is_streamed and (is_text or "*" in size):
        return 0
    return (1 if is_text else 8) * math.prod(map(int, re.findall(r"\d{1,18}", size[:200])))


def _field(element: ElementTree.Element, number: int) -> pa.Field:
    kind, size = _TYPES.get(element.get("datatype", "")), element.get("arraysize", "1")
    if kind is not None and size != "1":
        is_fixed = re.fullmatch(r"[1-9]\d{0,8}(x[1-9]\d{0,8}){0,15}", size)
        kind = pa.list_(kind, math.prod(map(int, size.split("x"))) if is_fixed else -1)
    name = element.get("name") or element.get("ID") or f"col{number}"
    return make_field(name, pa.string() if kind is None else kind, votable_meaning(element))
