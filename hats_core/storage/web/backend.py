"""Read one file from an HTTP server, whatever that server lacks. `Location` documents the operations."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, TypeVar

from hats_core.errors import ArgumentError, FileChangedError, StorageError
from hats_core.storage import failures
from hats_core.storage.info import FileInfo, Part, clip_span, require_version
from hats_core.storage.session import Session
from hats_core.storage.traffic import call_store, start_request
from hats_core.storage.web.downloads import Download, file_steps, is_encoded
from hats_core.storage.web.options import WebOptions
from hats_core.storage.web.reply import STEP_BYTES, Reply
from hats_core.storage.web.resource import WebResource

T = TypeVar("T")

FAR_SECONDS = 0.03  # a server that takes longer over its first reply is worth opening connections to ahead
CONNECTIONS_AHEAD = 21
_NO_RANGES = (400, 405, 406, 416, 501)
_NO_HEAD = (400, 403, 405, 501)  # 403, since a signed URL is good for GET alone
_NO_QUERY = (400, 403, 404)
_CONTENT_RANGE = re.compile(r"bytes (?:(\d+)-(\d+)|\*)/(\d+|\*)")
_REVALIDATE = {"Cache-Control": "no-cache", "Pragma": "no-cache"}
# How often a range is asked for while other versions answer: at first, and once that has proved to help.
_TRIES_FOR_VERSION, _TRIES_AMONG_SERVERS = 12, 200


class _OtherVersionError(FileChangedError):
    """A reply is of the size that the reader holds, but of another version."""

    def __init__(self, version: str) -> None:
        self.version = version


class WebBackend:
    """With `is_fresh`, no cache on the way may answer for the server."""

    def __init__(
        self, url: str, options: Mapping[str, Any], name: str, session: Session, is_fresh: bool
    ) -> None:
        self.name, self._resource = name, WebResource(url, WebOptions(options, name, session.routes), name)
        self._session, self._is_fresh = session, is_fresh
        # Many caches pay no heed to a request's headers, but take a new query for a new file.
        self._query = f"fresh={os.urandom(8).hex()}" if is_fresh and not self._resource.has_query else ""
        self._download: Download | None = None
        self._downloading = threading.Lock()
        self._is_own_coding: bool | None = None

    def _call(self, request: Callable[..., T], *args: Any) -> T:
        return call_store(partial(request, *args), self.name)

    @contextmanager
    def _request(self, method: str, headers: Mapping[str, str] | None = None) -> Iterator[Reply]:
        headers = {**(_REVALIDATE if self._is_fresh else {}), **(headers or {})}
        if self._query:
            with self._resource.request(method, headers, self._query) as reply:
                if reply.status not in _NO_QUERY:
                    yield reply
                    return
        with self._resource.request(method, headers) as reply:
            yield reply

    def connect_ahead(self, awaited: Iterable[Future[bytes]]) -> None:
        def ask() -> None:
            with suppress(OSError), self._request("HEAD"):
                pass

        if not wait(awaited, FAR_SECONDS, FIRST_COMPLETED).done:
            for _ in range(CONNECTIONS_AHEAD - self._resource.count_connections()):
                start_request(ask)

    def info(self) -> FileInfo:
        return self._call(self._head) or self.fetch(0, 1, None).info

    def _head(self) -> FileInfo | None:
        with self._request("HEAD") as reply:
            if reply.status in _NO_HEAD:
                return None
            reply.require_success()
            may_be_made_now = reply.version and not reply.is_named and not reply.offers_ranges
            if not reply.length or reply.coding or may_be_made_now:
                return None
            return FileInfo(reply.length, reply.version)

    def require_exists(self) -> None:
        """As `info`, without fetching a whole file to learn its size."""

        def ask() -> None:
            for method, headers in (("HEAD", {}), ("GET", {"Range": "bytes=0-0"}), ("GET", {})):
                with self._request(method, headers) as reply:
                    if reply.status not in (_NO_HEAD if method == "HEAD" else _NO_RANGES if headers else ()):
                        return reply.require_success()
            return None

        self._call(ask)

    def fetch_whole(self, most: int) -> Part:
        """Files that are read whole are small and describe the others, so a cache must revalidate them."""
        return self._call(self._fetch_whole, most)

    def _fetch_whole(self, most: int) -> Part:
        data = bytearray()
        with self._request("GET", _REVALIDATE) as reply:
            self._require_whole(reply)
            failures.check_size(reply.length or 0, most, self.name)
            for step in file_steps(reply, self.name):
                data += step
                failures.check_size(len(data), most, self.name)
        return Part(FileInfo(len(data), reply.version), 0, bytes(data), reply.is_cacheable)

    def _require_whole(self, reply: Reply) -> None:
        reply.require_success()
        if reply.status not in (200, 203):
            raise StorageError(f"The server answered HTTP {reply.status} for {self.name}, not with the file.")

    def read_range(self, start: int, end: int) -> bytes:
        """One range on its own. A server that ignores ranges is heard no further than its end."""
        return self.fetch(start, end, None, is_only_read=True).data

    def fetch(self, start: int, end: int | None, held: FileInfo | None, is_only_read: bool = False) -> Part:
        part = self._fetch_held(start, end, held, is_only_read)
        first, last = clip_span(start, end, part.info.size)
        pieces = [part.data] if part.start == first else []
        position = first + sum(map(len, pieces))
        while position < last:  # a server may send less than was asked for
            more = self._fetch_held(position, last, part.info, False)
            require_version(part.info, more.info, self.name)
            if not more.data:
                raise self._wrong_part()
            pieces.append(more.data)
            position += len(more.data)
        return replace(part, start=first, data=b"".join(pieces))

    def _fetch_held(self, start: int, end: int | None, held: FileInfo | None, is_only_read: bool) -> Part:
        """Servers behind one name may each give equal bytes a version of their own.

        So another version is no change until the one that is held fails to come back.
        """
        session, others = self._session, list[str]()
        while len(others) < (_TRIES_AMONG_SERVERS if session.has_several_servers else _TRIES_FOR_VERSION):
            try:
                part = self._call(self._fetch_some, start, end, held, is_only_read)
            except _OtherVersionError as error:
                others.append(error.version)
                if len(set(others)) == len(others) == _TRIES_FOR_VERSION - 1:
                    session.has_no_versions = True
            else:
                if others:
                    session.has_several_servers = True
                if session.has_no_versions:
                    return Part(FileInfo(part.info.size, ""), part.start, part.data)
                return part
        raise FileChangedError(f"{self.name} changed while it was being read. Try again.")

    def _fetch_some(self, start: int, end: int | None, held: FileInfo | None, is_only_read: bool) -> Part:
        """The start of a range, or at least the file's size."""
        kept = None if self._is_fresh else self._session.find_download(self._resource.url)
        if not self._download and kept and kept.serves(held):
            self._download = kept
        if self._download:
            return self._download.read(start, end, held)
        wanted = f"bytes={start}" if end is None else f"bytes={start}-{end - 1}"
        with self._request("GET", {"Range": wanted}) as reply:
            if reply.status == 206:
                self._session.has_ranges = True
                part = self._read_partial(reply, start, end, held)
            elif reply.status in _NO_RANGES:
                part = self._read_refusal(reply, start, held)
            else:
                self._require_whole(reply)
                if end is not None and is_only_read and not reply.coding:
                    reply.skip(start)
                    data = reply.read(end - start)
                    return Part(FileInfo(start + len(data), ""), start, data)
                if end is None and self._lacks_only_tails(reply):
                    return Part(FileInfo(reply.length or 0, reply.version), 0, b"", reply.is_cacheable)
                if reply.is_named and reply.length is not None:
                    self._require_held(reply, reply.length, held)
                return self._keep(reply).read(start, end, held)
        if part is None and reply.status == 416 and start > 0:  # perhaps past the end of a compressed body
            first = self._fetch_some(0, 1, held, False).info
            if not self._download and first.size <= start:
                return Part(first, first.size, b"")
        if part is None and end is None and reply.status in _NO_RANGES and (info := self._head()):
            return Part(info, 0, b"")
        if part is None or (reply.coding and not self._sends_file_as_it_is()):
            return self._download_whole().read(start, end, held)
        return part

    def _require_held(self, reply: Reply, size: int, held: FileInfo | None) -> None:
        is_comparable = not (reply.coding or self._session.has_no_versions)
        if (
            is_comparable
            and held
            and held.size == size
            and not held.agrees_with(FileInfo(size, reply.version))
        ):
            reply.keeps_connection = False  # which would lead to the same server again
            raise _OtherVersionError(reply.version)

    def _read_partial(self, reply: Reply, start: int, end: int | None, held: FileInfo | None) -> Part | None:
        """None if the reply does not tell the size of the file."""
        match = _CONTENT_RANGE.fullmatch(reply.headers.get("content-range", ""))
        if not match or not match[1]:
            raise self._wrong_part()
        if match[3] == "*" and held is None:
            return None
        info = FileInfo(held.size if held and match[3] == "*" else int(match[3]), reply.version)
        self._require_held(reply, info.size, held)
        sent_start, sent_end = int(match[1]), int(match[2]) + 1
        start, end = clip_span(start, end, info.size)
        if not sent_start <= start < sent_end:
            raise self._wrong_part()
        reply.skip(start - sent_start)
        data = reply.read(nbytes := min(end, sent_end) - start)
        if len(data) < nbytes:
            raise ConnectionAbortedError
        return Part(info, start, data, reply.is_cacheable)

    @staticmethod
    def _read_refusal(reply: Reply, start: int, held: FileInfo | None) -> Part | None:
        """An empty part if the range is sure to begin past the end."""
        match = _CONTENT_RANGE.fullmatch(reply.headers.get("content-range", ""))
        if reply.status != 416 or not match or match[3] == "*":
            return None
        size = int(match[3])
        is_past = size == 0 or (held is not None and held.size == size <= start)
        return Part(FileInfo(size, reply.version), size, b"") if is_past else None

    @staticmethod
    def _lacks_only_tails(reply: Reply) -> bool:
        """Some servers, such as Azure's, take ranges but none that is counted from the end."""
        return reply.offers_ranges and not reply.coding and (reply.length or 0) > STEP_BYTES

    def _sends_file_as_it_is(self) -> bool:
        """Whether the `Content-Encoding` only describes the file, so that its ranges are the file's."""
        with self._downloading:
            if self._is_own_coding is None and not self._download:
                with self._request("GET") as reply:
                    self._require_whole(reply)
                    self._is_own_coding = bool(reply.coding) and not is_encoded(reply, self.name)
                    if not self._is_own_coding:
                        self._store(reply)
        return bool(self._is_own_coding)

    def _download_whole(self) -> Download:
        with self._downloading:
            if self._download:
                return self._download
            with self._request("GET") as reply:
                self._require_whole(reply)
                return self._store(reply)

    def _keep(self, reply: Reply) -> Download:
        with self._downloading:
            return self._download or self._store(reply)

    def _store(self, reply: Reply) -> Download:
        self._download = Download(reply, self.name)
        self._session.keep_download(self._resource.url, self._download)
        return self._download

    def _wrong_part(self) -> StorageError:
        return StorageError(f"The server sent another part of {self.name} than was asked for.")

    def files(self) -> NoReturn:
        raise StorageError(f"{self.name} is on an HTTP server, which cannot be listed. Name the files.")

    def writer(self, *ignored: object) -> NoReturn:
        raise ArgumentError(f"{self.name} is on an HTTP server, which cannot be written. Use a disk or S3.")

    children = glob = files
    write_if = remove_if = link_to = move_to = sync = remove = remove_tree = abort_uploads = writer

    def remove_if_empty(self) -> bool:
        return False
