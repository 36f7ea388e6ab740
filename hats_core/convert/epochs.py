"""Epochs as users and catalogs write them, as Julian years."""

import math
import numbers
from contextlib import suppress

from hats_core.errors import ArgumentError

YEAR_RANGE = (-10_000, 20_000)  # beyond these a number is surely a Julian date, or a modified one


def parse_epoch(text: str) -> float | None:
    """The Julian year that text such as ``2016.0``, ``J2016``, ``B1950`` or ``2016-01-01`` spells, if any."""
    text = text.strip()
    with suppress(ValueError):
        return year if math.isfinite(year := float(text.removeprefix("J"))) else None
    from astropy.time import Time

    with suppress(ValueError):
        return float(Time(text, scale="tt").jyear)
    return None


def to_epoch(value: object, name: str) -> float:
    """The Julian year of a number, a text or an Astropy `Time`."""
    year = parse_epoch(value) if isinstance(value, str) else getattr(value, "jyear", value)
    if not isinstance(year, numbers.Real) or not YEAR_RANGE[0] < float(year) < YEAR_RANGE[1]:
        raise ArgumentError(
            f"{name} must be a Julian year such as 2016.0 or 'J2016', or an Astropy Time, not {value!r}."
        )
    return float(year)


def format_epoch(year: float) -> str:
    """As `hats_coordinate_epoch` spells a Julian year, such as ``J2016`` or ``J2015.5``."""
    return f"J{year!r}".removesuffix(".0")
