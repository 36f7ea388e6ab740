"""Settings for every test: contact loopback only, and keep property tests seeded and quick."""

import gc
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

from hats_core.storage import failures
from hats_core.storage.web import backend
from tests.support.servers import s3_server, web_server

# Ray probes cloud metadata addresses unless this file is in the home folder. Child processes inherit it all.
_home = tempfile.TemporaryDirectory(prefix="hats-test-home-")
Path(_home.name, "ray_bootstrap_config.yaml").write_text("{}")
os.environ.setdefault("MPLCONFIGDIR", str(Path(__file__).parents[1] / "build" / "matplotlib"))
os.environ.update(
    HOME=_home.name,
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
    AWS_EC2_METADATA_DISABLED="true",
    MPLBACKEND="Agg",
    OPENBLAS_NUM_THREADS="1",
)
for name in ("RAY_ADDRESS", "http_proxy", "https_proxy", "all_proxy", "no_proxy"):
    os.environ.pop(name, None)
    os.environ.pop(name.upper(), None)

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.explicit, Phase.generate],  # shrinking an example that builds a catalog takes minutes
)
settings.load_profile("quick")


def pytest_collection_finish():
    """Or each full collection of garbage would walk all the libraries that the tests have loaded."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _no_waiting_for_the_disk():
    """No test cuts the power. Those of durability watch the calls themselves."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)
        yield


@pytest.fixture(scope="session", autouse=True)
def _no_astropy_downloads():
    from astropy.utils import iers

    iers.conf.auto_download = False


@pytest.fixture(scope="session")
def shared():
    """The folder of public samples and input cases beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "samples").is_dir():
        pytest.skip("../shared, which holds the public samples, is absent")
    return folder


@pytest.fixture(autouse=True)
def _brief_pauses(monkeypatch):
    monkeypatch.setattr(failures, "FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(backend, "FAR_SECONDS", 60)  # or a busy machine would add requests to the counts


@pytest.fixture(scope="session")
def _moto():
    with s3_server() as store:
        yield store


@pytest.fixture
def s3(_moto):
    _moto.fail_next()
    _moto.requests.clear()
    return _moto


@pytest.fixture
def web(tmp_path):
    with web_server(tmp_path) as site:
        yield site
