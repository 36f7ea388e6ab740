"""What a user's function returns, and the columns that a plan expects of it.

A plan needs its columns before it reads a row, so it takes them from `meta`, or from what the function
returns for no rows. Real rows may show more. The task that sees this raises `ColumnsDiffer` with better
columns, and the query starts again with those. A column that proves not to keep its unit is such a case.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from hats_core.arrays import Column, empty_table
from hats_core.convert.bins import holds_bins
from hats_core.convert.frames import to_column, to_frame, to_table
from hats_core.errors import ArgumentError, listed
from hats_core.query.plan.result_units import describe_results
from hats_core.sky.healpix import KEY_COLUMN

if TYPE_CHECKING:
    import pandas as pd

_UNNAMED_VALUES, _UNNAMED_INDEX = "result", "index"


class ColumnsDiffer(ArgumentError):
    """A function returned other columns or types than the plan expected."""

    better: ResultColumns  #: what to expect instead


class UnitsDiffer(ColumnsDiffer):
    """A function changed the values of a column that was expected to keep its unit."""


@dataclass(frozen=True)
class ResultColumns:
    """The columns that a function is expected to return. An untyped one has the null type."""

    owner: str  #: tells the function from the others in its query
    schema: pa.Schema  #: with `_healpix_29` if the results have it
    is_labelled: bool = False  #: indexed by bins or words, so a summary whatever its columns are called
    series_name: str | None = None  #: the column of the values, if it returns a series or a number
    is_declared: bool = False  #: by `meta`
    is_seen: bool = False  #: in a result for real rows
    guessed: frozenset[str] = frozenset()  #: untyped so far, and so taken for text
    fixed: frozenset[str] = frozenset()  #: a later step relies on their types
    stated: frozenset[str] = frozenset()  #: the columns and `nest.field`s whose units `meta` gives
    changed: frozenset[str] = frozenset()  #: those that came back with other values, and so lose their units

    @property
    def names(self) -> list[str]:
        return [name for name in self.schema.names if name != KEY_COLUMN]

    @property
    def is_untyped(self) -> bool:
        return any(map(pa.types.is_null, self.schema.types))

    def typed_like(self, before: pa.Schema, has_units: bool) -> ResultColumns:
        """With the units and descriptions of columns that the function left alone, and text if untyped.

        If the function was given values that have units, those of its other numbers are unknown.
        """
        schema = describe_results(self.schema, before, has_units, self.stated, self.changed)
        untyped = {field.name for field in self.schema if pa.types.is_null(field.type)}
        return replace(self, schema=pa.schema(map(_with_type, schema)), guessed=self.guessed | untyped)

    def units_differ(self, changed: frozenset[str], place: str) -> UnitsDiffer:
        """The error for columns that came back with other values."""
        error = UnitsDiffer(
            f"For {place} the function changed the values of {listed(map(repr, sorted(changed)))}, so the "
            "unit from before may no longer hold. State the units with an Arrow schema as meta=, which is "
            "meta=catalog.schema if all stay the same; or give the new values a new name."
        )
        error.better = replace(self, changed=self.changed | changed)
        return error

    def keep_types(self, old: ResultColumns, names: frozenset[str]) -> ResultColumns:
        """With the types that some of the columns had before, and for good."""
        fixed = names & set(old.names)
        fields = (old.schema.field(field.name) if field.name in fixed else field for field in self.schema)
        return replace(self, schema=pa.schema(fields), fixed=fixed)

    def conform(self, table: pa.Table, place: str, is_labelled: bool = False) -> pa.Table:
        """A result as a table of these columns. `place` says which rows it is for."""
        if not len(table):
            return empty_table(self.schema)
        names = [name for name in table.column_names if name != KEY_COLUMN]
        if not (self.is_declared or self.is_seen) and (
            set(table.column_names) != set(self.schema.names) or is_labelled != self.is_labelled
        ):
            better = replace(
                self, schema=table.schema, is_labelled=is_labelled, is_seen=True, guessed=frozenset()
            )
            message = describe_difference(names, self.names, place) or f"For {place} the index differs."
            raise _columns_differ(f"{message} Describe the result with meta=.", better)
        require_same_names(names, self.names, place)
        if KEY_COLUMN not in table.column_names:
            table = table.append_column(KEY_COLUMN, pa.nulls(len(table), pa.int64()))
        columns = {field.name: self._cast(table[field.name], field) for field in self.schema}
        if misfits := [name for name, column in columns.items() if column is None]:
            raise self._types_differ(table.schema, misfits, place)
        return pa.Table.from_arrays(list(columns.values()), schema=self.schema)

    def _cast(self, column: Column, field: pa.Field) -> Column | None:
        """To a promised type if the values fit it; to any other only if it is the wider type."""
        if column.type == (kind := field.type):
            return column
        is_promised = self.is_declared or field.name in self.fixed
        if is_promised or column.null_count == len(column) or _are_text(column.type, kind):
            return cast_if_fits(column, kind)
        fits = self.is_seen and wider_type(column.type, kind) == kind
        return cast_if_fits(column, kind) if fits else None

    def _types_differ(self, found: pa.Schema, misfits: list[str], place: str) -> ArgumentError:
        types = {name: (found.field(name).type, self.schema.field(name).type) for name in misfits}
        details = listed(f"{new} in {name!r}, where {old} was expected" for name, (new, old) in types.items())
        message = f"For {place} the function returned {details}. Give each column one type, with meta=."
        schema = self.schema
        for name, (new, old) in types.items():
            kind = wider_type(new, old) if self.is_seen and name not in self.guessed else new
            if kind is None or kind == old or name in self.fixed:
                return ArgumentError(message)
            schema = schema.set(schema.get_field_index(name), pa.field(name, kind))
        better = replace(self, schema=schema, is_seen=True, guessed=self.guessed - set(misfits))
        return _columns_differ(message, better)


def _columns_differ(message: str, better: ResultColumns) -> ColumnsDiffer:
    error = ColumnsDiffer(message)
    error.better = better
    return error


def describe_difference(found: Sequence[str], expected: Sequence[str], place: str) -> str | None:
    """A sentence that names the columns that differ, if any do."""
    extra, missing = [n for n in found if n not in expected], [n for n in expected if n not in found]
    faults = [
        *([f"has {listed(map(repr, extra))} in addition"] if extra else []),
        *([f"lacks {listed(map(repr, missing))}"] if missing else []),
    ]
    return f"The function's result for {place} {' and '.join(faults)}." if faults else None


def require_same_names(found: Sequence[str], expected: Sequence[str], place: str) -> None:
    if message := describe_difference(found, expected, place):
        raise ArgumentError(f"{message} Return the same ones each time, as meta= names them if it is given.")


def _are_text(*kinds: pa.DataType) -> bool:
    return all(kind in (pa.string(), pa.large_string()) for kind in kinds)


def wider_type(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """The type that holds the values of both, if there is one."""
    schemas = [pa.schema([("column", kind)]) for kind in (a, b)]
    with suppress(pa.ArrowException):
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    return None


def cast_if_fits(column: Column, kind: pa.DataType) -> Column | None:
    """The column in another type, unless that changes its values or turns numbers into text or back."""
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    changes_kind = _are_text(column.type) != _are_text(kind) or (
        pa.types.is_boolean(kind) and not pa.types.is_boolean(column.type)
    )
    if not changes_kind or pa.types.is_dictionary(kind) or pa.types.is_dictionary(column.type):
        with suppress(pa.ArrowException):
            return column.cast(kind)
    return None


def _with_type(field: pa.Field) -> pa.Field:
    if field.name == KEY_COLUMN:
        return field.with_type(pa.int64())
    return field.with_type(pa.large_string()) if pa.types.is_null(field.type) else field


def result_to_frame(result: Any, name: str | None = None) -> pd.DataFrame:
    """A frame of whatever a function returned. A series or a number gets this name, if one is given."""
    import pandas as pd

    if result is None:
        raise ArgumentError("The function returned None. Let it return the frame.")
    if isinstance(result, pd.DataFrame):
        return result
    if isinstance(result, pa.Table):
        return to_frame(result)
    if isinstance(result, pd.Series):
        return result.to_frame(name or (_UNNAMED_VALUES if result.name is None else result.name))
    columns = result if isinstance(result, Mapping) else {name or _UNNAMED_VALUES: result}
    # A pixel is a tuple, and yet one value.
    has_many = any(not hasattr(value, "_fields") and np.ndim(value) for value in columns.values())
    return pd.DataFrame(columns if has_many else [columns])


def has_labels(frame: pd.DataFrame) -> bool:
    """Whether a frame is indexed by bins, or by unnamed words as after `describe`."""
    levels = map(frame.index.get_level_values, range(frame.index.nlevels))
    return any(
        holds_bins(level) or (level.name is None and len(level) > 0 and level.dtype.kind not in "iu")
        for level in levels
    )


def frame_to_table(frame: pd.DataFrame) -> pa.Table:
    """A result in Arrow, where the labels of its rows are a column."""
    return to_table(_name_labels(frame))


def _name_labels(frame: pd.DataFrame) -> pd.DataFrame:
    if has_labels(frame) and frame.index.names == [None] and _UNNAMED_INDEX not in frame.columns:
        return frame.rename_axis(_UNNAMED_INDEX)
    return frame


def frame_schema(frame: pd.DataFrame) -> pa.Schema:
    """The schema of `frame_to_table`, except that a column of other Python objects is untyped."""
    frame = _name_labels(frame).copy(deep=False)
    for number, (_, values) in enumerate(list(frame.items())):
        try:
            if values.dtype == object:
                to_column(values)
        except ArgumentError:
            frame.isetitem(number, np.full(len(frame), None))
    return to_table(frame).schema


def meta_to_schema(meta: Any) -> pa.Schema:
    """The columns that any form of `meta` describes."""
    import pandas as pd

    if isinstance(meta, pa.Schema):
        return meta
    try:
        if not isinstance(meta, pd.DataFrame | pd.Series):
            is_pair = isinstance(meta, tuple) and not isinstance(meta[0], tuple)
            types = dict([meta] if is_pair else meta)
            meta = pd.DataFrame(
                {
                    _UNNAMED_VALUES if name is None else name: _empty_series(kind)
                    for name, kind in types.items()
                }
            )
        return frame_schema(result_to_frame(meta))
    except (TypeError, ValueError, IndexError):
        raise ArgumentError(
            f"meta must be a frame, an Arrow schema or a mapping from names to types, not {meta!r}."
        ) from None


def _empty_series(kind: Any) -> pd.Series:
    import pandas as pd

    if isinstance(kind, pd.Series):
        return kind.iloc[:0].reset_index(drop=True)
    return pd.Series(dtype=pd.ArrowDtype(kind) if isinstance(kind, pa.DataType) else kind)
