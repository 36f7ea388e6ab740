"""The `hats` command: flags in, one library call, text or JSON out."""

import atexit
import gc
import keyword
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import click

from hats_core._version import __version__
from hats_core.errors import ArgumentError, HatsError, HatsWarning, LimitError
from hats_import.output import report_failure

__all__ = ["main"]

# What `hats --help` lists. A command's module is loaded only to run it, so that this help is instant.
_COMMANDS = {
    "import": "Turn survey files into a catalog.",
    "margin": "Build a margin: for each tile, the rows just outside it.",
    "index": "Build an index on a column.",
    "append": "Add rows or detections, or replace them by key.",
    "update": "Set some columns of stored rows, by key.",
    "delete": "Delete rows or detections, by a condition or by key.",
    "add-columns": "Add columns to the stored rows.",
    "alter": "Rename, drop or widen columns.",
    "compact": "Merge the files that appends have left.",
    "set": "Change properties, or what columns mean.",
    "run": "Run the steps of a TOML file as one transaction.",
    "history": "List the versions.",
    "tag": "Name a version, for papers to cite.",
    "rollback": "Restore an earlier version.",
    "prune": "Delete old versions.",
    "copy": "Make or refresh a mirror, or write a release.",
    "info": "Show what a catalog holds.",
    "verify": "Check a catalog, and list every problem.",
    "plot": "Draw a sky map or a histogram.",
    "query": "Select rows and columns.",
    "crossmatch": "Match two catalogs by position.",
    "sql": "Run a query in ADQL.",
    "serve": "Publish catalogs to TOPCAT, pyvo and browsers.",
}


class _Commands(click.Group):
    """Each command is the `command` of the module of its name in `hats_import.commands`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in _COMMANDS:
            return None
        module = f"{name}_" if keyword.iskeyword(name) else name.replace("-", "_")
        return import_module(f"hats_import.commands.{module}").command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, prog_name="hats-core")
def hats() -> None:
    """Build, inspect and query HATS sky catalogs."""


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    click.echo(f"Warning: {message}", err=True)


def _shorten_start() -> None:
    """Spare a small job the time that would go to collecting garbage, and to threads that it never uses."""
    gc.set_threshold(max(gc.get_threshold()[0], 2000))  # as from Python 3.13
    atexit.register(gc.freeze)
    if "numpy" not in sys.modules:  # it would start a spinning thread for each core
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0 when done, 1 if the data or catalog is at fault, and 2 if the call is."""
    _shorten_start()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", HatsWarning)
            warnings.showwarning = _show_warning
            return hats.main(arguments, prog_name="hats", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        status, code, message = error.exit_code, ArgumentError.code, error.format_message()
    except HatsError as error:
        status, code, message = 2 if isinstance(error, ArgumentError) else 1, error.code, str(error)
        click.echo(f"Error: {message}", err=True)
    except click.Abort:
        status, code, message = 130, "stopped", "Stopped. A build resumes when the same command is run again."
        click.echo(message, err=True)
    except MemoryError:
        status, code, message = (
            1,
            LimitError.code,
            "The machine ran out of memory. Lower --memory or --workers.",
        )
        click.echo(f"Error: {message}", err=True)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    if "--json" in (sys.argv[1:] if arguments is None else arguments):  # the call may not have been parsed
        report_failure(code, message)
    return status
