"""Some of an input's columns, and inputs that have no positions."""

import pandas as pd
import pyarrow as pa
import pytest
from astropy.table import Table

from hats_core.errors import ArgumentError, ColumnError, DataError, HatsWarning
from hats_core.storage import Location
from hats_import.readers import InputSpec, load_input

ROWS = {"id": [7, 8], "ra": [10.5, 20.5], "dec": [-2.5, 2.5], "mag": [1.5, 2.5], "kind": ["a", "b"]}


def loaded(path, **options):
    return load_input(InputSpec(paths=(Location.of(path),), **options))


@pytest.fixture(params=["csv", "ecsv", "fits", "vot", "parquet"])
def survey(request, tmp_path):
    path = tmp_path / f"a.{request.param}"
    Table(ROWS).write(path, format="votable" if request.param == "vot" else None)
    return path


def test_columns_come_in_the_order_asked_for_after_the_positions(survey):
    found = loaded(survey, columns=("kind", "id"))
    assert found.rows.column_names == ["_healpix_29", "ra", "dec", "kind", "id"]
    assert found.rows["id"].to_pylist() == [7, 8]
    assert (found.ra_column, found.dec_column) == ("ra", "dec")


def test_dropped_columns_are_left_out(survey):
    assert loaded(survey, drop_columns=("mag", "id")).rows.column_names[1:] == ["ra", "dec", "kind"]


def test_rows_without_positions_have_no_key(survey):
    assert loaded(survey, has_positions=False).rows.to_pydict() == ROWS
    target = pa.schema({"id": pa.int16()})
    rows = loaded(survey, has_positions=False, columns=("id",), target_schema=target).rows
    assert rows.equals(pa.table({"id": [7, 8]}, target))


def test_a_wrong_selection_is_refused(write):
    path = write("id,ra,dec\n1,2.5,3.5\n")
    with pytest.raises(ColumnError, match="Did you mean 'id'"):
        loaded(path, drop_columns=("ID",))
    with pytest.raises(ArgumentError, match="ra holds the positions"):
        loaded(path, drop_columns=("ra",))


def test_a_dropped_column_need_not_have_one_type(parquet, tmp_path):
    parquet({"x": [1]}, "a.parquet"), parquet({"x": [[1]]}, "b.parquet")
    assert len(loaded(tmp_path, drop_columns=("x",)).rows) == 2


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("id\n4000000000000000001\n\n5\n", [4000000000000000001, 5]),
        ("id\r\nGaia DR3 12\r\nGaia DR3 13\r\n", ["Gaia DR3 12", "Gaia DR3 13"]),
        ("note,id\nbright,ZTF18a\nfaint,007\n", ["ZTF18a", "007"]),
        ("id\n", []),
    ],
)
def test_a_file_of_keys(write, text, keys):
    assert loaded(write(text), has_positions=False, columns=("id",)).rows.to_pydict() == {"id": keys}


def test_a_short_line_is_bad_without_positions_too(write):
    path = write("id,mag\n1,2.5\n2\n3,4.5\n")
    with pytest.raises(DataError, match="row 2"):
        loaded(path, has_positions=False)
    found = loaded(path, has_positions=False, bad_rows="skip")
    assert (found.rows["id"].to_pylist(), found.rejected["row"].to_pylist()) == ([1, 3], [2])


def test_an_unnamed_pandas_index_is_no_column(tmp_path):
    path, name = tmp_path / "a.parquet", "__index_level_0__"
    pd.DataFrame(ROWS, index=[9, 4]).to_parquet(path, index=True)
    assert loaded(path).rows.column_names[1:] == list(ROWS)
    assert loaded(path, columns=(name,)).rows[name].to_pylist() == [9, 4]
    stored = pa.table(ROWS | {name: [0, 1]}).schema
    assert loaded(path, target_schema=stored).rows[name].to_pylist() == [9, 4]
    pd.DataFrame(ROWS, index=["Vega", "Deneb"]).to_parquet(path)
    with pytest.warns(HatsWarning, match="unnamed pandas index"):
        assert name not in loaded(path).rows.column_names
