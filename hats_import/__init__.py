"""Build HATS catalogs, margins and indexes, in process or on Ray."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from hats_core import __version__

if TYPE_CHECKING:
    from hats_core.write.job import BuildResult
    from hats_import.arguments.catalog import AssociationArguments, ImportArguments
    from hats_import.arguments.changes import (
        AddColumnsArguments,
        AppendArguments,
        CompactArguments,
        DeleteArguments,
    )
    from hats_import.arguments.collection import CollectionArguments
    from hats_import.arguments.members import (
        ConversionArguments,
        ExtensionArguments,
        IndexArguments,
        MarginCacheArguments,
    )
    from hats_import.arguments.runtime import RuntimeArguments
    from hats_import.arguments.verification import VerificationArguments
    from hats_import.pipeline import pipeline, pipeline_with_client

__all__ = [
    "AddColumnsArguments",
    "AppendArguments",
    "AssociationArguments",
    "BuildResult",
    "CollectionArguments",
    "CompactArguments",
    "ConversionArguments",
    "DeleteArguments",
    "ExtensionArguments",
    "ImportArguments",
    "IndexArguments",
    "MarginCacheArguments",
    "RuntimeArguments",
    "VerificationArguments",
    "__version__",
    "pipeline",
    "pipeline_with_client",
]

_HOMES = {
    **dict.fromkeys(["AssociationArguments", "ImportArguments"], "arguments.catalog"),
    **dict.fromkeys(
        ["AddColumnsArguments", "AppendArguments", "CompactArguments", "DeleteArguments"], "arguments.changes"
    ),
    **dict.fromkeys(
        ["ConversionArguments", "ExtensionArguments", "IndexArguments", "MarginCacheArguments"],
        "arguments.members",
    ),
    **dict.fromkeys(["pipeline", "pipeline_with_client", "BuildResult"], "pipeline"),
    "CollectionArguments": "arguments.collection",
    "RuntimeArguments": "arguments.runtime",
    "VerificationArguments": "arguments.verification",
}


class _Package(ModuleType):
    """Loads each name on first use, so that `hats --help` imports next to nothing."""

    def __getattr__(self, name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the module `pipeline` would bind it here, over the function that scripts expect.
        if name != "pipeline" or not isinstance(value, ModuleType):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return __all__


sys.modules[__name__].__class__ = _Package
