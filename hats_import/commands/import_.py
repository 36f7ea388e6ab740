"""`hats import`: map the input, choose tiles from its counts, reduce, and finish."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import partial
from typing import Any, ClassVar, Self

import click
import pyarrow as pa

from hats_core import checks
from hats_core.convert.columns import column_paths
from hats_core.errors import ArgumentError, listed
from hats_core.execution.resources import parse_size
from hats_core.format import layout
from hats_core.format.properties import Properties, require_listable
from hats_core.format.provenance import check_named_columns, sound_properties
from hats_core.format.skymap import SkyMap
from hats_core.parquet.voparquet import for_storage
from hats_core.sky.healpix import KEY_COLUMN, KEY_ORDER
from hats_core.sky.partitioning import WHOLE_SKY, Counter, Partition, Tiling
from hats_core.sky.pixels import Pixel, Tiles
from hats_core.storage import PathLike
from hats_core.table import finish, open_table
from hats_core.table.row_keys import RowKey, with_unique_keys
from hats_core.write.counting import run_counter
from hats_core.write.job import Job, Outcome, RowCounts
from hats_core.write.keyed_rows import POSITION, KeyFeed
from hats_core.write.member import MemberBuild, Primary
from hats_core.write.neighbours import warn_of_dependants
from hats_core.write.nests import MOST_TILE_BYTES
from hats_core.write.output import TableOutput
from hats_core.write.spec import JobSpec, TableSpec
from hats_core.write.table import TableContents, build_table
from hats_core.write.tile_size import size_tiles
from hats_core.write.tiles import choose_partition, feed_from_runs, merged_tiles
from hats_import import flags
from hats_import.arguments.nests import NestArguments, NestingSpec, survey_flags, with_nests
from hats_import.arguments.runtime import (
    Build,
    RuntimeArguments,
    output_arguments,
)
from hats_import.commands.building import BuildCommand
from hats_import.ingest.arrangements import ByPosition
from hats_import.ingest.keyed import checked_key
from hats_import.ingest.known_files import KnownFiles
from hats_import.ingest.nesting import Detections, Nested, NestPlan, plan_nests
from hats_import.ingest.rejected import keep_rejected
from hats_import.ingest.repeats import Fingerprints, fingerprints
from hats_import.ingest.runs import fit_job, ingest, input_names, plan_reading
from hats_import.readers import InputPlan, InputSpec

_LEAST_TILE_BYTES = 4000
_REQUIRED_LINKS = ("primary_table", "primary_column", "join_table", "join_column")
_CARRIED = (
    *_REQUIRED_LINKS,
    *("primary_column_in_leaves", "join_column_in_leaves", "max_separation_arcsec"),
    *("default_columns", "survey_id_columns"),
)
_PAGES = ("create_summary_html", "create_summary_md", "create_skymap_png", "create_partition_info_png")


@dataclass(frozen=True)
class ImportSpec:
    input: InputSpec
    expected_rows: int
    table: TableSpec
    kind: str
    key: tuple[str, ...]
    sort_columns: tuple[str, ...]
    adds_keys: bool  #: whether `_healpix_29` is stored even if the input has none
    tiling: Tiling
    max_rows: int
    stats_only: bool
    nesting: NestingSpec
    tile_bytes: int | None  #: on disk; it takes the place of the tiling's threshold
    drops_members: bool


@dataclass
class ImportArguments(NestArguments, RuntimeArguments):
    """Import survey files as a catalog. See `InputArguments`, `NestArguments` and `RuntimeArguments` too.

    Parameters
    ----------
    key
        One or more columns that tell rows apart. The import and every later change keep them unique.
    pixel_threshold, byte_pixel_threshold
        The most rows in a tile; or else the most bytes, in memory.
    tile_size
        The size of the largest files, in bytes or as text such as ``"300MB"``, in place of a threshold.
        The threshold is then chosen from samples of the rows, compressed as they will be stored.
    lowest_healpix_order, highest_healpix_order, constant_healpix_order
        Bounds on the tiles' orders. With no highest order, a crowded spot is split down to order 18.
    drop_empty_siblings
        Shrink a tile around its rows.
    existing_pixels
        `(order, pixel)` pairs that stay tiles if they get rows.
    sort_columns
        Columns that order the rows which share a `_healpix_29`.
    drop_members
        With `overwrite`, let a collection's margins and indexes go. By default they are built anew.
    debug_stats_only
        Write the properties, the partition list and the sky maps, but no rows.
    """

    _KINDS: ClassVar[tuple[str, ...]] = ("object", "source", "map")

    _: KW_ONLY
    catalog_type: str = "object"
    key: str | Sequence[str] | None = None
    sort_columns: str | Sequence[str] | None = None
    add_healpix_29: bool = True
    pixel_threshold: int = 1_000_000
    byte_pixel_threshold: int | None = None
    tile_size: int | str | None = None
    lowest_healpix_order: int = 0
    highest_healpix_order: int | None = None
    constant_healpix_order: int = -1
    drop_empty_siblings: bool = True
    existing_pixels: Sequence[Any] | None = None
    drop_members: bool = False
    debug_stats_only: bool = False
    run_stages: Sequence[str] = field(default_factory=list)

    def _check(self) -> None:
        super()._check()
        checks.one_of("catalog_type", self.catalog_type, self._KINDS)
        checks.refuse("a rerun finds the stages that are left by itself", run_stages=self.run_stages)
        checks.column_names("sort_columns", self.sort_columns)
        checks.refuse("overwrite is off", drop_members=self.drop_members and not self.overwrite)
        if self.nest:
            checks.require("--nest-on (nest_on)", self.nest_on)
        if self._tile_bytes():
            checks.refuse(
                "tile_size chooses the tiles",
                pixel_threshold=self.pixel_threshold != Tiling.threshold,
                byte_pixel_threshold=self.byte_pixel_threshold,
                constant_healpix_order=self._tiling().constant_order is not None,
            )
        options = self._table_spec()
        options.check_skymap_order(self._tiling().map_order)
        if self.debug_stats_only:
            checks.refuse(
                "debug_stats_only writes no rows",
                key=self.key,
                nest_key=self.nest_key,
                create_thumbnail=options.thumbnail,
                create_per_partition_stats=options.statistics,
                **{f"Creating {name}": True for name in options.illustrations},
            )

    def _table_spec(self) -> TableSpec:
        spec, key = super()._table_spec(), checked_key(self.key)
        if not key:
            return spec
        if spec.properties.survey_id_columns not in ((), key):
            raise ArgumentError("key and hats_cols_survey_id name different columns. Give only key.")
        for name in key:
            require_listable(name)
        return replace(spec, properties=spec.properties.replace(survey_id_columns=key))

    def _build(self, job: JobSpec) -> Build:
        return partial(build_catalog, spec=self._spec(job))

    def _spec(self, job: JobSpec) -> ImportSpec:
        return ImportSpec(
            self._object_spec(job.own_folders),
            self.expected_total_rows or 0,
            self._table_spec(),
            kind=self.catalog_type,
            key=checked_key(self.key),
            sort_columns=checks.column_names("sort_columns", self.sort_columns),
            adds_keys=self.add_healpix_29,
            tiling=self._tiling(),
            max_rows=int(self.pixel_threshold),
            stats_only=self.debug_stats_only,
            nesting=self._nesting_spec(job.own_folders),
            tile_bytes=self._tile_bytes(),
            drops_members=bool(self.drop_members),
        )

    def _tile_bytes(self) -> int | None:
        if self.tile_size is not None and (nbytes := parse_size(self.tile_size)) < _LEAST_TILE_BYTES:
            raise ArgumentError(
                f"A tile_size of {nbytes} bytes is too small for any file. Give a unit, as in 300MB."
            )
        return None if self.tile_size is None else nbytes

    def _tiling(self) -> Tiling:
        highest, constant, nbytes = (
            self.highest_healpix_order,
            self.constant_healpix_order,
            self.byte_pixel_threshold,
        )
        if highest is not None:
            highest = checks.whole_number("highest_healpix_order", highest, 0, KEY_ORDER)
        constant = checks.whole_number(
            "constant_healpix_order", -1 if constant is None else constant, -1, KEY_ORDER
        )
        rows = checks.whole_number("pixel_threshold", self.pixel_threshold, 1)
        deepest = KEY_ORDER if highest is None else highest
        tiling = Tiling(
            threshold=rows if nbytes is None else checks.whole_number("byte_pixel_threshold", nbytes, 1),
            by_bytes=nbytes is not None,
            lowest_order=checks.whole_number("lowest_healpix_order", self.lowest_healpix_order, 0, deepest),
            highest_order=highest,
            constant_order=None if constant < 0 else constant,
            drop_empty_siblings=bool(self.drop_empty_siblings),
            existing=tuple(
                dict.fromkeys(map(Pixel.of, () if self.existing_pixels is None else self.existing_pixels))
            ),
        )
        _check_existing(tiling)
        return tiling

    @classmethod
    def reimport_from_hats(cls, path: PathLike, output_dir: PathLike, **kwargs: Any) -> Self:
        """Arguments that tile the catalog at `path` anew, below `output_dir`. Its properties are read now.

        The name, kind, position columns, suffix and descriptive properties carry over; `kwargs` override.
        """
        table = open_table(path, kwargs.get("storage_options"))
        old = table.properties
        if table.kind not in cls._KINDS or not old.has_leaves:
            raise ArgumentError(
                f"{cls.__name__} re-tiles the rows of a table of kind {listed(cls._KINDS)}, "
                f"but {table.location} is of kind {table.kind}{'' if old.has_leaves else ', with no leaves'}."
            )
        carried = old.descriptive().replace(**{name: getattr(old, name) for name in _CARRIED})
        carried = with_unique_keys(carried, old.unique_keys)
        if kwargs.get("key"):
            carried = carried.replace(survey_id_columns=None)
        ra, dec = table.reader.position_columns or (None, None)
        if kwargs.get("ra_column", ra) != ra:
            carried = carried.replace(epoch=None)
        arguments = {
            "input_path": table.location,
            "output_path": output_dir,
            "output_artifact_name": old.name,
            "catalog_type": table.kind,
            "ra_column": ra,
            "dec_column": dec,
            "use_healpix_29": KEY_COLUMN in table.schema.names
            and not {"ra_column", "dec_column"} & set(kwargs),
            "npix_suffix": old.suffix,
            "expected_total_rows": old.total_rows or 0,
            **kwargs,
            "addl_hats_properties": {
                **sound_properties(carried),
                **(kwargs.get("addl_hats_properties") or {}),
            },
        }
        return cls(**arguments)


def _check_existing(tiling: Tiling) -> None:
    existing = Tiles.of(tiling.existing)
    if overlaps := existing.overlaps():
        raise ArgumentError(f"existing_pixels must not overlap, but {overlaps[0][0]} holds {overlaps[0][1]}.")
    if tiling.fixed_order is not None and (existing.orders != tiling.fixed_order).any():
        raise ArgumentError(
            f"existing_pixels has pixels that are not of the constant order {tiling.fixed_order}."
        )
    if tiling.highest_order is not None and existing.orders.max(initial=0) > tiling.highest_order:
        raise ArgumentError("existing_pixels has pixels deeper than highest_healpix_order. Raise that order.")


@dataclass
class AssociationArguments(ImportArguments):
    """Import an association, a table of links between two catalogs; usually through `reimport_from_hats`."""

    _KINDS: ClassVar[tuple[str, ...]] = ("association",)

    _: KW_ONLY
    catalog_type: str = "association"
    should_write_skymap: bool = False

    def _check(self) -> None:
        super()._check()
        given = self._table_spec().properties
        if missing := [Properties.fields()[name] for name in _REQUIRED_LINKS if not getattr(given, name)]:
            raise ArgumentError(f"An association needs {listed(missing)} in addl_hats_properties.")


class _ImportCommand(BuildCommand):
    def invoke(self, context: click.Context) -> None:
        if context.params["dry_run"]:
            from hats_import.commands.preview import show_preview

            show_preview(self.make_arguments(context), as_json=context.params["as_json"])
        else:
            super().invoke(context)


@click.command("import", cls=_ImportCommand)
@click.argument("input_file_list", metavar="INPUT...", nargs=-1, required=True)
@click.option(
    "--output", "-o", metavar="DIR", required=True, help="The catalog's folder, which also names it."
)
@click.option("--ra", "ra_column", metavar="COL", help="[default: found from UCDs and usual names]")
@click.option("--dec", "dec_column", metavar="COL")
@click.option("--key", metavar="COL[,COL]", help="Declare a key of the rows, which is kept unique.")
@click.option(
    "--pixel-threshold", type=int, default=1_000_000, show_default=True, help="The most rows in a tile."
)
@click.option("--tile-size", metavar="SIZE", help="Or the size of the largest files, such as 300MB.")
@click.option("--leaf-folders", is_flag=True, help="Make each tile a folder, to which an append adds a file.")
@click.option(
    "--highest-order", "highest_healpix_order", type=int, metavar="K", help="Split no deeper than this."
)
@click.option("--sort", "sort_columns", metavar="COLS", help="Order the rows that share a position by these.")
@click.option("--kind", "catalog_type", type=click.Choice(["object", "source", "map"]), default="object")
@click.option("--margin", "margins", type=float, multiple=True, metavar="ARCSEC", help="Add a margin.")
@click.option("--index", "indexes", multiple=True, metavar="COL", help="Add an index.")
@click.option(
    "--set",
    "addl_hats_properties",
    multiple=True,
    metavar="KEY=VALUE",
    callback=flags.pairs,
    help="Add a property.",
)
@click.option("--summary", is_flag=True, help="Also write index.html, README.md and their pictures.")
@survey_flags
@flags.overwrite
@click.option("--drop-members", is_flag=True, help="With it, keep none of the old margins and indexes.")
@click.option("--dry-run", is_flag=True, help="Read headers and samples only, and say what would happen.")
@flags.job
def command(
    output: str,
    margins: tuple[float, ...],
    indexes: tuple[str, ...],
    summary: bool,
    dry_run: bool,
    leaf_folders: bool,
    **options: Any,
) -> RuntimeArguments:
    """Turn survey files into a catalog.

    Each INPUT is a file, a folder or a glob. --margin or --index makes DIR a collection, whose default
    margin is the first. After any interruption, the same command resumes.
    """
    options = with_nests(options) | ({"npix_suffix": "/"} if leaf_folders else {})
    whole: dict[str, Any] = output_arguments(output) | dict.fromkeys(_PAGES, summary)
    if not margins and not indexes:
        return ImportArguments(**whole, **options)
    from hats_import.commands.collection import CollectionArguments

    for each in fields(RuntimeArguments):
        if each.name in options and each.name != "npix_suffix":
            whole[each.name] = options.pop(each.name)
    properties = whole["addl_hats_properties"] or {}
    whole["addl_hats_properties"] = {"default_index": next(iter(indexes), None), **properties}
    collection = CollectionArguments(**whole)
    collection._reuses_members = False
    no_pages: dict[str, Any] = dict.fromkeys(_PAGES, False)
    collection.catalog(**options, **no_pages)
    for number, arcsec in enumerate(dict.fromkeys(margins)):
        is_default = number == 0 and "default_margin" not in properties
        collection.add_margin(is_default, margin_threshold=arcsec, **no_pages)
    for column in dict.fromkeys(indexes):
        collection.add_index(indexing_column=column, **no_pages)
    return collection


@dataclass(frozen=True)
class Imported:
    properties: list[Properties]  #: of the catalog, then of each member
    counts: RowCounts
    inputs: list[str]  #: the names of the files


def build_catalog(job: Job, spec: ImportSpec) -> Outcome:
    destination = job.transaction.claim(overwrite=spec.table.overwrite)
    if destination.has(layout.COLLECTION_PROPERTIES) and not spec.drops_members:
        from hats_import.commands.collection import import_into_collection

        return import_into_collection(job, spec)
    imported = import_table(spec, TableOutput(job, destination, spec.table))
    if not destination.in_place:
        warn_of_dependants(destination.final)
    return Outcome(job.transaction.replaced_files(), imported.counts, inputs=imported.inputs)


def import_table(spec: ImportSpec, output: TableOutput, members: Sequence[MemberBuild] = ()) -> Imported:
    """Write the catalog and, from the same reading, its members."""
    job, plan = output.job, plan_reading(output.job, spec.input)
    arrangement = ByPosition(spec.sort_columns)
    nests = plan_nests(spec.nesting, plan.schema, partial(plan_reading, job))
    early = primary_from_input(spec, plan, [nest.make_field(nest.input.schema) for nest in nests])
    output.leaf_writer(early.schema, arrangement.ordering(plan.schema).by, 0)
    for member in members:
        member.feed(early)

    fit_job(job, [plan, *(nest.input for nest in nests)])
    ingested = ingest(job, plan, arrangement, spec.expected_rows)
    runs, ordering, map_order = ingested.runs, ingested.ordering, spec.tiling.map_order
    if not ingested.plan.schema.equals(plan.schema):  # a key may have proved to be text
        nests = plan_nests(spec.nesting, ingested.plan.schema, partial(plan_reading, job))

    def nest_detections(nest: NestPlan) -> Nested:
        detections, stage = Detections.read(job, nest), f"owners {nest.name}"
        feed = KeyFeed.of(nest.object_key, [POSITION])
        (owners,) = feed_from_runs(job, stage, runs, ordering, [feed])
        return detections.nest(job, feed.collect(job, stage, owners))

    nested = list(map(nest_detections, nests))
    patches = [each.patch for each in nested]
    fields = [field for patch in patches for field in patch.fields]
    if nested and not spec.tiling.by_bytes:
        spec = replace(spec, tiling=replace(spec.tiling, most_bytes=MOST_TILE_BYTES))
    if spec.tile_bytes:
        writer = output.leaf_writer(
            primary_from_input(spec, ingested.plan, fields).schema, ordering.by, ingested.rows
        )
        tiling, max_rows = size_tiles(job, runs, ordering, patches, writer, spec.tiling, spec.tile_bytes)
        spec = replace(spec, tiling=tiling, max_rows=max_rows)
    partition = choose_partition(job, runs, ordering, spec.tiling, ingested.histogram(job), patches)
    primary = primary_from_input(spec, ingested.plan, fields)
    keys = [*primary.properties.unique_keys, *(paths for nest in nests for paths in nest.unique_keys)]
    primary = replace(primary, properties=with_unique_keys(primary.properties, keys), tiles=partition.tiles)
    rejected = [ingested.rejected_rows(job), *(rows for each in nested for rows in each.rejected)]
    keep_rejected(job, rejected)
    counts = RowCounts(
        ingested.rows,
        len(partition.tiles),
        sum(each.rows for each in rejected),
        nested_rows=sum(each.rows for each in nested),
    )
    names = input_names(plan, *(nest.input for nest in nests))
    if spec.stats_only:
        count = run_counter(job, runs, ordering)
        return Imported([_write_statistics(output, primary, partition, count, map_order)], counts, names)

    prints = [*fingerprints(ingested.plan), *(each for nest in nests for each in nest.fingerprints)]
    marks = KnownFiles(spec.input, spec.nesting, job.sizing.workers).mark_import(ingested.plan, nests)
    Fingerprints().with_inputs(prints, marks).write(output.destination)
    sources = merged_tiles(job, runs, ordering, partition, primary.schema, patches)
    contents = TableContents(primary, sources, ordering.by, ingested.rows, map_order)
    change, others = build_table(output, contents, members)
    return Imported([each.properties for each in (change, *others)], counts, names)


def primary_from_input(spec: ImportSpec, plan: InputPlan, nests: Sequence[pa.Field] = ()) -> Primary:
    """The catalog that this input makes, as far as it is known before any leaf is written."""
    keyed = spec.adds_keys or plan.has_keys
    schema = pa.schema([*(plan.schema if keyed else plan.schema.remove(0)), *nests])
    own, tiling = spec.table.properties, spec.tiling
    RowKey.of(schema, spec.key, "the input")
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
        **plan.roles,
        **({"has_leaves": True} if spec.kind == "association" else {}),
    )
    return Primary(properties, for_storage(schema), Tiles.of([]))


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
