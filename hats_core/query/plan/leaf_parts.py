"""Choose the row groups and pages of a leaf that may hold wanted rows, from its footer and page index."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hats_core.arrays import Ints, Mask, run_starts
from hats_core.expression import Node
from hats_core.parquet.pages import PagedSource, count_rows
from hats_core.parquet.statistics import Statistics
from hats_core.parquet.writer import PAGE_ROWS
from hats_core.sky.healpix import KEY_COLUMN, KEY_ORDER
from hats_core.sky.pixels import Pixel, merge_ranges, ranges_touch
from hats_core.sky.ranges import around_ranges, intersect, ranges_hold
from hats_core.table.leaf_keys import bound_keys
from hats_core.table.leaves import LeafReader
from hats_core.table.pruning import rows_that_may_pass

_SMALL_BYTES = 8 << 20
_MOST_KEPT = 0.75


class Part(NamedTuple):
    """Some rows of a *block*, which is a row group or, of a large one, a stretch of pages."""

    source: PagedSource
    group: int
    block: Ints  #: the first row and the end, with shape (1, 2)
    block_bytes: int  #: about the memory that the wanted columns of the whole block take
    start: int  #: with `end`, the range that the block's keys lie in
    end: int
    rows: Ints
    nbytes: int  #: about the memory that reading `rows` takes
    known: pa.Table | None = None  #: the columns of `rows` that have been read already

    @property
    def length(self) -> int:
        return count_rows(self.rows)

    @property
    def is_whole_group(self) -> bool:
        return self.length == count_rows(self.source.group_rows[self.group : self.group + 1])

    def whole(self) -> Part:
        return self._replace(rows=self.block, nbytes=self.block_bytes, known=None)

    def within(self, rows: Ints) -> Part:
        """Its rows among those of some whole pages."""
        own = intersect(self.rows, rows)
        return self._replace(rows=own, nbytes=self.block_bytes * count_rows(own) // count_rows(self.block))


@dataclass(frozen=True)
class PartChooser:
    reader: LeafReader
    home: Pixel | None  #: the tile that the rows lie in; None for those of a margin
    ranges: Ints
    conditions: tuple[Node, ...]
    columns: Sequence[str]

    @cached_property
    def _has_keys(self) -> bool:
        return self.reader.cell_column == (KEY_COLUMN, KEY_ORDER)

    @cached_property
    def _cell_ranges(self) -> Ints:
        """Keys that are computed from positions may lie a hair outside the stored cells."""
        return self.ranges if self._has_keys else around_ranges(self.ranges, 0)

    def _bound_cells(self, source: PagedSource, paged: list[int] | None = None) -> tuple[Ints, Ints, Mask]:
        """Of each row group, or each page of those `paged`: the rows, the keys, and if any is wanted."""
        name, order = self.reader.cell_column or ("", KEY_ORDER)
        rows, known = source.block_statistics(name, paged)
        spans, is_bounded = bound_keys(known, order, self.home)
        wanted = ~is_bounded | ranges_touch(spans[:, 0], spans[:, 1], self._cell_ranges)
        if not self._has_keys:
            spans, _ = bound_keys(Statistics.unknown(len(rows)), order, self.home)
        return rows, spans, wanted

    def choose_groups(self, source: PagedSource) -> list[Part]:
        """Whole row groups, judged by the footer alone."""
        blocks, spans, wanted = self._bound_cells(source)
        wanted &= blocks[:, 0] < blocks[:, 1]
        # On a disk, it is enough to judge the pages of the one row group that the keys leave.
        is_found = source.location.is_local and wanted.sum() == 1 < len(blocks)
        if self.conditions and wanted.any() and not is_found:
            passing = rows_that_may_pass(self.conditions, source)
            wanted &= ranges_touch(blocks[:, 0], blocks[:, 1], passing)
        groups, parts = np.flatnonzero(wanted).tolist(), []
        sizes = source.group_bytes(self.reader.paths(source, self.columns), groups)
        for group, nbytes in zip(groups, sizes, strict=True):
            block, (start, end) = blocks[group : group + 1], spans[group].tolist()
            parts.append(Part(source, group, block, nbytes, start, end, block, nbytes))
        return parts

    def choose_pages(self, source: PagedSource, block_bytes: int) -> list[Part]:
        """Judged by the page index too. A row group far larger than `block_bytes` is cut into blocks."""
        parts = self.choose_groups(source)
        spans = np.array([(part.start, part.end) for part in parts], np.int64).reshape(-1, 2)
        is_inside = ranges_hold(spans[:, 0], spans[:, 1], self.ranges).tolist()
        by_keys = [
            part.group
            for part, inside in zip(parts, is_inside, strict=True)
            if not inside or part.nbytes > 2 * block_bytes
        ]
        # On a disk, judging the pages of small row groups pays only if rows pass so seldom that the footer
        # has ruled out some of those.
        is_judged = self.conditions and not (
            source.location.is_local
            and len(parts) > max(len(source.groups) * _MOST_KEPT, 1)
            and all(part.nbytes < _SMALL_BYTES for part in parts)
        )
        if not (groups := [part.group for part in parts] if is_judged else by_keys):
            return parts
        tested = [path for condition in self.conditions for path in condition.paths]
        cells = (self.reader.cell_column or ())[:1] if by_keys else ()
        source.fetch_index(groups, self.reader.paths(source, self.columns), [*cells, *tested])
        blocks = source.group_rows[groups]
        pages, doubted, rows = blocks, set(groups), merge_ranges(blocks)
        if by_keys:
            pages, spans, wanted = self._bound_cells(source, groups)
            rows = merge_ranges(pages[wanted])
        is_found = source.location.is_local and by_keys and count_rows(rows) <= PAGE_ROWS
        if self.conditions and not is_found:
            rows = intersect(rows, rows_that_may_pass(self.conditions, source, groups))
        chosen = []
        for part in parts:
            if part.group in doubted:
                chosen += [block.within(rows) for block in _cut(part, pages, spans, block_bytes)]
            else:
                chosen.append(part)
        return [part for part in chosen if len(part.rows)]


def _cut(part: Part, pages: Ints, spans: Ints, block_bytes: int) -> Iterator[Part]:
    """A row group's blocks. They depend on no request, so that tasks can share them."""
    if part.nbytes <= 2 * block_bytes:
        yield part
        return
    first, last = np.searchsorted(pages[:, 0], part.block[0]).tolist()
    block_rows = max(part.length * block_bytes // part.nbytes, 1)
    cuts = first + run_starts((pages[first:last, 0] - part.block[0, 0]) // block_rows)
    for a, b in pairwise([*cuts.tolist(), last]):
        block = np.array([[pages[a, 0], pages[b - 1, 1]]])
        nbytes = part.nbytes * count_rows(block) // part.length
        start, end = max(int(spans[a:b, 0].min()), part.start), min(int(spans[a:b, 1].max()), part.end)
        yield Part(part.source, part.group, block, nbytes, start, end, block, nbytes)


def total_bytes(parts: Sequence[Part]) -> int:
    return sum(part.nbytes for part in parts)


def batch_in_sky_order(parts: Sequence[Part], nbytes: float) -> Iterator[list[Part]]:
    """The parts in sky order, in lists of about this size. Those whose keys interleave stay together."""
    batch: list[int] = []
    held = reach = 0
    for number, part in sorted(enumerate(parts), key=lambda pair: pair[1].start):
        # Rows with equal keys must keep their stored order, so a shared last key needs care too.
        follows = part.start >= reach or (part.start == reach - 1 and max(batch) < number)
        if batch and follows and held + part.nbytes > nbytes:
            yield [parts[each] for each in sorted(batch)]
            batch, held = [], 0
        batch.append(number)
        held, reach = held + part.nbytes, max(reach, part.end)
    if batch:
        yield [parts[each] for each in sorted(batch)]


def batch_as_stored(parts: Sequence[Part], nbytes: float) -> Iterator[list[Part]]:
    """The parts as they come, in lists of at most this size. A larger one is alone in its list."""
    batch: list[Part] = []
    held = 0
    for part in parts:
        if batch and held + part.nbytes > nbytes:
            yield batch
            batch, held = [], 0
        batch.append(part)
        held += part.nbytes
    if batch:
        yield batch
