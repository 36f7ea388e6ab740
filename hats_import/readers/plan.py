"""The plan for reading a job's inputs: its files, its splits, and one schema for all their rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from hats_core.keys import is_text
from hats_core.sky.healpix import KEY_COLUMN
from hats_core.storage import Location
from hats_import.readers.columns import DeclaredColumns, distinct_headers, text_warnings
from hats_import.readers.rejected import finish_rejected_rows, rejected_columns
from hats_import.readers.source import InputFile
from hats_import.readers.splits import Split, SplitReport, make_splits
from hats_import.readers.types.evidence import Evidence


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
    splits: Sequence[Split]
    columns: DeclaredColumns = field(repr=False)
    sampled: Evidence = field(repr=False)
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
        evidence, rejects, read = Evidence(), Evidence(), []
        for report in reports:
            seen = Evidence()
            seen.add_records(report.columns)
            evidence.update(seen)
            rejects.add_records(report.rejected_columns)
            read.append(_parsed_columns(seen))
        evidence.update(self.sampled)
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
