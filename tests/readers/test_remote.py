"""Inputs on a web server and in a bucket."""

import gzip

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq
import pytest
from astropy.table import Table

from hats_core.errors import AccessError, DataError
from hats_core.storage import Location
from hats_import.catalog.file_readers import IndexedParquetReader, InputReader
from hats_import.readers import SplitReading
from tests.support.servers import s3_server, web_server

ROWS = 60_000
NAMES = ["a.csv", "b.csv.gz", "c.parquet", "d.fits", "e.fits.gz"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("served"), np.random.default_rng(0)
    columns = {"n": np.arange(ROWS), "ra": rng.uniform(0, 360, ROWS), "dec": rng.uniform(-90, 90, ROWS)}
    arrow_csv.write_csv(pa.table(columns), folder / "a.csv")
    pq.write_table(pa.table(columns), folder / "c.parquet", row_group_size=10_000)
    Table(columns).write(folder / "d.fits")
    for name, plain in ("b.csv.gz", "a.csv"), ("e.fits.gz", "d.fits"):
        (folder / name).write_bytes(gzip.compress((folder / plain).read_bytes(), 1))
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_a_file_on_the_web_is_fetched_about_once_in_few_ranges(load, folder, name):
    with web_server(folder) as site:
        result = load(f"{site.url}/{name}", workers=2)
    assert result.table.equals(load(folder / name).table)
    gets = [request for request in site.requests if request.method == "GET"]
    assert all("Range" in request.headers for request in gets) and len(gets) < 20
    assert site.sent < 1.5 * (folder / name).stat().st_size


@pytest.mark.parametrize("name", NAMES)
def test_a_refusal_while_reading_is_not_taken_for_damage(plan, folder, name):
    with web_server(folder) as site:
        split = plan(f"{site.url}/{name}").splits[0]
        site.fault = lambda request: 403
        with pytest.raises(AccessError, match=name):
            list(SplitReading(split))


def test_a_bucket_is_read_by_folder_by_list_and_by_a_user_s_reader(load, folder, write):
    class Own(InputReader):
        def read(self, input_file, read_columns=None):
            yield pq.read_table(pa.BufferReader(input_file.read_bytes()))

    with s3_server() as store:
        bucket = Location.of(store.new_bucket(), store.options)
        for name in NAMES:
            (bucket / "raw" / name).write_bytes((folder / name).read_bytes())
        with pytest.raises(DataError, match="same contents"):
            load(bucket / "raw")
        assert load(bucket / "raw" / "[b-d].*")["n"] == list(range(ROWS)) * 3
        listed = write(f"{bucket.url}/raw/c.parquet\n", "list.txt")
        assert len(load(listed, reader=IndexedParquetReader(upath_kwargs=store.options)).table) == ROWS
        assert len(load(listed, reader="indexed_parquet", storage_options=store.options).table) == ROWS
        assert len(load(bucket / "raw/c.parquet", reader=Own()).table) == ROWS
