"""Write a CSV file, a batch at a time."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from hats_core.arrays import contiguous
from hats_core.convert.cells import CellType
from hats_core.errors import ArgumentError, HatsWarning, listed
from hats_core.export.spool import column_refusal, even_tables
from hats_core.export.values import portable_type

_FORMULA = r"^(\s*[-=+@]|[\t\r])"
_NUMBER = r"^[-+]((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)?$"  # or a sign alone


def check_csv_columns(schema: pa.Schema) -> None:
    for field in schema:
        cells = CellType.of(field.type)
        if cells.is_array or pa.types.is_nested(cells.values):
            raise ArgumentError(
                f"CSV cannot hold the nested column {field.name!r}. Give each element a row with explode, "
                "leave it out, or write Parquet."
            )
        if portable_type(cells.values) is None:
            raise column_refusal("CSV", field.name, f"it has nothing for the type {field.type}")


def write_csv(sink: pa.NativeFile, schema: pa.Schema, tables: Iterable[pa.Table], escape: bool) -> None:
    """Text that a spreadsheet would run is warned of or, with `escape`, gets an apostrophe before it."""
    formulas: dict[str, str] = {}

    def guard(where: str, text: pa.Array) -> pa.Array:
        if text.type != pa.string() or not (found := pc.match_substring_regex(text, _FORMULA)).true_count:
            return text
        found = pc.and_not(found, pc.match_substring_regex(text, _NUMBER))
        if escape:
            return pc.if_else(found, pc.binary_join_element_wise("'", text, ""), text)
        if found.true_count:
            formulas.setdefault(where, text.filter(found)[0].as_py())
        return text

    cells = [CellType.of(kind) for kind in schema.types]
    names = guard("the header", pa.array(schema.names)).to_pylist()
    written = pa.schema(zip(names, (_in_utc(each.values) for each in cells), strict=True))
    with csv.CSVWriter(sink, written) as writer:
        for table in even_tables(tables):
            columns = zip(schema.names, cells, table.columns, strict=True)
            arrays = [guard(name, each.flatten(contiguous(column))) for name, each, column in columns]
            writer.write_table(pa.Table.from_arrays(arrays, schema=written))
    if formulas:
        warnings.warn(
            "A spreadsheet would run some text as a formula, in "
            f"{listed(f'{where} ({text!r:.40})' for where, text in formulas.items())}. "
            "It is written as it is; --escape-formulas (escape_formulas=True) keeps it text there.",
            HatsWarning,
            stacklevel=2,
        )


def _in_utc(kind: pa.DataType) -> pa.DataType:
    """Arrow prints a zone's offset to the minute, which changes times from before standard zones."""
    return pa.timestamp(kind.unit, "UTC") if pa.types.is_timestamp(kind) and kind.tz else kind
