"""Simulate a survey of 2016 and one of 2000, and draw what proper motions and errors do for their match.

Usage: python matching.py FOLDER [STARS]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import hats_core

folder, count = Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 200_000
rng = np.random.default_rng(0)

ra, dec = rng.uniform(170, 190, count), rng.uniform(-1, 1, count)
pmra, pmdec = rng.normal(0, 1, (2, count)) * rng.lognormal(3.3, 0.7, count)  # mas a year
sigma = rng.uniform(0.03, 0.15, count)  # arcsec
east, north = -16 * np.array([pmra, pmdec]) / 1000 + rng.normal(0, sigma, (2, count))
then = {"ra": ra + east / 3600 / np.cos(np.radians(dec)), "dec": dec + north / 3600, "sigma": sigma}
old = hats_core.from_dataframe(pd.DataFrame(then), catalog_name="old")
new = hats_core.from_dataframe(
    pd.DataFrame({"ra": ra, "dec": dec, "pmra": pmra, "pmdec": pmdec}), catalog_name="new"
)

moved, bins = new.at_epoch(2000.0, epoch=2016.0), {"bins": 100, "range": (0, 3), "log": True}
figure, ax = new.crossmatch(old, radius_arcsec=3).plot_histogram("_dist_arcsec", **bins, label="as stored")
moved.crossmatch(old, radius_arcsec=3).plot_histogram(
    "_dist_arcsec",
    **bins,
    ax=ax,
    color="crimson",
    label="at_epoch(2000)",
    title="Distance to the counterpart",
)
ax.legend()
figure.savefig(folder / "separations.png", dpi=80)

for name, stars in {"as stored": new, "at the same epoch": moved}.items():
    pairs = stars.crossmatch(old, radius_arcsec=3, errors=(0.001, "sigma"), max_sigma=3)
    print(f"{len(pairs.compute()) / count:.0%} of the stars are within 3 sigma {name}")
