"""What a store says of a file."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FileInfo:
    size: int
    version: str  # the modification time or ETag: it changes when the file does
    is_folder: bool = False
