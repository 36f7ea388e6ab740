"""One stored table of any kind, from any writer. Each of its files is read on first use."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from hats_core.dataset.leaves import LeafReader
from hats_core.errors import AccessError, ArgumentError, CatalogError, HatsWarning, NotFoundError
from hats_core.format import layout
from hats_core.format.parquet import ParquetSource, read_footer
from hats_core.format.partition_info import MOST_BYTES, tiles_from_csv
from hats_core.format.properties import Properties
from hats_core.format.skymap import SkyMapFile
from hats_core.sky.pixels import Pixel, Tiles, merge_ranges
from hats_core.storage import Location


@dataclass(frozen=True, eq=False)
class StoredTable:
    location: Location
    properties: Properties

    @property
    def kind(self) -> str:
        return self.properties.kind

    @cached_property
    def tiles(self) -> Tiles:
        """The tiles, in sky order. An index has none."""
        if self.kind == "index":
            return Tiles.of([])
        file = self.location / layout.PARTITION_INFO
        try:
            return tiles_from_csv(file.read_bytes(most=MOST_BYTES), str(file))
        except NotFoundError:
            warnings.warn(
                f"{file} is missing, so the tiles are found from the files.", HatsWarning, stacklevel=3
            )
        pixels = {layout.leaf_pixel(path, self.properties.suffix) for path in self._dataset_paths()}
        return Tiles.of(pixel for pixel in pixels if pixel)

    def _dataset_paths(self) -> list[str]:
        if self.location.is_web:
            return self._listed_paths
        return [f"{layout.DATASET}/{path}" for path in (self.location / layout.DATASET).files()]

    @cached_property
    def _listed_paths(self) -> list[str]:
        """The files that `_metadata` lists, for a server that cannot list them."""
        footer = read_footer(self.location / layout.METADATA)
        paths = (footer.row_group(group).column(0).file_path for group in range(footer.num_row_groups))
        return [f"{layout.DATASET}/{path}" for path in dict.fromkeys(paths)]

    @cached_property
    def schema(self) -> pa.Schema:
        """The schema of the leaves. An association with no leaves has no columns."""
        if not self.properties.has_leaves:
            return pa.schema([])
        for name in (layout.COMMON_METADATA, layout.METADATA):
            with suppress(NotFoundError, AccessError):
                return read_footer(self.location / name).schema.to_arrow_schema()
        for file in self.leaf_files(self.tiles[0]) if len(self.tiles) else []:
            with ParquetSource(file) as source:
                return source.schema
        raise CatalogError(f"{self.location} has no {layout.COMMON_METADATA} and no leaves. Build it again.")

    @cached_property
    def reader(self) -> LeafReader:
        """What a task needs to read this table's leaves; unlike the table, it is small to send."""
        return LeafReader.of(self.schema, self.properties)

    def leaf_files(self, pixel: Pixel) -> list[Location]:
        """The file or files of a tile."""
        suffix = self.properties.suffix
        if "/" in suffix[:-1] or ".." in suffix:
            raise CatalogError(
                f"{self.location} has hats_npix_suffix={suffix}, which leads out of the catalog."
            )
        path = layout.tile_path(pixel, suffix)
        if suffix != "/":
            return [self.location / path]
        paths = (
            self._listed_paths
            if self.location.is_web
            else [path + name for name in (self.location / path).files()]
        )
        if files := [self.location / path for path in paths if layout.leaf_pixel(path, suffix) == pixel]:
            return files
        raise NotFoundError(
            f"{self.location / path} is missing or empty, yet the catalog lists it. Restore it."
        )

    def read_partition(self, pixel: Any, columns: Sequence[str] | None = None) -> pa.Table:
        """The rows of one tile, as stored."""
        pixel = Pixel.of(pixel)
        if pixel not in self.tiles:
            raise ArgumentError(f"{self.location} has no tile {pixel}. Take one of its `pixels`.")
        if not self.properties.has_leaves:
            raise CatalogError(
                f"The association {self.location} has no leaves to read. Join through it instead."
            )
        return self.reader.read(self.leaf_files(pixel), columns)

    def chunks(self, chunk_bytes: int, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """All rows, tile by tile, about `chunk_bytes` at a time."""
        for pixel in self.tiles:
            yield from self.reader.chunks(self.leaf_files(pixel), chunk_bytes, columns)

    @cached_property
    def skymap(self) -> SkyMapFile | None:
        """The sky map, if the table has one. Searches never rely on it, since it may be stale."""
        for name in (layout.SKYMAP, layout.POINT_MAP):
            with suppress(NotFoundError, AccessError):
                return SkyMapFile.open(self.location / name)
        return None

    @cached_property
    def moc(self) -> Any:
        """The coverage as a `mocpy.MOC`: the sky map's occupied cells, or the tiles if there is no map."""
        from mocpy import MOC

        if self.skymap:
            occupied = self.skymap.read()
            return MOC.from_healpix_cells(occupied.cells.astype(np.uint64), occupied.order, occupied.order)
        depth = int(self.tiles.orders.max(initial=0))
        return MOC.from_depth29_ranges(depth, merge_ranges(self.tiles.ranges).astype(np.uint64))
