"""What a store says of a file."""

from dataclasses import dataclass

from hats_core.errors import FileChangedError


@dataclass(frozen=True)
class FileInfo:
    size: int
    version: str  # the modification time or ETag: it changes when the file does. Empty if it is not known
    is_folder: bool = False

    @property
    def bare_version(self) -> str:
        """The version without the marks that servers add to an ETag when they compress a reply."""
        return self.version.removeprefix("W/").strip('"').removesuffix("-gzip")

    def agrees_with(self, other: "FileInfo") -> bool:
        """Whether the two may describe the same bytes."""
        mine, theirs = self.bare_version, other.bare_version
        return self.size == other.size and (not mine or not theirs or mine == theirs)


@dataclass(frozen=True)
class Part:
    """Some bytes of a file, and the version that they came from."""

    info: FileInfo
    start: int
    data: bytes
    is_cacheable: bool = False  #: whether any other bytes are sure to have another version


def require_version(held: FileInfo | None, found: FileInfo, name: str) -> None:
    """Raise `FileChangedError` unless a file is still of the version that a reader holds."""
    if held is not None and not held.agrees_with(found):
        raise FileChangedError(f"{name} changed while it was being read. Try again.")


def clip_span(start: int, end: int | None, size: int) -> tuple[int, int]:
    """Where the slice `start:end` of a file begins and ends."""
    start, end, _ = slice(start, end).indices(size)
    return start, max(start, end)
