"""The Thrift records of a Parquet file that pyarrow does not show, with only the fields that we use.

Field numbers are those of `parquet.thrift`. Thrift's own decoder skips the other fields.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from thrift.protocol.TBase import TBase
from thrift.protocol.TCompactProtocol import TCompactProtocol, TCompactProtocolAccelerated
from thrift.Thrift import TException, TType
from thrift.transport.TTransport import TMemoryBuffer

R = TypeVar("R", bound="Record")


class Physical(IntEnum):
    """How a column's values are stored."""

    BOOLEAN = 0
    INT32 = 1
    INT64 = 2
    INT96 = 3
    FLOAT = 4
    DOUBLE = 5
    BYTE_ARRAY = 6
    FIXED_LEN_BYTE_ARRAY = 7


#: The bytes of a value, for the types that fix them.
WIDTHS: dict[int, int] = {
    Physical.BOOLEAN: 1,
    Physical.INT32: 4,
    Physical.INT64: 8,
    Physical.INT96: 12,
    Physical.FLOAT: 4,
    Physical.DOUBLE: 8,
}


class _Field(NamedTuple):
    number: int
    kind: int
    details: Any


def _field(number: int, kind: int | type[Record], *, many: bool = False) -> Any:
    details: Any
    if isinstance(kind, int):
        code, details = kind, "BINARY" if kind == TType.STRING else None
    else:
        code, details = TType.STRUCT, [kind, kind.thrift_spec]
    return _Field(number, TType.LIST, (code, details, False)) if many else _Field(number, code, details)


class Decoding:
    """Gives a protocol that reads from `start`. Damage raises `OSError`, as it does in Arrow."""

    def __init__(self, data: bytes, start: int = 0) -> None:
        self._data, self._start = data, start

    def __enter__(self) -> TCompactProtocolAccelerated:
        most = len(self._data)
        buffer = TMemoryBuffer(self._data, self._start)
        return TCompactProtocolAccelerated(buffer, string_length_limit=most, container_length_limit=most)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, TException | EOFError | OverflowError | TypeError | KeyError):
            raise OSError("its metadata cannot be decoded") from None


class Record(SimpleNamespace):
    """A field that the file leaves out is None."""

    thrift_spec: ClassVar[tuple[Any, ...]] = ()
    read, write = TBase.read, TBase.write

    def __init_subclass__(cls) -> None:
        specs = {spec[0]: spec for spec in cls.thrift_spec if spec}
        for name, field in list(vars(cls).items()):
            if isinstance(field, _Field):
                specs[field.number] = (field.number, field.kind, name, field.details, None)
                setattr(cls, name, None)
        cls.thrift_spec = tuple(map(specs.get, range(max(specs, default=0) + 1)))

    @classmethod
    def decode(cls, data: bytes, start: int = 0) -> Self:
        record = cls()
        with Decoding(data, start) as protocol:
            record.read(protocol)
        return record

    @classmethod
    def decode_each(cls, pieces: Sequence[bytes]) -> list[Self]:
        """The record that each piece begins with. Making a protocol costs more than reading one."""
        records, start = [], 0
        with Decoding(b"".join(pieces)) as protocol:
            buffer = protocol.trans.cstringio_buf
            for piece in pieces:
                buffer.seek(start)
                (record := cls()).read(protocol)
                if buffer.tell() > (start := start + len(piece)):
                    raise EOFError
                records.append(record)
        return records

    def encode(self) -> bytes:
        buffer = TMemoryBuffer()
        self.write(TCompactProtocolAccelerated(buffer))
        return buffer.getvalue()


class ChunkStatistics(Record):
    signed_greatest: bytes | None = _field(1, TType.STRING)  # from old writers, which compared all as signed
    signed_least: bytes | None = _field(2, TType.STRING)
    nulls: int | None = _field(3, TType.I64)
    greatest: bytes | None = _field(5, TType.STRING)
    least: bytes | None = _field(6, TType.STRING)
    is_greatest_exact: bool | None = _field(7, TType.BOOL)
    is_least_exact: bool | None = _field(8, TType.BOOL)


class ChunkMetadata(Record):
    physical: int = _field(1, TType.I32)
    codec: int = _field(4, TType.I32)
    values: int = _field(5, TType.I64)
    plain_bytes: int = _field(6, TType.I64)
    stored_bytes: int = _field(7, TType.I64)
    data_start: int = _field(9, TType.I64)
    dictionary_start: int | None = _field(11, TType.I64)
    statistics: ChunkStatistics | None = _field(12, ChunkStatistics)

    @property
    def byte_range(self) -> tuple[int, int]:
        start = min(self.dictionary_start or self.data_start, self.data_start or self.dictionary_start or 0)
        return start, start + self.stored_bytes


class NewChunkMetadata(ChunkMetadata):
    """With the fields that Arrow requires, but does not use."""

    encodings: Sequence[int] = _field(2, TType.I32, many=True)
    path: Sequence[bytes] = _field(3, TType.STRING, many=True)


class Chunk(Record):
    """One column of one row group."""

    metadata: ChunkMetadata = _field(3, ChunkMetadata)
    offset_index_start: int | None = _field(4, TType.I64)
    offset_index_bytes: int | None = _field(5, TType.I32)
    column_index_start: int | None = _field(6, TType.I64)
    column_index_bytes: int | None = _field(7, TType.I32)


def decode_listed(kind: type[R], data: bytes, places: Sequence[int]) -> list[R]:
    """Those in some ascending places, of the records that lie one after the other in `data`."""
    found, passed = [], 0
    for place in places:
        with Decoding(data := pass_over(place - passed) + data) as protocol:
            (record := kind()).read(protocol)
            data = data[protocol.trans.cstringio_buf.tell() :]
        found.append(record)
        passed = place + 1
    return found


def measure_listed(data: bytes, count: int) -> int:
    """The length of the first so many records of those that lie one after the other in `data`."""
    if not count:
        return 0
    with Decoding((before := pass_over(count - 1)) + data) as protocol:
        _Unread().read(protocol)
        return protocol.trans.cstringio_buf.tell() - len(before)


def pass_over(count: int) -> bytes:
    """What to put before the records of a list, so that decoding gives the one after so many.

    Thrift cannot seek in a list, but it passes quickly over a field that it does not know. This makes
    the earlier records such a field of the wanted one: a list with the number 0, which no field has.
    """
    return list_head(count, 0)


@lru_cache(maxsize=4096)
def list_head(count: int, field: int) -> bytes:
    """How a record begins whose first field is a list of so many records."""
    protocol = TCompactProtocol(buffer := TMemoryBuffer())
    protocol.writeStructBegin("")
    protocol.writeFieldBegin("", TType.LIST, field)
    protocol.writeListBegin(TType.STRUCT, count)
    return buffer.getvalue()


class ChunkPath(Record):
    path: bytes = _field(1, TType.STRING)


class NewChunk(Record):
    file_offset: int = _field(2, TType.I64)
    metadata: NewChunkMetadata = _field(3, NewChunkMetadata)


class RowGroup(Record):
    chunks: list[Chunk] = _field(1, Chunk, many=True)
    plain_bytes: int = _field(2, TType.I64)
    rows: int = _field(3, TType.I64)


class NewRowGroup(Record):
    chunks: list[NewChunk] = _field(1, NewChunk, many=True)
    plain_bytes: int = _field(2, TType.I64)
    rows: int = _field(3, TType.I64)


class NewRowGroups(Record):
    groups: Sequence[NewRowGroup] = _field(1, NewRowGroup, many=True)


class PageLocation(Record):
    start: int = _field(1, TType.I64)
    first_row: int = _field(3, TType.I64)


class OffsetIndex(Record):
    pages: list[PageLocation] = _field(1, PageLocation, many=True)


class ColumnIndex(Record):
    all_null: list[bool] = _field(1, TType.BOOL, many=True)
    least: list[bytes] = _field(2, TType.STRING, many=True)
    greatest: list[bytes] = _field(3, TType.STRING, many=True)
    nulls: list[int] | None = _field(5, TType.I64, many=True)


class _DataPage(Record):
    values: int | None = _field(1, TType.I32)


class PageHeader(Record):
    version_1: _DataPage | None = _field(5, _DataPage)
    version_2: _DataPage | None = _field(8, _DataPage)

    @property
    def values(self) -> int:
        page = self.version_1 or self.version_2
        return (page and page.values) or 0


class _Unread(Record):
    """Any record, to find where it ends."""


class GroupSize(Record):
    rows: int = _field(3, TType.I64)


class KeyValue(Record):
    key: bytes = _field(1, TType.STRING)
    value: bytes | None = _field(2, TType.STRING)


class KeyValues(Record):
    pairs: Sequence[KeyValue] = _field(1, KeyValue, many=True)
