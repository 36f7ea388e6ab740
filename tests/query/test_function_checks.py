"""Whatever a user's function does, and in whichever partition, no unit and no position is silently wrong."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import hats_core
from hats_core import ArgumentError
from tests.query.conftest import conditions
from tests.query.test_meaning import reopened, unit_of

IDS = np.arange(12)
THERE = pa.table({"ra": [200.0, 300.0], "dec": [5.0, -50.0]})


@pytest.fixture(scope="module")
def catalog():
    """Three partitions of four stars. Ids from 8 are at RA 200, and 4 to 7 lie in the last partition."""
    curve = pa.struct([pa.field(name, pa.list_(pa.float64()), metadata={"unit": "mJy"}) for name in "fg"])
    columns = {
        pa.field("id", pa.int64()): IDS,
        pa.field("ra", pa.float64()): np.repeat([10.0, 300.0, 200.0], 4) + IDS % 4 / 100,
        pa.field("dec", pa.float64()): np.repeat([50.0, -50.0, 5.0], 4),
        pa.field("e", pa.float64(), metadata={"unit": "mas"}): [np.nan, *(IDS[1:] + 0.5)],
        pa.field("n", pa.int64(), metadata={"unit": "mas"}): IDS + 1,
        pa.field("pmra", pa.float64(), metadata={"unit": "mas/yr"}): IDS + 1.0,
        pa.field("pmdec", pa.float64(), metadata={"unit": "mas/yr"}): IDS + 2.0,
        pa.field("lc", curve): [{"f": [n + 0.5] * (n % 3), "g": [1.0] * (n % 3)} for n in range(12)],
    }
    table = pa.Table.from_arrays(list(columns.values()), schema=pa.schema(list(columns)))
    found = hats_core.from_dataframe(table, hats_coordinate_epoch="J2016", partition_rows=4)
    assert found.npartitions == 3 and 7 in found.partitions[2].to_arrow()["id"].to_pylist()
    return found


def rescale(frame, name="e"):
    return frame.assign(**{name: frame[name] * 1000})


def rescale_and_drop(frame, name="e"):
    return rescale(frame, name)[frame["id"] & 1 == 1]


def rescale_late(frame, name="e"):
    return rescale(frame, name) if 7 in frame["id"].tolist() else frame


@pytest.mark.parametrize("has_meta", [False, True])
@pytest.mark.parametrize("function", [rescale, rescale_and_drop, rescale_late])
def test_a_rescaled_column_loses_its_unit(catalog, function, has_meta, tmp_path):
    meta = catalog.meta if has_meta else None
    mapped = catalog.map_partitions(function, meta=meta)
    later = mapped.query("e > e.min()").assign(twice="2 * e", told="e.with_unit('mas')").rename({"e": "x"})
    units = {name: unit_of(later, name) for name in ("x", "twice", "told", "n")}
    assert units == {"x": "unknown", "twice": "unknown", "told": "mas", "n": "mas"}
    assert unit_of(reopened(mapped, tmp_path / "out"), "e") == "unknown"
    with conditions(apart=True):
        assert unit_of(catalog.map_partitions(function, "n", meta=meta), "n") == "unknown"
    values = mapped.compute()["e"].to_numpy(float, na_value=np.nan)
    assert mapped["e"].max().compute() == np.nanmax(values)
    assert mapped["e"].value_counts().compute().sum() == np.isfinite(values).sum()


@pytest.mark.parametrize("function", [rescale_and_drop, rescale_late])
@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("e", lambda c: c.crossmatch(THERE, errors=("e", 0.1))),
        ("e", lambda c: c.assign(s="e.fillna(3)").crossmatch(THERE, radius_arcsec="s")),
        ("e", lambda c: c.query("e.to_unit('mas') > 3")),
        ("e", lambda c: c.assign(s="e + n.to_unit('arcsec')")),
        ("e", lambda c: c["e"].mean() + c["n"].to_unit("deg").mean()),
        ("pmra", lambda c: c.at_epoch(2000)),
        ("pmra", lambda c: c.crossmatch(THERE.append_column("year", [[2000.0, 2001.0]]), epoch="year")),
    ],
)
def test_nothing_is_converted_by_a_unit_that_is_lost(catalog, function, name, use):
    with pytest.raises(ArgumentError, match=f"changed the values of '{name}'.*meta=catalog.schema"):
        use(catalog.map_partitions(function, name, meta=catalog.meta)).compute()
    use(catalog.map_partitions(function, name, meta=catalog.schema)).compute()


def test_a_stream_never_states_a_unit_that_is_lost(catalog):
    stream = catalog.map_partitions(rescale_and_drop, meta=catalog.meta).to_reader()
    assert stream.schema.field("e").metadata[b"unit"] == b"unknown"
    with pytest.raises(ArgumentError, match="changed the values of 'e'"):
        catalog.map_partitions(rescale_late).to_reader().read_all()


def test_the_fields_of_a_nested_column_keep_or_lose_their_units_one_by_one(catalog):
    def rescale_field(frame):
        frame["lc.f"] = frame["lc.f"] * 1000
        return frame

    mapped = catalog.map_partitions(rescale_field)
    for flat in (mapped.explode("lc"), mapped.assign(copy="lc").drop("lc").explode("copy")):
        assert (unit_of(flat, "f"), unit_of(flat, "g")) == ("unknown", "mJy")


@pytest.mark.parametrize(
    "function",
    [
        lambda frame: frame[frame["id"] & 1 == 0],
        lambda frame: frame.sort_values("id", ascending=False).reset_index(drop=True),
        lambda frame: frame.iloc[[0, 0, 1]] if len(frame) else frame,
        lambda frame: frame.query("lc.f > 5"),
        lambda frame: frame.assign(x=frame["e"] / 1000),
    ],
)
def test_values_that_are_only_picked_keep_their_units(catalog, function):
    flat = catalog.map_partitions(function).explode("lc").assign(s="e.to_unit('arcsec')")
    assert [unit_of(flat, name) for name in ("e", "n", "f", "s")] == ["mas", "mas", "mJy", "arcsec"]


def move_in_place(frame):
    frame.loc[frame["id"] == 7, ["ra", "dec"]] = 200.0, 5.0
    return frame


def move_late(frame):
    return frame.assign(ra=200.0, dec=5.0) if 7 in frame["id"].tolist() else frame


@pytest.mark.parametrize(
    "move",
    [
        lambda catalog: catalog.map_partitions(lambda frame: frame.assign(ra=200.0)),
        lambda catalog: catalog.map_partitions(lambda f: f.assign(ra=np.where(f["id"] == 3, 200.0, f["ra"]))),
        lambda catalog: catalog.map_partitions(move_in_place),
        lambda catalog: catalog.map_partitions(move_late),
        lambda catalog: catalog.map_partitions(move_late, meta=catalog.schema).query("id > 3"),
        lambda catalog: catalog.map_rows(lambda row: (200.0, 5.0), "id", meta={"ra": float, "dec": float}),
    ],
)
def test_rows_that_a_function_moved_are_not_missed_in_silence(catalog, move):
    moved, there = move(catalog), hats_core.from_dataframe(THERE[:1])
    pixel = catalog.cone_search(200, 5, 60).pixels[0]
    for found in (
        moved.cone_search(200, 5, 60),
        moved.crossmatch(there),
        moved.crossmatch(there).pixel_search([pixel]),
        there.crossmatch(moved),
        moved.merge_asof(there),
        moved.merge_map(there, lambda frame, *_: frame),
    ):
        with pytest.raises(ArgumentError, match="moved rows out of their partition"):
            found.compute()


def test_the_check_runs_a_function_once_for_each_partition(catalog):
    calls = Counter()

    def count(frame):
        calls.update(frame["id"].tolist()[:1])
        return frame[1:]

    assert len(catalog.map_partitions(count).crossmatch(catalog).compute(workers=1)) == 9
    assert list(calls.values()) == [1, 1, 1]
    mapped = catalog.map_partitions(count)
    for _ in range(2):
        assert len(mapped.cone_search(200, 5, 600).compute(workers=1)) == 3
    assert sorted(calls.values()) == [2, 2, 3]
    calls.clear()
    catalog.cone_search(200, 5, 600).map_partitions(count).compute(workers=1)
    assert list(calls.values()) == [1]
