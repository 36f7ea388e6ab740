"""Run a user's algorithm as a matcher, or as the maker of each partition's whole result."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hats_core.arrays import empty_table, to_numpy
from hats_core.convert.frames import to_column, to_frame
from hats_core.errors import ArgumentError, listed
from hats_core.execution.processes import user_code
from hats_core.format.properties import Properties
from hats_core.lsdb.algorithms import (
    AbstractCrossmatchAlgorithm,
    CrossmatchArgs,
    KdTreeCrossmatch,
    as_declared,
    call_algorithm,
    extra_schema,
)
from hats_core.query.api.match_epochs import names_epochs
from hats_core.query.api.matching import MatchRule, check_match, match_names, match_plan, with_margins
from hats_core.query.api.naming import Naming
from hats_core.query.catalog import Catalog
from hats_core.query.join.matchers import Matcher, Matches
from hats_core.query.join.matches import Match, OuterMatch
from hats_core.query.join.pairing import PartnerSearch
from hats_core.query.plan.base import Plan, Request, Traits
from hats_core.query.plan.rows import Rows
from hats_core.query.plan.steps import renamed
from hats_core.query.plan.workspace import Workspace
from hats_core.query.relation import Relation
from hats_core.sky.angles import radius_in_arcsec
from hats_core.sky.healpix import KEY_COLUMN
from hats_core.sky.matching import Budget, Limits, Pairs
from hats_core.sky.pixels import Pixel, Tiles
from hats_core.sky.points import Points
from hats_core.sky.ranges import pixel_to_ranges


class AlgorithmSide(NamedTuple):
    """One catalog as an algorithm knows it."""

    new_names: Mapping[str, str]  #: what each of its columns is called in the match
    properties: Properties


@dataclass(frozen=True, eq=False)
class AlgorithmMatcher(Matcher):
    """Gives an algorithm frames with all the columns, under the names that they had before the match."""

    algorithm: AbstractCrossmatchAlgorithm
    arcsec: float
    left: AlgorithmSide
    right: AlgorithmSide
    right_tiles: Tiles
    right_margin: Properties | None

    needs_whole_tiles = True

    @property
    def limits(self) -> Limits:
        return Limits(self.arcsec)

    @property
    def columns(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return tuple(self.left.new_names.values()), tuple(self.right.new_names.values())

    @cached_property
    def schema(self) -> pa.Schema:
        return extra_schema(self.algorithm)

    def right_cell(self, tile: Pixel) -> Pixel:
        number = int(self.right_tiles.locate(np.array([tile.start]))[0])
        return tile if number < 0 else min(tile, self.right_tiles[number])

    def arguments(self, left: Rows, right: Rows, tile: Pixel) -> CrossmatchArgs:
        left_frame, right_frame = (
            to_frame(rows.table.select(list(names.values())).rename_columns(list(names)), rows.keys)
            for rows, names in ((left, self.left.new_names), (right, self.right.new_names))
        )
        about = self.left.properties, self.right.properties, self.right_margin
        cell = self.right_cell(tile)
        return CrossmatchArgs(left_frame, right_frame, tile.order, tile.pixel, cell.order, cell.pixel, *about)

    def find(self, left: Rows, right: Rows, tile: Pixel, budget: Budget) -> Matches:
        with user_code():
            lefts, rights, added = call_algorithm(self.algorithm, self.arguments(left, right, tile))
            return Matches(Pairs(lefts, rights, np.zeros(len(lefts))), added)


@dataclass(frozen=True, eq=False)
class FrameMatch(Match):
    """An inner or a left match by an algorithm that overrides `crossmatch` or `crossmatch_nested`."""

    matcher: AlgorithmMatcher
    suffixes: tuple[str, str]
    suffix_method: str

    @property
    def traits(self) -> Mapping[str, Traits]:
        return {}

    def _tile_rows(self, tile: Pixel, request: Request, workspace: Workspace) -> Iterator[Rows]:
        whole = self._left_request(Request(pixel_to_ranges(tile), (), shared=True))
        for left in self._left_chunks(whole, workspace):
            right = next(self._right_chunks(PartnerSearch(left, tile, (), workspace)), None)
            if right:
                rows = self._result(left, right, tile)
            elif self.how == "left":
                rows = self._assembled(left, None, self.shape.schema.names)
            else:
                continue
            rows = rows.only(self.shape.columns_of(request.columns), positions=request.positions)
            yield rows.within(request.ranges)

    def _result(self, left: Rows, right: Rows, tile: Pixel) -> Rows:
        algorithm, schema = self.matcher.algorithm, self.shape.schema
        args = self.matcher.arguments(left, right, tile)
        with user_code():
            if self.nest:
                who, frame = "crossmatch_nested", algorithm.crossmatch_nested(args, self.nest, self.how)
            else:
                who, frame = (
                    "crossmatch",
                    algorithm.crossmatch(args, self.how, self.suffixes, self.suffix_method),
                )
        who = f"{type(algorithm).__name__}.{who}"
        if not hasattr(frame, "iloc"):
            raise ArgumentError(f"{who} must return a frame, not {type(frame).__name__}.")
        if not len(frame):
            return Rows(empty_table(schema), left.keys[:0], Points(*np.empty((2, 0))))
        if differing := sorted(set(map(str, frame.columns)) ^ set(schema.names)):
            raise ArgumentError(
                f"{who} must return the columns {listed(schema.names)}, but differs in {listed(differing)}."
            )
        keys = to_numpy(to_column(frame.index))
        if keys.dtype.kind not in "iu" or not np.isin(keys, left.keys).all():
            raise ArgumentError(f"{who} must index its rows by {KEY_COLUMN}. Keep the index of left_df.")
        keys = keys.astype(np.int64)
        columns = [as_declared(to_column(frame[field.name]), field, who) for field in schema]
        points = left.positions.select(np.searchsorted(left.keys, keys))
        return Rows(pa.Table.from_arrays(columns, schema=schema), keys, points).sorted()

    def count(self, ranges: np.ndarray, *, surely: bool) -> int:
        return 0 if surely else super().count(ranges, surely=False)


def algorithm_plan(left: Relation, right: Relation, naming: Naming, rule: MatchRule) -> Plan:
    """The match of a rule that has an algorithm."""
    rule = _without_default_algorithm(rule)
    if (algorithm := rule.algorithm) is None:
        return match_plan(left, right, naming, rule)
    if names_epochs(rule.epoch, left, right):
        raise ArgumentError("An algorithm matches the positions of one epoch. Give a year as epoch.")
    left, right = check_match(left, right, naming, rule)
    algorithm.validate(Catalog(left), Catalog(right))
    how, margin = rule.how, right.origin.margin_of(right.plan)
    names = match_names(left, right, naming, extra_schema(algorithm), how)
    matcher = AlgorithmMatcher(
        algorithm,
        _algorithm_radius(algorithm, right, how),
        AlgorithmSide(names.left, left.properties),
        AlgorithmSide(names.right, right.properties),
        right.plan.tiles,
        margin.properties if margin else None,
    )
    left_plan, right_plan = with_margins(left, right, matcher.arcsec, rule)
    common = (
        renamed(left_plan, names.left),
        renamed(right_plan, names.right),
        how,
        naming.nest,
        matcher,
        False,
    )
    if _builds_frames(algorithm, naming, how):
        return FrameMatch(
            *common, naming.suffixes_for(left, right), naming.suffix_method, labels=names.labels
        )
    return (OuterMatch if how == "outer" else Match)(*common, labels=names.labels)


def _without_default_algorithm(rule: MatchRule) -> MatchRule:
    """The rule with its algorithm checked and, if that is the default one, put as plain arguments."""
    if (algorithm := rule.algorithm) is None:
        return rule
    if not isinstance(algorithm, AbstractCrossmatchAlgorithm):
        raise ArgumentError(
            "algorithm must be an instance of a subclass of hats_core.AbstractCrossmatchAlgorithm, "
            f"such as KdTreeCrossmatch(radius_arcsec=2), not {algorithm!r}."
        )
    is_default = type(algorithm) is KdTreeCrossmatch
    own = ["radius_arcsec", "n_neighbors", "min_radius_arcsec"]
    given = [
        name for name in own + ["errors", "max_sigma"] * (not is_default) if getattr(rule, name) is not None
    ]
    if not is_default:
        given += [name for name in ("one_to_one", "exclude_self") if getattr(rule, name)]
    if given:
        raise ArgumentError(f"An algorithm makes its own choice of pairs. Leave out {listed(given)}.")
    return (
        replace(rule, algorithm=None, **{name: getattr(algorithm, name) for name in own})
        if is_default
        else rule
    )


def _algorithm_radius(algorithm: AbstractCrossmatchAlgorithm, right: Relation, how: str) -> float:
    """How far beyond a tile an algorithm looks: as far as it says, or else as the right margin reaches."""
    name = type(algorithm).__name__
    if (radius := getattr(algorithm, "radius_arcsec", None)) is not None:
        return radius_in_arcsec(radius, f"{name}.radius_arcsec")
    way_out = "Give it the attribute radius_arcsec, the farthest that partners lie apart."
    if how == "outer":
        raise ArgumentError(f"An outer match must know how far {name} looks. {way_out}")
    if margin := right.origin.margin_of(right.plan):
        return margin.arcsec
    raise ArgumentError(f"{right.name} has no margin, so {name} would miss pairs across tiles. {way_out}")


def _builds_frames(algorithm: AbstractCrossmatchAlgorithm, naming: Naming, how: str) -> bool:
    """Whether an algorithm makes each partition's result itself, and not only its pairs."""

    def overrides(method: str) -> bool:
        return getattr(type(algorithm), method) is not getattr(AbstractCrossmatchAlgorithm, method)

    name, method = type(algorithm).__name__, "crossmatch_nested" if naming.nest else "crossmatch"
    if not overrides(method) and not overrides("perform_crossmatch"):
        raise ArgumentError(f"{name} has no way to match. Define perform_crossmatch, or else {method}.")
    if overrides(method) and how not in ("inner", "left"):
        raise ArgumentError(
            f"how={how!r} needs the pairs themselves, which {name}.{method} does not tell. "
            "Define only perform_crossmatch."
        )
    return overrides(method)
