"""FITS, ECSV and VOTable, as astropy writes them."""

import gzip
import math

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn, Table

from hats_core.errors import DataError

FORMATS = {
    "a.fits": {},
    "a.fits.gz": {},
    "a.ecsv": {},
    "commas.ecsv": {"delimiter": ","},
    "a.vot": {"format": "votable"},
    "binary.xml": {"format": "votable", "tabledata_format": "binary2"},
}


def sky(**columns):
    return Table({"ra": [10.5, 150.25], "dec": [-20.5, 2.25], **columns})


def saved(table, folder, name):
    table.write(folder / name, **FORMATS.get(name, {}))
    return folder / name


def fits_file(path, *columns, kind=fits.BinTableHDU, **cards):
    rows, form = len(columns[0].array), "D" if kind is fits.BinTableHDU else "F8.3"
    places = [fits.Column(name, form, array=[1.5] * rows) for name in ("ra", "dec")]
    kind.from_columns([*columns, *places]).writeto(path)
    for key, value in cards.items():
        fits.setval(path, key, value=value, ext=1)
    return path


@pytest.mark.parametrize("name", FORMATS)
def test_types_masks_and_arrays_survive(load, tmp_path, name):
    table = sky(
        id=[2**62 + 1, -1],
        count=MaskedColumn([5, 6], mask=[False, True], dtype="i2"),
        mag=np.array([0.1, 2], "f4"),
        code=["007", "NA"],
        name=["M 31", "a,b"],
        ok=[True, False],
        vector=[[1.0, 2.0], [3.0, 4.0]],
        tensor=np.arange(12).reshape(2, 2, 3),
        ragged=np.array([np.ma.array([1, 2], mask=False), np.ma.array([3], mask=False)], object),
    )
    result = load(saved(table, tmp_path, name))
    for column in "ra", "dec", "id", "count", "mag", "code", "name", "ok", "vector":
        assert result[column] == table[column].tolist()
    assert (result.type("count"), result.type("mag")) == ("int16", "float")
    assert (result["tensor"], result["ragged"]) == ([[*range(6)], [*range(6, 12)]], [[1, 2], [3]])


@pytest.mark.parametrize("name", [*FORMATS, "a.parquet"])
def test_units_descriptions_and_ucds_survive_and_find_the_positions(load, tmp_path, name):
    table = sky(plx=[1.5, 2.5])
    table.rename_columns(["ra", "dec"], ["x", "y"])
    table["plx"].unit, table["plx"].description = "mas", "Parallax <& more>"
    for column, ucd in {"x": "pos.eq.ra", "y": "pos.eq.dec", "plx": "pos.parallax"}.items():
        table[column].meta["ucd"] = ucd
    result = load(saved(table, tmp_path, name))
    assert (result.plan.ra_column, result.plan.dec_column) == ("x", "y")
    assert result.meaning("plx") == {"unit": "mas", "description": "Parallax <& more>", "ucd": "pos.parallax"}


@pytest.mark.parametrize("name", FORMATS)
def test_positions_in_radians_become_degrees(load, tmp_path, name):
    table = Table({"ra": np.radians([10.5, 301.0]), "dec": [math.pi / 2, -0.5]}, units=["rad", "rad"])
    result = load(saved(table, tmp_path, name))
    assert result["ra"] + result["dec"] == pytest.approx([10.5, 301, 90, math.degrees(-0.5)], rel=1e-14)
    assert result.meaning("ra")["unit"] == "deg"


def test_files_may_give_positions_in_different_units_but_not_other_columns(load, tmp_path):
    hours, degrees = sky(pm=[1, 2]), sky(pm=[3, 4])
    hours["ra"], hours["ra"].unit, hours["pm"].unit = [0.7, 10], "hourangle", "mas/yr"
    degrees["pm"].unit = "mas/yr"  # FITS spells it otherwise
    paths = saved(hours, tmp_path, "a.ecsv"), saved(degrees, tmp_path, "a.fits")
    assert load(*paths)["ra"] == [10.5, 150, 10.5, 150.25]
    degrees["pm"].unit = "arcsec/yr"
    with pytest.raises(DataError, match="'pm' is in mas / yr in .*a.ecsv and in arcsec.* in .*b.fits"):
        load(paths[0], saved(degrees, tmp_path, "b.fits"))
    degrees["ra"].unit = "m"
    with pytest.raises(DataError, match="'ra' .* is in m, which is no angle"):
        load(saved(degrees, tmp_path, "c.fits"))


@pytest.mark.parametrize("name", ["a.fits", "a.vot", "binary.xml"])
def test_a_file_that_is_cut_short_is_named(load, tmp_path, name):
    path = saved(Table({"ra": np.ones(600), "dec": np.ones(600)}), tmp_path, name)
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(DataError, match=f"{name} is damaged, cut short"):
        load(path)


@pytest.mark.parametrize(
    ("column", "cards", "kind", "values"),
    [
        (fits.Column("x", "I", null=-9, array=[5, -9]), {}, "int16", [5, None]),
        (fits.Column("x", "I", array=[-32768, 32767]), {"TZERO1": 2**15}, "uint16", [0, 65535]),
        (fits.Column("x", "K", array=[2**63 - 1]), {"TZERO1": 2**63}, "uint64", [2**64 - 1]),
        (fits.Column("x", "B", array=[0, 255]), {"TZERO1": -128}, "int8", [-128, 127]),
        (fits.Column("x", "K", array=[2**60 + 1]), {"TZERO1": 10}, "int64", [2**60 + 11]),
        (
            fits.Column("x", "I", null=-9, array=[3, -9]),
            {"TSCAL1": 0.5, "TZERO1": 10},
            "double",
            [11.5, None],
        ),
        (fits.Column("x", "2J", null=0, array=[[1, 0]]), {}, "fixed_size_list<item: int32>[2]", [[1, None]]),
        (fits.Column("x", "6A", array=[" a  ", ""]), {}, "string", [" a", ""]),
        (fits.Column("x", "PA()", array=["hello", "a"]), {}, "string", ["hello", "a"]),
        (fits.Column("x", "QE()", array=[np.ones(2), np.ones(0)]), {}, "list<item: float>", [[1, 1], []]),
        (
            fits.Column("x", "3X", array=[[1, 0, 1]]),
            {},
            "fixed_size_list<item: bool>[3]",
            [[True, False, True]],
        ),
        (
            fits.Column("x", "C", array=[1 + 2j]),
            {},
            "struct<real: float, imag: float>",
            [{"real": 1, "imag": 2}],
        ),
    ],
)
def test_kinds_of_fits_columns(load, tmp_path, column, cards, kind, values):
    result = load(fits_file(tmp_path / "a.fits", column, **cards))
    assert (result.type("x"), result["x"]) == (kind, values)


def test_a_fits_ascii_table(load, tmp_path):
    columns = fits.Column("k", "I5", array=[4, -99]), fits.Column("name", "A4", array=["ab", "007"])
    result = load(fits_file(tmp_path / "a.fits", *columns, kind=fits.TableHDU, TNULL1="-99"))
    assert (result["k"], result["name"], result["ra"]) == ([4, None], ["ab", "007"], [1.5, 1.5])


@pytest.mark.parametrize("name", ["a.fits", "a.fits.gz"])
def test_a_large_fits_table_is_read_in_ranges_with_its_heap(load, tmp_path, name):
    arrays = [np.arange(n % 7) + n for n in range(3000)]
    path = fits_file(tmp_path / name, fits.Column("x", "PK()", array=np.array(arrays, object)))
    result = load(path, chunk_bytes=1 << 14)
    assert result["x"] == [array.tolist() for array in arrays]
    assert len(result.pieces) > 5 and (len(result.plan.splits) > 5) == (name == "a.fits")


def test_the_tables_of_any_hdus_are_read_and_images_are_passed_over(load, tmp_path):
    image = fits.PrimaryHDU(np.zeros((30, 30)))
    tables = [fits.BinTableHDU(sky(n=numbers)) for numbers in ([1, 2], [3, 4])]
    fits.HDUList([image, fits.ImageHDU(np.zeros(5)), *tables]).writeto(tmp_path / "a.fits")
    image.writeto(tmp_path / "image.fits")
    result = load(tmp_path)
    assert result["n"] == [1, 2, 3, 4]
    assert "image.fits" in result.warnings
    with pytest.raises(DataError, match="image.fits holds no table"):
        load(tmp_path / "image.fits")


GAIA_LIKE = """\
# %ECSV 1.0
# ---
# delimiter: ','
# datatype:
# - {name: id, datatype: uint64}
# - {name: ra, datatype: float64, unit: deg}
# - {name: dec, datatype: float64, unit: deg}
# - {name: pm, datatype: float32, unit: mas.yr**-1, description: Proper motion}
# - {name: flag, datatype: bool}
# - {name: flux, datatype: string, subtype: 'float64[null]'}
id,ra,dec,pm,flag,flux
"""


def test_ecsv_is_known_by_its_header_whatever_its_name(load, write):
    rows = f'{2**64 - 1},1.5,2.5,null,"False","[1.5,null]"\n7,1.5,2.5,0.1,null,"[]"\n' * 5000
    result = load(write(gzip.compress((GAIA_LIKE + rows).encode()), "part.csv.gz"))
    assert result.table.select(["id", "pm", "flag", "flux"]).to_pydict() == {
        "id": [2**64 - 1, 7] * 5000,
        "pm": [None, np.float32(0.1)] * 5000,
        "flag": [False, None] * 5000,
        "flux": [[1.5, None], []] * 5000,
    }
    assert result.meaning("pm") == {"unit": "mas.yr**-1", "description": "Proper motion"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            GAIA_LIKE + "1,1,2,0.5,True,[]\n" * 20_000 + "1,1,2,1e50,True,[]\n",
            "row 20,001 .* 'pm' has '1e50'",
        ),
        (GAIA_LIKE + "-1,1,2,0.5,True,[]\n", "column 'id' has '-1', which uint64 cannot hold"),
        (GAIA_LIKE.replace("id,ra", "other,ra"), "not those that its ECSV header declares"),
        (GAIA_LIKE.replace("{name: id,", "{{name: id,"), "not valid YAML"),
    ],
    ids=["overflow", "sign", "names", "yaml"],
)
def test_ecsv_that_contradicts_its_header_is_refused(load, write, text, cause):
    with pytest.raises(DataError, match=cause):
        load(write(text, "a.ecsv"))


def votable(field, data, table=""):
    places = '<FIELD name="ra" datatype="double"/><FIELD name="dec" datatype="double"/>'
    return f"<VOTABLE><RESOURCE><TABLE{table}>{places}{field}<DATA>{data}</DATA></TABLE></RESOURCE></VOTABLE>"


def rows(*cells):
    return f"<TABLEDATA>{''.join(f'<TR><TD>1</TD><TD>2</TD><TD>{c}</TD></TR>' for c in cells)}</TABLEDATA>"


SHORT = '<FIELD name="x" datatype="short"><VALUES null="-9"/></FIELD>'


def test_votable_nulls_and_text_longer_than_declared(load, write):
    assert load(write(votable(SHORT, rows(5, -9, "")), "a.vot"))["x"] == [5, None, None]
    text = '<FIELD name="x" datatype="char" arraysize="2"/>'
    assert load(write(votable(text, rows("longer &amp; more")), "a.vot"))["x"] == ["longer & more"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (votable(SHORT, rows(1, 70_000)), "row 2 .* '70000', which int16 cannot hold"),
        (votable(SHORT, rows("1</TD><TD>2")), "4 cells for 3 fields"),
        (votable(SHORT, rows(1), ' nrows="2"'), "promises 2 rows where 1 were read"),
        (votable(SHORT, '<BINARY><STREAM href="rows.bin"/></BINARY>'), "kept elsewhere"),
        ('<!DOCTYPE VOTABLE [<!ENTITY e "5">]>' + votable(SHORT, rows("&e;")), "declares XML entities"),
    ],
    ids=["overflow", "cells", "count", "link", "entities"],
)
def test_a_faulty_votable_is_refused(load, write, text, cause):
    with pytest.raises(DataError, match=cause):
        load(write(text, "a.vot"))
