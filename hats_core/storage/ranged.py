"""Read a remote file as a seekable one, by ranged requests."""

from __future__ import annotations

import io
import os
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, BinaryIO

from hats_core.errors import StorageError
from hats_core.storage.info import FileInfo

if TYPE_CHECKING:
    import pyarrow as pa

TAIL_BYTES = 64 << 10  # Arrow begins a Parquet file by reading this much of its end
_STREAM_BUFFER_BYTES = 4 << 20


class RangedBackend(ABC):
    name: str  #: for messages, without any secret

    @abstractmethod
    def info(self) -> FileInfo: ...

    @abstractmethod
    def read_range(self, start: int, end: int) -> bytes: ...

    def _raw(self, size: int | None) -> _RangedFile:
        return _RangedFile(self, self.info().size if size is None else size)

    def open(self, size: int | None, mapped: bool) -> pa.NativeFile:
        import pyarrow as pa

        raw = self._raw(size)
        if mapped:  # for an Arrow IPC file, whose footer would otherwise take several small reads
            raw.seek(max(raw.seek(0, os.SEEK_END) - TAIL_BYTES, 0))
            raw.read()
            raw.seek(0)
        return pa.PythonFile(raw, mode="r")

    def stream(self, size: int | None) -> BinaryIO:
        return io.BufferedReader(self._raw(size), _STREAM_BUFFER_BYTES)


class _RangedFile(io.RawIOBase):
    """A file of known size, with no read-ahead. Its tail, once read, is not fetched again."""

    def __init__(self, backend: RangedBackend, size: int) -> None:
        self._backend, self._size, self._position = backend, size, 0
        self._tail = b""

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
        start, tail_start = self._position, self._size - len(self._tail)
        end = self._size if size < 0 else min(start + size, self._size)
        if end <= start:
            return b""
        if start >= tail_start:
            data = self._tail[start - tail_start : end - tail_start]
        else:
            data = self._backend.read_range(start, end)
            if len(data) != end - start:
                raise StorageError(f"{self._backend.name} changed while it was being read. Try again.")
            if end == self._size and len(data) <= TAIL_BYTES:
                self._tail = data
        self._position = end
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
