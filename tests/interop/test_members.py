"""LSDB uses our margins, indexes and extensions, and we build on the reference's catalogs."""

import shutil

import numpy as np
import pyarrow as pa
import pytest

import hats_core
from hats_core.sky.pixels import Tiles
from hats_import import AppendArguments, CollectionArguments, ExtensionArguments, pipeline
from tests.support.catalogs import (
    all_rows,
    assert_margin_bounds,
    assert_sound,
    at,
    collected,
    imported,
    in_sky_order,
    leaves,
)
from tests.support.surveys import saved, survey, vectors, with_light_curves

pytestmark = pytest.mark.interop

ARCSEC, IDS = 900, [0, 17, 1499, 5003]
STARS, NIGHT = survey(1500), survey(400, 1, spots=[(1, 1, 1), (100, 20, 1)], halo=0.01, first_id=5000)
PROBE = survey(600, 2, spots=[(0, 0, 2), (10, 90, 1), (100, 20, 1)])

USE = """
import lsdb
from hats.io.validation import is_valid_collection

result = []
for path in paths:
    catalog = lsdb.open_catalog(path)
    options = dict(radius_arcsec=arcsec, n_neighbors=60, require_right_margin=True)
    pairs = lsdb.open_catalog(probe).crossmatch(
        catalog, suffixes=("_left", "_right"), suffix_method="all_columns", **options
    ).compute()
    result.append({
        "valid": is_valid_collection(path, strict=True),
        "pairs": sorted(zip(pairs["id_left"], pairs["id_right"])),
        "ids": sorted(catalog.id_search(values={"id": ids}).compute()["id"]),
    })
"""


def brute_force(table):
    left, right = (vectors(each["ra"], each["dec"]) for each in (PROBE, table))
    near = np.nonzero(left @ right.T >= np.cos(np.radians(ARCSEC / 3600)))
    pairs = zip(
        PROBE["id"].to_numpy()[near[0]].tolist(), table["id"].to_numpy()[near[1]].tolist(), strict=True
    )
    ids = sorted(set(IDS) & set(table["id"].to_pylist()))
    return {"valid": True, "pairs": sorted(map(list, pairs)), "ids": ids}


def grown(path, inputs):
    copy = shutil.copytree(path, path.parent / "grown" / path.name)
    pipeline(AppendArguments(copy, input_path=inputs, progress_bar=False))
    return copy


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    return imported(PROBE, tmp_path_factory.mktemp("probe") / "probe", pixel_threshold=200)


@pytest.fixture(scope="module")
def theirs(reference, tmp_path_factory):
    folder = tmp_path_factory.mktemp("theirs")
    reference(
        """
        from hats_import import CollectionArguments

        arguments = CollectionArguments(output_path=folder, output_artifact_name="sky", progress_bar=False)
        tiling = dict(pixel_threshold=250, highest_healpix_order=6)
        arguments.catalog(input_path=inputs, file_reader="parquet", **tiling)
        arguments.add_margin(margin_threshold=arcsec, is_default=True).add_index(indexing_column="id")
        pipeline(arguments)
        """,
        folder=folder,
        inputs=saved(STARS, folder / "in", files=1),
        arcsec=ARCSEC,
    )
    return folder / "sky"


def test_lsdb_matches_through_our_margin_and_finds_ids_through_our_index(reference, probe, tmp_path):
    ours = collected(STARS, tmp_path / "sky", margins=[ARCSEC], pixel_threshold=250)
    paths = [ours, grown(ours, saved(NIGHT, tmp_path / "night"))]
    found = reference(USE, paths=paths, probe=probe, arcsec=ARCSEC, ids=IDS)
    assert found == [brute_force(STARS), brute_force(pa.concat_tables([STARS, NIGHT]))]


def test_we_add_members_and_rows_to_the_references_collection(reference, theirs, probe, tmp_path):
    around = CollectionArguments(**at(tmp_path / "around")).catalog(catalog_path=theirs / "sky")
    around.add_margin(is_default=True, margin_threshold=ARCSEC).add_index(indexing_column="id")
    paths = [pipeline(around).path, grown(theirs, saved(NIGHT, tmp_path / "night"))]
    tiles = list(Tiles.of(leaves(theirs / "sky")).with_empty_sky())
    assert_margin_bounds(STARS, paths[0] / "sky_15arcmin", tiles, ARCSEC)
    both = pa.concat_tables([STARS, NIGHT])
    assert all_rows(paths[1] / "sky").to_pylist() == in_sky_order(both).to_pylist()
    assert_sound(paths[1])
    found = reference(USE, paths=paths, probe=probe, arcsec=ARCSEC, ids=IDS)
    assert found == [brute_force(STARS), brute_force(both)]


def test_the_reference_reads_text_and_nested_indexes_an_empty_margin_and_an_extension(reference, tmp_path):
    table = with_light_curves(survey(300, spots=[(45, 20, 0.1)], halo=0))
    whole = collected(table, tmp_path / "sky", margins=[0.001], indexes=["id", "kind", "lc.band"])
    names = {"primary_column": "id", "extension_name": "phot", "extension_columns": ["mag"]}
    split = pipeline(ExtensionArguments(input_catalog_path=whole, **names, **at(tmp_path / "split"))).path
    found = reference(
        """
        import hats, lsdb
        from hats.io.validation import is_valid_collection

        catalog = lsdb.open_catalog(whole)
        result = {
            "valid": [is_valid_collection(path, strict=True) for path in (whole, split, f"{split}/phot")],
            "margin": len(catalog.margin.compute()),
            "stars": len(catalog.id_search(values={"kind": "étoile"}).compute()),
            "tiles": len(hats.read_hats(f"{whole}/sky_lc.band").loc_partitions(["g"])),
            "extension": type(hats.read_hats(f"{split}/phot.properties")).__name__,
            "columns": [list(lsdb.open_catalog(path).compute().columns) for path in (split, f"{split}/phot")],
        }
        """,
        whole=whole,
        split=split,
    )
    assert found == {
        "valid": [True] * 3,
        "margin": 0,
        "stars": table["kind"].to_pylist().count("étoile"),
        "tiles": len(leaves(whole / "sky")),
        "extension": "CatalogExtension",
        "columns": [["id", "ra", "dec", "kind", "lc"], ["id", "ra", "dec", "mag"]],
    }


DESCRIBE = """
catalog = lsdb.open_catalog(path)
structure, members = catalog.hc_structure, catalog.hc_collection
info, tree = structure.partition_info, structure.pixel_tree

def listed(pixels):
    return sorted([int(each.order), int(each.pixel)] for each in pixels)

first = structure.get_healpix_pixels()[0]
result = {
    "pixels": listed(info.pixel_list),
    "empty": listed(structure.generate_negative_tree_pixels()),
    "orders": [int(info.get_highest_order()), int(tree.get_max_depth())],
    "coverage": int(structure.get_max_coverage_order()),
    "frame": info.as_dataframe().to_dict("list"),
    "share": round(float(info.calculate_fractional_coverage()), 12),
    "moc": tree.to_moc().to_string(),
    "ranges": tree.to_depth29_ranges().tolist(),
    "paths": sorted(map(str, structure.get_pixel_paths())),
    "rows": structure.read_pixel_to_pandas(first, columns=["id"])["id"].tolist(),
    "columns": sorted(structure.read_pixel_to_pandas(first).columns),
    "cone": listed(structure.filter_by_cone(200, -41.8, 3600).get_healpix_pixels()),
    "list": listed(structure.filter_from_pixel_list([first]).get_healpix_pixels()),
    "keys": bool(structure.has_healpix_column()),
    "margins": members.get_margin_thresholds(),
    "names": [members.all_margins, members.default_margin, members.all_indexes, members.default_index_field],
    "folders": [
        str(each)
        for each in (
            structure.catalog_base_dir,
            members.main_catalog_dir,
            members.default_margin_catalog_dir,
            members.default_index_catalog_dir,
            members.get_index_dir_for_field("id"),
        )
    ],
}
"""


def test_the_structure_of_a_collection_is_as_the_reference_gives_it(reference, tmp_path):
    path = collected(STARS, tmp_path / "sky", margins=(ARCSEC, 60), pixel_threshold=200)
    hats_core.set_metadata(path, {"default_index": "id"})
    ours = {"lsdb": hats_core, "path": path}
    exec(DESCRIBE, ours)
    assert ours["result"] == reference(f"import lsdb\n{DESCRIBE}", path=path)


BUILD = """
import lsdb
from hats_import import CollectionArguments

arguments = CollectionArguments(output_path=folder, output_artifact_name="theirs", progress_bar=False)
arguments.catalog(input_path=raw, file_reader="parquet", highest_healpix_order=2)
pipeline(arguments.add_margin(margin_threshold=60, is_default=True).add_index(indexing_column="id"))
lsdb.open_catalog(f"{folder}/theirs").write_catalog(f"{folder}/written", catalog_name="written")
"""
REPLACE = """
import lsdb

for name, path in paths.items():
    rows = lsdb.open_catalog(f"{path}/{name}").compute().reset_index(drop=True)
    renumbered = lsdb.from_dataframe(rows.assign(id=rows["id"] + 1000), margin_threshold=None)
    renumbered.write_catalog(f"{path}/{name}", catalog_name=name, overwrite=True, as_collection=False)
"""


def test_members_are_used_until_the_reference_replaces_the_main_table(reference, tmp_path):
    rows = survey(200, spots=[(40, 20, 2)], halo=0)
    reference(BUILD, folder=tmp_path, raw=saved(rows, tmp_path / "raw"))
    paths = {"ours": collected(rows, tmp_path / "ours", margins=(60,)), "theirs": tmp_path / "theirs"}
    for path in (*paths.values(), tmp_path / "written"):
        catalog = hats_core.open_catalog(path)
        assert len(catalog.crossmatch(catalog).compute()) == 200
        assert len(catalog.id_search({"id": 7}).compute()) == 1
    reference(REPLACE, paths=paths)
    for path in paths.values():
        with pytest.warns(hats_core.HatsWarning, match="index .* is not used"):
            assert len(hats_core.open_catalog(path).id_search({"id": 1007}).compute()) == 1
