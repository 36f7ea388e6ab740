"""Read files from an HTTP server, which can be neither listed nor written.

fsspec supplies the session, so its options hold. The requests are our own, since fsspec's hide the
status, take a reply of any length, and carry a caller's headers to wherever a redirect leads.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, NoReturn, TypeVar

import aiohttp
from fsspec.asyn import get_loop, sync
from fsspec.implementations.http import HTTPFileSystem
from yarl import URL

from hats_core.errors import ArgumentError, StorageError
from hats_core.storage import failures
from hats_core.storage.info import FileInfo
from hats_core.storage.ranged import RangedBackend

T = TypeVar("T")

_MOST_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_HARMLESS = ("proxy", "proxy_auth", "ssl", "timeout", "trust_env")  # what another host's requests keep


def _client(options: Mapping[str, Any]) -> HTTPFileSystem:
    # aiohttp's own limit is on a whole request, which a large read may rightly pass.
    seconds = failures.STALL_SECONDS
    timeout = aiohttp.ClientTimeout(total=None, sock_connect=seconds, sock_read=seconds)
    client_kwargs = {"timeout": timeout, **options.get("client_kwargs", {})}
    return HTTPFileSystem(**{**options, "client_kwargs": client_kwargs})


def _harmless(options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _harmless(value) if key == "client_kwargs" else value
        for key, value in options.items()
        if key in (*_HARMLESS, "client_kwargs")
    }


def _is_same_site(first: URL, target: URL) -> bool:
    upgraded = (first.port, target.scheme, target.port) == (80, "https", 443)
    return first.host == target.host and (upgraded or first.origin() == target.origin())


class WebBackend(RangedBackend):
    def __init__(self, url: str, options: Mapping[str, Any], name: str) -> None:
        self._url, self._options, self.name = url, options, name

    def _call(self, request: Callable[..., Awaitable[T]], *args: Any) -> T:
        return failures.retried(lambda: sync(get_loop(), request, *args), self.name)

    @asynccontextmanager
    async def _reply(self, method: str, **headers: str) -> AsyncIterator[aiohttp.ClientResponse]:
        client = _client(self._options)
        url = first = client.encode_url(self._url)
        for _ in range(_MOST_REDIRECTS):
            sent = {**client.kwargs.get("headers", {}), "Accept-Encoding": "identity", **headers}
            options = {**client.kwargs, "headers": sent, "allow_redirects": False}
            async with (await client.set_session()).request(method, url, **options) as reply:
                if reply.status not in _REDIRECTS or "Location" not in reply.headers:
                    yield reply
                    return
                url = url.join(URL(reply.headers["Location"]))
            if url.scheme not in ("http", "https"):
                raise StorageError(f"{self.name} redirects to something that is no HTTP URL.")
            if _is_same_site(first, url):
                url = url.with_user(first.user).with_password(first.password) if first.user else url
            else:
                client = _client(_harmless(self._options))
        raise StorageError(f"{self.name} redirects more than {_MOST_REDIRECTS} times. Check the URL.")

    def info(self) -> FileInfo:
        return self._call(self._info)

    async def _info(self) -> FileInfo:
        async with self._reply("HEAD") as reply:
            # A signed URL is good for GET alone, and some servers have no HEAD or give it no length.
            if reply.status not in (400, 403, 405, 501):
                reply.raise_for_status()
                if reply.content_length:
                    return _described(reply, reply.content_length)
        async with self._reply("GET", Range="bytes=0-0") as reply:
            if reply.status == 416:
                return _described(reply, 0)
            reply.raise_for_status()
            total = reply.headers.get("Content-Range", "").rpartition("/")[2]
            size = (
                (int(total) if total.isdecimal() else None) if reply.status == 206 else reply.content_length
            )
            if size is None:
                raise StorageError(
                    f"The server does not give the size of {self.name}. Download the file first."
                )
            return _described(reply, size)

    def read_whole(self, most: int) -> bytes:
        return self._call(self._read_whole, most)

    async def _read_whole(self, most: int) -> bytes:
        async with self._reply("GET") as reply:
            reply.raise_for_status()
            failures.check_size(reply.content_length or 0, most, self.name)
            data = await _body(reply, 0, most + 1)
        failures.check_size(len(data), most, self.name)
        return data

    def read_range(self, start: int, end: int) -> bytes:
        return self._call(self._read_range, start, end)

    async def _read_range(self, start: int, end: int) -> bytes:
        async with self._reply("GET", Range=f"bytes={start}-{end - 1}") as reply:
            if reply.status == 416:  # it begins past the end
                return b""
            reply.raise_for_status()
            if reply.status != 206:  # a server that ignores Range sends it all
                return await _body(reply, start, end)
            if not reply.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
                raise StorageError(f"The server sent another part of {self.name} than was asked for.")
            return await _body(reply, 0, end - start)

    def files(self) -> NoReturn:
        raise StorageError(f"{self.name} is on an HTTP server, which cannot be listed. Name the files.")

    def writer(self, *ignored: object) -> NoReturn:
        raise ArgumentError(f"{self.name} is on an HTTP server, which cannot be written. Use a disk or S3.")

    children = glob = files
    create = move_to = sync = remove = remove_tree = writer

    def remove_if_empty(self) -> bool:
        return False


def _described(reply: aiohttp.ClientResponse, size: int) -> FileInfo:
    return FileInfo(size, reply.headers.get("ETag") or reply.headers.get("Last-Modified", ""))


async def _body(reply: aiohttp.ClientResponse, start: int, end: int) -> bytes:
    """Some bytes of a reply. No more is held, however much the server has to say."""
    parts, position = [], 0
    while position < end and (part := await reply.content.readany()):
        parts.append(part[max(start - position, 0) : end - position])
        position += len(part)
    return b"".join(parts)
