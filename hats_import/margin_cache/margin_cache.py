"""A module path that scripts for hats-import use."""

from hats_import.pipeline import pipeline_with_client as generate_margin_cache

__all__ = ["generate_margin_cache"]
