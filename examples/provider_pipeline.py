"""Publish a survey as a collection with a margin and an index: provider_pipeline.py INPUT_DIR OUTPUT_DIR"""

import sys

import hats_core
from hats_import import CollectionArguments, pipeline

inputs, output = sys.argv[1:]
arguments = CollectionArguments(
    output_path=output,
    output_artifact_name="survey",
    create_summary_html=True,
    addl_hats_properties={"obs_title": "An example survey", "obs_regime": "Optical", "default_index": "id"},
)
arguments.catalog(input_path=inputs, pixel_threshold=500_000, sort_columns="id")
arguments.add_margin(margin_threshold=5, is_default=True)
arguments.add_index(indexing_column="id")

result = pipeline(arguments)
print(f"{result.rows:,} rows in {result.tiles} tiles at {result.path}")
if problems := hats_core.verify(result.path).problems:
    sys.exit(f"Do not publish it: {problems}")
