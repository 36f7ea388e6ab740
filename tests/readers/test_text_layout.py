"""Delimited text as people and programs save it."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hats_core.errors import ArgumentError, DataError

CLEAN = "n,ra,dec,name\n0,10.5,-20.5,Boötes\n1,150.25,2.25,b\n"
ROWS = {"n": [0, 1], "ra": [10.5, 150.25], "dec": [-20.5, 2.25], "name": ["Boötes", "b"]}
HEADER, FIRST, SECOND = CLEAN.splitlines(keepends=True)
SAVED = {
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "comma and space": CLEAN.replace(",", ", "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'n,ra,dec,name\n0,"10,5","-20,5",Boötes\n1,"150,25","2,25",b\n',
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "end of file mark": CLEAN + "\x1a",
    "title": "Survey release 2, final\n# exported\n\n" + CLEAN,
    "spreadsheet title": "Release 2,,,\n,,,\n" + CLEAN + ",,,\n\n",
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "commented header": "# made today\n# " + CLEAN,
    "comments among rows": HEADER + FIRST + "# a remark\n# by Ann, Bo, Cy, Di\n" + SECOND,
    "joined files": HEADER + FIRST + "\ufeff" + HEADER + SECOND,
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "row of units": HEADER + ",deg,deg,\n" + FIRST + SECOND,
    "row of dashes": HEADER + ",-,-,\n" + FIRST + SECOND,
    "aligned": "  n      ra    dec  name\n  0   10.5   -20.5  Boötes\n  1  150.25   2.25  b\n",
    "boxed": "| n | ra | dec | name |\n|---|----|-----|------|\n| 0 | 10.5 | -20.5 | Boötes |\n"
    "| 1 | 150.25 | 2.25 | b |\n",
}


def rows_of(result):
    return result.table.drop_columns("_healpix_29").to_pydict()


@pytest.mark.parametrize("way", SAVED)
def test_a_file_saved_another_way_gives_the_same_rows(load, write, way):
    assert rows_of(load(write(SAVED[way]))) == ROWS


def zipped(data):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv", data)
    return buffer.getvalue()


COMPRESSORS = {
    "gz": lambda data: gzip.compress(data[:20]) + gzip.compress(data[20:]),
    "BZ2": bz2.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "xz": lzma.compress,
    "zip": zipped,
}


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compression_follows_from_the_name(load, write, suffix):
    assert rows_of(load(write(COMPRESSORS[suffix](CLEAN.encode()), f"a.csv.{suffix}"))) == ROWS


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_compressed_file_that_is_cut_short_is_named(load, write, suffix):
    data = COMPRESSORS[suffix]((HEADER + "".join(f"{n},1,2,x\n" for n in range(30_000))).encode())
    with pytest.raises(DataError, match=f"cut.csv.{suffix} is damaged"):
        load(write(data[:-200], f"cut.csv.{suffix}"))


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le"])
def test_another_encoding_must_be_given(load, write, encoding):
    path = write(CLEAN.encode(encoding))
    with pytest.raises(DataError, match="a.csv is not UTF-8.*--encoding"):
        load(path)
    assert rows_of(load(path, encoding=encoding)) == ROWS


def test_a_wrong_byte_late_in_a_file_is_found(load, write):
    with pytest.raises(DataError, match="a.csv is not UTF-8"):
        load(write((HEADER + SECOND * 30_000 + FIRST).encode("latin-1")))
    with pytest.raises(ArgumentError, match="is no encoding"):
        load(write(CLEAN), encoding="klingon")


def test_aligned_columns_may_hold_spaces_and_gaps(load, write):
    text = (
        "name   ra          dec        mag\nNGC 1  12 30 00.0  +12 22 30\nM 31   00 42 00.0  -00 30 00  3.4\n"
    )
    assert rows_of(load(write(text, "a.txt"))) == {
        "name": ["NGC 1", "M 31"],
        "ra": [187.5, 10.5],
        "dec": [12.375, -0.5],
        "mag": [None, 3.4],
    }


def test_a_row_of_units_gives_the_columns_their_units(load, write):
    result = load(write("ra\tdec\tmag\nrad\trad\t[mag]\n---\t---\t---\n1\t0\t5\n", "a.tsv"))
    assert (result["ra"], result.meaning("mag")) == ([pytest.approx(57.29577951308232)], {"unit": "mag"})


def test_a_row_may_begin_with_the_mark_of_a_comment(load, write):
    assert load(write("name,ra,dec\n#1,1,2\n#2,3,4\nx,5,6\n"))["name"] == ["#1", "#2", "x"]


@pytest.mark.parametrize("cell", ['5" wide', '"Big" Dipper', r'"a \"b\" c"'])
def test_a_field_that_is_not_properly_quoted_stays_as_written(load, column, cell):
    assert load(column(cell, '"y"', cell))["x"] == [cell, "y", cell]


@pytest.mark.parametrize("cells", [['"x', "y"], ['"x', "y", '"z', "w"]])
def test_stray_quotes_never_join_rows(load, column, cells):
    with pytest.raises(DataError, match="a.csv, a quote is opened and never closed"):
        load(column(*cells))


@pytest.mark.parametrize("line", ["7,1.5", "7,1.5,2.5,a,b"])
def test_a_line_with_other_fields_is_reported_by_its_row(load, write, line):
    path = write(HEADER + SECOND * 25_000 + line + "\n" + SECOND * 100)
    with pytest.raises(DataError, match=f"row 25,001 of .*a.csv.*{line}.*--bad-rows skip"):
        load(path, chunk_bytes=1 << 18)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (FIRST + SECOND, "no row of column names.*--names"),
        ("ra,dec,x,x\n1,2,3,4\n", "two columns named 'x'"),
        ("# only a remark\n", "no rows and no header"),
    ],
)
def test_a_file_without_a_usable_header_is_refused(load, write, text, cause):
    with pytest.raises(DataError, match=cause):
        load(write(text))


def test_a_cut_inside_a_quoted_field_invents_no_rows(load, write):
    like_rows = "\n" + "9,1,2,fake\n" * 9000  # longer than a cut looks ahead
    path = write(HEADER + SECOND * 100 + f'2,1,2,"{like_rows}"\n' + SECOND * 100)
    result = load(path, chunk_bytes=1 << 15)
    assert result["name"] == ["b"] * 100 + [like_rows] + ["b"] * 100
    assert result.readings > len(result.plan.splits) == 1


def test_a_large_file_is_cut_for_all_workers(load, write):
    path = write(HEADER + "".join(f'{n},1.5,2.5,"a, ""{n}"""\n' for n in range(60_000)))
    result = load(path, workers=2)
    assert result.readings == len(result.plan.splits) == 2
    assert result["name"] == [f'a, "{n}"' for n in range(60_000)]


@given(
    st.lists(
        st.lists(st.sampled_from(['"', ",", "\n", "\r\n", "a", " ", "1,2,x", "é", "#"])).map("".join),
        min_size=1,
    ),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(1 << 10, 1 << 13),
)
def test_any_text_survives_wherever_the_file_is_cut(load, tmp_path_factory, texts, quoting, chunk_bytes):
    texts = ["plain"] * 20 + (texts * 80)[:80]
    path = tmp_path_factory.mktemp("quoted") / "a.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [("ra", "dec", "text"), *((n + 0.5, 2.5, text) for n, text in enumerate(texts))]
        csv.writer(file, quoting=quoting).writerows(rows)
    result = load(path, chunk_bytes=chunk_bytes)
    assert result["text"] == [text or None for text in texts]
    assert result["ra"] == [n + 0.5 for n in range(len(texts))]


@pytest.mark.parametrize("longest", [10, 2_200_000])
def test_megabytes_of_rows_with_quoted_line_ends_and_bad_lines(load, write, longest):
    names = [f'"{n},"' + "\r\n" * 30 for n in range(45_000)]
    names[20_000] = "x\n" * (longest // 2)
    lines = ['{},10.5,2.5,"{}"\r\n'.format(n, name.replace('"', '""')) for n, name in enumerate(names)]
    bad = [30, 15_000, 44_000]
    for n in bad:
        lines[n] = f"{n},10.5\r\n"
    loaded = load(write(HEADER + "".join(lines)), bad_rows="skip")
    assert loaded["name"] == [name for n, name in enumerate(names) if n not in bad]
    assert loaded.rejected["row"].to_pylist() == [n + 1 for n in bad]
