"""The reader classes with their arguments, called directly and in an import, and users' own."""

import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn, Table

from hats_core.errors import ArgumentError, ColumnError, DataError
from hats_import.catalog.file_readers import (
    AstropyEcsvReader,
    CsvPyarrowReader,
    CsvReader,
    FitsReader,
    IndexedCsvReader,
    IndexedParquetReader,
    InputReader,
    ParquetPandasReader,
    ParquetPyarrowReader,
    VOTableReader,
    get_file_reader,
)

LONG_ID = 2**62 + 1
ROWS = {"id": [LONG_ID, None, 3], "ra": [1.5, 2.5, 3.5], "dec": [4.5, 5.5, 6.5], "code": ["007", "8", "9"]}
BODY = f"{LONG_ID},1.5,4.5,007\n,2.5,5.5,8\n3,3.5,6.5,9\n"
TEXT = "id,ra,dec,code\n" + BODY
NAMES, PLACES = list(ROWS), ["ra", "dec"]


def imported(result):
    return result.table.drop_columns("_healpix_29").to_pydict()


def joined(chunks):
    tables = [c if isinstance(c, pa.Table) else pa.Table.from_pandas(c, preserve_index=False) for c in chunks]
    return pa.concat_tables(tables, promote_options="default").to_pydict()


def only(*names):
    return {name: ROWS[name] for name in names}


@pytest.fixture
def files(tmp_path, write):
    """The same rows in each format."""
    table = Table(ROWS | {"id": MaskedColumn([LONG_ID, 0, 3], mask=[False, True, False])})
    table.write(tmp_path / "a.fits"), table.write(tmp_path / "a.ecsv")
    table.write(tmp_path / "a.vot", format="votable")
    pq.write_table(pa.table(ROWS), tmp_path / "a.parquet", row_group_size=1)
    write(TEXT), write("a.csv\n", "csv.txt"), write(f"\n{tmp_path / 'a.parquet'}\n", "parquet.txt")
    return tmp_path


@pytest.mark.parametrize(
    ("kind", "format", "name", "yields"),
    [
        (CsvReader, "csv", "a.csv", pd.DataFrame),
        (IndexedCsvReader, "indexed_csv", "csv.txt", pd.DataFrame),
        (AstropyEcsvReader, "ecsv", "a.ecsv", pd.DataFrame),
        (FitsReader, "fits", "a.fits", pa.Table),
        (VOTableReader, "votable", "a.vot", pa.Table),
        (ParquetPyarrowReader, "parquet", "a.parquet", pa.Table),
        (ParquetPandasReader, None, "a.parquet", pd.DataFrame),
        (IndexedParquetReader, "indexed_parquet", "parquet.txt", pa.Table),
    ],
)
def test_each_reader_reads_in_chunks_and_imports(load, files, kind, format, name, yields):
    reader, path = kind(chunksize=2), files / name
    assert [(type(chunk), len(chunk)) for chunk in reader.read(path)] == [(yields, 2), (yields, 1)]
    assert joined(kind().read(path)) == ROWS
    assert joined(reader.read(path, read_columns=PLACES)) == only(*PLACES)
    result = load(path, reader=reader)
    assert imported(result) == ROWS and max(len(piece.rows) for piece in result.pieces) <= 2
    if format:
        assert type(get_file_reader(format)) is kind and imported(load(path, reader=format)) == ROWS
    with pytest.raises(FileNotFoundError):
        list(reader.read(files / "absent"))


@pytest.mark.parametrize(
    ("reader", "name"),
    [
        (CsvReader(usecols=PLACES), "a.csv"),
        (CsvPyarrowReader(column_names=PLACES), "a.csv"),
        (AstropyEcsvReader(include_names=PLACES), "a.ecsv"),
        (AstropyEcsvReader(exclude_names=["id", "code"]), "a.ecsv"),
        (FitsReader(column_names=PLACES), "a.fits"),
        (FitsReader(skip_column_names=["id", "code"]), "a.fits"),
        (FitsReader(column_names=PLACES, table_kwargs={"mask_invalid": False}), "a.fits"),
        (FitsReader(skip_column_names=["id", "code"], fits_kwargs={"ignore_missing_end": True}), "a.fits"),
        (VOTableReader(column_names=PLACES), "a.vot"),
        (get_file_reader("parquet", column_names=PLACES, buffer_size=4096), "a.parquet"),
        (ParquetPandasReader(column_names=PLACES), "a.parquet"),
        (IndexedParquetReader(batch_readahead=1, use_threads=False, column_names=PLACES), "parquet.txt"),
    ],
)
def test_readers_select_columns(load, files, reader, name):
    assert joined(reader.read(files / name)) == imported(load(files / name, reader=reader)) == only(*PLACES)


def test_a_reader_takes_only_its_own_files_from_a_folder(load, files):
    assert [file.location.name for file in load(files, reader="fits").plan.files] == ["a.fits"]
    with pytest.raises(ColumnError, match="'raa'.*Did you mean 'ra'"):
        load(files, reader=FitsReader(column_names=["raa"]))


@pytest.mark.parametrize(
    ("text", "reader"),
    [
        (BODY, CsvReader(header=None, column_names=NAMES)),
        (BODY, CsvReader(names=NAMES)),
        ("a,b,c,d\n" + BODY, CsvReader(header=0, column_names=NAMES)),
        ("a,b,c,d\n" + TEXT, CsvReader(header=1)),
        ("1,2,3,4\n5,6,7,8\n" + TEXT, CsvReader(skiprows=2)),
        (TEXT.replace(",", ":"), CsvReader(sep=":")),
        (TEXT.replace(",", "\t").replace(".", ","), CsvReader(delimiter="\t", decimal=",")),
        (TEXT.replace("\n,", "\n-99,").replace(",", "  "), CsvReader(sep=r"\s+", na_values=["-99"])),
        ("% note\n" + TEXT.replace("8\n", "8% note\n"), CsvReader(comment="%")),
        (TEXT.replace("007", "'007'"), CsvReader(quotechar="'")),
        (TEXT.encode("utf-16"), CsvReader(encoding="utf-16")),
        (gzip.compress(TEXT.encode()), CsvReader(compression="gzip")),
        (TEXT.replace(",", "::"), CsvReader(sep="::", engine="python")),
        (TEXT + "3 rows\n", CsvReader(skipfooter=1)),
        (TEXT + "4,5,6,7\n", CsvReader(nrows=3)),
        (TEXT.replace("007", "0\\07"), CsvReader(escapechar="\\")),
        (TEXT.replace("007", "x007"), CsvReader(converters={"code": lambda cell: cell.lstrip("x")})),
        (TEXT, CsvPyarrowReader()),
        (gzip.compress(TEXT.encode()), CsvPyarrowReader(compression="gzip")),
        (BODY, CsvPyarrowReader(read_options=arrow_csv.ReadOptions(column_names=NAMES))),
        (TEXT.replace(",", ":"), CsvPyarrowReader(parse_options=arrow_csv.ParseOptions(delimiter=":"))),
        (
            TEXT.replace("\n,", "\n?,"),
            CsvPyarrowReader(convert_options=arrow_csv.ConvertOptions(null_values=["?"])),
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_arguments_for_text_are_honoured_and_change_no_value(load, write, text, reader):
    path = write(text)
    assert joined(reader.read(path)) == imported(load(path, reader=reader)) == ROWS


def test_text_readers_take_types_and_names_from_arguments_and_schema_files(load, write, tmp_path):
    schema = tmp_path / "schema.parquet"
    kinds = ["uint64", "float32", "float32", "int16"]
    pq.write_table(pa.schema(zip(NAMES, kinds, strict=True)).empty_table(), schema)
    types = dict(zip(NAMES, ["UInt64", np.float32, "float32", "int16"], strict=True))
    for text, reader in [
        (BODY, CsvReader(header=None, schema_file=schema)),
        ("a,b,c,d\n" + BODY, CsvReader(header=0, schema_file=schema, parquet_kwargs={"columns": NAMES})),
        ("a,b,c,d\n" + BODY, CsvPyarrowReader(schema_file=schema)),
        (TEXT, get_file_reader("csv", type_map=types)),
        (TEXT, CsvReader(dtype=types)),
    ]:
        result = load(path := write(text), reader=reader)
        assert result.table.schema.types[1:] == list(map(pa.type_for_alias, kinds))
        assert joined(reader.read(path)) == imported(result) == ROWS | {"code": [7, 8, 9]}


def test_default_null_words_can_be_kept(load, column):
    assert load(column(1, "NA"), reader=CsvReader(keep_default_na=False))["x"] == ["1", "NA"]


def test_a_quoted_line_break_is_kept_wherever_arrow_s_blocks_end(tmp_path):
    notes = [f"{'x' * (number % 7)}\r\nmore" for number in range(200)]
    lines = ["ra,dec,note", *(f'1.5,2.5,"{note}"' for note in notes)]
    (path := tmp_path / "a.csv").write_bytes("\r\n".join(lines).encode())
    for size in range(64, 72):
        options = arrow_csv.ReadOptions(block_size=size), arrow_csv.ParseOptions(newlines_in_values=True)
        reader = CsvPyarrowReader(read_options=options[0], parse_options=options[1])
        assert joined(reader.read(path))["note"] == notes


def test_the_arrow_reader_s_chunks_are_in_bytes(column):
    sizes = [len(chunk) for chunk in CsvPyarrowReader(chunksize=2000).read(column(*range(1000)))]
    assert sum(sizes) == 1000 and 80 < max(sizes) < 130


def test_parquet_can_be_read_by_row_groups(files):
    assert [len(t) for t in ParquetPyarrowReader(iterate_by_row_groups=True).read(files / "a.parquet")] == [
        1
    ] * 3


@pytest.mark.parametrize("hdu", [2, "second", -1])
def test_fits_hdus_and_tensors(load, tmp_path, hdu):
    cells = np.arange(18).reshape(3, 2, 3)
    tables = (
        fits.BinTableHDU(Table({"x": [1]})),
        fits.BinTableHDU(Table(only(*PLACES) | {"t": cells}), name="SECOND"),
    )
    fits.HDUList([fits.PrimaryHDU(), *tables]).writeto(path := tmp_path / "a.fits")
    tensors = load(path, reader=FitsReader(hdu=hdu, flatten_tensors=False)).table["t"]
    assert (tensors.combine_chunks().to_numpy_ndarray() == cells).all()
    with pytest.raises(DataError, match="HDU 0 .* is absent or no table"):
        load(path, reader=FitsReader(hdu=0))
    assert "2 (SECOND) is read, and not 1" in load(path).warnings


def test_astropy_reads_its_other_text_formats(load, tmp_path):
    Table(only(*PLACES), units={"ra": "deg"}).write(path := tmp_path / "a.tbl", format="ipac")
    assert imported(load(path, reader=AstropyEcsvReader(format="ipac"))) == only(*PLACES)


def test_lists_must_name_files_that_exist_and_each_once(plan, files, write):
    with pytest.raises(DataError, match="a.csv is listed more than once"):
        plan(write("a.csv\n./a.csv\n", "twice.txt"), reader="indexed_csv")
    with pytest.raises(FileNotFoundError, match="absent.csv"):
        plan(write("a.csv\nabsent.csv\n", "gap.txt"), reader="indexed_csv")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: get_file_reader("orc"), "no reader 'orc'"),
        (lambda: get_file_reader("fits", type_map={}), "does not take type_map"),
        (lambda: CsvReader(seperator=";"), "no argument 'seperator'"),
        (lambda: CsvReader(chunksize=0), "chunksize is 0"),
        (lambda: CsvPyarrowReader(sep=";"), "no argument 'sep'"),
        (lambda: ParquetPyarrowReader(column_names="ra"), "Put it in a list"),
        (lambda: IndexedParquetReader(filter=None), "no argument 'filter'"),
    ],
)
def test_an_argument_that_cannot_be_honoured_is_refused(make, cause):
    with pytest.raises(ArgumentError, match=cause):
        make()


class Stars(InputReader):
    """Lines of `id ra dec`."""

    def __init__(self, convert):
        self.convert = convert

    def read(self, input_file, read_columns=None):
        for line in self.regular_file_exists(input_file).read_text().splitlines():
            number, ra, dec = line.split()
            yield self.convert(
                {"id": [float(number) if "." in number else int(number)], "ra": [ra], "dec": [dec]}
            )


@pytest.mark.parametrize(
    "convert",
    [pd.DataFrame, lambda columns: pd.DataFrame(columns).set_index("id"), pa.table, pa.record_batch, Table],
)
def test_a_user_s_reader_may_yield_any_table(load, write, tmp_path, convert):
    write("1 12:30:00 4.5\n2 2.5 95\n", "a.stars"), write("2.5 3.5 6.5\n", "b.stars"), write("x", "README.md")
    result = load(tmp_path, reader=Stars(convert), bad_rows="skip")
    assert imported(result) == {"id": [1, 2.5], "ra": [187.5, 3.5], "dec": [4.5, 6.5]}
    assert result.rejected["row"].to_pylist() == [2]


def test_a_user_s_reader_cannot_round_ids_or_fail_namelessly(load, plan, write):
    with pytest.raises(DataError, match="no type holds the values of both"):
        load(write(f"{LONG_ID} 1 2\n0.5 1 2\n", "a.stars"), reader=Stars(pa.table))
    with pytest.raises(DataError, match="failed on .*a.stars with ValueError"):
        load(write("1 1 2\nbroken\n", "a.stars"), reader=Stars(pa.table))
    with pytest.raises(DataError, match="gave a dict .* pandas frames or Arrow tables"):
        load(write("1 1 2\n", "a.stars"), reader=Stars(dict))
    with pytest.raises(ArgumentError, match=r"Pass an instance: Stars\(\)"):
        plan(write("1 1 2\n", "a.stars"), reader=Stars)


def test_a_subclass_of_a_built_in_reader_is_called(load, write):
    class Shifted(CsvReader):
        def read(self, input_file, read_columns=None):
            for frame in super().read(input_file, read_columns):
                yield frame.assign(ra=frame["ra"] + 1)

    assert imported(load(write(TEXT), reader=Shifted())) == ROWS | {"ra": [2.5, 3.5, 4.5]}


def test_a_split_s_key_follows_a_user_s_reader(plan, write):
    path = write("1 1 2\n", "a.stars")
    readers = [Stars(lambda c: pa.table(c)), Stars(lambda c: pa.table(c)), Stars(lambda c: pa.table(c)[:5])]
    first, same, other = (plan(path, reader=reader).splits[0].key for reader in readers)
    assert first == same != other
