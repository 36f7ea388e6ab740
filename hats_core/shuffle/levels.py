"""The merge level, which keeps a reduce from reading thousands of tiny slices."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from hats_core.execution.checkpoints import Checkpoints, TaskOutputs
from hats_core.execution.digest import digest
from hats_core.shuffle.keys import Ordering
from hats_core.shuffle.merge import merged
from hats_core.shuffle.ranges import Share, deepest_overlap, even_cuts, shares
from hats_core.shuffle.runs import BATCHES_PER_CHUNK, RunWriter, SortedRun

#: The most runs merged at once. A batch of each is then four chunks of memory.
FAN_IN = 4 * BATCHES_PER_CHUNK
_SAMPLE_STEP = 8  # a merge task is many chunks, so few of the samples place its cuts well enough


@dataclass(frozen=True, slots=True)
class _Merge:
    share: Share
    ordering: Ordering
    lane: int


def _merge(task: _Merge, outputs: TaskOutputs) -> list[SortedRun]:
    writer = RunWriter(outputs, task.ordering)
    for table in merged(outputs.scratch, task.share, task.ordering, outputs.chunk_bytes):
        writer.write_sorted(table)
    return writer.close()


def reduce_fan_in(
    checkpoints: Checkpoints, stage: str, runs: Sequence[SortedRun], ordering: Ordering, *, spend: bool = True
) -> list[SortedRun]:
    """The same rows, in runs of which at most `FAN_IN` overlap. Input that is in order needs no merge.

    Each group of runs is deleted once it is merged; the given ones only if `spend`.
    """
    lanes = [[run] for run in runs]  # the runs of one lane follow one another
    level = 0
    while len(lanes) > FAN_IN and deepest_overlap(list(chain(*lanes)), ordering) > FAN_IN:
        level, count = level + 1, -(-len(lanes) // FAN_IN)
        groups = [
            list(chain(*lanes[lane * len(lanes) // count : (lane + 1) * len(lanes) // count]))
            for lane in range(count)
        ]
        lanes = _merge_level(checkpoints, f"{stage} {level}", groups, ordering, spend or level > 1)
    checkpoints.require(run.name for lane in lanes for run in lane)
    return list(chain(*lanes))


def _merge_level(
    checkpoints: Checkpoints, stage: str, groups: list[list[SortedRun]], ordering: Ordering, spend: bool
) -> list[list[SortedRun]]:
    """Merge each group into one lane."""
    settings, task_bytes = digest(ordering), checkpoints.sizing.task_bytes(float("inf"))
    tasks = {
        digest(settings, share): _Merge(share, ordering, lane)
        for lane, group in enumerate(groups)
        for share in shares(
            group, ordering, even_cuts(group, ordering, lambda _: task_bytes, step=_SAMPLE_STEP)
        )
        if share.runs
    }
    unfinished = Counter(task.lane for task in tasks.values())

    def on_finished(key: str) -> None:
        lane = tasks[key].lane
        unfinished[lane] -= 1
        if spend and not unfinished[lane]:
            checkpoints.spend([run.name for run in groups[lane] if not run.held])

    results = checkpoints.run(
        stage,
        _merge,
        tasks,
        reads=lambda task: (run.name for run in task.share.runs),
        on_finished=on_finished,
    )
    lanes: list[list[SortedRun]] = [[] for _ in groups]
    for task, result in zip(tasks.values(), results, strict=True):
        lanes[task.lane] += result
    return lanes
