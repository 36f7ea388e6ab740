"""Run the build that some arguments describe."""

from __future__ import annotations

import copy
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, overload

from hats_core.errors import ArgumentError
from hats_core.execution import Executor, open_executor
from hats_core.write.job import BuildResult, Job, Outcome, run_job
from hats_import import specs
from hats_import.arguments.catalog import ImportArguments
from hats_import.arguments.runtime import JobArguments
from hats_import.arguments.verification import VerificationArguments
from hats_import.builds.append import build_append
from hats_import.builds.catalog import build_catalog
from hats_import.builds.collection import build_collection
from hats_import.builds.conversion import build_conversion
from hats_import.builds.derived import build_derived
from hats_import.builds.edits import build_add_columns, build_compact, build_delete
from hats_import.builds.extension import build_extension
from hats_import.builds.identity import job_identity

if TYPE_CHECKING:
    from hats_import.builds.verification import Verification

__all__ = ["BuildResult", "ImportArguments", "pipeline", "pipeline_with_client"]


@overload
def pipeline(args: VerificationArguments) -> Verification: ...
@overload
def pipeline(args: JobArguments) -> BuildResult: ...
def pipeline(args: JobArguments | VerificationArguments) -> BuildResult | Verification:
    """Run a build: on Ray if it is initialised or named in the arguments, and otherwise on threads.

    Parameters
    ----------
    args
        Any of this package's argument objects.

    Returns
    -------
    BuildResult
        The path, rows, tiles, and seconds by stage. `VerificationArguments` give the checks' results instead.

    Examples
    --------
    >>> pipeline(ImportArguments("out", "survey", input_path="raw/")).rows
    100000
    """
    return pipeline_with_client(args, None)


@overload
def pipeline_with_client(args: VerificationArguments, client: Executor | None) -> Verification: ...
@overload
def pipeline_with_client(args: JobArguments, client: Executor | None) -> BuildResult: ...
def pipeline_with_client(
    args: JobArguments | VerificationArguments, client: Executor | None
) -> BuildResult | Verification:
    """Run a build on a given executor, whose workers and memory then hold.

    Parameters
    ----------
    args
        Any of this package's argument objects.
    client
        From `hats_core.execution.open_executor`, or None to do as `pipeline` does.

    Returns
    -------
    BuildResult
        As from `pipeline`.
    """
    if client is not None and not isinstance(client, Executor):
        raise ArgumentError(
            f"A {type(client).__module__.partition('.')[0]} {type(client).__name__} cannot run this build. "
            "Call pipeline(args) instead, with workers=N for threads or ray_address= for a cluster."
        )
    if not isinstance(args, JobArguments | VerificationArguments):
        raise ArgumentError(f"pipeline takes arguments such as ImportArguments, not a {type(args).__name__}.")
    if client and (args.workers or args.memory_limit or args.ray_address):
        raise ArgumentError(
            "The executor decides workers, memory_limit and ray_address. Leave those out, or it."
        )
    if isinstance(args, VerificationArguments):
        from hats_import.builds.verification import run_verification

        with nullcontext(client) if client else open_executor(args.resources) as executor:
            return run_verification(args, executor)
    arguments = copy.copy(args)
    arguments._check()
    job = arguments._job_spec()
    spec = arguments._spec(job)
    return run_job(job, job_identity(spec), partial(_build, spec), client)


def _build(spec: specs.BuildSpec, job: Job) -> Outcome:
    match spec:
        case specs.ImportSpec():
            return build_catalog(job, spec)
        case specs.CollectionSpec():
            return build_collection(job, spec)
        case specs.AppendSpec():
            return build_append(job, spec)
        case specs.DeleteSpec():
            return build_delete(job, spec)
        case specs.AddColumnsSpec():
            return build_add_columns(job, spec)
        case specs.CompactSpec():
            return build_compact(job, spec)
        case specs.DerivedSpec():
            return build_derived(job, spec)
        case specs.ExtensionSpec():
            return build_extension(job, spec)
        case specs.ConversionSpec():
            return build_conversion(job, spec)
