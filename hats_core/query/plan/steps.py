"""Steps that treat each row by itself: choosing and renaming columns, and keeping the rows of a region."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from hats_core.arrays import Ints
from hats_core.convert.columns import column_paths, nested_fields, select
from hats_core.errors import ArgumentError, require_columns
from hats_core.query.plan.base import Plan, Request, Shape, Step
from hats_core.query.plan.rows import Rows
from hats_core.query.plan.workspace import Workspace
from hats_core.sky.healpix import KEY_COLUMN
from hats_core.sky.pixels import Tiles, merge_ranges
from hats_core.sky.ranges import WHOLE_SKY, intersect, keys_within, sorted_keys_within
from hats_core.sky.regions import Region


@dataclass(frozen=True, eq=False)
class Select(Step):
    """Some columns, and some fields of nested ones."""

    paths: tuple[str, ...]

    @cached_property
    def shape(self) -> Shape:
        return self.child.shape.with_columns(self.paths)

    @cached_property
    def _by_column(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path in self.paths:
            found.setdefault(self.child.shape.column_of(path), []).append(path)
        return found

    def _paths(self, wanted: Sequence[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(path for name in wanted for path in self._by_column.get(name, [name])))

    def read(self, request: Request, workspace: Workspace) -> Iterator[Rows]:
        paths = self._paths(request.columns)
        for rows in self.child.read(replace(request, columns=paths), workspace):
            yield rows.with_table(select(rows.table, paths))

    def count(self, ranges: Ints, *, surely: bool) -> int:
        return self.child.count(ranges, surely=surely)

    def row_bytes(self, columns: Sequence[str]) -> float:
        return self.child.row_bytes(self._paths(columns))


@dataclass(frozen=True, eq=False)
class Rename(Step):
    old_names: Mapping[str, str]  #: for every column, by its new name

    @cached_property
    def shape(self) -> Shape:
        shape, new = self.child.shape, self._new_names
        positions = shape.position_columns
        return replace(
            shape,
            schema=pa.schema(field.with_name(new[field.name]) for field in shape.schema),
            position_columns=positions and (new[positions[0]], new[positions[1]]),
        )

    @cached_property
    def _new_names(self) -> dict[str, str]:
        return {old: new for new, old in self.old_names.items()}

    def _old(self, path: str) -> str:
        column = self.shape.column_of(path)
        return self.old_names[column] + path[len(column) :]

    def read(self, request: Request, workspace: Workspace) -> Iterator[Rows]:
        bounds = tuple(each._replace(column=self._old(each.column)) for each in request.bounds)
        request = replace(request, columns=tuple(map(self._old, request.columns)), bounds=bounds)
        for rows in self.child.read(request, workspace):
            yield rows.with_table(
                rows.table.rename_columns([self._new_names[n] for n in rows.table.column_names])
            )

    def count(self, ranges: Ints, *, surely: bool) -> int:
        return self.child.count(ranges, surely=surely)

    def row_bytes(self, columns: Sequence[str]) -> float:
        return self.child.row_bytes([self._old(path) for path in columns])

    def stored_name(self, column: str) -> str | None:
        return self.child.stored_name(self._old(column))


@dataclass(frozen=True, eq=False)
class Within(Step):
    """The rows with keys in some ranges and, if a region is given, with positions in that."""

    ranges: Ints
    region: Region | None = None

    @cached_property
    def cover(self) -> Ints:
        return intersect(self.ranges, self.child.cover) if self.shape.placed else self.child.cover

    @cached_property
    def tiles(self) -> Tiles:
        return self.child.tiles_in(self.cover)

    def read(self, request: Request, workspace: Workspace) -> Iterator[Rows]:
        ranges = intersect(request.ranges, self.cover)
        wider = replace(request, ranges=ranges, positions=request.positions or self.region is not None)
        for rows in self.child.read(wider, workspace) if len(ranges) else ():
            if not self.shape.placed:
                rows = rows.select(keys_within(rows.keys, self.ranges))
            if self.region:
                wanted = rows.positions.valid
                doubtful = wanted.copy()
                doubtful[sorted_keys_within(rows.keys, self.region.cover.inner)] = False
                wanted[doubtful] = self.region.contains(*rows.positions.select(doubtful))
                rows = (rows if request.positions else replace(rows, points=None)).select(wanted)
            if len(rows):
                yield rows

    def count(self, ranges: Ints, *, surely: bool) -> int:
        if not self.shape.placed:
            return super().count(ranges, surely=surely)
        own = self.region.cover.inner if surely and self.region else self.ranges
        return self.child.count(intersect(ranges, own), surely=surely)

    def inputs(self, tiles: Tiles) -> dict[str, tuple[Plan, Ints]]:
        return {"child": (self.child, intersect(merge_ranges(tiles.ranges), self.cover))}

    def narrowed(self, ranges: Ints) -> Plan:
        own = intersect(self.tiles_in(ranges).ranges if self.shape.placed else WHOLE_SKY, self.ranges)
        return super().narrowed(ranges)._changed(ranges=own)


@dataclass(frozen=True, eq=False)
class WholeTiles(Step):
    """The partitions that touch some ranges and are of certain orders, with all their rows."""

    ranges: Ints
    orders: range = range(30)

    @cached_property
    def tiles(self) -> Tiles:
        tiles = self.child.tiles_in(self.ranges)
        return tiles.select(np.isin(tiles.orders, self.orders))

    @cached_property
    def cover(self) -> Ints:
        return intersect(merge_ranges(self.tiles.ranges), self.child.cover)

    def read(self, request: Request, workspace: Workspace) -> Iterator[Rows]:
        return self.child.read(replace(request, ranges=intersect(request.ranges, self.cover)), workspace)

    def count(self, ranges: Ints, *, surely: bool) -> int:
        return self.child.count(intersect(ranges, self.cover), surely=surely)

    def on(self, source: Plan) -> Plan:
        """The same tiles, since another source may have others."""
        return WholeTiles(self.child.on(source), merge_ranges(self.tiles.ranges))


def selected(plan: Plan, names: Iterable[str]) -> Plan:
    """These columns and `nest.field`s. The keys are kept whether they are named or not."""
    paths = tuple(
        dict.fromkeys(name for name in names if name != KEY_COLUMN or name in plan.shape.schema.names)
    )
    require_columns(paths, column_paths(plan.shape.schema), "the catalog")
    return Select(plan, paths)


def without(plan: Plan, names: Sequence[str], *, must_exist: bool) -> Plan:
    schema = plan.shape.schema
    require_columns(names if must_exist else (), column_paths(schema), "the catalog")
    kept = []
    for field in (field for field in schema if field.name not in names):
        paths = [f"{field.name}.{inner.name}" for inner in nested_fields(field.type)]
        kept += [path for path in paths if path not in names] if set(paths) & set(names) else [field.name]
    return selected(plan, kept)


def renamed(plan: Plan, new_names: Mapping[str, str]) -> Plan:
    names = plan.shape.schema.names
    require_columns(new_names, names, "the catalog")
    old_names = {new_names.get(name, name): name for name in names}
    if len(old_names) < len(names) or KEY_COLUMN in set(old_names) - set(names):
        raise ArgumentError("Two columns would have the same name. Choose others.")
    return plan if all(new == old for new, old in old_names.items()) else Rename(plan, old_names)
