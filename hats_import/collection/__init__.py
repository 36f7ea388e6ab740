"""A module path that scripts for hats-import use."""

from hats_import.collection.arguments import CollectionArguments
from hats_import.collection.run_import import run

__all__ = ["CollectionArguments", "run"]
