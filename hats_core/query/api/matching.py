"""Check the arguments of a cross-match, and make its plan."""

from __future__ import annotations

import math
import numbers
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from hats_core.convert.angles import radius_in_arcsec, to_number
from hats_core.convert.units import column_scale
from hats_core.errors import ArgumentError, HatsWarning, listed, require_columns
from hats_core.query.api.combining import Naming, Side, check_positions
from hats_core.query.join.algorithms import AbstractCrossmatchAlgorithm, KdTreeCrossmatch, extra_schema
from hats_core.query.join.arguments import check_how, match_limits
from hats_core.query.join.matchers import ErrorColumn, Matcher, NearestMatcher
from hats_core.query.join.matches import OUTER_POSITION_COLUMNS, Match, OuterMatch
from hats_core.query.join.user_matches import AlgorithmMatcher, AlgorithmSide, FrameMatch
from hats_core.query.plan.base import Plan
from hats_core.query.plan.steps import renamed

if TYPE_CHECKING:
    from astropy.units import Quantity

    from hats_core.query.catalog import Catalog

NewNames = tuple[Mapping[str, str], Mapping[str, str]]


@dataclass(frozen=True, kw_only=True)
class MatchRule:
    """What makes a pair and which rows stay, as `Catalog.crossmatch` was told."""

    radius_arcsec: float | Quantity | None
    n_neighbors: int | str | None
    min_radius_arcsec: float | Quantity | None
    errors: Sequence[str | float | Quantity] | None
    max_sigma: float | None
    algorithm: AbstractCrossmatchAlgorithm | None
    how: str
    one_to_one: bool
    require_right_margin: bool


def match_catalogs(first: Catalog, other: Any, naming: Naming, rule: MatchRule, name: str | None) -> Catalog:
    """With an empty `naming.nest`, the partners are nested under the name of their catalog."""
    from hats_core.query.api.in_memory import as_catalog

    second = as_catalog(other, catalog_name="right")
    naming = replace(naming, nest=second.name) if naming.nest == "" else naming
    return first._then(_match_plan(first, second, naming, rule), name or f"{first.name}_x_{second.name}")


def _match_plan(first: Catalog, second: Catalog, naming: Naming, rule: MatchRule) -> Plan:
    left, right, how = Side.of(first), Side.of(second), rule.how
    check_how(how, ("inner", "left") if naming.nest else ("inner", "left", "outer", "anti"))
    check_positions(left, right, "A cross-match")
    rule = _without_default_algorithm(rule)
    matcher: Matcher
    if algorithm := rule.algorithm:
        algorithm.validate(first, second)
        names = _new_names(left, right, naming, extra_schema(algorithm), how)
        margin = right.origin.margin_of(right.plan)
        matcher = AlgorithmMatcher(
            algorithm,
            _algorithm_radius(algorithm, right, how),
            AlgorithmSide(names[0], first.properties),
            AlgorithmSide(names[1], second.properties),
            right.plan.tiles,
            margin.properties if margin else None,
        )
    else:
        matcher = _nearest_matcher(left, right, rule)
        names = _new_names(left, right, naming, matcher.schema, how)
        if matcher.errors:
            a, b = (
                e._replace(name=e.name and new[e.name]) for e, new in zip(matcher.errors, names, strict=True)
            )
            matcher = replace(matcher, errors=(a, b))
    arcsec = matcher.limits.arcsec
    if rule.require_right_margin:
        _require_margin(right, arcsec)
    left_plan = left.near(arcsec) if rule.one_to_one or how == "outer" else left.plan
    common = (renamed(left_plan, names[0]), renamed(right.near(arcsec), names[1]), how, naming.nest)
    if isinstance(matcher, AlgorithmMatcher) and _builds_frames(matcher.algorithm, naming, how):
        return FrameMatch(*common, matcher, False, naming.suffixes_for(left, right), naming.suffix_method)
    return (OuterMatch if how == "outer" else Match)(*common, matcher, rule.one_to_one)


def _new_names(left: Side, right: Side, naming: Naming, added: pa.Schema, how: str) -> NewNames:
    if how == "anti":
        return naming.new_names(left, right, (), with_right=False)
    return naming.new_names(left, right, [*added.names, *(OUTER_POSITION_COLUMNS if how == "outer" else ())])


def _nearest_matcher(left: Side, right: Side, rule: MatchRule) -> NearestMatcher:
    limits = match_limits(rule.n_neighbors, rule.radius_arcsec, rule.min_radius_arcsec)
    if rule.one_to_one and limits.neighbours != 1:
        raise ArgumentError("one_to_one pairs each row with one other. Leave out n_neighbors.")
    if rule.how == "anti":  # one partner is enough to drop a row
        limits = limits._replace(neighbours=1)
    if rule.errors is None:
        if rule.max_sigma is not None:
            raise ArgumentError("max_sigma needs errors, such as errors=('sigma_a', 'sigma_b').")
        return NearestMatcher(limits)
    if not isinstance(rule.errors, tuple | list) or len(rule.errors) != 2:
        raise ArgumentError(
            "errors must be a pair, with a column or a number of arcseconds for each side, "
            f"such as ('sigma', 0.1), not {rule.errors!r}."
        )
    if rule.max_sigma is not None:
        if not isinstance(rule.max_sigma, numbers.Real) or not 0 < float(rule.max_sigma) < math.inf:
            raise ArgumentError(f"max_sigma must be a number above 0, not {rule.max_sigma!r}.")
        if rule.radius_arcsec is None:
            raise ArgumentError(
                "max_sigma needs radius_arcsec too: the farthest to look, however large an error is."
            )
        limits = limits._replace(max_sigma=float(rule.max_sigma))
    return NearestMatcher(limits, (_error_column(left, rule.errors[0]), _error_column(right, rule.errors[1])))


def _error_column(side: Side, given: str | float | Quantity) -> ErrorColumn:
    if isinstance(given, str):
        require_columns([given], side.names, side.properties.name)
        return ErrorColumn(given, column_scale(side.plan.shape.schema.field(given), "arcsec"))
    if (arcsec := to_number(given, "arcsec", "An error")) < 0:
        raise ArgumentError(f"An error must be 0 or more, not {arcsec:g}.")
    return ErrorColumn(None, arcsec)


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
    if given := given + ["one_to_one"] * (rule.one_to_one and not is_default):
        raise ArgumentError(f"An algorithm makes its own choice of pairs. Leave out {listed(given)}.")
    return (
        replace(rule, algorithm=None, **{name: getattr(algorithm, name) for name in own})
        if is_default
        else rule
    )


def _algorithm_radius(algorithm: AbstractCrossmatchAlgorithm, right: Side, how: str) -> float:
    """How far beyond a tile an algorithm looks: as far as it says, or else as the right margin reaches."""
    name = type(algorithm).__name__
    if (radius := getattr(algorithm, "radius_arcsec", None)) is not None:
        return radius_in_arcsec(radius, f"{name}.radius_arcsec")
    way_out = "Give it the attribute radius_arcsec, the farthest that partners lie apart."
    if how == "outer":
        raise ArgumentError(f"An outer match must know how far {name} looks. {way_out}")
    if margin := right.origin.margin_of(right.plan):
        return margin.arcsec
    message = f"{right.properties.name} has no margin, so {name} may miss pairs across the edges of tiles."
    warnings.warn(f"{message} {way_out}", HatsWarning, stacklevel=4)
    return 0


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


def _require_margin(right: Side, arcsec: float) -> None:
    margin = right.origin.margin_of(right.plan)
    if not margin or margin.arcsec < arcsec:
        has = f"a margin of only {margin.arcsec:g} arcsec" if margin else "no margin"
        raise ArgumentError(
            f"{right.properties.name} has {has}, and require_right_margin asks for {arcsec:g} arcsec. "
            "Build one with `hats margin`, or leave that argument out: the match is complete without it."
        )
