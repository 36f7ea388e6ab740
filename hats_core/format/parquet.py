"""Read a Parquet file: its footer first, then only the row groups and columns that are needed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hats_core.arrays import Ints
from hats_core.errors import CatalogError, HatsError, LimitError
from hats_core.execution import format_size, machine_memory
from hats_core.format import layout
from hats_core.sky.healpix import KEY_COLUMN, KEY_END, KEY_ORDER, key_shift
from hats_core.sky.pixels import ranges_touch
from hats_core.storage import TAIL_BYTES, Location

_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 8}
_MOST_FOOTER_BYTES = 256 << 20
_SURELY_FITS_BYTES = 1 << 30


@contextmanager
def _damage_explained(location: Location, fault: type[HatsError]) -> Iterator[None]:
    try:
        yield
    except (HatsError, MemoryError):
        raise
    except (pa.ArrowException, OSError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise fault(
            f"{location} is damaged, cut short or no Parquet file ({cause}). Fetch it again."
        ) from None


def read_footer(location: Location) -> pq.FileMetaData:
    """The contents of `_metadata` or `_common_metadata`, which are all footer, in one request."""
    is_schema = location.name == layout.COMMON_METADATA.rpartition("/")[2]
    data = location.read_bytes(most=_MOST_FOOTER_BYTES * (1 if is_schema else 8))
    with _damage_explained(location, CatalogError):
        return pq.read_metadata(pa.BufferReader(data))


class ParquetSource:
    """An open Parquet file, for one thread. Page checksums are checked on every read.

    Columns may be named `nest.field`. Damage raises `fault`, naming the file.
    """

    def __init__(
        self, location: Location, *, size: int | None = None, fault: type[HatsError] = CatalogError
    ) -> None:
        self.location, self._fault = location, fault
        self._source = location.open(size=size)
        with _damage_explained(location, fault):
            self._check_footer_size()
            self._file = self._open(pre_buffer=not location.is_local)
        self.metadata: pq.FileMetaData = self._file.metadata

    def _check_footer_size(self) -> None:
        """Remotely this is the very read that Arrow begins with, so it costs no request."""
        size = self._source.size()
        nbytes = min(size, 8 if self.location.is_local else TAIL_BYTES)
        tail = self._source.read_at(nbytes, size - nbytes)
        if tail.endswith(b"PAR1") and (claimed := int.from_bytes(tail[-8:-4], "little")) > _MOST_FOOTER_BYTES:
            raise OSError(f"it claims a footer of {format_size(claimed)}")

    def _check_fits(self, columns: Sequence[str] | None, groups: Sequence[int]) -> None:
        """A few bytes can claim, or encode, more rows than any machine holds."""
        rough = sum(
            max(group.total_byte_size, 8 * group.num_rows * group.num_columns)
            for group in map(self.metadata.row_group, groups)
        )
        if rough > _SURELY_FITS_BYTES:
            nbytes = sum(self.group_bytes(group, columns) for group in groups)
            if nbytes > machine_memory():
                raise LimitError(
                    f"{self.location} would take {format_size(nbytes)} of memory, more than there is. "
                    "Read fewer columns, or a region of it."
                )

    def _open(self, **options: Any) -> pq.ParquetFile:
        return pq.ParquetFile(self._source, page_checksum_verification=True, **options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._source.close()

    @cached_property
    def schema(self) -> pa.Schema:
        with _damage_explained(self.location, self._fault):
            return self._file.schema_arrow

    @property
    def groups(self) -> range:
        return range(self.metadata.num_row_groups)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {".".join(path): number for number, path in enumerate(self._file.reader.column_paths)}

    def read(self, columns: Sequence[str] | None = None, groups: Sequence[int] | None = None) -> pa.Table:
        """These columns of these row groups; by default all."""
        with _damage_explained(self.location, self._fault):
            chosen = list(self.groups if groups is None else groups)
            self._check_fits(columns, chosen)
            return self._file.read_row_groups(chosen, columns, use_threads=False)

    def chunks(
        self, chunk_bytes: int, columns: Sequence[str] | None = None, groups: Sequence[int] | None = None
    ) -> Iterator[pa.Table]:
        """The same rows as `read`, about `chunk_bytes` at a time, however large a row group is."""
        pending: list[int] = []
        pending_bytes = 0
        for group in self.groups if groups is None else groups:
            nbytes = self.group_bytes(group, columns)
            if pending and pending_bytes + nbytes > chunk_bytes:
                yield self.read(columns, pending)
                pending, pending_bytes = [], 0
            if nbytes > 1.25 * chunk_bytes:
                yield from self._pieces(group, columns, -(-nbytes // chunk_bytes), chunk_bytes)
            else:
                pending.append(group)
                pending_bytes += nbytes
        if pending:
            yield self.read(columns, pending)

    def _pieces(
        self, group: int, columns: Sequence[str] | None, count: int, nbytes: int
    ) -> Iterator[pa.Table]:
        rows = -(-self.metadata.row_group(group).num_rows // count)
        buffer_size = max(
            nbytes // self.metadata.num_columns // (4 if self.location.is_local else 1), 1 << 14
        )
        with _damage_explained(self.location, self._fault):
            file = self._open(metadata=self.metadata, pre_buffer=False, buffer_size=buffer_size)
            for batch in file.iter_batches(rows, [group], columns, use_threads=False):
                yield pa.Table.from_batches([batch])

    def group_bytes(self, group: int, columns: Sequence[str] | None = None) -> int:
        """About how much memory these columns of a row group take once read."""
        prefixes = None if columns is None else tuple(f"{name}." for name in columns)
        metadata = self.metadata.row_group(group)
        return sum(
            chunk_memory(metadata.column(number))
            for path, number in self._numbers.items()
            if prefixes is None or f"{path}.".startswith(prefixes)
        )

    def statistics(self, column: str) -> list[pq.Statistics | None]:
        """Each row group's statistics of a flat column; None where they give no least and greatest value."""
        if column not in self._numbers:
            return [None] * len(self.groups)
        found = (
            self.metadata.row_group(group).column(self._numbers[column]).statistics for group in self.groups
        )
        return [each if each is not None and each.has_min_max else None for each in found]

    def groups_touching(self, ranges: Ints, column: str = KEY_COLUMN, order: int = KEY_ORDER) -> list[int]:
        """The row groups that may hold keys in sorted, disjoint `ranges`, judged by a column of cells."""
        shift = key_shift(order)
        spans = [
            (s.min << shift, (s.max + 1) << shift) if s else (0, KEY_END) for s in self.statistics(column)
        ]
        starts, ends = np.array(spans, np.int64).reshape(-1, 2).T
        return np.flatnonzero(ranges_touch(starts, ends, ranges)).tolist()


def chunk_memory(chunk: pq.ColumnChunkMetaData) -> int:
    """About how much memory a column chunk takes once read. Its encoded size can be far less."""
    if width := _WIDTHS.get(chunk.physical_type):
        return chunk.num_values * width
    statistics = chunk.statistics
    typical = (
        (len(statistics.min_raw) + len(statistics.max_raw)) // 2
        if statistics and statistics.has_min_max
        else 16
    )
    return max(chunk.total_uncompressed_size, chunk.num_values * (4 + typical))
