"""Reading by page index gives the rows that Arrow gives, whatever the types and the writer's settings."""

import datetime
import decimal
import subprocess
import sys

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from hats_core.errors import CatalogError
from hats_core.parquet.pages import PagedSource, narrow_rows
from hats_core.parquet.writer import CONTENT_KEY, PAGE_ROWS, write_parquet
from hats_core.storage import Location

ROWS = 1500


def of_many_types():
    rng = np.random.default_rng(0)
    numbers, lengths = np.sort(rng.integers(-1000, 1000, ROWS)), rng.integers(0, 9, ROWS)

    def gaps():
        return (rng.random(ROWS) < 0.1) | (np.arange(ROWS) // 300 == 2)

    def lists(values):
        return pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)).astype("i4"), values)

    total = int(lengths.sum())
    fields = {"t": pa.array(rng.random(total)), "band": pa.array(rng.choice(list("gri"), total))}
    fields["flux"] = pa.array(rng.random(total).astype("f4"), mask=rng.random(total) < 0.1)
    flat = {
        "int8": pa.array(numbers // 10, pa.int8(), mask=gaps()),
        "uint32": pa.array((numbers + 1000) * 2**21, pa.uint32()),
        "uint64": pa.array((numbers + 1000).astype("u8") << np.uint64(53), mask=gaps()),
        "float": pa.array(np.where(rng.random(ROWS) < 0.1, np.nan, numbers / 7).astype("f4"), mask=gaps()),
        "bool": pa.array(numbers > 0, mask=gaps()),
        "text": pa.array([f"é{number + 1000:04}" for number in numbers], pa.large_string(), mask=gaps()),
        "category": pa.array(rng.choice(["star", "qso"], ROWS)).dictionary_encode(),
        "seconds": pa.array(numbers, pa.timestamp("s", "UTC")),
        "date": pa.array([datetime.date(1970, 1, 1) + datetime.timedelta(int(n)) for n in numbers]),
        "decimal": pa.array([decimal.Decimal(int(n)) / 100 for n in numbers], pa.decimal128(12, 2)),
    }
    nested = {
        "lc": pa.StructArray.from_arrays(
            list(map(lists, fields.values())), list(fields), mask=pa.array(gaps())
        ),
        "visits": lists(pa.StructArray.from_arrays(list(fields.values()), list(fields))),
        "spectrum": pa.FixedSizeListArray.from_arrays(pa.array(rng.random(3 * ROWS)), 3),
        "map": pa.MapArray.from_arrays(lists(fields["t"]).offsets, fields["band"], fields["t"]),
    }
    return pa.table(flat | nested), list(flat)


TABLE, FLAT = of_many_types()
SMALL = {"row_group_size": 600, "write_batch_size": 16, "write_page_index": True, "write_page_checksum": True}
WRITERS = {
    "by rows": lambda path: pq.write_table(TABLE, path, max_rows_per_page=50, **SMALL),
    "by bytes": lambda path: pq.write_table(TABLE, path, data_page_size=300, use_dictionary=False, **SMALL),
    "old pages": lambda path: pq.write_table(
        TABLE, path, data_page_size=200, dictionary_pagesize_limit=400, data_page_version="1.0", **SMALL
    ),
    "no statistics": lambda path: pq.write_table(
        TABLE, path, data_page_size=300, write_statistics=False, **SMALL
    ),
    "no index": lambda path: pq.write_table(TABLE, path, row_group_size=600, data_page_size=300),
    "polars": lambda path: pl.from_arrow(TABLE.drop_columns("map")).write_parquet(
        path, row_group_size=600, data_page_size=300
    ),
}


@pytest.fixture(scope="module", params=WRITERS)
def file(request, tmp_path_factory):
    WRITERS[request.param](path := tmp_path_factory.mktemp("pages") / "leaf.parquet")
    return path


def test_any_rows_of_any_columns_are_those_that_arrow_reads(file):
    rng, whole = np.random.default_rng(1), pq.ParquetFile(file)
    with PagedSource(Location.of(file)) as source:
        for trial in range(10):
            names = [name for name in whole.schema_arrow.names if trial < 4 or rng.random() < 0.4]
            names = [*(set(names) - {"lc"}), "lc.t", "lc.flux"] if trial % 2 else names
            kept = np.repeat(rng.random(ROWS // 5) < rng.choice([0.003, 0.02, 0.9]), 5)
            found = source.read_rows(names, narrow_rows(np.array([[0, ROWS]]), kept))
            expected = whole.read(names).filter(kept)
            found = found.select(expected.column_names)
            found.validate(full=True)
            assert found.schema == expected.schema
            assert repr(found.to_pylist()) == repr(expected.to_pylist())  # as text, so that NaN equals NaN


def test_statistics_bound_their_values(file):
    whole = pq.read_table(file)
    with PagedSource(Location.of(file)) as source:
        for name in FLAT:
            for paged in (None, list(source.groups)):
                rows, known = source.block_statistics(name, paged)
                assert rows[0, 0] == 0 and rows[-1, 1] == ROWS
                blocks = zip(rows, known.least, known.greatest, known.nulls, strict=True)
                for (start, end), least, greatest, nulls in blocks:
                    values = whole[name][start:end].cast(source.value_type(name))
                    assert nulls in (-1, values.null_count)
                    found = pc.min_max(values.cast(least.type))
                    if least.is_valid and found["min"].is_valid:
                        assert (
                            least.as_py() <= found["min"].as_py() <= found["max"].as_py() <= greatest.as_py()
                        )


def test_every_flat_type_has_bounds_and_few_rows_take_few_bytes(tmp_path):
    WRITERS["by rows"](file := tmp_path / "leaf.parquet")
    with PagedSource(Location.of(file)) as source:
        for name in [*FLAT, "lc.t"]:
            rows, known = source.page_statistics(name, [0])
            assert len(rows) == 12 and not known.least.null_count, name
        few, every = (source.stored_bytes(["int8", "lc.band"], np.array([[0, n]])) for n in (3, ROWS))
        assert few < every / 10  # one page of 30, and the dictionaries


def test_what_we_write_has_small_pages_and_a_digest_of_them(tmp_path):
    values, digests = np.arange(3 * PAGE_ROWS, dtype=float), []
    for number, column in enumerate([values, values, values[[0, 2, 1, *range(3, len(values))]]]):
        table, file = pa.table({"x": column}), Location.of(tmp_path / f"{number}.parquet")
        write_parquet(file, table.schema, [table])
        with PagedSource(file) as source:
            assert len(source.page_statistics("x", [0])[0]) == 3
            digests.append(source.metadata.metadata[CONTENT_KEY.encode()])
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize("width", [4, 15, 16, 200])  # Thrift counts up to 14 in a list's first byte
def test_a_few_columns_of_a_wide_file_are_found_without_decoding_the_others(tmp_path, width):
    table = pa.table({f"c{n}": np.arange(ROWS) * 1000 + n for n in range(width)})
    pq.write_table(table, file := tmp_path / "leaf.parquet", max_rows_per_page=50, **SMALL)
    for numbers in [[0], [width - 1], [1, 2], sorted({0, 14 % width, 15 % width, width - 1})]:
        names = [f"c{n}" for n in numbers]
        with PagedSource(Location.of(file)) as source:
            assert source.read_rows(names, np.array([[755, 757]])) == table.select(names)[755:757]
        with PagedSource(Location.of(file)) as source:
            assert source.statistics(names[-1]).least.to_pylist() == table[names[-1]][::600].to_pylist()
    with PagedSource(Location.of(file)) as source:
        assert [source.statistics(name).least[1] for name in table.column_names] == [c[600] for c in table]


def test_an_index_that_puts_a_page_at_other_rows_is_noticed(tmp_path):
    file = tmp_path / "leaf.parquet"
    pq.write_table(pa.table({"x": np.arange(60)}), file, max_rows_per_page=20, **SMALL)
    data = file.read_bytes()
    assert data.count(b"\x16\x28\x00") == 1  # the second page's first row, 20
    file.write_bytes(data.replace(b"\x16\x28\x00", b"\x16\x2a\x00"))
    with (
        PagedSource(Location.of(file)) as source,
        pytest.raises(CatalogError, match="leaf.parquet is damaged"),
    ):
        source.read_rows(["x"], np.array([[25, 26]]))


DAMAGING = """
import sys, numpy as np
from hats_core.errors import HatsError
from hats_core.parquet.reader import read_footer
from hats_core.parquet.pages import PagedSource
from hats_core.storage import Location

def through_pages(file):
    with PagedSource(file) as source:
        for name in ("x", "text", "lc.t"):
            source.page_statistics(name, [g for g in source.groups if np.diff(source.group_rows[g])] or [0])
        source.read_rows(["x", "text", "lc"], np.array([[25, 26]]))
        source.read()

def through_arrow(file):
    footer = read_footer(file)
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            chunk.statistics and (chunk.statistics.min_raw, chunk.statistics.max_raw)

file, refused = Location.of(sys.argv[1]), 0
data, rng = file.read_bytes(), np.random.default_rng(0)
copies = [data[:n] + bytes([rng.choice([data[n] ^ 1 << rng.integers(8), rng.integers(256)])]) + data[n + 1 :]
          for n in range(0, len(data), int(sys.argv[2]))]
start, greatest = len(data) - 8 - int.from_bytes(data[-8:-4], "little"), (59).to_bytes(8, "little")
footer = data[start:-8].replace(b"\\x08" + greatest, b"\\x03" + greatest[:3])
assert len(footer) < len(data) - 8 - start
for copy in [*copies, data[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1"]:
    open(file.url, "wb").write(copy)
    last = 0
    for read in (through_pages, through_arrow):
        try:
            read(file)
        except HatsError as error:
            assert str(file) in str(error), error
            refused, last = refused + 1, last + 1
assert last == 2 and refused > len(copies) / 2
"""


def test_damage_anywhere_names_the_file_and_never_aborts(tmp_path):
    curves = [{"t": [1.0, n], "band": ["g", "r"]} for n in range(60)]
    table = pa.table({"x": np.arange(60), "text": list("abc") * 20, "lc": curves})
    pq.write_table(
        table, file := tmp_path / "leaf.parquet", max_rows_per_page=20, store_schema=False, **SMALL
    )
    done = subprocess.run([sys.executable, "-c", DAMAGING, file, "11"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
