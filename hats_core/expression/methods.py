"""Build the methods of a column, by their names in pandas, for text and for column objects alike.

What Arrow does not do here goes to nested-pandas, but only if it is known to treat each row by itself.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from hats_core.arrays import is_list
from hats_core.errors import ArgumentError, nearest_name
from hats_core.expression.arithmetic import apply_operator, apply_ufunc, is_number
from hats_core.expression.kernels import Operand
from hats_core.expression.literals import convert_literal, make_constant, to_python
from hats_core.expression.nests import element_fields
from hats_core.expression.operators import (
    call,
    cast,
    check_condition,
    compare,
    decode,
    describe,
    find_among,
    join_conditions,
    negate_condition,
    to_node,
    unite_nodes,
)
from hats_core.expression.reductions import (
    REDUCTIONS,
    for_each_row,
    has_elements,
    make_choice,
    make_reduction,
)
from hats_core.expression.sky import SKY_FUNCTIONS
from hats_core.expression.tree import NO_UNIT, Call, Literal, Node, Reduction, Reference
from hats_core.expression.units import convert_to_unit, give_unit, in_unit, label_unit, unite_units
from hats_core.keys import decoded_type, is_text, normalize_keys, plain_type
from hats_core.sky.healpix import KEY_ORDER

ACCESSORS = ("str", "dt", "list", "struct", "nest")
_SYMBOLS = {
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
    "add": "+",
    "sub": "-",
    "subtract": "-",
    "mul": "*",
    "multiply": "*",
    "div": "/",
    "divide": "/",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
}
_REVERSED = {
    f"r{name}": _SYMBOLS[name] for name in ("add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow")
}
_BY_ROW_IN_PANDAS = ("astype", "round", "replace", "list.len", "struct.field", *_SYMBOLS, *_REVERSED)
_ACROSS_ROWS = ("str.cat", "str.get_dummies", "str.extractall", "dt.freq")
_TEXT_KERNELS = {
    "str.lower": "utf8_lower",
    "str.upper": "utf8_upper",
    "str.len": "utf8_length",
    "str.strip": "utf8_trim_whitespace",
    "str.lstrip": "utf8_ltrim_whitespace",
    "str.rstrip": "utf8_rtrim_whitespace",
}
_PATTERN_KERNELS = {
    "str.startswith": "starts_with",
    "str.endswith": "ends_with",
    "str.contains": "match_substring_regex",
}


def find_missing(node: Node) -> Node:
    """Whether a value is null or NaN."""
    return call("is_null", decode(node), nan_is_null=pa.types.is_floating(plain_type(node.type)))


def _check_between(node: Node, left: Any, right: Any, inclusive: str = "both") -> Node:
    if inclusive not in ("both", "neither", "left", "right"):
        raise ArgumentError(f"inclusive must be 'both', 'neither', 'left' or 'right', not {inclusive!r}.")
    low = compare(">=" if inclusive in ("both", "left") else ">", node, to_node(left))
    high = compare("<=" if inclusive in ("both", "right") else "<", node, to_node(right))
    return join_conditions("and_kleene", [low, high])


def choose_values(condition: Any, if_true: Any, otherwise: Any) -> Node:
    """As SQL's CASE: a condition that is unknown is not true."""
    is_true = call("coalesce", check_condition(to_node(condition)), make_constant(False, pa.bool_()))
    if_true, otherwise, unit = unite_units(to_node(if_true), to_node(otherwise))
    return label_unit(call("if_else", is_true, *unite_nodes(if_true, otherwise)), unit)


def _fill_missing(node: Node, value: Any) -> Node:
    return choose_values(negate_condition(find_missing(node)), node, value)


def _mask_values(node: Node, cond: Any, other: Any = None) -> Node:
    node, other, _ = unite_units(node, to_node(other))  # so that the result is in the column's unit
    return choose_values(cond, other, node)


def _state_unit(node: Node, unit: str | None) -> Node:
    if not (is_number(node) or is_list(node.type)):
        raise ArgumentError(f"{describe(node)} holds no numbers, so it has no unit.")
    return label_unit(node, None) if unit is None else give_unit(node, unit)


def _convert_unit(node: Node, unit: str) -> Node:
    if not is_number(node):
        raise ArgumentError(f"to_unit takes one number at a time, not {describe(node)}.")
    return convert_to_unit(node, unit)


def _clip_values(node: Node, lower: Any = None, upper: Any = None) -> Node:
    for symbol, limit in (("<", lower), (">", upper)):
        if limit is not None:
            node = _mask_values(node, compare(symbol, node, to_node(limit)), limit)
    return node


def _map_values(node: Node, arg: Any) -> Node:
    """Each value's entry in a dictionary, or null."""
    if not isinstance(arg, Mapping) or not arg:
        raise ArgumentError("map takes a dictionary of values here. For a function, use map_partitions.")
    entries = [
        (key, value) for given, value in arg.items() if (key := convert_literal(to_python(given), node.type))
    ]
    keys = pa.concat_arrays(
        [pa.nulls(0, plain_type(node.type)), *(pa.repeat(key.scalar, 1) for key, _ in entries)]
    )
    try:
        results = pa.array([*(value for _, value in entries), *arg.values()])  # all of them set the type
    except (pa.ArrowException, OverflowError):
        raise ArgumentError("The values that map gives must all have one type.") from None
    return call("map", decode(node), keys=normalize_keys(keys), results=results)


def _take_item(node: Node, i: Any) -> Node:
    if not isinstance(i, int) or not is_list(node.type):
        raise ArgumentError(f"{describe(node)} has no item {i}. Only a column of lists has, by number.")
    return call("item", node, place=i)


def _count_elements(node: Node) -> Node:
    if not (isinstance(node, Reference) and node.field is None and element_fields(node.type)):
        raise ArgumentError(f"{describe(node)} is no nested column. Use str.len() or list.len().")
    lists = node
    if pa.types.is_struct(node.type):  # any one field tells, so the others need not be read
        lists = Reference(node.type.field(0).type, node.column, node.type.field(0).name)
    return _count_items(lists)


def _count_items(lists: Node) -> Node:
    lengths = cast(call("list_value_length", lists), pa.int64())
    return label_unit(call("coalesce", lengths, make_constant(0, pa.int64())), NO_UNIT)


def _count_values(node: Node) -> Reduction:
    """As in pandas, a column of lists counts the rows that have one."""
    is_lists = is_list(plain_type(node.type))
    return make_reduction("count", choose_values(find_missing(node), None, 1) if is_lists else node)


_REDUCING: dict[str, Callable[..., Reduction]] = {
    **{name: lambda node, *, _name=name: make_reduction(_name, node) for name in REDUCTIONS},
    **{
        name: lambda node, *, ddof=1, _name=name: make_reduction(_name, node, ddof)
        for name in ("var", "std", "sem")
    },
    "at_max": lambda node, rank: make_choice("at_max", node, to_node(rank)),
    "at_min": lambda node, rank: make_choice("at_min", node, to_node(rank)),
    "hasnans": lambda node: make_reduction("any", find_missing(node)),
    "quantile": lambda node, q=0.5: make_reduction("quantile", node, q),
}


_METHODS: dict[str, Callable[..., Node]] = {
    **dict.fromkeys(("isna", "isnull"), find_missing),
    **dict.fromkeys(("notna", "notnull"), lambda node: negate_condition(find_missing(node))),
    **dict.fromkeys(("len", "nest.len"), _count_elements),
    **dict.fromkeys(("values", "array", "to_numpy", "copy"), lambda node: node),
    "abs": lambda node: apply_ufunc(np.absolute, node),
    "between": _check_between,
    "clip": _clip_values,
    "fillna": _fill_missing,
    "isin": lambda node, values: find_among(node, values),
    "list.get": _take_item,
    "map": _map_values,
    "mask": _mask_values,
    "where": lambda node, cond, other=None: choose_values(cond, node, other),
    "to_unit": _convert_unit,
    "with_unit": _state_unit,
    **_REDUCING,
    "count": _count_values,
}

#: The methods of a column itself, as against those of its accessors.
METHOD_NAMES = frozenset(name for name in (*_METHODS, *_BY_ROW_IN_PANDAS) if "." not in name)


def is_accessor_property(name: str) -> bool:
    """Whether pandas reads it with no call, as it does `dt.year`."""
    import pandas as pd

    accessor, _, member = name.partition(".")
    return accessor == "dt" and not callable(
        getattr(pd.Timestamp(0), member, getattr(pd.Timedelta(0), member, 0))
    )


def refuse_method(name: str) -> ArgumentError:
    if name in ("argmin", "argmax", "idxmin", "idxmax"):
        return ArgumentError(
            f"{name} is not supported. For the value of one field where another is least or greatest, "
            f"write lc.mjd.at_{name[3:]}(lc.mag)."
        )
    nearest = nearest_name(name, [*_METHODS, *_BY_ROW_IN_PANDAS])
    hint = f"Did you mean {nearest}? If not, use" if nearest else "Use"
    return ArgumentError(
        f"{name} is not supported: it is not known to treat each row by itself, so its answer could "
        f"depend on the tiling. {hint} map_partitions, or compute() first."
    )


def apply_method(node: Node, name: str, args: Sequence[Any] | None, kwargs: Mapping[str, Any]) -> Node:
    """A method such as `between` or `str.startswith`, or a property such as `dt.year` if `args` is None.

    Arguments are nodes or plain values. `mean` is over a whole catalog, and `nest.mean` over each row's own.
    """
    if (own := name.removeprefix("nest.")) != name and own in _REDUCING:
        return reduce_within_rows(node, own, args, kwargs)
    name = "list.get" if name == "str.get" and is_list(node.type) else name
    if name in _METHODS:
        if name in REDUCTIONS:
            kwargs = {
                key: value for key, value in kwargs.items() if key != "skipna" or _unwrap(value) is not True
            }
        exact = name not in REDUCTIONS
        args, kwargs = (
            [_unwrap(each, exact) for each in args or ()],
            {k: _unwrap(v, exact) for k, v in kwargs.items()},
        )
        try:
            inspect.signature(_METHODS[name]).bind(node, *args, **kwargs)
        except TypeError as error:
            raise ArgumentError(f"{name} does not take these arguments: {error}.") from None
        return _METHODS[name](node, *args, **kwargs)
    if name in (*_SYMBOLS, *_REVERSED) and args and len(args) == 1 and not kwargs:
        other = to_node(args[0])
        return (
            apply_operator(_SYMBOLS[name], node, other)
            if name in _SYMBOLS
            else apply_operator(_REVERSED[name], other, node)
        )
    if args is not None and not kwargs and is_text(plain_type(node.type)):
        if name in _TEXT_KERNELS and not args:
            return call(_TEXT_KERNELS[name], decode(node))
        if name in _PATTERN_KERNELS and len(args) == 1 and isinstance(pattern := _unwrap(args[0]), str):
            return call(_PATTERN_KERNELS[name], decode(node), pattern=pattern)
    if (
        name in _ACROSS_ROWS
        or "._" in name
        or not (name in _BY_ROW_IN_PANDAS or name.startswith(("str.", "dt.")))
    ):
        raise refuse_method(name)
    needs_like_units = (_SYMBOLS | _REVERSED).get(name, "*") not in ("*", "/", "//", "**")
    if needs_like_units and args and isinstance(args[0], Node):  # as in a.add(b, fill_value=0)
        node, other, _ = unite_units(node, args[0])
        args = [other, *args[1:]]
    return _defer_to_pandas(node, name, args, kwargs)


def reduces_elements(node: Node, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether a method is a reduction of what has many values in each row."""
    given = [each for each in (node, *args, *kwargs.values()) if isinstance(each, Node)]
    return name in _REDUCING and (bool(element_fields(node.type)) or any(map(has_elements, given)))


def reduce_within_rows(node: Node, name: str, args: Sequence[Any] | None, kwargs: Mapping[str, Any]) -> Node:
    if element_fields(node.type) and name in ("count", "size") and not args and not kwargs:
        return _count_elements(node)
    if name in ("count", "size") and is_list(plain_type(node.type)) and not args and not kwargs:
        items = (
            make_reduction("count", node) if name == "count" else make_reduction("sum", _count_items(node))
        )
        return for_each_row(items) if name == "count" or node.nest else items.argument
    reduction = apply_method(node, name, args, kwargs)
    assert isinstance(reduction, Reduction)
    return for_each_row(reduction)


def apply_sky_function(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Node:
    """One of `SKY_FUNCTIONS`. Coordinates that state no unit are in degrees."""
    names, unit = SKY_FUNCTIONS[name]
    usage = f"Write {name}({', '.join(names)})."
    if len(args) + len(kwargs) != len(names) or set(kwargs) != set(names[len(args) :]):
        raise ArgumentError(f"{name} does not take these arguments. {usage}")
    given = dict(zip(names, args, strict=False)) | dict(kwargs)
    order = _unwrap(given.pop("order", None))
    if "order" in names and not (type(order) is int and 0 <= order <= KEY_ORDER):
        raise ArgumentError(f"the order of healpix is a whole number from 0 to {KEY_ORDER}. {usage}")
    degrees = []
    for key in (each for each in names if each in given):
        if not is_number(node := to_node(given[key])):
            raise ArgumentError(f"{name} takes numbers, not {describe(node)}.")
        if key.startswith("dec") and isinstance(node, Literal) and abs(node.value or 0) > 90:
            raise ArgumentError(f"{node} is no declination. {usage}")
        degrees.append(in_unit(cast(node, pa.float64()), "deg"))
    return label_unit(call("sky", *degrees, name=name, order=order), unit)


def _unwrap(value: Any, exact: bool = False) -> Any:
    """A literal as a plain value. Unless `exact`, a number that was written with a point is a float."""
    if isinstance(value, list | tuple) and not exact:
        return type(value)(map(_unwrap, value))
    value = value.value if isinstance(value, Literal) else value
    return float(value) if isinstance(value, Decimal) and not exact else value


def _defer_to_pandas(node: Node, name: str, args: Sequence[Any] | None, kwargs: Mapping[str, Any]) -> Node:
    operands = [decode(node)]

    def stand_in(value: Any) -> Any:
        if not isinstance(value := _unwrap(value), Node):
            return value
        if name == "replace":
            raise ArgumentError(f"{name} takes fixed values here, not a column. Use where, or join.")
        operands.append(decode(value))
        return Operand(len(operands) - 1)

    options = {
        "name": name,
        "args": None if args is None else tuple(map(stand_in, args)),
        "kwargs": {key: stand_in(value) for key, value in kwargs.items()},
    }
    result = call("pandas", *operands, **options)
    assert isinstance(result, Call)
    kind = result.type
    if pa.types.is_null(decoded_type(kind)):
        raise ArgumentError(f"{name} gives no one type for {describe(node)}. Use map_partitions.")
    if pa.types.is_dictionary(kind):  # its index was sized for no rows
        kind = pa.dictionary(pa.int32(), kind.value_type)
    keeps_unit = name in ("astype", "round", "replace") and is_number(replace(result, type=kind))
    unit = node.unit if keeps_unit and result.unit != NO_UNIT else result.unit
    return replace(result, type=kind, options={**options, "kind": kind}, unit=unit)


def apply_subscript(node: Node, accessor: str | None, key: Any) -> Node:
    """`name.str[0]`, `name.str[:3]`, or an item of a list."""
    if accessor == "str" and not is_list(node.type):
        if isinstance(key, slice):
            return apply_method(node, "str.slice", [key.start, key.stop, key.step], {})
        return apply_method(node, "str.get", [key], {})
    if not is_list(node.type):
        raise ArgumentError(
            f"{node}[...] picks a row by its place or label, which depends on the tiling. "
            "Put in the value, or use a reduction such as max()."
        )
    if isinstance(key, slice):
        return call("list_slice", node, start=key.start or 0, stop=key.stop, step=key.step or 1)
    return _take_item(node, key)
