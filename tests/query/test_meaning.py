"""The epoch, the motions and the units of a catalog stay right through its steps, and once it is stored."""

import shutil
from functools import reduce

import numpy as np
import pyarrow as pa
import pytest
from astropy.coordinates import SkyCoord
from astropy.table import Table
from astropy.time import Time

import hats_core
from hats_core import ArgumentError
from hats_import import ImportArguments, UpdateArguments, pipeline
from tests.query.conftest import conditions
from tests.query.skies import arcsec_between, vectors_of
from tests.support.catalogs import at
from tests.support.changes import change

COUNT = 40
RA, DEC = np.linspace(10, 12, COUNT), np.full(COUNT, 5.0)
FAST = {"pmra": np.zeros(COUNT), "pmdec": np.full(COUNT, 100.0)}  # an arcsecond to the north in ten years


def stars(year=2016.0, name="gaia", properties=None, **columns):
    table = pa.table({"id": range(COUNT), "ra": RA, "dec": DEC + (year - 2016) / 36_000, **columns})
    return hats_core.from_dataframe(table, catalog_name=name, addl_hats_properties=properties)


def gaia(**properties):
    return stars(properties=properties, ref_epoch=np.full(COUNT, 2016.0), **FAST)


def assert_at(catalog, year):
    ra, dec = catalog.properties.ra_column, catalog.properties.dec_column
    found = catalog[[ra, dec]].rename({ra: "ra", dec: "dec"}).to_arrow().sort_by("ra")
    assert arcsec_between(vectors_of(found), vectors_of(stars(year).to_arrow().sort_by("ra"))).max() < 1e-4


def reopened(catalog, path):
    catalog.write_catalog(path, margin_threshold=None)
    return hats_core.open_catalog(path)


@pytest.mark.parametrize("properties", [{}, {"hats_coordinate_epoch": "J2016"}])
def test_the_column_of_epochs_follows_every_move(properties):
    moved = gaia(**properties).at_epoch(2000).at_epoch(2010)
    assert_at(moved, 2010)
    assert (set(moved["ref_epoch"].compute()), moved.properties.epoch) == ({2010}, "J2010")
    assert_at(hats_core.from_dataframe(moved.compute()).at_epoch(2016), 2016)


def test_epoch_and_motions_are_known_under_other_names(tmp_path):
    renamed = gaia().rename({"ref_epoch": "year", "pmra": "east", "pmdec": "north"})
    matched = gaia().crossmatch(gaia(), suffixes=("_a", "_b"), suffix_method="all_columns")
    for number, catalog in enumerate([renamed, matched]):
        assert_at(catalog.at_epoch(2000), 2000)
        assert_at(reopened(catalog, tmp_path / str(number)).at_epoch(2000), 2000)


def test_the_epoch_of_a_partner_is_not_taken_for_the_rows_own(tmp_path):
    pairs = stars(2000, "old").crossmatch(gaia(), radius_arcsec=3)
    for catalog in (pairs, reopened(pairs, tmp_path / "pairs")):
        with pytest.raises(ArgumentError, match="ref_epoch may be that of other positions.*epoch=2016.0"):
            catalog.at_epoch(2010)
        moved = catalog.at_epoch(2010, epoch=2000)
        assert_at(moved, 2010)
        assert set(moved["ref_epoch"].compute()) == {2016}


def imported_again(path, source, **arguments):
    pipeline(ImportArguments(**{"input_path": source, **at(path), **arguments}))
    return hats_core.open_catalog(path)


@pytest.mark.parametrize("route", ["parquet", "csv", "ecsv", "fits", "vot", "catalog", "stream", "sql"])
def test_epochs_and_motions_keep_their_owners_through_an_export(route, tmp_path):
    def round_trip(catalog, name):
        source, path = tmp_path / f"{name}.{route}", tmp_path / name
        if route == "stream":
            return imported_again(path, None, input_data=catalog)
        if route == "catalog":
            catalog.write_catalog(source, margin_threshold=None)
        elif route == "sql":
            hats_core.sql("SELECT * FROM t", {"t": catalog}).write_table(source := source.with_suffix(".vot"))
        else:
            catalog.write_table(source)
        return imported_again(path, source)

    pairs = stars(2000, "old").crossmatch(gaia(), radius_arcsec=3)
    back = round_trip(pairs, "partner")
    with pytest.raises(ArgumentError, match="ref_epoch may be that of other positions"):
        back.at_epoch(2010)
    assert_at(back.at_epoch(2010, epoch=2000), 2010)
    still = stars(1990, "other", ref_epoch=np.full(COUNT, 1990.0), pmra=np.ones(COUNT), pmdec=np.ones(COUNT))
    own = gaia().rename({"ref_epoch": "year", "pmra": "east", "pmdec": "north"})
    assert_at(round_trip(own.crossmatch(still, radius_arcsec=3, epoch="ignore"), "own").at_epoch(2000), 2000)


@pytest.mark.filterwarnings("ignore:The input.s own _healpix_29")
@pytest.mark.parametrize("source", ["pairs.fits", "pairs"])
def test_the_epoch_of_a_table_is_not_that_of_its_partners_positions(source, tmp_path):
    old = stars(2000, "old", properties={"hats_coordinate_epoch": "J2000"})
    pairs = old.crossmatch(stars(**FAST), radius_arcsec=3)
    pairs.write_table(tmp_path / source) if "." in source else pairs.write_catalog(tmp_path / source)
    by_partner = imported_again(
        tmp_path / "out", tmp_path / source, ra_column="ra_gaia", dec_column="dec_gaia"
    )
    with pytest.raises(ArgumentError, match="does not tell the epoch"):
        by_partner.at_epoch(2010)
    assert_at(imported_again(tmp_path / "same", tmp_path / source).at_epoch(2010), 2010)


@pytest.mark.parametrize("kind", ["no statistics", "assigned", "mapped"])
def test_epochs_that_only_the_rows_tell_are_compared_too(kind, tmp_path):
    if kind == "no statistics":
        gaia().write_catalog(tmp_path / "sky", create_per_partition_statistics=False)
        shutil.rmtree(tmp_path / "sky/_versions")
    dated = {
        "no statistics": lambda: hats_core.open_catalog(tmp_path / "sky"),
        "assigned": lambda: stars(**FAST).assign(ref_epoch="2016.0"),
        "mapped": lambda: gaia().map_partitions(lambda frame: frame),
    }[kind]()
    old, new = (stars(year, "old", {"hats_coordinate_epoch": year}) for year in (2000.0, 2016.0))
    computed = stars(2000, "old").assign(ref_epoch="2000.0")
    for match in (old.crossmatch(dated), dated.crossmatch(old), computed.crossmatch(dated)):
        with pytest.raises(ArgumentError, match="stars that move would be missed"):
            match.compute()
    with pytest.raises(ArgumentError, match="J2016, and no proper motions"):
        old.crossmatch(dated.drop(list(FAST)), epoch=2000).compute()
    for match in (new.crossmatch(dated), dated.crossmatch(dated), computed.crossmatch(dated, epoch=2000)):
        assert len(match.compute()) == COUNT
    assert str(new.crossmatch(dated).explain())
    assert len(dated.crossmatch(dated, exclude_self=True).compute()) == 0
    with conditions(apart=True):
        new.crossmatch(dated, how="outer").query("id_old < 5").write_table(tmp_path / "pairs.csv")
    assert len(reopened(dated.crossmatch(new), tmp_path / "pairs")) == COUNT


def test_epochs_that_a_step_has_changed_are_not_overruled_by_the_property():
    def move_by_hand(frame):
        return frame.assign(dec=frame["dec"] - 16 / 36_000, ref_epoch=2000.0)

    moved = gaia(hats_coordinate_epoch="J2016").map_partitions(move_by_hand)
    with pytest.raises(hats_core.DataError, match="epoch='ref_epoch'"):
        moved.at_epoch(2010).compute()
    assert_at(moved.at_epoch(2010, epoch="ref_epoch"), 2010)


def test_concat_refuses_motions_of_which_only_some_would_be_used():
    other = gaia().rename({"pmra": "pmRA", "pmdec": "pmDE"})
    with pytest.raises(ArgumentError, match="would move only some rows"):
        gaia().concat(other)
    assert len(gaia().concat(other, join="inner").compute()) == 2 * COUNT


@pytest.mark.parametrize("moved", ["left", "right"])
def test_an_association_still_joins_rows_that_a_change_has_moved(moved, tmp_path):
    left, right = (reopened(stars(name=name), tmp_path / name) for name in ("left", "right"))
    hats_core.to_association(
        left.crossmatch(right)[["id_left", "id_right", "_dist_arcsec"]],
        base_catalog_path=tmp_path / "links",
        primary_catalog_dir=tmp_path / "left",
        join_catalog_dir=tmp_path / "right",
        primary_id_column="id",
        primary_column_association="id_left",
        join_id_column="id",
        join_column_association="id_right",
    )
    change(UpdateArguments, tmp_path / moved, pa.table({"id": [3], "ra": [200.0], "dec": [-40.0]}), key="id")
    left, right, links = (hats_core.open_catalog(tmp_path / name) for name in ("left", "right", "links"))
    pairs = left.join(right, through=links).to_arrow().sort_by("id_left")
    assert pairs["id_left"].to_pylist() == pairs["id_right"].to_pylist() == list(range(COUNT))
    assert pairs[f"ra_{moved}"][3].as_py() == 200


def test_a_star_that_moves_needs_an_epoch():
    dated = gaia().assign(ref_epoch="ref_epoch.where(id > 0)")
    with pytest.raises(hats_core.DataError, match="no epoch in 'ref_epoch'"):
        dated.at_epoch(2000).compute()
    for mended in (dated.dropna(subset="ref_epoch"), dated.assign(pmdec="pmdec.where(id > 0)")):
        assert set(mended.at_epoch(2000)["ref_epoch"].compute().dropna()) == {2000}


def test_stars_that_move_are_put_together_only_at_one_epoch():
    early, late = (
        stars(year, properties={"hats_coordinate_epoch": year}, **FAST) for year in (2000.0, 2016.0)
    )
    with pytest.raises(ArgumentError, match="at_epoch"):
        early.concat(late)
    assert early.concat(late.at_epoch(2000)).properties.epoch == "2000.0"
    with pytest.raises(ArgumentError, match="does not tell the epoch"):
        gaia().concat(stars(2000, **FAST)).at_epoch(2010)


@pytest.mark.parametrize("frame", ["equatorial", "galactic"])
def test_frame_and_epoch_go_with_the_rows_to_astropy_and_into_streams(frame, tmp_path):
    table = pa.table({"x": RA, "y": DEC})
    catalog = hats_core.from_dataframe(
        table, ra_column="x", dec_column="y", hats_frame=frame, hats_coordinate_epoch="J2000"
    )
    pipeline(ImportArguments(input_data=catalog, **at(tmp_path / "sky")))
    copies = [hats_core.from_astropy(catalog.to_astropy()), hats_core.from_dataframe(catalog)]
    for copy in (*copies, hats_core.open_catalog(tmp_path / "sky")):
        assert (copy.properties.frame, copy.properties.epoch) == (frame, "J2000")
        assert copy.to_arrow().to_pydict() == catalog.to_arrow().to_pydict()


def test_an_astropy_table_states_its_frame_and_epoch():
    places = SkyCoord(RA, DEC, unit="deg", obstime="J2015.5")
    assert hats_core.from_astropy(Table({"place": places})).properties.epoch == "J2015.5"
    old = SkyCoord(RA, DEC, unit="deg").fk4
    assert hats_core.from_astropy(Table({"place": old})).properties.epoch is None
    assert_at(hats_core.from_astropy(Table({"ra": old.ra, "dec": old.dec}, meta={"EQUINOX": 1950})), 2016)
    with pytest.raises(ArgumentError, match="ref_epoch"):
        hats_core.from_astropy(
            Table({"place": SkyCoord(RA, DEC, unit="deg", obstime=Time(2000 + RA, format="jyear"))})
        )


def with_units(unit):
    meaning = {"unit": unit} if unit else None
    curve = pa.struct([pa.field("flux", pa.list_(pa.float64()), metadata=meaning)])
    fields = [("ra", "f8"), ("dec", "f8"), pa.field("e", pa.float64(), metadata=meaning), ("lc", curve)]
    row = {"ra": 1.0, "dec": 2.0, "e": 3.0, "lc": {"flux": [4.0]}}
    return hats_core.from_dataframe(pa.Table.from_pylist([row], pa.schema(fields)))


def unit_of(catalog, name):
    return catalog.to_arrow().schema.field(name).metadata[b"unit"].decode()


@pytest.mark.parametrize(
    ("other", "expected"), [("mas yr-1", "mas/yr"), (None, "unknown"), ("unknown", "unknown")]
)
def test_concat_keeps_only_a_unit_that_both_sides_have(other, expected):
    both = with_units("mas/yr").concat(with_units(other))
    assert unit_of(both, "e") == unit_of(both.explode("lc"), "flux") == expected


@pytest.mark.parametrize("column", ["e", "lc"])
def test_concat_refuses_unlike_units(column):
    with pytest.raises(ArgumentError, match="is in mas in one catalog and in arcsec.*to_unit"):
        with_units("mas")[[column]].concat(with_units("arcsec")[[column]])


def test_any_number_of_catalogs_are_put_together():
    parts = [hats_core.from_dataframe(pa.table({"ra": [1.0], "dec": [2.0], "id": [n]})) for n in range(150)]
    together = reduce(hats_core.Catalog.concat, parts)
    assert together.to_arrow()["id"].to_pylist() == list(range(150))
    assert together.margin.properties.margin_arcsec == 5


def test_the_history_names_the_sources_and_the_radius(tmp_path):
    left, right, members = (reopened(stars(name=name), tmp_path / name) for name in "abc")
    right.query("id > 5").write_catalog(tmp_path / "b", overwrite=True, margin_threshold=5)
    chosen = left[left["id"].isin(members["id"])]
    chosen.crossmatch(hats_core.open_catalog(tmp_path / "b"), radius_arcsec=2).write_catalog(tmp_path / "out")
    ((step,),) = (version.steps for version in hats_core.history(tmp_path / "out"))
    assert {each["name"]: each["version"] for each in step.details["sources"]} == {"a": 1, "b": 2, "c": 1}
    assert all(each["id"] for each in step.details["sources"]) and step.details["radius_arcsec"] == 2
    assert str(tmp_path) not in str(step)
