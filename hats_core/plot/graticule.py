"""The frame of a view, its meridians and parallels, and their labels."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from hats_core.arrays import Floats
from hats_core.plot.projections import Field, View, WholeSky

if TYPE_CHECKING:
    from matplotlib.axes import Axes

AXIS_NAMES = {
    "equatorial": ("Right ascension", "Declination"),
    "galactic": ("Galactic longitude", "Galactic latitude"),
    "ecliptic": ("Ecliptic longitude", "Ecliptic latitude"),
}
_STEPS = (*(digit * 10.0**power for power in range(-9, 1) for digit in (1, 2, 5)), 10, 15, 30, 45)
_MOST_LINES = 7
_LINE_POINTS = 500
_INK = "#30343b"


def draw_graticule(ax: Axes, view: View, frame: str) -> None:
    ax.set_aspect("equal")
    ax.grid(False)
    ax.set_xlabel(AXIS_NAMES[frame][0])
    ax.set_ylabel(AXIS_NAMES[frame][1])
    if isinstance(view, WholeSky):
        _draw_whole_sky(ax, view)
    else:
        _draw_field(ax, view)
    room = 1.003 if isinstance(view, WholeSky) else 1  # for the thickness of the outline
    ax.set_xlim(-room * view.half_width, room * view.half_width)
    ax.set_ylim(-room * view.half_height, room * view.half_height)


def _draw_whole_sky(ax: Axes, view: WholeSky) -> None:
    along = np.linspace(-1, 1, _LINE_POINTS)
    for ra in range(0, 360, 30):
        _line(ax, *view.project(np.full_like(along, ra), 90 * along))
        x, y = view.project(np.array(ra), np.array(0.0))
        if ra % 60 == 0 and abs(x) < 0.95 * view.half_width:
            _label(ax, float(x), float(y), _degrees(ra, 1))
    for dec in range(-60, 90, 30):
        x, y = view.project(view.ra + 179.999 * along[[-1, 0]], np.full(2, dec))
        _line(ax, x, y)
        label = ax.annotate(_degrees(dec, 1), (x[0], y[0]), (-4, 0), textcoords="offset points", fontsize=9)
        label.set(ha="right", va=("top", "center", "bottom")[1 + int(np.sign(dec))])
    outline = view.half_width * np.cos(np.pi * along), view.half_height * np.sin(np.pi * along)
    ax.plot(*outline, color=ax.spines["left"].get_edgecolor(), linewidth=0.9, zorder=4)
    ax.set(xticks=[], yticks=[], frame_on=False)
    ax.yaxis.labelpad = 20


def _draw_field(ax: Axes, view: Field) -> None:
    """Label meridians where they meet the bottom, parallels where they meet the left, and others inside."""
    ra_range, dec_range = _ranges(view)
    half = (view.half_width, view.half_height)
    for along, axis in enumerate((ax.xaxis, ax.yaxis)):
        places, labels = [], []
        for text, ra, dec in _lines(ra_range, dec_range, meridians=along == 0):
            points = view.project(ra, dec)
            _line(ax, *points)
            met = _crossings(points[along], points[1 - along] + half[1 - along], half[along])
            places += met
            labels += [text] * len(met)
            seen = np.flatnonzero((np.abs(points[0]) < 0.92 * half[0]) & (np.abs(points[1]) < 0.92 * half[1]))
            if not met and len(seen) > _LINE_POINTS // 20:
                spot = seen[np.hypot(*points)[seen].argmax() if along == 0 else len(seen) * 9 // 16]
                _label(ax, points[0][spot], points[1][spot], text)
        axis.set_ticks(places, labels, fontsize=9)


def _ranges(view: Field) -> tuple[tuple[float, float], tuple[float, float]]:
    """The least and greatest right ascension in a field, with no jump at 0, and declination."""
    along = np.linspace(-1, 1, 41)
    ra, dec = view.unproject(*np.meshgrid(view.half_width * along, view.half_height * along))
    ra = view.ra + (ra - view.ra + 180) % 360 - 180
    x, y = view.project(np.zeros(2), np.array([-90.0, 90.0]))
    south, north = (np.abs(x) <= view.half_width) & (np.abs(y) <= view.half_height)
    dec_range = (-90 if south else dec.min(), 90 if north else dec.max())
    return (0, 360) if south or north else (ra.min(), ra.max()), dec_range


def _lines(
    ra_range: tuple[float, float], dec_range: tuple[float, float], meridians: bool
) -> Iterator[tuple[str, Floats, Floats]]:
    """The label and the points of each meridian or each parallel, which run a little past the field."""
    (least, greatest), (start, end) = (ra_range, dec_range) if meridians else (dec_range, ra_range)
    step = next((step for step in _STEPS if (greatest - least) / step <= _MOST_LINES), _STEPS[-1])
    along = np.linspace(start, end, _LINE_POINTS)
    if end - start < 360:
        along += (along - (start + end) / 2) / 20
    for number in range(math.ceil(least / step), math.ceil(greatest / step)):
        level = np.full_like(along, number * step)
        if meridians:
            yield _degrees(number * step % 360, step), level, along.clip(-90, 90)
        elif abs(number * step) < 90:
            yield _degrees(number * step, step), along, level


def _crossings(along: Floats, beyond: Floats, half_length: float) -> list[float]:
    """Where, along an edge, a line's distance from that edge changes sign."""
    before = np.flatnonzero((beyond[:-1] * beyond[1:] <= 0) & (beyond[:-1] != 0))
    share = beyond[before] / (beyond[before] - beyond[before + 1])
    places = along[before] + share * (along[before + 1] - along[before])
    return places[np.abs(places) < 0.98 * half_length].tolist()


def _degrees(value: float, step: float) -> str:
    return f"{value:.{max(math.ceil(-math.log10(step) - 1e-9), 0)}f}°".replace("-", "−")


def _line(ax: Axes, x: Floats, y: Floats) -> None:
    ax.plot(x, y, color="#8a9099", linewidth=0.5, alpha=0.7, zorder=3)


def _label(ax: Axes, x: float, y: float, text: str) -> None:
    box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": "none", "alpha": 0.75}
    ax.text(x, y, text, color=_INK, fontsize=9, ha="center", va="center", bbox=box, zorder=5)
