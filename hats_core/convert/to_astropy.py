"""Arrow tables to Astropy's, keeping units, descriptions and masks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from hats_core.arrays import contiguous, to_numpy
from hats_core.convert.columns import nested_fields
from hats_core.format.voparquet import field_meaning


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
