"""Follow a URL to its file, keeping signatures as they are and credentials with their own host."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, unquote_to_bytes, urljoin, urlsplit

from hats_core.errors import ArgumentError, StorageError
from hats_core.storage.web.connections import Origin, PlainClient
from hats_core.storage.web.reply import Client, Reply

_MOST_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_HARMLESS = ("proxy", "proxy_auth", "ssl", "timeout", "trust_env")  # what another host's requests keep
_CANNOT_BE_SENT = re.compile(r"[^!-~]|%(?![0-9A-Fa-f]{2})")


def _open_client(options: Mapping[str, Any]) -> Client:
    if PlainClient.takes(options):
        return PlainClient(options)
    from hats_core.storage.web.session import SessionClient

    return SessionClient(options)


def _harmless(options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _harmless(value) if key == "client_kwargs" else value
        for key, value in options.items()
        if key in (*_HARMLESS, "client_kwargs")
    }


def _escape(text: str) -> str:
    """Escape only what no request can hold, such as spaces. Escapes that are there stay as written."""
    return _CANNOT_BE_SENT.sub(lambda match: quote(match[0], errors="surrogateescape"), text)


def _sendable(url: str) -> str | None:
    """A URL without its user and fragment; None if it is no HTTP URL."""
    try:
        origin, parts = Origin.of(url), urlsplit(url)
    except ValueError:
        return None
    if origin.scheme not in ("http", "https") or not origin.host:
        return None
    query = f"?{parts.query}" if parts.query else ""
    return f"{origin.scheme}://{parts.netloc.rpartition('@')[2]}{_escape(parts.path + query)}"


def _basic_authorization(url: str) -> dict[str, str]:
    parts = urlsplit(url)
    if parts.username is None:
        return {}
    pair = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
    return {"Authorization": f"Basic {base64.b64encode(pair).decode()}"}


class WebResource:
    """One URL. Where it redirects to is remembered, so that later ranges go straight there."""

    def __init__(self, url: str, options: Mapping[str, Any], name: str) -> None:
        if (sendable := _sendable(url)) is None:
            raise ArgumentError(f"{name} is no valid URL. Check its host and port.")
        self._url, self._options, self._name = sendable, options, name
        self._authorization = _basic_authorization(url)
        self._clients: dict[bool, Client] = {}
        self._targets: dict[str, str] = {}  # by method, which a signature covers

    def _is_own_site(self, url: str) -> bool:
        own, other = Origin.of(self._url), Origin.of(url)
        return other == own or (own.port == 80 and other == Origin("https", own.host, 443))

    @contextmanager
    def _send(self, method: str, url: str, headers: Mapping[str, str]) -> Iterator[Reply]:
        is_own = self._is_own_site(url)
        if is_own not in self._clients:
            self._clients[is_own] = _open_client(self._options if is_own else _harmless(self._options))
        headers = {"Accept-Encoding": "identity", **(self._authorization if is_own else {}), **headers}
        with self._clients[is_own].send(method, url, headers) as reply:
            yield reply

    @contextmanager
    def request(self, method: str, **headers: str) -> Iterator[Reply]:
        if target := self._targets.get(method):
            with self._send(method, target, headers) as reply:
                if reply.status < 300:  # otherwise its signature may have run out
                    yield reply
                    return
            self._targets.pop(method, None)
        url = self._url
        for _ in range(_MOST_REDIRECTS):
            with self._send(method, url, headers) as reply:
                if reply.status not in _REDIRECTS or "location" not in reply.headers:
                    if url != self._url and reply.status < 300:
                        self._targets[method] = url
                    yield reply
                    return
            if (target := _sendable(urljoin(url, reply.headers["location"]))) is None:
                raise StorageError(f"{self._name} redirects to something that is no HTTP URL.")
            url = target
        raise StorageError(f"{self._name} redirects more than {_MOST_REDIRECTS} times. Check the URL.")
