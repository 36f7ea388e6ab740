"""The page index of a Parquet file: where each page lies, its rows, and the bounds of its values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hats_core.arrays import Ints
from hats_core.parquet.footer import RowGroups
from hats_core.parquet.records import ColumnIndex, OffsetIndex
from hats_core.parquet.statistics import BoundRules, RawBlock
from hats_core.storage import OpenFile

_Place = tuple[int, int]  # a row group, and a Parquet column


class Pages(NamedTuple):
    """The data pages of one column chunk."""

    row_edges: tuple[int, ...]  #: the row of the file at which each begins, and at which the last ends
    byte_edges: list[int]  #: the same, in bytes

    @property
    def rows(self) -> Ints:
        """The first row and the end of each, with shape (n, 2)."""
        return np.array([self.row_edges[:-1], self.row_edges[1:]], np.int64).T


class PageIndex:
    """Each chunk's part is fetched once, when it is first needed. Damage raises `OSError`."""

    def __init__(self, file: OpenFile, groups: RowGroups, group_rows: Ints) -> None:
        self._file, self._groups, self._group_rows = file, groups, group_rows.tolist()
        self._offsets: dict[_Place, bytes] = {}
        self._bounds: dict[_Place, bytes] = {}

    def fetch(self, groups: Sequence[int], located: Sequence[int], bounded: Sequence[int]) -> None:
        """In one round, what `pages` needs for some columns and `blocks` for others."""
        wanted: list[tuple[dict[_Place, bytes], _Place, int | None, int | None]] = []
        numbers = [*located, *bounded]
        for group in groups:
            chunks = dict(zip(numbers, self._groups.chunks(group, numbers), strict=True))
            wanted += [
                (self._offsets, (group, n), chunks[n].offset_index_start, chunks[n].offset_index_bytes)
                for n in located
            ]
            wanted += [
                (self._bounds, (group, n), chunks[n].column_index_start, chunks[n].column_index_bytes)
                for n in bounded
            ]
        missing = [
            (kept, place, (start, start + nbytes))
            for kept, place, start, nbytes in wanted
            if start and nbytes and place not in kept
        ]
        ranges = [each for *_, each in missing]
        if not all(0 < start < end <= self._file.size for start, end in ranges):
            raise OSError("its page index lies outside the file")
        blocks = self._file.read_blocks(ranges)
        for kept, place, (start, end) in missing:
            kept[place] = blocks.read(start, end)

    def pages(self, places: Sequence[_Place]) -> list[Pages]:
        """Those of some chunks. A chunk with no index is one page."""
        indexed = [place for place in places if place in self._offsets]
        found = dict(zip(indexed, OffsetIndex.decode_each([self._offsets[p] for p in indexed]), strict=True))
        return [self._list_pages(*place, found.get(place)) for place in places]

    def _list_pages(self, group: int, number: int, index: OffsetIndex | None) -> Pages:
        start, end = self._groups.chunk(group, number).metadata.byte_range
        first, last = self._group_rows[group]
        if index is None:
            return Pages((first, last), [start, end])
        edges = [page.start for page in index.pages or ()] + [end]
        firsts = [page.first_row for page in index.pages or ()] + [last - first]
        if not (index.pages and _rise([start - 1, *edges]) and firsts[0] == 0 and _rise(firsts)):
            raise OSError("its page index is out of order")
        return Pages(tuple([first + row for row in firsts]), edges)

    def blocks(self, group: int, number: int, page_rows: list[int], rules: BoundRules) -> list[RawBlock]:
        """The statistics of each of `pages`. Where a page has none of its own, its chunk's bounds hold."""
        count, data = len(page_rows), self._bounds.get((group, number))
        if data is None or (group, number) not in self._offsets:
            least, greatest, total, empty, _ = rules.read_chunk(self._groups.chunk(group, number).metadata)
            return [(least, greatest, total if count == 1 or total == 0 else -1, empty, -1)] * count
        index = ColumnIndex.decode(data)
        lists = (index.all_null, index.least, index.greatest, index.nulls or [-1] * count, page_rows)
        if any(each is None or len(each) != count for each in lists):
            raise OSError("the two parts of its page index disagree")
        return [
            (None, None, nulls, nulls == rows, -1) if all_null else (least, greatest, nulls, False, -1)
            for all_null, least, greatest, nulls, rows in zip(*lists, strict=True)
        ]


def _rise(numbers: list[int]) -> bool:
    return None not in numbers and all(map(int.__lt__, numbers, numbers[1:]))
