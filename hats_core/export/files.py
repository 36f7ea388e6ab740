"""Write a query's rows as one file, in the format that its name gives."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable, Iterable

import pyarrow as pa

from hats_core.arrays import empty_table
from hats_core.convert.to_astropy import to_astropy_table
from hats_core.errors import ArgumentError
from hats_core.format.parquet_writer import write_parquet
from hats_core.format.voparquet import for_storage
from hats_core.storage import Location

Writer = Callable[[Location, pa.Schema, Iterable[pa.Table]], None]


def _parquet(file: Location, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    schema = for_storage(schema)
    write_parquet(file, schema, (table.replace_schema_metadata(schema.metadata) for table in tables))


def _csv(file: Location, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    from pyarrow import csv

    if nested := [
        field.name for field in schema if pa.types.is_nested(getattr(field.type, "storage_type", field.type))
    ]:
        raise ArgumentError(
            f"CSV cannot hold the nested column {nested[0]!r}. Leave it out, or write Parquet."
        )
    with file.writer() as sink, csv.CSVWriter(sink, schema) as writer:
        for table in tables:
            writer.write_table(table)


def _by_astropy(file: Location, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """astropy writes a table only as a whole."""
    table = to_astropy_table(pa.concat_tables([empty_table(schema), *tables]))
    is_fits = not file.name.lower().endswith(".ecsv")
    buffer = io.BytesIO() if is_fits else io.StringIO()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of units and names that the standard lacks; they are written
            table.write(buffer, format="fits" if is_fits else "ascii.ecsv")
    except (TypeError, ValueError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise ArgumentError(
            f"{file.name} cannot hold these columns ({reason}). Write Parquet instead."
        ) from None
    data = buffer.getvalue()
    file.write_bytes(data.encode() if isinstance(data, str) else data)


#: By the ending of a file's name. Those not in `STREAMED` hold all rows in memory.
WRITERS: dict[str, Writer] = {
    **dict.fromkeys([".parquet", ".parq", ".pq"], _parquet),
    ".csv": _csv,
    **dict.fromkeys([".fits", ".fit", ".ecsv"], _by_astropy),
}
STREAMED = (_parquet, _csv)
