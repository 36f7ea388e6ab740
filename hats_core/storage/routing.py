"""Decide which store each of the user's storage options are for, so that no other sees them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

StorageOptions: TypeAlias = Mapping[str, Any]

WEB = ("http", "https")
# What a catalog may refer to. Other fsspec protocols can reach local files or run programs.
NETWORK = (*WEB, "s3", "gs", "gcs", "abfs", "az")
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")


def protocol_of(url: str) -> str:
    return match[1].lower() if (match := _SCHEME.match(url)) else "file"


def store_of(url: str) -> str:
    """The protocol with the host or bucket, such as `s3://survey`."""
    return f"{protocol_of(url)}://{re.split('[/?#]', url.partition('://')[2])[0].rpartition('@')[2].lower()}"


def _is_routed(options: StorageOptions) -> bool:
    return bool(options) and all(key in NETWORK or _SCHEME.match(key) for key in options)


def options_for(url: str, options: StorageOptions) -> StorageOptions:
    """A URL's share of options that may be keyed by store or by protocol."""
    if not _is_routed(options):
        return options
    by_store = {store_of(key): value for key, value in options.items() if key not in NETWORK}
    store = store_of(url)
    return by_store[store] if store in by_store else options.get(protocol_of(url), {})


def routed(options: StorageOptions, urls: Iterable[str]) -> StorageOptions:
    """Options that are keyed already, or else keyed for the first store among `urls`, HTTP coming last."""
    remote = sorted(
        (url for url in urls if protocol_of(url) != "file"), key=lambda url: protocol_of(url) in WEB
    )
    if not options or _is_routed(options) or not remote:
        return options
    protocol = protocol_of(remote[0])
    # An object store's options name its endpoint, so they hold for each bucket there.
    return {protocol if protocol in NETWORK and protocol not in WEB else store_of(remote[0]): options}


def endpoint_of(options: StorageOptions) -> str | None:
    return options.get("endpoint_url") or options.get("client_kwargs", {}).get("endpoint_url")


def for_strangers(options: StorageOptions) -> StorageOptions:
    """S3 options that lead to the same endpoint, with no credentials."""
    endpoint = endpoint_of(options)
    return {"anon": True, "endpoint_url": endpoint} if endpoint else {"anon": True}
