"""Which files a table has: by its manifest, or else by the plain files of a HATS catalog."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from hats_core.arrays import Ints, Mask
from hats_core.errors import CatalogError, HatsWarning, NotFoundError
from hats_core.format import layout
from hats_core.format.file_record import FileRecord
from hats_core.format.manifest import Entry, Manifest
from hats_core.format.partition_info import MOST_BYTES, tiles_from_csv
from hats_core.format.partition_statistics import read_partition_statistics
from hats_core.format.properties import Properties
from hats_core.parquet.reader import ParquetSource, read_footer
from hats_core.parquet.statistics import Statistics, sum_runs
from hats_core.sky.pixels import Pixel, Tiles
from hats_core.storage import FileInfo, Location, each_file
from hats_core.storage.info import Part
from hats_core.storage.traffic import start_request
from hats_core.table.leaf_checks import WEB_SAMPLE, LeafChecker, find_files
from hats_core.table.leaves import choose_tail_bytes
from hats_core.versions.history import ABSENT, UNUSABLE
from hats_core.versions.listing import list_dataset
from hats_core.versions.snapshot import PlainPin, Snapshot, VersionPin, spread_sample
from hats_core.versions.stored_file import StoredFile, open_if_same

#: From the statistics of some columns in some tiles, which of the tiles may hold wanted rows.
TileJudge: TypeAlias = Callable[[Mapping[str, Statistics]], Mask]

_MOST_FOOTERS_AHEAD = 16  # a query that reads more leaves takes several rounds anyway


@dataclass(frozen=True, eq=False)
class RecordedContents:
    """A table's files as its manifest lists them. Any other file in its folders is not the table's."""

    location: Location
    suffix: str
    pin: VersionPin
    manifest: Manifest
    other_files: Mapping[str, FileRecord]
    #: The ends of the leaves that were fetched together with the last check of skipped ones, by path.
    _tails: dict[str, Part] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, snapshot: Snapshot, folder: str) -> RecordedContents | None:
        if (manifest := snapshot.manifest(folder)) is None:
            return None
        suffix = snapshot.properties(folder).suffix
        return cls(
            snapshot.locate(folder), suffix, snapshot.pin(folder), manifest, snapshot.other_files(folder)
        )

    @property
    def tiles(self) -> Tiles:
        return self.manifest.tiles

    @property
    def schema(self) -> pa.Schema:
        return self.manifest.schema

    @cached_property
    def _checker(self) -> LeafChecker:
        return LeafChecker(self.location, self.pin)

    def narrow(self, tiles: Tiles) -> RecordedContents:
        if not len(self.tiles):
            return self
        manifest = self.manifest.select(self.manifest.locate_tiles(tiles)[0])
        tails = {path: tail for path, tail in dict(self._tails).items() if path in manifest.by_path}
        return replace(self, manifest=manifest, _tails=tails)

    def _data_file(self, entry: Entry) -> StoredFile:
        rows, tail = entry.rows if entry.rows >= 0 else None, self._tails.get(entry.path)
        return StoredFile.at(self.location, entry.path, self.pin, entry.record, rows, tail=tail)

    def data_files(self) -> list[StoredFile]:
        return list(map(self._data_file, self.manifest.entries()))

    def file(self, path: str) -> StoredFile:
        entry = self.manifest.find_entry(path) if layout.is_data_file(path) else None
        return (
            self._data_file(entry)
            if entry
            else StoredFile.at(self.location, path, self.pin, self.other_files.get(path))
        )

    def leaf_files(self, pixel: Pixel) -> list[StoredFile]:
        return list(map(self._data_file, self.manifest.tile_entries(pixel)))

    def _entries(self, tiles: Tiles) -> list[Entry]:
        return list(self.manifest.entries(self.manifest.locate_tiles(tiles)[0]))

    def tile_rows(self, tiles: Tiles) -> Ints | None:
        numbers, counts = self.manifest.locate_tiles(tiles)
        rows = self.manifest.numbers("rows")[numbers]
        is_known = (rows >= 0).all() and self._find_unchanged(tiles).all()
        return sum_runs(rows, counts) if is_known else None

    def statistics(self, columns: Sequence[str], tiles: Tiles | None) -> dict[str, Statistics]:
        """By tile; or, without tiles, by file."""
        found = self._read_statistics(columns, tiles)
        if not found or (tiles is None and self.location.is_web):
            return found
        if tiles is None:
            unchanged = self._checker.find_unchanged(list(self.manifest.entries()), is_most=True)
        else:
            unchanged = self._find_unchanged(tiles)
        return {name: each.where(unchanged) for name, each in found.items()}

    def choose_tiles(self, columns: Sequence[str], tiles: Tiles, judge: TileJudge) -> Mask:
        """Only the tiles that are skipped need a check, since reading the others is one."""
        chosen = judge(self._read_statistics(columns, tiles))
        if chosen.all():
            return chosen
        self._tails.clear()
        kept = self._entries(tiles.select(chosen)) if self.location.is_web else []
        begun = [start_request(partial(self._fetch_tail, each)) for each in kept[:_MOST_FOOTERS_AHEAD]]
        chosen = chosen.copy()
        chosen[~chosen] = ~self._find_unchanged(tiles.select(~chosen))
        wait(begun)
        return chosen

    def _fetch_tail(self, entry: Entry) -> None:
        """So that the round of requests that checks the skipped leaves is the query's first, too."""
        file = self._data_file(entry)
        nbytes = choose_tail_bytes(file, len(self.schema))
        if opened := open_if_same(file.unpinned, entry.record, nbytes):
            with opened:
                data = opened.read_tail(nbytes)
                self._tails[entry.path] = Part(opened.info, opened.size - len(data), data)

    def _read_statistics(self, columns: Sequence[str], tiles: Tiles | None) -> dict[str, Statistics]:
        try:
            by_file = self.manifest.read_statistics(columns)
        except (*ABSENT, CatalogError):  # then no tile is skipped, and reading one says what is wrong
            return {}
        if tiles is None:
            return by_file
        numbers, counts = self.manifest.locate_tiles(tiles)
        return {name: each.take(numbers).merge(counts).where(counts > 0) for name, each in by_file.items()}

    def _find_unchanged(self, tiles: Tiles) -> Mask:
        """Which tiles the manifest still describes."""
        numbers, counts = self.manifest.locate_tiles(tiles)
        if self.location.is_web:
            sample = numbers[spread_sample(len(numbers), WEB_SAMPLE)]
            return np.full(len(tiles), self._checker.is_sample_unchanged(list(self.manifest.entries(sample))))
        is_most = self.manifest.chosen is None and 4 * len(tiles) > len(self.tiles)
        unchanged = self._checker.find_unchanged(list(self.manifest.entries(numbers)), is_most)
        return sum_runs(~unchanged, counts) == 0


@dataclass(frozen=True, eq=False)
class PlainContents:
    """A table's files as any HATS reader finds them."""

    location: Location
    properties: Properties
    pin: PlainPin | None = None
    #: What opening the table fetched, by path; None for a file that is absent.
    fetched: Mapping[str, bytes | None] = field(default_factory=dict, repr=False)

    def narrow(self, tiles: Tiles) -> PlainContents:
        return PlainContents(self.location, self.properties, self.pin)

    def file(self, path: str) -> StoredFile:
        return StoredFile.at(self.location, path, self.pin, fetched=self.fetched.get(path))

    def _require(self, path: str) -> StoredFile:
        if path in self.fetched and self.fetched[path] is None:
            raise NotFoundError(f"There is no file {self.location / path}.")
        return self.file(path)

    def _find_recorded(self) -> RecordedContents | None:
        """To be asked after a listing, which may have seen a change."""
        found = self.pin.find_recorded() if self.pin else None
        return RecordedContents.of(*found) if found else None

    @cached_property
    def tiles(self) -> Tiles:
        try:
            file = self._require(layout.PARTITION_INFO)
            return tiles_from_csv(file.read_bytes(most=MOST_BYTES), str(file))
        except NotFoundError:
            message = (
                f"{self.location / layout.PARTITION_INFO} is missing, so the tiles are found from the files."
            )
            warnings.warn(message, HatsWarning, stacklevel=5)
        paths = self._listed_paths if self.location.is_web else list_dataset(self.location)
        tiles = Tiles.of(filter(None, {layout.leaf_pixel(path, self.properties.suffix) for path in paths}))
        return recorded.tiles if (recorded := self._find_recorded()) else tiles

    @cached_property
    def _listed_paths(self) -> list[str]:
        """The files that `_metadata` lists, for a server that cannot list them."""
        footer = read_footer(self.file(layout.METADATA))
        paths = (footer.row_group(group).column(0).file_path for group in range(footer.num_row_groups))
        return [f"{layout.DATASET}/{path}" for path in dict.fromkeys(paths)]

    @cached_property
    def schema(self) -> pa.Schema:
        for name in (layout.COMMON_METADATA, layout.METADATA):
            with suppress(*ABSENT):
                return read_footer(self._require(name)).schema.to_arrow_schema()
        for file in self.leaf_files(self.tiles[0]) if len(self.tiles) else []:
            with ParquetSource(file) as source:
                return source.schema
        raise CatalogError(f"{self.location} has no {layout.COMMON_METADATA} and no leaves. Build it again.")

    def leaf_files(self, pixel: Pixel) -> list[StoredFile]:
        suffix = self.properties.suffix
        if suffix != "/":
            return [self.file(layout.tile_path(pixel, suffix))]
        if self.location.is_web:
            return [
                self.file(path) for path in self._listed_paths if layout.leaf_pixel(path, suffix) == pixel
            ]
        files = list(map(self.file, _list_folder(self.location, pixel)))
        return recorded.leaf_files(pixel) if (recorded := self._find_recorded()) else files

    def tile_rows(self, tiles: Tiles) -> None:
        return None

    def statistics(self, columns: Sequence[str], tiles: Tiles | None) -> dict[str, Statistics]:
        if tiles is None:
            return {}
        file, rows = self.file(layout.STATISTICS), self.properties.total_rows
        found = read_partition_statistics(file, self.schema, columns, tiles, self.tiles, rows)
        if not found:
            return {}
        if self.location.is_local:
            unchanged = self._find_older(tiles, file)
        else:
            unchanged = np.full(len(tiles), self._is_sample_as_stated(tiles, found))
        return {name: each.where(unchanged) for name, each in found.items()}

    def choose_tiles(self, columns: Sequence[str], tiles: Tiles, judge: TileJudge) -> Mask:
        return judge(self.statistics(columns, tiles))

    def _find_older(self, tiles: Tiles, file: Location) -> Mask:
        """Which tiles were written no later than a file. Only a disk gives times."""
        with suppress(*UNUSABLE):
            suffix, made = self.properties.suffix, int(file.info().version)
            if suffix == "/":
                present = {p: info for tile in tiles for p, info in _list_folder(self.location, tile).items()}
            else:
                present = find_files(self.location, [layout.tile_path(tile, suffix) for tile in tiles])
            later = {
                layout.leaf_pixel(path, suffix) for path, info in present.items() if int(info.version) > made
            }
            return np.array([pixel not in later for pixel in tiles], bool)
        return np.zeros(len(tiles), bool)

    def _is_sample_as_stated(self, tiles: Tiles, stated: Mapping[str, Statistics]) -> bool:
        """Whether the footers of a few tiles give their columns the stored sizes that were stated."""

        def agrees(number: int) -> bool:
            nbytes = dict.fromkeys(stated, 0)
            for file in self.leaf_files(tiles[number]):
                with ParquetSource(file) as source:
                    for name in stated:
                        nbytes[name] += int(source.statistics(name).nbytes.sum())
            return all(each.nbytes[number] in (-1, nbytes[name]) for name, each in stated.items())

        with suppress(*UNUSABLE):  # reading that tile will say what is wrong
            return all(each_file(self.location, agrees, spread_sample(len(tiles), WEB_SAMPLE // 2)))
        return False


def _list_folder(location: Location, pixel: Pixel) -> dict[str, FileInfo]:
    """The leaves in a tile's folder, by their paths from the table's."""
    folder = layout.tile_path(pixel, "/")
    files = ((folder + name, info) for name, info in (location / folder).files().items())
    return {path: info for path, info in files if layout.leaf_pixel(path, "/") == pixel}
