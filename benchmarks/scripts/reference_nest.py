"""Nest detections as the reference must: two imports, a margin, a join and a write."""

import json
import sys
from pathlib import Path

import lsdb
from dask.distributed import Client

from hats_import import CollectionArguments, ImportArguments, pipeline_with_client

if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    output = Path(job["output"])
    place = {"output_path": output, "progress_bar": False}
    objects = ImportArguments(
        **place,
        output_artifact_name="objects",
        input_path=job["objects"],
        file_reader="parquet",
        pixel_threshold=job["threshold"],
    )
    detections = CollectionArguments(**place, output_artifact_name="detections")
    detections.catalog(input_path=job["detections"], file_reader="parquet")
    detections.add_margin(margin_threshold=5, is_default=True)
    with Client(n_workers=job["workers"], threads_per_worker=1, dashboard_address=None) as client:
        for arguments in (objects, detections):
            pipeline_with_client(arguments, client)
        left, right = (lsdb.open_catalog(output / name) for name in ("objects", "detections"))
        nested = left.join_nested(right, left_on="id", right_on="object_id", nested_column_name="lc")
        nested.write_catalog(output / "nested")
