"""Columns by name, where `nest.field` is one field of a nested column, and columns of arrays."""

import math
import warnings
from collections.abc import Callable, Sequence

import pyarrow as pa

from hats_core.arrays import contiguous, is_list
from hats_core.errors import ArgumentError, HatsWarning, listed, require_columns


def nested_fields(kind: pa.DataType) -> list[pa.Field]:
    """The fields of a struct or of a list of structs; none for any other type."""
    inner = kind.value_type if isinstance(kind, pa.ListType | pa.LargeListType) else kind
    return list(inner) if pa.types.is_struct(inner) else []


def column_paths(schema: pa.Schema) -> list[str]:
    """Every name that selects something: the columns, then each `nest.field`."""
    return [*schema.names, *(path for path, _ in _fields_of_nests(schema))]


def fields_by_path(schema: pa.Schema) -> dict[str, pa.Field]:
    """What each of `column_paths` selects."""
    return dict(_fields_of_nests(schema)) | {field.name: field for field in schema}


def _fields_of_nests(schema: pa.Schema) -> list[tuple[str, pa.Field]]:
    return [(f"{nest.name}.{field.name}", field) for nest in schema for field in nested_fields(nest.type)]


def _by_column(schema: pa.Schema, paths: Sequence[str]) -> dict[str, list[str] | None]:
    """For each column named, the fields wanted of it, or None for all of it."""
    wanted: dict[str, list[str] | None] = {}
    for path in dict.fromkeys(paths):
        if schema.get_all_field_indices(path):
            wanted[path] = None
            continue
        require_columns([path], column_paths(schema), "the catalog")
        nest = max((name for name in schema.names if path.startswith(f"{name}.")), key=len)
        if (fields := wanted.setdefault(nest, [])) is not None:
            fields.append(path[len(nest) + 1 :])
    return wanted


def parquet_paths(
    schema: pa.Schema, paths: Sequence[str], name_field: Callable[[str, str], str]
) -> list[str]:
    """What to ask of a Parquet file for these names. `name_field` gives its path to a field of a column."""
    return [
        path
        for name, fields in _by_column(schema, paths).items()
        for path in (dict.fromkeys(name_field(name, field) for field in fields) if fields else [name])
    ]


def select(table: pa.Table, paths: Sequence[str]) -> pa.Table:
    """These columns in this order, with nested columns cut down to the fields named."""
    wanted = _by_column(table.schema, paths)
    table = table.select(list(wanted))
    for number, fields in enumerate(wanted.values()):
        if fields and fields != [field.name for field in nested_fields(table.field(number).type)]:
            column = _with_fields(contiguous(table.column(number)), fields)
            table = table.set_column(number, table.field(number).with_type(column.type), column)
    return table


def _with_fields(array: pa.Array, names: list[str]) -> pa.Array:
    mask = array.is_null() if array.null_count else None
    if is_list(array.type):
        whole = pa.concat_arrays([array])  # Arrow takes no mask together with the offsets of a slice
        return type(array).from_arrays(whole.offsets, _with_fields(whole.values, names), mask=mask)
    fields = [array.type.field(name) for name in names]
    return pa.StructArray.from_arrays([array.field(name) for name in names], fields=fields, mask=mask)


def gather_cells(values: pa.Array, shape: tuple[int, ...], flatten: bool) -> pa.Array:
    """Values gathered into cells of this shape: lists of fixed size or, unless flattened, tensors."""
    if not shape:
        return values
    lists = pa.FixedSizeListArray.from_arrays(values, math.prod(shape))
    if flatten or len(shape) == 1:
        return lists
    return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(values.type, shape), lists)


def complex_column_error(name: object) -> ArgumentError:
    return ArgumentError(
        f"The column {name!r} cannot be stored, since it holds complex numbers. "
        "Give its real and imaginary parts a column each."
    )


def warn_of_case_twins(names: Sequence[str], way_out: str) -> None:
    """Warn of names that differ only by case."""
    by_lower: dict[str, list[str]] = {}
    for name in names:
        by_lower.setdefault(name.lower(), []).append(name)
    if twins := [" and ".join(map(repr, alike)) for alike in by_lower.values() if len(alike) > 1]:
        warnings.warn(
            f"The columns {listed(twins)} differ only by case, so DuckDB and programs that read FITS "
            f"may take the wrong one. {way_out}.",
            HatsWarning,
            stacklevel=3,
        )
