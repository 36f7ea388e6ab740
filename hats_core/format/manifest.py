"""A table's manifest: its schema, its data files with their identities, and their statistics by column.

The file is one section for each column, and then a footer that lists the data files and locates the
sections. Each of these is an Arrow IPC stream in a zstd frame. A reader fetches the footer when it opens
the table, and a column's section only when it asks about that column.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hats_core.arrays import Ints, contiguous, from_numpy, from_texts, run_starts, take, to_numpy
from hats_core.errors import CatalogError
from hats_core.format import layout
from hats_core.format.file_record import DIGEST_BYTES, FileRecord, digest_bytes
from hats_core.parquet.statistics import Statistics, bound_types
from hats_core.sky.healpix import KEY_ORDER
from hats_core.sky.pixels import Pixel, Tiles
from hats_core.storage import Location

_WHOLE_BYTES = 128 << 10  # a manifest this small is fetched whole, which saves a round of requests later
_MOST_SECTION_BYTES = 1 << 30
_NUMBERS = ("order", "pixel", "rows", "groups", "size", "footer_bytes", "stamp")
_FILES_SCHEMA = pa.schema(
    [("path", pa.string()), ("digest", pa.binary(DIGEST_BYTES)), *((name, pa.int64()) for name in _NUMBERS)]
)


class Entry(NamedTuple):
    """A data file, by its path from the table's root. The parts of an index have no pixel."""

    path: str
    pixel: Pixel | None
    rows: int  #: -1 for a file that was missing or damaged when it was listed
    groups: int
    record: FileRecord


class Section(NamedTuple):
    start: int
    end: int
    digest: str


@dataclass(frozen=True, eq=False)
class Manifest:
    """The footer of a manifest. Its files are in sky order, and are numbered from 0."""

    location: Location
    record: FileRecord
    schema: pa.Schema
    files: pa.Table
    sections: Mapping[str, Section]
    whole: bytes | None = field(default=None, repr=False)
    has_sound_decimals: bool = True  #: format 2 took their bounds from any writer
    #: If only some of the files are listed here, their rows in the sections.
    chosen: Ints | None = None

    @classmethod
    def read(cls, location: Location, record: FileRecord) -> Manifest:
        """Fetch the footer, in one request."""
        is_small = record.size <= _WHOLE_BYTES
        data = location.read_bytes(0 if is_small else record.size - record.footer_bytes, record.size)
        try:
            files = _decode_checked(data[len(data) - record.footer_bytes :], record.digest)
            described = files.schema.metadata
            schema = pa.ipc.read_schema(pa.py_buffer(described[b"schema"]))
            sections = {
                name: Section(int(start), int(end), digest)
                for name, (start, end, digest) in json.loads(described[b"sections"]).items()
            }
            files = files.replace_schema_metadata().combine_chunks()
            whole = data if is_small else None
            manifest = cls(location, record, schema, files, sections, whole, b"decimals" in described)
            manifest._check_files()
        except (ValueError, TypeError, KeyError, AttributeError, OSError, pa.ArrowException):
            raise _damaged(location) from None
        return manifest

    def _check_files(self) -> None:
        if self.files.schema != _FILES_SCHEMA or any(column.null_count for column in self.files.columns):
            raise ValueError("its columns are not those of a list of files")
        orders, pixels = self.numbers("order"), self.numbers("pixel")
        sound = (orders >= 0) & (orders <= KEY_ORDER) & (pixels >= 0) & (pixels < 12 << 2 * orders.clip(0))
        if not ((orders == -1).all() or (sound.all() and (np.diff(self._starts) >= 0).all())):
            raise ValueError("its tiles are not in sky order")

    def __bool__(self) -> bool:
        return True  # even with no files

    def __len__(self) -> int:
        return len(self.files)

    def numbers(self, name: str) -> Ints:
        """Each file's `rows`, `size`, `footer_bytes` or other whole number."""
        return to_numpy(self.files[name])

    @cached_property
    def _starts(self) -> Ints:
        return self.numbers("pixel") << 2 * (KEY_ORDER - self.numbers("order"))

    @cached_property
    def tiles(self) -> Tiles:
        orders, pixels = self.numbers("order"), self.numbers("pixel")
        firsts = np.union1d(run_starts(orders), run_starts(pixels)) if len(self) else orders
        return Tiles(orders, pixels).select(firsts[orders[firsts] >= 0])

    @cached_property
    def content(self) -> str:
        """A digest of the files' digests, which is the same wherever the table is copied."""
        return digest_bytes(b"".join(self.files["digest"].to_pylist()))

    def locate_tiles(self, tiles: Tiles) -> tuple[Ints, Ints]:
        """The numbers of these tiles' files, tile after tile, and how many each tile has."""
        firsts = self._starts.searchsorted(tiles.starts)
        counts = self._starts.searchsorted(tiles.starts, "right") - firsts
        return np.arange(counts.sum()) + np.repeat(firsts - (counts.cumsum() - counts), counts), counts

    @cached_property
    def by_path(self) -> dict[str, int]:
        return {path: number for number, path in enumerate(self.files["path"].to_pylist())}

    def find_entry(self, path: str) -> Entry | None:
        return next(self.entries(np.array([self.by_path[path]]))) if path in self.by_path else None

    def tile_entries(self, tile: Pixel) -> Iterator[Entry]:
        """Every task asks this, under the interpreter's lock, and `locate_tiles` takes many more steps."""
        return self.entries(np.arange(*self._starts.searchsorted([tile.start, tile.start + 1])))

    @cached_property
    def _columns(self) -> tuple[pa.Array, pa.Array, Ints]:
        """The paths; the digests; and for each file a row of its numbers."""
        numbers = np.stack(list(map(self.numbers, _NUMBERS)), axis=1)
        return contiguous(self.files["path"]), contiguous(self.files["digest"]), numbers

    def entries(self, numbers: Ints | None = None) -> Iterator[Entry]:
        """These files; by default all."""
        paths, digests, counts = self._columns
        numbers = np.arange(len(self)) if numbers is None else numbers
        for number, own in zip(numbers.tolist(), counts[numbers].tolist(), strict=True):
            path, digest = paths[number].as_py(), digests[number].as_py()
            order, pixel, rows, groups, size, footer_bytes, stamp = own
            is_data = path.startswith(f"{layout.DATASET}/") and layout.is_inside(path)
            if not (is_data and 0 <= footer_bytes <= size):
                raise _damaged(self.location)
            record = FileRecord(size, footer_bytes, digest.hex(), stamp)
            yield Entry(path, Pixel(order, pixel) if order >= 0 else None, rows, groups, record)

    def select(self, numbers: Ints) -> Manifest:
        """A small copy that lists only these files."""
        chosen = numbers if self.chosen is None else self.chosen[numbers]
        return replace(self, files=take(self.files, numbers), chosen=chosen, whole=None)

    @cached_property
    def types(self) -> dict[str, pa.DataType]:
        """The type of the bounds of each column that has a section, and whose bounds can be trusted."""
        return {
            name: kind
            for name, kind in bound_types(self.schema).items()
            if name in self.sections and (self.has_sound_decimals or not pa.types.is_decimal(kind))
        }

    def read_statistics(self, columns: Iterable[str]) -> dict[str, Statistics]:
        """What is known of these columns in each file, in one round. Those of no `types` are left out."""
        sections = {name: self.sections[name] for name in columns if name in self.types}
        ranges = [(section.start, section.end) for section in sections.values()]
        if self.whole is not None or not ranges:
            pieces = [(self.whole or b"")[start:end] for start, end in ranges]
        else:
            with self.location.open_file(size=self.record.size) as file:
                pieces = file.read_ranges(ranges)
        return {
            name: self._decode_statistics(name, data, section)
            for (name, section), data in zip(sections.items(), pieces, strict=True)
        }

    def _decode_statistics(self, name: str, data: bytes, section: Section) -> Statistics:
        try:
            table = _decode_checked(data, section.digest)
            table = table if self.chosen is None else table.take(from_numpy(self.chosen))
        except (ValueError, OSError, pa.ArrowException):
            raise _damaged(self.location) from None
        if (
            len(table) != len(self)
            or table.schema != Statistics.unknown(0, self.types[name]).to_table().schema
        ):
            raise _damaged(self.location)
        if any(column.null_count for column in table.columns[2:]):
            raise _damaged(self.location)
        return Statistics.from_table(table, self.numbers("rows"))


def _damaged(location: Location) -> CatalogError:
    return CatalogError(f"The manifest {location} is damaged. Restore it from a copy of the catalog.")


def encode_section(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    return pa.compress(sink.getvalue(), "zstd")


def decode_section(data: bytes) -> pa.Table:
    stream = pa.CompressedInputStream(pa.BufferReader(data), "zstd")
    pieces: list[bytes] = []
    while piece := stream.read(1 << 20):
        pieces.append(piece)
        if len(pieces) << 20 > _MOST_SECTION_BYTES:
            raise ValueError("it is too large")
    table = pa.ipc.open_stream(b"".join(pieces)).read_all()
    table.validate(full=True)
    return table


def _decode_checked(data: bytes, digest: str) -> pa.Table:
    if digest_bytes(data) != digest:
        raise ValueError("its digest differs")
    return decode_section(data)


def encode_footer(entries: list[Entry], schema: pa.Schema, sections: Mapping[str, Section]) -> pa.Buffer:
    digests = pa.py_buffer(bytes.fromhex("".join(entry.record.digest for entry in entries)))
    numbers = np.array(
        [
            (*(pixel or (-1, 0)), rows, groups, record.size, record.footer_bytes, record.stamp)
            for _, pixel, rows, groups, record in entries
        ],
        np.int64,
    ).reshape(-1, len(_NUMBERS))
    columns = [
        from_texts([entry.path for entry in entries]),
        pa.Array.from_buffers(pa.binary(DIGEST_BYTES), len(entries), [None, digests]),
        *map(from_numpy, numbers.T),
    ]
    described = {"schema": schema.serialize().to_pybytes(), "sections": json.dumps(sections)}
    if any(map(pa.types.is_decimal, bound_types(schema).values())):
        described["decimals"] = "signed"
    return encode_section(pa.Table.from_arrays(columns, schema=_FILES_SCHEMA.with_metadata(described)))
