import pytest

from hats_core.storage import failures
from tests.support.servers import s3_server, web_server


@pytest.fixture(autouse=True)
def _brief_pauses(monkeypatch):
    monkeypatch.setattr(failures, "FIRST_PAUSE_SECONDS", 0.001)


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
