"""From the tables that one file yields to typed rows with their keys, and the rows that were rejected."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hats_core.arrays import Floats, Ints, Mask, contiguous, from_numpy, numbers_of, to_numpy
from hats_core.convert.axes import Axis
from hats_core.convert.text_angles import floats_of
from hats_core.convert.text_values import (
    Inference,
    Notation,
    cast_or_none,
    holds,
    holds_every_digit,
    parse,
    without_null_words,
)
from hats_core.errors import DataError, RowError, SchemaError
from hats_core.keys import is_text
from hats_core.positions import named_pairs
from hats_core.sky.healpix import (
    ARCSEC,
    KEY_COLUMN,
    KEY_END,
    KEY_ORDER,
    angle_between,
    cells_to_vectors,
    radec_to_cells,
    radec_to_vectors,
)
from hats_import.readers.operands import OperandReader
from hats_import.readers.positions.derived import AngleInColumn
from hats_import.readers.positions.hours import Extent
from hats_import.readers.rules import RowRules
from hats_import.readers.shaping import Shaping
from hats_import.readers.source import MALFORMED, InputFile, TypeMismatchError
from hats_import.readers.spec import ColumnSelection
from hats_import.readers.text.layout import is_number
from hats_import.readers.types.casts import as_nest_type, cast_exactly, unencoded_type
from hats_import.readers.types.evidence import HAS_NULL_WORDS, Evidence, SeenColumn, find_exact_type

# What a table of rejected rows has beside their columns, until `InputPlan.finish_rejected` names them.
REJECTED_FILE, REJECTED_ROW, REJECTED_REASON = "_hats_file", "_hats_row", "_hats_reason"
_FIRST_ROWS = 20
_BAD_ROWS_SEARCHED = 100  # in each table, for another table's header
_KEYS_COMPARED = 100  # in each table


class Piece(NamedTuple):
    """Rows in input order with any `_healpix_29` first, and those among them that were rejected."""

    rows: pa.Table
    rejected: pa.Table | None


@dataclass
class Findings:
    """What the cleaning of some rows has shown."""

    columns: Evidence = field(default_factory=Evidence)
    rejected_columns: Evidence = field(default_factory=Evidence)
    operands: Evidence = field(default_factory=Evidence)
    extent: Extent | None = None
    rows_rejected: int = 0
    rows_dropped: int = 0


class Cleaner:
    """Cleans the tables of one span in turn, and adds what it sees of them to `findings`."""

    def __init__(
        self,
        source: InputFile,
        rules: RowRules,
        text_columns: frozenset[str],
        findings: Findings,
        is_at_start: bool,
    ) -> None:
        self._source, self._rules, self._text_columns = source, rules, text_columns
        self._findings, self._evidence = findings, findings.columns
        self._file, self._is_at_start = str(source), is_at_start
        self._fields = {field.name: field for field in source.full_schema}
        self._operands = OperandReader(source, rules, findings.operands)
        self._inferences: dict[str, Inference] = {}
        self.rows_done = 0
        self.keys_disagree = False

    def clean(self, table: pa.Table) -> Piece | None:
        """The good rows and the bad ones, if any are left. A `RowError` counts rows within this table."""
        source, count, numbers = self._source, len(table), None
        if source.derived:
            table = source.derived.add_to(table, source.notation)
        for name in source.constants.column_names if source.constants else ():
            if source.constants and name not in table.column_names:
                table = table.append_column(name, pa.repeat(source.constants[name][0], count))
        if self._rules.shaping:
            table, numbers = self._shaped(table, self._rules.shaping)
            self._findings.rows_dropped += count - len(table)
        try:
            piece = self._divided(table, numbers) if len(table) else None
        except RowError as error:
            raise _renumbered(error, numbers) from None
        self.rows_done += count
        return piece

    def _shaped(self, table: pa.Table, shaping: Shaping) -> tuple[pa.Table, Ints]:
        """The rows that pass the condition, with what is assigned, and their numbers in the table."""
        operands, is_bad = self._operands.read(table, shaping)
        if operands is None:  # they are read again, once the plan has the types that these need
            return table[:0], np.zeros(0, np.int64)
        results, numbers = shaping.apply(operands, is_bad)
        if len(numbers) < len(table):
            table = table.take(from_numpy(numbers))
        for result, column in zip(results.schema, results.columns, strict=True):
            self._fields[result.name] = result = self._rules.label_result(result)
            place = table.schema.get_field_index(result.name)
            table = (
                table.append_column(result, column) if place < 0 else table.set_column(place, result, column)
            )
        return table, numbers

    def _divided(self, table: pa.Table, numbers: Ints | None) -> Piece:
        original = self._columns(table)
        columns, faults = self._placed(original, table)
        rejected, good = None, None
        if faults:
            self._check_skippable(faults, table)
            rejected, good = self._rejected(original, faults, numbers), np.flatnonzero(faults.good)
            columns = _filtered(columns, faults.good)
        try:
            typed = {name: self._typed(name, column) for name, column in columns.items()}
        except RowError as error:
            raise _renumbered(error, good) from None
        return Piece(self._keyed(typed), rejected)

    def _check_skippable(self, faults: Faults, table: pa.Table) -> None:
        """Raise for the first bad row, unless such rows are to be set aside and the layout is sure."""
        if (header := self._find_header(faults, table)) is not None:
            raise RowError(
                header,
                "there are column names, so another table or a header begins there. Give each table a file "
                "of its own, with its header at the top.",
            )
        row, problem = faults.first()
        is_first = self._is_at_start and not self.rows_done
        all_bad = is_first and not faults.good[:_FIRST_ROWS].any()
        malformed = table[MALFORMED][:_FIRST_ROWS] if MALFORMED in table.column_names else None
        none_fits = all_bad and malformed is not None and len(malformed) - malformed.null_count == _FIRST_ROWS
        doubt = self._source.doubt
        if doubt or none_fits or (all_bad and not self._rules.skip_bad_rows):
            columns = ", and the position columns with --ra and --dec" if self._rules.axes else ""
            raise RowError(
                row,
                f"{problem}. Since {doubt or 'its first rows are all bad'}, the layout of the file was "
                f"not understood. Correct it, or name its format with --reader{columns}.",
            )
        if not self._rules.skip_bad_rows:
            raise RowError(
                row, f"{problem}. Correct it, or set such rows aside with --bad-rows skip (bad_rows='skip')."
            )

    def _find_header(self, faults: Faults, table: pa.Table) -> int | None:
        """A bad row of text that names positions. The rows after it must not pass under the first names."""
        if not self._source.notation:
            return None
        rows = np.flatnonzero(~faults.good)[:_BAD_ROWS_SEARCHED]
        for row, cells in zip(rows.tolist(), table.take(from_numpy(rows)).to_pylist(), strict=True):
            words = re.split(r"""[\s,;|"']+""", " ".join(c for c in cells.values() if isinstance(c, str)))
            if not any(map(is_number, words)) and named_pairs(words, any_units=True):
                return row
        return None

    def _measure(self, table: pa.Table, angles: list[Floats], good: Mask) -> None:
        """Add to the extent of the positions whose right ascension is a plain number with no unit."""
        known, axis, derived = self._findings.extent, self._rules.axes[0], self._source.derived
        if (known and not known.may_be_hours) or not good.any():
            return
        if derived is None:
            name = axis.name_in(table.column_names, self._file)
            is_stated = axis.scale(self._fields[axis.name], self._file) is not None
        else:
            name = derived.lon.columns[0]
            is_stated = not isinstance(derived.lon, AngleInColumn) or derived.lon.degrees_in_unit is not None
        if not is_stated:
            first = table[name][int(good.argmax())].as_py()
            if not (isinstance(first, str) and re.search(r"\d\s*[:hd°]|^\s*\d+\s+\d+[\s.]", first)):
                self._findings.extent = Extent.join([known, Extent.of(angles[0][good], angles[1][good])])

    def _columns(self, table: pa.Table) -> dict[str, pa.ChunkedArray]:
        """The columns that are kept, as plain types, with the positions under the job's names."""
        names = table.column_names
        renamed = {axis.name_in(names, self._file): axis.name for axis in self._rules.axes}
        columns = {}
        for own, column in zip(table.schema, table.columns, strict=True):
            name, kind = renamed.get(own.name, own.name), unencoded_type(own.type)
            if name not in (KEY_COLUMN, MALFORMED) and not self._rules.selection.keeps(name):
                continue
            if name in renamed.values():
                self._fields[name] = own if own.metadata else self._fields.get(own.name, own)
            columns[name] = column if kind == own.type else column.cast(kind)
        return columns

    def _placed(
        self, original: dict[str, pa.ChunkedArray], table: pa.Table
    ) -> tuple[dict[str, pa.Array], Faults]:
        columns, faults = dict(original), Faults(table, self._source.explain_malformed)
        columns.pop(MALFORMED, None)
        angles = []
        for axis in self._rules.axes:
            cells = contiguous(columns[axis.name])
            axis.check_type(cells.type, self._file)
            scale = axis.scale(self._fields[axis.name], self._file)
            columns[axis.name], degrees = axis.in_degrees(cells, scale, self._source.notation)
            faults.check_angles(axis, cells, degrees, self._source.notation)
            angles.append(degrees)
            if columns[axis.name] is not cells:
                columns[axis.name] = self._narrowed(axis.name, columns[axis.name], faults.good, scale)
        if self._rules.checks_hours:
            self._measure(table, angles, faults.good)
        if not self._rules.use_healpix_29:
            if (own := columns.pop(KEY_COLUMN, None)) is not None:
                self._compare(own, angles, faults.good)
        elif KEY_COLUMN not in columns or pa.types.is_floating(columns[KEY_COLUMN].type):
            raise missing_keys(self._file)
        else:
            columns[KEY_COLUMN] = contiguous(cast_exactly(columns[KEY_COLUMN], pa.int64(), KEY_COLUMN, True))
            faults.check_keys(columns[KEY_COLUMN])
            self._compare(columns[KEY_COLUMN], angles, faults.good)
        return columns, faults

    def _narrowed(self, name: str, degrees: pa.Array, good: Mask, scale: float | None) -> pa.Array:
        """Degrees worked out from text, as the short floats that were declared or asked for, if any."""
        declared = self._fields[name].type if self._source.notation and scale in (None, 1) else None
        if self._rules.types.get(name, declared) != pa.float32():
            return degrees
        floats, kept = degrees.cast(pa.float32()), from_numpy(good)
        is_lossy = self._rules.is_appending and not holds_every_digit(
            floats.filter(kept), degrees.filter(kept)
        )
        return degrees if is_lossy else floats  # the exact cast that follows says which value is at fault

    def _typed(self, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        """A column in its type or, if it outgrows that of a catalog that may evolve, in its own."""
        rules, notation = self._rules, self._source.notation
        try:
            return self._converted(name, column)
        except RowError as error:
            if not rules.is_appending or (wanted := rules.types.get(name)) is None:
                raise
            values = (
                Inference(notation)(contiguous(column)) if notation and column.type == pa.string() else column
            )
            if pa.types.is_struct(wanted):
                values = cast_exactly(values, as_nest_type(values.type), name, True)
            seen = SeenColumn.of(values, self._file)
            would_fit = find_exact_type([SeenColumn.filled(wanted), seen]) not in (None, wanted)
            if not (would_fit and rules.evolves):
                raise TypeMismatchError(error.row, error.problem + rules.evolve_hint * would_fit) from None
        self._evidence.add(name, seen)
        return values

    def _converted(self, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        rules, notation = self._rules, self._source.notation
        wanted = rules.types.get(name)
        is_extra = rules.is_appending and not rules.evolves and wanted is None and name != KEY_COLUMN
        if is_extra and column.null_count < len(column):
            raise SchemaError(
                f"{self._file} has a column {name!r} that the catalog lacks. Leave that column out."
                f"{rules.evolve_hint}"
            )
        if name in self._inferences:
            return self._inferred(name, contiguous(column))
        if notation and column.type == pa.string():
            declared = self._fields[name].type if name in self._fields else pa.null()
            if declared == pa.null() and wanted is None:
                return self._inferred(name, contiguous(column))
            is_own = wanted is None or (rules.is_appending and declared != pa.null())
            kind, strict = declared if is_own else wanted, rules.is_appending and not is_own
            column = parse(contiguous(column), kind, notation, name, strict)
        if wanted is not None:
            column = cast_exactly(column, wanted, name, rules.is_appending)
        if name != KEY_COLUMN:
            self._evidence.add(name, SeenColumn.of(column, self._file))
        return column

    def _inferred(self, name: str, cells: pa.Array) -> pa.Array:
        assert self._source.notation
        infer = self._inferences.get(name) or self._inferences.setdefault(
            name, Inference(self._source.notation)
        )
        values = cells if name in self._text_columns or cells.type != pa.string() else infer(cells)
        seen = SeenColumn.of(values, self._file)
        facts = seen.facts | {HAS_NULL_WORDS} if infer.has_null_words else seen.facts
        self._evidence.add(name, SeenColumn(seen.type, self._file, facts, True, infer.non_number))
        return values

    def _keyed(self, columns: dict[str, pa.ChunkedArray]) -> pa.Table:
        """Keys come from the positions as they will be stored, so that the two always agree."""
        if not self._rules.is_keyed:
            return pa.Table.from_arrays(list(columns.values()), list(columns))
        if (keys := columns.pop(KEY_COLUMN, None)) is None:
            ra, dec = (floats_of(contiguous(columns[axis.name])) for axis in self._rules.axes)
            keys = from_numpy(radec_to_cells(ra, dec))
        return pa.Table.from_arrays([keys, *columns.values()], [KEY_COLUMN, *columns])

    def _compare(self, own: pa.Array | pa.ChunkedArray, angles: list[Floats], good: Mask) -> None:
        """Note whether some of a file's own keys are not those of their rows' positions."""
        rows = np.flatnonzero(good & holds(own.is_valid()))
        if not angles or not len(rows):
            return
        rows = rows[:: len(rows) // _KEYS_COMPARED + 1]
        some = contiguous(own.take(from_numpy(rows)))
        cast = None if pa.types.is_nested(some.type) else cast_or_none(some, pa.int64())
        if cast is None or (keys := to_numpy(cast)).min() < 0 or keys.max() >= KEY_END:
            self.keys_disagree = True
            return
        places = radec_to_vectors(angles[0][rows], angles[1][rows])
        self.keys_disagree |= bool(angle_between(cells_to_vectors(keys, KEY_ORDER), places).max() > ARCSEC)

    def _rejected(
        self, original: dict[str, pa.ChunkedArray], faults: Faults, numbers: Ints | None
    ) -> pa.Table:
        """Bad rows as they were read. Cells of text stay text until all the bad rows are known."""
        columns, notation = _filtered(original, ~faults.good), self._source.notation
        if self._rules.selection != ColumnSelection():
            columns.pop(MALFORMED, None)  # a whole line would show the columns that are left out
        for name, column in columns.items():
            is_cells = notation and column.type == pa.string() and name != MALFORMED
            values = Inference(notation)(contiguous(column)) if notation and is_cells else column
            self._findings.rejected_columns.add(
                name, replace(SeenColumn.of(values, self._file), is_inferred=bool(is_cells))
            )
        bad = np.flatnonzero(~faults.good)
        numbers = self.rows_done + 1 + (bad if numbers is None else numbers[bad])
        self._findings.rows_rejected += len(bad)
        label = self._source.label or self._source.location.name
        table = self._source.table
        columns[REJECTED_FILE] = pa.repeat(f"table {table} of {label}" if table else label, len(bad))
        return pa.table(columns | {REJECTED_ROW: from_numpy(numbers), REJECTED_REASON: faults.reasons()})


def _filtered(columns: dict[str, pa.ChunkedArray], keep: Mask) -> dict[str, pa.ChunkedArray]:
    mask = from_numpy(keep)
    return {name: column.filter(mask) for name, column in columns.items()}


def _renumbered(error: RowError, numbers: Ints | None) -> RowError:
    """An error in some of a table's rows, which have these numbers, as one in the whole table."""
    return error if numbers is None else type(error)(int(numbers[error.row]), error.problem)


def missing_keys(where: object) -> DataError:
    return DataError(
        f"{where} has no column {KEY_COLUMN} of integers. Leave out --use-healpix-29 (use_healpix_29) "
        "to have it computed from the positions."
    )


class Faults:
    """The first fault of each row of a table."""

    def __init__(self, table: pa.Table, explain_malformed: Callable[[str], str]) -> None:
        self.good = np.ones(len(table), bool)
        self._found: list[tuple[np.ndarray, str, pa.Array | None]] = []
        if MALFORMED in table.column_names:
            lines = contiguous(table[MALFORMED])
            reason = explain_malformed(lines.drop_null()[0].as_py()) if lines.null_count < len(lines) else ""
            self._require(to_numpy(lines.is_null()), reason, lines)

    def check_angles(self, axis: Axis, cells: pa.Array, degrees: Floats, notation: Notation | None) -> None:
        if (possible := axis.is_possible(degrees)).all():
            return
        given = without_null_words(cells, notation or Notation()) if is_text(cells.type) else cells
        self._require(holds(given.is_valid()), f"{axis.name} is missing")
        self._require(~np.isnan(degrees), f"{axis.name} is not an angle", cells)
        self._require(np.isfinite(degrees), f"{axis.name} is infinite")
        self._require(
            possible,
            f"{axis.name} is outside {'-90 to 90' if axis.is_latitude else '-360 to 720'} degrees",
            cells,
        )

    def check_keys(self, keys: pa.Array) -> None:
        if keys.null_count:
            self._require(holds(keys.is_valid()), f"{KEY_COLUMN} is missing")
        if keys.null_count < len(keys):
            cells = numbers_of(keys)
            self._require((cells >= 0) & (cells < KEY_END), f"{KEY_COLUMN} is no cell of order 29", keys)

    def _require(self, passes: Mask, reason: str, shown: pa.Array | None = None) -> None:
        if len(rows := np.flatnonzero(self.good & ~passes)):
            self.good[rows] = False
            self._found.append((rows, reason, shown))

    def __bool__(self) -> bool:
        return bool(self._found)

    def first(self) -> tuple[int, str]:
        """The first bad row and what is wrong with it."""
        rows, reason, shown = min(self._found, key=lambda found: found[0][0])
        return int(rows[0]), reason if shown is None else f"{reason} ({shown[rows[0]].as_py()!r:.80})"

    def reasons(self) -> pa.Array:
        """The reason for each bad row, in order."""
        numbers = np.zeros(len(self.good), np.int8)
        for number, (rows, _, _) in enumerate(self._found):
            numbers[rows] = number
        return pa.array([reason for _, reason, _ in self._found]).take(from_numpy(numbers[~self.good]))
