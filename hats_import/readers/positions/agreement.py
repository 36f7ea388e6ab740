"""The one frame and the one epoch of a job's rows. Files that state others are refused."""

from __future__ import annotations

from collections.abc import Sequence

from hats_core.convert.axes import Axis
from hats_core.convert.epochs import parse_epoch
from hats_core.errors import DataError
from hats_core.format.properties import Properties
from hats_core.parquet.voparquet import field_meaning
from hats_core.positions import (
    find_main_pair,
    position_frame,
)
from hats_core.roles import NO_COLUMN, find_role
from hats_core.sky.frames import EQUATORIAL
from hats_import.readers.discovery import Discovery
from hats_import.readers.source import ANY_COLUMN, InputFile, distinct_headers
from hats_import.readers.spec import IGNORE_EPOCH, InputSpec

OTHER_FRAMES = ("galactic", "ecliptic")


def settle_frame(
    spec: InputSpec, found: Discovery, files: Sequence[InputFile], axes: Sequence[Axis], named: str | None
) -> str | None:
    """The one frame of all the rows, if it is not equatorial. `named` is that which the first file shows."""
    stated = {spec.target_frame: "the catalog"} if spec.target_frame else {}
    if spec.frame:
        stated.setdefault(spec.frame, "--frame")
    else:
        for catalog in found.catalogs:
            own = catalog.properties.frame
            stated.setdefault(own if own in OTHER_FRAMES else EQUATORIAL, str(catalog.location))
        by_header = {each.schema_key: _frame_by_columns(each, axes) for each in distinct_headers(files)}
        for file in files:
            if own_frame := by_header[file.schema_key] or _frame_by_header(file, axes[0]):
                stated.setdefault(own_frame, str(file))
    if len(stated) > 1:
        (one, first), (other, second), *_ = stated.items()
        raise DataError(
            f"The positions are {one} by {first}, and {other} by {second}. Convert them to one frame or, if "
            "only a label is wrong, state the frame with --frame (frame)."
        )
    frame = next(iter(stated), named)
    return frame if frame in OTHER_FRAMES else None


def _frame_by_columns(file: InputFile, axes: Sequence[Axis]) -> str | None:
    lon, lat = map(file.position_field, axes)
    is_tagged = field_meaning(lon).get("ucd", "").lower().startswith("pos.eq.")
    return position_frame(file.full_schema, lon.name, lat.name) or (EQUATORIAL if is_tagged else None)


def _frame_by_header(file: InputFile, axis: Axis) -> str | None:
    if axis.name not in file.frames and ANY_COLUMN not in file.frames:
        return None
    if (system := file.frame_of(axis.name).system) == "Galactic":
        return "galactic"
    return "ecliptic" if system.startswith("ECL") else EQUATORIAL


def settle_epoch(
    spec: InputSpec, found: Discovery, files: Sequence[InputFile], axes: Sequence[Axis]
) -> str | None:
    """The epoch of all the rows, if every file states it. Raises `DataError` if two differ."""
    if spec.epoch == IGNORE_EPOCH:
        return None
    stated = {
        None if _is_retiled(spec, each.properties, axes) else each.properties.epoch: str(each.location)
        for each in found.catalogs
    }
    has_other_main = {each.schema_key: _has_other_main(each, axes) for each in distinct_headers(files)}
    for file in files:
        frame = file.derived.frame if file.derived else file.frame_of(axes[0].name)
        is_of_main = has_other_main[file.schema_key] and axes[0].name not in file.frames
        stated.setdefault(None if is_of_main else frame.epoch, str(file))
    stated = {spec.epoch: "--epoch"} if spec.epoch else stated
    by_year: dict[object, tuple[str, str]] = {}
    for epoch, where in ((spec.target_epoch, "the catalog"), *stated.items()):
        if epoch:
            by_year.setdefault(round(year, 3) if (year := parse_epoch(epoch)) else epoch, (epoch, where))
    if len(by_year) > 1:
        (one, first), (other, second), *_ = by_year.values()
        raise DataError(
            f"The positions are of epoch {one} by {first}, and of {other} by {second}. Move them to one "
            "epoch with at_epoch, or take them as they are with --epoch ignore (epoch='ignore')."
        )
    return None if None in stated else next(iter(stated), None)


def _are_equatorial(axes: Sequence[Axis]) -> bool:
    return bool(axes) and axes[0].in_hours


def _is_retiled(spec: InputSpec, stored: Properties, axes: Sequence[Axis]) -> bool:
    """Whether a catalog's rows are placed by other equatorial positions than before, such as a partner's."""
    own = spec.rename.get(stored.ra_column, stored.ra_column)
    return bool(own) and _are_equatorial(axes) and own.lower() != axes[0].name.lower()


def _has_other_main(file: InputFile, axes: Sequence[Axis]) -> bool:
    """The same for a file. What it states for its whole table is meant of its main positions."""
    main = None if file.derived or not _are_equatorial(axes) else find_main_pair(file.schema, EQUATORIAL)
    return main is not None and main[0] != file.position_field(axes[0]).name


def settle_roles(
    spec: InputSpec, found: Discovery, files: Sequence[InputFile], axes: Sequence[Axis]
) -> dict[str, str]:
    """The properties that name the columns of the epoch and the motions, where those do not speak for it."""
    roles = {}
    for role in ("epoch_column", "pmra_column", "pmdec_column"):
        names = {getattr(catalog.properties, role) for catalog in found.catalogs}
        if any(names):
            name = names.pop() if len(names) == 1 else NO_COLUMN
            roles[role] = spec.rename.get(name, name)
    is_retiled = any(_is_retiled(spec, catalog.properties, axes) for catalog in found.catalogs)
    dated = (file for file in distinct_headers(files) if find_role(file.schema, "epoch"))
    if is_retiled or any(_has_other_main(file, axes) for file in dated):
        roles["epoch_column"] = NO_COLUMN
    return roles
