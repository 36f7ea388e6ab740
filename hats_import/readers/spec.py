"""What to read, and how."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa

from hats_core.storage import Location, StorageOptions

if TYPE_CHECKING:
    from hats_import.readers.classes.base import InputReader


@dataclass(frozen=True, kw_only=True)
class InputSpec:
    """The inputs of a build. Making one touches no file."""

    paths: tuple[Location, ...]  # files, folders, patterns or catalogs
    reader: InputReader | str | None = None
    table: str | int | None = None  # its name or number, in files that hold several
    has_positions: bool = True  # if not, none are looked for, and rows come without `_healpix_29`
    ra_column: str | None = None
    dec_column: str | None = None
    use_healpix_29: bool = False
    columns: tuple[str, ...] | None = None  # the only ones to keep, beside the positions
    drop_columns: tuple[str, ...] = ()
    schema_file: Location | None = None
    type_map: Mapping[str, Any] | None = None
    encoding: str | None = None
    bad_rows: Literal["fail", "skip"] = "fail"
    target_schema: pa.Schema | None = None  # of the catalog that the rows will join
    optional_columns: tuple[str, ...] = ()  # of that schema; they are null where a file lacks them
    exclude: tuple[Location, ...] = ()  # folders that are no input, though they lie inside an input folder
    storage_options: StorageOptions | None = None  # for the paths that index files list
