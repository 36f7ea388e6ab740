"""Read the wanted rows of one stored tile in sky order and in bounded memory, however they are stored."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile, groupby, product
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hats_core.arrays import Ints, is_ascending, to_numpy
from hats_core.dataset.leaves import LeafReader
from hats_core.errors import CatalogError
from hats_core.expression import Statistics, may_pass, passing_rows
from hats_core.format.parquet import ParquetSource
from hats_core.query.plan.base import Request
from hats_core.query.plan.rows import Rows, concatenate
from hats_core.query.plan.workspace import Workspace
from hats_core.sky import healpix
from hats_core.sky.healpix import KEY_COLUMN, KEY_END
from hats_core.sky.matching import Points
from hats_core.sky.pixels import Pixel, ranges_touch
from hats_core.sky.ranges import KEY_SLACK, around_ranges, intersect, keys_within, ranges_hold

_SAMPLE_STEP = 64
_PROBE_SHARE = 0.25  # of a row group, the most that is read only to learn whether the rest is needed
_NUDGES = (1e-12, 5e-9, KEY_SLACK / 2)  # radians: past rounding in 64 bits, past a key's cell, past 32 bits


class Group(NamedTuple):
    """A row group, and the range that its keys lie in."""

    source: ParquetSource
    number: int
    start: int
    end: int
    nbytes: int

    @property
    def rows(self) -> int:
        return self.source.metadata.row_group(self.number).num_rows


@dataclass(frozen=True)
class TileReader:
    reader: LeafReader
    home: Pixel | None  #: the tile that the rows lie in; None for those of a margin
    request: Request

    @cached_property
    def _has_keys(self) -> bool:
        return self.reader.cell_column == (KEY_COLUMN, healpix.KEY_ORDER)

    @cached_property
    def _key_columns(self) -> list[str]:
        return [KEY_COLUMN] if self._has_keys else self.reader.place_columns

    @cached_property
    def _columns(self) -> list[str]:
        places = self.reader.place_columns if self.request.positions else self._key_columns
        return list(dict.fromkeys([*self.request.columns, *places]))

    def groups(self, sources: Iterable[ParquetSource]) -> list[Group]:
        """The row groups that may hold wanted rows, judged by their statistics."""
        found = []
        for source in sources:
            spans = self._spans(source)
            wanted = ranges_touch(spans[:, 0], spans[:, 1], self.request.ranges)
            if not self._has_keys and self.reader.cell_column:
                near = source.groups_touching(around_ranges(self.request.ranges, 0), *self.reader.cell_column)
                wanted &= np.isin(source.groups, near)
            wanted &= may_pass(self.request.conditions, self._statistics(source), len(wanted))
            found += [
                Group(source, number, start, end, source.group_bytes(number, self._columns))
                for number, (start, end) in zip(
                    np.flatnonzero(wanted).tolist(), spans[wanted].tolist(), strict=True
                )
            ]
        return found

    def _statistics(self, source: ParquetSource) -> dict[str, Statistics]:
        """The row groups' bounds on the numbers and text that the conditions use."""
        found = {}
        for leaf in (leaf for each in self.request.conditions for leaf in each.references if not leaf.field):
            if pa.types.is_integer(leaf.type) or leaf.type in (pa.float32(), pa.float64(), pa.string()):
                known = source.statistics(leaf.column)
                with suppress(ValueError, TypeError):  # another type, or text cut within a letter
                    least, greatest = ([s and getattr(s, end) for s in known] for end in ("min", "max"))
                    found[leaf.path] = Statistics(pa.array(least, leaf.type), pa.array(greatest, leaf.type))
        return found

    def _spans(self, source: ParquetSource) -> Ints:
        start, end = (self.home.start, self.home.end) if self.home else (0, KEY_END)
        known = source.statistics(KEY_COLUMN) if self._has_keys else [None] * len(source.groups)
        spans = [
            (s.min, s.max + 1) if s and s.null_count == 0 and start <= s.min <= s.max < end else (start, end)
            for s in known
        ]
        return np.array(spans, np.int64).reshape(-1, 2)

    def read(self, sources: Sequence[ParquetSource], workspace: Workspace) -> Iterator[Rows]:
        shared = self.request.shared
        for groups in _batches(self.groups(sources), 0 if shared else workspace.chunk_bytes):
            if self.request.conditions and not shared:
                groups = list(dropwhile(lambda group: self._proves_useless(group, workspace), groups))
            if not groups:
                continue
            nbytes = sum(group.nbytes for group in groups)
            if shared and nbytes <= workspace.hold_bytes:
                parts = [self._kept(group, workspace) for group in groups]
                yield concatenate([rows.within(self.request.ranges) for rows in parts]).sorted()
            elif nbytes <= min(2 * workspace.chunk_bytes, workspace.hold_bytes):
                yield self._load(groups).within(self.request.ranges)
            else:
                yield from self._in_pieces(groups, nbytes, workspace)

    def _proves_useless(self, group: Group, workspace: Workspace) -> bool:
        """Whether the bounded columns alone show that no row is wanted, which spares reading the rest."""
        conditions = self.request.conditions
        columns = list(dict.fromkeys(path for each in conditions for path in each.paths))
        return (
            bool(ranges_hold(np.array(group.start), np.array(group.end), self.request.ranges))
            and group.source.group_bytes(group.number, columns) <= _PROBE_SHARE * group.nbytes
            and not any(
                passing_rows(conditions, table).any()
                for table, _ in self._chunks([group], columns, workspace)
            )
        )

    def _kept(self, group: Group, workspace: Workspace) -> Rows:
        name = (group.source.location, group.number, self.request.columns, self.request.positions)
        return workspace.kept(name, lambda: self._load([group]))

    def _load(self, groups: Sequence[Group]) -> Rows:
        parts = [
            self._rows(self.reader.read_groups(source, numbers, self._columns), source)
            for source, numbers in _by_source(groups)
        ]
        return concatenate(parts).sorted()

    def _in_pieces(self, groups: Sequence[Group], nbytes: int, workspace: Workspace) -> Iterator[Rows]:
        """Too much to hold at once: stream it if it proves to be sorted, else read it once for each range."""
        ranges = self.request.ranges
        ascending, last, samples = True, 0, []
        for table, source in self._chunks(groups, self._key_columns, workspace):
            keys = self._keys(table, source)
            ascending, last = ascending and last <= keys[0] and is_ascending(keys), keys[-1]
            samples.append(keys[::_SAMPLE_STEP].copy())
        if ascending:
            for table, source in self._chunks(groups, self._columns, workspace):
                rows = self._rows(table, source)
                yield rows.within(ranges)
                if rows.keys[-1] >= ranges[-1, 1]:
                    return
            return
        sample = np.sort(np.concatenate(samples))
        step = max(len(sample) * workspace.hold_bytes // (2 * nbytes), 1)
        cuts = np.unique([0, *sample[keys_within(sample, ranges)][step::step], KEY_END])
        for cut in np.stack([cuts[:-1], cuts[1:]], axis=1):
            part = intersect(cut[None], ranges)
            chunks = (self._rows(*each) for each in self._chunks(groups, self._columns, workspace))
            yield concatenate([rows.select(keys_within(rows.keys, part)) for rows in chunks]).sorted()

    def _chunks(
        self, groups: Sequence[Group], columns: Sequence[str], workspace: Workspace
    ) -> Iterator[tuple[pa.Table, ParquetSource]]:
        for source, numbers in _by_source(groups):
            for table in self.reader.group_chunks(source, numbers, workspace.chunk_bytes, columns):
                if len(table):
                    yield table, source

    def _rows(self, table: pa.Table, source: ParquetSource) -> Rows:
        points = Points(*self.reader.positions(table)) if self.request.positions else None
        wanted = set(self.request.columns)
        unwanted = [name for name in self._columns if name not in wanted]
        return Rows(table.drop_columns(unwanted), self._keys(table, source), points)

    def _keys(self, table: pa.Table, source: ParquetSource) -> Ints:
        """Each row's key, inside the tile. One with no position counts as the tile's first."""
        first = self.home.start if self.home else 0
        if self._has_keys and table[KEY_COLUMN].null_count:
            keys = to_numpy(table[KEY_COLUMN].fill_null(first)).astype(np.int64)
        elif self._has_keys or (self.reader.cell_column and not self.reader.position_columns):
            keys = self.reader.keys(table)
        elif self.reader.position_columns:
            keys = keys_of(Points(*self.reader.positions(table)), first)
        else:
            return np.full(len(table), first)
        if self.home is None or not len(keys) or self.home.start <= keys.min() <= keys.max() < self.home.end:
            return keys
        points = None if self._has_keys else Points(*self.reader.positions(table))
        if (inside := keys_in_tile(keys, self.home, points)) is None:
            raise CatalogError(f"{source.location} holds rows outside its tile. Run `hats verify`.")
        return inside


def keys_of(points: Points, fallback: int | Ints) -> Ints:
    """The key of each position, or the fallback where there is none."""
    keys, valid = np.zeros(len(points.ra), np.int64) + fallback, points.valid
    keys[valid] = healpix.radec_to_cells(*points.select(valid))
    return keys


def keys_in_tile(keys: Ints, tile: Pixel, points: Points | None) -> Ints | None:
    """The keys, with those a hair outside the tile moved in; None if any is truly outside.

    HEALPix libraries disagree about points on an edge, so a row's key may be that of the cell across it.
    """
    keys = keys.copy()
    astray = np.flatnonzero((keys < tile.start) | (keys >= tile.end))
    if ((keys[astray] < 0) | (keys[astray] >= KEY_END)).any():
        return None
    centres = healpix.cells_to_vectors(keys[astray], healpix.KEY_ORDER)
    if points is not None:
        placed = points.select(astray).valid
        centres[placed] = healpix.radec_to_vectors(*points.select(astray[placed]))
    for step, direction in product(_NUDGES, product((-1, 0, 1), repeat=3)):
        if not len(astray):
            break
        x, y, z = (centres + step * np.array(direction)).T
        moved = healpix.radec_to_cells(
            np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, np.hypot(x, y)))
        )
        inside = (moved >= tile.start) & (moved < tile.end)
        keys[astray[inside]] = moved[inside]
        astray, centres = astray[~inside], centres[~inside]
    return None if len(astray) else keys


def _batches(groups: Sequence[Group], nbytes: int) -> Iterator[list[Group]]:
    """The groups in sky order, in lists of about this size. Those whose keys interleave stay together."""
    place = {id(group): number for number, group in enumerate(groups)}
    batch: list[Group] = []
    held = reach = 0
    for group in sorted(groups, key=lambda group: group.start):
        # Rows with equal keys must keep their stored order, so a shared last key needs care too.
        follows = group.start >= reach or (
            group.start == reach - 1 and all(place[id(each)] < place[id(group)] for each in batch)
        )
        if batch and follows and held + group.nbytes > nbytes:
            yield sorted(batch, key=lambda group: place[id(group)])
            batch, held = [], 0
        batch.append(group)
        held, reach = held + group.nbytes, max(reach, group.end)
    if batch:
        yield sorted(batch, key=lambda group: place[id(group)])


def _by_source(groups: Sequence[Group]) -> Iterator[tuple[ParquetSource, list[int]]]:
    for source, run in groupby(groups, key=lambda group: group.source):
        yield source, [group.number for group in run]
