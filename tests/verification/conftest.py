import pytest

from tests.support.catalogs import collected
from tests.support.surveys import survey, with_light_curves
from tests.verification.damage import Copy


@pytest.fixture(scope="session")
def sound(tmp_path_factory):
    """A collection of a few tiles, with a margin and an index."""
    table = with_light_curves(survey(900, spots=[(0, 0, 5), (10, 90, 3)], halo=0))
    path = tmp_path_factory.mktemp("sound") / "sky"
    return collected(table, path, pixel_threshold=200, highest_healpix_order=6)


@pytest.fixture
def copy(sound, tmp_path):
    return Copy(sound, tmp_path / "sky")
