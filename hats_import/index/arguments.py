"""A module path that scripts for hats-import use."""

from hats_import.arguments.members import IndexArguments

__all__ = ["IndexArguments"]
