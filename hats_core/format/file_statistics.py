"""What the footers of Parquet files say of each column, with one row for each file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hats_core.arrays import from_numpy

_MOST_TEXT_BYTES = 256  # longer bounds are dropped, not cut short, so that every bound is a value
_TEXTS = (pa.string(), pa.large_string(), pa.string_view())
_BINARIES = (pa.binary(), pa.large_binary(), pa.binary_view())


class Summary(NamedTuple):
    """One column of one file. The bounds are in Parquet's physical form, and leave NaN out."""

    least: Any = None  #: None if unknown, or if there are no values
    greatest: Any = None
    empty: bool = False  #: whether it is known to have nothing but nulls
    nulls: int = -1  #: -1 if unknown
    nbytes: int = -1  #: as stored


def bound_types(schema: pa.Schema) -> dict[str, pa.DataType]:
    """The type of the bounds of each column and `nest.field`: the null type if its values have no order."""
    columns = list(_parquet_columns(schema))
    uses = Counter(name for name, _ in columns)
    return {name: _bound_type(kind) for name, kind in columns if uses[name] == 1}


def _parquet_columns(schema: pa.Schema) -> Iterator[tuple[str, pa.DataType]]:
    """The name and the type of the values of each Parquet column, in the file's order."""

    def walk(name: str, kind: pa.DataType) -> Iterator[tuple[str, pa.DataType]]:
        kind = getattr(kind, "storage_type", kind)
        if pa.types.is_map(kind):
            yield from walk(f"{name}.key", kind.key_type)
            yield from walk(f"{name}.value", kind.item_type)
        elif pa.types.is_struct(kind):
            for field in kind:
                yield from walk(f"{name}.{field.name}", field.type)
        elif hasattr(kind, "value_type"):  # a list or a dictionary
            yield from walk(name, kind.value_type)
        else:
            yield name, kind

    for field in schema:
        yield from walk(field.name, field.type)


def _bound_type(kind: pa.DataType) -> pa.DataType:
    if kind in _TEXTS or kind in _BINARIES:
        return pa.string() if kind in _TEXTS else pa.binary()
    is_whole = pa.types.is_integer(kind) or pa.types.is_temporal(kind) or pa.types.is_decimal(kind)
    return kind if is_whole or kind in (pa.bool_(), pa.float32(), pa.float64()) else pa.null()


class FooterSummarizer:
    """Summarizes the files of one table. A column that a file holds as another type stays unknown."""

    def __init__(self, schema: pa.Schema) -> None:
        self.types = bound_types(schema)
        self._schema: pq.ParquetSchema | None = None
        self._columns: list[tuple[str, int, Callable[[Any], Any]]] = []

    def summarize(self, footer: pq.FileMetaData) -> dict[str, Summary]:
        if self._schema is None or not footer.schema.equals(self._schema):
            self._schema, self._columns = footer.schema, list(self._match_columns(footer.schema))
        groups = [group for group in map(footer.row_group, range(footer.num_row_groups)) if group.num_rows]
        return {
            name: _summarize_chunks([group.column(number) for group in groups], decode)
            for name, number, decode in self._columns
        }

    def _match_columns(self, schema: pq.ParquetSchema) -> Iterator[tuple[str, int, Callable[[Any], Any]]]:
        columns = list(_parquet_columns(schema.to_arrow_schema()))
        for number, (name, kind) in enumerate(columns if len(columns) == len(schema) else ()):
            if self.types.get(name) == _bound_type(kind):
                yield name, number, _decoder(self.types[name], schema.column(number).physical_type)


def _decoder(kind: pa.DataType, physical: str) -> Callable[[Any], Any]:
    """From a raw bound to a Python value that sorts as the column does, or to None if it is of no use."""
    if pa.types.is_null(kind) or physical == "INT96":
        return lambda raw: None
    if pa.types.is_floating(kind):
        return lambda raw: raw if raw == raw else None  # some writers let NaN into the bounds
    if pa.types.is_unsigned_integer(kind):
        mask = (1 << kind.bit_width) - 1
        return lambda raw: raw & mask
    if pa.types.is_decimal(kind) and physical.endswith("BYTE_ARRAY"):
        return lambda raw: int.from_bytes(raw, "big", signed=True)
    if kind in (pa.string(), pa.binary()):
        return lambda raw: (
            raw if len(raw) <= _MOST_TEXT_BYTES and (kind == pa.binary() or _is_utf8(raw)) else None
        )
    return lambda raw: raw


def _is_utf8(raw: bytes) -> bool:
    return raw.decode(errors="ignore").encode() == raw


def _summarize_chunks(chunks: list[pq.ColumnChunkMetaData], decode: Callable[[Any], Any]) -> Summary:
    bounds: list[Any] = []
    nulls: list[int | None] = []
    for chunk in chunks:
        stated = chunk.statistics
        nulls.append(None if stated is None else stated.null_count)
        if stated is not None and stated.has_min_max:
            bounds += decode(stated.min_raw), decode(stated.max_raw)
        elif nulls[-1] != chunk.num_values:
            bounds.append(None)
    known = bounds and None not in bounds
    return Summary(
        min(bounds) if known else None,
        max(bounds) if known else None,
        not bounds,
        -1 if None in nulls else sum(filter(None, nulls)),
        sum(chunk.total_compressed_size for chunk in chunks),
    )


def summaries_to_table(summaries: Sequence[Summary], kind: pa.DataType) -> pa.Table:
    """One column's summaries, with its bounds as values of this type."""
    least, greatest, empty, nulls, nbytes = zip(*summaries, strict=True) if summaries else [()] * 5
    columns = [
        _bounds_to_array(least, kind),
        _bounds_to_array(greatest, kind),
        from_numpy(np.array(empty, bool)),
        from_numpy(np.array(nulls, np.int64)),
        from_numpy(np.array(nbytes, np.int64)),
    ]
    return pa.Table.from_arrays(columns, list(Summary._fields))


def _bounds_to_array(bounds: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Built from buffers, since `pyarrow.array` would import pandas."""
    if pa.types.is_null(kind):
        return pa.nulls(len(bounds))
    data: list[Any]
    if kind in (pa.string(), pa.binary()):
        texts = [bound or b"" for bound in bounds]
        data = [np.cumsum([0, *map(len, texts)], dtype=np.int32), b"".join(texts)]
    elif pa.types.is_boolean(kind):
        data = [np.packbits(np.array(bounds, bool), bitorder="little")]
    elif pa.types.is_floating(kind):
        data = [np.array(bounds, f"f{kind.byte_width}")]
    else:
        mask = (1 << kind.bit_width) - 1
        data = [b"".join(((bound or 0) & mask).to_bytes(kind.byte_width, "little") for bound in bounds)]
    valid = np.packbits(np.array([bound is not None for bound in bounds], bool), bitorder="little")
    return pa.Array.from_buffers(kind, len(bounds), list(map(pa.py_buffer, [valid, *data])))
