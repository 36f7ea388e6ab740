"""Files and folders, on a disk or behind any fsspec URL."""

from hats_core.storage.info import FileInfo
from hats_core.storage.local import UNFINISHED_SUFFIX
from hats_core.storage.location import Location, PathLike, route_options
from hats_core.storage.many import each_file
from hats_core.storage.ranged import TAIL_BYTES
from hats_core.storage.routing import StorageOptions

__all__ = [
    "TAIL_BYTES",
    "UNFINISHED_SUFFIX",
    "FileInfo",
    "Location",
    "PathLike",
    "StorageOptions",
    "each_file",
    "route_options",
]
