"""Cross-match by position."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from hats_core.arrays import Ints, Mask, from_numpy
from hats_core.query.join.matchers import Matcher, NearestMatcher
from hats_core.query.join.pairing import Pairing, Partners, PartnerSearch
from hats_core.query.join.reach import PairReach, measure_pair_reach, plain_reach
from hats_core.query.plan.base import Plan, Request, Traits
from hats_core.query.plan.moved import Displaced
from hats_core.query.plan.rows import Rows, batched, concatenate, interleaved, whole_keys
from hats_core.query.plan.shape import Shape
from hats_core.query.plan.tasks import Runner
from hats_core.query.plan.workspace import Workspace
from hats_core.sky.matching import Limits, Sources, TooManyPairs, find_pairs
from hats_core.sky.pixels import Pixel, Tiles, merge_ranges
from hats_core.sky.points import WIDEST_ARCSEC
from hats_core.sky.ranges import intersect, joint_tiles, pixel_to_ranges, unite

OUTER_POSITION_COLUMNS = ("_ra", "_dec")


def rows_near(plan: Plan, search: PartnerSearch, reach: PairReach) -> Iterator[Rows]:
    """A plan's rows that may be partners of the searching rows, and some more, with their positions."""
    ranges, arcsec = reach.around_keys(search.rows.keys)
    around = (search.tile, search.beyond_arcsec + arcsec)
    request = Request(ranges, search.columns, positions=True, around=around, shared=True)
    return batched(plan.read(request, search.workspace), search.workspace.chunk_bytes)


def _with_rivals(plan: Plan, search: PartnerSearch, partners: Rows, reach: PairReach) -> tuple[Rows, Ints]:
    """The searching rows and the others of their plan that may pair with some of their partners.

    Returns them all in sky order, and where the searching rows are among them. Those must have whole keys.
    """
    own = search.rows.only(search.columns, positions=True)
    back = search._replace(rows=partners.sorted(), beyond_arcsec=reach.around_keys(own.keys)[1])
    others = [
        near.only(search.columns, positions=True).select(
            own.keys[np.minimum(np.searchsorted(own.keys, near.keys), len(own) - 1)] != near.keys
        )
        for near in rows_near(plan, back, reach.reversed())
    ]
    together = concatenate([own, *others])
    order = np.argsort(together.keys, kind="stable")
    return together.select(order), np.flatnonzero(order < len(own))


def _as_one(parts: Iterable[Rows]) -> Iterator[Rows]:
    if held := list(parts):
        yield concatenate(held)


def measures_stored_positions(plan: Plan) -> bool:
    """Whether the distances in a plan's matches are those between positions as they are stored."""
    for step in plan.walk():
        matcher = step.matcher if isinstance(step, Match) else None
        if isinstance(matcher, NearestMatcher) and (matcher.left.motion or matcher.right.motion):
            return False
        if isinstance(step, Displaced):
            return False
    return True


def _may_pair(left: Rows, right: Rows, cell: Pixel, arcsec: float) -> bool:
    """Whether a user's algorithm has anything to do: a right row lies in its cell, or near a left row."""
    if len(right.within(pixel_to_ranges(cell))):
        return True
    return len(find_pairs(Sources(right.positions), Sources(left.positions), Limits(arcsec, 1)).left) > 0


@dataclass(frozen=True, eq=False)
class Match(Pairing):
    """An inner, a left or an anti match. It gives its matcher every row within the radius, in any tile."""

    matcher: Matcher
    one_to_one: bool

    @property
    def converted_columns(self) -> tuple[str, ...]:
        if not isinstance(self.matcher, NearestMatcher):
            return ()
        motions = filter(None, (self.matcher.left.motion, self.matcher.right.motion))
        return tuple(name for motion in motions for name in motion.components)

    @cached_property
    def reach(self) -> PairReach | None:
        """None until a first pass has found it, if rows have their own radii or dates."""
        if isinstance(self.matcher, NearestMatcher):
            return plain_reach(self.matcher)
        return PairReach(self.matcher.limits.arcsec)

    @property
    def _safe_reach(self) -> PairReach:
        return self.reach or PairReach(WIDEST_ARCSEC)

    @property
    def _has_rivals(self) -> bool:
        """Whether left rows outside a partition matter to it."""
        return self.one_to_one or self.how == "outer"

    @property
    def traits(self) -> Mapping[str, Traits]:
        """A left row that a later step drops may be a rival all the same, or matter to a user's algorithm."""
        is_independent = not (self.one_to_one or self.matcher.needs_whole_tiles)
        return {"left": Traits(independent=is_independent, places=True)}

    @cached_property
    def _partner_schema(self) -> pa.Schema:
        fields = [] if self.how == "anti" else [*self._shown_fields(self.right), *self.matcher.schema]
        return pa.schema(field.with_nullable(True) for field in fields)

    @cached_property
    def cover(self) -> Ints:
        if self.how != "inner":
            return self.left.cover
        back = self._safe_reach.reversed()
        if self.matcher.needs_whole_tiles:
            near = back.around_ranges(merge_ranges(self.right.tiles.ranges))
            return intersect(self.left.cover, merge_ranges(self.left.tiles_in(near).ranges))
        return intersect(self.left.cover, back.around_ranges(self.right.cover))

    def inputs(self, tiles: Tiles) -> dict[str, tuple[Plan, Ints]]:
        lefts = cells = merge_ranges(tiles.ranges)
        if self.matcher.needs_whole_tiles:
            cells = merge_ranges(Tiles.of(map(self.matcher.right_cell, tiles)).ranges)
        forth, back = self._safe_reach.around_ranges, self._safe_reach.reversed().around_ranges
        rights = forth(cells)
        if self._has_rivals:
            lefts, rights = (
                unite([lefts, back(unite([lefts, rights]))]),
                unite([lefts, rights, forth(back(lefts))]),
            )
        return {"left": (self.left, lefts), "right": (self.right, rights)}

    @property
    def needs_preparing(self) -> bool:
        return self.reach is None or super().needs_preparing

    def prepared(self, ranges: Ints, run: Runner) -> Plan:
        """Once the reach is known, an inner match passes over the left rows that no right row comes near."""
        plan = super().prepared(ranges, run)
        if self.reach:
            return plan
        assert isinstance(plan, Match) and isinstance(self.matcher, NearestMatcher)
        searched = self.inputs(self.tiles_in(ranges))["left"][1]
        reach = measure_pair_reach(self.matcher, plan.left, plan.right, searched, run)
        cover = self.cover
        if self.how == "inner":
            cover = intersect(cover, reach.reversed().around_ranges(self.right.cover))
        return plan.updated(reach=reach, tiles=self.tiles, cover=cover)

    def narrowed(self, ranges: Ints) -> Plan:
        plan, reach = super().narrowed(ranges), self.reach
        if reach and (reach.own or reach.other):
            reach = reach.within(*(needed for _, needed in self.inputs(plan.tiles).values()))
        return plan.updated(reach=reach)

    def _tile_rows(self, tile: Pixel, request: Request, workspace: Workspace) -> Iterator[Rows]:
        if not self.matcher.needs_whole_tiles:
            return super()._tile_rows(tile, request, workspace)
        # What such a matcher finds may depend on any row, so a later step must not narrow what it sees.
        whole = Request(pixel_to_ranges(tile), request.columns, request.positions, shared=request.shared)
        return (rows.within(request.ranges) for rows in super()._tile_rows(tile, whole, workspace))

    def _left_request(self, request: Request) -> Request:
        if self.one_to_one:
            request = replace(request, shared=True)
        return replace(request.also(self.matcher.columns[0]), positions=True)

    def _right_request(self, request: Request) -> Request:
        near = (self.reach or PairReach(0)).around_ranges(request.ranges)
        return replace(request.also(self.matcher.columns[1]), ranges=near, positions=True)

    def _left_chunks(self, request: Request, workspace: Workspace) -> Iterator[Rows]:
        chunks = super()._left_chunks(request, workspace)
        if self.matcher.needs_whole_tiles:
            return _as_one(chunks)
        return whole_keys(chunks) if self.one_to_one else chunks

    def _cut(self, keys: Ints, step: int) -> int:
        """Rivals are told from a row by their keys, so rows with one key then stay together."""
        end = super()._cut(keys, step)
        return int(np.searchsorted(keys, keys[end - 1], side="right")) if self.one_to_one else end

    def _right_chunks(self, search: PartnerSearch) -> Iterator[Rows]:
        assert self.reach
        search = search._replace(columns=tuple(dict.fromkeys([*search.columns, *self.matcher.columns[1]])))
        if not self.matcher.needs_whole_tiles:
            return rows_near(self.right, search, self.reach)
        cell, arcsec = self.matcher.right_cell(search.tile), self.reach.arcsec
        ranges = self.reach.around_ranges(pixel_to_ranges(cell))
        request = Request(ranges, search.columns, positions=True, around=(cell, arcsec), shared=True)
        chunks = _as_one(self.right.read(request, search.workspace))
        return (rows for rows in chunks if _may_pair(search.rows, rows, cell, arcsec))

    def _partners(self, search: PartnerSearch) -> Partners | None:
        found: Partners | None = None
        for near in self._right_chunks(search):
            most_pairs = math.inf if self.matcher.needs_whole_tiles else search.most_pairs(near)
            pairs, added = self.matcher.find(search.rows, near, search.tile, search.budget(most_pairs))
            near = near if self.one_to_one else near.only(search.columns, positions=False)
            rights = near.select(pairs.right)
            if self.how != "anti" and (names := [*rights.table.column_names, *self.matcher.schema.names]):
                rights = rights.with_table(pa.Table.from_arrays([*rights.table.columns, *added], names))
            more = Partners(pairs, rights)
            found = found.plus(more, self.matcher.limits.neighbours) if found else more
            if len(found.left) > most_pairs:
                raise TooManyPairs
        return self._mutual(found, search) if found and len(found.left) and self.one_to_one else found

    def _mutual(self, found: Partners, search: PartnerSearch) -> Partners:
        """The pairs in which the left row is also the right row's best."""
        assert isinstance(self.matcher, NearestMatcher) and self.reach
        search = search._replace(columns=self.matcher.columns[0])
        lefts, own = _with_rivals(self.left, search, found.right.only((), positions=False), self.reach)
        back = self.matcher.reversed().find(found.right, lefts, search.tile, search.budget()).pairs
        return found.select(back.left[back.right == own[found.left[back.left]]])

    def count(self, ranges: Ints, *, surely: bool) -> int:
        is_single = surely or self.nest or self.how == "anti"
        return super().count(ranges, surely=surely) * (
            1 if is_single else self.matcher.limits.neighbours or 1
        )

    def row_bytes(self, columns: Sequence[str]) -> float:
        return super().row_bytes(columns) + 8 * len(self.matcher.schema) * (self.how != "anti")


@dataclass(frozen=True, eq=False)
class OuterMatch(Match):
    """A left match, and the right rows that no left row chose. Each row's position is in `_ra` and `_dec`."""

    @cached_property
    def shape(self) -> Shape:
        fields = [
            *(field.with_nullable(True) for field in self._shown_fields(self.left)),
            *self._partner_schema,
            *(pa.field(name, pa.float64()) for name in OUTER_POSITION_COLUMNS),
        ]
        left, right = self.left.shape, self.right.shape
        epoch = left.epoch if right.epoch and not left.has_other_epoch(right) else None
        return Shape(
            pa.schema(fields), position_columns=OUTER_POSITION_COLUMNS, frame=left.frame, epoch=epoch
        )

    @property
    def traits(self) -> Mapping[str, Traits]:
        return {}

    @cached_property
    def cover(self) -> Ints:
        return merge_ranges(np.concatenate([self.left.cover, self.right.cover]))

    @cached_property
    def tiles(self) -> Tiles:
        tiles = joint_tiles(self.left.tiles, self.right.tiles)
        return tiles.within(self.cover)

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
        columns = self._sides(request.columns)[1]
        request = replace(request, columns=columns, around=(tile, 0)).also(self.matcher.columns[1])
        for rows in whole_keys(batched(self.right.read(request, workspace), workspace.chunk_bytes // 2)):
            yield rows.select(~self._chosen(PartnerSearch(rows, tile, self.matcher.columns[1], workspace)))

    def _chosen(self, search: PartnerSearch) -> Mask:
        """Which of some right rows are in a pair. That depends on the rows up to two radii away."""
        assert self.reach
        matcher, tile, budget, chosen = (
            self.matcher,
            search.tile,
            search.budget(),
            np.zeros(len(search.rows), bool),
        )
        reach = self.reach.reversed()
        near = list(rows_near(self.left, search._replace(columns=matcher.columns[0]), reach))
        if not near:
            return chosen
        lefts = concatenate(near)
        if isinstance(matcher, NearestMatcher) and matcher.limits.neighbours is None:
            chosen[matcher.reversed().find(search.rows, lefts, tile, budget).pairs.left] = True
            return chosen
        rights, own = _with_rivals(self.right, search, lefts.only((), positions=False), reach)
        if not self.one_to_one:
            return np.isin(own, matcher.find(lefts, rights, tile, budget).pairs.right, kind="table")
        assert isinstance(matcher, NearestMatcher)
        back = matcher.reversed().find(search.rows, lefts, tile, budget).pairs
        forth = matcher.find(lefts.select(back.right), rights, tile, budget).pairs
        mine = back.left[forth.left]
        chosen[mine[own[mine] == forth.right]] = True
        return chosen

    def count(self, ranges: Ints, *, surely: bool) -> int:
        sides = super().count(ranges, surely=surely), self.right.count(ranges, surely=surely)
        return max(sides) if surely else sum(sides)
