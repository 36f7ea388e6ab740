"""Change the rows of a stored catalog."""

from contextlib import suppress

from hats_core.dataset import find_properties
from hats_core.errors import HatsError
from hats_core.format import layout
from hats_core.format.properties import COLLECTION
from hats_core.storage import Location


def rewrite_root(catalog: Location) -> Location:
    """The folder that a change is made to: for a collection's main catalog, the whole collection."""
    with suppress(HatsError):
        if (catalog.parent / layout.JOURNAL).exists():
            return catalog.parent
        if (catalog.parent / layout.COLLECTION_PROPERTIES).exists():
            folder, properties = find_properties(catalog.parent)
            if properties.kind == COLLECTION and folder.resolve(properties.primary_table) == catalog:
                return folder
    return catalog
