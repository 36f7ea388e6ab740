"""A module path that scripts for hats-import use."""

from hats_import.arguments.catalog import AssociationArguments

__all__ = ["AssociationArguments"]
