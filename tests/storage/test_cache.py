"""The cache on disk: what it saves, and that it never changes an answer."""

import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hats_core
from hats_core.errors import ArgumentError, NotFoundError
from hats_core.storage import Cache, Location, fetched_bytes
from hats_import.cli import main
from tests.support.catalogs import collected, imported, snapshot
from tests.support.servers import web_server
from tests.support.surveys import survey

DATA = bytes(range(251)) * 2000
SPOTS = {"spots": ((0, 0, 2), (100, 40, 1)), "halo": 0}
READER = """
import random, sys
from hats_core.storage import Cache, Location
data = bytes(range(251)) * 2000
folder = Location.of(sys.argv[1]).cached_in(Cache.create(sys.argv[2], 300_000))
random.seed(sys.argv[3])
for _ in range(150):
    start = random.randrange(20) * 20_000
    assert (folder / "data").read_bytes(start, start + 50_000) == data[start : start + 50_000]
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    collected(survey(2000, **SPOTS), folder / "sky")
    (folder / "data").write_bytes(DATA)
    for file in folder.rglob("*"):
        os.utime(file, (1e9, 1e9))
    return folder


@pytest.fixture
def site(served):
    with web_server(served) as site:
        yield site


def bytes_in(folder):
    return sum(map(len, snapshot(folder).values()))


def ask_everything(sky, **options):
    near = sky.cone_search(0, 0, 3600)
    match = near.crossmatch(sky, radius_arcsec=100, suffixes=("_a", "_b"))
    return [
        each.to_arrow(**options) for each in (near, sky.id_search({"id": 7}), match, sky.query("mag < 15"))
    ]


@pytest.mark.parametrize("manner", [{}, {"validator": "date"}, {"validator": "date", "ranges": False}])
def test_the_same_query_again_fetches_no_leaf_bytes(site, tmp_path, manner):
    vars(site).update(manner)
    expected = ask_everything(hats_core.open_catalog(site.folder / "sky"))
    for is_first in (True, False):
        site.requests.clear()
        assert ask_everything(hats_core.open_catalog(f"{site.url}/sky", cache=tmp_path)) == expected
        assert bool(site.fetches(".parquet")) == is_first


def test_nor_from_a_bucket(served, s3, tmp_path):
    s3.set_contents(bucket := s3.new_bucket(), snapshot(served / "sky"))
    answers = []
    for is_first in (True, False):
        s3.requests.clear()
        answers.append(
            ask_everything(hats_core.open_catalog(bucket, storage_options=s3.options, cache=tmp_path))
        )
        fetches = [r for r in s3.requests if r.method == "GET" and r.path.endswith(".parquet")]
        assert bool(fetches) == is_first
    assert answers[0] == answers[1]


@pytest.mark.ray
def test_nor_on_ray(site, tmp_path):
    from hats_core.execution import Resources, open_executor

    expected = hats_core.open_catalog(site.folder / "sky").to_arrow()
    with open_executor(Resources(workers=2, ray_address="local")):
        for is_first in (True, False):
            sky = hats_core.open_catalog(f"{site.url}/sky", cache=tmp_path)
            before, site.sent = fetched_bytes(), 0
            site.requests.clear()
            assert sky.to_arrow() == expected
            assert bool(site.fetches()) == is_first and fetched_bytes() - before == site.sent


@pytest.mark.parametrize(
    "line", ["query {0} --limit 3", "crossmatch {0} {0} --radius 1 --limit 3", "verify {0}", "info {0}"]
)
def test_each_reading_command_takes_a_cache(site, tmp_path, line):
    sent = []
    for _ in range(2):
        site.requests.clear()
        site.sent = 0
        assert not main(
            [*line.format(f"{site.url}/sky").split(), "--cache", str(tmp_path), "--cache-size", "1GB"]
        )
        sent.append(site.sent)
    assert sent[0] > 0 == sent[1]


def test_a_catalog_that_has_changed_is_never_served_from_the_cache(web, tmp_path):
    for seed in (0, 1):
        path = imported(survey(500, seed, **SPOTS), web.folder / "sky", overwrite=True)
        far = hats_core.open_catalog(f"{web.url}/sky", cache=tmp_path / "cache")
        assert far.to_arrow() == hats_core.open_catalog(path).to_arrow()


@pytest.mark.parametrize("validator", ["etag", "date", "now", None])
def test_nor_is_a_file_of_the_same_size_that_changed_within_a_second(web, tmp_path, validator):
    web.validator, cache = validator, Cache.create(tmp_path / "cache", 10**7)
    for number, data in enumerate((DATA, DATA[::-1])):
        (web.folder / "data").write_bytes(data)
        os.utime(web.folder / "data", ns=(4 * 10**18 + number,) * 2)  # a second that has not ended
        file = Location.of(f"{web.url}/data").cached_in(cache)
        assert (file.read_bytes(5, 900), file.read_bytes()) == (data[5:900], data)
    (web.folder / "data").unlink()
    with pytest.raises(NotFoundError):
        file.read_bytes(5, 900)


def test_any_series_of_ranges_gives_the_file_s_bytes(site, tmp_path):
    file, place = (
        Location.of(f"{site.url}/data").cached_in(Cache.create(tmp_path, 200_000)),
        st.integers(0, 510_000),
    )

    @given(st.lists(st.tuples(place, place), max_size=3), place)
    def check(ranges, tail):
        with file.open_file() as opened:
            assert opened.read_tail(tail) == DATA[max(len(DATA) - tail, 0) :]
            assert opened.read_ranges(ranges) == [DATA[start:end] for start, end in ranges]
        assert bytes_in(tmp_path) <= 200_000

    check()


def test_what_was_used_longest_ago_goes_first_and_other_files_stay(site, tmp_path):
    (tmp_path / "notes").write_text("mine")
    file = Location.of(f"{site.url}/data").cached_in(Cache.create(tmp_path, 120_000))
    for start in range(20_000, 400_000, 20_000):
        file.read_bytes(0, 20_000)
        file.read_bytes(start, start + 20_000)
    assert [request.headers["Range"] for request in site.fetches("data")].count("bytes=0-19999") == 1
    assert 40_000 < bytes_in(tmp_path) <= 120_000 and (tmp_path / "notes").read_text() == "mine"


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:50] + b"?" + data[51:]])
def test_a_damaged_cache_costs_only_time(site, tmp_path, damage):
    file = Location.of(f"{site.url}/data").cached_in(Cache.create(tmp_path, 10**7))
    file.read_bytes(0, 9000)
    for name, data in snapshot(tmp_path).items():
        (tmp_path / name).write_bytes(damage(data))
    assert file.read_bytes(0, 9000) == file.read_bytes(0, 9000) == DATA[:9000]
    assert len(site.fetches("data")) == 2


def test_several_processes_share_a_cache_that_is_too_small(site, tmp_path):
    readers = [subprocess.Popen([sys.executable, "-c", READER, site.url, tmp_path, seed]) for seed in "abc"]
    assert [reader.wait() for reader in readers] == [0, 0, 0]
    assert 0 < bytes_in(tmp_path) <= 300_000 and len(site.fetches("data")) < 450


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cache": True}, "folder on the local disk"),
        ({"cache": "s3://bucket/cache"}, "folder on the local disk"),
        ({"cache": __file__}, "cannot be written"),
        ({"cache_size": "1GB"}, "needs a cache"),
        ({"cache": "unused", "cache_size": "lots"}, "lots"),
    ],
)
def test_mistakes_are_named(served, options, message):
    with pytest.raises(ArgumentError, match=message):
        hats_core.open_catalog(served / "sky", **options)
