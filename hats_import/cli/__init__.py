"""The `hats` command: flags in, one library call, text or JSON out."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import click

from hats_core._version import __version__
from hats_core.errors import ArgumentError, HatsError, HatsWarning
from hats_import.cli.processor import suit_processor

__all__ = ["main"]

# Each command's module. They import the library inside the command, so that help is instant.
_MODULES = {
    "import": "build",
    "margin": "build",
    "index": "build",
    **dict.fromkeys(["append", "delete", "add-columns", "compact"], "changes"),
    **dict.fromkeys(["set", "history", "rollback", "prune", "copy"], "upkeep"),
    "info": "info",
    "verify": "verify",
    "plot": "plot",
    "query": "query",
    "crossmatch": "crossmatch",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in _MODULES:
            return None
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), f"{name.replace('-', '_')}_command")


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, prog_name="hats-core")
@click.pass_context
def hats(context: click.Context) -> None:
    """Build, inspect and query HATS sky catalogs."""
    if _MODULES[str(context.invoked_subcommand)] == "build":
        suit_processor()


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    click.echo(f"Warning: {message}", err=True)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0 when done, 1 if the data or catalog is at fault, and 2 if the call is."""
    atexit.register(gc.freeze)  # or the last collection would take a tenth of a small job
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", HatsWarning)
            warnings.showwarning = _show_warning
            return hats.main(arguments, prog_name="hats", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except HatsError as error:
        click.echo(f"Error: {error}", err=True)
        return 2 if isinstance(error, ArgumentError) else 1
    except click.Abort:
        click.echo("Stopped. A build resumes when the same command is run again.", err=True)
        return 130
    except MemoryError:
        click.echo("Error: The machine ran out of memory. Lower --memory or --workers.", err=True)
        return 1
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
