"""How a unit follows an expression, and how values of unlike units are brought to one.

Where no column states a unit, nothing is converted and the result states none. Where one does and the
result's is not plain to see, it is `UNKNOWN_UNIT`, which a step that needs a unit refuses.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

import pyarrow as pa

from hats_core.convert.units import (
    RATIO,
    UNKNOWN_UNIT,
    are_magnitudes,
    conversion_factor,
    multiply_units,
    parse_unit,
    required_factor,
)
from hats_core.errors import ArgumentError
from hats_core.expression.tree import NO_UNIT, Call, Literal, Node, Reduction

#: Numbers by which people convert units by hand. After `e / 1000` nobody can tell mas from arcseconds.
_HAND_FACTORS = (
    *(1e3, 1e6, 1e9, 1e12, 1e23),
    *(60, 3600, 6e4, 3.6e6, 3.6e9, 180, 360, 57.29578, 206264.8, 2.062648e8),
    *(1440, 86400, 365.25, 36525, 3.15576e7, 4.74047),
)
_HAND_FACTORS_OF = {"deg": (15,), "hourangle": (15,), "h": (15, 24), "d": (24,)}


def is_stated(unit: str | None) -> bool:
    return bool(unit) and unit != UNKNOWN_UNIT


def default_unit(arguments: Sequence[Node]) -> str | None:
    """The unit of a function about which nothing is known."""
    units = {each.unit for each in arguments}
    if any(units):
        return UNKNOWN_UNIT
    return None if None in units else NO_UNIT


def label_unit(node: Node, unit: str | None) -> Node:
    """The same numbers, said to be in a unit."""
    if node.unit == unit:
        return node
    if isinstance(node, Call):
        return replace(node, unit=unit)
    return Call(node.type, "cast", (node,), {"kind": node.type}, unit=unit)  # a leaf may be replaced


def give_unit(node: Node, unit: str) -> Node:
    """`with_unit`, after which the unit no longer rests on those of any columns."""
    return Call(node.type, "cast", (node,), {"kind": node.type}, unit=check_unit(unit), is_unit_given=True)


def _scale_values(node: Node, factor: float, unit: str) -> Node:
    if factor == 1:
        return label_unit(node, unit)
    return Call(pa.float64(), "scale", (node,), {"factor": factor}, unit=unit)


def in_unit(node: Node, unit: str) -> Node:
    """The values in a unit, which they are taken to have if they state none. Refuses an unknown one."""
    factor = required_factor(node.unit, unit, str(node))
    return _scale_values(replace(node, is_unit_needed=True) if node.unit else node, factor, unit)


def check_unit(unit: object) -> str:
    if not isinstance(unit, str) or not unit.strip() or parse_unit(unit) is None:
        raise ArgumentError(f"{unit!r} is no unit. Write it as for Astropy, such as 'mas/yr'.")
    return unit


def convert_to_unit(node: Node, unit: str) -> Node:
    """`to_unit`, which takes nothing for granted."""
    if not node.unit:
        raise ArgumentError(f"{node} states no unit to convert from. Say which it has with with_unit first.")
    return in_unit(node, check_unit(unit))


def unite_units(left: Node, right: Node) -> tuple[Node, Node, str | None]:
    """Two values that are added, compared or chosen between, in the first one's unit; and that unit."""
    if left.unit == right.unit or right.unit == NO_UNIT:
        return left, right, left.unit
    if left.unit == NO_UNIT:
        return left, right, right.unit
    if not (left.unit and right.unit) or UNKNOWN_UNIT in (left.unit, right.unit):
        return left, right, UNKNOWN_UNIT
    if (factor := conversion_factor(right.unit, left.unit)) is not None:
        return left, _scale_values(right, factor, left.unit), left.unit
    if are_magnitudes(left.unit, right.unit):  # as in a polynomial of a colour
        return left, right, UNKNOWN_UNIT
    raise ArgumentError(
        f"{left} is in {left.unit} and {right} is in {right.unit}, which do not convert into each other. "
        "To use the bare numbers of one, put .with_unit(None) after it."
    )


def _is_hand_factor(node: Node, unit: str) -> bool:
    if not (isinstance(node, Literal) and isinstance(node.value, int | float | Decimal) and node.value):
        return False
    size = abs(Decimal(node.value))
    factors = (*_HAND_FACTORS, *_HAND_FACTORS_OF.get(unit, ()))
    return any(math.isclose(max(size, 1 / size), factor, rel_tol=1e-3) for factor in factors)


def with_product_unit(product: Node, left: Node, right: Node, power: int) -> Node:
    """Give its unit to `left * right ** power`. A ratio of like quantities is scaled to a pure number."""
    if not (left.unit or right.unit):
        return label_unit(product, default_unit([left, right]))
    if left.unit is None or right.unit is None or UNKNOWN_UNIT in (left.unit, right.unit):
        return label_unit(product, UNKNOWN_UNIT)
    if _is_hand_factor(left, right.unit) or _is_hand_factor(right, left.unit):
        return label_unit(product, UNKNOWN_UNIT)
    unit, factor = multiply_units(left.unit or RATIO, right.unit or RATIO, Fraction(power))
    return _scale_values(product, factor, unit)


def power_unit(unit: str | None, exponent: Fraction) -> str | None:
    if not unit or unit == UNKNOWN_UNIT:
        return unit
    result, factor = multiply_units(RATIO, unit, exponent)
    return result if factor == 1 else UNKNOWN_UNIT


def with_power_unit(power: Node, base: Node, exponent: Node) -> Node:
    """Give its unit to `base ** exponent`."""
    if isinstance(exponent, Literal) and exponent.value is not None and abs(float(exponent.value)) < 100:
        simple = Fraction(exponent.value).limit_denominator(12)
        if math.isclose(simple, exponent.value):
            return label_unit(power, power_unit(base.unit, simple))
    return label_unit(power, default_unit([base, exponent]))


def as_angle(node: Node, unit: str) -> Node:
    """The argument of a function that takes an angle in this unit. Only a stated angle is converted."""
    factor = conversion_factor(node.unit, unit) if node.unit and is_stated(node.unit) else None
    return node if factor is None else _scale_values(node, factor, unit)


def forget_units(node: Node, paths: Collection[str]) -> Node | None:
    """An expression once the units of some columns have proved unknown; None if its values rest on them."""
    doubted: set[Node] = set()
    for each in node.walk():
        if isinstance(each, Call):
            unsure = [argument for argument in each.arguments if argument in doubted]
            is_scaled = any(isinstance(a, Call) and a.function == "scale" for a in (each, *each.arguments))
            if unsure and (is_scaled or any(argument.is_unit_needed for argument in unsure)):
                return None
            is_doubted = bool(unsure) and not each.is_unit_given
        elif isinstance(each, Reduction):
            if (argument := forget_units(each.argument, paths)) is None:
                return None
            is_doubted = argument is not each.argument
        else:
            is_doubted = any(path in paths for path in each.paths)
        if is_doubted and is_stated(each.unit):
            doubted.add(each)
    if node not in doubted:
        return node
    return None if node.is_unit_needed else label_unit(node, UNKNOWN_UNIT)


def result_field(name: str, node: Node) -> pa.Field:
    """The field of a column that holds a node's values."""
    return pa.field(name, node.type, metadata={"unit": node.unit} if node.unit else None)
