"""Lazy queries: open a catalog, cut it down, match it, and compute or write the result."""

from hats_core.query.api.association import to_association
from hats_core.query.api.display import show_versions
from hats_core.query.api.frame_match import crossmatch
from hats_core.query.api.in_memory import from_astropy, from_dataframe
from hats_core.query.api.index_search import IndexSearch
from hats_core.query.api.opening import open_catalog
from hats_core.query.api.searches import (
    AbstractSearch,
    BoxSearch,
    ConeSearch,
    MOCSearch,
    OrderSearch,
    PixelSearch,
    PolygonSearch,
)
from hats_core.query.catalog import Catalog
from hats_core.query.join.algorithms import AbstractCrossmatchAlgorithm, CrossmatchArgs, KdTreeCrossmatch

#: The name under which LSDB opens margins, maps and associations.
read_hats = open_catalog
#: LSDB's class of margins, which are plain catalogs here.
MarginCatalog = Catalog

__all__ = [
    "AbstractCrossmatchAlgorithm",
    "AbstractSearch",
    "BoxSearch",
    "Catalog",
    "ConeSearch",
    "CrossmatchArgs",
    "IndexSearch",
    "KdTreeCrossmatch",
    "MOCSearch",
    "MarginCatalog",
    "OrderSearch",
    "PixelSearch",
    "PolygonSearch",
    "crossmatch",
    "from_astropy",
    "from_dataframe",
    "open_catalog",
    "read_hats",
    "show_versions",
    "to_association",
]
