"""`hats history`, `rollback`, `prune`, `set` and `copy`: the commands that read no input."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from hats_core.errors import counted
from hats_import.cli.options import compute_options, pairs, storage_option
from hats_import.cli.text import aligned

if TYPE_CHECKING:
    from hats_core import Version


@click.command("history")
@click.argument("catalog")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
@storage_option
def history_command(catalog: str, as_json: bool, **options: Any) -> None:
    """List a catalog's versions, oldest first."""
    from hats_core import history

    versions = history(catalog, **options)
    if as_json:
        click.echo(json.dumps(list(map(asdict, versions)), indent=2))
    else:
        rows = [("Version", "Time (UTC)", "Command", "Rows", ""), *map(_version_row, versions)]
        click.echo("\n".join(aligned(rows)))


def _version_row(version: Version) -> tuple[str, ...]:
    time = (version.time or "")[:19].replace("T", " ")
    rows = "" if version.rows is None else f"{version.rows:,}"
    counts = ", ".join(f"{name.replace('_', ' ')} {count:,}" for name, count in version.counts.items())
    return str(version.version), time, version.command, rows, counts


def _state(version: Version) -> str:
    return f"version {version.version}" + (
        "" if version.rows is None else f", {counted(version.rows, 'row')}"
    )


@click.command("rollback")
@click.argument("catalog")
@click.argument("version", type=int)
@storage_option
def rollback_command(catalog: str, version: int, **options: Any) -> None:
    """Restore an earlier version, as a new one."""
    from hats_core import rollback

    click.echo(
        f"The catalog is as in version {version}. It is at {_state(rollback(catalog, version, **options))}."
    )


@click.command("prune")
@click.argument("catalog")
@click.option("--keep", type=int, required=True, metavar="N", help="Versions to keep, with the current one.")
@storage_option
def prune_command(catalog: str, keep: int, **options: Any) -> None:
    """Delete old versions, and the files that only they need."""
    from hats_core import prune
    from hats_core.execution import format_size

    pruned = prune(catalog, keep, **options)
    click.echo(f"Pruned {counted(len(pruned.versions), 'version')}, and freed {format_size(pruned.nbytes)}.")


def _meaning_option(name: str, plural: str, metavar: str, what: str) -> Any:
    return click.option(
        f"--{name}",
        plural,
        metavar=f"COL={metavar}",
        multiple=True,
        callback=pairs,
        help=f"A column's {what}.",
    )


@click.command("set")
@click.argument("catalog")
@click.argument("properties", metavar="[KEY=VALUE]...", nargs=-1, callback=pairs)
@_meaning_option("unit", "units", "UNIT", "unit. No value is converted")
@_meaning_option("description", "descriptions", "TEXT", "description")
@_meaning_option("ucd", "ucds", "UCD", "UCD")
@click.option("--summary", is_flag=True, help="Write index.html, README.md and their pictures.")
@click.option("--leaves", is_flag=True, help="Also copy every leaf, with the new meanings in its footer.")
@compute_options
def set_command(catalog: str, quiet: bool, tmp_dir: str | None, **options: Any) -> None:
    """Change properties or what columns mean, or add the summary pages.

    With nothing after `=`, the value is removed. No scratch files are needed, so --tmp-dir stays empty.
    """
    from hats_core import set_metadata

    click.echo(f"Set. The catalog is at {_state(set_metadata(catalog, progress_bar=not quiet, **options))}.")


@click.command("copy")
@click.argument("source")
@click.argument("destination")
@click.option("--version", type=int, metavar="N", help="Write this version alone, as a frozen release.")
@click.option(
    "--overwrite", is_flag=True, help="Replace a release, or a catalog that is no mirror of SOURCE."
)
@compute_options
def copy_command(source: str, destination: str, quiet: bool, **options: Any) -> None:
    """Make or refresh a mirror, moving only what changed.

    Each file is checked, and DESTINATION changes only at the end. After any interruption, the same command
    resumes.
    """
    from hats_core import copy_catalog
    from hats_core.execution import format_size

    copied = copy_catalog(source, destination, progress_bar=not quiet, **options)
    moved = f"{counted(copied.files, 'file')} ({format_size(copied.nbytes)})"
    click.echo(f"Moved {moved}. The copy holds version {copied.source_version} of its source.")
