"""Cross-match by position."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from hats_core.arrays import Ints, Mask, from_numpy
from hats_core.query.join.pairing import Pairing, Partners, PartnerSearch
from hats_core.query.plan.base import Plan, Request, Shape
from hats_core.query.plan.rows import Rows, batched, concatenate, interleaved, whole_keys
from hats_core.query.plan.workspace import Workspace
from hats_core.sky.healpix import ARCSEC
from hats_core.sky.matching import Limits, Points, TooManyPairs, find_pairs
from hats_core.sky.pixels import Pixel, Tiles, merge_ranges
from hats_core.sky.ranges import around_keys, around_ranges, intersect, joint_tiles

OUTER_POSITION_COLUMNS = ("_ra", "_dec")


def rows_near(plan: Plan, search: PartnerSearch, arcsec: float) -> Iterator[Rows]:
    """A plan's rows within a radius of the searching rows, and some more, with their positions."""
    ranges = around_keys(search.rows.keys, arcsec * ARCSEC)
    request = Request(ranges, search.columns, positions=True, around=(search.tile, arcsec), shared=True)
    return batched(plan.read(request, search.workspace), search.workspace.chunk_bytes)


def _with_rivals(plan: Plan, search: PartnerSearch, arcsec: float) -> tuple[Points, Ints]:
    """The positions of some rows and of the others near them, in sky order, and where the first are."""
    own = search.rows.only((), positions=True)
    others = [
        near.select(own.keys[np.minimum(np.searchsorted(own.keys, near.keys), len(own) - 1)] != near.keys)
        for near in rows_near(plan, search._replace(columns=()), arcsec)
    ]
    together = concatenate([own, *others])
    order = np.argsort(together.keys, kind="stable")
    return together.positions.select(order), np.flatnonzero(order < len(own))


@dataclass(frozen=True, eq=False)
class Match(Pairing):
    """An inner or a left match."""

    limits: Limits
    one_to_one: bool

    has_distance = True

    @cached_property
    def cover(self) -> Ints:
        if self.how != "inner":
            return self.left.cover
        return intersect(self.left.cover, around_ranges(self.right.cover, self.limits.arcsec * ARCSEC))

    def inputs(self, tiles: Tiles) -> dict[str, tuple[Plan, Ints]]:
        own = merge_ranges(tiles.ranges)
        near = around_ranges(own, 2 * self.limits.arcsec * ARCSEC)
        return {
            "left": (self.left, near if self.one_to_one or self.how == "outer" else own),
            "right": (self.right, near),
        }

    def _left_request(self, request: Request) -> Request:
        if self.one_to_one:  # a row that a later step drops is a rival all the same
            request = replace(request, conditions=(), shared=True)
        return replace(request, positions=True)

    def _partners(self, search: PartnerSearch) -> Partners | None:
        found: Partners | None = None
        for near in rows_near(self.right, search, self.limits.arcsec):
            limits = self.limits._replace(most_pairs=search.most_pairs(near))
            pairs = find_pairs(search.rows.positions, near.positions, limits)
            near = near if self.one_to_one else replace(near, points=None)
            more = Partners(pairs.left, near.select(pairs.right), pairs.arcsec)
            found = found.plus(more, limits.neighbours) if found else more
            if len(found.left) > limits.most_pairs:
                raise TooManyPairs
        if found and self.one_to_one:
            lefts, own = _with_rivals(self.left, search, 2 * self.limits.arcsec)
            back = find_pairs(found.right.positions, lefts, self.limits)
            return found.select(back.left[back.right == own[found.left[back.left]]])
        return found

    def count(self, ranges: Ints, *, surely: bool) -> int:
        return super().count(ranges, surely=surely) * (
            1 if surely or self.nest else self.limits.neighbours or 1
        )


@dataclass(frozen=True, eq=False)
class OuterMatch(Match):
    """A left match, and the right rows that no left row chose. Each row's position is in `_ra` and `_dec`."""

    @cached_property
    def shape(self) -> Shape:
        fields = [
            *(field.with_nullable(True) for field in self.left.shape.schema),
            *self._partner_schema,
            *(pa.field(name, pa.float64()) for name in OUTER_POSITION_COLUMNS),
        ]
        return Shape(pa.schema(fields), position_columns=OUTER_POSITION_COLUMNS)

    @cached_property
    def cover(self) -> Ints:
        return merge_ranges(np.concatenate([self.left.cover, self.right.cover]))

    @cached_property
    def tiles(self) -> Tiles:
        tiles = joint_tiles(self.left.tiles, self.right.tiles)
        return tiles.select(tiles.touching(self.cover))

    def _tile_rows(self, tile: Pixel, request: Request, workspace: Workspace) -> Iterator[Rows]:
        names = self.shape.columns_of(request.columns)
        whole = Request(request.ranges, names, positions=True, shared=True)
        paired = (self._completed(rows, names) for rows in super()._tile_rows(tile, whole, workspace))
        unpaired = (
            self._completed(rows, names) for rows in self._unchosen(tile, whole, workspace) if len(rows)
        )
        for rows in interleaved(paired, unpaired):
            yield rows.only(names, positions=request.positions)

    def _completed(self, rows: Rows, names: Sequence[str]) -> Rows:
        """With the position columns, and nulls for those of the other side."""
        known = dict(zip(rows.table.column_names, rows.table.columns, strict=True))
        known |= dict(zip(OUTER_POSITION_COLUMNS, map(from_numpy, rows.positions), strict=True))
        schema = pa.schema(self.shape.schema.field(name) for name in names)
        columns = [known[f.name] if f.name in known else pa.nulls(len(rows), f.type) for f in schema]
        return rows.with_table(pa.Table.from_arrays(columns, schema=schema))

    def _unchosen(self, tile: Pixel, request: Request, workspace: Workspace) -> Iterator[Rows]:
        request = replace(request, columns=self._sides(request.columns)[1], around=(tile, 0))
        for rows in whole_keys(batched(self.right.read(request, workspace), workspace.chunk_bytes // 2)):
            yield rows.select(~self._chosen(PartnerSearch(rows, tile, (), workspace)))

    def _chosen(self, search: PartnerSearch) -> Mask:
        """Which of some right rows are in a pair. That depends on the rows up to two radii away."""
        near = list(rows_near(self.left, search, self.limits.arcsec))
        chosen = np.zeros(len(search.rows), bool)
        if not near:
            return chosen
        lefts = concatenate(near).positions
        back = find_pairs(search.rows.positions, lefts, self.limits._replace(neighbours=1))
        if self.limits.neighbours is None:
            chosen[back.left] = True
            return chosen
        rights, own = _with_rivals(self.right, search, 2 * self.limits.arcsec)
        if not self.one_to_one:
            return np.isin(own, find_pairs(lefts, rights, self.limits).right, kind="table")
        forth = find_pairs(lefts.select(back.right), rights, self.limits)
        mine = back.left[forth.left]
        chosen[mine[own[mine] == forth.right]] = True
        return chosen

    def count(self, ranges: Ints, *, surely: bool) -> int:
        sides = super().count(ranges, surely=surely), self.right.count(ranges, surely=surely)
        return max(sides) if surely else sum(sides)
