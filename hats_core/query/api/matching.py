"""Check the arguments of a cross-match or of `find_groups`, and make its plan."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from hats_core.errors import ArgumentError, listed
from hats_core.expression import Node, in_unit, parse_expression
from hats_core.expression.operators import refer_to
from hats_core.query.api.alignment import attach_node
from hats_core.query.api.columns import Lazy
from hats_core.query.api.epochs import find_motion
from hats_core.query.api.match_epochs import align_positions, can_move, names_epochs, require_epoch
from hats_core.query.api.naming import Naming, NewNames
from hats_core.query.join.arguments import check_how, match_limits
from hats_core.query.join.groups import GROUP_FIELDS, Grouped
from hats_core.query.join.matchers import NearestMatcher, SideColumns, distance_schema
from hats_core.query.join.matches import OUTER_POSITION_COLUMNS, Match, OuterMatch
from hats_core.query.join.row_ids import number_shared_rows
from hats_core.query.optimize import restate
from hats_core.query.plan.base import Plan
from hats_core.query.plan.expressions import assign_plan
from hats_core.query.plan.reductions import visible_schema
from hats_core.query.plan.steps import renamed
from hats_core.query.relation import Relation
from hats_core.sky.angles import radius_in_arcsec, to_number
from hats_core.sky.matching import Limits
from hats_core.sky.points import WIDEST_ARCSEC

_LEAST_LINK_ARCSEC = 0.001  # rows with one key, which are always in one group, may lie nearly this far apart


@dataclass(frozen=True, kw_only=True)
class MatchRule:
    """What makes a pair and which rows stay, as `Catalog.crossmatch` was told."""

    radius_arcsec: Any
    n_neighbors: int | str | None
    min_radius_arcsec: Any
    errors: Sequence[Any] | None
    max_sigma: float | None
    epoch: Any
    exclude_self: bool
    algorithm: Any  #: of a user's own, which `hats_core.lsdb` runs
    how: str
    one_to_one: bool
    require_right_margin: bool


@dataclass
class _Side:
    """One side of a match while its plan gains hidden columns, with what the matcher reads of each row."""

    relation: Relation
    plan: Plan
    new_names: Mapping[str, str]
    prefix: str  #: of its hidden columns
    columns: SideColumns = field(default_factory=SideColumns)

    @property
    def hidden(self) -> set[str]:
        return set(self.plan.shape.schema.names) - set(self.new_names)

    def parse(self, given: str | Lazy, *, by_new_names: bool = False) -> Node:
        """An expression on this side's rows. A column's name is taken as such, whatever it looks like."""
        if isinstance(given, Lazy):
            self.plan, node = attach_node(given._bound, self.plan)
            return node
        plan = renamed(self.plan, self.new_names) if by_new_names else self.plan
        schema = visible_schema(plan.shape)
        node = refer_to(given, schema) if given in schema.names else parse_expression(given, schema)
        restated = node if plan is self.plan else restate(node, plan)
        assert restated
        return restated

    def keep(self, role: str, node: Node) -> None:
        """Give the matcher the values of a node as one of its `SideColumns`."""
        name: Any = f"{self.prefix}{role}"
        self.plan = assign_plan(self.plan, name, node)
        self.columns = replace(self.columns, **{role: name})


def check_match(
    left: Relation, right: Relation, naming: Naming, rule: MatchRule
) -> tuple[Relation, Relation]:
    """The two sides, at one epoch if the rule gives a year."""
    check_how(rule.how, ("inner", "left") if naming.nest else ("inner", "left", "outer", "anti"))
    return align_positions(left, right, rule.epoch, "A cross-match")


def match_plan(left: Relation, right: Relation, naming: Naming, rule: MatchRule) -> Plan:
    """For a rule that has no algorithm."""
    has_dates, has_radii = names_epochs(rule.epoch, left, right), _is_expression(rule.radius_arcsec)
    moved = check_match(left, right, naming, rule)
    limits = _limits(rule, WIDEST_ARCSEC if has_radii else rule.radius_arcsec)
    if rule.require_right_margin and (has_radii or has_dates or moved[1] is not right):
        raise ArgumentError(
            "With motions, or a radius for each row, no margin is sure to be wide enough. "
            "Leave out require_right_margin: the match is complete without it."
        )
    left, right = moved
    names = match_names(left, right, naming, distance_schema(with_sigmas=rule.errors is not None), rule.how)
    plans = with_margins(left, right, 0 if has_radii else limits.arcsec, rule)
    sides = (
        _Side(left, plans[0], names.left, "_hats_left_"),
        _Side(right, plans[1], names.right, "_hats_right_"),
    )
    if rule.exclude_self:
        _add_ids(*sides)
    if has_radii:
        side, node = next(_parse_on_either(rule.radius_arcsec, sides, "radius_arcsec"))
        side.keep("radii", _in_arcsec(node, "radius_arcsec"))
    for side, error in zip(sides, rule.errors or (), strict=False):
        _add_errors(side, error)
    if has_dates:
        _add_dates(rule.epoch, sides)
    return (OuterMatch if rule.how == "outer" else Match)(
        renamed(sides[0].plan, names.left),
        renamed(sides[1].plan, names.right),
        rule.how,
        naming.nest,
        NearestMatcher(limits, sides[0].columns, sides[1].columns),
        rule.one_to_one,
        hidden=frozenset(sides[0].hidden | sides[1].hidden),
        labels=names.labels,
    )


def with_margins(left: Relation, right: Relation, arcsec: float, rule: MatchRule) -> tuple[Plan, Plan]:
    """The two plans, with the margins that a match of this radius can use."""
    if rule.require_right_margin:
        _require_margin(right, arcsec)
    return left.near(arcsec) if rule.one_to_one or rule.how == "outer" else left.plan, right.near(arcsec)


def _require_margin(right: Relation, arcsec: float) -> None:
    margin = right.origin.margin_of(right.plan)
    if not margin or margin.arcsec < arcsec:
        has = f"a margin of only {margin.arcsec:g} arcsec" if margin else "no margin"
        raise ArgumentError(
            f"{right.name} has {has}, and require_right_margin asks for {arcsec:g} arcsec. "
            "Build one with `hats margin`, or leave that argument out: the match is complete without it."
        )


def match_names(left: Relation, right: Relation, naming: Naming, added: pa.Schema, how: str) -> NewNames:
    if how == "anti":
        return naming.new_names(left, right, (), with_right=False)
    return naming.new_names(left, right, [*added.names, *(OUTER_POSITION_COLUMNS if how == "outer" else ())])


def _limits(rule: MatchRule, radius_arcsec: Any) -> Limits:
    limits = match_limits(rule.n_neighbors, radius_arcsec, rule.min_radius_arcsec)
    if rule.one_to_one and limits.neighbours != 1:
        raise ArgumentError("one_to_one pairs each row with one other. Leave out n_neighbors.")
    if rule.how == "anti":  # one partner is enough to drop a row
        limits = limits._replace(neighbours=1)
    if rule.errors is not None and (not isinstance(rule.errors, tuple | list) or len(rule.errors) != 2):
        raise ArgumentError(
            "errors must be a pair, with a column or a number of arcseconds for each side, "
            f"such as ('sigma', 0.1), not {rule.errors!r}."
        )
    if rule.max_sigma is None:
        return limits
    if rule.errors is None:
        raise ArgumentError("max_sigma needs errors, such as errors=('sigma_a', 'sigma_b').")
    if not isinstance(rule.max_sigma, numbers.Real) or not 0 < float(rule.max_sigma) < math.inf:
        raise ArgumentError(f"max_sigma must be a number above 0, not {rule.max_sigma!r}.")
    if radius_arcsec is None:
        raise ArgumentError(
            "max_sigma needs radius_arcsec too: the farthest to look, however large an error is."
        )
    return limits._replace(max_sigma=float(rule.max_sigma))


# ---- What each row has of its own ----


def _is_expression(radius: Any) -> bool:
    if isinstance(radius, str):
        with suppress(ValueError):
            float(radius)
            return False
    return isinstance(radius, str | Lazy)


def _parse_on_either(
    given: str | Lazy, sides: Sequence[_Side], argument: str
) -> Iterator[tuple[_Side, Node]]:
    """The sides that have all the columns of an expression, the left first. Raises if neither has."""
    reasons, found = [], False
    for by_new_names in (False, True):
        for side in sides:
            try:
                node = side.parse(given, by_new_names=by_new_names)
            except ArgumentError as error:
                reasons.append(f"For {side.relation.name}: {error}")
            else:
                found = True
                yield side, node
        if found:
            return
    raise ArgumentError(
        f"{argument} must use the columns of one side. {' '.join(dict.fromkeys(reasons[:2]))}"
    )


def _require_row_values(node: Node, argument: str, *, or_times: bool = False) -> None:
    kind, types = node.type, pa.types
    if node.nest:
        raise ArgumentError(
            f"{argument} needs one value for each row, and {node} has one for each element of {node.nest!r}. "
            "Reduce them first, as with .max()."
        )
    is_time = types.is_timestamp(kind) or types.is_date(kind)
    if not (
        types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind) or (or_times and is_time)
    ):
        raise ArgumentError(f"{node} holds {kind}, not numbers. Give another as {argument}.")


def _in_arcsec(node: Node, argument: str) -> Node:
    _require_row_values(node, argument)
    return in_unit(node, "arcsec")


def _add_errors(side: _Side, given: Any) -> None:
    if isinstance(given, str | Lazy):
        side.keep("errors", _in_arcsec(side.parse(given), "errors"))
    elif (arcsec := to_number(given, "arcsec", "An error")) < 0:
        raise ArgumentError(f"An error must be 0 or more, not {arcsec:g}.")
    else:
        side.columns = replace(side.columns, errors=arcsec)


def _add_ids(left: _Side, right: _Side) -> None:
    names = f"{left.prefix}ids", f"{right.prefix}ids"
    if not (plans := number_shared_rows(left.plan, right.plan, names)):
        raise ArgumentError(
            "exclude_self needs two sides that come from one catalog, by cuts, searches, moves and choices "
            "of columns. Match the result of any other step with that same object. For two different "
            "catalogs, min_radius_arcsec leaves out the rows that coincide."
        )
    for side, plan, name in zip((left, right), plans, names, strict=True):
        side.plan, side.columns = plan, replace(side.columns, ids=name)


def _add_dates(given: str | Lazy, sides: tuple[_Side, _Side]) -> None:
    """One side has each row's epoch, and the other must move to it."""
    other = {sides[0].prefix: sides[1], sides[1].prefix: sides[0]}
    choices = list(_parse_on_either(given, sides, "epoch, unless it is a year or 'ignore',"))
    dated, node = max(choices, key=lambda choice: can_move(other[choice[0].prefix].relation))
    if not can_move((moving := other[dated.prefix]).relation):
        raise ArgumentError(
            f"{dated.relation.name} has the epochs {node}, but {moving.relation.name} has no proper motions "
            "to move to them. Name their columns with at_epoch, or give epoch='ignore'."
        )
    _require_row_values(node, "epoch", or_times=True)
    if node.unit and node.unit not in ("yr", "a", "year"):
        raise ArgumentError(
            f"The epochs must be Julian years or times, and the unit of {node} is {node.unit}. For an MJD, "
            'give epoch="2000 + (mjd.with_unit(None) - 51544.5) / 365.25".'
        )
    dated.keep("epochs", node)
    dated.columns = replace(dated.columns, epochs_text=str(node))
    require_epoch(moving.relation)
    motion = find_motion(moving.relation, math.nan, None, None, None)
    moving.columns = replace(
        moving.columns, motion=motion.renamed([moving.new_names[n] for n in motion.columns])
    )


# ---- Groups ----


def groups_plan(relation: Relation, radius_arcsec: Any) -> Plan:
    relation.shape.require_sky("find_groups")
    if (arcsec := radius_in_arcsec(radius_arcsec, "radius_arcsec")) < _LEAST_LINK_ARCSEC:
        raise ArgumentError(
            f"radius_arcsec must be at least {_LEAST_LINK_ARCSEC} to find groups, not {arcsec:g}."
        )
    if taken := [each.name for each in GROUP_FIELDS if each.name in relation.names]:
        raise ArgumentError(f"The catalog has {listed(taken)} already. Rename or drop those columns first.")
    plan = relation.near(arcsec)
    return Grouped(plan, plan, arcsec)
