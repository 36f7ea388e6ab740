"""The reader classes that scripts name, and the names that stand for them."""

from typing import Any

from hats_core.errors import ArgumentError, listed
from hats_import.readers.classes.astropy_tables import AstropyEcsvReader, FitsReader, VOTableReader
from hats_import.readers.classes.base import DEFAULT_ROWS, BuiltInReader
from hats_import.readers.classes.csv import CsvReader, IndexedCsvReader
from hats_import.readers.classes.parquet import IndexedParquetReader, ParquetPyarrowReader

_TEXT_ARGUMENTS = ("chunksize", "schema_file", "column_names", "type_map")
# By name: the class, and which of `get_file_reader`'s own arguments it takes.
_READERS: dict[str, tuple[type[BuiltInReader], tuple[str, ...]]] = {
    "csv": (CsvReader, _TEXT_ARGUMENTS),
    "ecsv": (AstropyEcsvReader, ("chunksize",)),
    "fits": (FitsReader, ("chunksize", "column_names", "skip_column_names")),
    "parquet": (ParquetPyarrowReader, ("chunksize", "column_names")),
    "votable": (VOTableReader, ("chunksize", "column_names")),
    "indexed_csv": (IndexedCsvReader, _TEXT_ARGUMENTS),
    "indexed_parquet": (IndexedParquetReader, ("chunksize", "column_names")),
}


class UnknownFormatError(ArgumentError, NotImplementedError):
    """No reader has this name."""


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
        One of csv, ecsv, fits, parquet, votable, indexed_csv and indexed_parquet.
    chunksize, schema_file, column_names, skip_column_names, type_map, **kwargs
        As the format's class takes them. One that it does not take is refused.
    """
    check_reader(str(file_format))
    kind, accepted = _READERS[file_format.lower()]
    given = {"schema_file": schema_file, "column_names": column_names, "type_map": type_map}
    given = {
        name: value
        for name, value in {**given, "skip_column_names": skip_column_names}.items()
        if value is not None
    }
    if refused := [name for name in given if name not in accepted]:
        raise ArgumentError(f"The {file_format} reader does not take {refused[0]}. Leave it out.")
    return kind(**{"chunksize": chunksize, **given, **kwargs})


def check_reader(reader: object) -> None:
    """Raise `ArgumentError` unless this is None, a reader's name or a reader. No file is touched."""
    if isinstance(reader, str):
        if reader.lower() not in _READERS:
            raise UnknownFormatError(f"There is no reader {reader!r}. Choose one of {listed(_READERS)}.")
    elif isinstance(reader, type):
        raise ArgumentError(
            f"file_reader is the class {reader.__name__}. Pass an instance: {reader.__name__}()."
        )
    elif reader is not None and not callable(getattr(reader, "read", None)):
        raise ArgumentError(
            f"file_reader is {reader!r:.60}. Pass an InputReader, or one of {listed(_READERS)}."
        )
