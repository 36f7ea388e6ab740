"""What a plan, or a reduction, needs of whoever runs the query."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

from hats_core.expression import Node
from hats_core.query.plan.base import Plan, Request
from hats_core.query.plan.rows import Rows
from hats_core.query.plan.workspace import Workspace
from hats_core.sky.pixels import Pixel, Tiles
from hats_core.sky.ranges import pixel_to_ranges

R = TypeVar("R")


@dataclass(frozen=True)
class Task:
    """One partition of a plan."""

    plan: Plan
    tile: Pixel
    request: Request
    workspace: Workspace

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process is sent only the part of the plan that the task reads."""
        return Task, (self.plan.narrowed(self.request.ranges), self.tile, self.request, self.workspace)

    def rows(self) -> Iterator[Rows]:
        return self.plan.read(self.request, self.workspace)


def make_tasks(plan: Plan, tiles: Tiles, request: Request, workspace: Workspace) -> Iterator[Task]:
    """One for each of some tiles of an optimised plan."""
    for tile in tiles:
        yield Task(plan, tile, replace(request, ranges=pixel_to_ranges(tile)), workspace)


class Runner(Protocol):
    """Runs passes over the partitions of plans."""

    @property
    def workspace(self) -> Workspace: ...

    @property
    def workers(self) -> int: ...

    @property
    def result_bytes(self) -> int:
        """The most that may be gathered in this process."""

    def each_tile(
        self,
        function: Callable[[Task], R],
        plan: Plan,
        request: Request,
        stage: str,
        *,
        ordered: bool = False,
    ) -> Iterator[tuple[Pixel, R]]:
        """Call a function for each partition of a prepared plan that touches the requested ranges."""

    def resolve_reductions(self, nodes: Sequence[Node]) -> list[Node]:
        """The nodes with values in place of their reductions over whole catalogs."""
