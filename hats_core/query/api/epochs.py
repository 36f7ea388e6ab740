"""Check the arguments of `at_epoch` and `offset`, find what they leave to the catalog, and make the plans."""

from __future__ import annotations

import math
from typing import Any

import pyarrow as pa

from hats_core.convert.epochs import parse_epoch, to_epoch
from hats_core.convert.units import column_scale
from hats_core.errors import ArgumentError, listed, require_columns
from hats_core.query.optimize import stored_name
from hats_core.query.plan.motion import Motion, known_reach
from hats_core.query.plan.moved import Moved, Shifted
from hats_core.query.plan.sources import Held, Scan
from hats_core.query.relation import Relation
from hats_core.roles import NOT_IN_ICRS, find_role, has_mark
from hats_core.sky.angles import to_number
from hats_core.sky.healpix import ARCSEC

_MOST_OFFSET_DEGREES = 45


def move_to_epoch(side: Relation, new_epoch: Any, pmra: str | None, pmdec: str | None, epoch: Any) -> Moved:
    side.plan.shape.require_sky("at_epoch")
    motion = find_motion(side, to_epoch(new_epoch, "The new epoch"), pmra, pmdec, epoch)
    source, names = side.origin.source, [stored_name(side.plan, name) for name in motion.columns]
    column = side.shape.epoch_column if epoch is None and side.shape.epoch else None
    checked = None if column and stored_name(side.plan, column) else column
    if None in names or not isinstance(source, Scan | Held):
        return Moved(side.near(0), None, motion, None, checked)
    stored = source, motion.renamed([name for name in names if name])
    return Moved(side.near(0), known_reach(*stored), motion, stored, checked)


def shift_plan(side: Relation, east_arcsec: Any, north_arcsec: Any) -> Shifted:
    side.shape.require_sky("offset")
    east, north = (
        to_number(east_arcsec, "arcsec", "east_arcsec"),
        to_number(north_arcsec, "arcsec", "north_arcsec"),
    )
    if (degrees := math.hypot(east, north) / 3600) > _MOST_OFFSET_DEGREES:
        raise ArgumentError(f"An offset can be {_MOST_OFFSET_DEGREES} degrees at most, not {degrees:g}.")
    return Shifted.of(side.near(0), east, north)


def find_motion(side: Relation, end: float, pmra: str | None, pmdec: str | None, epoch: Any) -> Motion:
    """How the rows move to the year `end`. What is not given is left to the catalog."""
    east, north = _component(side, "pmra", pmra), _component(side, "pmdec", pmdec)
    if east.name == north.name:
        raise ArgumentError(f"{east.name!r} is named as both pmra and pmdec. Name two columns.")
    radians = [column_scale(field, "mas/yr") * ARCSEC / 1000 for field in (east, north)]
    return Motion((east.name, north.name), (radians[0], radians[1]), _start(side, epoch), end)


def has_motions(schema: pa.Schema, pmra: str | None) -> bool:
    """Whether a table has the named column of proper motions or, with no name, one that looks like it."""
    return (
        pmra in schema.names
        if pmra
        else bool(find_role(schema, "pmra", with_partners=True) or _unconverted(schema))
    )


def _unconverted(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if has_mark(field, NOT_IN_ICRS)]


def _component(side: Relation, argument: str, given: str | None) -> pa.Field:
    """The column that was named, or the positions' own, or else a partner's, which is the same star's."""
    shape = side.shape
    if given is None and shape.motion_columns:
        given = shape.motion_columns[argument == "pmdec"]
    if given is None:
        if shape.frame != "equatorial":
            raise ArgumentError(
                f"{side.name} is in the {shape.frame} frame. Name its proper motions in that frame's "
                "longitude and latitude as pmra and pmdec (--pmra and --pmdec)."
            )
        if len(found := find_role(shape.schema, argument, with_partners=True)) != 1:
            problem = (
                f"several columns that could be {argument}: {listed(found)}" if found else f"no {argument}"
            )
            if not found and (old := _unconverted(shape.schema)):
                problem += (
                    f" in ICRS, only {listed(old)}, of the frame that its positions were converted from"
                )
            raise ArgumentError(
                f"{side.name} has {problem}. Name the column with {argument}= (--{argument})."
            )
        given = found[0]
    require_columns([given], side.names, side.name)
    return shape.schema.field(given)


def _start(side: Relation, given: Any) -> float | str:
    """The epoch of the positions, or the column that has it."""
    shape = side.shape
    if given is None and shape.epoch:
        return to_epoch(shape.epoch, f"The hats_coordinate_epoch of {side.name}")
    if given is None and not (given := shape.epoch_column):
        others = find_role(shape.schema, "epoch", with_partners=True)
        doubt = f", and {listed(others)} may be that of other positions" if others else ""
        raise ArgumentError(
            f"{side.name} does not tell the epoch of its positions{doubt}. "
            "Give it, or the column that has it, as in epoch=2016.0 (--from-epoch)."
        )
    if not isinstance(given, str) or (given not in side.names and parse_epoch(given) is not None):
        return to_epoch(given, "epoch")
    require_columns([given], side.names, side.name)
    if column_scale(side.plan.shape.schema.field(given), "yr") != 1:
        raise ArgumentError(f"The epochs in {given!r} must be Julian years. Convert them with assign first.")
    return given
