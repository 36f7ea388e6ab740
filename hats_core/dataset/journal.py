"""Swap staged files into a catalog so that a kill at any moment loses nothing.

The swap is recorded before it begins and each step can be repeated, so any later job can complete it.
The properties files go first and come back last: in between, no reader takes the folder for a catalog.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import Any

from hats_core.errors import CatalogError, NotFoundError
from hats_core.format import layout
from hats_core.storage import Location, each_file


@dataclass(frozen=True)
class Swap:
    """Paths from the output's root: files to move out of the stage, and files to delete."""

    job: str
    moves: list[str]
    deletes: list[str]
    result: dict[str, Any]

    @classmethod
    def pending(cls, root: Location) -> Swap | None:
        """The swap that an earlier job recorded and did not complete."""
        file = root / layout.JOURNAL
        try:
            swap = cls(**json.loads(file.read_bytes()))
            if all(map(_is_safe, swap.moves + swap.deletes)):
                return swap
        except NotFoundError:
            return None
        except (ValueError, TypeError):
            pass
        raise CatalogError(f"{file} is damaged or names files outside the catalog. Check the folder by hand.")

    def record(self, root: Location) -> None:
        (root / layout.JOURNAL).write_bytes(json.dumps(asdict(self)).encode())

    def carry_out(self, root: Location) -> None:
        stage = root / layout.STAGE
        staged = stage.files()
        moves = [path for path in self.moves if path in staged]
        marks = sorted(filter(layout.is_properties, moves), key=lambda path: path.count("/"))
        data = [path for path in moves if not layout.is_properties(path)]

        def move(path: str) -> None:
            (stage / path).move_to(root / path)

        if data or self.deletes:
            for path in [*marks, *filter(layout.is_properties, self.deletes)]:
                (root / path).remove()
        list(each_file(root, move, data))
        list(each_file(root, lambda path: (root / path).remove(), self.deletes))
        for path in reversed(marks):  # members before their collection
            move(path)
        for path in self.deletes:
            while (path := path.rpartition("/")[0]) and (root / path).remove_if_empty():
                pass
        stage.remove_tree()


def _is_safe(path: str) -> bool:
    return not path.startswith("/") and not {"", ".", ".."} & set(path.split("/"))
