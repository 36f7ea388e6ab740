"""The quotes in a block of lines. Arrow drops those of a field that is quoted wrongly, or joins its rows."""

from __future__ import annotations

import re
from enum import Enum, auto

import numpy as np

from hats_import.readers.text.scanning import STRIDE_BYTES, is_among, places


class Quoting(Enum):
    PLAIN = auto()  # every line is a row
    MULTILINE = auto()
    IRREGULAR = auto()  # some quote neither opens a field, nor closes one, nor is doubled


def quoting_of(codes: np.ndarray, delimiter: str, quote: str, newline: bytes) -> Quoting:
    """How some whole lines, given as bytes, are quoted."""
    if not any(
        (codes[at : at + STRIDE_BYTES] == ord(quote)).any() for at in range(0, len(codes), STRIDE_BYTES)
    ):
        return Quoting.PLAIN
    marks = places(codes, lambda stride: (stride == ord(quote)) | (stride == ord(newline)))
    numbers = np.flatnonzero(codes[marks] == ord(quote))
    opening, closing, edges = numbers[::2], numbers[1::2], f"{delimiter}{quote}\r\n"
    before, after = codes[marks[opening] - 1], codes[marks[closing] + 1]  # place -1 is the last line's end
    if not (is_among(before, edges).all() and is_among(after, edges).all()):
        return Quoting.IRREGULAR
    is_plain = len(opening) == len(closing) and (closing - opening == 1).all()
    return Quoting.PLAIN if is_plain else Quoting.MULTILINE


def with_strays_quoted(data: bytes, delimiter: str, quote: str) -> bytes:
    """Lines in which a field that begins with a quote, and does not end with one, stands as it is written."""
    mark, inside = quote.encode(), b"^" + re.escape(delimiter.encode()) + b"\r\n"
    pattern = rb'"(?<![IN]")(?:(?:[^"]++|"")*+(?:" *(?![IN])|\Z)|([IN]*))'
    pattern = pattern.replace(b'"', re.escape(mark)).replace(b"IN", inside)

    def mended(match: re.Match[bytes]) -> bytes:
        return match[0] if match[1] is None else mark + match[0].replace(mark, 2 * mark) + mark

    return re.sub(pattern, mended, data)
