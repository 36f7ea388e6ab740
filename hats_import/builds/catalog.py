"""Import a catalog: map the input, choose tiles from its counts, reduce, and finish."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from hats_core.convert.columns import column_paths
from hats_core.dataset import finish
from hats_core.errors import ArgumentError, HatsWarning
from hats_core.format import layout
from hats_core.format.properties import Properties
from hats_core.format.provenance import check_named_columns
from hats_core.format.skymap import SkyMap
from hats_core.format.voparquet import for_storage
from hats_core.sky.healpix import KEY_COLUMN, KEY_ORDER
from hats_core.sky.partitioning import WHOLE_SKY, Counter, Partition, choose_tiles
from hats_core.sky.pixels import Tiles
from hats_import.arguments import checks
from hats_import.arguments.catalog import ImportArguments
from hats_import.builds.counting import counter
from hats_import.builds.ingest import COARSE_ORDER, Ingested, ingest, ordering_of, planned
from hats_import.builds.job import Built, Job
from hats_import.builds.member import MemberBuild, Primary
from hats_import.builds.neighbours import warn_of_dependants
from hats_import.builds.output import TableOutput
from hats_import.builds.pour import Sink
from hats_import.builds.repeats import fingerprints, write_fingerprints
from hats_import.builds.tiles import check_tile_count, write_tiles
from hats_import.readers import InputPlan


@dataclass(frozen=True)
class Imported:
    properties: Properties
    member_properties: list[Properties]
    counts: dict[str, int]


def build_catalog(job: Job, arguments: ImportArguments) -> Built:
    destination = job.publication.claim(overwrite=arguments.overwrite)
    imported = import_table(arguments, TableOutput(job, destination, arguments._table_options()))
    if not destination.in_place:
        warn_of_dependants(destination.final)
    return Built(job.publication.replaced_files(), imported.counts)


def import_table(
    arguments: ImportArguments, output: TableOutput, members: Sequence[MemberBuild] = ()
) -> Imported:
    """Write the catalog and, from the same reading, its members."""
    job, tiling = output.job, arguments._tiling()
    sort_columns = checks.column_names("sort_columns", arguments.sort_columns)
    plan = planned(job, arguments._input_spec(job.own_folders))
    early = described(arguments, plan, Tiles.of([]))
    output.writer(early.schema, ordering_of(plan.schema, sort_columns).by, 0)
    for member in members:
        member.feed(early)

    ingested = ingest(job, plan, sort_columns, arguments.expected_total_rows)
    count = counter(job, ingested.runs, ingested.ordering, tiling.by_bytes)
    with job.timed("tiles"):
        coarse = (
            count(WHOLE_SKY, COARSE_ORDER) if tiling.by_bytes else ingested.histogram(job.workspace.scratch)
        )
        partition = choose_tiles(coarse, count, tiling)
        check_tile_count(partition)
    primary = described(arguments, ingested.plan, partition.tiles)
    counts = {"rows": ingested.rows, "tiles": len(partition.tiles), "rejected_rows": ingested.rejected}
    keep_rejected(job, ingested, layout.REJECTED_ROWS)
    if arguments.debug_stats_only:
        return Imported(_write_statistics(output, primary, partition, count, tiling.map_order), [], counts)

    sink = Sink(
        output.writer(primary.schema, ingested.ordering.by, ingested.rows),
        tuple(member.feed(primary) for member in members),
        (tiling.map_order, primary.reader) if output.options.skymap else None,
    )
    poured = write_tiles(job, ingested.runs, ingested.ordering, partition, sink)
    written = [member.write(primary, runs) for member, runs in zip(members, poured.fed, strict=True)]
    write_fingerprints(output.destination, fingerprints(ingested.plan))
    return Imported(
        output.finish(primary.properties, primary.schema, poured.leaves, skymap=poured.skymap),
        written,
        counts,
    )


def described(arguments: ImportArguments, plan: InputPlan, tiles: Tiles) -> Primary:
    """The catalog that this input makes, as far as it is known before any leaf is written."""
    keyed = arguments.add_healpix_29 or plan.has_keys
    schema: pa.Schema = plan.schema if keyed else plan.schema.remove(0)
    own, tiling = arguments._table_options().properties, arguments._tiling()
    check_named_columns(own, column_paths(schema))
    if plan.frame and "hats_frame" in own and own.frame != plan.frame:
        raise ArgumentError(
            f"hats_frame is {own.frame}, but {plan.ra_column} and {plan.dec_column} are {plan.frame}. "
            "Correct it, or name other columns with --ra and --dec."
        )
    # Readers demand the two keys of these kinds, even where rows are placed by their keys alone.
    usual = ("ra", "dec") if arguments.catalog_type in ("object", "source") else (None, None)
    properties = own.replace(
        product_type=arguments.catalog_type,
        ra_column=plan.ra_column or usual[0],
        dec_column=plan.dec_column or usual[1],
        healpix_column=KEY_COLUMN if keyed else None,
        healpix_order=KEY_ORDER if keyed else None,
        sort_columns=",".join(checks.column_names("sort_columns", arguments.sort_columns)) or None,
        max_rows=int(arguments.pixel_threshold),
        max_bytes=tiling.threshold if tiling.by_bytes else None,
        **({"frame": plan.frame} if plan.frame else {}),
        **({"has_leaves": True} if arguments.catalog_type == "association" else {}),
    )
    return Primary(properties, for_storage(schema), tiles)


def keep_rejected(job: Job, ingested: Ingested, name: str) -> None:
    if ingested.rejected:
        ingested.write_rejected(job.workspace.scratch, job.publication.destination().add(name))
        message = f"Rows with no valid position ({ingested.rejected:,}) are in {job.publication.root / name}."
        warnings.warn(message, HatsWarning, stacklevel=2)


def _write_statistics(
    output: TableOutput, primary: Primary, partition: Partition, count: Counter, order: int
) -> Properties:
    destination = output.destination
    properties = primary.properties.replace(total_rows=int(partition.rows.sum()))
    properties = finish.write_tiles(destination, properties, partition.tiles)
    if output.options.skymap:
        counts = count(WHOLE_SKY, order)
        skymap = SkyMap(order, counts.cells, counts.rows)
        properties = finish.write_skymaps(
            destination, properties, order, lambda: [skymap], output.options.skymap_alt_orders
        )
    nbytes = sum(destination.current(path).info().size for path in list(destination.written))
    return finish.write_properties(destination, properties, nbytes)
