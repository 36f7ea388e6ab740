"""Lazy queries: open a catalog, cut it down, match it, and compute or write the result."""

from hats_core.query.api.association import to_association
from hats_core.query.api.in_memory import from_astropy, from_dataframe
from hats_core.query.api.opening import open_catalog
from hats_core.query.api.searches import (
    BoxSearch,
    ConeSearch,
    MOCSearch,
    OrderSearch,
    PixelSearch,
    PolygonSearch,
)
from hats_core.query.catalog import Catalog

#: The name under which LSDB opens margins, maps and associations.
read_hats = open_catalog

__all__ = [
    "BoxSearch",
    "Catalog",
    "ConeSearch",
    "MOCSearch",
    "OrderSearch",
    "PixelSearch",
    "PolygonSearch",
    "from_astropy",
    "from_dataframe",
    "open_catalog",
    "read_hats",
    "to_association",
]
