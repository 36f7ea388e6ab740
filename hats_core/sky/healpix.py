"""NESTED HEALPix cells. Angles are in degrees. A *key* is a cell of order 29, as in `_healpix_29`."""

import math

import hpgeom
import numpy as np
import numpy.typing as npt

from hats_core.arrays import Floats, Ints

KEY_ORDER = 29
KEY_COLUMN = "_healpix_29"
KEY_END = 12 << 2 * KEY_ORDER
ARCSEC = math.radians(1 / 3600)


def cell_count(order: int) -> int:
    return 12 << 2 * order


def key_shift(order: int) -> int:
    """How many bits a key has below its cell of this order."""
    return 2 * (KEY_ORDER - order)


def radec_to_cells(ra: npt.ArrayLike, dec: npt.ArrayLike, order: int = KEY_ORDER) -> Ints:
    """The cell of each position, which must be finite with dec in -90..90. Right ascension wraps."""
    ra, dec = np.atleast_1d(np.asarray(ra, np.float64), np.asarray(dec, np.float64))
    if not ra.size:
        return np.empty(0, np.int64)
    return hpgeom.angle_to_pixel(1 << KEY_ORDER, ra, dec) >> key_shift(order)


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
