"""A file that is open for reading, and held to one version of its bytes."""

from __future__ import annotations

import io
import os
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, Self, TypeAlias

from hats_core.storage.info import FileInfo

if TYPE_CHECKING:
    import pyarrow as pa

ByteRange: TypeAlias = tuple[int, int]  # a start, and an end that is not included

TAIL_BYTES = 64 << 10  # Arrow begins a Parquet file by reading this much of its end
_STREAM_BUFFER_BYTES = 4 << 20


def join_ranges(ranges: Iterable[ByteRange], gap: int = 0) -> list[ByteRange]:
    """Sorted, disjoint ranges that cover these, and any gap of at most `gap` bytes between them."""
    joined: list[ByteRange] = []
    for start, end in sorted(each for each in ranges if each[0] < each[1]):
        if joined and start - joined[-1][1] <= gap:
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        else:
            joined.append((start, end))
    return joined


class Blocks:
    """Disjoint stretches of a file, in memory, each given with its start."""

    def __init__(self, blocks: Iterable[tuple[int, bytes]]) -> None:
        self._data = {start: data for start, data in blocks if data}
        self._starts = sorted(self._data)

    def read(self, start: int, end: int) -> bytes:
        """As much of a range as is here without a break from its start."""
        pieces = []
        for number in range(max(bisect_right(self._starts, start) - 1, 0), len(self._starts)):
            first = self._starts[number]
            if start >= end or start < first:
                break
            pieces.append(self._data[first][start - first : end - first])
            start += len(pieces[-1])
        return b"".join(pieces)


class OpenFile(ABC):
    """Every read gives bytes of the version that the first one met. Threads may share it.

    On a disk the open descriptor keeps that version. A store cannot, so once the file is replaced there
    a read raises `FileChangedError`. A range that reaches past the end of the file is cut short.
    """

    @property
    @abstractmethod
    def info(self) -> FileInfo:
        """The size and version. That takes a request only if nothing was read yet."""

    @property
    def size(self) -> int:
        return self.info.size

    @abstractmethod
    def read_tail(self, nbytes: int = TAIL_BYTES) -> bytes:
        """The last bytes, in one request. They are kept, so that no later read fetches them again."""

    @abstractmethod
    def read_ranges(self, ranges: Sequence[ByteRange]) -> list[bytes]:
        """The bytes of each range, in one round of requests. Ranges may overlap, and come in any order."""

    def read(self, start: int, end: int) -> bytes:
        return self.read_ranges([(start, end)])[0]

    def read_blocks(self, ranges: Sequence[ByteRange]) -> Blocks:
        """As `read_ranges`, with one read for ranges that follow each other."""
        joined = join_ranges(ranges)
        return Blocks(zip((start for start, _ in joined), self.read_ranges(joined), strict=True))

    def as_arrow(self, ranges: Sequence[ByteRange] = ()) -> pa.NativeFile:
        """A seekable Arrow file, good while this is open. From a store, `ranges` are fetched ahead."""
        import pyarrow as pa

        return pa.PythonFile(_SeekableFile(self, self.read_blocks(ranges)), mode="r")

    def as_stream(self) -> BinaryIO:
        """A buffered Python file, for libraries that make many small reads."""
        return io.BufferedReader(_SeekableFile(self, Blocks([])), _STREAM_BUFFER_BYTES)

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _SeekableFile(io.RawIOBase):
    def __init__(self, file: OpenFile, ahead: Blocks) -> None:
        self._file, self._ahead, self._size, self._position = file, ahead, file.size, 0

    def close(self) -> None:
        self._ahead = Blocks([])
        super().close()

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
