"""The base of all readers, where existing scripts import it."""

from hats_import.readers import InputReader

__all__ = ["InputReader"]
