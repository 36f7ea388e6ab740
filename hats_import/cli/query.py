"""`hats query`: select rows and columns of a catalog."""

from typing import Any

import click

from hats_import.cli.options import version_option
from hats_import.cli.results import default_columns, deliver, open_with_flags, selection_options


@click.command("query")
@click.argument("catalog")
@version_option
@selection_options
def query_command(catalog: str, version: int | None, **flags: Any) -> None:
    """Select rows and columns of a catalog."""
    opened = open_with_flags([catalog], flags)(catalog, version=version)
    flags["columns"] = flags["columns"] or default_columns(opened, opened.columns, opened)
    deliver(opened, **flags)
