"""Read, write and query HATS sky catalogs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hats_core._version import __version__
from hats_core.errors import (
    AccessError,
    ArgumentError,
    BusyError,
    CatalogError,
    CatalogExistsError,
    ColumnError,
    DataError,
    HatsError,
    HatsWarning,
    LimitError,
    NotFoundError,
    StorageError,
    VersionError,
)

if TYPE_CHECKING:
    from hats_core.format.properties import Properties
    from hats_core.query import (
        BoxSearch,
        Catalog,
        ConeSearch,
        MOCSearch,
        OrderSearch,
        PixelSearch,
        PolygonSearch,
        from_astropy,
        from_dataframe,
        open_catalog,
        read_hats,
        to_association,
    )
    from hats_core.sky.pixels import Pixel
    from hats_core.upkeep import Copied, Pruned, Version, copy_catalog, history, prune, rollback, set_metadata
    from hats_core.verification import verify

__all__ = [
    "AccessError",
    "ArgumentError",
    "BoxSearch",
    "BusyError",
    "Catalog",
    "CatalogError",
    "CatalogExistsError",
    "ColumnError",
    "ConeSearch",
    "Copied",
    "DataError",
    "HatsError",
    "HatsWarning",
    "LimitError",
    "MOCSearch",
    "NotFoundError",
    "OrderSearch",
    "Pixel",
    "PixelSearch",
    "PolygonSearch",
    "Properties",
    "Pruned",
    "StorageError",
    "Version",
    "VersionError",
    "__version__",
    "copy_catalog",
    "from_astropy",
    "from_dataframe",
    "history",
    "open_catalog",
    "prune",
    "read_hats",
    "rollback",
    "set_metadata",
    "to_association",
    "verify",
]

# Loaded on first use, so that `hats --help` and a Ray worker import no more than they need.
_HOMES = {
    "BoxSearch": "query",
    "Catalog": "query",
    "ConeSearch": "query",
    "MOCSearch": "query",
    "OrderSearch": "query",
    "Pixel": "sky.pixels",
    "PixelSearch": "query",
    "PolygonSearch": "query",
    "Properties": "format.properties",
    "from_astropy": "query",
    "from_dataframe": "query",
    "open_catalog": "query",
    "read_hats": "query",
    "to_association": "query",
    "verify": "verification",
    **dict.fromkeys(["Pruned", "Version", "history", "prune", "rollback"], "upkeep"),
    **dict.fromkeys(["Copied", "copy_catalog", "set_metadata"], "upkeep"),
}
_PUBLIC_MODULES = ("execution", "plot")


def __getattr__(name: str) -> Any:
    if name in _PUBLIC_MODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
