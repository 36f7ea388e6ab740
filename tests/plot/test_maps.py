"""The four maps show the right thing in the right place."""

import hpgeom
import matplotlib.pyplot as plt
import numpy as np
import pytest
from astropy import units
from astropy.coordinates import SkyCoord

import hats_core
from hats_core import ArgumentError
from hats_core.format.skymap import SkyMap
from hats_core.plot import plot_coverage, plot_density, plot_pixels, plot_points
from hats_core.plot.canvas import _SHOWN
from hats_core.plot.projections import Field, WholeSky
from hats_core.sky.pixels import Pixel, Tiles
from tests.support.catalogs import collected
from tests.support.surveys import keys_of, survey

TABLE = survey(3000)
NOTHING = np.empty(0, np.int64)


@pytest.fixture(autouse=True)
def _closed_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    return hats_core.open_catalog(
        collected(TABLE, tmp_path_factory.mktemp("maps") / "sky", pixel_threshold=300)
    )


def view(ax):
    return _SHOWN[ax][0]


def shown_at(ax, ra, dec):
    """The values of the first image at these positions."""
    image = ax.images[0].get_array().filled(np.nan)
    left, right, bottom, top = ax.images[0].get_extent()
    x, y = view(ax).project(np.asarray(ra, float), np.asarray(dec, float))
    rows, columns = (y - bottom) / (top - bottom) * len(image), (x - left) / (right - left) * image.shape[1]
    return image[rows.astype(int), columns.astype(int)]


def test_density_is_rows_per_square_degree(catalog):
    figure, ax = catalog.plot_density(order=2)
    counts = np.bincount(keys_of(TABLE) >> 54, minlength=192)
    shown = shown_at(ax, *hpgeom.pixel_to_angle(4, np.arange(192)))
    away_from_the_rim = hpgeom.pixel_to_angle(4, np.arange(192))[0] != 180
    expected = np.where(counts, counts / hpgeom.nside_to_pixel_area(4), np.nan)
    np.testing.assert_allclose(shown[away_from_the_rim], expected[away_from_the_rim])
    assert (ax.get_title(), figure.axes[1].get_ylabel()) == ("sky", "Rows per square degree")
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Right ascension", "Declination")


def test_the_whole_sky_has_ra_rising_to_the_left(catalog):
    _, ax = catalog.plot_pixels()
    on_equator = sorted((t.get_position()[0], t.get_text()) for t in ax.texts if not hasattr(t, "xy"))
    assert [text for _, text in on_equator] == ["120°", "60°", "0°", "300°", "240°"]


def test_tiles_are_coloured_by_order(catalog):
    figure, ax = catalog.plot_pixels(center=(1, 0))
    tiles = [tile for tile in catalog.pixels if tile.order <= 5]
    ra, dec = np.array([hpgeom.pixel_to_angle(2**tile.order, tile.pixel) for tile in tiles]).T
    assert shown_at(ax, ra, dec).tolist() == [tile.order for tile in tiles]
    assert figure.axes[1].get_ylabel() == "HEALPix order"


def test_a_tile_smaller_than_a_dot_is_still_shown():
    _, ax = plot_pixels(Tiles.of([Pixel(0, 0), Pixel(0, 10), Pixel(18, 5 * 4**18 + 12345)]))
    assert 18 in ax.images[0].get_array()


def test_coverage_follows_a_search_and_zooms_in(catalog):
    _, ax = catalog.cone_search(0, 0, 2 * 3600).plot_coverage()
    rows = catalog.cone_search(0, 0, 2 * 3600).to_arrow()
    assert isinstance(view(ax), Field) and view(ax).half_height < np.radians(3)
    assert np.isfinite(shown_at(ax, rows["ra"], rows["dec"])).mean() > 0.95
    assert np.isnan(shown_at(ax, [1.7, 358.3], [1.7, -1.7])).all()


def test_a_field_across_ra_0_is_labelled_through_it(catalog):
    _, ax = catalog.plot_density(center=(0, 0), fov=5)
    labels = sorted((tick.get_position()[0], tick.get_text()) for tick in ax.get_xticklabels())
    assert [text for _, text in labels] == ["2°", "1°", "0°", "359°", "358°"]


def test_points_are_the_rows_coloured_by_a_column(catalog):
    figure, ax = catalog.query("id < 100").plot_points(color_col="id")
    marks, rows = ax.collections[0], TABLE.sort_by("id")[:100]
    expected = view(ax).project(rows["ra"].to_numpy(), rows["dec"].to_numpy())
    np.testing.assert_allclose(marks.get_offsets()[marks.get_array().argsort()].T, expected)
    assert figure.axes[1].get_ylabel() == "id"


def test_points_with_no_value_stay_and_those_with_no_position_go():
    _, ax = plot_points([10, 11, np.nan, 12], [5, 6, 7, 95], values=[1, np.nan, 3, 4])
    assert ax.collections[0].get_offsets().count(axis=0).tolist() == [2, 2]


def test_a_second_map_lies_over_the_first(catalog):
    figure, ax = catalog.plot_coverage(center=(0, 0), fov=20)
    assert plot_points([3], [4], label="_target", ax=ax) == (figure, ax)
    np.testing.assert_allclose(ax.collections[0].get_offsets()[0], np.radians([-3, 4]), rtol=0.01)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_target"]
    with pytest.raises(ArgumentError, match="new axes"):
        plot_points([3], [4], ax=ax, fov=1)


def test_astropy_angles_are_taken_in_the_frame_of_the_map():
    centre = SkyCoord(l=30, b=10, unit="deg", frame="galactic").icrs
    _, ax = plot_points([30], [10], frame="galactic", center=centre, fov=(120 * units.arcmin, 1 * units.deg))
    found = view(ax)
    assert (found.ra, found.dec, found.half_width, found.half_height) == pytest.approx(
        (30, 10, np.radians(1), np.radians(0.5)), rel=1e-4
    )
    assert ax.get_xlabel() == "Galactic longitude"


@pytest.mark.parametrize(
    "draw",
    [
        lambda: plot_density(SkyMap(10, NOTHING, NOTHING)),
        lambda: plot_pixels(Tiles.of([])),
        lambda: plot_coverage(NOTHING),
        lambda: plot_points([], []),
    ],
)
def test_no_data_gives_an_empty_sky(draw):
    figure, ax = draw()
    figure.canvas.draw()
    assert view(ax) == WholeSky()


def test_titles_and_labels_are_not_taken_for_formulas():
    text = r"$5 \notacommand{ for $6"
    figure, ax = plot_points([1], [2], values=[3], title=f"{text}\x1b", label=text)
    plot_points([1], [2], label=text, ax=ax)
    figure.canvas.draw()
    assert (ax.get_title(), figure.axes[1].get_ylabel()) == (rf"{text}\x1b", text)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cmpa": "magma"}, "Did you mean 'cmap'"),
        ({"cmap": "nothing"}, "no colour map"),
        ({"projection": "AIT"}, "Use 'MOL'"),
        ({"fov": -1}, "positive angle"),
        ({"center": (0, 100)}, "center must be"),
        ({"order": 25}, "order must be"),
        ({"color": "red"}, "no option 'color'"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(catalog, options, words):
    with pytest.raises(ArgumentError, match=words):
        catalog.plot_density(**options)
    assert not plt.get_fignums()
