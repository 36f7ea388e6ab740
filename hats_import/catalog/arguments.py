"""A module path that scripts for hats-import use."""

from hats_import.arguments.catalog import ImportArguments

__all__ = ["ImportArguments"]
