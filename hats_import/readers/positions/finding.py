"""Find a job's position columns, their frame and their epoch, and add them to the files that lack them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

import pyarrow as pa
import pyarrow.compute as pc

from hats_core.arrays import contiguous, is_list
from hats_core.convert.axes import Axis
from hats_core.convert.cells import list_lengths
from hats_core.convert.stated_frames import StatedFrame, find_motions
from hats_core.convert.text_angles import SEXAGESIMAL
from hats_core.errors import ArgumentError, DataError, listed, require_columns
from hats_core.parquet.voparquet import field_meaning
from hats_core.positions import (
    find_main_pair,
    find_position_columns,
    is_named_in_hours,
    named_pairs,
    position_candidates,
    position_frame,
)
from hats_core.roles import has_motion_name
from hats_core.sky.healpix import KEY_COLUMN
from hats_import.readers.cleaning import missing_keys
from hats_import.readers.discovery import Discovery
from hats_import.readers.positions.agreement import OTHER_FRAMES, settle_epoch, settle_frame, settle_roles
from hats_import.readers.positions.derived import (
    AngleInCell,
    AngleInColumn,
    AngleInParts,
    DerivedPositions,
    find_angles_in_parts,
    find_origin,
    find_pairs,
    find_struct_positions,
    split_pairs,
    struct_fields,
)
from hats_import.readers.positions.motions import ICRS_MOTION_NAMES, DerivedMotions
from hats_import.readers.source import InputFile, distinct_headers, header_fields
from hats_import.readers.spec import InputSpec
from hats_import.readers.types.casts import unencoded_type

_PLAIN_NAMES, _ICRS_NAMES = ("ra", "dec"), ("ra_icrs", "dec_icrs")
_OLD_EQUINOX = re.compile(r"(?i)_?b?(1875|1900|1950)")
_MAIN_LONGITUDE = re.compile(r"(?i)_?ra[_.]?(m?deg|rad|j?2000|icrs)*")

_SAMPLE_BYTES = 64 << 10

_Angles = tuple[AngleInParts, AngleInParts] | tuple[AngleInColumn, AngleInColumn]


@dataclass(frozen=True)
class InputPositions:
    """The files, with any columns that are derived, and where the positions are in them."""

    files: Sequence[InputFile]
    axes: tuple[Axis, ...] = ()  # longitude and latitude, or neither
    frame: str | None = None  # galactic or ecliptic
    epoch: str | None = None
    warnings: tuple[str, ...] = ()
    are_in_structs: bool = False  # as those of alerts are
    roles: Mapping[str, str] | None = (
        None  # the properties that name the columns of the epoch and the motions
    )


def find_positions(
    spec: InputSpec, found: Discovery, files: Sequence[InputFile], given: pa.Schema
) -> InputPositions:
    """The positions of these files, of whose columns a schema file says what is `given`."""
    if not spec.has_positions:
        return InputPositions(files)
    leaves = {file.location for file in found.files if file.in_catalog}  # whose positions are final
    others = [file for file in files if file.location not in leaves]
    notes: list[str] = []
    if not spec.ra_column and len(assigned := named_pairs(spec.assign)) == 1:
        spec = replace(spec, ra_column=assigned[0][0], dec_column=assigned[0][1])
    if not (spec.ra_column or spec.dec_column) and others and (exported := _find_exported(others[0])):
        spec = replace(spec, ra_column=exported[0], dec_column=exported[1])
    if (spec.frame or spec.target_frame) not in OTHER_FRAMES:
        angles = {id(each.schema): _find_own_angles(spec, each, given) for each in distinct_headers(others)}
        stated = [
            (file, own, _frame_of(spec, file, own[0].name))
            for file in others
            if (own := angles[id(file.schema)])
        ]
        _check_convertible(stated)
        if names := _name_derived_columns(spec, stated):
            derived = {file: DerivedPositions(names, own[0], own[1], frame) for file, own, frame in stated}
            derived = _with_motions(spec, derived)
            files = [replace(file, derived=_if_needed(derived.get(file), file)) for file in files]
            others = [file for file in files if file.location not in leaves]
            spec = replace(spec, ra_column=names[0], dec_column=names[1])
            notes += _conversion_warnings(stated, names)
    if spec.target_positions not in (None, (spec.ra_column, spec.dec_column)):
        raise ArgumentError(
            f"The catalog's position columns are {' and '.join(spec.target_positions or ())}. "
            "Leave out --ra and --dec, and give columns of other names those with --rename."
        )
    headers = distinct_headers(files)
    axes, frame = _find_axes(spec, found, headers, given)
    notes += _header_warnings(spec, headers, axes)
    frame = settle_frame(spec, found, others if axes else [], axes, frame)
    epoch = settle_epoch(spec, found, others if axes else [], axes)
    lons = (file.derived.lon for file in headers if file.derived)
    are_in_structs = any(isinstance(lon, AngleInCell) and len(lon.path) > 1 for lon in lons)
    roles = settle_roles(spec, found, others, axes) if axes else None
    return InputPositions(files, axes, frame, epoch, tuple(notes), are_in_structs, roles)


def _find_exported(file: InputFile) -> tuple[str, str] | None:
    """The positions of the galactic or ecliptic catalog from which a file was exported, if it was."""
    if not any(frame.is_exported for frame in file.frames.values()):
        return None
    return find_main_pair(file.schema, "galactic") or find_main_pair(file.schema, "ecliptic")


def _frame_of(spec: InputSpec, file: InputFile, name: str) -> StatedFrame:
    frame = file.frame_of(name)
    return StatedFrame(epoch=frame.epoch) if spec.frame else frame


def _find_own_angles(spec: InputSpec, file: InputFile, given: pa.Schema) -> _Angles | None:
    """A file's own equatorial position. An append names the catalog's columns, which may be derived."""
    ra, dec, schema = spec.ra_column, spec.dec_column, file.schema
    if ra in file.assigned and ra not in schema.names:
        return None
    if (ra, dec) in (_PLAIN_NAMES, _ICRS_NAMES) and not {ra, dec} <= set(schema.names):
        stored = [field for field in spec.target_schema or () if field.name in (ra, dec)]
        origins = {field.name: find_origin(field) for field in stored}
        if in_cells := _find_angles_in_cells(file, origins.get(ra), origins.get(dec), given):
            return in_cells
        ra = dec = None
        if any(origins.values()):
            return None  # any other position would not be of the same thing as the catalog's
    if in_cells := _find_angles_in_cells(file, ra, dec, given):
        return in_cells
    in_parts = [each for each in find_angles_in_parts(schema.names) if ra in (None, each[0].name)]
    in_parts.sort(key=lambda each: not file.frame_of(each[0].name).is_icrs)
    parts = {name for pair in in_parts for angle in pair for name in angle.columns}
    pair = None
    if not (ra and in_parts) and {ra, dec} <= {None, *schema.names}:
        with suppress(DataError):  # raised again, once it is known that no other file has positions
            pair = find_position_columns(pa.schema(f for f in schema if f.name not in parts), ra, dec)
    if not (pair or ra or dec) and file.frames:  # other files' positions of an old equinox are never guessed
        by_plain = {_OLD_EQUINOX.sub("", name): name for name in schema.names if _OLD_EQUINOX.search(name)}
        if len(pairs := named_pairs(by_plain)) == 1:
            pair = by_plain[pairs[0][0]], by_plain[pairs[0][1]]
    if spec.target_schema is not None and _OLD_EQUINOX.search(ra or ""):
        return None  # the catalog holds them unconverted
    if in_parts and not (pair and _MAIN_LONGITUDE.fullmatch(pair[0])):
        return in_parts[0]
    if not pair or (position_frame(schema, *pair) and not spec.frame):
        return None
    lon, lat = _make_axes(pair, given, is_equatorial=True)
    return (
        AngleInColumn(lon, lon.scale(schema.field(lon.name), file.location)),
        AngleInColumn(lat, lat.scale(schema.field(lat.name), file.location)),
    )


def _find_angles_in_cells(
    file: InputFile, ra: str | None, dec: str | None, given: pa.Schema
) -> _Angles | None:
    """A position that lies inside cells: the one that is named, or else any, if no columns hold one."""
    schema = file.schema
    if not (ra or dec) and (position_candidates(schema) or any(find_angles_in_parts(schema.names))):
        return None
    fields = {(field.name,): field for field in schema} | struct_fields(schema)
    paths = {".".join(path): path for path in reversed(fields)}
    sample = cache(partial(file.sample, _SAMPLE_BYTES))

    def first_cells(name: str) -> pa.Array:
        return contiguous(table[name]).drop_null()[:20] if (table := sample()) is not None else pa.nulls(0)

    def is_sexagesimal(name: str) -> bool:
        if (cells := first_cells(name)).type != pa.string() or not len(cells):
            return False
        return all(pc.match_substring_regex(part, SEXAGESIMAL).true_count for part in split_pairs(cells))

    def has_one_element(name: str) -> bool:
        if not is_list(kind := schema.field(name).type):
            return False
        if pa.types.is_fixed_size_list(kind):
            return bool(kind.list_size == 1)
        return is_list((cells := first_cells(name)).type) and set(list_lengths(cells)) == {1}

    if not (ra and dec):
        opened = pa.schema(f.with_type(f.type.value_type) if is_list(f.type) else f for f in schema)
        pairs = [pair for pair in position_candidates(opened) if all(map(has_one_element, pair))]
        pairs = pairs or find_struct_positions(schema) or [(n, n) for n in find_pairs(schema, is_sexagesimal)]
        if ra in paths and len(paths[ra or ""]) > 1:  # its partner lies beside it
            pairs = [pair for pair in named_pairs(paths) if pair[0] == ra] or pairs
        pairs = [pair for pair in pairs if ra in (None, pair[0]) and dec in (None, pair[1])]
        if len(pairs) > 1:
            raise DataError(
                f"In {file}, several things could be the position: {listed(' and '.join(p) for p in pairs)}. "
                "Choose one with --ra and --dec (ra_column and dec_column)."
            )
        ra, dec = pairs[0] if pairs else (None, None)
    if not ra or not dec or not {ra, dec} <= set(paths):
        return None
    is_pair = ra == dec and not any(ra in pair for pair in named_pairs(schema.names))
    if not (is_pair or len(paths[ra]) > 1 or has_one_element(ra)):
        return None
    lon, lat = (
        AngleInCell(
            axis, axis.scale(fields[paths[axis.name]], file), paths[axis.name], place if is_pair else None
        )
        for place, axis in enumerate(_make_axes((ra, dec), given, is_equatorial=True))
    )
    return lon, lat


def _name_derived_columns(
    spec: InputSpec, stated: Sequence[tuple[InputFile, _Angles, StatedFrame]]
) -> tuple[str, str] | None:
    """The names of the position columns, unless every file has them as they are to be stored."""
    named = (spec.ra_column or "", spec.dec_column or "")
    lacking = [
        (file, own)
        for file, own, frame in stated
        if isinstance(own[0], AngleInParts | AngleInCell)
        or not frame.is_icrs
        or (named == _ICRS_NAMES and own[0].name.lower() != named[0])
    ]
    if not lacking:
        return None
    if spec.target_schema is not None:
        is_other = spec.target_positions not in (None, named) and type(lacking[0][1][0]) is AngleInColumn
        return None if is_other else spec.target_positions or named
    file, (lon, lat) = lacking[0]
    is_one_element = isinstance(lon, AngleInCell) and len(lon.path) == 1 and lon.place is None
    if is_one_element and all(frame.is_icrs for _, _, frame in stated):
        return lon.name, lat.name
    taken = {
        name.lower() for file in distinct_headers([file for file, _ in lacking]) for name in file.schema.names
    }
    is_indirect = all(isinstance(own[0], AngleInParts | AngleInCell) for _, own in lacking)
    if is_indirect and taken.isdisjoint(_PLAIN_NAMES) and named != _ICRS_NAMES:
        return _PLAIN_NAMES
    if not taken.isdisjoint(_ICRS_NAMES):
        raise DataError(
            f"{lon.name} and {lat.name} of {file} must be converted to ICRS, and the names for that, "
            f"{' and '.join(_ICRS_NAMES)}, are taken. Name those columns with --ra and --dec, or rename them."
        )
    return _ICRS_NAMES


def _with_motions(
    spec: InputSpec, derived: dict[InputFile, DerivedPositions]
) -> dict[InputFile, DerivedPositions]:
    """With proper motions in ICRS, if any positions are converted or the catalog has such columns."""
    target = spec.target_schema
    if target is not None and set(ICRS_MOTION_NAMES) <= set(target.names):
        names = ICRS_MOTION_NAMES
    elif all(each.frame.is_icrs for each in derived.values()):
        return derived
    elif target is None:
        names = ICRS_MOTION_NAMES
    elif found := find_motions(target):
        names = found[0]
    else:
        return derived
    by_header: dict[object, DerivedMotions | None] = {}
    for file, positions in derived.items():
        if (key := (id(file.schema), positions.frame)) not in by_header:
            by_header[key] = DerivedMotions.of(file, positions.frame, names, target)
        derived[file] = replace(positions, motions=by_header[key])
    return derived


def _if_needed(derived: DerivedPositions | None, file: InputFile) -> DerivedPositions | None:
    if derived is None:
        return None
    is_there = type(derived.lon) is AngleInColumn and derived.lon.name.lower() == derived.names[0].lower()
    if is_there and derived.frame.is_icrs and not derived.motions:
        return None
    motions = [name for name in file.assigned if has_motion_name(name)]
    if motions and not derived.frame.is_icrs:
        raise ArgumentError(
            f"The proper motions of {file} are converted from {derived.frame} before --assign applies, so "
            f"{motions[0]} would not fit its positions. Use --rename and --unit, or assign to another name."
        )
    if assigned := [name for name in derived.columns if name in file.assigned]:
        raise ArgumentError(
            f"The positions of {file} are worked out from {assigned[0]} before --assign applies. "
            f"Assign to {derived.names[0]} and {derived.names[1]}, or give a unit with --unit."
        )
    return derived


def _check_convertible(stated: Sequence[tuple[InputFile, _Angles, StatedFrame]]) -> None:
    for file, (lon, lat), frame in stated:
        if not frame.is_convertible:
            raise DataError(
                f"{lon.name} and {lat.name} of {file} are in {frame}, which cannot be converted. Convert "
                "them or, if they are icrs, galactic or ecliptic, say so with --frame (frame)."
            )


def _conversion_warnings(
    stated: Sequence[tuple[InputFile, _Angles, StatedFrame]], names: tuple[str, str]
) -> Iterator[str]:
    first = {str(frame): (file, own) for file, own, frame in reversed(stated) if not frame.is_icrs}
    for frame, (file, (lon, lat)) in first.items():
        yield (
            f"{lon.name} and {lat.name} of {file} are in {frame}. They are converted to ICRS, in the columns "
            f"{names[0]} and {names[1]}."
        )


def _make_axes(names: tuple[str, str], given: pa.Schema, is_equatorial: bool) -> tuple[Axis, Axis]:
    ra, dec = names
    units = {field.name: field_meaning(field).get("unit") for field in given if field.name in names}
    ra_unit = units.get(ra) or ("h" if is_equatorial and ra != dec and is_named_in_hours(ra, dec) else None)
    return Axis(ra, False, is_equatorial, ra_unit), Axis(dec, True, False, units.get(dec))


def _find_axes(
    spec: InputSpec, found: Discovery, headers: Sequence[InputFile], given: pa.Schema
) -> tuple[tuple[Axis, ...], str | None]:
    """The position columns, as the first file that shows any has them, and their frame if it is special."""
    ra, dec, frame = spec.ra_column, spec.dec_column, None
    schemas = [
        pa.schema(
            given.field(f.name) if f.name in given.names and not f.metadata else f for f in header_fields(h)
        )
        for h in headers
    ]
    if found.catalogs and not ra and not dec:
        stored = found.catalogs[0].properties
        if {stored.ra_column, stored.dec_column} <= set(schemas[0].names):
            ra, dec = stored.ra_column, stored.dec_column
            frame = stored.frame if stored.frame in ("galactic", "ecliptic") else None
    named = {name for name in (ra, dec) if name}
    fits = (named <= set(schema.names) if named else position_candidates(schema) for schema in schemas)
    number = next((number for number, fit in enumerate(fits) if fit), None)
    if number is None and not named and (spec.use_healpix_29 or all(map(_has_only_keys, headers))):
        return (), None
    schema, where = schemas[number or 0], headers[number or 0]
    require_columns(named, schema.names, str(where))
    try:
        ra, dec = find_position_columns(schema, ra, dec)
    except DataError as error:
        if KEY_COLUMN in headers[0].schema.names and number is None:
            raise DataError(f"{where}: {str(error).removesuffix('.')}, or pass --use-healpix-29.") from None
        raise DataError(" ".join([f"{where}: {error}", *headers[number or 0].notes])) from None
    frame = spec.frame or spec.target_frame or frame or position_frame(schema, ra, dec)
    return _make_axes((ra, dec), given, frame not in OTHER_FRAMES), frame


def _has_only_keys(source: InputFile) -> bool:
    """Whether a file has `_healpix_29`, and no two columns that could be positions under other names."""
    kinds = [field.type for field in header_fields(source)]
    open_kinds = [kind for kind in kinds if pa.types.is_floating(kind) or kind == pa.null()]
    return KEY_COLUMN in source.schema.names and len(open_kinds) < 2


def _header_warnings(spec: InputSpec, headers: Sequence[InputFile], axes: Sequence[Axis]) -> Iterator[str]:
    """Check what each header says of the positions."""
    if not axes and not spec.use_healpix_29:
        yield f"The input has no position columns, so its rows are placed by {KEY_COLUMN} alone."
    if misnamed := [axis.name for axis in axes if axis.is_misnamed]:
        yield f"Positions are stored in degrees, whatever the name says: {listed(misnamed)}."
    for source in headers:
        if spec.use_healpix_29 and KEY_COLUMN not in source.schema.names:
            raise missing_keys(source.location)
        for axis in axes:
            field = source.position_field(axis)
            axis.check_type(unencoded_type(field.type), source.location)
            unit = field_meaning(field).get("unit", "").strip("- ")
            if axis.scale(field, source.location) is None and unit:
                raise DataError(
                    f"The unit of {axis.name} in {source.location}, {unit!r}, is not known. Give one that "
                    f"is, such as --unit {axis.name}=deg."
                )
