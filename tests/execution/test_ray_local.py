"""The Ray instance that `--ray local` starts, and addresses that lead nowhere."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pyarrow as pa
import pytest

import hats_core
from hats_core.errors import ArgumentError
from hats_core.execution import Resources, open_executor
from hats_import import AppendArguments, pipeline_with_client
from hats_import.cli import main
from tests.support.catalogs import assert_sound, index_rows, leaves
from tests.support.surveys import saved, survey

pytestmark = pytest.mark.ray


def test_a_collection_and_an_append_match_those_of_threads(tmp_path, capfd):
    raw = saved(survey(2000), tmp_path / "raw")
    night = saved(survey(500, 1, first_id=5000), tmp_path / "night")
    on_threads, on_ray = tmp_path / "threads/sky", tmp_path / "ray/sky"
    line = f"import {raw} --pixel-threshold 300 --margin 3600 --index id --workers 2 -q -o".split()

    def assert_alike():
        for table in ("sky", "sky_1deg"):
            assert leaves(on_ray / table) == leaves(on_threads / table) != {}
        assert index_rows(on_ray / "sky_id") == index_rows(on_threads / "sky_id")

    def loaded(_):
        import sys

        return os.environ["HOME"], {"pandas", "astropy", "numba", "fsspec", "matplotlib"} & set(sys.modules)

    others, environment = set(psutil.Process().children(recursive=True)), dict(os.environ)
    assert not main([*line, str(on_threads)]) and not main([*line, str(on_ray), "--ray", "local"])
    assert_alike()
    assert not main(f"append {on_threads} {night} -q".split())
    with open_executor(Resources(workers=2, ray_address="local")) as executor:
        pipeline_with_client(AppendArguments(on_ray, input_path=night, progress_bar=False), executor)
        started = set(psutil.Process().children(recursive=True)) - others
        hosts = {c.laddr.ip for each in started for c in each.net_connections() if c.status == "LISTEN"}
        assert all(answer == (os.environ["HOME"], set()) for _, answer in executor.map(loaded, range(4)))
    assert_alike()
    assert hosts and hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(started, timeout=20)[1])
    assert {name: os.environ.get(name) for name in environment} == environment
    assert capfd.readouterr().err == ""


def test_every_change_matches_that_of_threads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stars = survey(1000)
    saved(stars, tmp_path / "raw")
    saved(survey(100, 1, first_id=950), tmp_path / "corrections")
    saved(survey(100, 2, first_id=2000), tmp_path / "night")
    saved(pa.table({"id": stars["id"], "z": stars["dec"]})[:300], tmp_path / "redshifts")
    saved(pa.table({"object": stars["id"], "t": stars["ra"]})[200:], tmp_path / "detections")
    lines = [
        "import raw -o {0} --pixel-threshold 300 --margin 3600 --index id --leaf-folders",
        "append {0} corrections --key id",
        "append {0} night",
        "compact {0}",
        "add-columns {0} redshifts --key id",
        "append {0} --nest lc=detections --nest-on id=object --nest-sort t",
        "delete {0} --where mag>20",
        "set {0} --unit mag=mag --leaves",
        "copy {0} {0}-mirror",
    ]
    assert not any(main([*line.format("threads").split(), "-q"]) for line in lines)
    expected = hats_core.open_catalog("threads-mirror").to_arrow()
    with open_executor(Resources(workers=2, ray_address="local")):
        assert not any(main([*line.format("ray").split(), "-q"]) for line in lines)
    assert hats_core.open_catalog("ray-mirror").to_arrow().equals(expected) and len(expected) > 800
    assert_sound(tmp_path / "ray-mirror")


def test_it_is_kept_from_the_network_whatever_the_environment(monkeypatch, tmp_path):
    import ray
    from ray._private import ray_constants

    def init(**options):
        assert Path("~/ray_bootstrap_config.yaml").expanduser().exists() and not options["include_dashboard"]
        assert os.environ["RAY_USAGE_STATS_ENABLED"] == os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
        assert not ray_constants.ENABLE_RAY_CLUSTER
        raise InterruptedError

    monkeypatch.setattr(ray, "init", init)
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    for name, value in {
        "HOME": tmp_path,
        "RAY_USAGE_STATS_ENABLED": 1,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 1,
    }.items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(InterruptedError), open_executor(Resources(ray_address="local")):
        pass
    assert ray_constants.ENABLE_RAY_CLUSTER and os.environ["HOME"] == str(tmp_path)


@pytest.mark.parametrize(("scheme", "words"), [("", "cannot be joined"), ("http://", "ray job submit")])
def test_an_address_with_no_cluster_is_refused_at_once(scheme, words):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        resources = Resources(ray_address=f"{scheme}127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(ArgumentError, match=words), open_executor(resources):
            pass


def test_a_task_that_is_killed_for_memory_ends_the_job():
    """With so low a threshold, Ray's monitor kills every task, though little memory is used."""
    code = """
import time
from hats_core.execution import Resources, open_executor

with open_executor(Resources(workers=1, ray_address="local")) as executor:
    list(executor.map(time.sleep, [60]))
"""
    settings = {"RAY_memory_usage_threshold": "0.001", "RAY_memory_monitor_refresh_ms": "100"}
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | settings, capture_output=True, text=True, timeout=120
    )
    assert "LimitError: Ray killed a task 3 times" in done.stderr
