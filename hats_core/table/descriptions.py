"""A table's columns as people read of them."""

import pyarrow as pa

from hats_core.convert.columns import nested_fields
from hats_core.parquet.voparquet import field_meaning

_TYPE_NAMES = {"halffloat": "float16", "float": "float32", "double": "float64"}


def described_columns(schema: pa.Schema) -> list[dict[str, str]]:
    """The name, the type and any unit, description and UCD of each column, followed by its `nest.field`s."""
    return [
        {"name": prefix + field.name, "type": _type_name(field.type), **field_meaning(field)}
        for column in schema
        for prefix, field in [("", column), *((f"{column.name}.", f) for f in nested_fields(column.type))]
    ]


def _type_name(kind: pa.DataType) -> str:
    if nested_fields(kind):
        return "struct" if pa.types.is_struct(kind) else "list<struct>"
    if isinstance(kind, pa.ListType | pa.LargeListType):
        return f"list<{_type_name(kind.value_type)}>"
    if isinstance(kind, pa.FixedSizeListType):
        return f"{_type_name(kind.value_type)}[{kind.list_size}]"
    if isinstance(kind, pa.DictionaryType):
        return f"dictionary<{_type_name(kind.value_type)}>"
    return _TYPE_NAMES.get(str(kind), str(kind))
