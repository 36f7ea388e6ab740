"""Sky maps and summary pages of catalogs. matplotlib is imported only when something is drawn."""

from hats_core.plot.maps import plot_coverage, plot_density, plot_pixels, plot_points
from hats_core.plot.summary import Illustrator

__all__ = ["Illustrator", "plot_coverage", "plot_density", "plot_pixels", "plot_points"]
