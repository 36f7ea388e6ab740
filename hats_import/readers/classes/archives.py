"""The readers that `get_file_reader` gives for the formats of archives and pipelines."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from hats_core.storage import FileInfo, Location, PathLike
from hats_import.readers.classes.base import (
    DEFAULT_ROWS,
    BuiltInReader,
    check_chunksize,
    find_file,
    refuse_others,
)
from hats_import.readers.formats.arrow import inspect_arrow
from hats_import.readers.formats.cds import ReadMe, find_readme, inspect_cds
from hats_import.readers.formats.hdf5 import inspect_hdf5
from hats_import.readers.formats.ipac import inspect_ipac
from hats_import.readers.formats.json import inspect_json
from hats_import.readers.formats.sextractor import inspect_sextractor
from hats_import.readers.source import InputFile, ReadHints


class _ArchiveReader(BuiltInReader):
    """Reads files as Arrow tables of at most `chunksize` rows."""

    def __init__(self, *, chunksize: int = DEFAULT_ROWS, **kwargs: Any) -> None:
        refuse_others(self, kwargs)
        self.chunksize = check_chunksize(chunksize)

    def read(self, input_file: PathLike, read_columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        return self._read_tables(input_file, read_columns)


class IpacReader(_ArchiveReader):
    _format = "ipac"

    def _inspect(self, location: Location, info: FileInfo, hints: ReadHints) -> Sequence[InputFile]:
        return [inspect_ipac(location, info, hints)]


class SExtractorReader(_ArchiveReader):
    _format = "sextractor"

    def _inspect(self, location: Location, info: FileInfo, hints: ReadHints) -> Sequence[InputFile]:
        return [inspect_sextractor(location, info, hints)]


class CdsReader(_ArchiveReader):
    """`readme` names a ReadMe that does not lie beside the files."""

    _format = "cds"

    def __init__(self, *, readme: PathLike | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.readme = readme

    def _inspect(self, location: Location, info: FileInfo, hints: ReadHints) -> Sequence[InputFile]:
        readme = ReadMe.read(find_file(self.readme)[0]) if self.readme else hints.readme
        return [inspect_cds(location, info, replace(hints, readme=readme or find_readme(location.parent)))]


class Hdf5Reader(_ArchiveReader):
    _format = "hdf5"

    def _inspect(self, location: Location, info: FileInfo, hints: ReadHints) -> Sequence[InputFile]:
        return inspect_hdf5(location, info, hints)


class JsonReader(_ArchiveReader):
    _format = "json"

    def _inspect(self, location: Location, info: FileInfo, hints: ReadHints) -> Sequence[InputFile]:
        return inspect_json(location, info, hints)


class ArrowReader(_ArchiveReader):
    _format = "arrow"

    def _inspect(self, location: Location, info: FileInfo, hints: ReadHints) -> Sequence[InputFile]:
        return [inspect_arrow(location, info)]
