"""Where keys lie, by their hashes, in bounded memory: what does not fit goes to a temporary file."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import IO, NamedTuple

import numpy as np

from hats_core.arrays import Ints
from hats_core.errors import StorageError

_SHARE_BITS = 12
#: Hashes fall in this many shares, by their first bits.
SHARES = 1 << _SHARE_BITS
_SHARE_STARTS = (np.arange(SHARES) - SHARES // 2) << 64 - _SHARE_BITS


class KeyPlaces(NamedTuple):
    """Hashes in ascending order, each with the number of a place that has its key."""

    hashes: Ints
    places: Ints

    @classmethod
    def merged(cls, parts: Sequence[KeyPlaces]) -> KeyPlaces:
        """Of parts in any order."""
        hashes, places = map(np.concatenate, zip(np.empty((2, 0), np.int64), *parts, strict=True))
        order = np.argsort(hashes)
        return cls(hashes[order], places[order])

    @property
    def nbytes(self) -> int:
        return self.hashes.nbytes + self.places.nbytes


class KeyPlaceStore:
    """Takes parts one by one, and gives back all that they have of some shares."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes, self._held_bytes = most_bytes, 0
        self._held: list[KeyPlaces] = []
        self._file: IO[bytes] | None = None
        self._runs: list[Ints] = []  # for each sorted run in the file, where each share starts, in entries

    @property
    def has_spilled(self) -> bool:
        return bool(self._runs)

    def add(self, part: KeyPlaces) -> None:
        self._held.append(part)
        self._held_bytes += part.nbytes
        if self._held_bytes > self._most_bytes:
            self.spill()

    def held(self) -> KeyPlaces:
        """Take all that is in memory."""
        parts, self._held, self._held_bytes = self._held, [], 0
        return KeyPlaces.merged(parts)

    def spill(self) -> None:
        run, first = self.held(), self._runs[-1][-1] if self._runs else 0
        with _reporting():
            self._file = self._file or tempfile.TemporaryFile(prefix="hats-join-")  # noqa: SIM115
            self._file.write(np.stack(run, axis=1).data)
            self._file.flush()
        self._runs.append(first + np.append(np.searchsorted(run.hashes, _SHARE_STARTS), len(run.hashes)))

    def share_bytes(self) -> Ints:
        """How much of each share is in the file."""
        return 16 * sum((np.diff(run) for run in self._runs), np.zeros(SHARES, np.int64))

    def read(self, first: int, end: int) -> KeyPlaces:
        """What the file has of these shares."""
        assert self._file
        parts = []
        with _reporting():
            for run in self._runs:
                self._file.seek(16 * int(run[first]))
                entries = np.frombuffer(self._file.read(16 * int(run[end] - run[first])), np.int64)
                parts.append(KeyPlaces(entries[::2], entries[1::2]))
        return KeyPlaces.merged(parts)

    def close(self) -> None:
        if self._file:
            self._file.close()


def paired_shares(
    a: KeyPlaceStore, b: KeyPlaceStore, most_bytes: int
) -> Iterator[tuple[KeyPlaces, KeyPlaces]]:
    """All of two stores, in parts of about this size that have the same shares."""
    for store in (a, b):
        store.spill()
    parts = np.cumsum(a.share_bytes() + b.share_bytes()) // most_bytes
    for first, end in pairwise([0, *(np.flatnonzero(np.diff(parts)) + 1).tolist(), SHARES]):
        yield a.read(first, end), b.read(first, end)


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"A join could not keep its keys in a temporary file: {error.strerror or error}. Point TMPDIR "
            "to a disk with 16 bytes for each row, or give radius_arcsec, the most that partners lie apart."
        ) from error
