"""A sound collection, damaged one way at a time."""

import pytest

from hats_core import verify
from tests.verification.damage import DAMAGES, data_files, reseal, rewrite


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
