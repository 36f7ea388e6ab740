"""The four maps: of tiles, density, coverage and points."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from hats_core.arrays import Floats, Ints
from hats_core.errors import ArgumentError
from hats_core.format.skymap import SkyMap
from hats_core.plot.canvas import Canvas
from hats_core.plot.options import COLOURED, Options
from hats_core.sky import healpix
from hats_core.sky.pixels import Tiles, merge_ranges

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SKY_SQUARE_DEGREES = 360**2 / np.pi
_COLOUR = "#2f6db5"
_FINEST_CELL_DOTS, _COARSEST_CELL_DOTS = 2, 16
_SMOOTH_ROWS = 12  # cells with fewer rows than this show mostly noise


def plot_density(
    skymap: SkyMap, *, title: str | None = None, frame: str = "equatorial", **options: Any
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
    **options
        For every map: `ax`, plain axes or those of an earlier map to draw over; `fig` or `figsize`;
        `center`, a `SkyCoord` or (ra, dec) in degrees; `fov`, an angle or (width, height), where more than
        120 degrees is the whole sky; `alpha`; and `projection`, which can only be ``"MOL"``. By default the
        view fits the data. With a colour bar: `cmap`, `norm`, and ``cbar=False`` to leave it out.
        For this map: the `order` of the cells, which by default suits the view.

    Returns
    -------
    Figure, Axes
    """
    chosen = Options.of(frame, options, (*COLOURED, "order"))
    if chosen.order is not None and chosen.order not in range(skymap.order + 1):
        raise ArgumentError(f"order must be from 0 to the sky map's {skymap.order}, not {chosen.order!r}.")
    cmap, shown = chosen.colour_map, skymap if chosen.order is None else skymap.at(chosen.order)
    canvas = Canvas.showing(_extent(*_cell_ranges(shown)), title, chosen)
    if len(shown.cells):
        shown = _smoothed(shown, canvas.dot) if chosen.order is None else shown
        density = shown.counts * (healpix.cell_count(shown.order) / _SKY_SQUARE_DEGREES)
        image = np.append(density, np.nan)[canvas.locate(*_cell_ranges(shown))]
        norm = chosen.norm or ("log" if _is_wide(image[np.isfinite(image)]) else None)
        canvas.colour_bar(canvas.paint(image, cmap=cmap, norm=norm), "Rows per square degree")
    return canvas.result


def plot_pixels(
    tiles: Tiles, *, title: str | None = None, frame: str = "equatorial", **options: Any
) -> tuple[Figure, Axes]:
    """Map tiles with their outlines, coloured by order. The other arguments are those of `plot_density`."""
    from matplotlib.colors import BoundaryNorm

    chosen = Options.of(frame, options, COLOURED)
    cmap = chosen.colour_map
    canvas = Canvas.showing(_extent(tiles.starts, tiles.ends), title, chosen)
    if len(tiles):
        numbers = canvas.locate(tiles.starts, tiles.ends)
        orders = np.arange(tiles.orders.min(), tiles.orders.max() + 1)
        steps = {"cmap": cmap, "norm": chosen.norm}
        if chosen.norm is None:
            colours = cmap(np.linspace(0.25, min(0.25 + 0.15 * len(orders), 0.95), len(orders)))
            steps = {
                "cmap": _listed(colours),
                "norm": BoundaryNorm([*(orders - 0.5), orders[-1] + 0.5], len(orders)),
            }
        painted = canvas.paint(np.append(tiles.orders, np.nan)[numbers], **steps)
        canvas.colour_bar(painted, "HEALPix order", ticks=orders)
        outlined = np.append(0.5**tiles.orders > 5 * canvas.dot, False)
        outlines = np.where(_edges(numbers) & outlined[numbers], 1, np.nan)
        canvas.paint(outlines, cmap=_listed(["white"]), alpha=0.85)
    return canvas.result


def plot_coverage(
    ranges: Ints, *, title: str | None = None, frame: str = "equatorial", **options: Any
) -> tuple[Figure, Axes]:
    """Shade half-open ranges of `_healpix_29`, with shape (n, 2), in one `color`. See `plot_density`."""
    chosen = Options.of(frame, options, ("color",))
    starts, ends = merge_ranges(np.asarray(ranges, np.int64).reshape(-1, 2)).T
    canvas = Canvas.showing(_extent(starts, ends), title, chosen)
    canvas.paint(
        np.where(canvas.locate(starts, ends) >= 0, 1, np.nan), cmap=_listed([chosen.color or _COLOUR])
    )
    return canvas.result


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
    """Mark positions, given in degrees; those that are not valid are left out.

    With `values`, numbers that colour the marks, `label` names the colour bar. Without, the marks have one
    `color`, and `label` names them in a legend. `s` and `marker` are matplotlib's; see `plot_density` too.
    """
    chosen = Options.of(frame, options, ("s", "marker", *(("color",) if values is None else COLOURED)))
    lon, lat, *shades = _numbers(ra, dec, *([] if values is None else [values]))
    placed = np.isfinite(lon) & (np.abs(lat) <= 90)
    colouring: dict[str, Any] = {"color": chosen.color or _COLOUR}
    if shades:  # a point with no value is grey, not absent
        cmap = chosen.colour_map.with_extremes(bad="#b8bcc2")
        colouring = {"c": shades[0][placed], "cmap": cmap, "norm": chosen.norm, "plotnonfinite": True}
    canvas = Canvas.showing((lon[placed], lat[placed]), title, chosen)
    size = np.clip(40_000 / max(placed.sum(), 1), 0.3, 20) if chosen.s is None else chosen.s
    marks = canvas.ax.scatter(
        *canvas.view.project(lon[placed], lat[placed]),
        s=np.asarray(size)[placed] if np.ndim(size) else size,
        marker=chosen.marker,
        alpha=chosen.alpha,
        linewidths=None if chosen.marker else 0,
        rasterized=placed.sum() > 10_000,
        zorder=2,
        **colouring,
    )
    if shades:
        canvas.colour_bar(marks, label)
    elif label:
        canvas.legend(marks, label)
    return canvas.result


def _numbers(*columns: npt.ArrayLike) -> list[Floats]:
    try:
        arrays = [np.atleast_1d(np.asarray(column, np.float64)) for column in columns]
    except (TypeError, ValueError):
        raise ArgumentError("Positions, and values to colour them by, must be numbers.") from None
    if any(array.shape != (len(arrays[0]),) for array in arrays):
        raise ArgumentError("Give one right ascension, one declination and at most one value for each point.")
    return arrays


def _listed(colours: Any) -> Any:
    from matplotlib.colors import ListedColormap

    return ListedColormap(colours)


def _cell_ranges(skymap: SkyMap) -> tuple[Ints, Ints]:
    shift = healpix.key_shift(skymap.order)
    return skymap.cells << shift, (skymap.cells + 1) << shift


def _extent(starts: Ints, ends: Ints) -> tuple[Floats, Floats]:
    """Positions that outline ranges of keys; none if those cover so much that the whole sky is shown."""
    reach = np.cumsum(ends - starts)
    if not len(starts) or reach[-1] > healpix.KEY_END // 6:
        return np.empty(0), np.empty(0)
    spread = np.arange(4096) * (reach[-1] // 4096)
    numbers = np.searchsorted(reach, spread, side="right")
    inner = ends[numbers] - (reach[numbers] - spread)
    return healpix.cells_to_radec(np.concatenate([starts, ends - 1, inner]))


def _smoothed(skymap: SkyMap, dot: float) -> SkyMap:
    """Summed up until its cells can be seen and, unless that would make them coarse, hold several rows."""
    while skymap.order:
        side = 0.5**skymap.order / dot
        if side >= _FINEST_CELL_DOTS and (
            2 * side > _COARSEST_CELL_DOTS or skymap.counts.mean() >= _SMOOTH_ROWS
        ):
            break
        skymap = skymap.at(skymap.order - 1)
    return skymap


def _is_wide(values: Floats) -> bool:
    """Whether so few values are near the greatest that a linear scale would hide the rest."""
    return bool(len(values)) and values.max() > 5 * np.median(values)


def _edges(image: Ints) -> np.ndarray:
    """The dots that show another tile than the one above or to the right does."""
    padded = np.pad(image, (0, 1), mode="edge")
    above, right = padded[1:, :-1], padded[:-1, 1:]
    return ((image != above) & (above >= 0)) | ((image != right) & (right >= 0))
