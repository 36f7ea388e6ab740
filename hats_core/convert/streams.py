"""Tables from other libraries, through Arrow's C stream interface."""

from typing import Any

import pyarrow as pa

from hats_core.errors import ArgumentError


def read_stream(source: Any) -> pa.Table:
    """All the rows of an Arrow table or stream, such as a Polars frame, in types that Arrow can take from."""
    if not hasattr(source, "__arrow_c_stream__"):
        raise ArgumentError(
            "Expected a pandas frame, an Arrow table or an Arrow stream such as a Polars frame, not "
            f"{type(source).__name__}. For a path use open_catalog, and for an Astropy table from_astropy."
        )
    try:
        table = (
            source if isinstance(source, pa.Table) else pa.RecordBatchReader.from_stream(source).read_all()
        )
    except pa.ArrowInvalid as error:
        raise ArgumentError(
            f"The {type(source).__name__} gives no table: {str(error).rstrip('.')}."
        ) from None
    if repeated := [name for name in table.column_names if table.column_names.count(name) > 1]:
        raise ArgumentError(f"More than one column is called {repeated[0]!r}. Rename one.")
    schema = pa.schema(map(_without_views, table.schema))
    return table if schema == table.schema else table.cast(schema)


def _without_views(field: pa.Field) -> pa.Field:
    kind, types = field.type, pa.types
    if types.is_string_view(kind) or types.is_binary_view(kind):
        kind = pa.large_string() if types.is_string_view(kind) else pa.large_binary()
    elif types.is_dictionary(kind):
        kind = pa.dictionary(
            kind.index_type, _without_views(pa.field("", kind.value_type)).type, kind.ordered
        )
    elif types.is_struct(kind):
        kind = pa.struct(map(_without_views, kind))
    elif types.is_large_list(kind):
        kind = pa.large_list(_without_views(kind.value_field))
    elif types.is_list(kind) or types.is_fixed_size_list(kind):
        kind = pa.list_(_without_views(kind.value_field), getattr(kind, "list_size", -1))
    return field.with_type(kind)
