"""Skipping tiles, row groups and pages never changes an answer, and does spare the bytes."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import hats_core
from hats_import import AppendArguments, pipeline
from tests.query.skies import KEY, arcsec_between, ids, ids_where, leaves, rewritten, vectors, vectors_of
from tests.support.catalogs import collected, imported
from tests.support.surveys import saved, survey, with_light_curves

SPOTS = ((40, 20, 2), (0, 89, 1), (200, -40, 1))
SMALL_PAGES = {"write_table_kwargs": {"max_rows_per_page": 50, "write_batch_size": 50}}
TILING = {"pixel_threshold": 1500, "highest_healpix_order": 6}


def patchy(count, seed, first_id=0):
    """Values that follow the sky, so that statistics prune; with stretches of nulls and of NaN."""
    table = survey(count, seed, SPOTS, 0.02, first_id)
    ra, dec = table["ra"].to_numpy(), table["dec"].to_numpy()
    depth = np.where(np.floor(dec) % 3 == 0, np.nan, np.round(dec, 1))
    table = table.append_column("depth", pa.array(depth, mask=np.floor(ra) % 4 == 0))
    table = table.append_column("field", [[f"f{int(each):03}" for each in ra]])
    return with_light_curves(table.append_column("noise", [np.random.default_rng(seed).random(count)]), seed)


def conditions(rng):
    depth, ra = (
        np.round(rng.choice([20, 88, -40]) + rng.normal(), 1),
        int(rng.choice([40, 200]) + rng.normal()),
    )
    atoms = [
        *(f"depth {sign} {depth}" for sign in ("<", "<=", "==", "!=", ">")),
        *(f"field {sign} 'f{ra:03}'" for sign in ("<", "==", "!=")),
        f"depth in [{depth}, 19.5]",
        "depth.isna()",
        "isnan(depth)",
        "mag < 12.5",
        f"depth - dec > 0.04 and id < {rng.integers(200)}",
        "lc.len() > 3",
    ]
    a, b = rng.choice(atoms, 2)
    return rng.choice([a, f"not ({a})", f"({a}) and ({b})", f"({a}) or not ({b})"])


@pytest.fixture(scope="module")
def rows():
    return patchy(5000, 0)


@pytest.fixture(scope="module")
def built(rows, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pruning")
    return imported(rows, folder / "sky", create_per_partition_stats=True, **SMALL_PAGES, **TILING)


def as_ours(path):
    return path


def with_statistics_alone(path):
    shutil.rmtree(path / "_versions")


def without_page_index(path):
    shutil.rmtree(path / "_versions")
    (path / "per_partition_statistics.parquet").unlink()
    rewritten(path, lambda table: table, 300)


def with_leaf_folders(path):
    table = hats_core.open_catalog(path).to_arrow().drop_columns(KEY).sort_by("id")
    shutil.rmtree(path)
    imported(table[:4000], path, npix_suffix="/", **SMALL_PAGES, **TILING)
    pipeline(
        AppendArguments(path, input_path=saved(table[4000:], path.with_name("night")), progress_bar=False)
    )


@pytest.mark.parametrize("store", [as_ours, with_statistics_alone, without_page_index, with_leaf_folders])
def test_pruned_answers_equal_those_of_rows_in_memory(rows, built, store, tmp_path, requests, monkeypatch):
    monkeypatch.setattr("hats_core.query.plan.tile_reader._SIFT_BYTES", 1000)
    store(shutil.copytree(built, tmp_path / "sky"))
    held, rng = hats_core.from_dataframe(rows), np.random.default_rng(len(store.__name__))
    for place in (tmp_path / "sky", f"counting://{tmp_path}/sky"):
        catalog = hats_core.open_catalog(place)
        for _ in range(12):
            text, (ra, dec, _) = conditions(rng), SPOTS[rng.integers(3)]
            cone = (ra + rng.normal(), dec, rng.choice([600, 5000, 600_000]))
            found, expected = (each.cone_search(*cone).query(text).to_arrow() for each in (catalog, held))
            assert str(found.sort_by("id").to_pydict()) == str(expected.sort_by("id").to_pydict()), text


@pytest.mark.parametrize("keeps_manifest", [True, False])
def test_statistics_that_another_program_left_stale_are_set_aside(built, tmp_path, keeps_manifest):
    path = shutil.copytree(built, tmp_path / "sky")
    if not keeps_manifest:
        shutil.rmtree(path / "_versions")
    table = pq.ParquetFile(leaf := leaves(path)[0]).read()
    newcomer = table[-1:].set_column(table.column_names.index("depth"), "depth", [[500.0]])
    pq.write_table(pa.concat_tables([table, newcomer.cast(table.schema)]), leaf)
    for name in ("hats.properties", "properties"):
        (path / name).write_text((path / name).read_text().replace("hats_nrows=5000", "hats_nrows=5001"))
    catalog = hats_core.open_catalog(path)
    assert ids(catalog.query("depth > 400")) == newcomer["id"].to_pylist()
    assert (len(catalog), catalog["depth"].max().compute()) == (5001, 500)


@pytest.mark.parametrize("keys", [None, 0, 1.5, 2**40])
def test_a_key_that_cannot_be_right_is_computed_from_the_position(rows, built, tmp_path, keys):
    def spoiled(table):
        return table.set_column(0, KEY, pa.array([keys] * len(table), None if keys else pa.int64()))

    path = shutil.copytree(built, tmp_path / "sky")
    shutil.rmtree(path / "_versions")
    near = arcsec_between(vectors_of(rows), vectors(40, 20)) <= 3000
    assert ids(rewritten(path, spoiled, 300).cone_search(40, 20, 3000)) == ids_where(rows, near) != []


def test_a_true_key_of_zero_stays(tmp_path):
    """The first cell has its corner at (45, 0), which we would place in the tile to the south."""
    imported(pa.table({"ra": [45.0], "dec": [1e-8]}), tmp_path / "sky", constant_healpix_order=0)
    shutil.rmtree(tmp_path / "sky/_versions")
    catalog = rewritten(tmp_path / "sky", lambda table: table.set_column(2, "dec", [[-0.0]]), 300)
    assert catalog.to_arrow().to_pydict() == {KEY: [0], "ra": [45.0], "dec": [0.0]}


def leaf_requests(requests):
    return [(path, nbytes) for path, nbytes in requests if "Npix=" in path]


def test_counts_and_extremes_read_no_leaf_and_a_filter_only_the_promising(rows, built, requests):
    catalog = hats_core.open_catalog(f"counting://{built}")
    least, greatest = pc.min_max(rows["mag"]).as_py().values()
    assert (len(catalog), catalog["mag"].min().compute(), catalog["mag"].max().compute()) == (
        5000,
        least,
        greatest,
    )
    assert not leaf_requests(requests)
    assert len(ids(catalog.query(f"mag <= {least}"))) == 1
    assert len({path for path, _ in leaf_requests(requests)}) == 1 < catalog.npartitions


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    table = with_light_curves(survey(150_000, spots=((22, 42, 0.5),), halo=0))
    folder = tmp_path_factory.mktemp("large")
    return collected(table, folder / "sky", margins=(5,), row_group_kwargs={"num_rows": 200_000})


@pytest.mark.parametrize(
    ("query", "share"),
    [
        (lambda sky: sky[["id", "mag"]].cone_search(22, 42, 5), 0.12),
        (lambda sky: sky.id_search([77]), 0.25),
        (
            lambda sky: hats_core.crossmatch(pa.table({"ra": [22.0], "dec": [42.0]}), sky, radius_arcsec=9),
            0.25,
        ),
        (lambda sky: sky[["lc.band"]], 0.25),
        (lambda sky: sky, 1.01),
    ],
)
def test_only_the_pages_needed_are_fetched_and_explain_knows_how_many(large, requests, query, share):
    (leaf,) = leaves(large / "sky")
    catalog = query(hats_core.open_catalog(f"counting://{large}"))
    (read,) = catalog.explain().reads
    requests.clear()
    assert catalog.to_arrow().equals(query(hats_core.open_catalog(large)).to_arrow())
    fetched = sum(nbytes for _, nbytes in leaf_requests(requests))
    assert fetched < share * leaf.stat().st_size
    assert (read.name, len(read.pixels)) == ("sky", 1) and 0.7 * fetched < read.nbytes < 2.5 * fetched


def test_explain_lists_both_sides_and_each_pass(built):
    catalog = hats_core.open_catalog(built, columns=["id", "mag", "depth"])
    near = catalog.cone_search(40, 20, 600)
    reads = near.crossmatch(catalog, suffixes=("", "_b"))[["id", "mag_b"]].explain().reads
    assert [(read.pixels, "mag" in read.columns) for read in reads] == [
        (near.pixels, False),
        (near.pixels, True),
    ]
    assert len(catalog.query("mag > mag.mean()").explain().reads) == 2
    assert catalog.query("mag < -99").explain().nbytes == 0
    assert "tile" in repr(near.explain())
