"""How large the chunks of a shuffle should be, and whether its runs are worth compressing."""

from hats_core.execution.resources import machine_memory
from hats_core.shuffle.levels import FAN_IN
from hats_core.shuffle.runs import BATCHES_PER_CHUNK

# Each column of each batch costs some microseconds, whatever it holds.
_COLUMN_BYTES_IN_BATCH = 4 << 10
_USUAL_RUNS = FAN_IN // 2
_RUN_FILLING = 0.7  # a run is seldom a whole chunk
_LEAST_CHUNKS_PER_WORKER = 2
# Where each worker gets several even so, chunks this large make an import up to an eighth faster.
_ROOMY_CHUNK_BYTES = 80 << 20
_ROOMY_CHUNKS_PER_WORKER = 6


def fitting_chunk_bytes(nbytes: int, columns: int, workers: int, most_bytes: int) -> int:
    """Enough that wide rows come in batches of some length, and that the runs are few.

    Each window of a merge cuts every run under the interpreter's lock, so that work grows with the square of
    their number. Hence they should be well under what can be merged at once.

    `most_bytes` is the largest chunk that the budget has room for. Speed alone gets no more than half of it,
    so that the rest can hold runs.
    """
    for_width = min(
        columns * _COLUMN_BYTES_IN_BATCH * BATCHES_PER_CHUNK, nbytes // (_LEAST_CHUNKS_PER_WORKER * workers)
    )
    for_speed = min(_ROOMY_CHUNK_BYTES, nbytes // (_ROOMY_CHUNKS_PER_WORKER * workers))
    if 2 * for_speed > most_bytes:
        for_speed = 0
    return max(for_width, for_speed, int(nbytes / _USUAL_RUNS / _RUN_FILLING))


def is_worth_compressing(nbytes: int) -> bool:
    """Runs that the page cache cannot keep move at the disk's pace, which zstd outruns."""
    return nbytes > machine_memory()
