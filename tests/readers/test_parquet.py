"""Parquet files, and one schema over files that differ."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hats_core.errors import DataError
from hats_core.storage import Location

LONG_ID = 2**62 + 1
A = pa.array


@pytest.mark.parametrize(
    ("one", "other", "kind"),
    [
        (A([1], "int32"), A([2**40]), pa.int64()),
        (A([200], "uint8"), A([-1], "int8"), pa.int16()),
        (A([2**64 - 1], "uint64"), A([1]), pa.uint64()),
        (A([5], "uint64"), A([-1]), pa.int64()),
        (A([2**24 + 1], "int32"), A([0.5], "float32"), pa.float64()),
        (A(np.array([1.5], "f2")), A([0.1]), pa.float64()),
        (A([None]), A([0.5], "float32"), pa.float32()),
        (A([None], "string"), A([LONG_ID]), pa.int64()),
        (A(["a"]).dictionary_encode(), A(["b"], "large_string"), pa.large_string()),
        (A([[1]], pa.list_(pa.int8(), 1)), A([[0.5, 2], None]), pa.list_(pa.float64())),
        (A([decimal.Decimal("100.5")]), A([decimal.Decimal("0.25")]), pa.decimal128(5, 2)),
        (A([1], pa.timestamp("ms")), A([1], pa.timestamp("us")), pa.timestamp("us")),
    ],
)
def test_types_that_differ_by_file_are_widened(load, parquet, one, other, kind):
    result = load(parquet({"x": one}), parquet({"x": other}, "b.parquet"))
    assert result.table["x"].type == kind
    assert result["x"] == one.to_pylist() + other.to_pylist()


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (A([LONG_ID]), A([0.5])),
        (A([[LONG_ID]]), A([[0.5]])),
        (A([{"id": [LONG_ID]}]), A([{"id": [0.5]}])),
        (A([2**63], "uint64"), A([-1])),
        (A([1]), A(["a"])),
        (A([1], pa.timestamp("ms", "UTC")), A([1], pa.timestamp("ms"))),
        (A([datetime.datetime(1500, 1, 1)]), A([1], pa.timestamp("ns"))),
    ],
)
def test_types_with_no_exact_common_one_are_refused_from_samples(plan, parquet, one, other):
    with pytest.raises(DataError, match=r"'x' is .* in .*a.parquet and .* in .*b.parquet.*--type x="):
        plan(parquet({"x": one}), parquet({"x": other}, "b.parquet"))


def test_a_long_id_beyond_the_sample_is_never_rounded(load, plan, parquet):
    ids = np.append(np.arange(60_000), LONG_ID)
    paths = parquet({"x": ids}, row_group_size=5000), parquet({"x": [0.5]}, "b.parquet")
    assert plan(*paths).schema.field("x").type == pa.float64()
    with pytest.raises(DataError, match="no type holds the values of both"):
        load(*paths)
    assert load(*paths, type_map={"x": "string"})["x"][-2:] == [str(LONG_ID), "0.5"]


def test_a_nested_column_gains_the_fields_of_other_files(load, parquet):
    result = load(
        parquet({"lc": [{"t": [1, 2]}, None]}), parquet({"lc": [{"t": [0.5], "m": [3]}]}, "b.parquet")
    )
    assert result["lc"] == [{"t": [1, 2], "m": [None, None]}, None, {"t": [0.5], "m": [3]}]


def test_small_dictionaries_hold_more_values_than_their_indices_can(load, parquet, tmp_path):
    names = [f"field {n}" for n in range(300)]
    for n in range(3):
        words = pa.DictionaryArray.from_arrays(A(range(100), "int8"), names[100 * n : 100 * n + 100])
        parquet({"x": words, "nested": pa.ListArray.from_arrays(range(101), words)}, f"{n}.parquet")
    result = load(tmp_path)
    assert (result.type("x"), result["x"], result["nested"]) == ("string", names, [[name] for name in names])


def test_text_joins_parquet_text_as_it_was_typed(load, parquet, column):
    result = load(parquet({"n": [0], "x": ["007"]}), column("1.50", "NA", name="b.csv"))
    assert (result["x"], result.warnings) == (["007", "1.50", "NA"], "")


@pytest.mark.parametrize("index", [pd.Index([7, 3, 5], name="id"), pd.RangeIndex(10, 16, 2, name="id")])
def test_a_named_pandas_index_becomes_a_column(load, tmp_path, index):
    frame = pd.DataFrame({"ra": [1.0, 2, 3], "dec": [4.0, 5, 6]}, index=index)
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=1)
    result = load(tmp_path, chunk_bytes=32)
    assert (result["id"], result.table.schema.metadata) == (list(index), None)


def test_a_folder_written_by_spark(load, parquet, write, tmp_path):
    parquet({"n": [0]}, "t/band=g/field=007/part-0.snappy.parquet")
    parquet({"n": [1]}, "t/band=r%2Fi/field=12/part-0.parquet.gzip")
    parquet({"n": [2]}, "t/band=z/field=__HIVE_DEFAULT_PARTITION__/part-0")
    parquet({"n": [9]}, "t/_temporary/0/part-1.parquet")
    write("", "t/_SUCCESS")
    write("crc", "t/.part-0.crc")
    result = load(tmp_path / "t")
    assert (result["n"], result["band"], result["field"]) == (
        [0, 1, 2],
        ["g", "r/i", "z"],
        ["007", "12", None],
    )
    assert not result.warnings


def test_damage_is_named(load, parquet):
    path = parquet({"x": np.arange(5000) * 7919}, "cut.parquet", write_page_checksum=True, compression=None)
    data = path.read_bytes()
    for damaged in data[:-100], data[:9000] + b"\xff" + data[9001:]:
        path.write_bytes(damaged)
        with pytest.raises(DataError, match="cut.parquet is damaged"):
            load(path)


def test_a_schema_file_gives_types_meaning_and_names(load, write, tmp_path):
    fields = [
        ("ra", "float64"),
        ("dec", "float64"),
        pa.field("k", "int16", metadata={"unit": "s"}),
        ("code", "string"),
    ]
    pq.write_table(pa.schema(fields).empty_table(), tmp_path / "schema.parquet")
    write("ra,dec,k,code\n1,2,3,4\n")
    write("5,6,7,8\n", "headless.csv")
    result = load(tmp_path, schema_file=Location.of(tmp_path / "schema.parquet"))
    assert (result["k"], result["code"]) == ([3, 7], ["4", "8"])
    assert (result.type("k"), result.meaning("k")) == ("int16", {"unit": "s"})


TARGET = pa.schema({"_healpix_29": "int64", "n": "int16", "ra": "float64", "dec": "float64", "x": "float32"})


def test_rows_that_join_a_catalog_take_its_types(load, parquet, column):
    paths = parquet({"x": [0.5, None], "n": [1.0, 2.0]}), column("19.0421", "")
    result = load(*paths, target_schema=TARGET)
    assert result.table.schema == TARGET
    assert (result["n"], result["x"]) == ([1, 2, 0, 1], [0.5, None, np.float32("19.0421"), None])


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"n": [1, 40_000], "x": [1.0, 1.0]}, "row 2 .* column 'n' has the int64 40000"),
        ({"n": [1.5], "x": [1.0]}, "column 'n' has the double 1.5"),
        ({"n": [1], "x": [0.1]}, "which float cannot hold exactly"),
        ({"n": ["007"], "x": [1.0]}, "column 'n' has '007'"),
        ({"n": [1], "x": ["1.2345678912"]}, "column 'x' has '1.2345678912'"),
        ({"n": [1]}, "lacks columns of the catalog: x"),
        ({"n": [1], "x": [1.0], "y": [1]}, "columns that the catalog lacks: y"),
    ],
)
def test_rows_that_a_catalog_cannot_hold_exactly_are_refused(load, parquet, columns, cause):
    with pytest.raises(DataError, match=cause):
        load(parquet(columns), target_schema=TARGET)


def test_a_late_long_decimal_cannot_join_a_column_of_short_floats(load, column):
    with pytest.raises(DataError, match="row 20,001 .* '1.2345678912'"):
        load(column(*["1.25"] * 20_000, "1.2345678912"), target_schema=TARGET)
