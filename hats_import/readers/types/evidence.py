"""What has been seen of each column: its types, and the facts about its values that decide a cast."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from hats_core.convert.text_values import EXACT_IN_DOUBLE

FILLED = "filled"  # not every value is null
NULL_WORDS = "words"  # some of the nulls were words, which a text column must keep
# These are about integers or times, and are followed by the path of a value within its column.
NEGATIVE, BEYOND_DOUBLE, BEYOND_INT64, BEYOND_NANOSECONDS = "negative:", "long:", "huge:", "far:"
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


@dataclass(frozen=True)
class SeenColumn:
    """A column as one type."""

    type: pa.DataType
    file: str
    facts: frozenset[str] = frozenset()
    is_inferred: bool = False  # from text, so that it can be read again as text
    odd_one: str | None = None  # a value that keeps it from being numbers

    @classmethod
    def of(cls, column: pa.Array | pa.ChunkedArray, file: str) -> SeenColumn:
        if column.null_count == len(column):
            return cls(column.type, file)
        chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
        return cls(column.type, file, frozenset({FILLED}.union(*(_facts(chunk, "") for chunk in chunks))))


@dataclass(frozen=True)
class SeenRecord:
    """A `SeenColumn` as a checkpoint stores it. Columns seen alike share one, so a wide table needs few."""

    columns: list[tuple[int, str]]  # each one's place and name
    type: str
    file: str
    facts: list[str]
    is_inferred: bool
    odd_one: str | None


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _facts(array: pa.Array, path: str) -> Iterator[str]:
    kind = array.type
    if is_list(kind):
        yield from _facts(array.flatten(), path)
    elif pa.types.is_struct(kind):
        for field, child in zip(kind, array.flatten(), strict=True):
            yield from _facts(child, f"{path}.{field.name}")
    elif array.null_count == len(array):
        return
    elif pa.types.is_integer(kind):
        least, most = (value.as_py() for value in pc.min_max(array).values())
        found = {
            NEGATIVE: least < 0,
            BEYOND_DOUBLE: max(most, -least) > EXACT_IN_DOUBLE,
            BEYOND_INT64: most >= 2**63,
        }
        yield from (fact + path for fact, holds in found.items() if holds)
    elif pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        extreme = max(abs(value.as_py()) for value in pc.min_max(array.view(pa.int64())).values())
        if extreme * _NANOSECONDS[kind.unit] >= 2**63:
            yield BEYOND_NANOSECONDS + path


class Evidence:
    """For each column, in the order of first sight, the ways in which it has been seen."""

    def __init__(self) -> None:
        self.columns: dict[str, list[SeenColumn]] = {}

    def add(self, name: str, new: SeenColumn) -> None:
        known = self.columns.setdefault(name, [])
        for number, old in enumerate(known):
            if old.is_inferred == new.is_inferred and old.type == new.type:
                if not new.facts <= old.facts or (new.odd_one and not old.odd_one):
                    # The file to name in a message is the one that last showed something new.
                    telling = old if old.odd_one else new
                    known[number] = replace(telling, facts=old.facts | new.facts)
                return
        known.append(new)

    def update(self, other: Evidence) -> None:
        for name, ways in other.columns.items():
            for seen in ways:
                self.add(name, seen)

    def to_records(self) -> list[SeenRecord]:
        alike: dict[SeenColumn, list[tuple[int, str]]] = {}
        for number, (name, ways) in enumerate(self.columns.items()):
            for seen in ways:
                alike.setdefault(replace(seen, type=_type_to_text(seen.type)), []).append((number, name))
        return [
            SeenRecord(columns, seen.type, seen.file, sorted(seen.facts), seen.is_inferred, seen.odd_one)
            for seen, columns in alike.items()
        ]

    def add_records(self, records: Iterable[SeenRecord]) -> None:
        found = []
        for each in records:
            kind, facts = _text_to_type(each.type), frozenset(each.facts)
            seen = SeenColumn(kind, each.file, facts, each.is_inferred, each.odd_one)
            found += [(number, name, seen) for number, name in each.columns]
        for _, name, seen in sorted(found, key=lambda each: each[0]):
            self.add(name, seen)


def _type_to_text(kind: pa.DataType) -> str:
    if type(kind) is pa.DataType and (str(kind).isalnum() or kind == pa.large_string()):
        return str(kind)
    return "=" + base64.b64encode(pa.schema([("", kind)]).serialize()).decode()


@lru_cache(maxsize=1024)
def _text_to_type(text: str) -> pa.DataType:
    if not text.startswith("="):
        return pa.type_for_alias(text)
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text[1:]))).field(0).type
