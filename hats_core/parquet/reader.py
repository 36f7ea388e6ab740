"""Read a Parquet file: its footer first, then only the row groups and columns that are needed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hats_core.arrays import Ints
from hats_core.errors import CatalogError, HatsError, LimitError
from hats_core.execution import format_size, machine_memory
from hats_core.parquet.footer import Footer, RowGroups
from hats_core.parquet.records import WIDTHS, ChunkMetadata, Physical
from hats_core.parquet.statistics import BoundRules, Statistics
from hats_core.parquet.writer import is_own_footer
from hats_core.storage import TAIL_BYTES, Location, OpenFile

_MOST_FOOTER_BYTES = 256 << 20
_SURELY_FITS_BYTES = 1 << 30
READER_OPTIONS = {"page_checksum_verification": True, "pre_buffer": False, "arrow_extensions_enabled": True}


@contextmanager
def damage_explained(location: Location, fault: type[HatsError]) -> Iterator[None]:
    try:
        yield
    except (HatsError, MemoryError):
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        if "crypt" in cause.lower():
            raise fault(
                f"{location} is encrypted Parquet, which cannot be read without its keys. "
                "Have its owner write it without encryption."
            ) from None
        raise fault(
            f"{location} is damaged, cut short or no Parquet file ({cause}). Fetch it again."
        ) from None


def _footer_length(tail: bytes) -> int:
    """With the eight bytes that end a file."""
    if tail.endswith(b"PARE"):
        raise OSError("its footer is encrypted")
    if len(tail) < 8 or not tail.endswith(b"PAR1"):
        raise OSError("it does not end as one")
    return int.from_bytes(tail[-8:-4], "little") + 8


def read_footer(location: Location) -> pq.FileMetaData:
    """The contents of `_metadata` or `_common_metadata`, which are all footer, in one request."""
    is_schema = location.name == "_common_metadata"
    return decode_footer(location.read_bytes(most=_MOST_FOOTER_BYTES * (1 if is_schema else 8)), location)


def decode_footer(tail: bytes, location: Location) -> pq.FileMetaData:
    """The footer in the last bytes of a file. It is safe to look at all its chunks and their statistics."""
    with damage_explained(location, CatalogError):
        length, footer = _footer_length(tail), pq.read_metadata(pa.BufferReader(tail))
        if footer.num_row_groups:
            RowGroups(Footer(tail[-length:-8]), footer).screen()
        return footer


def read_footer_bytes(file: OpenFile, tail_bytes: int) -> bytes:
    """The footer with the eight bytes after it. The first read is of `tail_bytes`."""
    tail = file.read_tail(tail_bytes)
    length = _footer_length(tail)
    if length > min(_MOST_FOOTER_BYTES, file.size):
        raise OSError(f"it claims a footer of {format_size(length)}")
    return tail[-length:] if length <= len(tail) else file.read_tail(length)


class ParquetSource:
    """An open Parquet file. Page checksums are checked on every read. Threads may share a remote one.

    Columns may be named `nest.field`. Damage raises `fault`, naming the file. The first request is for
    `tail_bytes` of the file's end. Arrow decodes the footer at once. We decode only the parts that are asked
    about, since that holds the interpreter's lock.
    """

    def __init__(
        self,
        location: Location,
        *,
        size: int | None = None,
        fault: type[HatsError] = CatalogError,
        tail_bytes: int = TAIL_BYTES,
    ) -> None:
        self.location, self._fault, self._is_local = location, fault, location.is_local
        with ExitStack() as stack, self._damage_explained():
            self._stored = stack.enter_context(location.open_file(size=size))
            self._tail = read_footer_bytes(self._stored, tail_bytes)
            self._reader = self._open(None if self._is_local else pa.BufferReader(self._tail))
            self.schema: pa.Schema = self._reader.schema_arrow
            self._metadata: pq.FileMetaData = self._reader.metadata
            groups = list(map(self._metadata.row_group, range(self._metadata.num_row_groups)))
            self._row_counts: list[int] = [group.num_rows for group in groups]
            self._plain_bytes: list[int] = [group.total_byte_size for group in groups]
            if min(self._row_counts, default=0) < 0:
                raise OSError("its row groups have no sound counts of rows")
            stack.pop_all()
        self.footer_bytes, self._column_count = len(self._tail), self._metadata.num_columns
        self._statistics: dict[str, Statistics] = {}
        self.has_sound_keys: bool | None = None  #: for a table's reader to note, once it has judged them

    def _damage_explained(self) -> AbstractContextManager[None]:
        return damage_explained(self.location, self._fault)

    def _open(self, source: pa.NativeFile | None = None, **options: Any) -> pq.ParquetReader:
        reader = pq.ParquetReader()
        reader.open(self._stored.as_arrow() if source is None else source, **READER_OPTIONS, **options)
        return reader

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stored.close()

    @property
    def metadata(self) -> pq.FileMetaData:
        """It is safe to look at all its chunks and their statistics."""
        with self._damage_explained():
            self._groups.screen()
        return self._metadata

    @property
    def is_own(self) -> bool:
        """Whether we wrote it."""
        return is_own_footer(self._metadata)

    @property
    def groups(self) -> range:
        return range(len(self._row_counts))

    @property
    def rows(self) -> int:
        return sum(self._row_counts)

    @cached_property
    def group_rows(self) -> Ints:
        """The first row and the end of each row group, with shape (n, 2)."""
        return np.array(list(pairwise(accumulate(self._row_counts, initial=0))), np.int64).reshape(-1, 2)

    @cached_property
    def _groups(self) -> RowGroups:
        with self._damage_explained():
            return RowGroups(Footer(self._tail[:-8]), self._metadata)

    @cached_property
    def _paths(self) -> list[list[str]]:
        with self._damage_explained():
            return self._reader.column_paths

    @cached_property
    def _numbers(self) -> dict[str, list[int]]:
        numbers: dict[str, list[int]] = {}
        for number, path in enumerate(self._paths):
            for depth in range(len(path)):
                numbers.setdefault(".".join(path[: depth + 1]), []).append(number)
        return numbers

    def _find_numbers(self, name: str) -> list[int]:
        """The Parquet columns that hold a column or a field. A nested column has one for each field."""
        is_one_each = len(self.schema) == self._column_count
        if is_one_each and "." not in name and (number := self.schema.get_field_index(name)) >= 0:
            return [number]
        return self._numbers.get(name, [])

    def _path(self, number: int) -> list[str]:
        if len(self.schema) == self._column_count and _is_flat((field := self.schema.field(number)).type):
            return [field.name]
        return self._paths[number]

    def _column_numbers(self, columns: Sequence[str] | None) -> list[int]:
        """The Parquet columns that hold these, in the file's order."""
        return sorted(set(self._list_numbers(columns)))

    def _list_numbers(self, columns: Sequence[str] | None) -> list[int]:
        if columns is None:
            return list(range(self._column_count))
        return [number for name in columns for number in self._find_numbers(name)]

    def _is_text(self, name: str) -> bool:
        number = self.schema.get_field_index(name)
        return number >= 0 and self.schema.field(number).type == pa.string()

    def name_field(self, column: str, field: str) -> str:
        """The path that reads one field of a struct or of a list of structs; failing that, the column."""
        for path in map(self._path, self._find_numbers(column)):
            depth = 1 if pa.types.is_struct(self.schema.field(path[0]).type) else 3
            if path[0] == column and path[depth : depth + 1] == [field]:
                return ".".join(path[: depth + 1])
        return column

    def _chunks(self, group: int, numbers: Sequence[int]) -> list[ChunkMetadata]:
        with self._damage_explained():
            return [chunk.metadata for chunk in self._groups.chunks(group, numbers)]

    def _check_fits(self, columns: Sequence[str] | None, groups: Sequence[int]) -> None:
        """A few bytes can claim, or encode, more rows than any machine holds."""
        sizes = (max(self._plain_bytes[g], 8 * self._row_counts[g] * self._column_count) for g in groups)
        if sum(sizes) > _SURELY_FITS_BYTES:
            nbytes = sum(self.group_bytes(columns, groups))
            if nbytes > machine_memory():
                raise LimitError(
                    f"{self.location} would take {format_size(nbytes)} of memory, more than there is. "
                    "Read fewer columns, or a region of it."
                )

    def _byte_range(self, chunk: ChunkMetadata) -> tuple[int, int]:
        start, end = chunk.byte_range
        if not 0 <= start <= end <= self._stored.size:
            raise OSError("a column lies outside the file")
        return start, end

    def _find_ranges(self, columns: Sequence[str] | None, groups: Sequence[int]) -> list[tuple[int, int]]:
        numbers = self._column_numbers(columns)
        return [self._byte_range(chunk) for group in groups for chunk in self._chunks(group, numbers)]

    def read(
        self,
        columns: Sequence[str] | None = None,
        groups: Sequence[int] | None = None,
        as_dictionaries: Sequence[str] = (),
    ) -> pa.Table:
        """These columns of these row groups; by default all. From a store, in one round of requests.

        Text that is named in `as_dictionaries` comes as dictionaries.
        """
        with self._damage_explained():
            chosen, reader = list(self.groups if groups is None else groups), self._reader
            self._check_fits(columns, chosen)
            coded = self._list_numbers(list(filter(self._is_text, as_dictionaries)))
            if coded or not self._is_local:
                stored = self._stored.as_arrow([] if self._is_local else self._find_ranges(columns, chosen))
                reader = self._open(stored, metadata=self._metadata, read_dictionary=coded or None)
            table = reader.read_row_groups(chosen, self._list_numbers(columns), use_threads=False)
            if len(table) != sum(self._row_counts[group] for group in chosen):
                raise OSError("its pages do not hold as many rows as its footer says")
            return table

    def chunks(
        self, chunk_bytes: int, columns: Sequence[str] | None = None, groups: Sequence[int] | None = None
    ) -> Iterator[pa.Table]:
        """The same rows as `read`, about `chunk_bytes` at a time, however large a row group is."""
        pending: list[int] = []
        pending_bytes = 0
        groups = self.groups if groups is None else groups
        for group, nbytes in zip(groups, self.group_bytes(columns, groups), strict=True):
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
        missing = self._row_counts[group]
        rows = max(-(-missing // count), 1)
        buffer_size = max(nbytes // self._column_count // (4 if self._is_local else 1), 1 << 14)
        with self._damage_explained():
            reader = self._open(metadata=self._metadata, buffer_size=buffer_size)
            for batch in reader.iter_batches(rows, [group], self._list_numbers(columns), use_threads=False):
                missing -= len(batch)
                yield pa.Table.from_batches([batch])
            if missing:
                raise OSError("its pages do not hold as many rows as its footer says")

    def group_bytes(self, columns: Sequence[str] | None, groups: Sequence[int]) -> list[int]:
        """About how much memory these columns take once read, for each of some row groups."""
        row_bytes, varying = 0, []
        for number in self._column_numbers(columns):
            column = self._metadata.schema.column(number)
            width = WIDTHS.get(Physical.__members__.get(column.physical_type, -1))
            if width and not column.max_repetition_level:
                row_bytes += width
            else:
                varying.append(number)
        sizes = [row_bytes * self._row_counts[group] for group in groups]
        with self._damage_explained():
            if len(varying) == 1:
                self._groups.column(groups, varying[0])  # which is quicker than one by one
            for place, group in enumerate(groups if varying else ()):
                sizes[place] += sum(
                    _chunk_memory(each.metadata) for each in self._groups.chunks(group, varying)
                )
        return sizes

    def value_type(self, column: str) -> pa.DataType | None:
        """The type of a column's values, or of its elements; None unless one Parquet column holds them."""
        if len(numbers := self._find_numbers(column)) != 1:
            return None
        path = self._path(numbers[0])
        kind = self.schema.field(path[0]).type
        if pa.types.is_struct(kind) and kind.get_field_index(path[1]) >= 0:
            kind = kind.field(path[1]).type
        while hasattr(kind, "value_type"):  # a list or a dictionary
            kind = kind.value_type
        return None if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType) else kind

    def _bound_rules(self, number: int, kind: pa.DataType) -> BoundRules:
        created_by = self._metadata.created_by if pa.types.is_decimal(kind) else ""
        return BoundRules(self._groups.physical_type(number), kind, created_by)

    def statistics(self, column: str) -> Statistics:
        """What the footer states of a column in each row group."""
        if column not in self._statistics:
            found = Statistics.unknown(len(self.groups))
            if (kind := self.value_type(column)) is not None:
                (number,), rows = self._find_numbers(column), np.array(self._row_counts, np.int64)
                with self._damage_explained():
                    rules = self._bound_rules(number, kind)
                    chunks = (chunk.metadata for chunk in self._groups.column(self.groups, number))
                    found = rules.decode(list(map(rules.read_chunk, chunks)), rows)
            self._statistics[column] = found
        return self._statistics[column]


def _is_flat(kind: pa.DataType) -> bool:
    return not (kind.num_fields or isinstance(kind, pa.BaseExtensionType))


def _chunk_memory(chunk: ChunkMetadata) -> int:
    """About how much memory a column chunk takes once read. Its encoded size can be far less."""
    if width := WIDTHS.get(chunk.physical):
        return chunk.values * width
    stated, typical = chunk.statistics, 16
    if stated and stated.least is not None and stated.greatest is not None:
        typical = (len(stated.least) + len(stated.greatest)) // 2
    return max(chunk.plain_bytes, chunk.values * (4 + typical))
