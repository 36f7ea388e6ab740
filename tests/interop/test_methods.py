"""The methods that LSDB's tutorials use give its answers."""

import json

import numpy as np
import pyarrow as pa
import pytest

import hats_core
from hats_import import ExtensionArguments, pipeline
from tests.interop.test_query import rows_of
from tests.query.skies import sky
from tests.support.catalogs import at, collected, imported
from tests.support.surveys import with_light_curves

pytestmark = pytest.mark.interop

# Both libraries run these texts.
PREAMBLE = """
import numpy as np, pandas as pd, pyarrow as pa

a, b, lists = (library.open_catalog(f"{folder}/{name}") for name in ("a", "b", "lists"))
flat = library.open_catalog(f"{folder}/a", columns=["id", "mag", "kind"])
curves = a.map_partitions(lambda frame: frame[frame["lc"].notna()])
dust = library.read_hats(f"{folder}/dust")
frame = pd.DataFrame({"ra": [45.001, 180.001, 10.0], "dec": [0.002, 10.0, 5.0], "n": [1, 2, 3]})
NEW = {"suffix_method": "overlapping_columns"}

def span(row):
    return {"span": float(np.ptp(row["lc.t"])) if len(row["lc.t"]) else -1.0, "twice": 2 * row["dec"]}

def with_dust(rows, cells, pixel, map_pixel):
    return rows.assign(cells=len(cells), map_order=map_pixel.order)

def by_bin(rows):
    bins = pd.cut(rows["dec"].astype(float), [-91, 0, 91])
    return rows.assign(n=rows.groupby(bins, observed=False)["id"].transform("count").astype("int64"))

class Alike(library.KdTreeCrossmatch):
    def perform_crossmatch(self, args):
        left, right, extra = super().perform_crossmatch(args)
        kept = (args.left_df["id"].to_numpy()[left] + args.right_df["id"].to_numpy()[right] % 2) % 2 == 0
        return left[kept], right[kept], extra[kept].reset_index(drop=True)

def described(value):
    value = value.compute() if hasattr(value, "compute") else value
    if isinstance(value, pd.Series):
        value = value.rename("values").to_frame()
    if not isinstance(value, pd.DataFrame):
        return value.item() if isinstance(value, np.generic) else value
    value = value.reset_index(drop=value.index.name is None)
    return {"columns": pa.Table.from_pandas(value, preserve_index=False).to_pydict()}
"""
FRAMES = [
    "flat['mag']",
    "flat['dec'] * 2 + flat['ra']",
    "flat[flat['dec'] < 10]",
    "flat[(flat['dec'] > 0) & flat['mag'].notnull() & ~(flat['ra'] > 100)]",
    "curves.map_rows(span, columns=['dec', 'lc.t'], meta={'span': float, 'twice': float})",
    "flat.map_rows(lambda ra, dec: ra + dec, columns=['ra', 'dec'], row_container='args', "
    "output_names=['sum'], meta={'sum': float}, append_columns=True)",
    "lists.nest_lists(base_columns=['id', 'ra', 'dec'], list_columns=['t', 'band'], name='lc')",
    "flat.cone_search(45, 0, 80).concat(b.cone_search(180, 10, 80))",
    "flat.cone_search(180, 10, 80).merge_asof(b, suffixes=('_x', '_y'), **NEW)",
    "flat.merge_map(dust, with_dust)",
    "flat.map_partitions(by_bin)",
    "flat.map_partitions(lambda rows, pixel: pd.DataFrame({'pixel': [pixel.pixel], 'n': [len(rows)]}), "
    "include_pixel=True)",
    "flat.head(3)",
    "flat.partitions[2]",
    "flat.partitions[1:3]",
    "flat.get_partition(*[(p.order, p.pixel) for p in flat.get_ordered_healpix_pixels()][3])",
    "flat.query('dec > 80').prune_empty_partitions()",
    "flat.rename({'mag': 'g'}).drop('kind')",
    "flat.rename_catalog('z').crossmatch(b, radius_arcsec=20, **NEW)",
    "flat.crossmatch(b, algorithm=Alike(n_neighbors=3, radius_arcsec=20), **NEW)",
    "library.crossmatch(frame, b, radius_arcsec=40, suffixes=('_x', '_y'), **NEW)",
    "library.from_dataframe(frame, margin_order=9, margin_threshold=None, moc_max_order=5)",
    "flat.search(library.PixelSearch.from_radec(45.001, 0.001))",
    "flat.pixel_search([library.HealpixPixel(0, 4)])",
    "library.read_hats(f'{folder}/a', library.ConeSearch(45, 0, 80), ['id', 'ra', 'dec'])",
    "library.open_catalog(f'{folder}/b', path_generator=lambda base, pixel, _, suffix: "
    "base / f'dataset/Norder={pixel.order}/Dir={pixel.dir}/Npix={pixel.pixel}{suffix}')",
    "library.open_catalog(f'{folder}/split').load_extension('bands')",
    "b.aggregate_column_statistics(include_columns=['ra', 'dec']).astype(float)",
    "b.per_partition_statistics(include_columns=['dec'], include_stats=['min_value', 'row_count'])"
    ".astype(float).reset_index(drop=True)",
]
VALUES = [
    "flat['dec'].max()",
    "round(float(flat['dec'].mean().compute()), 9)",
    "flat['mag'].count()",
    "len(flat.random_sample(40, seed=1)), len(flat.sample(0, 2, seed=1))",
    "flat.query('dec > 80').prune_empty_partitions().npartitions",
    "list(a.meta.columns), len(a.meta), a.meta.index.name, a.nested_columns, a.exploded_columns",
    "flat.original_schema.names, flat.all_columns, list(flat.columns)",
    "[getattr(a.hc_structure.catalog_info, n) for n in ('ra_column', 'total_rows', 'catalog_name')]",
    "[(p.order, p.pixel) for p in a.hc_structure.get_healpix_pixels()], sorted(a.hc_structure.schema.names)",
    "a.margin.hc_structure.catalog_info.margin_threshold, isinstance(a.margin, library.MarginCatalog)",
    "a.hc_collection.all_margins, a.hc_collection.all_indexes, a.hc_structure.moc.max_order",
    "list(map(str, library.from_dataframe(frame, use_pyarrow_types=False).compute().dtypes[:3]))",
    "round(library.from_dataframe(frame, margin_order=9, margin_threshold=None)"
    ".margin.hc_structure.catalog_info.margin_threshold, 3)",
    "(lambda c: (list(c.columns), len(c.compute()), len(c.compute()['nested.t'])))"
    "(library.generate_catalog(20, 3, seed=1))",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, curves = tmp_path_factory.mktemp("methods"), with_light_curves(sky(1))
    collected(curves, folder / "a", margins=(45,), pixel_threshold=300)
    collected(sky(2), folder / "b", margins=(45,), pixel_threshold=130)
    listed = curves.drop_null().flatten()
    imported(listed.rename_columns({"lc.t": "t", "lc.band": "band"}), folder / "lists")
    rng = np.random.default_rng(0)
    cells = pa.table(
        {"ra": rng.uniform(0, 360, 900), "dec": rng.uniform(-90, 90, 900), "ebv": rng.random(900)}
    )
    imported(cells, folder / "dust", catalog_type="map", constant_healpix_order=0)
    columns = {"extension_columns": ["mag"], "primary_column": "id", "extension_name": "bands"}
    pipeline(ExtensionArguments(**at(folder / "split"), input_catalog_path=folder / "b", **columns))
    return folder


@pytest.fixture(scope="module")
def answers(folder, reference):
    code = f"""
import lsdb as library
{PREAMBLE}
result = {{}}
for call in calls:
    try:
        result[call] = described(eval(call))
    except Exception as error:
        result[call] = repr(error)
"""
    return reference(code, folder=folder, calls=FRAMES + VALUES)


@pytest.fixture(scope="module")
def ours(folder):
    names = {"library": hats_core, "folder": folder}
    exec(PREAMBLE, names)
    return lambda call: names["described"](eval(call, names))


@pytest.mark.parametrize("call", FRAMES)
def test_frames(ours, answers, call):
    mine, theirs = ours(call), answers[call]
    assert isinstance(theirs, dict), theirs
    assert list(mine["columns"]) == list(theirs["columns"])
    assert rows_of(mine) == rows_of(theirs) != [], (len(rows_of(mine)), len(rows_of(theirs)))


@pytest.mark.parametrize("call", VALUES)
def test_values(ours, answers, call):
    assert json.loads(json.dumps(ours(call))) == answers[call]
