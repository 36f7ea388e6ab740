"""Put a caller's table on the sky: find its positions, bring them to degrees, and work out the keys."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hats_core.arrays import Column, Floats, Ints, contiguous, from_numpy
from hats_core.convert.axes import Axis
from hats_core.convert.stated_frames import StatedFrame, find_motions, mark_unconverted
from hats_core.convert.text_angles import floats_of
from hats_core.errors import ArgumentError, DataError, counted
from hats_core.keys import is_text
from hats_core.parquet.voparquet import field_meaning
from hats_core.positions import find_position_columns, position_frame
from hats_core.sky import healpix
from hats_core.sky.healpix import KEY_COLUMN
from hats_core.sky.points import Points
from hats_core.table.leaves import LeafReader


class PlacedTable(NamedTuple):
    """Rows whose positions are all valid and in degrees. The table has no `_healpix_29`."""

    table: pa.Table
    position_columns: tuple[str, str]
    frame: str | None
    points: Points
    keys: Ints


def place_table(
    given: pa.Table,
    ra: str | None,
    dec: str | None,
    frame: str | None,
    what: str = "The table",
    *,
    stated: StatedFrame | None = None,
) -> PlacedTable:
    """The columns and the frame that are not named are found. `what` begins the message of a bad position.

    Equatorial positions in a `stated` frame of old are converted.
    """
    table = clean_table(given)
    ra, dec = find_position_columns(table.schema, ra, dec)
    frame = frame or position_frame(table.schema, ra, dec)
    table = _in_degrees(table, Axis(ra, False, frame in (None, "equatorial", "icrs")))
    table = _in_degrees(table, Axis(dec, True, False))
    if stated and not stated.is_icrs and not frame:
        table = _in_icrs(table, (ra, dec), stated)
    points = Points(*LeafReader(table.schema, (ra, dec), None).positions(table))
    if len(bad := np.flatnonzero(~points.valid)):
        raise DataError(
            f"{what} has {counted(len(bad), 'row')} with no valid position; the first is row {bad[0]}, "
            f"with {ra}={given[ra][bad[0]]} and {dec}={given[dec][bad[0]]}. Drop or correct them."
        )
    return PlacedTable(table, (ra, dec), frame, points, healpix.radec_to_cells(*points))


def clean_table(table: pa.Table) -> pa.Table:
    """Without keys, without another library's metadata, and with no values hidden in null cells."""
    table = table.drop_columns([KEY_COLUMN] if KEY_COLUMN in table.column_names else [])
    return pa.Table.from_arrays(
        list(map(_with_null_fields, table.columns)), schema=table.schema.remove_metadata()
    )


def _with_null_fields(column: pa.ChunkedArray) -> Column:
    """Arrow lets a null struct hide values, which nested-pandas would take for another row's."""
    if not (pa.types.is_struct(column.type) and column.null_count):
        return column
    whole = contiguous(column)
    return pa.StructArray.from_arrays(whole.flatten(), fields=list(whole.type), mask=whole.is_null())


def _in_icrs(table: pa.Table, names: tuple[str, str], stated: StatedFrame) -> pa.Table:
    """With equatorial positions of an older frame converted, as an import does."""
    if not stated.is_convertible:
        raise ArgumentError(
            f"The table's meta states the frame {stated}, which is not converted. Give a SkyCoord column, or "
            "hats_frame= to take the numbers as they are."
        )
    lon, lat = LeafReader(table.schema, names, None).positions(table)
    table = with_motions_in_icrs(table, stated, lon, lat)
    for name, degrees in zip(names, stated.to_icrs(lon, lat), strict=True):
        field = table.field(name).with_type(pa.float64())
        table = table.set_column(table.column_names.index(name), field, from_numpy(degrees))
    return table


def with_motions_in_icrs(table: pa.Table, stated: StatedFrame, lon: Floats, lat: Floats) -> pa.Table:
    """With the proper motions of positions in an older frame converted, or else marked as unconverted."""
    if not (found := find_motions(table.schema)):
        return pa.Table.from_arrays(table.columns, schema=mark_unconverted(table.schema))
    names, scales = found
    east, north = (floats_of(contiguous(table[name])) * scale for name, scale in zip(*found, strict=True))
    for name, scale, values in zip(names, scales, stated.motions_to_icrs(lon, lat, east, north), strict=True):
        field = table.field(name).with_type(pa.float64())
        table = table.set_column(
            table.column_names.index(name), field, pa.array(values / scale, from_pandas=True)
        )
    return table


def _in_degrees(table: pa.Table, axis: Axis) -> pa.Table:
    field = table.field(axis.name)
    axis.check_type(field.type, "the table")
    scale, unit = axis.scale(field, "the table"), field_meaning(field).get("unit", "").strip("- ")
    if unit and not scale:
        raise DataError(f"The column {axis.name!r} is in {unit}, which is no angle. Correct its unit.")
    if scale in (None, 1) and not is_text(field.type) and not pa.types.is_decimal(field.type):
        return table
    degrees, _ = axis.in_degrees(contiguous(table[axis.name]), scale, None)
    field = pa.field(axis.name, pa.float64(), metadata={**(field.metadata or {}), b"unit": b"deg"})
    return table.set_column(table.column_names.index(axis.name), field, degrees)
