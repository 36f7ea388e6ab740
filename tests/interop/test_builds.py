"""The reference reads the catalogs that we build, and we tile as it does."""

import numpy as np
import pyarrow.parquet as pq
import pytest

from hats_core.table import open_table
from hats_import import AssociationArguments, ConversionArguments, pipeline
from tests.support.catalogs import at, imported, in_sky_order, leaves
from tests.support.surveys import crowded_field, saved, survey, vectors, with_light_curves

pytestmark = pytest.mark.interop

SPOTS = [(0, 0, 2), (10, 90, 1), (200, -41.8, 0.2)]
TILINGS = [
    {"pixel_threshold": 300},
    {"pixel_threshold": 300, "drop_empty_siblings": False},
    {"pixel_threshold": 5000},
    {"pixel_threshold": 700, "lowest_healpix_order": 2, "highest_healpix_order": 9},
    {"constant_healpix_order": 2},
    {"pixel_threshold": 300, "existing_pixels": [(0, 4), (3, 0)]},
    {"byte_pixel_threshold": 10_000},
]


def test_tiles_and_sky_maps_equal_those_of_hats_import(reference, tmp_path):
    table = survey(3000, spots=SPOTS, halo=0.002).drop_columns(["mag", "kind"])
    ours = [imported(table, tmp_path / f"ours{n}", **tiling) for n, tiling in enumerate(TILINGS)]
    reference(
        """
        from hats_import import ImportArguments

        for number, tiling in enumerate(tilings):
            if "existing_pixels" in tiling:
                tiling["existing_pixels"] = [tuple(pair) for pair in tiling["existing_pixels"]]
            place = dict(output_path=folder, output_artifact_name=f"theirs{number}", progress_bar=False)
            rows = dict(input_path=inputs, file_reader="parquet", debug_stats_only=True)
            pipeline(ImportArguments(**rows, **place, **tiling))
        """,
        tilings=TILINGS,
        folder=tmp_path,
        inputs=saved(table, tmp_path / "in", files=1),
    )
    for number, path in enumerate(ours):
        mine, theirs = open_table(path), open_table(tmp_path / f"theirs{number}")
        assert list(mine.tiles) == list(theirs.tiles), TILINGS[number]
        my_map, their_map = mine.skymap.read(), theirs.skymap.read()
        assert my_map.order == their_map.order
        assert np.array_equal(my_map.cells, their_map.cells)
        assert np.array_equal(my_map.counts, their_map.counts)


def test_lsdb_validates_and_searches_every_layout(reference, tmp_path):
    table = with_light_curves(survey(3000))
    title = "A = B\\ C\n é: #1"
    layouts = {
        "plain": {"addl_hats_properties": {"obs_title": title}, "sort_columns": "id"},
        "source": {"catalog_type": "source", "byte_pixel_threshold": 30_000},
        "folders": {"npix_suffix": "/"},
        "keyless": {"add_healpix_29": False, "npix_suffix": ".pq"},
        "dense_map": {"constant_healpix_order": 1, "skymap_alt_orders": [0]},
        "extras": {"create_thumbnail": True, "create_per_partition_stats": True, "create_summary_md": True},
        "bare": {"create_metadata": False, "should_write_skymap": False},
    }
    paths = {
        name: imported(table, tmp_path / name, pixel_threshold=500, **options)
        for name, options in layouts.items()
    }
    found = reference(
        """
        import hats, lsdb
        from hats.io.skymap import read_skymap
        from hats.io.validation import is_valid_catalog

        result = {}
        for name, path in paths.items():
            catalog = lsdb.open_catalog(path, columns=["id", "ra", "dec", "lc.t"])
            near = catalog.cone_search(0, 0, 3 * 3600).compute()
            result[name] = {
                "valid": is_valid_catalog(path, strict=True),
                "ids": sorted(near["id"]),
                "visits": len(near["lc.t"]),
                "mapped": name == "bare" or int(read_skymap(hats.read_hats(path), 0).sum()),
            }
        result["title"] = hats.read_hats(paths["plain"]).catalog_info.obs_title
        extras = hats.read_hats(paths["extras"])
        result["largest_id"] = int(extras.aggregate_column_statistics().loc["id", "max_value"])
        result["rows_by_tile"] = extras.per_partition_statistics()["id: row_count"].tolist()
        """,
        paths=paths,
    )
    inside = table.filter(vectors(table["ra"], table["dec"])[:, 0] >= np.cos(np.radians(3)))
    expected = {
        "valid": True,
        "ids": sorted(inside["id"].to_pylist()),
        "visits": sum(len(row["t"]) for row in inside["lc"].to_pylist() if row),
    }
    for name in layouts:
        assert found[name] == expected | {"mapped": name == "bare" or 3000}, name
    assert (found["title"], found["largest_id"]) == (title, 2999)
    assert found["rows_by_tile"] == [len(rows) for rows in leaves(paths["extras"]).values()]


def test_lsdb_reads_a_leaf_that_is_large_enough_for_lz4(reference, tmp_path):
    table = in_sky_order(crowded_field(80_000))
    path = imported(table.drop_columns("_healpix_29"), tmp_path / "field")
    group = pq.read_metadata(path / "dataset/_metadata").row_group(0)
    assert {group.column(number).compression for number in range(group.num_columns)} == {"LZ4", "ZSTD"}
    found = reference(
        """
        import lsdb
        from hats.io.validation import is_valid_catalog

        rows = lsdb.open_catalog(path).compute()
        result = [is_valid_catalog(path, strict=True), rows["ra"].tolist(), rows["lc.t"].tolist()]
        """,
        path=path,
    )
    times = [time for row in table["lc"].to_pylist() if row for time in row["t"]]
    assert found == [True, table["ra"].to_pylist(), times]


def test_the_reference_reads_a_map_a_converted_tree_and_a_retiled_association(reference, shared, tmp_path):
    samples = shared / "samples/catalogs"
    tree, links = samples / "hipscat_small_sky_object", samples / "small_sky_object_source_association"
    paths = [
        imported(survey(400), tmp_path / "map", catalog_type="map"),
        pipeline(ConversionArguments(input_catalog_path=tree, **at(tmp_path / "converted"))).path,
        pipeline(AssociationArguments.reimport_from_hats(links, tmp_path, constant_healpix_order=2)).path,
    ]
    found = reference(
        """
        import lsdb
        from hats.io.validation import is_valid_catalog

        opened = [lsdb.read_hats(path) for path in paths]
        result = [
            [is_valid_catalog(path, strict=True), type(catalog).__name__, len(catalog.compute())]
            for path, catalog in zip(paths, opened)
        ]
        """,
        paths=paths,
    )
    assert found == [
        [True, "MapCatalog", 400],
        [True, "Catalog", 131],
        [True, "AssociationCatalog", open_table(links).properties.total_rows],
    ]
