"""Write all that describes a table once its leaves are there. Every kind of table ends this way."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hats_core.arrays import sort_table
from hats_core.errors import CatalogError, HatsWarning, NotFoundError
from hats_core.format import layout
from hats_core.format.manifest import Entry
from hats_core.format.manifest_writer import ManifestWriter
from hats_core.format.partition_info import tiles_to_csv
from hats_core.format.partition_statistics import column_ranges, group_statistics, statistics_table
from hats_core.format.properties import Properties
from hats_core.format.skymap import SkyMap, SkyMapPieces, write_skymap
from hats_core.parquet.footer import Footer
from hats_core.parquet.metadata_file import MetadataFile, empty_footer, write_footer
from hats_core.parquet.reader import ParquetSource
from hats_core.parquet.writer import write_parquet
from hats_core.sky.healpix import KEY_COLUMN
from hats_core.sky.pixels import Pixel, Tiles
from hats_core.storage import Location, each_file
from hats_core.versions.identities import FoundFile, find_kept_entry, read_entry
from hats_core.versions.listing import list_dataset
from hats_core.versions.staging import Destination

MOST_METADATA_CHUNKS = 2_000_000  # about 300 MB on disk
_MEMORY_PER_CHUNK = 1300  # what a reader of `_metadata`, such as the verifier, takes
_PICTURE_ORDER = 8


class Leaf(NamedTuple):
    """A data file, by its path from the table's root. The parts of an index have no pixel."""

    path: str
    pixel: Pixel | None
    rows: int | None = None  #: if known, the footer must agree


@dataclass(frozen=True)
class Draft:
    """A table whose leaves are written. They are in sky order, and the new ones added to the destination."""

    properties: Properties
    schema: pa.Schema
    leaves: Sequence[Leaf]
    skymap_order: int | None = None
    skymap: SkyMapPieces | None = None


@dataclass(frozen=True)
class Overview:
    """What pictures and summary pages are made from."""

    location: Location  #: where the table will be
    properties: Properties
    schema: pa.Schema
    tiles: Tiles
    skymap: SkyMap | None
    ranges: dict[str, tuple[Any, Any]]  #: the least and greatest value of each column and `nest.field`
    collection: Properties | None = None  #: if the page is for the collection at `location`, its properties


@dataclass(frozen=True)
class Extras:
    """The optional files."""

    metadata: bool = True
    thumbnail: bool = False
    statistics: bool = False
    skymap_alt_orders: tuple[int, ...] = ()
    #: Gives the pictures and pages, by file name.
    illustrate: Callable[[Overview], dict[str, bytes]] | None = None
    memory: int = MOST_METADATA_CHUNKS * _MEMORY_PER_CHUNK  #: what reading `_metadata` may take


def finish_table(destination: Destination, draft: Draft, extras: Extras) -> Properties:
    """Write the metadata, sky maps, partition list and properties. Returns the last."""
    properties = draft.properties
    destination.suffixes.add(properties.suffix)
    rows, leaf_bytes, statistics = _describe_leaves(destination, draft, extras)
    properties = properties.replace(total_rows=rows)
    tiles = Tiles.of(dict.fromkeys(leaf.pixel for leaf in draft.leaves if leaf.pixel))
    if properties.kind != "index":
        properties = write_tiles(destination, properties, tiles)
    if draft.skymap and draft.skymap_order is not None:
        properties = write_skymaps(
            destination, properties, draft.skymap_order, draft.skymap, extras.skymap_alt_orders
        )
    if extras.thumbnail:
        _write_thumbnail(destination, draft)
    if extras.statistics:
        table = statistics_table(statistics)
        write_parquet(destination.add(layout.STATISTICS), table.schema, [table])
    if extras.illustrate:
        overview = Overview(
            destination.final,
            properties.stamped(leaf_bytes + _other_bytes(destination)),
            draft.schema,
            tiles,
            picture_map(draft.skymap_order or 0, draft.skymap) if draft.skymap else None,
            column_ranges(statistics),
        )
        for name, data in extras.illustrate(overview).items():
            destination.add(name).write_bytes(data)
    return write_properties(destination, properties, leaf_bytes + _other_bytes(destination))


def write_tiles(destination: Destination, properties: Properties, tiles: Tiles) -> Properties:
    destination.add(layout.PARTITION_INFO).write_bytes(tiles_to_csv(tiles))
    order = int(tiles.orders.max()) if len(tiles) else properties.order or 0
    return properties.replace(order=order, sky_fraction=f"{tiles.sky_fraction:.5f}")


def write_skymaps(
    destination: Destination,
    properties: Properties,
    order: int,
    pieces: SkyMapPieces,
    alt_orders: Sequence[int],
) -> Properties:
    for each, paths in layout.skymap_files(order, alt_orders):
        digest = write_skymap(list(map(destination.add, paths)), each, pieces, properties.frame)
        destination.digests |= dict.fromkeys(paths, digest)
    return properties.replace(skymap_order=order, skymap_alt_orders=sorted(alt_orders))


def write_properties(destination: Destination, properties: Properties, nbytes: int) -> Properties:
    """Stamp and write the properties of a table or a collection of this size."""
    properties = properties.stamped(nbytes)
    for name in layout.properties_files(properties.product_type):
        destination.add(name).write_bytes(properties.to_bytes() + layout.VERSIONS_NOTE)
    return properties


def _other_bytes(destination: Destination) -> int:
    """The size of what was written beside the leaves, less the record that depends on where the input lay."""
    paths = [p for p in destination.written if not layout.is_data_file(p) and p != layout.INPUT_FINGERPRINTS]
    return sum(each_file(destination.final, lambda path: destination.current(path).info().size, paths))


def write_schema(destination: Destination, schema: pa.Schema) -> pq.FileMetaData:
    """Write `_common_metadata`. Returns it, with the schema as readers will get it."""
    footer = empty_footer(schema)
    write_footer(destination.add(layout.COMMON_METADATA), footer)
    return footer


class _InspectedLeaf(NamedTuple):
    entry: Entry
    footer: Footer | None
    is_kept: bool  #: whether the old manifest has its statistics


class _LeafInspector:
    """Finds each leaf's entry: in the old manifest if it is kept, and otherwise in its footer."""

    def __init__(self, destination: Destination, leaves: Sequence[Leaf]) -> None:
        self._destination = destination
        is_any_kept = any(leaf.path not in destination.written for leaf in leaves)
        self.old = destination.find_old_manifest() if is_any_kept else None
        self._first: Footer | None = None
        # A store may state a file's version in another way when it is read. A disk needs no listing.
        self._written = None if destination.folder.is_local else list_dataset(destination.folder)
        self._kept = destination.list_dataset() if is_any_kept else {}

    def count_kept_groups(self, leaves: Sequence[Leaf]) -> int:
        if not self.old:
            return 0
        groups, numbers, written = self.old.numbers("groups"), self.old.by_path, self._destination.written
        return sum(
            int(groups[numbers[each.path]])
            for each in leaves
            if each.path in numbers and each.path not in written
        )

    def inspect(self, leaf: Leaf, needs_footer: bool) -> _InspectedLeaf:
        location, is_new = self._destination.current(leaf.path), leaf.path in self._destination.written
        listing = self._written if is_new else self._kept
        with suppress(NotFoundError):
            if listing is None or leaf.path in listing:
                info, kept = listing[leaf.path] if listing else None, None
                if info and not is_new:
                    kept = find_kept_entry(leaf.path, FoundFile(location, info), self.old)
                if kept and not needs_footer:
                    entry, footer = kept, None
                else:
                    known = kept.record if kept else None
                    entry, footer = read_entry(
                        leaf.path, leaf.pixel, location, info, known=known, is_own=is_new, like=self._first
                    )
                    self._first = self._first or footer
                if leaf.rows in (None, entry.rows):
                    return _InspectedLeaf(entry, footer, kept is not None)
        raise CatalogError(f"{location} is missing, or does not hold the rows it was given. Build it again.")


def _describe_leaves(
    destination: Destination, draft: Draft, extras: Extras
) -> tuple[int, int, list[dict[str, Any]]]:
    """Write the schema, the manifest and `_metadata`. Returns the rows, bytes and needed statistics."""
    empty = write_schema(destination, draft.schema)
    gathered: MetadataFile | None = MetadataFile()
    inspector = _LeafInspector(destination, draft.leaves)
    # Other readers find an index's parts through `_metadata` alone, so an index keeps it at any size.
    most_chunks = min(MOST_METADATA_CHUNKS, extras.memory // _MEMORY_PER_CHUNK)
    most_groups = math.inf if draft.properties.kind == "index" else most_chunks / max(empty.num_columns, 1)
    if not extras.metadata or inspector.count_kept_groups(draft.leaves) > most_groups:
        gathered = None
    wants_statistics = bool(extras.statistics or extras.illustrate)
    inspect = partial(inspector.inspect, needs_footer=wants_statistics or gathered is not None)
    rows = nbytes = groups = 0
    statistics: list[dict[str, Any]] = []
    with ManifestWriter(empty.schema.to_arrow_schema(), inspector.old) as manifest:
        for entry, footer, is_kept in each_file(destination.final, inspect, draft.leaves):
            manifest.keep(entry) if is_kept else manifest.add(entry, footer)
            rows, nbytes, groups = rows + entry.rows, nbytes + entry.record.size, groups + entry.groups
            if footer is not None and entry.pixel and wants_statistics:
                statistics.extend(group_statistics(entry.pixel, footer.metadata))
            if footer is None or gathered is None or groups > most_groups:
                gathered = None
            else:
                gathered.add(footer, entry.path.removeprefix(f"{layout.DATASET}/"))
        destination.manifest = manifest.write(destination.root_stage)
    if gathered:
        with destination.add(layout.METADATA).writer() as sink:
            gathered.write(sink)
    elif gathered is not None:
        write_footer(destination.add(layout.METADATA), empty)
    elif extras.metadata:
        chunks = groups * empty.num_columns
        message = (
            f"{layout.METADATA} is left out: it would list {chunks:,} column chunks, and {most_chunks:,} fit."
        )
        warnings.warn(f"{message} The catalog opens without it.", HatsWarning, stacklevel=2)
    return rows, nbytes, statistics


def _write_thumbnail(destination: Destination, draft: Draft) -> None:
    """The first row of each leaf, or of as many evenly spread leaves as a tile may have rows."""

    def first_row(leaf: Leaf) -> pa.Table:
        with ParquetSource(destination.current(leaf.path)) as source:
            head = next(source.chunks(1 << 20), source.schema.empty_table())
            return head.take(list(range(min(len(head), 1)))).cast(draft.schema)

    count = min(len(draft.leaves), draft.properties.max_rows or len(draft.leaves))
    leaves = [draft.leaves[number] for number in np.linspace(0, len(draft.leaves) - 1, count).astype(int)]
    table = pa.concat_tables([draft.schema.empty_table(), *each_file(destination.final, first_row, leaves)])
    table = sort_table(table, [KEY_COLUMN]) if KEY_COLUMN in table.column_names else table
    write_parquet(destination.add(layout.THUMBNAIL), draft.schema, [table.combine_chunks()])


def picture_map(order: int, pieces: SkyMapPieces) -> SkyMap:
    """A sky map, summed up if it has more cells than a picture could show."""
    if sum(len(piece.cells) for piece in pieces()) > 1_000_000:
        order = min(order, _PICTURE_ORDER)
    return SkyMap.total(order, (piece.at(order) for piece in pieces()))
