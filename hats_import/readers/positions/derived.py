"""Position columns that a file lacks, worked out from those that it has."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hats_core.arrays import Floats, contiguous, from_numpy, is_list
from hats_core.convert.axes import Axis
from hats_core.convert.cells import list_lengths
from hats_core.convert.stated_frames import StatedFrame, mark_unconverted
from hats_core.convert.text_angles import floats_of, known_degrees_in, text_to_degrees
from hats_core.convert.text_values import Notation, holds, null_where, without_null_words
from hats_core.keys import is_text
from hats_core.parquet.voparquet import field_meaning
from hats_core.positions import POSITION_UCDS, position_candidates, position_frame
from hats_import.readers.meaning import make_field
from hats_import.readers.positions.motions import DerivedMotions

# By the ending that CDS gives a part's label, how many of it make an hour or a degree.
_PARTS_IN_WHOLE = {"m": 60, "dm": 600, "s": 3600, "ds": 36_000, "cs": 360_000}
_PARTS_IN_WHOLE |= {"min": 60, "arcmin": 60, "sec": 3600, "arcsec": 3600}
_TITLES, _ORIGIN_MARK = ("Right ascension (ICRS)", "Declination (ICRS)"), ", from "
_PAIR_PATTERNS = (
    r"^(?P<a>\S+?)[,;]?\s+(?P<b>\S+)$",
    r"^(?P<a>[^,;]+?)\s*[,;]\s*(?P<b>[^,;]+)$",
    r"^(?P<a>.*[^eE\s])\s*(?P<b>[-+\x{2212}]\d.*)$",
    r"^(?P<a>\S+\s+\S+\s+\S+)\s+(?P<b>\S+\s+\S+\s+\S+)$",
)
_PAIR_NAME = re.compile(r"(?i)_?ra[\W_]*(j?2000)?[\W_]*dec?[\W_]*(j?2000|icrs|deg)?\W*|sky_?coords?")
_VAGUE_PAIR_NAME = re.compile(r"(?i)(sky_?|s_)?(pos|position|point|coo|coords?|coordinates?)")
# Where the alerts of ZTF and Rubin keep the detection that they announce.
ALERT_STRUCTS = ("candidate", "diasource")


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
class AngleInCell(AngleInColumn):
    """An angle inside a cell: a field of a struct, the only element of an array, or one of a pair."""

    path: tuple[str, ...]  # the column, and then any fields
    place: int | None = None  # in a pair

    @property
    def columns(self) -> tuple[str, ...]:
        return self.path[:1]

    def read_degrees(self, table: pa.Table, notation: Notation) -> Floats:
        cells = contiguous(table[self.path[0]])
        for name in self.path[1:]:
            if not pa.types.is_struct(cells.type) or name not in cells.type.names:
                return np.full(len(table), np.nan)
            cells = pc.struct_field(cells, [cells.type.get_field_index(name)])
        if is_list(cells.type):
            lengths = list_lengths(cells)
            is_wrong = lengths != (1 if self.place is None else 2)
            cells = cells.flatten().take(
                pa.array(np.cumsum(lengths) - lengths + (self.place or 0), mask=is_wrong)
            )
        elif is_text(cells.type):
            cells = pc.ascii_trim(cells.cast(pa.string()), "[]() ")
            cells = cells if self.place is None else split_pairs(cells)[self.place]
        elif self.place is not None:
            return np.full(len(table), np.nan)
        return self.axis.in_degrees(cells, self.degrees_in_unit, notation)[1]


def split_pairs(cells: pa.Array) -> list[pa.Array]:
    """The two angles of each cell of text; nulls where it does not fall into two."""
    return list(pc.coalesce(*(pc.extract_regex(cells, pattern) for pattern in _PAIR_PATTERNS)).flatten())


@dataclass(frozen=True)
class DerivedPositions:
    """How a file's own angles become two columns of ICRS degrees."""

    names: tuple[str, str]
    lon: AngleInParts | AngleInColumn
    lat: AngleInParts | AngleInColumn
    frame: StatedFrame
    motions: DerivedMotions | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        """Those of the file that are read."""
        return (*self.lon.columns, *self.lat.columns, *(self.motions.columns if self.motions else ()))

    def extend(self, schema: pa.Schema) -> pa.Schema:
        """A file's own columns, and then those that are derived from them."""
        added = [*self.fields, *(self.motions.fields if self.motions else ())]
        if self.motions or not self.frame.is_icrs:
            schema = mark_unconverted(schema)
        names = {field.name for field in added}
        return pa.schema([*(field for field in schema if field.name not in names), *added])

    @property
    def fields(self) -> list[pa.Field]:
        fields = []
        for name, angle, ucd, title in zip(
            self.names, (self.lon, self.lat), POSITION_UCDS["equatorial"], _TITLES, strict=True
        ):
            origin = f"{_ORIGIN_MARK}{angle.name}" if isinstance(angle, AngleInCell) else ""
            meaning = {"unit": "deg", "ucd": f"{ucd};meta.main", "description": title + origin}
            fields.append(make_field(name, pa.float64(), meaning))
        return fields

    def add_to(self, table: pa.Table, notation: Notation | None) -> pa.Table:
        """The table with the derived columns last. An impossible angle is left as it is, to be reported."""
        lon, lat = (
            np.array(each.read_degrees(table, notation or Notation())) for each in (self.lon, self.lat)
        )
        good = Axis("", False, False).is_possible(lon) & Axis("", True, False).is_possible(lat)
        added = dict(zip(self.names, (lon, lat), strict=True))
        if self.motions:
            added |= self.motions.read(table, notation, self.frame, np.where(good, lon, np.nan), lat)
        lon[good], lat[good] = self.frame.to_icrs(lon[good], lat[good])
        table = table.drop_columns([name for name in added if name in table.column_names])
        for name, numbers in added.items():
            table = table.append_column(name, null_where(from_numpy(np.isnan(numbers)), from_numpy(numbers)))
        return table


def find_origin(field: pa.Field) -> str | None:
    """For a catalog's position column that an import took from inside cells, where it took it from."""
    title, _, origin = field_meaning(field).get("description", "").partition(_ORIGIN_MARK)
    return origin if title in _TITLES and origin else None


def find_angles_in_parts(names: Sequence[str]) -> Iterator[tuple[AngleInParts, AngleInParts]]:
    """Each position that is given in parts under CDS's labels, such as `RAh` or `RA1950h` and the rest."""
    by_lower = {name.lower(): name for name in names}

    def find_angle(before: str, whole: str, after: str, degrees: float) -> AngleInParts | None:
        found = [(by_lower.get(before + end + after), count) for end, count in _PARTS_IN_WHOLE.items()]
        fractions = tuple(sorted(((name, count) for name, count in found if name), key=lambda each: each[1]))
        if before + whole + after not in by_lower or not fractions or fractions[0][1] > 600:
            return None
        # VizieR's FITS and SQL forms cannot have a minus in a name.
        signs = (by_lower.get(before + mark + after) for mark in ("-", "_", "sign", "_sign", "sgn"))
        return AngleInParts(
            by_lower[before + whole + after], degrees, fractions, next(filter(None, signs), None)
        )

    for name in by_lower:
        if match := re.fullmatch(r"ra([\w.]{0,8}?)(h|hrs?|hours?|d)(_?[bj]?\d{0,4})", name):
            middle, whole, after = match.groups()
            lon = find_angle(f"ra{middle}", whole, after, 1 if whole == "d" else 15)
            lats = (find_angle(f"{de}{middle}", d, after, 1) for de in ("de", "dec") for d in ("d", "deg"))
            lat = next(filter(None, lats), None)
            if lon and lat:
                yield lon, lat


def struct_fields(fields: Iterable[pa.Field], path: tuple[str, ...] = ()) -> dict[tuple[str, ...], pa.Field]:
    """By its path, each field of the structs among these columns, to any depth."""
    found = {}
    for field in fields:
        if path:
            found[*path, field.name] = field
        if pa.types.is_struct(field.type):
            found |= struct_fields(field.type, (*path, field.name))
    return found


def find_struct_positions(schema: pa.Schema) -> list[tuple[str, str]]:
    """The pairs of fields, such as `candidate.ra` and `candidate.dec`, that are most likely the position."""
    structs: dict[str, list[pa.Field]] = {}
    for path, field in struct_fields(schema).items():
        structs.setdefault(".".join(path[:-1]), []).append(field)
    pairs = []
    for name, fields in structs.items():
        own = pa.schema(fields)
        equatorial = [pair for pair in position_candidates(own) if not position_frame(own, *pair)]
        pairs += [(f"{name}.{lon}", f"{name}.{lat}") for lon, lat in equatorial]
    return [pair for pair in pairs if pair[0].rpartition(".")[0].lower() in ALERT_STRUCTS] or pairs


def find_pairs(schema: pa.Schema, is_sexagesimal: Callable[[str], bool] = lambda name: False) -> list[str]:
    """The columns that hold both angles in each cell. One named `pos` may as well hold pixels."""

    def is_pair(field: pa.Field) -> bool:
        kind, meaning = field.type, field_meaning(field)
        if not (is_text(kind) or kind == pa.null() or (is_list(kind) and getattr(kind, "list_size", 2) == 2)):
            return False
        if _PAIR_NAME.fullmatch(field.name) or meaning.get("ucd", "").lower().partition(";")[0] == "pos.eq":
            return True
        is_angle = known_degrees_in(meaning.get("unit", "")) is not None
        return bool(_VAGUE_PAIR_NAME.fullmatch(field.name)) and (is_angle or is_sexagesimal(field.name))

    return [field.name for field in schema if is_pair(field)]
