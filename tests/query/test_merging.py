"""`concat`, `merge_asof`, `merge_map` and `nest_lists`."""

import hpgeom
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import hats_core
from hats_core import ArgumentError
from tests.query.skies import KEY, assert_pairs, brute_match, ids, in_sky_order, sky
from tests.support.catalogs import assert_sound
from tests.support.surveys import with_light_curves


def held(table, name="a", rows=150, **options):
    return hats_core.from_dataframe(table, catalog_name=name, partition_rows=rows, **options)


def test_concat_keeps_every_row_once(tables, variants, tmp_path, cramped):
    second = with_light_curves(tables[1].set_column(0, "id", [np.arange(len(tables[1]))])).drop_columns(
        "kind"
    )
    both = variants(0, "wide margin").concat(held(second, rows=500, margin_threshold=30))
    rows = {row["id"]: row for row in in_sky_order(both).drop_columns(KEY).to_pylist()}
    expected = [{"kind": None, "lc": None, **row} for row in tables[0].to_pylist() + second.to_pylist()]
    assert rows == {row["id"]: row for row in expected} and len(both) == len(expected)
    everything = pa.concat_tables([table.select(["id", "ra", "dec"]) for table in (tables[0], second)])
    match = held(sky(3)).crossmatch(both, radius_arcsec=20, suffixes=("_l", "_r"), require_right_margin=True)
    assert_pairs(match, brute_match(sky(3), everything, 20))
    both.write_catalog(tmp_path / "both")
    assert_sound(tmp_path / "both")
    assert ids_of_margin(both) == ids_of_margin(hats_core.open_catalog(tmp_path / "both")) != []


def ids_of_margin(catalog):
    return sorted(catalog.margin.to_arrow()["id"].to_pylist())


def test_concat_of_queries(variants):
    catalog, bare = variants(0, "wide margin"), variants(0, "plain")
    both = catalog.query("mag < 12").concat(bare.query("mag >= 12").drop("kind"), join="inner")
    assert ids(both) == ids(catalog.query("mag > 0")) and "kind" not in both.columns
    assert ids(catalog.cone_search(100, -60, 1).concat(bare)) == ids(bare)
    assert both.margin is None and catalog.concat(bare, ignore_empty_margins=True).margin
    with pytest.raises(ArgumentError, match="not known"):
        len(both)
    with pytest.raises(ArgumentError, match="position columns"):
        catalog.concat(bare.rename({"ra": "alpha"}))
    with pytest.raises(ArgumentError, match="'mag' holds float in one"):
        catalog.concat(bare.rename({"mag": "m", "kind": "mag"}))


@pytest.fixture(scope="module")
def dust():
    cells = np.arange(12 * 4**3)
    ra, dec = hpgeom.pixel_to_angle(2**3, cells)
    return held(pa.table({"ra": ra, "dec": dec, "cell": cells}), "dust", rows=16, catalog_type="map")


@pytest.mark.parametrize("direction", ["backward", "forward", "nearest"])
def test_merge_asof_equals_that_of_pandas(tables, dust, direction):
    catalog = held(with_light_curves(tables[0]), rows=400)
    found = catalog.merge_asof(dust, direction).compute()
    assert found["id"].tolist() == catalog.compute()["id"].tolist() and found.nested_columns == ["lc"]
    keys = pd.DataFrame({"key": found.index.to_numpy(np.int64)})
    cells = dust.compute().reset_index().astype({KEY: np.int64}).rename(columns={KEY: "key"})
    tiled = (each.assign(tile=each["key"].to_numpy() >> 56) for each in (keys, cells))
    expected = pd.merge_asof(*tiled, on="key", by="tile", direction=direction)
    assert found["cell"].fillna(-1).tolist() == expected["cell"].fillna(-1).tolist()
    assert len(catalog.query("mag < 0").merge_asof(dust, direction).compute()) == 0


def test_merge_map_pairs_the_partitions(tables, dust):
    def look_up(frame, cells, pixel, map_pixel, offset):
        assert len(cells) in (0, 16) and (not len(frame) or map_pixel.order == 1)
        by_cell = dict(zip(cells.index.to_numpy(np.int64) >> 52, cells["cell"], strict=True))
        return frame.assign(cell=[by_cell[key >> 52] + offset for key in frame.index])

    catalog = held(with_light_curves(tables[0]), rows=100).query("mag < 12")
    found = catalog.merge_map(dust, look_up, 1000).compute()
    assert found["id"].tolist() == catalog.compute()["id"].tolist()
    assert found["cell"].tolist() == (1000 + (found.index.to_numpy(np.int64) >> 52)).tolist()


def test_nest_lists(tables, tmp_path):
    table = with_light_curves(tables[0])
    flat = held(table.flatten().rename_columns({"lc.t": "t", "lc.band": "band"}))
    expected = held(table).compute()
    for options in ({}, {"list_columns": ["t", "band"]}, {"base_columns": table.column_names[:-1]}):
        nested = flat.nest_lists(name="lc", **options)
        assert nested.columns == table.column_names
        assert nested.compute()["lc"].explode().equals(expected["lc"].explode())
    assert nested.query("lc.band == 'g'")[["lc.t"]].compute()["lc.t"].tolist() == (
        expected.query("lc.band == 'g'")["lc.t"].tolist()
    )
    assert nested.query("mag < 0").compute().nested_columns == ["lc"]
    nested.write_catalog(tmp_path / "out")
    assert_sound(tmp_path / "out")
    with pytest.raises(ArgumentError, match="'mag' does not hold"):
        flat.nest_lists(list_columns=["mag", "t"])
    with pytest.raises(ArgumentError, match="equally long"):
        held(pa.table({"ra": [1], "dec": [1], "a": [[1]], "b": [[1, 2]]})).nest_lists().compute()
