"""Positions on the sky, in degrees, and the angles between them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hats_core.arrays import Floats, Ints, Mask, pick

#: No two points are farther apart.
WIDEST_ARCSEC = math.nextafter(180 * 3600, math.inf)
_SMALL_RADIANS = 2e-4


class Points(NamedTuple):
    """Longitudes and latitudes in degrees. NaN stands for a missing position."""

    ra: Floats
    dec: Floats

    def select(self, rows: Ints | Mask | slice) -> Points:
        return Points(pick(self.ra, rows), pick(self.dec, rows))

    @property
    def valid(self) -> Mask:
        """Which are positions: finite, with the latitude in -90..90."""
        return np.isfinite(self.ra) & (self.dec <= 90) & (self.dec >= -90)


def separation_arcsec(a: Points, b: Points) -> Floats:
    """The angle between each two points, by the haversine.

    That is exact at small angles, and the same to the last bit in both directions.
    """
    half = math.pi / 360
    along, across = _squared_sine((a.dec - b.dec) * half), _squared_sine((a.ra - b.ra) * half)
    cosines = np.cos((a.dec + b.dec) * half) ** 2 - along  # the product of those of the two latitudes
    return np.arcsin(np.sqrt((along + cosines * across).clip(0, 1))) * (3600 / half)


def _squared_sine(radians: Floats) -> Floats:
    """For the small angles of a match, two terms of the series have every digit, at a tenth of the cost."""
    squares = np.square(radians)
    found = np.asarray(squares * (1 - squares / 3))
    if (is_large := squares > _SMALL_RADIANS**2).any():
        found[is_large] = np.sin(np.asarray(radians)[is_large]) ** 2
    return found


def position_angle_degrees(a: Points, b: Points) -> Floats:
    """The direction in which each of `b` lies from its point of `a`, from north through east, in 0..360."""
    gap, dec_a, dec_b = np.radians(b.ra - a.ra), np.radians(a.dec), np.radians(b.dec)
    east = np.sin(gap) * np.cos(dec_b)
    north = np.sin(np.radians(b.dec - a.dec)) + 2 * np.sin(dec_a) * np.cos(dec_b) * np.sin(gap / 2) ** 2
    return wrap_degrees(np.degrees(np.arctan2(east, north)))


def wrap_degrees(angles: Floats) -> Floats:
    """The same angles, from 0 up to but not including 360."""
    return angles % 360 % 360  # -1e-20 % 360 is 360


def vectors_to_points(vectors: Floats) -> Points:
    """The directions of vectors with shape (..., 3)."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    return Points(wrap_degrees(np.degrees(np.arctan2(y, x))), np.degrees(np.arctan2(z, np.hypot(x, y))))
