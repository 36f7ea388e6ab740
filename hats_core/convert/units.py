"""Units, which each format spells in its own way."""

from __future__ import annotations

import warnings
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from astropy.units import UnitBase


def parse_unit(text: str) -> UnitBase | None:
    """The Astropy unit that this spells, or None."""
    from astropy import units

    for style in ("generic", "cds"):
        unit = units.Unit(text, format=style, parse_strict="silent")
        if not isinstance(unit, units.UnrecognizedUnit):
            return unit
    return None


@lru_cache(maxsize=256)
def spell_unit(text: str, style: str) -> str | None:
    """A unit as the standard that Astropy calls `style` spells it, or None if that has no such unit."""
    from astropy import units

    if (unit := parse_unit(text)) is None:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("error", units.UnitsWarning)  # Astropy only warns of some that it lacks
        for spell in (lambda: text, lambda: unit.to_string(style)):
            try:
                if units.Unit(spell(), format=style) == unit:
                    return spell()
            except (ValueError, units.UnitsWarning):
                continue
    return None
