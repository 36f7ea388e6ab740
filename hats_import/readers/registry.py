"""The formats that are read: for each, its names, its files' suffixes and first bytes, and its reader."""

from __future__ import annotations

import re
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from hats_core.errors import ArgumentError, listed
from hats_import.readers.base import DEFAULT_ROWS, BuiltInReader

_CDS_START = r"(?s:.*?)(?im:^Byte-(by|per)-byte Description)"
# A keyword or comment; or lines between bars, unless the rows have bars too, as in Markdown.
_IPAC_START = (
    r"\s*+(\\(\s|[\w.-]+ *=)"
    r"|\|.*\|[ \t]*\n(\|[ -]*(int|long|double|real|float|char|date)\w*[ -]*\|"
    r"|(\|.*\|[ \t]*\n){0,3}+ *[^|+\s]))"
)
# Comments that number the columns from 1, and then a row of numbers, where plain text would have names.
_SEXTRACTOR_START = (
    r"(\s*#(?! *1 ).*\n)*+\s*# *1 +[A-Za-z_][-\w]*( .*)?\n# *\d+ +[A-Za-z_].*\n(\s*#.*\n)*+"
    r"\s*+([-+.\d][^,;|\n]*(\n|\Z)|\Z)"
)


@dataclass(frozen=True)
class InputFormat:
    names: tuple[str, ...]  # for `--reader`; the first is the usual one
    reader_name: str  # its module in `formats`, and its class
    suffixes: tuple[str, ...] = ()
    signature: str | None = None  # a pattern for the start of a file, as text with plain line ends
    arguments: tuple[str, ...] = ()  # those of `get_file_reader`'s own that the reader takes
    has_tables: bool = False  # whether `--table` chooses among several
    is_for_tables: bool = True  # if not, such a file may lie beside the data and hold anything

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def reader(self) -> type[BuiltInReader]:
        """Loaded only now, since a job seldom meets more than one format."""
        module, name = self.reader_name.split(".")
        return getattr(import_module(f"hats_import.readers.formats.{module}"), name)


_TEXT_ARGUMENTS = ("schema_file", "column_names", "type_map")
_COLUMNS = ("column_names",)
DELIMITED = InputFormat(
    ("csv",), "csv.CsvReader", ("csv", "tsv", "psv", "ecsv"), r"#\s*%ECSV", _TEXT_ARGUMENTS
)
CDS = InputFormat(("cds", "mrt"), "cds.CdsReader", ("mrt",), _CDS_START, has_tables=True)
PARQUET = InputFormat(
    ("parquet",),
    "parquet.ParquetPyarrowReader",
    ("parquet", "parq", "pq", "pqt"),
    "PAR1[\x00-\x1f]",
    _COLUMNS,
)
FORMATS = (
    PARQUET,
    DELIMITED,
    InputFormat(("ecsv",), "ecsv.AstropyEcsvReader"),
    InputFormat(
        ("fits", "ldac"),
        "fits.FitsReader",
        ("fits", "fit", "fts", "fz", "ldac", "colfits"),
        "SIMPLE  =",
        (*_COLUMNS, "skip_column_names"),
        has_tables=True,
    ),
    InputFormat(
        ("votable", "vot"),
        "votable.VOTableReader",
        ("vot", "votable"),
        r"\s*<(\?xml|VOTABLE|!--)",
        _COLUMNS,
        has_tables=True,
    ),
    InputFormat(
        ("hdf5", "h5"),
        "hdf5.Hdf5Reader",
        ("hdf5", "h5", "hdf", "hd5", "he5"),
        ".HDF\n\x1a",
        has_tables=True,
        is_for_tables=False,
    ),
    InputFormat(("arrow", "feather"), "arrow.ArrowReader", ("arrow", "arrows", "feather", "ipc"), "ARROW1\0"),
    InputFormat(
        ("json", "jsonl"),
        "json.JsonReader",
        ("json", "jsonl", "ndjson"),
        r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:',
        has_tables=True,
        is_for_tables=False,
    ),
    InputFormat(("avro",), "avro.AvroReader", ("avro",), "Obj\x01"),
    InputFormat(
        ("workbook", "xlsx"),
        "workbook.WorkbookReader",
        ("xlsx", "xlsm", "xlsb", "xls", "ods"),
        has_tables=True,
        is_for_tables=False,
    ),
    InputFormat(("vizier",), "csv.CsvReader", arguments=_TEXT_ARGUMENTS, has_tables=True),
    InputFormat(("ipac",), "ipac.IpacReader", ("ipac",), _IPAC_START),
    InputFormat(("sextractor",), "sextractor.SExtractorReader", (), _SEXTRACTOR_START),
    CDS,
    InputFormat(("indexed_csv",), "csv.IndexedCsvReader", arguments=_TEXT_ARGUMENTS),
    InputFormat(("indexed_parquet",), "parquet.IndexedParquetReader", arguments=_COLUMNS),
)
FORMAT_OF_NAME = {name: format for format in FORMATS for name in format.names}
FORMAT_OF_SUFFIX = {suffix: format for format in FORMATS for suffix in format.suffixes}


class UnknownFormatError(ArgumentError, NotImplementedError):
    """No reader has this name."""


def find_announced_format(head: bytes, encoding: str | None) -> InputFormat | None:
    """The format that a file's first bytes show, if they do."""
    text = head.decode(encoding or "utf-8", "replace").removeprefix("\ufeff")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return next((each for each in FORMATS if each.signature and re.match(each.signature, text)), None)


def get_file_reader(
    file_format: str,
    chunksize: int = DEFAULT_ROWS,
    schema_file: Any = None,
    column_names: list[str] | None = None,
    skip_column_names: list[str] | None = None,
    type_map: dict[str, Any] | None = None,
    **kwargs: Any,
) -> BuiltInReader:
    """The reader for a format.

    Parameters
    ----------
    file_format : str
        One of parquet, csv, ecsv, fits, votable, hdf5, arrow, json, avro, workbook, vizier, ipac,
        sextractor, cds, indexed_csv and indexed_parquet.
    chunksize, schema_file, column_names, skip_column_names, type_map, **kwargs
        As the format's class takes them. One that it does not take is refused.

    Returns
    -------
    InputReader
        To pass as `file_reader`, or to `read` a file with.
    """
    check_reader(str(file_format))
    format = FORMAT_OF_NAME[file_format.lower()]
    given = {"schema_file": schema_file, "column_names": column_names, "type_map": type_map}
    given = {
        name: value
        for name, value in {**given, "skip_column_names": skip_column_names}.items()
        if value is not None
    }
    if refused := [name for name in given if name not in format.arguments]:
        raise ArgumentError(f"The {file_format} reader does not take {refused[0]}. Leave it out.")
    return format.reader(**{"chunksize": chunksize, **given, **kwargs})


def check_reader(reader: object) -> None:
    """Raise `ArgumentError` unless this is None, a reader's name or a reader. No file is touched."""
    names = listed((format.name for format in FORMATS), len(FORMATS))
    if isinstance(reader, str):
        if reader.lower() not in FORMAT_OF_NAME:
            raise UnknownFormatError(f"There is no reader {reader!r}. Choose one of {names}.")
    elif isinstance(reader, type):
        raise ArgumentError(
            f"file_reader is the class {reader.__name__}. Pass an instance: {reader.__name__}()."
        )
    elif reader is not None and not callable(getattr(reader, "read", None)):
        raise ArgumentError(f"file_reader is {reader!r:.60}. Pass an InputReader, or one of {names}.")
