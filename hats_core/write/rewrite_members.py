"""Bring the tables of a catalog that gains rows up to date, each as it was written before.

The rewritten tiles feed margins and indexes just as in an import. What the other tiles gave is carried
over from the old margin or index, so those tiles are not read.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from hats_core.arrays import from_numpy, take, to_numpy
from hats_core.dataset import StoredTable
from hats_core.dataset.finish import Leaf
from hats_core.dataset.index import index_parts
from hats_core.dataset.margin import margin_rows
from hats_core.errors import CatalogError
from hats_core.format import layout
from hats_core.shuffle import SortedRun
from hats_core.sky.healpix import KEY_COLUMN, KEY_ORDER
from hats_core.sky.margins import tiles_around
from hats_core.sky.pixels import Pixel, Tiles
from hats_core.write.index import IndexBuild
from hats_core.write.index_rows import TILE_START, IndexFeed, stored_layout
from hats_core.write.job import Job
from hats_core.write.margin import MarginBuild, MarginFeed
from hats_core.write.member import Primary
from hats_core.write.output import TableChange, TableOutput, present_illustrations
from hats_core.write.spec import EncodingSpec, TableSpec
from hats_core.write.stored import feed_from_leaves, files_of, leaf_sources
from hats_core.write.stream import Feed, Sink, stream_tiles

_NOWHERE = Pixel(KEY_ORDER, 0)
# The builders that are known to give empty sky its margin too, which new tiles there rely on.
_THOROUGH_BUILDERS = ("hats-core", "hats-import")


@dataclass(frozen=True)
class Growth:
    before: StoredTable
    after: Primary
    touched: Tiles  #: the old tiles that gain rows
    untouched: Tiles
    written: Tiles  #: what becomes of the touched tiles, and the tiles of new sky


class TableRewrite:
    """A stored table that is being written again in part, with the optional files that it has now."""

    def __init__(self, job: Job, stored: StoredTable, encoding: EncodingSpec) -> None:
        root = job.publication.root
        name = "" if stored.location == root else stored.location.relative_to(root)
        if name is None:
            raise CatalogError(
                f"The member {stored.location} lies outside {root}, and cannot change in one step with it. "
                "Move it into the collection's folder."
            )
        self.job, self.stored, self.name = job, stored, name
        present = stored.location.children()
        options = TableSpec(
            stored.properties,
            skymap_alt_orders=stored.properties.skymap_alt_orders,
            metadata=(stored.location / layout.METADATA).exists(),
            thumbnail=layout.THUMBNAIL in present,
            statistics=layout.STATISTICS in present,
            illustrations=present_illustrations(stored.location, present),
            encoding=encoding,
        )
        self.output = TableOutput(job, job.publication.destination(name), options)
        self.deletes: list[str] = []
        self.discard(layout.METADATA)

    def discard(self, path: str) -> None:
        """Have a file deleted, unless it is written anew."""
        self.deletes.append(f"{self.name}/{path}" if self.name else path)

    def keep_all_but(self, replaced: Tiles) -> list[Leaf]:
        """The leaves that stay. Those of the replaced tiles are discarded."""
        kept = []
        for pixel, files in files_of(self.stored):
            for path in (str(file.relative_to(self.stored.location)) for file in files):
                if pixel in replaced:
                    self.discard(path)
                else:
                    kept.append(Leaf(path, pixel))
        return kept


@dataclass(frozen=True)
class _OldMarginRows(MarginFeed):
    """Sends an old margin leaf's rows to the tiles that now cover its cell."""

    touched: Tiles

    def rows(self, table: pa.Table, home: Pixel) -> pa.Table:
        table = take(table, np.flatnonzero(self.touched.locate(self.reader.keys(table)) < 0))
        inside = np.flatnonzero(self.targets.touching(np.array([[home.start, home.end]])))
        if home in self.targets:
            return self.addressed(table, inside.repeat(len(table)))
        table, targets = margin_rows(table, self.reader, _NOWHERE, self.targets.select(inside), self.arcsec)
        return self.addressed(table, inside[targets])


@dataclass(frozen=True)
class GrowingMargin:
    table: TableRewrite

    def _is_reusable(self, growth: Growth) -> bool:
        old, candidates = self.table.stored, set(growth.before.tiles.with_empty_sky())
        thorough = (old.properties.builder or "").startswith(_THOROUGH_BUILDERS)
        return thorough and old.schema.equals(growth.before.schema) and set(old.tiles) <= candidates

    def _build(self, growth: Growth) -> MarginBuild:
        output, old = self.table.output, self.table.stored.properties
        if not old.margin_arcsec:
            raise CatalogError(
                f"The margin {self.table.stored.location} states no threshold. Build it again."
            )
        if not self._is_reusable(growth):
            output = replace(output, spec=replace(output.spec, properties=old.replace(builder=None)))
        return MarginBuild(output, old.margin_arcsec, old.primary_table)

    def feed(self, growth: Growth) -> MarginFeed:
        """Its targets are the margin tiles that change: those around the new rows, and those cut anew."""
        feed = self._build(growth).feed(growth.after)
        if not self._is_reusable(growth):
            return feed
        before = set(growth.before.tiles.with_empty_sky())
        changes = np.array([pixel not in before for pixel in feed.targets])
        changes[tiles_around(growth.written, feed.targets, feed.arcsec)] = True
        return replace(feed, targets=feed.targets.select(changes))

    def write(self, growth: Growth, runs: list[SortedRun]) -> TableChange:
        job, old, feed = self.table.job, self.table.stored, self.feed(growth)
        stage, replaced = (
            f"old {old.location.name}",
            old.tiles.select(old.tiles.touching(feed.targets.ranges)),
        )
        if self._is_reusable(growth):
            carry = _OldMarginRows(feed.ordering, feed.reader, feed.targets, feed.arcsec, growth.touched)
            (carried,) = feed_from_leaves(job, stage, old, [carry], replaced)
        else:
            (carried,) = feed_from_leaves(job, stage, growth.before, [feed], growth.untouched)
        return self._build(growth).write(growth.after, [*carried, *runs], self.table.keep_all_but(replaced))


@dataclass(frozen=True)
class _OldIndexRows(Feed):
    """The rows of an old index that lead to untouched tiles."""

    new: IndexFeed
    touched: Tiles

    def rows(self, table: pa.Table, home: Pixel) -> pa.Table:
        if self.new.spec.with_pixel:
            orders, pixels = (
                to_numpy(table[name]).astype(np.int64) for name in (layout.ORDER_COLUMN, layout.PIXEL_COLUMN)
            )
            places = pixels << 2 * (KEY_ORDER - orders)
        else:
            places = to_numpy(table[KEY_COLUMN])
        table = table.append_column(TILE_START, from_numpy(places)).select(self.ordering.schema.names)
        return self.new.findable(
            table.filter(from_numpy(self.touched.locate(places) < 0)).cast(self.ordering.schema)
        )


@dataclass(frozen=True)
class GrowingIndex:
    table: TableRewrite

    def _build(self) -> IndexBuild:
        old = self.table.stored
        return IndexBuild(self.table.output, stored_layout(old), old.properties.primary_table)

    def feed(self, growth: Growth) -> IndexFeed:
        return self._build().feed(growth.after)

    def write(self, growth: Growth, runs: list[SortedRun]) -> TableChange:
        job, old, feed = self.table.job, self.table.stored, self.feed(growth)
        parts = index_parts(old)
        for part in parts:
            self.table.discard(part.path)
        sources = leaf_sources(job, old.reader, [(_NOWHERE, [old.file(part.path)]) for part in parts])
        carry = _OldIndexRows(feed.ordering, feed, growth.touched)
        (carried,) = stream_tiles(job, f"old {old.location.name}", sources, Sink(feeds=(carry,))).fed
        return self._build().write(growth.after, [*carried, *runs])
