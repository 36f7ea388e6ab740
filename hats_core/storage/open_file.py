"""A file that is open for reading, and held to one version of its bytes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self, TypeAlias

from hats_core.storage.info import FileInfo

if TYPE_CHECKING:
    import pyarrow as pa

ByteRange: TypeAlias = tuple[int, int]  # a start, and an end that is not included

TAIL_BYTES = 64 << 10  # Arrow begins a Parquet file by reading this much of its end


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

    @abstractmethod
    def as_arrow(self, ranges: Sequence[ByteRange] = ()) -> pa.NativeFile:
        """A seekable Arrow file, good while this is open. From a store, `ranges` are fetched ahead."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
