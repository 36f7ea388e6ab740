"""Describe a catalog as its files are, or will be after a swap: the contents of a version."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa

from hats_core.errors import CatalogError, LimitError, NotFoundError
from hats_core.format import layout
from hats_core.format.file_record import FileRecord
from hats_core.format.finding import MOST_PROPERTIES_BYTES, inner_members, parse_properties
from hats_core.format.manifest import Entry, Manifest
from hats_core.format.manifest_writer import ManifestWriter
from hats_core.format.partition_info import MOST_BYTES, tiles_from_csv
from hats_core.format.properties import COLLECTION, EXTENSION, Properties
from hats_core.parquet.footer import Footer
from hats_core.parquet.reader import ParquetSource, read_footer
from hats_core.sky.pixels import Pixel, Tiles
from hats_core.storage import Location, each_file
from hats_core.versions.identities import UNREADABLE, FoundFile, find_kept_entry, read_entry, record_file
from hats_core.versions.listing import SUMMARY_PAGES, is_described
from hats_core.versions.record import FolderRecord
from hats_core.versions.snapshot import Snapshot

#: A damaged catalog must still be one that can be replaced, so an inventory records damage and goes on.
DAMAGE = (CatalogError, NotFoundError, LimitError)


@dataclass
class Inventory:
    """`run` fills in the results. What an earlier version says of a file is reused while it holds."""

    #: Gives a folder's files by their paths from it, and is told whether its leaves are needed.
    list_files: Callable[[str, bool], Mapping[str, FoundFile]]
    stage: Location  #: where new manifests go
    earlier: Snapshot | None
    #: The manifests and the digests that are known already, by folder and by path.
    given_manifests: Mapping[str, FileRecord] = field(default_factory=dict)
    given_digests: Mapping[str, str] = field(default_factory=dict)
    rewritten: Collection[str] = ()  #: the paths of which the earlier version says nothing true

    folders: dict[str, FolderRecord] = field(default_factory=dict)
    files: dict[str, FileRecord] = field(default_factory=dict)
    rows: int | None = None
    written: dict[str, FileRecord] = field(default_factory=dict)  #: the new manifests, by folder

    def run(self) -> bool:
        """Say whether there is a catalog at all."""
        properties = self._add_folder("")
        if properties is not None and properties.kind == COLLECTION:
            main = self.folders.get(next(iter(inner_members(properties)), ""))
            properties = Properties.from_bytes(main.properties.encode()) if main else None
        with suppress(CatalogError):
            self.rows = None if properties is None else properties.total_rows
        return "" in self.folders

    def _add_folder(self, folder: str) -> Properties | None:
        found = self.list_files(folder, folder not in self.given_manifests)
        name = next((name for name in layout.PROPERTIES_FILES if name in found), None)
        if name is None:
            return None
        try:
            data = found[name].location.read_bytes(most=MOST_PROPERTIES_BYTES)
            properties = parse_properties(found[name].location, data)
            members = [*inner_members(properties), *_extension_folders(properties, found)]
        except DAMAGE:
            return None
        self._add_other_files(folder, found)
        manifest = self.given_manifests.get(folder)
        with suppress(*DAMAGE):
            if not manifest and properties.kind not in (COLLECTION, EXTENSION) and properties.has_leaves:
                manifest = self._find_manifest(folder, properties, found)
        self.folders[folder] = FolderRecord(name, data.decode(), manifest)
        for member in dict.fromkeys(members):
            self._add_folder(layout.join(folder, member))
        return properties

    def _add_other_files(self, folder: str, found: Mapping[str, FoundFile]) -> None:
        def record(path: str) -> tuple[str, FileRecord]:
            full = layout.join(folder, path)
            old = self.earlier.record.files.get(full) if self.earlier and full not in self.rewritten else None
            return full, record_file(found[path], old, self.given_digests.get(full))

        paths = sorted(path for path in found if is_described(path) or path in SUMMARY_PAGES)
        self.files |= each_file(self.stage, record, paths)

    def _earlier_manifest(self, folder: str) -> Manifest | None:
        with suppress(*DAMAGE):
            if self.earlier and folder in self.earlier.record.folders:
                return self.earlier.manifest(folder)
        return None

    def _shows_another_writer(self, folder: str) -> bool:
        """If not, a file that the manifest lacks is a stray, such as a copy over an older one leaves."""
        before = self.earlier.record.files if self.earlier else {}
        names = (*layout.PROPERTIES_FILES, layout.PARTITION_INFO, layout.COMMON_METADATA, layout.METADATA)
        return any(
            path in self.files and (path not in before or before[path].digest != self.files[path].digest)
            for path in (layout.join(folder, name) for name in names)
            if path not in self.rewritten
        )

    def _find_manifest(
        self, folder: str, properties: Properties, found: Mapping[str, FoundFile]
    ) -> FileRecord:
        """The earlier manifest if it is still true, and otherwise a new one."""
        if (old := self._earlier_manifest(folder)) and not self._shows_another_writer(folder):
            found = {
                path: file
                for path, file in found.items()
                if path in old.by_path
                or not layout.is_data_file(path)
                or layout.join(folder, path) in self.rewritten
            }
        pixels = _data_files(properties, found)
        schema = _read_schema(found, list(pixels))

        def find_kept(path: str) -> Entry | None:
            may_be_kept = path in found and layout.join(folder, path) not in self.rewritten
            return find_kept_entry(path, found[path], old) if may_be_kept else None

        kept = dict(zip(pixels, each_file(self.stage, find_kept, pixels), strict=True))
        is_same = old and len(old) == len(kept) and all(kept.values())
        if old and is_same and old.schema.equals(schema, check_metadata=True):
            return old.record

        def read(path: str) -> tuple[Entry, Footer | None]:
            with suppress(*DAMAGE):
                if path in found and not kept[path]:
                    return read_entry(path, pixels[path], *found[path])
            return kept[path] or Entry(path, pixels[path], -1, 0, UNREADABLE), None

        with ManifestWriter(schema, old) as writer:
            for entry, footer in each_file(self.stage, read, pixels):
                writer.keep(entry) if kept[entry.path] else writer.add(entry, footer)
            self.written[folder] = writer.write(self.stage)
        return self.written[folder]


def _extension_folders(properties: Properties, found: Mapping[str, FoundFile]) -> list[str]:
    """The catalogs that a collection's extension files point at, if they lie in its folder."""
    names = []
    for path in properties.extensions.values() if properties.kind == COLLECTION else ():
        with suppress(KeyError, *DAMAGE):
            data = found[path].location.read_bytes(most=MOST_PROPERTIES_BYTES)
            names.append(Properties.from_bytes(data).join_table or ".")
    return [name for name in names if layout.is_inside(name) and not set(name) & set("/:")]


def _data_files(properties: Properties, found: Mapping[str, FoundFile]) -> dict[str, Pixel | None]:
    """The files that a reader would take for the table's, in order, even those that are missing."""
    paths = sorted(filter(layout.is_data_file, found), key=lambda path: (len(path), path))
    if properties.kind == "index":
        return dict.fromkeys(paths)
    suffix, by_tile = properties.suffix, dict[Pixel, list[str]]()
    for path in paths:
        if (pixel := layout.leaf_pixel(path, suffix)) and path.startswith(layout.tile_path(pixel, suffix)):
            by_tile.setdefault(pixel, []).append(path)
    if listed := found.get(layout.PARTITION_INFO):
        tiles = tiles_from_csv(listed.location.read_bytes(most=MOST_BYTES), str(listed.location))
    else:
        tiles = Tiles.of(by_tile)
    if tiles.overlaps() or "/" in suffix[:-1] or ".." in suffix:
        raise CatalogError("Its tiles overlap, or its suffix leads out of it.")
    return {path: tile for tile in tiles for path in by_tile.get(tile) or [layout.leaf_path(tile, suffix)]}


def _read_schema(found: Mapping[str, FoundFile], paths: list[str]) -> pa.Schema:
    for name in (layout.COMMON_METADATA, layout.METADATA):
        if name in found:
            return read_footer(found[name].location).schema.to_arrow_schema()
    if not paths or paths[0] not in found:
        raise CatalogError("It has no schema.")
    with ParquetSource(found[paths[0]].location) as source:
        return source.schema
