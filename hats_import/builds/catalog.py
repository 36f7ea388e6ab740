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
from hats_core.sky.partitioning import WHOLE_SKY, Counter, Partition
from hats_core.sky.pixels import Tiles
from hats_core.write.counting import run_counter
from hats_core.write.job import Job, Outcome, RowCounts
from hats_core.write.member import MemberBuild, Primary
from hats_core.write.neighbours import warn_of_dependants
from hats_core.write.output import TableOutput
from hats_core.write.table import TableContents, write_table
from hats_core.write.tiles import choose_partition, merged_tiles
from hats_import.builds.ingest import Ingested, ingest, input_ordering, plan_reading
from hats_import.builds.repeats import fingerprints, write_fingerprints
from hats_import.readers import InputPlan
from hats_import.specs import ImportSpec


@dataclass(frozen=True)
class Imported:
    properties: list[Properties]  #: of the catalog, then of each member
    counts: RowCounts


def build_catalog(job: Job, spec: ImportSpec) -> Outcome:
    destination = job.publication.claim(overwrite=spec.table.overwrite)
    imported = import_table(spec, TableOutput(job, destination, spec.table))
    if not destination.in_place:
        warn_of_dependants(destination.final)
    return Outcome(job.publication.replaced_files(), imported.counts)


def import_table(spec: ImportSpec, output: TableOutput, members: Sequence[MemberBuild] = ()) -> Imported:
    """Write the catalog and, from the same reading, its members."""
    job, plan = output.job, plan_reading(output.job, spec.input)
    early = primary_from_input(spec, plan, Tiles.of([]))
    output.leaf_writer(early.schema, input_ordering(plan.schema, spec.sort_columns).by, 0)
    for member in members:
        member.feed(early)

    ingested = ingest(job, plan, spec.sort_columns, spec.expected_rows)
    runs, ordering, map_order = ingested.runs, ingested.ordering, spec.tiling.map_order
    partition = choose_partition(job, runs, ordering, spec.tiling, ingested.histogram(job))
    primary = primary_from_input(spec, ingested.plan, partition.tiles)
    counts = RowCounts(ingested.rows, len(partition.tiles), ingested.rejected)
    keep_rejected(job, ingested, layout.REJECTED_ROWS)
    if spec.stats_only:
        count = run_counter(job, runs, ordering)
        return Imported([_write_statistics(output, primary, partition, count, map_order)], counts)

    write_fingerprints(output.destination, fingerprints(ingested.plan))
    sources = merged_tiles(job, runs, ordering, partition, primary.schema)
    contents = TableContents(primary, sources, ordering.by, ingested.rows, map_order)
    change, others = write_table(output, contents, members)
    return Imported([each.properties for each in (change, *others)], counts)


def primary_from_input(spec: ImportSpec, plan: InputPlan, tiles: Tiles) -> Primary:
    """The catalog that this input makes, as far as it is known before any leaf is written."""
    keyed = spec.adds_keys or plan.has_keys
    schema: pa.Schema = plan.schema if keyed else plan.schema.remove(0)
    own, tiling = spec.table.properties, spec.tiling
    check_named_columns(own, column_paths(schema))
    if plan.frame and "hats_frame" in own and own.frame != plan.frame:
        raise ArgumentError(
            f"hats_frame is {own.frame}, but {plan.ra_column} and {plan.dec_column} are {plan.frame}. "
            "Correct it, or name other columns with --ra and --dec."
        )
    # Readers demand the two keys of these kinds, even where rows are placed by their keys alone.
    usual = ("ra", "dec") if spec.kind in ("object", "source") else (None, None)
    properties = own.replace(
        product_type=spec.kind,
        ra_column=plan.ra_column or usual[0],
        dec_column=plan.dec_column or usual[1],
        healpix_column=KEY_COLUMN if keyed else None,
        healpix_order=KEY_ORDER if keyed else None,
        sort_columns=",".join(spec.sort_columns) or None,
        max_rows=spec.max_rows,
        max_bytes=tiling.threshold if tiling.by_bytes else None,
        **({"frame": plan.frame} if plan.frame else {}),
        epoch=own.epoch or plan.epoch,
        **({"has_leaves": True} if spec.kind == "association" else {}),
    )
    return Primary(properties, for_storage(schema), tiles)


def keep_rejected(job: Job, ingested: Ingested, name: str) -> None:
    if ingested.rejected:
        ingested.write_rejected(job.scratch, job.publication.destination().add(name))
        message = f"Rows with no valid position ({ingested.rejected:,}) are in {job.publication.root / name}."
        warnings.warn(message, HatsWarning, stacklevel=2)


def _write_statistics(
    output: TableOutput, primary: Primary, partition: Partition, count: Counter, order: int
) -> Properties:
    destination = output.destination
    properties = primary.properties.replace(total_rows=int(partition.rows.sum()))
    properties = finish.write_tiles(destination, properties, partition.tiles)
    if output.spec.skymap:
        counts = count(WHOLE_SKY, order)
        skymap = SkyMap(order, counts.cells, counts.rows)
        properties = finish.write_skymaps(
            destination, properties, order, lambda: [skymap], output.spec.skymap_alt_orders
        )
    nbytes = sum(destination.current(path).info().size for path in list(destination.written))
    return finish.write_properties(destination, properties, nbytes)
