"""Axes that show a view of the sky, and painting on them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from hats_core.arrays import Floats, Ints
from hats_core.errors import ArgumentError, printable
from hats_core.plot.graticule import draw_graticule
from hats_core.plot.options import Options
from hats_core.plot.projections import WIDEST_FIELD, Field, View, WholeSky, middle, view_of
from hats_core.sky import healpix

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_DOTS = 1_000_000  # in a painted image
_AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}
# The view and frame of axes that have a map, so that another can be drawn over it.
_SHOWN: WeakKeyDictionary[Axes, tuple[View, str]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Canvas:
    ax: Axes
    view: View
    options: Options

    @classmethod
    def showing(cls, extent: tuple[Floats, Floats], title: str | None, options: Options) -> Canvas:
        """Axes with a graticule, on which the positions of `extent` fit unless the options say otherwise."""
        ax = options.ax or next((each for each in getattr(options.fig, "axes", ()) if each in _SHOWN), None)
        if ax is not None and ax in _SHOWN and ax.lines:  # cleared axes have lost their graticule
            view, frame = _SHOWN[ax]
            if frame != options.frame or (
                (options.centre or options.field) and _view(extent, options) != view
            ):
                raise ArgumentError("These axes hold a map with another frame, center or fov. Use new axes.")
        else:
            view = _view(extent, options)
            ax = ax or _new_axes(view, options)
            if ax.name != "rectilinear":
                raise ArgumentError(
                    f"ax has the projection {ax.name}. Give plain axes; the map projects itself."
                )
            draw_graticule(ax, view, options.frame)
            _SHOWN[ax] = view, options.frame
        if title:
            ax.set_title(printable(title), pad=10, **_AS_TYPED)
        return cls(ax, view, options)

    @property
    def result(self) -> tuple[Figure, Axes]:
        figure: Any = self.ax.figure.figure  # the whole, if the axes are in a subfigure
        return figure, self.ax

    @property
    def dot(self) -> float:
        """The side of one dot of a painted image, in radians."""
        return 2 * (self.view.half_width * self.view.half_height / _DOTS) ** 0.5

    def locate(self, starts: Ints, ends: Ints) -> Ints:
        """An image of the number of the range of keys at each dot, or -1. Ranges are sorted and disjoint.

        A range that falls between the dots takes the one that it starts in, so that nothing is invisible.
        """
        view = self.view
        x, y = (np.linspace(-half, half, 2 * round(2 * half / self.dot) + 1)[1::2] for half in self._halves)
        ra, dec = view.unproject(x[None, :], y[:, None])
        image, on_sky = np.full(ra.shape, -1), np.isfinite(ra)
        if not len(starts):
            return image
        keys = healpix.radec_to_cells(ra[on_sky], dec[on_sky])
        numbers = np.searchsorted(starts, keys, side="right") - 1
        image[on_sky] = np.where(keys < ends[numbers], numbers, -1)
        unseen = np.flatnonzero(np.bincount(image[image >= 0], minlength=len(starts)) == 0)
        places = np.stack(view.project(*healpix.cells_to_radec(starts[unseen])), axis=1) / self._halves
        inside = (np.abs(places) < 1).all(axis=1)
        columns, rows = ((places[inside] + 1) / 2 * (len(x), len(y))).astype(int).T
        image[rows, columns] = unseen[inside]
        return image

    @property
    def _halves(self) -> tuple[float, float]:
        return self.view.half_width, self.view.half_height

    def paint(self, image: np.ndarray, **colouring: Any) -> Any:
        """Show an image from `locate`, of values that are NaN where there is nothing."""
        (width, height), limits = self._halves, {"xlim": self.ax.get_xlim(), "ylim": self.ax.get_ylim()}
        shown = self.ax.imshow(
            image,
            origin="lower",
            extent=(-width, width, -height, height),
            interpolation_stage="rgba",
            **{"alpha": self.options.alpha, **colouring},
        )
        self.ax.set(**limits)
        return shown

    def colour_bar(self, coloured: Any, label: str | None, **more: Any) -> None:
        if self.options.cbar:
            bar = self.ax.figure.colorbar(coloured, ax=self.ax, shrink=0.8, aspect=28, pad=0.02, **more)
            bar.set_label(printable(label or ""), **_AS_TYPED)
            if "ticks" in more:
                bar.minorticks_off()

    def legend(self, marks: Any, label: str) -> None:
        """Name these marks, together with all named before."""
        marks.set_label(printable(label))
        named = [each for each in self.ax.collections if not str(each.get_label()).startswith("_child")]
        legend = self.ax.legend(named, [""] * len(named), loc="upper right")
        for text, each in zip(legend.get_texts(), named, strict=True):
            text.set(text=each.get_label(), **_AS_TYPED)


def _view(extent: tuple[Floats, Floats], options: Options) -> View:
    centre, field = options.centre, options.field
    if field is None:
        return view_of(*extent, centre)
    if max(field) > WIDEST_FIELD:
        return WholeSky(centre[0] if centre else 0.0)
    return Field.sized(*(centre or middle(*extent)), *field)


def _new_axes(view: View, options: Options) -> Axes:
    figure = options.fig
    if figure is None:
        import matplotlib.pyplot as plt

        figure = plt.figure(figsize=options.figsize or _figure_size(view), layout="compressed")
    return figure.add_subplot()


def _figure_size(view: View) -> tuple[float, float]:
    if isinstance(view, WholeSky):
        return 10.5, 5.2
    return min(5 * view.half_width / view.half_height, 9) + 2, 5.8
