"""Find a catalog's properties file, or say what is there instead."""

from contextlib import suppress

from hats_core.errors import (
    AccessError,
    CatalogError,
    HatsError,
    NotFoundError,
    StorageError,
    listed,
    printable,
)
from hats_core.format import layout
from hats_core.format.properties import COLLECTION, EXTENSION, TABLE_KINDS, Properties
from hats_core.storage import Location

_MOST_PROPERTIES_BYTES = 4 << 20


def find_properties(location: Location) -> tuple[Location, Properties]:
    """The folder and the properties of what is at a location: a folder, or a properties file itself."""
    if location.name.endswith(".properties"):
        return location.parent, _read(location)
    refusal = None
    for name in layout.PROPERTIES_FILES:
        try:
            return location, _read(location / name)
        except AccessError as error:  # some stores also answer so for a name that is merely absent
            refusal = refusal or error
        except NotFoundError:
            continue
    reason = _why_not(location)
    raise refusal if refusal and isinstance(reason, NotFoundError) else reason


def is_finished(folder: Location) -> bool:
    """Whether a folder holds a finished catalog or collection."""
    return any((folder / name).exists() for name in layout.PROPERTIES_FILES)


def _read(file: Location) -> Properties:
    properties = Properties.from_bytes(file.read_bytes(most=_MOST_PROPERTIES_BYTES), str(file))
    if file.name == layout.COLLECTION_PROPERTIES:
        properties = properties.replace(product_type=None)
    if properties.kind == COLLECTION and not properties.primary_table:
        raise CatalogError(f"{file} has neither dataproduct_type nor hats_primary_table_url. Restore it.")
    if properties.product_type not in (*TABLE_KINDS, EXTENSION, None):
        raise CatalogError(
            f"{file} has dataproduct_type={printable(properties.kind)}, not one of {listed(TABLE_KINDS)}."
        )
    return properties


def _why_not(folder: Location) -> HatsError:
    def has(file: Location) -> bool:
        with suppress(StorageError):
            return file.exists()
        return False

    if has(folder / layout.JOURNAL) or has(folder.parent / layout.JOURNAL):
        return CatalogError(
            f"An append or overwrite of {folder} is unfinished. Run the same command to complete it."
        )
    if has(folder / layout.HIPSCAT_INFO):
        return CatalogError(
            f"{folder} is a HiPSCat catalog, the format before HATS. "
            "Convert it with hats_import.ConversionArguments."
        )
    if any(has(folder / name) for name in (layout.BEGUN, layout.SCRATCH, layout.DATASET)):
        return CatalogError(
            f"{folder} has no {layout.PROPERTIES}: its build is unfinished. Run that build again."
        )
    return NotFoundError(
        f"There is no HATS catalog at {folder}: it has no {layout.PROPERTIES}. Check the path."
    )
