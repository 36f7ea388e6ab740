"""What the steps of a transaction have written, and the catalog as it will be with that."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from hats_core.errors import CatalogExistsError, NotFoundError
from hats_core.format import layout
from hats_core.format.file_record import FileRecord
from hats_core.format.manifest import Manifest
from hats_core.storage import UNFINISHED_SUFFIX, FileInfo, Location
from hats_core.versions.identities import FoundFile
from hats_core.versions.listing import SUMMARY_PAGES, is_own_summary, list_dataset, list_folder
from hats_core.versions.snapshot import Snapshot, VersionPin
from hats_core.versions.stored_file import Opened, StoredFile, open_if_same


class StagedChanges:
    """The changes of the steps that have ended. Paths and folders are from the root.

    Each step has a folder of its own in the stage, since it may read a file of the step before while it
    writes that file's successor.
    """

    def __init__(self, root: Location) -> None:
        self.root, self.stage = root, root / layout.STAGE
        self.step_folders: list[Location] = []  #: of the steps that changed something
        self.files: dict[str, FoundFile] = {}  #: those that wait in the stage
        self.in_place: set[str] = set()  #: those of new tables, which were written where they stay
        self.deletes: set[str] = set()
        self._listings: dict[str, dict[str, FoundFile]] = {}

    def __bool__(self) -> bool:
        return bool(self.step_folders)

    @property
    def next_folder(self) -> Location:
        """Where the running step writes."""
        return self.stage / f"_hats_step{len(self.step_folders) + 1}" if self else self.stage

    def add_step(self, files: Mapping[str, FileInfo], in_place: set[str], deletes: set[str]) -> None:
        folder = self.next_folder
        self.step_folders.append(folder)
        self.files = {path: file for path, file in self.files.items() if path not in deletes}
        self.files |= {path: FoundFile(folder / path, info) for path, info in files.items()}
        self.in_place = (self.in_place | in_place) - deletes
        self.deletes = (self.deletes | deletes) - files.keys()

    def forget_listing(self, folder: str) -> None:
        """Call this when files were written there in place."""
        self._listings.pop(folder, None)

    def list_stored(self, folder: str, with_leaves: bool = True) -> dict[str, FoundFile]:
        """A table's files without these changes, by their paths from its folder. Leaves may be left out."""
        if (found := self._listings.get(folder)) is None:
            location = self.root / folder if folder else self.root
            files = list_folder(location, with_leaves=with_leaves).items()
            found = {path: FoundFile(location / path, info) for path, info in files}
            if with_leaves:
                self._listings[folder] = found
        return found

    def list_changed(self, folder: str, with_leaves: bool = True) -> dict[str, FoundFile]:
        """A table's files with these changes."""
        stored = self.list_stored(folder, with_leaves).items()
        kept = {path: file for path, file in stored if layout.join(folder, path) not in self.deletes}
        return kept | self.files_in(folder)

    def files_in(self, folder: str) -> dict[str, FoundFile]:
        prefix = layout.join(folder, "")
        return {path[len(prefix) :]: file for path, file in self.files.items() if path.startswith(prefix)}

    def locate(self, path: str) -> Location:
        """Where a file can be read, with these changes."""
        return self.files[path].location if path in self.files else self.root / path

    def has(self, path: str) -> bool:
        return path in self.files or (path not in self.deletes and (self.root / path).exists())


@dataclass
class Destination:
    """Where one step writes one table or collection. Paths are from that folder.

    A new one is written in place, since an object store cannot rename; one that replaces another is
    staged. The properties files are always staged, so that they appear last.
    """

    earlier: StagedChanges
    name: str  #: of the folder, from the root
    in_place: bool
    #: Gives the table's last manifest, which spares reading the leaves that are kept.
    find_old_manifest: Callable[[], Manifest | None] = field(repr=False)
    written: set[str] = field(default_factory=set)
    suffixes: set[str] = field(default_factory=set)
    manifest: FileRecord | None = None  #: the table's new manifest, once it is finished
    digests: dict[str, str] = field(default_factory=dict)  #: of written files that are large to read again

    def __post_init__(self) -> None:
        root, step_folder = self.earlier.root, self.earlier.next_folder
        self.final = root / self.name if self.name else root
        self.stage = step_folder / self.name if self.name else step_folder
        self.root_stage = self.earlier.stage  #: where the manifests of all steps go

    @property
    def folder(self) -> Location:
        """Where the data files go for now."""
        return self.final if self.in_place else self.stage

    def add(self, path: str) -> Location:
        """Count a file as part of the result, and say where to write it."""
        self.written.add(path)
        return (self.stage if layout.is_properties(path) else self.folder) / path

    def current(self, path: str) -> Location:
        """Where a file of the result can be read now: as just written, or as it was before this step."""
        return self.add(path) if path in self.written else self.earlier.locate(layout.join(self.name, path))

    def has(self, path: str) -> bool:
        """Whether a file was there before this step."""
        return self.earlier.has(layout.join(self.name, path))

    def names(self) -> list[str]:
        """What lay directly in the folder before this step."""
        staged = (path for path in self.earlier.files_in(self.name) if "/" not in path)
        return sorted({*self._not_deleted(self.final.children()), *staged})

    def list_dataset(self) -> dict[str, FileInfo]:
        """What lay below `dataset/` before this step."""
        stored, staged = list_dataset(self.final), self.earlier.files_in(self.name).items()
        kept = {path: stored[path] for path in self._not_deleted(stored)}
        return kept | {path: file.info for path, file in staged if path.startswith(f"{layout.DATASET}/")}

    def has_own_summary(self, path: str) -> bool:
        """Whether a path was of a README or an index.html that we wrote, before this step."""
        return path in SUMMARY_PAGES and is_own_summary(
            self.earlier.locate(layout.join(self.name, path)).parent, path
        )

    def own_files(self, suffixes: Iterable[str]) -> list[str]:
        """The files that go when the table is replaced, given any other suffixes that its leaves may have."""
        suffixes = {layout.DEFAULT_SUFFIX, *suffixes}
        return [
            path
            for path in (*self.names(), *self.list_dataset())
            if layout.is_own_file(path, suffixes)
            or path.endswith(UNFINISHED_SUFFIX)
            or self.has_own_summary(path)
        ]

    def refuse_foreign_pages(self, names: Iterable[str]) -> None:
        """Raise if one of these is a provider's own page, of which no version has a copy."""
        for name in set(names).intersection(SUMMARY_PAGES):
            if self.has(name) and not self.has_own_summary(name):
                raise CatalogExistsError(
                    f"{self.final / name} was not written by hats-core, and a summary would replace it. "
                    "Move it away, or ask for no summary."
                )

    def _not_deleted(self, paths: Iterable[str]) -> list[str]:
        return [path for path in paths if layout.join(self.name, path) not in self.earlier.deletes]


@dataclass(frozen=True, eq=False)
class StagedSnapshot(Snapshot):
    """A state that is not committed yet. To a table it is like an earlier version, whose files have moved."""

    step_folders: tuple[Location, ...] = ()
    #: Where the staged files are that no manifest lists, by their paths from the root.
    places: Mapping[str, Location] = field(default_factory=dict)

    def manifest(self, folder: str) -> Manifest | None:
        if (record := self.record.folders[folder].manifest) and folder not in self._manifests:
            with suppress(NotFoundError):
                file = self.root / layout.STAGE / layout.manifest_path(record.digest)
                self._manifests[folder] = Manifest.read(file, record)
        return super().manifest(folder)

    def pin(self, folder: str) -> VersionPin:
        return _StagedPin(**vars(super().pin(folder)), step_folders=self.step_folders, places=self.places)


@dataclass(frozen=True, kw_only=True)
class _StagedPin(VersionPin):
    """Every task carries it, so it lists no data file. One of those is known by its digest."""

    step_folders: tuple[Location, ...]
    places: Mapping[str, Location]

    def open(self, file: StoredFile, tail_bytes: int) -> Opened:
        path = file.relative_to(self.root) or ""
        if file.record and not layout.is_data_file(file.path):
            return Opened(self.places.get(path, file.unpinned).open_file(size=file.size), True)
        for folder in (self.root, *reversed(self.step_folders)) if file.record else ():
            if file.record and (found := open_if_same(folder / path, file.record, tail_bytes)):
                return Opened(found, True)
        raise NotFoundError(f"{file} is missing or damaged. Run `hats verify`.")

    def is_current(self) -> bool:
        return False
