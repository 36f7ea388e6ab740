"""`per_partition_statistics.parquet`: what the footers say of each column in each row group."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hats_core.format.layout import ORDER_COLUMN, PIXEL_COLUMN
from hats_core.sky.pixels import Pixel

_MEASURES = ("min_value", "max_value", "null_count", "row_count", "disk_bytes", "memory_bytes")


def group_statistics(pixel: Pixel, footer: pq.FileMetaData) -> Iterable[dict[str, Any]]:
    """One record for each row group of a leaf."""
    for number in range(footer.num_row_groups):
        record: dict[str, Any] = {
            ORDER_COLUMN: pixel.order,
            PIXEL_COLUMN: pixel.pixel,
            "row_group_index": number,
        }
        group = footer.row_group(number)
        for chunk in map(group.column, range(group.num_columns)):
            found = chunk.statistics
            bounds = (found.min, found.max) if found and found.has_min_max else (None, None)
            nulls = found.null_count if found else None
            values = (
                *bounds,
                nulls,
                chunk.num_values,
                chunk.total_compressed_size,
                chunk.total_uncompressed_size,
            )
            name = chunk.path_in_schema.removesuffix(".list.element")
            record |= {f"{name}::{measure}": value for measure, value in zip(_MEASURES, values, strict=True)}
        yield record


def statistics_table(records: list[dict[str, Any]]) -> pa.Table:
    names = records[0] if records else (ORDER_COLUMN, PIXEL_COLUMN, "row_group_index")
    columns = {name: [record[name] for record in records] for name in names}

    def array(values: list[Any]) -> pa.Array:
        unsigned = any(isinstance(value, int) and value >= 2**63 for value in values)
        return pa.array(values, pa.uint64() if unsigned else None if records else pa.int64())

    return pa.table({name: array(values) for name, values in columns.items()})


def column_ranges(records: list[dict[str, Any]]) -> dict[str, tuple[Any, Any]]:
    """The least and greatest value of each column that has any, over all the row groups."""
    ranges = {}
    for key in records[0] if records else ():
        name, _, measure = key.rpartition("::")
        if measure == "min_value" and (known := [record for record in records if record[key] is not None]):
            ranges[name] = min(each[key] for each in known), max(each[f"{name}::max_value"] for each in known)
    return ranges
