"""A collection's margin and index are never trusted once another program has changed its main table."""

import os
import re
import shutil
from contextlib import nullcontext

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import hats_core
from hats_core.errors import CatalogError, HatsWarning
from hats_import import (
    AppendArguments,
    CollectionArguments,
    DeleteArguments,
    ExtensionArguments,
    pipeline,
)
from tests.query.skies import arcsec_between, vectors_of
from tests.support.catalogs import assert_sound, at, collected, imported
from tests.support.living import ids_of
from tests.support.surveys import saved, survey

ROWS = survey(300, spots=((40, 20, 3),), halo=0)
RENUMBERED = ROWS.set_column(0, "id", pc.add(ROWS["id"], 1000))
SOUGHT, ARCSEC = [2, 1002, 1299], 900


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The collection `sky`, and `other/sky`: a table of the same tiles and number of rows, with other ids."""
    folder = tmp_path_factory.mktemp("behind")
    collected(ROWS, folder / "sky", pixel_threshold=100)
    title = {"obs_title": "Renumbered"}
    other = imported(RENUMBERED, folder / "other/sky", pixel_threshold=100, addl_hats_properties=title)
    shutil.rmtree(other / "_versions")
    return folder


@pytest.fixture
def path(built, tmp_path):
    return shutil.copytree(built / "sky", tmp_path / "sky")


def restate(folder, **values):
    for file in folder.glob("*properties"):
        text = re.sub(r"(?m)^#.*\n", "", file.read_text())
        for key, value in values.items():
            text = re.sub(f"(?m)^{key}=.*", f"{key}={value}", text)
        file.write_text(text)


def replace_main(built, path):
    shutil.rmtree(path / "sky")
    shutil.copytree(built / "other/sky", path / "sky")


def assert_right(place, set_aside, **options):
    catalog = hats_core.open_catalog(place, **options)
    rows = catalog.to_arrow()
    with pytest.warns(HatsWarning) if set_aside else nullcontext() as warned:
        probe = hats_core.from_dataframe(ROWS)
        pairs = ids_of(probe.crossmatch(catalog, radius_arcsec=ARCSEC, n_neighbors=99, suffixes=("_a", "")))
        found = ids_of(catalog.id_search({"id": SOUGHT}))
    ids, is_near = (
        rows["id"].to_numpy(),
        arcsec_between(vectors_of(ROWS)[:, None], vectors_of(rows)) <= ARCSEC,
    )
    assert pairs == sorted(ids[is_near.nonzero()[1]]) and found == sorted(set(SOUGHT) & set(ids))
    assert {str(each.message).split()[1] for each in warned or ()} == set(set_aside)


BOTH = ("margin", "index")


def test_members_are_set_aside_in_every_version_and_copy_until_they_are_built_again(built, path, web):
    replace_main(built, path)
    assert_right(path, BOTH)
    assert_right(f"{web.url}/sky", BOTH)
    hats_core.copy_catalog(path, path.with_name("early"))
    hats_core.set_metadata(path, {"obs_title": "Recorded"})
    hats_core.copy_catalog(path, path.with_name("late"), working_copy=True)
    for each in (path, path.with_name("early"), path.with_name("late")):
        assert_right(each, BOTH)
    split = {"extension_name": "more", "extension_columns": ["mag"], "primary_column": "id"}
    with pytest.raises(CatalogError, match="cannot be split"):
        pipeline(ExtensionArguments(input_catalog_path=path, **at(path.with_name("split")), **split))
    again = CollectionArguments(**at(path)).catalog()
    pipeline(again.add_index(indexing_column="id", overwrite=True))
    assert_right(path, ["margin"])
    assert_right(path, BOTH, version=2)
    hats_core.rollback(path, 3)
    assert_right(path, BOTH)


@pytest.mark.parametrize("change", ["replace", "delete"])
def test_a_change_finds_the_rows_without_them_and_builds_them_again(built, path, change):
    replace_main(built, path)
    night = saved(RENUMBERED[2:3].set_column(3, "mag", pc.negate(ROWS["mag"][2:3])), path.with_name("night"))
    if change == "replace":
        assert pipeline(AppendArguments(path, input_path=night, key="id", progress_bar=False)).replaced_rows
    else:
        assert pipeline(DeleteArguments(path, input_path=night, key="id", progress_bar=False)).deleted_rows
    assert_right(path, ())
    assert_sound(path)


def test_members_hold_again_once_an_edit_of_the_properties_is_recorded(path):
    with (path / "collection.properties").open("a") as file:
        file.write("obs_regime=Optical\n")
    assert_right(path, ())
    restate(path / "sky", hats_creation_date="2001-01-01T00:00Z")
    assert_right(path, BOTH)
    hats_core.set_metadata(path, {"obs_title": "The same rows"})
    assert_right(path, ())


def test_leaves_that_were_rewritten_alone_are_noticed_on_a_disk(path):
    def renumber(leaf):
        table = pq.ParquetFile(leaf).read()
        pq.write_table(table.set_column(1, "id", pc.add(table["id"], 1000)), leaf)

    for leaf in (path / "sky").rglob("Npix=*"):
        renumber(leaf)
    assert_right(path, BOTH)


@pytest.mark.filterwarnings("ignore:.*is not used")
def test_an_id_that_only_one_rewritten_leaf_has_is_not_missed_in_silence(tmp_path):
    path = collected(ROWS, tmp_path / "sky", margins=(), pixel_threshold=25)
    for leaf in (path / "sky").rglob("Npix=*"):
        table = pq.ParquetFile(kept := shutil.copy2(leaf, tmp_path / "kept")).read()
        pq.write_table(table.set_column(1, "id", pc.add(table["id"], 1000)), leaf)
        with pytest.raises(CatalogError, match="is not the file"):
            hats_core.open_catalog(path).id_search({"id": table["id"][0].as_py() + 1000}).compute()
        shutil.copy2(kept, leaf)


@pytest.mark.parametrize("sign", ["dates", "times"])
def test_in_another_writer_s_collection_the_order_of_events_decides(built, path, sign):
    shutil.rmtree(path / "_versions")
    then = {"hats_builder": "hats-import v0.11", "hats_creation_date": "2001-09-09T01:46UTC"}
    for table in path.glob("sky*"):
        restate(table, **then)
    for file in path.rglob("*"):
        os.utime(file, (1e9, 1e9))
    assert_right(path, ())
    replace_main(built, path)
    restate(path / "sky", **then | ({"hats_creation_date": "2001-09-09T01:47UTC"} if sign == "dates" else {}))
    for file in (path / "sky").rglob("*"):
        os.utime(file, (1e9 + (sign == "times"),) * 2)
    assert_right(path, BOTH)
    hats_core.set_metadata(path, {"obs_title": "Recorded"})
    assert_right(path, BOTH)
