"""File operations on the local disk and through fsspec. `Location` documents each of them."""

from __future__ import annotations

import glob
import io
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias, TypeVar

from hats_core.errors import ArgumentError, NotFoundError, StorageError
from hats_core.storage.failures import explained, retried

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")

UNFINISHED_SUFFIX = ".hats-unfinished"
STALL_SECONDS = 60
_STREAM_BUFFER_BYTES = 4 << 20


@dataclass(frozen=True)
class FileInfo:
    size: int
    version: str  # the modification time or ETag: it changes when the file does
    is_folder: bool = False


class LocalBackend:
    """The local disk, without fsspec, whose import alone would be a tenth of a small job."""

    def __init__(self, path: str) -> None:
        self.path = path

    def info(self) -> FileInfo:
        with explained(self.path):
            found = os.stat(self.path)
        return FileInfo(found.st_size, str(found.st_mtime_ns), stat.S_ISDIR(found.st_mode))

    def files(self) -> Iterator[tuple[str, FileInfo]]:
        def fail(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                with explained(error.filename):
                    raise error

        seen = set()
        for folder, subfolders, names in os.walk(self.path, onerror=fail, followlinks=True):
            if (real := os.path.realpath(folder)) in seen:  # a link back into the tree
                subfolders.clear()
                continue
            seen.add(real)
            for name in names:
                path = os.path.join(folder, name)
                try:
                    yield path[len(self.path) :].lstrip("/"), LocalBackend(path).info()
                except NotFoundError:
                    if os.path.islink(path):  # otherwise it was renamed while we listed
                        raise

    def children(self) -> list[str]:
        with suppress(NotFoundError), explained(self.path):
            return os.listdir(self.path)
        return []

    def glob(self) -> list[str]:
        return glob.glob(self.path, recursive=True)

    def read_bytes(self, start: int | None, end: int | None) -> bytes:
        with explained(self.path), open(self.path, "rb") as file:
            file.seek(start or 0)
            return file.read(-1 if end is None else end - (start or 0))

    def open(self, size: int | None, mapped: bool) -> pa.NativeFile:
        import pyarrow as pa

        with explained(self.path):
            return pa.memory_map(self.path) if mapped else pa.OSFile(self.path)

    def stream(self, size: int | None) -> BinaryIO:
        with explained(self.path):
            return open(self.path, "rb")

    @contextmanager
    def writer(self) -> Iterator[pa.NativeFile]:
        import pyarrow as pa

        folder, name = os.path.split(self.path)
        aside = os.path.join(folder, f".{name}.{os.urandom(4).hex()}{UNFINISHED_SUFFIX}")
        try:
            with explained(self.path):
                os.makedirs(folder, exist_ok=True)
                with pa.OSFile(aside, "wb") as sink:
                    yield sink
                os.replace(aside, self.path)
        except BaseException:
            with suppress(OSError):
                os.remove(aside)
            raise

    def create(self, data: bytes) -> bool:
        with explained(self.path):
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            with suppress(FileExistsError), open(self.path, "xb") as file:
                file.write(data)
                return True
        return False

    def move_to(self, target: str) -> None:
        with explained(self.path):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.replace(self.path, target)

    def sync(self) -> None:
        with explained(self.path), open(self.path, "rb") as file:
            os.fsync(file.fileno())

    def remove(self) -> None:
        with suppress(NotFoundError), explained(self.path):
            os.remove(self.path)

    def remove_tree(self) -> None:
        with suppress(NotFoundError), explained(self.path):
            shutil.rmtree(self.path)

    def remove_if_empty(self) -> bool:
        try:
            os.rmdir(self.path)
        except OSError:
            return False
        return True


class RemoteBackend:
    """Any fsspec file system. Every request is retried, and no listing is cached."""

    def __init__(self, url: str, options: Mapping[str, Any], name: str) -> None:
        import fsspec

        self.name = name
        self.is_web = url.startswith(("http://", "https://"))
        defaults: dict[str, Any] = {"use_listings_cache": False}
        if self.is_web:
            import aiohttp

            # aiohttp's own limit is on a whole request, which a large read may rightly pass.
            timeout = aiohttp.ClientTimeout(total=None, sock_connect=STALL_SECONDS, sock_read=STALL_SECONDS)
            options = {**options, "client_kwargs": {"timeout": timeout, **options.get("client_kwargs", {})}}
        try:
            self.fs, self.path = fsspec.url_to_fs(url, **{**defaults, **options})
        except (ImportError, ValueError) as error:
            raise ArgumentError(f"{name} cannot be opened: {error}") from None

    def _call(self, call: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        return retried(lambda: call(*args, **kwargs), self.name)

    @staticmethod
    def _file_info(entry: Mapping[str, Any]) -> FileInfo:
        marks = ("ETag", "etag", "LastModified", "Last-Modified", "mtime", "updated", "created")
        version = next((str(entry[mark]) for mark in marks if entry.get(mark)), "")
        return FileInfo(int(entry["size"] or 0), version, entry["type"] == "directory")

    def info(self) -> FileInfo:
        entry = self._call(self.fs.info, self.path)
        if entry["size"] is None and self.is_web:
            raise StorageError(f"The server does not give the size of {self.name}. Download the file first.")
        return self._file_info(entry)

    def _need_listing(self) -> None:
        if self.is_web:
            raise StorageError(f"{self.name} is on an HTTP server, which cannot be listed. Name the files.")

    def files(self) -> Iterator[tuple[str, FileInfo]]:
        self._need_listing()
        prefix = self.path.rstrip("/") + "/"
        with suppress(NotFoundError):
            for path, entry in self._call(self.fs.find, self.path, detail=True).items():
                if path.startswith(prefix) and not path.endswith("/"):
                    yield path.removeprefix(prefix), self._file_info(entry)

    def children(self) -> list[str]:
        self._need_listing()
        with suppress(NotFoundError):
            paths = self._call(self.fs.ls, self.path, detail=False)
            return [path.rstrip("/").rpartition("/")[2] for path in paths if path.rstrip("/") != self.path]
        return []

    def glob(self) -> list[str]:
        self._need_listing()
        return [self.fs.unstrip_protocol(path) for path in self._call(self.fs.glob, self.path)]

    def read_bytes(self, start: int | None, end: int | None) -> bytes:
        data: bytes = self._call(self.fs.cat_file, self.path, start=start, end=end)
        if end is not None and len(data) > end - (start or 0):  # a server that ignores Range sends it all
            return data[start:end]
        return data

    def _raw(self, size: int | None) -> _RangedFile:
        return _RangedFile(self, self.info().size if size is None else size)

    def open(self, size: int | None, mapped: bool) -> pa.NativeFile:
        import pyarrow as pa

        return pa.PythonFile(self._raw(size), mode="r")

    def stream(self, size: int | None) -> BinaryIO:
        return io.BufferedReader(self._raw(size), _STREAM_BUFFER_BYTES)

    @contextmanager
    def writer(self) -> Iterator[pa.NativeFile]:
        """Spool to the local disk, so that a failed upload can be tried again from its start."""
        import pyarrow as pa

        self._need_writing()
        with explained(tempfile.gettempdir()), tempfile.NamedTemporaryFile(prefix="hats-upload-") as spool:
            with pa.OSFile(spool.name, "wb") as sink:
                yield sink
            self._make_parent(self.path)
            self._call(self.fs.put_file, spool.name, self.path)

    def _need_writing(self) -> None:
        if self.is_web:
            raise ArgumentError(
                f"{self.name} is on an HTTP server, which cannot be written. Use a disk or S3."
            )

    def _make_parent(self, path: str) -> None:
        if not self.fs.async_impl:  # object stores have no folders, and would try to make the bucket
            self._call(self.fs.makedirs, path.rpartition("/")[0], exist_ok=True)

    def create(self, data: bytes) -> bool:
        self._need_writing()
        self._make_parent(self.path)
        try:
            self._call(self.fs.pipe_file, self.path, data, mode="create")
        except FileExistsError:
            return False
        return True

    def move_to(self, target: str) -> None:
        path = self.fs._strip_protocol(target)
        self._make_parent(path)
        self._call(self.fs.cp_file, self.path, path)
        self.remove()

    def sync(self) -> None:
        """An upload that returned is durable already."""

    def remove(self) -> None:
        with suppress(NotFoundError):
            self._call(self.fs.rm_file, self.path)

    def remove_tree(self) -> None:
        with suppress(NotFoundError):
            self._call(self.fs.rm, self.path, recursive=True)

    def remove_if_empty(self) -> bool:
        return False  # folders exist only through their files


class _RangedFile(io.RawIOBase):
    """A remote file of known size, read by ranged requests with no read-ahead."""

    def __init__(self, backend: RemoteBackend, size: int) -> None:
        self._backend, self._size, self._position = backend, size, 0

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
        if end <= start:
            return b""
        data = self._backend.read_bytes(start, end)
        if len(data) != end - start:
            raise StorageError(f"{self._backend.name} changed while it was being read. Try again.")
        self._position = end
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


Backend: TypeAlias = LocalBackend | RemoteBackend
