"""The quotes in a block of lines. Arrow drops those of a field that is quoted wrongly, or joins its rows."""

from __future__ import annotations

import re
from enum import Enum, auto

import numpy as np

STRIDE_BYTES = 256 << 10  # a scan takes several passes, which are fast while the bytes stay in the cache


class Quoting(Enum):
    PLAIN = auto()  # every line is a row
    MULTILINE = auto()
    IRREGULAR = auto()  # some quote neither opens a field, nor closes one, nor is doubled


def is_among(codes: np.ndarray, characters: str) -> np.ndarray:
    table = np.zeros(256, bool)
    table[list(characters.encode())] = True
    return table[codes]


def quoting_of(codes: np.ndarray, delimiter: str, quote: str, newline: bytes) -> Quoting:
    """How some whole lines, given as bytes, are quoted."""
    starts = range(0, len(codes), STRIDE_BYTES)
    strides = [codes[start : start + STRIDE_BYTES] for start in starts]
    if not any((stride == ord(quote)).any() for stride in strides):
        return Quoting.PLAIN
    marks = np.concatenate(
        [
            start + np.flatnonzero((stride == ord(quote)) | (stride == ord(newline)))
            for start, stride in zip(starts, strides, strict=True)
        ]
    )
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
