"""Angles as catalogs write them, in any unit or in sexagesimal notation, as degrees."""

import math
import re
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hats_core.arrays import Floats, from_numpy, numbers_of, to_numpy
from hats_core.convert.text_values import (
    Notation,
    as_arrow_spells,
    cast_or_none,
    holds,
    null_where,
    strings,
    without_null_words,
)
from hats_core.convert.units import parse_unit

_DEGREES_IN = {
    r"(decimal[ _]?)?deg(rees?|s)?\b.*|d|°|d+:?m+:?s+(\.s+)?": 1.0,
    r"rad(ians?)?": math.degrees(1),
    r"h|(decimal[ _]?)?(hrs?|hours?)|hour ?angle|h+:?m+:?s+(\.s+)?": 15.0,
    r"arcmin": 1 / 60,
    r"arcsec": 1 / 3600,
    r"mas": 1 / 3_600_000,
}
DECIMAL_NUMBER = r"(?i)^-?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
SEXAGESIMAL = (
    r"^(?P<sign>[+-]?)\s*(?P<whole>\d{1,3})(?P<mark>\s*[:hd°]\s*|\s+)(?P<minutes>\d{1,2}(?:\.\d*)?)"
    r"(?:(?:\s*[:m'′’]\s*|\s+)(?P<seconds>\d{1,2}(?:\.\d*)?))?\s*(?:[ms'′\"″”]|'')?$"
)


# Degrees, minutes and seconds between dots, as the sky models of radio astronomy have them.
DOTTED = r"^([+-]?\d{1,3})\.(\d\d?)\.(\d\d?(?:\.\d*)?)$"


@cache
def known_degrees_in(unit: str) -> float | None:
    """How many degrees one of the usual units of angle is; None for any other text."""
    text = unit.strip("\"' ").lower()
    return next((degrees for pattern, degrees in _DEGREES_IN.items() if re.fullmatch(pattern, text)), None)


@cache
def degrees_in(unit: str) -> float | None:
    """How many degrees one of a unit is; None if it is not known to be an angle."""
    if degrees := known_degrees_in(unit):
        return degrees
    known = parse_unit(unit)
    return float(known.to("deg")) if known is not None and known.is_equivalent("deg") else None


def floats_of(values: pa.Array) -> Floats:
    """Numbers as doubles, with NaN for null."""
    doubles = values.cast(pa.float64(), safe=False)
    if not doubles.null_count:
        return to_numpy(doubles)
    return np.where(to_numpy(doubles.is_valid()), numbers_of(doubles), np.nan)


def text_to_degrees(text: pa.Array, notation: Notation, scale: float | None, in_hours: bool) -> Floats:
    """Degrees, or NaN where a cell is no angle.

    `scale` is the degrees in the column's unit, if it has one. Without one, sexagesimal text that
    does not mark its own unit is in hours if `in_hours`.
    """
    plain = None if notation.decimal_comma else cast_or_none(text, pa.float64())
    if plain is not None:
        return floats_of(plain) * scale if scale else floats_of(plain)
    cells = without_null_words(text, notation)
    # No angle has thousands, so a point and a comma can each mean only one thing.
    cells = as_arrow_spells(pc.replace_substring(cells, ",", "."), Notation())
    cells = pc.ascii_rtrim(pc.utf8_rtrim(cells, "°"), " ") if not scale or scale == 1 else cells
    is_decimal = pc.match_substring_regex(cells, DECIMAL_NUMBER)
    degrees = floats_of(null_where(pc.invert(is_decimal), cells)) * (scale or 1)
    if len(rest := np.flatnonzero(holds(pc.invert(is_decimal)))):
        unmarked = scale if scale in (1, 15) else 15 if in_hours else 1
        cells = cells.take(from_numpy(rest))
        if scale or not in_hours:  # some programs write a right ascension so in degrees, and others in hours
            cells = pc.replace_substring_regex(cells, DOTTED, r"\1:\2:\3")
        degrees[rest] = _sexagesimal(cells, unmarked)
    return degrees


def _sexagesimal(cells: pa.Array, unmarked: float) -> Floats:
    sign, whole, mark, minutes, seconds = pc.extract_regex(cells, SEXAGESIMAL).flatten()
    has_seconds = ~holds(lacking := pc.is_in(seconds, strings("")))
    units, sixtieths = floats_of(whole), floats_of(minutes)
    rest = np.where(has_seconds, floats_of(null_where(lacking, seconds)), 0)
    scale = np.where(holds(pc.match_substring_regex(mark, "[d°]")), 1, unmarked)
    scale = np.where(holds(pc.match_substring(mark, "h")), 15, scale)
    degrees = (units * 3600 + sixtieths * 60 + rest) * scale / 3600
    # Seconds that were rounded up to 60 are common, and mean what they say.
    possible = (sixtieths < 60) & (rest <= 60) & (degrees <= 360) & ~(has_seconds & (sixtieths % 1 != 0))
    return np.where(possible, np.where(holds(pc.starts_with(sign, "-")), -degrees, degrees), np.nan)
