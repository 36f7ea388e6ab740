"""Flags that several commands share. Each passes its value under the name of the argument that it sets."""

import json
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def _negated(context: click.Context, option: click.Parameter, value: bool) -> bool:
    return not value


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """One decorator for several options, which help lists in this order."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def pairs(context: click.Context, option: click.Parameter, values: Sequence[str]) -> dict[str, str] | None:
    """The callback of a repeated `KEY=VALUE` flag."""
    if any("=" not in value for value in values):
        raise click.BadParameter(f"write it as {option.metavar}.")
    return dict(value.split("=", 1) for value in values) or None


def names(context: click.Context, option: click.Parameter, value: str | None) -> list[str] | None:
    """The callback of a flag that lists columns with commas between."""
    return None if value is None else [name.strip() for name in value.split(",") if name.strip()]


def _json_object(context: click.Context, option: click.Parameter, value: str | None) -> dict[str, Any] | None:
    try:
        return None if value is None else {**json.loads(value)}
    except (ValueError, TypeError):
        raise click.BadParameter('give a JSON object, such as {"anon": true}.') from None


storage = click.option(
    "--storage-options",
    metavar="JSON",
    envvar="HATS_STORAGE_OPTIONS",
    show_envvar=True,
    callback=_json_object,
    help='Options for fsspec, such as {"anon": true}.',
)


def version_or_tag(context: click.Context, option: click.Parameter, value: str | None) -> int | str | None:
    """The callback of a flag that takes a version's number or a tag."""
    from hats_core.versions.tags import parse_version

    return None if value is None else parse_version(value)


version = click.option(
    "--version",
    metavar="N|TAG",
    callback=version_or_tag,
    help="A version that `hats history` lists.  [default: the current one]",
)

#: Passes `cache` and `cache_size`.
cache = together(
    click.option("--cache", metavar="DIR", help="Keep what is fetched from a store or a server here."),
    click.option("--cache-size", metavar="SIZE", help="The most that the cache holds.  [default: 10GB]"),
)

#: Passes `ray_address`, `workers`, `memory_limit`, `tmp_dir`, `storage_options` and `progress_bar`.
compute = together(
    click.option(
        "--ray", "ray_address", metavar="ADDRESS|local", help="Run on this Ray cluster, or start one."
    ),
    click.option("--workers", type=int, metavar="N", help="Tasks at once.  [default: every core]"),
    click.option(
        "--memory",
        "memory_limit",
        metavar="SIZE",
        help="Budget on each machine, such as 8GB.  [default: half]",
    ),
    click.option("--tmp-dir", metavar="DIR", help="Where scratch files go."),
    storage,
    click.option("--quiet", "-q", "progress_bar", is_flag=True, callback=_negated, help="Show no progress."),
)

as_json = click.option("--json", "as_json", is_flag=True, help="Print the result, or the failure, as JSON.")
message = click.option("--message", "-m", metavar="TEXT", help="For the history.")
dry_run = click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
overwrite = click.option(
    "--overwrite", is_flag=True, help="Replace a finished one, once the new is complete."
)
member_output = click.option(
    "--output", "-o", metavar="DIR", help="[default: in the collection, or beside the catalog]"
)
pixel_threshold = click.option(
    "--pixel-threshold", type=int, metavar="N", help="The most rows in a tile.  [default: the catalog's]"
)


def _compression(context: click.Context, option: click.Parameter, level: int | None) -> dict[str, int] | None:
    return None if level is None else {"compression_level": level}


#: The flags of `JobArguments`, for every command that builds or changes a table.
job = together(
    click.option(
        "--compression-level",
        "write_table_kwargs",
        type=click.IntRange(-7, 22),
        metavar="N",
        callback=_compression,
        help="Use zstd at this level for every column.  [default: level 1, or LZ4]",
    ),
    click.option(
        "--resume/--no-resume", default=True, help="Keep what an unfinished run left.  [default: resume]"
    ),
    compute,
    message,
    as_json,
)
#: Those of the commands that change only the history.
upkeep = together(storage, message, as_json)
