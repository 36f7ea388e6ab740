"""The nodes of an expression. Each has a type and a unit, and gives a value for each row or each element.

A node may be an operand of many others, and an expression may be thousands of levels deep. So whatever goes
through one visits each node once, by `Node.walk`, and never calls itself.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from hats_core.errors import ArgumentError

#: The unit of a plain number, such as a literal, a count or a cosine. It fits beside any other.
NO_UNIT = ""
#: The most operations that a user may put one within another.
MAX_DEPTH = 10_000
_SPELLED_LEVELS = 6


@dataclass(frozen=True, eq=False)
class Node:
    type: pa.DataType
    #: As a field's metadata spells it, or `NO_UNIT`. None if no column that it is made of states one.
    unit: str | None = dataclasses.field(default=None, kw_only=True)
    #: Whether the user gave that unit here; and whether its values are used as being in exactly that unit.
    is_unit_given: bool = dataclasses.field(default=False, kw_only=True)
    is_unit_needed: bool = dataclasses.field(default=False, kw_only=True)

    @property
    def operands(self) -> tuple[Node, ...]:
        """The nodes whose values for the same row make this one's."""
        return ()

    @property
    def nest(self) -> str | None:
        """The nested column for whose elements it has values; None if it has one for each row."""
        return None

    @property
    def references(self) -> tuple[Reference, ...]:
        return ()

    @property
    def reductions(self) -> tuple[Reduction, ...]:
        """Those over a whole catalog, which must be replaced by their values before it can be evaluated."""
        return ()

    @property
    def depth(self) -> int:
        return 0

    @property
    def is_costly(self) -> bool:
        """Whether evaluating it twice would cost more than a scan saves by testing it early."""
        return False

    @property
    def paths(self) -> tuple[str, ...]:
        """The columns and `nest.field`s that it reads."""
        return tuple(dict.fromkeys(each.path for each in self.references))

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that `paths` lie in."""
        return tuple(dict.fromkeys(each.column for each in self.references))

    def walk(self) -> Iterator[Node]:
        """Each node once, after its operands. This one comes last."""
        seen, stack = {self}, [(self, iter(self.operands))]
        while stack:
            node, operands = stack[-1]
            operand = next((each for each in operands if each not in seen), None)
            if operand is None:
                stack.pop()
                yield node
            else:
                seen.add(operand)
                stack.append((operand, iter(operand.operands)))

    @cached_property
    def schedule(self) -> list[tuple[Node, list[Node]]]:
        """The nodes below this one in the order of `walk`, each with the operands that it uses last."""
        nodes = list(self.walk())
        last_users = {operand: node for node in nodes for operand in node.operands}
        return [
            (node, [each for each in set(node.operands) if last_users[each] is node]) for node in nodes[:-1]
        ]

    def rewrite(self, change: Callable[[Node], Node]) -> Node:
        """The same expression with each leaf passed through a function, which must keep its type."""
        changed: dict[Node, Node] = {}
        for node in self.walk():
            if isinstance(node, Call):
                arguments = tuple(changed[each] for each in node.arguments)
                changed[node] = node if arguments == node.arguments else replace(node, arguments=arguments)
            else:
                changed[node] = change(node)
        return changed[self]


@dataclass(frozen=True, eq=False)
class Reference(Node):
    """A column, or one field of a struct or of a nested column. Two that name the same one are equal."""

    column: str
    field: str | None = None
    is_element: bool = False

    @property
    def path(self) -> str:
        return self.column if self.field is None else f"{self.column}.{self.field}"

    @property
    def nest(self) -> str | None:
        return self.column if self.is_element else None

    @property
    def references(self) -> tuple[Reference, ...]:
        return (self,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reference) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash((self.column, self.field))

    @property
    def _identity(self) -> tuple[Any, ...]:
        return self.column, self.field, self.is_element, self.type

    def __str__(self) -> str:
        return self.path


@dataclass(frozen=True, eq=False)
class Literal(Node):
    """A value as the user gave it. It has its own type only until it meets a column's."""

    value: Any
    unit: str | None = dataclasses.field(default=NO_UNIT, kw_only=True)

    def __str__(self) -> str:
        return repr(self.value) if isinstance(self.value, str) else str(self.value)


@dataclass(frozen=True, eq=False)
class Constant(Node):
    """A value whose type is settled."""

    scalar: pa.Scalar
    unit: str | None = dataclasses.field(default=NO_UNIT, kw_only=True)

    def __str__(self) -> str:
        return "[...]" if pa.types.is_nested(self.type) else str(self.scalar)


@dataclass(frozen=True, eq=False, repr=False)
class Call(Node):
    """One of the functions of `kernels`, or else of `pyarrow.compute`."""

    function: str
    arguments: tuple[Node, ...]
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        # Worked out now, from operands that have them already, so that none of them ever recurses.
        _ = self.nest, self.references, self.reductions, self.depth, self.is_costly

    @property
    def operands(self) -> tuple[Node, ...]:
        return self.arguments

    @cached_property
    def nest(self) -> str | None:
        return common_nest(self.arguments)

    @cached_property
    def references(self) -> tuple[Reference, ...]:
        return _join_distinct(each.references for each in self.arguments)

    @cached_property
    def reductions(self) -> tuple[Reduction, ...]:
        return _join_distinct(each.reductions for each in self.arguments)

    @cached_property
    def depth(self) -> int:
        return 1 + max(each.depth for each in self.arguments)

    @cached_property
    def is_costly(self) -> bool:
        return self.function == "pandas" or any(each.is_costly for each in self.arguments)

    @property
    def fingerprint(self) -> list[Any]:
        """The expression as a flat list, in which a call names its arguments by their places."""
        places = {node: place for place, node in enumerate(self.walk())}
        return [
            (
                type(node),
                node.type,
                node.function,
                [places[a] for a in node.operands],
                node.options,
                node.unit,
            )
            if isinstance(node, Call)
            else node
            for node in places
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild_call, (self.fingerprint,)

    def spell(self, arguments: Sequence[str]) -> str:
        """For a message, given the same for its arguments."""
        if self.function in ("cast", "scale"):
            return arguments[0]
        name = self.options.get("name", self.function)
        return f"{name.removesuffix('_checked').removesuffix('_kleene')}({', '.join(arguments)})"

    def __str__(self) -> str:
        return _spell_levels(self, _SPELLED_LEVELS)

    __repr__ = __str__


@dataclass(frozen=True, eq=False, repr=False)
class RowReduction(Call):
    """For each row, one value made from its own elements, such as the mean of a light curve.

    Its `options` hold the `parameter` of a `Reduction`.
    """

    @cached_property
    def nest(self) -> str | None:
        return None

    @cached_property
    def is_costly(self) -> bool:
        return True

    def spell(self, arguments: Sequence[str]) -> str:
        return f"{arguments[0]}.{self.function}()"


@dataclass(frozen=True, eq=False)
class Reduction(Node):
    """One value made from all the rows of a catalog, or of a group. It is a leaf of its expression."""

    function: str
    argument: Node
    parameter: float | None = None  #: a quantile's share, or the degrees of freedom that a variance gives up
    source: object = None  #: the catalog, in a form that is up to whoever computes it

    @property
    def reductions(self) -> tuple[Reduction, ...]:
        return (self,)

    @cached_property
    def computed(self) -> list[pa.Scalar]:
        """Its value, once known. Else each round of sigma clipping would repeat all those before it."""
        return []

    def __str__(self) -> str:
        return _spell_levels(self, _SPELLED_LEVELS)


def _join_distinct(parts: Iterable[tuple[Any, ...]]) -> tuple[Any, ...]:
    filled = [part for part in parts if part]
    if len(filled) == 1:
        return filled[0]
    return tuple(dict.fromkeys(each for part in filled for each in part))


def _rebuild_call(steps: Sequence[Any]) -> Node:
    nodes: list[Node] = []
    for step in steps:
        if not isinstance(step, Node):
            node_class, kind, function, places, options, unit = step
            step = node_class(kind, function, tuple(nodes[place] for place in places), options, unit=unit)
        nodes.append(step)
    return nodes[-1]


def _spell_levels(node: Node, levels: int) -> str:
    if not isinstance(node, Call | Reduction):
        return str(node)
    if not levels:
        return "..."
    if isinstance(node, Reduction):
        return f"{_spell_levels(node.argument, levels - 1)}.{node.function}()"
    return node.spell([_spell_levels(each, levels - 1) for each in node.arguments])


def common_nest(nodes: Iterable[Node]) -> str | None:
    """The nested column for whose elements some of the nodes have values."""
    nests = list(dict.fromkeys(node.nest for node in nodes if node.nest))
    if len(nests) > 1:
        raise ArgumentError(
            f"The elements of {nests[0]!r} and of {nests[1]!r} do not pair up. Use one nested column."
        )
    return nests[0] if nests else None


def split_conjunction(condition: Node) -> tuple[Node, ...]:
    """The conditions that must all be true for this one to be."""
    parts, seen, stack = [], set(), [condition]
    while stack:
        if (node := stack.pop()) in seen:
            continue
        seen.add(node)
        if isinstance(node, Call) and node.function == "and_kleene":
            stack += reversed(node.arguments)
        else:
            parts.append(node)
    return tuple(parts)
