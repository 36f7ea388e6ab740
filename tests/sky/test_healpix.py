"""Cells agree with hpgeom's own, except for points on an edge, where either is right."""

import hpgeom
import numpy as np

from hats_core.sky import healpix
from hats_core.sky.ranges import KEY_SLACK


def test_cells_of_random_and_awkward_positions():
    rng = np.random.default_rng(0)
    edge = np.degrees(np.arcsin(2 / 3))
    awkward_ra = [0, 1e-300, -1e-300, -1e-14, 45, 90, 180, 270, 359.99999999999994, 360, 405, -45, 1e6]
    awkward_dec = [0, 30, edge, *np.nextafter(edge, [0, 90]), 60, 89.4, 89.43, 89.999999, 90]
    grid_ra, grid_dec = (
        a.ravel() for a in np.meshgrid(awkward_ra, [*awkward_dec, *np.negative(awkward_dec)])
    )
    ra = np.concatenate([grid_ra, rng.uniform(-360, 720, 200_000), rng.uniform(0, 360, 200_000).round(1)])
    dec = np.concatenate([grid_dec, rng.uniform(-90, 90, 200_000), rng.uniform(-90, 90, 200_000).round(1)])
    cells = healpix.radec_to_cells(ra, dec)
    differs = cells != hpgeom.angle_to_pixel(2**29, ra, dec)
    assert np.count_nonzero(differs[len(grid_ra) :]) < 10
    away = healpix.angle_between(healpix.radec_to_vectors(ra, dec), healpix.cells_to_vectors(cells, 29))
    # Within milliarcseconds of a pole, the sine of the declination is too coarse for cells this small.
    assert away[np.abs(dec) != 89.999999].max() < healpix.cell_radius(29)
    assert away.max() < KEY_SLACK / 10


def test_no_point_of_a_cell_is_beyond_its_radius():
    for order in range(6):
        cells = np.arange(healpix.cell_count(order))
        corners = healpix.radec_to_vectors(*healpix.outlines(cells, order, 4))
        centres = healpix.cells_to_vectors(cells, order)[:, None]
        assert healpix.angle_between(corners, centres).max() < healpix.cell_radius(order)
