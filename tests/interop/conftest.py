"""Run code in the reference's environment, which `make interop` sets up."""

import json
import subprocess
import textwrap
from pathlib import Path

import pytest

PYTHON = Path(__file__).parents[2] / ".venv-reference" / "bin" / "python"

# `pipeline` is the reference's own, on a Dask client that lives in this one process and listens on loopback.
PRELUDE = """
import json, sys
import dask
from astropy.utils import iers

iers.conf.auto_download = False
dask.config.set(scheduler="synchronous")
globals().update(json.loads(sys.argv[1]))

def pipeline(arguments):
    from dask.distributed import Client
    from hats_import import pipeline_with_client

    options = dict(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None)
    with Client(protocol="tcp://", host="127.0.0.1", **options) as client:
        pipeline_with_client(arguments, client)

result = None
"""
ENDING = """
with open(sys.argv[2], "w") as file:
    json.dump(result, file, default=lambda value: value.tolist())
"""


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """`reference(code, **variables)` runs the code and returns its `result`. Both travel as JSON."""
    assert PYTHON.exists(), "The reference is not installed. Run `make interop`."

    def run(code, **variables):
        folder = tmp_path_factory.mktemp("reference")
        script, answer = folder / "script.py", folder / "result.json"
        script.write_text(PRELUDE + textwrap.dedent(code) + ENDING)
        command = [PYTHON, script, json.dumps(variables, default=str), answer]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-6000:]
        return json.loads(answer.read_text())

    return run
