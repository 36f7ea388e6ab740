import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import SkyCoord

from hats_core import ArgumentError
from hats_core.sky.frames import convert_frame
from hats_core.sky.points import Points, position_angle_degrees, separation_arcsec

ASTROPY = {"icrs": "icrs", "galactic": "galactic", "ecliptic": "barycentricmeanecliptic"}


def scattered(seed):
    rng = np.random.default_rng(seed)
    return Points(np.append(rng.uniform(0, 360, 50), [0, 10]), np.append(rng.uniform(-90, 90, 50), [90, -90]))


@pytest.mark.parametrize("source", ASTROPY)
@pytest.mark.parametrize("target", ASTROPY)
def test_frames_convert_as_in_astropy(source, target):
    points = scattered(1)
    expected = SkyCoord(*points, unit="deg", frame=ASTROPY[source]).transform_to(ASTROPY[target]).spherical
    found = convert_frame(points, source, target)
    assert separation_arcsec(found, Points(expected.lon.deg, expected.lat.deg)).max() < 1e-8


def test_what_cannot_be_converted():
    odd = Points(np.array([np.nan, 1, np.inf]), np.array([0, 91.0, 0]))
    assert np.isnan(convert_frame(odd, "icrs", "galactic")).all()
    with pytest.raises(ArgumentError, match="fk4"):
        convert_frame(odd, "fk4", "galactic")


def test_position_angles_are_astropys():
    a, b = scattered(1).select(slice(50)), scattered(2).select(slice(50))
    expected = SkyCoord(*a, unit="deg").position_angle(SkyCoord(*b, unit="deg")).deg
    np.testing.assert_allclose(position_angle_degrees(a, b), expected, atol=1e-9)


@pytest.mark.parametrize("dec", [0, 45, -89.99, 90])
def test_separations_are_astropys_from_microarcseconds_to_the_antipode(dec):
    arcsec = np.geomspace(1e-6, 179.9 * 3600, 4000)
    bearings = np.random.default_rng(3).uniform(0, 360, len(arcsec))
    start = SkyCoord(np.full(len(arcsec), 359.99), np.full(len(arcsec), dec), unit="deg")
    end = start.directional_offset_by(bearings * u.deg, arcsec * u.arcsec)
    a, b = (Points(each.ra.deg, each.dec.deg) for each in (start, end))
    found = separation_arcsec(a, b)
    np.testing.assert_allclose(found, start.separation(end).arcsec, rtol=1e-12, atol=5e-10)
    assert (found == separation_arcsec(b, a)).all()
    alone = [
        separation_arcsec(a.select(slice(n, n + 1)), b.select(slice(n, n + 1)))[0] for n in range(0, 4000, 9)
    ]
    assert (found[::9] == alone).all()
