"""Choose the HDUs of a FITS file that are to be read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from hats_core.errors import ArgumentError, DataError, HatsError
from hats_core.storage import Location
from hats_import.readers.formats.fits_header import FitsHeader, read_headers
from hats_import.readers.meaning import make_field
from hats_import.readers.positions.frames import StatedFrame
from hats_import.readers.source import NotATableError, ReadHints
from hats_import.readers.streams import Stream, undecodable
from hats_import.readers.tables import ListedTable, TableChoice, choose_tables


@dataclass(frozen=True)
class FitsOptions:
    hdu: int | str | None = None
    columns: tuple[str, ...] | None = None
    without: tuple[str, ...] = ()
    flatten: bool = True
    encoding: str | None = None


@dataclass(frozen=True)
class ChosenHdu:
    header: FitsHeader
    label: str | None  # if the file has other tables
    frames: Mapping[str, StatedFrame]
    notes: tuple[str, ...]


def choose_hdus(stream: Stream, options: FitsOptions, hints: ReadHints) -> list[ChosenHdu]:
    """The HDU that the reader names, or else those that `choose_tables` takes."""
    location, hdu = stream.location, options.hdu
    if hdu is not None and hints.table is not None:
        raise ArgumentError("Both table and the reader's hdu choose a table. Leave one out.")
    with damage_explained(location, options):
        headers = list(read_headers(stream))
        tables = [_list_table(header) for header in headers if header.is_table]
    if hdu is not None:
        number = hdu + len(headers) if isinstance(hdu, int) and hdu < 0 else hdu
        named = [t for t in tables if number == t.number or str(hdu).upper() in map(str.upper, t.names)]
        if not named:
            raise DataError(
                f"HDU {hdu!r} of {location} is absent or no table. Choose another with FitsReader(hdu=...)."
            )
        choice = TableChoice(named[:1])
    elif not tables:
        raise NotATableError(f"{location} holds no table, only images or headers. Leave it out.")
    else:
        choice = choose_tables(tables, hints, location)
    if any(table.header.values.get("ZTABLE") for table in choice.tables):
        raise DataError(f"The table in {location} is tile-compressed. Unpack it first, with funpack.")
    return [
        ChosenHdu(t.header, str(t) if len(tables) > 1 else None, t.header.frames(headers[0]), choice.notes)
        for t in choice.tables
    ]


def _list_table(header: FitsHeader) -> ListedTable[FitsHeader]:
    name = str(header.values.get("EXTNAME") or "")
    schema = pa.schema(
        make_field(header.column_name(number), pa.null(), header.meaning(number))
        for number in header.column_numbers
    )
    return ListedTable(header.number, (name,) if name else (), schema, header.count("NAXIS2", 0) > 0, header)


@contextmanager
def damage_explained(location: Location, options: FitsOptions) -> Iterator[None]:
    try:
        yield
    except HatsError:
        raise
    except UnicodeError:
        raise undecodable(location, options.encoding) from None
    except (ValueError, TypeError, OverflowError) as error:
        raise DataError(
            f"{location} is damaged, cut short or no FITS file ({error}). Fetch it again."
        ) from None
