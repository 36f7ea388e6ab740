"""Append: merge new rows into the tiles that gain some, and stage just the files that change."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from hats_core.dataset import StoredCollection, StoredTable, open_stored
from hats_core.errors import ArgumentError, CatalogError
from hats_core.format import layout
from hats_core.format.properties import Properties
from hats_core.format.skymap import SkyMap, SkyMapFile, SkyMapPieces
from hats_core.shuffle import SortedRun, is_sortable
from hats_core.sky.partitioning import WHOLE_SKY, Counter, Histogram, Partition, Tiling
from hats_core.sky.pixels import Tiles, merge_ranges
from hats_core.write.collection import CollectionOutput
from hats_core.write.counting import run_counter
from hats_core.write.job import Job, Outcome, RowCounts
from hats_core.write.member import Primary
from hats_core.write.neighbours import warn_of_dependants
from hats_core.write.rewrite_members import GrowingIndex, GrowingMargin, Growth, TableRewrite
from hats_core.write.stored import feed_from_leaves
from hats_core.write.stream import Sink, stream_tiles
from hats_core.write.tiles import PATH_COLUMNS, PositionFeed, choose_partition, merged_tiles
from hats_import.builds import repeats
from hats_import.builds.catalog import keep_rejected
from hats_import.builds.ingest import Ingested, ingest, plan_reading
from hats_import.readers import InputSpec
from hats_import.specs import AppendSpec


def build_append(job: Job, arguments: AppendSpec) -> Outcome:
    stored = open_stored(job.publication.root)
    collection = stored if isinstance(stored, StoredCollection) else None
    table = stored.main if isinstance(stored, StoredCollection) else stored
    _check_appendable(table, collection)
    main = TableRewrite(job, table, arguments.encoding)
    members: list[GrowingMargin | GrowingIndex] = []
    if collection:
        members += [
            GrowingMargin(TableRewrite(job, margin, arguments.encoding)) for margin in collection.margins
        ]
        members += [
            GrowingIndex(TableRewrite(job, index, arguments.encoding))
            for index in collection.indexes.values()
        ]
    page = CollectionOutput(job, job.publication.destination(), updates=True) if collection else None
    output = page.watching(main.output) if page else main.output

    ingested, fingerprints = _new_rows(job, table, arguments)
    count_new = run_counter(job, ingested.runs, ingested.ordering)
    touched = _touched(table.tiles, ingested.histogram(job), count_new)
    (old_runs,) = feed_from_leaves(
        job, "tiles", table, [PositionFeed(ingested.ordering, table.reader)], touched
    )
    runs = [*old_runs, *ingested.runs]
    partition = _partition(job, table, arguments, ingested, runs)
    untouched = table.tiles.select(~table.tiles.touching(touched.ranges))
    after = Primary(_properties(table, arguments), table.schema, Tiles.of([*untouched, *partition.tiles]))
    growth = Growth(table, after, touched, untouched, partition.tiles)

    writer = output.leaf_writer(
        table.schema, ingested.ordering.by, (table.properties.total_rows or 0) + ingested.rows
    )
    sources = merged_tiles(job, runs, ingested.ordering, partition, table.schema)
    streamed = stream_tiles(job, "reduce", sources, Sink(writer, tuple(m.feed(growth) for m in members)))
    built = {
        m.table.name: m.write(growth, fed).properties for m, fed in zip(members, streamed.fed, strict=True)
    }
    skymap = (table.skymap.order, _grown_map(table.skymap, count_new)) if table.skymap else None
    repeats.write_fingerprints(output.destination, fingerprints)
    kept = main.keep_all_but(touched)
    built[main.name] = output.finish(
        after.properties, table.schema, streamed.leaves, kept=kept, skymap=skymap
    ).properties
    _keep_rejected(job, ingested)
    if page:
        page.finish(stored.properties, built)
    else:
        warn_of_dependants(table.location)
    counts = RowCounts(built[main.name].total_rows, len(after.tiles), ingested.rejected, ingested.rows)
    deletes = [path for each in (main, *(member.table for member in members)) for path in each.deletes]
    return Outcome(deletes, counts, "append", {"added_rows": ingested.rows})


def _check_appendable(table: StoredTable, collection: StoredCollection | None) -> None:
    if table.kind not in ("object", "source", "map"):
        raise ArgumentError(
            f"{table.location} is of kind {table.kind}. Append to the catalog that it belongs to."
        )
    if collection and collection.properties.extensions:
        raise CatalogError(
            f"{collection.location} has extensions, which would lack the new rows. Append to the catalog "
            "that it was split from, and split that again."
        )


def _new_rows(job: Job, table: StoredTable, arguments: AppendSpec) -> tuple[Ingested, list[str]]:
    """The input as runs of the catalog's types, and the fingerprints of all that the catalog will hold."""
    plan = plan_reading(job, _input_spec(job, table, arguments))
    new, old = repeats.fingerprints(plan), repeats.stored_fingerprints(table)
    if not arguments.force:
        repeats.refuse_repeated_files(table, plan, new, old)
    sort_columns = table.properties.sort_columns
    if not all(
        name in plan.schema.names and is_sortable(plan.schema.field(name).type) for name in sort_columns
    ):
        sort_columns = ()
    ingested = ingest(job, plan, sort_columns, arguments.expected_rows)
    if not arguments.force:
        with job.timed("plan"):
            repeats.refuse_repeated_rows(table, job.scratch, ingested.runs, ingested.ordering)
    return ingested, [*old, *new]


def _input_spec(job: Job, table: StoredTable, arguments: AppendSpec) -> InputSpec:
    spec, positions = arguments.input, table.reader.position_columns
    ra, dec = positions or (None, None)
    if spec.ra_column not in (None, ra) or spec.dec_column not in (None, dec):
        raise ArgumentError(f"The catalog's position columns are {ra} and {dec}. Leave out --ra and --dec.")
    return replace(
        spec,
        ra_column=ra,
        dec_column=dec,
        use_healpix_29=spec.use_healpix_29 or not positions,
        target_schema=pa.schema([field for field in table.schema if not _repeats_path(table, field.name)]),
    )


def _repeats_path(table: StoredTable, name: str) -> bool:
    """Whether a column is one in which an older catalog repeats each leaf's path."""
    return name in PATH_COLUMNS and set(PATH_COLUMNS) <= set(table.schema.names)


def _touched(tiles: Tiles, coarse: Histogram, count: Counter) -> Tiles:
    """The tiles that gain rows."""
    near = tiles.select(tiles.touching(coarse.ranges))
    deep = near.select(near.orders > coarse.order)
    if not len(deep):
        return near
    fine = count(merge_ranges(deep.ranges), int(deep.orders.max()))
    return near.select((near.orders <= coarse.order) | near.touching(fine.ranges))


def _partition(
    job: Job, table: StoredTable, arguments: AppendSpec, ingested: Ingested, runs: list[SortedRun]
) -> Partition:
    """The tiles to write: the touched ones, split where they are full, and tiles for new sky."""
    properties = table.properties
    by_bytes = bool(properties.max_bytes) and not arguments.pixel_threshold
    threshold = properties.max_bytes if by_bytes else arguments.pixel_threshold or properties.max_rows
    tiling = Tiling(
        threshold=int(threshold or Tiling.threshold),
        by_bytes=by_bytes,
        lowest_order=int(table.tiles.orders.min()) if len(table.tiles) else 0,
        existing=tuple(table.tiles),
        growing=True,
    )
    return choose_partition(job, runs, ingested.ordering, tiling)


def _properties(table: StoredTable, arguments: AppendSpec) -> Properties:
    most = max(table.properties.max_rows or 0, int(arguments.pixel_threshold or 0))
    return table.properties.replace(max_rows=most or None)


def _grown_map(old: SkyMapFile, count_new: Counter) -> SkyMapPieces:
    counts = count_new(WHOLE_SKY, old.order)

    def pieces() -> Iterator[SkyMap]:
        new = SkyMap(old.order, counts.cells, counts.rows)
        for piece in (piece for piece in old.pieces() if len(piece.cells)):
            due = int(new.cells.searchsorted(piece.cells.max(), "right"))
            yield SkyMap.total(old.order, [piece, new.slice(0, due)]) if due else piece
            new = new.slice(due)
        yield new

    return pieces


def _keep_rejected(job: Job, ingested: Ingested) -> None:
    number = 1
    while ingested.rejected and (job.publication.root / layout.rejected_rows_path(number)).exists():
        number += 1
    keep_rejected(job, ingested, layout.rejected_rows_path(number))
