"""Cuts reach the stored table through every step that allows it, and long queries take linear time."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

import hats_core
from hats_core.query.catalog import relation_of
from hats_core.query.plan.chain import RowStep
from tests.support.catalogs import imported

COUNT = 480


@pytest.fixture(scope="module")
def rows():
    """In 12 tiles. `place` and the times of the light curves follow the sky, so statistics tell them."""
    rng = np.random.default_rng(0)
    ra, dec = rng.uniform(0, 360, COUNT), np.degrees(np.arcsin(rng.uniform(-1, 1, COUNT)))
    table = pa.table({"ra": ra, "dec": dec, "pmra": rng.normal(size=COUNT), "pmdec": rng.normal(size=COUNT)})
    table, place = hats_core.from_dataframe(table).to_arrow().drop_columns("_healpix_29"), np.arange(COUNT)
    curves = [{"t": [each, each + 0.5], "flux": [1.0, 2.0]} for each in place.tolist()]
    columns = {"place": place, "x": rng.random(COUNT), "mags": [[1.0, 2.0]] * COUNT, "lc": curves}
    return pa.table({**table.to_pydict(), **columns})


@pytest.fixture(scope="module")
def built(rows, tmp_path_factory):
    return imported(rows, tmp_path_factory.mktemp("plans") / "sky", constant_healpix_order=0)


def partners(rows):
    return hats_core.from_dataframe(
        rows.select(["ra", "dec", "place"]).rename_columns(["a", "d", "other"]), ra_column="a", dec_column="d"
    )


STEPS = {
    "columns": lambda sky, _: sky[["place", "lc.t"]],
    "drop": lambda sky, _: sky.drop("x"),
    "rename": lambda sky, _: sky.rename({"place": "x", "x": "place"}).rename({"place": "y", "x": "place"}),
    "assign": lambda sky, _: sky.assign(y="place", place="x").assign(place="y"),
    "assign a field": lambda sky, _: sky.assign(**{"lc.y": "lc.flux * 2"}),
    "query": lambda sky, _: sky.query("x >= 0"),
    "query of elements": lambda sky, _: sky.query("lc.flux > 1"),
    "sort": lambda sky, _: sky.sort_values("lc.t", ascending=False),
    "offset": lambda sky, _: sky.offset(north_arcsec=1),
    "box": lambda sky, _: sky.box_search((0, 360), (-90, 90)),
    "tiles": lambda sky, _: sky.order_search(0, 3),
    "ids": lambda sky, _: sky.id_search({"place": range(COUNT)}),
    "filled tiles": lambda sky, _: sky.prune_empty_partitions(),
    "nest_lists": lambda sky, _: sky.nest_lists(list_columns=["mags"]),
    "explode": lambda sky, _: sky.explode("lc"),
    "explode a list": lambda sky, _: sky.explode("mags"),
    "a field after explode": lambda sky, _: sky.drop("place").explode("lc").rename({"t": "place"}),
    "map_rows": lambda sky, _: sky.map_rows(len, "x", meta={"n": int}, append_columns=True),
    "at_epoch": lambda sky, _: sky.at_epoch(2000, epoch=2016),
    "match with itself": lambda sky, _: sky.crossmatch(sky, how="anti", exclude_self=True),
    "join with a table": lambda sky, _: sky.join(pa.table({"key": range(COUNT)}), "place", "key"),
    "concat": lambda sky, _: sky.concat(sky),
    "match": lambda sky, other: sky.crossmatch(other),
    "match that reads epochs": lambda sky, other: sky.at_epoch(2016, epoch=2016).crossmatch(
        other.assign(ref_epoch="2016 + 0 * a")
    ),
    "left match": lambda sky, other: sky.crossmatch(other, how="left"),
    "nested match": lambda sky, other: sky.crossmatch_nested(other),
    "join": lambda sky, other: sky.join(other, "place", "other", radius_arcsec=1),
    "merge_asof": lambda sky, other: sky.merge_asof(other),
}


@pytest.mark.parametrize("step", STEPS)
def test_a_cut_after_a_step_opens_one_leaf(rows, built, requests, step):
    other = partners(rows)
    catalog = STEPS[step](hats_core.open_catalog(f"counting://{built}"), other)
    everything = STEPS[step](hats_core.from_dataframe(rows), other).to_arrow()
    assert catalog.npartitions == 12
    requests.clear()
    found = catalog.query("place < 3").to_arrow()
    assert len({path for path, _ in requests if "Npix=" in path}) == 1
    assert found["place"].to_pylist() == [each for each in everything["place"].to_pylist() if each < 3] != []


def test_cuts_on_missing_values_are_right_after_steps(rows, tmp_path):
    """Whole tiles have only nulls, only NaN, or no detections."""
    place = rows["place"].to_numpy()
    values = [None if n < 120 else np.nan if n < 240 else 1.0 if n < 360 else float(n % 3) for n in place]
    curves = [{"v": [value] * (n % 3) if n < 400 else []} for n, value in zip(place, values, strict=True)]
    table = rows.select(["ra", "dec", "place"]).append_column("v", [values]).append_column("lc", [curves])
    stored = hats_core.open_catalog(imported(table, tmp_path / "sky", constant_healpix_order=0))
    chains = [
        lambda sky: sky.drop("v").explode("lc"),
        lambda sky: sky.drop("v").query("lc.v != 1").explode("lc"),
        lambda sky: sky.concat(sky.drop("v")),
        lambda sky: sky.drop("v").crossmatch(sky[["v"]].query("v > 0"), how="left"),
        lambda sky: sky.assign(v="v.fillna(2)"),
    ]
    for chain in chains:
        whole = hats_core.from_dataframe(chain(stored).to_arrow())
        for cut in ("v.isna()", "v.notna()", "isnan(v)", "v != 1", "not v < 2", "v == 2 or place < 5"):
            found, expected = (each.query(cut).to_arrow()["place"] for each in (chain(stored), whole))
            assert found.equals(expected), cut


def test_every_kind_of_row_step_is_tried(rows):
    def subclasses(kind):
        return {each for child in kind.__subclasses__() for each in subclasses(child) or {child}}

    sky, other = hats_core.from_dataframe(rows), partners(rows)
    tried = {type(plan) for step in STEPS.values() for plan in relation_of(step(sky, other)).plan.walk()}
    assert {kind for kind in subclasses(RowStep) if ".query.plan." in kind.__module__} <= tried


def test_a_cut_stops_at_a_step_that_sees_other_rows(built, rows):
    def reverse(frame):
        return frame.assign(place=frame["place"].to_numpy()[::-1] + 100)

    sky = hats_core.open_catalog(built)
    assert len(sky.map_partitions(reverse).query("place >= 500").to_arrow()) == COUNT - 400
    # The nearest rival of the target wins it, though a later cut drops that rival.
    target = pa.table({"ra": rows["ra"][:1], "dec": rows["dec"][:1]})
    pairs = sky.crossmatch(target, radius_arcsec=500_000, one_to_one=True)
    assert (len(pairs.to_arrow()), len(pairs.query("place > 0").to_arrow())) == (1, 0)


def test_columns_that_refer_to_themselves(built, rows):
    catalog = hats_core.open_catalog(built)
    for _ in range(60):
        catalog = catalog.assign(place="(place + place) / 2")
    assert catalog.query("place < 3").to_arrow()["place"].to_pylist() == [0, 1, 2]


def test_long_chains(built, rows, tmp_path):
    catalog = hats_core.open_catalog(built).cone_search(rows["ra"][0].as_py(), rows["dec"][0].as_py(), 1)
    for number in range(300):
        catalog = catalog.query(f"place < {2000 - number}")
    catalog = catalog.assign(**{f"c{number}": f"place + {number}" for number in range(400)})
    assert catalog.explain().nbytes and catalog.estimate_size().rows
    pickle.loads(pickle.dumps(catalog)).write_catalog(tmp_path / "long")
    assert hats_core.open_catalog(tmp_path / "long")["c399"].compute().tolist() == [399]


def test_a_query_beyond_the_limits_is_refused_as_it_is_made(rows, tmp_path):
    start = hats_core.from_dataframe(rows.select(["ra", "dec", "place"])[:1])
    catalog = start
    with pytest.raises(hats_core.LimitError, match="5,000 steps"):
        for _ in range(5001):
            catalog = catalog.order_search()
    assert len(catalog.to_arrow()) == 1
    catalog = start
    with pytest.raises(hats_core.LimitError, match="64 matches"):
        for number in range(65):
            catalog = start.crossmatch(catalog, suffixes=("", f"_{number}"))[["ra", "dec", "place"]]
    pickle.loads(pickle.dumps(catalog)).write_catalog(tmp_path / "deep", catalog_name="deep")
    assert len(hats_core.open_catalog(tmp_path / "deep")) == 1
