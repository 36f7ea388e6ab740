"""Read the wanted rows of one stored tile in sky order and in bounded memory, however they are stored."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby, product

import numpy as np
import pyarrow as pa

from hats_core.arrays import Ints, is_ascending, take, to_numpy
from hats_core.convert.columns import select
from hats_core.errors import CatalogError
from hats_core.execution.read_ahead import claim_memory
from hats_core.expression import Node, passing_rows
from hats_core.parquet.pages import PagedSource, narrow_rows
from hats_core.parquet.writer import PAGE_ROWS
from hats_core.query.plan.base import Request
from hats_core.query.plan.leaf_parts import (
    Part,
    PartChooser,
    batch_as_stored,
    batch_in_sky_order,
    total_bytes,
)
from hats_core.query.plan.rows import Rows, concatenate
from hats_core.query.plan.workspace import Workspace
from hats_core.sky import healpix
from hats_core.sky.healpix import KEY_COLUMN, KEY_END
from hats_core.sky.pixels import Pixel, merge_ranges
from hats_core.sky.points import Points
from hats_core.sky.ranges import KEY_SLACK, intersect, keys_within, ranges_hold
from hats_core.storage import each_file
from hats_core.table.leaves import LeafReader

_SAMPLE_STEP = 64
# Some columns are read first, to learn which rows of the others are needed, if they are at most this share
# of the bytes, and if the others have enough bytes to be worth a round of requests.
_SIFT_SHARE, _SIFT_BYTES = 0.5, 256 << 10
_LOCAL_SIFT_BYTES = 1 << 20  # a disk gives less than this faster in one reading than in two
_SCATTERED_ROWS = 32  # passing rows that come this often leave out no page, and are not picked out early
_LEAST_SLICE_ROWS = 256
_NUDGES = (1e-12, 5e-9, KEY_SLACK / 2)  # radians: past rounding in 64 bits, past a key's cell, past 32 bits


@dataclass(frozen=True)
class TileReader:
    reader: LeafReader
    home: Pixel | None  #: the tile that the rows lie in; None for those of a margin
    request: Request
    conditions: tuple[Node, ...]  #: rows that fail one of these may be left out

    @cached_property
    def _has_keys(self) -> bool:
        return self.reader.cell_column == (KEY_COLUMN, healpix.KEY_ORDER)

    @cached_property
    def _wants_whole_tile(self) -> bool:
        ranges, home = self.request.ranges, self.home
        return home is not None and bool(ranges_hold(home.start, home.end, ranges))

    @property
    def _skips_keys(self) -> bool:
        return not self.request.keys and bool(self.request.columns) and self._wants_whole_tile

    @cached_property
    def _key_columns(self) -> list[str]:
        if self._skips_keys:
            return []
        return [KEY_COLUMN] if self._has_keys else self.reader.place_columns

    @cached_property
    def columns(self) -> list[str]:
        """All that is read: what was asked for, and what places the rows."""
        places = self.reader.place_columns if self.request.positions else self._key_columns
        return list(dict.fromkeys([*self.request.columns, *places]))

    @cached_property
    def chooser(self) -> PartChooser:
        return PartChooser(self.reader, self.home, self.request.ranges, self.conditions, self.columns)

    def choose_parts(self, sources: Sequence[PagedSource], block_bytes: int) -> list[Part]:
        """What may hold wanted rows, in stored order."""
        choose = partial(self.chooser.choose_pages, block_bytes=block_bytes)
        return [part for parts in each_file(sources[0].location, choose, sources) for part in parts]

    def read(self, sources: Sequence[PagedSource], workspace: Workspace) -> Iterator[Rows]:
        if len(sources) == 1 and (rows := self._read_at_once(sources[0], workspace)) is not None:
            yield rows
            return
        parts = self.choose_parts(sources, workspace.chunk_bytes)
        first_columns, share = self._choose_first_columns(parts)
        for stretch in batch_in_sky_order(parts, workspace.chunk_bytes / share):
            if first_columns:
                stretch = self._sift(stretch, first_columns, share, workspace)
            for batch in batch_in_sky_order(stretch, workspace.chunk_bytes):
                yield from self._read_batch(batch, workspace)

    def _read_at_once(self, source: PagedSource, workspace: Workspace) -> Rows | None:
        """The rows, if there is nothing to choose: all are wanted, or they are one page, as in most margins.

        On a disk, neighbouring tasks read a tile's edges again sooner than they could share them.
        """
        is_local, most = source.location.is_local, _most_at_once(workspace)
        if self.conditions or not self.columns or (self.request.shared and not is_local):
            return None
        if not self._wants_whole_tile:
            if not is_local or source.rows > PAGE_ROWS or len(source.groups) > 1:
                return None
            most = min(most, _LOCAL_SIFT_BYTES)
        nbytes = sum(source.group_bytes(self.reader.paths(source, self.columns), source.groups))
        if not 0 < nbytes <= most:
            return None
        claim_memory(nbytes)
        rows = self._rows(self.reader.read_groups(source, None, self.columns), source)
        if self._skips_keys:
            return rows
        return rows.sorted() if self._wants_whole_tile else rows.sorted().within(self.request.ranges)

    def _choose_first_columns(self, parts: Sequence[Part]) -> tuple[list[str], float]:
        """The columns that are worth reading before the others, if any, and their share of the bytes.

        Those are the columns of the conditions. A page of keys spans many pages of light curves, so the
        keys are among them if the rows are long and only some keys are wanted.
        """
        names = [path for each in self.conditions for path in each.paths]
        if self._has_keys and self._has_long_rows and not self._skips_keys:
            spans = np.array([(part.start, part.end) for part in parts], np.int64).reshape(-1, 2)
            names += [] if ranges_hold(spans[:, 0], spans[:, 1], self.request.ranges).all() else [KEY_COLUMN]
        if not names or (nbytes := total_bytes(parts)) < _SIFT_BYTES:
            return [], 1
        if parts[0].source.location.is_local and (nbytes < _LOCAL_SIFT_BYTES or self._are_few_pages(parts)):
            return [], 1
        names, largest = list(dict.fromkeys(names)), max(parts, key=lambda part: part.nbytes)
        own, whole = (
            sum(largest.source.group_bytes(self.reader.paths(largest.source, each), [largest.group]))
            for each in (names, self.columns)
        )
        share = max(own, 1) / max(whole, 1)
        return (names, share) if share <= _SIFT_SHARE and nbytes * (1 - share) >= _SIFT_BYTES else ([], 1)

    def _are_few_pages(self, parts: Sequence[Part]) -> bool:
        """Whether the conditions have left so few pages that most of those will hold a row that passes."""
        is_few = 4 * total_bytes(parts) < sum(part.block_bytes for part in parts)
        return is_few and self._wants_whole_tile and not self._has_long_rows

    @cached_property
    def _has_long_rows(self) -> bool:
        schema = self.reader.schema
        return any(name not in schema.names or schema.field(name).type.num_fields for name in self.columns)

    def _sift(
        self, parts: Sequence[Part], names: list[str], share: float, workspace: Workspace
    ) -> list[Part]:
        """The parts, narrowed to the rows that these columns do not rule out."""
        reusable = [name for name in names if name in self.columns and name in self.reader.schema.names]
        if total_bytes(parts) * share > workspace.hold_bytes:
            reusable = []
        kept: list[Part] = []
        for batch in batch_as_stored(parts, workspace.chunk_bytes / share):
            if total_bytes(batch) * share > workspace.hold_bytes:
                kept += batch
                continue
            claim_memory(total_bytes(batch) * share)
            for own, table in self._read_tables(batch, names):
                mask = passing_rows(self.conditions, table)
                if KEY_COLUMN in names:
                    mask &= keys_within(self._keys(table, own[0].source), self.request.ranges)
                table, first = table.select(reusable), 0
                for part in own:
                    if (passing := mask[first : first + part.length]).any():
                        known = table.slice(first, len(passing)) if reusable else None
                        kept.append(self._narrow(part._replace(known=known), passing, workspace))
                    first += len(passing)
        return kept

    def _narrow(self, part: Part, passing: np.ndarray, workspace: Workspace) -> Part:
        if np.count_nonzero(passing[1:] > passing[:-1]) > max(len(passing) // _SCATTERED_ROWS, 16):
            return part
        source, rows, nbytes = part.source, narrow_rows(part.rows, passing), part.nbytes
        if nbytes > workspace.chunk_bytes or not source.location.is_local:
            paths = self.reader.paths(source, self.columns)
            nbytes = (
                nbytes * source.stored_bytes(paths, rows) // max(source.stored_bytes(paths, part.rows), 1)
            )
        known = None if part.known is None else take(part.known, np.flatnonzero(passing))
        return part._replace(rows=rows, nbytes=nbytes, known=known)

    def _read_batch(self, parts: list[Part], workspace: Workspace) -> Iterator[Rows]:
        ranges, nbytes = self.request.ranges, total_bytes(parts)
        if self.request.shared and nbytes <= workspace.hold_bytes:
            yield concatenate([rows.within(ranges) for rows in self._share(parts, workspace)]).sorted()
        elif nbytes <= _most_at_once(workspace) or (
            len(parts) > 1 and nbytes <= workspace.hold_bytes // 2  # their keys interleave
        ):
            claim_memory(nbytes)
            yield self._load(parts).within(ranges)
        else:
            yield from self._in_pieces(parts, workspace)

    def _share(self, parts: list[Part], workspace: Workspace) -> Iterator[Rows]:
        """The rows of each part, kept for other tasks. If most of the blocks is wanted, all of them is."""
        blocks = [part.whole() for part in parts]
        is_dense = 2 * sum(part.length for part in parts) >= sum(block.length for block in blocks)
        if is_dense and total_bytes(blocks) <= workspace.hold_bytes:
            parts = [part if part.length == b.length else b for part, b in zip(parts, blocks, strict=True)]

        def load(part: Part) -> Rows:
            name = (part.source.location, part.rows.tobytes(), self.request.columns, self.request.positions)
            return workspace.kept(name, lambda: self._load([part]), is_paid_for=True)

        claim_memory(total_bytes(parts))
        return each_file(parts[0].source.location, load, parts)

    def _load(self, parts: Sequence[Part]) -> Rows:
        tables = self._read_tables(parts, self.columns)
        return concatenate([self._rows(table, own[0].source) for own, table in tables]).sorted()

    def _read_tables(
        self, parts: Sequence[Part], columns: Sequence[str]
    ) -> Iterator[tuple[list[Part], pa.Table]]:
        """For each file, its parts and their rows. All the files are asked at once."""

        def read(own: list[Part]) -> tuple[list[Part], pa.Table]:
            source, rows = own[0].source, merge_ranges(np.concatenate([part.rows for part in own]))
            if any(part.known is None for part in own):
                return own, self.reader.read_rows(source, rows, columns)
            known = pa.concat_tables(part.known for part in own)
            table = self.reader.read_rows(source, rows, [n for n in columns if n not in known.column_names])
            schema = pa.schema([*table.schema, *known.schema])
            return own, select(pa.Table.from_arrays([*table.columns, *known.columns], schema=schema), columns)

        runs = [list(own) for _, own in groupby(parts, key=lambda part: part.source)]
        return each_file(parts[0].source.location, read, runs)

    def _in_pieces(self, parts: Sequence[Part], workspace: Workspace) -> Iterator[Rows]:
        """Too much to hold at once: stream it if it proves to be sorted, else read it range by range."""
        ranges, nbytes = self.request.ranges, total_bytes(parts)
        claim_memory(nbytes)
        parts = [part._replace(known=None) for part in parts]
        if self._skips_keys:
            yield from (self._rows(*each) for each in self._chunks(parts, self.columns, workspace))
            return
        ascending, last, samples = True, 0, []
        for table, source in self._chunks(parts, self._key_columns, workspace):
            keys = self._keys(table, source)
            ascending, last = ascending and last <= keys[0] and is_ascending(keys), keys[-1]
            samples.append(keys[::_SAMPLE_STEP].copy())
        if ascending:
            for table, source in self._chunks(parts, self.columns, workspace):
                rows = self._rows(table, source)
                yield rows.within(ranges)
                if rows.keys[-1] >= ranges[-1, 1]:
                    return
            return
        sample = np.sort(np.concatenate(samples))
        step = max(len(sample) * workspace.hold_bytes // (2 * nbytes), 1)
        cuts = np.unique([0, *sample[keys_within(sample, ranges)][step::step], KEY_END])
        for cut in np.stack([cuts[:-1], cuts[1:]], axis=1):
            own = intersect(cut[None], ranges)
            near = [part for part in parts if part.start < cut[1] and cut[0] < part.end]
            chunks = (self._rows(*each) for each in self._chunks(near, self.columns, workspace))
            if found := [rows.select(keys_within(rows.keys, own)) for rows in chunks]:
                yield concatenate(found).sorted()

    def _chunks(
        self, parts: Sequence[Part], columns: Sequence[str], workspace: Workspace
    ) -> Iterator[tuple[pa.Table, PagedSource]]:
        """The rows as stored, about a chunk at a time."""
        for batch in batch_as_stored(parts, workspace.chunk_bytes):
            if batch[0].nbytes <= workspace.chunk_bytes:
                yield from ((table, own[0].source) for own, table in self._read_tables(batch, columns))
            else:
                tables = self._slice(batch[0], columns, workspace.chunk_bytes)
                yield from ((table, batch[0].source) for table in tables if len(table))

    def _slice(self, part: Part, columns: Sequence[str], chunk_bytes: int) -> Iterator[pa.Table]:
        source, (first, last) = part.source, part.source.group_rows[part.group].tolist()
        paths = self.reader.paths(source, columns)
        if source.has_page_index(part.group, paths) and not (
            part.is_whole_group and source.location.is_local
        ):
            step = (last - first) * chunk_bytes // max(*source.group_bytes(paths, [part.group]), 1)
            edges = range(part.rows[0, 0], part.rows[-1, 1], step := max(step, _LEAST_SLICE_ROWS))
            slices = (intersect(np.array([[edge, edge + step]]), part.rows) for edge in edges)
            yield from (self.reader.read_rows(source, rows, columns) for rows in slices if len(rows))
        else:
            for table in self.reader.group_chunks(source, [part.group], chunk_bytes, columns):
                wanted = keys_within(np.arange(first, first := first + len(table)), part.rows)
                yield table if wanted.all() else take(table, np.flatnonzero(wanted))

    def _rows(self, table: pa.Table, source: PagedSource) -> Rows:
        points = Points(*self.reader.positions(table)) if self.request.positions else None
        wanted = set(self.request.columns)
        unwanted = [name for name in self.columns if name not in wanted]
        return Rows(table.drop_columns(unwanted), self._keys(table, source), points)

    def _keys(self, table: pa.Table, source: PagedSource) -> Ints:
        """Each row's key, inside the tile. One with no position counts as the tile's first."""
        first = self.home.start if self.home else 0
        if self._skips_keys:
            return np.broadcast_to(first, len(table))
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


def _most_at_once(workspace: Workspace) -> int:
    """Rows that take a little more than a chunk are not worth cutting."""
    return min(2 * workspace.chunk_bytes, workspace.hold_bytes)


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
