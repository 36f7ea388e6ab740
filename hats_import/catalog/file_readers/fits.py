"""The FITS reader, where existing scripts import it."""

from hats_import.readers.formats.fits import FitsReader

__all__ = ["FitsReader"]
