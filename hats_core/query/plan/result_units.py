"""The units of what a user's function returns. A column keeps its unit only if it keeps its values."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hats_core.arrays import Column, Ints, contiguous, is_list
from hats_core.convert.columns import fields_by_path, nested_fields
from hats_core.convert.units import UNKNOWN_UNIT, field_unit
from hats_core.expression.grouped import item_type
from hats_core.query.plan.rows import Rows


def paths_with_units(schema: pa.Schema) -> frozenset[str]:
    """Those that have a known unit."""
    fields = fields_by_path(schema)
    return frozenset(path for path, field in fields.items() if field_unit(field) not in (None, UNKNOWN_UNIT))


def describe_results(
    schema: pa.Schema, before: pa.Schema, has_units: bool, stated: Collection[str], changed: Collection[str]
) -> pa.Schema:
    """The results' schema, in which a column means what the one of its name did `before`.

    Those that are `stated` stay as they are. The unit is unknown of those that have `changed` or have another
    type, and of any new floats if the function was given values that have units.
    """
    given = fields_by_path(before)

    def describe(field: pa.Field, path: str) -> pa.Field:
        if path in stated:
            return field
        old, kind = given.get(path), item_type(field.type)
        if old is not None and item_type(old.type) == kind and path not in changed:
            return pa.field(field.name, field.type, metadata=old.metadata)
        had_unit = field_unit(field) or (old is not None and field_unit(old))
        if (had_unit and _is_number(kind)) or (has_units and pa.types.is_floating(kind)):
            return field.with_metadata({**(field.metadata or {}), b"unit": UNKNOWN_UNIT})
        return field

    def describe_column(column: pa.Field) -> pa.Field:
        column = describe(column, column.name)
        if not (fields := nested_fields(column.type)):
            return column
        struct = pa.struct(describe(field, f"{column.name}.{field.name}") for field in fields)
        if pa.types.is_struct(column.type):
            return column.with_type(struct)
        make_list = pa.large_list if pa.types.is_large_list(column.type) else pa.list_
        return column.with_type(make_list(column.type.value_field.with_type(struct)))

    return pa.schema(map(describe_column, schema))


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)


def find_changed(given: Rows, result: Rows, columns: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Of some paths, each with its column, those in which a result has a number that was not given there."""
    sources: Ints | None = None  # the given row that each of the result's most likely is
    if not np.array_equal(given.keys, result.keys):
        sources = np.searchsorted(given.keys, result.keys).clip(max=len(given) - 1)
    for path, name in columns:
        old, new = (_select_field(rows.table[name], path[len(name) + 1 :]) for rows in (given, result))
        if _is_number(item_type(new.type)) and not _has_only_values_of(new, old, sources):
            yield path


def _select_field(column: Column, field: str) -> pa.Array:
    array = contiguous(column)
    if not field:
        return array
    if pa.types.is_struct(array.type):
        return pc.struct_field(array, [array.type.get_field_index(field)])
    return type(array).from_arrays(array.offsets, _select_field(array.values, field))


def _flatten(array: pa.Array) -> pa.Array:
    array = getattr(array, "storage", array)
    return _flatten(array.flatten()) if is_list(array.type) else array.cast(item_type(array.type))


def _has_only_values_of(new: pa.Array, old: pa.Array, sources: Ints | None) -> bool:
    """Values are first compared with those of their likely rows, which is far faster than a search."""
    values, likely = _flatten(new), _flatten(old if sources is None else old.take(sources))
    if len(values) == len(likely):
        values = values.filter(pc.not_equal(values, likely).fill_null(True))
    values = pc.unique(values.filter(pc.invert(values.is_null(nan_is_null=True))))
    if not len(values):
        return True
    known = _flatten(old)
    return len(pc.unique(known.filter(pc.is_in(known, values)))) == len(values)
