"""File operations on any fsspec file system. `Location` documents them."""

from __future__ import annotations

import glob
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING, Any, TypeVar

import fsspec

from hats_core.errors import ArgumentError, NotFoundError
from hats_core.storage import failures
from hats_core.storage.info import FileInfo, Part, clip_span, require_version
from hats_core.storage.traffic import call_store, count_fetched

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")

_FIRST_READ_BYTES = 16 << 20


def spool_path(spool: IO[bytes]) -> str:
    """A path that opens a file with no name at its start."""
    spool.seek(0)  # on macOS, opening that path shares this position
    return f"/dev/fd/{spool.fileno()}"


class RemoteBackend:
    """Every request is retried, and no listing is cached."""

    def __init__(self, protocol: str, url: str, options: Mapping[str, Any], name: str) -> None:
        self.name = name
        try:  # not `url_to_fs`, for which `::` in a file's name chains on another file system
            kind = fsspec.get_filesystem_class(protocol)
            self.fs = kind(**{"use_listings_cache": False, **kind._get_kwargs_from_urls(url), **options})
        except (ImportError, ValueError) as error:
            raise ArgumentError(f"{name} cannot be opened: {error}") from None
        self.path = self.fs._strip_protocol(url)

    def _call(self, call: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        return call_store(lambda: call(*args, **kwargs), self.name)

    @staticmethod
    def _file_info(entry: Mapping[str, Any]) -> FileInfo:
        marks = ("ETag", "etag", "LastModified", "mtime", "updated", "created")
        version = next((str(entry[mark]) for mark in marks if entry.get(mark)), "")
        return FileInfo(int(entry["size"] or 0), version, entry["type"] == "directory")

    def info(self) -> FileInfo:
        return self._file_info(self._call(self.fs.info, self.path))

    def require_exists(self) -> None:
        self.info()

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

    def read_range(self, start: int, end: int) -> bytes:
        def read() -> bytes:
            with failures.unless_status(416):  # it begins past the end
                return self.fs.cat_file(self.path, start=start, end=end)
            return b""

        count_fetched(len(data := self._call(read)))
        return data

    def fetch(self, start: int, end: int | None, held: FileInfo | None) -> Part:
        """fsspec does not say which version a read met, so the version is asked for before and after."""
        before = held if held and held.version else self.info()
        start, end = clip_span(start, end, before.size)
        data = self.read_range(start, end) if start < end else b""
        require_version(before, self.info(), self.name)
        return Part(before, start, data, bool(before.version))

    def fetch_whole(self, most: int) -> Part:
        """A large file's size is checked before the rest of it is fetched."""
        first = self.fetch(0, min(most + 1, _FIRST_READ_BYTES), None)
        failures.check_size(first.info.size, most, self.name)
        if len(first.data) == first.info.size:
            return first
        rest = self.fetch(len(first.data), first.info.size, first.info)
        require_version(first.info, rest.info, self.name)
        return Part(first.info, 0, first.data + rest.data, first.is_cacheable)

    @contextmanager
    def writer(self) -> Iterator[pa.NativeFile]:
        """Spool to a file with no name: a failed upload can start again, and a kill leaves nothing."""
        import pyarrow as pa

        with failures.explained(tempfile.gettempdir()), tempfile.TemporaryFile() as spool:
            with pa.OSFile(spool_path(spool), "wb") as sink:
                yield sink
            self._make_parent(self.path)
            self._call(self._upload, spool)

    def _upload(self, spool: IO[bytes]) -> None:
        self.fs.put_file(spool_path(spool), self.path)

    def abort_uploads(self, spare: Callable[[str], bool]) -> None:
        """fsspec has no word for them."""

    def _make_parent(self, path: str) -> None:
        if not self.fs.async_impl:  # object stores have no folders, and would try to make the bucket
            self._call(self.fs.makedirs, path.rpartition("/")[0], exist_ok=True)

    def _contents(self) -> Part | None:
        with suppress(NotFoundError):
            return self.fetch_whole(_FIRST_READ_BYTES)
        return None

    def _holds(self, data: bytes | None) -> bool:
        found = self._contents()
        return (found.data if found else None) == data

    def write_if(self, data: bytes, expected: bytes | None) -> bool:
        """fsspec can make only the creation of a file conditional. A replacement looks, then writes."""

        def write() -> bool:
            with suppress(FileExistsError), failures.unless_status(409, 412):  # another write came first
                self.fs.pipe_file(self.path, data, mode="create" if expected is None else "overwrite")
                return True
            return False

        self._make_parent(self.path)
        return (expected is None or self._holds(expected)) and self._call(write)

    def remove_if(self, expected: bytes) -> bool:
        if is_expected := self._holds(expected):
            self.remove()
        return is_expected

    def link_to(self, target: str) -> None:
        path = self.fs._strip_protocol(target)
        self._make_parent(path)
        self._call(self.fs.cp_file, self.path, path)

    def move_to(self, target: str) -> None:
        self.link_to(target)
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
