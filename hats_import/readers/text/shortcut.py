"""Let Arrow convert floats as it cuts the cells, in the blocks where that provably loses nothing.

Any block in doubt is cut into text, and its spellings are checked one by one.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from hats_core.arrays import Mask
from hats_core.convert.text_values import Notation, numbers_of
from hats_import.readers.text.scanning import is_among, is_digit, places

_MOST_FAILURES = 3
_LEAST_UNDERFLOW = 38  # the exponent, negated, from which a float32 may become 0


class Shortcut:
    """The columns of one span that have been floats so far."""

    def __init__(self, notation: Notation) -> None:
        self._notation = notation
        self._types: dict[str, pa.DataType] = {}
        self._inferred: set[str] = set()  # those that `007` would turn into text
        self._barred: set[str] = set()
        self._failures = _MOST_FAILURES * notation.decimal_comma

    @property
    def null_values(self) -> list[str]:
        """The usual spellings of the null words. Another makes its block take the long way."""
        words = self._notation.null_words
        usual = {"", *words, *map(str.upper, words), *map(str.title, words)}
        return [*usual, *(["NaN"] if "nan" in words else [])]

    def offer(self, name: str, kind: pa.DataType | None, is_inferred: bool = False) -> None:
        """Say what type a column's last cells were parsed as."""
        if kind in (pa.float32(), pa.float64()) and name not in self._barred:
            self._types[name] = kind
            self._inferred |= {name} if is_inferred else set()
        else:
            self._types.pop(name, None)

    def types(self, codes: np.ndarray, delimiter: str, quote: str) -> dict[str, pa.DataType]:
        """The columns to convert in the lines with these bytes."""
        if self._failures >= _MOST_FAILURES or not len(codes):
            return {}
        if not self._inferred.isdisjoint(self._types) and _has_padded_field(codes, delimiter, quote):
            self._bar(self._inferred)
        return dict(self._types)

    def fail(self) -> None:
        self._failures += 1

    def accepts(self, table: pa.Table, codes: np.ndarray) -> bool:
        """Whether the converted columns have only values whose spelling cannot matter."""
        greatest = np.maximum if "nan" in self._notation.null_words else np.fmax
        doubtful, zeroed = set(), set()
        for name in self._types:
            column = table[name].chunk(0)
            sizes = np.abs(numbers_of(column))  # Arrow leaves 0 where a cell is null
            if not greatest.reduce(sizes, initial=0) < 2.0 ** (np.finfo(sizes.dtype).nmant + 1):
                doubtful.add(name)
            elif np.count_nonzero(sizes == 0) != column.null_count:
                zeroed.add(name)
        if zeroed and _has_tiny_number(codes):
            doubtful |= zeroed
        self._bar(doubtful)
        return not doubtful

    def _bar(self, names: set[str]) -> None:
        self._barred |= names
        self._types = {name: kind for name, kind in self._types.items() if name not in names}


def _has_padded_field(codes: np.ndarray, delimiter: str, quote: str) -> bool:
    """Whether any field of these lines may begin, after a sign, with a zero and another digit."""
    edges = f"{delimiter}{quote} \t\r\n"
    high = [code for code in edges.encode() if code >= ord(".")]

    def is_suspect(before: np.ndarray, first: np.ndarray, second: np.ndarray) -> Mask:
        suspect = before < ord(".")
        for code in high:
            suspect |= before == code
        suspect &= first == ord("0")
        suspect &= second >= ord("0")
        return suspect

    zeros = 1 + places(codes, is_suspect, 3)
    zeros = np.append(0, zeros) if codes[0] == ord("0") else zeros
    zeros = zeros[is_digit(codes[zeros + 1])]
    before = zeros - 1 - is_among(codes[zeros - 1], "+-")  # place -1 is the last line's end
    return bool(is_among(codes[before], edges).any())


def _has_tiny_number(codes: np.ndarray) -> bool:
    """Whether these lines have an exponent at which a number may have been rounded to 0."""
    signs = 1 + places(codes, lambda letter, sign: (sign == ord("-")) & (letter | 32 == ord("e")), 2)
    first, second, third = (codes.take(signs + place, mode="clip") for place in (1, 2, 3))
    exponents = (first - ord("0")).astype(int) * 10 + (second - ord("0"))
    is_tiny = is_digit(third) | (exponents >= _LEAST_UNDERFLOW)
    return bool((is_digit(first) & is_digit(second) & is_tiny).any())
