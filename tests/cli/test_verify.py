"""`hats verify`."""

import json

import pytest

from hats_import.cli import main
from tests.support.catalogs import collected
from tests.support.surveys import survey
from tests.verification.damage import Copy, flip_in_last_page, state


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    table = survey(300, spots=[(45, 0, 2)], halo=0)
    return collected(table, tmp_path_factory.mktemp("verify") / "sky", pixel_threshold=150)


@pytest.fixture
def copy(sound, tmp_path):
    return Copy(sound, tmp_path / "sky")


@pytest.fixture
def verify(capsys):
    def run(*arguments, status=0):
        code, said = main(["verify", *map(str, arguments)]), capsys.readouterr()
        assert code == status, said
        return said

    return run


def test_a_sound_collection_passes(sound, verify):
    assert "has no problems (300 rows" in verify(sound, "--workers", 1, "--memory", "300MB").out
    report = json.loads(verify(sound, "--json").out)
    assert (report["ok"], report["problems"], report["rows"]) == (True, [], 300)


def test_damage_gives_status_1_and_names_the_file(copy, verify):
    file = str(flip_in_last_page(copy.leaf).relative_to(copy.root))
    said = verify(copy.root, status=1).out
    assert f"[data] {file}: It is damaged" in said and "has 1 problem " in said
    report = json.loads(verify(copy.root, "--json", status=1).out)
    assert [(each["check"], each["file"]) for each in report["problems"]] == [("data", file)]
    assert "reads no rows" in verify(copy.root, "--quick").out


def test_text_from_the_catalog_cannot_act_on_the_terminal(copy, verify):
    state(copy.main, "hats_cols_default", r"\u001b[2J")
    (copy.leaf.parent / "x\x1b[31m\n.parquet").touch()
    said = verify(copy.root, status=1).out
    assert r"names \x1b[2J" in said and r"x\x1b[31m\n.parquet" in said and "\x1b" not in said


def test_a_long_list_is_cut_short_in_text_and_whole_in_json(copy, verify):
    for number in range(50):
        (copy.leaf.parent / f"{number}.parquet").touch()
    assert "and 10 more" in verify(copy.root, "--quick", status=1).out
    assert len(json.loads(verify(copy.root, "--quick", "--json", status=1).out)["problems"]) == 50


def test_no_catalog_and_a_wrong_call(sound, tmp_path, verify):
    assert "no HATS catalog" in verify(tmp_path, status=1).out
    assert "Only a margin or an index" in verify(sound, "--primary", sound, status=2).err
    assert "margin" in json.loads(verify(sound / "sky_1deg", "--primary", sound, "--json").out)["checks"]
