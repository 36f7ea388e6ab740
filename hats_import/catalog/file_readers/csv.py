"""The readers of delimited text, where existing scripts import them."""

from hats_import.readers import CsvPyarrowReader, CsvReader, IndexedCsvReader

__all__ = ["CsvPyarrowReader", "CsvReader", "IndexedCsvReader"]
