"""Rows at other positions: at another epoch, or all shifted alike.

Each lies in the tile of its new position, which may not be where it is stored.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from hats_core.arrays import Floats, Ints, from_numpy, to_numpy
from hats_core.convert.epochs import format_epoch
from hats_core.errors import DataError
from hats_core.query.plan.base import Plan, Request, Traits
from hats_core.query.plan.motion import Motion, measure_reach, to_floats
from hats_core.query.plan.rows import Rows, concatenate, whole_keys
from hats_core.query.plan.shape import Shape
from hats_core.query.plan.tasks import Runner
from hats_core.query.plan.workspace import Workspace
from hats_core.sky import healpix
from hats_core.sky.healpix import ARCSEC, KEY_END
from hats_core.sky.motion import Offsets, Reach, move_points
from hats_core.sky.pixels import Pixel, Tiles, merge_ranges
from hats_core.sky.points import Points
from hats_core.sky.ranges import WHOLE_SKY, intersect, pixel_to_ranges, ranges_hold


@dataclass(frozen=True, eq=False)
class Displaced(Plan):
    """A part of the sky is read with as much around it as the rows of each neighbouring tile may move."""

    child: Plan
    #: If metadata do not tell, a first pass finds it. Until then, rows may end up anywhere.
    reach: Reach | None

    @abstractmethod
    def _move(self, rows: Rows, request: Request) -> Rows:
        """The rows at their new positions, in their old order."""

    @property
    def _read_columns(self) -> tuple[str, ...]:
        """Those that `_move` needs."""
        return ()

    @cached_property
    def _changed_columns(self) -> set[str]:
        return set(self.child.shape.position_columns or ())

    @cached_property
    def _widened_shape(self) -> Shape:
        """Positions are doubles, since a float holds them only to a tenth of an arcsecond."""
        shape = self.child.shape

        def widened(field: pa.Field) -> pa.Field:
            is_kept = field.name not in self._changed_columns or (
                field.type == pa.float32() and field.name not in (shape.position_columns or ())
            )
            return field if is_kept else field.with_type(pa.float64())

        return replace(shape, schema=pa.schema(map(widened, shape.schema)))

    @property
    def traits(self) -> Mapping[str, Traits]:
        return {"child": Traits(independent=True, unrepeated=True, all_rows=True)}

    def source_path(self, path: str) -> str | None:
        return None if path in self._changed_columns else path

    @cached_property
    def cover(self) -> Ints:
        return self.reach.destinations(self.child.cover) if self.reach else WHOLE_SKY

    @cached_property
    def tiles(self) -> Tiles:
        tiles = self.child.tiles.with_empty_sky()
        return tiles.within(self.cover)

    def _sources(self, ranges: Ints) -> Ints:
        return self.reach.sources(ranges) if self.reach else WHOLE_SKY

    def inputs(self, tiles: Tiles) -> dict[str, tuple[Plan, Ints]]:
        return {"child": (self.child, self._sources(merge_ranges(tiles.ranges)))}

    def narrowed(self, ranges: Ints) -> Plan:
        reach = self.reach and self.reach.near(merge_ranges(self.tiles_in(ranges).ranges))
        return super().narrowed(ranges).updated(reach=reach)

    def read(self, request: Request, workspace: Workspace) -> Iterator[Rows]:
        for tile in self.tiles_in(request.ranges):
            ranges = intersect(intersect(pixel_to_ranges(tile), request.ranges), self.cover)
            yield from filter(len, self._tile_rows(tile, replace(request, ranges=ranges), workspace))

    def _tile_rows(self, tile: Pixel, request: Request, workspace: Workspace) -> Iterator[Rows]:
        """Rows change their order, so they are held and sorted: in pieces, if they are too many at once."""
        while len(ranges := request.ranges):
            held, nbytes, cut = [], 0, KEY_END
            for rows in whole_keys(self._stored_rows(tile, request, 0, workspace)):
                held.append(self._move(rows, request))
                nbytes += held[-1].nbytes
                if nbytes > workspace.hold_bytes and ranges[0, 0] <= rows.keys[-1] < ranges[-1, 1] - 1:
                    cut = int(rows.keys[-1]) + 1
                    break
            piece = replace(request, ranges=intersect(np.array([[0, cut]]), ranges))
            if cut < KEY_END:
                held += (self._move(rows, request) for rows in self._stored_rows(tile, piece, cut, workspace))
            if held:
                yield concatenate(held).sorted().within(piece.ranges)
            request = replace(request, ranges=intersect(np.array([[cut, KEY_END]]), ranges))

    def _stored_rows(self, tile: Pixel, request: Request, first: int, workspace: Workspace) -> Iterator[Rows]:
        """The rows from a key on that may move into the requested ranges of a tile."""
        assert self.reach
        sources = intersect(np.array([[first, KEY_END]]), self.reach.sources(request.ranges))
        arcsec = self.reach.radians[self.reach.tiles.touching(sources)].max(initial=0) / ARCSEC
        cell, beyond = request.around or (tile, 0)
        wider = replace(request, ranges=sources, positions=True, around=(cell, beyond + arcsec), shared=True)
        return self.child.read(wider.also(self._read_columns), workspace)

    def _placed(
        self, rows: Rows, new: Points, stays: Ints, values: dict[str, Floats], request: Request
    ) -> Rows:
        """The rows at new positions, but for those that stay, and with new values in some other columns."""
        old, names = rows.positions, self.shape.columns_of(request.columns)
        keys = healpix.radec_to_cells(*new)
        keys[stays], new.ra[stays], new.dec[stays] = rows.keys[stays], old.ra[stays], old.dec[stays]
        values = values | dict(zip(self.shape.position_columns or (), new, strict=False))
        table = rows.table.select(list(names))
        for name in values.keys() & set(names):
            field, column = self.shape.schema.field(name), table[name]
            table = table.set_column(
                names.index(name), field, _with_nulls_of(column, values[name], field.type)
            )
        return Rows(table, keys, new if request.positions else None)

    def count(self, ranges: Ints, *, surely: bool) -> int:
        if not surely:
            return self.child.count(self._sources(ranges), surely=False)
        is_whole = ranges_hold(self.cover[:, 0], self.cover[:, 1], ranges).all()
        return self.child.count(WHOLE_SKY, surely=True) if is_whole else 0

    def row_bytes(self, columns: Sequence[str]) -> float:
        return self.child.row_bytes(columns)


@dataclass(frozen=True, eq=False)
class Moved(Displaced):
    """Rows at another epoch."""

    motion: Motion
    #: The table that was opened and the motion in its own names, if that is where the values come from.
    stored: tuple[Plan, Motion] | None
    #: A computed column of epochs, which must agree with the one year that the catalog stated before.
    checked_column: str | None = None

    @property
    def _read_columns(self) -> tuple[str, ...]:
        return (*self.motion.columns, *filter(None, [self.checked_column]))

    @property
    def converted_columns(self) -> tuple[str, ...]:
        return self.motion.components

    @cached_property
    def _epoch_columns(self) -> tuple[str, ...]:
        """Those that tell the epoch of a row's position, and so change with it."""
        names = self.motion.start, self.child.shape.epoch_column
        return tuple(dict.fromkeys(name for name in names if isinstance(name, str)))

    @cached_property
    def _changed_columns(self) -> set[str]:
        return {*(self.child.shape.position_columns or ()), *self.motion.components, *self._epoch_columns}

    @cached_property
    def shape(self) -> Shape:
        return replace(
            self._widened_shape,
            epoch=format_epoch(self.motion.end),
            epoch_column=next(iter(self._epoch_columns), None),
            motion_columns=self.motion.components,
        )

    def narrowed(self, ranges: Ints) -> Plan:
        return super().narrowed(ranges).updated(stored=None)

    @property
    def needs_preparing(self) -> bool:
        return self.reach is None or self.child.needs_preparing

    def prepared(self, ranges: Ints, run: Runner) -> Plan:
        if self.reach:
            return super().prepared(ranges, run)
        if self.stored:
            reach = measure_reach(*self.stored, self.child.cover, run)
            return self.updated(reach=reach).prepared(ranges, run)
        child = self.child.prepared(WHOLE_SKY, run)
        return self.updated(child=child, reach=measure_reach(child, self.motion, WHOLE_SKY, run))

    def _move(self, rows: Rows, request: Request) -> Rows:
        motion, old, names = self.motion, rows.positions, self.shape.columns_of(request.columns)
        years = motion.years(rows.table)
        motion.require_epochs(rows.table, years)
        if (column := self.checked_column) and (
            abs(to_floats(rows.table[column]) - motion.starts(rows.table)) > 1e-3
        ).any():
            raise DataError(
                f"The catalog states the epoch {self.child.shape.epoch}, and a step has put others into "
                f"{column!r}. Say which is that of the positions: at_epoch(..., epoch={column!r}) or a year."
            )
        offsets = motion.offsets(rows.table, years)
        stays = np.flatnonzero((offsets.east == 0) & (offsets.north == 0) | ~old.valid)
        start = Points(*(_replaced(each, stays, 0) for each in old))
        new, turned = move_points(start, offsets, turn=not set(names).isdisjoint(motion.components))
        values = {}
        for name, radians, offset in zip(motion.components, motion.radians, turned, strict=True):
            if name in names:
                before = to_floats(rows.table[name])
                with np.errstate(invalid="ignore", divide="ignore"):
                    after = offset / (years * radians)
                kept = np.append(stays, np.flatnonzero(~np.isfinite(before)))
                after[kept] = before[kept]
                values[name] = after
        for name in self._epoch_columns:
            values[name] = np.where(np.isnan(years), np.nan, np.full(len(rows), motion.end))
        return self._placed(rows, new, stays, values, request)


@dataclass(frozen=True, eq=False)
class Shifted(Displaced):
    """Rows that have all been moved alike, each along a great circle."""

    east: float  #: radians in the plane that touches the sky, as for `move_points`
    north: float

    @classmethod
    def of(cls, plan: Plan, east_arcsec: float, north_arcsec: float) -> Shifted:
        angle = math.hypot(east_arcsec, north_arcsec) * ARCSEC
        scale = ARCSEC * (math.tan(angle) / angle if angle else 1)
        reach = Reach.of(plan.tiles, np.full(len(plan.tiles), math.tan(angle)))
        return cls(plan, reach, east_arcsec * scale, north_arcsec * scale)

    @cached_property
    def shape(self) -> Shape:
        return self._widened_shape

    def _move(self, rows: Rows, request: Request) -> Rows:
        stays = np.flatnonzero(~rows.positions.valid | (self.east == self.north == 0))
        start = Points(*(_replaced(each, stays, 0) for each in rows.positions))
        offsets = Offsets(np.full(len(rows), self.east), np.full(len(rows), self.north))
        return self._placed(rows, move_points(start, offsets, turn=False)[0], stays, {}, request)


def displacements(plan: Plan) -> list[Displaced]:
    """The steps that have moved a plan's own rows from where they are stored."""
    found, pending = [], [plan]
    while pending:
        if isinstance(plan := pending.pop(), Displaced):
            found.append(plan)
            pending.append(plan.child)
        pending += (plan.children[name] for name, traits in plan.traits.items() if traits.places)
    return found


def _replaced(values: Floats, rows: Ints, value: float) -> Floats:
    if len(rows):
        values = values.copy()
        values[rows] = value
    return values


def _with_nulls_of(old: pa.ChunkedArray, values: Floats, kind: pa.DataType) -> pa.Array:
    new = from_numpy(values).cast(kind)
    if not old.null_count:
        return new
    valid = from_numpy(to_numpy(old.is_valid())).buffers()[1]
    return pa.Array.from_buffers(kind, len(new), [valid, new.buffers()[1]])
