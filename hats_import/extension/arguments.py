"""A module path that scripts for hats-import use."""

from hats_import.arguments.members import ExtensionArguments

__all__ = ["ExtensionArguments"]
