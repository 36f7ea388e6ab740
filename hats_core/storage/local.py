"""File operations on the local disk. `Location` documents each of them."""

from __future__ import annotations

import glob
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO

from hats_core.errors import NotFoundError
from hats_core.storage.failures import check_size, explained
from hats_core.storage.info import FileInfo

if TYPE_CHECKING:
    import pyarrow as pa

UNFINISHED_SUFFIX = ".hats-unfinished"


class LocalBackend:
    """The local disk, without fsspec, whose import alone would be a tenth of a small job."""

    def __init__(self, path: str) -> None:
        self.path = path

    def info(self) -> FileInfo:
        with explained(self.path):
            found = os.stat(self.path)
        return FileInfo(found.st_size, str(found.st_mtime_ns), stat.S_ISDIR(found.st_mode))

    def files(self) -> Iterator[tuple[str, FileInfo]]:
        def fail(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                with explained(error.filename):
                    raise error

        seen = set()
        for folder, subfolders, names in os.walk(self.path, onerror=fail, followlinks=True):
            if (real := os.path.realpath(folder)) in seen:  # a link back into the tree
                subfolders.clear()
                continue
            seen.add(real)
            for name in names:
                path = os.path.join(folder, name)
                try:
                    yield path[len(self.path) :].lstrip("/"), LocalBackend(path).info()
                except NotFoundError:
                    if os.path.islink(path):  # otherwise it was renamed while we listed
                        raise

    def children(self) -> list[str]:
        with suppress(NotFoundError), explained(self.path):
            return os.listdir(self.path)
        return []

    def glob(self) -> list[str]:
        return glob.glob(self.path, recursive=True)

    def read_whole(self, most: int) -> bytes:
        with explained(self.path), open(self.path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            check_size(size, most, self.path)
            return file.read(size)  # a link to a device has no size, and may have no end

    def read_range(self, start: int, end: int) -> bytes:
        with explained(self.path), open(self.path, "rb") as file:
            file.seek(start)
            return file.read(end - start)

    def open(self, size: int | None, mapped: bool) -> pa.NativeFile:
        import pyarrow as pa

        with explained(self.path):
            return pa.memory_map(self.path) if mapped else pa.OSFile(self.path)

    def stream(self, size: int | None) -> BinaryIO:
        with explained(self.path):
            return open(self.path, "rb")

    @contextmanager
    def writer(self) -> Iterator[pa.NativeFile]:
        import pyarrow as pa

        folder, name = os.path.split(self.path)
        aside = os.path.join(folder, f".{name}.{os.urandom(4).hex()}{UNFINISHED_SUFFIX}")
        try:
            with explained(self.path):
                os.makedirs(folder, exist_ok=True)
                with pa.OSFile(aside, "wb") as sink:
                    yield sink
                os.replace(aside, self.path)
        except BaseException:
            with suppress(OSError):
                os.remove(aside)
            raise

    def create(self, data: bytes) -> bool:
        with explained(self.path):
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            try:
                with open(self.path, "xb") as file:
                    file.write(data)
            except FileExistsError:
                return False
            except OSError:
                self.remove()
                raise
        return True

    def move_to(self, target: str) -> None:
        with explained(self.path):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.replace(self.path, target)

    def sync(self) -> None:
        with explained(self.path), open(self.path, "rb") as file:
            os.fsync(file.fileno())

    def remove(self) -> None:
        with suppress(NotFoundError), explained(self.path):
            os.remove(self.path)

    def remove_tree(self) -> None:
        with suppress(NotFoundError), explained(self.path):
            shutil.rmtree(self.path)

    def remove_if_empty(self) -> bool:
        try:
            os.rmdir(self.path)
        except OSError:
            return False
        return True
