"""What IPAC and CDS tables share: columns of declared types at fixed places."""

from __future__ import annotations

import codecs
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from hats_core.convert.text_values import Notation
from hats_core.errors import DataError
from hats_import.readers import limits
from hats_import.readers.formats.lines import LineFile, estimate_rows
from hats_import.readers.streams import Stream
from hats_import.readers.text.fixed_width import FixedWidthCutter

_FIRST_BYTES = 256 << 10


@dataclass(frozen=True, kw_only=True, eq=False)
class FixedWidthFile(LineFile):
    cutter: FixedWidthCutter

    @classmethod
    def of(
        cls, stream: Stream, format: str, schema: pa.Schema, cutter: FixedWidthCutter, head: bytes, body: int
    ) -> FixedWidthFile:
        """A file that begins with `head`, and whose rows begin at byte `body`."""
        limits.check_row_size(cutter.width, stream.location)
        body = body or len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)
        rows = estimate_rows(stream, head, body)
        row_bytes = sum(
            4 + column.end - column.start if field.type == pa.string() else 8
            for column, field in zip(cutter.columns, schema, strict=True)
        )
        return cls(
            location=stream.location,
            info=stream.info,
            format=format,
            schema=schema,
            estimated_rows=rows,
            estimated_bytes=rows * row_bytes,
            notation=Notation(),
            stream=stream,
            cutter=cutter,
            body=body,
        )

    @property
    def settings(self) -> object:
        return super().settings, self.schema.types

    def with_schema(self, schema: pa.Schema) -> FixedWidthFile:
        names = set(schema.names)
        columns = tuple(column for column in self.cutter.columns if column.name in names)
        return replace(self, schema=schema, cutter=replace(self.cutter, columns=columns))


def read_past_header(stream: Stream, find_body: Callable[[bytes], int | None]) -> tuple[bytes, int]:
    """A file's first bytes, and where its rows begin: at what `find_body` gives once it has seen enough."""
    nbytes = _FIRST_BYTES
    while True:
        head = stream.read(nbytes)
        is_whole = len(head) < nbytes
        body = find_body(head + b"\n" if is_whole else head)
        if is_whole or (body is not None and body < nbytes // 2):
            return head, len(head) if body is None else min(body, len(head))
        if nbytes > limits.HEADER_BYTES:
            raise DataError(
                f"{stream.location} has a header over the limit of {limits.in_mib(limits.HEADER_BYTES)}. "
                "Shorten it."
            )
        nbytes *= 4


def declared_type(column: Any) -> pa.DataType:
    """The type of a column of astropy's ASCII readers; null if its header gives none."""
    from astropy.io.ascii import FloatType, IntType, StrType

    return {IntType: pa.int64(), FloatType: pa.float64(), StrType: pa.string()}.get(column.type, pa.null())


def spell_null(word: str, kind: pa.DataType) -> tuple[str, ...]:
    """The ways in which a column writes its mark for null: `-99` may stand there as `-99.00`."""
    try:
        value = float(word)
    except ValueError:
        return (word,) if word else ()
    if kind != pa.float64() or value != value:
        return (word,)
    spellings = (f"{value:#.{digits}f}" for digits in range(16))
    return tuple(dict.fromkeys([word, *(each for each in spellings if float(each) == value)]))
