"""The Parquet readers, where existing scripts import them."""

from hats_import.readers.formats.parquet import (
    IndexedParquetReader,
    ParquetPandasReader,
    ParquetPyarrowReader,
)

__all__ = ["IndexedParquetReader", "ParquetPandasReader", "ParquetPyarrowReader"]
