"""Match the bright rows of one field against a second survey: crossmatch.py LEFT RIGHT"""

import sys

import hats_core

left, right = (hats_core.open_catalog(path, columns=["id", "ra", "dec", "mag"]) for path in sys.argv[1:])
matches = (
    left.cone_search(ra=180, dec=10, radius_arcsec=3600)
    .query("mag < 19")
    .crossmatch(right, radius_arcsec=1, suffixes=("_left", "_right"), require_right_margin=True)
)
frame = matches.compute()  # nothing was read until now
print(frame[["id_left", "id_right", "_dist_arcsec"]])
print(f"{len(frame):,} pairs, a median of {frame['_dist_arcsec'].median():.2f} arcsec apart")
