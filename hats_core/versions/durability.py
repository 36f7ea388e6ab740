"""Make what a commit wrote survive a power cut, and let its swap end before the process does."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from hats_core.storage import Location

_SYNCS_AT_ONCE = 16  # a file system serves those that wait together with one write of its journal
_ENDING_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP")


def sync_files(root: Location, paths: Iterable[str]) -> None:
    """Wait until these files, and the names that lead to them from `root`, are on the disk."""
    paths = set(paths)
    _sync_each(root, paths | _folders_above(paths))


def sync_folders(root: Location, paths: Iterable[str]) -> None:
    """Wait until it is on the disk that files of these paths were moved in, or removed."""
    _sync_each(root, {path for path in _folders_above(paths) if root.is_local and (root / path).exists()})


def _folders_above(paths: Iterable[str]) -> set[str]:
    folders = set()
    for path in paths:
        while path and (path := path.rpartition("/")[0]) not in folders:
            folders.add(path)
    return folders


def _sync_each(root: Location, paths: set[str]) -> None:
    if root.is_local:  # an upload that returned is durable already
        ordered = sorted(paths)

        def sync_share(first: int) -> None:
            for path in ordered[first::_SYNCS_AT_ONCE]:
                (root / path if path else root).sync()

        with ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:
            list(pool.map(sync_share, range(min(len(ordered), _SYNCS_AT_ONCE))))


@contextmanager
def postponed_signals() -> Iterator[None]:
    """A signal that would end the process takes effect when the block ends. Only the main thread gets any."""
    numbers = [getattr(signal, name) for name in _ENDING_SIGNALS if hasattr(signal, name)]
    is_main = threading.current_thread() is threading.main_thread()
    # A handler that was installed outside Python shows as None, and could not be put back.
    handlers = {n: handler for n in numbers if is_main and (handler := signal.getsignal(n)) is not None}
    received: dict[int, None] = {}
    for number in handlers:
        signal.signal(number, lambda number, frame: received.setdefault(number))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in received:
            signal.raise_signal(number)
