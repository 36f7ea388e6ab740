"""The ECSV reader, where existing scripts import it."""

from hats_import.readers.formats.ecsv import AstropyEcsvReader

__all__ = ["AstropyEcsvReader"]
