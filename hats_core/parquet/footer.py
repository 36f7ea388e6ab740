"""The footer of a Parquet file: decoding it, screening it for damage, and making it anew."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NoReturn

import pyarrow as pa
import pyarrow.parquet as pq
from thrift.protocol.TCompactProtocol import TCompactProtocol
from thrift.Thrift import TType
from thrift.transport.TTransport import TMemoryBuffer

from hats_core.parquet.records import (
    WIDTHS,
    Chunk,
    Decoding,
    GroupSize,
    KeyValue,
    KeyValues,
    NewRowGroup,
    NewRowGroups,
    Physical,
    RowGroup,
    decode_listed,
    list_head,
    measure_listed,
    pass_over,
)

_CHUNKS_PER_SEEK = 3  # so many column chunks are decoded in the time that finding one takes
_MOST_SEEKS = 32  # each passes over a row group's record, so with more it is better decoded whole


class Footer:
    """A footer as stored, without the eight bytes that end a file.

    A row group is decoded when it is asked for, unless `decodes_all`. If another footer is given that this
    one may be `like`, a schema that they share is not decoded again.
    """

    _SCHEMA, _ROW_GROUPS = 2, 4

    def __init__(self, data: bytes, *, like: Footer | None = None, decodes_all: bool = False) -> None:
        self._data, self._start, self._end = data, 0, 0
        is_alike = like is not None and data.startswith(like.schema_bytes)
        #: Its start, to the end of the schema: equal in files whose columns are stored alike.
        self.schema_bytes: bytes = like.schema_bytes if like and is_alike else b""
        self._group_starts: list[int] = []
        self._groups: list[RowGroup] = []
        self.row_counts: list[int] = []
        passed = self._SCHEMA if self.schema_bytes else 0  # a field's number is a step from the last one's
        with Decoding(data, len(self.schema_bytes)) as protocol:
            position = protocol.trans.cstringio_buf.tell
            protocol.readStructBegin()
            while (header := protocol.readFieldBegin())[1] != TType.STOP:
                kind, number = header[1], header[2] + passed
                if kind != TType.LIST or number not in (self._SCHEMA, self._ROW_GROUPS):
                    protocol.skip(kind)
                elif number == self._SCHEMA:  # far faster than `skip`
                    count = protocol.readListBegin()[1]
                    protocol.trans.cstringio_buf.seek(measure_listed(data[position() :], count), io.SEEK_CUR)
                    self.schema_bytes = data[: position()]
                    protocol.readListEnd()
                else:
                    self._start = position()
                    for _ in range(protocol.readListBegin()[1]):
                        self._group_starts.append(position())
                        (group := RowGroup() if decodes_all else GroupSize()).read(protocol)
                        self.row_counts.append(group.rows)
                        if isinstance(group, RowGroup):
                            self._groups.append(group)
                    self._end = position()
                    break
                protocol.readFieldEnd()

    @property
    def group_bytes(self) -> bytes:
        """The row groups as stored, one after the other."""
        return self._data[self._group_starts[0] : self._end] if self._group_starts else b""

    def around_groups(self, count: int, rows: int) -> tuple[bytes, bytes]:
        """What comes before and after `group_bytes` in such a footer with so many row groups and rows."""
        protocol = TCompactProtocol(buffer := TMemoryBuffer())
        protocol.writeStructBegin("")
        protocol.writeFieldBegin("rows", TType.I64, 1)
        protocol.writeI64(rows)
        protocol.writeFieldEnd()
        protocol.writeFieldBegin("groups", TType.LIST, 2)
        protocol.writeListBegin(TType.STRUCT, count)
        return self.schema_bytes + buffer.getvalue(), self._data[self._end :]

    @cached_property
    def metadata(self) -> pq.FileMetaData:
        """As Arrow decodes it. Only once it is screened may its chunks be looked at."""
        reader = pq.ParquetReader()
        reader.open(pa.BufferReader(_ending(self._data)))
        return reader.metadata

    def row_group(self, number: int) -> RowGroup:
        if self._groups:
            return self._groups[number]
        return RowGroup.decode(self._data, self._group_starts[number])

    def chunks(self, group: int, count: int, numbers: Sequence[int]) -> list[Chunk]:
        """Some of the `count` column chunks of a row group, in ascending order. Few cost less than all."""
        is_few = len(numbers) < min(count / _CHUNKS_PER_SEEK, _MOST_SEEKS)
        if is_few and (listed := self._from_first_chunk(group, count)):
            return decode_listed(Chunk, listed, numbers)
        if len(chunks := self.row_group(group).chunks or ()) != count:
            raise OSError("a row group's columns are not those of its schema")
        return [chunks[number] for number in numbers]

    def column(self, groups: Sequence[int], count: int, number: int) -> list[Chunk]:
        """The chunks of one of `count` columns, in some row groups."""
        if all(listed := [self._from_first_chunk(group, count) for group in groups]):
            return Chunk.decode_each([pass_over(number) + each for each in listed])
        return [self.chunks(group, count, [number])[0] for group in groups]

    def _from_first_chunk(self, group: int, count: int) -> bytes:
        """A row group's record from there on; nothing, unless it begins with a list of so many chunks."""
        (start, end, *_), head = [*self._group_starts[group : group + 2], self._end], list_head(count, 1)
        return self._data[start + len(head) : end] if self._data.startswith(head, start) else b""

    def with_row_groups(self, groups: Sequence[NewRowGroup]) -> bytes:
        """The end of a file with the same schema and these row groups."""
        # Without the field's header and the record's end.
        listed = NewRowGroups(groups=groups).encode()[1:-1]
        return _ending(self._data[: self._start], listed, self._data[self._end :])

    def with_keys(self, keys: Mapping[bytes, bytes]) -> bytes:
        """The end of the same file with these keys set in its metadata, the field after the row groups."""
        rest, pairs = self._data[self._end :], {}
        with Decoding(rest) as protocol:
            protocol.readStructBegin()
            # A field's header gives its number as a step from the one before, in its upper four bits.
            if protocol.readFieldBegin()[1:] == (TType.LIST, 1):
                for _ in range(protocol.readListBegin()[1]):
                    (pair := KeyValue()).read(protocol)
                    pairs[pair.key] = pair.value
                rest = rest[protocol.trans.cstringio_buf.tell() :]
            elif rest[0] >> 4:
                rest = bytes([rest[0] - (1 << 4)]) + rest[1:]
        listed = [KeyValue(key=key, value=value) for key, value in {**pairs, **keys}.items()]
        return _ending(self._data[: self._end], KeyValues(pairs=listed).encode()[:-1], rest)


def _ending(*pieces: bytes) -> bytes:
    return b"".join([*pieces, sum(map(len, pieces)).to_bytes(4, "little"), b"PAR1"])


class RowGroups:
    """The row groups of a footer that Arrow has decoded too. One that is at odds with it raises `OSError`."""

    def __init__(self, footer: Footer, metadata: pq.FileMetaData) -> None:
        counts = footer.row_counts
        if len(counts) != metadata.num_row_groups or None in counts or min(counts, default=0) < 0:
            raise OSError("its row groups have no sound counts of rows")
        self.footer, self._metadata, self._is_screened = footer, metadata, False
        self._kept: dict[tuple[int, int], Chunk] = {}
        self._sought: set[int] = set()  # the columns that `column` was asked for
        self._physical_types: dict[int, int] = {}

    def physical_type(self, number: int) -> int:
        if number not in self._physical_types:
            name = self._metadata.schema.column(number).physical_type
            self._physical_types[number] = Physical.__members__.get(name, -1)
        return self._physical_types[number]

    def chunks(self, group: int, numbers: Sequence[int]) -> list[Chunk]:
        """Those of some Parquet columns. Each is decoded once, when it is first asked for."""
        if missing := sorted({number for number in numbers if (group, number) not in self._kept}):
            for number, chunk in zip(missing, self._decode(group, missing), strict=True):
                self._kept[group, number] = chunk
        return [self._kept[group, number] for number in numbers]

    def column(self, groups: Sequence[int], number: int) -> list[Chunk]:
        """As `chunks`, for one column in several row groups."""
        missing = [group for group in groups if (group, number) not in self._kept]
        self._sought.add(number)
        if len(self._sought) > _MOST_SEEKS:  # the caller is going through many of the columns
            for group in missing:
                self.chunks(group, range(self._metadata.num_columns))
        elif missing:
            found = self.footer.column(missing, self._metadata.num_columns, number)
            for group, chunk in zip(missing, found, strict=True):
                self._kept[group, number] = self._check(chunk, number)
        return [self._kept[group, number] for group in groups]

    def chunk(self, group: int, number: int) -> Chunk:
        return self._kept.get((group, number)) or self.column([group], number)[0]

    def _decode(self, group: int, numbers: Sequence[int]) -> list[Chunk]:
        return list(map(self._check, self.footer.chunks(group, self._metadata.num_columns, numbers), numbers))

    def _check(self, chunk: Chunk, number: int) -> Chunk:
        if (each := chunk.metadata) is None or each.physical != self.physical_type(number):
            raise OSError("a row group's columns are not those of its schema")
        if None in (each.codec, each.values, each.plain_bytes, each.stored_bytes, each.data_start):
            raise OSError("a column chunk does not say where it lies or what it holds")
        return chunk

    def _check_bounds(self, chunks: list[Chunk], widths: list[int]) -> None:
        for chunk, width in zip(chunks, widths, strict=True):
            if width and (stated := chunk.metadata.statistics):
                for bound in (stated.least, stated.greatest, stated.signed_least, stated.signed_greatest):
                    if bound is not None and len(bound) < width:
                        raise OSError("a statistic is cut short")

    def screen(self) -> None:
        """Raise unless it is safe to ask pyarrow for every column chunk and its statistics.

        Where pyarrow is asked about a damaged chunk, a C++ exception escapes and ends the process. Its
        reader makes some of the same checks and raises properly; the others are made here.
        """
        if self._is_screened:
            return
        numbers = range(self._metadata.num_columns)
        widths = [
            self._metadata.schema.column(number).length
            if kind == Physical.FIXED_LEN_BYTE_ARRAY
            else WIDTHS.get(kind, 0)
            for number, kind in enumerate(map(self.physical_type, numbers))
        ]
        # The reader keeps its last exception, and so this frame and all its callers', where the collector
        # cannot see it. No frame may be left holding the reader, or none of them would ever be freed.
        reader = pq.ParquetFile(_UnreadableFile(), metadata=self._metadata, pre_buffer=True).reader
        try:
            for number in range(self._metadata.num_row_groups):
                self._check_bounds(self._decode(number, numbers), widths)
                with suppress(_ReadAttemptedError):
                    reader.read_row_group(number, use_threads=False)
        finally:
            del reader
        self._is_screened = True


class _ReadAttemptedError(Exception):
    pass


class _UnreadableFile(io.RawIOBase):
    """Stands for a file of any size, so that a read is planned but not made."""

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self.tell()

    def tell(self) -> int:
        return 1 << 40

    def read(self, size: int = -1) -> NoReturn:
        raise _ReadAttemptedError
