import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hats_core
from hats_core import ArgumentError, CatalogExistsError, DataError
from hats_core.query.plan.workspace import Workspace
from hats_core.sky.pixels import Tiles
from hats_core.write.output import LeafWriter
from tests.query.skies import ids, leaves, stored
from tests.support.catalogs import assert_margin_bounds, assert_sound, collected, snapshot
from tests.support.surveys import survey, with_light_curves


@pytest.mark.parametrize(
    "chain",
    [
        lambda left, right: left,
        lambda left, right: left.cone_search(45, 0, 100).query("mag < 15").rename({"ra": "alpha"}),
        lambda left, right: left.crossmatch(right, radius_arcsec=20, how="outer"),
        lambda left, right: left.crossmatch_nested(right, radius_arcsec=20, n_neighbors=2, how="left"),
        lambda left, right: left.map_partitions(lambda frame: frame[::-1].reset_index(drop=True)),
    ],
    ids=["copy", "search", "outer match", "nested match", "function"],
)
def test_what_is_written_is_sound_and_the_same(variants, tmp_path, chain):
    result = chain(variants(0, "keyless"), variants(1, "plain"))
    result.write_catalog(tmp_path / "out")
    assert_sound(tmp_path / "out")
    written = hats_core.open_catalog(tmp_path / "out")
    assert written.compute().equals(result.compute())
    assert written.margin.properties.margin_arcsec == 60


def test_the_margin_is_complete_in_empty_sky_too(tmp_path, cramped):
    table = survey(3000, halo=0)
    source = hats_core.from_dataframe(table, partition_rows=500, catalog_name="cat")
    part = source.box_search((190, 2), (-43, 89))
    part.write_catalog(tmp_path / "out", margin_threshold=7200)
    written = hats_core.open_catalog(tmp_path / "out")
    assert set(written.margin.pixels) - set(written.pixels)
    assert written.margin.properties.builder.startswith("hats-core")
    tiles = list(Tiles.of(written.pixels).with_empty_sky())
    assert_margin_bounds(part.to_arrow(), tmp_path / "out" / written.margin.name, tiles, 7200)


def test_memory_does_not_follow_the_tile(tmp_path, monkeypatch):
    table = survey(400_000, spots=[(45, 40, 2)], halo=0)
    source = stored(table, tmp_path / "cat", 10**6, row_group_kwargs={"num_rows": 100_000})
    monkeypatch.setattr(Workspace, "of", classmethod(lambda cls, executor: cls(200_000, 400_000, 400_000)))
    held, write = [], LeafWriter.write

    def watched(writer, pixel, tables, outputs):
        return write(writer, pixel, (held.append(pa.total_allocated_bytes()) or t for t in tables), outputs)

    monkeypatch.setattr(LeafWriter, "write", watched)
    before = pa.total_allocated_bytes()
    source.write_catalog(tmp_path / "out", margin_threshold=60, row_group_kwargs={"num_rows": 5000})
    assert source.npartitions == 1 and len(held) > 20
    assert max(held) - before < table.nbytes / 3
    assert len(hats_core.open_catalog(tmp_path / "out")) == len(table)


def test_options(tmp_path):
    about = {"obs_title": "Mine", "hats_frame": "galactic"}
    source = hats_core.from_dataframe(with_light_curves(survey(300)), partition_rows=100, **about)
    source.write_catalog(
        tmp_path / "out",
        catalog_name="two words",
        as_collection=False,
        addl_hats_properties={"obs_regime": "Optical"},
        npix_suffix="/",
        npix_parquet_name="rows.parquet",
        create_thumbnail=True,
        create_summary=True,
        skymap_alt_orders=[2],
        write_table_kwargs={"compression": "snappy"},
        row_group_kwargs={"subtile_order_delta": 1},
    )
    assert_sound(tmp_path / "out")
    names = {"data_thumbnail.parquet", "README.md", "skymap.2.fits", "per_partition_statistics.parquet"}
    assert names <= {file.name for file in (tmp_path / "out").iterdir()}
    footers = [pq.read_metadata(file) for file in (tmp_path / "out").rglob("Npix=*/rows.parquet")]
    assert footers[0].row_group(0).column(0).compression == "SNAPPY"
    assert max(footer.num_row_groups for footer in footers) == 4
    properties = hats_core.open_catalog(tmp_path / "out").properties
    assert (properties.name, properties.frame, properties["obs_regime"]) == (
        "two words",
        "galactic",
        "Optical",
    )
    assert "obs_title" not in properties
    source.write_catalog(tmp_path / "kept", inherit_provenance=True)
    assert hats_core.open_catalog(tmp_path / "kept").properties["obs_title"] == "Mine"


def test_a_catalog_can_replace_its_own_source(tmp_path):
    path = collected(survey(500), tmp_path / "cat", pixel_threshold=100)
    (path / "notes.txt").write_text("mine")
    part, before = hats_core.open_catalog(path).box_search((0, 90), (-90, 90)), snapshot(path)
    expected = ids(part)
    with pytest.raises(CatalogExistsError, match="overwrite"):
        part.write_catalog(path)
    with pytest.raises(ArgumentError, match="member of the collection"):
        part.write_catalog(path / "cat", overwrite=True)
    with pytest.raises(ZeroDivisionError):
        part.map_partitions(lambda frame: 1 / 0 if len(frame) > 5 else frame).write_catalog(
            path, overwrite=True
        )
    assert snapshot(path) == before
    part.write_catalog(path, overwrite=True)
    assert_sound(path)
    assert ids(hats_core.open_catalog(path)) == expected
    assert (path / "notes.txt").read_text() == "mine"
    assert len(leaves(path / "cat")) == hats_core.open_catalog(path).npartitions


def test_no_rows(variants, tmp_path):
    empty = variants(0, "wide margin").query("mag > 99")
    with pytest.raises(DataError, match="error_if_empty"):
        empty.write_catalog(tmp_path / "out")
    assert not (tmp_path / "out").exists()
    empty.write_catalog(tmp_path / "out", error_if_empty=False)
    assert_sound(tmp_path / "out")
    assert hats_core.open_catalog(tmp_path / "out").compute().shape == (0, 5)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        (["id"], {}, "position columns"),
        (["ra", "dec"], {"default_columns": ["mag"]}, "mag"),
        (["ra", "dec"], {"pixel_threshold": 0}, "pixel_threshold"),
        (["ra", "dec"], {"catalog_name": "../up"}, "cannot name a folder"),
        (
            ["ra", "dec"],
            {"as_collection": False, "margin_threshold": 5},
            "needs position columns and a collection",
        ),
        (["ra", "dec"], {"write_table_kwargs": {"compression": "rar"}}, "write_table_kwargs"),
        (["ra", "dec"], {"overwite": True}, "Did you mean overwrite"),
    ],
)
def test_bad_arguments_write_nothing(variants, tmp_path, columns, options, message):
    with pytest.raises(ArgumentError, match=message):
        variants(0, "plain")[columns].write_catalog(tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())
