"""Look values up in an index: ours, which lists its parts' bounds, or another writer's."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hats_core.arrays import Column, from_numpy, from_texts
from hats_core.dataset.table import StoredTable
from hats_core.errors import AccessError, CatalogError, NotFoundError
from hats_core.format import layout
from hats_core.format.parquet import ParquetSource, read_footer
from hats_core.storage import Location


class IndexPart(NamedTuple):
    """A file of an index, by its path from the index's root. The bounds are None if they are unknown."""

    path: str
    rows: int
    least: Any
    greatest: Any


def parts_table(paths: Sequence[str], rows: Sequence[int], least: Column, greatest: Column) -> pa.Table:
    """The contents of `index_parts.parquet`."""
    columns = [from_texts(paths), from_numpy(np.array(rows, np.int64)), least, greatest]
    return pa.Table.from_arrays(columns, list(IndexPart._fields))


def index_parts(index: StoredTable) -> list[IndexPart]:
    """The files of an index. Our own small list spares reading `_metadata`, which can be very large."""
    with suppress(NotFoundError, AccessError):
        data = pa.BufferReader(index.file(layout.INDEX_PARTS).read_bytes())
        with suppress(pa.ArrowException, OSError, TypeError):
            parts = [IndexPart(**row) for row in pq.ParquetFile(data).read(use_threads=False).to_pylist()]
            if sum(part.rows for part in parts) == index.properties.total_rows:
                return _checked(index, parts)
    return _checked(index, _parts_from_metadata(index))


def _checked(index: StoredTable, parts: list[IndexPart]) -> list[IndexPart]:
    for part in parts:
        if ".." in part.path or not part.path.startswith(f"{layout.DATASET}/"):
            raise CatalogError(
                f"The index {index.location} lists {part.path}, which is outside it. Build it again."
            )
    return parts


def _parts_from_metadata(index: StoredTable) -> list[IndexPart]:
    footer = read_footer(index.file(layout.METADATA))
    names = [footer.schema.column(number).path for number in range(footer.num_columns)]
    if index.properties.index_column not in names:
        raise CatalogError(f"The index {index.location} lacks its column {index.properties.index_column}.")
    number = names.index(index.properties.index_column)
    chunks: dict[str, list[Any]] = {}
    for group in map(footer.row_group, range(footer.num_row_groups)):
        if group.num_rows:
            chunks.setdefault(f"{layout.DATASET}/{group.column(0).file_path}", []).append(
                group.column(number)
            )
    parts = []
    for path, found in chunks.items():
        bounds = [chunk.statistics for chunk in found]
        known = all(each is not None and each.has_min_max for each in bounds)
        least, greatest = (min(b.min for b in bounds), max(b.max for b in bounds)) if known else (None, None)
        parts.append(IndexPart(path, sum(chunk.num_values for chunk in found), least, greatest))
    return parts


def look_up(index: StoredTable, values: pa.Array) -> pa.Table:
    """The index's rows for these values, which have the indexed column's type. Reads few row groups."""
    wanted = sorted(values.drop_null().to_pylist())

    def may_hold(least: Any, greatest: Any) -> bool:
        if least is None:
            return bool(wanted)
        first = bisect_left(wanted, least)
        return first < len(wanted) and wanted[first] <= greatest

    def read(file: Location) -> pa.Table:
        column = index.properties.index_column
        with ParquetSource(file) as source:
            bounds = [(each.min, each.max) if each else (None, None) for each in source.statistics(column)]
            groups = [group for group in source.groups if may_hold(*bounds[group])]
            tables = [source.read(groups=[group]) for group in groups] or [source.read(groups=[])]
        return pa.concat_tables(table.filter(pc.is_in(table[column], values)) for table in tables)

    found = [
        read(index.file(part.path)) for part in index_parts(index) if may_hold(part.least, part.greatest)
    ]
    return (pa.concat_tables(found) if found else index.schema.empty_table()).replace_schema_metadata()
