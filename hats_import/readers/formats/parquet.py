"""Parquet files, cut at row groups."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from inspect import signature
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hats_core.arrays import contiguous, from_numpy, to_numpy
from hats_core.convert.frames import to_numpy_frame
from hats_core.convert.stated_frames import StatedFrame
from hats_core.errors import DataError, require_columns
from hats_core.format import layout
from hats_core.parquet.reader import READER_OPTIONS, ParquetSource
from hats_core.parquet.records import Physical
from hats_core.parquet.voparquet import CONTENT_KEY
from hats_core.sky.healpix import KEY_COLUMN
from hats_core.storage import FileInfo, Location, PathLike, StorageOptions
from hats_import.readers.base import (
    DEFAULT_ROWS,
    BuiltInReader,
    check_chunksize,
    find_file,
    names_or_none,
    rebatch,
    refuse_others,
)
from hats_import.readers.formats.votable_outline import outline_first_table
from hats_import.readers.meaning import astropy_frames, astropy_meanings, votable_meaning, with_meanings
from hats_import.readers.source import InputFile, ReadHints, Span
from hats_import.readers.streams import PEEK_BYTES
from hats_import.readers.types.casts import unencoded_type

# Older catalogs repeat each leaf's path in these columns, which no other tiling can keep.
TILE_COLUMNS = (layout.ORDER_COLUMN, layout.DIR_COLUMN, layout.PIXEL_COLUMN)
_ROWS_PROBED, _LEAST_ROWS_PROBED = 128, 2000
_BYTES_COMPARED = 4 << 20
UNIT_OPTION = "coerce_int96_timestamp_unit"
_MOST_MICROSECONDS = 2**63 // 1000 - 1  # that nanoseconds hold


class _Opened(ParquetSource):
    """An input file, opened with a reader's own options for `pyarrow.parquet.ParquetFile`."""

    def __init__(self, location: Location, info: FileInfo, options: Mapping[str, Any]) -> None:
        self._options = {UNIT_OPTION: "us", **options}
        super().__init__(location, size=info.size, fault=DataError)

    def _open(self, source: pa.NativeFile | None = None, **options: Any) -> pq.ParquetReader:
        source = self._stored.as_arrow() if source is None else source
        return pq.ParquetFile(source, **{**READER_OPTIONS, **options, **self._options}).reader

    @property
    def int96_columns(self) -> list[str]:
        """Those that are, or hold, INT96 timestamps."""
        kinds = (self._metadata.schema.column(number).physical_type for number in range(len(self._paths)))
        return sorted({path[0] for path, kind in zip(self._paths, kinds, strict=True) if kind == "INT96"})

    def text_bytes(self, groups: range, columns: Sequence[str] | None) -> float:
        """The mean size of some first rows' text. A footer does not show how far a dictionary expands."""
        chunks = zip(self._paths, self._chunks(groups[0], self._column_numbers(None)), strict=True)
        paths = {
            ".".join(path)
            for path, chunk in chunks
            if chunk.physical == Physical.BYTE_ARRAY and chunk.dictionary_start is not None
        }
        names = [name for name in columns or self.schema.names if name in paths]
        if not names:
            return 0
        with suppress(pa.ArrowException, OSError):  # the reading that follows says what is wrong
            reader = self._open(metadata=self._metadata, buffer_size=PEEK_BYTES)
            for batch in reader.iter_batches(
                _ROWS_PROBED, groups, self._list_numbers(names), use_threads=False
            ):
                return sum(each.cast(unencoded_type(each.type)).nbytes for each in batch.columns) / len(batch)
        return 0


@dataclass(frozen=True)
class RangeIndex:
    """A named index of evenly spaced numbers, for which pandas stores no column."""

    name: str
    numbers: range

    @classmethod
    def find(cls, footer: Mapping[bytes, bytes], names: Sequence[str]) -> RangeIndex | None:
        with suppress(ValueError, KeyError, TypeError):
            for index in json.loads(footer[b"pandas"])["index_columns"]:
                if isinstance(index, dict) and index["name"] is not None and index["name"] not in names:
                    return cls(str(index["name"]), range(index["start"], index["stop"], index["step"]))
        return None

    @property
    def rows(self) -> int:
        return len(self.numbers)

    @property
    def field(self) -> pa.Field:
        return pa.field(self.name, pa.int64())

    def add_to(self, table: pa.Table, first_row: int) -> pa.Table:
        numbers = self.numbers[first_row : first_row + len(table)]
        return table.append_column(
            self.field, from_numpy(np.arange(numbers.start, numbers.stop, numbers.step))
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class ParquetInput(InputFile):
    columns: tuple[str, ...] | None
    options: Mapping[str, Any]
    group_starts: np.ndarray  # the first row of each row group, and then the number of rows
    range_index: RangeIndex | None
    has_int96: bool

    @property
    def settings(self) -> object:
        return self.columns, sorted(self.options.items())

    def with_schema(self, schema: pa.Schema) -> ParquetInput:
        names = set(schema.names)
        index = self.range_index if self.range_index and self.range_index.name in names else None
        stored = [name for name in self.columns or schema.names if not index or name != index.name]
        return replace(
            self,
            schema=schema,
            columns=tuple(name for name in stored if name in names or name.partition(".")[0] in names),
            range_index=index,
        )

    def cut(self, count: int) -> list[Span]:
        starts = self.group_starts
        middles = (starts[:-1] + starts[1:]) / 2
        inner = np.searchsorted(
            middles, np.arange(1, min(count, len(middles))) * starts[-1] / max(min(count, len(middles)), 1)
        )
        edges = sorted({0, *inner.tolist(), len(middles)})
        return list(pairwise(edges)) if len(edges) > 2 else [None]

    def row_count(self, span: Span) -> int:
        first, last = span or (0, -1)
        return int(self.group_starts[last] - self.group_starts[first])

    def tables(self, span: Span, chunk_bytes: int) -> Iterator[pa.Table]:
        row = self.rows_before(span) or 0 if span else 0
        groups, options = range(*span or (0, len(self.group_starts) - 1)), self.options
        if self.has_int96:
            options = with_exact_unit(options, self.location, self.info, self.columns, groups)
        with _Opened(self.location, self.info, options) as file:
            if self.row_count(span) > _LEAST_ROWS_PROBED:
                usual = self.estimated_bytes / self.estimated_rows
                chunk_bytes = int(chunk_bytes * min(usual / max(file.text_bytes(groups, self.columns), 1), 1))
            for table in file.chunks(max(chunk_bytes, 1), self.columns, groups):
                table = self.range_index.add_to(table, row) if self.range_index else table
                row += len(table)
                yield table


def inspect_parquet(
    location: Location,
    info: FileInfo,
    columns: Sequence[str] | None = None,
    without: Sequence[str] = (),
    options: Mapping[str, Any] | None = None,
) -> ParquetInput:
    """Read a footer. `columns` are those to keep, by default all but `without`."""
    with _Opened(location, info, options or {}) as file:
        schema, footer = file.schema, file.metadata.metadata or {}
        has_int96 = bool(file.int96_columns)
        index = RangeIndex.find(footer, schema.names)
        index = index if index and index.rows == file.metadata.num_rows else None
        if columns is not None:
            index = index if index and index.name in columns else None
            columns = [name for name in columns if not index or name != index.name]
            require_columns(
                [n for n in columns if n.partition(".")[0] not in schema.names], schema.names, str(location)
            )
        elif not set(without).isdisjoint(schema.names):
            columns = [name for name in schema.names if name not in without]
        if columns is not None:
            schema = file.read(columns, []).schema
        counts = [file.metadata.row_group(group).num_rows for group in file.groups]
        sampled = file.groups[:: max(len(counts) // 4, 1)]
        row_bytes = sum(file.group_bytes(columns, sampled)) / max(sum(counts[g] for g in sampled), 1)
    schema, frames = read_footer_meanings(schema.append(index.field) if index else schema, footer)
    return ParquetInput(
        location=location,
        info=info,
        format="parquet",
        schema=schema,
        frames=frames,
        estimated_rows=sum(counts),
        estimated_bytes=int(sum(counts) * row_bytes),
        columns=None if columns is None else tuple(columns),
        options=options or {},
        group_starts=np.array([0, *accumulate(counts)]),
        range_index=index,
        has_int96=has_int96,
    )


def with_exact_unit(
    options: Mapping[str, Any],
    location: Location,
    info: FileInfo,
    columns: Sequence[str] | None,
    groups: range | None = None,
) -> Mapping[str, Any]:
    """Options for `pyarrow.parquet.ParquetFile`, with the unit that holds these rows' INT96 timestamps."""
    if UNIT_OPTION in options:
        return options
    with _Opened(location, info, options) as coarse:
        wanted = {part for name in columns or coarse.schema.names for part in (name, name.partition(".")[0])}
        if not (names := [name for name in coarse.int96_columns if name in wanted]):
            return options
        with _Opened(location, info, {**options, UNIT_OPTION: "ns"}) as fine:
            micro, nano = (file.chunks(_BYTES_COMPARED, names, groups) for file in (coarse, fine))
            return {**options, UNIT_OPTION: choose_unit(micro, nano, location)}


def read_schema_file(location: Location) -> pa.Schema:
    """The columns that a Parquet file declares, less those that HATS adds."""
    with _Opened(location, location.info(), {}) as file:
        schema, _ = read_footer_meanings(file.schema, file.metadata.metadata or {})
    added = (KEY_COLUMN, *TILE_COLUMNS, "__index_level_0__")
    return pa.schema(
        field.with_type(unencoded_type(field.type)) for field in schema if field.name not in added
    )


def read_footer_meanings(
    schema: pa.Schema, footer: dict[bytes, bytes]
) -> tuple[pa.Schema, dict[str, StatedFrame]]:
    """The schema with the meaning that VOParquet's or astropy's metadata give it, and its frames."""
    if CONTENT_KEY in footer and (table := outline_first_table(footer[CONTENT_KEY])):
        fields = {field.get("name", ""): field for field in table.fields}
        if len(table.fields) == len(schema) and fields.keys().isdisjoint(schema.names):
            fields = dict(zip(schema.names, table.fields, strict=True))  # the standard matches them by place
        frames = {name: table.frames[field] for name, field in fields.items() if field in table.frames}
        return with_meanings(schema, {name: votable_meaning(field) for name, field in fields.items()}), frames
    if yaml := footer.get(b"table_meta_yaml", b"").decode(errors="replace"):
        return with_meanings(schema, astropy_meanings(yaml)), astropy_frames(yaml)
    return with_meanings(schema, {}), {}


def choose_unit(coarse: Iterable[pa.Table], fine: Iterable[pa.Table], where: object) -> str:
    """The unit that changes no value, from the same rows read as microseconds and as nanoseconds."""
    has_nanoseconds = is_far = False
    for tables in zip(coarse, fine, strict=True):
        for micro, nano in zip(*(_find_ticks(contiguous(t.to_struct_array())) for t in tables), strict=True):
            has_nanoseconds |= bool((micro * 1000 != nano).any())  # both wrap alike
            is_far |= bool((np.abs(micro) > _MOST_MICROSECONDS).any())
    if has_nanoseconds and is_far:
        raise DataError(
            f"The INT96 timestamps of {where} have both nanoseconds and years outside 1678 to 2261, and no "
            f"type holds both. To drop the nanoseconds, use ParquetPyarrowReader({UNIT_OPTION}='us')."
        )
    return "ns" if has_nanoseconds else "us"


def _find_ticks(array: pa.Array) -> Iterator[np.ndarray]:
    if pa.types.is_timestamp(array.type):
        yield to_numpy(array.drop_null().view(pa.int64()))
    elif pa.types.is_struct(array.type):
        for child in array.flatten():
            yield from _find_ticks(child)
    elif pa.types.is_nested(array.type):
        yield from _find_ticks(array.values)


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
