"""The HATS files of each catalog, with ranges and ETags. Only what a published version lists is served."""

from __future__ import annotations

import html
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import quote, unquote

from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response, StreamingResponse
from starlette.routing import Route

from hats_core.errors import CatalogError, NotFoundError
from hats_core.format import layout
from hats_core.format.file_record import digest_bytes
from hats_core.format.finding import inner_members
from hats_core.service.limits import Refusal
from hats_core.service.published import kept_private
from hats_core.service.site import Site
from hats_core.storage import Location, OpenFile
from hats_core.table import StoredCollection, StoredTable, open_stored
from hats_core.table.opening import RecordedVersion
from hats_core.versions.history import History, version_number
from hats_core.versions.snapshot import Snapshot
from hats_core.versions.stored_file import StoredFile

_BLOCK_BYTES = 4 << 20
_TRUSTED_SECONDS = 1  # for how long leaves are served without looking for the work of another program
# LSDB lists a tile's folder with a query, and then puts the name of each file after that query.
_AFTER_QUERY = re.compile(r"/([^/&]+\.parquet)$")
_RANGE = re.compile(r"bytes=([0-9]{1,19})?-([0-9]{1,19})?")


@dataclass(eq=False)
class _Version:
    """The files of a recorded version that may be published."""

    snapshot: Snapshot

    @cached_property
    def files(self) -> dict[str, StoredFile]:
        return {
            path: file for path, file in self.snapshot.stored_files().items() if not layout.is_private(path)
        }

    @cached_property
    def history_paths(self) -> set[str]:
        """Its manifests, and where its files lie once a change has displaced them."""
        manifests = [folder.manifest for folder in self.snapshot.record.folders.values() if folder.manifest]
        return {
            *(layout.manifest_path(each.digest) for each in manifests),
            *(layout.displaced_path(str(file.digest)) for file in self.files.values()),
        }


@dataclass(eq=False)
class _Folder:
    """A catalog as it was at one moment."""

    stored: StoredTable | StoredCollection
    head: bytes | None
    known: dict[bytes, _Version]  #: by their records, the versions that have been listed already
    opened_at: float = field(default_factory=time.monotonic)

    def _version(self, snapshot: Snapshot) -> _Version:
        return self.known.setdefault(snapshot.record.to_bytes(), _Version(snapshot))

    @cached_property
    def current(self) -> _Version | None:
        """None if another program wrote it last, or if its versions are those of a folder above."""
        opened = self.stored.opened
        is_own = isinstance(opened, RecordedVersion) and opened.root == self.stored.location
        return self._version(opened.snapshot) if is_own and isinstance(opened, RecordedVersion) else None

    def find(self, path: str) -> Location | None:
        root = self.stored.location
        if not self.current:  # an old head tells a reader which members another program left behind
            return root / path if path == layout.HEAD else self._find_unrecorded(path)
        if not path.startswith(f"{layout.VERSIONS}/"):
            return self.current.files.get(path)
        # A record holds no row. A manifest holds least and greatest values, and so counts as rows.
        if number := version_number(path):
            return root / path if number <= self.stored.version else None
        if path in (layout.HEAD, layout.TAGS, layout.PRUNED) or path in self.current.history_paths:
            return root / path
        tagged = set(History(root).read_tags().versions.values())
        for record in filter(None, map(History(root).read_record, tagged)):
            if path in self._version(Snapshot(root, record)).history_paths:
                return root / path
        return None

    def _tables(self) -> Iterator[tuple[str, StoredTable]]:
        """The tables in the folder itself, by their paths from it."""
        if isinstance(self.stored, StoredTable):
            yield "", self.stored
            return
        for name in inner_members(self.stored.properties):
            with suppress(CatalogError, NotFoundError):
                yield (
                    name,
                    self.stored.member(name, ("object", "source", "map", "association", "margin", "index")),
                )

    def _find_unrecorded(self, path: str) -> Location | None:
        """With no record, the layout of HATS and the list of tiles say what belongs to a table."""
        if path == layout.COLLECTION_PROPERTIES:
            return self.stored.location / path
        for folder, table in self._tables():
            if not path.startswith(layout.join(folder, "")) or layout.is_private(path):
                continue
            inner, suffix = path.removeprefix(layout.join(folder, "")), table.properties.suffix
            if table.kind == "index" and layout.is_data_file(inner) and inner.endswith(".parquet"):
                return table.file(inner)
            if pixel := layout.leaf_pixel(inner, suffix):
                files = table.leaf_files(pixel) if pixel in table.tiles else []
                return next((file for file in files if file.path == inner), None)
            if layout.is_own_file(inner, []):
                return table.file(inner)
        return None

    def list_tile(self, path: str) -> list[str]:
        """The files of a tile that is a folder, which other readers find only by a listing."""
        for folder, table in self._tables():
            inner = path.removeprefix(layout.join(folder, ""))
            pixel = layout.leaf_pixel(f"{inner}/any", table.properties.suffix)
            if path.startswith(layout.join(folder, "")) and pixel and pixel in table.tiles:
                return [file.name for file in table.leaf_files(pixel)]
        return []


class Files:
    def __init__(self, site: Site) -> None:
        self.site = site
        self._folders: dict[Location, _Folder] = {}

    def routes(self) -> list[Route]:
        return [Route("/hats/{name}/{path:path}", self.send)]

    def _open(self, root: Location, path: str) -> _Folder:
        """The head is read for each request, so that no row is served once it has been withdrawn."""
        head, last = History(root).read_head_bytes(), self._folders.get(root)
        is_same = last is not None and last.head == head
        if last and is_same and "Npix=" in path and time.monotonic() - last.opened_at < _TRUSTED_SECONDS:
            return last
        self._folders[root] = folder = _Folder(
            open_stored(root), head, last.known if last and is_same else {}
        )
        return folder

    def send(self, request: Request) -> Response:
        name, path = request.path_params["name"], request.path_params["path"].removesuffix("/")
        if "/Npix=" in path and (
            listed := _AFTER_QUERY.search(request.scope["query_string"].decode("latin-1"))
        ):
            path = f"{path}/{unquote(listed[1])}"
        if not (path.isprintable() and layout.is_inside(path)):
            raise _absent()
        with kept_private(name):
            root = self.site.published.locate(name)
            try:
                folder = self._open(root, path)
                if (file := folder.find(path)) and _stays_inside(root, path):
                    return _send_file(request, file)
                if names := folder.list_tile(path):
                    return _listing(names)
            except NotFoundError:
                pass
        raise _absent()


def _absent() -> Refusal:
    return Refusal("There is no such file.", 404)


def _stays_inside(root: Location, path: str) -> bool:
    """A link within a catalog is not followed, since it may lead to any file."""
    if not root.is_local:
        return True
    return os.path.realpath((root / path).url) == os.path.join(os.path.realpath(root.url), path)


def _listing(names: list[str]) -> Response:
    links = (f'<a href="{quote(name, "=")}">{html.escape(name)}</a>\n' for name in names)
    return HTMLResponse("".join(links))


def _send_file(request: Request, location: Location) -> Response:
    """Starlette's own response for files takes only a local path, which may be replaced as it is sent."""
    file = location.open_file()
    try:
        info = file.info
        tag = f'"{digest_bytes(f"{info.size} {info.version}".encode())}"' if info.version else None
        status, (start, end) = _choose_part(request, tag, info.size)
    except BaseException:
        file.close()
        raise
    headers = {"Accept-Ranges": "bytes", "Cache-Control": "no-cache"} | ({"ETag": tag} if tag else {})
    if status in (206, 416):
        headers["Content-Range"] = f"bytes {f'{start}-{end - 1}' if status == 206 else '*'}/{info.size}"
    if status != 304:
        headers["Content-Length"] = str(end - start)
    blocks = _read_blocks(file, start, start if request.method == "HEAD" else end)
    return StreamingResponse(blocks, status, headers, "application/octet-stream", BackgroundTask(file.close))


def _choose_part(request: Request, tag: str | None, size: int) -> tuple[int, tuple[int, int]]:
    """The status, and which bytes to send. A request for several ranges gets the whole file."""

    def tags(header: str) -> list[str]:
        return [each.strip() for each in request.headers.get(header, "").split(",") if each.strip()]

    if tags("if-match") and not {tag, "*"} & set(tags("if-match")):
        return 412, (0, 0)
    if {tag, f"W/{tag}", "*"} & set(tags("if-none-match")):
        return 304, (0, 0)
    asked = _RANGE.fullmatch(request.headers.get("range", ""))
    if not asked or not any(asked.groups()) or request.headers.get("if-range", tag) != tag:
        return 200, (0, size)
    if asked[1] is None:
        start, end = max(size - int(asked[2]), 0), size
    else:
        start, end = int(asked[1]), min(int(asked[2]) + 1, size) if asked[2] else size
    return (206, (start, end)) if start < end else (416, (0, 0))


def _read_blocks(file: OpenFile, start: int, end: int) -> Iterator[bytes]:
    for first in range(start, end, _BLOCK_BYTES):
        yield file.read(first, min(first + _BLOCK_BYTES, end))
