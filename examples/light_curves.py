"""Pack each object's detections into a nested column, and store that: light_curves.py OUTPUT_DIR"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import hats_core

rng = np.random.default_rng(0)
stars = pd.DataFrame({"id": range(500), "ra": rng.uniform(179, 181, 500), "dec": rng.uniform(9, 11, 500)})
visits = stars.sample(10_000, replace=True, random_state=0, ignore_index=True)
visits = visits.assign(mjd=rng.uniform(60_000, 61_000, len(visits)), mag=rng.normal(18, 0.2, len(visits)))

objects, sources = (hats_core.from_dataframe(frame) for frame in (stars, visits))
path = Path(sys.argv[1]) / "light_curves"
objects.join_nested(sources, left_on="id", right_on="id", nested_column_name="lc").write_catalog(path)

# Only the named fields of the nested column are read. A condition on one selects detections.
curves = hats_core.open_catalog(path, columns=["id", "lc.mjd", "lc.mag"]).query("lc.mjd < 60500").compute()
print(curves.head())
print(f"{len(curves)} stars have {len(curves['lc.mag']):,} detections before MJD 60500")
