"""Delete rows, add columns, and compact."""

from __future__ import annotations

import warnings
from dataclasses import replace

import pyarrow as pa

from hats_core.errors import DataError, HatsWarning, counted, listed
from hats_core.expression import parse_condition
from hats_core.write.corrections import find_keyed_removal
from hats_core.write.job import Job, Outcome, RowCounts
from hats_core.write.key_join import address_rows
from hats_core.write.owners import KeyedRows, feed_stored_owners, find_key_type, owner_ordering
from hats_core.write.removal import Removal, find_removal
from hats_core.write.rewrite import RewriteTarget, RowEdits, rewrite_rows, stored_ordering
from hats_import.builds.arrangements import ByKey
from hats_import.builds.ingest import Ingested, ingest, plan_reading
from hats_import.builds.rejected import keep_rejected, warn_of_rejected
from hats_import.builds.repeats import Fingerprints
from hats_import.readers import InputPlan
from hats_import.specs import AddColumnsSpec, CompactSpec, DeleteSpec, KeyedInput


def build_delete(job: Job, spec: DeleteSpec) -> Outcome:
    target = RewriteTarget.open(job)
    table, unread = target.table, 0
    if isinstance(spec.rule, str):
        removal = find_removal(job, table, parse_condition(spec.rule, table.schema))
    else:
        removal, unread = _find_listed(job, target, spec.rule)
    if spec.dry_run or not removal.rows:
        return Outcome(
            [],
            RowCounts(table.properties.total_rows or 0, len(table.tiles), unread, deleted_rows=removal.rows),
        )
    done = rewrite_rows(job, target, RowEdits(stored_ordering(table), removal=removal), spec.encoding)
    if done.destination and (known := Fingerprints.of(table)).whole:
        known.after_deletion().write(done.destination)
    counts = RowCounts(done.rows, done.tiles, unread, deleted_rows=removal.rows)
    return Outcome(done.removed, counts, "delete", {"deleted_rows": removal.rows})


def _find_listed(job: Job, target: RewriteTarget, keys: KeyedInput) -> tuple[Removal, int]:
    """The rows whose keys are listed, and how many rows of the list could not be read."""
    plan, key_type = _plan_keyed(job, target, replace(keys, input=replace(keys.input, columns=(keys.key,))))
    ingested = ingest(job, plan, ByKey.of(plan, keys.key, key_type, distinct=True), keys.expected_rows)
    warn_of_rejected([ingested.rejected_rows(job)])
    removal, unmatched = find_keyed_removal(job, target.table, target.indexes, keys.key, _keyed(ingested))
    _warn_of_unmatched(unmatched, keys.key)
    return removal, ingested.rejected


def build_add_columns(job: Job, spec: AddColumnsSpec) -> Outcome:
    target = RewriteTarget.open(job, changes_rows=False)
    table, key = target.table, spec.rows.key
    plan, key_type = _plan_keyed(job, target, spec.rows)
    _new_fields(plan, table.schema, key)
    ingested = ingest(job, plan, ByKey.of(plan, key, key_type), spec.rows.expected_rows)
    fields, given = _new_fields(ingested.plan, table.schema, key), _keyed(ingested)
    owners = KeyedRows(
        owner_ordering(key_type), feed_stored_owners(job, "keys", table, target.indexes, key, given)
    )
    patch, unmatched = address_rows(job, "match", given, owners, key, fields)
    done = rewrite_rows(job, target, RowEdits(stored_ordering(table), patches=[patch]), spec.encoding)
    keep_rejected(job, [ingested.rejected_rows(job)], beside_older=True)
    _warn_of_unmatched(unmatched, key)
    matched = sum(run.rows for run in patch.runs)
    counts = RowCounts(done.rows, done.tiles, ingested.rejected, matched_rows=matched)
    return Outcome(
        done.removed, counts, "add-columns", {"added_columns": len(fields), "matched_rows": matched}
    )


def _new_fields(plan: InputPlan, stored: pa.Schema, key: str) -> list[pa.Field]:
    fields = [field.with_nullable(True) for field in plan.schema if field.name != key]
    if taken := [field.name for field in fields if field.name in stored.names]:
        raise DataError(
            f"The catalog has {listed(taken)} already. Leave such columns out with --drop-columns "
            "(drop_columns), or correct their values with `hats append --key`."
        )
    if not fields:
        raise DataError(f"The input has no column but {key}. Give files with the columns to add.")
    return fields


def build_compact(job: Job, spec: CompactSpec) -> Outcome:
    target = RewriteTarget.open(job, changes_rows=False)
    edits = RowEdits(stored_ordering(target.table), compacts=True, pixel_threshold=spec.pixel_threshold)
    done = rewrite_rows(job, target, edits, spec.encoding)
    return Outcome(done.removed, RowCounts(done.rows, done.tiles), "compact")


def _plan_keyed(job: Job, target: RewriteTarget, keyed: KeyedInput) -> tuple[InputPlan, pa.DataType]:
    """The input's keys are read in the type of the catalog's, so that text is parsed as it was there."""
    spec, key_type = keyed.input, find_key_type(target.table.schema, keyed.key, "the catalog")
    columns = None if spec.columns is None else tuple(dict.fromkeys([keyed.key, *spec.columns]))
    types = {**(spec.type_map or {}), keyed.key: key_type}
    return plan_reading(job, replace(spec, has_positions=False, columns=columns, type_map=types)), key_type


def _keyed(ingested: Ingested) -> KeyedRows:
    return KeyedRows(ingested.ordering, ingested.runs)


def _warn_of_unmatched(count: int, key: str) -> None:
    if count:
        message = f"{counted(count, 'key')} of the input matched no {key} of the catalog."
        warnings.warn(message, HatsWarning, stacklevel=2)
