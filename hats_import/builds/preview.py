"""What an import would do, from headers and samples alone."""

from dataclasses import dataclass

from hats_core.execution import ThreadExecutor
from hats_core.execution.resources import CHUNKS_PER_TASK, PROCESS_BYTES
from hats_core.shuffle.levels import most_levels
from hats_core.sky.pixels import Tiles
from hats_import.arguments import checks
from hats_import.arguments.catalog import ImportArguments
from hats_import.arguments.collection import CollectionArguments
from hats_import.builds.catalog import described
from hats_import.builds.index_rows import IndexFeed, IndexSpec
from hats_import.builds.ingest import ordering_of
from hats_import.readers import InputPlan, plan_inputs

_INDEX_ROW_BYTES = 25


@dataclass(frozen=True)
class Preview:
    plan: InputPlan
    workers: int
    scratch_bytes: int
    memory_bytes: int


def preview(given: ImportArguments | CollectionArguments) -> Preview:
    """Raises what the import would raise of its input before the long work. Nothing is written."""
    executor, output = ThreadExecutor(given._resources()), given._output()
    arguments = given._main().arguments if isinstance(given, CollectionArguments) else given
    indexes = given.get_index_args() if isinstance(given, CollectionArguments) else []
    spec = arguments._input_spec((output, arguments._scratch(output)))
    plan = plan_inputs(spec, chunk_bytes=executor.chunk_bytes, workers=executor.workers)
    ordering_of(plan.schema, checks.column_names("sort_columns", arguments.sort_columns))
    reader = described(arguments, plan, Tiles.of([])).reader
    for index in indexes:
        IndexFeed.of(reader, IndexSpec(index.indexing_column))
    nbytes = int(plan.estimated_bytes)
    copies = 1 + most_levels(nbytes / executor.chunk_bytes)  # each merge level writes the rows again
    held = CHUNKS_PER_TASK * min(executor.workers * executor.chunk_bytes, nbytes)
    return Preview(
        plan,
        executor.workers,
        copies * (nbytes + len(indexes) * plan.estimated_rows * _INDEX_ROW_BYTES),
        PROCESS_BYTES + held,
    )
