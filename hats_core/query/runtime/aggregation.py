"""Counts, sums, extremes and means, by group. Each chunk is reduced alone, and the results are combined."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hats_core.arrays import from_numpy, take
from hats_core.convert.columns import column_paths
from hats_core.convert.nesting import flatten, value_type
from hats_core.errors import ArgumentError, listed, require_columns
from hats_core.query.plan.base import Plan, Request
from hats_core.query.plan.rows import Rows
from hats_core.query.runtime.running import RunOptions, Task, running
from hats_core.sky.ranges import WHOLE_SKY

ROWS = "*"
# What each function is made of, and how the parts from several chunks combine.
_PARTS = {"count": ["count"], "sum": ["sum"], "min": ["min"], "max": ["max"], "mean": ["sum", "count"]}
_COMBINE = {"count": "sum", "sum": "sum", "min": "min", "max": "max"}
_WIDE_INTEGER = pa.decimal128(38)  # a sum of 64-bit ids would wrap round in 64 bits
_MOST_PENDING = 16


@dataclass(frozen=True)
class Aggregation:
    """Working tables name their columns by number, since Arrow takes a dot in a name for a path."""

    wanted: tuple[tuple[str, str], ...]  #: pairs of a column and a function
    by: tuple[str, ...]

    @classmethod
    def of(cls, functions: Any, by: str | Sequence[str] | None, schema: pa.Schema) -> Aggregation:
        if not isinstance(functions, Mapping):
            functions = {ROWS: functions}
        wanted = [
            (name, f)
            for name, each in functions.items()
            for f in (each if isinstance(each, list | tuple) else [each])
        ]
        groups = [by] if isinstance(by, str) else list(by or ())
        if not wanted:
            raise ArgumentError(
                "Nothing is asked for. Give 'count', or a mapping such as {'mag': ['min', 'mean']}."
            )
        require_columns(groups, schema.names, "the catalog")
        require_columns([name for name in functions if name != ROWS], column_paths(schema), "the catalog")
        for name in groups:
            if pa.types.is_nested(schema.field(name).type):
                raise ArgumentError(f"Rows cannot be grouped by {name!r}, which holds many values in each.")
        for name, function in wanted:
            _check_function(name, function, schema)
        return cls(tuple(dict.fromkeys(wanted)), tuple(dict.fromkeys(groups)))

    @property
    def _parts(self) -> list[tuple[str, str]]:
        return list(
            dict.fromkeys((name, part) for name, function in self.wanted for part in _PARTS[function])
        )

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.by, *(name for name, _ in self.wanted if name != ROWS)]))

    @property
    def _keys(self) -> list[str]:
        return [f"key{number}" for number in range(len(self.by))]

    def _grouped(self, table: pa.Table, measures: Mapping[str, tuple[str, str]]) -> pa.Table:
        """By name of the result, a column and a function to apply to it."""
        found = table.group_by(self._keys, use_threads=False).aggregate(list(measures.values()))
        return found.rename_columns({f"{name}_{function}": new for new, (name, function) in measures.items()})

    def _reduced(self, rows: Rows) -> list[pa.Table]:
        """A table for the flat columns together, and one for each that holds lists."""
        groups = [_plain(rows.table[name]) for name in self.by]
        keys = pa.Table.from_arrays(groups, names=self._keys)
        layers: dict[str | None, tuple[pa.Table, dict[str, Any]]] = {}
        for number, (name, part) in enumerate(self._parts):
            values, owners = (from_numpy(rows.keys), None) if name == ROWS else flatten(rows.table, name)
            own_keys = keys if owners is None or not groups else take(keys, owners)
            layer = layers.setdefault(None if owners is None else name, (own_keys, {}))
            layer[1][f"part{number}"] = _measured(_plain(values), part), part
        return [
            self._grouped(
                pa.Table.from_arrays(
                    [*keys.columns, *(v for v, _ in parts.values())], names=[*self._keys, *parts]
                ),
                {name: (name, part) for name, (_, part) in parts.items()},
            )
            for keys, parts in layers.values()
        ]

    def _combined(self, tables: list[pa.Table]) -> list[pa.Table]:
        if not tables:
            return []
        measures = {f"part{n}": (f"part{n}", _COMBINE[part]) for n, (_, part) in enumerate(self._parts)}
        return [self._grouped(pa.concat_tables(tables, promote_options="default"), measures)]

    def of_tile(self, task: Task) -> list[pa.Table]:
        tables: list[pa.Table] = []
        for rows in task.rows():
            tables += self._reduced(rows)
            tables = self._combined(tables) if len(tables) > _MOST_PENDING else tables
        return self._combined(tables)

    def run(self, plan: Plan, options: RunOptions) -> pa.Table:
        tables = self._reduced(Rows(plan.shape.schema.empty_table(), np.empty(0, np.int64)))
        with running(options) as run:
            plan, request = plan.prepared(WHOLE_SKY, run), Request(WHOLE_SKY, self.columns)
            # In order, so that sums of floats come out the same to the last bit each time.
            for _, found in run.each_tile(self.of_tile, plan, request, "Summing", ordered=True):
                tables += found
                tables = self._combined(tables) if len(tables) > _MOST_PENDING else tables
        (total,) = self._combined(tables)
        return self._result(total.sort_by([(key, "ascending") for key in self._keys]) if self.by else total)

    def _result(self, total: pa.Table) -> pa.Table:
        parts = {pair: total[f"part{number}"] for number, pair in enumerate(self._parts)}
        columns = [total[key] for key in self._keys]
        for name, function in self.wanted:
            if function == "mean":
                sums, counts = (parts[name, part].cast(pa.float64(), safe=False) for part in ("sum", "count"))
                columns.append(pc.divide(sums, counts))
            elif function in ("count", "sum"):
                columns.append(_narrowed(parts[name, function]).fill_null(0))
            else:
                columns.append(parts[name, function])
        names = [function if name == ROWS else f"{name}_{function}" for name, function in self.wanted]
        return pa.Table.from_arrays(columns, names=[*self.by, *names])


def _check_function(name: str, function: Any, schema: pa.Schema) -> None:
    if not isinstance(function, str) or function not in _PARTS:
        raise ArgumentError(f"aggregate has no function {function!r}. Choose from {listed(_PARTS)}.")
    if name == ROWS:
        if function != "count":
            raise ArgumentError(f"{function} needs a column, as in aggregate({{'mag': {function!r}}}).")
        return
    kind, types = value_type(schema, name), pa.types
    adds_up = (
        types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind) or types.is_decimal(kind)
    )
    if (function in ("sum", "mean") and not adds_up) or (function != "count" and types.is_nested(kind)):
        raise ArgumentError(f"The column {name!r} holds {kind}, which has no {function}.")


def _plain(values: Any) -> Any:
    """Without a dictionary, and with NaN as null: a missing value, as in pandas."""
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if pa.types.is_float16(values.type):
        values = values.cast(pa.float32())
    if pa.types.is_floating(values.type) and pc.any(missing := pc.is_nan(values)).as_py():
        return pc.if_else(missing, None, values)
    return values


def _measured(values: Any, part: str) -> Any:
    return (
        values.cast(_WIDE_INTEGER) if part == "sum" and values.type in (pa.int64(), pa.uint64()) else values
    )


def _narrowed(sums: pa.ChunkedArray) -> pa.ChunkedArray:
    """Sums of integers as 64-bit integers if they fit; otherwise they stay exact, as decimals."""
    try:
        return sums.cast(pa.int64()) if sums.type == _WIDE_INTEGER else sums
    except pa.ArrowInvalid:
        return sums
