"""Avro's container files, in which ZTF and Rubin hand out alerts. fastavro reads them."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

import pyarrow as pa

from hats_core.errors import DataError, HatsError
from hats_core.storage import FileInfo, Location
from hats_import.readers.base import TableReader
from hats_import.readers.meaning import make_field
from hats_import.readers.source import InputFile, NotATableError, ReadHints, Span
from hats_import.readers.streams import Stream

_MAGIC = b"Obj\x01"
_TYPES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "enum": pa.string(),
}
_TYPES |= {"float": pa.float32(), "double": pa.float64(), "string": pa.string()}
_TYPES |= {"bytes": pa.binary(), "fixed": pa.binary()}
_LOGICAL_TYPES = {"date": pa.date32(), "time-millis": pa.time32("ms"), "time-micros": pa.time64("us")}
_LOGICAL_TYPES |= {
    "timestamp-millis": pa.timestamp("ms", "UTC"),
    "timestamp-micros": pa.timestamp("us", "UTC"),
}
_LOGICAL_TYPES |= {"local-timestamp-millis": pa.timestamp("ms"), "local-timestamp-micros": pa.timestamp("us")}
_UNION_TYPES = {
    frozenset({pa.int32(), pa.int64()}): pa.int64(),
    frozenset({pa.float32(), pa.float64()}): pa.float64(),
    frozenset({pa.int32(), pa.float64()}): pa.float64(),
    frozenset({pa.int64(), pa.float64()}): pa.float64(),  # Arrow refuses an integer that this would round
}
_TYPICAL_GROWTH = 3  # from a block in the file to its rows in Arrow
_PYTHON_BYTES_PER_BYTE = 10  # of a row in Arrow, while it is dictionaries


@dataclass(frozen=True, kw_only=True, eq=False)
class AvroFile(InputFile):
    stream: Stream
    unreadable: tuple[str, ...]  # the columns for which Arrow has no type

    @property
    def settings(self) -> object:
        return self.schema.names

    def tables(self, span: Span, chunk_bytes: int) -> Iterator[pa.Table]:
        import fastavro

        if kept := [name for name in self.unreadable if name in self.schema.names]:
            raise DataError(
                f"Column {kept[0]!r} of {self} holds values of several types, or records of its own type. "
                "Leave it out with --drop-columns."
            )
        step = max(
            chunk_bytes * self.estimated_rows // max(_PYTHON_BYTES_PER_BYTE * self.estimated_bytes, 1), 1
        )
        with _open(self.stream) as file:
            records: Iterator[Any] = fastavro.reader(file)
            while some := list(islice(records, step)):
                yield pa.Table.from_pylist(some, self.schema)


@contextmanager
def _open(stream: Stream) -> Iterator[Any]:
    try:
        with stream.open() as file:
            yield io.BufferedReader(file)  # fastavro reads a few bytes at a time
    except (HatsError, MemoryError):
        raise
    except Exception as error:  # fastavro and its codecs raise all kinds
        raise DataError(
            f"{stream.location} is damaged, cut short or no Avro file ({error!s:.200}). Fetch it again."
        ) from None


class _Translator:
    """Gives the Arrow types for the types of one Avro schema. Raises `TypeError` where there is none."""

    def __init__(self) -> None:
        self._named: dict[str, pa.DataType] = {}

    def field(self, avro: dict[str, Any]) -> pa.Field:
        return make_field(avro["name"], self.type(avro["type"]), {**avro, "description": avro.get("doc")})

    def type(self, avro: Any) -> pa.DataType:
        if isinstance(avro, list):
            kinds = frozenset(map(self.type, avro)) - {pa.null()}
            if len(kinds) > 1 and kinds not in _UNION_TYPES:
                raise TypeError(avro)
            return _UNION_TYPES.get(kinds, next(iter(kinds), pa.null()))
        if isinstance(avro, str):
            if (kind := _TYPES.get(avro, self._named.get(avro))) is None:
                raise TypeError(avro)  # a record names itself
            return kind
        kind = self._complex_type(avro)
        self._named[avro.get("name", "")] = kind
        return kind

    def _complex_type(self, avro: dict[str, Any]) -> pa.DataType:
        name, logical = avro["type"], avro.get("logicalType")
        if logical == "decimal":
            decimal = pa.decimal128 if avro["precision"] <= 38 else pa.decimal256
            return decimal(avro["precision"], avro.get("scale", 0))
        if logical == "uuid" and name == "string":
            return pa.uuid()
        if logical in _LOGICAL_TYPES:
            return _LOGICAL_TYPES[logical]
        if name == "record":
            return pa.struct(list(map(self.field, avro["fields"])))
        if name == "array":
            return pa.list_(self.type(avro["items"]))
        return pa.map_(pa.string(), self.type(avro["values"])) if name == "map" else self.type(name)


@lru_cache(maxsize=8)  # a night has a file for each alert, and one schema
def _translate_schema(text: str) -> tuple[pa.Schema, tuple[str, ...]] | None:
    """The columns of a schema of records, and the names of those for which Arrow has no type."""
    import fastavro

    record = fastavro.parse_schema(json.loads(text))
    if not isinstance(record, dict) or record["type"] != "record":
        return None
    translator, fields, unreadable = _Translator(), [], []
    for avro in record["fields"]:
        try:
            fields.append(translator.field(avro))
        except TypeError:
            fields.append(pa.field(avro["name"], pa.null()))
            unreadable.append(avro["name"])
    return pa.schema(fields), tuple(unreadable)


def inspect_avro(location: Location, info: FileInfo) -> AvroFile:
    """Read the schema, and the first block for the size of a row."""
    import fastavro

    stream = Stream.of(location, info)
    if stream.read(len(_MAGIC)) != _MAGIC:
        raise DataError(
            f"{location} is no Avro file that holds its schema. An alert as Kafka carries it has none: "
            "write it again together with its schema."
        )
    with _open(stream) as file:
        blocks = fastavro.block_reader(file)
        translated, first = _translate_schema(blocks.metadata["avro.schema"]), next(iter(blocks), None)
    if translated is None:
        raise NotATableError(f"{location} holds single values, and no records. Leave it out.")
    schema, unreadable = translated
    count = max((stream.estimated_size - first.offset) / first.size, 1) if first else 0  # of blocks
    return AvroFile(
        location=location,
        info=info,
        format="avro",
        schema=schema,
        estimated_rows=round(count * first.num_records) if first else 0,
        estimated_bytes=round(_TYPICAL_GROWTH * count * first.size) if first else 0,
        stream=stream,
        unreadable=unreadable,
    )


class AvroReader(TableReader):
    """Reads Avro files as Arrow tables."""

    _format = "avro"

    def _inspect(self, location: Location, info: FileInfo, hints: ReadHints) -> Sequence[InputFile]:
        return [inspect_avro(location, info)]
