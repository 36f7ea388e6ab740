"""Importing a catalog."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hats_core
from hats_core import ArgumentError, CatalogExistsError, DataError, HatsWarning
from hats_core.shuffle import levels
from hats_import import ImportArguments, pipeline
from hats_import.catalog.file_readers import InputReader
from tests.support.catalogs import (
    all_rows,
    assert_sound,
    at,
    imported,
    in_sky_order,
    leaves,
    small_chunks,
    snapshot,
)
from tests.support.living import published
from tests.support.surveys import keys_of, saved, survey, with_light_curves


def test_every_row_lands_once_in_its_tile_and_in_order(tmp_path):
    table = with_light_curves(survey(5000))
    result = pipeline(
        ImportArguments(input_path=saved(table, tmp_path / "in"), pixel_threshold=300, **at(tmp_path / "sky"))
    )
    tiles = leaves(result.path)
    assert (result.rows, result.tiles) == (5000, len(tiles))
    assert {"map", "reduce", "finish"} <= set(result.seconds)
    for (order, pixel), rows in tiles.items():
        assert len(rows) <= 300 and set(keys_of(rows) >> 2 * (29 - order)) == {pixel}
    assert all_rows(result.path).to_pylist() == in_sky_order(table).to_pylist()
    assert not [name for name in snapshot(result.path) if "_hats" in name]
    assert_sound(result.path)


def test_rows_do_not_depend_on_chunks_or_merge_levels(tmp_path, monkeypatch):
    monkeypatch.setattr(levels, "FAN_IN", 3)
    table = pa.concat_tables(survey(700, seed).set_column(1, "ra", survey(700)["ra"]) for seed in range(4))
    table = table.set_column(2, "dec", pa.concat_tables([survey(700)] * 4)["dec"])
    path = imported(table, tmp_path / "sky", small_chunks(9000), pixel_threshold=500, sort_columns="kind,mag")
    assert all_rows(path) == in_sky_order(table, "kind", "mag")
    declared = pq.read_metadata(next(path.glob("dataset/*/*/*.parquet"))).row_group(0).sorting_columns
    assert [column.column_index for column in declared] == [0, 5, 4]


def test_properties_come_from_the_arguments_and_the_data(tmp_path):
    extra = {"obs_title": "A = B\\n\né", "hats_cols_default": "id,mag", "obs_regime": "optical"}
    path = imported(survey(500), tmp_path / "sky", constant_healpix_order=1, addl_hats_properties=extra)
    properties, tiles = hats_core.open_catalog(path).properties, leaves(path)
    expected = {
        "obs_collection": "sky",
        "dataproduct_type": "object",
        "hats_col_ra": "ra",
        "hats_nrows": "500",
        "hats_order": "1",
        "hats_skymap_order": "1",
        "hats_max_rows": "1000000",
        "moc_sky_fraction": f"{len(tiles) / 48:.5f}",
        "obs_title": extra["obs_title"],
        "hats_cols_default": "id mag",
        "obs_regime": "Optical",
    }
    assert {key: properties[key] for key in expected} == expected
    size = sum(len(data) for name, data in published(snapshot(path)).items() if "properties" not in name)
    assert properties.size_kb == size // 1024
    assert (path / "properties").read_bytes() == (path / "hats.properties").read_bytes()


def test_a_property_that_names_no_column_stops_the_run_before_the_map(tmp_path):
    with pytest.raises(ArgumentError, match="Did you mean 'mag'"):
        imported(survey(50), tmp_path / "sky", addl_hats_properties={"hats_cols_default": "ra magg"})
    assert not (tmp_path / "sky").exists()


def test_a_byte_threshold_bounds_each_tile_in_memory(tmp_path):
    path = imported(with_light_curves(survey(3000)), tmp_path / "sky", byte_pixel_threshold=20_000)
    sizes = [rows.drop_columns("_healpix_29").nbytes for rows in leaves(path).values()]
    assert 10_000 < max(sizes) <= 20_400


def test_optional_files(tmp_path):
    options = {"create_thumbnail": True, "create_per_partition_stats": True, "skymap_alt_orders": [2, 0]}
    groups = {"row_group_kwargs": {"num_rows": 100}, "write_table_kwargs": {"compression": "snappy"}}
    path = imported(survey(2000), tmp_path / "sky", pixel_threshold=500, **options, **groups)
    tiles = leaves(path)
    assert pq.read_table(path / "data_thumbnail.parquet") == pa.concat_tables(t[:1] for t in tiles.values())
    statistics = pq.read_table(path / "per_partition_statistics.parquet")
    assert len(statistics) == sum(-(-len(rows) // 100) for rows in tiles.values())
    assert sum(statistics["id::row_count"].to_pylist()) == 2000
    assert pq.read_metadata(path / "dataset/_metadata").row_group(0).column(0).compression == "SNAPPY"
    assert (path / "skymap.0.fits").exists() and (path / "skymap.2.fits").exists()
    assert_sound(path)


def test_row_groups_can_follow_cells(tmp_path):
    path = imported(
        survey(900), tmp_path / "sky", constant_healpix_order=0, row_group_kwargs={"subtile_order_delta": 1}
    )
    assert pq.read_metadata(path / "dataset/_metadata").num_row_groups == len(set(keys_of(survey(900)) >> 56))


def test_tiles_can_be_folders_and_leaves_can_lack_the_key(tmp_path):
    options = {"npix_suffix": "/", "npix_parquet_name": "rows.parquet", "add_healpix_29": False}
    path = imported(
        survey(300), tmp_path / "sky", should_write_skymap=False, create_metadata=False, **options
    )
    catalog = hats_core.open_catalog(path)
    assert catalog.schema.names == survey(1).column_names
    assert sum(len(catalog.read_partition(pixel)) for pixel in catalog.pixels) == 300
    assert len(list(path.glob("dataset/*/*/Npix=*/rows.parquet"))) == len(catalog.pixels)
    assert not (path / "skymap.fits").exists() and not (path / "dataset/_metadata").exists()


def test_statistics_only(tmp_path):
    path = imported(survey(900), tmp_path / "dry", pixel_threshold=100, debug_stats_only=True)
    whole = imported(survey(900), tmp_path / "sky", pixel_threshold=100)
    assert not (path / "dataset").exists()
    for name in ("partition_info.csv", "skymap.fits"):
        assert (path / name).read_bytes() == (whole / name).read_bytes()


def test_a_finished_catalog_is_replaced_only_on_request_and_only_by_a_complete_one(tmp_path):
    path = imported(survey(900), tmp_path / "sky", pixel_threshold=50, create_thumbnail=True)
    theirs = {"notes.txt": b"mine", "README.md": b"mine", "dataset/Norder=0/keep.me": b"mine"}
    (path / "dataset/Norder=0").mkdir(exist_ok=True)
    for name, data in theirs.items():
        (path / name).write_bytes(data)
    before = snapshot(path)
    with pytest.raises(CatalogExistsError, match="--overwrite"):
        imported(survey(60), path)
    with pytest.raises(DataError, match="expected_total_rows"):
        imported(survey(60), path, overwrite=True, expected_total_rows=61)
    with pytest.raises(CatalogExistsError, match="README.md"):
        imported(survey(60), path, overwrite=True, create_summary_md=True)
    assert before.items() <= snapshot(path).items()
    imported(survey(60), path, overwrite=True)
    fresh = imported(survey(60), tmp_path / "fresh")
    assert set(published(snapshot(path))) == {*published(snapshot(fresh)), *theirs}
    assert all_rows(path) == in_sky_order(survey(60))


def test_reimport_carries_the_description_and_can_replace_its_own_input(tmp_path):
    table = survey(900).rename_columns(["id", "alpha", "delta", "mag", "kind"])
    described = {"obs_title": "Mine", "hats_cols_default": "id"}
    path = imported(
        table, tmp_path / "sky", ra_column="alpha", dec_column="delta", addl_hats_properties=described
    )
    before = all_rows(path)
    pipeline(
        ImportArguments.reimport_from_hats(
            path, tmp_path, pixel_threshold=40, overwrite=True, progress_bar=False
        )
    )
    properties = hats_core.open_catalog(path).properties
    assert (properties["obs_title"], properties.default_columns, properties.ra_column) == (
        "Mine",
        ("id",),
        "alpha",
    )
    assert all_rows(path) == before and max(map(len, leaves(path).values())) <= 40


def test_bad_rows_are_kept_whole(tmp_path):
    table = survey(90)
    dec = table["dec"].to_numpy().copy()
    dec[[3, 40, 89]] = [np.nan, 91, np.inf]
    table = table.set_column(2, "dec", [dec])
    with pytest.warns(HatsWarning, match="rejected_rows.parquet"):
        path = imported(table, tmp_path / "sky", bad_rows="skip", expected_total_rows=90)
    assert pq.read_table(path / "rejected_rows.parquet")["id"] == table["id"].take([3, 40, 89])
    assert len(all_rows(path)) == 87


def test_categories_that_differ_among_files_survive(tmp_path):
    (tmp_path / "in").mkdir()
    words = []
    for number in range(3):
        labels = pa.array([f"{number}-{n}" for n in range(100)])
        column = pa.DictionaryArray.from_arrays(pa.array(range(100), pa.int8()), labels)
        table = survey(100, number, first_id=100 * number).sort_by("id").append_column("label", column)
        pq.write_table(table, tmp_path / f"in/{number}.parquet")
        words += labels.to_pylist()
    path = pipeline(ImportArguments(input_path=tmp_path / "in", **at(tmp_path / "sky"))).path
    assert all_rows(path).sort_by("id")["label"].to_pylist() == words


class SeedReader(InputReader):
    def read(self, input_file, read_columns=None):
        with open(input_file) as file:
            for seed in file:
                yield survey(100, int(seed)).to_pandas()


def test_a_users_own_reader(tmp_path):
    (tmp_path / "seeds.txt").write_text("1\n2\n")
    arguments = ImportArguments(
        input_file_list=[tmp_path / "seeds.txt"], file_reader=SeedReader(), **at(tmp_path / "sky")
    )
    expected = in_sky_order(pa.concat_tables([survey(100, 1), survey(100, 2)]))
    assert all_rows(pipeline(arguments).path)["id"] == expected["id"]


def test_scratch_goes_where_it_is_told_and_is_kept_on_request(tmp_path):
    (tmp_path / "tmp").mkdir()
    (tmp_path / "tmp/mine.txt").write_text("mine")
    places = {"tmp_dir": tmp_path / "tmp", "resume_tmp": tmp_path / "records"}
    imported(survey(100), tmp_path / "kept", delete_intermediate_parquet_files=False, **places)
    assert list((tmp_path / "tmp").rglob("*.arrow")) and not snapshot(tmp_path / "records")
    imported(survey(100), tmp_path / "kept", overwrite=True, **places)
    assert snapshot(tmp_path / "tmp") == {"mine.txt": b"mine"}
