"""Input whose rows meet a catalog's rows or detections by a key, and not by position."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING

import click
import pyarrow as pa

from hats_core import checks
from hats_core.errors import ArgumentError, HatsWarning, counted, require_columns
from hats_core.table.row_keys import RowKey
from hats_core.write.job import Job
from hats_core.write.keyed_rows import KeyedRows
from hats_core.write.nests import NestRule
from hats_core.write.spec import JobSpec
from hats_import.arguments.inputs import InputArguments
from hats_import.arguments.runtime import ChangeArguments
from hats_import.ingest.arrangements import ByKey
from hats_import.ingest.runs import Ingested, ingest, plan_reading
from hats_import.readers import InputPlan, InputSpec

if TYPE_CHECKING:
    from hats_core.write.rewrite import RewriteTarget

key_flag = click.option(
    "--key",
    metavar="COL[,COL]",
    help="The columns by which INPUT meets the catalog.  [default: the declared key]",
)


def checked_key(key: str | Sequence[str] | None) -> tuple[str, ...]:
    """The columns of a `key` argument; none if it is not given."""
    if key is None:
        return ()
    if not isinstance(key, str | list | tuple) or not (paths := checks.column_names("key", key)):
        raise ArgumentError(f"key must name one or more columns, not {key!r}.")
    return paths


def find_key(target: RewriteTarget, paths: Sequence[str]) -> RowKey:
    """The key of these columns, or else the declared one.

    In a key of detections, the column by which they came to their object stands for the object's.
    """
    if not paths:
        if key := target.declared_key():
            return key
        raise ArgumentError(
            f"{target.table.location} declares no key. Name the columns to match by, with --key (key)."
        )
    aliases = {}
    for field in target.schema:
        if (rule := NestRule.of(field)) and any(path.startswith(f"{field.name}.") for path in paths):
            aliases[f"{field.name}.{rule.detection_column}"] = rule.object_column
            if rule.detection_column not in target.schema.names:
                aliases[rule.detection_column] = rule.object_column
    return RowKey.of(target.schema, list(dict.fromkeys(aliases.get(path, path) for path in paths)))


@dataclass(frozen=True)
class KeyedInput:
    """The files of a command that finds rows by a key, as its arguments give them."""

    input: InputSpec
    key: tuple[str, ...]  #: none for the declared one
    expected_rows: int

    def find_columns(self, job: Job, target: RewriteTarget) -> KeyedFiles:
        """Look at the files' headers for the columns of the key."""
        key, spec = find_key(target, self.key), replace(self.input, has_positions=False)
        if not key.nest:
            return KeyedFiles(spec, key, key.paths, self.expected_rows)
        present = plan_reading(job, replace(spec, columns=None)).schema.names
        rule, sources = NestRule.of(target.schema.field(key.nest)), []
        for path in key.paths:
            names = [path.removeprefix(f"{key.nest}."), path]
            if rule and path == rule.object_column:
                names.insert(0, rule.detection_column)
            sources.append(next((name for name in names if name in present), names[0]))
        require_columns(sources, present, "the input")
        return KeyedFiles(spec, key, tuple(sources), self.expected_rows)


@dataclass
class KeyedArguments(ChangeArguments, InputArguments):
    """The arguments of a change whose input meets the catalog by a key."""

    _: KW_ONLY
    key: str | Sequence[str] | None = None

    def _check(self) -> None:
        super()._check()
        checked_key(self.key)
        self._refuse_positions("rows are found by their keys")

    def _keyed_input(self, job: JobSpec) -> KeyedInput:
        return KeyedInput(
            self._input_spec(job.own_folders), checked_key(self.key), self.expected_total_rows or 0
        )


@dataclass(frozen=True)
class KeyedFiles:
    input: InputSpec
    key: RowKey
    sources: tuple[str, ...]  #: the input's names for the key's columns
    expected_rows: int

    @property
    def key_fields(self) -> list[pa.Field]:
        return list(map(pa.field, self.sources, self.key.types))

    def plan(self, job: Job, *, only_key: bool = False, target_schema: pa.Schema | None = None) -> InputPlan:
        """Keys are read in the types of the catalog's, so that text is parsed as it was there."""
        spec = replace(self.input, target_schema=target_schema)
        others = () if only_key else spec.columns
        columns = None if others is None else tuple(dict.fromkeys([*self.sources, *others]))
        types = {**(spec.type_map or {}), **{field.name: field.type for field in self.key_fields}}
        return plan_reading(job, replace(spec, columns=columns, type_map=types))

    def read(self, job: Job, plan: InputPlan, *, distinct: bool = False) -> tuple[Ingested, KeyedRows]:
        arrangement = ByKey.of(plan, self.key, self.sources, distinct=distinct)
        ingested = ingest(job, plan, arrangement, self.expected_rows, may_be_empty=True)
        return ingested, KeyedRows(self.key, ingested.ordering, ingested.runs)

    def warn_of_unmatched(self, count: int) -> None:
        if count:
            message = f"{counted(count, 'key')} of the input matched no {self.key} of the catalog."
            warnings.warn(message, HatsWarning, stacklevel=2)
