"""Record a release: python tests/released/record.py COMMIT

Runs the code of that commit, and writes to ``tests/released/COMMIT`` its public names (``surface.json``),
some small catalogs (``catalogs``) and the rows that they were made from (``rows``). The tests beside this
script hold every such folder. Once committed, a folder is never changed.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

HERE = Path(__file__).resolve().parent


def make_stars(first_id, count):
    """Stars in a field of 2 degrees, around the point where four base pixels meet."""
    rng = np.random.default_rng(first_id)
    ids = np.arange(first_id, first_id + count)
    schema = pa.schema(
        [
            ("id", pa.int64()),
            ("ra", pa.float64()),
            ("dec", pa.float64()),
            pa.field("mag", pa.float32(), metadata={"unit": "mag", "description": "Mean magnitude"}),
            ("name", pa.string()),
        ]
    )
    mag = pa.array(rng.uniform(10, 20, count).astype("float32"), mask=ids % 11 == 0)
    positions = [rng.uniform(44, 46, count), rng.uniform(-1, 1, count)]
    return pa.table([ids, *positions, mag, [f"star {number}" for number in ids]], schema=schema)


def add_light_curves(stars):
    lengths = stars["id"].to_numpy() % 4
    curves = [{"mjd": [60_000.5 + day for day in range(n)], "band": list("gri"[:n])} for n in lengths]
    kind = pa.struct([("mjd", pa.list_(pa.float64())), ("band", pa.list_(pa.string()))])
    return stars.append_column("lc", pa.array(curves, kind))


def write_catalogs():
    """Write ``rows`` and ``catalogs`` in the working folder. Paths are relative, so that none is stored."""
    import hats_core
    from hats_import import AppendArguments, CollectionArguments, ImportArguments, pipeline

    stars, night = make_stars(0, 200), make_stars(200, 60)
    bright = stars.filter(pc.field("mag") < 17)
    rows = {"bare": stars, "collection": stars, "nested": add_light_curves(stars), "queried": bright}
    Path("rows").mkdir()
    for name, table in {**rows, "appended": pa.concat_tables([stars, night])}.items():
        pq.write_table(table, f"rows/{name}.parquet", compression="zstd")
    pq.write_table(night, "night.parquet")

    def output(name):
        return {"output_path": "catalogs", "output_artifact_name": name, "progress_bar": False}

    def source(name):
        return {"input_file_list": [f"rows/{name}.parquet"], "pixel_threshold": 80}

    for name in ("bare", "nested"):
        pipeline(ImportArguments(**source(name), **output(name)))
    for name in ("collection", "appended"):
        collection = CollectionArguments(**output(name)).catalog(**source("collection"))
        pipeline(collection.add_margin(margin_threshold=600, is_default=True).add_index(indexing_column="id"))
    pipeline(AppendArguments("catalogs/appended", input_file_list=["night.parquet"], progress_bar=False))
    hats_core.open_catalog("catalogs/collection").query("mag < 17").write_catalog("catalogs/queried")


def write_surface():
    import surface

    described = {"names": surface.describe_names(), "commands": surface.describe_commands()}
    Path("surface.json").write_text(json.dumps(described, indent=1) + "\n")


def record_release(commit):
    with tempfile.TemporaryDirectory() as code, tempfile.TemporaryDirectory() as output:
        archive = subprocess.run(
            ["git", "archive", commit], cwd=HERE.parents[1], capture_output=True, check=True
        )
        subprocess.run(["tar", "-x", "-C", code], input=archive.stdout, check=True)
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join([code, str(HERE)])}
        script = "import record; record.write_catalogs(); record.write_surface()"
        subprocess.run([sys.executable, "-B", "-c", script], cwd=output, env=environment, check=True)
        for file in Path(output).rglob("*"):
            if file.is_file() and output.encode() in file.read_bytes():
                sys.exit(f"{file.relative_to(output)} holds a path of this machine.")
        shutil.copytree(output, HERE / commit, ignore=shutil.ignore_patterns("night.parquet"))


if __name__ == "__main__":
    record_release(sys.argv[1])
