"""Every type that can be stored is a key of `id_search`, a join and an index, or is refused by name."""

import datetime as dt
import math
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import hats_core
from hats_core import ArgumentError
from tests.query.skies import ids, stored
from tests.support.catalogs import assert_sound

DECIMALS = [Decimal("-1.50"), Decimal("2.30"), Decimal("2.31")]
TEXTS, BYTES, TICKS = ["", "é", "z"], [b"\0a", b"\xffa", b"\xffb"], [1, 86_399, 86_398]
UUIDS = [uuid.UUID(int=number).bytes for number in (1, 2**127, 2**127 + 1)]
#: Three distinct values of each type. The second is the one that is sought.
KEYS = {
    pa.bool_(): [False, True, False],
    pa.int8(): [127, -128, 0],
    pa.uint64(): [1, 2**63 + 1, 2**63],
    pa.float16(): [-1.0, 0.1, math.nan],
    pa.float32(): [11.07, 11.06, math.nan],
    pa.float64(): [math.nan, -0.0, 5e-324],
    pa.decimal32(5, 2): DECIMALS,
    pa.decimal128(20, 2): DECIMALS,
    pa.decimal256(50, 2): DECIMALS,
    pa.large_string(): TEXTS,
    pa.string_view(): TEXTS,
    pa.dictionary(pa.int8(), pa.string()): TEXTS,
    pa.binary(): BYTES,
    pa.binary(2): BYTES,
    pa.uuid(): UUIDS,
    pa.date32(): [-1, 19_000, 19_001],
    pa.date64(): [dt.date(1969, 1, 1), dt.date(2020, 2, 29), dt.date(2020, 3, 1)],
    pa.time32("s"): TICKS,
    pa.time64("us"): TICKS,
    pa.time64("ns"): TICKS,
    pa.duration("s"): TICKS,
    pa.duration("ns"): TICKS,
    pa.timestamp("s"): TICKS,
    pa.timestamp("ns", "America/Santiago"): TICKS,
}
REFUSED = {
    pa.map_(pa.string(), pa.int8()): [[("a", 1)], [], []],
    pa.struct([("a", pa.int8())]): [{"a": 1}, {"a": 2}, {"a": 3}],
    pa.null(): [None] * 3,
}


def keyed(kind, values):
    """Twelve rows all over the sky, whose keys are the values and null in turn."""
    places = {"id": np.arange(12), "ra": np.arange(12) * 30.0 + 1, "dec": np.zeros(12)}
    return pa.table({**places, "key": pa.array([*values, None] * 3, kind)})


@pytest.mark.parametrize("kind", KEYS, ids=str)
def test_a_key_finds_its_rows(kind, tmp_path):
    table = keyed(kind, KEYS[kind])
    indexed = stored(table, tmp_path / "cat", 4, index_columns=["key"])
    assert_sound(tmp_path / "cat")
    scanned, held = hats_core.open_catalog(tmp_path / "cat/cat"), hats_core.from_dataframe(table)
    for catalog in (indexed, scanned, held):
        assert ids(catalog.id_search({"key": table["key"][1:2]})) == [1, 5, 9]
        assert ids(catalog.id_search({"key": table["key"][1]})) == [1, 5, 9]
        if pa.types.is_floating(kind):  # as it is printed, and 0.0 for -0.0
            assert ids(catalog.id_search({"key": [KEYS[kind][1] + 0, math.nan]})) == [1, 5, 9]
    assert indexed.id_search({"key": table["key"][1]}).npartitions <= 3
    next((tmp_path / "cat").rglob("index_parts.parquet")).unlink()  # as other writers leave an index
    assert ids(hats_core.open_catalog(tmp_path / "cat").id_search({"key": table["key"][1]})) == [1, 5, 9]


@pytest.mark.parametrize("kind", KEYS, ids=str)
def test_equal_keys_join(kind, tmp_path):
    table, values = keyed(kind, KEYS[kind]), [*KEYS[kind], math.nan] * 3
    right = stored(table, tmp_path / "cat", 4, index_columns=["key"])
    left = hats_core.from_dataframe(keyed(kind, [v + 0 if isinstance(v, float) else v for v in KEYS[kind]]))
    expected = [(a, b) for a in range(12) for b in range(12) if values[a] == values[b]]
    for near in ({}, {"radius_arcsec": 180 * 3600}):
        pairs = left.join(right, "key", "key", suffixes=("", "_right"), **near).to_arrow()
        assert sorted(zip(pairs["id"].to_pylist(), pairs["id_right"].to_pylist(), strict=True)) == expected


@pytest.mark.parametrize("kind", REFUSED, ids=str)
def test_what_is_no_key_is_refused_by_name(kind, tmp_path):
    table = keyed(kind, REFUSED[kind])
    catalog = hats_core.from_dataframe(table)
    for use in (
        lambda: catalog.id_search({"key": 1}),
        lambda: catalog.join(catalog, "key", "key", suffixes=("", "_right")),
        lambda: catalog.write_catalog(tmp_path / "cat", index_columns=["key"]),
    ):
        with pytest.raises(ArgumentError, match=r"'key' holds|compare key"):
            use()
