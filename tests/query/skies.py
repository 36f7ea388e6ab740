"""Awkward skies, catalogs as other writers leave them, and brute force to compare with."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import hats_core

KEY = "_healpix_29"
FIRST_ID = 2**62 + 1  # no float holds these
# The poles, RA 0, corners where three and four base cells meet, and an ordinary place.
SPOTS = [(0, 90), (0, -90), (0, 0), (45, 0), (90, 41.8103149), (359.999, -20), (180, 10)]


def vectors(ra, dec):
    ra, dec = np.radians(np.asarray(ra, float)), np.radians(np.asarray(dec, float))
    return np.stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)], -1)


def vectors_of(table):
    return vectors(*(table[name].to_numpy() for name in ("ra", "dec")))


def arcsec_between(a, b):
    return np.degrees(np.arctan2(np.linalg.norm(np.cross(a, b), axis=-1), (a * b).sum(-1))) * 3600


def sky(seed, each=120, spread_arcsec=60, scattered=200):
    """Clumps on the awkward spots, and some rows all over."""
    rng = np.random.default_rng(seed)
    clumps = np.repeat(vectors(*np.transpose(SPOTS)), each, axis=0)
    clumps += rng.normal(0, np.radians(spread_arcsec / 3600), clumps.shape)
    x, y, z = rng.permutation(np.concatenate([clumps, rng.normal(size=(scattered, 3))])).T
    count = len(x)
    return pa.table(
        {
            "id": FIRST_ID + np.arange(count),
            "ra": np.degrees(np.arctan2(y, x)) % 360,
            "dec": np.degrees(np.arctan2(z, np.hypot(x, y))),
            "mag": pa.array(rng.uniform(10, 20, count).astype("f4"), mask=rng.random(count) < 0.1),
            "kind": pa.array(rng.choice(["star", "galaxy", "qso"], count), mask=rng.random(count) < 0.1),
        }
    )


def stored(table, path, rows=150, margin=None, **options):
    """Write a table as a collection with small row groups, and open it."""
    catalog = hats_core.from_dataframe(table, partition_rows=rows, catalog_name=path.name)
    options = {"row_group_kwargs": {"num_rows": 40}, "create_per_partition_statistics": False, **options}
    catalog.write_catalog(path, margin_threshold=margin, **options)
    return hats_core.open_catalog(path)


def leaves(path):
    return sorted(path.rglob("Npix=*.parquet"))


def rewritten(path, change, group_rows=25):
    """Pass every leaf through a function, and open the result as the work of a writer without versions."""
    shutil.rmtree(path / "_versions", ignore_errors=True)
    for file in leaves(path):
        table = change(pq.ParquetFile(file).read())
        pq.write_table(table, file, row_group_size=group_rows)
    for file in path.rglob("_common_metadata"):
        pq.write_metadata(table.schema, file)
    return hats_core.open_catalog(path)


def shuffled(table):
    return table.take(np.random.default_rng(0).permutation(len(table)))


def ids(catalog, column="id", **options):
    """A result's ids, sorted, once it has proved to be in sky order."""
    return sorted(in_sky_order(catalog, **options)[column].to_pylist())


def in_sky_order(catalog, **options):
    table = catalog.to_arrow(**options)
    table.validate(full=True)
    assert table.schema == catalog.schema
    if KEY in table.column_names:
        assert (np.diff(table[KEY].to_numpy()) >= 0).all()
    return table


def ids_where(table, mask):
    return sorted(table["id"].to_numpy()[mask].tolist())


def brute_match(left, right, radius, count=1, least=0, how="inner", one_to_one=False):
    """By pair of ids, the separation; None stands for the missing side."""
    apart = arcsec_between(vectors_of(left)[:, None], vectors_of(right)[None])
    apart[~((apart <= radius) & ((apart > least) | (least == 0)))] = np.inf
    chosen = np.isfinite(apart)
    if count != "all":
        chosen &= apart.argsort(1).argsort(1) < count
    if one_to_one:
        chosen &= apart.argsort(0).argsort(0) == 0
    lefts, rights = left["id"].to_pylist(), right["id"].to_pylist()
    pairs = {(lefts[i], rights[j]): apart[i, j] for i, j in zip(*np.nonzero(chosen), strict=True)}
    if how != "inner":
        pairs |= {(lefts[i], None): None for i in np.flatnonzero(~chosen.any(1))}
    if how == "outer":
        pairs |= {(None, rights[j]): None for j in np.flatnonzero(~chosen.any(0))}
    return pairs


def assert_pairs(match, expected, **options):
    table = in_sky_order(match, **options)
    pairs = list(zip(table["id_l"].to_pylist(), table["id_r"].to_pylist(), strict=True))
    assert len(pairs) == len(expected)
    assert set(pairs) == set(expected)
    wanted = np.array([expected[pair] for pair in pairs], float)
    np.testing.assert_allclose(table["_dist_arcsec"].to_numpy(), wanted, atol=1e-6)


def associate(match, path, left, right):
    """Write the links between two catalogs that lie beside `path`, and are joined on their ids."""
    hats_core.to_association(
        match[[f"id_{left}", f"id_{right}", "_dist_arcsec"]],
        base_catalog_path=path,
        primary_catalog_dir=path.with_name(left),
        primary_id_column="id",
        primary_column_association=f"id_{left}",
        join_catalog_dir=path.with_name(right),
        join_id_column="id",
        join_column_association=f"id_{right}",
    )


def brute_groups(friends):
    """From a matrix of which rows are friends, the number of the first row of each row's group."""
    groups = np.arange(len(friends))
    while not np.array_equal(groups, groups := np.where(friends, groups, len(groups)).min(1)):
        groups = groups[groups]
    return groups


def moved_vectors(ra, dec, east, north):
    """Positions after a straight move by so many radians. The vectors are longer than 1."""
    ra, dec = np.asarray(ra, float), np.asarray(dec, float)
    to_east, to_north = vectors(ra + 90, 0 * dec), vectors(ra, dec + 90)
    return vectors(ra, dec) + east[..., None] * to_east + north[..., None] * to_north
