"""The reader classes for astronomy's own formats: FITS, ECSV and VOTable."""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from hats_core.convert.frames import to_numpy_frame
from hats_core.convert.from_astropy import from_astropy_table
from hats_core.errors import DataError
from hats_core.execution.digest import digest
from hats_core.storage import FileInfo, Location, PathLike
from hats_import.readers import limits
from hats_import.readers.classes.base import (
    DEFAULT_ROWS,
    BuiltInReader,
    check_chunksize,
    find_file,
    names_or_none,
    read_typed_tables,
    rebatch,
)
from hats_import.readers.formats.custom import inspect_by_reading
from hats_import.readers.formats.delimited import inspect_text
from hats_import.readers.formats.fits import inspect_fits
from hats_import.readers.formats.fits_tables import FitsOptions, choose_hdus
from hats_import.readers.formats.votable import inspect_votable
from hats_import.readers.source import InputFile, ReadHints
from hats_import.readers.streams import Stream
from hats_import.readers.text.layout import TextOptions

# Options of astropy's that say how to get at a file, and change none of its values.
_FITS_ACCESS = {"memmap", "lazy_load_hdus", "character_as_bytes", "format", "cache"}


class FitsReader(BuiltInReader):
    """Reads FITS tables as Arrow tables.

    Parameters
    ----------
    chunksize : int
        The most rows in one table.
    column_names, skip_column_names : list of str, optional
        The columns to keep or, if that is not given, to leave out.
    hdu : int or str, optional
        The number or name of the HDU. By default, every table with the columns of the one that has positions.
    flatten_tensors : bool
        Whether cells of two or more dimensions become flat lists, and not Arrow tensors.
    fits_kwargs, table_kwargs : dict, optional
        For `astropy.io.fits.open` and `astropy.table.Table.read`, which then read each file in one task.
    """

    _format = "fits"

    def __init__(
        self,
        chunksize: int = DEFAULT_ROWS,
        column_names: Sequence[str] | None = None,
        skip_column_names: Sequence[str] | None = None,
        hdu: int | str | None = None,
        flatten_tensors: bool = True,
        fits_kwargs: Mapping[str, Any] | None = None,
        table_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self.chunksize, self.hdu_index, self.flatten_tensors = (
            check_chunksize(chunksize),
            hdu,
            flatten_tensors,
        )
        self.column_names, self.skip_column_names = (
            names_or_none(column_names),
            names_or_none(skip_column_names),
        )
        self.fits_kwargs, self.table_kwargs = dict(fits_kwargs or {}), dict(table_kwargs or {})

    def read(self, input_file: PathLike, read_columns: Sequence[str] | None = None) -> Iterator[Any]:
        return self._read_tables(input_file, read_columns)

    @property
    def _needs_astropy(self) -> bool:
        return not {*self.fits_kwargs, *self.table_kwargs} <= _FITS_ACCESS

    def _inspect(self, location: Location, info: FileInfo, hints: ReadHints) -> Sequence[InputFile]:
        skipped = tuple(sorted(self.skip_column_names or ()))
        options = FitsOptions(
            self.hdu_index, names_or_none(self.column_names), skipped, self.flatten_tensors, hints.encoding
        )
        if not self._needs_astropy:
            return inspect_fits(location, info, options, hints)
        return [
            replace(
                inspect_by_reading(
                    location,
                    info,
                    partial(self._by_astropy, hdu.header.number, options),
                    digest(self),
                    "fits",
                ),
                table=hdu.label,
                frames=hdu.frames,
                notes=hdu.notes,
            )
            for hdu in choose_hdus(Stream.of(location, info), options, hints)
        ]

    def _by_astropy(self, number: int, options: FitsOptions, location: Location) -> Iterator[pa.Table]:
        from astropy.io import fits
        from astropy.table import Table

        file = location.url if location.is_local else _whole(location, "astropy is to read it from a store")
        with fits.open(file, **self.fits_kwargs) as hdus:
            hdu = hdus[number]
            names = options.columns or [name for name in hdu.columns.names if name not in options.without]
            for start in range(0, len(hdu.data), self.chunksize):
                part = type(hdu)(data=hdu.data[start : start + self.chunksize], header=hdu.header)
                table = Table.read(part, **{"unit_parse_strict": "silent", **self.table_kwargs})
                yield from_astropy_table(table[list(names)], flatten=options.flatten, split_complex=True)


class AstropyEcsvReader(BuiltInReader):
    """Reads ECSV files as pandas frames.

    Parameters
    ----------
    chunksize : int, optional
        The most rows in one frame. By default `read` yields a file whole.
    **kwargs
        For `astropy.io.ascii.read`. With any but `include_names` and `encoding`, astropy reads
        each file whole.
    """

    _format = "csv"

    def __init__(self, *, chunksize: int = DEFAULT_ROWS, **kwargs: Any) -> None:
        self.chunksize, self.kwargs = check_chunksize(chunksize), kwargs

    def read(self, input_file: PathLike, read_columns: Sequence[str] | None = None) -> Iterator[Any]:
        (source,) = self._inspect(*find_file(input_file), ReadHints())
        tables = (table.select(read_columns or table.column_names) for table in read_typed_tables(source))
        return map(to_numpy_frame, rebatch(tables, self._most_rows() or 2**62))

    def _inspect(self, location: Location, info: FileInfo, hints: ReadHints) -> Sequence[InputFile]:
        if not set(self.kwargs) <= {"include_names", "encoding"}:
            return [inspect_by_reading(location, info, self._by_astropy, digest(self), "ecsv")]
        columns, encoding = names_or_none(self.kwargs.get("include_names")), self.kwargs.get("encoding")
        source = inspect_text(
            location, info, TextOptions(columns=columns, encoding=encoding or hints.encoding)
        )
        if source.format != "ecsv":
            raise DataError(f"{location} does not begin with '# %ECSV'. Use the csv reader for it.")
        return [source]

    def _by_astropy(self, location: Location) -> Iterator[pa.Table]:
        from astropy.io import ascii

        file = _whole(location, "astropy is to read it")
        yield from_astropy_table(ascii.read(file, **{"format": "ecsv", **self.kwargs}), split_complex=True)


class VOTableReader(BuiltInReader):
    """Reads VOTable files as Arrow tables.

    Parameters
    ----------
    chunksize : int
        The most rows in one table.
    column_names : list of str, optional
        The columns to keep.
    """

    _format = "votable"

    def __init__(self, *, chunksize: int = DEFAULT_ROWS, column_names: Sequence[str] | None = None) -> None:
        self.chunksize, self.column_names = check_chunksize(chunksize), names_or_none(column_names)

    def read(self, input_file: PathLike, read_columns: Sequence[str] | None = None) -> Iterator[Any]:
        return self._read_tables(input_file, read_columns)

    def _inspect(self, location: Location, info: FileInfo, hints: ReadHints) -> Sequence[InputFile]:
        return inspect_votable(location, info, hints, self.column_names)


def _whole(location: Location, why: str) -> io.BytesIO:
    stream = Stream.of(location, location.info())
    size = stream.size(limits.WHOLE_FILE_BYTES)
    limits.check_whole_file(size, location, why, "Leave out the reader's options for astropy.")
    return io.BytesIO(stream.read(size))
