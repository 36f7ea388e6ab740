"""A kill between any two changes to the output: what a reader sees, and what the same command then does.

Each test takes an even sample of the states. With HATS_TEST_EVERY_STATE=1 it takes them all.
"""

import json
import os
from contextlib import suppress

import pyarrow.parquet as pq
import pytest

from hats_core.dataset import find_properties
from hats_core.errors import CatalogError, CatalogExistsError, DataError, HatsWarning, NotFoundError
from hats_core.format import layout
from hats_core.storage import Location
from hats_import import (
    AppendArguments,
    CollectionArguments,
    ConversionArguments,
    ExtensionArguments,
    ImportArguments,
    IndexArguments,
    MarginCacheArguments,
    pipeline_with_client,
)
from tests.support.catalogs import imported, leaves, small_chunks
from tests.support.states import Bucket, Disk, differing, is_working_file, tasks_run, undated
from tests.support.surveys import saved, survey

NEAR = {"spots": ((40, 20, 3), (45, 0, 1)), "halo": 0}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    saved(survey(240, **NEAR), folder / "raw")
    saved(survey(120, 1, spots=((45, 0, 1), (200, -40, 1)), halo=0, first_id=1000), folder / "night", 2)
    tree, catalog = folder / "hipscat", imported(survey(200, **NEAR), folder / "model", pixel_threshold=100)
    for (order, pixel), rows in leaves(catalog).items():
        (tree / f"Norder={order}/Dir=0").mkdir(parents=True, exist_ok=True)
        rows = rows.drop_columns("_healpix_29")
        pq.write_table(rows, tree / f"Norder={order}/Dir=0/Npix={pixel}.parquet")
    pq.write_metadata(rows.schema, tree / "_common_metadata")
    (tree / "partition_info.csv").write_bytes((catalog / "partition_info.csv").read_bytes())
    info = {"catalog_type": "object", "ra_column": "ra", "dec_column": "dec"}
    (tree / "catalog_info.json").write_text(json.dumps(info))
    return folder


class Builds:
    """The arguments of each kind of build, all aimed at `sky` in a store."""

    def __init__(self, store, inputs):
        self.inputs, self.model, self.sky = inputs, inputs / "model", f"{store.url}/sky"
        self.job = {"storage_options": store.options, "progress_bar": False}
        self.at = {"output_path": store.url, "output_artifact_name": "sky", **self.job}
        self.rows = {"input_path": inputs / "raw", "pixel_threshold": 100, "highest_healpix_order": 6}

    def catalog(self, **more):
        return ImportArguments(**self.at, **self.rows | more)

    def collection(self, arcsec=3600, overwrite=False, **more):
        arguments = CollectionArguments(**self.at, overwrite=overwrite).catalog(**self.rows | more)
        return arguments.add_margin(is_default=True, margin_threshold=arcsec).add_index(indexing_column="id")

    def margin(self):
        return MarginCacheArguments(**self.at, input_catalog_path=self.model, margin_threshold=3600)

    def index(self):
        return IndexArguments(**self.at, input_catalog_path=self.model, indexing_column="id")

    def member(self):
        return CollectionArguments(**self.at).catalog().add_index(indexing_column="kind")

    def new_catalog(self):
        return self.catalog(input_path=self.inputs / "night", overwrite=True)

    def new_collection(self):
        return self.collection(7200, overwrite=True, input_path=self.inputs / "night")

    def append(self):
        return AppendArguments(self.sky, input_path=self.inputs / "night", **self.job)

    def extension(self):
        columns = {"extension_columns": ["mag"], "primary_column": "id", "extension_name": "bands"}
        return ExtensionArguments(**self.at, input_catalog_path=self.model, **columns)

    def conversion(self):
        return ConversionArguments(**self.at, input_catalog_path=self.inputs / "hipscat")


def run(arguments):
    return pipeline_with_client(arguments, small_chunks(200_000, workers=1))


def sampled(store, states, count):
    """Distinct states, half of them from the swap, whose steps matter most."""
    states = list({tuple(store.names(state)): state for state in states}.items())
    if os.environ.get("HATS_TEST_EVERY_STATE"):
        return [state for _, state in states]
    swapping = [state for names, state in states if f"sky/{layout.JOURNAL}" in names]
    others = [state for names, state in states if f"sky/{layout.JOURNAL}" not in names]
    assert len(swapping) > 2 < len(others)
    return [part[len(part) * (2 * n + 1) // count] for part in (swapping, others) for n in range(count // 2)]


def assert_old_new_or_unfinished(store, old, new):
    """Of the output and of each table in it, since a reader may open a member by its own path."""
    now, old, new = undated(store.contents()), undated(old), undated(new)

    def is_whole(version, folder):
        own = {name: data for name, data in version.items() if name.startswith(f"{folder}/")}
        return own and all(
            now.get(name) == data or (layout.is_properties(name) and name not in now)
            for name, data in own.items()
        )

    for folder in {name.rpartition("/")[0] for name in [*old, *new] if layout.is_properties(name)}:
        try:
            find_properties(Location.of(f"{store.url}/{folder}", store.options))
        except CatalogError as error:
            assert "unfinished" in str(error)
            assert f"sky/{layout.JOURNAL}" in now or f"{folder}/{layout.PARTITION_INFO}" not in old
        except NotFoundError:
            assert not any(name.startswith(f"{folder}/") for name in old) or folder != "sky"
            assert not any(name.startswith(f"{folder}/") and not is_working_file(name) for name in now) or (
                folder != "sky"
            )
        else:
            assert is_whole(old, folder) or is_whole(new, folder), folder


def check_kills(store, inputs, before, build, count):
    builds = Builds(store, inputs)
    if before:
        run(getattr(builds, before)())
    old = store.contents()
    with store.watched() as states, tasks_run() as every_task:
        unbroken = run(getattr(builds, build)())
    new = store.contents()
    assert not list(filter(is_working_file, new))
    for state in sampled(store, states, count):
        store.restore(state)
        assert_old_new_or_unfinished(store, old, new)
        left = store.contents()
        recorded = {name.rpartition("/records/")[2] for name in left}
        is_over = differing(left, new) == [f"sky/{layout.LOCK}"]
        with tasks_run() as redone, suppress(*(CatalogExistsError, DataError, HatsWarning) * is_over):
            result = run(getattr(builds, build)())
            assert (result.rows, result.added_rows) == (unbroken.rows, unbroken.added_rows)
        assert differing(store.contents(), new) == store.empty_folders() == []
        if is_over or f"sky/{layout.JOURNAL}" in left:
            assert not redone or (build.startswith("new") and is_over)
        else:
            assert set(redone) == set(every_task) - recorded


@pytest.mark.parametrize(
    ("before", "build"),
    [
        *((None, build) for build in ("catalog", "collection", "margin", "index", "extension", "conversion")),
        ("collection", "member"),
        ("catalog", "new_collection"),
        ("collection", "new_catalog"),
        ("collection", "new_collection"),
        ("catalog", "append"),
        ("collection", "append"),
    ],
)
def test_on_a_disk(tmp_path, inputs, before, build):
    check_kills(Disk(tmp_path), inputs, before, build, 16 if build == "append" else 8)


@pytest.mark.parametrize(("before", "build", "count"), [(None, "catalog", 2), ("collection", "append", 4)])
def test_on_s3(s3, inputs, before, build, count):
    check_kills(Bucket(s3), inputs, before, build, count)


def killed_while_swapping(tmp_path, inputs, append):
    store = Disk(tmp_path)
    builds = Builds(store, inputs)
    run(builds.catalog())
    with store.watched() as states:
        run(append(builds))
    store.restore(next(state for state in states if (state / "sky" / layout.JOURNAL).exists()))
    return store, builds


def test_completing_a_swap_does_not_pass_over_new_input(tmp_path, inputs):
    night = saved(survey(30, 1, first_id=1000), tmp_path / "night", 1)

    def append(builds):
        return AppendArguments(builds.sky, input_path=night, **builds.job)

    _, builds = killed_while_swapping(tmp_path, inputs, append)
    saved(survey(50, 2, first_id=2000), night, 1)
    with pytest.warns(HatsWarning, match="cut short"):
        assert run(append(builds)).rows == 240 + 30 + 50


def test_old_files_stay_if_the_stage_was_cleared(tmp_path, inputs):
    store, builds = killed_while_swapping(tmp_path, inputs, Builds.append)
    Location.of(store.folder / "sky" / layout.STAGE).remove_tree()
    before = store.contents()
    with pytest.raises(CatalogError, match="went missing"):
        run(builds.append())
    assert all(map(is_working_file, differing(store.contents(), before)))


def test_another_build_clears_what_a_killed_one_began(tmp_path, inputs):
    store = Disk(tmp_path)
    builds = Builds(store, inputs)
    with store.watched() as states:
        run(builds.collection())
    store.restore(next(state for state in states if list(state.glob("sky/sky_id/dataset/_metadata"))))
    (store.folder / "sky/sky_id/notes.txt").write_text("Not ours to delete")
    run(builds.catalog())
    assert [name for name in store.contents() if name.startswith("sky/sky") and "skymap" not in name] == [
        "sky/sky_id/notes.txt"
    ]
