"""Seeded tables of rows on the sky."""

import hpgeom
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def scatter(rng, ra, dec, degrees):
    """Points moved at random by about so many degrees, which is even at the poles too."""
    moved = vectors(ra, dec) + rng.normal(0, np.radians(degrees), (len(ra), 3))
    x, y, z = (moved / np.linalg.norm(moved, axis=1, keepdims=True)).T
    return np.degrees(np.arctan2(y, x)) % 360, np.degrees(np.arcsin(z))


def vectors(ra, dec):
    ra, dec = np.radians(ra), np.radians(dec)
    return np.stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)], axis=-1)


def survey(rows, seed=0, spots=((0, 0, 2), (10, 90, 1), (200, -41.8, 4)), halo=0.3, first_id=0):
    """Clumps at `spots` of (ra, dec, degrees), and a share `halo` of the rows all over the sky."""
    rng = np.random.default_rng(seed)
    centre_ra, centre_dec, width = np.array(spots, float)[rng.integers(len(spots), size=rows)].T
    ra, dec = scatter(rng, centre_ra, centre_dec, width[:, None])
    anywhere = rng.random(rows) < halo
    return pa.table(
        {
            "id": first_id + rng.permutation(rows),
            "ra": np.where(anywhere, rng.uniform(0, 360, rows), ra),
            "dec": np.where(anywhere, np.degrees(np.arcsin(rng.uniform(-1, 1, rows))), dec),
            "mag": pa.array(rng.normal(18, 2, rows).astype("f4"), mask=rng.random(rows) < 0.1),
            "kind": pa.array(rng.choice(["star", "galaxy", "étoile", ""], rows).tolist()),
        }
    )


def with_light_curves(table, seed=0):
    """With a nested column `lc` of up to four visits a row, some null."""
    rng = np.random.default_rng(seed)
    offsets = pa.array(np.cumsum([0, *rng.integers(0, 5, len(table))]), pa.int32())
    visits = offsets[-1].as_py()
    fields = {"t": rng.random(visits), "band": rng.choice(list("ugr"), visits).tolist()}
    lists = [pa.ListArray.from_arrays(offsets, pa.array(values)) for values in fields.values()]
    missing = pa.array(rng.random(len(table)) < 0.1)
    return table.append_column("lc", pa.StructArray.from_arrays(lists, list(fields), mask=missing))


def crowded_field(rows, seed=0, first_id=0):
    """Light curves around (45, 40), in one tile. zstd shrinks the rounded `lc.flux`, and not `lc.t`."""
    table = with_light_curves(survey(rows, seed, ((45, 40, 1),), halo=0, first_id=first_id))
    curves = table["lc"].combine_chunks()
    times = curves.field("t")
    flux = np.random.default_rng(seed).normal(20, 1, len(times.values)).round(2)
    lists = [times, pa.ListArray.from_arrays(times.offsets, flux)]
    curves = pa.StructArray.from_arrays(lists, ["t", "flux"], mask=curves.is_null())
    return table.drop_columns("lc").append_column("lc", curves)


def keys_of(table):
    return hpgeom.angle_to_pixel(2**29, table["ra"].to_numpy(), table["dec"].to_numpy())


def saved(table, folder, files=3):
    """The table as some Parquet files in a folder."""
    folder.mkdir(parents=True, exist_ok=True)
    step = -(-len(table) // files)
    for number, first in enumerate(range(0, len(table), step)):
        pq.write_table(table[first : first + step], folder / f"part{number:03}.parquet")
    return folder
