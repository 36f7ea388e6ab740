"""Import with hats-import, on one Dask worker a core. It runs in the reference's environment."""

import json
import sys
from pathlib import Path

from dask.distributed import Client

from hats_import import CollectionArguments, ImportArguments, pipeline_with_client
from hats_import.catalog.file_readers import CsvReader

if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    output = Path(job["output"])
    place = {"output_path": output.parent, "output_artifact_name": output.name, "progress_bar": False}
    files = sorted(Path(job["inputs"]).iterdir())
    rows = {"input_file_list": files, "file_reader": job["reader"], "pixel_threshold": job["threshold"]}
    if job["at_level_1"]:
        place["write_table_kwargs"] = {"compression": "zstd", "compression_level": 1}
    if job["reader"] == "csv.gz":
        rows["file_reader"] = CsvReader(compression="gzip")
    if job["collection"]:
        arguments = CollectionArguments(**place).catalog(**rows)
        arguments.add_margin(margin_threshold=5, is_default=True).add_index(indexing_column="id")
    else:
        arguments = ImportArguments(**place, **rows)
    with Client(n_workers=job["workers"], threads_per_worker=1, dashboard_address=None) as client:
        pipeline_with_client(arguments, client)
