"""`hats import --dry-run`: what an import would do, from headers and samples alone."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from hats_core.convert.nesting import element_schema
from hats_core.errors import counted, printable
from hats_core.execution import ThreadExecutor, format_size
from hats_core.execution.resources import CHUNKS_PER_TASK, PROCESS_BYTES
from hats_core.execution.sizing import most_chunk_bytes, spare_bytes
from hats_core.parquet.voparquet import field_meaning
from hats_core.shuffle.fitting import fitting_chunk_bytes
from hats_core.write.index_rows import IndexFeed
from hats_import.commands.collection import CollectionArguments, CollectionSpec
from hats_import.commands.import_ import ImportArguments, primary_from_input
from hats_import.ingest.arrangements import ByPosition
from hats_import.ingest.nesting import NestPlan, plan_nests
from hats_import.output import report
from hats_import.readers import InputPlan, plan_inputs

_INDEX_ROW_BYTES = 25
_MOST_FILES = 20


@dataclass(frozen=True)
class Preview:
    plan: InputPlan
    nests: list[NestPlan]
    workers: int
    scratch_bytes: int
    memory_bytes: int


def preview(given: ImportArguments | CollectionArguments) -> Preview:
    """Raises what the import would raise of its input before the long work. Nothing is written."""
    job = given._job_spec()
    executor, whole = ThreadExecutor(job.resources), given._spec(job)
    spec = whole.main if isinstance(whole, CollectionSpec) else whole
    indexes = (
        [index.spec for index in whole.indexes if index.spec] if isinstance(whole, CollectionSpec) else []
    )
    assert spec
    plan_input = partial(plan_inputs, chunk_bytes=executor.chunk_bytes, workers=executor.workers)
    plan = plan_input(spec.input)
    ByPosition(spec.sort_columns).ordering(plan.schema)
    nests = plan_nests(spec.nesting, plan.schema, plan_input)
    reader = primary_from_input(spec, plan, [nest.make_field(nest.input.schema) for nest in nests]).reader
    for index in indexes:
        IndexFeed.of(reader, index.layout)
    # Detections are sorted twice: by their key, and then by their object's position.
    nbytes = int(plan.estimated_bytes + 2 * sum(nest.input.estimated_bytes for nest in nests))
    chunk = fitting_chunk_bytes(nbytes, len(plan.schema), executor.workers, most_chunk_bytes(executor))
    chunk = min(max(chunk, executor.chunk_bytes), most_chunk_bytes(executor))
    runs = nbytes + len(indexes) * plan.estimated_rows * _INDEX_ROW_BYTES
    held = min(runs, spare_bytes(executor, chunk))
    working = CHUNKS_PER_TASK * min(executor.workers * chunk, nbytes)
    # A slow job stops holding runs in memory, so all of them may need scratch space.
    return Preview(plan, nests, executor.workers, runs, PROCESS_BYTES + working + held)


def show_preview(arguments: Any, *, as_json: bool) -> None:
    found = preview(arguments)
    plan = found.plan
    files = [f"{f}  ({f.format}, {format_size(f.info.size)})" for f in plan.files]
    columns = _describe(plan.schema)
    sections = {
        f"Files taken ({len(files):,})": _some(files),
        f"Files passed over ({len(plan.passed_over):,})": _some(
            [f"{file}  ({why})" for file, why in plan.passed_over]
        ),
        f"Columns ({len(columns):,})": columns,
        **{
            f"Nested as {nest.name}, from {counted(len(nest.input.files), 'file')}": [
                f"about {nest.input.estimated_rows:,} rows, "
                f"on {nest.rule.object_column} = {nest.rule.detection_column}",
                *_describe(element_schema(nest.make_field(nest.input.schema).type)),
            ]
            for nest in found.nests
        },
        "Positions": [f"{plan.ra_column}, {plan.dec_column}" if plan.ra_column else "from _healpix_29"],
        "Estimates": [
            f"rows: {plan.estimated_rows:,}",
            f"scratch space: {format_size(found.scratch_bytes)}",
            f"memory: {format_size(found.memory_bytes)} with {found.workers} workers",
        ],
        "Warnings": plan.warnings,
    }
    blocks = ["\n  ".join([title, *map(printable, lines)]) for title, lines in sections.items() if lines]
    facts = {
        "files": [str(file) for file in plan.files],
        "passed_over": {str(file): why for file, why in plan.passed_over},
        "columns": {field.name: str(field.type) for field in plan.schema},
        "ra_column": plan.ra_column,
        "dec_column": plan.dec_column,
        "estimated_rows": plan.estimated_rows,
        "scratch_bytes": found.scratch_bytes,
        "memory_bytes": found.memory_bytes,
        "warnings": plan.warnings,
    }
    report("\n".join([*blocks, "Nothing was written."]), facts, as_json=as_json)


def _describe(schema: pa.Schema) -> list[str]:
    return [
        f"{field.name}: {field.type}  {field_meaning(field).get('unit', '')}".rstrip() for field in schema
    ]


def _some(lines: list[str]) -> list[str]:
    return lines[:_MOST_FILES] + [f"and {len(lines) - _MOST_FILES:,} more"] * (len(lines) > _MOST_FILES)
