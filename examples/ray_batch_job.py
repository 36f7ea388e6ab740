"""Import a survey on a Ray cluster, and verify it there.

    ray job submit --address http://HEAD:8265 --working-dir examples -- \
        python ray_batch_job.py s3://survey/raw s3://survey/hats/dr1

Every node needs hats-core installed, and must see both paths. If the job dies, submit it again: it resumes.
"""

import sys

import ray

import hats_core
from hats_import import CollectionArguments, pipeline

inputs, output = sys.argv[1:]
folder, _, name = output.rstrip("/").rpartition("/")

ray.init()  # joins the cluster that runs the job; all that follows uses this connection

arguments = (
    CollectionArguments(output_path=folder or ".", output_artifact_name=name)
    .catalog(input_path=inputs)
    .add_margin(is_default=True, margin_threshold=5)
    .add_index(indexing_column="id")
)
result = pipeline(arguments)
print(f"Wrote {result.rows:,} rows in {result.tiles:,} tiles to {result.path}")

problems = hats_core.verify(output).problems
sys.exit("\n".join(map(str, problems)) or None)
