"""The options that every map takes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from hats_core.errors import ArgumentError, listed, nearest_name
from hats_core.plot.graticule import AXIS_NAMES

_COMMON = ("ax", "fig", "figsize", "center", "fov", "projection", "alpha")
COLOURED = ("cmap", "norm", "cbar")
_ASTROPY_FRAMES = {"equatorial": "icrs", "galactic": "galactic", "ecliptic": "barycentricmeanecliptic"}


@dataclass(frozen=True)
class Options:
    """See `plot_density` and its kin for what each means."""

    frame: str
    ax: Any = None
    fig: Any = None
    figsize: tuple[float, float] | None = None
    center: Any = None
    fov: Any = None
    projection: str = "MOL"
    alpha: float | None = None
    cmap: Any = None
    norm: Any = None
    cbar: bool = True
    color: Any = None
    order: int | None = None
    s: Any = None
    marker: Any = None

    @classmethod
    def of(cls, frame: str, given: Mapping[str, Any], own: tuple[str, ...]) -> Options:
        """From a caller's options, which may be the common ones and a map's `own`. None is the default."""
        known = [field.name for field in fields(cls) if field.name in (*_COMMON, *own)]
        given = {name: value for name, value in given.items() if value is not None}
        for name in given:
            if name not in known:
                nearest = nearest_name(name, known)
                hint = f"Did you mean {nearest!r}?" if nearest else f"Its options are {listed(known, 20)}."
                raise ArgumentError(f"This map has no option {name!r}. {hint}")
        return cls(frame, **given)

    def __post_init__(self) -> None:
        if self.frame not in AXIS_NAMES:
            raise ArgumentError(f"The frame cannot be {self.frame!r}. Choose from {listed(AXIS_NAMES)}.")
        if self.projection != "MOL":
            raise ArgumentError(
                f"The projection cannot be {self.projection!r}. Use 'MOL', and fov to zoom in."
            )
        if self.figsize and (self.ax or self.fig):
            raise ArgumentError("figsize is for a new figure. Leave it out, or leave out ax and fig.")

    @property
    def centre(self) -> tuple[float, float] | None:
        """The middle of the map in degrees, in the map's frame."""
        if self.center is None:
            return None
        if hasattr(self.center, "transform_to"):
            place = self.center.transform_to(_ASTROPY_FRAMES[self.frame]).spherical
            return float(place.lon.deg), float(place.lat.deg)
        angles = _degrees(self.center)
        if len(angles) != 2 or not (math.isfinite(angles[0]) and abs(angles[1]) <= 90):
            raise ArgumentError(f"center must be a SkyCoord or (ra, dec) in degrees, not {self.center!r}.")
        return angles[0], angles[1]

    @property
    def field(self) -> tuple[float, float] | None:
        """The width and height to show, in degrees."""
        if self.fov is None:
            return None
        angles = _degrees(self.fov)
        if len(angles) not in (1, 2) or not all(angle > 0 for angle in angles):
            raise ArgumentError(
                f"fov must be a positive angle or (width, height) in degrees, not {self.fov!r}."
            )
        return angles[0], angles[-1]

    @property
    def colour_map(self) -> Any:
        import matplotlib

        try:
            return matplotlib.colormaps.get_cmap("viridis" if self.cmap is None else self.cmap)
        except (ValueError, TypeError):
            raise ArgumentError(
                f"matplotlib has no colour map {self.cmap!r}. Try viridis or magma."
            ) from None


def _degrees(value: Any) -> list[float]:
    """One or more angles, each a number of degrees or an astropy quantity; none if they are neither."""
    try:
        each = value if np.iterable(value) and not isinstance(value, str) else [value]
        return [float(angle.to_value("deg") if hasattr(angle, "to_value") else angle) for angle in each]
    except (TypeError, ValueError):
        return []
