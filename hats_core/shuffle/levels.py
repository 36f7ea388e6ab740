"""The merge level, which keeps a reduce from reading thousands of tiny slices."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from hats_core.execution.checkpoints import Checkpoints, Outputs, digest
from hats_core.shuffle.keys import Ordering
from hats_core.shuffle.merge import merged
from hats_core.shuffle.ranges import Share, deepest_overlap, even_cuts, shares
from hats_core.shuffle.runs import BATCHES_PER_CHUNK, RunWriter, SortedRun

#: The most runs merged at once. A batch of each is then four chunks of memory.
FAN_IN = 4 * BATCHES_PER_CHUNK


@dataclass(frozen=True)
class _Merge:
    share: Share
    ordering: Ordering


def _merge(task: _Merge, outputs: Outputs) -> list[SortedRun]:
    writer = RunWriter(outputs, task.ordering)
    for table in merged(outputs.scratch, task.share, task.ordering, outputs.chunk_bytes):
        writer.write_sorted(table)
    return writer.close()


def most_levels(runs: float) -> int:
    """The merge levels that so many runs need if all of them overlap."""
    return 0 if runs <= FAN_IN else 1 + most_levels(runs / FAN_IN)


def narrowed(
    workspace: Checkpoints, stage: str, runs: Sequence[SortedRun], ordering: Ordering
) -> list[SortedRun]:
    """The same rows, in runs of which at most `FAN_IN` overlap. Input that is in order needs no merge."""
    lanes = [[run] for run in runs]  # the runs of one lane follow one another
    level, settings = 0, digest(ordering)
    while len(lanes) > FAN_IN and deepest_overlap(list(chain(*lanes)), ordering) > FAN_IN:
        level, count = level + 1, -(-len(lanes) // FAN_IN)
        work = []
        for lane in range(count):
            group = list(chain(*lanes[lane * len(lanes) // count : (lane + 1) * len(lanes) // count]))
            cuts = even_cuts(group, ordering, lambda _: workspace.sizing.task_bytes(float("inf")))
            work += [(lane, share) for share in shares(group, ordering, cuts) if share.runs]
        tasks = {digest(settings, share): _Merge(share, ordering) for _, share in work}
        lanes = [[] for _ in range(count)]
        for (lane, _), result in zip(work, workspace.run(f"{stage} {level}", _merge, tasks), strict=True):
            lanes[lane] += map(SortedRun._make, result)
    return list(chain(*lanes))
