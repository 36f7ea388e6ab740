"""Margins are complete and tight."""

import hpgeom
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hats_core
from hats_core import ArgumentError, HatsWarning
from hats_core.sky.pixels import Tiles
from hats_import import MarginCacheArguments, pipeline, pipeline_with_client
from tests.support.catalogs import (
    assert_margin_bounds,
    assert_sound,
    at,
    collected,
    imported,
    leaves,
    small_chunks,
)
from tests.support.surveys import scatter, survey

# The poles, RA 0, and corners where three or four base cells meet.
PLACES = [(0, 90), (123, -90), (0, 0), (359.9, 20), (45, 0), (90, 41.81), (0, -41.81), (45, 41.81)]


def candidates(path):
    return list(Tiles.of(leaves(path)).with_empty_sky())


@settings(max_examples=12)
@given(
    place=st.sampled_from(PLACES),
    arcsec=st.sampled_from([300, 2000, 20_000, 200_000]),
    spread=st.sampled_from([0.5, 3]),
    threshold=st.sampled_from([25, 120]),
    seed=st.integers(0, 99),
)
def test_both_bounds_against_brute_force(tmp_path_factory, place, arcsec, spread, threshold, seed):
    table = survey(250, seed, spots=[(*place, min(spread * arcsec / 3600, 30))], halo=0.02)
    path = tmp_path_factory.mktemp("margin") / "sky"
    collected(table, path, small_chunks(50_000), [arcsec], [], pixel_threshold=threshold)
    (margin,) = path.glob("sky_*")
    assert_margin_bounds(table, margin, candidates(path / "sky"), arcsec)


def test_a_narrow_margin_along_the_edges_of_a_deep_tile(tmp_path):
    rng = np.random.default_rng(1)
    ra, dec = scatter(rng, *hpgeom.boundaries(2**9, 2**18 - 1, step=300), 5 / 3600)
    table = pa.table({"id": np.arange(len(ra)), "ra": ra, "dec": dec})
    path = collected(table, tmp_path / "sky", margins=[5], indexes=[], constant_healpix_order=9)
    assert_margin_bounds(table, path / "sky_5arcs", candidates(path / "sky"), 5)
    assert sum(map(len, leaves(path / "sky_5arcs").values())) > 600


@pytest.mark.parametrize("keyed", [True, False])
def test_a_margin_from_a_stored_catalog_equals_that_of_one_reading(tmp_path, keyed):
    table, options = survey(1500), {"pixel_threshold": 100, "add_healpix_29": keyed}
    whole, bare = (
        collected(table, tmp_path / "all", indexes=[], **options),
        imported(table, tmp_path / "sky", **options),
    )
    arguments = MarginCacheArguments(
        input_catalog_path=bare, margin_threshold=3600, **at(tmp_path / "margin")
    )
    result = pipeline_with_client(arguments, small_chunks())
    assert leaves(result.path) == leaves(whole / "all_1deg") and result.tiles == len(leaves(result.path))
    properties = hats_core.open_catalog(result.path).properties
    assert (properties.kind, properties.margin_arcsec, properties.primary_table) == (
        "margin",
        3600,
        str(bare),
    )
    assert_sound(whole)
    with pytest.warns(HatsWarning, match="margin, beside"):
        imported(table, bare, overwrite=True)


def test_an_empty_margin_is_valid(tmp_path):
    path = collected(survey(5), tmp_path / "sky", margins=[0.001], indexes=[], constant_healpix_order=2)
    margin = hats_core.open_catalog(path / "sky_1msec")
    assert (margin.properties.total_rows, margin.properties.order, len(margin.pixels)) == (0, 2, 0)
    assert_sound(path)


def test_a_margin_of_some_tiles_only(tmp_path):
    bare = imported(survey(3000), tmp_path / "sky", constant_healpix_order=0)
    options = {"margin_threshold": 7200, "debug_filter_pixel_list": [(0, 0), (0, 4)]}
    result = pipeline(MarginCacheArguments(input_catalog_path=bare, **options, **at(tmp_path / "margin")))
    assert list(leaves(result.path)) == [(0, 0), (0, 4)]


def test_a_margin_cannot_replace_its_own_catalog(tmp_path):
    bare = imported(survey(30), tmp_path / "sky")
    with pytest.raises(ArgumentError, match="holds the input"):
        pipeline(MarginCacheArguments(input_catalog_path=bare, overwrite=True, **at(bare)))
