"""Bring a margin up to date: its tiles around a change are written again, mostly from their own rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from hats_core.arrays import take
from hats_core.errors import CatalogError
from hats_core.shuffle import SortedRun
from hats_core.sky.healpix import KEY_ORDER
from hats_core.sky.margins import tiles_around
from hats_core.sky.pixels import Pixel, Tiles
from hats_core.table.margin import margin_rows
from hats_core.write.margin import MarginBuild, MarginFeed
from hats_core.write.member import Primary
from hats_core.write.output import TableChange
from hats_core.write.rewrite.edits import TileChanges
from hats_core.write.rewrite.target import TableRewrite
from hats_core.write.stored import feed_from_leaves

_NOWHERE = Pixel(KEY_ORDER, 0)
# The builders that are known to give empty sky its margin too, which new tiles there rely on.
_COMPLETE_BUILDERS = ("hats-core", "hats-import")


@dataclass(frozen=True)
class _OldMarginRows(MarginFeed):
    """Sends an old margin leaf's rows to the tiles that now cover its cell."""

    rewritten: Tiles  #: the catalog's tiles that give their rows anew

    def rows(self, table: pa.Table, home: Pixel) -> pa.Table:
        table = take(table, np.flatnonzero(self.rewritten.locate(self.reader.keys(table)) < 0))
        inside = np.flatnonzero(self.targets.touching(np.array([[home.start, home.end]])))
        if home in self.targets:
            return self.addressed(table, inside.repeat(len(table)))
        table, targets = margin_rows(table, self.reader, _NOWHERE, self.targets.select(inside), self.arcsec)
        return self.addressed(table, inside[targets])


@dataclass(frozen=True)
class MarginRewrite:
    table: TableRewrite
    changes: TileChanges

    @property
    def _is_complete(self) -> bool:
        """Whether the old margin has all the rows that ours would have."""
        old, before = self.table.stored, self.changes.before
        is_known = (old.properties.builder or "").startswith(_COMPLETE_BUILDERS)
        return (
            is_known
            and not self.table.is_outdated
            and old.schema.equals(before.schema)
            and set(old.tiles) <= set(before.tiles.with_empty_sky())
        )

    def _is_reusable(self, after: Primary) -> bool:
        return self._is_complete and after.schema.equals(self.changes.before.schema)

    def _build(self) -> MarginBuild:
        output, old = self.table.output, self.table.output.spec.properties
        if not old.margin_arcsec:
            raise CatalogError(
                f"The margin {self.table.stored.location} states no threshold. Build it again."
            )
        if not self._is_complete:
            output = replace(output, spec=replace(output.spec, properties=old.replace(builder=None)))
        return MarginBuild(output, old.margin_arcsec, old.primary_table)

    def feed(self, primary: Primary) -> MarginFeed:
        """Its targets are the margin tiles that change: those around the written rows, and those cut anew."""
        feed = self._build().feed(primary)
        if not self._is_reusable(primary):
            return feed
        before = set(self.changes.before.tiles.with_empty_sky())
        changes = np.array([pixel not in before for pixel in feed.targets])
        for homes in (self.changes.rewritten, self.changes.partition.tiles):
            changes[tiles_around(homes, feed.targets, feed.arcsec)] = True
        return replace(feed, targets=feed.targets.select(changes))

    def write(self, primary: Primary, runs: list[SortedRun]) -> TableChange:
        job, old, feed = self.table.job, self.table.stored, self.feed(primary)
        before, targets = self.changes.before, feed.targets
        # Where tiles have gone, one target covers several old ones. Their leaves would repeat rows.
        cells = before.tiles.with_empty_sky()
        is_covered = (cells.orders[cells.locate(targets.starts)] <= targets.orders) & self._is_reusable(
            primary
        )
        carried, unknown = targets.select(is_covered), targets.select(~is_covered)

        carry = _OldMarginRows(feed.ordering, feed.reader, carried, feed.arcsec, self.changes.rewritten)
        leaves = old.tiles.within(carried.ranges)
        (old_runs,) = feed_from_leaves(job, f"old {old.location.name}", old, [carry], leaves)
        kept = self.changes.kept
        around = kept.select(tiles_around(unknown, kept, feed.arcsec)) if len(unknown) else unknown
        (more,) = feed_from_leaves(
            job, f"around {old.location.name}", before, [replace(feed, targets=unknown)], around
        )
        replaced = old.tiles.within(targets.ranges)
        return self._build().write(primary, [*old_runs, *more, *runs], *self.table.divide_files(replaced))
