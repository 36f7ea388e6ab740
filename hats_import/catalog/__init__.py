"""A module path that scripts for hats-import use."""

from hats_import.catalog.arguments import ImportArguments
from hats_import.catalog.run_import import run

__all__ = ["ImportArguments", "run"]
