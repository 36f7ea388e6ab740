"""The nodes of an expression. Each has a type, and gives a value for each row or each element of a nest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from hats_core.errors import ArgumentError


@dataclass(frozen=True, eq=False)
class Node:
    type: pa.DataType

    @property
    def operands(self) -> tuple[Node, ...]:
        """The nodes whose values for the same row make this one's."""
        return ()

    @cached_property
    def nest(self) -> str | None:
        """The nested column for whose elements it has values; None if it has one for each row."""
        nests = list(dict.fromkeys(each.nest for each in self.operands if each.nest))
        if len(nests) > 1:
            raise ArgumentError(
                f"The elements of {nests[0]!r} and of {nests[1]!r} do not pair up. Use one nested column."
            )
        return nests[0] if nests else None

    def walk(self) -> Iterator[Node]:
        yield self
        for operand in self.operands:
            yield from operand.walk()

    @cached_property
    def references(self) -> tuple[Reference, ...]:
        return tuple(dict.fromkeys(each for operand in self.operands for each in operand.references))

    @property
    def paths(self) -> tuple[str, ...]:
        """The columns and `nest.field`s that it reads."""
        return tuple(dict.fromkeys(each.path for each in self.references))

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that `paths` lie in."""
        return tuple(dict.fromkeys(each.column for each in self.references))

    @property
    def reductions(self) -> list[Reduction]:
        """Those that must be replaced by their values before it can be evaluated."""
        return [node for node in self.walk() if isinstance(node, Reduction)]

    def rewrite(self, change: Callable[[Node], Node]) -> Node:
        """The same tree with each leaf passed through a function, which must keep its type."""
        return change(self)


@dataclass(frozen=True, eq=False)
class Reference(Node):
    """A column, or one field of a struct or of a nested column."""

    column: str
    field: str | None = None
    is_element: bool = False

    @property
    def path(self) -> str:
        return self.column if self.field is None else f"{self.column}.{self.field}"

    @cached_property
    def nest(self) -> str | None:
        return self.column if self.is_element else None

    @cached_property
    def references(self) -> tuple[Reference, ...]:
        return (self,)

    def __str__(self) -> str:
        return self.path


@dataclass(frozen=True, eq=False)
class Literal(Node):
    """A value as the user gave it. It has its own type only until it meets a column's."""

    value: Any

    def __str__(self) -> str:
        return repr(self.value) if isinstance(self.value, str) else str(self.value)


@dataclass(frozen=True, eq=False)
class Constant(Node):
    """A value whose type is settled."""

    scalar: pa.Scalar

    def __str__(self) -> str:
        return "[...]" if pa.types.is_nested(self.type) else str(self.scalar)


@dataclass(frozen=True, eq=False)
class Call(Node):
    """One of the functions of `kernels`, or else of `pyarrow.compute`."""

    function: str
    arguments: tuple[Node, ...]
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def operands(self) -> tuple[Node, ...]:
        return self.arguments

    def rewrite(self, change: Callable[[Node], Node]) -> Node:
        return replace(self, arguments=tuple(each.rewrite(change) for each in self.arguments))

    def __str__(self) -> str:
        if self.function == "cast":
            return str(self.arguments[0])
        name = self.options["name"] if self.function == "pandas" else self.function
        return (
            f"{name.removesuffix('_checked').removesuffix('_kleene')}({', '.join(map(str, self.arguments))})"
        )


@dataclass(frozen=True, eq=False)
class Reduction(Node):
    """One value made from all the rows of a catalog, such as a mean. It is a leaf of its tree."""

    function: str
    argument: Node
    parameter: float | None = None  #: a quantile's share, or the degrees of freedom that a variance gives up
    source: object = None  #: the catalog, in a form that is up to whoever computes it

    def __str__(self) -> str:
        return f"{self.argument}.{self.function}()"


def split_conjunction(condition: Node) -> tuple[Node, ...]:
    """The conditions that must all be true for this one to be."""
    if isinstance(condition, Call) and condition.function == "and_kleene":
        return tuple(part for each in condition.arguments for part in split_conjunction(each))
    return (condition,)
