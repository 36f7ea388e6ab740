"""The arguments that every build takes: where it writes, how, and with what resources."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from hats_core import checks
from hats_core.errors import ArgumentError, counted
from hats_core.execution import Resources
from hats_core.format import layout
from hats_core.format.provenance import checked_properties
from hats_core.storage import Location, PathLike, StorageOptions, route_options
from hats_core.write.job import BuildResult, Job, Outcome, Step
from hats_core.write.spec import EncodingSpec, JobSpec, TableSpec, checked_alt_orders, checked_suffix

#: A command's work, with its settings frozen. `job_identity` takes a digest of it.
Build = Callable[[Job], Outcome]


@dataclass(frozen=True)
class InputCatalog:
    """A stored catalog that a build starts from."""

    location: Location
    reference: str  #: its path as it was given, less any secret


@dataclass
class JobArguments:
    """What a job may use, and how it shows progress.

    Parameters
    ----------
    workers
        Tasks at once; by default one for each core. `dask_n_workers` times `dask_threads_per_worker`
        is another way to give it.
    memory_limit
        The budget on each machine, in bytes or as text such as ``"8GB"``; by default half its memory.
    ray_address
        A Ray cluster to run on, or ``"local"`` to start one.
    storage_options
        Options for fsspec, or a mapping from protocol to them.
    tmp_dir, resume_tmp
        Where the scratch files and the records of finished tasks go; by default in the output.
    resume
        Whether to keep what an unfinished run of the job left.
    message
        A text for the catalog's history.
    """

    _: KW_ONLY
    write_table_kwargs: Mapping[str, Any] | None = None
    row_group_kwargs: Mapping[str, int] | None = None
    tmp_dir: PathLike | None = None
    resume: bool = True
    resume_tmp: PathLike | None = None
    delete_intermediate_parquet_files: bool = True
    delete_resume_log_files: bool = True
    progress_bar: bool = True
    simple_progress_bar: bool = False
    tqdm_kwargs: Mapping[str, Any] | None = None
    workers: int | None = None
    memory_limit: int | str | None = None
    ray_address: str | None = None
    storage_options: StorageOptions | None = field(default=None, repr=False)
    message: str | None = None
    dask_tmp: PathLike | None = None
    dask_n_workers: int | None = None
    dask_threads_per_worker: int | None = None
    completion_email_address: str = ""

    def __post_init__(self) -> None:
        self._check()

    def _check(self) -> None:
        """Raise for any argument that is wrong. `pipeline` calls this again, since arguments can change."""
        checks.refuse(
            "send mail from your script once pipeline returns",
            completion_email_address=self.completion_email_address,
        )
        self._resources()
        self._encoding()
        for path in self._paths():
            if path is not None:
                Location.of(path)

    def _paths(self) -> Sequence[PathLike | None]:
        """Every path given. Options that name no protocol are for the first remote one."""
        return [self.tmp_dir or None, self.dask_tmp or None, self.resume_tmp or None]

    def _storage_options(self) -> StorageOptions:
        return route_options(self.storage_options, self._paths())

    def _locate(self, path: PathLike) -> Location:
        return Location.of(path, self._storage_options())

    def _resources(self) -> Resources:
        workers = self.workers
        dask = {
            "dask_n_workers": self.dask_n_workers,
            "dask_threads_per_worker": self.dask_threads_per_worker,
        }
        if any(value is not None for value in dask.values()):
            processes, threads = (checks.whole_number(k, 1 if v is None else v, 1) for k, v in dask.items())
            if workers not in (None, processes * threads):
                raise ArgumentError("workers and dask_n_workers disagree. Give only workers.")
            workers = processes * threads
        return Resources(workers, self.memory_limit, self.ray_address)

    def _encoding(self) -> EncodingSpec:
        return EncodingSpec.of(self.write_table_kwargs, self.row_group_kwargs)

    def _output(self) -> Location:
        raise ArgumentError(f"A {type(self).__name__} describes no build. Use one such as ImportArguments.")

    def _output_within(self, transaction: Location) -> Location:
        """As `_output`, for a later step of a transaction, whose catalog an earlier one may be making."""
        return self._output()

    def _job_spec(self) -> JobSpec:
        tmp_dir, style = self.tmp_dir or self.dask_tmp, {"plain": self.simple_progress_bar}
        return JobSpec(
            self._output(),
            self._resources(),
            tmp_dir=self._locate(tmp_dir) if tmp_dir else None,
            records_dir=self._locate(self.resume_tmp) if self.resume_tmp else None,
            resume=self.resume,
            keeps_scratch=not self.delete_intermediate_parquet_files,
            keeps_records=not self.delete_resume_log_files,
            message=self.message,
            progress_style=style | dict(self.tqdm_kwargs or {}) if self.progress_bar else None,
        )

    def _build(self, job: JobSpec) -> Build | Step:
        """The build that these arguments describe, as part of this job."""
        raise ArgumentError(f"A {type(self).__name__} describes no build. Use one such as ImportArguments.")

    def _describe(self, result: BuildResult) -> str:
        """What the command line says of the result."""
        return f"Wrote {describe_result(result)}"


#: The settings of a whole job, which cannot differ among its steps or among a collection's members.
WHOLE_JOB = tuple(
    each.name for each in fields(JobArguments) if each.name not in ("write_table_kwargs", "row_group_kwargs")
)


def describe_result(result: BuildResult) -> str:
    tiles = f" in {counted(result.tiles, 'tile')}" if result.tiles else ""
    return f"{result.path}: {result.rows:,} rows{tiles}, {sum(result.seconds.values()):.1f} s"


@dataclass
class RuntimeArguments(JobArguments):
    """The arguments of every build that makes something new, at ``output_path/output_artifact_name``.

    Parameters
    ----------
    overwrite
        Replace a finished catalog there, once the new one is complete.
    addl_hats_properties
        More keys for the properties file. They are checked before any row is read.
    """

    output_path: PathLike | None = None
    output_artifact_name: str = ""
    _: KW_ONLY
    overwrite: bool = False
    addl_hats_properties: Mapping[str, Any] | None = None
    npix_suffix: str = layout.DEFAULT_SUFFIX
    npix_parquet_name: str | None = None
    should_write_skymap: bool = True
    skymap_alt_orders: Sequence[int] | None = None
    create_metadata: bool = True
    create_thumbnail: bool = False
    create_per_partition_stats: bool = False
    create_skymap_png: bool = False
    create_partition_info_png: bool = False
    create_summary_html: bool = False
    create_summary_md: bool = False

    @property
    def catalog_path(self) -> Any:
        """Where the result goes: a `Path` on a disk, and otherwise of the same kind as `output_path`."""
        if hasattr(self.output_path, "storage_options"):
            return self.output_path / self.output_artifact_name  # type: ignore[operator]
        return _as_path(self._output())

    @property
    def tmp_path(self) -> Any:
        """Where the scratch files go."""
        return _as_path(self._job_spec().scratch_home)

    def _paths(self) -> Sequence[PathLike | None]:
        return [self.output_path, *super()._paths()]

    def _output(self) -> Location:
        assert self.output_path is not None
        return self._locate(self.output_path) / self.output_artifact_name

    def _check(self) -> None:
        checks.require("output_path", self.output_path)
        checks.folder_name("output_artifact_name", self.output_artifact_name)
        super()._check()
        if not self.should_write_skymap:
            checks.refuse("should_write_skymap is off", create_skymap_png=self.create_skymap_png)
        self._table_spec()

    def _table_spec(self) -> TableSpec:
        properties, suffix = checked_properties(self.addl_hats_properties), checked_suffix(self.npix_suffix)
        illustrations = {
            layout.SKYMAP_PNG: self.create_skymap_png,
            layout.PARTITION_PNG: self.create_partition_info_png,
            layout.SUMMARY_HTML: self.create_summary_html,
            layout.SUMMARY_MARKDOWN: self.create_summary_md,
        }
        return TableSpec(
            properties.replace(name=properties.name or self.output_artifact_name, suffix=suffix),
            self._encoding(),
            overwrite=self.overwrite,
            leaf_name=self.npix_parquet_name,
            skymap=self.should_write_skymap,
            skymap_alt_orders=checked_alt_orders(self.skymap_alt_orders),
            metadata=self.create_metadata,
            thumbnail=self.create_thumbnail,
            statistics=self.create_per_partition_stats,
            illustrations=frozenset(name for name, wanted in illustrations.items() if wanted),
        )


def output_arguments(output: str | Location) -> dict[str, Any]:
    """The two arguments that put a result in this folder."""
    folder = Location.of(output)
    parent = folder.parent if isinstance(output, Location) else folder.parent.url
    return {"output_path": parent, "output_artifact_name": folder.name}


def _as_path(location: Location) -> Path | str:
    return Path(location.url) if location.is_local else location.url


@dataclass
class DerivedArguments(RuntimeArguments):
    """The arguments of a build that starts from the catalog at `input_catalog_path`."""

    _: KW_ONLY
    input_catalog_path: PathLike | None = None

    def _paths(self) -> Sequence[PathLike | None]:
        return [*super()._paths(), self.input_catalog_path]

    def _check(self) -> None:
        checks.require("input_catalog_path", self.input_catalog_path)
        super()._check()

    def _input(self) -> Location:
        assert self.input_catalog_path is not None
        return self._locate(self.input_catalog_path)

    def _source(self) -> InputCatalog:
        location = self._input()
        return InputCatalog(location, str(self.input_catalog_path if location.is_local else location))


@dataclass
class ChangeArguments(JobArguments):
    """The arguments of every change to the catalog or collection at `catalog_path`.

    Parameters
    ----------
    dry_run
        Check and count all that the change would do, and leave the catalog as it is.
    """

    catalog_path: PathLike | None = None
    _: KW_ONLY
    dry_run: bool = False

    def _paths(self) -> Sequence[PathLike | None]:
        return [self.catalog_path, *super()._paths()]

    def _catalog(self) -> Location:
        assert self.catalog_path is not None
        return self._locate(self.catalog_path)

    def _output(self) -> Location:
        from hats_core.write.rewrite import rewrite_root  # a first import has no need of it

        return rewrite_root(self._catalog())

    def _output_within(self, transaction: Location) -> Location:
        return transaction if self._catalog() == transaction else self._output()

    def _job_spec(self) -> JobSpec:
        return replace(super()._job_spec(), dry_run=bool(self.dry_run))

    def _check(self) -> None:
        checks.require("catalog_path", self.catalog_path)
        super()._check()

    def _describe(self, result: BuildResult) -> str:
        if self.dry_run:
            return self._describe_dry_run(result)
        if result.version is None:
            return f"{self._describe_no_change(result)} {result.path} is unchanged."
        return f"{self._describe_change(result)} {describe_result(result)}, version {result.version}"

    def _describe_dry_run(self, result: BuildResult) -> str:
        change = self._describe_change(result)
        return f"Would have {change[0].lower()}{change[1:]} {describe_result(result)}. Nothing was written."

    def _describe_change(self, result: BuildResult) -> str:
        """The words before the catalog's path, such as "Deleted 3 rows from"."""
        return "Changed"

    def _describe_no_change(self, result: BuildResult) -> str:
        return "There is nothing to change."


@dataclass
class UpkeepArguments(ChangeArguments):
    """The arguments of a change that writes no rows."""

    def _output(self) -> Location:
        from hats_core.write.upkeep import require_root

        return require_root(self._catalog(), None)

    def _check(self) -> None:
        super()._check()
        checks.refuse(
            "no rows are written",
            write_table_kwargs=self.write_table_kwargs,
            row_group_kwargs=self.row_group_kwargs,
        )


def checked_threshold(value: int | None) -> int | None:
    return None if value is None else checks.whole_number("pixel_threshold", value, 1)
