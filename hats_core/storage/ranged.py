"""Read a remote file by ranged requests, all held to one version of it."""

from __future__ import annotations

import io
import os
import threading
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from hats_core.storage.info import FileInfo, Part, require_version
from hats_core.storage.open_file import TAIL_BYTES, ByteRange, OpenFile
from hats_core.storage.traffic import request_all

if TYPE_CHECKING:
    import pyarrow as pa

_NEAR_BYTES = 32 << 10  # a gap that is cheaper to fetch than to leave out
_REQUEST_BYTES = 8 << 20  # longer ranges go over several connections, and a retry repeats no more than this


class RangeSource(Protocol):
    """One file of a store, a server or a cache of those."""

    name: str  #: for messages, without any secret

    def info(self) -> FileInfo: ...

    def fetch(self, start: int, end: int | None, held: FileInfo | None) -> Part:
        """The slice `start:end`, or the tail `-nbytes:None`. The caller checks that it is of `held`."""


def join_ranges(ranges: Iterable[ByteRange], gap: int = 0) -> list[ByteRange]:
    """Sorted, disjoint ranges that cover these, and any gap of at most `gap` bytes between them."""
    joined: list[ByteRange] = []
    for start, end in sorted(each for each in ranges if each[0] < each[1]):
        if joined and start - joined[-1][1] <= gap:
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        else:
            joined.append((start, end))
    return joined


class _Blocks:
    """Disjoint stretches of a file, in memory."""

    def __init__(self, parts: Iterable[Part]) -> None:
        self._parts = sorted((part for part in parts if part.data), key=lambda part: part.start)
        self._starts = [part.start for part in self._parts]

    def read(self, start: int, end: int) -> bytes:
        """As much of a range as is here without a break from its start."""
        pieces = []
        for number in range(max(bisect_right(self._starts, start) - 1, 0), len(self._parts)):
            part = self._parts[number]
            if start >= end or start < part.start:
                break
            pieces.append(part.data[start - part.start : end - part.start])
            start += len(pieces[-1])
        return b"".join(pieces)


class RemoteFile(OpenFile):
    """`held` is what is known of the file beforehand. The first reply settles the rest."""

    def __init__(self, source: RangeSource, held: FileInfo | None) -> None:
        self._source, self._held = source, held
        self._is_settled = bool(held and held.version)
        self._settling = threading.Lock()
        self._tail: Part | None = None

    def _hold(self, found: FileInfo) -> None:
        with self._settling:
            require_version(self._held, found, self._source.name)
            if not self._is_settled:
                self._held, self._is_settled = found, True

    def _fetch(self, span: tuple[int, int | None]) -> Part:
        part = self._source.fetch(*span, self._held)
        self._hold(part.info)
        return part

    @property
    def info(self) -> FileInfo:
        if not self._is_settled:
            self._hold(self._source.info())
        assert self._held is not None
        return self._held

    @property
    def size(self) -> int:
        return (self._held or self.info).size

    def read_tail(self, nbytes: int = TAIL_BYTES) -> bytes:
        if nbytes <= 0:
            return b""
        if self._held is None:
            tail = self._fetch((-nbytes, None))
        else:
            start = max(self.size - nbytes, 0)
            data = self.read(start, self.size)
            tail = Part(self._held, start, data)
        if self._tail is None or tail.start < self._tail.start:
            self._tail = tail
        return tail.data

    def _fetch_blocks(self, ranges: Sequence[ByteRange]) -> _Blocks:
        tail = self._tail
        if self._held is not None:
            last = tail.start if tail else self._held.size
            ranges = [(start, min(end, last)) for start, end in ranges]
        spans = [
            (first, min(first + _REQUEST_BYTES, end))
            for start, end in join_ranges(ranges, _NEAR_BYTES)
            for first in range(start, end, _REQUEST_BYTES)
        ]
        return _Blocks([*request_all(self._fetch, spans), *([tail] if tail else [])])

    def read_ranges(self, ranges: Sequence[ByteRange]) -> list[bytes]:
        blocks = self._fetch_blocks(ranges)
        return [blocks.read(start, end) for start, end in ranges]

    def as_raw(self, ranges: Sequence[ByteRange] = ()) -> io.RawIOBase:
        """A seekable Python file with no read-ahead but `ranges`."""
        return _SeekableFile(self, self._fetch_blocks(ranges))

    def as_arrow(self, ranges: Sequence[ByteRange] = ()) -> pa.NativeFile:
        import pyarrow as pa

        return pa.PythonFile(self.as_raw(ranges), mode="r")

    def close(self) -> None:
        self._tail = None


class _SeekableFile(io.RawIOBase):
    def __init__(self, file: RemoteFile, ahead: _Blocks) -> None:
        self._file, self._ahead, self._size, self._position = file, ahead, file.size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = self._size if size < 0 else min(start + size, self._size)
        data = self._ahead.read(start, end)
        if (missing := end - start - len(data)) > 0:
            is_tail = end == self._size and missing <= TAIL_BYTES
            data += self._file.read_tail(missing) if is_tail else self._file.read(end - missing, end)
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
