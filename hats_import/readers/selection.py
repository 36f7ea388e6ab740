"""Which of the input's columns a job keeps."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from hats_core.errors import ArgumentError, require_columns
from hats_core.sky.healpix import KEY_COLUMN
from hats_import.readers.spec import InputSpec

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def is_pandas_index(name: str) -> bool:
    """Whether this is the name under which pandas stores an index that has none."""
    return bool(_PANDAS_INDEX.fullmatch(name))


@dataclass(frozen=True)
class ColumnSelection:
    """The columns to keep, in their order, or else those to leave out."""

    kept: tuple[str, ...] | None = None
    dropped: tuple[str, ...] = ()

    @classmethod
    def of(cls, spec: InputSpec, names: Collection[str], positions: Sequence[str]) -> ColumnSelection:
        """What a spec asks for, of an input that has these columns. The positions are always kept."""
        require_columns([*(spec.columns or ()), *spec.drop_columns], [*names, KEY_COLUMN], "the input")
        if needed := [name for name in positions if name in spec.drop_columns]:
            raise ArgumentError(
                f"{needed[0]} holds the positions, so it cannot be dropped. Take it out of --drop-columns."
            )
        if spec.columns is not None:
            unnamed = [name for name in positions if name not in spec.columns]
            kept = (name for name in (*unnamed, *spec.columns) if name not in spec.drop_columns)
            return cls(kept=tuple(dict.fromkeys(kept)))
        stored = spec.target_schema.names if spec.target_schema is not None else ()
        indexes = [name for name in names if is_pandas_index(name) and name not in stored]
        return cls(dropped=(*spec.drop_columns, *indexes))

    @cached_property
    def _named(self) -> frozenset[str]:
        return frozenset(self.dropped if self.kept is None else self.kept)

    def keeps(self, name: str) -> bool:
        return (name in self._named) == (self.kept is not None)

    def in_order(self, names: Iterable[str]) -> list[str]:
        """Those of these names that are kept, in the order that was asked for."""
        present = dict.fromkeys(filter(self.keeps, names))
        return [name for name in self.kept or present if name in present]
