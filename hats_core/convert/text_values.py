"""The values that cells of text spell. Arrow parses them; here it is made sure that nothing is lost.

Arrow gives no sign of loss: it reads `007` as 7, `0x1F` as 31, and rounds a long id to a double.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hats_core.arrays import Mask, from_numpy, from_texts, numbers_of, to_numpy
from hats_core.convert.cells import EXACT_IN_DOUBLE
from hats_core.errors import RowError

NAN_WORDS = ("nan", "-nan", "+nan")
NULL_WORDS = ("", "null", "\\n", "na", "n/a", "#n/a", "<na>", "none", "-", "--", "---", *NAN_WORDS)

_PROBE_ROWS = 32
_LIKE_A_NUMBER = r"^[+-]?(\d[\d,. ']*|\.\d+)([eE][+-]?\d+)?$"


@dataclass(frozen=True)
class Notation:
    """How a file writes its values. Null words, in any case, count only where a column is not text."""

    null_words: tuple[str, ...] = NULL_WORDS
    decimal_comma: bool = False


@cache
def strings(*words: str) -> pa.Array:
    return from_texts(words)


def bytes_of(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The offsets of a string array's values, and the bytes that they point into."""
    _, offsets, data = text.buffers()
    return np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset), np.frombuffer(
        data or b"", np.uint8
    )


def null_where(mask: pa.Array, values: pa.Array) -> pa.Array:
    return pc.if_else(mask, pa.nulls(len(values), values.type), values) if mask.true_count else values


def holds(mask: pa.Array | pa.ChunkedArray) -> Mask:
    """Where a boolean array is true, and not false or null."""
    return to_numpy(pc.and_kleene(mask, mask.is_valid()) if mask.null_count else mask)


def without_null_words(text: pa.Array, notation: Notation) -> pa.Array:
    """The cells trimmed, and null where they say so."""
    text = pc.utf8_trim_whitespace(text)
    return null_where(pc.is_in(pc.ascii_lower(text), strings("", *notation.null_words)), text)


def as_arrow_spells(text: pa.Array, notation: Notation) -> pa.Array:
    """Trimmed numbers with a decimal point, a plain minus sign, no plus sign and `e` for Fortran's `D`."""
    offsets, data = bytes_of(text)
    present = data[offsets[0] : offsets[-1]].tobytes()
    if notation.decimal_comma:
        if b"." in present:  # it may group thousands, so it must not parse
            text = pc.replace_substring(text, ".", "?")
        text = pc.replace_substring(text, ",", ".")
    if not present.isascii():
        text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    if b"+" in present:
        text = pc.replace_substring_regex(text, r"^\+([\d.])", r"\1")
    if b"D" in present or b"d" in present:
        text = pc.replace_substring_regex(text, r"^(-?\d*\.\d*)[dD]([+-]\d+)$", r"\1e\2")
    return text


def cast_or_none(text: pa.Array, kind: pa.DataType, probe: bool = True) -> pa.Array | None:
    try:
        if probe and len(text) > _PROBE_ROWS:
            text[:_PROBE_ROWS].cast(kind)  # Arrow words an error for every value that fails, which is slow
        return text.cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def _zero_led(text: pa.Array) -> pa.Array:
    """Those of some whole numbers that start with a needless zero: `007`, `-01`, `0x1F` and `-0`."""
    offsets, data = bytes_of(text)
    starts = offsets[:-1]
    first = data.take(starts, mode="clip")
    suspect = first == ord("0")
    if (negative := first == ord("-")).any():
        suspect |= negative & (data.take(starts + 1, mode="clip") == ord("0"))
    if not suspect.any():
        return text[:0]
    return text.filter(from_numpy(suspect & (offsets[1:] - starts > 1))).drop_null()


def _doubtful(text: pa.Array, floats: pa.Array) -> list[str]:
    """The distinct spellings that a float may not have kept, or that may not be meant as floats.

    They are NaN or whole as floats, as any that overflowed, underflowed or lost a whole digit must be.
    """
    values = numbers_of(floats)
    with np.errstate(invalid="ignore"):
        whole = (np.trunc(values) == values) | np.isnan(values)
    if floats.null_count:
        whole &= to_numpy(floats.is_valid())
    rows = np.flatnonzero(whole)
    if len(rows) > _PROBE_ROWS:
        spellings = text.take(from_numpy(rows)).unique()
        digits = np.finfo(values.dtype).precision
        harmless = rf"^[+-]?((0|[1-9]\d{{0,{digits - 1}}})(\.\d{{0,30}})?)$"
        if values.dtype == np.float64:  # as luminosities and masses are written
            harmless += r"|^[+-]?[1-9](\.\d*)?[eE]\+?\d\d?$"
        return spellings.filter(pc.invert(pc.match_substring_regex(spellings, harmless))).to_pylist()
    return [text[row].as_py() for row in rows.tolist()]


def _is_changed(spelling: str, kind: pa.DataType) -> bool:
    """Whether a float of this type fails to be the very large or very small number that is spelt."""
    if "n" in spelling.lower():  # inf and nan are what they say
        return False
    with np.errstate(over="ignore"):
        value = np.dtype(f"f{kind.byte_width}").type(spelling)
    if value and abs(value) < 2.0 ** (np.finfo(value).nmant + 1):
        return False
    try:
        exact = Decimal(spelling)
    except ArithmeticError:
        return True
    if np.isinf(value) or not value:
        return exact != 0
    return "e" not in spelling.lower() and exact not in (Decimal(float(value)), Decimal(str(value)))


def _is_lost(spellings: list[str], kind: pa.DataType, notation: Notation) -> bool:
    """Whether any of these is not the float that it parses as, or is a NaN that stands for null."""
    nan_is_null = "nan" in notation.null_words
    return any(_is_changed(each, kind) or (nan_is_null and "nan" in each.lower()) for each in spellings)


def _is_designation(spelling: str) -> bool:
    """Whether this is a whole number that is padded with zeros, or too long for a double."""
    digits = spelling.lstrip("+-")
    return digits.isdigit() and (re.match("0.", digits) is not None or float(digits) >= EXACT_IN_DOUBLE)


class Inference:
    """Finds the type of one column from its cells, a block at a time, remembering what it need not retry."""

    def __init__(self, notation: Notation) -> None:
        self._notation = notation
        self._is_tidy = not notation.decimal_comma
        self._has_fractions = self._is_text = False
        self.has_null_words = False
        self.non_number: str | None = None  # what keeps a column that is mostly numbers from being numbers

    def __call__(self, text: pa.Array) -> pa.Array:
        """Whole numbers, doubles, booleans or nulls if that loses nothing, and otherwise the text itself."""
        if self._is_text:
            return text
        if text.null_count == len(text):
            return pa.nulls(len(text))
        if self._is_tidy and (values := self._numbers(text)) is not None:
            return values
        self._is_tidy = False
        cells = without_null_words(text, self._notation)
        self.has_null_words |= cells.null_count > text.null_count
        if cells.null_count == len(text):
            return pa.nulls(len(text))
        if (values := self._numbers(as_arrow_spells(cells, self._notation))) is not None:
            return values
        if (
            pc.is_in(pc.ascii_lower(cells), strings("true", "false")).true_count
            == len(text) - cells.null_count
        ):
            return cells.cast(pa.bool_())
        self._is_text, self.non_number = True, self._non_number(cells.drop_null())
        return text

    def _numbers(self, text: pa.Array) -> pa.Array | None:
        for kind in () if self._has_fractions else (pa.int64(), pa.uint64()):
            if (integers := cast_or_none(text, kind)) is not None:
                if not len(_zero_led(text)):
                    return integers
                break
        if (floats := cast_or_none(text, pa.float64(), probe=not self._has_fractions)) is None:
            return None
        doubtful = _doubtful(text, floats)
        if _is_lost(doubtful, pa.float64(), self._notation) or any(map(_is_designation, doubtful)):
            return None
        if self._is_tidy and not self._has_fractions and pc.starts_with(text, "+").true_count:
            return None  # they may be whole numbers, whose plus sign Arrow refuses
        self._has_fractions = True
        return floats

    def _non_number(self, cells: pa.Array) -> str | None:
        if pc.match_substring_regex(cells[:200], _LIKE_A_NUMBER).true_count * 2 <= len(cells[:200]):
            return None
        spelt = as_arrow_spells(cells, self._notation)
        if cast_or_none(spelt, pa.float64()) is None:
            return str(cells[first_failure(spelt, lambda part: cast_or_none(part, pa.float64()))].as_py())
        long = cells.filter(pc.match_substring_regex(spelt, r"^-?[1-9]\d{15,}(\.\d*)?$"))
        return str(long[0].as_py()) if len(long) else None


def first_failure(text: pa.Array, attempt: Callable[[pa.Array], pa.Array | None]) -> int:
    """The index of the first value of those for which `attempt` gives None."""
    start, end = 0, len(text)
    while end - start > 1:
        middle = (start + end) // 2
        start, end = (start, middle) if attempt(text[start:middle]) is None else (middle, end)
    return start


def parse(text: pa.Array, kind: pa.DataType, notation: Notation, name: str, strict: bool = False) -> pa.Array:
    """The cells of column `name` as values of a given type, or `RowError`.

    A decimal becomes the nearest float. Under `strict`, for a type that nobody chose for this very
    text, that float must hold every digit written, and `007` is not taken for 7.
    """

    def attempt(part: pa.Array) -> pa.Array | None:
        return _parsed(part, kind, notation, strict)

    if (values := attempt(text)) is not None:
        return values
    row = first_failure(text, attempt)
    remedy = (
        "Correct it." if strict else f"Correct it, or give the column another type: --type {name}=string."
    )
    raise RowError(row, f"column {name!r} has {text[row].as_py()[:60]!r}, which {kind} cannot hold. {remedy}")


def _parsed(text: pa.Array, kind: pa.DataType, notation: Notation, strict: bool) -> pa.Array | None:
    types = pa.types
    if kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return text.cast(kind)
    if text.null_count == len(text):
        return pa.nulls(len(text), kind)
    is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind)
    if (
        is_number
        and not notation.decimal_comma
        and (values := _number(text, kind, notation, strict)) is not None
    ):
        return values
    cells = without_null_words(text, notation)
    if is_number:
        cells = as_arrow_spells(cells, notation)
        if (values := _number(cells, kind, notation, strict)) is None and types.is_integer(kind):
            return _number(pc.replace_substring_regex(cells, r"\.0*$", ""), kind, notation, strict)
        return values
    if types.is_boolean(kind):
        if (values := cast_or_none(cells, kind)) is not None:
            return values
        cells = pc.replace_substring_regex(cells, "(?i)^(t|y|yes)$", "1")
        cells = pc.replace_substring_regex(cells, "(?i)^(f|n|no)$", "0")
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return _lists(cells, kind, notation, strict)
    return pa.nulls(len(text), kind) if cells.null_count == len(text) else cast_or_none(cells, kind)


def _number(text: pa.Array, kind: pa.DataType, notation: Notation, strict: bool) -> pa.Array | None:
    if (values := cast_or_none(text, kind)) is None or values.null_count == len(text):
        return values
    if pa.types.is_integer(kind):
        padded = _zero_led(text)
        is_lost = len(padded) and pc.match_substring_regex(padded, r"^-?0." if strict else "[xX]").true_count
        return None if is_lost else values
    if pa.types.is_floating(kind):
        if _is_lost(_doubtful(text, values), kind, notation):
            return None
        if strict and kind != pa.float64() and not holds_every_digit(values, text):
            return None
    return values


def holds_every_digit(floats: pa.Array, numbers: pa.Array) -> bool:
    """Whether each short float, printed to some number of digits, is the number that was written."""
    held, written = (to_numpy(each.drop_null().cast(pa.float64())) for each in (floats, numbers))
    differ = np.isfinite(written) & (held != written)
    held, written = held[differ], written[differ]
    agrees, unit = np.zeros(len(held), bool), 10 ** np.floor(np.log10(np.abs(written)))
    for digits in range(2, 15):
        step = unit / 10**digits
        agrees |= np.isclose(np.rint(held / step) * step, written, rtol=1e-15, atol=0)
    return bool(agrees.all())


def _lists(cells: pa.Array, kind: pa.DataType, notation: Notation, strict: bool) -> pa.Array | None:
    """Arrays written as `[1,2]` or `1 2`. One of fixed size is flattened, whatever its shape."""
    inner = kind.value_type
    try:
        if not pa.types.is_primitive(inner):
            rows: Sequence[object] = [cell and json.loads(cell) for cell in cells.to_pylist()]
            return pa.array(rows, kind)
        if pa.types.is_fixed_size_list(kind):
            cells = pc.replace_substring(pc.replace_substring(cells, "[", ""), "]", "")
        cells = pc.ascii_trim(cells, "[]() ")
        has_commas = pc.match_substring(cells, ",").true_count
        lists = pc.split_pattern(cells, ",") if has_commas else pc.ascii_split_whitespace(cells)
        if (empty := pc.is_in(cells, strings(""))).true_count:
            lists = pc.if_else(empty, pa.scalar([], lists.type), lists)
        if (values := _parsed(pc.ascii_trim(lists.values, '" '), inner, notation, strict)) is None:
            return None
        return pa.ListArray.from_arrays(lists.offsets, values, mask=cells.is_null()).cast(kind)
    except (ValueError, TypeError, OverflowError, RecursionError):
        return None
