"""List the files of a table or a collection that belong to its layout."""

from hats_core.errors import NotFoundError
from hats_core.format import layout
from hats_core.storage import FileInfo, Location, each_file

SUMMARY_PAGES = (layout.SUMMARY_HTML, layout.SUMMARY_MARKDOWN)


def list_dataset(folder: Location) -> dict[str, FileInfo]:
    """Every file below `dataset/`, by its path from the folder."""
    return {f"{layout.DATASET}/{path}": info for path, info in (folder / layout.DATASET).files().items()}


def list_folder(folder: Location, *, with_leaves: bool = True) -> dict[str, FileInfo]:
    """The files of `list_dataset`, and our own that lie beside it. A provider's other files are left out."""

    def describe(name: str) -> FileInfo | None:
        try:
            return (folder / name).info() if is_described(name) or is_own_summary(folder, name) else None
        except NotFoundError:
            return None

    names = [*folder.children(), *(() if with_leaves else (layout.COMMON_METADATA, layout.METADATA))]
    found = zip(names, each_file(folder, describe, names), strict=True)
    files = {name: info for name, info in found if info and not info.is_folder}
    return files | list_dataset(folder) if with_leaves else files


def is_described(path: str) -> bool:
    """Whether a path from a table's root is of a file that describes the data, or of an extension's file."""
    return not layout.is_data_file(path) and (layout.is_own_file(path, ()) or layout.is_properties(path))


def is_own_summary(folder: Location, path: str) -> bool:
    """Whether this is a README or an index.html that we wrote."""
    return path in SUMMARY_PAGES and layout.SUMMARY_MARK.encode() in (folder / path).read_bytes()
