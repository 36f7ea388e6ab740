"""What the files of one opened catalog, or of one input path, have in common while they are read."""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
from functools import lru_cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hats_core.storage.web.downloads import Download
    from hats_core.storage.web.options import Route

_MOST_DOWNLOADS = 100  # each holds a descriptor


class Session:
    """Keeps the files that a server gives only whole, and what has been learnt of its ways.

    `Location.of` begins one, and the locations made from that one share it. So do a worker's tasks.
    """

    def __init__(self, name: str | None = None) -> None:
        self._name = name or os.urandom(8).hex()
        self._downloads: dict[str, Download] = {}  # the most recent last
        self._lock = threading.Lock()
        self.routes: dict[str, Route] = {}  #: by server
        #: Whether several servers answer under the one name, each with its own version of a file.
        self.has_several_servers = False
        #: Whether each reply gives a new version, so that versions say nothing.
        self.has_no_versions = False
        #: Whether a server has answered with a range.
        self.has_ranges = False
        #: Whether the store has been seen to refuse writes whose conditions are false.
        self.has_conditional_writes = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _resume, (self._name,)

    def find_download(self, url: str) -> Download | None:
        return self._downloads.get(url)

    def keep_download(self, url: str, download: Download) -> None:
        """The oldest are dropped as the disk fills."""
        room, kept = shutil.disk_usage(tempfile.gettempdir()).free // 4, self._downloads
        with self._lock:
            kept.pop(url, None)
            while kept and (len(kept) >= _MOST_DOWNLOADS or sum(d.info.size for d in kept.values()) > room):
                del kept[next(iter(kept))]
            kept[url] = download


@lru_cache(maxsize=8)
def _resume(name: str) -> Session:
    return Session(name)
