"""Painting parts of the sky on a map. Each dot asks what lies there, so no projection's seam is special."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hats_core.arrays import Floats, Ints, Mask, run_starts
from hats_core.plot.axes import add_to_legend
from hats_core.plot.view import View
from hats_core.sky import healpix
from hats_core.sky.regions import Region

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.image import AxesImage
    from matplotlib.path import Path

_DOTS = 1_000_000
_SPARE_DOTS = 4  # beyond each edge, so that the outline of what the edge cuts is out of sight
_MOST_VECTOR_POINTS = 200_000


@dataclass(frozen=True)
class Canvas:
    ax: Axes
    view: View

    @property
    def dot(self) -> float:
        """The side of one dot, in radians."""
        width, height = self.view.size
        return float((width * height / _DOTS) ** 0.5)

    @cached_property
    def _grid(self) -> tuple[Floats, Floats]:
        """The pixel coordinates of the columns and of the rows of dots."""
        step = (np.ptp(self.view.xlim) * np.ptp(self.view.ylim) / _DOTS) ** 0.5
        x, y = (
            min(limits) + step * (np.arange(-_SPARE_DOTS, np.ptp(limits) / step + _SPARE_DOTS) + 0.5)
            for limits in (self.view.xlim, self.view.ylim)
        )
        return x, y

    @cached_property
    def _sky(self) -> tuple[Mask, Floats, Floats]:
        """Which dots are on the sky, and their positions."""
        lon, lat = self.view.unproject(*np.meshgrid(*self._grid))
        on_sky = np.isfinite(lon + lat)
        return on_sky, lon[on_sky], lat[on_sky]

    def locate(self, starts: Ints, ends: Ints) -> Ints:
        """An image of the number of the range of keys at each dot, or -1. Ranges are sorted and disjoint.

        A range that falls between the dots takes the one that it starts in, so that nothing is invisible.
        """
        on_sky, lon, lat = self._sky
        image = np.full(on_sky.shape, -1)
        if not len(starts):
            return image
        keys = healpix.radec_to_cells(lon, lat)
        numbers = np.searchsorted(starts, keys, side="right") - 1
        image[on_sky] = np.where(keys < ends[numbers], numbers, -1)
        unseen = np.flatnonzero(np.bincount(image[image >= 0], minlength=len(starts)) == 0)
        if len(unseen):
            places = self.view.project(*healpix.cells_to_radec(starts[unseen]))
            inside = self.view.shows(*places)
            columns, rows = (
                np.rint((place[inside] - along[0]) / (along[1] - along[0])).astype(int)
                for place, along in zip(places, self._grid, strict=True)
            )
            image[rows, columns] = unseen[inside]
        return image

    def locate_region(self, region: Region) -> Mask:
        on_sky, lon, lat = self._sky
        image = np.zeros(on_sky.shape, bool)
        image[on_sky] = region.contains(lon, lat)
        return image if image.any() else self.locate(*region.cover.outer.T) >= 0

    def paint(self, image: Floats, **colouring: Any) -> AxesImage:
        """Show a value for each dot, or NaN where there is nothing."""
        x, y = self._grid
        half = (x[1] - x[0]) / 2
        extent = (x[0] - half, x[-1] + half, y[0] - half, y[-1] + half)
        shown = self.ax.imshow(image, origin="lower", extent=extent, interpolation_stage="rgba", **colouring)
        self.ax.set(xlim=self.view.xlim, ylim=self.view.ylim)
        return shown

    def trace(self, image: Ints, style: Mapping[str, Any]) -> None:
        """Draw the dots of each number but -1 as a shape, with the properties of a Matplotlib patch."""
        from matplotlib.patches import PathPatch
        from matplotlib.path import Path

        rows, columns = np.nonzero(image >= 0)
        order = np.argsort(image[rows, columns], kind="stable")
        firsts = run_starts(image[rows, columns][order])[1:]
        shapes = zip(np.split(rows[order], firsts), np.split(columns[order], firsts), strict=True)
        path = Path.make_compound_path(*(ring for shape in shapes for ring in self._rings(*shape)))
        style = {"rasterized": len(path) > _MOST_VECTOR_POINTS, **style}
        patch = PathPatch(path, **style)
        self.ax.add_artist(patch)  # `add_patch` would walk every point for limits that are fixed already
        if style.get("label"):
            add_to_legend(self.ax, patch, style["label"])

    def _rings(self, rows: Ints, columns: Ints) -> list[Path]:
        """The outline of these dots, with any holes."""
        from contourpy import contour_generator
        from matplotlib.path import Path

        if not len(rows):
            return []
        top, left = rows.min() - 1, columns.min() - 1
        shape = np.zeros((rows.max() - top + 2, columns.max() - left + 2))
        shape[rows - top, columns - left] = 1
        x, y = self._grid
        found: Any = contour_generator(z=shape, line_type="ChunkCombinedCode").lines(0.5)
        return [Path((found[0][0] + (left, top)) * (x[1] - x[0]) + (x[0], y[0]), found[1][0])]
