"""The two views of the sky, against astropy's WCS."""

import numpy as np
import pytest
from astropy.wcs import WCS

from hats_core.plot.projections import Field, WholeSky, view_of
from tests.support.surveys import survey, vectors


def positions(**shape):
    table = survey(500, **shape)
    return table["ra"].to_numpy(), table["dec"].to_numpy()


@pytest.mark.parametrize(
    ("view", "code", "centre", "spot"),
    [
        (WholeSky(), "MOL", (0, 0), (0, 0, 90)),
        (WholeSky(200), "MOL", (200, 0), (0, 0, 90)),
        (Field(1, -20), "ZEA", (1, -20), (1, -20, 10)),
        (Field(150, 88), "ZEA", (150, 88), (0, 90, 10)),
    ],
)
def test_a_view_is_the_standard_projection_with_ra_rising_to_the_left(view, code, centre, spot):
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval = [f"RA---{code}", f"DEC--{code}"], centre
    wcs.wcs.crpix, wcs.wcs.cdelt = [1, 1], np.degrees([-1, 1])
    ra, dec = positions(spots=[spot], halo=0)
    places = view.project(ra, dec)
    np.testing.assert_allclose(places, wcs.wcs_world2pix(ra, dec, 0), atol=1e-4)
    np.testing.assert_allclose(vectors(*view.unproject(*places)), vectors(ra, dec), atol=1e-4)


@pytest.mark.parametrize("spot", [(150, 2, 0.001), (0, -20, 3), (0, 90, 2), (40, -89, 2), (300, 60, 8)])
def test_a_small_field_fills_its_view(spot):
    ra, dec = positions(spots=[spot], halo=0)
    view = view_of(ra, dec)
    x, y = np.abs(view.project(ra, dec)).max(axis=1) / (view.half_width, view.half_height)
    assert isinstance(view, Field) and 0.8 < max(x, y) < 1


def test_wide_data_and_none_get_the_whole_sky():
    assert view_of(*positions()) == view_of(np.empty(0), np.empty(0)) == WholeSky()
    assert view_of(np.array([10.0, 190.0]), np.zeros(2)) == WholeSky()
