"""The commands that change a catalog's rows: append, delete, add-columns and compact."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from hats_core.errors import counted
from hats_import.cli.build_options import (
    column_options,
    describe_result,
    job_options,
    reader_options,
    survey_options,
    take_job,
    with_inputs,
)

if TYPE_CHECKING:
    from hats_core.write.job import BuildResult

_threshold = click.option(
    "--pixel-threshold", type=int, metavar="N", help="The most rows in a tile.  [default: the catalog's]"
)


def _report(result: BuildResult, done: str, idle: str) -> None:
    if result.version is None:
        click.echo(f"{idle} {result.path} is unchanged.")
    else:
        click.echo(f"{done} {describe_result(result)}, version {result.version}")


@click.command("append")
@click.argument("catalog")
@click.argument("inputs", metavar="[INPUT]...", nargs=-1)
@click.option("--key", metavar="COL", help="A row replaces the stored row with its value of this column.")
@_threshold
@click.option("--force", is_flag=True, help="Append files even if the catalog holds their rows already.")
@survey_options
@job_options
def append_command(catalog: str, inputs: tuple[str, ...], **options: Any) -> None:
    """Merge new rows into a catalog, or a collection with its margins and indexes.

    With --nest, detections join the stored light curves, and INPUT is needed only for new objects.
    """
    from hats_import import AppendArguments, pipeline

    if not inputs and not options["nest"]:
        raise click.UsageError("Give an INPUT of rows, or detections with --nest NAME=INPUT.")
    job = take_job(options)
    result = pipeline(AppendArguments(catalog, **with_inputs(options, inputs), **job))
    added = [f"{result.added_rows:,} rows"] * bool(inputs) + [f"{result.nested_rows:,} detections"] * bool(
        options["nest"]
    )
    replaced = f"Replaced {result.replaced_rows:,} rows and added" if options["key"] else "Added"
    _report(result, f"{replaced} {' and '.join(added)} to", "The input has nothing new.")


@click.command("delete")
@click.argument("catalog")
@click.argument("inputs", metavar="[INPUT]...", nargs=-1)
@click.option("--where", metavar="EXPR", help="Delete the rows that meet this condition.")
@click.option("--key", metavar="COL", help="Delete the rows whose value of this column INPUT lists.")
@click.option("--dry-run", is_flag=True, help="Say how many rows would go, and change nothing.")
@reader_options
@job_options
def delete_command(catalog: str, inputs: tuple[str, ...], **options: Any) -> None:
    """Delete rows, by a condition or by files of their keys.

    Older versions keep the rows until `hats prune` frees them.
    """
    from hats_import import DeleteArguments, pipeline

    if bool(inputs) != bool(options["key"]):
        raise click.UsageError("Give either --where EXPR, or --key COL with an INPUT that lists the keys.")
    job = take_job(options)
    result = pipeline(DeleteArguments(catalog, **with_inputs(options, inputs), **job))
    rows = counted(result.deleted_rows, "row")
    _report(
        result, f"Deleted {rows} from", f"Would delete {rows}." if options["dry_run"] else f"Deleted {rows}."
    )


@click.command("add-columns")
@click.argument("catalog")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("--key", metavar="COL", required=True, help="The column by which rows are matched.")
@reader_options
@column_options
@job_options
def add_columns_command(catalog: str, inputs: tuple[str, ...], **options: Any) -> None:
    """Add the input's columns to a catalog, matching rows by a key. Rows with no partner get nulls."""
    from hats_import import AddColumnsArguments, pipeline

    job = take_job(options)
    result = pipeline(AddColumnsArguments(catalog, **with_inputs(options, inputs), **job))
    rows = counted(result.matched_rows, "row")
    _report(result, f"Added columns, with values for {rows}, to", "No column was added.")


@click.command("compact")
@click.argument("catalog")
@_threshold
@job_options
def compact_command(catalog: str, **options: Any) -> None:
    """Merge the files that appends have added to leaf folders and to indexes."""
    from hats_import import CompactArguments, pipeline

    job = take_job(options)
    _report(pipeline(CompactArguments(catalog, **options, **job)), "Compacted", "There is nothing to merge.")
