"""Copy a catalog: make or refresh a mirror, write a release, or take a working copy."""

from __future__ import annotations

import tempfile
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

from hats_core.errors import ArgumentError, FileChangedError, HatsError
from hats_core.execution import Resources
from hats_core.execution.digest import digest
from hats_core.format import layout
from hats_core.format.file_record import digest_bytes
from hats_core.storage import Location, PathLike, StorageOptions, route_options
from hats_core.table import StoredCollection, StoredTable, open_stored
from hats_core.table.members import outdated_members
from hats_core.table.opening import RecordedVersion, find_root
from hats_core.table.originals import check_members, list_originals
from hats_core.versions.copying import Copy, Remade
from hats_core.versions.mirrors import Source, with_status
from hats_core.versions.record import MIRROR, RELEASE
from hats_core.versions.transfer import Original
from hats_core.write.job import Job, Outcome, Step, run_steps
from hats_core.write.plain_leaves import PlainLeaves
from hats_core.write.spec import JobSpec
from hats_core.write.upkeep import require_writable

_REMOTE_WORKERS = 8  # they mostly wait


@dataclass(frozen=True)
class Copied:
    """What `copy_catalog` did.

    Attributes
    ----------
    source_version, version : int
        The version that was copied, and the one that the destination is at.
    files, nbytes : int
        What this call moved.
    """

    source_version: int
    version: int
    files: int
    nbytes: int


def copy_catalog(
    source: PathLike,
    destination: PathLike,
    *,
    version: int | str | None = None,
    working_copy: bool = False,
    plain_leaves: bool | None = None,
    overwrite: bool = False,
    message: str | None = None,
    storage_options: StorageOptions | None = None,
    workers: int | None = None,
    memory_limit: int | str | None = None,
    ray_address: str | None = None,
    tmp_dir: PathLike | None = None,
    progress_bar: bool = False,
) -> Copied:
    """Make or refresh a mirror of a catalog or collection, write a release, or take a working copy.

    Only files that differ are moved, and each is checked. The destination changes at the end and all at
    once. After an interruption, the same call resumes. Mirrors and releases take no changes, and no copy
    gets the files of rejected rows.

    Parameters
    ----------
    source : path or URL
        On a disk, a store or a web server, from any writer.
    destination : path or URL
        The copy's own folder. A mirror keeps a version for each refresh, under the source's number.
        It has the source's tags, and loses the versions that the source has pruned.
    version : int or str, optional
        Write this version or tag alone, as a release: a catalog of its own that stays as it is.
    working_copy : bool
        Make a catalog of one's own, which takes changes and does not follow the source.
    plain_leaves : bool, optional
        Give each tile one file where the source has leaf folders, which LSDB cannot search on a web
        server. By default a mirror stays as it was made, and any other copy is as its source.
    overwrite : bool
        Replace whatever is at the destination, even if it is no mirror of `source`.
    message : str, optional
        For the destination's history.
    storage_options : mapping, optional
        Options for fsspec. They go to the destination if it is remote, and otherwise to the source. For
        both, give a mapping from each store to its options.
    workers, memory_limit, ray_address : optional
        Files at once, the memory budget on each machine, and a Ray cluster (or ``"local"``) to run on.
    tmp_dir : path, optional
        The folder where files wait to be checked on their way to a remote destination.
    progress_bar : bool
        Show progress on standard error.

    Returns
    -------
    Copied

    Examples
    --------
    >>> hats_core.copy_catalog("https://example.org/alerts", "mirror/alerts").files
    14
    >>> hats_core.copy_catalog("alerts", "s3://releases/dr2", version="dr2")
    """
    require_writable(Location.of(destination))
    options = route_options(storage_options, [destination, source])
    root = Location.of(destination, options)
    stored = open_stored(source, options, version=version)
    _check_places(stored.location, root)
    check_members(stored)
    spool = Location.of(tmp_dir or tempfile.gettempdir())
    if not spool.is_local or not spool.exists():
        raise ArgumentError(f"The temporary folder must be one that exists on a disk, not {spool}.")
    if workers is None and not ray_address and not (root.is_local and stored.location.is_local):
        workers = _REMOTE_WORKERS
    resources = Resources(workers, memory_limit, ray_address)
    role = None if working_copy else MIRROR if version is None else RELEASE
    request = _Request(stored, list_originals(stored), role, plain_leaves, overwrite, spool)
    style = {"delay": 1} if progress_bar else None
    step = Step(request.identity, request.stage, suits=frozenset([MIRROR, RELEASE]))
    run_steps(
        JobSpec(root, resources, spool if tmp_dir else None, progress_style=style, message=message), [step]
    )
    return Copied(stored.version, open_stored(root).version, len(request.moved), sum(request.moved))


def _check_places(source: Location, root: Location) -> None:
    is_same_store = source.options.get("endpoint_url") == root.options.get("endpoint_url")
    if is_same_store and (source == root or root.relative_to(source) or source.relative_to(root)):
        raise ArgumentError(f"{source} and {root} overlap. Choose a destination outside the source.")
    home = root
    with suppress(HatsError):
        home = find_root(stored) if (stored := open_stored(root)).location == root else root
    if home != root:
        raise ArgumentError(f"{root} is a member of a collection. Copy the whole of it to {home}.")


@dataclass
class _Request:
    stored: StoredTable | StoredCollection
    originals: dict[str, Original]
    role: str | None
    plain_leaves: bool | None
    overwrite: bool
    spool: Location
    moved: list[int] = field(default_factory=list)  #: the size of each file, once they are staged

    @property
    def identity(self) -> str:
        return digest(
            "copy",
            self.stored.location,
            self.stored.version,
            self.role,
            self.plain_leaves,
            _identify(self.originals),
        )

    def stage(self, job: Job) -> Outcome:
        stored, checkpoints = self.stored, job.checkpoints
        snapshot = stored.opened.snapshot if isinstance(stored.opened, RecordedVersion) else None
        source = Source(stored.location, find_root(stored), stored.version, stored.properties, snapshot)
        copy = Copy(
            job.transaction,
            source,
            self.role,
            self.overwrite,
            checkpoints.executor,
            checkpoints.progress,
            self.spool,
        )
        is_plain = self.plain_leaves
        if is_plain is None:
            is_plain = bool(copy.mirror and copy.mirror.details.get("plain_leaves"))
        if is_plain:
            step, removed = copy.stage(*self._with_plain_leaves(job), {"plain_leaves": True})
        else:
            step, removed = copy.stage(self.originals, Remade(), {})
        self.moved += copy.moved
        if snapshot is None:
            self._check_unchanged()
        return Outcome(
            removed,
            None,
            step.command,
            step.counts,
            step.inputs,
            step.details,
            outdated=outdated_members(stored),
        )

    def _with_plain_leaves(self, job: Job) -> tuple[dict[str, Original], Remade]:
        stored, tables = self.stored, []
        assert stored.opened
        for folder in sorted(
            {path.rpartition("/")[0] for path in self.originals if layout.is_properties(path)}
        ):
            table = stored.opened.open_folder(stored.location / folder) if folder else stored
            if isinstance(table, StoredTable) and table.properties.suffix == "/" and table.kind != "index":
                tables.append(PlainLeaves(table, folder, self.originals))

        def write(paths: Collection[str]) -> None:
            for each in tables:
                each.write(job, with_status(each.table.properties, self.role), paths)

        replaced = {path for each in tables for path in each.replaced}
        originals = {path: original for path, original in self.originals.items() if path not in replaced}
        originals |= {path: original for each in tables for path, original in each.renamed.items()}
        return originals, Remade(
            {path: stamp for each in tables for path, stamp in each.stamps.items()}, write
        )

    def _check_unchanged(self) -> None:
        """Nothing holds a source with no versions to one state, so it is listed again."""
        location = self.stored.location
        if _identify(list_originals(open_stored(location))) != _identify(self.originals):
            raise FileChangedError(
                f"{location} changed while it was being copied, so nothing was published. "
                "Run the same command again."
            )


def _identify(originals: dict[str, Original]) -> str:
    facts = ((path, each.size, each.digest, each.stamp) for path, each in sorted(originals.items()))
    return digest_bytes(ascii(list(facts)).encode())
