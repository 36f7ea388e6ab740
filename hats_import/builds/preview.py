"""What an import would do, from headers and samples alone."""

from dataclasses import dataclass
from functools import partial

from hats_core.execution import ThreadExecutor
from hats_core.execution.resources import CHUNKS_PER_TASK, PROCESS_BYTES
from hats_core.execution.sizing import most_chunk_bytes, spare_bytes
from hats_core.shuffle.fitting import fitting_chunk_bytes
from hats_core.write.index_rows import IndexFeed
from hats_import.arguments.catalog import ImportArguments
from hats_import.arguments.collection import CollectionArguments
from hats_import.builds.arrangements import ByPosition
from hats_import.builds.catalog import primary_from_input
from hats_import.builds.nesting import NestPlan, plan_nests
from hats_import.readers import InputPlan, plan_inputs
from hats_import.specs import CollectionSpec

_INDEX_ROW_BYTES = 25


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
    chunk = fitting_chunk_bytes(nbytes, len(plan.schema), executor.workers)
    chunk = min(max(chunk, executor.chunk_bytes), most_chunk_bytes(executor))
    runs = nbytes + len(indexes) * plan.estimated_rows * _INDEX_ROW_BYTES
    held = min(runs, spare_bytes(executor, chunk))
    working = CHUNKS_PER_TASK * min(executor.workers * chunk, nbytes)
    # A slow job stops holding runs in memory, so all of them may need scratch space.
    return Preview(plan, nests, executor.workers, runs, PROCESS_BYTES + working + held)
