"""Delimited text, and the reader classes that take the arguments of pandas and of `pyarrow.csv` for it."""

from __future__ import annotations

import copy
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from inspect import signature
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from hats_core import checks
from hats_core.arrays import contiguous
from hats_core.convert.frames import to_numpy_frame
from hats_core.convert.stated_frames import frame_of_keywords
from hats_core.convert.text_values import NULL_WORDS, Notation, null_where, strings
from hats_core.errors import AccessError, ArgumentError, DataError, NotFoundError
from hats_core.execution.digest import digest
from hats_core.export.csv import parse_sidecar
from hats_core.storage import FileInfo, Location, PathLike, StorageOptions
from hats_import.readers import limits
from hats_import.readers.base import (
    DEFAULT_ROWS,
    BuiltInReader,
    check_chunksize,
    names_or_none,
    read_typed_tables,
    refuse_others,
)
from hats_import.readers.custom import chunk_to_table, inspect_by_reading
from hats_import.readers.formats.ecsv import inspect_ecsv, is_ecsv
from hats_import.readers.formats.parquet import read_schema_file
from hats_import.readers.formats.vizier import inspect_vizier, is_vizier
from hats_import.readers.meaning import with_meanings
from hats_import.readers.source import ANY_COLUMN, BlankFileError, InputFile, ReadHints
from hats_import.readers.streams import COMPRESSIONS, Stream
from hats_import.readers.text.delimited import TextHead, describe_text
from hats_import.readers.text.layout import SPACES, TextOptions, find_layout
from hats_import.readers.types.casts import arrow_type, unencoded_type


def _is_character(value: Any) -> bool:
    return isinstance(value, str) and len(value.encode()) == 1


def _are_names(value: Any) -> bool:
    return isinstance(value, list | tuple | set) and all(isinstance(each, str) for each in value)


_SEPARATORS = {r"\s+": SPACES, r"\t": "\t", r"\|": "|"}
# The arguments of `read_csv` that need no pandas, each with a test of the values for which that is so.
_WITHOUT_PANDAS = {
    **dict.fromkeys(
        ["sep", "delimiter"], lambda v: v is None or v in _SEPARATORS or (_is_character(v) and v != " ")
    ),
    **dict.fromkeys(["comment", "quotechar"], _is_character),
    **dict.fromkeys(["names", "usecols"], _are_names),
    **dict.fromkeys(
        ["dtype", "encoding", "delim_whitespace", "skipinitialspace", "keep_default_na"], lambda v: True
    ),
    # These choose how pandas works, and not what it finds.
    **dict.fromkeys(
        ["engine", "low_memory", "memory_map", "float_precision", "dtype_backend"], lambda v: True
    ),
    "skiprows": lambda value: isinstance(value, int),
    "na_values": lambda value: isinstance(value, str) or _are_names(value),
    "decimal": lambda value: value in (".", ","),
    "compression": lambda value: value in (None, "infer", *COMPRESSIONS.values()),
    "index_col": lambda value: value is None or value is False,
}
# With these, pandas must also turn the cells into values.
_PANDAS_PARSES = {"converters", "parse_dates", "thousands", "true_values", "false_values"}


def inspect_text(
    location: Location, info: FileInfo, options: TextOptions, hints: ReadHints
) -> Sequence[InputFile]:
    """Read the first lines of a file of delimited text, which may be ECSV or VizieR's whatever its name."""
    head = TextHead.read(Stream.of(location, info, options.encoding), options, hints.head)
    if not options.names and not options.skip_lines:
        if is_ecsv(head.lines):
            return [inspect_ecsv(head, options)]
        if is_vizier(head.lines) and options.header in ("infer", 0):
            return inspect_vizier(head.stream, options, hints)
    if (layout := find_layout(head.lines, options, location)) is None:
        raise BlankFileError(f"{location} holds no rows and no header. Leave it out, or fetch it again.")
    file = describe_text(head, layout, options)
    return [_with_sidecar(file, hints.sidecar) if hints.sidecar else file]


def _with_sidecar(file: InputFile, sidecar: Location) -> InputFile:
    """With the units, frame and epoch that an export has written beside a file."""
    try:
        meanings, keywords = parse_sidecar(sidecar.read_bytes(0, limits.HEADER_BYTES))
    except (NotFoundError, AccessError):
        return file
    except ValueError as error:
        raise DataError(
            f"{sidecar} is damaged ({error!s:.120}). Export the file again, or delete this one."
        ) from None
    frame = frame_of_keywords(keywords)
    return replace(
        file, schema=with_meanings(file.schema, meanings), frames={ANY_COLUMN: frame} if frame else {}
    )


class CsvReader(BuiltInReader):
    """Reads delimited text as pandas frames. What the arguments leave open is found from each file.

    Parameters
    ----------
    chunksize : int
        The most rows in one frame.
    header : int, "infer" or None
        The number of the row with the column names, or None if there is none.
    schema_file : path, optional
        A Parquet file with the columns' types and, if `header` is None or 0, their names.
    column_names : list of str, optional
        Names for all the columns. The first row is then data, unless `header` gives its number.
    type_map : dict, optional
        Types for some columns.
    parquet_kwargs : dict, optional
        `columns` or `storage_options` for reading `schema_file`.
    upath_kwargs : dict, optional
        The storage options of the files.
    **kwargs
        As for `pandas.read_csv`. Uncommon ones make pandas read each file, in one task.
    """

    _format = "csv"

    def __init__(
        self,
        chunksize: int = DEFAULT_ROWS,
        header: Any = "infer",
        schema_file: PathLike | None = None,
        column_names: Sequence[str] | None = None,
        type_map: Mapping[str, Any] | None = None,
        parquet_kwargs: Mapping[str, Any] | None = None,
        upath_kwargs: StorageOptions | None = None,
        **kwargs: Any,
    ) -> None:
        if not set(kwargs) <= set(_WITHOUT_PANDAS):
            import pandas as pd

            refuse_others(self, kwargs, {*signature(pd.read_csv).parameters, *_WITHOUT_PANDAS} - {"iterator"})
        if unknown := set(parquet_kwargs or ()) - {"columns", "storage_options", "engine", "dtype_backend"}:
            raise ArgumentError(
                f"parquet_kwargs has {unknown.pop()!r}, which has no bearing on a schema. Leave it out."
            )
        names_or_none(column_names)
        self.chunksize, self.header, self.schema_file = check_chunksize(chunksize), header, schema_file
        self.column_names, self.type_map, self.kwargs = column_names, type_map, kwargs
        self.parquet_kwargs, self.upath_kwargs = parquet_kwargs, upath_kwargs

    def read(self, input_file: PathLike, read_columns: Sequence[str] | None = None) -> Iterator[Any]:
        tables = chain.from_iterable(
            read_typed_tables(source, self._declared_types(source.schema.names), self.chunksize)
            for source in self._inspect_path(input_file)
        )
        return self._frames(table.select(read_columns or table.column_names) for table in tables)

    def _frames(self, tables: Iterator[pa.Table]) -> Iterator[Any]:
        """Frames as pandas would give them: numbered on from each other, and with NaN in empty columns."""
        start = 0
        for table in tables:
            kinds = [
                field.with_type(pa.float64()) if field.type == pa.null() else field for field in table.schema
            ]
            frame = to_numpy_frame(table.cast(pa.schema(kinds)), self.kwargs.get("dtype_backend"))
            frame.index += start
            start += len(frame)
            if (index := self.kwargs.get("index_col")) is not None and index is not False:
                keys = index if isinstance(index, list | tuple) else [index]
                frame = frame.set_index([frame.columns[k] if isinstance(k, int) else k for k in keys])
            yield frame

    def _schema(self) -> pa.Schema:
        if not self.schema_file:
            return pa.schema([])
        options = self.parquet_kwargs or {}
        schema = read_schema_file(
            Location.of(self.schema_file, options.get("storage_options") or self.upath_kwargs)
        )
        return pa.schema(map(schema.field, options.get("columns") or schema.names))

    def _names(self) -> tuple[str, ...] | None:
        given = names_or_none(self.column_names) or names_or_none(self.kwargs.get("names"))
        return given or (None if self.header else names_or_none(self._schema().names))

    def _declared_types(self, names: Sequence[str]) -> dict[str, pa.DataType]:
        given = self.type_map or self.kwargs.get("dtype") or {}
        if not isinstance(given, Mapping):
            given = dict.fromkeys(names, given)
        types = {field.name: field.type for field in self._schema() if field.type != pa.null()}
        for key, kind in given.items():
            types[names[key] if isinstance(key, int) and key < len(names) else key] = arrow_type(kind, key)
        return {name: types[name] for name in names if name in types}

    def _inspect(self, location: Location, info: FileInfo, hints: ReadHints) -> Sequence[InputFile]:
        given = self.kwargs
        encoding = given.get("encoding") or hints.encoding
        is_plain = all(_WITHOUT_PANDAS.get(name, lambda _: False)(value) for name, value in given.items())
        if not is_plain or isinstance(self.header, list | tuple):
            checks.refuse("pandas is to read the files, so give it the names", names=hints.names)
            notation = Notation(
                NULL_WORDS if given.get("keep_default_na", True) else (), given.get("decimal") == ","
            )
            read = partial(self._by_pandas, encoding=encoding)
            settings = digest(self, encoding, self._names())
            return [
                inspect_by_reading(
                    location, info, read, settings, "csv", None if _PANDAS_PARSES & set(given) else notation
                )
            ]
        separator, nulls = given.get("sep") or given.get("delimiter"), given.get("na_values", ())
        options = TextOptions(
            delimiter=SPACES
            if given.get("delim_whitespace")
            else _SEPARATORS.get(separator or "", separator),
            header=self.header,
            names=self._names(),
            skip_lines=given.get("skiprows", 0),
            comment=given.get("comment"),
            quote=given.get("quotechar", '"'),
            decimal=given.get("decimal"),
            padded=bool(given.get("skipinitialspace")),
            null_values=tuple(sorted([nulls] if isinstance(nulls, str) else nulls)),
            default_nulls=bool(given.get("keep_default_na", True)),
            encoding=encoding,
        ).with_hints(replace(hints, fallback_names=hints.fallback_names or tuple(self._schema().names)))
        if "usecols" in given:
            options = replace(options, columns=tuple(sorted(given["usecols"])))
        return inspect_text(location, info, options, hints)

    def _by_pandas(self, location: Location, encoding: str | None) -> Iterator[pa.Table]:
        """Where it can, pandas only cuts the cells, since it would read `007` as 7 and round long ids."""
        import pandas as pd

        options = {**self.kwargs, "header": self.header, "encoding": encoding or "utf-8-sig"}
        if names := self._names():
            options["names"] = list(names)
        if options.pop("delim_whitespace", False):
            options["sep"] = r"\s+"
        if _PANDAS_PARSES & set(options):
            options |= {"dtype": self.type_map or options.get("dtype"), "dtype_backend": "numpy_nullable"}
            rounds = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)  # unless it is told not to
            if rounds and options.get("engine", "c") == "c" and not options.get("skipfooter"):
                options.setdefault("float_precision", "round_trip")
        else:
            nulls = options.get("na_values")
            options |= {
                "dtype": object,
                "keep_default_na": False,
                "na_values": [] if nulls is None else nulls,
            }
        is_packed = options.get("compression", "infer") not in (None, "infer")  # in a way that pandas is told
        if options.get("skipfooter"):
            options["engine"] = "python"
        else:
            options["chunksize"] = min(self.chunksize, 50_000)
        with location.stream() if is_packed else Stream.of(location, location.info()).open() as file:
            frames = pd.read_csv(file, **options)
            with frames if "chunksize" in options else nullcontext([frames]) as chunks:
                for frame in chunks:
                    table = chunk_to_table(frame, location)
                    yield table if _PANDAS_PARSES & set(options) else _as_cells(table)


def _as_cells(table: pa.Table) -> pa.Table:
    texts = [contiguous(column.cast(pa.string())) for column in table.columns]
    return pa.Table.from_arrays([null_where(pc.is_in(t, strings("")), t) for t in texts], table.column_names)


class IndexedCsvReader(CsvReader):
    """Reads text files that list files of delimited text, one a line. It takes `CsvReader`'s arguments."""

    _lists_files = True

    def read(self, input_file: PathLike, read_columns: Sequence[str] | None = None) -> Iterator[Any]:
        import pandas as pd

        held: list[Any] = []
        for path in self.read_index_file(input_file, self.upath_kwargs):
            for frame in super().read(path, read_columns):
                is_unlike = held and not frame.dtypes.equals(held[0].dtypes)  # joining them could round ids
                if held and (is_unlike or sum(map(len, held)) + len(frame) > self.chunksize):
                    yield pd.concat(held, ignore_index=not held[0].index.name)
                    held = []
                held.append(frame)
        if held:
            yield pd.concat(held, ignore_index=not held[0].index.name)


class _WholeLineBreaks(io.RawIOBase):
    """Ends no block between a carriage return and a line feed, which Arrow would drop even within quotes."""

    def __init__(self, file: Any) -> None:
        self._file, self._held = file, b""

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        block, self._held = self._held + self._file.read(size - len(self._held)), b""
        if len(block) > 1 and block.endswith(b"\r"):
            block, self._held = block[:-1], b"\r"
        return block


class CsvPyarrowReader(BuiltInReader):
    """Reads delimited text as Arrow tables.

    Parameters
    ----------
    chunksize : int
        The most bytes of text in one table.
    compression : str, optional
        One of gzip, bz2, zstd, xz and zip. Each file's own first bytes decide, so it need not be given.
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
        checks.one_of("compression", compression or "detect", ("detect", *COMPRESSIONS.values()))
        self.chunksize, self.compression = check_chunksize(chunksize), compression
        self.column_names, self.schema_file = names_or_none(column_names), schema_file
        self.read_options, self.convert_options, self.kwargs = read_options, convert_options, kwargs

    def read(self, input_file: PathLike, read_columns: Sequence[str] | None = None) -> Iterator[Any]:
        reader = copy.copy(self)
        reader.column_names = names_or_none(read_columns) or self.column_names
        sources = reader._inspect_path(input_file)
        rows = max(
            self.chunksize * sum(each.estimated_rows for each in sources) // max(sources[0].info.size, 1), 1
        )
        return chain.from_iterable(
            read_typed_tables(source, self._declared_types(source.schema.names), rows) for source in sources
        )

    def _most_rows(self) -> None:
        return None

    def _schema(self) -> pa.Schema:
        return read_schema_file(Location.of(self.schema_file)) if self.schema_file else pa.schema([])

    def _declared_types(self, names: Sequence[str]) -> dict[str, pa.DataType]:
        own = self.convert_options.column_types if self.convert_options else {}
        types = {field.name: field.type for field in self._schema() if field.type != pa.null()} | own
        return {name: unencoded_type(types[name]) for name in names if name in types}

    def _inspect(self, location: Location, info: FileInfo, hints: ReadHints) -> Sequence[InputFile]:
        names = names_or_none(self._schema().names)
        if self.read_options or self.convert_options or self.kwargs:
            checks.refuse("Arrow is to read the files, so give it the names", names=hints.names)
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
            encoding=hints.encoding,
        ).with_hints(hints)
        return inspect_text(location, info, options, hints)

    def _by_arrow(self, location: Location, encoding: str | None) -> Iterator[pa.Table]:
        """Arrow converts the columns whose types it was given. The rest stay text, to be parsed exactly."""
        read = copy.copy(self.read_options or arrow_csv.ReadOptions(block_size=self.chunksize))
        convert = copy.copy(self.convert_options or arrow_csv.ConvertOptions())
        if self.schema_file and not read.column_names:
            read.column_names, read.skip_rows = self._schema().names, read.skip_rows or 1
        convert.include_columns = list(self.column_names or convert.include_columns)
        stream = Stream.of(location, location.info(), encoding)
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
            arrow_csv.open_csv(
                _WholeLineBreaks(file), read, convert_options=convert, **self.kwargs
            ) as batches,
        ):
            for batch in batches:
                columns = [
                    null_where(pc.is_in(c, strings("")), c) if c.type == pa.string() else c
                    for c in batch.columns
                ]
                yield pa.Table.from_arrays(columns, batch.schema.names)
