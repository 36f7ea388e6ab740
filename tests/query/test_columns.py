"""Lazy columns, masks and `assign`, against pandas on the same rows."""

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import hats_core
from hats_core import ArgumentError
from tests.query.skies import ids, stored
from tests.support.surveys import survey, with_light_curves


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    rng, table = np.random.default_rng(0), with_light_curves(survey(1200))
    table = table.append_column("plx", pa.array(rng.normal(2, 1, 1200), mask=rng.random(1200) < 0.2))
    table = table.append_column("seen", pa.array(rng.integers(0, 10**9, 1200), pa.timestamp("s", "UTC")))
    stored(table, path := tmp_path_factory.mktemp("columns") / "cat", 200)
    return path


@pytest.fixture(scope="module")
def stars(path):
    return hats_core.open_catalog(path)


@pytest.fixture(scope="module")
def frame(stars):
    return stars.compute()


MASKS = [
    lambda t: (t["mag"] < 19) & t["plx"].notna(),
    lambda t: ~(t["plx"] > 2) | (t["kind"] == "star"),
    lambda t: 19 - t["mag"] > np.sqrt(abs(t["plx"])),
    lambda t: t["mag"] > t["mag"].mean() + t["mag"].std() / 2,
    lambda t: t["mag"] == t["mag"].max(),
    lambda t: t["kind"].isin(["star", "none"]) & t["mag"].between(16, 18),
    lambda t: t["kind"].str.startswith("s"),
    lambda t: t["seen"].dt.year == 1980,
    lambda t: t["plx"].fillna(9) > 3,
    lambda t: t["id"].isin(t[t["mag"] < 17]["id"] + 1),
    lambda t: np.float64(17) > t["mag"],
]


@pytest.mark.parametrize("mask", MASKS)
def test_masks(stars, frame, mask):
    assert 0 < len(expected := sorted(frame[mask(frame).fillna(False)]["id"])) < len(frame)
    assert ids(stars[mask(stars)]) == expected


@pytest.mark.parametrize(
    "values",
    [
        lambda t: t["plx"],
        lambda t: np.log10(t["ra"] + 1) * t["plx"],
        lambda t: (t["plx"] - t["plx"].mean()) / t["plx"].std(),
        lambda t: t["plx"].clip(1, 3).round(1),
        lambda t: t["plx"][t["mag"] < 18],
        lambda t: t["plx"].dropna(),
        lambda t: t["kind"].str.upper(),
        lambda t: t["id"].astype("float64"),
        lambda t: t["lc.t"] * 2,
    ],
)
def test_values(stars, frame, values):
    pd.testing.assert_series_equal(values(stars).compute(), values(frame), check_dtype=False)
    pd.testing.assert_series_equal(values(stars).head(3), values(frame).head(3), check_dtype=False)


@pytest.mark.parametrize("name", ["sum", "mean", "min", "max", "std", "var", "count", "median", "nunique"])
def test_reductions(stars, frame, name):
    for column in ("plx", "id", "lc.t"):
        expected = getattr(frame[column].astype("float64"), name)()
        assert getattr(stars[column], name)().compute() == pytest.approx(expected, rel=1e-6)


def test_results_of_many_values(stars, frame):
    assert stars["kind"].value_counts().compute().to_dict() == frame["kind"].value_counts().to_dict()
    assert stars["lc.band"].unique().compute().tolist() == sorted(frame["lc.band"].unique())
    described = frame["plx"].astype("float64").describe()
    pd.testing.assert_series_equal(stars["plx"].describe().compute(), described)
    assert stars["plx"].quantile([0.25, 0.75]).compute().tolist() == pytest.approx(
        described[["25%", "75%"]].tolist()
    )
    assert np.mean(stars["plx"]).compute() == pytest.approx(described["mean"])
    assert len(stars["plx"]) == len(frame) and list(stars["id"]) == list(frame["id"])
    assert stars["lc"].compute().dtype == frame["lc"].dtype
    assert stars["plx"].map_partitions(lambda plx: plx * 2).compute().equals(frame["plx"] * 2)


def test_no_rows(stars):
    for none in (stars.query("mag > 99"), stars.pixel_search([])):
        assert len(none["mag"].compute()) == none["mag"].count().compute() == 0
        assert np.isnan(none["mag"].mean().compute())
        assert none["kind"].value_counts().compute().empty


def test_a_mask_fits_catalogs_that_come_from_its_own(stars, frame):
    faint, expected = stars["mag"] > 18, ids(stars.query("mag > 18 and plx > 2"))
    near = stars.query("plx > 2")
    for other in (near, near[["id"]], near.rename({"mag": "plx", "plx": "mag"}), near.assign(mag=0)):
        assert ids(other[faint]) == expected
        assert other[faint].columns == other.columns
    assert ids(near[stars.assign(m="mag + 1")["m"] > 19]) == expected
    for mask in (near["mag"] > 18, hats_core.from_dataframe(frame)["mag"] > 18):
        with pytest.raises(ArgumentError, match="pair up"):
            stars[mask]


def test_a_mask_reads_what_a_query_does(path, requests):
    def bytes_read(cut):
        catalog = hats_core.open_catalog(f"counting://{path}")
        requests.clear()
        chosen = cut(catalog)[["id"]]
        assert not requests
        return ids(chosen), sum(size for _, size in requests)

    assert bytes_read(lambda c: c[c["mag"] < 15]) == bytes_read(lambda c: c.query("mag < 15"))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda t: t["mga"], "Did you mean 'mag'"),
        (lambda t: t[t["mag"]], "no condition"),
        (lambda t: t[17 < t["mag"] < 19], "each in parentheses"),
        (lambda t: t[np.ones(1200, bool)], "own columns"),
        (lambda t: t[:5], "head"),
        (lambda t: t["mag"] + np.ones(1200), "single value"),
        (lambda t: t["mag"].cumsum(), "depend on the tiling"),
        (lambda t: t.assign(ra="ra + 1"), "where a row lies"),
        (lambda t: t.assign(x="lc.t"), "a field of it"),
        (lambda t: t.assign(x="log(kind)"), "takes numbers"),
        (lambda t: t.rename({"lc.t": "band"}), "same name"),
    ],
)
def test_mistakes_fail_at_once(stars, mistake, message):
    with pytest.raises((ArgumentError, AttributeError), match=message):
        mistake(stars)


def test_assign(stars, frame):
    found = stars.assign(
        far="1000 / plx", near=lambda t: t["far"] < 400, one=1, survey="'a'", mag=stars["mag"] + 1
    )
    expected = frame.assign(far=1000 / frame["plx"], near=lambda t: t["far"] < 400, one=1, survey="a")
    expected["mag"] += 1
    pd.testing.assert_frame_equal(found.compute(), expected, check_dtype=False)
    assert ids(found.query("far < 400 and mag < 19 and one == 1")) == ids(
        stars.query("1000 / plx < 400 and mag < 18")
    )
    pairs = stars[["id"]].crossmatch(found[["far"]], radius_arcsec=0.01).compute()
    assert pairs["far"].equals(expected["far"])


def test_fields_are_assigned_and_renamed(stars, frame):
    found = stars.assign(**{"lc.late": "lc.t + id"}).rename({"lc.t": "lc.time", "lc.band": "filter"})
    flat = frame[["id", "lc"]].explode("lc")
    assert found.compute()["lc.late"].tolist() == pytest.approx((flat["t"] + flat["id"]).dropna().tolist())
    cut = found.query("lc.time < 0.3")[["lc.filter"]].compute()
    assert cut["lc.filter"].tolist() == frame.query("lc.t < 0.3")["lc.band"].tolist()


def test_a_catalog_is_an_arrow_stream(stars):
    bright = stars.query("mag < 18")
    assert pa.table(bright).equals(table := bright.to_arrow())
    assert duckdb.sql("select count(*) from bright a join bright b using (id)").fetchall() == [(len(table),)]
