"""A module path that scripts for hats-import use."""

from hats_import.association.arguments import AssociationArguments

__all__ = ["AssociationArguments"]
