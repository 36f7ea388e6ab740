"""The HTTP client for storage options that configure aiohttp: `auth`, `proxy`, `ssl`, `get_client`..."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import aiohttp
from fsspec.asyn import sync
from fsspec.implementations.http import HTTPFileSystem

from hats_core.storage import failures
from hats_core.storage.web.reply import Reply


class SessionClient:
    """fsspec supplies the session, so that its options hold.

    The requests are our own, since fsspec's hide the status, take a reply of any length, and carry a
    caller's headers to wherever a redirect leads.
    """

    def __init__(self, options: Mapping[str, Any]) -> None:
        # aiohttp's own limit is on a whole request, which a large read may rightly pass.
        seconds = failures.STALL_SECONDS
        timeout = aiohttp.ClientTimeout(total=None, sock_connect=seconds, sock_read=seconds)
        client_kwargs = {"timeout": timeout, **options.get("client_kwargs", {})}
        self._fs = HTTPFileSystem(**{**options, "client_kwargs": client_kwargs, "encoded": True})

    @contextmanager
    def send(self, method: str, url: str, headers: Mapping[str, str]) -> Iterator[Reply]:
        fs = self._fs
        sent = {**fs.kwargs.get("headers", {}), **headers}
        options = {**fs.kwargs, "headers": sent, "allow_redirects": False, "auto_decompress": False}

        async def begin() -> aiohttp.ClientResponse:
            return await (await fs.set_session()).request(method, fs.encode_url(url), **options)

        response = sync(fs.loop, begin)
        try:
            yield Reply(
                response.status, response.headers.items(), partial(sync, fs.loop, response.content.read)
            )
        finally:
            fs.loop.call_soon_threadsafe(response.release)
