"""Files and folders, on a disk or behind any fsspec URL."""

from hats_core.storage.cache import Cache
from hats_core.storage.info import FileInfo
from hats_core.storage.local import UNFINISHED_SUFFIX
from hats_core.storage.location import Location, PathLike, route_options
from hats_core.storage.many import each_file, fetch_files
from hats_core.storage.open_file import TAIL_BYTES, ByteRange, OpenFile
from hats_core.storage.routing import StorageOptions
from hats_core.storage.traffic import REQUESTS_AT_ONCE, fetched_bytes

__all__ = [
    "REQUESTS_AT_ONCE",
    "TAIL_BYTES",
    "UNFINISHED_SUFFIX",
    "ByteRange",
    "Cache",
    "FileInfo",
    "Location",
    "OpenFile",
    "PathLike",
    "StorageOptions",
    "each_file",
    "fetch_files",
    "fetched_bytes",
    "route_options",
]
