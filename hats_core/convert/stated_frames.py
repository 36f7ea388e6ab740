"""The frame, equinox and epoch that a header states for its positions."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from hats_core.arrays import Floats
from hats_core.convert.units import conversion_factor, field_unit
from hats_core.parquet.voparquet import FRAME_KEYWORD
from hats_core.roles import NOT_IN_ICRS, find_all, find_role, with_mark
from hats_core.sky.healpix import ARCSEC, radec_to_vectors
from hats_core.sky.motion import Offsets, move_points
from hats_core.sky.points import Points

MOTION_UNIT = "mas/yr"
_BASELINE_YEARS = 10  # over which a motion is followed, to convert it
_FIRST_FK5_YEAR = 1984  # the FITS standard takes an earlier equinox, with no frame named, for FK4
_YEAR = re.compile(r"(?i)\s*([BJ]?)\s*((?:1[6-9]|2[01])\d\d(?:\.\d*)?|(?<=J)-?\d{1,5}(?:\.\d*)?)\s*")
_EPOCH_IN_TEXT = re.compile(r"(?i)\bep(?:och)?\b\.?\s*(?:of|[=:])?\s*([BJ]?\s?\d{4}(?:\.\d+)?)")
_EQUINOX_IN_TEXT = re.compile(
    r"(?i)(?:\beq(?:uinox)?\b\.?\s*(?:of|[=:])?\s*|\b(?=[BJ]\d)|\((?=\d{4}(?:\.\d+)?\))|(?=\b19[05]0\b))"
    r"([BJ]?\s?\d{4}(?:\.\d+)?)(?![\d+-])"
)
_EQUINOX_IN_NAME = re.compile(r"(?i)(?<!\d)([BJ]?(?:1855|1875|1900|1950|2000))(?!\d)")
_SYSTEMS = {"EQ_FK4": "FK4", "EQ_FK5": "FK5", "FK4-NO-E": "FK4NoETerms", "GALACTIC": "Galactic"}
_SYSTEMS |= {"FK4NOETERMS": "FK4NoETerms", "ICRF": "ICRS", "BARYCENTRIC": "ICRS", "J2000": "FK5"}
_USUAL_EQUINOX = {"FK4": "B1950", "FK4NoETerms": "B1950", "FK5": "J2000"}


@dataclass(frozen=True)
class StatedFrame:
    """A system as astropy's class is named, or as the file has it. Years are such as `B1950`."""

    system: str = "ICRS"
    equinox: str | None = None
    epoch: str | None = None
    is_exported: bool = False  # from a catalog in this frame, so that no equatorial columns are preferred

    @classmethod
    def of(cls, system: object = None, equinox: object = None, epoch: object = None) -> StatedFrame:
        """From a header's values, any of which may be missing."""
        name, year = str(system or "").strip().upper(), _spell_year(equinox)
        name = _SYSTEMS.get(name, name) or ({"B": "FK4", "J": "FK5"}[year[0]] if year else "ICRS")
        usual = _USUAL_EQUINOX.get(name)
        return cls(name, usual and (_spell_year(equinox, usual[0]) or usual), _spell_year(epoch))

    @property
    def is_icrs(self) -> bool:
        """FK5 at J2000 counts: surveys use the two names alike, and they agree to 0.04 arcsec."""
        return self.system == "ICRS" or (self.system, self.equinox) == ("FK5", "J2000")

    @property
    def is_convertible(self) -> bool:
        return self.is_icrs or self.system in (*_USUAL_EQUINOX, "Galactic")

    def __str__(self) -> str:
        return f"{self.system} at equinox {self.equinox}" if self.equinox else self.system

    def for_column(self, name: str) -> StatedFrame:
        """A header speaks for a whole table, so a name such as `RAJ2000` or `RA1950` overrules it."""
        if "icrs" in name.lower():
            return StatedFrame(epoch=self.epoch)
        if match := _EQUINOX_IN_NAME.search(name):
            named = StatedFrame.of(equinox=match[1])
            return self if named.equinox == self.equinox else replace(named, epoch=self.epoch)
        return self

    def to_icrs(self, lon: Floats, lat: Floats, years_later: float = 0) -> tuple[Floats, Floats]:
        """Degrees in this frame, at or after its epoch, as ICRS degrees. No proper motion is applied."""
        if self.is_icrs or not len(lon):
            return lon, lat
        from astropy import coordinates, units
        from astropy.time import Time

        settings = {"equinox": Time(self.equinox, scale="tt")} if self.equinox else {}
        if self.system.startswith("FK4"):  # it turns slowly against the distant sky
            settings["obstime"] = Time(self.epoch or self.equinox, scale="tt") + years_later * units.yr
        stated = getattr(coordinates, self.system)(lon * units.deg, lat * units.deg, **settings)
        icrs = stated.transform_to(coordinates.ICRS())
        return np.asarray(icrs.ra.deg), np.asarray(icrs.dec.deg)

    def motions_to_icrs(self, lon: Floats, lat: Floats, east: Floats, north: Floats) -> tuple[Floats, Floats]:
        """Proper motions in mas/yr, at positions in this frame, as those in ICRS. NaN stands for none.

        They turn with the axes, and lose the part that is only FK4's own turning.
        """
        found = np.full((2, len(lon)), np.nan)
        rows = np.isfinite(lon + lat) & (np.isfinite(east) | np.isfinite(north))
        radians = _BASELINE_YEARS * ARCSEC / 1000
        offsets = Offsets(
            *(np.nan_to_num(each[rows], posinf=0, neginf=0) * radians for each in (east, north))
        )
        start = Points(lon[rows], lat[rows])
        end = radec_to_vectors(*self.to_icrs(*move_points(start, offsets, turn=False)[0], _BASELINE_YEARS))
        ra, dec = self.to_icrs(*start)
        depth = (end * radec_to_vectors(ra, dec)).sum(axis=-1)
        axes = radec_to_vectors(ra + 90, np.zeros_like(dec)), radec_to_vectors(ra, dec + 90)
        found[:, rows] = [(end * axis).sum(axis=-1) / depth / radians for axis in axes]
        return found[0], found[1]


def find_motions(schema: pa.Schema) -> tuple[tuple[str, str], tuple[float, float]] | None:
    """The one pair of proper motions, and what turns each into mas/yr; None if either is in doubt."""
    east, north = find_role(schema, "pmra"), find_role(schema, "pmdec")
    if len(east) != 1 or len(north) != 1:
        return None
    names = east[0], north[0]
    a, b = (conversion_factor(field_unit(schema.field(name)) or MOTION_UNIT, MOTION_UNIT) for name in names)
    return (names, (a, b)) if a and b else None


def mark_unconverted(schema: pa.Schema) -> pa.Schema:
    """The schema in which no proper motion can be taken for that of positions in ICRS."""
    names = {*find_all(schema, "pmra"), *find_all(schema, "pmdec")}
    return pa.schema(with_mark(field, NOT_IN_ICRS) if field.name in names else field for field in schema)


def _spell_year(value: object, letter: str = "") -> str | None:
    if not (match := _YEAR.fullmatch(str(value))):
        return None
    year = float(match[2])
    return f"{match[1].upper() or letter or ('B' if year < _FIRST_FK5_YEAR else 'J')}{year:.12g}"


def frame_of_keywords(keywords: Mapping[str, object]) -> StatedFrame | None:
    """What the keywords of a FITS header, or their like in another format, state; None if nothing."""
    values = {key.upper(): value for key, value in keywords.items()}
    system, equinox = values.get("RADESYS") or values.get("RADECSYS"), _spell_year(values.get("EQUINOX"))
    epoch = _spell_year(values.get("EPOCH"))
    # EPOCH is the old name of EQUINOX, but no catalog has its equinox at a year such as 2016.
    if not equinox and epoch and str(system).upper() != "ICRS" and _EQUINOX_IN_NAME.fullmatch(epoch):
        values["EQUINOX"], epoch = values["EPOCH"], None
    epoch = _spell_year(f"J{values.get('JEPOCH') or ''}") or _spell_year(values.get("BEPOCH"), "B") or epoch
    frame = StatedFrame.of(system, values.get("EQUINOX"), epoch)
    if frame.system.startswith("FK4") and not epoch and isinstance(day := values.get("MJD-OBS"), int | float):
        return replace(frame, epoch=_spell_year(round(2000 + (day - 51544.5) / 365.25, 3), "J"))
    frame = replace(frame, is_exported=FRAME_KEYWORD in values)
    return frame if system or frame != StatedFrame() else None


def frame_of_description(text: str) -> StatedFrame | None:
    """What words such as "Right ascension (B1950), Ep=1983.5" state; None if nothing."""
    epoch = match[1] if (match := _EPOCH_IN_TEXT.search(text)) else None
    rest = _EPOCH_IN_TEXT.sub("", text)
    system = match[0] if (match := re.search(r"ICRS|FK[45]", rest)) else None
    equinoxes = _EQUINOX_IN_TEXT.findall(rest)
    if not equinoxes and epoch and (epoch.startswith("B") or re.search(r"(?i)equinox", rest)):
        equinoxes = [epoch]
    # A Julian year other than 2000 is an epoch, unless it is called an equinox.
    if (
        equinoxes
        and not re.search(r"(?i)\beq", rest)
        and re.match(r"J(?!2000)|20(?!00)|19[89]", equinoxes[0])
    ):
        epoch = epoch or equinoxes[0]
        equinoxes = []
    if not (system or equinoxes or epoch):
        return None
    return StatedFrame.of(system, next(iter(equinoxes), None), epoch)
