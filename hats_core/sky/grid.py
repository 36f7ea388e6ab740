"""The compiled part of a match: hash one side into cells of declination and right ascension, and probe it.

It needs no trigonometry for each row, and no order. No other module imports numba.
"""

import math
from collections.abc import Iterator

import numba
import numpy as np

from hats_core.arrays import Floats, Ints

_BLOCK_PAIRS = 1 << 15  # small enough that the work on a block stays in the processor's cache
_MOST_BANDS = 1 << 14
_RADII_PER_CELL = 6


def grid_candidates(
    left_ra: Floats, left_dec: Floats, right_ra: Floats, right_dec: Floats, degrees: float
) -> Iterator[tuple[Ints, Ints]]:
    """Blocks of the pairs that differ by no more than the radius allows in either coordinate."""
    south, north = float(right_dec.min()), float(right_dec.max())
    # Cells wider than the radius spare probes; where rows are crowded, narrow ones spare comparisons.
    spacing = (north - south) / math.sqrt(len(right_dec))
    height = max(min(_RADII_PER_CELL * degrees, spacing), degrees, (north - south) / _MOST_BANDS, 1e-6)
    edges = south + height * np.arange(int((north - south) / height) + 3)
    poleward = np.radians(np.minimum(np.maximum(np.abs(edges[:-1]), np.abs(edges[1:])), 90))
    sine = math.sin(math.radians(min(degrees, 90))) / np.cos(poleward)
    ra_reach = np.where(sine < 0.999, np.degrees(np.arcsin(np.minimum(sine, 1))) * (1 + 1e-9), 180)
    cells = np.maximum(360 * degrees / height // ra_reach, 1).astype(np.int64)
    left_ra, left_dec, right_ra, right_dec = map(_frozen, (left_ra, left_dec, right_ra, right_dec))
    heads = np.full(1 << (2 * len(right_ra)).bit_length(), -1, np.int32)
    links = np.empty(len(right_ra), np.int32)
    grid = (right_ra, right_dec, south, 1 / height, cells, heads, links)
    _fill(*grid)
    row, room = 0, _BLOCK_PAIRS
    while row < len(left_ra):
        lefts, rights = np.empty((2, room), np.int64)
        reached, found = _probe(*grid, ra_reach, degrees, left_ra, left_dec, row, lefts, rights)
        if reached == row:
            room *= 4
        else:
            row = reached
            yield lefts[:found], rights[:found]


def _frozen(values: Floats) -> Floats:
    """Read-only, since numba would otherwise compile once for each mix of writable arguments."""
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view


@numba.njit(inline="always")
def _wrapped(ra: float) -> float:
    return ra if 0 <= ra < 360 else ra % 360


@numba.njit(inline="always")
def _slot(band: int, cell: int, slots: int) -> int:
    """Cells of one band that lie side by side get slots side by side."""
    return (band * 0x9E3779B1 + cell) & (slots - 1)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _fill(
    ra: Floats, dec: Floats, south: float, per_degree: float, cells: Ints, heads: Ints, links: Ints
) -> None:
    """Chain the rows of each slot together."""
    for row in range(len(ra)):
        band = int((dec[row] - south) * per_degree)
        slot = _slot(band, min(int(_wrapped(ra[row]) * (cells[band] / 360)), cells[band] - 1), len(heads))
        links[row], heads[slot] = heads[slot], row


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _probe(
    ra: Floats,
    dec: Floats,
    south: float,
    per_degree: float,
    cells: Ints,
    heads: Ints,
    links: Ints,
    ra_reach: Floats,
    degrees: float,
    left_ra: Floats,
    left_dec: Floats,
    first: int,
    lefts: Ints,
    rights: Ints,
) -> tuple[int, int]:
    """Note the pairs of left rows from `first` until there is no room. Returns the next row and the count."""
    found = 0
    for row in range(first, len(left_ra)):
        x, y, before = _wrapped(left_ra[row]), left_dec[row], found
        lowest = max(math.floor((y - degrees - south) * per_degree), 0)
        highest = min(math.floor((y + degrees - south) * per_degree), len(cells) - 1)
        for band in range(lowest, highest + 1):
            count, reach = cells[band], ra_reach[band]
            west = math.floor((x - reach) * (count / 360))
            for place in range(west, min(math.floor((x + reach) * (count / 360)) + 1, west + count)):
                cell = place + count if place < 0 else place - count if place >= count else place
                other = heads[_slot(band, cell, len(heads))]
                while other >= 0:
                    if abs(dec[other] - y) <= degrees:
                        other_x = _wrapped(ra[other])
                        gap = abs(other_x - x)
                        if (
                            min(gap, 360 - gap) <= reach
                            # Other cells share the slot, and their rows must not be noted twice.
                            and int((dec[other] - south) * per_degree) == band
                            and min(int(other_x * (count / 360)), count - 1) == cell
                        ):
                            if found == len(lefts):
                                return row, before
                            lefts[found], rights[found] = row, other
                            found += 1
                    other = links[other]
    return len(left_ra), found
