"""Tiles, and sets of tiles as sorted ranges of keys."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hats_core.arrays import Ints, Mask
from hats_core.errors import ArgumentError
from hats_core.sky.healpix import KEY_END, KEY_ORDER, cell_count, key_shift


class Pixel(NamedTuple):
    """A NESTED HEALPix cell."""

    order: int
    pixel: int

    @classmethod
    def of(cls, value: Any) -> Pixel:
        """From an `(order, pixel)` pair, or from anything with those two attributes."""
        try:
            order, pixel = (value.order, value.pixel) if hasattr(value, "order") else value
            if order == int(order) and pixel == int(pixel) and _is_cell(int(order), int(pixel)):
                return cls(int(order), int(pixel))
        except (TypeError, ValueError):
            pass
        raise ArgumentError(
            f"{value!r} is no HEALPix pixel. Give (order, pixel), with order in 0..29 "
            "and pixel below 12 * 4**order."
        )

    @property
    def start(self) -> int:
        """The least `_healpix_29` in this cell."""
        return self.pixel << key_shift(self.order)

    @property
    def end(self) -> int:
        """One more than the greatest `_healpix_29` in this cell."""
        return (self.pixel + 1) << key_shift(self.order)

    @property
    def dir(self) -> int:
        """The number of the ``Dir=`` folder that holds this tile's leaf."""
        return self.pixel // 10000 * 10000

    def convert_to_lower_order(self, delta_order: int) -> Pixel:
        """Return the cell, so many orders lower, that holds this one."""
        _check_step(delta_order, self.order)
        return Pixel(self.order - delta_order, self.pixel >> 2 * delta_order)

    def convert_to_higher_order(self, delta_order: int) -> list[Pixel]:
        """Return the cells, so many orders higher, that make up this one."""
        _check_step(delta_order, KEY_ORDER - self.order)
        numbers = range(self.pixel << 2 * delta_order, (self.pixel + 1) << 2 * delta_order)
        return [Pixel(self.order + delta_order, number) for number in numbers]

    def __eq__(self, other: object) -> bool:
        """It equals the same pair, and the `HealpixPixel` of the hats package, which has the same hash."""
        if isinstance(other, tuple):
            return tuple.__eq__(self, other)
        if hasattr(other, "order") and hasattr(other, "pixel"):
            return self == (other.order, other.pixel)
        return NotImplemented

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return tuple.__hash__(self)

    def __str__(self) -> str:
        return f"Norder={self.order} Npix={self.pixel}"


#: The name that hats and LSDB give it.
HealpixPixel = Pixel


def _check_step(delta_order: int, most: int) -> None:
    if not 0 <= delta_order <= most:
        raise ArgumentError(f"delta_order must be between 0 and {most} for this pixel, not {delta_order}.")


def _is_cell(order: int, pixel: int) -> bool:
    return 0 <= order <= KEY_ORDER and 0 <= pixel < cell_count(order)


@dataclass(frozen=True, eq=False)
class Tiles:
    """Cells of any orders, in sky order. Look-ups assume that none overlap; `overlaps` tells."""

    orders: Ints
    pixels: Ints

    @classmethod
    def from_arrays(cls, orders: Ints, pixels: Ints) -> Tiles:
        by_start = np.lexsort((orders, pixels << 2 * (KEY_ORDER - orders)))
        return cls(orders[by_start], pixels[by_start])

    @classmethod
    def of(cls, pixels: Iterable[tuple[int, int]]) -> Tiles:
        pairs = np.array(list(pixels), np.int64).reshape(-1, 2)
        return cls.from_arrays(pairs[:, 0], pairs[:, 1])

    @classmethod
    def disjoint(cls, given: Iterable[Any]) -> Tiles:
        """From a caller's pixels, each once. Raises if any overlap."""
        tiles = cls.of(dict.fromkeys(map(Pixel.of, given)))
        if overlaps := tiles.overlaps():
            raise ArgumentError(f"Tiles must not overlap, but {overlaps[0][0]} holds {overlaps[0][1]}.")
        return tiles

    @cached_property
    def starts(self) -> Ints:
        return self.pixels << 2 * (KEY_ORDER - self.orders)

    @cached_property
    def ends(self) -> Ints:
        return (self.pixels + 1) << 2 * (KEY_ORDER - self.orders)

    @property
    def ranges(self) -> Ints:
        """Each tile's keys as a half-open range, with shape (n, 2)."""
        return np.stack([self.starts, self.ends], axis=1)

    @property
    def sky_fraction(self) -> float:
        return float((self.ends - self.starts).sum() / KEY_END)

    def __len__(self) -> int:
        return len(self.orders)

    def __iter__(self) -> Iterator[Pixel]:
        return map(Pixel, self.orders.tolist(), self.pixels.tolist())

    def __getitem__(self, number: int) -> Pixel:
        return Pixel(int(self.orders[number]), int(self.pixels[number]))

    def __contains__(self, pixel: Pixel) -> bool:
        number = int(np.searchsorted(self.starts, pixel.start))
        return number < len(self) and self[number] == pixel

    def select(self, which: Mask | Ints | slice) -> Tiles:
        return Tiles(self.orders[which], self.pixels[which])

    def within(self, ranges: Ints) -> Tiles:
        """Those that share a key with the ranges. For one range, the time does not grow with the tiles."""
        if len(ranges) != 1:
            return self.select(self.touching(ranges))
        start, end = ranges[0].tolist()
        return self.select(slice(self.ends.searchsorted(start, "right"), self.starts.searchsorted(end)))

    def overlaps(self) -> list[tuple[Pixel, Pixel]]:
        """Tiles that overlap the next one, each with that one."""
        return [(self[i], self[i + 1]) for i in np.flatnonzero(self.starts[1:] < self.ends[:-1]).tolist()]

    def locate(self, keys: Ints) -> Ints:
        """The number of the tile that holds each key; -1 where none does."""
        if not len(self):
            return np.full(len(keys), -1)
        numbers = np.searchsorted(self.starts, keys, side="right") - 1
        return np.where(keys < self.ends[numbers], numbers, -1)

    def touching(self, ranges: Ints) -> Mask:
        """Which tiles share a key with sorted, disjoint, half-open `ranges` of shape (n, 2)."""
        return ranges_touch(self.starts, self.ends, ranges)

    def with_empty_sky(self) -> Tiles:
        """These tiles and the coarsest cells that cover the rest of the sky."""
        found = [(self.orders, self.pixels)]
        cells, order = np.arange(12), 0
        while len(cells):
            starts, ends = cells << key_shift(order), (cells + 1) << key_shift(order)
            touched = ranges_touch(starts, ends, self.ranges)
            found.append((np.full((~touched).sum(), order), cells[~touched]))
            cells = children(
                cells[touched][self.orders[np.searchsorted(self.starts, starts[touched])] > order]
            )
            order += 1
        return Tiles.from_arrays(*map(np.concatenate, zip(*found, strict=True)))


def children(cells: Ints) -> Ints:
    """The four cells of the next order in each cell, in order."""
    return (cells[:, None] << 2 | np.arange(4)).ravel()


def ranges_touch(starts: Ints, ends: Ints, ranges: Ints) -> Mask:
    """Whether each half-open range `starts[i]..ends[i]` shares a key with sorted, disjoint `ranges`."""
    return ranges[:, 1].searchsorted(starts, "right") < ranges[:, 0].searchsorted(ends)


def merge_ranges(ranges: Ints) -> Ints:
    """The union of half-open ranges with shape (n, 2), sorted and disjoint."""
    if len(ranges) < 2:
        return np.array(ranges, np.int64).reshape(-1, 2)
    ranges = ranges[np.argsort(ranges[:, 0], kind="stable")]
    reach = np.maximum.accumulate(ranges[:, 1])
    gap = ranges[1:, 0] > reach[:-1]
    return np.stack([ranges[np.append(True, gap), 0], reach[np.append(gap, True)]], axis=1)
