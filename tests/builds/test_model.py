"""Random changes, rollbacks and prunes. Every kept version must equal a table that is kept in memory."""

import os
import warnings
from copy import deepcopy

import numpy as np
import pyarrow as pa
import pytest

import hats_core
from hats_core import HatsWarning
from hats_core.errors import VersionError
from hats_import import (
    AddColumnsArguments,
    AppendArguments,
    CollectionArguments,
    CompactArguments,
    DeleteArguments,
    pipeline_with_client,
)
from tests.support.catalogs import assert_sound, at, small_chunks
from tests.support.surveys import saved, survey

SPOTS = [(0, 0, 2), (3, 2, 1), (10, 89, 2), (200, -41.8, 4), (45, 42, 0.3), (120, 10, 3)]
DETECTIONS = pa.schema({"object_id": pa.int64(), "t": pa.float64(), "band": pa.string()})


class Model:
    """A catalog on disk, and the rows that each of its versions should have, by id."""

    def __init__(self, folder, seed):
        self.folder, self.path, self.rng = folder, folder / "sky", np.random.default_rng(seed)
        self.next_id = self.files = 0
        self.is_nested = seed % 3 == 1
        first = self.new_objects(350, SPOTS, halo=0.1 * (seed % 2))
        self.schema = first.schema
        self.rows = {row["id"]: row | {"lc": None} if self.is_nested else row for row in first.to_pylist()}
        options = {"npix_suffix": "/"} if seed % 4 in (0, 3) else {}
        if self.is_nested:
            options |= {"nest": {"lc": self.new_detections(600)}, "nest_on": "id=object_id", "nest_sort": "t"}
        arguments = CollectionArguments(**at(self.path))
        arguments.catalog(input_path=self.save(first), pixel_threshold=40, highest_healpix_order=8, **options)
        arguments.add_margin(is_default=True, margin_threshold=3600).add_index(indexing_column="id")
        arguments.add_index(indexing_column="lc.band" if self.is_nested else "kind", include_healpix_29=False)
        pipeline_with_client(arguments, None)
        self.versions = {1: deepcopy(self.rows)}

    def save(self, table):
        self.files += 1
        return saved(table, self.folder / f"input{self.files}", 2)

    def new_objects(self, count, spots=None, halo=0):
        spots = spots or [SPOTS[self.rng.integers(len(SPOTS))], (*self.rng.uniform([0, -60], [360, 60]), 1)]
        self.next_id += count
        return survey(count, self.rng.integers(1 << 30), spots, halo, first_id=self.next_id - count)

    def new_detections(self, count):
        ids, bands = self.rng.choice(self.some_ids(), count), self.rng.choice(list("ugr"), count)
        table = pa.table([ids, self.rng.random(count), bands.tolist()], schema=DETECTIONS)
        for each in sorted(table.to_pylist(), key=lambda each: each["t"]):
            row = self.rows[each["object_id"]]
            curve = row["lc"] or {"t": [], "band": []}
            times, names = zip(
                *sorted(zip([*curve["t"], each["t"]], [*curve["band"], each["band"]], strict=True)),
                strict=True,
            )
            row["lc"] = {"t": list(times), "band": list(names)}
        return self.save(table)

    def some_ids(self):
        """Those of one field, or a few from all over the sky."""
        ids = list(self.rows)
        if self.rng.random() < 0.3:
            return [int(each) for each in self.rng.choice(ids, min(len(ids), 60), replace=False)]
        centre = self.rows[ids[self.rng.integers(len(ids))]]
        near = sorted(
            self.rows.values(),
            key=lambda row: abs(row["ra"] - centre["ra"]) + abs(row["dec"] - centre["dec"]),
        )
        return [row["id"] for row in near[: self.rng.choice([3, 30, 70])]]

    def run(self, kind, **arguments):
        executor = small_chunks(int(self.rng.choice([6_000, 200_000])))
        return pipeline_with_client(kind(self.path, progress_bar=False, **arguments), executor)

    def as_input(self, rows):
        return self.save(pa.Table.from_pylist(rows, self.schema))

    def put(self, rows):
        for row in rows:
            nests = {"lc": self.rows.get(row["id"], {}).get("lc")} if self.is_nested else {}
            self.rows[row["id"]] = dict.fromkeys(self.schema.names) | row | nests

    def append(self):
        new = self.new_objects(int(self.rng.choice([2, 25, 90])), halo=self.rng.choice([0, 0.5])).to_pylist()
        self.put(new)
        nest = {"nest": {"lc": self.new_detections(40)}} if self.is_nested else {}
        result = self.run(AppendArguments, input_path=self.as_input(new), **nest)
        assert result.added_rows == len(new)
        return result

    def correct(self):
        ids = self.some_ids()
        given = [{name: self.rows[each][name] for name in self.schema.names} for each in ids]
        for row, other in zip(given[1:], self.new_objects(len(ids)).to_pylist(), strict=False):
            change = [{}, {"mag": 5.5}, {"kind": other["kind"]}, {"ra": other["ra"], "dec": other["dec"]}]
            row |= change[self.rng.integers(4)]
        differing = sum(row != {name: self.rows[row["id"]][name] for name in row} for row in given)
        given += self.new_objects(3).to_pylist()
        self.put(given)
        files = self.as_input(given)
        result = self.run(AppendArguments, input_path=files, key="id")
        assert (result.replaced_rows, result.added_rows) == (differing, 3)
        assert self.run(AppendArguments, input_path=files, key="id").version is None
        return result

    def delete_keys(self):
        ids = self.some_ids()[: len(self.rows) - 1]
        self.rows = {key: row for key, row in self.rows.items() if key not in ids}
        result = self.run(DeleteArguments, input_path=self.save(pa.table({"id": [*ids, -1]})), key="id")
        assert result.deleted_rows == len(ids)
        return result

    def delete_where(self):
        ra, mag, before = self.rows[self.some_ids()[0]]["ra"], int(self.rng.choice([0, 18])), len(self.rows)
        condition = f"{ra - 15} < ra < {ra + 15}" + f" and mag > {mag}" * bool(mag)
        self.rows = {
            key: row
            for key, row in self.rows.items()
            if not (ra - 15 < row["ra"] < ra + 15 and (not mag or (row["mag"] or 0) > mag))
        }
        result = self.run(DeleteArguments, where=condition)
        assert result.deleted_rows == before - len(self.rows)
        return result

    def add_column(self):
        name, ids = f"z{self.files}", self.some_ids()
        self.schema = self.schema.append(pa.field(name, pa.string()))
        for key, row in self.rows.items():
            row[name] = f"#{key}" if key in ids else None
        values = pa.table({name: [f"#{each}" for each in ids], "id": ids})
        return self.run(AddColumnsArguments, input_path=self.save(values), key="id")

    def add_detections(self):
        return (
            self.run(AppendArguments, nest={"lc": self.new_detections(150)})
            if self.is_nested
            else self.correct()
        )

    def compact(self):
        return self.run(CompactArguments)

    def roll_back(self):
        version = int(self.rng.choice(list(self.versions)))
        hats_core.rollback(self.path, version)
        self.rows = deepcopy(self.versions[version])
        names = next(iter(self.rows.values()))
        self.schema = pa.schema(
            [*list(self.schema)[:5], *((name, pa.string()) for name in names if name[0] == "z")]
        )

    def prune(self):
        keep = int(self.rng.integers(1, 4))
        hats_core.prune(self.path, keep=keep)
        for version in sorted(self.versions)[:-keep]:
            del self.versions[version]
            with pytest.raises(VersionError):
                hats_core.open_catalog(self.path, version=version)

    def step(self):
        steps = [self.append, self.append, self.correct, self.correct, self.delete_keys, self.delete_where]
        steps += [self.add_column, self.add_detections, self.compact, self.roll_back, self.prune]
        result = (step := steps[self.rng.integers(len(steps))] if len(self.rows) > 80 else self.append)()
        version = hats_core.history(self.path)[-1].version
        assert result is None or (result.rows, result.version or max(self.versions)) == (
            len(self.rows),
            version,
        )
        assert self.versions.setdefault(version, deepcopy(self.rows)) == self.rows, step.__name__

    def check(self, version):
        catalog, rows = hats_core.open_catalog(self.path, version=version), self.versions[version]
        found = catalog.to_arrow().drop_columns("_healpix_29").to_pylist()
        assert {row["id"]: row for row in found} == rows and len(found) == len(rows) == len(catalog)
        wanted = list(range(0, self.next_id, 7))
        assert sorted(catalog.id_search(values={"id": wanted}).to_arrow()["id"].to_pylist()) == sorted(
            {*wanted} & {*rows}
        )


@pytest.mark.parametrize("seed", range(int(os.environ.get("HATS_TEST_SEEDS", 4))))
def test_every_kept_version_equals_the_model(tmp_path, seed):
    model = Model(tmp_path, seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "1 key of the input matched no id", HatsWarning)
        for _ in range(10):
            model.step()
            assert_sound(model.path)
            model.check(max(model.versions))
    assert [each.version for each in hats_core.history(model.path)] == list(model.versions)
    for version in model.versions:
        model.check(version)
