"""Partitions go to other processes several at a time."""

import time
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest

from hats_core.query.plan.workspace import Workspace
from hats_core.query.run import bundles, running
from hats_core.query.run.running import QueryRun, all_columns
from tests.query.conftest import PicklingExecutor


class CountingExecutor(PicklingExecutor):
    def __init__(self):
        self.sizes = []

    def map(self, function, tasks, *, ordered=False):
        for number, outcome in super().map(function, tasks):
            self.sizes.append(len(outcome.results))
            yield number, outcome


@pytest.fixture
def catalog(variants, monkeypatch):
    monkeypatch.setattr(bundles, "_SECONDS", 3600)  # or a busy machine would choose the sizes
    return variants(0, "fine")


def ids_and_padding(nbytes, first_key, task):
    ids = [each for rows in task.rows() for each in rows.table["id"].to_pylist()]
    return ids, np.zeros(nbytes if task.tile.start >= first_key else 0, np.uint8)


def run_on(executor, catalog, function, ordered=True):
    run = QueryRun(executor, Workspace.of(executor), None, 1 << 30)
    return list(run.each_tile(function, catalog._plan, all_columns(catalog._plan), "", ordered=ordered))


def test_quick_partitions_are_sent_together_and_the_last_ones_alone(catalog):
    found = run_on(executor := CountingExecutor(), catalog, partial(ids_and_padding, 0, 0))
    assert [each for _, (ids, _) in found for each in ids] == catalog.compute()["id"].tolist()
    assert len(found) > 3 * len(executor.sizes)
    assert executor.sizes[0] == executor.sizes[-1] == 1


@pytest.mark.parametrize("ordered", [True, False])
def test_a_bundle_ends_early_where_results_turn_large_and_nothing_is_lost(catalog, ordered):
    tiles, executor = list(catalog._plan.tiles), CountingExecutor()
    function = partial(ids_and_padding, executor.chunk_bytes, tiles[7].start)
    found = run_on(executor, catalog, function, ordered)
    assert executor.sizes[:3] == [1, 4, 3] and set(executor.sizes[3:]) == {1}
    found = found if ordered else sorted(found, key=lambda each: each[0].start)
    assert [tile for tile, _ in found] == tiles
    assert [each for _, (ids, _) in found for each in ids] == catalog.compute()["id"].tolist()


def test_slow_partitions_are_sent_alone(catalog, monkeypatch):
    monkeypatch.setattr(bundles, "_SECONDS", 0.001)
    run_on(executor := CountingExecutor(), catalog, lambda task: time.sleep(0.001))
    assert set(executor.sizes) == {1}


def test_a_match_and_its_groups_are_those_of_threads_to_the_last_digit(catalog, variants, monkeypatch):
    match = catalog.crossmatch(variants(1, "plain"), radius_arcsec=20, suffixes=("", "_b"), how="outer")

    def compute():
        return match.compute(), match.aggregate({"_dist_arcsec": ["mean", "std"]}, by="kind")

    expected, executor = compute(), CountingExecutor()
    monkeypatch.setattr(running, "open_executor", lambda resources: nullcontext(executor))
    assert all(found.equals(frame) for found, frame in zip(compute(), expected, strict=True))
    assert max(executor.sizes) > 4
