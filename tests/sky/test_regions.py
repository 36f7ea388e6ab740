import operator
from functools import reduce

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hats_core.sky import healpix
from hats_core.sky.frames import convert_frame
from hats_core.sky.points import Points
from hats_core.sky.ranges import cells_to_ranges, intersect, keys_within
from hats_core.sky.regions import Cells
from hats_core.sky.shapes import Box, Cone, Cones, Polygon
from tests.query.skies import SPOTS
from tests.sky.clouds import all_separations, cloud


def draw_shape(rng, spot, arcsec, points):
    """A region about this large near a spot, and which of the points are in it."""
    kind = rng.choice(["cone", "cones", "box", "polygon", "cells"])
    if kind in ("cone", "cones"):
        count = 1 if kind == "cone" else 30
        centres, radii = cloud(rng, spot, arcsec, count), arcsec * rng.lognormal(0, 1, count) / count**0.5
        inside = (all_separations(points, centres) <= radii).any(1)
        one = Cone(centres.ra[0], centres.dec[0], radii[0] * healpix.ARCSEC)
        return one if kind == "cone" else Cones(centres, radii), inside
    corners = cloud(rng, spot, arcsec, 3)
    if kind == "cells":
        order = healpix.order_wider_than(arcsec * healpix.ARCSEC / 2)
        cells = healpix.radec_to_cells(*corners, order)
        return Cells(cells_to_ranges(cells, order)), np.isin(healpix.radec_to_cells(*points, order), cells)
    shape = Box(tuple(corners.ra[:2]), tuple(sorted(corners.dec[:2]))) if kind == "box" else Polygon(*corners)
    return shape, shape.contains(*points)


def draw_region(rng, spot, arcsec, points, depth):
    kind = rng.choice(["|", "&", "~", "galactic"]) if depth else "shape"
    if kind == "shape":
        return draw_shape(rng, spot, arcsec, points)
    if kind == "galactic":
        there = np.ravel(convert_frame(Points(*np.array(spot, float)[:, None]), "icrs", "galactic"))
        region, inside = draw_shape(rng, there, arcsec, convert_frame(points, "icrs", "galactic"))
        return region.in_frame("galactic", "icrs"), inside
    parts = [draw_region(rng, spot, arcsec, points, depth - 1) for _ in range(1 if kind == "~" else 2)]
    combine = {"|": operator.or_, "&": operator.and_, "~": operator.invert}[kind]
    return tuple(combine(*each) for each in zip(*parts, strict=True))


@given(st.sampled_from(SPOTS), st.integers(0, 9999), st.floats(0, 4.5), st.integers(0, 3))
def test_combined_regions_equal_brute_force_and_their_covers_hold(spot, seed, power, depth):
    rng = np.random.default_rng(seed)
    points = cloud(rng, spot, 1.5 * 10**power, 600)
    region, inside = draw_region(rng, spot, 10**power, points, depth)
    keys = healpix.radec_to_cells(*points)
    assert (region.contains(*points) == inside).all()
    assert keys_within(keys[inside], region.cover.outer).all()
    assert not keys_within(keys[~inside], region.cover.inner).any()
    order = healpix.order_wider_than(10**power * healpix.ARCSEC / 2)
    ranges = cells_to_ranges(healpix.radec_to_cells(*points.select(slice(2)), order), order)
    near = keys_within(keys, ranges)
    assert (region.within(ranges).contains(*points.select(near)) == inside[near]).all()


def share_of_sky(region):
    return np.diff(region.cover.outer).sum() / healpix.KEY_END


def test_a_combination_is_covered_as_closely_as_one_region():
    arcmin = 60 * healpix.ARCSEC
    one = share_of_sky(Cone(10, 0, arcmin))
    far_apart = [Cone(ra, 0, arcmin) for ra in range(0, 360, 9)]
    assert share_of_sky(reduce(operator.or_, far_apart)) < 40 * 1.1 * one
    assert (
        share_of_sky(Cones(Points(np.arange(0.0, 360, 9), np.zeros(40)), np.full(40, 60.0))) < 40 * 1.1 * one
    )
    assert share_of_sky(Box((0, 40.02), (-30, 0.01)) & Box((40, 80), (-0.01, 30))) < one
    assert share_of_sky(Cone(10, 0, arcmin) & ~Cone(10, 0, 0.9 * arcmin)) < 0.4 * one


def test_ranges_intersect_as_sets_do():
    rng = np.random.default_rng(0)

    def keys(ranges):
        return [key for start, end in ranges for key in range(start, end)]

    for counts in rng.integers(0, 4, (500, 2)):
        a, b = (np.sort(rng.choice(20, 2 * count, replace=False)).reshape(-1, 2) for count in counts)
        both = intersect(a, b)
        assert keys(both) == sorted(set(keys(a)) & set(keys(b))) and (both[:, 0] < both[:, 1]).all()
