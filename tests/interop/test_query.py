"""LSDB answers the same queries alike, and reads what we write."""

import json

import numpy as np
import pytest

import hats_core
from tests.query.skies import associate, sky
from tests.support.catalogs import assert_sound, collected
from tests.support.surveys import with_light_curves

pytestmark = pytest.mark.interop

# Both libraries run these texts. `NEW` asks LSDB for what is our default.
PREAMBLE = """
a, b = (library.open_catalog(f"{folder}/{name}") for name in "ab")
flat = library.open_catalog(f"{folder}/a", columns=["id", "mag", "kind"])
NEW = {"suffix_method": "overlapping_columns"}

def described(catalog):
    frame = catalog.compute(progress_bar=False)
    table = pa.Table.from_pandas(frame.reset_index())
    return {"index": frame.index.name, "dtypes": list(map(str, frame.dtypes)), "columns": table.to_pydict()}
"""
QUERIES = [
    "a.cone_search(45, 0, 80)",
    "a.box_search((170, 190), (5, 15))",
    "a.polygon_search([(179, 9), (181, 9), (180, 10)])",
    "a.pixel_search([(0, 4)])",
    "a.id_search({'id': 2**62 + 9})",
    "flat.query('mag < 15 and kind != \"star\" and kind.notna()')",  # or LSDB would keep the nulls
    "flat.query('not (mag >= 15)')[['id', 'ra', 'dec']]",
    "a.query('lc.t < 0.5')",
    "library.open_catalog(f'{folder}/a', columns=['dec', 'id', 'ra', 'lc.band'])",
    "flat.map_partitions(lambda frame: frame.assign(twice=frame['dec'] * 2))",
    "flat.crossmatch(b, radius_arcsec=20, **NEW)",
    "flat.crossmatch(b, radius_arcsec=20, n_neighbors=3, suffix_method='all_columns')",
    "flat.crossmatch(b, radius_arcsec=20, min_radius_arcsec=10, suffixes=('_x', '_y'), **NEW)",
    "flat.crossmatch(b, radius_arcsec=20, how='left', **NEW)",
    "flat.crossmatch(b, radius_arcsec=20, how='outer', **NEW)",
    "flat.crossmatch(flat, **NEW)",
    "flat.crossmatch_nested(b, radius_arcsec=20, n_neighbors=2)",
    "flat.crossmatch_nested(b, radius_arcsec=20, how='left', nested_column_name='near')",
    "flat.join(a, left_on='id', right_on='id', suffixes=('_x', '_y'), **NEW)",
    "flat.join_nested(flat, left_on='id', right_on='id', nested_column_name='same')",
    "flat.join(b, through=library.read_hats(f'{folder}/ours'), **NEW)",
    "flat.join(b, through=library.read_hats(f'{folder}/theirs'), **NEW)",
    "library.open_catalog(f'{folder}/written')",
    "library.open_catalog(f'{folder}/written').cone_search(45, 0, 80)",
    "flat.crossmatch(library.open_catalog(f'{folder}/written'), radius_arcsec=20, "
    "require_right_margin=True, **NEW)",
    "library.open_catalog(f'{folder}/rewritten').crossmatch(flat, radius_arcsec=20, **NEW)",
    "flat.crossmatch(library.open_catalog(f'{folder}/rewritten'), radius_arcsec=20, **NEW)",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("queries")
    collected(with_light_curves(sky(1)), folder / "a", margins=(45,), pixel_threshold=300)
    collected(sky(2), folder / "b", margins=(45,), pixel_threshold=130)
    a, b = (hats_core.open_catalog(folder / name) for name in "ab")
    associate(a.crossmatch(b, radius_arcsec=20), folder / "ours", "a", "b")
    b.crossmatch_nested(a[["id"]], radius_arcsec=20).write_catalog(folder / "written", catalog_name="w")
    return folder


@pytest.fixture(scope="module")
def answers(folder, reference):
    code = f"""
import lsdb as library, pyarrow as pa
{PREAMBLE}
library.io.to_association(
    flat.crossmatch(b, radius_arcsec=20, **NEW)[["id_a", "id_b", "_dist_arcsec"]],
    base_catalog_path=f"{{folder}}/theirs", catalog_name="theirs",
    primary_catalog_dir=f"{{folder}}/a", primary_id_column="id", primary_column_association="id_a",
    join_catalog_dir=f"{{folder}}/b", join_id_column="id", join_column_association="id_b",
)
b.query("mag < 18").write_catalog(f"{{folder}}/rewritten", catalog_name="r")
result = {{query: described(eval(query)) for query in queries}}
"""
    return reference(code, folder=folder, queries=QUERIES)


def rounded(value):
    """Separations differ in their last digits, and LSDB's searches make null nested cells empty."""
    if isinstance(value, dict):
        return {key: rounded(each) for key, each in value.items()}
    if isinstance(value, list):
        return [rounded(each) for each in value] or None
    return float(np.round(value, 5)) if isinstance(value, float) else value


def rows_of(answer):
    return sorted(json.dumps(rounded(list(row))) for row in zip(*answer["columns"].values(), strict=True))


@pytest.mark.parametrize("query", QUERIES)
def test_lsdb_gives_the_same(folder, answers, query):
    names = {"library": hats_core, "folder": folder}
    exec(f"import pyarrow as pa\n{PREAMBLE}", names)
    ours, theirs = names["described"](eval(query, names)), answers[query]
    assert list(ours["columns"]) == list(theirs["columns"])
    assert (ours["index"], ours["dtypes"]) == (theirs["index"], theirs["dtypes"])
    assert rows_of(ours) == rows_of(theirs) != []


def test_what_we_write_is_valid(folder, reference):
    paths = [folder / "ours", folder / "written" / "w", folder / "written" / "w_45arcs"]
    code = """
    from hats.io.validation import is_valid_catalog, is_valid_collection
    result = [is_valid_collection(collection, strict=True)]
    result += [is_valid_catalog(p, strict=True) for p in paths]
    """
    assert reference(code, collection=folder / "written", paths=paths) == [True] * 4
    assert_sound(folder / "ours")
    assert_sound(folder / "written")
