"""Find a table among the headers of a FITS file."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hats_core.errors import DataError
from hats_core.format.fits_cards import BLOCK_BYTES, Cards
from hats_import.readers import limits
from hats_import.readers.positions.frames import StatedFrame, frame_of_keywords
from hats_import.readers.source import ANY_COLUMN
from hats_import.readers.streams import PEEK_BYTES, Stream


@dataclass(kw_only=True)
class FitsHeader(Cards):
    """One header, and where its data begin."""

    number: int
    data_start: int

    @property
    def is_table(self) -> bool:
        return self.values.get("XTENSION") in ("BINTABLE", "A3DTABLE", "TABLE") and not self.values.get(
            "ZIMAGE"
        )

    def count(self, key: str, default: int | None = None) -> int:
        value = self.values.get(key, default)
        if not isinstance(value, int) or value < 0:
            raise ValueError(f"{key} is {value}")
        return value

    @property
    def data_bytes(self) -> int:
        axes = [self.count(f"NAXIS{axis + 1}") for axis in range(min(self.count("NAXIS"), 999))]
        cells = math.prod(axes[1:] if self.values.get("GROUPS") else axes) if axes else 0
        return (
            abs(int(self.values.get("BITPIX", 8)))
            // 8
            * self.count("GCOUNT", 1)
            * (self.count("PCOUNT", 0) + cells)
        )

    @property
    def column_numbers(self) -> range:
        return range(1, min(self.count("TFIELDS"), 1000) + 1)

    def column_name(self, column: int) -> str:
        return str(self.values.get(f"TTYPE{column}") or f"col{column}").strip()

    @property
    def is_by_astropy(self) -> bool:
        """Whether the mandatory cards have the remarks that astropy, and no other writer, gives them."""
        return self.remarks.get("PCOUNT") == "number of group parameters"

    def frames(self, primary: FitsHeader) -> dict[str, StatedFrame]:
        """The frames that a column's own keywords state, and that of the table or else of the whole file."""
        frames = {ANY_COLUMN: frame_of_keywords(self.values) or frame_of_keywords(primary.values)}
        for number in self.column_numbers:
            system, equinox = (self.values.get(f"{key}{number}") for key in ("RADE", "EQUI"))
            if system or equinox:
                frames[self.column_name(number)] = StatedFrame.of(system, equinox)
        return {name: frame for name, frame in frames.items() if frame}

    def meaning(self, column: int) -> dict[str, Any]:
        remark = self.remarks.get(f"TTYPE{column}", "")
        description = self.values.get(f"TCOMM{column}") or self.values.get(f"TDESC{column}")
        return {
            "unit": self.values.get(f"TUNIT{column}"),
            "ucd": self.values.get(f"TUCD{column}") or self.values.get(f"TBUCD{column}"),
            "description": description
            or (None if re.match(r"(?i)(label|name) (for|of) ", remark) else remark),
        }

    def astropy_yaml(self) -> str:
        """What astropy keeps of its columns in comments, in lines that a backslash continues."""
        marks = [f"--{word}-ASTROPY-SERIALIZED-COLUMNS--" for word in ("BEGIN", "END")]
        if not all(mark in self.comments for mark in marks):
            return ""
        lines = self.comments[self.comments.index(marks[0]) + 1 : self.comments.index(marks[1])]
        return "".join(line[:70] if line[70:] == "\\" else f"{line}\n" for line in lines)


def read_headers(stream: Stream) -> Iterator[FitsHeader]:
    """Each header in turn. Raises `ValueError` for one that makes no sense."""
    place = 0
    with stream.open(0, PEEK_BYTES) as file:
        for number in range(10_000):
            if not (header := _read_header(file, stream, number, place)):
                return
            yield header
            padded = -(-header.data_bytes // BLOCK_BYTES) * BLOCK_BYTES
            place = header.data_start + padded
            if stream.ends_at(place):
                return
            stream.skip(file, padded)


def _read_header(file: Any, stream: Stream, number: int, start: int) -> FitsHeader | None:
    header = FitsHeader(number=number, data_start=start)
    for count in range(limits.HEADER_BYTES // BLOCK_BYTES):
        block = file.read(BLOCK_BYTES)
        if not count and not block.startswith(b"XTENSION" if number else b"SIMPLE"):
            if number:
                return None
            raise ValueError("it does not begin with SIMPLE")
        header.data_start += BLOCK_BYTES
        if header.add_block(block):
            return header
    raise DataError(
        f"{stream.location} has a header over the limit of {limits.in_mib(limits.HEADER_BYTES)}. "
        "Fetch it again."
    )
