"""One path or URL with its credentials, and what can be done there."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, BinaryIO, TypeAlias, cast

from hats_core.errors import ArgumentError, CatalogError, NotFoundError, printable
from hats_core.storage import routing
from hats_core.storage.cache import Cache, CachedSource
from hats_core.storage.failures import check_size
from hats_core.storage.info import FileInfo, Part
from hats_core.storage.local import LocalBackend, LocalFile
from hats_core.storage.open_file import OpenFile
from hats_core.storage.ranged import RangeSource, RemoteFile
from hats_core.storage.routing import NETWORK, WEB, StorageOptions, protocol_of, store_of
from hats_core.storage.session import Session

if TYPE_CHECKING:
    import pyarrow as pa
    from upath import UPath

    from hats_core.storage.remote import RemoteBackend
    from hats_core.storage.web.backend import WebBackend

PathLike: TypeAlias = "str | os.PathLike[str] | Location"

MOST_WHOLE_BYTES = 1 << 30
# The parts of a query that sign it, and so change with each signing: AWS's, Google's, Azure's, plain tokens.
_SIGNING = re.compile(r"(?i)(x-amz-.*|x-goog-.*|awsaccesskeyid|expires|signature|sig|s[et]|(access_)?token)=")


@dataclass(frozen=True)
class Location:
    """A file or folder. It pickles, so tasks carry it; `str` and `repr` leave out any secret."""

    url: str
    options: StorageOptions = field(default_factory=dict, compare=False)
    held: FileInfo | None = field(default=None, compare=False)  #: the only version that may be read
    cache: Cache | None = field(default=None, compare=False)  #: it passes to the locations made from this
    session: Session | None = field(default=None, compare=False)  #: and so does this
    is_fresh: bool = field(default=False, compare=False)  #: whether it is read past every cache

    @classmethod
    def of(cls, path: PathLike, storage_options: StorageOptions | None = None) -> Location:
        """From a path, a URL or a `UPath`. The options are fsspec's, or map stores to those."""
        if isinstance(path, Location):
            return path
        if not isinstance(path, str | os.PathLike) and not hasattr(path, "storage_options"):
            raise ArgumentError(f"Expected a path or a URL, but got {path!r}.")
        url = os.fspath(path) if isinstance(path, os.PathLike) else str(path)
        if not url:
            raise ArgumentError("Expected a path or a URL, but got an empty text.")
        if re.match(r"(\w+(://[^:]*)?::)+\w+://", url):
            raise ArgumentError("Chained URLs, with `::`, are not supported. Give the last URL alone.")
        if protocol_of(url) == "file":
            return cls(os.path.abspath(os.path.expanduser(url.removeprefix("file://"))).replace(os.sep, "/"))
        given = routing.options_for(url, storage_options or {})
        is_signed = protocol_of(url) in WEB and "?" in url  # a signature may end in a slash
        options = {**getattr(path, "storage_options", {}), **given}
        return cls(url if is_signed else url.rstrip("/"), options, session=Session())

    @property
    def protocol(self) -> str:
        return "file" if self.url.startswith("/") else protocol_of(self.url)

    @property
    def is_local(self) -> bool:
        return self.protocol == "file"

    @property
    def is_web(self) -> bool:
        """Whether this is on an HTTP server, which can be neither listed nor written."""
        return self.protocol in WEB

    def _path_and_query(self) -> tuple[str, str]:
        path, mark, query = self.url.partition("?") if self.is_web else (self.url, "", "")
        return path.rstrip("/"), mark + query

    def _at(self, url: str) -> Location:
        return Location(url, self.options, None, self.cache, self.session, self.is_fresh)

    def held_to(self, info: FileInfo) -> Location:
        """This file, whose every read raises `FileChangedError` unless it is of this size and version."""
        return replace(self, held=info)

    def cached_in(self, cache: Cache | None) -> Location:
        """This place, whose remote files are read through a cache."""
        return replace(self, cache=cache)

    def past_caches(self) -> Location:
        """This place, whose files come from their server itself: not from our cache, nor one on the way."""
        return replace(self, is_fresh=True) if self.is_web else self

    def connect_ahead(self, awaited: Iterable[Future[bytes]]) -> None:
        """If a web server is slow to give any of these replies, open connections for the next rounds.

        A new connection costs two round trips more than a kept one. Each asks for this file's headers.
        """
        if self.is_web:
            cast("WebBackend", self._remote_backend).connect_ahead(awaited)

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def parent(self) -> Location:
        """The folder that holds this. A host or a bucket is its own parent, as `/` is."""
        path, query = self._path_and_query()
        if not self.is_local and "/" not in path.partition("://")[2]:
            return self
        return self._at((path.rpartition("/")[0] or "/") + query)

    def __truediv__(self, relative: str) -> Location:
        path, query = self._path_and_query()
        return self._at(f"{path}/{relative.strip('/')}{query}")

    def __str__(self) -> str:
        return self.url if self.is_local else re.sub(r"://[^/]*@", "://", self._path_and_query()[0], count=1)

    @property
    def identity(self) -> str:
        """Tells files apart, as `str` cannot where a query chooses the file. It is for digests only."""
        choosing = [part for part in self._path_and_query()[1][1:].split("&") if not _SIGNING.match(part)]
        return "?".join(filter(None, [str(self), "&".join(choosing)]))

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    def to_upath(self) -> UPath:
        """For a user's code, with the credentials."""
        from upath import UPath

        is_escaped = self.is_web and "%" in self.url and " " not in self.url  # as a signature is
        return UPath(self.url, **{**({"encoded": True} if is_escaped else {}), **self.options})

    def relative_to(self, folder: Location) -> str | None:
        """This path from `folder`, or None when it is not inside."""
        prefix = str(folder).rstrip("/") + "/"
        return str(self).removeprefix(prefix) if str(self).startswith(prefix) else None

    def resolve(self, reference: str) -> Location:
        """Follow a path that a file in this folder holds, trusting it with as little as possible.

        A remote file cannot name a local one, and credentials stay with their own host or bucket.
        """
        protocol, shown = protocol_of(reference), printable(reference)
        if "::" not in reference and "://" not in reference and not reference.startswith("/"):
            target = self
            for part in reference.split("/"):
                if part == ".." and not self.is_local and target.parent == target:
                    raise CatalogError(f"{self} refers to {shown}, which leads out of its store.")
                target = target.parent if part == ".." else target if part in ("", ".") else target / part
            return target
        allowed = (*NETWORK, self.protocol) if self.is_local else NETWORK
        if "::" in reference or protocol not in allowed:
            raise CatalogError(
                f"{self} refers to {shown}, which it may not: only relative paths and "
                f"{', '.join(NETWORK)} URLs are followed from there. "
                "Open that path yourself if you trust it."
            )
        options: StorageOptions = {}
        if self.is_local or store_of(reference) == store_of(self.url):
            options = self.options
        elif protocol == "s3" and (self.protocol != "s3" or self.options):  # or the environment's are used
            options = routing.for_strangers(self.options if self.protocol == "s3" else {})
        return Location.of(reference, options).cached_in(self.cache)

    @property
    def _backend(self) -> LocalBackend | RemoteBackend | WebBackend:
        return LocalBackend(self.url) if self.is_local else self._remote_backend

    @property
    def _remote_backend(self) -> RemoteBackend | WebBackend:
        if self.is_web:
            from hats_core.storage.web.backend import WebBackend

            return WebBackend(self.url, self.options, str(self), self.session or Session(), self.is_fresh)
        if self.protocol in ("s3", "s3a"):
            from hats_core.storage.s3 import S3Backend

            return S3Backend(self.protocol, self.url, self.options, str(self), self.session or Session())
        from hats_core.storage.remote import RemoteBackend

        return RemoteBackend(self.protocol, self.url, self.options, str(self))

    @property
    def _source(self) -> RangeSource:
        if self.cache is None or self.is_fresh:
            return self._remote_backend
        key = repr((self.identity, routing.endpoint_of(self.options), self.options.get("params")))
        return CachedSource(self._remote_backend, self.cache, key)

    def info(self) -> FileInfo:
        """The size and version of this file; `NotFoundError` if there is none."""
        return self._backend.info()

    def exists(self) -> bool:
        try:
            self._backend.require_exists()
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
        return [self._at(url) for url in sorted(self._backend.glob())]

    def read_bytes(self, start: int = 0, end: int | None = None, *, most: int = MOST_WHOLE_BYTES) -> bytes:
        """Bytes `start` to `end` of the file; or all of it, with `LimitError` if that is over `most`."""
        if end is None and self.held is not None:
            check_size(end := self.held.size, most, str(self))
        if end is None:
            data = (
                LocalBackend(self.url).read_whole(most)
                if self.is_local
                else self._source.fetch_whole(most).data
            )
            return data[start:]
        if self.held is None and self.cache is None:
            return self._backend.read_range(start, end) if end > start else b""
        with self.open_file() as file:
            return file.read(start, end)

    def open_file(self, *, size: int | None = None) -> OpenFile:
        """Open this file, held to one version. That takes no request.

        If `size` is given, a file of another size raises `FileChangedError`.
        """
        held = self.held or (None if size is None else FileInfo(size, ""))
        return LocalFile(self.url, held) if self.is_local else RemoteFile(self._source, held)

    def open_with_tail(self, tail: Part) -> OpenFile:
        """Open a remote file, held to the version whose last bytes are at hand."""
        return RemoteFile(self._source, tail.info, tail)

    def open(self, *, size: int | None = None, mapped: bool = False) -> pa.NativeFile:
        """A seekable Arrow file of one version. Remotely each read is a request; `size` saves another."""
        if mapped and self.is_local:
            return LocalBackend(self.url).map()
        file = self.open_file(size=size)
        if mapped:  # for an Arrow IPC file, whose footer would otherwise take several small reads
            file.read_tail()
        return file.as_arrow()

    def stream(self, *, size: int | None = None) -> BinaryIO:
        """A buffered Python file of one version, for libraries that make many small reads."""
        return self.open_file(size=size).as_stream()

    def writer(self) -> AbstractContextManager[pa.NativeFile]:
        """A file to write, which appears whole when the block ends, or not at all."""
        return self._backend.writer()

    def write_bytes(self, data: bytes) -> None:
        with self.writer() as sink:
            sink.write(data)

    def create(self, data: bytes) -> bool:
        """Write this file only if there is none, and say whether that happened."""
        return self.write_if(data, None)

    def write_if(self, data: bytes, expected: bytes | None) -> bool:
        """Write this small file only if it holds `expected`, or is absent for None. Say whether it did.

        Of several writers that expect the same contents, one succeeds. Make `data` unique to the writer:
        when a store's reply is lost, the file's contents tell whether the write took effect.
        """
        return self._backend.write_if(data, expected)

    def remove_if(self, expected: bytes) -> bool:
        """Delete this small file only if it holds `expected`, and say whether that happened."""
        return self._backend.remove_if(expected)

    def link_to(self, target: Location) -> None:
        """Replace `target`, in the same store, with a hard link to this file, or else with a copy of it."""
        self._backend.link_to(target.url)

    def move_to(self, target: Location) -> None:
        """Replace `target`, in the same store, with this file. On an object store that is a copy."""
        self._backend.move_to(target.url)

    def begin_sync(self) -> None:
        """Have a disk begin to store this file, so that a later `sync` finds less to wait for."""
        if self.is_local:
            LocalBackend(self.url).begin_sync()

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

    def abort_uploads(self, spare: Callable[[str], bool] = lambda path: False) -> None:
        """Free the parts that killed uploads left below this folder, but for the paths to `spare`."""
        self._backend.abort_uploads(spare)


def route_options(options: StorageOptions | None, paths: Iterable[PathLike | None]) -> StorageOptions:
    """Tie options that name no store to the first remote one among `paths`, so no other sees them."""
    return routing.routed(options, (Location.of(path).url for path in paths if path)) if options else {}
