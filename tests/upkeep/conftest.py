import pytest

from tests.support.living import Living


@pytest.fixture
def sky(tmp_path):
    """A collection at version 3."""
    living = Living.imported(tmp_path / "sky")
    living.append()
    living.append()
    return living
