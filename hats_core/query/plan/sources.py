"""Where a query's rows come from: a stored table, a stored index, or memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hats_core.arrays import Ints
from hats_core.errors import CatalogError
from hats_core.execution.read_ahead import claim_memory
from hats_core.expression import Node
from hats_core.parquet.pages import PagedSource
from hats_core.query.plan.base import Plan, Request, typical_bytes
from hats_core.query.plan.rows import Rows, concatenate, sliced
from hats_core.query.plan.shape import Shape
from hats_core.query.plan.tile_reader import TileReader
from hats_core.query.plan.workspace import Workspace
from hats_core.sky.healpix import KEY_COLUMN, KEY_END, key_shift
from hats_core.sky.pixels import Pixel, Tiles, merge_ranges
from hats_core.sky.ranges import WHOLE_SKY, cells_to_ranges, intersect, pixel_to_ranges, ranges_hold
from hats_core.storage import each_file
from hats_core.table import StoredTable
from hats_core.table.index import index_parts
from hats_core.table.leaves import LeafReader
from hats_core.versions.stored_file import StoredFile

_COVER_ORDER = 12
_FOOTER_GROWTH = 16  # from its bytes to the memory that it takes decoded, with its page index
_TILES_AHEAD = 4  # of those that one request spans, how many are opened at once


class _OpenTile(NamedTuple):
    sources: list[PagedSource]

    @property
    def nbytes(self) -> int:
        return _FOOTER_GROWTH * sum(source.footer_bytes for source in self.sources) + (256 << 10)


@dataclass(frozen=True, eq=False)
class Scan(Plan):
    """The rows of a stored table. Its margin, if it is given one, spares reading neighbouring tiles."""

    table: StoredTable
    margin: Scan | None = None
    #: The optimiser sets the rest. Rows that fail one of these conditions may be left out.
    conditions: tuple[Node, ...] = ()
    #: Outside these ranges, no row meets the query's cuts.
    candidates: Ints = field(default_factory=lambda: WHOLE_SKY)

    @cached_property
    def reader(self) -> LeafReader:
        return self.table.reader

    @cached_property
    def shape(self) -> Shape:
        reader = self.reader
        place, has_positions = reader.schema.get_field_index(KEY_COLUMN), bool(reader.place_columns)
        shape = Shape(
            reader.schema if place < 0 else reader.schema.remove(place),
            None if place < 0 else place,
            reader.position_columns,
            has_positions,
            placed=has_positions and self.table.kind != "margin",
        )
        return shape.described_by(self.table.properties)

    @cached_property
    def tiles(self) -> Tiles:
        if overlaps := self.table.tiles.overlaps():
            raise CatalogError(
                f"The tiles {overlaps[0][0]} and {overlaps[0][1]} of {self.table.location} overlap. "
                "Run `hats verify`."
            )
        return self.table.tiles

    @property
    def is_remote(self) -> bool:
        return not self.table.location.is_local

    def _leaf_files(self, tile: Pixel) -> list[StoredFile]:
        if not self.table.properties.has_leaves:
            raise CatalogError(
                f"The association {self.table.location} has no leaves. Join through it instead."
            )
        return self.table.leaf_files(tile)

    def _open_remote(self, tile: Pixel, request: Request | None) -> _OpenTile:
        """With the page index, if it may be needed. A remote file holds nothing that must be closed."""
        is_partial = request and (
            self.conditions or not ranges_hold(np.array(tile.start), np.array(tile.end), request.ranges)
        )
        open_leaf = partial(LeafReader.open, indexed_columns=len(self.reader.schema) if is_partial else 0)
        return _OpenTile(list(each_file(self.table.location, open_leaf, self._leaf_files(tile))))

    @contextmanager
    def opened(
        self, tile: Pixel, request: Request | None = None, workspace: Workspace | None = None
    ) -> Iterator[list[PagedSource]]:
        """A tile's files. The footers of remote ones are kept for the other tasks of a query."""
        if not self.is_remote:
            with ExitStack() as stack:
                yield [stack.enter_context(LeafReader.open(file)) for file in self._leaf_files(tile)]
        elif workspace:
            make = partial(self._open_remote, tile, request)
            yield workspace.kept((self.table, tile), make, is_paid_for=True).sources
        else:
            yield self._open_remote(tile, request).sources

    def tile_reader(self, tile: Pixel, request: Request) -> TileReader:
        return TileReader(self.reader, tile if self.shape.placed else None, request, self.conditions)

    def split_request(self, request: Request) -> list[tuple[Scan, Pixel, Request]]:
        """In sky order, the tiles to read for a request, of this table or its margin, and what of each."""
        request = replace(request, ranges=intersect(request.ranges, self.candidates))
        if home := self._margin_tile(request):
            assert self.margin
            margin = self.margin.updated(conditions=self.conditions)
            sides = (0, home.start), (home.start, home.end), (home.end, KEY_END)
            reads = [
                (scan, home, intersect(np.array([side]), request.ranges))
                for scan, side in zip((margin, self, margin), sides, strict=True)
                if scan is self or home in scan.tiles
            ]
        else:
            reads = [
                (
                    self,
                    tile,
                    intersect(pixel_to_ranges(tile), request.ranges) if self.shape.placed else WHOLE_SKY,
                )
                for tile in self.tiles_in(request.ranges)
            ]
        return [(scan, tile, replace(request, ranges=ranges)) for scan, tile, ranges in reads if len(ranges)]

    def read(self, request: Request, workspace: Workspace) -> Iterator[Rows]:
        def open_ahead(read: tuple[Scan, Pixel, Request]) -> None:
            with read[0].opened(*read[1:], workspace):
                pass

        reads = self.split_request(request)
        for number, (scan, tile, own) in enumerate(reads):
            if self.is_remote and number % _TILES_AHEAD == 0:
                list(each_file(self.table.location, open_ahead, reads[number : number + _TILES_AHEAD]))
            with scan.opened(tile, own, workspace) as sources:
                claim_memory(_FOOTER_GROWTH * sum(source.footer_bytes for source in sources))
                yield from filter(len, scan.tile_reader(tile, own).read(sources, workspace))

    @property
    def uses_keys(self) -> bool:
        return False

    def _margin_tile(self, request: Request) -> Pixel | None:
        """The tile that, with its margin, holds all that is wanted."""
        if not (self.margin and request.around):
            return None
        cell, arcsec = request.around
        number = int(self.tiles.locate(np.array([cell.start]))[0])
        wide_enough = arcsec <= self.margin.table.properties.margin_arcsec
        return (
            self.tiles[number] if wide_enough and number >= 0 and cell.end <= self.tiles[number].end else None
        )

    def count(self, ranges: Ints, *, surely: bool) -> int:
        tiles = self.tiles_in(ranges)
        whole = ranges_hold(tiles.starts, tiles.ends, ranges)
        if whole.sum() == len(self.tiles) and self.table.properties.total_rows is not None:
            return self.table.properties.total_rows
        request = Request(ranges if self.shape.placed else WHOLE_SKY, ())

        def rows(tile: Pixel) -> int:
            chooser = self.updated(conditions=()).tile_reader(tile, request).chooser
            with self.opened(tile) as sources:
                return sum(part.length for source in sources for part in chooser.choose_groups(source))

        known = self.table.tile_rows(tiles.select(whole)) if whole.any() else None
        unknown = tiles.select((whole & (known is None)) | (~whole & (not surely)))
        return (0 if known is None else int(known.sum())) + sum(each_file(self.table.location, rows, unknown))

    def row_bytes(self, columns: Sequence[str]) -> float:
        """From the types, or from one leaf's footer if the size of some values varies."""
        kinds = [self.shape.field(name).type for name in self.shape.columns_of(columns)]
        if len(self.tiles) and not all(map(pa.types.is_primitive, kinds)):
            with self.opened(self.tiles[len(self.tiles) // 2]) as (source, *_):
                if source.rows:
                    paths = self.reader.paths(source, columns)
                    return sum(source.group_bytes(paths, source.groups)) / source.rows
        return sum(map(typical_bytes, kinds))

    def narrowed(self, ranges: Ints) -> Plan:
        tiles = self.tiles_in(ranges)
        own = merge_ranges(tiles.ranges)
        margin = self.margin and self.margin.narrowed(own)
        # A margin has rows beyond the tiles, so what is known of the sky there must stay.
        candidates = self.candidates if margin else intersect(own, self.candidates)
        return (
            super()
            .narrowed(ranges)
            .updated(table=self.table.narrowed(tiles), margin=margin, candidates=candidates)
        )


@dataclass(frozen=True, eq=False)
class IndexScan(Plan):
    """The rows of a stored index, as one partition that lies nowhere on the sky."""

    table: StoredTable

    @cached_property
    def shape(self) -> Shape:
        return Shape(self.table.reader.schema, key_place=None, has_positions=False, placed=False)

    @cached_property
    def tiles(self) -> Tiles:
        return Tiles.of([(0, 0)])

    def read(self, request: Request, workspace: Workspace) -> Iterator[Rows]:
        files = [self.table.file(part.path) for part in index_parts(self.table)]
        columns = request.columns or self.shape.schema.names[:1]
        for table in filter(len, self.table.reader.chunks(files, workspace.chunk_bytes, columns)):
            yield Rows(table, np.zeros(len(table), np.int64))

    def count(self, ranges: Ints, *, surely: bool) -> int:
        return self.table.properties.total_rows or sum(part.rows for part in index_parts(self.table))

    def row_bytes(self, columns: Sequence[str]) -> float:
        return sum(
            typical_bytes(self.shape.schema.field(name).type) for name in self.shape.columns_of(columns)
        )


@dataclass(frozen=True, eq=False)
class Held(Plan):
    """Rows in memory, sorted within each tile, with their positions."""

    form: Shape
    parts: dict[Pixel, Rows]

    @cached_property
    def shape(self) -> Shape:
        return self.form

    @cached_property
    def tiles(self) -> Tiles:
        return Tiles.of(self.parts)

    @cached_property
    def cover(self) -> Ints:
        """Close around the rows, so that a few targets matched to a survey touch few of its tiles."""
        whole = merge_ranges(self.tiles.ranges)
        if not self.shape.placed or not self.parts:
            return whole
        cells = np.concatenate([rows.keys for rows in self.parts.values()]) >> key_shift(_COVER_ORDER)
        return intersect(whole, cells_to_ranges(cells, _COVER_ORDER))

    def _parts_in(self, ranges: Ints) -> Iterator[Rows]:
        for tile in self.tiles_in(ranges):
            yield self.parts[tile].within(ranges) if self.shape.placed else self.parts[tile]

    def read(self, request: Request, workspace: Workspace) -> Iterator[Rows]:
        columns = self.shape.columns_of(request.columns)
        for rows in self._parts_in(request.ranges):
            rows = rows.only(columns, positions=request.positions)
            yield from sliced([rows], max(len(rows) * workspace.chunk_bytes // max(rows.nbytes, 1), 1))

    def count(self, ranges: Ints, *, surely: bool) -> int:
        return sum(map(len, self._parts_in(ranges)))

    def row_bytes(self, columns: Sequence[str]) -> float:
        if not self.parts:
            return 0
        rows = concatenate(list(self.parts.values())[:8])
        return rows.table.select(list(self.shape.columns_of(columns))).nbytes / len(rows)

    def narrowed(self, ranges: Ints) -> Plan:
        """With copies of the rows, since Arrow would pickle all that a slice was cut from."""
        parts = zip(self.tiles_in(ranges), self._parts_in(ranges), strict=True)
        return Held(self.form, {tile: rows.select(np.arange(len(rows))) for tile, rows in parts if len(rows)})
