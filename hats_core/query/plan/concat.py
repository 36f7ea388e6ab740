"""The rows of two plans as one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from hats_core.arrays import Column, Ints
from hats_core.convert.columns import nested_fields
from hats_core.convert.units import UNKNOWN_UNIT, conversion_factor, field_unit
from hats_core.errors import ArgumentError
from hats_core.query.plan.base import ALL_ROWS, Plan, Request, Traits
from hats_core.query.plan.results import wider_type
from hats_core.query.plan.rows import Rows, interleaved
from hats_core.query.plan.shape import Shape
from hats_core.query.plan.workspace import Workspace
from hats_core.sky.pixels import Tiles, merge_ranges
from hats_core.sky.ranges import intersect, joint_tiles


@dataclass(frozen=True, eq=False)
class Concat(Plan):
    """Among rows with equal keys, those of `first` come first. A column that one side lacks is null there."""

    first: Plan
    second: Plan
    shared_only: bool  #: leave out the columns that one side lacks

    @cached_property
    def shape(self) -> Shape:
        a, b = ({field.name: field for field in side.shape.schema} for side in (self.first, self.second))
        positions = self.first.shape.position_columns or ()
        fields = [
            _common_field(a[name], b[name], is_position=name in positions)
            if name in a and name in b
            else (a | b)[name].with_nullable(True)
            for name in a | b
            if (name in a and name in b) or not self.shared_only
        ]
        first, second = self.first.shape, self.second.shape
        return replace(
            first,
            schema=pa.schema(fields),
            key_place=0,
            has_positions=first.has_positions and second.has_positions,
            epoch=first.epoch if second.epoch and not first.has_other_epoch(second) else None,
            epoch_column=first.epoch_column if first.epoch_column == second.epoch_column else None,
            motion_columns=first.motion_columns or second.motion_columns,
        )

    @property
    def traits(self) -> Mapping[str, Traits]:
        return dict.fromkeys(("first", "second"), ALL_ROWS)

    @cached_property
    def tiles(self) -> Tiles:
        tiles = joint_tiles(self.first.tiles, self.second.tiles)
        return tiles.within(self.cover)

    @cached_property
    def cover(self) -> Ints:
        return merge_ranges(np.concatenate([self.first.cover, self.second.cover]))

    def _own_columns(self, side: Plan, paths: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for name in self.shape.columns_of(paths) if name in side.shape.schema.names)

    def read(self, request: Request, workspace: Workspace) -> Iterator[Rows]:
        return interleaved(*(self._read_side(side, request, workspace) for side in (self.first, self.second)))

    def _read_side(self, side: Plan, request: Request, workspace: Workspace) -> Iterator[Rows]:
        own = self._own_columns(side, request.columns)
        schema = pa.schema(map(self.shape.schema.field, self.shape.columns_of(request.columns)))
        is_split = any(tile not in side.tiles for tile in self.tiles_in(request.ranges))
        for rows in side.read(Request(request.ranges, own, request.positions, shared=is_split), workspace):
            columns = [
                _cast(rows.table[field.name], field) if field.name in own else pa.nulls(len(rows), field.type)
                for field in schema
            ]
            rows = rows.only((), positions=request.positions)
            yield rows.with_table(pa.Table.from_arrays(columns, schema=schema))

    def count(self, ranges: Ints, *, surely: bool) -> int:
        return self.first.count(ranges, surely=surely) + self.second.count(ranges, surely=surely)

    def row_bytes(self, columns: Sequence[str]) -> float:
        return max(side.row_bytes(self._own_columns(side, columns)) for side in (self.first, self.second))

    def inputs(self, tiles: Tiles) -> dict[str, tuple[Plan, Ints]]:
        ranges = intersect(merge_ranges(tiles.ranges), self.cover)
        return {"first": (self.first, ranges), "second": (self.second, ranges)}


def concat_plan(first: Plan, second: Plan, *, shared_only: bool) -> Concat:
    """Many catalogs, added one by one, form a balanced tree, whose depth grows only slowly."""
    if not (isinstance(first, Concat) and first.shared_only == shared_only):
        return Concat(first, second, shared_only)
    if first.first.nesting <= max(first.second.nesting, second.nesting):
        return Concat(first, second, shared_only)
    return Concat(first.first, concat_plan(first.second, second, shared_only=shared_only), shared_only)


def _common_field(a: pa.Field, b: pa.Field, *, is_position: bool) -> pa.Field:
    kind = a.type if a.type == b.type else wider_type(a.type, b.type)
    inner = nested_fields(a.type), nested_fields(b.type)
    names = [[field.name for field in fields] for fields in inner]
    if kind is None or (names[0] != names[1] and all(names)):
        raise ArgumentError(
            f"The column {a.name!r} holds {a.type} in one catalog and {b.type} in the other. "
            "Convert, rename or drop it in one of them."
        )
    if all(inner):
        meanings = [_common_meaning(x, y, f"{a.name}.{x.name}") for x, y in zip(*inner, strict=True)]
        fields = [each.with_metadata(own) for each, own in zip(nested_fields(kind), meanings, strict=True)]
        kind = _with_fields(kind, fields) if any(meanings) else kind
    meaning = (a.metadata or b.metadata) if is_position else _common_meaning(a, b, a.name)
    return pa.field(a.name, kind, a.nullable or b.nullable, meaning or None)


def _common_meaning(a: pa.Field, b: pa.Field, path: str) -> dict[bytes, bytes]:
    """The metadata of either. A unit that only one side states is not known to be the other's."""
    meaning = {**(b.metadata or {}), **(a.metadata or {})}
    ours, theirs = field_unit(a), field_unit(b)
    if ours == theirs or pa.null() in (a.type, b.type):
        return meaning
    if not (ours and theirs) or UNKNOWN_UNIT in (ours, theirs):
        return {**meaning, b"unit": UNKNOWN_UNIT.encode()}
    if conversion_factor(ours, theirs) != 1:
        raise ArgumentError(
            f"The column {path!r} is in {ours} in one catalog and in {theirs} in the other. Convert it in "
            f"one of them, by assigning {path}.to_unit({ours!r}) to it, or rename or drop it."
        )
    return meaning


def _with_fields(kind: pa.DataType, fields: list[pa.Field]) -> pa.DataType:
    """A struct, or a list of structs, with these fields."""
    if pa.types.is_struct(kind):
        return pa.struct(fields)
    make_list = pa.large_list if pa.types.is_large_list(kind) else pa.list_
    return make_list(kind.value_field.with_type(pa.struct(fields)))


def _cast(column: Column, field: pa.Field) -> Column:
    try:
        return column.cast(field.type)
    except pa.ArrowException as error:
        raise ArgumentError(
            f"The column {field.name!r} needs the type {field.type} for both catalogs, "
            f"which would change one of its values ({error}). Give it one type in both first."
        ) from None
