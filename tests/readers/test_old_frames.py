"""Proper motions go with positions that are converted to ICRS."""

import erfa
import numpy as np
import pytest
from astropy import units as u
from astropy.coordinates import FK5, SkyCoord
from astropy.table import Table

import hats_core
from hats_core import ArgumentError
from hats_import import AppendArguments, ImportArguments, pipeline
from tests.support.catalogs import at

pytestmark = pytest.mark.filterwarnings("ignore:.*converted to ICRS")

RA, DEC = np.array([10.0, 100, 200, 290, 45]), np.array([88.0, -60, 5, -87, 30])
EAST, NORTH = np.array([900.0, -400, 0, 250, 0]), np.array([-700.0, 300, 0, 800, 60])
MAS = np.radians(1 / 3.6e6)


def stars(first_id=0, unit="mas/yr", **meta):
    motions = {"pmRA": (EAST * u.mas / u.yr).to(unit), "pmDE": (NORTH * u.mas / u.yr).to(unit)}
    return Table({"id": np.arange(5) + first_id, "ra": RA * u.deg, "dec": DEC * u.deg, **motions}, meta=meta)


def from_fk4():
    """The IAU's own conversion of B1950 to J2000, with its motions."""
    ra, dec = np.radians([RA, DEC])
    ra, dec, *_ = erfa.fk425(ra, dec, EAST * MAS / np.cos(dec), NORTH * MAS, 0, 0)
    return SkyCoord(ra, dec, unit="rad", frame="fk5").icrs


def assert_at(catalog, expected, mas=20):
    rows, about = catalog.to_arrow().sort_by("id")[-5:], catalog.properties
    found = SkyCoord(rows[about.ra_column], rows[about.dec_column], unit="deg")
    assert found.separation(expected).mas.max() < mas


def imported(table, path, **arguments):
    table.write(file := path.with_suffix(".fits"))
    pipeline(ImportArguments(input_path=file, **at(path), **arguments))
    return hats_core.open_catalog(path)


@pytest.mark.parametrize("unit", ["mas/yr", "arcsec/yr"])
def test_stars_of_fk4_move_to_where_the_standard_conversion_puts_them(unit, tmp_path):
    table = stars(unit=unit, EQUINOX=1950.0, BEPOCH=1950.0)
    catalog = imported(table, tmp_path / "sky")
    assert catalog.to_arrow().sort_by("id")["pmRA"].to_pylist() == list(table["pmRA"])
    placed = table["id", "pmRA", "pmDE"]
    placed["place"] = SkyCoord(RA, DEC, unit="deg", frame="fk4")
    for each in (catalog, hats_core.from_astropy(table), hats_core.from_astropy(placed)):
        assert_at(each.at_epoch(2000, epoch="B1950"), from_fk4())


def test_motions_at_another_equinox_of_fk5_turn_with_the_axes(tmp_path):
    motions = {"pm_ra_cosdec": EAST * u.mas / u.yr, "pm_dec": NORTH * u.mas / u.yr}
    expected = SkyCoord(RA * u.deg, DEC * u.deg, frame=FK5(equinox="J1975"), **motions).icrs
    table = stars(RADESYS="FK5", EQUINOX=1975.0)
    table["pmRA"], table["pmDE"] = (np.where(each, each, np.nan) for each in (EAST, NORTH))
    rows = imported(table, tmp_path / "sky").to_arrow().sort_by("id")
    assert rows["pmra_icrs"].is_null().to_pylist() == [False, False, True, False, False]
    np.testing.assert_allclose(rows["pmra_icrs"].fill_null(0), expected.pm_ra_cosdec.value, atol=1e-3)
    np.testing.assert_allclose(rows["pmdec_icrs"].fill_null(0), expected.pm_dec.value, atol=1e-3)


@pytest.mark.parametrize("first", [{}, {"EQUINOX": 1950.0}])
def test_an_append_converts_into_the_catalog_s_own_motions(first, tmp_path):
    imported(stars(unit="arcsec/yr", **first), tmp_path / "sky")
    stars(10, "arcsec/yr", EQUINOX=1950.0).write(tmp_path / "old.ecsv")
    stars(20, "arcsec/yr").write(tmp_path / "new.ecsv")
    pipeline(AppendArguments(tmp_path / "sky", input_path=tmp_path / "old.ecsv", progress_bar=False))
    assert_at(hats_core.open_catalog(tmp_path / "sky").at_epoch(2000, epoch="B1950"), from_fk4())
    pipeline(AppendArguments(tmp_path / "sky", input_path=tmp_path / "new.ecsv", progress_bar=False))
    plain = hats_core.from_astropy(stars()).at_epoch(2000, epoch=1950).to_arrow().sort_by("id")
    moved = hats_core.open_catalog(tmp_path / "sky").at_epoch(2000, epoch=1950)
    assert_at(moved, SkyCoord(plain["ra"], plain["dec"], unit="deg"), mas=1e-3)


def test_motions_that_were_not_converted_are_used_only_if_named(tmp_path):
    catalog = imported(stars(EQUINOX=1950.0), tmp_path / "sky", columns=["id", "pmRA", "pmDE"])
    with pytest.raises(ArgumentError, match="no pmra in ICRS, only pmRA"):
        catalog.at_epoch(2000, epoch=1950)
    assert len(catalog.at_epoch(2000, epoch=1950, pmra="pmRA", pmdec="pmDE").compute()) == 5
    with pytest.raises(ArgumentError, match="before --assign applies"):
        imported(stars(EQUINOX=1950.0), tmp_path / "other", assign={"pm_ra": "pmRA * 15"})
