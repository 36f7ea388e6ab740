"""Swap staged files into a catalog so that a kill at any moment loses nothing.

The swap is recorded before it begins and each step can be repeated, so any later job can complete it.
The properties files go first and come back last: in between, no reader takes the folder for a catalog.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from hats_core.errors import CatalogError, NotFoundError, listed
from hats_core.format import layout
from hats_core.storage import Location, each_file


@dataclass(frozen=True)
class Swap:
    """Paths from the output's root: files to move out of the stage, with their sizes, and files to delete."""

    job: str
    moves: dict[str, int]
    deletes: list[str]
    result: dict[str, Any]

    @classmethod
    def pending(cls, root: Location) -> Swap | None:
        """The swap that an earlier job recorded and did not complete."""
        file = root / layout.JOURNAL
        try:
            swap = cls(**json.loads(file.read_bytes()))
            if all(map(is_inside, [*swap.moves.keys(), *swap.deletes])):
                return swap
        except NotFoundError:
            return None
        except (ValueError, TypeError, AttributeError):
            pass
        raise CatalogError(f"{file} is damaged or names files outside the catalog. Check the folder by hand.")

    def record(self, root: Location) -> None:
        (root / layout.JOURNAL).write_bytes(json.dumps(asdict(self)).encode())

    def carry_out(self, root: Location) -> None:
        stage = root / layout.STAGE
        staged = stage.files()
        moves = [path for path in self.moves if path in staged]
        if len(moves) < len(self.moves):
            self._check_moved(root, self.moves.keys() - staged.keys())
        marks = _outermost_first(moves)
        data = [path for path in moves if not layout.is_properties(path)]

        def move(path: str) -> None:
            (stage / path).move_to(root / path)

        if data or self.deletes:
            for path in _outermost_first([*marks, *self.deletes]):
                (root / path).remove()
        list(each_file(root, move, data))
        list(each_file(root, lambda path: (root / path).remove(), self.deletes))
        for path in reversed(marks):  # members before their collection
            move(path)
        for path in self.deletes:
            while (path := path.rpartition("/")[0]) and (root / path).remove_if_empty():
                pass
        stage.remove_tree()

    def _check_moved(self, root: Location, paths: set[str]) -> None:
        """If someone has cleared the stage, the old files are all that is left, and must not be deleted."""
        sizes = {path: info.size for path, info in root.files().items()}
        if lost := sorted(path for path in paths if sizes.get(path) != self.moves[path]):
            raise CatalogError(
                f"An append or overwrite of {root} cannot be completed, since {listed(lost, 3)} went missing "
                f"from {layout.STAGE}. Restore it, or delete {layout.JOURNAL} and run `hats verify`."
            )


def _outermost_first(paths: Iterable[str]) -> list[str]:
    """The properties files among these, in the order that hides a catalog soonest."""
    marks = filter(layout.is_properties, paths)
    return sorted(marks, key=lambda path: (path.count("/"), not path.endswith(layout.COLLECTION_PROPERTIES)))


def is_inside(path: str) -> bool:
    """Whether a path from a record stays below the folder that it is joined to."""
    return not {"", ".", ".."} & set(path.split("/"))
