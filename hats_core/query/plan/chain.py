"""Plans with one input, and the chains that they form.

Most steps treat each row by itself. Such a step is a `RowStep`: it declares what it keeps and which columns
and which part of the sky it needs, and says what it does to a chunk of rows. Requests, estimates and tasks
follow from that. A chain of them is walked in loops, so its length is not bound by Python's stack.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import islice, takewhile
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from hats_core.arrays import Ints
from hats_core.expression import Node
from hats_core.query.plan.base import Plan, Request, Traits, typical_bytes
from hats_core.query.plan.rows import Rows
from hats_core.query.plan.shape import Shape
from hats_core.query.plan.tasks import Runner
from hats_core.query.plan.workspace import Workspace
from hats_core.sky.pixels import Tiles, merge_ranges
from hats_core.sky.ranges import NOWHERE, intersect


@dataclass(frozen=True, eq=False)
class Step(Plan):
    """A plan made from another. Unless a subclass says otherwise, it has the same tiles and columns."""

    child: Plan

    @property
    def keeps(self) -> Traits:
        """What it keeps of its child's rows."""
        return Traits()

    @property
    def traits(self) -> Mapping[str, Traits]:
        return {"child": self.keeps}

    @cached_property
    def shape(self) -> Shape:
        return self.child.shape

    @cached_property
    def tiles(self) -> Tiles:
        return self.child.tiles

    @cached_property
    def cover(self) -> Ints:
        return self.child.cover

    def count(self, ranges: Ints, *, surely: bool) -> int:
        return 0 if surely else self.child.count(ranges, surely=False)

    def row_bytes(self, columns: Sequence[str]) -> float:
        return self.child.row_bytes(columns)

    def inputs(self, tiles: Tiles) -> dict[str, tuple[Plan, Ints]]:
        return {"child": (self.child, merge_ranges(tiles.ranges))}

    def _steps_from_source(self) -> list[Step]:
        steps: list[Step] = []
        plan: Plan = self
        while isinstance(plan, Step) and (isinstance(plan, RowStep) or len(plan.children) == 1):
            steps.append(plan)
            plan = plan.child
        return steps[::-1]

    @property
    def source(self) -> Plan:
        steps = self._steps_from_source()
        return steps[0].child if steps else self

    def on(self, source: Plan) -> Plan:
        for step in self._steps_from_source():
            source = step.with_child(source)
        return source

    def with_child(self, child: Plan) -> Plan:
        """The same step on other rows."""
        return replace(self, child=child)


if TYPE_CHECKING:
    _derived = cached_property
else:

    class _derived:
        """A cached property that follows from the child's. The steps below get theirs first, in a loop."""

        def __init__(self, function: Callable[[Any], Any]) -> None:
            self._function, self._name = function, function.__name__

        def __get__(self, step: RowStep | None, owner: type) -> Any:
            if step is None:
                return self
            below = takewhile(lambda each: self._name not in vars(each), islice(step.steps, 1, None))
            for each in [*reversed(list(below)), step]:
                vars(each)[self._name] = self._function(each)
            return vars(step)[self._name]


@dataclass(frozen=True, eq=False)
class RowStep(Step):
    """A step that treats each row by itself, and leaves it where it lies.

    A subclass sets `keeps` and defines `apply`. One that changes columns also defines `derive_shape` and
    `source_path`, and `input_columns` if it computes any. The other declarations only save work.
    """

    # ---- What a step declares ----

    @property
    @abstractmethod
    def keeps(self) -> Traits:
        """`ALL_ROWS`, `WHOLE_TILES`, `SOME_ROWS` or `REPEATED_ROWS`."""

    @abstractmethod
    def apply(self, rows: Rows, request: Request, workspace: Workspace) -> Iterable[Rows]:
        """What a chunk of the child's rows becomes, with the requested columns and no others."""

    def derive_shape(self, shape: Shape) -> Shape:
        """Its shape, from its child's."""
        return shape

    def input_columns(self, paths: Sequence[str]) -> tuple[str, ...]:
        """The child's columns that these are made of."""
        return tuple(filter(None, map(self.source_path, paths)))

    @property
    def tested_columns(self) -> Iterable[str]:
        """The child's columns that it reads whichever are requested."""
        return ()

    @property
    def reads_keys(self) -> bool:
        return False

    def input_request(self, request: Request) -> Request:
        """What it needs of its child."""
        return replace(
            request,
            ranges=request.ranges if self.sky is None else intersect(request.ranges, self.cover),
            columns=tuple(dict.fromkeys([*self.input_columns(request.columns), *self.tested_columns])),
            keys=request.keys or self.reads_keys,
        )

    @cached_property
    def sky(self) -> Ints | None:
        """Ranges outside which it keeps no row, if there are any. No rows are read outside them."""
        return None

    @property
    def sure_sky(self) -> Ints:
        """Ranges within which it keeps every row, if it drops some."""
        return self.sky if self.keeps.whole_tiles and self.sky is not None else NOWHERE

    @property
    def cuts(self) -> tuple[Node, ...]:
        """Conditions on the child's columns that every row it keeps meets."""
        return ()

    def locates(self, cut: Node) -> bool:
        """Whether `sky` already tells the tiles in which rows meet one of its cuts."""
        return False

    @property
    def growth(self) -> float:
        """About the most rows that one row gives."""
        return 1

    @property
    def needs_pass(self) -> bool:
        """Whether rows must be read before this step can run. Then `after_pass` reads them."""
        return False

    def after_pass(self, run: Runner) -> RowStep:
        return self

    def after_pass_for(self, ranges: Ints, run: Runner) -> RowStep:
        """The same, for a step whose pass depends on the ranges that will be read."""
        return self.after_pass(run)

    @property
    def is_sky_pending(self) -> bool:
        """Whether `sky` has yet to be found, by reading."""
        return False

    def for_tiles(self, tiles: Tiles) -> RowStep:
        """Without what only other tiles need, since it is sent with each task."""
        return self

    def passing(self, column: str) -> RowStep:
        """The step that also keeps a further column, once its child has that."""
        return self

    # ---- What follows from that ----

    @property
    def _nests(self) -> bool:
        return False

    @property
    def steps(self) -> Iterator[RowStep]:
        """The chain that ends here, from this step down."""
        plan: Plan = self
        while isinstance(plan, RowStep):
            yield plan
            plan = plan.child

    @property
    def base(self) -> Plan:
        """The plan that the chain begins with."""
        *_, first = self.steps
        return first.child

    def rebased(self, base: Plan, change: Callable[[RowStep], RowStep] = lambda step: step) -> Plan:
        """The chain on a base that gives the same rows, with all that the steps have worked out."""
        for step in reversed(list(self.steps)):
            base = change(step).updated(child=base)
        return base

    def needed_ranges(self, tiles: Tiles) -> Ints:
        """Where the rows of these tiles lie."""
        return intersect(merge_ranges(tiles.ranges), self.cover)

    @_derived
    def shape(self) -> Shape:
        return self.derive_shape(self.child.shape)

    @_derived
    def cover(self) -> Ints:
        return self.child.cover if self.sky is None else intersect(self.sky, self.child.cover)

    @_derived
    def tiles(self) -> Tiles:
        return self.child.tiles if self.sky is None else self.child.tiles_in(self.cover)

    def read(self, request: Request, workspace: Workspace) -> Iterator[Rows]:
        stages = []
        for step in self.steps:
            stages.append((step, request))
            request = step.input_request(request)
            if not len(request.ranges):
                return
        streams = [self.base.read(request, workspace)]  # then, what each step makes of its current chunk
        while streams:
            if (rows := next(streams[-1], None)) is None:
                streams.pop()
            elif len(streams) <= len(stages):
                step, wanted = stages[-len(streams)]
                streams.append(filter(len, step.apply(rows, wanted, workspace)))
            else:
                yield rows

    def count(self, ranges: Ints, *, surely: bool) -> int:
        growth = 1.0
        for step in self.steps:
            if not surely:
                growth *= step.growth
                ranges = ranges if step.sky is None else intersect(ranges, step.sky)
            elif not step.keeps.all_rows:
                ranges = intersect(ranges, step.sure_sky)
            if not len(ranges):
                return 0
        return round(self.base.count(ranges, surely=surely) * growth)

    def row_bytes(self, columns: Sequence[str]) -> float:
        nbytes = 0.0
        for step in self.steps:
            kinds = {path: step.shape.field(path).type for path in columns if not step.source_path(path)}
            flat = {path: kind for path, kind in kinds.items() if not pa.types.is_nested(kind)}
            nbytes += sum(map(typical_bytes, flat.values()))
            columns = step.input_columns([path for path in columns if path not in flat])
        return nbytes + self.base.row_bytes(columns)

    @property
    def needs_preparing(self) -> bool:
        return any(step.needs_pass for step in self.steps) or self.base.needs_preparing

    def prepared(self, ranges: Ints, run: Runner) -> Plan:
        if not self.needs_preparing:
            return self
        needed = self.needed_ranges(self.tiles_in(ranges))
        base = self.base.prepared(needed, run)
        return self.rebased(base, lambda step: step.after_pass_for(needed, run) if step.needs_pass else step)

    @property
    def uses_keys(self) -> bool:
        return any(step.reads_keys for step in self.steps) or self.base.uses_keys

    @property
    def awaits_lookup(self) -> bool:
        return any(step.is_sky_pending for step in self.steps) or self.base.awaits_lookup

    @property
    def is_remote(self) -> bool:
        return self.base.is_remote

    def narrowed(self, ranges: Ints) -> Plan:
        tiles = self.tiles_in(ranges)
        cover = self.needed_ranges(tiles)

        def narrow(step: RowStep) -> RowStep:
            sky = None if step.sky is None else cover
            return step.for_tiles(tiles).updated(shape=step.shape, tiles=tiles, cover=cover, sky=sky)

        return self.rebased(self.base.narrowed(cover), narrow)

    @property
    def settings(self) -> tuple[object, ...]:
        """All that decides what this one step does."""
        return type(self), *(getattr(self, each.name) for each in fields(self) if each.name != "child")

    @property
    def fingerprint(self) -> tuple[object, ...]:
        return self.base, *(step.settings for step in self.steps)

    def __reduce__(self) -> tuple[Any, ...]:
        states = [(type(step), {**vars(step), "child": None}) for step in self.steps]
        return _restore_chain, (self.base, states[::-1])


def _restore_chain(plan: Plan, states: list[tuple[type[RowStep], dict[str, Any]]]) -> Plan:
    for kind, state in states:
        step = object.__new__(kind)
        vars(step).update(state, child=plan)
        plan = step
    return plan


def descend(plan: Plan, keeps: Callable[[Traits], bool]) -> Iterator[Plan]:
    """A plan and those below it, for as long as the steps between have some traits."""
    yield plan
    while isinstance(plan, RowStep) and keeps(plan.keeps):
        yield (plan := plan.child)
