"""The tiles equal those of the format's rules, followed cell by cell."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hats_core import DataError, HatsWarning
from hats_core.sky.partitioning import WHOLE_SKY, Histogram, Tiling, choose_tiles
from hats_core.sky.pixels import Pixel, Tiles, ranges_touch
from tests.support.surveys import keys_of, survey


def chosen(keys, tiling):
    def count(ranges, order):
        cells, rows = np.unique(
            keys[ranges_touch(keys, keys + 1, ranges)] >> 2 * (29 - order), return_counts=True
        )
        return Histogram(order, cells, rows, rows * 8)

    partition = choose_tiles(count(WHOLE_SKY, 2), count, tiling)
    assert partition.rows.tolist() == np.bincount(partition.tiles.locate(keys)).tolist()
    return list(partition.tiles)


def by_the_rules(keys, lowest, highest, threshold, shrink, existing=()):
    def counts(order, rows=keys):
        return dict(zip(*np.unique(rows >> 2 * (29 - order), return_counts=True), strict=True))

    even = next(k for k in range(lowest + 1, highest + 1) if max(counts(k).values()) <= threshold)
    even, shrink = (highest, True) if existing else (even, shrink)

    def visit(cell):
        rows = keys[(keys >= cell.start) & (keys < cell.end)]
        below = counts(cell.order + 1, rows)
        holds_existing = any(cell.start <= e.start < cell.end and e.order > cell.order for e in existing)
        fits = len(rows) <= threshold and (not shrink or cell.order >= even or len(below) > 1)
        if cell in existing or (fits and not holds_existing):
            return [cell]
        return [tile for child in below for tile in visit(Pixel(cell.order + 1, int(child)))]

    return [tile for cell in counts(lowest) for tile in visit(Pixel(lowest, int(cell)))]


@given(
    seed=st.integers(0, 999),
    halo=st.sampled_from([0, 0.01, 0.5]),
    lowest=st.integers(0, 3),
    threshold=st.integers(8, 500),
    shrink=st.booleans(),
    existing=st.sampled_from([(), (Pixel(3, 300), Pixel(5, 4522), Pixel(3, 63))]),
)
def test_tiles_follow_the_rules(seed, halo, lowest, threshold, shrink, existing):
    keys = keys_of(survey(400, seed, halo=halo))
    tiling = Tiling(threshold, False, lowest, 10, None, shrink, existing)
    assert chosen(keys, tiling) == by_the_rules(keys, lowest, 10, threshold, shrink, existing)


def test_a_dense_spot_is_split_deeper_unless_the_order_is_capped():
    keys = keys_of(survey(500, spots=[(33, 22, 0.002)], halo=0))
    assert 10 < max(tile.order for tile in chosen(keys, Tiling(50))) <= 18
    with pytest.raises(DataError, match="more than the threshold of 50"):
        chosen(keys, Tiling(50, highest_order=10))


def test_rows_at_one_point_stay_one_tile_with_a_warning():
    with pytest.warns(HatsWarning, match="stays one tile"):
        assert chosen(np.full(9, 12345 << 22), Tiling(5)) == [Pixel(18, 12345)]


def test_empty_sky_completes_the_tiles():
    tiles = Tiles.of([(0, 3), (4, 1000 + 1024), (2, 5)]).with_empty_sky()
    assert tiles.sky_fraction == 1 and not tiles.overlaps()
    assert len(tiles) == 12 + 3 * 4 + 3 * 2
