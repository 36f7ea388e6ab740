"""Roll back, tag and prune: the steps that change a catalog's history, and the call that runs each alone."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from numbers import Integral

from hats_core.errors import ArgumentError
from hats_core.execution.digest import digest
from hats_core.storage import Location, PathLike, StorageOptions
from hats_core.table import open_stored
from hats_core.table.history import current_version
from hats_core.table.opening import find_root
from hats_core.versions.history_edits import COMMITTED
from hats_core.versions.record import MIRROR, RELEASE, Version
from hats_core.versions.rollback import stage_rollback
from hats_core.versions.tags import check_tag_name, check_version
from hats_core.write.job import BuildResult, Job, Outcome, Step, open_settled, run_steps
from hats_core.write.spec import JobSpec


@dataclass(frozen=True)
class Pruned:
    """What `prune` deleted: the numbers of the `versions`, and `nbytes` of files."""

    versions: tuple[int, ...]
    nbytes: int


def rollback(
    path: PathLike,
    version: int | str,
    *,
    message: str | None = None,
    storage_options: StorageOptions | None = None,
) -> Version:
    """Make an earlier version the current one again, with its margins, indexes and properties.

    That is a new version, so the ones in between stay and a rollback can itself be undone. No rows are
    rewritten. If the catalog is already as in that version, nothing is done.

    Parameters
    ----------
    path : path or URL
        The folder of a catalog or collection.
    version : int or str
        A number that `history` lists, or a tag.
    message : str, optional
        For the history.
    storage_options : mapping, optional
        Options for fsspec.

    Returns
    -------
    Version
        The version that is current afterwards.

    Examples
    --------
    >>> hats_core.rollback("alerts", 41).version
    43
    """
    _run_alone(rollback_step(version), path, message, storage_options)
    return current_version(open_stored(path, storage_options))


def rollback_step(version: int | str) -> Step:
    version = check_version(version)
    return Step(digest("rollback", version), partial(_roll_back, version))


def _roll_back(version: int | str, job: Job) -> Outcome:
    target = job.transaction.find_version(version)
    removed = stage_rollback(job.transaction, target)
    return Outcome(
        removed, None, "rollback", {"restored_version": target.version}, outdated=target.record.outdated
    )


def tag(
    path: PathLike,
    name: str,
    version: int | str | None = None,
    *,
    delete: bool = False,
    message: str | None = None,
    storage_options: StorageOptions | None = None,
) -> int:
    """Give a version a name, which then serves wherever its number does. `prune` keeps what is tagged.

    That makes no new version. A tag never moves: to use its name for another version, delete it first.

    Parameters
    ----------
    path : path or URL
        The folder of a catalog or collection.
    name : str
        Letters, digits, dots, hyphens and underscores, such as ``"dr1"``.
    version : int or str, optional
        A number that `history` lists, or another tag. By default the current version.
    delete : bool
        Remove the tag instead. Its version stays until it is pruned.
    message : str, optional
        Is shown with the tag in the history.
    storage_options : mapping, optional
        Options for fsspec.

    Returns
    -------
    int
        The version that the tag names, or named.

    Examples
    --------
    >>> hats_core.tag("alerts", "dr1")
    120
    >>> hats_core.open_catalog("alerts", version="dr1").version
    120
    """
    if delete and message:
        raise ArgumentError("A deleted tag leaves nothing that could keep a message. Leave the message out.")
    result = _run_alone(tag_step(name, version, delete=delete), path, message, storage_options)
    assert result.tagged_version
    return result.tagged_version


def tag_step(name: str, version: int | str | None = None, *, delete: bool = False) -> Step:
    """Without a version, the tag is for the one that is current after the whole transaction."""
    name, version = check_tag_name(name), None if version is None else check_version(version)
    if delete and version is not None:
        raise ArgumentError("A tag is deleted by its name alone. Leave out --version (version=).")
    return Step(digest("tag", name, version, delete), partial(_tag, name, version, delete))


def _tag(name: str, version: int | str | None, delete: bool, job: Job) -> Outcome:
    transaction = job.transaction
    transaction.require_state()
    if delete:
        return Outcome([], None, "untag", details={"tag": name}, tagged=transaction.history.remove_tag(name))
    number = COMMITTED if version is None else transaction.history.find_number(version)
    if number != COMMITTED:
        transaction.find_version(number)
    transaction.history.add_tag(name, number)
    return Outcome([], None, "tag", details={"tag": name}, tagged=number)


def prune(
    path: PathLike, keep: int, *, message: str | None = None, storage_options: StorageOptions | None = None
) -> Pruned:
    """Delete all but the latest versions and those with a tag, and the files that only they need.

    Nothing else deletes rows for good. A reader that still has a pruned version open gets a
    `VersionError` when it comes to a file that is gone.

    Parameters
    ----------
    path : path or URL
        The folder of a catalog or collection.
    keep : int
        How many of the latest versions stay, the current one included.
    message : str, optional
        Is shown with the pruned versions in the history.
    storage_options : mapping, optional
        Options for fsspec.

    Returns
    -------
    Pruned
        The `versions` that went, and the `nbytes` that were freed.

    Examples
    --------
    >>> hats_core.prune("alerts", keep=30).versions
    (1, 2, 3)
    """
    result = _run_alone(prune_step(keep), path, message, storage_options)
    return Pruned(result.pruned_versions, result.freed_bytes)


def prune_step(keep: int) -> Step:
    """The version that the transaction makes counts among those that are kept."""
    if isinstance(keep, bool) or not isinstance(keep, Integral) or keep < 1:
        raise ArgumentError(f"keep must be a whole number from 1, for the current version, not {keep!r}.")
    return Step(digest("prune", int(keep)), partial(_prune, int(keep)), suits=frozenset([MIRROR, RELEASE]))


def _prune(keep: int, job: Job) -> Outcome:
    base = job.transaction.base
    # A release has a history only if it replaced something else, which its owner must be able to free.
    if base.role == RELEASE and base.head and base.head.version == 1:
        raise base.read_only()
    job.transaction.history.keep_latest(keep)
    return Outcome([], None, "prune", details={"keep": keep})


def _run_alone(
    step: Step, path: PathLike, message: str | None, storage_options: StorageOptions | None
) -> BuildResult:
    return run_steps(JobSpec(require_root(path, storage_options), message=message), [step])[0]


def require_writable(location: Location) -> None:
    if location.is_web:
        raise ArgumentError(f"{location} is on a web server, which cannot be written. Give its own store.")


def locate_change(path: PathLike, storage_options: StorageOptions | None) -> tuple[Location, Location]:
    """The folder that has a catalog's versions, and the catalog's own. They differ for a member."""
    require_writable(Location.of(path, storage_options))
    stored = open_settled(path, storage_options)
    return find_root(stored), stored.location


def require_root(path: PathLike, storage_options: StorageOptions | None) -> Location:
    """The folder of a whole catalog or collection, whose history is to change."""
    root, folder = locate_change(path, storage_options)
    if root != folder:
        raise ArgumentError(f"{folder} is a member of a collection, whose versions cover it. Give {root}.")
    return root
