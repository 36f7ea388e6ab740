"""Finding or making the axes of a picture, and its title, legend and colour bar."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from hats_core.arrays import Floats
from hats_core.errors import ArgumentError, printable
from hats_core.plot.options import Options
from hats_core.plot.view import WIDEST_FIELD, Framing, View, frame_name, wcs_frame

if TYPE_CHECKING:
    from astropy.visualization.wcsaxes import WCSAxes
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable
    from matplotlib.figure import Figure

Picture: TypeAlias = "tuple[Figure, Axes]"
#: For text of a user's, in which `$` starts no formula.
AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}
_AXIS_NAMES = {
    "RA": ("Right ascension", "Declination"),
    "GLON": ("Galactic longitude", "Galactic latitude"),
    "ELON": ("Ecliptic longitude", "Ecliptic latitude"),
}


@dataclass(frozen=True)
class _Shown:
    view: View
    framing: Framing


# The axes that we have put a map on, so that another can be drawn over it.
_SHOWN: WeakKeyDictionary[Axes, _Shown] = WeakKeyDictionary()


def _has_map(ax: Axes) -> bool:
    """Plain axes hold their grid in a child, which clearing them removes."""
    return getattr(ax, "wcs", None) is not None or (ax in _SHOWN and bool(ax.child_axes))


def find_map(figure: Figure | None) -> Axes | None:
    return next(filter(_has_map, figure.axes if figure else ()), None)


def current_map(options: Options) -> Axes | None:
    """The map in pyplot's current figure, if there is one and it has the view that is asked for."""
    import matplotlib.pyplot as plt

    ax = find_map(plt.gcf()) if plt.get_fignums() else None
    return ax if ax is not None and _has_view(ax, options) else None


def frame_of_map(ax: Axes | None, figure: Figure | None) -> str:
    """The frame of the positions that were first drawn on a map."""
    ax = ax or find_map(figure)
    return _SHOWN[ax].view.frame if ax is not None and ax in _SHOWN else "equatorial"


def fixed_view(options: Options) -> View | None:
    """The view, if it does not depend on the data."""
    ax, framing = options.ax or find_map(options.fig), options.framing
    if ax is not None and _has_map(ax):
        return _view_of_axes(ax, options)
    if options.wcs is not None:
        if framing.centre or framing.field or framing.projection != "MOL" or options.map_frame:
            raise ArgumentError("A wcs sets the frame, projection, center and fov itself. Leave those out.")
        return View.of_wcs(options.wcs, options.frame)
    return framing.view(np.empty(0), np.empty(0), options.frame) if framing.centre and framing.field else None


def _has_view(ax: Any, options: Options) -> bool:
    """Whether a map agrees with all that the options say about the view."""
    wcs = _SHOWN[ax].view.wcs if ax in _SHOWN else ax.wcs
    held = _SHOWN[ax].framing if ax in _SHOWN else Framing(frame_name(wcs))
    asked = replace(options, map_frame=options.map_frame or held.frame or options.frame).framing
    return (
        options.map_frame in (None, held.frame)
        and asked.projection in ("MOL", wcs.wcs.ctype[0][-3:])
        and asked.centre in (None, held.centre)
        and asked.field in (None, held.field)
        and (options.wcs is None or wcs.wcs.compare(options.wcs.wcs))
    )


def _view_of_axes(ax: Any, options: Options) -> View:
    view = _SHOWN[ax].view if ax in _SHOWN else View.of_wcs(ax.wcs, options.frame)
    if not _has_view(ax, options):
        raise ArgumentError(
            "These axes hold a map with another frame, projection, center or fov. Use new axes."
        )
    if ax not in _SHOWN and ax.get_autoscale_on() and not ax.has_data():
        return view  # new axes of the user's, which have no limits yet
    return replace(view, frame=options.frame, xlim=ax.get_xlim(), ylim=ax.get_ylim())


def open_map(extent: tuple[Floats, Floats], options: Options) -> tuple[Axes, View]:
    """Axes with a grid, on which the positions of `extent` fit unless the options say otherwise."""
    view = fixed_view(options) or options.framing.view(*extent, options.frame)
    ax = options.ax or find_map(options.fig)
    if ax is None or not _has_map(ax):
        ax = _add_map(view, options)
        _SHOWN[ax] = _Shown(view, options.framing if options.wcs is None else Framing(frame_name(view.wcs)))
    ax.set(xlim=view.xlim, ylim=view.ylim, aspect="equal")
    return ax, view


def _add_map(view: View, options: Options) -> Axes:
    from astropy.visualization.wcsaxes import WCSAxes
    from astropy.visualization.wcsaxes.frame import EllipticalFrame, RectangularFrame

    frame_class = options.frame_class or (EllipticalFrame if view.is_ellipse else RectangularFrame)
    sky: dict[str, Any] = {"axes_class": WCSAxes, "wcs": view.wcs, "frame_class": frame_class}
    if (ax := options.ax) is None:
        width, height = view.size
        size = (10.5, 5.4) if width > 1.9 * height else (5 * width / height + 2, 5.8)
        ax = grid = open_figure(options, size).add_subplot(**sky)
    elif ax.name == "rectilinear":
        # Axes cannot change their class, so these show the data, and others over them the coordinates.
        ax.set(xticks=[], yticks=[], frame_on=False)
        grid = ax.inset_axes((0, 0, 1, 1), sharex=ax, sharey=ax, **sky)
        grid.patch.set_visible(False)
    else:
        raise ArgumentError(f"ax has the projection {ax.name}. Give plain axes, or Astropy's WCSAxes.")
    _draw_grid(grid, view, issubclass(frame_class, EllipticalFrame))
    return ax


def _draw_grid(ax: WCSAxes, view: View, is_ellipse: bool) -> None:
    from astropy.units import deg
    from matplotlib.patheffects import withStroke

    parameters = view.wcs.wcs
    lon, lat = ax.coords[parameters.lng], ax.coords[parameters.lat]
    if parameters.lngtyp == "ELON":
        _declare_ecliptic(ax, view)
    for axis, name in zip((lon, lat), _AXIS_NAMES.get(parameters.lngtyp, ("", "")), strict=True):
        axis.set_format_unit(deg, decimal=True, show_decimal_unit=True)
        axis.set_ticklabel(size=9, exclude_overlapping=True, simplify=False)
        axis.set_axislabel(name)
    if is_ellipse or view.size[0] > math.radians(WIDEST_FIELD):
        lon.set_ticks(spacing=60 * deg)
        lat.set_ticks(spacing=30 * deg)
    if is_ellipse:
        lon.set_ticklabel(path_effects=[withStroke(linewidth=2.5, foreground="white")])
        for axis in (lon, lat):  # Astropy would put one name across the map
            axis.set_axislabel(axis.get_axislabel(), visible=False)
        names = _AXIS_NAMES.get(parameters.lngtyp, ("", ""))
        ax.annotate(names[0], (0.5, 0), (0, -8), "axes fraction", "offset points", ha="center", va="top")
        side = {"ha": "right", "va": "center", "rotation": 90}
        ax.annotate(names[1], (0, 0.5), (-24, 0), "axes fraction", "offset points", **side)
    ax.coords.grid(color="#8a9099", linewidth=0.5, alpha=0.7)


def _declare_ecliptic(ax: WCSAxes, view: View) -> None:
    """Astropy takes ecliptic axes for equatorial ones, and would misplace what users draw in other frames."""
    from astropy.coordinates import frame_transform_graph

    ax._transform_pixel2world.frame_out = frame_transform_graph.lookup_name(wcs_frame(view.wcs))()


def open_figure(options: Options, usual_size: tuple[float, float]) -> Figure:
    if options.fig is not None:
        return options.fig
    import matplotlib.pyplot as plt

    return plt.figure(figsize=options.figsize or usual_size, layout="compressed")


def finish_picture(ax: Axes, title: str | None) -> Picture:
    if title:
        ax.set_title(printable(title), pad=10, **AS_TYPED)
    figure: Any = ax.figure.figure  # the whole, if the axes are in a subfigure
    return figure, ax


def add_colour_bar(ax: Axes, coloured: ScalarMappable, label: str | None, **more: Any) -> None:
    bar = ax.figure.colorbar(coloured, ax=ax, shrink=0.8, aspect=28, pad=0.02, **more)
    bar.set_label(printable(label or ""), **AS_TYPED)
    if "ticks" in more:
        bar.minorticks_off()


def add_to_legend(ax: Axes, artist: Artist, label: str) -> None:
    """Name this artist, together with all named before."""
    artist.set_label(printable(label))
    drawn = [*ax.patches, *ax.collections, *ax.lines]
    named = [each for each in drawn if each.get_label() and not str(each.get_label()).startswith("_child")]
    legend = ax.legend(named, [""] * len(named), loc="upper right")
    for text, each in zip(legend.get_texts(), named, strict=True):
        text.set(text=each.get_label(), **AS_TYPED)
