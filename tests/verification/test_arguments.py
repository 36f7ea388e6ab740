"""`VerificationArguments`, and the results file that scripts written for hats-import expect."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hats_core import ArgumentError
from hats_import import VerificationArguments, pipeline, pipeline_with_client
from hats_import.verification.run_verification import run
from tests.support.catalogs import small_chunks
from tests.verification.damage import DAMAGES


@pytest.fixture
def arguments(copy, tmp_path):
    paths = {"input_catalog_path": copy.root, "output_path": tmp_path / "results"}
    return lambda **more: VerificationArguments(**{**paths, "verbose": False, **more})


def failed(result):
    table = result.results_df
    return list(table[~table["passed"]][["test", "bad_files"]].itertuples(index=False, name=None))


def test_results_are_returned_and_written(arguments, sound, tmp_path, capsys):
    result = pipeline(arguments(truth_total_rows=900, truth_schema=sound.with_name("sky-input")))
    assert result.all_tests_passed and capsys.readouterr().out == ""
    file = tmp_path / "results/verifier_results.csv"
    assert [line[0] for line in file.read_text().splitlines()[:6]] == list("#####d")
    written = pd.read_csv(file, skiprows=5)
    assert list(written) == ["datetime", "passed", "test", "target", "description", "bad_files"]
    assert written.drop(columns="bad_files").equals(result.results_df.drop(columns="bad_files"))
    assert {"valid hats", "file sets", "num rows", "schema", "margin", "index"} <= set(written["test"])


def test_a_failed_check_names_its_files_and_raises_nothing(arguments, copy, capsys):
    file = str(DAMAGES["flipped_byte_in_a_leaf"].apply(copy).relative_to(copy.root))
    result = run(arguments(verbose=True))
    assert not result.all_tests_passed and failed(result) == [("data", [file])]
    assert file in capsys.readouterr().out


def test_the_truth_is_compared(arguments, copy, tmp_path):
    assert failed(run(arguments(truth_total_rows=0))) == [("num rows", [])]
    schema, truth = pq.read_schema(copy.leaf), tmp_path / "truth.parquet"
    pq.write_metadata(schema.set(1, pa.field("id", pa.int32())), truth)
    assert "id as int64 instead of int32" in run(arguments(truth_schema=truth)).results[-1].description
    pq.write_metadata(schema.with_metadata({"survey": "another"}), truth)
    assert failed(run(arguments(truth_schema=truth))) == []
    assert failed(run(arguments(truth_schema=truth, check_metadata=True))) == [("schema", [])]


def test_write_modes(arguments, tmp_path):
    for mode, runs in (("x", 1), ("a", 2), ("w", 1)):
        run(arguments(write_mode=mode, output_filename="log.csv"))
        assert (tmp_path / "results/log.csv").read_text().count("datetime,passed") == runs
    with pytest.raises(ArgumentError, match="exists"):
        run(arguments(write_mode="x", output_filename="log.csv"))


@pytest.mark.parametrize("wrong", [{"write_mode": "r"}, {"truth_total_rows": -1}, {"workers": 0}])
def test_wrong_settings_are_refused(arguments, wrong):
    with pytest.raises(ArgumentError, match=next(iter(wrong))):
        arguments(**wrong)


def test_an_executor_and_resources_are_not_both_taken(arguments):
    assert pipeline_with_client(arguments(), small_chunks()).all_tests_passed
    with pytest.raises(ArgumentError, match="executor decides"):
        pipeline_with_client(arguments(workers=1), small_chunks())
