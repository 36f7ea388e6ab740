"""The FITS reader, where existing scripts import it."""

from hats_import.readers import FitsReader

__all__ = ["FitsReader"]
