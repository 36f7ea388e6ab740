"""NESTED HEALPix cells. Angles are in degrees. A *key* is a cell of order 29, as in `_healpix_29`."""

import math
from functools import cache
from itertools import product

import hpgeom
import numpy as np
import numpy.typing as npt

from hats_core.arrays import Floats, Ints

KEY_ORDER = 29
KEY_COLUMN = "_healpix_29"
KEY_END = 12 << 2 * KEY_ORDER
ARCSEC = math.radians(1 / 3600)
_NSIDE = 1 << KEY_ORDER
_BLOCK_ROWS = 1 << 16  # larger blocks fall out of the cache, and smaller ones spend longer in Python


def cell_count(order: int) -> int:
    return 12 << 2 * order


def key_shift(order: int) -> int:
    """How many bits a key has below its cell of this order."""
    return 2 * (KEY_ORDER - order)


def radec_to_cells(ra: npt.ArrayLike, dec: npt.ArrayLike, order: int = KEY_ORDER) -> Ints:
    """The cell of each position, which must be finite with dec in -90..90. Right ascension wraps."""
    ra, dec = np.atleast_1d(np.asarray(ra, np.float64), np.asarray(dec, np.float64))
    ra, dec = np.broadcast_arrays(ra, dec)
    keys = np.empty(len(ra), np.int64)
    is_usual = np.empty(len(ra), bool)
    with np.errstate(all="ignore"):  # the keys of the unusual rows are replaced
        for first in range(0, len(keys), _BLOCK_ROWS):
            block = slice(first, first + _BLOCK_ROWS)
            is_usual[block] = (ra[block] >= 0) & (ra[block] < 359.999) & (np.abs(dec[block]) < 89)
            keys[block] = _block_keys(ra[block], dec[block])
    if len(others := np.flatnonzero(~is_usual)):
        # Where rounding carries a point onto RA 360 at the edge of a polar cap, hpgeom gives a wrong face.
        keys[others] = hpgeom.angle_to_pixel(_NSIDE, np.minimum(ra[others] % 360, 360 - 1e-12), dec[others])
    return keys if order == KEY_ORDER else keys >> key_shift(order)


def _block_keys(ra: Floats, dec: Floats) -> Ints:
    """Keys as hpgeom computes them, in passes that have no branches to mispredict.

    This is several times as fast. It is wrong for rows near a pole, or outside the usual ranges.
    """
    height = np.cos(math.pi / 2 - dec * (math.pi / 180))
    quarters = ra * (math.pi / 180) * (2 / math.pi)
    # How many cell edges lie west of a point, among those that rise eastward and those that fall.
    along, up = (quarters + 0.5) * _NSIDE, height * (0.75 * _NSIDE)
    rising, falling = (along - up).astype(np.int64), (along + up).astype(np.int64)
    cap = np.flatnonzero(np.abs(height) > 2 / 3)
    height, quarters = height.take(cap), quarters.take(cap)
    face = np.floor(quarters)
    within, ring = quarters - face, np.sqrt(3 * (1 - np.abs(height))) * _NSIDE
    start = face * _NSIDE
    near = start + np.floor(np.minimum(within * ring, _NSIDE - 1))
    far = start + (2 * _NSIDE - 1) - np.floor(np.minimum((1 - within) * ring, _NSIDE - 1))
    swap = (far - near) * (height < 0)  # the two change places in the south
    rising[cap], falling[cap] = (near + swap).astype(np.int64), (far - swap).astype(np.int64)
    keys = _spread(~rising) << 1
    keys |= _spread(falling)
    keys ^= _face_bits().take(keys.view(np.uint64) >> 2 * KEY_ORDER, mode="wrap")
    return keys


def _spread(values: Ints) -> Ints:
    """The low 32 bits of each value, with a zero put before each."""
    return _spread_halves().take(values.astype(np.uint32).view(np.uint16), mode="wrap").view(np.int64)


@cache
def _spread_halves() -> npt.NDArray[np.uint32]:
    octets = np.array([int(f"{octet:b}", 4) for octet in range(256)], np.uint32)
    return np.add.outer(octets << 16, octets).ravel()


@cache
def _face_bits() -> Ints:
    """What turns the six bits above an interleaved pair of edge counts into the number of their face."""
    bits = np.zeros(64, np.uint64)
    for rising, falling in product(range(5), repeat=2):
        face = rising | 4 if rising == falling else rising if rising < falling else falling + 8
        top = int(f"{7 - rising:b}", 4) << 1 | int(f"{falling:b}", 4)
        bits[top] = (top ^ face) << 2 * KEY_ORDER
    return bits.view(np.int64)


def cells_to_radec(cells: Ints, order: int = KEY_ORDER) -> tuple[Floats, Floats]:
    """The centre of each cell."""
    if not len(cells):
        return np.empty(0), np.empty(0)
    return hpgeom.pixel_to_angle(1 << order, cells)


def radec_to_vectors(ra: npt.ArrayLike, dec: npt.ArrayLike) -> Floats:
    """Unit vectors, with shape (..., 3)."""
    lon, lat = np.radians(np.asarray(ra, np.float64)), np.radians(np.asarray(dec, np.float64))
    flat = np.cos(lat)
    return np.stack([flat * np.cos(lon), flat * np.sin(lon), np.sin(lat)], axis=-1)


def cells_to_vectors(cells: Ints, order: int) -> Floats:
    """The unit vector of each cell's centre, with shape (n, 3)."""
    if not len(cells):
        return np.empty((0, 3))
    return np.stack(hpgeom.pixel_to_vector(1 << order, cells), axis=-1)


def angle_between(a: Floats, b: Floats) -> Floats:
    """Radians between unit vectors, from their chord, which stays exact at small angles."""
    gap = a - b
    return 2 * np.arcsin(np.minimum(np.sqrt(np.einsum("...i,...i", gap, gap)) / 2, 1))


def neighbours(cells: Ints, order: int) -> Ints:
    """The eight cells around each one, with shape (n, 8); -1 where a corner has only three."""
    if not len(cells):
        return np.empty((0, 8), np.int64)
    return hpgeom.neighbors(1 << order, cells).reshape(-1, 8)


def cells_around(ra: Floats, dec: Floats, radians: float) -> tuple[Ints, int]:
    """For each position, cells that hold all within an angle of it, padded with -1; and their order."""
    order = order_wider_than(radians)
    if order < 0:
        return np.tile(np.arange(12), (len(ra), 1)), 0
    own = radec_to_cells(ra, dec, order)
    return np.column_stack([own, neighbours(own, order)]), order


def outlines(cells: Ints, order: int, step: int = 1) -> tuple[Floats, Floats]:
    """Right ascension and declination of `step` points along each side, each with shape (n, 4 * step)."""
    ra, dec = hpgeom.boundaries(1 << order, cells, step=step)
    return ra.reshape(-1, 4 * step), dec.reshape(-1, 4 * step)


def cell_radius(order: int) -> float:
    """Radians within which every point of any cell of this order lies of its centre."""
    return 1.07 / (1 << order)  # the true bound rises from 0.841 at order 0 to 1.069


def order_wider_than(radians: float) -> int:
    """The deepest order at which all within `radians` of a point is in its cell or a neighbour; -1 if none.

    No cell is narrower than 0.68 radians / 2**order; 0.6 leaves room.
    """
    return KEY_ORDER if radians <= 0 else max(min(math.floor(math.log2(0.6 / radians)), KEY_ORDER), -1)
