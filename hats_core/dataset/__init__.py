"""Stored tables and collections: opening and reading them, writing and publishing them."""

from hats_core.dataset.collection import StoredCollection
from hats_core.dataset.finding import find_properties
from hats_core.dataset.opening import open_stored, open_table
from hats_core.dataset.stored_file import StoredFile
from hats_core.dataset.table import StoredTable

__all__ = ["StoredCollection", "StoredFile", "StoredTable", "find_properties", "open_stored", "open_table"]
