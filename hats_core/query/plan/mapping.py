"""Apply a user's function to each whole partition."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from hats_core.arrays import Ints, to_numpy
from hats_core.convert.frames import to_frame, to_table
from hats_core.dataset.leaves import LeafReader
from hats_core.errors import ArgumentError, listed
from hats_core.query.plan.base import Plan, Request, Shape, Step, typical_bytes
from hats_core.query.plan.rows import Rows, concatenate
from hats_core.query.plan.tile_reader import keys_in_tile, keys_of
from hats_core.query.plan.workspace import Workspace
from hats_core.sky import healpix
from hats_core.sky.healpix import KEY_COLUMN
from hats_core.sky.matching import Points
from hats_core.sky.pixels import Pixel, merge_ranges
from hats_core.sky.ranges import pixel_to_ranges


def _whole_tile(plan: Plan, tile: Pixel, request: Request, workspace: Workspace) -> Rows | None:
    whole = Request(pixel_to_ranges(tile), request.columns, request.positions)
    parts = list(plan.read(whole, workspace))
    return concatenate(parts) if parts else None


@dataclass(frozen=True)
class Call:
    """A user's function with its other arguments."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    include_pixel: bool

    def __call__(self, frame: Any, tile: Pixel) -> Any:
        return self.function(frame, *([tile] if self.include_pixel else []), *self.args, **self.kwargs)


@dataclass(frozen=True, eq=False)
class Mapped(Step):
    """What the function returns may be in any order and may lack the keys, but must stay in its tile."""

    call: Call
    columns: pa.Schema  #: of the function's results, with `_healpix_29` if they have it

    @classmethod
    def of(cls, plan: Plan, call: Call, meta: Any) -> Mapped:
        """Without `meta`, the columns are those that the function returns for no rows."""
        if meta is None:
            frame = to_frame(plan.shape.schema.empty_table(), np.empty(0, np.int64))
            is_known = not plan.awaits_lookup and len(plan.tiles)
            try:
                schema = _as_table(call(frame, plan.tiles[0] if is_known else Pixel(0, 0))).schema
            except Exception as error:
                raise ArgumentError(
                    f"The function, tried on an empty partition to learn its columns, raised {error!r}. "
                    "Let it accept one, or describe its result with meta=."
                ) from error
        else:
            schema = _meta_schema(meta)
            if KEY_COLUMN not in schema.names and plan.shape.placed:  # meta seldom describes the index
                schema = schema.append(pa.field(KEY_COLUMN, pa.int64()))
        return cls(plan, call, pa.schema(_described(field, plan.shape.schema) for field in schema))

    @cached_property
    def shape(self) -> Shape:
        old, names = self.child.shape, set(self.columns.names)
        positions = old.position_columns if names >= set(old.position_columns or ()) else None
        on_sky = bool(positions) or KEY_COLUMN in names
        schema = pa.schema(field for field in self.columns if field.name != KEY_COLUMN)
        return Shape(schema, 0 if on_sky else None, positions, bool(positions), old.placed and on_sky)

    @cached_property
    def cover(self) -> Ints:
        return merge_ranges(self.tiles.ranges)

    def read(self, request: Request, workspace: Workspace) -> Iterator[Rows]:
        for tile in self.tiles_in(request.ranges):
            make = partial(self._tile_rows, tile, workspace)
            rows = workspace.kept((self, tile), make) if request.shared else make()
            rows = rows.only(self.shape.columns_of(request.columns), positions=request.positions)
            yield from filter(len, [rows.within(request.ranges) if self.shape.placed else rows])

    def _tile_rows(self, tile: Pixel, workspace: Workspace) -> Rows:
        request = Request(pixel_to_ranges(tile), tuple(self.child.shape.schema.names))
        table = self.columns.empty_table()
        if given := _whole_tile(self.child, tile, request, workspace):
            frame = to_frame(given.table.select(list(request.columns)), given.keys)
            table = self._conformed(_as_table(self.call(frame, tile)), tile)
        keys: Ints = np.full(len(table), tile.start)
        if KEY_COLUMN in table.column_names:
            keys = to_numpy(table[KEY_COLUMN].fill_null(tile.start))
        points = None
        if self.shape.position_columns:
            points = Points(*LeafReader(self.columns, self.shape.position_columns, None).positions(table))
            keys = _keys_for(points, keys)
        if (placed := keys_in_tile(keys, tile, points) if self.shape.placed else keys) is None:
            raise ArgumentError(
                f"The function moved rows out of their partition, {tile}, where no search would find them. "
                "Put new positions in new columns, and import the result to tile it by those."
            )
        return Rows(table.select(self.shape.schema.names), placed, points).sorted()

    def _conformed(self, table: pa.Table, tile: Pixel) -> pa.Table:
        if not len(table):
            return self.columns.empty_table()
        if KEY_COLUMN in self.columns.names and KEY_COLUMN not in table.column_names:
            table = table.append_column(KEY_COLUMN, pa.nulls(len(table), pa.int64()))
        if set(table.column_names) - {KEY_COLUMN} != set(self.shape.schema.names):
            raise ArgumentError(
                f"For {tile} the function returned the columns {listed(table.column_names)}, not "
                f"{listed(self.shape.schema.names)}. Return the same ones each time, as meta= describes them."
            )
        return pa.Table.from_arrays([_cast(table[f.name], f) for f in self.columns], schema=self.columns)

    def row_bytes(self, columns: Sequence[str]) -> float:
        names, old = self.shape.columns_of(columns), set(self.child.shape.schema.names)
        new = sum(typical_bytes(self.columns.field(name).type) for name in names if name not in old)
        return new + self.child.row_bytes([name for name in names if name in old])

    def stored_name(self, column: str) -> str | None:
        return None


def _keys_for(points: Points, keys: Ints) -> Ints:
    """The keys that came with the rows, except where the positions have moved away from them."""
    computed = keys_of(points, keys)
    differ = np.flatnonzero((computed != keys) & (keys >= 0) & (keys < healpix.KEY_END))
    centres = (healpix.cells_to_vectors(each[differ], healpix.KEY_ORDER) for each in (computed, keys))
    same = differ[healpix.angle_between(*centres) < 4 * healpix.cell_radius(healpix.KEY_ORDER)]
    computed[same] = keys[same]
    return computed


def _as_table(result: Any) -> pa.Table:
    import pandas as pd

    if isinstance(result, pa.Table):
        return result
    if result is None:
        raise ArgumentError("The function returned None. Let it return the frame.")
    if isinstance(result, pd.Series):
        result = result.to_frame("result" if result.name is None else result.name)
    elif not isinstance(result, pd.DataFrame):
        columns = result if isinstance(result, Mapping) else {"result": result}
        result = pd.DataFrame(columns if any(map(np.ndim, columns.values())) else [columns])
    return to_table(result)


def _meta_schema(meta: Any) -> pa.Schema:
    import pandas as pd

    if isinstance(meta, pa.Schema):
        return meta
    try:
        if not isinstance(meta, pd.DataFrame | pd.Series):
            types = dict([meta] if isinstance(meta, tuple) else meta)
            meta = pd.DataFrame({name: pd.Series(dtype=kind) for name, kind in types.items()})
        return _as_table(meta).schema
    except (TypeError, ValueError):
        raise ArgumentError(
            f"meta must be a frame, an Arrow schema or a mapping from names to types, not {meta!r}."
        ) from None


def _described(field: pa.Field, before: pa.Schema) -> pa.Field:
    """With its unit and description, if the function left it alone. An untyped column is taken for text."""
    if field.name == KEY_COLUMN:
        return field.with_type(pa.int64())
    if field.name in before.names and before.field(field.name).type == field.type:
        return before.field(field.name).with_nullable(True)
    return field.with_type(pa.large_string()) if pa.types.is_null(field.type) else field


def _cast(column: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    """To the promised type, if that loses nothing."""
    texts = {kind in (pa.string(), pa.large_string()) for kind in (column.type, field.type)}
    if len(texts) == 1 or pa.types.is_null(column.type) or pa.types.is_dictionary(field.type):
        try:
            return column.cast(field.type)
        except pa.ArrowException:
            pass
    raise ArgumentError(
        f"The function returned {column.type} in the column {field.name!r}, where {field.type} was expected. "
        "Give the column's type with meta=."
    )
