"""The verifier passes what the reference writes, and finds damage in it that the reference passes."""

import hpgeom
import numpy as np
import pyarrow as pa
import pytest

from hats_core import verify
from tests.support.surveys import saved, survey, with_light_curves
from tests.verification.damage import DAMAGES, Copy

pytestmark = pytest.mark.interop

BUILD = """
import lsdb
from hats_import import CollectionArguments, ExtensionArguments, ImportArguments

def at(name):
    return dict(output_path=out, output_artifact_name=name, progress_bar=False)

source = dict(input_path=raw, file_reader="parquet", pixel_threshold=300, highest_healpix_order=5)
pipeline(
    CollectionArguments(**at("sky"))
    .catalog(**source, create_thumbnail=True, create_per_partition_stats=True, skymap_alt_orders=[2])
    .add_margin(is_default=True, margin_threshold=1800)
    .add_margin(margin_threshold=5)
    .add_index(indexing_column="id")
    .add_index(indexing_column="kind", include_healpix_29=False)
    .add_index(indexing_column="mag", extra_columns=["id"], include_radec=True, drop_duplicates=False)
    .add_index(indexing_column="lc.t")
)
pipeline(ImportArguments(**source, **at("folders"), npix_suffix="/", add_healpix_29=False))
pipeline(ImportArguments.reimport_from_hats(f"{out}/sky/sky", out, output_artifact_name="again",
                                            constant_healpix_order=0, progress_bar=False))
pipeline(ExtensionArguments(input_catalog_path=f"{out}/sky", extension_columns=["mag"], primary_column="id",
                            extension_name="phot", **at("split")))

sky = lsdb.open_catalog(f"{out}/sky", columns=["id", "ra", "dec", "mag"])
sky.query("mag < 19").write_catalog(f"{out}/cut")
sky.cone_search(0, 0, 5 * 3600).write_catalog(f"{out}/cone")
lsdb.from_dataframe(sky.compute().reset_index(drop=True), partition_rows=400, margin_threshold=600,
                    catalog_name="frame").write_catalog(f"{out}/frame")
match = sky.crossmatch(sky, radius_arcsec=60, suffixes=("_a", "_b"), suffix_method="all_columns")
match.write_catalog(f"{out}/match")
lsdb.io.to_association(
    match[["id_a", "id_b", "_dist_arcsec"]], base_catalog_path=f"{out}/links", catalog_name="links",
    primary_catalog_dir=f"{out}/sky", primary_id_column="id", primary_column_association="id_a",
    join_catalog_dir=f"{out}/sky", join_id_column="id", join_column_association="id_b",
)
"""


@pytest.fixture(scope="module")
def out(reference, tmp_path_factory):
    """The reference's catalogs, of rows of which some lie exactly on tile edges."""
    folder = tmp_path_factory.mktemp("theirs")
    ra, dec = map(np.ravel, hpgeom.boundaries(1, [0, 4], step=8))
    table = survey(1200, spots=[(0, 0, 5), (10, 90, 3)], halo=0)
    for name, values in (("ra", ra), ("dec", dec)):
        column = pa.array(np.append(values, table[name][len(values) :]))
        table = table.set_column(table.column_names.index(name), name, column)
    reference(BUILD, raw=saved(with_light_curves(table), folder / "raw"), out=folder)
    return folder


@pytest.mark.parametrize(
    "name", ["sky", "folders", "again", "split", "cut", "cone", "frame", "match", "links"]
)
def test_what_the_reference_writes_passes(out, name):
    assert verify(out / name, quick=True).problems == []
    report = verify(out / name)
    assert report.problems == [] and report.rows > 0 and "positions" in report.checks


def test_damage_that_the_reference_passes_is_found(reference, out, tmp_path):
    names = ["swapped_leaves", "thinned_margin", "stale_point_map", "index_missing_a_row"]
    for name in names:
        DAMAGES[name].apply(Copy(out / "sky", tmp_path / name))
        assert DAMAGES[name].check in {problem.check for problem in verify(tmp_path / name).problems}
    code = """
        from hats.io.validation import is_valid_collection
        result = [is_valid_collection(path, strict=True) for path in paths]
    """
    assert all(reference(code, paths=[tmp_path / name for name in names]))
