"""Find the pairs of rows that lie within a radius of each other. Rows may come in any order."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hats_core.arrays import Floats, Ints, Mask, pick, run_starts
from hats_core.sky.healpix import ARCSEC
from hats_core.sky.motion import Offsets, move_points
from hats_core.sky.points import WIDEST_ARCSEC, Points, separation_arcsec
from hats_core.sky.ranges import spread

# Up to this many rows in a job, sweeps in NumPy are done sooner than the compiled grid has loaded.
_MOST_SWEPT_ROWS = 1_000_000
_SWEEP_ROWS = (2000, 200_000)  # one sweep may always have the first, and never more than the second
_SWEEP_CANDIDATES_PER_ROW = 10
_LONG_STRETCH = 16


class TooManyPairs(Exception):
    """More pairs were found than the caller has room for."""


class Limits(NamedTuple):
    """The pairs wanted: each left row's best `neighbours`, or all, beyond one radius and up to another."""

    arcsec: float
    neighbours: int | None = None
    min_arcsec: float = 0
    max_sigma: float | None = None  #: for rows that have errors


class Budget(NamedTuple):
    """What a search may spend. It never changes which pairs are found."""

    most_pairs: float = math.inf  #: with more than these, `TooManyPairs` is raised
    #: About how many such searches the job makes. With many, a small one is worth loading the grid for.
    searches: float = 1


_NO_BUDGET = Budget()


class Sources(NamedTuple):
    """One side of a match. All but `points` is optional, and has a value for each row."""

    points: Points
    #: Position errors in arcseconds, NaN if unknown. Given for both sides, they rank the partners.
    errors: Floats | None = None
    radii: Floats | None = None  #: in arcseconds. A row whose radius is NaN has no partner
    ids: Ints | None = None  #: given for both sides, a row is not paired with one of its own id
    epochs: Floats | None = None  #: of the positions, in Julian years
    #: In radians a year. Each row is then compared where it is at the other row's epoch, which it must have.
    motions: Offsets | None = None

    @property
    def size(self) -> int:
        return len(self.points.ra)

    def select(self, rows: Ints | Mask) -> Sources:
        def take(values: Any) -> Any:
            return None if values is None else values[rows]

        points, errors, radii, ids, epochs, motions = self
        motions = motions and Offsets(*map(take, motions))
        return Sources(points.select(rows), take(errors), take(radii), take(ids), take(epochs), motions)


class Pairs(NamedTuple):
    """Row numbers on each side, and their separation: in arcseconds and, for rows with errors, in sigmas."""

    left: Ints
    right: Ints
    arcsec: Floats
    sigmas: Floats | None = None

    @classmethod
    def concatenate(cls, parts: Sequence[Pairs]) -> Pairs:
        """One or more parts, end to end."""
        if len(parts) == 1:
            return parts[0]
        columns = [column for column in zip(*parts, strict=True) if column[0] is not None]
        return cls(*map(np.concatenate, columns))

    def select(self, rows: Ints | Mask) -> Pairs:
        if rows.dtype == bool:
            if not (dropped := len(rows) - np.count_nonzero(rows)):
                return self
            if dropped * _LONG_STRETCH >= len(rows):  # NumPy copies short stretches faster by their numbers
                rows = np.flatnonzero(rows)
        return Pairs(*(pick(column, rows) for column in self if column is not None))

    def sort_by_left(self) -> Pairs:
        return self.select(np.argsort(self.left, kind="stable"))

    def best(self, count: int | None) -> Pairs:
        """Of pairs in order of `left`, each left row's best few, the best first.

        The best has the fewest sigmas, with unknown ones last; then the fewest arcseconds; then the lowest
        `right`.
        """
        repeats = self.left[1:] == self.left[:-1]
        if not repeats.any():
            return self
        rivals = np.flatnonzero(np.append(repeats, False) | np.append(False, repeats))
        contest = self.select(rivals)
        order = _rank_order(contest)

        def rank(column: Any) -> Any:
            ranked = column.copy()
            ranked[rivals] = column[rivals[order]]
            return ranked

        pairs = Pairs(self.left, *(rank(column) for column in self[1:] if column is not None))
        if count is None:
            return pairs
        starts, kept = run_starts(contest.left), np.ones(len(self.left), bool)
        kept[rivals] = spread(np.zeros_like(starts), np.diff(starts, append=len(rivals))) < count
        return pairs.select(kept)


def _rank_order(pairs: Pairs) -> Ints:
    """The order of `Pairs.best`. Without ties two quick sorts give it, in a fraction of lexsort's time."""
    scores = pairs.arcsec if pairs.sigmas is None else pairs.sigmas
    order = np.argsort(scores)
    owners = pairs.left[order] - pairs.left[0]
    order = order[np.argsort(owners.astype(np.min_scalar_type(owners.max())), kind="stable")]
    scores = scores[order]
    if ((scores[1:] > scores[:-1]) | (pairs.left[1:] != pairs.left[:-1])).all():
        return order
    sigmas = () if pairs.sigmas is None else (pairs.sigmas,)
    return np.lexsort((pairs.right, pairs.arcsec, *sigmas, pairs.left))


def find_pairs(left: Sources, right: Sources, limits: Limits, budget: Budget = _NO_BUDGET) -> Pairs:
    """The pairs within the limits, in the order of `Pairs.best`.

    Rows are searched in classes of about the same reach, so a few with a wide radius or a fast motion do
    not widen the search for the others.
    """
    left_usable, right_usable = _usable(left, right, limits), _usable(right, left, limits)
    if limits.neighbours and right.errors is None and right.radii is None and right.epochs is None:
        right_usable[_later_copies(right.points, limits.neighbours + (right.ids is not None))] = False
    if not (left_usable.any() and right_usable.any()):
        return _no_pairs(left)
    left_classes = list(_reach_classes(left, left_usable, right, limits))
    right_classes = list(_reach_classes(right, right_usable, left, limits))
    parts = []
    for lefts in left_classes:
        for rights in right_classes:
            own = limits._replace(arcsec=min(lefts.arcsec, rights.arcsec))
            pairs = _search(lefts.sources, rights.sources, own, lefts.drift + rights.drift, budget)
            parts.append(pairs._replace(left=lefts.numbers(pairs.left), right=rights.numbers(pairs.right)))
            budget = budget._replace(most_pairs=budget.most_pairs - len(pairs.left))
    return parts[0] if len(parts) == 1 else Pairs.concatenate(parts).sort_by_left().best(limits.neighbours)


def _no_pairs(left: Sources) -> Pairs:
    rows = np.empty(0, np.int64)
    return Pairs(rows, rows, np.empty(0), None if left.errors is None else np.empty(0))


def _usable(side: Sources, other: Sources, limits: Limits) -> Mask:
    """Which rows have all that they need to get a partner."""
    usable = side.points.valid
    if limits.max_sigma is not None and side.errors is not None:
        usable &= ~np.isnan(side.errors)
    if side.radii is not None:
        usable &= side.radii >= limits.min_arcsec
    if other.motions and side.epochs is not None:
        usable &= np.isfinite(side.epochs)
    return usable


def _later_copies(points: Points, count: int) -> Ints:
    """The rows that follow `count` others at the very same position, and so are nobody's best partners."""
    copies = np.flatnonzero(points.dec[1:] == points.dec[:-1])
    copies = copies[points.ra[copies + 1] == points.ra[copies]] + 1
    later = copies[count - 1 :]
    return later[later - copies[: len(later)] == count - 1]


class _ReachClass(NamedTuple):
    """Some rows of one side."""

    sources: Sources
    rows: Ints | None  #: their numbers; None if they are all
    arcsec: float  #: the widest radius among them
    drift: float  #: the most arcseconds that one of them moves

    def numbers(self, places: Ints) -> Ints:
        return places if self.rows is None else self.rows[places]


def _reach_classes(side: Sources, usable: Mask, other: Sources, limits: Limits) -> Iterator[_ReachClass]:
    """The usable rows in classes: up to twice the median reach, and then one for each factor of four."""
    rows = None if usable.all() else np.flatnonzero(usable)
    side = side if rows is None else side.select(rows)
    if side.radii is None and not side.motions:
        yield _ReachClass(side, rows, limits.arcsec, 0)
        return
    radii = np.full(side.size, limits.arcsec) if side.radii is None else np.minimum(side.radii, limits.arcsec)
    drifts = _drifts(side, other)
    reach = radii + drifts
    usual = max(2 * float(np.median(reach[:: side.size // 256 + 1])), 1e-3)
    levels = (np.frexp(np.maximum(reach / usual, 0.5))[1] + 1) // 2
    for level in np.flatnonzero(np.bincount(levels)):
        own = np.flatnonzero(levels == level)
        numbers = own if rows is None else rows[own]
        yield _ReachClass(side.select(own), numbers, float(radii[own].max()), float(drifts[own].max()))


def _drifts(side: Sources, other: Sources) -> Floats:
    """The most arcseconds that each row moves to reach the epoch of any row of the other side."""
    if not side.motions:
        return np.zeros(side.size)
    assert side.epochs is not None and other.epochs is not None
    known = other.epochs[np.isfinite(other.epochs)]
    years = np.maximum(np.abs(known.min() - side.epochs), np.abs(known.max() - side.epochs))
    return np.minimum(np.hypot(*side.motions) * np.nan_to_num(years) / ARCSEC, WIDEST_ARCSEC)


def _search(left: Sources, right: Sources, limits: Limits, drift: float, budget: Budget) -> Pairs:
    """`find_pairs` for usable rows, none of which moves by more than `drift` arcseconds."""
    if limits.max_sigma is not None and left.errors is not None and right.errors is not None:
        farthest = limits.max_sigma * math.hypot(left.errors.max(), right.errors.max())
        limits = limits._replace(arcsec=min(limits.arcsec, farthest * (1 + 1e-9) + 1e-9))
    arcsec = _first_radius(right.points, limits)
    pairs = _pairs_within(left, right, limits._replace(arcsec=arcsec), drift, budget)
    if arcsec == limits.arcsec:
        return pairs
    # A wide radius in a crowded field holds far more pairs than are wanted, so widen it only as needed.
    found, rows = [], np.arange(left.size)
    while arcsec < limits.arcsec:
        settled = _settled(pairs, left, right, limits._replace(arcsec=arcsec))
        found.append(pairs._replace(left=rows[pairs.left]).select(settled[pairs.left]))
        rows, left, arcsec = rows[~settled], left.select(~settled), min(2 * arcsec, limits.arcsec)
        pairs = _pairs_within(left, right, limits._replace(arcsec=arcsec), drift, budget)
    return Pairs.concatenate([*found, pairs._replace(left=rows[pairs.left])]).sort_by_left()


def _settled(pairs: Pairs, left: Sources, right: Sources, limits: Limits) -> Mask:
    """Which left rows have all their partners, none of which a row beyond the radius could beat."""
    owners = pairs.left
    if pairs.sigmas is not None and left.errors is not None and right.errors is not None:
        own = left.errors[owners]
        with np.errstate(divide="ignore", invalid="ignore"):
            fewest_beyond = limits.arcsec / np.hypot(own, np.fmax.reduce(right.errors))
        owners = owners[(pairs.sigmas < fewest_beyond) | np.isnan(fewest_beyond)]
    return np.bincount(owners, minlength=left.size) == limits.neighbours


def _first_radius(right: Points, limits: Limits) -> float:
    """A radius that holds a few more rows than are wanted, if all are as dense as their middle half."""
    if limits.neighbours is None:
        return limits.arcsec
    ra, dec = (np.sort(values[:: max(len(values) // 256, 1)]) for values in right)
    low, high = len(ra) // 4, 3 * len(ra) // 4
    area = (
        (ra[high] - ra[low]) * (dec[high] - dec[low]) * math.cos(math.radians(dec[len(dec) // 2])) * 3600**2
    )
    arcsec = math.sqrt(4 * area / len(right.ra) * (limits.neighbours + 1) / math.pi + limits.min_arcsec**2)
    return limits.arcsec if limits.arcsec < 2 * arcsec else max(arcsec, limits.arcsec / 4096)


def _pairs_within(left: Sources, right: Sources, limits: Limits, drift: float, budget: Budget) -> Pairs:
    parts, total = [], 0
    for lefts, rights in candidate_pairs(left.points, right.points, limits.arcsec + drift, budget):
        parts.append(_test_pairs(left, right, lefts, rights, limits).best(limits.neighbours))
        if (total := total + len(parts[-1].left)) > budget.most_pairs:
            raise TooManyPairs
    return Pairs.concatenate(parts or [_no_pairs(left)])


def _test_pairs(left: Sources, right: Sources, lefts: Ints, rights: Ints, limits: Limits) -> Pairs:
    """Those of some candidates that are within the limits."""
    arcsec = separation_arcsec(_positions(left, lefts, right, rights), _positions(right, rights, left, lefts))
    wanted, sigmas = arcsec <= limits.arcsec, None
    if limits.min_arcsec:
        wanted &= arcsec > limits.min_arcsec
    for side, rows in ((left, lefts), (right, rights)):
        if side.radii is not None:
            wanted &= arcsec <= side.radii[rows]
    if left.ids is not None and right.ids is not None:
        wanted &= left.ids[lefts] != right.ids[rights]
    if left.errors is not None and right.errors is not None:
        sigma = np.hypot(left.errors[lefts], right.errors[rights])
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            sigmas = np.where((arcsec == 0) & (sigma == 0), 0, arcsec / sigma)
        if limits.max_sigma is not None:
            wanted &= sigmas <= limits.max_sigma
    return Pairs(lefts, rights, arcsec, sigmas).select(wanted)


def _positions(side: Sources, rows: Ints, other: Sources, partners: Ints) -> Points:
    """Where some rows are at the epochs of their partners. A row with no epoch of its own stays."""
    points = side.points.select(rows)
    if not side.motions:
        return points
    assert side.epochs is not None and other.epochs is not None
    years = np.nan_to_num(other.epochs[partners] - side.epochs[rows])
    return move_points(points, Offsets(*(each[rows] * years for each in side.motions)), turn=False)[0]


def candidate_pairs(
    left: Points, right: Points, arcsec: float, budget: Budget = _NO_BUDGET
) -> Iterator[tuple[Ints, Ints]]:
    """Blocks of row numbers, among them those of all pairs of valid points within a radius.

    The left rows come in order, and each in only one block.
    """
    degrees = min(arcsec, WIDEST_ARCSEC) / 3600 * (1 + 1e-9) + 1e-12
    most_rows = np.clip(_MOST_SWEPT_ROWS / budget.searches, *_SWEEP_ROWS)
    if not (len(left.ra) and len(right.ra)):
        return
    if len(left.ra) + len(right.ra) <= most_rows:
        by_dec = np.argsort(right.dec)
        firsts = np.searchsorted(right.dec[by_dec], left.dec - degrees)
        counts = np.searchsorted(right.dec[by_dec], left.dec + degrees, side="right") - firsts
        if counts.sum() <= _SWEEP_CANDIDATES_PER_ROW * most_rows:
            yield np.repeat(np.arange(len(counts)), counts), by_dec[spread(firsts, counts)]
            return
    from hats_core.sky.grid import grid_candidates

    yield from grid_candidates(*left, *right, degrees)
