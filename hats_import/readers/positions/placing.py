"""A reason for each row that has no place on the sky."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from hats_core.arrays import Floats, Mask, contiguous, from_numpy, to_numpy
from hats_core.convert.axes import Axis
from hats_core.convert.text_values import Notation, holds, numbers_of, without_null_words
from hats_core.keys import is_text
from hats_core.sky.healpix import KEY_COLUMN, KEY_END
from hats_import.readers.source import MALFORMED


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
