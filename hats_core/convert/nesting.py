"""Into and out of nested columns, which are structs of equally long lists."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hats_core.arrays import Ints, contiguous, empty_table, from_numpy, to_numpy


def nested_type(schema: pa.Schema) -> pa.DataType:
    return pa.struct(pa.field(field.name, pa.list_(field.type), metadata=field.metadata) for field in schema)


def pack(table: pa.Table, counts: Ints, kind: pa.DataType) -> pa.Array:
    """A nested column whose rows take `counts` successive rows of `table` each. With none, a row is null."""
    offsets = from_numpy(np.append(0, np.cumsum(counts)).astype(np.int32))
    mask = from_numpy(counts == 0)
    lists = [pa.ListArray.from_arrays(offsets, contiguous(table[f.name]), f.type, mask=mask) for f in kind]
    return pa.StructArray.from_arrays(lists, fields=list(kind), mask=mask)


def flatten(table: pa.Table, path: str) -> tuple[pa.Array, Ints | None]:
    """The values of a column or a `nest.field`, and for those that come in lists, the row of each."""
    name = max((name for name in table.column_names if f"{path}.".startswith(f"{name}.")), key=len)
    values, field, owners = contiguous(table[name]), path[len(name) + 1 :], None
    while True:
        if field and pa.types.is_struct(values.type):
            values, field = values.flatten()[values.type.get_field_index(field)], ""
        elif isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
            lengths = np.nan_to_num(to_numpy(pc.list_value_length(values))).astype(np.int64)
            owners = np.repeat(np.arange(len(values)) if owners is None else owners, lengths)
            values = values.flatten()
        else:
            return values, owners


def value_type(schema: pa.Schema, path: str) -> pa.DataType:
    """The type of the values that `flatten` gives."""
    return flatten(empty_table(schema), path)[0].type
