"""Simulate a survey of stars, and draw its colour-magnitude diagram and a map of its parallaxes.

Usage: python summaries.py FOLDER [STARS]
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from astropy.coordinates import SkyCoord

import hats_core

folder, count = Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 2_000_000
rng = np.random.default_rng(0)

# Dwarfs and a few giants, in a disc 300 parsecs thick.
x, y, z = rng.normal(0, 900, count), rng.normal(0, 900, count), rng.laplace(0, 300, count)
parsecs = np.sqrt(x**2 + y**2 + z**2)
is_giant = rng.random(count) < 0.08
colour = np.where(is_giant, 0.65 + rng.exponential(0.15, count), 1.9 * rng.beta(3, 2.5, count) - 0.3)
absolute = np.where(is_giant, 3 - 6 * np.tanh(1.5 * (colour - 0.65)), 2 + 4.5 * colour + colour**3)
r = absolute + rng.normal(0, 0.3, count) + 5 * np.log10(parsecs / 10)
places = SkyCoord(np.arctan2(y, x), np.arcsin(z / parsecs), unit="rad", frame="galactic").icrs
columns = {"ra": places.ra.deg, "dec": places.dec.deg, "parallax": 1000 / parsecs, "r": r}
table = pa.table({**columns, "g": r + colour + rng.normal(0, 0.02, count)})
hats_core.from_dataframe(table, catalog_name="stars").write_catalog(folder / "stars", overwrite=True)

stars = hats_core.open_catalog(folder / "stars").assign(
    colour="g - r", absolute="r + 5 * log10(parallax) - 10"
)
near = stars.query("parallax > 0.5")
figure, _ = near.plot_histogram("colour", "absolute", bins=200, range=[(-0.4, 1.8), (13, -3)], log=True)
figure.savefig(folder / "colour-magnitude.png", dpi=80)
figure, _ = stars.plot_sky_map("parallax", "mean", order=5)
figure.savefig(folder / "mean-parallax.png", dpi=80)

print(stars.aggregate({"*": "count", "absolute": ["median", "std"]}, by="floor(colour * 2) / 2"))
print("Nearest:", stars.nlargest(3, "parallax")["parallax"].tolist())
