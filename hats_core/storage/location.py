"""One path or URL with its credentials, and what can be done there."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias
from urllib.parse import urlsplit

from hats_core.errors import ArgumentError, CatalogError, NotFoundError
from hats_core.storage.backends import Backend, FileInfo, LocalBackend, RemoteBackend

if TYPE_CHECKING:
    import pyarrow as pa

PathLike: TypeAlias = "str | os.PathLike[str] | Location"
StorageOptions: TypeAlias = Mapping[str, Any]

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
_WEB = ("http", "https")
# What a catalog may refer to. Other fsspec protocols can reach local files or run programs.
_NETWORK = (*_WEB, "s3", "gs", "gcs", "abfs", "az")


def _protocol(url: str) -> str:
    return match[1].lower() if (match := _SCHEME.match(url)) else "file"


@dataclass(frozen=True)
class Location:
    """A file or folder. It pickles, so tasks carry it; `str` and `repr` leave out any secret."""

    url: str
    options: StorageOptions = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, path: PathLike, storage_options: StorageOptions | None = None) -> Location:
        """From a path, a URL or a `UPath`. The options are fsspec's, or a mapping from protocol to them."""
        if isinstance(path, Location):
            return path
        if not isinstance(path, str | os.PathLike) and not hasattr(path, "storage_options"):
            raise ArgumentError(f"Expected a path or a URL, but got {path!r}.")
        url = os.fspath(path) if isinstance(path, os.PathLike) else str(path)
        if not url:
            raise ArgumentError("Expected a path or a URL, but got an empty text.")
        protocol = _protocol(url)
        if protocol == "file":
            return cls(os.path.abspath(os.path.expanduser(url.removeprefix("file://"))))
        given = storage_options or {}
        if _is_routed(given):
            given = given.get(protocol, {})
        return cls(url.rstrip("/"), {**getattr(path, "storage_options", {}), **given})

    @property
    def protocol(self) -> str:
        return _protocol(self.url)

    @property
    def is_local(self) -> bool:
        return self.protocol == "file"

    @property
    def is_web(self) -> bool:
        """Whether this is on an HTTP server, which can be neither listed nor written."""
        return self.protocol in _WEB

    def _path_and_query(self) -> tuple[str, str]:
        path, mark, query = self.url.partition("?") if self.is_web else (self.url, "", "")
        return path.rstrip("/"), mark + query

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def parent(self) -> Location:
        path, query = self._path_and_query()
        return replace(self, url=(path.rpartition("/")[0] or "/") + query)

    def __truediv__(self, relative: str) -> Location:
        path, query = self._path_and_query()
        return replace(self, url=f"{path}/{relative.strip('/')}{query}")

    def __str__(self) -> str:
        return self.url if self.is_local else re.sub(r"://[^/]*@", "://", self._path_and_query()[0], count=1)

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    def relative_to(self, folder: Location) -> str | None:
        """This path from `folder`, or None when it is not inside."""
        prefix = str(folder).rstrip("/") + "/"
        return str(self).removeprefix(prefix) if str(self).startswith(prefix) else None

    def resolve(self, reference: str) -> Location:
        """Follow a path that a file in this folder holds, trusting it with as little as possible.

        A remote file cannot name a local one, and credentials stay with their own host or bucket.
        """
        protocol = _protocol(reference)
        if "::" not in reference and "://" not in reference and not reference.startswith("/"):
            target = self
            for part in reference.split("/"):
                if part == ".." and not self.is_local and not urlsplit(target.url).path.strip("/"):
                    raise CatalogError(f"{self} refers to {reference}, which leads out of its store.")
                target = target.parent if part == ".." else target if part in ("", ".") else target / part
            return target
        allowed = (*_NETWORK, self.protocol) if self.is_local else _NETWORK
        if "::" in reference or protocol not in allowed:
            raise CatalogError(
                f"{self} refers to {reference}, which it may not: only relative paths and "
                f"{', '.join(_NETWORK)} URLs are followed from there. "
                "Open that path yourself if you trust it."
            )
        same_store = not self.is_local and urlsplit(reference)[:2] == urlsplit(self.url)[:2]
        return Location.of(reference, self.options if same_store else None)

    @property
    def _backend(self) -> Backend:
        return LocalBackend(self.url) if self.is_local else RemoteBackend(self.url, self.options, str(self))

    def info(self) -> FileInfo:
        """The size and version of this file; `NotFoundError` if there is none."""
        return self._backend.info()

    def exists(self) -> bool:
        try:
            self.info()
        except NotFoundError:
            return False
        return True

    def files(self) -> dict[str, FileInfo]:
        """Every file below this folder, sorted by its relative path. A missing folder has none."""
        return dict(sorted(self._backend.files()))

    def children(self) -> list[str]:
        """The sorted names of the files and folders directly in this folder."""
        return sorted(self._backend.children())

    def glob(self) -> list[Location]:
        """What this location matches, taken as a pattern, sorted."""
        return [replace(self, url=url) for url in sorted(self._backend.glob())]

    def read_bytes(self, start: int | None = None, end: int | None = None) -> bytes:
        """The whole file, or bytes `start` to `end` of it, in one request."""
        return self._backend.read_bytes(start, end)

    def open(self, *, size: int | None = None, mapped: bool = False) -> pa.NativeFile:
        """A seekable Arrow file. Remotely each read is one ranged request; giving `size` saves another."""
        return self._backend.open(size, mapped)

    def writer(self) -> AbstractContextManager[pa.NativeFile]:
        """A file to write, which appears whole when the block ends, or not at all."""
        return self._backend.writer()

    def write_bytes(self, data: bytes) -> None:
        with self.writer() as sink:
            sink.write(data)

    def create(self, data: bytes) -> bool:
        """Write this file only if there is none, and say whether that happened."""
        return self._backend.create(data)

    def move_to(self, target: Location) -> None:
        """Replace `target`, in the same store, with this file. On an object store that is a copy."""
        self._backend.move_to(target.url)

    def sync(self) -> None:
        """Wait until this file would survive a loss of power."""
        self._backend.sync()

    def remove(self) -> None:
        """Delete this file, if it exists."""
        self._backend.remove()

    def remove_tree(self) -> None:
        """Delete this folder and all in it, if it exists."""
        self._backend.remove_tree()

    def remove_if_empty(self) -> bool:
        """Delete this folder if nothing is in it, and say whether that happened."""
        return self._backend.remove_if_empty()

    def stream(self, *, size: int | None = None) -> BinaryIO:
        """A buffered Python file, for libraries that make many small reads."""
        return self._backend.stream(size)


def _is_routed(options: StorageOptions) -> bool:
    return bool(options) and all(key in _NETWORK for key in options)


def route_options(options: StorageOptions | None, paths: Iterable[PathLike | None]) -> StorageOptions:
    """Tie options that name no protocol to the first remote one among `paths`, so no other sees them."""
    if not options or _is_routed(options):
        return options or {}
    protocols: Iterator[str] = (Location.of(path).protocol for path in paths if path)
    remote = sorted((name for name in protocols if name != "file"), key=lambda name: name in _WEB)
    return {remote[0]: options} if remote and remote[0] in _NETWORK else options
