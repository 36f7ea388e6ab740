"""The one type that holds every value of a column exactly, if there is one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from hats_core.errors import DataError
from hats_core.keys import is_text
from hats_import.readers.types import evidence
from hats_import.readers.types.evidence import FILLED, SeenColumn, is_list

_TIME_UNITS = ("s", "ms", "us", "ns")


def settle_type(name: str, ways: Sequence[SeenColumn]) -> pa.DataType:
    """The type of a column that was seen in these ways. What was inferred from text can always be text."""
    if (kind := find_exact_type(ways)) is not None:
        return kind
    as_text = [replace(seen, type=pa.string()) if seen.is_inferred else seen for seen in ways]
    if (kind := find_exact_type(as_text)) is not None:
        return kind
    filled = [seen for seen in ways if FILLED in seen.facts]
    pairs = ((one, other) for one in filled for other in filled if find_exact_type([one, other]) is None)
    one, other = next(pairs, (filled[0], filled[-1]))
    raise DataError(
        f"Column {name!r} is {one.type} in {one.file} and {other.type} in {other.file}, and no type holds "
        f"the values of both exactly. Correct one of the files, or choose a type with --type {name}=TYPE."
    )


def find_exact_type(ways: Sequence[SeenColumn]) -> pa.DataType | None:
    """A type to which each can be cast exactly. One that held only nulls yields to the rest."""
    if filled := [seen for seen in ways if FILLED in seen.facts]:
        return _find_exact_type(filled, "")
    kind = _find_exact_type(ways, "")
    return next(seen.type for seen in ways if seen.type != pa.null()) if kind is None else kind


def _find_exact_type(ways: Sequence[SeenColumn], path: str) -> pa.DataType | None:
    ways = [seen for seen in ways if seen.type != pa.null()]
    kinds, types = [seen.type for seen in ways], pa.types
    if all(kind == kinds[0] for kind in kinds):
        return kinds[0] if kinds else pa.null()
    if all(types.is_integer(kind) or types.is_floating(kind) for kind in kinds):
        return _number(ways, path)
    if all(map(is_text, kinds)):
        return pa.large_string()
    if all(types.is_binary(k) or types.is_large_binary(k) or types.is_fixed_size_binary(k) for k in kinds):
        return pa.large_binary()
    if all(map(is_list, kinds)):
        return _list(ways, path)
    if all(map(types.is_struct, kinds)):
        return _struct(ways, path)
    if all(map(types.is_decimal, kinds)):
        scale = max(kind.scale for kind in kinds)
        precision = max(kind.precision - kind.scale for kind in kinds) + scale
        return pa.decimal128(precision, scale) if precision <= 38 else None
    if all(map(types.is_timestamp, kinds)) or all(map(types.is_duration, kinds)):
        zones = {getattr(kind, "tz", None) is None for kind in kinds}
        finest = max(kinds, key=lambda kind: _TIME_UNITS.index(kind.unit))
        return None if len(zones) > 1 or _holds(ways, evidence.BEYOND_NANOSECONDS + path) else finest
    return None


def _holds(ways: Sequence[SeenColumn], fact: str) -> bool:
    return any(fact in seen.facts for seen in ways)


def _number(ways: Sequence[SeenColumn], path: str) -> pa.DataType | None:
    def widest(test: object) -> int:
        return max((seen.type.bit_width for seen in ways if test(seen.type)), default=0)  # type: ignore[operator]

    floating, signed = widest(pa.types.is_floating), widest(pa.types.is_signed_integer)
    unsigned = widest(pa.types.is_unsigned_integer)
    if floating:
        bits = min(max(floating, 2 * signed, 2 * unsigned), 64)
        return None if _holds(ways, evidence.BEYOND_DOUBLE + path) else pa.type_for_alias(f"float{bits}")
    if not signed or unsigned < 64:
        return pa.type_for_alias(f"int{max(signed, 2 * unsigned)}" if signed else f"uint{unsigned}")
    if not _holds(ways, evidence.NEGATIVE + path):
        return pa.uint64()
    return None if _holds(ways, evidence.BEYOND_INT64 + path) else pa.int64()


def _list(ways: Sequence[SeenColumn], path: str) -> pa.DataType | None:
    inner = _find_exact_type([replace(seen, type=seen.type.value_type) for seen in ways], path)
    if inner is None:
        return None
    if any(pa.types.is_large_list(seen.type) for seen in ways):
        return pa.large_list(inner)
    sizes = {getattr(seen.type, "list_size", -1) for seen in ways}
    return pa.list_(inner, sizes.pop() if len(sizes) == 1 else -1)


def _struct(ways: Sequence[SeenColumn], path: str) -> pa.DataType | None:
    fields: dict[str, list[SeenColumn]] = {}
    for seen in ways:
        for field in seen.type:
            fields.setdefault(field.name, []).append(replace(seen, type=field.type))
    kinds = {name: _find_exact_type(each, f"{path}.{name}") for name, each in fields.items()}
    return None if any(kind is None for kind in kinds.values()) else pa.struct(kinds)
