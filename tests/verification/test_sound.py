"""What is sound passes: all that we write, and the public samples."""

import datetime
import decimal

import hpgeom
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hats_core
from hats_core import ArgumentError, verify
from hats_import import (
    AppendArguments,
    ConversionArguments,
    ExtensionArguments,
    IndexArguments,
    MarginCacheArguments,
    pipeline,
)
from tests.support.catalogs import at, collected, imported, leaves
from tests.support.surveys import keys_of, saved, survey, with_light_curves
from tests.verification.damage import DAMAGES, data_files, flip_in_last_page, reseal, rewrite

TABLE = with_light_curves(survey(400, spots=[(0, 0, 5), (10, 90, 3)], halo=0))


def assert_passes(path, *checks, **options):
    assert verify(path, quick=True, **options).problems == []
    report = verify(path, **options)
    assert report.problems == [] and {"data", *checks} <= set(report.checks)
    return report


@pytest.mark.parametrize(
    "arguments",
    [
        {"npix_suffix": "/"},
        {"npix_suffix": ".pq", "catalog_type": "source", "sort_columns": "kind,mag"},
        {"add_healpix_29": False},
        {"create_metadata": False, "should_write_skymap": False},
        {"create_thumbnail": True, "create_per_partition_stats": True, "skymap_alt_orders": [0, 3]},
        {"constant_healpix_order": 1, "row_group_kwargs": {"subtile_order_delta": 1}},
        {"row_group_kwargs": {"num_rows": 17}, "write_table_kwargs": {"write_statistics": False}},
    ],
    ids=lambda arguments: next(iter(arguments)),
)
def test_each_kind_of_import(tmp_path, arguments):
    path = collected(TABLE, tmp_path / "sky", pixel_threshold=150, **arguments)
    assert assert_passes(path, "positions", "margin", "index").rows == 400


def test_a_table_with_a_spatial_index_and_no_positions(tmp_path):
    table = pa.table({"_healpix_29": keys_of(TABLE), "id": TABLE["id"]})
    assert_passes(imported(table, tmp_path / "sky", use_healpix_29=True, pixel_threshold=150), "positions")


def test_columns_of_every_type_in_a_margin_and_an_index(tmp_path):
    values = {
        "flag": [True, None, False],
        "big": pa.array([2**64 - 1, 0, None], pa.uint64()),
        "odd": [np.nan, -0.0, np.inf],
        "half": np.array([1.5, np.nan, 0], "f2"),
        "when": [datetime.datetime(2020, 1, 2), None, datetime.datetime(1900, 1, 1)],
        "day": [datetime.date(2020, 1, 2), None, datetime.date(1900, 1, 1)],
        "exact": [decimal.Decimal("1.25"), None, decimal.Decimal("-3.00")],
        "blob": [b"\xff\x00", b"", None],
        "long": ["é" * 3000, "\U0010ffff" * 40, "a"],
        "coded": pa.array(["a", None, "b"]).dictionary_encode(),
        "void": pa.nulls(3),
        "triple": pa.array([[1, 2], [3, None], [0, 0]], pa.list_(pa.int8(), 2)),
        "lists": [[[1], []], None, [None]],
        "visits": [[{"t": 1.0, "band": "g"}], [], None],
    }
    table = pa.table(values).take(np.arange(400) % 3)
    for name in ("id", "ra", "dec"):
        table = table.append_column(name, TABLE[name])
    indexes = ("big", "odd", "when", "long", "coded", "visits.band")
    assert_passes(collected(table, tmp_path / "sky", indexes=indexes, pixel_threshold=150), "margin", "index")


@pytest.mark.parametrize(
    "arguments",
    [
        {"indexing_column": "kind", "include_healpix_29": False},
        {"indexing_column": "kind", "include_healpix_29": False, "drop_duplicates": False},
        {"indexing_column": "mag", "include_order_pixel": False, "include_radec": True},
        {"indexing_column": "lc.band", "extra_columns": ["id", "lc.t"]},
        {
            "indexing_column": "id",
            "extra_columns": ["lc"],
            "drop_duplicates": False,
            "division_hints": [100, 500],
        },
    ],
)
def test_each_kind_of_index(sound, tmp_path, arguments):
    path = pipeline(IndexArguments(input_catalog_path=sound / "sky", **at(tmp_path / "i"), **arguments)).path
    assert_passes(path, "index")
    rewrite(data_files(tmp_path / "i")[0], lambda rows: rows[1:], tmp_path / "i")
    assert {problem.check for problem in verify(path).problems} == {"index"}


@pytest.mark.parametrize("arcsec", [1e-4, 30 * 3600])
def test_an_empty_margin_and_one_wider_than_its_tiles(sound, tmp_path, arcsec):
    source = {"input_catalog_path": sound / "sky", "margin_threshold": arcsec}
    assert_passes(pipeline(MarginCacheArguments(**source, **at(tmp_path / "margin"))).path, "margin")


def test_a_member_alone_is_compared_with_its_catalog(copy, tmp_path):
    DAMAGES["thinned_margin"].apply(copy)
    assert not verify(copy.margin) and verify(copy.main) and verify(copy.index)
    margin, main = copy.margin.rename(tmp_path / "margin"), copy.main.rename(tmp_path / "elsewhere")
    report = verify(margin)
    assert report and "--primary" in report.skipped[0].message
    assert [problem.check for problem in verify(margin, primary=main).problems] == ["margin"]
    with pytest.raises(ArgumentError, match="Only a margin or an index"):
        verify(main, primary=main)


def test_an_append_and_an_extension(copy, tmp_path):
    night = saved(with_light_curves(survey(100, 1, first_id=1000)), tmp_path / "night")
    pipeline(AppendArguments(input_path=night, catalog_path=copy.root, progress_bar=False))
    assert assert_passes(copy.root, "margin", "index").rows == 1000
    split = {"extension_columns": ["mag", "lc"], "primary_column": "id", "extension_name": "phot"}
    pipeline(ExtensionArguments(input_catalog_path=copy.root, **at(tmp_path / "out"), **split))
    for path in ("out", "out/phot", "out/phot.properties"):
        assert assert_passes(tmp_path / path, "margin").rows == 1000
    leaf = flip_in_last_page(data_files(tmp_path / "out/phot/phot")[0])
    assert [tmp_path / "out" / problem.file for problem in verify(tmp_path / "out").problems] == [leaf]


def test_query_results_and_an_association(sound, tmp_path):
    catalog = hats_core.open_catalog(sound)
    catalog.cone_search(0, 0, 4 * 3600).query("mag < 19").write_catalog(tmp_path / "cut")
    match = catalog.crossmatch(catalog, radius_arcsec=600, n_neighbors=2, suffixes=("_a", "_b"))
    match.write_catalog(tmp_path / "match")
    hats_core.to_association(
        match[["id_a", "id_b", "_dist_arcsec"]],
        base_catalog_path=tmp_path / "links",
        primary_catalog_dir=sound,
        primary_id_column="id",
        primary_column_association="id_a",
        join_catalog_dir=sound,
        join_id_column="id",
        join_column_association="id_b",
    )
    for name in ("cut", "match", "links"):
        assert assert_passes(tmp_path / name, "positions").rows > 0


def on_edges(kind):
    """Points on the corners and edges of the cells of order 1, which include the poles and RA 0."""
    ra, dec = (np.ravel(each).astype(kind) for each in hpgeom.boundaries(2, np.arange(48), step=2))
    return pa.table({"id": np.arange(len(ra)), "ra": ra, "dec": dec})


@pytest.mark.parametrize("kind", ["f8", "f4"])
def test_points_on_tile_edges(tmp_path, kind):
    assert_passes(collected(on_edges(kind), tmp_path / "sky", constant_healpix_order=1), "margin", "index")


def test_a_point_on_an_edge_may_be_on_either_side(tmp_path):
    table = pa.table({"ra": [45.0, 45, 45, 40, 50], "dec": [0.0, 5, -5, 0, 0]})
    path = imported(table, tmp_path / "sky", constant_healpix_order=0)
    tiles = {pixel: rows for (_, pixel), rows in leaves(path).items()}
    others = {
        pixel: rows.filter(np.hypot(np.array(rows["ra"]) - 45, rows["dec"]) > 0)
        for pixel, rows in tiles.items()
    }

    def put_beside(ra, dec):
        row = pa.table({"_healpix_29": [hpgeom.angle_to_pixel(2**29, ra, dec)], "ra": [45.0], "dec": [0.0]})
        for pixel, rows in others.items():
            held = [rows, row] if pixel == hpgeom.angle_to_pixel(1, ra, dec) else [rows]
            pq.write_table(pa.concat_tables(held), path / f"dataset/Norder=0/Dir=0/Npix={pixel}.parquet")
        reseal(path)

    for east, north in ((1, 0), (-1, 0), (0, 1), (0, -1)):
        put_beside(45 + east * 1e-12, north * 1e-12)
        assert_passes(path, "positions", "skymap")
    put_beside(45 + 1e-5, 0)
    assert {problem.check for problem in verify(path).problems} == {"positions"}


def test_the_public_samples(shared, tmp_path):
    for path in (shared / "samples/catalogs").iterdir():
        if path.name.startswith("hipscat"):
            assert "HiPSCat" in verify(path).problems[0].message
            path = pipeline(ConversionArguments(input_catalog_path=path, **at(tmp_path / "sky"))).path
        assert verify(path).problems == verify(path, quick=True).problems == []
