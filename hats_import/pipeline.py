"""Run the build that some arguments describe."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from hats_core.errors import ArgumentError
from hats_core.execution import Executor, open_executor
from hats_import.arguments.catalog import AppendArguments, ImportArguments
from hats_import.arguments.collection import CollectionArguments
from hats_import.arguments.members import (
    ConversionArguments,
    ExtensionArguments,
    IndexArguments,
    MarginCacheArguments,
)
from hats_import.arguments.verification import VerificationArguments
from hats_import.builds.append import append_root, build_append
from hats_import.builds.catalog import build_catalog
from hats_import.builds.collection import build_collection
from hats_import.builds.conversion import build_conversion
from hats_import.builds.derived import build_index, build_margin
from hats_import.builds.extension import build_extension
from hats_import.builds.job import Built, Job, run_job

__all__ = ["ImportArguments", "pipeline", "pipeline_with_client"]

_BUILDS: dict[type, Callable[[Job, Any], Built]] = {
    ImportArguments: build_catalog,
    AppendArguments: build_append,
    MarginCacheArguments: build_margin,
    IndexArguments: build_index,
    CollectionArguments: build_collection,
    ExtensionArguments: build_extension,
    ConversionArguments: build_conversion,
}


def pipeline(args: Any) -> Any:
    """Run a build: on Ray if it is initialised or named in the arguments, and otherwise on threads.

    Parameters
    ----------
    args
        Any of this package's argument objects.

    Returns
    -------
    BuildResult
        The path, rows, tiles, and seconds by stage. `VerificationArguments` give the checks' results instead.
    """
    return pipeline_with_client(args, None)


def pipeline_with_client(args: Any, client: Executor | None) -> Any:
    """As `pipeline`, on an executor of `hats_core.execution`, whose workers and memory then hold."""
    if client is not None and not isinstance(client, Executor):
        raise ArgumentError(
            f"A {type(client).__module__.partition('.')[0]} {type(client).__name__} cannot run this build. "
            "Call pipeline(args) instead, with workers=N for threads or ray_address= for a cluster."
        )
    if client and any(getattr(args, name, None) for name in ("workers", "memory_limit", "ray_address")):
        raise ArgumentError(
            "The executor decides workers, memory_limit and ray_address. Leave those out, or it."
        )
    if isinstance(args, VerificationArguments):
        from hats_import.builds.verification import run_verification

        with nullcontext(client) if client else open_executor(args.resources) as executor:
            return run_verification(args, executor)
    build = next((build for kind, build in _BUILDS.items() if isinstance(args, kind)), None)
    if build is None:
        raise ArgumentError(f"pipeline takes arguments such as ImportArguments, not a {type(args).__name__}.")
    arguments = copy.copy(args)
    arguments._check()
    output = append_root(arguments._output()) if build is build_append else arguments._output()
    return run_job(arguments, output, client, lambda job: build(job, arguments))
