"""A query is a tree of plans. Each can give its rows for any part of the sky, in sky order.

A plan's rows do not depend on which part is asked for, nor on how they are cut into chunks. That is what
makes a match complete: it asks its right side for the sky around its own rows, whatever that side is.

A plan declares what it keeps of each input, as `Traits`, and where each of its columns comes from. The
optimiser reads only that, so a new kind of plan needs no change anywhere else.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from hats_core.arrays import Ints
from hats_core.errors import LimitError
from hats_core.expression import Node
from hats_core.expression.tree import Reference
from hats_core.query.plan.rows import Rows
from hats_core.query.plan.shape import Shape
from hats_core.query.plan.workspace import Workspace
from hats_core.sky.pixels import Pixel, Tiles, merge_ranges
from hats_core.sky.ranges import intersect

if TYPE_CHECKING:
    from hats_core.query.plan.tasks import Runner

#: The most steps, one after another, in a query. Each assigned column is one.
MOST_STEPS = 5000
#: Of those, the most that are read by recursion: matches, joins, `at_epoch` and functions of partitions.
MOST_NESTED = 64


@dataclass(frozen=True)
class Request:
    """What is wanted of a plan. It may give more fields of a nested column than are named."""

    ranges: Ints
    columns: tuple[str, ...]
    positions: bool = False
    #: The rest only saves work.
    #: Rows farther than this many arcseconds from this cell may be left out, so a margin may serve.
    around: tuple[Pixel, float] | None = None
    #: Neighbouring tasks are likely to want some of the same rows.
    shared: bool = False
    #: If false, a whole tile's rows may come in any order, each with the tile's first key.
    keys: bool = True

    def also(self, columns: Iterable[str]) -> Request:
        return replace(self, columns=tuple(dict.fromkeys([*self.columns, *columns])))


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What a plan keeps of the rows of one input. By default it promises nothing."""

    #: What a row gives depends on no other row of that input, so one that a later cut drops need not be read.
    independent: bool = False
    #: Every row that it gives has the key and the position of the row that it comes from.
    places: bool = False
    #: No row gives more than one.
    unrepeated: bool = False
    #: Rows are dropped only as whole partitions, if at all.
    whole_tiles: bool = False
    #: No row is dropped.
    all_rows: bool = False


#: Each row gives any number of rows, which lie where it does.
REPEATED_ROWS = Traits(independent=True, places=True)
SOME_ROWS = replace(REPEATED_ROWS, unrepeated=True)
WHOLE_TILES = replace(SOME_ROWS, whole_tiles=True)
ALL_ROWS = replace(WHOLE_TILES, all_rows=True)


class Plan(ABC):
    """Subclasses are frozen dataclasses. What they work out, they work out on first use."""

    length: int  #: the number of plans on the longest way from here to a source
    nesting: int  #: the same, of the plans that read their inputs by recursion
    is_optimized = False

    def __post_init__(self) -> None:
        children = self.children.values()
        length = 1 + max((child.length for child in children), default=-1)
        nesting = self._nests + max((child.nesting for child in children), default=-1)
        way_out = "Store what it gives so far with write_catalog, and go on from that."
        if length > MOST_STEPS:
            raise LimitError(f"A query can have {MOST_STEPS:,} steps, and this one has more. {way_out}")
        if nesting > MOST_NESTED:
            raise LimitError(
                f"A query can have {MOST_NESTED} matches, joins, moves and functions of partitions one after "
                f"another, and this one has more. {way_out}"
            )
        vars(self).update(length=length, nesting=nesting)

    @property
    def _nests(self) -> bool:
        return True

    # ---- What it gives ----

    @cached_property
    @abstractmethod
    def shape(self) -> Shape: ...

    @cached_property
    @abstractmethod
    def tiles(self) -> Tiles:
        """The partitions. Some may prove to be empty."""

    @cached_property
    def cover(self) -> Ints:
        """Ranges, within the tiles, outside which there are no rows."""
        return merge_ranges(self.tiles.ranges)

    def tiles_in(self, ranges: Ints) -> Tiles:
        return self.tiles.within(ranges)

    @abstractmethod
    def read(self, request: Request, workspace: Workspace) -> Iterator[Rows]:
        """The rows with keys in the requested ranges, sorted, in chunks of which none is empty."""

    @abstractmethod
    def count(self, ranges: Ints, *, surely: bool) -> int:
        """From metadata, about the most rows that the ranges hold or, if `surely`, the fewest."""

    @abstractmethod
    def row_bytes(self, columns: Sequence[str]) -> float:
        """From metadata, about the memory that these columns of a row take."""

    # ---- What it keeps ----

    @property
    def traits(self) -> Mapping[str, Traits]:
        """What it keeps of each input, by field. One with `places` must be listed with all the others."""
        return {}

    def source_path(self, path: str) -> str | None:
        """The name in an input of `traits` of a column or `nest.field`, if its values are unchanged."""
        return path

    def value_path(self, path: str) -> str | None:
        """As `source_path`, but it is enough that each value is among those of the input's column."""
        return self.source_path(path)

    def definition(self, column: Reference) -> Node | None:
        """The expression on the input that a column is computed by, if it is."""
        return None

    @property
    def converted_columns(self) -> tuple[str, ...]:
        """The columns of its inputs whose units it has built in, other than through an expression."""
        return ()

    # ---- Its inputs ----

    @property
    def children(self) -> dict[str, Plan]:
        """The plans that it is made from, by field."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Plan)}

    def walk(self) -> Iterator[Plan]:
        """This plan and all those that it is made from, each once."""
        seen, pending = {self}, [self]
        while pending:
            yield (plan := pending.pop())
            for child in plan.children.values():
                if child not in seen:
                    seen.add(child)
                    pending.append(child)

    def inputs(self, tiles: Tiles) -> dict[str, tuple[Plan, Ints]]:
        """By field, the plans that these tiles' rows are made from, and the ranges needed of each."""
        return {}

    @property
    def source(self) -> Plan:
        """The plan at the start of the chain of steps that ends here."""
        return self

    def on(self, source: Plan) -> Plan:
        """The same chain of steps on another source."""
        return source

    # ---- Running it ----

    def prepared(self, ranges: Ints, run: Runner) -> Plan:
        """This plan, after any pass over the data that it needs before it can be read in these ranges."""
        if not self.needs_preparing:
            return self
        inputs = self.inputs(self.tiles_in(ranges))
        return self.updated(**{name: plan.prepared(part, run) for name, (plan, part) in inputs.items()})

    @property
    def needs_preparing(self) -> bool:
        return any(plan.needs_preparing for plan in self.children.values())

    @property
    def uses_keys(self) -> bool:
        """Whether it needs its rows' keys or their order, even for a request that does not."""
        return True

    @property
    def awaits_lookup(self) -> bool:
        """Whether an index or some rows must be read before the tiles are known."""
        return any(plan.awaits_lookup for plan in self.children.values())

    @property
    def is_remote(self) -> bool:
        """Whether reading it waits on a store or a server."""
        return any(plan.is_remote for plan in self.children.values())

    def narrowed(self, ranges: Ints) -> Plan:
        """A plan that gives the same rows in these ranges, and is small enough to send with each task."""
        tiles = self.tiles_in(ranges)
        inputs = {name: plan.narrowed(part) for name, (plan, part) in self.inputs(tiles).items()}
        return self.updated(
            shape=self.shape, tiles=tiles, cover=intersect(tiles.ranges, self.cover), **inputs
        )

    def updated(self, **attributes: Any) -> Self:
        """A copy that, unlike one by `dataclasses.replace`, keeps what has been worked out."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), **attributes)
        return other


def typical_bytes(kind: pa.DataType) -> float:
    """The size of a value, for when nothing but its type is known."""
    return kind.bit_width / 8 if pa.types.is_primitive(kind) and not pa.types.is_null(kind) else 32
