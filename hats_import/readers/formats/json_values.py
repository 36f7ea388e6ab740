"""Parsed JSON as Arrow tables that change no value, and the tables that one JSON object holds."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain
from typing import Any

import pyarrow as pa

from hats_core.convert.text_values import NULL_WORDS
from hats_core.positions import named_pairs
from hats_import.readers import limits
from hats_import.readers.meaning import Meanings
from hats_import.readers.tables import ListedTable

Record = dict[str, Any]
_HEADER_KEYS = ("metadata", "fields", "columns", "info")  # beside `data`, as TAP, MAST and pandas write
_MOST_DEPTH = 3  # at which a table is looked for


def records_to_table(records: Sequence[Record]) -> pa.Table:
    """A column for each key that any record has."""
    columns = _to_columns(records, 0)
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def _to_columns(records: Sequence[Record], depth: int) -> dict[str, pa.Array]:
    names = dict.fromkeys(chain.from_iterable(records))
    limits.check_column_count(len(names), "A JSON input")
    return {name: _to_array([record.get(name) for record in records], depth) for name in names}


def _to_array(values: list[Any], depth: int) -> pa.Array:
    """Values of one kind as that kind. Those of several, or that no Arrow type holds, become text."""
    kinds = set(map(type, values)) - {type(None)}
    if str in kinds and kinds & {int, float}:
        numbers = [None if type(v) is str and v.strip().lower() in NULL_WORDS else v for v in values]
        if str not in map(type, numbers):
            return _to_array(numbers, depth)
    if kinds in ({list}, {dict}) and depth < limits.NESTING:
        mask = pa.array([value is None for value in values])
        if kinds == {list}:
            offsets = pa.array([0, *accumulate(len(value or ()) for value in values)], pa.int32())
            items = _to_array(list(chain.from_iterable(filter(None, values))), depth + 1)
            return pa.ListArray.from_arrays(offsets, items, mask=mask)
        if columns := _to_columns([value or {} for value in values], depth + 1):
            return pa.StructArray.from_arrays(list(columns.values()), list(columns), mask=mask)
        return pa.nulls(len(values))  # Parquet has no empty struct
    for kind in _TYPES.get(frozenset(kinds), ()):
        try:
            return pa.array(values, kind)  # which refuses an integer that a double would round
        except (pa.ArrowInvalid, OverflowError, UnicodeError):
            continue
    texts = (v if v is None or type(v) is str else json.dumps(v, ensure_ascii=False) for v in values)
    return pa.array([text and text.encode(errors="backslashreplace").decode() for text in texts], pa.string())


_TYPES: dict[frozenset[type], tuple[pa.DataType, ...]] = {
    frozenset(): (pa.null(),),
    frozenset({bool}): (pa.bool_(),),
    frozenset({int}): (pa.int64(), pa.uint64()),
    frozenset({float}): (pa.float64(),),
    frozenset({int, float}): (pa.float64(),),
    frozenset({str}): (pa.string(),),
}


@dataclass(frozen=True)
class JsonTable:
    records: list[Record]
    meanings: Meanings = field(default_factory=dict)
    is_whole_object: bool = False  # the object is itself the one row


def find_tables(document: Record) -> list[ListedTable[JsonTable]]:
    """The tables in an object, named by their keys. One that has a position or no table is itself a row."""
    scalars = [name for name, value in document.items() if not isinstance(value, list | dict)]
    found = [] if named_pairs(scalars) and "data" not in document else list(_find_nested(document, ()))
    return [
        ListedTable(
            number,
            (".".join(path),) if path else (),
            pa.schema((name, pa.null()) for name in dict.fromkeys(chain.from_iterable(table.records))),
            bool(table.records),
            table,
        )
        for number, (path, table) in enumerate(
            found or [((), JsonTable([document], is_whole_object=True))], 1
        )
    ]


def _find_nested(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], JsonTable]]:
    if _are_all(value, dict):
        yield path, JsonTable(value)
    elif isinstance(value, dict) and len(path) < _MOST_DEPTH:
        if table := _from_header_and_data(value) or _from_columns(value):
            yield path, table
        else:
            for key, inner in value.items():
                yield from _find_nested(inner, (*path, key))


def _are_all(values: Any, kind: type) -> bool:
    return isinstance(values, list) and bool(values) and all(isinstance(each, kind) for each in values)


def _from_header_and_data(value: Record) -> JsonTable | None:
    """Rows under `data`, as arrays or objects, beside a list of the columns or of their descriptions."""
    rows = value.get("data")
    for header in map(value.get, _HEADER_KEYS):
        described = [{"name": name} for name in header or ()] if _are_all(header, str) else header
        if (
            isinstance(rows, list)
            and _are_all(described, dict)
            and all("name" in each for each in described or ())
        ):
            meanings = {str(each["name"]): each for each in described or ()}
            if _are_all(rows, dict) or not rows:
                return JsonTable(rows, meanings)
            if _are_all(rows, list) and set(map(len, rows)) == {len(meanings)}:
                return JsonTable([dict(zip(meanings, row, strict=True)) for row in rows], meanings)
    return None


def _from_columns(value: Record) -> JsonTable | None:
    """An array for each column; or objects with the same keys, as pandas writes columns or named rows."""
    members = list(value.values())
    if _are_all(members, dict) and all(member.keys() == members[0].keys() for member in members):
        if named_pairs(members[0]):
            return JsonTable([{"index": key} | member for key, member in value.items()])
        members = [[member[key] for key in members[0]] for member in members]
    is_table = _are_all(members, list) and len(set(map(len, members))) == 1
    if not is_table or all(_are_all(member, dict) or _are_all(member, list) for member in members):
        return None
    return JsonTable([dict(zip(value, row, strict=True)) for row in zip(*members, strict=True)])
