"""The reader classes, where existing scripts import them."""

from hats_import.readers import (
    AstropyEcsvReader,
    CsvPyarrowReader,
    CsvReader,
    FitsReader,
    IndexedCsvReader,
    IndexedParquetReader,
    InputReader,
    ParquetPandasReader,
    ParquetPyarrowReader,
    VOTableReader,
    get_file_reader,
)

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
