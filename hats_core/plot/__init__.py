"""Sky maps, histograms and summary pages of catalogs. matplotlib is imported only when something is drawn."""

from hats_core.plot.histograms import plot_histogram
from hats_core.plot.maps import plot_cells, plot_coverage, plot_density, plot_pixels
from hats_core.plot.points import plot_points
from hats_core.plot.summary import Illustrator

__all__ = [
    "Illustrator",
    "plot_cells",
    "plot_coverage",
    "plot_density",
    "plot_histogram",
    "plot_pixels",
    "plot_points",
]
