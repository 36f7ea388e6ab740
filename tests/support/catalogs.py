"""Build catalogs, and read them back with nothing but pyarrow."""

import re

import hpgeom
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.spatial import cKDTree

import hats_core
from hats_core.execution import ThreadExecutor
from hats_import import CollectionArguments, ImportArguments, pipeline_with_client
from tests.support.surveys import keys_of, saved, vectors


def small_chunks(chunk_bytes=20_000, workers=2):
    """An executor whose tasks hold few rows, so that a small table takes the paths of a huge one."""
    executor = ThreadExecutor()
    executor.chunk_bytes, executor.workers = chunk_bytes, workers
    return executor


def at(path):
    return {"output_path": path.parent, "output_artifact_name": path.name, "progress_bar": False}


def imported(table, path, executor=None, **arguments):
    inputs = saved(table, path.with_name(f"{path.name}-input"))
    pipeline_with_client(ImportArguments(input_path=inputs, **at(path), **arguments), executor)
    return path


def collected(table, path, executor=None, margins=(3600,), indexes=("id",), **arguments):
    inputs = saved(table, path.with_name(f"{path.name}-input"))
    collection = CollectionArguments(**at(path)).catalog(input_path=inputs, **arguments)
    for number, arcsec in enumerate(margins):
        collection.add_margin(is_default=number == 0, margin_threshold=arcsec)
    for column in indexes:
        collection.add_index(indexing_column=column)
    pipeline_with_client(collection, executor)
    return path


def leaves(path):
    """Each tile's rows, by (order, pixel), in sky order."""
    found = {}
    for file in path.glob("dataset/Norder=*/Dir=*/Npix=*.parquet"):
        order, _, pixel = map(int, re.findall(r"=(\d+)", str(file.relative_to(path))))
        found[order, pixel] = pq.ParquetFile(file).read()
    return dict(sorted(found.items(), key=lambda item: item[0][1] << 2 * (29 - item[0][0])))


def all_rows(path):
    return pa.concat_tables(leaves(path).values())


def index_rows(path):
    files = sorted(path.glob("dataset/index/*.parquet"), key=lambda file: int(file.name.split(".")[1]))
    return pa.concat_tables(pq.ParquetFile(file).read() for file in files)


def in_sky_order(table, *then):
    keyed = table.add_column(0, "_healpix_29", [keys_of(table)])
    return keyed.sort_by([(name, "ascending") for name in ("_healpix_29", *then)])


def snapshot(path):
    return {str(file.relative_to(path)): file.read_bytes() for file in path.rglob("*") if file.is_file()}


def assert_sound(path):
    assert not hats_core.verify(path).problems


def assert_margin_bounds(table, margin, tiles, arcsec):
    """Every row within the threshold of each tile is in its margin, once, and none beyond 1.25 times that."""
    stored, keys, ids = leaves(margin), keys_of(table), table["id"].to_numpy()
    points = vectors(table["ra"].to_numpy(), table["dec"].to_numpy())
    assert set(stored) <= set(tiles)
    for order, pixel in tiles:
        step = int(min(max(400_000 * 20 / 2**order / arcsec, 8), 4000))
        outline = vectors(*hpgeom.boundaries(2**order, pixel, step=step))
        error = np.linalg.norm(np.diff(outline, axis=0), axis=1).max() / 2
        chords, _ = cKDTree(outline).query(points, distance_upper_bound=np.radians(arcsec / 3600) * 2 + error)
        distance = np.degrees(2 * np.arcsin(np.minimum(chords / 2, 1))) * 3600
        outside = keys >> 2 * (29 - order) != pixel
        held = stored[order, pixel]["id"].to_pylist() if (order, pixel) in stored else []
        assert len(held) == len(set(held))
        assert set(ids[outside & (distance <= arcsec)]) <= set(held)
        assert set(held) <= set(ids[outside & (distance <= 1.25 * arcsec + np.degrees(error) * 3600)])
    for rows in stored.values():
        assert (np.diff(rows["_healpix_29"].to_numpy()) >= 0).all()
