"""Light curves from a table of objects and a table of detections, and tiles of a size on disk."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import hats_core
from hats_core import ArgumentError, DataError, HatsWarning
from hats_import import AppendArguments, pipeline
from tests.support.catalogs import assert_sound, imported, leaves, small_chunks
from tests.support.surveys import saved, survey

OBJECTS = survey(200, spots=((40, 20, 3), (200, -40, 1)), halo=0)
NEST = {"nest_on": "id=object_id", "nest_sort": "mjd", "highest_healpix_order": 6}


def detections(count, seed=0, ids=range(150)):
    rng = np.random.default_rng(seed)
    columns = {"object_id": rng.choice(ids, count), "mjd": rng.permutation(count) + seed / 10}
    return pa.table(
        {**columns, "band": pa.array(rng.choice(list("ugr"), count), mask=rng.random(count) < 0.1)}
    )


def curves_in(*tables):
    curves = {}
    for row in pa.concat_tables(tables).sort_by("mjd").to_pylist():
        curve = curves.setdefault(row.pop("object_id"), {name: [] for name in row})
        for name, value in row.items():
            curve[name].append(value)
    return curves


def stored_curves(path, name="lc", **options):
    table = hats_core.open_catalog(path, **options).to_arrow()
    return {
        key: curve
        for key, curve in zip(table["id"].to_pylist(), table[name].to_pylist(), strict=True)
        if curve
    }


@pytest.mark.parametrize("chunk_bytes", [4_000, 10_000_000])
def test_each_object_gets_its_detections_in_order(tmp_path, chunk_bytes):
    first, second = detections(3000), detections(200, 1).drop_columns("band")
    nest = {"lc": saved(first, tmp_path / "lc"), "forced": saved(second, tmp_path / "forced")}
    sky = imported(
        OBJECTS, tmp_path / "sky", small_chunks(chunk_bytes), nest=nest, pixel_threshold=60, **NEST
    )
    assert stored_curves(sky) == curves_in(first) and stored_curves(sky, "forced") == curves_in(second)
    frame = hats_core.open_catalog(sky).compute()
    assert len(frame) == 200 and frame.nested_columns == ["lc", "forced"] and len(frame["lc.mjd"]) == 3000
    assert_sound(sky)


def test_keys_of_text_are_matched_as_typed_in_any_format(tmp_path):
    names = np.array([f"{number:03}" for number in range(199)] + ["7"])
    objects = OBJECTS.set_column(0, "id", [names])
    seen = detections(500, ids=names[[7, 8, 199]]).drop_columns("band")
    pyarrow.csv.write_csv(seen, tmp_path / "lc.csv", pyarrow.csv.WriteOptions(quoting_style="none"))
    sky = imported(objects, tmp_path / "sky", nest={"lc": tmp_path / "lc.csv"}, **NEST)
    assert stored_curves(sky) == curves_in(seen) and set(curves_in(seen)) == {"007", "008", "7"}


def test_detections_of_no_object_are_bad_rows(tmp_path):
    good, lost = detections(100), detections(3, 1, [999])
    lost = lost.set_column(0, "object_id", [[999, None, 999]])
    nest = {"lc": saved(pa.concat_tables([good, lost]), tmp_path / "lc")}
    with pytest.raises(DataError, match=r"(?s)(999|null|no object_id).*--bad-rows skip"):
        imported(OBJECTS, tmp_path / "sky", nest=nest, **NEST)
    with pytest.warns(HatsWarning, match="3"):
        sky = imported(OBJECTS, tmp_path / "other", nest=nest, bad_rows="skip", **NEST)
    assert stored_curves(sky) == curves_in(good)
    kept = pa.concat_tables(map(pq.read_table, sky.glob("rejected_rows*.parquet")))
    assert sorted(kept["mjd"].to_pylist()) == sorted(lost["mjd"].to_pylist())


def test_two_objects_of_one_key_are_refused(tmp_path):
    twins = pa.concat_tables([OBJECTS, survey(1, 5, first_id=7)])
    with pytest.raises(DataError, match=r"\b7\b"):
        imported(
            twins, tmp_path / "sky", nest={"lc": saved(detections(50, ids=[7, 8]), tmp_path / "lc")}, **NEST
        )


def test_one_curve_may_be_far_larger_than_a_chunk(tmp_path):
    seen = pa.concat_tables([detections(30_000, ids=[5]), detections(300, 1)])
    sky = imported(
        OBJECTS, tmp_path / "sky", small_chunks(20_000), nest={"lc": saved(seen, tmp_path / "lc")}, **NEST
    )
    assert stored_curves(sky) == curves_in(seen)


def test_a_night_joins_the_stored_curves_as_a_version(tmp_path):
    seen, night = detections(600), detections(80, 1, [3, 4, 170, 500])
    sky = imported(OBJECTS, tmp_path / "sky", nest={"lc": saved(seen, tmp_path / "lc")}, **NEST)
    files, new = {"lc": saved(night, tmp_path / "night")}, saved(survey(2, 3, first_id=500), tmp_path / "new")
    with pytest.raises(DataError, match="500"):
        pipeline(AppendArguments(sky, nest=files, progress_bar=False))
    result = pipeline(AppendArguments(sky, input_path=new, nest=files, progress_bar=False))
    assert (result.added_rows, result.nested_rows, result.version) == (2, 80, 2)
    assert stored_curves(sky) == curves_in(seen, night) and stored_curves(sky, version=1) == curves_in(seen)
    with pytest.raises(DataError, match="already"):
        pipeline(AppendArguments(sky, nest=files, progress_bar=False))
    assert_sound(sky)


def test_a_night_with_no_detections_changes_nothing(tmp_path):
    sky = imported(OBJECTS, tmp_path / "sky", nest={"lc": saved(detections(60), tmp_path / "lc")}, **NEST)
    pq.write_table(detections(5)[:0], tmp_path / "cloudy.parquet")
    assert (
        pipeline(AppendArguments(sky, nest={"lc": tmp_path / "cloudy.parquet"}, progress_bar=False)).version
        is None
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"nest_on": None}, "--nest-on"),
        ({"nest_on": "id=objectid"}, "Did you mean 'object_id'"),
        ({"nest_sort": "time"}, "time"),
        ({"nest": None}, "nothing is nested"),
    ],
)
def test_mistakes_are_named(tmp_path, arguments, words):
    nest = {"lc": saved(detections(10), tmp_path / "lc")}
    with pytest.raises(ArgumentError, match=words):
        imported(OBJECTS, tmp_path / "sky", **{"nest": nest, **NEST, **arguments})


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_tile_size_is_met_from_the_data_s_own_compression(tmp_path, is_nested):
    rows, more = survey(30_000, halo=1), {"highest_healpix_order": 6}
    if is_nested:
        more = NEST | {"nest": {"lc": saved(detections(100_000, ids=np.arange(30_000)), tmp_path / "lc")}}
    whole = imported(rows, tmp_path / "whole", **more)
    sizes = [file.stat().st_size for file in whole.glob("dataset/*/*/*.parquet")]
    assert len(sizes) == 12
    for share, count in ((max(sizes) * 1.3, 12), (min(sizes) * 0.7, 48)):
        sky = imported(rows, tmp_path / f"sky{count}", tile_size=int(share), **more)
        assert len(leaves(sky)) == count
