"""Write a stream of rows as one file, in the format that its name gives."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath

import pyarrow as pa

from hats_core.convert.columns import warn_of_case_twins
from hats_core.errors import ArgumentError, listed
from hats_core.export import csv, ecsv, fits, votable
from hats_core.export.spool import spool_rows
from hats_core.parquet.voparquet import Astrometry, field_meaning, for_storage
from hats_core.parquet.writer import ParquetOptions, write_parquet
from hats_core.positions import is_named_in_hours, position_candidates, unit_in_name
from hats_core.storage import Location
from hats_core.storage.failures import explained

#: By the ending of a file's name.
FORMATS = {
    **dict.fromkeys([".parquet", ".parq", ".pq"], "parquet"),
    ".csv": "csv",
    ".ecsv": "ecsv",
    **dict.fromkeys([".fits", ".fit", ".fts"], "fits"),
    **dict.fromkeys([".vot", ".votable", ".xml"], "votable"),
}
_SPOOLED = {
    "ecsv": (ecsv.LIMITS, ecsv.write_ecsv),
    "fits": (fits.LIMITS, fits.write_fits),
    "votable": (votable.LIMITS, votable.write_votable),
}


def name_ending(file: Location) -> str:
    return PurePosixPath(file.name).suffix.lower()


@dataclass(frozen=True)
class Export:
    """A file to write. Making one checks all that can be checked without the columns."""

    file: Location
    overwrite: bool = False
    escape_formulas: bool | None = None  #: by default, wherever the format needs it
    tmp_dir: Location | None = None
    #: For the answer of a service: whether it has left rows out, which is known once they are all read.
    overflows: Callable[[], bool] | None = None

    def __post_init__(self) -> None:
        if name_ending(self.file) not in FORMATS:
            raise ArgumentError(
                f"{self.file.name} cannot be written as a file. End the name in one of {listed(FORMATS)}."
            )
        if self.escape_formulas and self.format != "csv":
            raise ArgumentError("--escape-formulas (escape_formulas) is for CSV files. Leave it out.")
        if self.tmp_dir and not self.tmp_dir.is_local and self.format in _SPOOLED:
            raise ArgumentError(f"The scratch space for a file must be on a local disk, not {self.tmp_dir}.")
        if not self.overwrite and self.file.exists():
            raise ArgumentError(
                f"{self.file} exists. Choose another output, or replace it with --overwrite (overwrite=True)."
            )

    @property
    def format(self) -> str:
        return FORMATS[name_ending(self.file)]

    def write(
        self, schema: pa.Schema, tables: Iterable[pa.Table], astrometry: Astrometry | None = None
    ) -> None:
        """The file appears whole or not at all. Types are refused before any row is read."""
        if not len(schema):
            raise ArgumentError("There are no columns to write. Select at least one.")
        if self.format != "fits":
            warn_of_case_twins(schema.names, "Rename one")
        given = schema
        if astrometry and not set(astrometry.columns) <= set(schema.names):
            astrometry = None
        schema = astrometry.label(schema) if astrometry else schema
        if self.format == "parquet":
            stored = for_storage(schema, astrometry)
            labelled = (pa.Table.from_arrays(table.columns, schema=stored) for table in tables)
            # More programs read zstd than LZ4.
            write_parquet(self.file, stored, labelled, ParquetOptions(overrides={"compression": "zstd"}))
        elif self.format == "csv":
            csv.check_csv_columns(schema)
            with self.file.writer() as sink:
                csv.write_csv(sink, schema, tables, self.escape_formulas is not False)
                self._write_sidecar(schema if _needs_sidecar(given, astrometry) else None, astrometry)
        else:
            limits, write = _SPOOLED[self.format]
            if self.overflows and self.format == "votable":
                limits, write = (
                    votable.ANSWER_LIMITS,
                    partial(votable.write_votable, overflows=self.overflows),
                )
            # The file is opened first, so that a place that cannot be written is found before the work.
            with self.file.writer() as sink, spool_rows(schema, tables, limits, self._scratch()) as spool:
                write(sink, spool, astrometry)

    def _write_sidecar(self, schema: pa.Schema | None, astrometry: Astrometry | None) -> None:
        """Without a schema, only remove that of an older file of this name."""
        sidecar = self.file.parent / (self.file.name + csv.SIDECAR_ENDING)
        if schema is not None:
            sidecar.write_bytes(csv.format_sidecar(self.file.name, schema, astrometry))
        elif sidecar.exists():
            sidecar.remove()

    def _scratch(self) -> str:
        """By default beside the file, since the system's temporary folder may be small or in memory."""
        folder = self.tmp_dir or self.file.parent
        if not folder.is_local:
            return tempfile.gettempdir()
        with explained(folder.url):
            os.makedirs(folder.url, exist_ok=True)
        return folder.url


def _needs_sidecar(schema: pa.Schema, astrometry: Astrometry | None) -> bool:
    """Whether the names in a CSV file's header would lose a unit, the frame, the epoch or the position."""
    lon, lat = astrometry.columns if astrometry else (None, None)
    if any("unit" in field_meaning(field) for field in schema if field.name not in (lon, lat)):
        return True
    if astrometry is None:
        return False
    header = pa.schema((name, pa.null()) for name in schema.names)
    is_found = position_candidates(header) == [(lon, lat)]
    is_misnamed = is_named_in_hours(*astrometry.columns) or unit_in_name(lon or "") not in (None, "deg")
    return not is_found or is_misnamed or not astrometry.follows_from(header)
