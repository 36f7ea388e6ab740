"""File operations on the local disk. `Location` documents each of them."""

from __future__ import annotations

import errno
import glob
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO

from hats_core.errors import NotFoundError
from hats_core.storage.failures import check_size, explained
from hats_core.storage.info import FileInfo, require_version
from hats_core.storage.open_file import TAIL_BYTES, ByteRange, OpenFile

if TYPE_CHECKING:
    import pyarrow as pa

UNFINISHED_SUFFIX = ".hats-unfinished"
_LOCK_POLL_SECONDS = 0.002


def _file_info(found: os.stat_result) -> FileInfo:
    return FileInfo(found.st_size, str(found.st_mtime_ns), stat.S_ISDIR(found.st_mode))


class LocalFile(OpenFile):
    def __init__(self, path: str, held: FileInfo | None) -> None:
        import pyarrow as pa

        self._path = path
        with explained(path):
            self._file = pa.OSFile(path)
            self._info = _file_info(os.fstat(self._file.fileno()))
        require_version(held, self._info, path)

    @property
    def info(self) -> FileInfo:
        return self._info

    def read_tail(self, nbytes: int = TAIL_BYTES) -> bytes:
        return self.read(max(self.size - nbytes, 0), self.size)

    def read_ranges(self, ranges: Sequence[ByteRange]) -> list[bytes]:
        size, read_at = self.size, self._file.read_at
        with explained(self._path):
            return [read_at(n, start) if (n := min(end, size) - start) > 0 else b"" for start, end in ranges]

    def as_arrow(self, ranges: Sequence[ByteRange] = ()) -> pa.NativeFile:
        return self._file

    def as_stream(self) -> BinaryIO:
        return open(os.dup(self._file.fileno()), "rb")

    def close(self) -> None:
        self._file.close()


class LocalBackend:
    """The local disk, without fsspec, whose import alone would be a tenth of a small job."""

    def __init__(self, path: str) -> None:
        self.path = path

    def info(self) -> FileInfo:
        with explained(self.path):
            return _file_info(os.stat(self.path))

    def require_exists(self) -> None:
        self.info()

    def files(self) -> Iterator[tuple[str, FileInfo]]:
        seen, pending = set(), [""]
        while pending:
            folder = os.path.join(self.path, inner := pending.pop())
            entries, real = [], os.path.realpath(folder)
            with suppress(NotFoundError), explained(folder):
                if real not in seen:  # or it is a link back into the tree
                    seen.add(real)
                    entries = list(os.scandir(folder))
            for entry in entries:
                try:
                    info = _file_info(entry.stat())
                except OSError:
                    if entry.is_symlink() or os.path.lexists(entry.path):  # or it was renamed as we listed
                        with explained(entry.path):
                            raise
                    continue
                if info.is_folder:
                    pending.append(f"{inner}{entry.name}/")
                else:
                    yield inner + entry.name, info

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

    def map(self) -> pa.NativeFile:
        import pyarrow as pa

        with explained(self.path):
            return pa.memory_map(self.path)

    @contextmanager
    def _aside(self) -> Iterator[str]:
        """A name beside this file to prepare it under. Nothing is left there afterwards."""
        folder, name = os.path.split(self.path)
        aside = os.path.join(folder, f".{name}.{os.urandom(4).hex()}{UNFINISHED_SUFFIX}")
        try:
            with explained(self.path):
                os.makedirs(folder, exist_ok=True)
                yield aside
        finally:
            with suppress(OSError):
                os.unlink(aside)

    @contextmanager
    def writer(self) -> Iterator[pa.NativeFile]:
        import pyarrow as pa

        with self._aside() as aside:
            with pa.OSFile(aside, "wb") as sink:
                yield sink
            os.replace(aside, self.path)

    def write_if(self, data: bytes, expected: bytes | None) -> bool:
        with self._aside() as aside:
            with open(aside, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())  # or a power cut could leave the name with no contents
            if expected is None:
                return self._create(aside, data)
            with self._locked_contents() as found:
                if found == expected:
                    os.replace(aside, self.path)
                return found == expected

    def _create(self, aside: str, data: bytes) -> bool:
        with suppress(FileExistsError):
            try:
                os.link(aside, self.path)
            except OSError:  # with no hard links, the file is empty for a moment
                with open(self.path, "xb") as file:
                    file.write(data)
                self.sync()
            return True
        return False

    def remove_if(self, expected: bytes) -> bool:
        with explained(self.path), self._locked_contents() as found:
            if found == expected:
                os.remove(self.path)
            return found == expected

    @contextmanager
    def _locked_contents(self) -> Iterator[bytes | None]:
        """What the file holds, which no other conditional write can change until the block ends."""
        from filelock import lock_descriptor

        while True:
            try:  # NFS locks only what is open for writing
                file = open(self.path, "r+b" if os.access(self.path, os.W_OK) else "rb")  # noqa: SIM115
            except FileNotFoundError:
                yield None
                return
            with file:
                with suppress(OSError):  # some shared file systems have no locks
                    lock_descriptor(file.fileno(), poll_interval=_LOCK_POLL_SECONDS)
                if self._is_at_path(file):  # or it was replaced while we waited
                    yield file.read(os.fstat(file.fileno()).st_size)
                    return

    def _is_at_path(self, file: BinaryIO) -> bool:
        with suppress(FileNotFoundError):
            return os.path.samestat(os.fstat(file.fileno()), os.stat(self.path))
        return False

    def link_to(self, target: str) -> None:
        self.require_exists()
        with LocalBackend(target)._aside() as aside:
            try:
                os.link(os.path.realpath(self.path), aside)
            except OSError:  # another disk, or one with no hard links
                shutil.copy2(self.path, aside)
            os.replace(aside, target)

    def abort_uploads(self, spare: object) -> None:
        """A disk has none."""

    def move_to(self, target: str) -> None:
        with explained(self.path):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.replace(self.path, target)

    def begin_sync(self) -> None:
        """Linux answers this advice by starting to write the changed pages, and drops only the others."""
        if hasattr(os, "posix_fadvise"):
            with suppress(OSError), open(self.path, "rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def sync(self) -> None:
        with explained(self.path):
            try:
                descriptor = os.open(self.path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)
            except OSError as error:
                # Some systems cannot sync a folder, and one that we may not read was not made by us.
                if error.errno not in (errno.EINVAL, errno.EACCES, errno.EROFS) or not os.path.isdir(
                    self.path
                ):
                    raise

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
