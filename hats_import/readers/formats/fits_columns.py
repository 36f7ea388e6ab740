"""The columns of a FITS table: how each is stored, and its values as an Arrow array."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hats_core.arrays import from_numpy, numbers_of, to_numpy
from hats_core.convert.columns import gather_cells
from hats_core.convert.text_values import Notation, bytes_of, null_where, parse, strings
from hats_core.errors import DataError
from hats_import.readers.formats.fits_header import FitsHeader

_STORED = {"L": "u1", "X": "u1", "B": "u1", "A": "u1", "I": "i2", "J": "i4", "K": "i8", "E": "f4", "D": "f8"}
_STORED |= {"C": "c8", "M": "c16", "P": "u4", "Q": "i8"}
# Several strings in one cell: `20A5` and `20A:SSTR5` give their length, and `20A:SSTR5/044` their separator.
_STRINGS_FORM = re.compile(r"A(?:\(\d*\))?(?::SSTR)?([1-9]\d*)(?:/(\d{3}))?")
# The offsets by which the standard stores integers of the other signedness.
_OTHER_SIGN = {("B", -128): "i1", ("I", 2**15): "u2", ("J", 2**31): "u4", ("K", 2**63): "u8"}
_ASTROPY_FILL = 999_999  # wrapped to fit the column


@dataclass(frozen=True)
class FitsColumn:
    name: str
    code: str  # the letter of TFORM for its values
    offset: int  # in the row
    repeat: int
    descriptor: str = ""  # P or Q, if the row only points at an array in the heap
    shape: tuple[int, ...] = ()  # of a cell, slowest axis first; for text, the last is its length
    scale: float = 1
    zero: float = 0
    null: int | str | None = None
    separator: str | None = None  # between the strings of one cell, where they have no one length
    decimals: int | None = None  # only in an ASCII table, where every column is stored as text
    keeps_nan: bool = False  # the standard has NaN for null, but an export tells the two apart
    marks_nulls: bool = False  # in an export: text that begins with NUL is null, as is a list at offset 0

    @property
    def stored(self) -> tuple[np.dtype, int]:
        """The type and number of the items that a row holds."""
        if self.decimals is not None:
            return np.dtype("u1"), self.repeat
        if self.descriptor:
            return np.dtype(_STORED[self.descriptor]), 2
        return np.dtype(_STORED[self.code]), -(-self.repeat // 8) if self.code == "X" else self.repeat

    @property
    def item_type(self) -> np.dtype:
        return np.dtype(_STORED[self.code])

    @property
    def has_other_sign(self) -> bool:
        return self.scale == 1 and (self.code, self.zero) in _OTHER_SIGN

    @property
    def nbytes(self) -> int:
        return self.stored[0].itemsize * self.stored[1]

    def array(self, items: np.ndarray, encoding: str | None, flatten: bool) -> pa.Array:
        """The cells of rows whose stored items, in native byte order, have shape (rows, items)."""
        if self.decimals is not None:
            return self._ascii_values(_text(items, encoding))
        if self.separator:
            return _split_text(_text(items, encoding), self.separator)
        if self.code == "X":
            items = np.unpackbits(items, axis=1, count=self.repeat)
        shape, items = self.shape, items[:, : math.prod(self.shape)]
        if (lacking := math.prod(shape) - items.shape[1]) > 0:  # the last string may be short
            items = np.pad(items, ((0, 0), (0, lacking)))
        if self.code == "A":
            characters, shape = items.reshape(-1, shape[-1]), shape[:-1]
            values = _text(characters, encoding)
            if self.marks_nulls:
                values = null_where(from_numpy(characters[:, 0] == 0), values)
        else:
            values = self._values(items.reshape(-1))
        return gather_cells(values, shape, flatten)

    def heap_bytes(self, descriptors: np.ndarray) -> np.ndarray:
        counts = descriptors[:, 0].astype(np.int64)
        return -(-counts // 8) if self.code == "X" else counts * np.dtype(_STORED[self.code]).itemsize

    def heap_array(self, descriptors: np.ndarray, data: bytes, encoding: str | None) -> pa.Array:
        """The cells of rows whose arrays lie end to end in `data`."""
        counts = descriptors[:, 0].astype(np.int64)
        offsets = from_numpy(np.append(0, np.cumsum(counts)).astype(np.int32))
        items = np.frombuffer(data, f">{_STORED[self.code]}").astype(_STORED[self.code])
        if self.code == "A" and len(self.shape) > 1:
            return _cut_text(counts, items, self.shape[-1], encoding)
        if self.code == "A":
            buffers = [None, offsets.buffers()[1], pa.py_buffer(items)]
            text = _decoded(pa.Array.from_buffers(pa.string(), len(counts), buffers), encoding)
            return _split_text(text, self.separator) if self.separator else text
        if self.code == "X":
            padding = -counts % 8
            items = np.unpackbits(items)[
                np.arange(counts.sum()) + np.repeat(np.cumsum(padding) - padding, counts)
            ]
        return pa.ListArray.from_arrays(offsets, self._values(items))

    def _values(self, items: np.ndarray) -> pa.Array:
        if self.code == "X":
            return from_numpy(items.astype(bool))
        if self.code == "L":
            is_true = items == ord("T")
            return null_where(from_numpy(~is_true & (items != ord("F"))), from_numpy(is_true))
        if self.code in "CM":
            scaled = self._scaled(items)
            return pa.StructArray.from_arrays(
                [from_numpy(scaled.real), from_numpy(scaled.imag)], ["real", "imag"]
            )
        if items.dtype.kind == "f" and not self.keeps_nan:
            return _with_nan_as_null(self._scaled(items))
        if not isinstance(self.null, int) or items.dtype.kind == "f":
            return from_numpy(self._scaled(items))
        is_null = items == self.null
        return null_where(from_numpy(is_null), from_numpy(self._scaled(np.where(is_null, 0, items))))

    def _scaled(self, items: np.ndarray) -> np.ndarray:
        if self.scale == 1 and self.zero == 0:
            return items
        if self.scale == 1 and items.dtype.kind in "iu" and isinstance(self.zero, int):
            if self.decimals is None and (other := _OTHER_SIGN.get((self.code, self.zero))):
                return items.view(other) ^ np.array(self.zero, other)
            extremes = (int(items.min(initial=0)) + self.zero, int(items.max(initial=0)) + self.zero)
            if extremes[0] >= -(2**63) and extremes[1] < 2**63:
                return items.astype(np.int64) + self.zero
            raise ValueError(f"TZERO takes column {self.name!r} out of the range of 64-bit integers")
        return items.astype(np.result_type(items.dtype, np.float64)) * float(self.scale) + float(self.zero)

    def _ascii_values(self, text: pa.Array) -> pa.Array:
        if self.null is not None:
            text = null_where(pc.is_in(pc.ascii_trim(text, " "), strings(str(self.null).strip())), text)
        if self.code == "A":
            return text
        values = parse(text, pa.int64() if self.code == "I" else pa.float64(), Notation(), self.name)
        numbers = numbers_of(values)
        if self.code != "I" and self.decimals:  # a number with no point has one implied
            has_point = pc.match_substring(text, ".").fill_null(True)
            numbers = np.where(to_numpy(has_point), numbers, numbers / 10**self.decimals)
        return null_where(values.is_null(), from_numpy(self._scaled(numbers)))


def _with_nan_as_null(floats: np.ndarray) -> pa.Array:
    values, is_valid = from_numpy(floats), floats == floats
    if is_valid.all():
        return values
    return pa.Array.from_buffers(
        values.type, len(values), [from_numpy(is_valid).buffers()[1], values.buffers()[1]]
    )


def _text(characters: np.ndarray, encoding: str | None) -> pa.Array:
    count, width = characters.shape
    offsets = np.arange(0, (count + 1) * width, width, dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(np.ascontiguousarray(characters).reshape(-1))]
    return _decoded(pa.Array.from_buffers(pa.string(), count, buffers), encoding)


def _cut_text(counts: np.ndarray, characters: np.ndarray, width: int, encoding: str | None) -> pa.Array:
    """Cells of these numbers of characters, end to end, as lists of strings. A cell's last may be short."""
    lengths = -(-counts // width)
    firsts = np.append(0, np.cumsum(lengths))
    starts = (
        np.repeat(np.cumsum(counts) - counts - firsts[:-1] * width, lengths) + np.arange(firsts[-1]) * width
    )
    buffers = [
        None,
        pa.py_buffer(np.append(starts, len(characters)).astype(np.int32)),
        pa.py_buffer(characters),
    ]
    texts = _decoded(pa.Array.from_buffers(pa.string(), len(starts), buffers), encoding)
    return pa.ListArray.from_arrays(from_numpy(firsts.astype(np.int32)), texts)


def _split_text(text: pa.Array, separator: str) -> pa.Array:
    lists = pc.split_pattern(text, separator)
    return pc.if_else(pc.is_in(text, strings("")), pa.scalar([], lists.type), lists)


def _decoded(raw: pa.Array, encoding: str | None) -> pa.Array:
    """Text as the standard has it: it ends at the first NUL, and trailing spaces are padding."""
    text = pc.ascii_rtrim(raw, " \0")
    offsets, data = bytes_of(text)
    data = data[: offsets[-1]]
    if data.min(initial=1) > 0 and data.max(initial=0) < 128:
        return text
    cells = text.view(pa.binary()).to_pylist()
    return pa.array(
        [cell.partition(b"\0")[0].rstrip(b" ").decode(encoding or "utf-8") for cell in cells], pa.string()
    )


def table_columns(header: FitsHeader) -> list[FitsColumn]:
    """Every column that a header declares. Raises `ValueError` if they do not fit its rows."""
    columns, offset = [], 0
    for number in header.column_numbers:
        form = str(header.values.get(f"TFORM{number}")).strip().upper()
        common: dict[str, Any] = {
            "name": header.column_name(number),
            "scale": header.values.get(f"TSCAL{number}", 1),
            "zero": _exact_offset(header.values.get(f"TZERO{number}") or 0),
            "null": header.values.get(f"TNULL{number}"),
        }
        if header.values["XTENSION"] == "TABLE" and (
            match := re.fullmatch(r"([AIFED])(\d+)(?:\.(\d+))?", form)
        ):
            start = max(header.count(f"TBCOL{number}") - 1, 0)
            column = FitsColumn(
                code=match[1], offset=start, repeat=int(match[2]), decimals=int(match[3] or 0), **common
            )
        elif match := re.match(r"(\d*)([PQ]?)([LXBAIJKEDCM])", form):
            repeat, code = int(match[1] or 1), match[3]
            strings_form = _STRINGS_FORM.search(form) if code == "A" else None
            width, separator = strings_form.groups() if strings_form else (None, None)
            dimensions = str(header.values.get(f"TDIM{number}", ""))
            if match[2] and code == "A":
                shape = _dimensions(dimensions) or ((0, int(width)) if width and not separator else ())
            else:
                shape = _shape(dimensions, repeat, code, 0 if separator else int(width or 0))
            column = FitsColumn(
                code=code,
                offset=offset,
                repeat=repeat,
                descriptor=match[2] * bool(repeat),
                shape=shape,
                separator=chr(int(separator)) if separator else None,
                **common,
            )
        else:
            raise ValueError(f"TFORM{number} is {form}")
        offset = column.offset + column.nbytes
        if offset > header.count("NAXIS1") or not all(
            isinstance(common[k], int | float) for k in ("scale", "zero")
        ):
            raise ValueError(f"column {column.name!r} is declared wrongly")
        columns.append(column)
    return columns


def _exact_offset(zero: Any) -> Any:
    """Some writers print the offset of unsigned 64-bit integers as a double, 9.223372036854776E18."""
    return 2**63 if isinstance(zero, int) and 2**63 - 10**4 < zero < 2**63 + 10**4 else zero


def _dimensions(text: str) -> tuple[int, ...]:
    shape = tuple(map(int, re.findall(r"\d+", text)))[::-1]
    return shape if all(shape) else ()


def _shape(dimensions: str, repeat: int, code: str, string_width: int) -> tuple[int, ...]:
    shape = _dimensions(dimensions)
    if shape and math.prod(shape) <= repeat:
        return shape
    if 0 < string_width < repeat:
        return -(-repeat // string_width), string_width
    return () if repeat == 1 and code != "A" else (repeat,)


def settle_null(
    column: FitsColumn,
    is_by_astropy: bool,
    find_stored: Callable[[FitsColumn, set[int]], set[int]] | None,
    where: object,
) -> tuple[FitsColumn, str | None]:
    """The column with `null` as a stored value, and a warning if the header could mean another.

    For unsigned integers, the standard compares `TNULL` with the stored value, before `TZERO` is added, and
    astropy writes the value after. `find_stored` tells which of some values a column stores. It is None if
    the user says what stands for null.
    """
    null, zero = column.null, column.zero
    if not isinstance(null, int) or not isinstance(zero, int) or not zero or column.code not in "BIJK":
        return column, None
    limits, shifted = np.iinfo(column.item_type), null - zero
    if not limits.min <= null <= limits.max:
        return replace(column, null=shifted), None
    if not column.has_other_sign or not limits.min <= shifted <= limits.max:
        return column, None
    if find_stored is None:
        return replace(column, null=None), None
    if is_by_astropy and (null - _ASTROPY_FILL) % 2**limits.bits == 0:
        return replace(column, null=shifted), None  # its default, which nobody else would choose
    found = find_stored(column, {null, shifted})
    doubt = (
        f"In column {column.name!r} of {where}, TNULL = {null} could mean the value {null} or {null + zero}"
    )
    if len(found) == 2:
        raise DataError(
            f"{doubt}, and both occur. Say which is null: --null {column.name}={null} as astropy writes it, "
            f"or --null {column.name}={null + zero} as the FITS standard has it (null)."
        )
    # A column seldom holds, by chance, the one value of the two that is not its null.
    is_physical = is_by_astropy and null != limits.max and null not in found
    taken, rule = (null, "astropy writes it") if is_physical else (null + zero, "the FITS standard has it")
    warning = f"{doubt}. {taken} is taken for null, as {rule}. --null {column.name}=VALUE says otherwise."
    return replace(column, null=shifted if is_physical else null), warning if found else None
