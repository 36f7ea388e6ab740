"""Input past a limit is refused, and input of any shape is read in bounded pieces."""

import gzip
import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from astropy.table import Table

from hats_core.errors import DataError
from hats_core.storage import Location
from hats_import.readers import InputSpec, SplitReading, limits, plan_inputs

CAPPED = """
import json, resource, sys
from hats_core.errors import DataError
from hats_core.storage import Location
from hats_import.readers import InputSpec, SplitReading, plan_inputs

resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
results = {}
for path in map(Location.of, sys.argv[1:]):
    try:
        plan = plan_inputs(InputSpec(paths=(path,)), chunk_bytes=1 << 24, workers=1)
        results[path.name] = f"{sum(len(p.rows) for split in plan.splits for p in SplitReading(split))} rows"
    except DataError as error:
        results[path.name] = str(error)
peak = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([results, peak >> 10]))
"""
ROWS = b"n,ra,dec\n" + b"0,1,2\n" * 30
ECSV = (
    "# %ECSV 1.0\n# ---\n{}# datatype:\n# - {{name: ra, datatype: float64}}\n"
    "# - {{name: dec, {}}}\nra dec\n1 2\n"
)
VOTABLE = (
    '<VOTABLE><RESOURCE><TABLE nrows="{}"><FIELD name="ra" datatype="double"/><FIELD name="dec" '
    'datatype="double"/><FIELD name="v" datatype="double" arraysize="{}"/>'
    "<DATA>{}</DATA></TABLE></RESOURCE></VOTABLE>"
)
BINARY = f'<BINARY><STREAM encoding="base64">{"A" * 32}</STREAM></BINARY>'


def endless(start, piece):
    """A gzip file that holds 4 GiB."""
    return gzip.compress(start) + gzip.compress(piece * ((1 << 22) // len(piece))) * 1024


@pytest.mark.skipif(sys.platform != "linux", reason="reads its peak memory from /proc")
def test_absurd_input_is_dealt_with_under_a_cap_on_memory_and_time(write, tmp_path):
    Table({"ra": [1.0], "dec": [1.0]}).write(tmp_path / "sound.fits")
    sound = (tmp_path / "sound.fits").read_bytes()

    def claiming(key):
        start = sound.index(key) + 10
        return sound[:start] + b"%20d" % 10**18 + sound[start + 20 :]

    aliases = "# a0: &a0 [x]\n" + "".join(f"# a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
    cases = {
        "row.csv.gz": (endless(ROWS, b"2"), "row 31 of"),
        "first.csv.gz": (endless(b"", b"a"), "longer than the limit of 32 MiB"),
        "quote.csv.gz": (endless(ROWS + b'"', b"a" * 999 + b"\n"), "longer than the limit of 32 MiB"),
        "comments.csv.gz": (endless(b"", b"#\n"), "header over the limit"),
        "columns.csv": ("ra,dec" + ",a" * 2_000_000 + "\n1,2\n", "more columns than the limit of 10,000"),
        "digits.csv": ("ra,dec,x\n1,2," + "1" * 200_000 + "x\n", "1 rows"),
        "dashes.csv": ("ra,dec\n" + "-" * 200_000 + "x\n1,2\n", "do not match the columns"),
        "name.csv": ("ra,dec," + "ra " * 100_000 + "\n1,2,3\n", "1 rows"),
        "aliases.ecsv": (ECSV.format(aliases, "datatype: float64, description: *a12"), "1 rows"),
        "shape.ecsv": (
            ECSV.format("", "datatype: string, subtype: 'float64[2000000000]'"),
            "limit is 32 MiB",
        ),
        "rows.fits": (claiming(b"NAXIS2"), "promises 1,000,000,000,000,000,000 rows"),
        "rows.fits.gz": (gzip.compress(claiming(b"NAXIS2")), "ends before its last row"),
        "width.fits.gz": (gzip.compress(claiming(b"NAXIS1")), "limit is 32 MiB"),
        "header.fits.gz": (endless(sound[:80], b" "), "header over the limit"),
        "cell.vot": (VOTABLE.format(1, "999999x999999", "<TABLEDATA/>"), "limit is 32 MiB"),
        "binary.vot": (VOTABLE.format(1, 10**6, BINARY), "limit is 256 KiB"),
        "count.vot": (VOTABLE.format(2 * 10**9, 1, BINARY), "promises 2,000,000,000 rows where 1 were read"),
        "whole.vot.gz": (endless(VOTABLE.format(1, 1, BINARY).encode()[:-60], b"A"), "limit of 1,024 MiB"),
        "deep.vot": ("<VOTABLE>" + "<RESOURCE>" * 100_000, "nested over 100 deep"),
    }
    paths = [write(contents, name) for name, (contents, _) in cases.items()]
    output = subprocess.run([sys.executable, "-c", CAPPED, *paths], stdout=subprocess.PIPE, check=True).stdout
    results, peak_mib = json.loads(output)
    assert {name: said for name, said in results.items() if cases[name][1] not in said} == {}
    assert len(results) == len(cases) and peak_mib < 600


def test_nesting_is_taken_up_to_its_limit(load, parquet):
    value = 1
    for _ in range(limits.NESTING):
        value = [value]
    assert load(parquet({"x": [value]}))["x"] == [value]
    with pytest.raises(DataError, match="'x' .* nested deeper than the limit of 16"):
        load(parquet({"x": [[value]]}))


def test_the_limit_on_columns_is_on_all_files_together(plan, parquet, monkeypatch):
    monkeypatch.setattr(limits, "COLUMNS", 4)
    paths = parquet({"a": [1], "b": [1]}), parquet({"c": [1]}, "b.parquet")
    assert len(plan(paths[0]).schema) == 5
    with pytest.raises(DataError, match="input as a whole has more columns than the limit of 4"):
        plan(*paths)


def test_a_row_of_text_may_be_longer_than_a_block(load, column):
    cells = ["a"] * 30 + ["b" * (5 << 20), "c"]
    assert load(column(*cells), chunk_bytes=1 << 20)["x"] == cells


def light_curves():
    lists = pa.ListArray.from_arrays(np.arange(201, dtype="i4") * 5000, np.arange(1e6))
    return {"lc": pa.StructArray.from_arrays([lists, lists], ["t", "mag"])}


SHAPES = {
    "one row group": lambda: {"x": np.arange(500_000.0)},
    "500 columns": lambda: {f"c{n}": np.arange(4000.0) for n in range(500)},
    "long nested rows": light_curves,
    "long repeated text": lambda: {"x": pa.array(["a", "m" * 10_000, "z"]).take(np.arange(5000) % 3)},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_parquet_of_any_shape_is_decoded_a_piece_at_a_time(parquet, shape):
    columns, chunk_bytes = SHAPES[shape](), 1 << 20
    spec = InputSpec(paths=(Location.of(parquet(columns)),))
    (split,) = plan_inputs(spec, chunk_bytes=chunk_bytes, workers=1).splits
    sizes = [(len(piece.rows), piece.rows.get_total_buffer_size()) for piece in SplitReading(split)]
    assert sum(rows for rows, _ in sizes) == len(pa.table(columns))
    assert max(nbytes for _, nbytes in sizes) < 2 * chunk_bytes


def test_a_stream_that_cannot_be_cut_is_read_a_piece_at_a_time(load, write):
    result = load(write(gzip.compress(ROWS + b"0,1,2\n" * 200_000), "a.csv.gz"), chunk_bytes=1 << 19)
    assert len(result.plan.splits) == 1 and len(result.table) == 200_030
    assert max(piece.rows.nbytes for piece in result.pieces) < 1.5 * (1 << 19)
