"""File operations on an object store or any other fsspec file system. `Location` documents them."""

from __future__ import annotations

import glob
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

import fsspec

from hats_core.errors import ArgumentError, NotFoundError
from hats_core.storage import failures
from hats_core.storage.info import FileInfo
from hats_core.storage.ranged import RangedBackend

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")

_FIRST_READ_BYTES = 16 << 20
_S3_PART_BYTES = 8 << 20
_S3_MOST_PARTS = 10_000


def _s3_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """botocore and s3fs each retry on their own, and those tries would multiply with ours."""
    config = {
        "retries": {"max_attempts": 0},
        "read_timeout": failures.STALL_SECONDS,
        "max_pool_connections": 128,
    }
    return {"max_concurrency": 2, **options, "config_kwargs": config | options.get("config_kwargs", {})}


class RemoteBackend(RangedBackend):
    """Every request is retried, and no listing is cached."""

    def __init__(self, protocol: str, url: str, options: Mapping[str, Any], name: str) -> None:
        self.name, self._is_s3 = name, protocol in ("s3", "s3a")
        options = _s3_options(options) if self._is_s3 else options
        try:  # not `url_to_fs`, for which `::` in a file's name chains on another file system
            kind = fsspec.get_filesystem_class(protocol)
            self.fs = kind(**{"use_listings_cache": False, **kind._get_kwargs_from_urls(url), **options})
        except (ImportError, ValueError) as error:
            raise ArgumentError(f"{name} cannot be opened: {error}") from None
        self.path = self.fs._strip_protocol(url)
        if self._is_s3:
            self.fs.retries = 1

    def _call(self, call: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        return failures.retried(lambda: call(*args, **kwargs), self.name)

    @staticmethod
    def _file_info(entry: Mapping[str, Any]) -> FileInfo:
        marks = ("ETag", "etag", "LastModified", "mtime", "updated", "created")
        version = next((str(entry[mark]) for mark in marks if entry.get(mark)), "")
        return FileInfo(int(entry["size"] or 0), version, entry["type"] == "directory")

    def info(self) -> FileInfo:
        return self._file_info(self._call(self.fs.info, self.path))

    def files(self) -> Iterator[tuple[str, FileInfo]]:
        prefix = self.path.rstrip("/") + "/"
        with suppress(NotFoundError):
            for path, entry in self._call(self.fs.find, self.path, detail=True).items():
                if path.startswith(prefix) and not path.endswith("/"):
                    yield path.removeprefix(prefix), self._file_info(entry)

    def children(self) -> list[str]:
        with suppress(NotFoundError):
            paths = self._call(self.fs.ls, self.path, detail=False)
            return [path.rstrip("/").rpartition("/")[2] for path in paths if path.rstrip("/") != self.path]
        return []

    def glob(self) -> list[str]:
        return [self.fs.unstrip_protocol(path) for path in self._call(self.fs.glob, self.path)]

    def read_whole(self, most: int) -> bytes:
        """One request for a small file. A large one's size is checked before the rest is fetched."""
        data = self.read_range(0, min(most + 1, _FIRST_READ_BYTES))
        size = self.info().size if len(data) == _FIRST_READ_BYTES else len(data)
        failures.check_size(size, most, self.name)
        return data + self.read_range(len(data), size) if size > len(data) else data

    def read_range(self, start: int, end: int) -> bytes:
        def read() -> bytes:
            with failures.unless_status(416):  # it begins past the end
                return self.fs.cat_file(self.path, start=start, end=end)
            return b""

        return self._call(read)

    @contextmanager
    def writer(self) -> Iterator[pa.NativeFile]:
        """Spool to a file with no name: a failed upload can start again, and a kill leaves nothing."""
        import pyarrow as pa

        with failures.explained(tempfile.gettempdir()), tempfile.TemporaryFile() as spool:
            path = f"/dev/fd/{spool.fileno()}"
            with pa.OSFile(path, "wb") as sink:
                yield sink
            # By default s3fs holds up to 500 MB of an upload in memory.
            part_bytes = max(_S3_PART_BYTES, os.fstat(spool.fileno()).st_size // _S3_MOST_PARTS + 1)

            def upload() -> None:
                spool.seek(0)  # on macOS, opening that path shares this position
                self.fs.put_file(path, self.path, **({"chunksize": part_bytes} if self._is_s3 else {}))

            self._make_parent(self.path)
            self._call(upload)

    def _make_parent(self, path: str) -> None:
        if not self.fs.async_impl:  # object stores have no folders, and would try to make the bucket
            self._call(self.fs.makedirs, path.rpartition("/")[0], exist_ok=True)

    def create(self, data: bytes) -> bool:
        def write() -> bool:
            with suppress(FileExistsError), failures.unless_status(409, 412):  # another write came first
                with failures.unless_status(501):
                    self.fs.pipe_file(self.path, data, mode="create")
                    return True
                if not self.fs.exists(self.path):  # the best that a store without conditional writes allows
                    self.fs.pipe_file(self.path, data)
                    return True
            return False

        self._make_parent(self.path)
        return self._call(write)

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
            if glob.has_magic(self.path):  # `rm` would take it for a pattern, and delete what that matches
                for path, _ in list(self.files()):
                    self._call(self.fs.rm_file, f"{self.path}/{path}")
            else:
                self._call(self.fs.rm, self.path, recursive=True)

    def remove_if_empty(self) -> bool:
        return False  # folders exist only through their files
