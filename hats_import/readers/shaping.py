"""`--assign` and `--where`: expressions that shape the rows of an input as they are read.

An expression must see one type for each column, and that of text is known only when all of it is read. So
the columns that expressions read, their operands, begin with the types of a sample. Rows that need a wider
one are put off, and the input is read again with that.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pyarrow as pa

from hats_core.arrays import Ints, Mask, empty_table, from_numpy
from hats_core.convert.columns import nested_fields
from hats_core.errors import ArgumentError, ColumnError, DataError
from hats_import.readers.spec import InputSpec
from hats_import.readers.types.evidence import FILLED, Evidence, SeenColumn, find_exact_type, settle_type

if TYPE_CHECKING:
    from hats_core.expression import Node

FILE_COLUMN = "_file"  # in an expression, the name of the row's file

_Step: TypeAlias = "tuple[str | None, Node]"  # the column to assign, or None for the condition


@dataclass(frozen=True)
class Shaping:
    assignments: tuple[tuple[str, str], ...]
    conditions: tuple[str, ...]
    operands: pa.Schema  # the null type stands for a column of which no value has been seen
    names: tuple[str, ...]  # of all the input's columns, to answer a misspelt one with
    units: tuple[tuple[str, str], ...]  # that the user gives to columns that are assigned
    is_planned: bool = False  # whether the operands have the types of a sample yet

    @classmethod
    def of(cls, spec: InputSpec, fields: Sequence[pa.Field]) -> Shaping | None:
        """What a spec asks for, of an input with these columns."""
        if not spec.assign and not spec.where:
            return None
        text = " ".join([*spec.assign.values(), *spec.where, *(n for n in spec.assign if "." in n)])
        by_name = {field.name: field for field in (pa.field(FILE_COLUMN, pa.string()), *fields)}
        named = [f for name, f in by_name.items() if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)]
        units = tuple((name, unit) for name, unit in spec.units.items() if name in spec.assign)
        return cls(tuple(spec.assign.items()), spec.where, pa.schema(named), tuple(by_name), units)

    def fits(self, name: str, seen: SeenColumn) -> bool:
        """Whether an operand's type holds these values."""
        kind = self.operands.field(name).type
        return FILLED not in seen.facts or find_exact_type([SeenColumn.filled(kind), seen]) == kind

    def widened(self, evidence: Evidence) -> Shaping:
        """With operands that hold all that was seen of them. Raises if the expressions do not fit those."""
        fields = []
        for field in self.operands:
            ways = [seen for seen in evidence.columns.get(field.name, []) if FILLED in seen.facts]
            if not all(self.fits(field.name, seen) for seen in ways):
                kind = settle_type(field.name, ways)
                wider = find_exact_type([SeenColumn.filled(field.type), *ways])
                field = field.with_type(kind if wider is None else wider)
            fields.append(field)
        shaping = replace(self, operands=pa.schema(fields), is_planned=True)
        try:
            _ = shaping.results
        except ColumnError as error:
            raise ColumnError(str(error).replace("in the catalog", "in the input")) from None
        except ArgumentError as error:
            for name, ways in evidence.columns.items():
                if seen := next((seen for seen in ways if seen.non_number), None):
                    raise DataError(
                        f"{error} Column {name!r} is text, since {seen.file} has {seen.non_number!r:.60} "
                        f"among its numbers. If that stands for null, say so with --null {name}=VALUE."
                    ) from None
            raise ArgumentError(f"{error} --type COL=TYPE chooses the type of a column of text.") from None
        return shaping

    @cached_property
    def _steps(self) -> list[_Step]:
        """The assignments in turn, and each condition as early among them as its columns allow."""
        from hats_core.expression import assign_values

        others = [pa.field(name, pa.null()) for name in self.names if name not in self.operands.names]
        table = empty_table(pa.schema([*self.operands, *others]))
        steps: list[_Step] = []
        for name, text in self.assignments:
            steps.append((name, node := _parse(text, table.schema, is_condition=False)))
            table = assign_values(table, name, node)
        for text in self.conditions:
            node = _parse(text, table.schema, is_condition=True)
            needed = [n for n, (name, _) in enumerate(steps) if self._column_of(name or "") in node.columns]
            steps.insert(max(needed, default=-1) + 1, (None, node))
        return steps

    def _column_of(self, path: str) -> str:
        """The column that an assignment sets, of which it may set one field."""
        nest = path.rpartition(".")[0]
        is_field = nest in self.operands.names and nested_fields(self.operands.field(nest).type)
        return nest if is_field else path

    @cached_property
    def results(self) -> Mapping[str, pa.Field]:
        """The columns that it adds or changes, with their types and units."""
        table, _ = self.apply({f.name: pa.nulls(0, f.type) for f in self.operands}, np.zeros(0, bool))
        return {field.name: field for field in table.schema}

    def apply(self, operands: Mapping[str, pa.Array], is_kept: Mask) -> tuple[pa.Table, Ints]:
        """The columns that are added or changed, for the rows that pass; and the numbers of those rows.

        Rows that are `is_kept` pass whatever the condition says.
        """
        from hats_core.expression import assign_values, row_mask
        from hats_core.expression.nests import Nest

        rows = np.arange(len(is_kept))
        columns = [operands[name] for name in self.operands.names]
        counter = pa.field("", pa.int64())  # it gives the table its length, if no column is read
        table = pa.Table.from_arrays([*columns, from_numpy(rows)], schema=self.operands.append(counter))
        changed = []
        for name, node in self._steps:
            if name is not None:
                table = assign_values(table, name, node)
                changed.append(self._column_of(name))
            elif node.nest:
                kept = Nest(node.nest, table[node.nest]).filter_elements(row_mask(node, table))
                place = table.schema.get_field_index(node.nest)
                table = table.set_column(place, table.field(place).with_type(kept.type), kept)
                changed.append(node.nest)
            else:
                passes = row_mask(node, table) | is_kept
                table, rows, is_kept = table.filter(from_numpy(passes)), rows[passes], is_kept[passes]
        return table.select(list(dict.fromkeys(changed))), rows


def _parse(text: str, schema: pa.Schema, *, is_condition: bool) -> Node:
    from hats_core.expression import parse_expression

    node = parse_expression(text, schema, condition=is_condition)
    if node.reductions:
        raise ArgumentError(
            f"The expression {text!r} uses {node.reductions[0]}, which depends on other rows. "
            "Compute that first, and put in its value."
        )
    return node
