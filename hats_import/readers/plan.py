"""The plan for reading a job's inputs: its files, its splits, and one schema for all their rows."""

from __future__ import annotations

import codecs
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from hats_core.convert.columns import nested_fields
from hats_core.errors import ArgumentError, DataError, RowError, counted
from hats_core.keys import is_text
from hats_core.sky.healpix import KEY_COLUMN
from hats_core.storage import Location
from hats_import.readers.base import InputReader
from hats_import.readers.cleaning import Cleaner, Findings, Piece
from hats_import.readers.columns import (
    DeclaredColumns,
    check_against_target,
    kept_fields,
    missing_column_warnings,
    text_warnings,
)
from hats_import.readers.discovery import EMPTY, Discovery, FoundFile, discover
from hats_import.readers.formats.parquet import read_schema_file
from hats_import.readers.inspection import choose_files, inspect_files
from hats_import.readers.positions.finding import find_positions
from hats_import.readers.positions.hours import Extent, refuse_likely_hours
from hats_import.readers.registry import check_reader, get_file_reader
from hats_import.readers.rejected import finish_rejected_rows, rejected_columns
from hats_import.readers.relabelling import relabel_files
from hats_import.readers.repeats import refuse_repeated_files
from hats_import.readers.rules import RowRules, make_rules
from hats_import.readers.shaping import FILE_COLUMN
from hats_import.readers.source import BlankFile, BlankFileError, InputFile, distinct_headers
from hats_import.readers.spec import ColumnSelection, InputSpec, is_pandas_index
from hats_import.readers.splits import Split, SplitReport, make_splits
from hats_import.readers.types.evidence import Evidence

_SAMPLE_BYTES = 256 << 10
_FILES_SAMPLED = 8
_HEADERS_SAMPLED = 32
_MOST_FILE_WARNINGS = 20


@dataclass(frozen=True, kw_only=True, eq=False)
class InputPlan:
    """What will be read. Until it is settled, its schema rests on headers and samples."""

    files: Sequence[InputFile]
    passed_over: list[tuple[Location, str]]
    schema: pa.Schema
    ra_column: str | None
    dec_column: str | None
    frame: str | None
    epoch: str | None  # of the positions, such as J2016, if every file states it
    roles: Mapping[str, str]  # the properties that name the columns of their epoch and motions, if any must
    splits: Sequence[Split]
    columns: DeclaredColumns = field(repr=False)
    sampled: Findings = field(repr=False)
    notes: Mapping[str, str] = field(repr=False)  # the warnings, by their subject
    rejected_schema: pa.Schema | None = field(default=None, repr=False)

    def divided(self, chunk_bytes: int, workers: int) -> InputPlan:
        """The same plan, before any reading, with splits of another size."""
        texts = frozenset().union(*(split.text_columns for split in self.splits))
        return replace(
            self, splits=make_splits(self.files, self.splits[0].rules, texts, chunk_bytes, workers)
        )

    @property
    def estimated_rows(self) -> int:
        return sum(file.estimated_rows for file in self.files)

    @property
    def estimated_bytes(self) -> int:
        """The size of all rows in memory."""
        return sum(file.estimated_bytes for file in self.files) + 8 * self.estimated_rows

    @property
    def has_keys(self) -> bool:
        """Whether the input has a `_healpix_29` of its own, which the catalog must then have too."""
        return any(KEY_COLUMN in file.schema.names for file in distinct_headers(self.files))

    @property
    def given_columns(self) -> dict[str, int]:
        """For each column that is kept, how many of the files give it."""
        counts, given = Counter(file.schema_key for file in self.files), Counter[str]()
        for file in distinct_headers(self.files):
            given.update(
                {field.name: counts[file.schema_key] for field in kept_fields(file, self.columns.rules)}
            )
        return dict(given)

    def describe_shaping(self, file: InputFile) -> str:
        """What makes a file's bytes give other rows than they may have before: a condition, or its name."""
        if (shaping := self.columns.rules.shaping) is None:
            return ""
        return " and ".join(
            [*shaping.conditions, *([file.location.name] if FILE_COLUMN in shaping.operands.names else [])]
        )

    @property
    def _own_ra_column(self) -> str:
        """The right ascension as the files have it."""
        derived = self.files[0].derived
        return derived.lon.name if derived else self.ra_column or ""

    @property
    def warnings(self) -> list[str]:
        return list(self.notes.values())

    def settle(self, reports: Sequence[SplitReport]) -> InputPlan:
        """The plan in the light of each split's report.

        Splits whose keys are new must be read, and the plan settled again.
        Raises `DataError` if a column has no type that holds all its values.
        """
        pairs = list(zip(self.splits, reports, strict=True))
        if miscut := {split.sources[0] for split, report in pairs if report.is_miscut}:
            return replace(self, splits=self._uncut(miscut))
        evidence, rejects, operands, read = Evidence(), Evidence(), Evidence(), []
        for report in reports:
            seen = Evidence()
            seen.add_records(report.columns)
            evidence.update(seen)
            rejects.add_records(report.rejected_columns)
            operands.add_records(report.operands)
            read.append(_parsed_columns(seen))
        operands.update(self.sampled.operands)
        rules = self.columns.rules
        if (wider := rules.widened(evidence, operands)) != rules:
            columns = replace(self.columns, rules=wider)
            splits = [replace(split, rules=wider) for split in self.splits]
            return replace(self, schema=columns.schema(evidence), splits=splits, columns=columns)
        rules.check_bad_rows(
            sum(each.rows_rejected for each in reports), sum(each.rows_read for each in reports)
        )
        refuse_likely_hours(Extent.join(report.extent for report in reports), self._own_ra_column)
        evidence.update(self.sampled.columns)
        schema = self.columns.schema(evidence)
        texts = {column.name for column in schema if is_text(column.type)}
        splits = [
            replace(split, text_columns=split.text_columns | again) if (again := parsed & texts) else split
            for split, parsed in zip(self.splits, read, strict=True)
        ]
        notes = {warning: warning for report in reports for warning in report.warnings}
        return replace(
            self,
            schema=schema,
            splits=splits,
            notes={**text_warnings(schema, evidence), **notes, **self.notes},
            rejected_schema=rejected_columns(schema, rejects),
        )

    def _uncut(self, files: set[InputFile]) -> list[Split]:
        splits: list[Split] = []
        for split in self.splits:
            if split.sources[0] not in files:
                splits.append(split)
            elif not splits or splits[-1].sources[0] is not split.sources[0]:
                splits.append(replace(split, span=None))
        return splits

    def finish_rejected(self, reports: Sequence[SplitReport], split_number: int, table: pa.Table) -> pa.Table:
        """A piece's rejected rows as `rejected_rows.parquet` holds them. The plan must be settled."""
        assert self.rejected_schema is not None
        source, first = self.splits[split_number].sources[0], split_number
        while first and self.splits[first - 1].sources[0] is source:
            first -= 1
        rows_before = sum(report.rows_read for report in reports[first:split_number])
        return finish_rejected_rows(table, self.rejected_schema, source.notation, rows_before)


def _parsed_columns(evidence: Evidence) -> frozenset[str]:
    """The columns in which some text was taken for numbers, booleans or nulls."""
    return frozenset(
        name
        for name, ways in evidence.columns.items()
        if any(seen.is_inferred and seen.facts and not is_text(seen.type) for seen in ways)
    )


def find_table_files(spec: InputSpec) -> list[FoundFile]:
    """The files that a plan would read, found from their names alone."""
    return choose_files(discover(spec), spec, _reader(spec))[0]


def plan_inputs(spec: InputSpec, *, chunk_bytes: int, workers: int) -> InputPlan:
    """Find the files, their position columns and their schema, and divide them into splits.

    Only headers and samples are read. Whatever fault those show is raised here, before the long work.
    """
    reader = _reader(spec)
    given = read_schema_file(spec.schema_file) if spec.schema_file else pa.schema([])
    found = discover(spec)
    try:
        sources = inspect_files(found, spec, reader, given)
    except BlankFileError:
        if spec.target_schema is None:
            raise
        sources, spec = _stand_in_for_blank(found, spec, spec.target_schema)
    sources = relabel_files(sources, spec, (spec.target_schema or given).names)
    positions = find_positions(spec, found, _with_assigned(sources, spec), given)
    sources, axes = list(positions.files), positions.axes
    headers = distinct_headers(sources)
    rules = make_rules(spec, reader, headers, axes, given)
    rules = replace(rules, checks_hours=bool(axes) and not positions.frame and not found.catalogs)
    index_warnings = list(_index_warnings(spec, headers, rules.selection))
    sources = _with_selected_columns(sources, rules)
    headers = distinct_headers(sources)
    given = pa.schema(field for field in given if rules.selection.keeps(field.name))
    if spec.target_schema is not None and not spec.evolve:
        check_against_target(headers, rules, spec.target_schema, spec.optional_columns)
    if rules.shaping:
        rules = rules.widened(Evidence(), (operands := _sample(sources, headers, rules).operands))
    nests_lists = positions.are_in_structs or any(source.format == "avro" for source in headers)
    columns = DeclaredColumns.of(headers, rules, given, spec.target_schema, nests_lists=nests_lists)
    sampled = _sample(sources, headers, rules)
    if rules.shaping:
        sampled.operands.update(operands)
    if (wider := rules.widened(sampled.columns, sampled.operands)) != rules:
        rules, columns = wider, replace(columns, rules=wider)
    notes = [
        *index_warnings,
        *found.warnings,
        *found.doubts(),
        *refuse_repeated_files(sources, partial(_read_first_row, rules)),
        *positions.warnings,
        *_file_warnings(sources),
        *missing_column_warnings(headers, rules, given),
    ]
    schema = columns.schema(sampled.columns)
    texts = frozenset(field.name for field in schema if is_text(field.type) and field.name not in rules.types)
    return InputPlan(
        files=sources,
        passed_over=found.passed_over,
        schema=schema,
        ra_column=axes[0].name if axes else None,
        dec_column=axes[1].name if axes else None,
        frame=positions.frame,
        epoch=positions.epoch,
        roles=positions.roles or {},
        splits=make_splits(sources, rules, texts, chunk_bytes, workers),
        columns=columns,
        sampled=sampled,
        notes={note: note for note in notes} | text_warnings(schema, sampled.columns),
    )


def _stand_in_for_blank(
    found: Discovery, spec: InputSpec, target: pa.Schema
) -> tuple[list[InputFile], InputSpec]:
    """An input of empty files as no rows of a catalog's columns, and a spec that asks nothing of its own."""
    empty = [file for file, reason in found.passed_over if reason == EMPTY]
    location = empty[0] if empty else found.files[0].location
    found.passed_over = [(file, reason) for file, reason in found.passed_over if reason != EMPTY]
    blank = BlankFile(
        location=location,
        info=location.info(),
        format="csv",
        schema=target,
        estimated_rows=0,
        estimated_bytes=0,
    )
    ra, dec = spec.target_positions or (spec.ra_column, spec.dec_column)
    return [blank], InputSpec(
        paths=spec.paths,
        has_positions=spec.has_positions,
        ra_column=ra,
        dec_column=dec,
        frame=spec.target_frame,
        use_healpix_29=spec.use_healpix_29 and KEY_COLUMN in target.names,
        target_schema=target,
    )


def _with_assigned(sources: Sequence[InputFile], spec: InputSpec) -> Sequence[InputFile]:
    """The files, each knowing the columns that are assigned. A field of a nested one is no column."""
    if not spec.assign:
        return sources
    nests = {f.name for source in distinct_headers(sources) for f in source.schema if nested_fields(f.type)}
    names = tuple(name for name in spec.assign if name.rpartition(".")[0] not in nests)
    return [replace(source, assigned=names) for source in sources]


def _reader(spec: InputSpec) -> InputReader | None:
    check_reader(spec.reader)
    if spec.columns is not None and not spec.columns:
        raise ArgumentError("The list of columns to keep is empty. Name some, or leave it out.")
    if not spec.paths:
        raise ArgumentError("There are no inputs. Name a file, a folder or a pattern.")
    if spec.bad_rows not in ("fail", "skip"):
        raise ArgumentError(f"bad_rows is {spec.bad_rows!r}. Choose fail or skip.")
    try:
        codecs.lookup(spec.encoding or "utf-8")
    except LookupError:
        raise ArgumentError(
            f"{spec.encoding!r} is no encoding. Use a name such as latin-1 or utf-16."
        ) from None
    return get_file_reader(spec.reader) if isinstance(spec.reader, str) else spec.reader


def _with_selected_columns(sources: Sequence[InputFile], rules: RowRules) -> list[InputFile]:
    """The files, each reading no more than the columns that are kept."""
    schemas = {}
    for source in distinct_headers(sources):
        needed = {KEY_COLUMN, *(source.position_field(axis).name for axis in rules.axes)}
        needed.update(source.derived.columns if source.derived else ())
        needed.update(rules.shaping.operands.names if rules.shaping else ())
        fields = [
            field for field in source.schema if field.name in needed or rules.selection.keeps(field.name)
        ]
        if not fields:
            raise DataError(f"{source.location} has none of the columns that are kept. Leave it out.")
        if len(fields) < len(source.schema):
            schemas[source.schema_key] = pa.schema(fields)
    selected = []
    for source in sources:
        if (schema := schemas.get(source.schema_key)) is not None:
            nbytes = source.estimated_bytes * len(schema) // len(source.schema)
            source = replace(source.with_schema(schema), estimated_bytes=nbytes)
        selected.append(source)
    return selected


def _index_warnings(
    spec: InputSpec, headers: Sequence[InputFile], selection: ColumnSelection
) -> Iterator[str]:
    """An unnamed index of whole numbers only counted a frame's rows. Any other may be data."""
    for name in selection.dropped:
        if is_pandas_index(name) and name not in spec.drop_columns:
            kinds = [each.schema.field(name).type for each in headers if name in each.schema.names]
            if not all(map(pa.types.is_integer, kinds)):
                yield f"The unnamed pandas index {name} is left out. To keep it, list it in --columns."


def _file_warnings(sources: Sequence[InputFile]) -> Iterator[str]:
    """What the files' formats warn of, once for all the files of which the same is said."""
    alike: dict[str, dict[str, None]] = {}
    for source in sources:
        for note in source.notes:
            alike.setdefault(note.replace(str(source.location), ""), {})[note] = None
    for first, *others in list(alike.values())[:_MOST_FILE_WARNINGS]:
        yield f"{first} The same holds for {counted(len(others), 'more file')}." if others else first
    if len(alike) > _MOST_FILE_WARNINGS:
        yield f"{len(alike) - _MOST_FILE_WARNINGS:,} more warnings like these, of other files, are not shown."


def _sample(sources: Sequence[InputFile], headers: Sequence[InputFile], rules: RowRules) -> Findings:
    """What the first rows of some files show. Equal headers that leave nothing open need no sample."""
    findings = Findings()
    texts = [source for source in sources if source.notation]
    chosen = texts[:: max(-(-len(texts) // _FILES_SAMPLED), 1)]
    if len(headers) > 1 or rules.types or rules.shaping or _converts(headers[0], rules):
        chosen += headers[:_HEADERS_SAMPLED]
    for source in dict.fromkeys(chosen):
        _clean_sample(source, rules, findings)
    return findings


def _clean_sample(source: InputFile, rules: RowRules, findings: Findings, must: bool = False) -> Piece | None:
    """The first rows of a file, cleaned. Unless it `must` have them, only if they are cheap to get."""
    try:
        table = source.read_first(_SAMPLE_BYTES) if must else source.sample(_SAMPLE_BYTES)
        return Cleaner(source, rules, frozenset(), findings, is_at_start=True).clean(table) if table else None
    except RowError as error:
        raise source.locate_error(error, None, 0) from None


def _read_first_row(rules: RowRules, source: InputFile) -> dict[str, object]:
    piece = _clean_sample(source, rules, Findings(), must=True)
    return piece.rows[:1].to_pylist()[0] if piece and len(piece.rows) else {}


def _converts(source: InputFile, rules: RowRules) -> bool:
    fields = [source.position_field(axis) for axis in rules.axes]
    return any(
        axis.scale(f, source.location) not in (None, 1) for axis, f in zip(rules.axes, fields, strict=True)
    )
