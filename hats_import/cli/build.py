"""The commands that write: import, append, margin and index."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from hats_core.errors import counted
from hats_import.cli.options import compute_options, names, pairs, together

if TYPE_CHECKING:
    from hats_core.storage import Location

_input_options = together(
    click.option(
        "--reader",
        "file_reader",
        metavar="NAME",
        help="csv, fits, parquet, votable, hdf5, ipac, cds...",
    ),
    click.option("--table", metavar="NAME", help="Or its number, in files that hold several tables."),
    click.option("--columns", metavar="COLS", callback=names, help="Keep only these, and the positions."),
    click.option("--drop-columns", metavar="COLS", callback=names, help="Leave these out."),
    click.option(
        "--schema", "use_schema_file", metavar="FILE", help="A Parquet file that gives the columns' types."
    ),
    click.option(
        "--type", "type_map", metavar="COL=TYPE", multiple=True, callback=pairs, help="One column's type."
    ),
    click.option("--encoding", metavar="NAME", help="Of text input.  [default: UTF-8]"),
    click.option(
        "--bad-rows",
        type=click.Choice(["fail", "skip"]),
        default="fail",
        show_default=True,
        help="skip keeps rows with no valid position in rejected_rows.parquet.",
    ),
    click.option("--use-healpix-29", is_flag=True, help="Place rows by their own _healpix_29 column."),
    click.option(
        "--expected-rows", "expected_total_rows", type=int, default=0, metavar="N", help="Check the count."
    ),
)
_job_options = together(
    click.option(
        "--compression-level", type=click.IntRange(-7, 22), metavar="N", help="Of zstd.  [default: 1]"
    ),
    click.option(
        "--resume/--no-resume", default=True, help="Keep what an unfinished run left.  [default: resume]"
    ),
    compute_options,
)
_overwrite = click.option(
    "--overwrite", is_flag=True, help="Replace a finished one, once the new is complete."
)
_member_output = click.option(
    "--output", "-o", metavar="DIR", help="[default: in the collection, or beside the catalog]"
)


def _job(options: dict[str, Any]) -> dict[str, Any]:
    """Take the shared flags out of `options`, as arguments."""
    level, quiet = options.pop("compression_level"), options.pop("quiet")
    job = {
        name: options.pop(name) for name in ("resume", "ray_address", "workers", "memory_limit", "tmp_dir")
    }
    job |= {"storage_options": options.pop("storage_options"), "progress_bar": not quiet}
    return job | {"write_table_kwargs": None if level is None else {"compression_level": level}}


def _at(output: str | Location, job: dict[str, Any]) -> dict[str, Any]:
    from hats_core.storage import Location

    folder = Location.of(output)
    parent = folder.parent if isinstance(output, Location) else folder.parent.url
    return {"output_path": parent, "output_artifact_name": folder.name, **job}


def _run(arguments: Any, what: str = "Wrote") -> None:
    from hats_import.pipeline import pipeline

    result = pipeline(arguments)
    added = f"{result.added_rows:,} rows to " if result.added_rows else ""
    tiles = f" in {counted(result.tiles, 'tile')}" if result.tiles else ""
    click.echo(
        f"{what} {added}{result.path}: {result.rows:,} rows{tiles}, {sum(result.seconds.values()):.1f} s"
    )


@click.command("import")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option(
    "--output", "-o", metavar="DIR", required=True, help="The catalog's folder, which also names it."
)
@click.option("--ra", "ra_column", metavar="COL", help="[default: found from UCDs and usual names]")
@click.option("--dec", "dec_column", metavar="COL")
@click.option(
    "--pixel-threshold", type=int, default=1_000_000, show_default=True, help="The most rows in a tile."
)
@click.option(
    "--highest-order", "highest_healpix_order", type=int, metavar="K", help="Split no deeper than this."
)
@click.option("--sort", "sort_columns", metavar="COLS", help="Order the rows that share a position by these.")
@click.option("--kind", "catalog_type", type=click.Choice(["object", "source", "map"]), default="object")
@click.option("--margin", "margins", type=float, multiple=True, metavar="ARCSEC", help="Add a margin.")
@click.option("--index", "indexes", multiple=True, metavar="COL", help="Add an index.")
@click.option(
    "--set", "properties", multiple=True, metavar="KEY=VALUE", callback=pairs, help="Add a property."
)
@click.option("--summary", is_flag=True, help="Also write index.html, README.md and their pictures.")
@_input_options
@_overwrite
@click.option("--dry-run", is_flag=True, help="Read headers and samples only, and say what would happen.")
@_job_options
def import_command(
    inputs: tuple[str, ...],
    output: str,
    margins: tuple[float, ...],
    indexes: tuple[str, ...],
    properties: dict[str, str],
    summary: bool,
    overwrite: bool,
    dry_run: bool,
    **options: Any,
) -> None:
    """Turn survey files into a catalog.

    Each INPUT is a file, a folder or a glob. --margin or --index makes DIR a collection, whose default
    margin is the first. After any interruption, the same command resumes.
    """
    from hats_import import CollectionArguments, ImportArguments

    pages = ("create_summary_html", "create_summary_md", "create_skymap_png", "create_partition_info_png")
    shared: dict[str, Any] = _at(output, _job(options)) | {
        "overwrite": overwrite,
        "addl_hats_properties": properties,
    }
    options |= {"input_file_list": list(inputs), "type_map": options["type_map"] or None}
    with_pages: dict[str, Any] = dict.fromkeys(pages, summary)
    arguments: Any
    if margins or indexes:
        shared["addl_hats_properties"] = {"default_index": next(iter(indexes), None), **properties}
        arguments = CollectionArguments(**shared, **with_pages)
        arguments._reuses_members = False
        no_pages: dict[str, Any] = dict.fromkeys(pages, False)
        arguments.catalog(**options, **no_pages)
        for number, arcsec in enumerate(dict.fromkeys(margins)):
            is_default = number == 0 and "default_margin" not in properties
            arguments.add_margin(is_default, margin_threshold=arcsec, **no_pages)
        for column in dict.fromkeys(indexes):
            arguments.add_index(indexing_column=column, **no_pages)
    else:
        arguments = ImportArguments(**shared, **options, **with_pages)
    if dry_run:
        from hats_import.cli.dry_run import show_preview

        show_preview(arguments)
    else:
        _run(arguments)


@click.command("append")
@click.argument("catalog")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option(
    "--pixel-threshold", type=int, metavar="N", help="The most rows in a tile.  [default: the catalog's]"
)
@click.option("--force", is_flag=True, help="Append files even if the catalog holds their rows already.")
@_input_options
@_job_options
def append_command(catalog: str, inputs: tuple[str, ...], **options: Any) -> None:
    """Merge new rows into a catalog, or a collection with its margins and indexes."""
    from hats_import import AppendArguments

    job = _job(options)
    options["type_map"] = options["type_map"] or None
    _run(AppendArguments(catalog, input_file_list=list(inputs), **options, **job), "Added")


@click.command("margin")
@click.argument("catalog")
@click.option("--arcsec", type=float, required=True, help="The margin's width.")
@click.option(
    "--default", "is_default", is_flag=True, help="Make it the collection's default, as the first is."
)
@_member_output
@_overwrite
@_job_options
def margin_command(catalog: str, arcsec: float, is_default: bool, output: str | None, **options: Any) -> None:
    """Build a margin: for each tile, the rows just outside it."""
    from hats_core.write.spec import angle_name
    from hats_import import MarginCacheArguments
    from hats_import.arguments.members import margin_arcsec

    name = angle_name(margin_arcsec(arcsec, -1))
    place, collection = _member_place(catalog, output, name, options)
    if collection is None:
        if is_default:
            raise click.UsageError("--default is for a margin that is added to a collection.")
        _run(MarginCacheArguments(margin_threshold=arcsec, **place))
    else:
        is_default = is_default or not collection.default_margin
        _run(
            _adding_to(place, collection).add_margin(is_default, margin_threshold=arcsec), "Added a margin to"
        )


@click.command("index")
@click.argument("catalog")
@click.argument("column")
@click.option("--extra", metavar="COLS", callback=names, help="Columns that the index also carries.")
@_member_output
@_overwrite
@_job_options
def index_command(
    catalog: str, column: str, extra: list[str] | None, output: str | None, **options: Any
) -> None:
    """Build an index on COLUMN, or on one field of a nested column as nest.field."""
    from hats_import import IndexArguments

    place, collection = _member_place(catalog, output, column, options)
    index: dict[str, Any] = {"indexing_column": column, "extra_columns": extra or []}
    if collection is None:
        _run(IndexArguments(**index, **place))
    else:
        _run(_adding_to(place, collection).add_index(**index), "Added an index to")


def _member_place(
    catalog: str, output: str | None, suffix: str, options: dict[str, Any]
) -> tuple[dict[str, Any], Any]:
    """The arguments that say where a member goes, and the properties of any collection that it joins."""
    from hats_core.dataset import StoredCollection
    from hats_core.storage import route_options
    from hats_core.write.job import open_settled
    from hats_core.write.spec import member_name

    job = _job(options) | {"overwrite": options["overwrite"]}
    job["storage_options"] = route_options(job["storage_options"], [output, catalog])
    if output:
        return _at(output, job) | {"input_catalog_path": catalog}, None
    stored = open_settled(catalog, job["storage_options"])
    if isinstance(stored, StoredCollection):
        return _at(stored.location, job), stored.properties
    sibling = stored.location.parent / member_name(stored.location.name, suffix)
    return _at(sibling, job) | {"input_catalog_path": catalog}, None


def _adding_to(place: dict[str, Any], collection: Any) -> Any:
    from hats_import import CollectionArguments

    arguments = CollectionArguments(**place)
    arguments._reuses_members = False
    return arguments.catalog(catalog_path=arguments._output().resolve(collection.primary_table))
