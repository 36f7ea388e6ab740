"""The reader classes for Parquet."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from inspect import signature
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hats_core.convert.frames import to_numpy_frame
from hats_core.storage import FileInfo, Location, PathLike, StorageOptions
from hats_import.readers.classes.base import (
    DEFAULT_ROWS,
    BuiltInReader,
    check_chunksize,
    find_file,
    names_or_none,
    rebatch,
    refuse_others,
)
from hats_import.readers.formats.parquet import inspect_parquet, with_exact_unit
from hats_import.readers.source import InputFile, ReadHints


class ParquetPyarrowReader(BuiltInReader):
    """Reads Parquet files as Arrow tables.

    Parameters
    ----------
    chunksize : int
        The most rows in one table.
    column_names : list of str, optional
        The columns to keep.
    iterate_by_row_groups : bool
        Whether `read` yields one table for each row group instead.
    **kwargs
        For `pyarrow.parquet.ParquetFile`.
    """

    _format = "parquet"

    def __init__(
        self,
        chunksize: int = DEFAULT_ROWS,
        column_names: Sequence[str] | None = None,
        iterate_by_row_groups: bool = False,
        **kwargs: Any,
    ) -> None:
        refuse_others(self, kwargs, signature(pq.ParquetFile).parameters.keys() - {"source", "filesystem"})
        names_or_none(column_names)
        self.chunksize, self.column_names = check_chunksize(chunksize), column_names
        self.iterate_by_row_groups, self.kwargs = iterate_by_row_groups, kwargs

    def read(self, input_file: PathLike, read_columns: Sequence[str] | None = None) -> Iterator[Any]:
        return (table.replace_schema_metadata() for table in self._tables(input_file, read_columns))

    def _tables(
        self, path: PathLike, columns: Sequence[str] | None = None, **options: Any
    ) -> Iterator[pa.Table]:
        location, info = find_file(path)
        options["columns"] = names_or_none(columns) or names_or_none(self.column_names)
        exact = with_exact_unit(self.kwargs, location, info, options["columns"])
        with location.open(size=info.size) as source:
            file = pq.ParquetFile(source, **{"page_checksum_verification": True, **exact})
            if self.iterate_by_row_groups:
                yield from (file.read_row_group(group, **options) for group in range(file.num_row_groups))
            else:
                yield from (
                    pa.Table.from_batches([each]) for each in file.iter_batches(self.chunksize, **options)
                )

    def _inspect(self, location: Location, info: FileInfo, hints: ReadHints) -> Sequence[InputFile]:
        return [inspect_parquet(location, info, names_or_none(self.column_names), options=self.kwargs)]


class ParquetPandasReader(ParquetPyarrowReader):
    """Reads Parquet files as pandas frames. It takes the arguments of `ParquetPyarrowReader`."""

    def read(self, input_file: PathLike, read_columns: Sequence[str] | None = None) -> Iterator[Any]:
        return map(to_numpy_frame, self._tables(input_file, read_columns, use_pandas_metadata=True))


class IndexedParquetReader(ParquetPyarrowReader):
    """Reads text files that list Parquet files, one a line, as Arrow tables.

    Parameters
    ----------
    chunksize : int
        The most rows in one table. Small files are joined.
    batch_readahead, fragment_readahead, use_threads
        Upper bounds on reading ahead and on threads. Each task reads in one thread, and nothing ahead.
    column_names : list of str, optional
        The columns to keep.
    upath_kwargs : dict, optional
        The storage options of the listed files.
    **kwargs
        For `pyarrow.parquet.ParquetFile`.
    """

    _lists_files = True

    def __init__(
        self,
        chunksize: int = DEFAULT_ROWS,
        batch_readahead: int = 16,
        fragment_readahead: int = 4,
        use_threads: bool = True,
        column_names: Sequence[str] | None = None,
        upath_kwargs: StorageOptions | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(chunksize, column_names, False, **kwargs)
        self.batch_readahead, self.fragment_readahead = batch_readahead, fragment_readahead
        self.use_threads, self.upath_kwargs = use_threads, upath_kwargs

    def read(self, input_file: PathLike, read_columns: Sequence[str] | None = None) -> Iterator[Any]:
        paths = self.read_index_file(input_file, self.upath_kwargs)
        tables = (table for path in paths for table in self._tables(path, read_columns, use_threads=False))
        return rebatch((table.replace_schema_metadata() for table in tables), self.chunksize)
