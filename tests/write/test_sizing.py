"""How the budget is spent: runs held in memory, compressed scratch, and chunks that fit the input."""

import gc
from contextlib import suppress
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hats_core
from hats_core.arrays import take
from hats_core.execution import sizing
from hats_core.execution.resources import MB, USUAL_CHUNK_BYTES
from hats_core.shuffle import fitting
from hats_core.shuffle.levels import FAN_IN
from hats_import import ImportArguments, pipeline
from tests.support.catalogs import all_rows, at, in_sky_order
from tests.support.states import stages, tasks_run
from tests.support.surveys import saved, survey, with_light_curves

STARS = with_light_curves(survey(4000))


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Gives the stages that ran. With `stops`, it ends before publishing and leaves its scratch files."""
    monkeypatch.setattr(sizing, "_LEAST_HELD_BYTES", 0)
    place = {"input_path": saved(STARS, tmp_path / "raw"), **at(tmp_path / "sky")}

    def run(stops=False, memory_limit="8GB"):
        with tasks_run() as records, monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            if stops:
                patch.setattr(
                    "hats_core.versions.journal.Journal.create", mock.Mock(side_effect=KeyboardInterrupt)
                )
            pipeline(ImportArguments(**place, pixel_threshold=500, workers=2, memory_limit=memory_limit))
        assert stops or all_rows(tmp_path / "sky").to_pylist() == in_sky_order(STARS).to_pylist()
        return stages(records)

    return run


def run_bytes(folder):
    return sum(file.stat().st_size for file in folder.rglob("*.arrow"))


def test_input_that_fits_leaves_no_runs_and_is_read_again_after_a_kill(build, tmp_path):
    build(stops=True)
    assert run_bytes(tmp_path) == 0
    assert "map" in build()


@pytest.mark.parametrize("cause", ["budget", "time"])
def test_a_small_budget_or_a_long_job_writes_runs_and_resumes_from_them(build, tmp_path, monkeypatch, cause):
    budget = "300MB" if cause == "budget" else "8GB"
    monkeypatch.setattr(sizing, "_HOLDING_SECONDS", 0 if cause == "time" else 30)
    build(stops=True, memory_limit=budget)
    assert run_bytes(tmp_path) > STARS.nbytes
    assert "map" not in build(memory_limit=budget)


def test_runs_beyond_the_machine_s_memory_are_compressed(build, tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "machine_memory", lambda: 1000)
    build(stops=True, memory_limit="300MB")
    assert 0 < run_bytes(tmp_path) < STARS.nbytes
    build(memory_limit="300MB")


def test_chunks_grow_with_width_and_to_spare_a_merge_level():
    def chunk(megabytes, columns, workers, most=512):
        return fitting.fitting_chunk_bytes(megabytes * MB, columns, workers, most * MB)

    assert chunk(1000, 10, 16) < USUAL_CHUNK_BYTES < chunk(1000, 10, 2) < 4 * USUAL_CHUNK_BYTES
    assert chunk(1000, 10, 2, most=90) < USUAL_CHUNK_BYTES  # a tight budget is better spent on holding runs
    assert chunk(1000, 1000, 2) > 4 * USUAL_CHUNK_BYTES
    assert 50_000 * MB / chunk(50_000, 10, 2) < FAN_IN


@pytest.mark.parametrize("kind", ["i1", "u2", "f2", "f4", "i8"])
def test_the_fast_gather_of_columns_with_nulls_equals_arrow_s(kind):
    rng = np.random.default_rng(0)
    column = pa.array(rng.integers(0, 100, 40_000).astype(kind), mask=rng.random(40_000) < 0.3)
    table = pa.table({"sliced": column[3:], "chunked": pa.chunked_array([column[5:], column[:2]])})
    rows = rng.integers(0, len(table), 30_000)
    assert take(table, rows).equals(table.take(rows))


def test_a_build_and_a_query_leave_no_rows_in_memory(build, tmp_path):
    def leftovers():
        gc.collect()
        return sum(isinstance(each, pq.ParquetFile | pa.Table | pa.RecordBatch) for each in gc.get_objects())

    before = leftovers()
    build()
    assert len(hats_core.open_catalog(tmp_path / "sky").query("mag < 17").to_arrow()) > 100
    assert leftovers() <= before
