"""The readers of delimited text, where existing scripts import them."""

from hats_import.readers.formats.csv import CsvPyarrowReader, CsvReader, IndexedCsvReader

__all__ = ["CsvPyarrowReader", "CsvReader", "IndexedCsvReader"]
