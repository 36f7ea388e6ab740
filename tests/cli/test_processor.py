"""The command turns NumPy's AVX-512 off only where that is faster, and no key depends on it."""

import os
import subprocess
import sys

import pytest

from hats_import.cli.processor import numpy_settings


def processor(vendor="AuthenticAMD", family=25, flags="avx2 avx512f avx512dq"):
    return (
        f"processor\t: 0\nvendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: 17\nflags\t\t: {flags}\n"
    )


@pytest.mark.parametrize(
    "other", [processor("GenuineIntel", 6), processor(family=26), processor(flags="avx2"), "Features: asimd"]
)
def test_other_processors_keep_their_instructions(other):
    assert numpy_settings(other, {}) == {}


@pytest.mark.parametrize("name", ["NPY_DISABLE_CPU_FEATURES", "NPY_ENABLE_CPU_FEATURES"])
def test_a_users_choice_stands(name):
    assert numpy_settings(processor(), {name: ""}) == {}


def test_keys_are_the_same_without_avx_512():
    code = """
import hashlib, numpy as np
from hats_core.sky.healpix import radec_to_cells
ra, dec = np.random.default_rng(0).uniform([0, -90], [360, 90], (2_000_000, 2)).T
print(hashlib.sha256(radec_to_cells(ra, dec)).hexdigest())
"""
    settings = numpy_settings(processor(), {})
    with_it, without = (
        subprocess.run([sys.executable, "-c", code], env=os.environ | each, capture_output=True, check=True)
        for each in ({}, settings)
    )
    assert settings and (with_it.stdout, with_it.stderr) == (without.stdout, without.stderr)


@pytest.mark.parametrize(
    ("first", "command", "is_set"),
    [("", "import", True), ("", "query", False), ("import numpy", "import", False)],
)
def test_only_a_build_in_a_process_of_its_own_is_affected(first, command, is_set):
    code = f"""{first}
import os
from hats_import.cli import main, processor
processor.numpy_settings = lambda *given: {{"WAS_SET": "1"}}
main(["{command}", "--help"])
assert ("WAS_SET" in os.environ) == {is_set}
"""
    subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
