import astropy.units as u
import numpy as np
import pyarrow as pa
import pytest
from astropy.coordinates import SkyCoord
from hypothesis import given
from hypothesis import strategies as st
from mocpy import MOC

import hats_core
from hats_core import ArgumentError, CatalogError
from hats_core.sky import healpix
from hats_core.sky.pixels import Tiles
from hats_core.sky.ranges import around_keys, around_ranges, joint_tiles, keys_within
from tests.query.skies import (
    KEY,
    SPOTS,
    arcsec_between,
    ids,
    ids_where,
    rewritten,
    sky,
    stored,
    vectors,
    vectors_of,
)
from tests.support.surveys import keys_of

STORED = ["plain", "unsorted", "keyless"]


@pytest.fixture(scope="module")
def wide():
    table = sky(3, each=600, spread_arcsec=20000, scattered=4000)
    return table, hats_core.from_dataframe(table, partition_rows=1000)


@pytest.mark.parametrize("name", STORED)
def test_cones_on_awkward_spots(tables, variants, name):
    for ra, dec in SPOTS:
        apart = arcsec_between(vectors_of(tables[0]), vectors(ra, dec))
        for radius in (15, 80):
            assert ids(variants(0, name).cone_search(ra, dec, radius)) == ids_where(
                tables[0], apart <= radius
            )


@given(st.floats(-360, 720), st.floats(-90, 90), st.floats(3.5, 5.9))
def test_any_cone(wide, ra, dec, power):
    table, catalog = wide
    inside = arcsec_between(vectors_of(table), vectors(ra, dec)) <= 10**power
    assert ids(catalog.cone_search(ra, dec, 10**power)) == ids_where(table, inside)


@given(st.integers(-360, 400), st.integers(0, 360), st.integers(-90, 89), st.integers(1, 180))
def test_any_box(wide, west, width, south, height):
    table, catalog = wide
    ra, dec, north = table["ra"].to_numpy(), table["dec"].to_numpy(), min(south + height, 90)
    inside = ((ra - west) % 360 <= (width or 360)) & (dec >= south) & (dec <= north)
    assert ids(catalog.box_search((west, west + width), (south, north))) == ids_where(table, inside)


@given(st.sampled_from(SPOTS), st.integers(0, 10**6), st.sampled_from([0.05, 0.3, 3]), st.booleans())
def test_any_concave_polygon(wide, spot, seed, size, backwards):
    """A star is the union of the triangles between its centre and its edges."""
    table, catalog = wide
    rng, centre = np.random.default_rng(seed), vectors(*spot)
    east = np.cross(centre, [0.3, 0.5, 0.8])
    axes = np.stack([east, np.cross(centre, east)]) / np.linalg.norm(east)
    turns = (np.arange(9) + rng.uniform(0, 0.9, 9)) * 2 * np.pi / 9
    corners = centre + size * rng.uniform(0.2, 1, (9, 1)) * (
        np.stack([np.cos(turns), np.sin(turns)], 1) @ axes
    )
    inside = np.zeros(len(table), bool)
    for a, b in zip(corners, np.roll(corners, -1, 0), strict=True):
        inside |= (np.linalg.solve(np.stack([centre, a, b], 1), vectors_of(table).T) >= 0).all(0)
    x, y, z = corners[:: -1 if backwards else 1].T
    vertices = np.degrees(np.stack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))], 1))
    assert ids(catalog.polygon_search(vertices)) == ids_where(table, inside)


def test_boundaries_are_included():
    ra, dec = (each.ravel() for each in np.meshgrid([350.0, 0, 10, 20], [-10.0, 0, 10]))
    catalog = hats_core.from_dataframe(pa.table({"id": range(12), "ra": ra, "dec": dec}))
    assert ids(catalog.box_search((-10, 10), (0, 10))) == [4, 5, 6, 8, 9, 10]
    assert ids(catalog.polygon_search([(0, 0), (20, 0), (0, 10), (0, 0)])) == [5, 6, 7, 9]


def test_mocs_pixels_and_orders(tables, variants):
    table, catalog = tables[0], variants(0, "plain")
    ra, dec = table["ra"].to_numpy(), table["dec"].to_numpy()
    moc = MOC.from_cone(lon=45 * u.deg, lat=0 * u.deg, radius=50 * u.arcsec, max_depth=16)
    assert ids(catalog.moc_search(moc)) == ids_where(table, moc.contains_lonlat(ra * u.deg, dec * u.deg))
    assert ids(catalog.moc_search(MOC.new_empty(5))) == []
    cells = healpix.radec_to_cells(ra, dec, 12)
    assert ids(catalog.pixel_search((12, cells[0]), fine=True)) == ids_where(table, cells == cells[0])
    some = catalog.pixels[2:5]
    whole = sorted(each for pixel in some for each in catalog.read_partition(pixel)["id"].to_pylist())
    assert ids(catalog.pixel_search([(p.order + 2, p.pixel * 16 + 5) for p in some])) == whole
    assert catalog.order_search(1, 1).pixels == [pixel for pixel in catalog.pixels if pixel.order == 1]


def test_a_coarse_search_keeps_whole_partitions(variants):
    catalog = variants(0, "plain")
    coarse = catalog.cone_search(180, 10, 5, fine=False)
    assert ids(coarse) == ids(catalog.pixel_search(catalog.cone_search(180, 10, 5).pixels))
    assert len(ids(coarse)) > 20


def test_quantities_and_frames(tables):
    catalog = hats_core.from_dataframe(tables[0])
    expected, centre = ids(catalog.cone_search(180, 10, 60)), SkyCoord(180, 10, unit="deg")
    assert expected == ids(catalog.cone_search(12 * u.hourangle, 10 * u.deg, 1 * u.arcmin))
    assert expected == ids(catalog.cone_search(centre.galactic, 60))
    galactic = SkyCoord(tables[0]["ra"].to_numpy(), tables[0]["dec"].to_numpy(), unit="deg").galactic
    other = pa.table({"id": tables[0]["id"], "l": galactic.l.deg, "b": galactic.b.deg})
    other = hats_core.from_dataframe(other, ra_column="l", dec_column="b", hats_frame="galactic")
    assert expected == ids(other.cone_search(centre, radius_arcsec=60))
    corners = SkyCoord([179, 181, 180], [9, 9, 11], unit="deg")
    assert ids(other.polygon_search(corners)) == ids(catalog.polygon_search([(179, 9), (181, 9), (180, 11)]))


def test_positions_need_not_be_selected(variants):
    catalog = variants(0, "plain")
    assert ids(catalog[["id"]].cone_search(0, 0, 60)) == ids(catalog.cone_search(0, 0, 60))


def test_float32_and_missing_positions(tables, tmp_path):
    """The keys are those of the positions before they were rounded, and some positions were then lost."""

    def spoil(table):
        lost = table["id"].to_numpy() % 10
        ra = pa.array(np.where(lost == 1, np.nan, table["ra"].to_numpy()).astype("f4"), mask=lost == 2)
        return table.set_column(2, "ra", [ra]).set_column(3, "dec", table["dec"].cast("float32", safe=False))

    stored(tables[0], tmp_path / "cat")
    catalog = rewritten(tmp_path / "cat", spoil)
    table = catalog.to_arrow()
    assert len(table) == len(tables[0])
    for ra, dec in SPOTS:
        inside = arcsec_between(vectors_of(table), vectors(ra, dec)) <= 90
        assert ids(catalog.cone_search(ra, dec, 90)) == ids_where(table, inside)


def test_a_row_on_an_edge_is_found_in_either_tile(tmp_path):
    around = pa.table({"id": range(4), "ra": [45.0, 45, 44.9, 45.1], "dec": [0.1, -0.1, 0, 0]})
    stored(around, tmp_path / "cat", rows=1)

    def onto_the_corner(table):
        return (
            table.drop_columns([KEY, "ra", "dec"]).append_column("ra", [[45.0]]).append_column("dec", [[0.0]])
        )

    catalog = hats_core.from_dataframe(around, highest_order=0, catalog_name="cat")
    catalog.write_catalog(tmp_path / "cat", overwrite=True)
    catalog = rewritten(tmp_path / "cat", onto_the_corner)
    assert ids(catalog.cone_search(45, 0, 0.001)) == [0, 1, 2, 3]
    assert len(ids(catalog.crossmatch(catalog, n_neighbors="all"))) == 16


def to_the_antipodes(table):
    ra, dec = (table["ra"].to_numpy() + 180) % 360, -table["dec"].to_numpy()
    table = table.set_column(2, "ra", [ra]).set_column(3, "dec", [dec])
    return table.set_column(0, KEY, [keys_of(table)])


def test_a_row_in_the_wrong_tile_is_an_error(tables, tmp_path):
    stored(tables[0], tmp_path / "cat")
    catalog = rewritten(tmp_path / "cat", to_the_antipodes)
    with pytest.raises(CatalogError, match="outside its tile"):
        catalog.compute()


@pytest.mark.parametrize("name", ["coarse", "unsorted", "keyless"])
def test_tiles_larger_than_memory(tables, variants, cramped, name):
    frame = variants(0, name).compute()
    assert frame.index.is_monotonic_increasing
    assert sorted(frame["id"]) == tables[0]["id"].to_pylist()


@given(st.sampled_from(SPOTS), st.integers(0, 99), st.floats(0, 5.5))
def test_surroundings_miss_nothing(spot, seed, power):
    rng, radians = np.random.default_rng(seed), 10**power * healpix.ARCSEC
    x, y, z = (vectors(*spot) + rng.normal(0, 3 * radians, (3000, 3))).T
    ra, dec = np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, np.hypot(x, y)))
    keys, points, own = healpix.radec_to_cells(ra, dec), vectors(ra, dec), slice(1100 if seed % 2 else 20)
    near = keys[(points @ points[own].T).max(1) >= np.cos(radians) + 1e-15]
    assert keys_within(near, around_keys(np.sort(keys[own]), radians)).all()
    assert keys_within(near, around_ranges(np.add.outer(np.unique(keys[own]), [0, 1]), radians)).all()


def test_joint_tiles_are_the_finer_of_both():
    tiles = joint_tiles(Tiles.of([(0, 0), (1, 4)]), Tiles.of([(2, 1), (0, 2)]))
    assert list(tiles) == [(2, 0), (2, 1), (2, 2), (2, 3), (1, 1), (1, 2), (1, 3), (1, 4), (0, 2)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.cone_search(0, 0, -1), "more than 0"),
        (lambda c: c.cone_search(0, 91, 1), "-90..90"),
        (lambda c: c.cone_search(np.nan, 0, 1), "finite"),
        (lambda c: c.cone_search(0, 0, 1 * u.m), "arcsec"),
        (lambda c: c.cone_search(0, 0), "radius_arcsec"),
        (lambda c: c.box_search((0, 1), (5, 4)), "south below north"),
        (lambda c: c.polygon_search([(0, 0), (1, 1)]), "three"),
        (lambda c: c.polygon_search([(0, 0), (1, 1), (1, 0), (0, 1)]), "cross"),
        (lambda c: c.polygon_search([(0, 0), (1, 0), (2, 0)]), "no area"),
        (lambda c: c.polygon_search([(0, -5), (120, -5), (240, -5), (0, 89)]), "hemisphere"),
        (lambda c: c.pixel_search((0, 12)), "no HEALPix pixel"),
        (lambda c: c.moc_search("5/3"), "mocpy.MOC"),
        (lambda c: c[["mga"]], "Did you mean 'mag'"),
        (lambda c: c[3], "a list of names"),
        (lambda c: c.rename({"ra": "dec"}), "same name"),
    ],
)
def test_bad_calls_fail_at_once(variants, call, message):
    with pytest.raises(ArgumentError, match=message):
        call(variants(0, "plain"))
