"""Write a Parquet file from a stream of tables, with encodings chosen from its first rows."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from isal import isal_zlib

from hats_core.arrays import contiguous, empty_table, run_starts, to_numpy
from hats_core.errors import ArgumentError
from hats_core.sky.healpix import KEY_COLUMN, key_shift
from hats_core.storage import Location

LEAST_GROUP_ROWS = 1 << 16
MOST_GROUP_ROWS = 1 << 20
# Each column of each row group costs `_metadata` about 160 bytes on disk and 900 in memory.
CHUNK_BUDGET = 400_000
# A cone or a look-up reads one page of each column. Pages this small cost 2 to 5% in size.
PAGE_ROWS = 1 << 13
_PAGE_BYTES = 128 << 10  # ends the pages of light curves and long texts sooner
#: The key, in a footer, of a digest of the file's pages. So files that differ have footers that differ.
CONTENT_KEY = "hats.content"
ARROW_SCHEMA_KEY = b"ARROW:schema"
_BLOCK_BYTES = 1 << 20
_SAMPLE_ROWS = 2048
_MOST_GROWTH = 0.02  # of a file's size, which may be given for the speed of LZ4
_FLOATS = (pa.float32().id, pa.float64().id)
_ENCODING_KEYS = {"use_dictionary", "use_byte_stream_split", "column_encoding"}


@dataclass(frozen=True)
class ParquetOptions:
    """How rows are laid out in a file."""

    sorted_by: tuple[str, ...] = ()
    group_rows: int = LEAST_GROUP_ROWS
    group_bytes: int | None = 64 << 20  #: a row group ends early rather than hold more than this in memory
    group_order: int | None = None  #: a row group also ends with each cell of this order
    overrides: Mapping[str, Any] = field(default_factory=dict)  #: arguments of `ParquetWriter`


def group_rows_for(total_rows: int, schema: pa.Schema) -> int:
    """Row groups small enough for cheap cones, but no more of them than `_metadata` has room for."""
    wanted = total_rows * len(_encodings(empty_table(schema))) // CHUNK_BUDGET
    return min(max(wanted, LEAST_GROUP_ROWS), MOST_GROUP_ROWS)


def check_options(schema: pa.Schema, options: ParquetOptions) -> None:
    """Raise now, and not after the long work, if Parquet cannot be written this way."""
    try:
        empty = empty_table(schema)
        with pq.ParquetWriter(pa.MockOutputStream(), schema, **_arguments(empty, options)) as writer:
            writer.write_table(empty)
    except (TypeError, ValueError, OSError, pa.ArrowException) as error:
        raise ArgumentError(
            f"These columns cannot be written as Parquet with write_table_kwargs={dict(options.overrides)}: "
            f"{str(error).rstrip('.')}."
        ) from None


def write_parquet(
    location: Location, schema: pa.Schema, tables: Iterable[pa.Table], options: ParquetOptions | None = None
) -> int:
    """Write the tables, which have this schema, as one file. Returns its number of rows."""
    options = options or ParquetOptions()
    groups = _row_groups(schema, tables, options)
    first = next(groups, None)
    arguments = _arguments(empty_table(schema) if first is None else first, options)
    groups, rows = chain([] if first is None else [first], groups), 0
    del first
    with (
        location.writer() as sink,
        pa.BufferedOutputStream(pa.PythonFile(hashed := _HashedSink(sink), "w"), _BLOCK_BYTES) as stream,
        pq.ParquetWriter(stream, schema, **arguments) as writer,
    ):
        for group in groups:
            writer.write_table(group, row_group_size=len(group))
            rows += len(group)
        stream.flush()
        writer.add_key_value_metadata({CONTENT_KEY: hashed.digest.hexdigest()})
    return rows


def is_own_footer(footer: pq.FileMetaData) -> bool:
    """Whether we wrote a file. One that Arrow has read and written anew has our key in its schema too."""
    keys = footer.metadata or {}
    schema = base64.b64decode(keys.get(ARROW_SCHEMA_KEY, b"") + b"==")
    return CONTENT_KEY.encode() in keys and CONTENT_KEY.encode() not in schema


class _HashedSink(io.RawIOBase):
    """Passes blocks on, and digests their CRCs, which is several times as fast as digesting the bytes."""

    def __init__(self, sink: pa.NativeFile) -> None:
        self._sink, self.digest = sink, blake2b(digest_size=8)

    def writable(self) -> bool:
        return True

    def write(self, block: Any) -> int:
        self.digest.update(isal_zlib.crc32(block).to_bytes(4))
        return self._sink.write(block)


def _row_groups(schema: pa.Schema, tables: Iterable[pa.Table], options: ParquetOptions) -> Iterator[pa.Table]:
    # Measuring a thousand columns takes milliseconds, so floats, which most of them are, go by their type.
    kinds = schema.types
    others = [number for number, kind in enumerate(kinds) if kind.id not in _FLOATS]
    float_bytes = sum(kind.byte_width for kind in kinds if kind.id in _FLOATS)
    held: pa.Table | None = None
    for table in tables:
        held = table if held is None else pa.concat_tables([held, table])
        if not len(held):
            continue
        most = options.group_rows
        if options.group_bytes:
            nbytes = len(held) * float_bytes + held.select(others).nbytes
            most = max(min(most, len(held) * options.group_bytes // max(nbytes, 1)), 1)
        cells = [0]
        if options.group_order is not None:
            cells = run_starts(to_numpy(held[KEY_COLUMN]) >> key_shift(options.group_order)).tolist()
        cuts = [cut for start, end in pairwise([*cells, len(held)]) for cut in range(start, end, most)]
        for start, end in pairwise(cuts):
            yield held.slice(start, end - start)
        held = held.slice(cuts[-1])
    if held is not None and len(held):
        yield held


def _encodings(table: pa.Table) -> dict[str, str | None]:
    """The encoding for each Parquet column, by its path."""

    def walk(path: str, array: pa.Array) -> Iterator[tuple[str, pa.Array]]:
        if isinstance(array, pa.ExtensionArray):
            yield from walk(path, array.storage)
        elif isinstance(array, pa.MapArray):
            yield from walk(f"{path}.key_value.key", array.keys)
            yield from walk(f"{path}.key_value.value", array.items)
        elif isinstance(array, pa.StructArray):
            for child, values in zip(array.type, array.flatten(), strict=True):
                yield from walk(f"{path}.{child.name}", values)
        elif pa.types.is_nested(array.type) and hasattr(array, "flatten"):
            yield from walk(f"{path}.list.element", array.flatten())
        else:
            yield path, array

    chosen: dict[str, str | None] = {}
    for number, column in enumerate(table.schema):
        if column.type.id in _FLOATS:
            chosen[column.name] = "BYTE_STREAM_SPLIT"
        else:
            head = contiguous(table.column(number).slice(0, _SAMPLE_ROWS))
            chosen |= {path: _encoding(values) for path, values in walk(column.name, head)}
    return chosen


def _encoding(values: pa.Array) -> str | None:
    """`dictionary` where few values repeat, else the best plain encoding for zstd to work on."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        return "dictionary"
    if kind.id in _FLOATS:
        return "BYTE_STREAM_SPLIT"
    is_whole = pa.types.is_integer(kind) or pa.types.is_timestamp(kind)
    if not (is_whole or kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())):
        return None
    sample = values.slice(0, _SAMPLE_ROWS)
    if 2 * len(pc.unique(sample)) <= len(sample):
        return "dictionary"
    if (
        not pa.types.is_integer(kind)
        or len(whole := to_numpy(sample.drop_null() if sample.null_count else sample)) < 2
    ):
        return None
    # Deltas suit sorted or narrow values. Otherwise zstd does better on the plain bytes.
    return "DELTA_BINARY_PACKED" if np.ptp(whole.astype(np.float64)) < 2.0 ** (kind.bit_width - 2) else None


def _arguments(sample: pa.Table, options: ParquetOptions) -> dict[str, Any]:
    chosen = _encodings(sample)
    arguments: dict[str, Any] = {
        "compression": "zstd",  # at Arrow's default level, 1
        "write_page_checksum": True,
        "write_page_index": True,
        "write_batch_size": PAGE_ROWS,
        "max_rows_per_page": PAGE_ROWS,
        "data_page_size": _PAGE_BYTES,
    }
    if not _ENCODING_KEYS & set(options.overrides):
        if KEY_COLUMN in chosen:
            chosen[KEY_COLUMN] = "DELTA_BINARY_PACKED"
        arguments["use_dictionary"] = [path for path, name in chosen.items() if name == "dictionary"]
        arguments["column_encoding"] = {
            p: name for p, name in chosen.items() if name not in (None, "dictionary")
        }
    elif "use_dictionary" not in options.overrides:
        arguments["use_dictionary"] = False
    if options.sorted_by:
        arguments["sorting_columns"] = [
            pq.SortingColumn(list(chosen).index(name)) for name in options.sorted_by
        ]
    if len(sample) >= LEAST_GROUP_ROWS and not options.overrides:  # a smaller file is not worth the trial
        arguments["compression"] = _choose_codecs(sample.slice(0, _SAMPLE_ROWS), arguments)
    return arguments | dict(options.overrides)


def _choose_codecs(sample: pa.Table, arguments: Mapping[str, Any]) -> dict[str, str]:
    """For each Parquet column, by its path: LZ4 for as many as the file can afford, and zstd for the rest.

    LZ4 finds the same repeats, and takes half the time to write and to read. It lacks the entropy coding,
    which cannot shrink the digits of measured numbers anyway.
    """

    def sizes(codec: str) -> dict[str, int]:
        footers: list[pq.FileMetaData] = []
        trial = {**arguments, "compression": codec, "metadata_collector": footers}
        with pq.ParquetWriter(pa.MockOutputStream(), sample.schema, **trial) as writer:
            writer.write_table(sample)
        chunks = map(footers[0].row_group(0).column, range(footers[0].num_columns))
        return {chunk.path_in_schema: chunk.total_compressed_size for chunk in chunks}

    small, quick = sizes("zstd"), sizes("lz4")
    codecs, room = dict.fromkeys(small, "zstd"), _MOST_GROWTH * sum(small.values())
    for path in sorted(small, key=lambda path: quick[path] - small[path]):
        # A column that takes under a bit a row may just be empty here, which says nothing of later values.
        if 8 * small[path] >= len(sample) and (room := room - quick[path] + small[path]) >= 0:
            codecs[path] = "lz4"
    return codecs
