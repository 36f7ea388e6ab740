"""A catalog's metadata under the names that LSDB's scripts read from `hc_structure` and `hc_collection`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from hats_core.arrays import Ints
from hats_core.convert.frames import to_frame
from hats_core.errors import ArgumentError, require_columns
from hats_core.format.layout import ORDER_COLUMN, PIXEL_COLUMN
from hats_core.format.properties import Properties
from hats_core.lsdb import statistics
from hats_core.query.api.searches import AbstractSearch, Search
from hats_core.query.catalog import Catalog
from hats_core.query.optimize import exact_name
from hats_core.query.plan.base import Plan
from hats_core.query.plan.functions import Call
from hats_core.query.plan.steps import WholeTiles
from hats_core.query.relation import Relation
from hats_core.query.run.mapping import Mapped
from hats_core.sky.healpix import KEY_COLUMN
from hats_core.sky.pixels import Pixel, Tiles, merge_ranges
from hats_core.storage import Location
from hats_core.table import StoredCollection, StoredTable

if TYPE_CHECKING:
    import pandas as pd
    from upath import UPath


#: For each attribute of hats' `TableProperties`, the same in `Properties`.
_ATTRIBUTES = {
    "catalog_name": "name",
    "catalog_type": "kind",
    "total_rows": "total_rows",
    "ra_column": "ra_column",
    "dec_column": "dec_column",
    "default_columns": "default_columns",
    "healpix_column": "healpix_column",
    "healpix_order": "healpix_order",
    "primary_catalog": "primary_table",
    "margin_threshold": "margin_arcsec",
    "primary_column": "primary_column",
    "primary_column_association": "primary_column_in_leaves",
    "join_catalog": "join_table",
    "join_column": "join_column",
    "join_column_association": "join_column_in_leaves",
    "assn_max_separation": "max_separation_arcsec",
    "contains_leaf_files": "has_leaves",
    "indexing_column": "index_column",
    "extra_columns": "index_extra_columns",
    "npix_suffix": "suffix",
    "skymap_order": "skymap_order",
    "skymap_alt_orders": "skymap_alt_orders",
    "hats_max_rows": "max_rows",
    "hats_max_bytes": "max_bytes",
    "hats_estsize": "size_kb",
    "moc_sky_fraction": "sky_fraction",
}


class CatalogInfo:
    """The properties as attributes: typed ones such as `ra_column`, and any other key as text."""

    __slots__ = ("_values",)

    def __init__(self, properties: Properties) -> None:
        keys = Properties.fields()
        typed = {name: getattr(properties, own) for name, own in _ATTRIBUTES.items()}
        if keys["has_leaves"] not in properties:
            typed["contains_leaf_files"] = None
        known = {keys["product_type"], *(keys.get(own) for own in _ATTRIBUTES.values())}
        self._values = {
            name: (list(value) or None) if isinstance(value, tuple) else value
            for name, value in typed.items()
        } | {key: text for key, text in properties.items() if key not in known}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._values:
            raise AttributeError(f"The catalog has no property {name!r}.")
        return self._values[name]

    def __dir__(self) -> list[str]:
        return [*self._values, "model_dump"]

    def model_dump(self, exclude_none: bool = False) -> dict[str, Any]:
        """Return the properties as a dictionary."""
        return {name: value for name, value in self._values.items() if value is not None or not exclude_none}

    def __repr__(self) -> str:
        return "\n".join(f"{name} {value}" for name, value in self.model_dump(exclude_none=True).items())


@dataclass(frozen=True)
class PartitionInfo:
    """The list of partitions, as both `partition_info` and `pixel_tree`."""

    _tiles: Tiles

    @property
    def pixel_list(self) -> list[Pixel]:
        return list(self._tiles)

    def get_healpix_pixels(self) -> list[Pixel]:
        return list(self._tiles)

    def get_highest_order(self) -> int:
        return int(self._tiles.orders.max(initial=0))

    get_max_depth = get_highest_order

    def calculate_fractional_coverage(self) -> float:
        return self._tiles.sky_fraction

    def to_depth29_ranges(self) -> Ints:
        return self._tiles.ranges

    def to_moc(self) -> Any:
        from mocpy import MOC

        return MOC.from_depth29_ranges(self.get_highest_order(), self._tiles.ranges.astype(np.uint64))

    def as_dataframe(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame({ORDER_COLUMN: self._tiles.orders, PIXEL_COLUMN: self._tiles.pixels})

    def __contains__(self, pixel: Any) -> bool:
        return Pixel.of(pixel) in self._tiles

    contains = __contains__

    def __len__(self) -> int:
        return len(self._tiles)


@dataclass(frozen=True)
class CatalogStructure:
    """The value of `Catalog.hc_structure`: the metadata and the partitions, as the hats package names them.

    Each `filter_...` method gives the structure of the partitions that touch a region.
    """

    relation: Relation

    @cached_property
    def _catalog(self) -> Catalog:
        return Catalog(self.relation)

    @property
    def _table(self) -> StoredTable | None:
        """The stored table that has these partitions. The result of a match has none."""
        origin = self.relation.origin
        return origin.table if self.relation.plan.source is origin.source else None

    @property
    def catalog_info(self) -> CatalogInfo:
        return CatalogInfo(self._catalog.properties)

    @property
    def catalog_name(self) -> str:
        return self._catalog.name

    @property
    def catalog_path(self) -> UPath | None:
        table = self._table
        return Location.to_upath(table.location) if table else None

    catalog_base_dir = catalog_path

    @property
    def on_disk(self) -> bool:
        return self._table is not None

    @property
    def unmodified(self) -> bool:
        plan = self.relation.plan
        return self.relation.origin.keeps_all_rows(plan) and all(
            exact_name(plan, n) for n in self.relation.names
        )

    @property
    def schema(self) -> pa.Schema:
        return self._catalog.schema

    @property
    def original_schema(self) -> pa.Schema:
        return self._catalog.original_schema

    @property
    def moc(self) -> Any:
        return self._catalog.moc

    @property
    def partition_info(self) -> PartitionInfo:
        return PartitionInfo(self.relation.tiles)

    pixel_tree = partition_info

    def has_healpix_column(self) -> bool:
        return bool({KEY_COLUMN, self._catalog.properties.healpix_column} & set(self.schema.names))

    def get_healpix_pixels(self) -> list[Pixel]:
        return self._catalog.pixels

    def get_max_coverage_order(self, default_order: int = 3) -> int:
        if not self._catalog.npartitions:
            return default_order
        return max(self.partition_info.get_highest_order(), self._catalog.properties.skymap_order or 0)

    def generate_negative_tree_pixels(self) -> list[Pixel]:
        tiles = self.relation.tiles
        return sorted(tile for tile in tiles.with_empty_sky() if tile not in tiles)

    def get_pixel_paths(self) -> list[UPath]:
        origin = self.relation.origin
        if not (table := self._table):
            raise ArgumentError(f"{self.catalog_name} is not stored, so it has no files. Write it first.")
        tiles = origin.source.tiles_in(self.relation.tiles.ranges)
        return [Location.to_upath(file) for tile in tiles for file in table.leaf_files(tile)]

    def read_pixel_to_pandas(self, pixel: Any, columns: Sequence[str] | None = None) -> pd.DataFrame:
        return to_frame(self._catalog.read_partition(pixel, columns))

    def filter_by_search(self, search: Search) -> CatalogStructure:
        return CatalogStructure(self.relation.then(search.to_plan(self.relation, fine=False)))

    def filter_from_pixel_list(self, pixels: Sequence[Any]) -> CatalogStructure:
        return self._catalog.pixel_search(pixels).hc_structure

    def filter_by_cone(self, ra: float, dec: float, radius_arcsec: float) -> CatalogStructure:
        return self._catalog.cone_search(ra, dec, radius_arcsec, fine=False).hc_structure

    def filter_by_box(self, ra: tuple[float, float], dec: tuple[float, float]) -> CatalogStructure:
        return self._catalog.box_search(ra, dec, fine=False).hc_structure

    def filter_by_polygon(self, vertices: Any) -> CatalogStructure:
        return self._catalog.polygon_search(vertices, fine=False).hc_structure

    def filter_by_moc(self, moc: Any) -> CatalogStructure:
        return self._catalog.moc_search(moc, fine=False).hc_structure

    def aggregate_column_statistics(
        self,
        exclude_hats_columns: bool = True,
        exclude_columns: Sequence[str] | None = None,
        include_columns: Sequence[str] | None = None,
        only_numeric_columns: bool = False,
        include_pixels: Sequence[Any] | None = None,
        warn_on_modified_catalog: bool = True,
    ) -> pd.DataFrame:
        """As `Catalog.aggregate_column_statistics`, whatever the default columns are."""
        selection = statistics.Selection(
            use_default_columns=False,
            exclude_hats_columns=exclude_hats_columns,
            exclude_columns=exclude_columns,
            include_columns=include_columns,
            include_pixels=include_pixels,
            only_numeric_columns=only_numeric_columns,
        )
        return statistics.column_statistics(self.relation.plan, self.relation.origin, selection)

    def per_partition_statistics(self, **options: Any) -> pd.DataFrame:
        """As `Catalog.per_partition_statistics`, whatever the default columns are."""
        return self._catalog.per_partition_statistics(use_default_columns=False, **options)

    per_pixel_statistics = per_partition_statistics

    def plot_pixels(self, **options: Any) -> tuple[Any, Any]:
        return self._catalog.plot_pixels(**options)

    def plot_moc(self, **options: Any) -> tuple[Any, Any]:
        return self._catalog.plot_coverage(**options)

    def plot_density(self, **options: Any) -> tuple[Any, Any]:
        return self._catalog.plot_density(**options)


@dataclass(frozen=True)
class ExtensionStructure:
    """One of `Catalog.extensions`."""

    properties: Properties

    @property
    def name(self) -> str:
        return self.properties.name


@dataclass(frozen=True)
class CollectionStructure:
    """The value of `Catalog.hc_collection`: the members of a collection, as the hats package names them."""

    _stored: StoredCollection
    main_catalog: CatalogStructure

    def _path(self, reference: str | None) -> UPath | None:
        return Location.to_upath(self._stored.location.resolve(reference)) if reference else None

    @property
    def collection_path(self) -> UPath:
        return Location.to_upath(self._stored.location)

    @property
    def collection_properties(self) -> Properties:
        return self._stored.properties

    @property
    def main_catalog_dir(self) -> UPath | None:
        return self._path(self._stored.properties.primary_table)

    @property
    def all_margins(self) -> list[str] | None:
        return list(self._stored.properties.margins) or None

    @property
    def default_margin(self) -> str | None:
        return self._stored.properties.default_margin

    @property
    def default_margin_catalog_dir(self) -> UPath | None:
        return self._path(self.default_margin)

    @property
    def all_indexes(self) -> dict[str, str] | None:
        return dict(self._stored.properties.indexes) or None

    @property
    def default_index_field(self) -> str | None:
        return self._stored.properties.default_index

    @property
    def default_index_catalog_dir(self) -> UPath | None:
        return self._path(self._stored.properties.indexes.get(self.default_index_field))

    @property
    def all_extensions(self) -> dict[str, str] | None:
        return dict(self._stored.properties.extensions) or None

    def get_index_dir_for_field(self, field_name: str | None = None) -> UPath | None:
        indexes, column = self._stored.properties.indexes, field_name or self.default_index_field or ""
        require_columns([column], indexes, "the collection's indexes")
        return self._path(indexes[column])

    def get_extension_path(self, extension_alias: str) -> UPath:
        extensions = self._stored.properties.extensions
        if extension_alias not in extensions:
            raise ArgumentError(f"The collection has no extension {extension_alias!r}. See all_extensions.")
        return Location.to_upath(self._stored.location.resolve(extensions[extension_alias]))

    def get_margin_thresholds(self) -> dict[str, float]:
        margins = zip(self._stored.properties.margins, self._stored.margins, strict=True)
        return {name: table.properties.margin_arcsec for name, table in margins}

    def get_healpix_pixels(self) -> list[Pixel]:
        return self.main_catalog.get_healpix_pixels()


def user_search_plan(relation: Relation, search: AbstractSearch) -> Plan:
    """For a search of a user's own, which chooses partitions from the structure, and rows from frames."""
    structure = CatalogStructure(relation)
    tiles = Tiles.of(search.filter_hc_catalog(structure).get_healpix_pixels())
    plan = WholeTiles(relation.plan, merge_ranges(tiles.ranges))
    if not search.fine:
        return plan
    return Mapped.with_same_columns(plan, Call(search.search_points, (structure.catalog_info,), {}))
