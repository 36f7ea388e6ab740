"""Parts of the sky as *ranges*: sorted, disjoint, half-open ranges of keys, with shape (n, 2)."""

from collections.abc import Iterable

import numpy as np

from hats_core.arrays import Ints, Mask, run_starts
from hats_core.sky import healpix
from hats_core.sky.pixels import Pixel, Tiles, children, merge_ranges, ranges_touch

WHOLE_SKY: Ints = np.array([[0, healpix.KEY_END]])
NOWHERE: Ints = np.empty((0, 2), np.int64)
#: Radians by which a row's key may miss its position, as when the position was rounded to 32 bits later.
KEY_SLACK = 5e-7
_MOST_CELLS = 1024
_MANY_CELLS = 50_000  # beyond these, a range gets about one cell and not several


def cells_to_ranges(cells: Ints, order: int) -> Ints:
    """The keys of some cells of one order, which may repeat and come in any order."""
    cells = np.sort(cells)
    return merge_ranges(np.stack([cells, cells + 1], axis=1) << healpix.key_shift(order))


def pixel_to_ranges(pixel: Pixel) -> Ints:
    return np.array([[pixel.start, pixel.end]])


def spread(firsts: Ints, counts: Ints) -> Ints:
    """`counts[i]` successive numbers from `firsts[i]`, for each i in turn."""
    return np.arange(counts.sum()) + (firsts - (counts.cumsum() - counts)).repeat(counts)


def intersect(a: Ints, b: Ints) -> Ints:
    """The keys in both. It is quickest with the shorter one first."""
    if len(a) == 1 or len(b) == 1:
        return _clip(b, *a[0].tolist()) if len(a) == 1 else _clip(a, *b[0].tolist())
    firsts = np.searchsorted(b[:, 1], a[:, 0], side="right")
    counts = np.searchsorted(b[:, 0], a[:, 1]) - firsts
    mine, theirs = np.repeat(a, counts, axis=0), b[spread(firsts, counts)]
    return np.stack([np.maximum(mine[:, 0], theirs[:, 0]), np.minimum(mine[:, 1], theirs[:, 1])], axis=1)


def _clip(ranges: Ints, start: int, end: int) -> Ints:
    kept = ranges[ranges[:, 1].searchsorted(start, "right") : ranges[:, 0].searchsorted(end)].copy()
    if len(kept):
        kept[0, 0], kept[-1, 1] = max(kept[0, 0], start), min(kept[-1, 1], end)
    return kept


def unite(parts: Iterable[Ints]) -> Ints:
    """The keys in any of some sets of ranges."""
    return merge_ranges(np.concatenate([NOWHERE, *parts]))


def complement(ranges: Ints) -> Ints:
    """The keys that are not in the ranges."""
    gaps = np.concatenate([[0], ranges.ravel(), [healpix.KEY_END]]).reshape(-1, 2)
    return gaps[gaps[:, 0] < gaps[:, 1]]


def ranges_hold(starts: Ints | int, ends: Ints | int, ranges: Ints) -> Mask:
    """Whether each range `starts[i]..ends[i]` lies wholly within one of `ranges`."""
    return ranges[:, 0].searchsorted(starts, "right") > ranges[:, 1].searchsorted(ends)


def keys_within(keys: Ints, ranges: Ints) -> Mask:
    """Which keys, in any order, lie in the ranges."""
    return ranges_hold(keys, keys + 1, ranges)


def sorted_keys_within(keys: Ints, ranges: Ints) -> slice | Ints:
    """The places of those of ascending `keys` that lie in the ranges: a slice, if they are all together."""
    firsts, lasts = np.searchsorted(keys, ranges).T
    firsts, lasts = firsts[firsts < lasts], lasts[firsts < lasts]
    if not len(firsts):
        return slice(0, 0)
    if (firsts[1:] == lasts[:-1]).all():
        return slice(int(firsts[0]), int(lasts[-1]))
    return spread(firsts, lasts - firsts)


def around_keys(keys: Ints, radians: float) -> Ints:
    """Ranges that hold every row within an angle of the rows with these ascending keys, and some more."""
    order = healpix.order_wider_than(radians + 2 * KEY_SLACK)
    if len(keys) > _MOST_CELLS:
        span = int(keys[-1] - keys[0]) // _MOST_CELLS
        order = min(order, healpix.KEY_ORDER - (span.bit_length() + 1) // 2)
    if order < 0:
        return WHOLE_SKY
    cells = keys >> healpix.key_shift(order)
    return _with_neighbours(cells[run_starts(cells)], order)


def around_ranges(ranges: Ints, radians: float) -> Ints:
    """Ranges that hold every row within an angle of the rows in these ranges, and some more."""
    most_cells = max(_MOST_CELLS, min(8 * len(ranges), _MANY_CELLS), len(ranges))
    span = int((ranges[:, 1] - ranges[:, 0]).sum()) // most_cells
    order = min(
        healpix.order_wider_than(radians + 2 * KEY_SLACK), healpix.KEY_ORDER - (span.bit_length() + 1) // 2
    )
    if order < 0:
        return WHOLE_SKY if len(ranges) else NOWHERE
    firsts, lasts = ranges[:, 0] >> healpix.key_shift(order), ranges[:, 1] - 1 >> healpix.key_shift(order)
    return _with_neighbours(spread(firsts, lasts + 1 - firsts), order)


def _with_neighbours(cells: Ints, order: int) -> Ints:
    around = np.sort(np.append(cells, healpix.neighbours(cells, order)))
    around = around[run_starts(around)]
    return cells_to_ranges(around[around >= 0], order)


def finer_tiles(tiles: Tiles, other: Tiles) -> Tiles:
    """Cells that cover `tiles`, split until none holds a smaller tile of `other`."""
    found = []
    orders, pixels = tiles.orders, tiles.pixels
    next_orders, next_starts = np.append(other.orders, -1), np.append(other.starts, healpix.KEY_END)
    while True:
        cells = Tiles(orders, pixels)
        following = np.searchsorted(other.starts, cells.starts)
        split = (next_starts[following] < cells.ends) & (next_orders[following] > orders)
        found.append((orders[~split], pixels[~split]))
        if not split.any():
            return Tiles.from_arrays(*map(np.concatenate, zip(*found, strict=True)))
        orders, pixels = np.repeat(orders[split] + 1, 4), children(pixels[split])


def joint_tiles(a: Tiles, b: Tiles) -> Tiles:
    """Cells that cover both sets of tiles, none of which straddles a tile of either."""
    a, b = finer_tiles(a, b), finer_tiles(b, a)
    b = b.select(~ranges_touch(b.starts, b.ends, a.ranges))
    return Tiles.from_arrays(np.append(a.orders, b.orders), np.append(a.pixels, b.pixels))
