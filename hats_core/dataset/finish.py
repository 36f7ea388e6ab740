"""Write all that describes a table once its leaves are there. Every kind of table ends this way."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hats_core.arrays import sort_table
from hats_core.dataset.publication import Destination
from hats_core.errors import CatalogError, HatsWarning, NotFoundError
from hats_core.format import layout
from hats_core.format.parquet import ParquetSource
from hats_core.format.parquet_writer import write_parquet
from hats_core.format.partition_info import tiles_to_csv
from hats_core.format.properties import Properties
from hats_core.format.skymap import SkyMap, SkyMapPieces, write_skymap
from hats_core.format.statistics import column_ranges, group_statistics, statistics_table
from hats_core.sky.healpix import KEY_COLUMN
from hats_core.sky.pixels import Pixel, Tiles
from hats_core.storage import Location, each_file

MOST_METADATA_CHUNKS = 2_000_000  # about 300 MB on disk
_MEMORY_PER_CHUNK = 1300  # parsed, and once more as the bytes that are written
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
    memory: int = MOST_METADATA_CHUNKS * _MEMORY_PER_CHUNK  #: what gathering `_metadata` may take


def finish_table(destination: Destination, draft: Draft, extras: Extras) -> Properties:
    """Write the metadata, sky maps, partition list and properties. Returns the last."""
    properties = draft.properties
    destination.suffixes.add(properties.suffix)
    rows, statistics = _write_metadata(destination, draft, extras)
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
            properties.stamped(_size(destination, draft.leaves)),
            draft.schema,
            tiles,
            picture_map(draft.skymap_order or 0, draft.skymap) if draft.skymap else None,
            column_ranges(statistics),
        )
        for name, data in extras.illustrate(overview).items():
            destination.add(name).write_bytes(data)
    return write_properties(destination, properties, _size(destination, draft.leaves))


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
    write_skymap(
        [destination.add(layout.SKYMAP), destination.add(layout.POINT_MAP)], order, pieces, properties.frame
    )
    for other in alt_orders:
        write_skymap([destination.add(layout.skymap_path(other))], other, pieces, properties.frame)
    return properties.replace(skymap_order=order, skymap_alt_orders=sorted(alt_orders))


def write_properties(destination: Destination, properties: Properties, nbytes: int) -> Properties:
    """Stamp and write the properties of a table or a collection of this size."""
    properties = properties.stamped(nbytes)
    names = (
        (layout.PROPERTIES, layout.LEGACY_PROPERTIES)
        if properties.product_type
        else (layout.COLLECTION_PROPERTIES,)
    )
    for name in names:
        destination.add(name).write_bytes(properties.to_bytes())
    return properties


def _size(destination: Destination, leaves: Sequence[Leaf]) -> int:
    """The bytes of the table's files, from a listing or two rather than a request for each."""
    wanted = {*destination.written, *(leaf.path for leaf in leaves)}
    sizes = {path: info.size for path, info in destination.final.files().items() if path in wanted}
    if not destination.in_place:
        sizes |= {path: info.size for path, info in destination.stage.files().items() if path in wanted}
    return sum(sizes.values())


def _footers(destination: Destination, leaves: Sequence[Leaf]) -> Iterator[tuple[Leaf, pq.FileMetaData]]:
    def read(leaf: Leaf) -> tuple[Leaf, pq.FileMetaData]:
        file = destination.current(leaf.path)
        try:
            with ParquetSource(file) as source:
                if leaf.rows in (None, source.metadata.num_rows):
                    return leaf, source.metadata
        except NotFoundError:
            pass
        raise CatalogError(f"{file} is missing, or does not hold the rows it was given. Build it again.")

    return each_file(destination.final, read, leaves)


def _write_metadata(
    destination: Destination, draft: Draft, extras: Extras
) -> tuple[int, list[dict[str, Any]]]:
    """Write `_common_metadata` and `_metadata`. Returns the rows, and any statistics that are needed."""
    sink = pa.BufferOutputStream()
    pq.ParquetWriter(sink, draft.schema).close()
    gathered: pq.FileMetaData | None = pq.read_metadata(pa.BufferReader(sink.getvalue()))
    _write_footer(destination.add(layout.COMMON_METADATA), gathered)
    most_chunks = min(MOST_METADATA_CHUNKS, extras.memory // _MEMORY_PER_CHUNK)
    # Other readers find an index's parts through `_metadata` alone, so an index keeps it at any size.
    essential = draft.properties.kind == "index"
    rows, chunks, first = 0, 0, True
    statistics: list[dict[str, Any]] = []
    for leaf, footer in _footers(destination, draft.leaves):
        rows += footer.num_rows
        chunks += footer.num_row_groups * footer.num_columns
        if leaf.pixel and (extras.statistics or extras.illustrate):
            statistics.extend(group_statistics(leaf.pixel, footer))
        if not extras.metadata or (chunks > most_chunks and not essential):
            gathered = None
        if gathered is not None:
            footer.set_file_path(leaf.path.removeprefix(f"{layout.DATASET}/"))
            gathered = footer if first else _appended(gathered, footer, leaf)
            first = False
    if gathered is not None:
        _write_footer(destination.add(layout.METADATA), gathered)
    elif extras.metadata and chunks > most_chunks:
        message = (
            f"{layout.METADATA} is left out: it would list {chunks:,} column chunks, and {most_chunks:,} fit."
        )
        warnings.warn(f"{message} The catalog opens without it.", HatsWarning, stacklevel=2)
    return rows, statistics


def _appended(gathered: pq.FileMetaData, footer: pq.FileMetaData, leaf: Leaf) -> pq.FileMetaData:
    try:
        gathered.append_row_groups(footer)
    except RuntimeError:
        raise CatalogError(
            f"The Parquet schema of {leaf.path} differs from that of the other leaves. "
            "Import the catalog again."
        ) from None
    return gathered


def _write_footer(file: Location, footer: pq.FileMetaData) -> None:
    with file.writer() as sink:
        footer.write_metadata_file(sink)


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
