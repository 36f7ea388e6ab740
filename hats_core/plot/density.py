"""Rows per unit of area, from counts in cells of which a search may cover only a part."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hats_core.arrays import Floats, Ints
from hats_core.format.skymap import SkyMap
from hats_core.sky import healpix
from hats_core.sky.ranges import intersect

_KEY_SQUARE_DEGREES = 360**2 / np.pi / healpix.KEY_END
_FINEST_CELL_DOTS = 2
_SMOOTH_ROWS = 10  # cells with fewer rows show mostly noise, and one row in a small cell a vast density
_LEAST_CELLS_ACROSS = 3


@dataclass(frozen=True)
class Density:
    skymap: SkyMap
    searched: Ints  #: sorted, disjoint ranges of keys: the sky in which rows were counted

    @property
    def cell_ranges(self) -> tuple[Ints, Ints]:
        shift = healpix.key_shift(self.skymap.order)
        return self.skymap.cells << shift, (self.skymap.cells + 1) << shift

    def at(self, order: int) -> Density:
        return Density(self.skymap.at(order), self.searched)

    def _shares(self) -> Floats:
        """How much of each cell was searched, from 0 to 1."""
        starts, ends = self.searched.T
        totals = np.append(0, np.cumsum(ends - starts))

        def keys_before(keys: Ints) -> Ints:
            begun = np.searchsorted(starts, keys)
            return totals[begun] - np.maximum(np.append(0, ends)[begun] - keys, 0)

        first, last = self.cell_ranges
        return (keys_before(last) - keys_before(first)) / (last - first)

    def smoothed(self, dot: float, height: float) -> Density:
        """Summed up until cells can be seen and hold several rows, or few fit in `height` radians."""
        density = self
        while order := density.skymap.order:
            side = 0.5**order
            is_smooth = density.skymap.counts.sum() >= _SMOOTH_ROWS * density._shares().sum()
            if side >= _FINEST_CELL_DOTS * dot and (is_smooth or 2 * side * _LEAST_CELLS_ACROSS > height):
                break
            density = density.at(order - 1)
        return density

    def per_square_degree(self, least_share: float) -> Floats:
        """For each cell. One of which less than this share was searched has the density of its parent."""
        skymap, shares = self.skymap, self._shares()
        area = _KEY_SQUARE_DEGREES * (1 << healpix.key_shift(skymap.order))
        values = skymap.counts / (area * np.where(shares > 0, shares, np.nan))
        if skymap.order and (slivers := shares < least_share).any():
            parents = self.at(skymap.order - 1)
            places = np.searchsorted(parents.skymap.cells, skymap.cells[slivers] >> 2)
            values[slivers] = parents.per_square_degree(least_share / 4)[places]
        return values

    def pieces(self) -> tuple[Ints, Ints, Ints]:
        """The starts and ends of the searched parts of the cells, and the number of each one's cell."""
        first, last = self.cell_ranges
        starts, ends = intersect(np.stack([first, last], axis=1), self.searched).T
        return starts, ends, np.searchsorted(first, starts, side="right") - 1
