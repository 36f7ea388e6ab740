"""A leaf that is large enough for LZ4 has two codecs, even within one nested column."""

import duckdb
import numpy as np
import pyarrow.compute as pc
import pytest

import hats_core
from hats_core.parquet.footer import Footer
from hats_core.parquet.reader import read_footer_bytes
from hats_core.storage import Location
from hats_import import AppendArguments
from tests.support.catalogs import assert_sound, imported, in_sky_order
from tests.support.changes import change
from tests.support.servers import web_server
from tests.support.surveys import crowded_field, vectors

ZSTD, LZ4_RAW = 6, 7  # as Parquet numbers them. pyarrow gives the deprecated LZ4, 5, the same name
ROWS = crowded_field(80_000)


def codecs(path):
    """Those of the leaf's first row group."""
    (leaf,) = path.glob("dataset/Norder=*/*/*.parquet")
    with Location.of(leaf).open_file() as file:
        return [chunk.metadata.codec for chunk in Footer(read_footer_bytes(file, 8)[:-8]).row_group(0).chunks]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return imported(ROWS, tmp_path_factory.mktemp("codecs") / "field")


def test_duckdb_reads_both_codecs(path):
    assert codecs(path)[-2:] == [LZ4_RAW, ZSTD]
    query = "select * from read_parquet(?, hive_partitioning = false) order by id"
    found = duckdb.sql(query, params=[f"{path}/dataset/Norder=*/*/*.parquet"]).to_arrow_table()
    assert found.drop_columns("_healpix_29").to_pylist() == ROWS.sort_by("id").to_pylist()


def test_single_pages_are_read_from_a_disk_and_from_a_server(path):
    ordered = in_sky_order(ROWS)
    inside = vectors(ordered["ra"], ordered["dec"]) @ vectors(45.0, 40.0) >= np.cos(np.radians(0.1))
    with web_server(path) as server:
        for catalog in map(hats_core.open_catalog, (path, server.url)):
            near = catalog.cone_search(45, 40, 360).to_arrow()
            assert near.to_pylist() == ordered.filter(inside).to_pylist() != []
            brightest = ROWS["id"].take(pc.sort_indices(ROWS["mag"])[:3])
            assert catalog.nsmallest(3, "mag")["id"].tolist() == brightest.to_pylist()


@pytest.mark.parametrize("options", [None, {"compression_level": 1}])
def test_a_change_chooses_anew_unless_it_is_given_a_level(tmp_path, options):
    path = imported(ROWS, tmp_path / "field", write_table_kwargs={"compression_level": 1})
    assert set(codecs(path)) == {ZSTD}
    more = crowded_field(100, seed=1, first_id=len(ROWS))
    change(AppendArguments, path, more, write_table_kwargs=options)
    assert (LZ4_RAW in codecs(path)) == (options is None)
    assert len(hats_core.open_catalog(path).compute()) == len(ROWS) + len(more)
    assert_sound(path)
