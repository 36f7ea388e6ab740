"""Bring the two sides of a match to one epoch, or refuse to compare their positions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hats_core.convert.epochs import format_epoch, parse_epoch, to_epoch
from hats_core.errors import ArgumentError
from hats_core.query.api.columns import Lazy
from hats_core.query.api.epochs import has_motions, move_to_epoch
from hats_core.query.optimize import stored_name
from hats_core.query.plan.base import Plan
from hats_core.query.plan.epoch_check import CheckedEpochs, Years, span_of
from hats_core.query.plan.sources import Held, Scan
from hats_core.query.relation import Relation, require_same_frame


def names_epochs(epoch: Any, left: Relation, right: Relation) -> bool:
    """Whether the `epoch` of a match gives each row's own, and not one year for all."""
    if isinstance(epoch, Lazy):
        return True
    if not isinstance(epoch, str) or epoch == "ignore":
        return False
    return epoch in left.names or epoch in right.names or parse_epoch(epoch) is None


def align_positions(left: Relation, right: Relation, epoch: Any, action: str) -> tuple[Relation, Relation]:
    """The two sides, with positions that can be compared: in one frame, and at `epoch` if that is a year."""
    for side in (left, right):
        side.shape.require_sky(action)
    require_same_frame(left, right)
    if epoch is None:
        return _at_epoch_of(left, right), right
    if not names_epochs(epoch, left, right) and not (isinstance(epoch, str) and epoch == "ignore"):
        year = to_epoch(epoch, "epoch")
        if not (can_move(left) or can_move(right) or _years_or_rows(left) or _years_or_rows(right)):
            raise ArgumentError(
                f"Neither {left.name} nor {right.name} has proper motions, so epoch has no use. "
                "Leave it out, or name their columns with at_epoch."
            )
        return _at_year(left, year), _at_year(right, year)
    return left, right


def can_move(side: Relation) -> bool:
    return bool(side.shape.motion_columns) or has_motions(side.shape.schema, None)


def require_epoch(side: Relation) -> None:
    """Refuse to move a side that does not say from when."""
    if not (side.shape.epoch or side.shape.epoch_column):
        raise ArgumentError(
            f"{side.name} has proper motions, but does not tell the epoch of its positions. "
            "State it first, as with at_epoch(2016.0, epoch=2016.0) (--from-epoch)."
        )


def _at_year(side: Relation, year: float) -> Relation:
    if side.shape.year == year:
        return side
    if can_move(side):
        require_epoch(side)
        return side.then(move_to_epoch(side, year, None, None, None))
    require = partial(_require_year, side.name, side.shape.epoch_column, year)
    return _checked(side, require, _years_or_rows(side))


def _require_year(name: str, column: str | None, year: float, stated: Years) -> None:
    if stated != (year, year):
        own = f"epoch={stated[0]:g}" if stated[0] == stated[1] else f"epoch={column!r}"
        raise ArgumentError(
            f"{name} has positions for {_spell_years(stated)}, and no proper motions to move them to "
            f"{year:g}. Give {own}, or epoch='ignore' to match the positions as they are stored."
        )


def _checked(side: Relation, require: Callable[..., None], *stated: Years | Plan | None) -> Relation:
    """A side, once some years are found to suit: now if all are known, and otherwise before it is read."""
    found = tuple(filter(None, stated))
    if len(found) < len(stated):
        return side
    if any(isinstance(each, Plan) for each in found):
        return side.then(CheckedEpochs(side.plan, found, require))
    require(*found)
    return side


def _years_or_rows(side: Relation) -> Years | Plan | None:
    """The years of a side's positions, or else the plan whose rows have them; None if it states none."""
    shape = side.shape
    if (years := _stated_years(side)) or shape.epoch or not shape.epoch_column:
        return years
    kind = shape.field(shape.epoch_column).type
    return side.plan if pa.types.is_floating(kind) or pa.types.is_integer(kind) else None


def _stated_years(side: Relation) -> Years | None:
    """The first and the last epoch of a side's positions, if that is known without reading a file's rows."""
    shape, source = side.shape, side.origin.source
    if shape.epoch:
        return None if shape.year is None else (shape.year, shape.year)
    if not (name := _stored_epochs(side)):
        return None
    values: list[Any] = []
    if isinstance(source, Held):
        values = [each for rows in source.parts.values() for each in pc.min_max(rows.table[name]).values()]
    elif isinstance(source, Scan) and source.table.properties.has_leaves:
        values = list(source.table.column_range(name) or ())
    years = [float(year) for each in values if isinstance(year := each.as_py(), int | float) and year == year]
    return span_of(years)


def _spell_years(years: Years) -> str:
    return " to ".join(dict.fromkeys(map(format_epoch, years)))


def _at_epoch_of(left: Relation, right: Relation) -> Relation:
    """The left side, if the two state no epochs that differ."""
    a, b = left.shape, right.shape
    if a.has_other_epoch(b):
        raise _other_epochs(left.name, str(a.epoch), right.name, str(b.epoch))
    if (a.epoch and b.epoch) or not all(shape.epoch or shape.epoch_column for shape in (a, b)):
        return left
    column = _stored_epochs(left)
    if left.origin.source is right.origin.source and column and column == _stored_epochs(right):
        return left
    require = partial(_require_same_years, left.name, right.name)
    return _checked(left, require, _years_or_rows(left), _years_or_rows(right))


def _stored_epochs(side: Relation) -> str | None:
    """The column of the table that was opened from which a side has its epochs."""
    column = None if side.shape.epoch else side.shape.epoch_column
    return column and stored_name(side.plan, column)


def _require_same_years(left: str, right: str, own: Years, other: Years) -> None:
    if not np.allclose(own, other, rtol=0, atol=1e-3):
        raise _other_epochs(left, _spell_years(own), right, _spell_years(other))


def _other_epochs(left: str, own: str, right: str, other: str) -> ArgumentError:
    return ArgumentError(
        f"{left} has positions for {own} and {right} for {other}, so stars that move would be missed. Give "
        "epoch= (--epoch): a year moves each side that has proper motions to it, and epoch='ignore' matches "
        "the positions as they are stored."
    )
