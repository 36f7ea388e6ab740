"""Position columns that a file lacks, worked out from those that it has."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hats_core.arrays import Floats, contiguous, from_numpy
from hats_core.convert.axes import Axis
from hats_core.convert.text_angles import floats_of, text_to_degrees
from hats_core.convert.text_values import Notation, holds, null_where, without_null_words
from hats_core.keys import is_text
from hats_import.readers.meaning import make_field
from hats_import.readers.positions.frames import StatedFrame

# By the ending that CDS gives a part's label, how many of it make an hour or a degree.
_PARTS_IN_WHOLE = {"m": 60, "dm": 600, "s": 3600, "ds": 36_000, "cs": 360_000}


@dataclass(frozen=True)
class AngleInParts:
    """An angle in several columns, such as `DE-`, `DEd`, `DEm` and `DEs`."""

    name: str  # the column of whole hours or degrees
    degrees_in_whole: float
    fractions: tuple[tuple[str, int], ...]  # each column, and how many of its unit make a whole
    sign: str | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.name, *(name for name, _ in self.fractions), *filter(None, [self.sign]))

    def read_degrees(self, table: pa.Table, notation: Notation) -> Floats:
        """NaN where the parts make no angle. Blank minutes or seconds are how a rough position is given."""
        whole = _read_numbers(table[self.name], notation, np.nan)
        total, is_negative = np.abs(whole), np.signbit(whole)
        for name, count in self.fractions:
            part = _read_numbers(table[name], notation, 0)
            is_negative |= np.signbit(part)
            most = count if count < 3600 else count // 60
            total += np.where(np.abs(part) <= most, np.abs(part) / count, np.nan)
        if self.sign:
            signs = contiguous(table[self.sign]).cast(pa.string())
            is_negative |= holds(pc.match_substring_regex(signs, "^ *[-\N{MINUS SIGN}]"))
        return np.where(is_negative, -total, total) * self.degrees_in_whole


def _read_numbers(column: pa.ChunkedArray, notation: Notation, blank: float) -> Floats:
    cells = contiguous(column)
    if not is_text(cells.type):
        return np.where(np.isnan(numbers := floats_of(cells)), blank, numbers)
    numbers = text_to_degrees(cells.cast(pa.string()), notation, None, False)
    if not np.isnan(numbers).any():
        return numbers
    return np.where(holds(without_null_words(cells, notation).is_valid()), numbers, blank)


@dataclass(frozen=True)
class AngleInColumn:
    """An angle in one column, in any unit or notation."""

    axis: Axis
    degrees_in_unit: float | None

    @property
    def name(self) -> str:
        return self.axis.name

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.name,)

    def read_degrees(self, table: pa.Table, notation: Notation) -> Floats:
        return self.axis.in_degrees(contiguous(table[self.name]), self.degrees_in_unit, notation)[1]


@dataclass(frozen=True)
class DerivedPositions:
    """How a file's own angles become two columns of ICRS degrees."""

    names: tuple[str, str]
    lon: AngleInParts | AngleInColumn
    lat: AngleInParts | AngleInColumn
    frame: StatedFrame

    @property
    def columns(self) -> tuple[str, ...]:
        """Those of the file that are read."""
        return (*self.lon.columns, *self.lat.columns)

    @property
    def fields(self) -> list[pa.Field]:
        return [
            make_field(name, pa.float64(), {"unit": "deg", "ucd": f"{ucd};meta.main", "description": text})
            for name, ucd, text in (
                (self.names[0], "pos.eq.ra", "Right ascension (ICRS)"),
                (self.names[1], "pos.eq.dec", "Declination (ICRS)"),
            )
        ]

    def add_to(self, table: pa.Table, notation: Notation | None) -> pa.Table:
        """The table with the two columns last. An impossible angle is left as it is, to be reported."""
        lon, lat = (
            np.array(each.read_degrees(table, notation or Notation())) for each in (self.lon, self.lat)
        )
        good = Axis("", False, False).is_possible(lon) & Axis("", True, False).is_possible(lat)
        lon[good], lat[good] = self.frame.to_icrs(lon[good], lat[good])
        table = table.drop_columns([name for name in self.names if name in table.column_names])
        for name, degrees in zip(self.names, (lon, lat), strict=True):
            table = table.append_column(name, null_where(from_numpy(np.isnan(degrees)), from_numpy(degrees)))
        return table


def find_angles_in_parts(names: Sequence[str]) -> Iterator[tuple[AngleInParts, AngleInParts]]:
    """Each position that is given in parts under CDS's labels, such as `RAh` or `RA1950h` and the rest."""
    by_lower = {name.lower(): name for name in names}

    def find_angle(before: str, whole: str, after: str, degrees: float) -> AngleInParts | None:
        found = [(by_lower.get(before + end + after), count) for end, count in _PARTS_IN_WHOLE.items()]
        fractions = tuple((name, count) for name, count in found if name)
        if before + whole + after not in by_lower or not fractions or fractions[0][1] > 600:
            return None
        # VizieR's FITS and SQL forms cannot have a minus in a name.
        signs = (by_lower.get(before + mark + after) for mark in ("-", "_", "sign", "_sign", "sgn"))
        return AngleInParts(
            by_lower[before + whole + after], degrees, fractions, next(filter(None, signs), None)
        )

    for name in by_lower:
        if match := re.fullmatch(r"ra([\w.]{0,8}?)([hd])(_?[bj]?\d{0,4})", name):
            middle, whole, after = match.groups()
            lon = find_angle(f"ra{middle}", whole, after, 15 if whole == "h" else 1)
            lat = find_angle(f"de{middle}", "d", after, 1) or find_angle(f"dec{middle}", "d", after, 1)
            if lon and lat:
                yield lon, lat
