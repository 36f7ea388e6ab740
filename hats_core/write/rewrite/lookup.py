"""Find the rows or detections that have some keys, among the stored ones and those that a change adds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from hats_core.expression.operators import compare, find_among, refer_to, to_node
from hats_core.format import layout
from hats_core.keys import distinct_keys
from hats_core.shuffle import SortedRun
from hats_core.sky.healpix import KEY_COLUMN
from hats_core.sky.pixels import Pixel, Tiles
from hats_core.table.index import look_up
from hats_core.table.row_keys import UniqueKey
from hats_core.write.counting import count_by_tile
from hats_core.write.index_rows import place_entries
from hats_core.write.job import Job
from hats_core.write.keyed_rows import POSITION, KeyedRows, KeyFeed
from hats_core.write.patches import AddDetections
from hats_core.write.rewrite.edits import RowEdits
from hats_core.write.rewrite.removal import Removal, select_tiles
from hats_core.write.rewrite.target import RewriteTarget, is_outdated
from hats_core.write.stream import Feed, Sink, stream_tiles
from hats_core.write.tiles import feed_from_runs
from hats_core.write.unique import KeyCheck

_REPLACE_OR_REMOVE = (
    "To replace what is stored, append with --replace (replace=True); otherwise give the input other keys."
)


def find_owners(
    job: Job,
    stage: str,
    target: RewriteTarget,
    edits: RowEdits,
    wanted: KeyedRows,
    fields: Sequence[pa.Field] = (),
) -> KeyedRows:
    """The position and these `fields` of all that has a wanted key after some edits, and maybe of more."""
    keys = wanted.read_few_keys(job)
    feed = replace(KeyFeed.of(wanted.key, [POSITION, *fields]), among=keys)
    return _feed_edited(job, stage, target, edits, feed, find_tiles(job, target, wanted, keys), None)


def read_found(
    job: Job, stage: str, target: RewriteTarget, edits: RowEdits, found: Removal, feed: KeyFeed
) -> KeyedRows:
    """Feed what has been found, from just the tiles that hold it."""
    tiles = target.table.tiles
    tiles = tiles.select(count_by_tile(job, found.runs, found.ordering, tiles) > 0)
    return _feed_edited(job, stage, target, edits, feed, tiles, found)


def _feed_edited(
    job: Job,
    stage: str,
    target: RewriteTarget,
    edits: RowEdits,
    feed: KeyFeed,
    tiles: Tiles,
    only: Removal | None,
) -> KeyedRows:
    stored = replace(feed, reader=target.reader)
    columns = [*stored.columns, *(edits.removal.rule.paths if edits.removal else ())]
    sources = target.read_tiles(job, tiles, columns)
    if edits.removal:
        sources = edits.removal.divide(sources)
    if only:
        sources = only.divide(sources, keeps_removed=True)
    (runs,) = stream_tiles(job, stage, sources, Sink(feeds=(stored,))).fed
    if edits.added:
        runs += feed_from_runs(job, f"new {stage}", edits.added, edits.ordering, [feed])[0]
    return feed.collect(job, stage, runs)


def find_tiles(job: Job, target: RewriteTarget, wanted: KeyedRows, keys: pa.Array | None) -> Tiles:
    """The stored tiles that may hold a wanted key, by an index or else by their statistics.

    `keys` are the wanted keys, unless they are too many. Then only their range is of use.
    """
    table, key = target.table, wanted.key
    if not wanted.runs:
        return Tiles.of([])
    if target.schema_change and not all(map(target.schema_change.leaves_alone, key.paths)):
        return table.tiles
    columns = [refer_to(path, target.schema) for path in key.paths]
    if keys is None:
        ends = [part for run in wanted.runs for (part,) in run.bounds(wanted.ordering)]
        if not pa.types.is_integer(key.type) or min(map(len, ends)) < 2:  # a null has no value
            return table.tiles
        least, greatest = (to_node(extreme(ends)[1]) for extreme in (min, max))
        return select_tiles(table, [compare(">=", columns[0], least), compare("<=", columns[0], greatest)])
    with job.timed("look up"):
        values = [distinct_keys(each) for each in key.decode(keys)]
        tiles = select_tiles(table, list(map(find_among, columns, values)))
        unique = [key.paths, *(each.key.paths for each in target.unique_keys)]
        for path, own in zip(key.paths, values, strict=True):
            # A mere part of a key, such as a band, could lead to most of an index's entries.
            index = target.indexes.get(path) if (path,) in unique else None
            if index and is_outdated(job, index):
                continue
            if len(tiles) and index and {KEY_COLUMN, layout.PIXEL_COLUMN} & set(index.schema.names):
                has_key = KEY_COLUMN in index.schema.names
                places = [KEY_COLUMN] if has_key else [layout.ORDER_COLUMN, layout.PIXEL_COLUMN]
                numbers = np.unique(tiles.locate(place_entries(look_up(index, own, places))))
                return tiles.select(numbers[numbers >= 0])
        return tiles


@dataclass(frozen=True)
class _CellFeed(Feed):
    feed: KeyFeed
    patch: AddDetections  #: without its runs

    def rows(self, table: pa.Table, home: Pixel) -> pa.Table:
        return self.feed.rows(self.patch.as_rows(table), home)


def feed_new_detections(job: Job, stage: str, patch: AddDetections, feed: KeyFeed) -> list[SortedRun]:
    """The feed's runs. It may use the detections' fields, and their objects' key and position."""
    cells = _CellFeed(feed.ordering, feed, replace(patch, runs=()))
    return feed_from_runs(job, stage, patch.runs, patch.ordering, [cells])[0]


def plan_key_checks(job: Job, target: RewriteTarget, edits: RowEdits, kept: Tiles) -> list[KeyCheck]:
    """The checks that keep the declared keys unique, when the leaves of all but these tiles are written.

    Only the keys that the edits bring in are looked for, in the tiles that may hold them.
    """
    checks = []
    for number, unique in enumerate(target.unique_keys, 1):
        stage, key, tiles = f"key {number}", unique.key, kept
        if key.paths in target.new_keys:
            check = KeyCheck.of(unique)
        elif edits.keeps_unique(key) or not (new := _read_new_keys(job, stage, edits, unique)).rows:
            continue
        else:
            among = new.read_few_keys(job)
            check = KeyCheck(replace(KeyFeed.of(key), among=among), way_out=_REPLACE_OR_REMOVE)
            tiles = kept.within(find_tiles(job, target, new, among).ranges)
        sources, sink = target.read_tiles(job, tiles, key.paths), Sink(feeds=(check.feed,))
        checks.append(replace(check, kept=stream_tiles(job, f"stored {stage}", sources, sink).fed[0]))
    return checks


def _read_new_keys(job: Job, stage: str, edits: RowEdits, unique: UniqueKey) -> KeyedRows:
    feed, runs = KeyCheck.of(unique).feed, []
    if edits.added:
        runs += feed_from_runs(job, f"new {stage}", edits.added, edits.ordering, [feed])[0]
    for patch in edits.patches:
        if isinstance(patch, AddDetections) and patch.nest == unique.key.nest:
            runs += feed_new_detections(job, f"nested {stage}", patch, feed)
    return feed.collect(job, f"new {stage}", runs)
