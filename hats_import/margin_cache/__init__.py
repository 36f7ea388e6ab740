"""A module path that scripts for hats-import use."""

from hats_import.margin_cache.margin_cache import generate_margin_cache
from hats_import.margin_cache.margin_cache_arguments import MarginCacheArguments

__all__ = ["MarginCacheArguments", "generate_margin_cache"]
