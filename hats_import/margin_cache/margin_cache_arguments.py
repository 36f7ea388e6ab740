"""A module path that scripts for hats-import use."""

from hats_import.arguments.members import MarginCacheArguments

__all__ = ["MarginCacheArguments"]
