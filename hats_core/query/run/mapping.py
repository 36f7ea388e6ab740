"""Apply a user's function to each whole partition."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from hats_core.arrays import Ints, empty_table, to_numpy
from hats_core.convert.frames import to_frame
from hats_core.errors import ArgumentError
from hats_core.execution.processes import user_code
from hats_core.query.join.pairing import Pairing
from hats_core.query.plan.base import ALL_ROWS, Plan, Request, typical_bytes
from hats_core.query.plan.chain import RowStep
from hats_core.query.plan.functions import Call, FunctionStep, despite_lost_units, function_steps
from hats_core.query.plan.result_units import find_changed, paths_with_units
from hats_core.query.plan.results import (
    ResultColumns,
    frame_schema,
    frame_to_table,
    has_labels,
    meta_to_schema,
    result_to_frame,
)
from hats_core.query.plan.rows import Rows, concatenate
from hats_core.query.plan.shape import Shape
from hats_core.query.plan.tasks import Runner, Task
from hats_core.query.plan.tile_reader import keys_in_tile, keys_of
from hats_core.query.plan.workspace import Workspace
from hats_core.query.run.previews import first_results
from hats_core.sky import healpix
from hats_core.sky.healpix import KEY_COLUMN
from hats_core.sky.pixels import Pixel, merge_ranges
from hats_core.sky.points import Points
from hats_core.sky.ranges import NOWHERE, complement, intersect, pixel_to_ranges, unite
from hats_core.table.leaves import LeafReader

if TYPE_CHECKING:
    import pandas as pd


def read_whole_tile(plan: Plan, tile: Pixel, request: Request, workspace: Workspace) -> Rows | None:
    whole = Request(pixel_to_ranges(tile), request.columns, request.positions)
    parts = list(plan.read(whole, workspace))
    return concatenate(parts) if parts else None


def _read_partition(plan: Plan, tile: Pixel, workspace: Workspace) -> Rows | None:
    return read_whole_tile(
        plan, tile, Request(pixel_to_ranges(tile), tuple(plan.shape.schema.names)), workspace
    )


def _as_frame(plan: Plan, rows: Rows) -> pd.DataFrame:
    return to_frame(rows.table.select(plan.shape.schema.names), rows.keys)


def read_frame(plan: Plan, tile: Pixel, workspace: Workspace) -> pd.DataFrame | None:
    """A partition as a user's function gets it, unless it has no rows."""
    rows = _read_partition(plan, tile, workspace)
    return _as_frame(plan, rows) if rows else None


def empty_frame(plan: Plan) -> pd.DataFrame:
    return to_frame(empty_table(plan.shape.schema), np.empty(0, np.int64))


class _Trial(NamedTuple):
    """What a function was given and what it returned, from which its ways are learnt."""

    given: pd.DataFrame
    result: pd.DataFrame
    is_series: bool

    def passes_on(self, name: str) -> bool:
        """Whether a column of the result is the very one that was given. Arrow's arrays never change."""
        if name not in self.given.columns or list(self.result.columns).count(name) != 1:
            return False
        arrays = [frame[name].array for frame in (self.given, self.result)]
        if not all(hasattr(each.dtype, "pyarrow_dtype") for each in arrays):
            return False
        return arrays[0].__arrow_array__() is arrays[1].__arrow_array__()


class _TileResult(NamedTuple):
    rows: Rows
    changed: frozenset[str]  #: the columns and `nest.field`s that were to keep their units, and do not

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes


@dataclass(frozen=True, eq=False)
class Mapped(FunctionStep):
    """What the function returns may be in any order and may lack the keys, but must stay in its tile."""

    include_pixel: bool = False
    position_names: tuple[str, str] | None = None  #: the result's position columns, if it has them

    @classmethod
    def of(cls, plan: Plan, call: Call, meta: Any, **settings: Any) -> Self:
        """Without `meta`, the columns are at first those that the function returns for no rows."""
        columns = ResultColumns(call.name_after(plan), pa.schema([]))
        step = cls(plan, call, columns, **{"position_names": plan.shape.position_columns, **settings})
        if meta is not None:
            schema = meta_to_schema(meta)
            if KEY_COLUMN not in schema.names and plan.shape.placed:  # meta seldom describes the index
                schema = schema.append(pa.field(KEY_COLUMN, pa.int64()))
            is_series = getattr(meta, "ndim", None) == 1 or (
                isinstance(meta, tuple) and not isinstance(meta[0], tuple)
            )
            name = (
                next((each for each in reversed(schema.names) if each != KEY_COLUMN), None)
                if is_series
                else None
            )
            stated = paths_with_units(meta) if isinstance(meta, pa.Schema) else frozenset()
            columns = replace(columns, schema=schema, series_name=name, is_declared=True, stated=stated)
            return replace(step, columns=columns)
        try:
            return replace(step, columns=step._describe(step.try_on(step._empty_arguments())))
        except Exception:  # many functions need a row; a fault in one shows again when it gets some
            return step

    @classmethod
    def with_same_columns(cls, plan: Plan, call: Call, **settings: Any) -> Self:
        """For a function that returns the columns that it is given, though perhaps not their values."""
        step = cls.of(plan, call, plan.shape.schema, **settings)
        return replace(step, columns=replace(step.columns, stated=frozenset()))

    def _empty_arguments(self) -> tuple[Any, ...]:
        is_known = not self.child.awaits_lookup and len(self.child.tiles)
        return empty_frame(self.child), *[
            self.child.tiles[0] if is_known else Pixel(0, 0)
        ] * self.include_pixel

    def _arguments(self, frame: pd.DataFrame, tile: Pixel, workspace: Workspace) -> tuple[Any, ...]:
        return frame, *[tile] * self.include_pixel

    def _describe(self, trial: _Trial) -> ResultColumns:
        """A column that it computes anew, while it passes others on, is known at once to lose its unit."""
        frame, old = trial.result, self.child.shape
        changed = self.columns.changed
        if any(map(trial.passes_on, old.schema.names)):
            names = set(filter(old.unit, old.schema.names)) - set(old.position_columns or ())
            changed |= {name for name in names if not trial.passes_on(name)}
        return replace(
            self.columns,
            schema=frame_schema(frame),
            is_labelled=has_labels(frame),
            series_name=str(frame.columns[0]) if trial.is_series else None,
            changed=changed,
        )

    @property
    def series_name(self) -> str | None:
        """The column of the values, if the function returns a series or a number."""
        return (self.columns if self.columns.names else self.expected).series_name

    def require_rows_in_place(self, read_anyway: Ints, run: Runner) -> None:
        """Raise if the function moves a row out of any partition. Only running it on each can tell.

        Reading a partition is its check, so those that touch `read_anyway` are left to the query.
        """
        if not (self.shape.position_columns and self.shape.placed):
            return
        checked = vars(self).get("_checked_ranges", NOWHERE)
        rest = complement(unite([checked, self.tiles_in(read_anyway).ranges]))
        if len(self.tiles_in(rest)):
            plan = self.prepared(rest, run)
            for _ in run.each_tile(_count_rows, plan, Request(rest, ()), "Checking positions"):
                pass
            vars(self)["_checked_ranges"] = unite([checked, rest])

    @cached_property
    def expected(self) -> ResultColumns:
        """The columns. If an empty frame left them in doubt, the first partition with a result is read."""
        columns = self.columns
        if not (columns.is_declared or columns.is_seen) and (columns.is_untyped or not columns.names):
            describe = partial(
                first_results, work=_describe_first_result, count=1, options={"progress_bar": False}
            )
            found = despite_lost_units(describe, self.for_applying(), ())
            columns = replace(found[0][0], is_seen=True) if found else columns
        return self._add_units(columns)

    def for_applying(self) -> Mapped:
        """A copy that can call the function, and never reads rows just to learn its columns."""
        return replace(self, columns=replace(self.columns, is_seen=True))

    def _shape_for(self, columns: ResultColumns) -> Shape:
        has_positions = not columns.is_labelled and set(columns.names) >= set(self.position_names or ())
        positions = self.position_names if has_positions else None
        on_sky = bool(positions) or KEY_COLUMN in columns.schema.names
        schema = pa.schema(field for field in columns.schema if field.name != KEY_COLUMN)
        placed = self.child.shape.placed and on_sky
        shape = replace(
            self.child.shape,
            schema=schema,
            key_place=0 if on_sky else None,
            position_columns=positions,
            has_positions=bool(positions),
            placed=placed,
        )
        return shape.with_roles(name for name in schema.names if not self.child.shape.has(name))

    @cached_property
    def shape(self) -> Shape:
        return self._shape_for(self.expected)

    @property
    def may_be_summary(self) -> bool:
        """Whether the results have no positions, nor are known to keep the keys of their rows."""
        columns = self.columns if self.columns.names else self.expected
        shape = self._shape_for(columns)
        return not shape.has_positions and (columns.is_declared or shape.key_place is None)

    @cached_property
    def cover(self) -> Ints:
        return merge_ranges(self.tiles.ranges)

    def _call_for(self, tile: Pixel | None, arguments: tuple[Any, ...]) -> Any:
        with user_code():
            try:
                return self.call(*arguments)
            except Exception as error:
                error.add_note(f"This was for the partition {tile}.")
                raise

    def try_on(self, arguments: tuple[Any, ...], tile: Pixel | None = None) -> _Trial:
        given = arguments[0].copy(deep=False)  # the function may change its own in place
        result = self._call_for(tile, arguments)
        is_series = not (
            isinstance(result, pa.Table | Mapping) or getattr(result, "columns", None) is not None
        )
        return _Trial(given, result_to_frame(result), is_series)

    def try_partition(self, tile: Pixel, workspace: Workspace) -> _Trial | None:
        """None if the partition, or the result for it, has no rows."""
        frame = read_frame(self.child, tile, workspace)
        trial = None if frame is None else self.try_on(self._arguments(frame, tile, workspace), tile)
        return trial if trial and len(trial.result) else None

    def result_frame(self, tile: Pixel, workspace: Workspace) -> pd.DataFrame:
        """What the function returns for a partition. An empty one gives an empty frame, with no call."""
        return self._result_for(_read_partition(self.child, tile, workspace), tile, workspace)

    def _result_for(self, given: Rows | None, tile: Pixel, workspace: Workspace) -> pd.DataFrame:
        result = pa.table({})
        if given:
            result = self._call_for(tile, self._arguments(_as_frame(self.child, given), tile, workspace))
        is_named = self.columns.is_declared and len(self.columns.names) == 1
        return result_to_frame(result, self.columns.names[0] if is_named else None)

    def read(self, request: Request, workspace: Workspace) -> Iterator[Rows]:
        wanted = self.shape.columns_of(request.columns)
        for tile in self.tiles_in(request.ranges):
            make = partial(self._tile_result, tile, workspace)
            rows, changed = workspace.kept((self, tile), make) if request.shared else make()
            if not set(wanted).isdisjoint(self.shape.columns_of(changed)):
                raise self.columns.units_differ(changed, str(tile))
            rows = rows.only(wanted, positions=request.positions)
            yield from filter(len, [rows.within(request.ranges) if self.shape.placed else rows])

    def _tile_result(self, tile: Pixel, workspace: Workspace) -> _TileResult:
        given = _read_partition(self.child, tile, workspace)
        rows = self._placed_rows(self._result_for(given, tile, workspace), tile)
        if not (given and rows):
            return _TileResult(rows, frozenset())
        columns = [(path, self.shape.column_of(path)) for path in self.inherited_units]
        return _TileResult(rows, frozenset(find_changed(given, rows, columns)))

    def _placed_rows(self, frame: pd.DataFrame, tile: Pixel) -> Rows:
        table = self.expected.conform(frame_to_table(frame), str(tile), has_labels(frame))
        keys: Ints = np.full(len(table), tile.start)
        if KEY_COLUMN in table.column_names:
            keys = to_numpy(table[KEY_COLUMN].fill_null(tile.start))
        points = None
        if self.shape.position_columns:
            points = Points(*LeafReader(table.schema, self.shape.position_columns, None).positions(table))
            keys = _keys_for(points, keys)
        if (placed := keys_in_tile(keys, tile, points) if self.shape.placed else keys) is None:
            raise ArgumentError(
                f"The function moved rows out of their partition, {tile}, where no search would find them. "
                "Put new positions in new columns, and import the result to tile it by those."
            )
        return Rows(table.select(self.shape.schema.names), placed, points).sorted()

    def row_bytes(self, columns: Sequence[str]) -> float:
        names, old = self.shape.columns_of(columns), set(self.child.shape.schema.names)
        new = sum(typical_bytes(self.shape.schema.field(name).type) for name in names if name not in old)
        return new + self.child.row_bytes([name for name in names if name in old])


@dataclass(frozen=True, eq=False)
class _CheckedPositions(RowStep):
    """Follows a search or a match, which would never read a row that a function moved in from elsewhere."""

    is_checked: bool = False

    keeps = ALL_ROWS

    @property
    def needs_pass(self) -> bool:
        return not self.is_checked

    def after_pass_for(self, ranges: Ints, run: Runner) -> RowStep:
        read = dict(_surely_read(self.child, ranges))
        for step in function_steps(self.child):
            if isinstance(step, Mapped):
                step.require_rows_in_place(read.get(step, NOWHERE), run)
        return self.updated(is_checked=True)

    def apply(self, rows: Rows, request: Request, workspace: Workspace) -> Iterator[Rows]:
        yield rows


def _surely_read(plan: Plan, ranges: Ints) -> Iterator[tuple[Plan, Ints]]:
    """The plans that a plan's own rows come from, each with ranges that are read for those in `ranges`."""
    while isinstance(plan, RowStep | Mapped | Pairing):
        yield plan, (ranges := intersect(ranges, plan.cover))
        plan = plan.left if isinstance(plan, Pairing) else plan.child


def with_checked_positions(plan: Plan) -> Plan:
    """A plan that finds rows by their positions, after a check of any function that may have moved some."""
    may_have_moved = plan.nesting and any(isinstance(step, Mapped) for step in function_steps(plan))
    return _CheckedPositions(plan) if may_have_moved else plan


def _describe_first_result(task: Task, count: int) -> list[ResultColumns]:
    assert isinstance(task.plan, Mapped)
    trial = task.plan.try_partition(task.tile, task.workspace)
    return [task.plan._describe(trial)] if trial else []


def _count_rows(task: Task) -> int:
    return sum(map(len, task.rows()))


def _keys_for(points: Points, keys: Ints) -> Ints:
    """The keys that came with the rows, except where the positions have moved away from them."""
    computed = keys_of(points, keys)
    differ = np.flatnonzero((computed != keys) & (keys >= 0) & (keys < healpix.KEY_END))
    centres = (healpix.cells_to_vectors(each[differ], healpix.KEY_ORDER) for each in (computed, keys))
    same = differ[healpix.angle_between(*centres) < 4 * healpix.cell_radius(healpix.KEY_ORDER)]
    computed[same] = keys[same]
    return computed
