"""Read some rows of a Parquet file, and fetch only the pages that hold them.

pyarrow does not use the page index. So the pages are chosen here and put end to end, with the file's own
schema, as a small Parquet file in memory, which Arrow decodes. Rows are given as *ranges*: sorted, disjoint,
half-open ranges of row numbers in the file, with shape (n, 2).
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby, islice, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hats_core.arrays import Ints, contiguous, take
from hats_core.parquet.page_index import PageIndex, Pages
from hats_core.parquet.reader import ParquetSource
from hats_core.parquet.records import NewChunk, NewChunkMetadata, NewRowGroup, PageHeader
from hats_core.parquet.statistics import RawBlock, Statistics
from hats_core.sky.pixels import merge_ranges, ranges_touch
from hats_core.sky.ranges import intersect, spread

# A row group is read whole, without its index, unless it has a stretch of unwanted rows that is this long,
# or this share of it.
_GAP_ROWS, _GAP_SHARE = 4096, 1 / 8
_MANY_ROWS = 1 << 16


class _Extract(NamedTuple):
    """Pages of some columns of one row group that hold the same rows."""

    group: int
    rows: Ints
    chosen: list[int] | None  #: the pages' numbers; None for whole chunks
    byte_ranges: dict[int, list[tuple[int, int]]]  #: by column: its dictionary, and then each page
    page_rows: dict[int, list[int]]  #: by column that is not read whole: the rows in each page


class PagedSource(ParquetSource):
    """An open Parquet file that uses its page index. A column chunk with none counts as one page."""

    @cached_property
    def _index(self) -> PageIndex:
        return PageIndex(self._stored, self._groups, self.group_rows)

    def fetch_index(self, groups: Sequence[int], columns: Sequence[str], bounded: Sequence[str]) -> None:
        """Get, in one round, what `read_rows` needs for `columns` and `page_statistics` for `bounded`."""
        if not self._is_local:
            with self._damage_explained():
                self._index.fetch(
                    groups, self._column_numbers([*columns, *bounded]), self._column_numbers(bounded)
                )

    def has_page_index(self, group: int, columns: Sequence[str]) -> bool:
        with self._damage_explained():
            chunks = self._groups.chunks(group, self._column_numbers(columns))
        return all(chunk.offset_index_start for chunk in chunks)

    def page_statistics(self, column: str, groups: Sequence[int]) -> tuple[Ints, Statistics]:
        """The pages of a column in row groups that have rows: the range of each, and what it states."""
        if (kind := self.value_type(column)) is None:
            return self.group_rows[groups], Statistics.unknown(len(groups))
        (number,) = self._find_numbers(column)
        with self._damage_explained():
            self._index.fetch(groups, [number], [number])
            rules, blocks = self._bound_rules(number, kind), list[RawBlock]()
            pages = [each.rows for each in self._index.pages([(group, number) for group in groups])]
            for group, own in zip(groups, pages, strict=True):
                blocks += self._index.blocks(group, number, (own[:, 1] - own[:, 0]).tolist(), rules)
            rows = np.concatenate(pages)
            found = rules.decode(blocks, rows[:, 1] - rows[:, 0])
            if pa.types.is_integer(kind) and pc.any(pc.greater(found.least, found.greatest)).as_py():
                raise OSError("its page index has a least value above the greatest")
        return rows, found

    def block_statistics(self, column: str, paged: Sequence[int] | None) -> tuple[Ints, Statistics]:
        """As `page_statistics` for the row groups `paged`; for None, the same for each row group."""
        if paged is None:
            return self.group_rows, self.statistics(column)
        return self.page_statistics(column, paged)

    def stored_bytes(self, columns: Sequence[str], rows: Ints) -> int:
        """How many bytes of pages `read_rows` fetches."""
        with self._damage_explained():
            extracts = self._choose_pages(self._column_numbers(columns), self._by_group(rows))
        return sum(end - start for start, end in _byte_ranges(extracts))

    def read_rows(self, columns: Sequence[str], rows: Ints, as_dictionaries: Sequence[str] = ()) -> pa.Table:
        """These columns of exactly these rows. From a store, the pages take one round of requests.

        Text that is named in `as_dictionaries` may come as the dictionary that it is stored as.
        """
        numbers, wanted = self._column_numbers(columns), self._by_group(rows)
        if not numbers:
            return pa.Table.from_arrays([pa.nulls(count_rows(rows))], [""]).select([])
        if self._is_read_whole(wanted, count_rows(rows)):
            return self._read_whole(columns, list(wanted), rows, as_dictionaries)
        with self._damage_explained():
            extracts = self._choose_pages(numbers, wanted)
            self._check_fits(columns, [each.group for each in extracts if not each.page_rows])
            tables = zip(extracts, self._decode(extracts), strict=True)
            return pa.concat_tables(
                self._side_by_side([_pick_rows(table, each.rows, wanted[group]) for each, table in own])
                for group, own in groupby(tables, key=lambda pair: pair[0].group)
            )

    def _read_whole(
        self, columns: Sequence[str], groups: list[int], rows: Ints, as_dictionaries: Sequence[str]
    ) -> pa.Table:
        """If few of many rows are wanted, text that repeats is spelt out only for those."""
        held = self.group_rows[groups]
        is_sparse = count_rows(held) > max(_MANY_ROWS, count_rows(rows) / _GAP_SHARE)
        coded = [name for name in columns if is_sparse and self._is_repeated_text(name, groups[0])]
        coded += [name for name in as_dictionaries if name in columns and name not in coded]
        table = _pick_rows(self.read(columns, groups, as_dictionaries=coded), held, rows)
        for name in set(coded) - set(as_dictionaries):
            number = table.schema.get_field_index(name)
            table = table.set_column(number, self.schema.field(name), table[name].cast(pa.string()))
        return table

    def _is_repeated_text(self, name: str, group: int) -> bool:
        """Only with a dictionary does text take less than the four bytes of its length."""
        if not self._is_text(name):
            return False
        (chunk,) = self._chunks(group, self._find_numbers(name))
        return chunk.plain_bytes < 2 * chunk.values

    def _by_group(self, rows: Ints) -> dict[int, Ints]:
        starts, ends = self.group_rows.T
        touched = np.flatnonzero(ranges_touch(starts, ends, rows) & (starts < ends))
        pieces = intersect(self.group_rows[touched], rows)
        cuts = [*np.searchsorted(pieces[:, 0], starts[touched]).tolist(), len(pieces)]
        return {group: pieces[a:b] for group, (a, b) in zip(touched.tolist(), pairwise(cuts), strict=True)}

    def _is_read_whole(self, wanted: dict[int, Ints], count: int) -> bool:
        """Putting pages together costs a copy of them all, so on a disk it must spare more than a few."""
        rows = count_rows(self.group_rows[list(wanted)])
        if rows == count:
            return True
        if not self._is_local or rows <= _MANY_ROWS:
            return all(self._is_dense(group, own) for group, own in wanted.items())
        spared = sum(int((self._find_gaps(*each) - _GAP_ROWS).clip(0).sum()) for each in wanted.items())
        return spared < rows * _GAP_SHARE

    def _find_gaps(self, group: int, rows: Ints) -> Ints:
        start, end = self.group_rows[group].tolist()
        return np.concatenate([rows[:, 0], [end]]) - np.concatenate([[start], rows[:, 1]])

    def _is_dense(self, group: int, rows: Ints) -> bool:
        start, end = self.group_rows[group].tolist()
        return bool(self._find_gaps(group, rows).max() < min(_GAP_ROWS, (end - start) * _GAP_SHARE))

    def _choose_pages(self, numbers: list[int], wanted: dict[int, Ints]) -> list[_Extract]:
        sparse = [group for group, rows in wanted.items() if not self._is_dense(group, rows)]
        paged = list(filter(self._is_joinable, numbers))
        self._index.fetch(sparse, paged, [])
        extracts: list[_Extract] = []
        for group, rows in wanted.items():
            alike: dict[tuple[int, ...], _Extract] = {}  # by where the pages begin
            places = [(group, number) for number in paged] if group in sparse else []
            indexes = dict(zip(paged, self._index.pages(places), strict=False))
            for number, chunk in zip(numbers, self._chunks(group, numbers), strict=True):
                pages = indexes.get(number)
                row_edges = pages.row_edges if pages and len(pages.row_edges) > 2 else ()
                if row_edges not in alike:
                    alike[row_edges] = self._start_extract(group, pages if row_edges else None, rows)
                extract, (start, end) = alike[row_edges], self._byte_range(chunk)
                if pages is None or extract.chosen is None:
                    extract.byte_ranges[number] = [(start, end)]
                    continue
                edges = pages.byte_edges
                extract.byte_ranges[number] = [(start, edges[0])] + [
                    (edges[n], edges[n + 1]) for n in extract.chosen
                ]
                extract.page_rows[number] = [row_edges[n + 1] - row_edges[n] for n in extract.chosen]
            extracts += alike.values()
        return extracts

    def _start_extract(self, group: int, pages: Pages | None, rows: Ints) -> _Extract:
        if pages is None:
            return _Extract(group, self.group_rows[group : group + 1], None, {}, {})
        held = pages.rows
        (chosen,) = ranges_touch(held[:, 0], held[:, 1], rows).nonzero()
        return _Extract(group, held[chosen], chosen.tolist(), {}, {})

    def _is_joinable(self, number: int) -> bool:
        """Whether the fields of this one's column can be read apart, unlike those of a map."""
        return len(path := self._path(number)) == 1 or _is_joinable(self.schema.field(path[0]).type)

    def _decode(self, extracts: list[_Extract]) -> Iterator[pa.Table]:
        """Each extract becomes a row group, whose other columns are empty."""
        fetched = iter(self._stored.read_ranges(_byte_ranges(extracts)))
        blocks, position, groups = [b"PAR1"], 4, []
        for extract in extracts:
            chunks = [_EMPTY_CHUNK] * self._column_count
            numbers = list(extract.byte_ranges)
            for number, chunk in zip(numbers, self._chunks(extract.group, numbers), strict=True):
                own, values = list(islice(fetched, len(extract.byte_ranges[number]))), chunk.values
                if number in extract.page_rows:
                    values = self._count_values(number, own[1:], extract.page_rows[number], values)
                nbytes = sum(map(len, own))
                chunks[number] = _new_chunk(chunk.physical, chunk.codec, values, position, nbytes)
                blocks += own
                position += nbytes
            groups.append(NewRowGroup(chunks=chunks, plain_bytes=0, rows=count_rows(extract.rows)))
        data = b"".join([*blocks, self._groups.footer.with_row_groups(groups)])
        del blocks, fetched
        reader = self._open(pa.BufferReader(data))
        for number, (extract, group) in enumerate(zip(extracts, groups, strict=True)):
            table = reader.read_row_group(number, list(extract.byte_ranges), use_threads=False)
            if len(table) != group.rows:
                raise OSError("its pages do not hold the rows that its page index says")
            yield table

    def _count_values(self, number: int, pages: list[bytes], page_rows: list[int], most: int) -> int:
        """The index has no checksum, so it is held against the pages' own headers."""
        counts = [PageHeader.decode(page).values for page in pages]
        is_flat = not self._metadata.schema.column(number).max_repetition_level
        if sum(counts) > most or (is_flat and counts != page_rows) or any(map(int.__lt__, counts, page_rows)):
            raise OSError("its pages do not hold the rows that its page index says")
        return sum(counts)

    def _side_by_side(self, tables: list[pa.Table]) -> pa.Table:
        """The columns of several tables in the file's order, with the fields of a nested one joined."""
        if len(tables) == 1:
            return tables[0].replace_schema_metadata()
        parts: dict[str, list[pa.ChunkedArray]] = {}
        for table in tables:
            for name, column in zip(table.column_names, table.columns, strict=True):
                parts.setdefault(name, []).append(column)
        fields = [self.schema.field(number) for number in sorted(map(self.schema.get_field_index, parts))]
        columns = [
            own[0] if len(own := parts[f.name]) == 1 else _join_fields(list(map(contiguous, own)), f.type)
            for f in fields
        ]
        schema = pa.schema(field.with_type(c.type) for field, c in zip(fields, columns, strict=True))
        return pa.Table.from_arrays(columns, schema=schema)


def count_rows(rows: Ints) -> int:
    return int(rows[0, 1] - rows[0, 0] if len(rows) == 1 else (rows[:, 1] - rows[:, 0]).sum())


def narrow_rows(rows: Ints, kept: np.ndarray) -> Ints:
    """The ranges of those of some rows for which a mask is true."""
    places, ends = np.flatnonzero(kept), np.cumsum(rows[:, 1] - rows[:, 0])
    numbers = places + (rows[:, 1] - ends)[np.searchsorted(ends, places, side="right")]
    breaks = np.flatnonzero(np.diff(numbers) > 1)
    if not len(numbers):
        return rows[:0]
    return np.stack([numbers[np.append(0, breaks + 1)], numbers[np.append(breaks, -1)] + 1], axis=1)


def _byte_ranges(extracts: list[_Extract]) -> list[tuple[int, int]]:
    return [each for extract in extracts for ranges in extract.byte_ranges.values() for each in ranges]


def _new_chunk(physical: int, codec: int, values: int, start: int, nbytes: int) -> NewChunk:
    chunk = NewChunkMetadata(
        physical=physical,
        codec=codec,
        values=values,
        data_start=start,
        stored_bytes=nbytes,
        plain_bytes=nbytes,
        encodings=[],
        path=[],
    )
    return NewChunk(file_offset=0, metadata=chunk)


_EMPTY_CHUNK = _new_chunk(0, 0, 0, 0, 0)


def _pick_rows(table: pa.Table, held: Ints, wanted: Ints) -> pa.Table:
    """Of a table that has the rows `held`, the rows `wanted`."""
    if count_rows(wanted) == len(table):
        return table
    held = merge_ranges(held)
    lengths = held[:, 1] - held[:, 0]
    shifts = held[:, 0] - (np.cumsum(lengths) - lengths)
    firsts = wanted[:, 0] - shifts[np.searchsorted(held[:, 0], wanted[:, 0], side="right") - 1]
    counts = wanted[:, 1] - wanted[:, 0]
    return (
        table.slice(int(firsts[0]), int(counts[0]))
        if len(wanted) == 1
        else take(table, spread(firsts, counts))
    )


def _is_joinable(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return all(_is_joinable(field.type) for field in kind)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return _is_joinable(kind.value_type)
    if pa.types.is_fixed_size_list(kind):
        return not kind.value_type.num_fields and _is_joinable(kind.value_type)
    return not isinstance(kind, pa.BaseExtensionType) and not kind.num_fields


def _join_fields(parts: list[pa.Array], kind: pa.DataType) -> pa.Array:
    """One array from several that have the same rows, and each some of the fields of `kind`."""
    if len(parts) == 1:
        return parts[0]
    mask = parts[0].is_null() if parts[0].null_count else None
    if pa.types.is_struct(kind):
        owners = [
            (field, [part for part in parts if part.type.get_field_index(field.name) >= 0]) for field in kind
        ]
        joined = {
            field: _join_fields([part.field(field.name) for part in own], field.type)
            for field, own in owners
            if own
        }
        fields = [field.with_type(child.type) for field, child in joined.items()]
        return pa.StructArray.from_arrays(list(joined.values()), fields=fields, mask=mask)
    parts = [pa.concat_arrays([part]) for part in parts]  # Arrow takes no mask with the offsets of a slice
    if not all(part.offsets.equals(parts[0].offsets) for part in parts):
        raise OSError("the fields of a list differ in length")
    values = _join_fields([part.values for part in parts], kind.value_type)
    own = (pa.list_ if pa.types.is_list(kind) else pa.large_list)(kind.value_field.with_type(values.type))
    return type(parts[0]).from_arrays(parts[0].offsets, values, own, mask=mask)
