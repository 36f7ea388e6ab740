from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import hats_core
from hats_core import ArgumentError
from hats_core.query.join import full_join
from hats_core.query.join.key_places import KeyPlaceStore
from tests.query.skies import (
    arcsec_between,
    assert_pairs,
    associate,
    brute_match,
    in_sky_order,
    stored,
    vectors_of,
)
from tests.support.catalogs import assert_sound, collected

SUFFIXES = {"suffixes": ("_l", "_r")}


@pytest.fixture(scope="module")
def sources(tables, tmp_path_factory):
    """Rows that each name an object: mostly the nearest one, else one anywhere, or none."""
    objects, table = tables
    rng, count = np.random.default_rng(0), len(table)
    nearest = (vectors_of(table) @ vectors_of(objects).T).argmax(1)
    owners = np.where(rng.random(count) < 0.8, nearest, rng.integers(len(objects), size=count))
    table = table.append_column("owner", pa.array(objects["id"].to_numpy()[owners], mask=owners % 9 == 0))
    path = tmp_path_factory.mktemp("sources") / "sources"
    collected(table, path, margins=(5,), indexes=("owner",), pixel_threshold=300)
    return table, path, arcsec_between(vectors_of(table), vectors_of(objects)[owners])


def brute_join(objects, sources, how="inner"):
    known = set(objects["id"].to_pylist())
    pairs = [(row["owner"], row["id"]) for row in sources.to_pylist() if row["owner"] in known]
    if how == "left":
        pairs += [(each, None) for each in known - {owner for owner, _ in pairs}]
    return Counter(pairs)


def pairs_of(join):
    table = in_sky_order(join)
    return Counter(zip(table["id_l"].to_pylist(), table["id_r"].to_pylist(), strict=True))


@pytest.mark.parametrize("how", ["inner", "left"])
@pytest.mark.parametrize("member", ["", "sources"], ids=["with an index", "without"])
def test_partners_are_found_wherever_they_lie(tables, variants, sources, how, member):
    right = hats_core.open_catalog(sources[1] / member)
    join = variants(0, "unsorted").join(right, "id", "owner", how=how, **SUFFIXES)
    assert pairs_of(join) == brute_join(tables[0], sources[0], how)


def test_many_keys_in_little_memory(tables, variants, sources, cramped, monkeypatch):
    monkeypatch.setattr(full_join, "_MOST_LOOKUPS", 0)
    spills, spill = [], KeyPlaceStore.spill
    monkeypatch.setattr(
        KeyPlaceStore, "spill", lambda store: (spills.append(store._held_bytes), spill(store))
    )
    left = variants(0, "plain").box_search((350, 50), (-30, 30))
    join = left.join(hats_core.open_catalog(sources[1]), "id", "owner", **SUFFIXES)
    assert pairs_of(join) == brute_join(left.to_arrow(), sources[0])
    assert spills and max(spills) < 16 * len(left.to_arrow())  # the driver never held all of the left keys


def test_a_join_as_the_right_side_of_a_match(tables, variants, sources):
    join = hats_core.open_catalog(sources[1]).join(variants(0, "plain"), "owner", "id", suffixes=("", "_o"))
    match = variants(0, "plain")[["id"]].crossmatch(join[["id"]], radius_arcsec=20, **SUFFIXES)
    assert_pairs(match, brute_match(tables[0], sources[0].filter(sources[0]["owner"].is_valid()), 20))


@pytest.mark.parametrize("how", ["inner", "left"])
def test_nested_joins(tables, variants, sources, how):
    join = variants(0, "plain").join_nested(hats_core.open_catalog(sources[1]), "id", "owner", how=how)
    assert [field.name for field in join.schema.field("sources").type] == ["id", "ra", "dec", "mag", "kind"]
    rows = in_sky_order(join).to_pylist()
    pairs = Counter((row["id"], each) for row in rows for each in (row["sources"] or {"id": [None]})["id"])
    assert pairs == brute_join(tables[0], sources[0], how)


@pytest.mark.parametrize(
    ("left", "right"),
    [(pa.int32(), pa.uint64()), (pa.string(), pa.large_string()), (pa.int8(), pa.float32())],
)
def test_keys_of_differing_types(left, right):
    def catalog(keys, kind, ra):
        keys = pa.array(keys).cast(kind)
        return hats_core.from_dataframe(pa.table({"id": range(3), "k": keys, "ra": ra, "dec": [0.0] * 3}))

    a, b = catalog([1, None, 2], left, [1.0, 2, 3]), catalog([2, 2, None], right, [100.0, 200, 300])
    assert pairs_of(a.join(b, "k", "k", **SUFFIXES)) == Counter([(2, 0), (2, 1)])


@pytest.mark.parametrize("how", ["inner", "left"])
def test_an_association_gives_the_match_again(tables, variants, tmp_path, how):
    left, right = (stored(table, tmp_path / name) for table, name in zip(tables, "lr", strict=True))
    associate(left.crossmatch(right, radius_arcsec=20, n_neighbors=2), tmp_path / "links", "l", "r")
    assert_sound(tmp_path / "links")
    links, expected = hats_core.open_catalog(tmp_path / "links"), brute_match(*tables, 20, 2, how=how)
    assert 19 < links.properties.max_separation_arcsec <= 20
    for a, b in ((left, right), (variants(0, "coarse"), variants(1, "unsorted"))):
        assert_pairs(a.join(b, through=links, how=how, **SUFFIXES), expected)
    nested = left.join_nested(right, through=links, how=how).compute()
    assert len(nested["r._dist_arcsec"]) == sum(partner is not None for _, partner in expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"left_on": "id"}, "both left_on and right_on"),
        ({"left_on": "id", "right_on": "idd"}, "Did you mean 'id'"),
        ({"left_on": "id", "right_on": "kind"}, "cannot be joined"),
        ({"left_on": "id", "right_on": "id", "how": "outer"}, "'left'"),
    ],
)
def test_bad_joins_fail_at_once(variants, options, message):
    with pytest.raises(ArgumentError, match=message):
        variants(0, "plain").join(variants(1, "plain"), **options)


def test_only_an_association_links(variants):
    with pytest.raises(ArgumentError, match="must be an association"):
        variants(0, "plain").join(variants(1, "plain"), through=variants(1, "plain"))
