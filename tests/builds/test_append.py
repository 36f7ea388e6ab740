"""import(A) then append(B) holds what import(A + B) holds."""

import shutil

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hats_core
from hats_core import DataError, HatsWarning
from hats_core.sky.pixels import Tiles
from hats_core.table import open_table
from hats_import import AppendArguments, pipeline_with_client
from tests.support.catalogs import (
    all_rows,
    assert_margin_bounds,
    assert_sound,
    collected,
    imported,
    in_sky_order,
    leaves,
    small_chunks,
    snapshot,
)
from tests.support.surveys import saved, survey

SPOTS = st.sampled_from([(0, 0, 1), (2, 1, 2), (0, 89, 2), (200, -40, 6), (45, 42, 0.3)])


def append(path, inputs, executor=None, **arguments):
    return pipeline_with_client(
        AppendArguments(path, input_path=inputs, progress_bar=False, **arguments), executor
    )


def answers(path, probe):
    catalog = hats_core.open_catalog(path)
    queries = [
        catalog,
        catalog.cone_search(0, 0, 4 * 3600),
        catalog.query("mag < 17"),
        catalog.id_search(values={"id": [0, 7, 1000, 1003]}),
        probe.crossmatch(catalog, radius_arcsec=1800, require_right_margin=True),
    ]
    return [query.to_arrow().to_pylist() for query in queries]


@settings(max_examples=8)
@given(
    old_spots=st.lists(SPOTS, min_size=1, max_size=2),
    new_spots=st.lists(SPOTS, min_size=1, max_size=2),
    halo=st.sampled_from([0, 0.1]),
    new_rows=st.sampled_from([5, 300]),
    seed=st.integers(0, 99),
)
def test_append_answers_as_one_import_does(tmp_path_factory, old_spots, new_spots, halo, new_rows, seed):
    folder = tmp_path_factory.mktemp("append")
    old, new = (
        survey(300, seed, old_spots, halo),
        survey(new_rows, seed + 100, new_spots, halo, first_id=1000),
    )
    both = pa.concat_tables([old, new])
    grown = collected(old, folder / "grown/sky", pixel_threshold=60)
    result = append(grown, saved(new, folder / "new"), small_chunks(50_000))
    assert (result.rows, result.added_rows) == (len(both), new_rows)
    tiles = leaves(grown / "sky")
    assert max(map(len, tiles.values())) <= 60 and all_rows(grown / "sky") == in_sky_order(both)
    assert_margin_bounds(both, grown / "sky_1deg", list(Tiles.of(tiles).with_empty_sky()), 3600)
    assert_sound(grown)
    probe = hats_core.from_dataframe(
        survey(200, 999, [*old_spots, *new_spots]), partition_rows=50, drop_empty_siblings=False
    )
    assert answers(grown, probe) == answers(collected(both, folder / "whole/sky", pixel_threshold=60), probe)


def test_only_touched_tiles_are_rewritten_and_provenance_stays(tmp_path):
    options = {
        "create_thumbnail": True,
        "skymap_alt_orders": [3],
        "addl_hats_properties": {"obs_title": "Mine"},
    }
    path = imported(survey(3000), tmp_path / "sky", pixel_threshold=200, **options)
    for name in ("hats.properties", "properties"):
        (path / name).write_bytes(
            open_table(path).properties.replace(creation_date="2001-01-01T00:00Z").to_bytes()
        )
    before = {file: file.stat().st_mtime_ns for file in path.glob("dataset/*/*/*")}
    append(path, saved(survey(3, 5, [(135, 10, 0.01)], 0, first_id=5000), tmp_path / "new"))
    assert sum(file.stat().st_mtime_ns != time for file, time in before.items()) == 1
    properties = open_table(path).properties
    assert (properties.creation_date, properties["obs_title"]) == ("2001-01-01T00:00Z", "Mine")
    assert pq.read_table(path / "data_thumbnail.parquet") == pa.concat_tables(
        t[:1] for t in leaves(path).values()
    )
    assert_sound(path)


def test_the_same_rows_twice_are_refused_unless_forced(tmp_path):
    path, new = imported(survey(300), tmp_path / "sky"), survey(40, 1, first_id=1000)
    append(path, saved(new, tmp_path / "night"))
    shutil.copytree(tmp_path / "night", tmp_path / "copy")
    pq.write_table(new, tmp_path / "saved-anew.parquet", compression="gzip")
    for again in ("night", "copy", "saved-anew.parquet", "sky-input"):
        with pytest.raises(DataError, match="already.*--force"):
            append(path, tmp_path / again)
    assert append(path, tmp_path / "night", force=True).rows == 380


def test_rows_are_cast_without_loss_or_refused_before_anything_changes(tmp_path):
    path, new = imported(survey(300), tmp_path / "sky"), survey(40, 1, first_id=1000)
    new = new.set_column(4, "kind", [["007", "null"] * 20])
    before = snapshot(path)
    wrong = {
        "id": new.set_column(0, "id", pa.array([0.5] * 40)),
        "colour": new.append_column("colour", new["mag"]),
        "kind": new.drop_columns("kind"),
    }
    for column, table in wrong.items():
        with pytest.raises(DataError, match=column):
            append(path, saved(table, tmp_path / column))
    assert {name: data for name, data in snapshot(path).items() if "_hats_scratch" not in name} == before
    pyarrow.csv.write_csv(new.select(["kind", "dec", "ra", "mag", "id"]), tmp_path / "new.csv")
    append(path, tmp_path / "new.csv")
    assert all_rows(path) == in_sky_order(pa.concat_tables([survey(300), new]))


def test_each_append_keeps_its_rejected_rows(tmp_path):
    def with_a_bad_row(seed):
        table = survey(20, seed)
        return table.set_column(2, "dec", [[95.0, *table["dec"].to_pylist()[1:]]])

    with pytest.warns(HatsWarning):
        path = imported(with_a_bad_row(0), tmp_path / "sky", bad_rows="skip")
    with pytest.warns(HatsWarning, match="rejected_rows.2.parquet"):
        assert append(path, saved(with_a_bad_row(1), tmp_path / "new"), bad_rows="skip").rejected_rows == 1
    assert [len(pq.read_table(file)) for file in path.glob("rejected_rows*")] == [1, 1]


def test_appending_to_the_main_catalog_grows_its_whole_collection(tmp_path):
    path = collected(survey(300), tmp_path / "sky", pixel_threshold=50)
    assert append(path / "sky", saved(survey(200, 1, first_id=1000), tmp_path / "new")).path == path
    assert_sound(path)


def test_a_margin_of_an_unknown_builder_is_made_again(tmp_path):
    path = collected(survey(400), tmp_path / "sky", pixel_threshold=50, indexes=[])
    margin = path / "sky_1deg"
    (margin / "hats.properties").write_bytes(
        open_table(margin).properties.replace(builder="other").to_bytes()
    )
    next(margin.glob("dataset/*/*/*")).write_bytes(b"never read")
    append(path, saved(survey(5, 1, first_id=1000), tmp_path / "new"))
    assert_sound(path)
