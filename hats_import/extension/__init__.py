"""A module path that scripts for hats-import use."""

from hats_import.extension.arguments import ExtensionArguments
from hats_import.extension.run_split_import import run

__all__ = ["ExtensionArguments", "run"]
