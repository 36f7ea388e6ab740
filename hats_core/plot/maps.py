"""Maps of parts of the sky: of density, any value for each cell, tiles, coverage and regions."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from hats_core.arrays import Floats, Ints
from hats_core.errors import ArgumentError
from hats_core.format.skymap import SkyMap
from hats_core.plot.axes import add_colour_bar, finish_picture, open_map
from hats_core.plot.canvas import Canvas
from hats_core.plot.density import Density
from hats_core.plot.options import COLOURED, MAP, USUAL_COLOUR, Options, to_floats
from hats_core.sky import healpix
from hats_core.sky.pixels import Tiles, merge_ranges
from hats_core.sky.ranges import WHOLE_SKY
from hats_core.sky.regions import Region

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LEAST_OUTLINED_DOTS = 5
_OF_FILL = ("alpha", "zorder", "visible", "label")


def plot_density(
    skymap: SkyMap,
    *,
    title: str | None = None,
    frame: str = "equatorial",
    order: int | None = None,
    unit: Any = "deg",
    searched: Ints | None = None,
    **options: Any,
) -> tuple[Figure, Axes]:
    """Map the rows per square degree.

    Parameters
    ----------
    skymap : SkyMap
        The rows in each cell.
    title : str, optional
        Shown as typed.
    frame : {"equatorial", "galactic", "ecliptic"}
        What the positions are in.
    order : int, optional
        Of the cells that are shown. By default it suits the view and the number of rows.
    unit : str or astropy.units.Unit, default "deg"
        The angle whose square is the unit of area, such as ``"arcmin"``.
    searched : array of shape (n, 2), optional
        The ranges of `_healpix_29` in which the rows were counted, if not the whole sky.
    **options
        For every map: `center`, a `SkyCoord` or degrees; `fov`, an angle or (width, height), where more
        than 120 degrees is the whole sky; `projection`, a WCS code such as ``"AIT"``; `map_frame`, the frame
        to show; or else a `wcs`. By default the view fits the data. `ax` is plain axes, a `WCSAxes` or an
        earlier map to draw over; new axes take `fig` or `figsize`, and `frame_class`. With a colour bar:
        `cmap`, `norm`, `vmin`, `vmax`, and ``cbar=False`` to leave it out. Any other is a property of
        Matplotlib's, such as `alpha` or `edgecolor`.

    Returns
    -------
    Figure, Axes
        The axes are Astropy's `WCSAxes`, unless plain ones were given.
    """
    chosen = _patch_options(frame, options, COLOURED)
    chosen.refuse_one_colour()
    if order is not None and order not in range(skymap.order + 1):
        raise ArgumentError(f"order must be from 0 to the sky map's {skymap.order}, not {order!r}.")
    square_degrees, label = _unit_of_area("deg" if unit is None else unit)
    density = Density(skymap, WHOLE_SKY if searched is None else searched)
    density = density if order is None else density.at(order)
    canvas = _open_canvas(*density.pieces()[:2], chosen)
    if len(skymap.cells):
        density = density.smoothed(canvas.dot, min(canvas.view.size)) if order is None else density
        starts, ends, cells = density.pieces()
        numbers = np.append(cells, -1)[canvas.locate(starts, ends)]
        values = square_degrees * density.per_square_degree(least_share=0.5 if order is None else 0)
        shown = values[numbers[numbers >= 0]]
        # Where few values are near the greatest, a linear scale would hide the rest.
        is_wide = (
            len(shown) and shown.max() > 5 * np.median(shown) and (chosen.vmin is None or chosen.vmin > 0)
        )
        chosen = replace(chosen, norm=chosen.norm or ("log" if is_wide else None))
        _paint_values(canvas, numbers, values, density.skymap.order, label, chosen)
    return finish_picture(canvas.ax, title)


def _unit_of_area(angle: Any) -> tuple[float, str]:
    """The square of a unit of angle in square degrees, and the name of a density in it."""
    from astropy.units import Unit

    try:
        unit = Unit(angle)
        return unit.to("deg") ** 2, f"Rows per square {'degree' if unit == 'deg' else unit}"
    except (TypeError, ValueError):
        raise ArgumentError(f"unit must be one of angle, such as 'arcmin', not {angle!r}.") from None


def plot_cells(
    values: npt.ArrayLike,
    *,
    cells: npt.ArrayLike | None = None,
    order: int | None = None,
    label: str | None = None,
    title: str | None = None,
    frame: str = "equatorial",
    **options: Any,
) -> tuple[Figure, Axes]:
    """Map a value for each HEALPix cell.

    Parameters
    ----------
    values
        ``12 * 4**order`` numbers in nested order, or one for each of `cells`. NaN is left blank.
    cells, order : optional
        The nested numbers of the cells that have values, and their order.
    label : str, optional
        For the colour bar.
    title, frame, **options
        As in `plot_density`.

    Returns
    -------
    Figure, Axes

    Examples
    --------
    >>> figure, ax = plot_cells(numpy.arange(192), label="Cell number", projection="AIT")
    """
    chosen = _patch_options(frame, options, COLOURED)
    chosen.refuse_one_colour()
    order, numbers, shades = _checked_cells(to_floats(values), cells, order)
    starts, ends = numbers << healpix.key_shift(order), (numbers + 1) << healpix.key_shift(order)
    canvas = _open_canvas(starts, ends, chosen)
    if len(shades):
        _paint_values(canvas, canvas.locate(starts, ends), shades, order, label, chosen)
    return finish_picture(canvas.ax, title)


def _checked_cells(
    values: Floats, cells: npt.ArrayLike | None, order: int | None
) -> tuple[int, Ints, Floats]:
    """The order, and the cells that have a value, ascending, with their values."""
    if cells is None:
        order = max((values.size // 12).bit_length() // 2, 0) if order is None else order
        if values.shape != (12 * 4**order,):
            raise ArgumentError(f"A whole map has 12 * 4**order values, not {values.size:,}. Give its cells.")
        return order, np.flatnonzero(np.isfinite(values)), values[np.isfinite(values)]
    numbers, places = np.unique(cells, return_index=True)
    if (
        order is None
        or order not in range(healpix.KEY_ORDER + 1)
        or numbers.shape != values.shape
        or (
            len(numbers)
            and (numbers.dtype.kind not in "iu" or numbers[0] < 0 or numbers[-1] >= 12 * 4**order)
        )
    ):
        raise ArgumentError("cells must be distinct numbers of cells of the given order, one for each value.")
    kept = np.isfinite(values[places])
    return order, numbers[kept].astype(np.int64), values[places][kept]


def plot_pixels(
    tiles: Tiles,
    *,
    title: str | None = None,
    frame: str = "equatorial",
    color_by_order: bool | None = None,
    **options: Any,
) -> tuple[Figure, Axes]:
    """Map tiles with their outlines, coloured by order unless they are given one `facecolor`.

    The other arguments and the result are those of `plot_density`.
    """
    chosen = _patch_options(frame, options, COLOURED)
    if color_by_order:
        chosen.refuse_one_colour()
    elif color_by_order is None:
        color_by_order = not {"color", "facecolor", "fill"} & set(chosen.style)
    if not color_by_order and (chosen.norm, chosen.vmin, chosen.vmax) != (None, None, None):
        raise ArgumentError("Tiles of one colour have no scale. Leave out norm, vmin and vmax.")
    canvas = _open_canvas(tiles.starts, tiles.ends, chosen)
    if not len(tiles):
        return finish_picture(canvas.ax, title)
    numbers = canvas.locate(tiles.starts, tiles.ends)
    if color_by_order:
        orders = np.arange(tiles.orders.min(), tiles.orders.max() + 1)
        chosen = replace(_in_steps(chosen, orders), style={"edgecolor": "white", **chosen.style})
        _paint_values(canvas, numbers, tiles.orders, tiles.orders, "HEALPix order", chosen, ticks=orders)
    else:
        style = _shape_style(chosen, chosen.colour_map()(0.5) if chosen.cmap else USUAL_COLOUR)
        canvas.trace(np.where(numbers >= 0, 0, -1), style)
        edge = chosen.style.get("edgecolor", "white" if style["fill"] else style["edgecolor"])
        _outline_cells(canvas, numbers, tiles.orders, {**chosen.style, "edgecolor": edge})
    return finish_picture(canvas.ax, title)


def _in_steps(options: Options, orders: Ints) -> Options:
    """With one colour for each order, unless the caller has chosen a scale."""
    from matplotlib.colors import BoundaryNorm, ListedColormap

    if (options.norm, options.vmin, options.vmax) != (None, None, None):
        return options
    colours = options.colour_map()(np.linspace(0.25, min(0.25 + 0.15 * len(orders), 0.95), len(orders)))
    steps = BoundaryNorm([*(orders - 0.5), orders[-1] + 0.5], len(orders))
    return replace(options, cmap=ListedColormap(colours), norm=steps)


def plot_coverage(
    ranges: Ints, *, title: str | None = None, frame: str = "equatorial", **options: Any
) -> tuple[Figure, Axes]:
    """Shade half-open ranges of `_healpix_29`, with shape (n, 2), in one `color`. See `plot_density`."""
    chosen = _patch_options(frame, options)
    starts, ends = merge_ranges(np.asarray(ranges, np.int64).reshape(-1, 2)).T
    canvas = _open_canvas(starts, ends, chosen)
    canvas.trace(np.where(canvas.locate(starts, ends) >= 0, 0, -1), _shape_style(chosen, USUAL_COLOUR))
    return finish_picture(canvas.ax, title)


def plot_region(
    region: Region | Ints, *, title: str | None = None, frame: str = "equatorial", **options: Any
) -> tuple[Figure, Axes]:
    """Outline a region, or sorted ranges of keys. See `plot_density`."""
    chosen = _patch_options(frame, options)
    starts, ends = (region.cover.outer if isinstance(region, Region) else region).T
    canvas = _open_canvas(starts, ends, chosen)
    inside = canvas.locate_region(region) if isinstance(region, Region) else canvas.locate(starts, ends) >= 0
    usual = {"linewidth": 1.5, "zorder": 2.4, "fill": bool({"color", "facecolor"} & set(chosen.style))}
    canvas.trace(
        np.where(inside, 0, -1), _shape_style(replace(chosen, style=usual | dict(chosen.style)), "crimson")
    )
    return finish_picture(canvas.ax, title)


def _patch_options(frame: str, options: dict[str, Any], own: tuple[str, ...] = ()) -> Options:
    from matplotlib.patches import Patch

    return Options.of(frame, options, (*MAP, *own), Patch)


def _shape_style(options: Options, usual_colour: Any) -> dict[str, Any]:
    style = {"fill": True, "linewidth": 0.5, **options.style}
    colour = style.pop("color", usual_colour)
    face = style.setdefault("facecolor", colour)
    if _is_clear(face):
        style["fill"], face = False, colour
    if style.setdefault("edgecolor", face) == "face":
        style["edgecolor"] = face
    return style


def _is_clear(colour: Any) -> bool:
    from matplotlib.colors import to_rgba

    return colour != "face" and to_rgba(colour)[3] == 0


def _open_canvas(starts: Ints, ends: Ints, options: Options) -> Canvas:
    """A map that fits these ranges of keys, unless the options say otherwise."""
    reach = np.cumsum(ends - starts)
    if not len(starts) or reach[-1] > healpix.KEY_END // 6:
        return Canvas(*open_map((np.empty(0), np.empty(0)), options))
    spread = np.arange(4096) * (reach[-1] // 4096)
    numbers = np.searchsorted(reach, spread, side="right")
    inner = ends[numbers] - (reach[numbers] - spread)
    return Canvas(*open_map(healpix.cells_to_radec(np.concatenate([starts, ends - 1, inner])), options))


def _paint_values(
    canvas: Canvas,
    numbers: Ints,
    values: np.ndarray,
    orders: Ints | int,
    label: str | None,
    options: Options,
    **bar: Any,
) -> None:
    """Colour each dot by the value of the cell whose number it has."""
    fill = {name: value for name, value in options.style.items() if name in _OF_FILL}
    painted = canvas.paint(np.append(values, np.nan)[numbers], **options.colouring(), **fill)
    if options.cbar:
        add_colour_bar(canvas.ax, painted, fill.get("label", label), **bar)
    if set(options.style) - set(fill):
        _outline_cells(canvas, numbers, np.broadcast_to(orders, len(values)), options.style)


def _outline_cells(canvas: Canvas, numbers: Ints, orders: Ints, style: Any) -> None:
    """Of the cells that are large enough for an outline not to hide them."""
    style = {name: value for name, value in style.items() if name not in ("color", "facecolor", "label")}
    if style.get("edgecolor") != "face":
        outlined = np.append(0.5**orders > _LEAST_OUTLINED_DOTS * canvas.dot, False)
        canvas.trace(np.where(outlined[numbers], numbers, -1), {"linewidth": 0.5, **style, "fill": False})
