"""The sky map in pieces: each task counts its own tiles' rows into scratch files, read back in sky order."""

import io
from collections.abc import Iterator, Sequence

import numpy as np

from hats_core.arrays import Ints, is_ascending
from hats_core.execution.checkpoints import TaskOutputs
from hats_core.format.skymap import SkyMap, SkyMapPieces
from hats_core.storage import Location

_CELLS_PER_FILE = 1 << 18


class SkyCounter:
    def __init__(self, order: int, outputs: TaskOutputs) -> None:
        self._order, self._outputs = order, outputs
        self._held: list[SkyMap] = []
        self._names: list[str] = []

    def add(self, keys: Ints) -> None:
        self._held.append(SkyMap.of_keys(keys if is_ascending(keys) else np.sort(keys), self._order))

    def end_tile(self) -> None:
        if sum(len(piece.cells) for piece in self._held) >= _CELLS_PER_FILE:
            self._flush()

    def close(self) -> list[str]:
        """The names of the files written."""
        if self._held:
            self._flush()
        return self._names

    def _flush(self) -> None:
        total, self._held = SkyMap.total(self._order, self._held), []
        data = io.BytesIO()
        for values in (total.cells[:1], np.diff(total.cells), total.counts):
            np.save(data, values.astype(np.min_scalar_type(values.max(initial=0))), allow_pickle=False)
        self._names.append(self._outputs.new_file("sky"))
        (self._outputs.scratch / self._names[-1]).write_bytes(data.getvalue())


def counted_pieces(scratch: Location, names: Sequence[str], order: int) -> SkyMapPieces:
    def pieces() -> Iterator[SkyMap]:
        for name in names:
            data = io.BytesIO((scratch / name).read_bytes())
            first, gaps, counts = (np.load(data, allow_pickle=False) for _ in range(3))
            cells = np.concatenate([first, gaps], dtype=np.int64, casting="unsafe")
            yield SkyMap(order, np.cumsum(cells, out=cells), counts.astype(np.int64))

    return pieces
