"""Each kind of file survives a round trip, and agrees with an independent reader."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st

from hats_core import ArgumentError, CatalogError, HatsWarning, Properties
from hats_core.format.partition_info import tiles_from_csv, tiles_to_csv
from hats_core.format.provenance import checked_properties
from hats_core.format.skymap import SkyMap, SkyMapFile, write_skymap
from hats_core.parquet.writer import ParquetOptions, write_parquet
from hats_core.sky.pixels import Tiles
from hats_core.storage import Location

TEXT = st.text(st.one_of(st.sampled_from("\n\r\\=: #!\té\u2028"), st.characters(codec="utf-8")))


@given(st.dictionaries(TEXT.filter(lambda key: key not in ("", "name", "npix_suffix")), TEXT))
def test_any_property_survives(values):
    assert dict(Properties.from_bytes(Properties(values).to_bytes())) == values


def test_properties_as_older_writers_and_windows_save_them():
    data = "\ufeff#HATS\r\nhats_creation_date = 2024-10-01T03\\:38UTC\r\nnpix_suffix=/\r\nnote=caf\\u00e9\r\n"
    properties = Properties.from_bytes(data.encode())
    assert (properties.creation_date, properties.suffix) == ("2024-10-01T03:38UTC", "/")
    assert properties["note"] == "café"


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("obs_regime", "Visible"),
        ("hats_frame", "icrs"),
        ("hats_status", "public private"),
        ("hats_status", "master"),
        ("t_min", "2459000.5"),
        ("creator_did", "doi:10.1/x"),
        ("hats_progenitor_url", "example.org"),
        ("hats_service_url", "https://me:secret@example.org"),
        ("hats_nrows", "5"),
    ],
)
def test_a_wrong_property_is_refused_by_name(key, value):
    with pytest.raises(ArgumentError, match=key):
        checked_properties({key: value})


def test_properties_get_their_standard_spelling():
    given = {
        "obs_regime": "x-RAY,optical",
        "hats_status": "Public,main",
        "hats_cols_default": "ra, dec",
        "x": 1,
    }
    assert list(checked_properties(given).values()) == ["X-ray Optical", "public main", "ra dec", "1"]
    with pytest.raises(ArgumentError, match="t_min"):
        checked_properties({"t_min": 59000, "t_max": 58000})
    with pytest.warns(HatsWarning, match="obs_title"):
        assert checked_properties({"obs_titel": "A"}) == {"obs_titel": "A"}


def test_the_partition_list_is_read_by_column_name_and_put_in_sky_order():
    tiles = tiles_from_csv(b"Npix,Dir,Norder\r\n5,0,0\r\n1,0,3\r\n3,0,4\r\n", "list")
    assert tiles_to_csv(tiles) == b"Norder,Npix\n4,3\n3,1\n0,5\n"
    assert list(tiles_from_csv(tiles_to_csv(Tiles.of([])), "list")) == []
    with pytest.raises(CatalogError, match="no HEALPix pixel"):
        tiles_from_csv(b"Norder,Npix\n0,12\n", "list")


@pytest.mark.parametrize(("occupied", "form"), [(0, "EXPLICIT"), (383, "EXPLICIT"), (384, "IMPLICIT")])
def test_a_sky_map_is_what_astropy_reads(tmp_path, occupied, form):
    cells = np.sort(np.random.default_rng(0).choice(768, occupied, replace=False))
    whole, file = SkyMap(3, cells, cells + 1), Location.of(tmp_path / "skymap.fits")
    write_skymap([file], 3, lambda: [whole.slice(0, 100), whole.slice(100)], "galactic")
    with fits.open(file.url) as hdus:
        hdus.verify("exception")
        header, data = hdus[1].header, hdus[1].data
        assert (header["INDXSCHM"], header["COORDSYS"], header["NSIDE"]) == (form, "G", 8)
        found = data["PIXEL"] if form == "EXPLICIT" else np.flatnonzero(data["VALUE"])
        assert found.tolist() == cells.tolist() and data["VALUE"].sum() == (cells + 1).sum()
    again = SkyMapFile.open(file).read()
    assert (again.cells.tolist(), again.counts.tolist()) == (cells.tolist(), (cells + 1).tolist())


def test_a_sky_map_that_claims_an_absurd_size_is_refused(tmp_path):
    file = Location.of(tmp_path / "skymap.fits")
    write_skymap([file], 3, lambda: [SkyMap(3, np.array([1]), np.array([1]))], "equatorial")
    card = b"NAXIS2  = " + b"1".rjust(20)
    file.write_bytes(file.read_bytes().replace(card, card[:10] + b"9999999999999".rjust(20)))
    with pytest.raises(CatalogError, match="claims 9999999999999 rows"):
        SkyMapFile.open(file)


def test_a_large_leaf_has_lz4_where_that_keeps_it_about_as_small_as_with_zstd(tmp_path):
    rng, rows = np.random.default_rng(0), 70_000
    words = [None] * 5000 + [f"J{number:09}" for number in rng.integers(10**9, size=rows - 5000)]
    curves = pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32), rng.random(rows).round(1))
    table = pa.table(
        {"noise": rng.random(rows), "rounded": rng.normal(20, 1, rows).round(2), "late": words, "lc": curves}
    )
    sizes, codecs = [], []
    for overrides in ({}, {"compression_level": 1}):
        write_parquet(Location.of(tmp_path / "a"), table.schema, [table], ParquetOptions(overrides=overrides))
        assert pq.read_table(tmp_path / "a").equals(table)
        group = pq.read_metadata(tmp_path / "a").row_group(0)
        sizes.append([group.column(number).total_compressed_size for number in range(4)])
        codecs.append([group.column(number).compression for number in range(4)])
    assert codecs == [["LZ4", "ZSTD", "ZSTD", "ZSTD"], ["ZSTD"] * 4]
    assert sizes[0] == pytest.approx(sizes[1], rel=0.03)
