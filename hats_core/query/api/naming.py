"""Name the columns of a match or a join, so that those of the two sides are told apart."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import NamedTuple

from hats_core.convert.columns import warn_of_case_twins
from hats_core.errors import ArgumentError, listed
from hats_core.query.join.arguments import refuse_repeated_names, suffix_names
from hats_core.query.join.pairing import ColumnLabel, Pairing
from hats_core.query.plan.base import Plan
from hats_core.query.relation import Relation


class NewNames(NamedTuple):
    """For each side, the new name of each column; and where each column of the result comes from."""

    left: dict[str, str]
    right: dict[str, str]
    labels: dict[str, ColumnLabel]


@dataclass(frozen=True)
class Naming:
    """How the columns of the two sides are told apart: by suffixes, or by nesting the right ones."""

    suffixes: Sequence[str] | None = None
    method: str | None = None
    nest: str | None = None
    log: bool = False

    @property
    def suffix_method(self) -> str:
        return "overlapping_columns" if self.method is None else self.method

    def new_names(
        self, left: Relation, right: Relation, added: Sequence[str], *, with_right: bool = True
    ) -> NewNames:
        """`added` are the names of the result's own columns."""
        earlier = _earlier_labels(left.plan)
        if self.nest is not None:
            if self.nest in left.names or not isinstance(self.nest, str) or not self.nest:
                raise ArgumentError(
                    f"A new column cannot be called {self.nest!r}. Choose a nested_column_name."
                )
            rights = {name: f"{name}_{right.name}" if name in added else name for name in right.names}
            return NewNames({name: name for name in left.names}, rights, earlier)
        suffixes, shown = self.suffixes_for(left, right), right.names if with_right else []
        if earlier and with_right and self.method is None:
            names = self._chain_names(left, right, added, earlier)
        else:
            lefts, rights = suffix_names(left.names, shown, added, suffixes, self.suffix_method)
            names = _label(lefts, rights, added, suffixes, earlier)
        if not with_right:
            return NewNames(names.left, {name: name for name in right.names}, names.labels if earlier else {})
        warn_of_case_twins(list(names.labels), "Rename one, or give suffix_method='all_columns'")
        changes = [
            f"{old} to {new}" for old, new in (*names.left.items(), *names.right.items()) if old != new
        ]
        if self.log and changes:
            logging.getLogger("hats_core").info("Renamed %s.", listed(changes))
        return names

    def _chain_names(
        self, left: Relation, right: Relation, added: Sequence[str], earlier: Mapping[str, ColumnLabel]
    ) -> NewNames:
        """For a left side that is a match or a join already, where a plain name must not pass to a newcomer.

        A right column gets its suffix if any earlier catalog has a column of its name. A left column that
        clashes gets that of the catalog that it comes from.
        """
        left_suffix, right_suffix = self.suffixes_for(left, right)
        if self.suffixes is None:
            used = {label.suffix for label in earlier.values()}
            options = chain([right_suffix], (f"{right_suffix}_{number}" for number in count(2)))
            right_suffix = next(suffix for suffix in options if suffix not in used)
        taken = {*left.names, *added, *(label.name for label in earlier.values())}
        rights = {name: name + right_suffix if name in taken else name for name in right.names}
        lefts = {name: name for name in left.names}
        for name in lefts.keys() & {*right.names, *added}:
            label = earlier.get(name) if self.suffixes is None else None
            is_suffixed = label and label.suffix and name == label.name + label.suffix
            lefts[name] = name if is_suffixed else name + (label.suffix if label else left_suffix)
        refuse_repeated_names([*lefts.values(), *rights.values(), *added])
        return _label(lefts, rights, added, (left_suffix, right_suffix), earlier)

    def suffixes_for(self, left: Relation, right: Relation) -> tuple[str, str]:
        names = left.name, right.name
        if self.suffixes is None:
            return ("", "_right") if names[0] == names[1] else (f"_{names[0]}", f"_{names[1]}")
        if isinstance(self.suffixes, str) or [type(each) for each in self.suffixes] != [str, str]:
            raise ArgumentError(f"suffixes must be two texts, such as ('_a', '_b'), not {self.suffixes!r}.")
        return self.suffixes[0], self.suffixes[1]


def _label(
    lefts: dict[str, str],
    rights: dict[str, str],
    added: Sequence[str],
    suffixes: tuple[str, str],
    earlier: Mapping[str, ColumnLabel],
) -> NewNames:
    """The columns that a match adds count as the right side's."""
    labels = {new: earlier.get(old, ColumnLabel(old, suffixes[0])) for old, new in lefts.items()}
    labels |= {new: ColumnLabel(old, suffixes[1]) for old, new in rights.items()}
    return NewNames(lefts, rights, labels | {name: ColumnLabel(name, suffixes[1]) for name in added})


def _earlier_labels(plan: Plan) -> dict[str, ColumnLabel]:
    """By their present names, the labels of the columns that come unchanged from a match or a join."""
    names: dict[str, str] = {name: name for name in plan.shape.schema.names}
    while not isinstance(plan, Pairing):
        if not names or "child" not in plan.traits:
            return {}
        child = plan.children["child"]
        names = {new: plan.source_path(old) or old for new, old in names.items()}
        plan, names = child, {new: old for new, old in names.items() if child.shape.has(old)}
    return {new: plan.labels[old] for new, old in names.items() if old in plan.labels}
