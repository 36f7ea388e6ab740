"""`hats plot`."""

import shlex

import numpy as np
import pytest
from matplotlib.image import imread

from hats_import.cli import main
from tests.support.catalogs import collected
from tests.support.surveys import survey


@pytest.fixture(scope="module")
def sky(tmp_path_factory):
    return collected(survey(1000), tmp_path_factory.mktemp("plot") / "sky", pixel_threshold=200)


@pytest.fixture
def plot(sky, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0, member=""):
        code, said = main(["plot", str(sky / member), *shlex.split(line)]), capsys.readouterr()
        assert code == status, said.err
        return said.err

    return run


def test_each_choice_gives_another_picture(plot, tmp_path):
    choices = [
        "",
        "--kind pixels --cmap magma",
        "--kind coverage --center 10 90 --fov 5",
        "--kind points --where 'mag < 18'",
        "--color-by mag --cone 0 0 7200",
        "--where 'mag < 18'",
        "--frame galactic --projection AIT",
        "--histogram mag --bins 20 --log --weights ra",
        "--histogram dec --histogram 'mag + 1' --bins 9 --range -90 90 --range 25 10",
        "--sky-map mag --function max --order 2",
        "--sky-map * --order 2",
    ]
    for number, flags in enumerate(choices):
        plot(f"-o {number}.png {flags}")
        assert np.ptp(imread(f"{number}.png")[..., :3], axis=-1).max() > 0.3  # something is in colour
    assert len({file.read_bytes() for file in tmp_path.iterdir()}) == len(choices)


def test_the_name_gives_the_format_and_the_title_stays_text(plot, tmp_path):
    plot("-o map.PDF --kind points", member="sky_1deg")
    plot(r"-o map.svg --kind points --title '<script>$\x{$ 星'")
    assert (tmp_path / "map.PDF").read_bytes().startswith(b"%PDF")
    picture = (tmp_path / "map.svg").read_text("utf-8")
    assert r"&lt;script&gt;$\x{$ 星" in picture and "<script>" not in picture


def test_a_file_is_replaced_only_on_request(plot, tmp_path):
    (tmp_path / "map.png").write_text("mine")
    assert "--overwrite" in plot("-o map.png", 2)
    assert (tmp_path / "map.png").read_text() == "mine"
    plot("-o map.png --overwrite --kind points")
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("line", "member", "status", "words"),
    [
        ("-o map.gif", "", 2, "png, pdf"),
        ("-o map.png --color-by mga", "", 2, "Did you mean 'mag'"),
        ("-o map.png --color-by kind", "", 2, "one of numbers"),
        ("-o map.png --kind pixels --color-by mag", "", 2, "map of points"),
        ("-o map.png --kind coverage --cmap magma", "", 2, "--cmap"),
        ("-o map.png --kind pixels --where 'mag < 18'", "", 2, "reads no rows"),
        ("-o map.png --histogram mag --sky-map mag", "", 2, "Give one"),
        ("-o map.png --histogram mag --fov 3", "", 2, "--fov does not apply"),
        ("-o map.png --bins 3", "", 2, "--bins does not apply"),
        ("-o map.png --histogram mag --histogram ra --range 1 2", "", 2, "once for each"),
        ("-o map.png --sky-map kind", "", 2, "needs numbers"),
        ("-o map.png --fov 0", "", 2, "positive angle"),
        ("-o map.png", "sky_id", 2, "is an index"),
        ("-o map.png", "absent", 1, "no HATS catalog"),
    ],
)
def test_errors_name_the_cause_and_write_nothing(plot, tmp_path, line, member, status, words):
    assert words in plot(line, status, member)
    assert not list(tmp_path.iterdir())
