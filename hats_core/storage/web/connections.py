"""The usual HTTP client: the standard library's, over connections that are kept.

It costs nothing to import, where aiohttp takes longer than a small query, and it sends a URL as it is
written, where urllib3 changes the case of its escapes, which a signature may cover.
"""

from __future__ import annotations

import os
import select
import ssl
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, partial
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlencode, urlsplit

from hats_core._version import __version__
from hats_core.storage import failures
from hats_core.storage.traffic import REQUESTS_AT_ONCE
from hats_core.storage.web.reply import Reply

if TYPE_CHECKING:
    from http.cookiejar import CookieJar

FAR_SECONDS = 0.03  # a server that takes longer over its first reply is worth opening connections to ahead
_CONNECTIONS_AHEAD = 12
_IDLE_SECONDS = 50  # routers forget a silent connection without a word, and its next request would stall
_DRAINED_BYTES = 64 << 10  # the rest of a reply that is cheaper to read than a new connection
_HEADERS = {"User-Agent": f"hats-core/{__version__}", "Accept": "*/*"}


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    @classmethod
    def of(cls, url: str) -> Origin:
        parts = urlsplit(url)
        return cls(parts.scheme, parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80))


@cache
def _tls_context() -> ssl.SSLContext:
    return ssl.create_default_context()


def _has_hung_up(connection: HTTPConnection) -> bool:
    """An idle connection has something to read only when the server has closed it."""
    poll = select.poll()
    poll.register(connection.sock, select.POLLIN)
    return bool(poll.poll(0))


class _Pool:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[tuple[Origin, float, HTTPConnection]] = []
        self._met: set[Origin] = set()

    def connect(self, origin: Origin) -> HTTPConnection:
        if origin.scheme == "http":
            return HTTPConnection(origin.host, origin.port, failures.STALL_SECONDS)
        with self._lock:  # loading the certificates is slow, so only one thread does
            context = _tls_context()
        return HTTPSConnection(origin.host, origin.port, timeout=failures.STALL_SECONDS, context=context)

    def take(self, origin: Origin) -> HTTPConnection:
        with self._lock:
            for entry in [entry for entry in reversed(self._idle) if entry[0] == origin]:
                self._idle.remove(entry)
                _, since, connection = entry
                if time.monotonic() - since < _IDLE_SECONDS and not _has_hung_up(connection):
                    connection.sock.settimeout(failures.STALL_SECONDS)
                    return connection
                connection.close()
        return self.connect(origin)

    def give_back(self, origin: Origin, connection: HTTPConnection, response: HTTPResponse) -> None:
        """Keep a connection, if its reply can be finished cheaply."""
        is_short = response.status >= 300 if response.length is None else response.length <= _DRAINED_BYTES
        is_finished = False
        with suppress(OSError, HTTPException):
            if is_short and not response.will_close:
                response.read(_DRAINED_BYTES)
            is_finished = response.isclosed() and not response.will_close and not response.length
        response.close()
        if not is_finished:
            connection.close()
            return
        with self._lock:
            self._idle.append((origin, time.monotonic(), connection))
            if len(self._idle) > 2 * REQUESTS_AT_ONCE:
                self._idle.pop(0)[2].close()

    @contextmanager
    def connecting_ahead(self, origin: Origin) -> Iterator[None]:
        """While the first reply of a far server is awaited, open the connections that the next round needs.

        A new connection costs two round trips more than a kept one. Each is proved by a `HEAD /`.
        """
        with self._lock:
            is_new = origin not in self._met
            self._met.add(origin)
        if not is_new:
            yield
            return

        def connect_all() -> None:
            for _ in range(_CONNECTIONS_AHEAD):
                threading.Thread(target=self._prove, args=(origin,), daemon=True).start()

        timer = threading.Timer(FAR_SECONDS, connect_all)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def _prove(self, origin: Origin) -> None:
        connection = self.connect(origin)
        try:
            connection.request("HEAD", "/", headers=_HEADERS)
            self.give_back(origin, connection, connection.getresponse())
        except (OSError, HTTPException):
            connection.close()


_pool = _Pool()
os.register_at_fork(after_in_child=lambda: _Pool.__init__(_pool))


@contextmanager
def _network_errors() -> Iterator[None]:
    """Mark what went wrong on the wire as worth another try."""
    try:
        yield
    except ssl.SSLCertVerificationError:
        raise
    except (OSError, HTTPException) as error:
        raise ConnectionError from error


def _read_body(response: HTTPResponse, nbytes: int) -> bytes:
    with _network_errors():
        data = response.read(nbytes)
    if len(data) < nbytes and response.length:
        raise ConnectionAbortedError
    return data


class PlainClient:
    """Serves one file, for the storage options that are only headers and query parameters."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._headers = [options.get("client_kwargs", {}).get("headers") or {}, options.get("headers") or {}]
        self._params = options.get("params")
        self._cookies: CookieJar | None = None

    @staticmethod
    def takes(options: Mapping[str, Any]) -> bool:
        return (
            options.keys() <= {"headers", "params", "client_kwargs"}
            and options.get("client_kwargs", {}).keys() <= {"headers"}
            and isinstance(options.get("params", {}), Mapping)
        )

    @contextmanager
    def send(self, method: str, url: str, headers: Mapping[str, str]) -> Iterator[Reply]:
        origin, parts = Origin.of(url), urlsplit(url)
        query = "&".join(filter(None, [parts.query, urlencode(self._params or {}, doseq=True)]))
        layers = [_HEADERS, self._cookie_header(url), *self._headers, headers]
        sent = {name.lower(): (name, value) for layer in layers for name, value in dict(layer).items()}
        connection = _pool.take(origin)
        try:
            with _pool.connecting_ahead(origin), _network_errors():
                target = (parts.path or "/") + (f"?{query}" if query else "")
                connection.request(method, target, headers=dict(sent.values()))
                response = connection.getresponse()
        except BaseException:
            connection.close()
            raise
        try:
            self._keep_cookies(url, response)
            yield Reply(response.status, response.getheaders(), partial(_read_body, response))
        except BaseException:
            response.will_close |= response.status < 300  # its body may have stalled
            raise
        finally:
            _pool.give_back(origin, connection, response)

    def _keep_cookies(self, url: str, response: HTTPResponse) -> None:
        """A sign-in sets a cookie as it redirects."""
        if response.getheader("Set-Cookie") and response.getheader("Location"):
            from http.cookiejar import CookieJar
            from urllib.request import Request

            self._cookies = self._cookies or CookieJar()
            self._cookies.extract_cookies(response, Request(url))

    def _cookie_header(self, url: str) -> dict[str, str]:
        if not self._cookies:
            return {}
        from urllib.request import Request

        self._cookies.add_cookie_header(request := Request(url))
        return dict(request.header_items())
