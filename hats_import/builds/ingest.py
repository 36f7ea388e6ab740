"""The map of an import or an append: read the input once, into sorted runs of one settled schema."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from hats_core.arrays import to_numpy
from hats_core.errors import ArgumentError, DataError, HatsWarning, require_columns
from hats_core.format.parquet_writer import write_parquet
from hats_core.shuffle import Ordering, Outputs, RunWriter, SortedRun, digest, is_sortable
from hats_core.sky.healpix import KEY_COLUMN, cell_count, key_shift
from hats_core.sky.partitioning import Histogram
from hats_core.storage import Location, each_file
from hats_import.builds.job import Job
from hats_import.readers import InputPlan, InputSpec, SplitReading, conform, plan_inputs

COARSE_ORDER = 6  # deeper, a split's histogram would have nearly a cell for each row


@dataclass(frozen=True)
class Ingested:
    plan: InputPlan
    ordering: Ordering
    results: list[dict[str, Any]]  #: one for each split

    @property
    def runs(self) -> list[SortedRun]:
        return [SortedRun(*run) for result in self.results for run in result["runs"]]

    @property
    def rows(self) -> int:
        return sum(run.rows for run in self.runs)

    @property
    def rejected(self) -> int:
        return sum(result["rejected_rows"] for result in self.results)

    def histogram(self, scratch: Location) -> Histogram:
        """The rows in each coarse cell. Their bytes are taken from the mean row."""
        total = np.zeros(cell_count(COARSE_ORDER), np.int64)
        for data in each_file(
            scratch, lambda result: (scratch / result["counts"]).read_bytes(), self.results
        ):
            cells, counts = np.frombuffer(data, "<u4").reshape(2, -1)
            total[cells] += counts
        cells = np.flatnonzero(total)
        row_bytes = sum(run.size for run in self.runs) / max(self.rows, 1)
        return Histogram(COARSE_ORDER, cells, total[cells], (total[cells] * row_bytes).astype(np.int64))

    def write_rejected(self, scratch: Location, target: Location) -> None:
        reports = [result["report"] for result in self.results]

        def tables() -> Iterator[pa.Table]:
            for number, result in enumerate(self.results):
                for name in result["rejected"]:
                    table = pa.ipc.open_stream((scratch / name).read_bytes()).read_all()
                    yield self.plan.finish_rejected(reports, number, table)

        write_parquet(target, next(tables()).schema, tables())


def planned(job: Job, spec: InputSpec) -> InputPlan:
    sizing = job.workspace.sizing
    with job.timed("plan"):
        return plan_inputs(spec, chunk_bytes=sizing.chunk_bytes, workers=sizing.workers)


def ordering_of(schema: pa.Schema, sort_columns: Sequence[str]) -> Ordering:
    require_columns(sort_columns, schema.names, "the input, yet rows are to be sorted by it")
    for name in sort_columns:
        if not is_sortable(kind := schema.field(name).type):
            raise ArgumentError(
                f"Rows cannot be sorted by {name}, which is of type {kind}. Choose a plain column."
            )
    return Ordering(schema, tuple(dict.fromkeys([KEY_COLUMN, *sort_columns])), conform=conform)


def ingest(job: Job, plan: InputPlan, sort_columns: Sequence[str], expected_rows: int) -> Ingested:
    """Read every split, and again those that the whole input shows to have been misread."""
    results: dict[str, dict[str, Any]] = {}
    warned = _warn(plan, set())
    for attempt in range(1, 100):
        ordering = ordering_of(plan.schema, sort_columns)
        if splits := [split for split in plan.splits if split.key not in results]:
            tasks = {digest(split.key, ordering.by): (split, ordering) for split in splits}
            done = job.run("map" if attempt == 1 else f"map {attempt}", _map, tasks)
            results.update(zip((split.key for split in splits), done, strict=True))
        keys = [split.key for split in plan.splits]
        plan = plan.settle([results[key]["report"] for key in keys])
        if keys == [split.key for split in plan.splits]:
            break
    _warn(plan, warned)
    ingested = Ingested(plan, ordering_of(plan.schema, sort_columns), [results[s.key] for s in plan.splits])
    _check_counts(ingested, expected_rows)
    return ingested


def _warn(plan: InputPlan, warned: set[str]) -> set[str]:
    for message in plan.warnings:
        if message not in warned:
            warnings.warn(message, HatsWarning, stacklevel=2)
    return set(plan.warnings)


def _check_counts(ingested: Ingested, expected: int) -> None:
    read = sum(result["report"]["rows_read"] for result in ingested.results)
    if read != ingested.rows + ingested.rejected:
        raise DataError(
            f"The input has {read:,} rows, but {ingested.rows:,} were taken and {ingested.rejected:,} "
            "rejected. If a file changed while it was read, run again."
        )
    if expected and read != expected:
        raise DataError(
            f"The input has {read:,} rows, not the {expected:,} of expected_total_rows. Check that no file "
            "is missing or given twice."
        )
    if not ingested.rows:
        cause = f"All {read:,} rows of the input lack a valid position" if read else "The input has no rows"
        raise DataError(f"{cause}. Check the files{', and --ra and --dec' if read else ''}.")


def _map(task: tuple[Any, Ordering], outputs: Outputs) -> dict[str, Any]:
    split, ordering = task
    reading, writer = SplitReading(split), RunWriter(outputs, ordering)
    counts = np.zeros(cell_count(COARSE_ORDER), np.int64)
    rejected, rejected_rows = [], 0
    for piece in reading:
        table = piece.rows
        for name in ordering.by:  # a file may lack a column that others have
            table = table if name in table.column_names else table.append_column(name, pa.nulls(len(table)))
        if len(table):
            counts += np.bincount(
                to_numpy(table[KEY_COLUMN]) >> key_shift(COARSE_ORDER), minlength=len(counts)
            )
        writer.add(table)
        if piece.rejected is not None and len(piece.rejected):
            rejected.append(_write_stream(piece.rejected, outputs))
            rejected_rows += len(piece.rejected)
        del piece, table
    runs, cells, name = writer.close(), np.flatnonzero(counts), outputs.new("counts")
    (outputs.scratch / name).write_bytes(np.stack([cells, counts[cells]]).astype("<u4").tobytes())
    return {
        "runs": runs,
        "counts": name,
        "rejected": rejected,
        "rejected_rows": rejected_rows,
        "report": reading.report,
    }


def _write_stream(table: pa.Table, outputs: Outputs) -> str:
    name = outputs.new("rejected")
    with (outputs.scratch / name).writer() as sink, pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return name
