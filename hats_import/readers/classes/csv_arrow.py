"""The reader class for delimited text that takes the options of `pyarrow.csv`."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from hats_core.convert.text_values import Notation, null_where, strings
from hats_core.execution.digest import digest
from hats_core.storage import FileInfo, Location, PathLike
from hats_import.readers.classes.base import (
    BuiltInReader,
    check_chunksize,
    find_file,
    names_or_none,
    read_typed_tables,
    refuse_others,
)
from hats_import.readers.formats.custom import inspect_by_reading
from hats_import.readers.formats.delimited import inspect_text
from hats_import.readers.formats.parquet import read_schema_file
from hats_import.readers.source import InputFile, ReadHints
from hats_import.readers.streams import Stream
from hats_import.readers.text.layout import TextOptions
from hats_import.readers.types.casts import plain_type


class CsvPyarrowReader(BuiltInReader):
    """Reads delimited text as Arrow tables.

    Parameters
    ----------
    chunksize : int
        The most bytes of text in one table.
    compression : str, optional
        By default it follows from the file's name.
    column_names : list of str, optional
        The columns to keep.
    schema_file : path, optional
        A Parquet file with the columns' names and types. The names replace those of the header.
    read_options, convert_options, **kwargs
        For `pyarrow.csv.open_csv`, which then reads each file in one task.
    """

    _format = "csv"

    def __init__(
        self,
        *,
        chunksize: int = 10 * 1024**2,
        compression: str | None = None,
        column_names: Sequence[str] | None = None,
        schema_file: PathLike | None = None,
        read_options: arrow_csv.ReadOptions | None = None,
        convert_options: arrow_csv.ConvertOptions | None = None,
        **kwargs: Any,
    ) -> None:
        refuse_others(self, kwargs, ["parse_options", "memory_pool"])
        self.chunksize, self.compression = check_chunksize(chunksize), compression
        self.column_names, self.schema_file = names_or_none(column_names), schema_file
        self.read_options, self.convert_options, self.kwargs = read_options, convert_options, kwargs

    def read(self, input_file: PathLike, read_columns: Sequence[str] | None = None) -> Iterator[Any]:
        reader = copy.copy(self)
        reader.column_names = names_or_none(read_columns) or self.column_names
        (source,) = reader._inspect(*find_file(input_file), ReadHints())
        rows = max(self.chunksize * source.estimated_rows // max(source.info.size, 1), 1)
        return read_typed_tables(source, self._declared_types(source.schema.names), rows)

    def _most_rows(self) -> None:
        return None

    def _schema(self) -> pa.Schema:
        return read_schema_file(Location.of(self.schema_file)) if self.schema_file else pa.schema([])

    def _declared_types(self, names: Sequence[str]) -> dict[str, pa.DataType]:
        own = self.convert_options.column_types if self.convert_options else {}
        types = {field.name: field.type for field in self._schema() if field.type != pa.null()} | own
        return {name: plain_type(types[name]) for name in names if name in types}

    def _inspect(self, location: Location, info: FileInfo, hints: ReadHints) -> Sequence[InputFile]:
        names = names_or_none(self._schema().names)
        if self.read_options or self.convert_options or self.kwargs:
            convert = self.convert_options or arrow_csv.ConvertOptions()
            notation = Notation(
                tuple(word.lower() for word in convert.null_values), convert.decimal_point == ","
            )
            read = partial(self._by_arrow, encoding=hints.encoding)
            return [
                inspect_by_reading(location, info, read, digest(self, hints.encoding, names), "csv", notation)
            ]
        options = TextOptions(
            header=0 if names else "infer",
            names=names,
            columns=names_or_none(self.column_names),
            compression=self.compression or "infer",
            encoding=hints.encoding,
            position_names=hints.key_names,
        )
        return [inspect_text(location, info, options)]

    def _by_arrow(self, location: Location, encoding: str | None) -> Iterator[pa.Table]:
        """Arrow converts the columns whose types it was given. The rest stay text, to be parsed exactly."""
        read = copy.copy(self.read_options or arrow_csv.ReadOptions(block_size=self.chunksize))
        convert = copy.copy(self.convert_options or arrow_csv.ConvertOptions())
        if self.schema_file and not read.column_names:
            read.column_names, read.skip_rows = self._schema().names, read.skip_rows or 1
        convert.include_columns = list(self.column_names or convert.include_columns)
        stream = Stream.of(location, location.info(), self.compression or "infer", encoding)
        with (
            stream.open() as file,
            arrow_csv.open_csv(file, read, convert_options=convert, **self.kwargs) as first,
        ):
            # Booleans and times are spelt as the options say, which only Arrow knows.
            open_fields = (
                f
                for f in first.schema
                if not pa.types.is_boolean(f.type)
                and not (convert.timestamp_parsers and pa.types.is_temporal(f.type))
            )
            convert.column_types = {field.name: pa.string() for field in open_fields} | convert.column_types
        with (
            stream.open() as file,
            arrow_csv.open_csv(file, read, convert_options=convert, **self.kwargs) as batches,
        ):
            for batch in batches:
                columns = [
                    null_where(pc.is_in(c, strings("")), c) if c.type == pa.string() else c
                    for c in batch.columns
                ]
                yield pa.Table.from_arrays(columns, batch.schema.names)
