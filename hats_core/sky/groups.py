"""Friends of friends: rows within a radius of each other are in one group. It loads numba."""

import math

import numba
import numpy as np

from hats_core.arrays import Floats, Ints, run_starts
from hats_core.sky import healpix
from hats_core.sky.grid import compiled, read_only
from hats_core.sky.matching import Budget, candidate_pairs
from hats_core.sky.points import Points, separation_arcsec
from hats_core.sky.ranges import KEY_SLACK

_CROWDED_CELL_ROWS = 16


def group_points(points: Points, keys: Ints, arcsec: float) -> Ints:
    """For each of some valid points in sky order, the number of the first point of its group.

    Points with equal keys are always in one group. The memory does not depend on the number of pairs.
    """
    starts = _clique_starts(keys, arcsec)
    bounds = np.append(starts, len(keys))
    cliques = np.repeat(np.arange(len(starts)), np.diff(bounds))
    heads, extents = points, np.zeros(len(starts))
    if len(starts) < len(keys):
        heads, others = points.select(starts), np.flatnonzero(cliques[1:] == cliques[:-1]) + 1
        owners = cliques[others]
        np.maximum.at(extents, owners, separation_arcsec(points.select(others), heads.select(owners)))
    parents, ra, dec = np.arange(len(starts)), *map(read_only, points)
    reach = arcsec + 2 * extents.max(initial=0)
    for firsts, seconds in candidate_pairs(heads, heads, reach, Budget(searches=math.inf)):
        _link_cliques(parents, firsts, seconds, bounds, extents, ra, dec, float(arcsec))
    return starts[_flatten(parents)][cliques]


def connect_nodes(count: int, firsts: Ints, seconds: Ints) -> Ints:
    """For each node of a graph with these edges, the least node that it is connected to."""
    parents = np.arange(count)
    _link_all(parents, np.ascontiguousarray(firsts), np.ascontiguousarray(seconds))
    return _flatten(parents)


def clique_order(arcsec: float) -> int:
    """The lowest order at which any two rows whose keys lie in one cell are friends."""
    room = arcsec * healpix.ARCSEC / 2 - KEY_SLACK
    if room <= 0:
        return healpix.KEY_ORDER
    return min(max(math.ceil(math.log2(healpix.cell_radius(0) / room)), 0), healpix.KEY_ORDER)


def _clique_starts(keys: Ints, arcsec: float) -> Ints:
    """Where each *clique* begins: a stretch of rows that are sure to be friends.

    In a crowd, those are the rows of a cell that is narrower than the radius. Two cliques are joined by
    their first pair of friends, so the work does not grow with the square of a crowd's size.
    """
    cells = keys >> healpix.key_shift(clique_order(arcsec))
    is_crowded = (cells[_CROWDED_CELL_ROWS:] == cells[:-_CROWDED_CELL_ROWS]).any()
    return run_starts(cells if is_crowded else keys)


@numba.njit(inline="always")
def _root(parents: Ints, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@numba.njit(inline="always")
def _arcsec_apart(ra: Floats, dec: Floats, a: int, b: int) -> float:
    """`separation_arcsec` of two rows."""
    half = math.pi / 360
    along, across = math.sin((dec[a] - dec[b]) * half) ** 2, math.sin((ra[a] - ra[b]) * half) ** 2
    cosines = math.cos((dec[a] + dec[b]) * half) ** 2 - along
    return math.asin(math.sqrt(min(max(along + cosines * across, 0.0), 1.0))) * (3600 / half)


@numba.njit(inline="always")
def _are_friends(
    a: int, b: int, bounds: Ints, extents: Floats, ra: Floats, dec: Floats, arcsec: float
) -> bool:
    """Whether any row of one clique is within the radius of any row of another."""
    for row in range(bounds[a], bounds[a + 1]):
        to_first = _arcsec_apart(ra, dec, row, bounds[b])
        if to_first <= arcsec:
            return True
        if to_first <= (arcsec + extents[b]) * (1 + 1e-9):
            for other in range(bounds[b] + 1, bounds[b + 1]):
                if _arcsec_apart(ra, dec, row, other) <= arcsec:
                    return True
    return False


@compiled
def _link_cliques(
    parents: Ints,
    firsts: Ints,
    seconds: Ints,
    bounds: Ints,
    extents: Floats,
    ra: Floats,
    dec: Floats,
    arcsec: float,
) -> None:
    """Join those of some pairs of cliques that are friends. The root of a tree is its least node."""
    for pair in range(len(firsts)):
        a, b = firsts[pair], seconds[pair]
        if a < b:
            root_a, root_b = _root(parents, a), _root(parents, b)
            if root_a != root_b and _are_friends(a, b, bounds, extents, ra, dec, arcsec):
                parents[max(root_a, root_b)] = min(root_a, root_b)


@compiled
def _link_all(parents: Ints, firsts: Ints, seconds: Ints) -> None:
    for pair in range(len(firsts)):
        root_a, root_b = _root(parents, firsts[pair]), _root(parents, seconds[pair])
        parents[max(root_a, root_b)] = min(root_a, root_b)


@compiled
def _flatten(parents: Ints) -> Ints:
    """Point each node at its root. A parent is never greater than its child, so one pass does it."""
    for node in range(len(parents)):
        parents[node] = parents[parents[node]]
    return parents
