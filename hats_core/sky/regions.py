"""Cones, boxes and polygons. Each gives ranges of keys that miss no row, and an exact test for rows."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hats_core.arrays import Floats, Ints, Mask
from hats_core.errors import ArgumentError
from hats_core.sky import healpix
from hats_core.sky.pixels import children, merge_ranges
from hats_core.sky.ranges import KEY_SLACK, NOWHERE, cells_to_ranges

_MOST_EDGE_CELLS = 160
_DEEPEST_ORDER = 20
_ON_EDGE = 1e-13  # radians: no more than rounding


class Cover(NamedTuple):
    outer: Ints  #: every row of the region has its key here
    inner: Ints  #: every row with its key here is in the region


class Region(ABC):
    """A part of the sky, which includes its boundary."""

    @abstractmethod
    def contains(self, ra: Floats, dec: Floats) -> Mask:
        """Which of these valid positions, in degrees, are in the region."""

    @abstractmethod
    def _judge(self, cells: Ints, order: int, reach: float) -> tuple[Mask, Mask]:
        """Whether some points within `reach` radians of each cell's centre may be inside, and all must."""

    def _first_cells(self) -> tuple[Ints, int]:
        return np.arange(12), 0

    @cached_property
    def cover(self) -> Cover:
        """Found by following the cells on the boundary into their children."""
        cells, order = self._first_cells()
        inner = [NOWHERE]
        while True:
            some, whole = self._judge(cells, order, healpix.cell_radius(order) + KEY_SLACK)
            inner.append(cells_to_ranges(cells[whole], order))
            cells = cells[some & ~whole]
            if not 0 < len(cells) <= _MOST_EDGE_CELLS or order >= _DEEPEST_ORDER:
                outer = np.concatenate([*inner, cells_to_ranges(cells, order)])
                return Cover(merge_ranges(outer), merge_ranges(np.concatenate(inner)))
            cells, order = children(cells), order + 1


@dataclass(frozen=True)
class Cone(Region):
    ra: float
    dec: float
    radians: float

    def _distances(self, vectors: Floats) -> Floats:
        return healpix.angle_between(vectors, healpix.radec_to_vectors(self.ra, self.dec))

    def contains(self, ra: Floats, dec: Floats) -> Mask:
        return self._distances(healpix.radec_to_vectors(ra, dec)) <= self.radians

    def _judge(self, cells: Ints, order: int, reach: float) -> tuple[Mask, Mask]:
        distances = self._distances(healpix.cells_to_vectors(cells, order))
        return distances <= self.radians + reach, distances <= self.radians - reach

    def _first_cells(self) -> tuple[Ints, int]:
        order = healpix.order_wider_than(self.radians + KEY_SLACK)
        if order < 0:
            return super()._first_cells()
        own = healpix.radec_to_cells(self.ra, self.dec, order)
        cells = np.unique(np.append(own, healpix.neighbours(own, order)))
        return cells[cells >= 0], order


@dataclass(frozen=True)
class Box(Region):
    """From `ra[0]` eastward to `ra[1]`, both in 0..360; all the way round if they are equal."""

    ra: tuple[float, float]
    dec: tuple[float, float]

    def contains(self, ra: Floats, dec: Floats) -> Mask:
        (west, east), ra = self.ra, ra % 360
        between = (ra >= west) & (ra <= east) if west < east else (ra >= west) | (ra <= east)
        return between & (dec >= self.dec[0]) & (dec <= self.dec[1])

    def _judge(self, cells: Ints, order: int, reach: float) -> tuple[Mask, Mask]:
        ra, dec = healpix.cells_to_radec(cells, order)
        south, north = np.maximum(dec - math.degrees(reach), -90), np.minimum(dec + math.degrees(reach), 90)
        some, whole = (
            (north >= self.dec[0]) & (south <= self.dec[1]),
            (south >= self.dec[0]) & (north <= self.dec[1]),
        )
        if self.ra[0] == self.ra[1]:
            return some, whole
        sine = math.sin(reach) / np.cos(np.radians(dec))
        ra_reach = np.where(sine < 1, np.degrees(np.arcsin(np.minimum(sine, 1))), 360)
        half_width = (self.ra[1] - self.ra[0]) % 360 / 2
        off_centre = np.abs((ra - self.ra[0] - half_width + 180) % 360 - 180)
        return some & (off_centre <= half_width + ra_reach), whole & (off_centre <= half_width - ra_reach)


class Polygon(Region):
    """Great-circle arcs around part of one hemisphere, in either direction. It may be concave."""

    def __init__(self, ra: Floats, dec: Floats) -> None:
        corners = healpix.radec_to_vectors(ra, dec)
        # A corner given twice in a row, as when the first is repeated at the end, counts once.
        self._corners = corners[healpix.angle_between(corners, np.roll(corners, -1, axis=0)) > _ON_EDGE]
        if len(self._corners) < 3:
            raise ArgumentError("A polygon needs at least three different vertices.")
        self._centre = _hemisphere_of(self._corners)
        east = np.cross(self._centre, np.eye(3)[np.abs(self._centre).argmin()])
        self._axes = np.stack([east, np.cross(self._centre, east)], axis=1) / np.linalg.norm(east)
        self._flat = self._projected(self._corners)
        _check_simple(self._flat)

    def _projected(self, vectors: Floats) -> Floats:
        """Onto the plane that touches the sphere at the centre, where great circles are straight."""
        return (vectors @ self._axes) / (vectors @ self._centre)[:, None]

    def _inside(self, vectors: Floats) -> Mask:
        inside = vectors @ self._centre > 0
        x, y = self._projected(vectors[inside]).T
        odd = np.zeros(len(x), bool)
        for (x0, y0), (x1, y1) in zip(self._flat, np.roll(self._flat, -1, axis=0), strict=True):
            if y0 != y1:
                odd ^= ((y0 > y) != (y1 > y)) & (x < x0 + (y - y0) * (x1 - x0) / (y1 - y0))
        inside[inside] = odd
        return inside

    def _near_boundary(self, vectors: Floats, reach: float) -> Mask:
        near = np.zeros(len(vectors), bool)
        for start, end in zip(self._corners, np.roll(self._corners, -1, axis=0), strict=True):
            pole = np.cross(start, end - start)
            pole /= np.linalg.norm(pole)
            rows = np.flatnonzero(np.abs(vectors @ pole) <= reach)
            close = vectors[rows]
            alongside = (close @ np.cross(pole, start) >= 0) & (close @ np.cross(end, pole) >= 0)
            near[rows[alongside | (healpix.angle_between(close, start) <= reach)]] = True
        return near

    def contains(self, ra: Floats, dec: Floats) -> Mask:
        vectors = healpix.radec_to_vectors(ra, dec)
        return self._inside(vectors) | self._near_boundary(vectors, _ON_EDGE)

    def _judge(self, cells: Ints, order: int, reach: float) -> tuple[Mask, Mask]:
        vectors = healpix.cells_to_vectors(cells, order)
        inside, near = self._inside(vectors), self._near_boundary(vectors, reach)
        return inside | near, inside & ~near


def _hemisphere_of(corners: Floats) -> Floats:
    """The pole of a hemisphere that holds all the corners: the point of their hull nearest the origin."""
    point = corners.mean(axis=0)
    for _ in range(10_000):
        farthest = corners[(corners @ point).argmin()]
        if farthest @ point > point @ point / 2 > 1e-12:
            return point / np.linalg.norm(point)
        step = point - farthest
        point = point - step * (point @ step) / (step @ step)
    raise ArgumentError("The polygon does not fit in one hemisphere. Cut it in parts, or use moc_search.")


def _check_simple(corners: Floats) -> None:
    """Raise unless a plane polygon has an area, and no edges that cross."""
    ends = np.roll(corners, -1, axis=0)

    def side(start: Floats, end: Floats, point: Floats) -> Floats:
        along, to_point = end - start, point - start
        return along[..., 0] * to_point[..., 1] - along[..., 1] * to_point[..., 0]

    size = np.abs(corners - corners[0]).max()
    tiny = 1e-14 * size * max(size, 1)
    for start, end in zip(corners, ends, strict=True):
        sides = np.array(
            [
                side(start, end, corners),
                side(start, end, ends),
                side(corners, ends, start),
                side(corners, ends, end),
            ]
        )
        signs = np.sign(sides) * (np.abs(sides) > tiny)
        if ((signs[0] * signs[1] < 0) & (signs[2] * signs[3] < 0)).any():
            raise ArgumentError("The polygon's edges cross. List its vertices in order around its boundary.")
    if abs(side(corners[0], corners, ends).sum()) <= tiny:
        raise ArgumentError("The polygon has no area: its vertices lie on one great circle.")
