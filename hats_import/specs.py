"""What each kind of build is to do. Arguments freeze into these before any work."""

from __future__ import annotations

from dataclasses import dataclass

from hats_core.format.properties import Properties
from hats_core.sky.partitioning import Tiling
from hats_core.storage import Location
from hats_core.write.spec import EncodingSpec, IndexSpec, MarginSpec, TableSpec
from hats_import.readers import InputSpec


@dataclass(frozen=True)
class NestSpec:
    name: str
    input: InputSpec
    on: tuple[str, str] | None  #: the key's column in the objects and in the detections, if it was given


@dataclass(frozen=True)
class NestingSpec:
    nests: tuple[NestSpec, ...]
    sort_columns: tuple[str, ...]


@dataclass(frozen=True)
class ImportSpec:
    input: InputSpec
    expected_rows: int
    table: TableSpec
    kind: str
    sort_columns: tuple[str, ...]
    adds_keys: bool  #: whether `_healpix_29` is stored even if the input has none
    tiling: Tiling
    max_rows: int
    stats_only: bool
    nesting: NestingSpec
    tile_bytes: int | None  #: on disk; it takes the place of the tiling's threshold


@dataclass(frozen=True)
class AppendSpec:
    input: InputSpec | None
    expected_rows: int
    encoding: EncodingSpec
    pixel_threshold: int | None
    force: bool
    key: str | None
    nesting: NestingSpec


@dataclass(frozen=True)
class KeyedInput:
    """Rows that are matched with a catalog's by a key, and not by position."""

    input: InputSpec
    key: str
    expected_rows: int


@dataclass(frozen=True)
class DeleteSpec:
    rule: str | KeyedInput  #: a condition, or the keys
    dry_run: bool
    encoding: EncodingSpec


@dataclass(frozen=True)
class AddColumnsSpec:
    rows: KeyedInput
    encoding: EncodingSpec


@dataclass(frozen=True)
class CompactSpec:
    encoding: EncodingSpec
    pixel_threshold: int | None


@dataclass(frozen=True)
class InputCatalog:
    """A stored catalog that a build starts from."""

    location: Location
    reference: str  #: its path as it was given, less any secret


@dataclass(frozen=True)
class DerivedSpec:
    """A margin or an index on its own."""

    source: InputCatalog
    member: MarginSpec | IndexSpec


@dataclass(frozen=True)
class ConversionSpec:
    source: InputCatalog
    table: TableSpec


@dataclass(frozen=True)
class ExtensionSpec:
    source: InputCatalog
    table: TableSpec
    columns: tuple[str, ...]
    primary_column: str
    join_column: str
    name: str
    alias: str
    join_style: str
    product_type_served: str | None


@dataclass(frozen=True)
class MarginMember:
    location: Location
    spec: MarginSpec | None  #: None for one that exists
    arcsec: float | None


@dataclass(frozen=True)
class IndexMember:
    location: Location
    spec: IndexSpec | None
    column: str


@dataclass(frozen=True)
class CollectionSpec:
    properties: Properties
    names_itself: bool  #: whether its name takes the place of that of a collection which is added to
    pages: frozenset[str]
    main_location: Location
    main: ImportSpec | None
    margins: tuple[MarginMember, ...]
    indexes: tuple[IndexMember, ...]
    default_margin: int | None
    reuses_members: bool


ChangeSpec = AppendSpec | DeleteSpec | AddColumnsSpec | CompactSpec
BuildSpec = ImportSpec | ChangeSpec | DerivedSpec | ConversionSpec | ExtensionSpec | CollectionSpec
