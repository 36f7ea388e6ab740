"""Notice input that a catalog holds already."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from hats_core.arrays import take, to_numpy
from hats_core.dataset import StoredTable
from hats_core.dataset.publication import Destination
from hats_core.errors import CatalogError, DataError, NotFoundError, listed
from hats_core.format import layout
from hats_core.shuffle import Ordering, RunFile, SortedRun
from hats_core.sky.healpix import KEY_COLUMN
from hats_core.storage import Location, each_file
from hats_import.readers import InputPlan

_SAMPLE_BYTES = 1 << 16
_SAMPLED_RUNS = 16
_SAMPLED_ROWS = 12
_WAY_OUT = "To add the rows once more, use --force (force=True)."


def fingerprints(plan: InputPlan) -> list[str]:
    """A digest of each file's size, table, and first, middle and last bytes. A renamed copy matches."""

    def fingerprint(file: Any) -> str:
        size, summary = file.info.size, hashlib.sha256(f"{file.info.size}{file.table or ''}".encode())
        spans = [(start, start + _SAMPLE_BYTES) for start in (0, size // 2, size - _SAMPLE_BYTES)]
        for start, end in spans if size > 4 * _SAMPLE_BYTES else [(0, size)] * bool(size):
            summary.update(file.location.read_bytes(start, end))
        return summary.hexdigest()[:32]

    return list(each_file(plan.files[0].location, fingerprint, plan.files))


def stored_fingerprints(table: StoredTable) -> list[str]:
    file = table.location / layout.INPUT_FINGERPRINTS
    try:
        return [str(each) for each in json.loads(file.read_bytes())["fingerprints"]]
    except NotFoundError:
        return []
    except (ValueError, KeyError, TypeError):
        raise CatalogError(f"{file} is damaged. Restore it, or delete it to go on without.") from None


def write_fingerprints(destination: Destination, all_inputs: Iterable[str]) -> None:
    text = json.dumps({"fingerprints": list(dict.fromkeys(all_inputs))}, indent=0)
    destination.add(layout.INPUT_FINGERPRINTS).write_bytes(text.encode())


def refuse_repeated_files(
    table: StoredTable, plan: InputPlan, new: Sequence[str], old: Sequence[str]
) -> None:
    known = set(old)
    repeated = [
        f.location for f, each in zip(plan.files, new, strict=True) if each in known and f.estimated_rows
    ]
    if repeated:
        raise DataError(f"{table.location} holds the rows of {listed(repeated, 3)} already. {_WAY_OUT}")


def refuse_repeated_rows(
    table: StoredTable, scratch: Location, runs: Sequence[SortedRun], ordering: Ordering
) -> None:
    """For files saved anew, and catalogs with no fingerprints: refuse if all of a run's sample is there."""
    for run in runs[:: -(-len(runs) // _SAMPLED_RUNS)]:
        file = RunFile(scratch, run, ordering)
        places = np.linspace(0, len(file.first_keys), _SAMPLED_ROWS, endpoint=False).tolist()
        batches = ((file.batch(int(place)), place % 1) for place in places)
        if all(_holds(table, batch.slice(int(share * len(batch)), 1)) for batch, share in batches):
            raise DataError(
                f"{table.location} holds rows of this input already, equal in every column. {_WAY_OUT}"
            )


def _holds(table: StoredTable, row: pa.RecordBatch) -> bool:
    keys, reader = to_numpy(row.column(KEY_COLUMN)), table.reader
    if (number := int(table.tiles.locate(keys)[0])) < 0:
        return False
    names = [name for name in row.schema.names if name in reader.schema.names]
    places = [KEY_COLUMN] if KEY_COLUMN in names else reader.place_columns
    for file in table.leaf_files(table.tiles[number]):
        with reader.open(file) as source:
            for group in source.groups_touching(np.array([[keys[0], keys[0] + 1]])):
                alike = np.flatnonzero(reader.keys(reader.read_groups(source, [group], places)) == keys[0])
                if len(alike):
                    found = take(reader.read_groups(source, [group], names), alike).to_pylist()
                    if repr(row.select(names).to_pylist()[0]) in map(repr, found):  # as text, NaN equals NaN
                        return True
    return False
