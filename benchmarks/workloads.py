"""Generate the benchmarks' surveys: seeded, in no spatial order, and as uneven as the Milky Way."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

_FILES = 8
_GALACTIC_POLE, _GALACTIC_CENTRE = (192.85948, 27.12825), (266.40499, -28.93617)  # ICRS degrees
_KINDS = {"star": 0.8, "galaxy": 0.1, "qso": 0.02, "unknown": 0.08}


@dataclass(frozen=True)
class Workload:
    rows: int
    bands: int  #: each adds a magnitude and its error to six other columns
    suffix: str
    is_counterpart: bool = False  #: every second row, seen again about 0.3 arcsec away


WORKLOADS = {
    "parquet": Workload(20_000_000, 2, "parquet"),
    "csv": Workload(4_000_000, 12, "csv"),
    "fits": Workload(8_000_000, 12, "fits"),
    "other": Workload(20_000_000, 2, "parquet", is_counterpart=True),
    "small": Workload(100_000, 2, "csv"),
}


def _unit(lon: np.ndarray | float, lat: np.ndarray | float) -> np.ndarray:
    lon, lat = np.radians(lon), np.radians(lat)
    return np.array([np.cos(lon) * np.cos(lat), np.sin(lon) * np.cos(lat), np.sin(lat)])


def positions(rng: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """55% in a disc, 17% in a bulge, 3% in a satellite where the LMC is, and 25% anywhere."""
    disc, bulge, satellite, halo = rng.multinomial(rows, [0.55, 0.17, 0.03, 0.25])
    components = [
        (rng.uniform(0, 360, disc), rng.laplace(0, 6, disc).clip(-89, 89)),
        (rng.normal(0, 7, bulge), rng.normal(0, 7, bulge)),
        (rng.normal(280.5, 1.5, satellite), rng.normal(-32.9, 1.5, satellite)),
        (rng.uniform(0, 360, halo), np.degrees(np.arcsin(rng.uniform(-1, 1, halo)))),
    ]
    centre, pole = _unit(*_GALACTIC_CENTRE), _unit(*_GALACTIC_POLE)
    to_icrs = np.column_stack([centre, np.cross(pole, centre), pole])
    x, y, z = to_icrs @ _unit(*np.concatenate(components, axis=1)[:, rng.permutation(rows)])
    return np.degrees(np.arctan2(y, x)) % 360, np.degrees(np.arctan2(z, np.hypot(x, y)))


def survey_file(workload: Workload, rows: int, seed: int, number: int) -> pa.Table:
    """The rows of one file. Their ids have 19 digits, and no other file below number 1024 has them."""
    rng = np.random.default_rng([seed, number])
    ra, dec = positions(rng, rows)
    columns = {
        "id": 4 * 10**18 + 7919 * (1024 * rng.permutation(rows) + number),
        "ra": ra,
        "dec": dec,
        "parallax": pa.array(rng.exponential(0.6, rows), mask=rng.random(rows) < 0.2),
        "n_obs": rng.poisson(40, rows).astype(np.int32),
        "kind": pa.array(list(_KINDS)).take(rng.choice(len(_KINDS), rows, p=list(_KINDS.values()))),
    }
    for band in range(workload.bands):
        columns[f"mag_{band}"] = np.round(21 - rng.exponential(1.5, rows), 4).astype(np.float32)
        columns[f"err_{band}"] = np.round(rng.lognormal(-4, 1, rows), 5).astype(np.float32)
    if not workload.is_counterpart:
        return pa.table(columns)
    east, north = rng.normal(0, 0.3 / 3600, (2, rows))
    columns["dec"] = (dec + north).clip(-90, 90)
    columns["ra"] = (ra + east / np.cos(np.radians(dec)).clip(1e-3)) % 360
    return pa.table(columns).take(np.arange(0, rows, 2))


def _save(table: pa.Table, file: Path) -> None:
    if file.suffix == ".parquet":
        pq.write_table(table, file, row_group_size=500_000)
    elif file.suffix == ".csv":
        pyarrow.csv.write_csv(table, file)
    else:
        from astropy.table import Table

        fits = Table({name: table[name].to_numpy() for name in table.column_names})
        fits["kind"] = fits["kind"].astype("S7")
        fits["ra"].unit, fits["dec"].unit, fits["parallax"].unit = "deg", "deg", "mas"
        fits.write(file, overwrite=True)


def generated(parent: Path, name: str, scale: float = 1, seed: int = 0) -> Path:
    """The folder of a workload's files, which are made unless it exists."""
    folder, workload = parent / name, WORKLOADS[name]
    if not folder.exists():
        unfinished, files = parent / f"{name}.unfinished", round(_FILES * max(scale, 1))
        unfinished.mkdir(parents=True, exist_ok=True)
        for number in range(files):
            table = survey_file(workload, int(workload.rows * scale) // files, seed, number)
            _save(table, unfinished / f"part_{number:03}.{workload.suffix}")
        unfinished.rename(folder)
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", choices=list(WORKLOADS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for each in options.names:
        print("Generated", generated(options.folder, each, options.scale, options.seed))
