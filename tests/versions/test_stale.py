"""Old or foreign files among a catalog's own give the right rows or an error, and never a mix."""

import os
import shutil
import time

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import hats_core
from hats_core.errors import CatalogError, HatsWarning
from hats_import import (
    AppendArguments,
    CollectionArguments,
    CompactArguments,
    DeleteArguments,
    IndexArguments,
    MarginCacheArguments,
    pipeline,
)
from tests.query.skies import arcsec_between, vectors_of
from tests.support.catalogs import at, imported
from tests.support.living import ids_of
from tests.support.rounds import counted_rounds
from tests.support.surveys import saved, survey

ROWS = survey(400, spots=((40, 20, 3),), halo=0)
ODD = list(range(1, 400, 2))
CACHES = {
    "heeds no-cache": lambda request: "Cache-Control" not in request.headers,
    "heeds a new query": lambda request: "?" not in request.path,
    "heeds nothing": lambda request: True,
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """`old/sky`, with a margin and an index beside it; and `new/sky`, which has lost its even ids."""
    folder = tmp_path_factory.mktemp("stale")
    path = imported(ROWS, folder / "old/sky", pixel_threshold=100, create_per_partition_stats=True)
    pipeline(MarginCacheArguments(input_catalog_path=path, margin_threshold=3600, **at(path.parent / "rim")))
    pipeline(IndexArguments(input_catalog_path=path, indexing_column="id", **at(path.parent / "ids")))
    shutil.copytree(path, folder / "new/sky")
    pipeline(DeleteArguments(folder / "new/sky", where="id % 2 == 0", progress_bar=False))
    return folder


def append(path, first_id):
    night = saved(survey(5, 1, spots=((40, 20, 3),), halo=0, first_id=first_id), path.parent / f"{first_id}")
    pipeline(AppendArguments(path, input_path=night, progress_bar=False))


def rewrite(leaves):
    """As another program, which makes every star bright and touches no other file."""
    for leaf in leaves:
        table = pq.ParquetFile(leaf).read()
        number = table.column_names.index("mag")
        pq.write_table(table.set_column(number, "mag", pa.array([1] * len(table), pa.float32())), leaf)


@pytest.mark.parametrize("held", ["leaves", "all but the head", "the head"])
@pytest.mark.parametrize("manner", CACHES)
def test_a_cache_in_front_of_the_server_never_mixes_versions(built, web, manner, held):
    def holds(path):
        is_head = "current.json" in path
        return {"leaves": "Npix=" in path, "all but the head": not is_head, "the head": is_head}[held]

    web.folder = built / "new"
    web.cached = lambda request: holds(request.path) and CACHES[manner](request) and built / "old"
    catalog = hats_core.open_catalog(f"{web.url}/sky")
    if manner != "heeds nothing":
        assert (len(catalog), ids_of(catalog)) == (200, ODD)
    elif held == "the head":
        assert (catalog.version, len(catalog), ids_of(catalog)) == (1, 400, list(range(400)))
    else:
        with pytest.raises(CatalogError, match="Npix=.* version 2.*cache"):
            catalog.to_arrow()


def test_files_that_a_copy_left_in_the_tiles_folders_are_not_the_catalog_s(tmp_path):
    source, copy = imported(ROWS, tmp_path / "sky", npix_suffix="/"), tmp_path / "mirror/sky"
    append(source, 1000)
    shutil.copytree(source, copy)
    pipeline(CompactArguments(source, progress_bar=False))
    shutil.copytree(source, copy, dirs_exist_ok=True)
    expected = [*range(400), *range(1000, 1005)]
    assert sum(pq.read_metadata(file).num_rows for file in copy.glob("dataset/*/*/*/*")) > len(expected)
    assert ids_of(hats_core.open_catalog(copy)) == expected
    assert "does not list it" in str(hats_core.verify(copy).problems)
    hats_core.set_metadata(copy, {"obs_title": "Mine"})
    append(copy, 2000)
    catalog = hats_core.open_catalog(copy)
    assert (catalog.version, ids_of(catalog)) == (5, [*expected, *range(2000, 2005)])


@pytest.mark.parametrize("place", ["disk", "web", "web, with no versions"])
def test_leaves_that_another_program_rewrote_are_not_skipped(built, web, place):
    path = shutil.copytree(built / "old/sky", web.folder / "sky")
    if "no versions" in place:
        shutil.rmtree(path / "_versions")
    rewrite(path.rglob("Npix=*"))
    catalog = hats_core.open_catalog(path if place == "disk" else f"{web.url}/sky")
    assert len(catalog.query("mag < 2").to_arrow()) == 400
    assert catalog["mag"].min().compute() == 1


def test_a_single_leaf_that_differs_is_an_error_until_it_is_recorded(built, tmp_path):
    path = shutil.copytree(built / "old/sky", tmp_path / "sky")
    rewrite([leaf := next(path.rglob("Npix=*"))])
    with pytest.raises(CatalogError, match=f"{leaf.name} is not the file.*hats set"):
        hats_core.open_catalog(path).query("mag < 2").to_arrow()
    hats_core.set_metadata(path, {"obs_title": "Recalibrated"})
    assert len(hats_core.open_catalog(path).query("mag < 2").to_arrow()) == pq.read_metadata(leaf).num_rows


def test_skipped_leaves_are_checked_in_the_round_that_fetches_the_first_footer(built, web):
    web.folder, brightest = built / "old", pc.min(ROWS["mag"]).as_py()
    query = hats_core.open_catalog(f"{web.url}/sky").query(f"mag < {brightest + 1e-4}")
    with counted_rounds(web) as rounds:
        assert len(query.to_arrow()) == 1
    assert len(set(rounds[0])) == 7 and len({path for later in rounds[1:] for path in later}) <= 1
    assert len({(each.path, each.headers["Range"]) for each in web.fetches()}) == len(web.fetches())


def test_a_rewrite_of_the_same_size_is_seen_from_afar(web):
    path = imported(ROWS, web.folder / "sky", pixel_threshold=200)
    leaves = sorted(path.rglob("Npix=*"))
    for leaf in leaves:
        pq.write_table(pq.ParquetFile(leaf).read(), leaf, compression="none", use_dictionary=False)
    hats_core.set_metadata(path, {"obs_title": "As another program wrote it"})
    for leaf in leaves:
        table, size = pq.ParquetFile(leaf).read(), leaf.stat().st_size
        bright = table.set_column(table.column_names.index("mag"), "mag", pc.negate(table["mag"]))
        pq.write_table(bright, leaf, compression="none", use_dictionary=False)
        assert leaf.stat().st_size == size
    assert (
        len(hats_core.open_catalog(f"{web.url}/sky").query("mag < 0").to_arrow())
        == pc.sum(pc.greater(ROWS["mag"], 0)).as_py()
    )


def ask_with_members(folder, **options):
    """The partners of every original row, and three ids."""
    sky = hats_core.open_catalog(folder / "sky", margin_cache=folder / "rim", **options)
    pairs = hats_core.from_dataframe(ROWS).crossmatch(
        sky, radius_arcsec=900, n_neighbors=99, suffixes=("_a", "")
    )
    return ids_of(pairs), ids_of(sky.id_search({"id": [2, 3, 1000]}, {"id": folder / "ids"}))


def by_brute_force(folder, **options):
    rows = hats_core.open_catalog(folder / "sky", **options).to_arrow()
    ids, is_near = rows["id"].to_numpy(), arcsec_between(vectors_of(ROWS)[:, None], vectors_of(rows)) <= 900
    return sorted(ids[is_near.nonzero()[1]]), sorted({2, 3, 1000}.intersection(ids))


def as_another_writer_s(*folders):
    for folder in folders:
        shutil.rmtree(folder / "_versions")
        for file in folder.glob("*properties"):
            lines = file.read_text().splitlines(True)
            file.write_text(
                "".join(x for x in lines if "primary_table" in x or not x.startswith(("#", "hats_prim")))
            )


@pytest.mark.parametrize("writer", ["us", "another", "another, of the catalog too"])
def test_members_beside_a_catalog_are_used_until_its_rows_change(built, tmp_path, writer):
    folder = shutil.copytree(built / "old", tmp_path / "all")
    if writer != "us":
        as_another_writer_s(folder / "rim", folder / "ids", *[folder / "sky"] * ("too" in writer))
    assert ask_with_members(folder) == by_brute_force(folder)
    hats_core.set_metadata(folder / "sky", {"obs_title": "The same rows"})
    assert ask_with_members(folder) == by_brute_force(folder)
    with pytest.warns(HatsWarning, match="no longer match"):
        pipeline(DeleteArguments(folder / "sky", where="id % 2 == 0", progress_bar=False))
        append(folder / "sky", 1000)
    with pytest.warns(HatsWarning, match="is not used") as warned:
        assert ask_with_members(folder) == by_brute_force(folder)
    assert {str(each.message).split()[1] for each in warned} == {"margin", "index"}
    with pytest.warns(HatsWarning, match="is not used"):
        rim = ids_of(hats_core.open_catalog(folder / "sky", margin_cache=folder / "rim").margin)
    assert rim and all(each % 2 or each >= 1000 for each in rim)
    if writer == "us":
        assert ask_with_members(folder, version=1) == by_brute_force(folder, version=1)
    around = CollectionArguments(**at(tmp_path / "around")).catalog(catalog_path=folder / "sky")
    with pytest.raises(CatalogError, match="cannot be a member"):
        pipeline(around.add_margin(catalog_path=folder / "rim"))
    with (folder / "sky/hats.properties").open("a") as file:
        file.write("obs_regime=Optical\n")
    os.utime(folder / "sky/partition_info.csv", (0, 0))
    with pytest.warns(HatsWarning, match="is not used"):
        assert ask_with_members(folder) == by_brute_force(folder)


def test_so_they_are_if_a_program_without_versions_changes_it(built, tmp_path):
    folder = shutil.copytree(built / "old", tmp_path / "all")
    as_another_writer_s(folder / "rim", folder / "ids", folder / "sky")
    for leaf in (folder / "sky").rglob("Npix=*"):
        table = pq.ParquetFile(leaf).read()
        pq.write_table(table.set_column(1, "id", pc.add(table["id"], 900)), leaf)
    os.utime(folder / "sky/partition_info.csv", (time.time() + 1,) * 2)
    with pytest.warns(HatsWarning, match="is not used"):
        assert ask_with_members(folder) == by_brute_force(folder)
