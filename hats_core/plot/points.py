"""A map with a mark for each position."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from hats_core.errors import ArgumentError
from hats_core.plot.axes import add_colour_bar, add_to_legend, finish_picture, open_map
from hats_core.plot.options import ALIASES, COLOURED, MAP, USUAL_COLOUR, Options, to_floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_NO_VALUE_COLOUR = "#b8bcc2"
_PER_POINT = ("s", "c", "values", "color", "facecolor", "edgecolor", "linewidth", "alpha")


def plot_points(
    ra: npt.ArrayLike,
    dec: npt.ArrayLike,
    *,
    values: npt.ArrayLike | None = None,
    label: str | None = None,
    title: str | None = None,
    frame: str = "equatorial",
    **options: Any,
) -> tuple[Figure, Axes]:
    """Mark positions. The marks are sized and coloured for those in view.

    Parameters
    ----------
    ra, dec
        In degrees. Positions that are not valid are left out.
    values : optional
        Numbers that colour the marks. A mark with none is grey.
    label : str, optional
        Names the colour bar or, with no `values`, the marks in a legend.
    title, frame, **options
        As in `plot_density`, and those of Matplotlib's `scatter`, such as `s`, `c` and `marker`.

    Returns
    -------
    Figure, Axes

    Examples
    --------
    >>> figure, ax = gaia.plot_density()
    >>> plot_points([56.75], [24.12], ax=ax, marker="x", color="red", label="Pleiades")
    """
    from matplotlib.collections import PathCollection

    lon, lat = to_floats(ra), to_floats(dec)
    size, marker, colour = (options.pop(name, None) for name in ("s", "marker", "c"))
    keeps_valueless = options.pop("plotnonfinite", True)
    if colour is not None and values is not None:
        raise ArgumentError("The marks are coloured by values already. Leave out c.")
    if colour is not None and np.shape(colour) == lon.shape and np.asarray(colour).dtype.kind in "biuf":
        values = colour
    elif colour is not None:
        options["color"] = colour
    chosen = Options.of(frame, options, (*MAP, *(() if values is None else COLOURED)), PathCollection)
    shades = None if values is None else to_floats(values)
    if shades is not None:
        chosen.refuse_one_colour()
    if lon.ndim > 1 or lat.shape != lon.shape or (shades is not None and shades.shape != lon.shape):
        raise ArgumentError("Give one right ascension, one declination and at most one value for each point.")
    shown = np.flatnonzero(np.isfinite(lon) & (np.abs(lat) <= 90))
    ax, view = open_map((lon[shown], lat[shown]), chosen)
    x, y = view.project(lon[shown], lat[shown])
    inside = view.shows(x, y)
    shown = shown[inside]
    style: dict[str, Any] = {"rasterized": len(shown) > 10_000, "zorder": 2}
    style["s"] = np.clip(40_000 / max(len(shown), 1), 0.3, 20) if size is None else size
    if not marker and not {"edgecolor", "facecolor"} & set(chosen.style):
        style["linewidth"] = 0  # an outline would swamp a small mark
    if shades is not None:
        cmap = chosen.colour_map().with_extremes(bad=_NO_VALUE_COLOUR)
        style |= {**chosen.colouring(), "c": shades, "cmap": cmap, "plotnonfinite": keeps_valueless}
    elif "facecolor" not in chosen.style:
        style["color"] = USUAL_COLOUR
    for name, value in (style | dict(chosen.style)).items():
        is_per_point = _is_for_each_point(name, value) and len(value) == len(lon)
        style[name] = np.asarray(value)[shown] if is_per_point else value
    marks = ax.scatter(x[inside], y[inside], marker=marker, **style)
    if shades is not None and chosen.cbar:
        add_colour_bar(ax, marks, label)
    elif shades is None and label:
        add_to_legend(ax, marks, label)
    return finish_picture(ax, title)


def has_values_for_each_point(options: Mapping[str, Any]) -> bool:
    return any(_is_for_each_point(ALIASES.get(name, name), value) for name, value in options.items())


def _is_for_each_point(name: str, value: Any) -> bool:
    from matplotlib.colors import is_color_like

    return name in _PER_POINT and np.ndim(value) > 0 and not ("color" in name and is_color_like(value))
