"""Open whatever is stored at a path."""

from hats_core.dataset.collection import StoredCollection
from hats_core.dataset.finding import find_properties
from hats_core.dataset.table import StoredTable
from hats_core.format.properties import COLLECTION, EXTENSION
from hats_core.storage import Location, PathLike, StorageOptions


def open_stored(
    path: PathLike, storage_options: StorageOptions | None = None
) -> StoredTable | StoredCollection:
    """A table or a collection, of which only the properties have been read. An extension gives its data."""
    folder, properties = find_properties(Location.of(path, storage_options))
    if properties.kind == EXTENSION:
        folder, properties = find_properties(folder.resolve(properties.join_table or "."))
    return (StoredCollection if properties.kind == COLLECTION else StoredTable)(folder, properties)


def open_table(path: PathLike, storage_options: StorageOptions | None = None) -> StoredTable:
    """The table at a path, or the main table of the collection there."""
    stored = open_stored(path, storage_options)
    return stored.main if isinstance(stored, StoredCollection) else stored
