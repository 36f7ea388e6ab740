"""A module path that scripts for hats-import use."""

from hats_import.pipeline import pipeline_with_client as run

__all__ = ["run"]
