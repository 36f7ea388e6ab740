"""Give rows their place on the sky: positions in degrees, and a reason for each row that has none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hats_core.arrays import Floats, Mask, contiguous, from_numpy, to_numpy
from hats_core.convert.units import parse_unit
from hats_core.errors import DataError
from hats_core.format.voparquet import field_meaning
from hats_core.positions import unit_in_name
from hats_core.sky.healpix import KEY_COLUMN, KEY_END
from hats_import.readers.source import MALFORMED
from hats_import.readers.text.angles import degrees_in, floats_of, known_degrees_in, text_to_degrees
from hats_import.readers.text.values import Notation, holds, numbers_of, without_null_words
from hats_import.readers.types.widening import is_text


@dataclass(frozen=True)
class Axis:
    """One of the two position columns."""

    name: str
    is_latitude: bool
    in_hours: bool  # whether sexagesimal text is, unless it says otherwise
    unit: str | None = None  # that of a file that gives none

    @property
    def is_misnamed(self) -> bool:
        """Whether the name gives another unit than the degrees that are stored."""
        return known_degrees_in(unit_in_name(self.name) or "") not in (None, 1)

    def name_in(self, names: Sequence[str], where: object) -> str:
        """This column in a file, which may spell it in another case."""
        alike = [self.name] if self.name in names else [n for n in names if n.lower() == self.name.lower()]
        if len(alike) != 1:
            raise DataError(
                f"{where} has no column {self.name!r}, which holds the positions of the other rows. "
                "Rename its column, or leave the file out."
            )
        return alike[0]

    def scale(self, field: pa.Field, where: object) -> float | None:
        """The degrees in the unit of this column of a file; None if it has no unit that is known."""
        unit = field_meaning(field).get("unit", "").strip("- ")
        for text in (unit, self.unit):
            if text and (scale := degrees_in(text)):
                return scale
        if scale := known_degrees_in(unit_in_name(field.name) or ""):
            return scale
        if unit and (known := parse_unit(unit)) is not None and known != 1:
            raise DataError(
                f"Column {field.name!r} of {where} is in {unit}, which is no angle. "
                "Name the position columns with --ra and --dec, or give their unit in a --schema file."
            )
        return None

    def check_type(self, kind: pa.DataType, where: object) -> None:
        types = pa.types
        if not (
            types.is_integer(kind)
            or types.is_floating(kind)
            or types.is_decimal(kind)
            or types.is_null(kind)
            or is_text(kind)
        ):
            raise DataError(
                f"Column {self.name!r} of {where} is {kind}, which cannot be a position. "
                "Name the position columns with --ra and --dec."
            )

    def in_degrees(
        self, cells: pa.Array, scale: float | None, notation: Notation | None
    ) -> tuple[pa.Array, Floats]:
        """The column as it is to be stored, and as doubles that are NaN where it has no angle."""
        if is_text(cells.type):
            degrees = text_to_degrees(cells.cast(pa.string()), notation or Notation(), scale, self.in_hours)
        elif scale in (None, 1):
            degrees = floats_of(cells)
            if pa.types.is_integer(cells.type) or cells.type in (pa.float32(), pa.float64()):
                return cells, degrees
        else:
            degrees = floats_of(cells) * scale
        if self.is_latitude and scale not in (None, 1):  # a pole in radians may have been rounded up
            slack = 1e-5 if cells.type == pa.float32() else 1e-9
            degrees = np.where(np.abs(degrees) <= 90 + slack, np.clip(degrees, -90, 90), degrees)
        return from_numpy(degrees), degrees

    def is_possible(self, degrees: Floats) -> Mask:
        """A longitude wraps, but not so often that a mark for a missing value, such as -999, would pass."""
        low, high = (-90, 90) if self.is_latitude else (-360, 720)
        return (degrees >= low) & (degrees <= high)


class Faults:
    """The first fault of each row of a table."""

    def __init__(self, table: pa.Table) -> None:
        self.good = np.ones(len(table), bool)
        self._found: list[tuple[np.ndarray, str, pa.Array | None]] = []
        if MALFORMED in table.column_names:
            lines = contiguous(table[MALFORMED])
            self._require(
                to_numpy(lines.is_null()), "its fields do not match the columns of the header", lines
            )

    def check_angles(self, axis: Axis, cells: pa.Array, degrees: Floats, notation: Notation | None) -> None:
        if (possible := axis.is_possible(degrees)).all():
            return
        given = without_null_words(cells, notation or Notation()) if is_text(cells.type) else cells
        self._require(holds(given.is_valid()), f"{axis.name} is missing")
        self._require(~np.isnan(degrees), f"{axis.name} is not an angle", cells)
        self._require(np.isfinite(degrees), f"{axis.name} is infinite")
        self._require(
            possible,
            f"{axis.name} is outside {'-90 to 90' if axis.is_latitude else '-360 to 720'} degrees",
            cells,
        )

    def check_keys(self, keys: pa.Array) -> None:
        if keys.null_count:
            self._require(holds(keys.is_valid()), f"{KEY_COLUMN} is missing")
        if keys.null_count < len(keys):
            cells = numbers_of(keys)
            self._require((cells >= 0) & (cells < KEY_END), f"{KEY_COLUMN} is no cell of order 29", keys)

    def _require(self, passes: Mask, reason: str, shown: pa.Array | None = None) -> None:
        if len(rows := np.flatnonzero(self.good & ~passes)):
            self.good[rows] = False
            self._found.append((rows, reason, shown))

    def __bool__(self) -> bool:
        return bool(self._found)

    def first(self) -> tuple[int, str]:
        """The first bad row and what is wrong with it."""
        rows, reason, shown = min(self._found, key=lambda found: found[0][0])
        return int(rows[0]), reason if shown is None else f"{reason} ({shown[rows[0]].as_py()!r:.80})"

    def reasons(self) -> pa.Array:
        """The reason for each bad row, in order."""
        numbers = np.zeros(len(self.good), np.int8)
        for number, (rows, _, _) in enumerate(self._found):
            numbers[rows] = number
        return pa.array([reason for _, reason, _ in self._found]).take(from_numpy(numbers[~self.good]))
