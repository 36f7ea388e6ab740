"""Files and folders, on a disk or behind any fsspec URL."""

from hats_core.storage.backends import UNFINISHED_SUFFIX, FileInfo
from hats_core.storage.location import Location, PathLike, StorageOptions, route_options
from hats_core.storage.many import each_file

__all__ = [
    "UNFINISHED_SUFFIX",
    "FileInfo",
    "Location",
    "PathLike",
    "StorageOptions",
    "each_file",
    "route_options",
]
