"""`hc_structure` and `hc_collection`, against the files and against brute force."""

import hpgeom
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from mocpy import MOC

import hats_core
from hats_core import ArgumentError
from hats_import import AppendArguments, ExtensionArguments, pipeline
from tests.support.catalogs import at, collected, leaves
from tests.support.surveys import saved, survey

ROWS = survey(400, halo=0.02)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("structure")
    path = collected(ROWS, folder / "sky", margins=(3600, 60), indexes=("id", "kind"), pixel_threshold=60)
    hats_core.set_metadata(path, {"default_index": "id"})
    return path


@pytest.fixture(scope="module")
def catalog(path):
    return hats_core.open_catalog(path)


@pytest.fixture(scope="module")
def stored(path):
    return leaves(path / "sky")


def cells_of(pixels, order):
    return sorted(cell for o, p in pixels for cell in range(p << 2 * (order - o), p + 1 << 2 * (order - o)))


def test_the_list_of_partitions_is_that_of_the_files(catalog, stored):
    structure, highest = catalog.hc_structure, max(order for order, _ in stored)
    info, cells = structure.partition_info, cells_of(stored, highest)
    assert info.pixel_list == info.get_healpix_pixels() == structure.get_healpix_pixels() == list(stored)
    assert list(info.as_dataframe().itertuples(index=False, name=None)) == list(stored)
    assert info.get_highest_order() == structure.pixel_tree.get_max_depth() == highest
    assert structure.get_max_coverage_order() == max(highest, catalog.properties.skymap_order)
    assert info.calculate_fractional_coverage() == pytest.approx(len(cells) / (12 * 4**highest))
    assert info.to_moc().flatten().tolist() == cells
    assert info.to_depth29_ranges().tolist() == [
        [p << 2 * (29 - o), p + 1 << 2 * (29 - o)] for o, p in stored
    ]
    empty = structure.generate_negative_tree_pixels()
    assert sorted(cells + cells_of(empty, highest)) == list(range(12 * 4**highest))
    assert all(pixel in info for pixel in stored) and not any(map(info.contains, empty))


def test_files_and_partitions_are_those_of_the_query(catalog, stored, path):
    structure = catalog.hc_structure
    assert str(structure.catalog_base_dir) == str(path / "sky") and structure.has_healpix_column()
    assert [pq.ParquetFile(str(file)).read() for file in structure.get_pixel_paths()] == list(stored.values())
    pixel, rows = next(iter(stored.items()))
    assert structure.read_pixel_to_pandas(pixel, ["id"])["id"].tolist() == rows["id"].to_pylist()
    assert structure.read_pixel_to_pandas(pixel)["dec"].tolist() == rows["dec"].to_pylist()
    assert len(catalog.pixel_search([pixel]).hc_structure.get_pixel_paths()) == 1
    assert structure.per_pixel_statistics().equals(catalog.per_partition_statistics())
    assert structure.catalog_info.model_dump(exclude_none=True)["total_rows"] == len(ROWS)
    assert structure.unmodified and not catalog.query("id > 1").hc_structure.unmodified
    assert not catalog.assign(mag="mag + 1").hc_structure.unmodified
    with pytest.raises(ArgumentError, match="not stored"):
        catalog.crossmatch(catalog).hc_structure.get_pixel_paths()


def test_a_tile_that_is_a_folder_gives_each_of_its_files(tmp_path):
    path = collected(ROWS[:50], tmp_path / "sky", margins=(), indexes=(), npix_suffix="/")
    pipeline(AppendArguments(path, input_path=saved(ROWS[50:70], tmp_path / "night"), progress_bar=False))
    files = hats_core.open_catalog(path).hc_structure.get_pixel_paths()
    assert sorted(pa.concat_tables(pq.ParquetFile(str(f)).read() for f in files)["id"].to_pylist()) == sorted(
        ROWS["id"][:70].to_pylist()
    )


def test_a_filter_keeps_the_partitions_that_touch_its_region(catalog, stored):
    structure, corners = catalog.hc_structure, np.array([(198, -44), (204, -44), (201, -39)])
    cone = hpgeom.query_circle(2**9, 200, -41.8, 2)
    for found, cells in [
        (structure.filter_by_cone(200, -41.8, 7200), cone),
        (structure.filter_by_box((198, 203), (-43, -40)), hpgeom.query_box(2**9, 198, 203, -43, -40)),
        (structure.filter_by_polygon(corners), hpgeom.query_polygon(2**9, *corners.T)),
        (structure.filter_by_moc(MOC.from_healpix_cells(cone.astype(np.uint64), 9, 9)), cone),
        (structure.filter_from_pixel_list([(9, cell) for cell in cone.tolist()]), cone),
    ]:
        around = np.append(cells, hpgeom.neighbors(2**9, cells))
        least, most = ({(o, p) for o, p in stored if p in each >> 2 * (9 - o)} for each in (cells, around))
        assert least and least <= set(found.get_healpix_pixels()) <= most < set(stored)


def test_a_collection_names_its_members(catalog, path, tmp_path):
    members = catalog.hc_collection
    assert members.get_margin_thresholds() == {"sky_1deg": 3600, "sky_1arcmin": 60}
    assert (members.all_margins, members.default_margin) == (["sky_1deg", "sky_1arcmin"], "sky_1deg")
    assert (members.all_indexes, members.default_index_field) == ({"id": "sky_id", "kind": "sky_kind"}, "id")
    folders = members.main_catalog_dir, members.default_margin_catalog_dir, members.default_index_catalog_dir
    assert list(map(str, folders)) == [str(path / name) for name in ("sky", "sky_1deg", "sky_id")]
    assert str(members.get_index_dir_for_field("kind")) == str(path / "sky_kind")
    assert members.get_healpix_pixels() == catalog.pixels and members.collection_properties.name == "sky"
    assert members.all_extensions is None
    for ask in (members.get_index_dir_for_field, members.get_extension_path):
        with pytest.raises(hats_core.HatsError, match="mag"):
            ask("mag")
    split = {"extension_name": "more", "extension_columns": ["mag"], "primary_column": "id"}
    pipeline(ExtensionArguments(input_catalog_path=path, **at(tmp_path / "split"), **split))
    members = hats_core.open_catalog(tmp_path / "split").hc_collection
    assert list(members.all_extensions) == ["more"] and members.get_extension_path("more").is_file()
