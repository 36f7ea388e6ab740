"""A module path that scripts for hats-import use."""

from hats_import.index.arguments import IndexArguments
from hats_import.index.run_index import run

__all__ = ["IndexArguments", "run"]
