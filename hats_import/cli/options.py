"""Flags that several commands share."""

import json
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """One decorator for several options, which help lists in this order."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def pairs(context: click.Context, option: click.Parameter, values: Sequence[str]) -> dict[str, str]:
    """The callback of a repeated `KEY=VALUE` flag."""
    if any("=" not in value for value in values):
        raise click.BadParameter(f"write it as {option.metavar}.")
    return dict(value.split("=", 1) for value in values)


def names(context: click.Context, option: click.Parameter, value: str | None) -> list[str] | None:
    """The callback of a flag that lists columns with commas between."""
    return None if value is None else [name.strip() for name in value.split(",") if name.strip()]


def _json_object(context: click.Context, option: click.Parameter, value: str | None) -> dict[str, Any] | None:
    try:
        return None if value is None else {**json.loads(value)}
    except (ValueError, TypeError):
        raise click.BadParameter('give a JSON object, such as {"anon": true}.') from None


storage_option = click.option(
    "--storage-options",
    metavar="JSON",
    envvar="HATS_STORAGE_OPTIONS",
    show_envvar=True,
    callback=_json_object,
    help='Options for fsspec, such as {"anon": true}.',
)

version_option = click.option(
    "--version",
    type=int,
    metavar="N",
    help="A version that `hats history` lists.  [default: the current one]",
)

#: Passes `cache` and `cache_size`.
cache_options = together(
    click.option("--cache", metavar="DIR", help="Keep what is fetched from a store or a server here."),
    click.option("--cache-size", metavar="SIZE", help="The most that the cache holds.  [default: 10GB]"),
)

#: Passes `ray_address`, `workers`, `memory_limit`, `tmp_dir`, `storage_options` and `quiet`.
compute_options = together(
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
    storage_option,
    click.option("--quiet", "-q", is_flag=True, help="Show no progress."),
)
