"""Runs, cuts, windows and merge levels give what one stable sort of all the rows gives."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hats_core.execution.checkpoints import Checkpoints, ScratchSpent, TaskOutputs
from hats_core.shuffle import Ordering, RunWriter, SortedRun, even_cuts, levels, merged, shares
from hats_core.shuffle.ranges import deepest_overlap
from hats_core.storage import Location
from tests.support.catalogs import small_chunks

VALUES = {
    "few": pa.array([5, 7]),
    "wide": pa.array([-(2**63), -1, 0, 1, 2**63 - 1, 2**40, 2**40 + 1]),
    "unsigned": pa.array([0, 2**63, 2**63 + 1, 2**64 - 1], pa.uint64()),
    "nullable": pa.array([3, None, -3], pa.int16()),
    "float": pa.array([0.1, float("nan"), None, -np.inf, 2.5], pa.float32()),
    "text": pa.array(["", "a", "Z", "é", "\uffff", "😀", None]),
    "category": pa.array(["b", "a", "c"]).dictionary_encode(),
    "time": pa.array([1, 2, 10**18, None], pa.timestamp("ns")),
}


def random_rows(rng, rows, by):
    columns = {name: VALUES[name].take(rng.integers(len(VALUES[name]), size=rows)) for name in by}
    return pa.table({**columns, "row": np.arange(rows)})


def expected_rows(table, by):
    plain = {name: table[name].cast(pa.string()) if name == "category" else table[name] for name in by}
    return pa.table({**plain, "row": table["row"]}).sort_by([(name, "ascending") for name in by])


def as_runs(folder, table, ordering, piece_rows, chunk_bytes):
    writer = RunWriter(TaskOutputs(Location.of(folder), "map/all", chunk_bytes), ordering, hold_bytes=1)
    for first in range(0, len(table), piece_rows):
        writer.add(table[first : first + piece_rows])
    return writer.close()


def read_back(folder, runs, ordering, task_bytes, window_bytes):
    cuts = even_cuts(runs, ordering, lambda remaining: task_bytes)
    parts = [
        list(merged(Location.of(folder), s, ordering, window_bytes)) for s in shares(runs, ordering, cuts)
    ]
    assert all(parts)
    return [table for part in parts for table in part]


@given(
    by=st.lists(st.sampled_from(list(VALUES)), min_size=1, max_size=3, unique=True),
    rows=st.integers(1, 600),
    piece_rows=st.integers(40, 300),
    window_bytes=st.sampled_from([1, 3000, 10**6]),
    distinct=st.booleans(),
    seed=st.integers(0, 99),
)
def test_merge_equals_one_stable_sort(tmp_path_factory, by, rows, piece_rows, window_bytes, distinct, seed):
    folder, table = tmp_path_factory.mktemp("runs"), random_rows(np.random.default_rng(seed), rows, by)
    ordering = Ordering(table.schema, tuple(by), distinct)
    runs = as_runs(folder, table, ordering, piece_rows, 16_000)
    found = pa.concat_tables(read_back(folder, runs, ordering, 9000, window_bytes))
    expected = expected_rows(table, by)
    firsts = {}
    for key, row in zip(ordering.keys(table.take(expected["row"])), expected["row"].to_pylist(), strict=True):
        firsts.setdefault(key if distinct else row, row)
    assert found["row"].to_pylist() == list(firsts.values())


def test_one_repeated_key_is_merged_in_bounded_windows(tmp_path):
    table = pa.table({"key": np.zeros(50_000, np.int64), "row": np.arange(50_000)})
    ordering = Ordering(table.schema, ("key",))
    windows = read_back(tmp_path, as_runs(tmp_path, table, ordering, 4000, 64_000), ordering, 10**9, 64_000)
    assert pa.concat_tables(windows) == table
    assert max(window.nbytes for window in windows) <= 64_000


@pytest.mark.parametrize("in_order", [False, True])
def test_merge_levels_narrow_only_runs_that_overlap(tmp_path, monkeypatch, in_order):
    monkeypatch.setattr(levels, "FAN_IN", 4)
    keys = np.random.default_rng(0).integers(500, size=6000)
    table = pa.table({"key": np.sort(keys) if in_order else keys, "row": np.arange(6000)})
    ordering, folder = Ordering(table.schema, ("key",)), Location.of(tmp_path)
    runs = as_runs(tmp_path, table, ordering, 200, 16_000)
    checkpoints = Checkpoints(
        folder, folder / "records", folder, small_chunks(16_000), None, keeps_scratch=True
    )
    narrowed = levels.reduce_fan_in(checkpoints, "merge", runs, ordering)
    assert deepest_overlap(narrowed, ordering) <= 4
    assert (narrowed == runs) == in_order
    assert len(list(tmp_path.glob("merge-*"))) == (0 if in_order else 2) and 4**2 < len(runs) <= 4**3
    assert (tmp_path / "merge-2").exists() != in_order
    assert pa.concat_tables(read_back(tmp_path, narrowed, ordering, 20_000, 8000)) == table.sort_by("key")


def test_merged_runs_are_deleted_and_made_again_only_if_a_rerun_needs_them(tmp_path, monkeypatch):
    monkeypatch.setattr(levels, "FAN_IN", 4)
    table = pa.table({"key": np.random.default_rng(0).integers(500, size=2400), "row": np.arange(2400)})
    ordering, folder, mapped = Ordering(table.schema, ("key",)), Location.of(tmp_path), []

    def map_rows(first, outputs) -> list[SortedRun]:
        mapped.append(first)
        writer = RunWriter(outputs, ordering)
        writer.add(table[first : first + 200])
        return writer.close()

    def shuffle():
        checkpoints = Checkpoints(folder / "runs", folder / "records", folder, small_chunks(16_000), None)
        while True:
            with suppress(ScratchSpent):
                done = checkpoints.run("map", map_rows, {f"t{n}": n for n in range(0, 2400, 200)})
                runs = levels.reduce_fan_in(checkpoints, "merge", [run for (run,) in done], ordering)
                return pa.concat_tables(read_back(tmp_path / "runs", runs, ordering, 20_000, 8000))

    assert shuffle() == shuffle() == table.sort_by("key")
    assert len(mapped) == 12 and not list(tmp_path.glob("runs/map/*"))
    next(tmp_path.glob("runs/merge-1/*")).unlink()
    assert shuffle() == table.sort_by("key")
    assert len(mapped) == 12 + 4


def test_a_large_table_is_sorted_with_its_nulls():
    rng, rows = np.random.default_rng(0), 40_000
    table = random_rows(rng, rows + 3, list(VALUES)).append_column("key", [rng.permutation(rows + 3)])
    for given_rows in (table[3:], pa.concat_tables([table[3:1001], table[1001:]])):
        found, expected = Ordering(table.schema, ("key",)).sort(given_rows), given_rows.sort_by("key")
        found.validate(full=True)
        assert found.drop_columns("float") == expected.drop_columns("float")
        assert found["float"].cast(pa.string()) == expected["float"].cast(pa.string())  # NaN equals nothing
