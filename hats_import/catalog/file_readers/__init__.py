"""The reader classes, where existing scripts import them."""

from hats_import.readers import InputReader, get_file_reader
from hats_import.readers.formats.csv import CsvPyarrowReader, CsvReader, IndexedCsvReader
from hats_import.readers.formats.ecsv import AstropyEcsvReader
from hats_import.readers.formats.fits import FitsReader
from hats_import.readers.formats.parquet import (
    IndexedParquetReader,
    ParquetPandasReader,
    ParquetPyarrowReader,
)
from hats_import.readers.formats.votable import VOTableReader

__all__ = [
    "AstropyEcsvReader",
    "CsvPyarrowReader",
    "CsvReader",
    "FitsReader",
    "IndexedCsvReader",
    "IndexedParquetReader",
    "InputReader",
    "ParquetPandasReader",
    "ParquetPyarrowReader",
    "VOTableReader",
    "get_file_reader",
]
