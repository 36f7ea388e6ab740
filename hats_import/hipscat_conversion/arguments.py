"""A module path that scripts for hats-import use."""

from hats_import.arguments.members import ConversionArguments

__all__ = ["ConversionArguments"]
