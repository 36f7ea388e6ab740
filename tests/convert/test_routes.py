"""A table gives the same columns whether a reader yields it to an import or a query takes it."""

import subprocess
import sys
from datetime import datetime

import astropy.units as u
import numpy as np
import pandas as pd
import pytest
from astropy.coordinates import SkyCoord
from astropy.table import MaskedColumn, QTable, Table
from astropy.time import Time, TimeDelta

import hats_core
from hats_core import ArgumentError, DataError
from hats_import import ImportArguments, pipeline
from hats_import.catalog.file_readers import InputReader


def imported(table, folder):
    class Reader(InputReader):
        def read(self, input_file, read_columns=None):
            yield table

    (folder / "rows").write_text("rows")
    pipeline(
        ImportArguments(
            input_file_list=[folder / "rows"],
            file_reader=Reader(),
            output_path=folder,
            output_artifact_name="made",
            progress_bar=False,
        )
    )
    return hats_core.open_catalog(folder / "made")


def test_an_astropy_table_gives_the_same_columns_on_both_routes(tmp_path):
    seen = Time(["2020-01-01T00:00:37", "2021-01-01"], scale="tai")
    seen[1] = np.ma.masked
    seen.info.description = "When it was seen"
    ragged = np.array([np.ones(2, "f4"), np.ones(0, "f4")], object)
    table = QTable(
        {
            "at": SkyCoord([10, 10], [5, 5], unit="deg"),
            "seen": seen,
            "exposure": TimeDelta([30, 60], format="sec"),
            "flux": [1.5, 2.5] * u.mJy,
            "flags": MaskedColumn([1, 2], mask=[False, True], dtype=">i2", meta={"ucd": "meta.code"}),
            "times": ragged,
        }
    )
    queried = hats_core.from_astropy(table).to_arrow()
    stored = imported(table, tmp_path).to_arrow().select(queried.column_names)
    assert stored.to_pylist() == queried.to_pylist()
    assert [field.metadata for field in stored.schema] == [field.metadata for field in queried.schema]
    assert stored["seen"].to_pylist() == [datetime(2020, 1, 1), None]
    assert stored["exposure"].to_pylist() == pytest.approx([30, 60])
    assert stored.field("seen").metadata == {b"description": b"When it was seen"}


@pytest.mark.parametrize(
    ("make", "take"), [(Table, hats_core.from_astropy), (pd.DataFrame, hats_core.from_dataframe)]
)
def test_a_complex_column_is_refused_by_name(tmp_path, make, take):
    table = make({"ra": [1.0], "dec": [2.0], "visibility": [1 + 2j]})
    with pytest.raises(ArgumentError, match="'visibility'.*complex"):
        take(table)
    with pytest.raises(DataError, match="'visibility'.*complex"):
        imported(table, tmp_path)


@pytest.mark.parametrize(
    "time", [Time([2_000_000.0], format="jd", scale="tt"), Time(["2020-01-01"], scale="local")]
)
def test_a_time_that_is_no_timestamp_is_refused_by_name(time):
    with pytest.raises(ArgumentError, match="'seen' cannot be stored"):
        hats_core.from_astropy(Table({"ra": [1.0], "dec": [2.0], "seen": time}))


def test_the_documented_modules_load_when_first_named():
    code = (
        "import sys, hats_core; assert 'hats_core.plot' not in sys.modules; "
        "hats_core.plot.plot_points, hats_core.execution.open_executor"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
