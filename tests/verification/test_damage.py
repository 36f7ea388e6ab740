"""A sound collection, damaged one way at a time."""

import hpgeom
import numpy as np
import pyarrow.parquet as pq
import pytest

from hats_core import verify
from hats_core.storage import Location
from hats_core.verification import Scope, verify_on
from tests.support.catalogs import imported, small_chunks
from tests.support.surveys import survey, vectors, with_light_curves
from tests.verification.damage import DAMAGES, data_files, flip, reseal, rewrite, tile_of


def test_the_collection_is_sound_and_stays_so_when_rewritten(copy):
    for table in (copy.main, copy.margin, copy.index):
        assert verify(copy.root).problems == []
        rewrite(data_files(table)[0], lambda rows: rows[::-1])
        reseal(table)
    report = verify(copy.root)
    assert (report.problems, report.skipped, report.rows, len(report.checks)) == ([], [], 900, 9)


@pytest.mark.parametrize("name", DAMAGES)
def test_damage_is_reported_with_its_file(copy, name):
    damage = DAMAGES[name]
    expected = (damage.check, str(damage.apply(copy).relative_to(copy.root)))
    for quick in (False, True) if damage.quick else (False,):
        report = verify(copy.root, quick=quick)
        messages = [each.message for each in report.problems if (each.check, each.file) == expected]
        assert not report and any(damage.words in message for message in messages), str(report)


def test_every_problem_is_reported_whatever_the_executor(copy):
    names = [
        "flipped_byte_in_a_leaf",
        "wrong_total",
        "stale_point_map",
        "thinned_margin",
        "index_missing_a_row",
    ]
    files = {str(DAMAGES[name].apply(copy).relative_to(copy.root)) for name in names}
    report = verify(copy.root, workers=1)
    assert files - {copy.index.name} <= {problem.file for problem in report.problems}
    assert report == verify_on(small_chunks(2000, 3), Location.of(copy.root), Scope())


def test_one_missing_margin_row_is_noticed_exactly_when_it_is_within_the_threshold(copy):
    order, pixel = tile_of(copy.margin_leaf)
    outline = vectors(*hpgeom.boundaries(2**order, pixel, step=2000))
    rows = pq.ParquetFile(copy.margin_leaf).read()
    nearest = (vectors(rows["ra"].to_numpy(), rows["dec"].to_numpy()) @ outline.T).max(axis=1)
    degrees = np.degrees(np.arccos(nearest))
    last_due = np.where(degrees < 0.995, degrees, 0).argmax()
    assert degrees[last_due] > 0.9 and degrees.max() > 1.005
    rewrite(copy.margin_leaf, lambda _: rows.filter(degrees < 1.005), copy.margin)
    assert verify(copy.root).problems == []
    rewrite(copy.margin_leaf, lambda _: rows.filter(np.arange(len(rows)) != last_due), copy.margin)
    assert [each.message[:15] for each in verify(copy.root).problems] == ["It lacks 1 row "]


def test_a_flipped_bit_anywhere_in_a_leaf_is_reported_or_harmless(tmp_path):
    path = imported(with_light_curves(survey(20, spots=[(45, 20, 0.01)], halo=0)), tmp_path / "sky")
    for file in path.glob("*.fits"):
        file.unlink()
    (leaf,) = data_files(path)
    rows, rng = pq.ParquetFile(leaf).read(), np.random.default_rng(0)
    for place in rng.choice(leaf.stat().st_size, 200):
        bit = 1 << int(rng.integers(8))
        flip(leaf, place, bit)
        if verify(path, workers=1):
            assert pq.ParquetFile(leaf).read().equals(rows)
        flip(leaf, place, bit)


@pytest.mark.parametrize("name", ["_metadata", "leaf"])
@pytest.mark.parametrize(
    ("sound_bytes", "damaged_bytes"),
    [
        pytest.param(b"\x15\x08\x25\x02\x18\x03mag", b"\x15\x08\x25\x00\x18\x03mag", id="no longer nullable"),
        pytest.param(b"\x15\x08\x25\x02\x18\x03mag", b"\x15\x0a\x25\x02\x18\x03mag", id="another type"),
    ],
)
def test_a_footer_that_would_abort_pyarrow_is_reported(copy, name, sound_bytes, damaged_bytes):
    file = copy.leaf if name == "leaf" else copy.main / "dataset" / name
    assert sound_bytes in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(sound_bytes, damaged_bytes))
    for quick in (True, False):
        assert [each.file for each in verify(copy.root, quick=quick).problems] == [
            str(file.relative_to(copy.root))
        ]
