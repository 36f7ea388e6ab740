"""Pictures of counts in bins of one or two columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from hats_core.errors import ArgumentError, printable
from hats_core.plot.axes import AS_TYPED, add_colour_bar, add_to_legend, finish_picture, open_figure
from hats_core.plot.options import COLOURED, FIGURE, USUAL_COLOUR, Options, to_floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_histogram(
    counts: npt.ArrayLike,
    *edges: npt.ArrayLike,
    names: Sequence[str] = (),
    counted: str = "Rows",
    log: bool = False,
    title: str | None = None,
    **options: Any,
) -> tuple[Figure, Axes]:
    """Draw a histogram of one column as steps, or of two as an image whose empty bins are blank.

    Parameters
    ----------
    counts, *edges
        As `numpy.histogram` or `numpy.histogram2d` returns them.
    names
        What each column's axis is called.
    counted
        What the axis or the colour bar of the counts is called.
    log
        Show the counts on a logarithmic scale.
    title, **options
        `ax`, `fig`, `figsize`, and for two columns those of a colour bar, as in `plot_density`. Any other
        is a property of Matplotlib's, such as `color` or `label`.

    Returns
    -------
    Figure, Axes

    Examples
    --------
    >>> figure, ax = plot_histogram(*numpy.histogram(magnitudes, bins=50), names=["mag"], log=True)
    """
    from matplotlib.collections import QuadMesh
    from matplotlib.patches import StepPatch

    heights, bounds = to_floats(counts), [to_floats(each) for each in edges]
    if heights.ndim > 2 or [each.shape for each in bounds] != [(size + 1,) for size in heights.shape]:
        raise ArgumentError("Give counts of one or two dimensions, and for each one more edges than bins.")
    if isinstance(names, str) or len(names) not in (0, heights.ndim):
        raise ArgumentError(f"names must be a list with one name for each column, not {names!r}.")
    is_image = heights.ndim == 2
    chosen = Options.of(
        "equatorial", options, FIGURE + COLOURED * is_image, QuadMesh if is_image else StepPatch
    )
    if is_image:
        chosen.refuse_one_colour()
    if log and chosen.norm:
        raise ArgumentError("A norm sets the scale itself. Leave out log.")
    ax = chosen.ax or open_figure(chosen, (7.5, 5.4)).add_subplot()
    if is_image:
        colouring = chosen.colouring("log" if log and (heights > 0).any() else None)
        image = np.ma.masked_equal(heights.T, 0)
        mesh = ax.pcolormesh(*bounds, image, **{"rasterized": True, **colouring, **chosen.style})
        if chosen.cbar:
            add_colour_bar(ax, mesh, chosen.style.get("label", counted))
    else:
        usual = {} if {"facecolor", "edgecolor"} & set(chosen.style) else {"color": USUAL_COLOUR}
        steps = ax.stairs(heights, bounds[0], **{"fill": True, **usual, **chosen.style})
        ax.set_ylabel(printable(counted), **AS_TYPED)
        if log and (heights > 0).any():
            ax.set_yscale("log")
        if chosen.style.get("label"):
            add_to_legend(ax, steps, chosen.style["label"])
    for axis, name in zip((ax.xaxis, ax.yaxis), names, strict=False):
        axis.set_label_text(printable(name), **AS_TYPED)
    return finish_picture(ax, title)
