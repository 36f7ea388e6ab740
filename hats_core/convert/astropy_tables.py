"""Between Arrow tables and astropy's, keeping units, descriptions and masks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from hats_core.arrays import contiguous, to_numpy
from hats_core.convert.angles import is_sky_coord, sky_coord_to_degrees
from hats_core.convert.columns import nested_fields
from hats_core.errors import ArgumentError
from hats_core.format.voparquet import field_meaning

_AXIS_NAMES = {"equatorial": ("ra", "dec"), "galactic": ("l", "b"), "ecliptic": ("elon", "elat")}


def from_astropy_table(table: Any, frame: str) -> tuple[pa.Table, list[tuple[str, str]]]:
    """Also the pairs of columns, in degrees in this frame, that each `SkyCoord` column became."""
    fields: list[pa.Field] = []
    arrays: list[pa.Array] = []
    pairs: list[tuple[str, str]] = []
    for name, column in table.columns.items():
        if is_sky_coord(column):
            axes = _AXIS_NAMES[frame]
            taken = bool(pairs) or set(axes) & set(table.colnames)
            pairs.append((f"{name}_{axes[0]}", f"{name}_{axes[1]}") if taken else axes)
            fields += [pa.field(axis, pa.float64(), metadata={"unit": "deg"}) for axis in pairs[-1]]
            arrays += map(pa.array, sky_coord_to_degrees(column, frame))
            continue
        arrays.append(_to_arrow(name, column))
        info = column.info
        meaning = {
            "unit": getattr(info, "unit", None),
            "description": info.description,
            "ucd": (info.meta or {}).get("ucd"),
        }
        metadata = {key: str(value) for key, value in meaning.items() if value is not None and str(value)}
        fields.append(pa.field(name, arrays[-1].type, metadata=metadata or None))
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields)), pairs


def _to_arrow(name: str, column: Any) -> pa.Array:
    """Cells that are arrays become lists of fixed size, flattened."""
    mask = getattr(column, "mask", None)
    values = np.asarray(
        column.utc.datetime64 if hasattr(column, "jd1") else getattr(column, "unmasked", column)
    )
    mask = None if mask is None else np.broadcast_to(mask, values.shape).ravel()
    flat = values.ravel().astype(values.dtype.newbyteorder("="), copy=False)
    try:
        array = pa.array(np.char.decode(flat, "utf-8") if flat.dtype.kind == "S" else flat, mask=mask)
    except (pa.ArrowException, UnicodeError) as error:
        raise ArgumentError(
            f"The column {name!r} cannot be stored ({error}). Convert or remove it."
        ) from None
    return (
        array
        if values.ndim == 1
        else pa.FixedSizeListArray.from_arrays(array, int(np.prod(values.shape[1:])))
    )


def to_astropy_table(table: pa.Table) -> Any:
    """Nulls are masked. A nested column gives one column of arrays for each `nest.field`."""
    from astropy.table import Column, MaskedColumn, Table
    from astropy.units import Unit

    columns = []
    for field, array in _flat_columns(table):
        values, meaning = _to_numpy(array), field_meaning(field)
        columns.append(
            (MaskedColumn if np.ma.isMaskedArray(values) else Column)(
                values,
                name=field.name,
                unit=Unit(meaning["unit"], parse_strict="silent") if "unit" in meaning else None,
                description=meaning.get("description"),
                meta={"ucd": meaning["ucd"]} if "ucd" in meaning else None,
            )
        )
    return Table(columns, copy=False)


def _flat_columns(table: pa.Table) -> Iterator[tuple[pa.Field, pa.Array]]:
    for field, column in zip(table.schema, table.columns, strict=True):
        array = contiguous(column)
        if not (inner := nested_fields(field.type)):
            yield field, array
            continue
        if pa.types.is_struct(field.type):
            parts = array.flatten()
        else:
            parts = [type(array).from_arrays(array.offsets, values) for values in array.values.flatten()]
        names = [
            each.with_name(f"{field.name}.{each.name}").with_type(p.type)
            for each, p in zip(inner, parts, strict=True)
        ]
        yield from _flat_columns(pa.Table.from_arrays(parts, schema=pa.schema(names)))


def _to_numpy(array: pa.Array) -> np.ndarray:
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if isinstance(array, pa.DictionaryArray):
        array = array.dictionary_decode()
    kind, types = array.type, pa.types
    if types.is_fixed_size_list(kind):
        first, size = array.offset * kind.list_size, kind.list_size
        values = _to_numpy(array.values[first : first + len(array) * size]).reshape(
            len(array), size, *_cell(kind)
        )
    elif isinstance(array, pa.ListArray | pa.LargeListArray):
        flat, offsets = _to_numpy(array.values), to_numpy(array.offsets) if len(array) else [0]
        values = np.empty(len(array), object)
        for row in range(len(array)):
            values[row] = flat[offsets[row] : offsets[row + 1]]
        return values
    elif kind in (pa.string(), pa.large_string()):
        values = array.fill_null("").to_numpy(zero_copy_only=False).astype(str)
    elif types.is_integer(kind) or types.is_boolean(kind):
        values = array.fill_null(pa.scalar(0).cast(kind)).to_numpy(zero_copy_only=False, writable=True)
    else:
        values = array.to_numpy(zero_copy_only=False, writable=True)
    if not array.null_count:
        return values
    missing = to_numpy(array.is_null()).reshape(-1, *[1] * (values.ndim - 1))
    return np.ma.array(values, mask=missing | np.ma.getmaskarray(values))


def _cell(kind: pa.DataType) -> list[int]:
    """The sizes of the fixed lists within a fixed list."""
    inner = kind.value_type
    return [inner.list_size, *_cell(inner)] if pa.types.is_fixed_size_list(inner) else []
