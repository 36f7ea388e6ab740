"""`hats info`."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from hats_import.cli import main
from tests.support.catalogs import collected, leaves
from tests.support.surveys import survey, with_light_curves

MEANING = {"unit": "mag", "ucd": "phot.mag", "description": "Brightness\x1b[2J in\nV"}


@pytest.fixture(scope="module")
def sky(tmp_path_factory):
    table = with_light_curves(survey(1200))
    table = table.cast(table.schema.set(3, table.schema.field("mag").with_metadata(MEANING)))
    stated = {"obs_title": "Étoiles\x1b]0;x\x07"}
    path = tmp_path_factory.mktemp("info") / "sky"
    return collected(table, path, pixel_threshold=300, addl_hats_properties=stated)


@pytest.fixture
def info(capsys):
    def run(*arguments, status=0):
        code, said = main(["info", *map(str, arguments)]), capsys.readouterr()
        assert code == status, said.err
        return said.out + said.err

    return run


def cells(text):
    return [re.split(r"  +", line.strip()) for line in text.splitlines()]


def test_text_shows_members_provenance_and_what_columns_mean(sky, info):
    said = info(sky)
    for line in (
        ["sky (collection)"],
        ["Rows", "1,200"],
        ["Positions", "ra, dec"],
        ["sky", "object", "1,200 rows"],
        ["mag", "float32", "mag", "phot.mag", r"Brightness\x1b[2J in\nV"],
        ["lc.band", "list<string>"],
        ["obs_title", r"Étoiles\x1b]0;x\x07"],
    ):
        assert line in cells(said)
    assert "3600 arcsec, default" in said and "on id" in said
    assert said.replace("\n", "").isprintable()


def test_json_has_the_same_facts_unaltered(sky, info):
    facts, tiles = json.loads(info(sky, "--json")), leaves(sky / "sky")
    assert (facts["kind"], facts["rows"], facts["tiles"]) == ("collection", 1200, len(tiles))
    assert sum(facts["tiles_by_order"].values()) == len(tiles)
    assert facts["sky_fraction"] == pytest.approx(sum(1 / 12 / 4**order for order, _ in tiles))
    assert [member["kind"] for member in facts["members"]] == ["object", "margin", "index"]
    assert {"name": "mag", "type": "float32", **MEANING} in facts["columns"]
    assert facts["properties"]["obs_title"] == "Étoiles\x1b]0;x\x07"


def test_a_member_is_shown_by_itself(sky, info):
    assert ["Margin", "3600 arcsec"] in cells(info(sky / "sky_1deg"))
    index = cells(info(sky / "sky_id"))
    assert ["Index on", "id"] in index and not any(line[0] == "Tiles" for line in index)


def test_it_needs_no_rows_no_sky_map_and_no_heavy_library(sky, tmp_path):
    shutil.copytree(sky, tmp_path / "sky", ignore=shutil.ignore_patterns("*.parquet", "*.fits", "_metadata"))
    code = (
        "import sys; from hats_import.cli import main; assert not main(['info', 'sky']); print(*sys.modules)"
    )
    said = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, capture_output=True).stdout
    assert b"1,200" in said
    assert not {b"pandas", b"astropy", b"matplotlib", b"ray", b"fsspec", b"numba"} & set(said.split())


def test_no_catalog_is_an_error(tmp_path, info):
    assert "no HATS catalog" in info(tmp_path, status=1)


def test_the_public_samples_are_shown(shared, info):
    for path in (shared / "samples/catalogs").glob("s*"):
        facts = json.loads(info(path, "--json"))
        assert info(path).startswith(f"{facts['name']} ({facts['kind']})")
