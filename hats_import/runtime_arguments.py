"""A module path that scripts for hats-import use."""

from hats_import.arguments.runtime import RuntimeArguments

__all__ = ["RuntimeArguments"]
