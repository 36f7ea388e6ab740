"""Steps that treat each row by itself: choosing and renaming columns, and keeping the rows of a region."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from hats_core.arrays import Ints, empty_table
from hats_core.convert.columns import column_paths, nested_fields, select
from hats_core.errors import ArgumentError, require_columns
from hats_core.expression import Node
from hats_core.expression.nests import rename_fields
from hats_core.expression.tree import Reference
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

    @property
    def uses_keys(self) -> bool:
        return self.child.uses_keys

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
    #: For some nested columns, by their old names, the new names of some fields.
    new_fields: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @cached_property
    def shape(self) -> Shape:
        shape, new = self.child.shape, self._new_names
        positions = shape.position_columns
        return replace(
            shape,
            schema=self._rename(empty_table(shape.schema)).schema.remove_metadata(),
            position_columns=positions and (new[positions[0]], new[positions[1]]),
        )

    @cached_property
    def _new_names(self) -> dict[str, str]:
        return {old: new for new, old in self.old_names.items()}

    def _rename(self, table: pa.Table) -> pa.Table:
        for name, new_names in self.new_fields.items():
            if (place := table.schema.get_field_index(name)) >= 0:
                column = rename_fields(table.column(place), new_names)
                table = table.set_column(place, table.field(place).with_type(column.type), column)
        return table.rename_columns([self._new_names[name] for name in table.column_names])

    def _old_field(self, old_column: str, name: str) -> str:
        return next((old for old, new in self.new_fields.get(old_column, {}).items() if new == name), name)

    def _old(self, path: str) -> str:
        column = self.shape.column_of(path)
        old = self.old_names[column]
        return old if path == column else f"{old}.{self._old_field(old, path[len(column) + 1 :])}"

    def _restore(self, leaf: Node) -> Node:
        if not isinstance(leaf, Reference):
            return leaf
        old = self.old_names.get(leaf.column, leaf.column)
        return replace(leaf, column=old, field=leaf.field and self._old_field(old, leaf.field))

    def _carry(self, leaf: Node) -> Node:
        if not isinstance(leaf, Reference):
            return leaf
        name = leaf.field and self.new_fields.get(leaf.column, {}).get(leaf.field, leaf.field)
        return replace(leaf, column=self._new_names.get(leaf.column, leaf.column), field=name)

    def apply(self, node: Node) -> Node:
        """A node on the child's columns, by their new names."""
        return node.rewrite(self._carry)

    def undo(self, node: Node) -> Node:
        """A node on this step's columns, by their old names."""
        return node.rewrite(self._restore)

    def read(self, request: Request, workspace: Workspace) -> Iterator[Rows]:
        conditions = tuple(map(self.undo, request.conditions))
        request = replace(request, columns=tuple(map(self._old, request.columns)), conditions=conditions)
        for rows in self.child.read(request, workspace):
            yield rows.with_table(self._rename(rows.table))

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
    for column in (each for each in schema if each.name not in names):
        paths = [f"{column.name}.{inner.name}" for inner in nested_fields(column.type)]
        kept += [path for path in paths if path not in names] if set(paths) & set(names) else [column.name]
    return selected(plan, kept)


def renamed(plan: Plan, new_names: Mapping[str, str]) -> Plan:
    """New names for columns and `nest.field`s. That of a field may begin with its nest's, or not."""
    schema = plan.shape.schema
    require_columns(new_names, column_paths(schema), "the catalog")
    if unnamed := [old for old, new in new_names.items() if not isinstance(new, str)]:
        raise ArgumentError(f"The new name of {unnamed[0]!r} must be a text, not {new_names[unnamed[0]]!r}.")
    old_names = {new_names.get(name, name): name for name in schema.names}
    if len(old_names) < len(schema.names) or KEY_COLUMN in set(old_names) - set(schema.names):
        raise ArgumentError("Two columns would have the same name. Choose others.")
    nests = plan.shape.columns_of(path for path in new_names if path not in schema.names)
    new_fields = {nest: _name_fields(schema.field(nest), new_names) for nest in nests}
    is_same = not new_fields and all(new == old for new, old in old_names.items())
    return plan if is_same else Rename(plan, old_names, new_fields)


def _name_fields(nest: pa.Field, new_names: Mapping[str, str]) -> dict[str, str]:
    names = {}
    for inner in nested_fields(nest.type):
        name = new_names.get(path := f"{nest.name}.{inner.name}", path)
        owners = [each for each in (nest.name, new_names.get(nest.name)) if name.startswith(f"{each}.")]
        if "." in name and not owners:
            raise ArgumentError(
                f"{path!r} cannot become {name!r}, since a field stays in its nested column. "
                f"Give it a name such as '{nest.name}.{name.rpartition('.')[2]}'."
            )
        names[inner.name] = name.removeprefix(f"{owners[0]}.") if owners else name
    if len(set(names.values())) < len(names):
        raise ArgumentError(f"Two fields of {nest.name!r} would have the same name. Choose others.")
    return names
