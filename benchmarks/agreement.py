"""Check that two importers built the same catalog."""

from pathlib import Path

import numpy as np
import pyarrow as pa

import hats_core


def check_same_catalog(our_path: Path, their_path: Path) -> int:
    """Exit unless the tiles and each one's rows agree, and ours verifies. Returns the number of tiles."""
    ours, theirs = (hats_core.open_catalog(path) for path in (our_path, their_path))
    if list(ours.pixels) != list(theirs.pixels):
        raise SystemExit(f"{our_path} and {their_path} have different tiles.")
    for pixel in ours.pixels:
        mine, other = (catalog.read_partition(pixel).sort_by("id") for catalog in (ours, theirs))
        if mine.column_names != other.column_names or len(mine) != len(other):
            raise SystemExit(f"{our_path} and {their_path} differ in the shape of {pixel}.")
        for name in mine.column_names[1:]:
            if not _agree(mine[name], other[name]):
                raise SystemExit(f"{our_path} and {their_path} differ in {name} of {pixel}.")
    if problems := hats_core.verify(our_path).problems:
        raise SystemExit(f"{our_path} does not verify: {problems[0]}")
    return len(ours.pixels)


def _agree(mine: pa.ChunkedArray, other: pa.ChunkedArray) -> bool:
    if pa.types.is_floating(mine.type):  # pandas, which reads the reference's CSV, misses the last bits
        return np.allclose(mine.to_numpy(), other.to_numpy(), rtol=1e-11, atol=1e-14, equal_nan=True)
    return mine.equals(other.cast(mine.type))
