"""What makes two rows a pair. A matcher sees only rows; `Match` sees that it is given all that it needs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from hats_core.arrays import Floats, from_numpy, to_numpy
from hats_core.query.plan.rows import Rows
from hats_core.sky.matching import Errors, Limits, Pairs, find_pairs
from hats_core.sky.pixels import Pixel

DISTANCE_COLUMN = "_dist_arcsec"
SIGMA_COLUMN = "_dist_sigma"


class Matches(NamedTuple):
    """Pairs in order of their left rows, and the columns that the matcher adds to each."""

    pairs: Pairs
    added: list[pa.Array]


class Matcher(ABC):
    """A search radius, and a function from the rows of two tiles to pairs."""

    #: Whether `find` needs all the rows of a partition and all those around it in one call.
    needs_whole_tiles: ClassVar[bool] = False

    @property
    @abstractmethod
    def limits(self) -> Limits:
        """The search radius, and the most partners that a row gets."""

    @property
    @abstractmethod
    def columns(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Those that `find` reads of the left rows, and of the right, besides their positions."""

    @property
    @abstractmethod
    def schema(self) -> pa.Schema:
        """The columns that it adds."""

    @abstractmethod
    def find(self, left: Rows, right: Rows, tile: Pixel, most_pairs: float = np.inf) -> Matches:
        """The pairs among some rows of a partition. It may raise `TooManyPairs` to be given fewer."""

    def right_cell(self, tile: Pixel) -> Pixel:
        """With whole tiles, the cell in and around which lie the right rows for a partition."""
        return tile


class ErrorColumn(NamedTuple):
    """The position errors of one side: `arcsec` times a column, or `arcsec` itself if there is none."""

    name: str | None
    arcsec: float

    def of(self, rows: Rows) -> Floats:
        """In arcseconds. An error that is null, negative or infinite is unknown, and becomes NaN."""
        if self.name is None:
            return np.full(len(rows), self.arcsec)
        errors = to_numpy(rows.table[self.name].cast(pa.float64(), safe=False)) * self.arcsec
        return np.where((errors >= 0) & (errors < np.inf), errors, np.nan)


@dataclass(frozen=True)
class NearestMatcher(Matcher):
    """The nearest rows on the sky, among those within some sigmas if the rows have errors."""

    wanted: Limits
    errors: tuple[ErrorColumn, ErrorColumn] | None = None

    @property
    def limits(self) -> Limits:
        return self.wanted

    @property
    def columns(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        left, right = (each.name for each in self.errors) if self.errors else (None, None)
        return (left,) if left else (), (right,) if right else ()

    @property
    def schema(self) -> pa.Schema:
        names = [DISTANCE_COLUMN, SIGMA_COLUMN] if self.errors else [DISTANCE_COLUMN]
        return pa.schema((name, pa.float64()) for name in names)

    def find(self, left: Rows, right: Rows, tile: Pixel, most_pairs: float = np.inf) -> Matches:
        errors = self.errors and Errors(self.errors[0].of(left), self.errors[1].of(right))
        pairs = find_pairs(
            left.positions, right.positions, self.wanted._replace(most_pairs=most_pairs), errors
        )
        added = [from_numpy(pairs.arcsec)]
        if errors:
            sigmas = errors.sigmas(pairs)
            added.append(pa.array(sigmas, mask=np.isnan(sigmas)))
        return Matches(pairs, added)

    def reversed(self) -> NearestMatcher:
        """The matcher that gives each right row its one nearest left row, by the same rule."""
        return replace(
            self, wanted=self.wanted._replace(neighbours=1), errors=self.errors and self.errors[::-1]
        )
