"""Two equal-area views of the sky, with north up and longitude rising to the left. Angles are in degrees."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from hats_core.arrays import Floats
from hats_core.sky.healpix import angle_between, radec_to_vectors

WIDEST_FIELD = 120.0
_ZOOM_RADIUS = math.radians(45)  # data that reach further from their middle get the whole sky
_LEAST_HALF_FIELD = math.radians(1 / 3600)
_SHAPES = (1.0, 1.8)  # the least and greatest ratio of a field's width to its height


@dataclass(frozen=True)
class WholeSky:
    """Mollweide's projection, in an ellipse."""

    ra: float = 0.0
    half_width = 2 * math.sqrt(2)
    half_height = math.sqrt(2)

    def project(self, ra: Floats, dec: Floats) -> tuple[Floats, Floats]:
        # The equation for the auxiliary angle has no closed solution, but its inverse tabulates well.
        table = np.linspace(-np.pi / 2, np.pi / 2, 4001)
        angle = np.interp(dec, self._latitude(table), table)
        turn = (ra - self.ra + 180) % 360 / 180 - 1
        return -self.half_width * turn * np.cos(angle), self.half_height * np.sin(angle)

    def unproject(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Positions, whose right ascension is NaN off the sky."""
        angle = np.arcsin(np.clip(y / self.half_height, -1, 1))
        turn = -x / (self.half_width * np.cos(angle))
        ra = np.where(np.abs(turn) <= 1, self.ra + 180 * turn, np.nan)
        return ra, np.broadcast_to(self._latitude(angle), ra.shape)

    @staticmethod
    def _latitude(angle: Floats) -> Floats:
        return np.degrees(np.arcsin(np.clip((2 * angle + np.sin(2 * angle)) / np.pi, -1, 1)))


@dataclass(frozen=True)
class Field:
    """Lambert's azimuthal projection, in a rectangle. Neither RA 0 nor a pole is special in it."""

    ra: float
    dec: float
    half_width: float = 1.0
    half_height: float = 1.0

    @classmethod
    def sized(cls, ra: float, dec: float, width: float, height: float) -> Field:
        return cls(ra, dec, *(2 * math.sin(math.radians(side) / 4) for side in (width, height)))

    @property
    def _axes(self) -> Floats:
        """Unit vectors to the right, upward, and to the middle."""
        return radec_to_vectors([self.ra - 90, self.ra, self.ra], [0, self.dec + 90, self.dec])

    def project(self, ra: Floats, dec: Floats) -> tuple[Floats, Floats]:
        """Places in the plane; NaN near the opposite point, which would spread into a circle."""
        x, y, z = np.moveaxis(radec_to_vectors(ra, dec) @ self._axes.T, -1, 0)
        scale = np.sqrt(2 / np.where(z > -0.9, 1 + z, np.nan))
        return scale * x, scale * y

    def unproject(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        square = x * x + y * y
        scale = np.sqrt(1 - square / 4)
        return _angles(np.stack([scale * x, scale * y, 1 - square / 2], axis=-1) @ self._axes)


View: TypeAlias = WholeSky | Field


def _angles(vectors: Floats) -> tuple[Floats, Floats]:
    x, y, z = np.moveaxis(vectors, -1, 0)
    return np.degrees(np.arctan2(y, x)) % 360, np.degrees(np.arctan2(z, np.hypot(x, y)))


def middle(ra: Floats, dec: Floats) -> tuple[float, float]:
    """The middle of the box around these positions; or a pole, if they surround it."""
    if not len(ra):
        return 0.0, 0.0
    vectors = radec_to_vectors(ra, dec)
    least, greatest = vectors.min(axis=0), vectors.max(axis=0)
    centre = (least + greatest) / 2
    if (np.abs(centre[:2]) <= (greatest - least)[:2] / 8).all() and centre[2]:
        return 0.0, math.copysign(90, centre[2])
    found = _angles(centre)
    return float(found[0]), float(found[1])


def view_of(ra: Floats, dec: Floats, centre: tuple[float, float] | None = None) -> View:
    """A view that shows all these positions: a field if they are close together, or else the whole sky."""
    field = Field(*(centre or middle(ra, dec)))
    distances = angle_between(radec_to_vectors(ra, dec), radec_to_vectors(field.ra, field.dec))
    if not len(ra) or distances.max() > _ZOOM_RADIUS:
        return WholeSky(centre[0] if centre else 0.0)
    width, height = (max(1.12 * np.abs(each).max(), _LEAST_HALF_FIELD) for each in field.project(ra, dec))
    return Field(field.ra, field.dec, max(width, _SHAPES[0] * height), max(height, width / _SHAPES[1]))
