"""Searches as values, for `Catalog.search` and `open_catalog(search_filter=...)`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from hats_core.arrays import Ints
from hats_core.convert import angles
from hats_core.convert.columns import column_paths
from hats_core.convert.nesting import value_type
from hats_core.dataset import StoredTable, open_table
from hats_core.errors import ArgumentError, require_columns
from hats_core.query.api.origin import Origin, beside
from hats_core.query.plan.base import Plan
from hats_core.query.plan.filters import Lookup, id_values
from hats_core.query.plan.steps import WholeTiles, Within
from hats_core.sky.healpix import ARCSEC, KEY_ORDER
from hats_core.sky.pixels import Pixel, Tiles, merge_ranges
from hats_core.sky.ranges import WHOLE_SKY
from hats_core.sky.regions import Box, Cone, Polygon, Region


class Search(ABC):
    """With `fine=False`, a search keeps the partitions that it touches whole."""

    @abstractmethod
    def _plan(self, plan: Plan, frame: str) -> Plan:
        """The search as a step on rows whose positions are in this frame."""


def _in_region(plan: Plan, region: Region, fine: bool) -> Plan:
    if not plan.shape.has_positions:
        plan.shape.require_sky("A search by position")
    return Within(plan, region.cover.outer, region) if fine else WholeTiles(plan, region.cover.outer)


def _in_ranges(plan: Plan, ranges: Ints, fine: bool) -> Plan:
    if fine and plan.shape.key_place is None and not plan.shape.has_positions:
        plan.shape.require_sky("A search by pixel")
    return (Within if fine else WholeTiles)(plan, ranges)


class ConeSearch(Search):
    """The rows within a radius of a position. See `Catalog.cone_search`."""

    def __init__(self, ra: Any, dec: Any = None, radius_arcsec: Any = None, fine: bool = True) -> None:
        if angles.is_sky_coord(ra):
            if not ra.isscalar or (dec is None) == (radius_arcsec is None):
                raise ArgumentError("With a SkyCoord, give one position and then only the radius.")
            self._centre, radius_arcsec = ra, dec if radius_arcsec is None else radius_arcsec
        else:
            self._centre = angles.to_number(ra, "deg", "ra"), angles.to_number(dec, "deg", "dec")
            angles.check_declinations(self._centre[1])
        self._arcsec, self._fine = angles.radius_in_arcsec(radius_arcsec, "radius_arcsec"), fine

    def _plan(self, plan: Plan, frame: str) -> Plan:
        ra, dec = (
            self._centre
            if isinstance(self._centre, tuple)
            else angles.sky_coord_to_degrees(self._centre, frame)
        )
        return _in_region(plan, Cone(float(ra), float(dec), self._arcsec * ARCSEC), self._fine)


class BoxSearch(Search):
    """The rows between two right ascensions and two declinations. See `Catalog.box_search`."""

    def __init__(self, ra: Any, dec: Any, fine: bool = True) -> None:
        ra, dec = angles.to_numbers(ra, "deg", "ra"), angles.to_numbers(dec, "deg", "dec")
        if ra.shape != (2,) or dec.shape != (2,) or dec[0] >= dec[1]:
            raise ArgumentError("A box needs ra=(west, east) and dec=(south, north), with south below north.")
        angles.check_declinations(dec)
        (west, east), (south, north) = (ra % 360).tolist(), dec.tolist()
        self._box, self._fine = Box((west, east), (south, north)), fine

    def _plan(self, plan: Plan, frame: str) -> Plan:
        return _in_region(plan, self._box, self._fine)


class PolygonSearch(Search):
    """The rows within a polygon of great-circle arcs. See `Catalog.polygon_search`."""

    def __init__(self, vertices: Any, fine: bool = True) -> None:
        if isinstance(vertices, list | tuple) and vertices and angles.is_sky_coord(vertices[0]):
            from astropy.coordinates import SkyCoord

            vertices = SkyCoord(list(vertices))
        if not angles.is_sky_coord(vertices):
            vertices = angles.to_numbers(vertices, "deg", "vertices")
            if vertices.shape[1:] != (2,):
                raise ArgumentError("vertices must be a list of (ra, dec) pairs, or a SkyCoord.")
            angles.check_declinations(vertices[:, 1])
        self._vertices, self._fine = vertices, fine

    def _plan(self, plan: Plan, frame: str) -> Plan:
        given = self._vertices
        ra, dec = angles.sky_coord_to_degrees(given, frame) if angles.is_sky_coord(given) else given.T
        return _in_region(plan, Polygon(np.atleast_1d(ra), np.atleast_1d(dec)), self._fine)


class MOCSearch(Search):
    """The rows within a `mocpy.MOC`. See `Catalog.moc_search`."""

    def __init__(self, moc: Any, fine: bool = True) -> None:
        if not hasattr(moc, "to_depth29_ranges"):
            raise ArgumentError(f"moc must be a mocpy.MOC, not {type(moc).__name__}.")
        self._ranges, self._fine = merge_ranges(moc.to_depth29_ranges.astype(np.int64)), fine

    def _plan(self, plan: Plan, frame: str) -> Plan:
        return _in_ranges(plan, self._ranges, self._fine)


class PixelSearch(Search):
    """The partitions, or with `fine=True` the rows, in HEALPix cells. See `Catalog.pixel_search`."""

    def __init__(self, pixels: Any, fine: bool = False) -> None:
        many = hasattr(pixels, "__iter__") and not any(map(np.isscalar, pixels := list(pixels)))
        self._ranges = merge_ranges(Tiles.of(map(Pixel.of, pixels if many else [pixels])).ranges)
        self._fine = fine

    def _plan(self, plan: Plan, frame: str) -> Plan:
        return _in_ranges(plan, self._ranges, self._fine)


class OrderSearch(Search):
    """The partitions whose HEALPix order is in a range. See `Catalog.order_search`."""

    def __init__(self, min_order: int = 0, max_order: int | None = None) -> None:
        self._orders = range(min_order, (KEY_ORDER if max_order is None else max_order) + 1)
        if not self._orders:
            raise ArgumentError(f"min_order ({min_order}) is above max_order ({max_order}). Swap them.")

    def _plan(self, plan: Plan, frame: str) -> Plan:
        return WholeTiles(plan, WHOLE_SKY, self._orders)


def id_plan(plan: Plan, origin: Origin, values: Any, given: Mapping[str, Any] | None, fine: bool) -> Plan:
    """The step of `Catalog.id_search`."""
    if not isinstance(values, Mapping):
        values = {_default_index(origin): values}
    if not values:
        raise ArgumentError("id_search needs values, such as {'id': [1, 2]}.")
    require_columns(values, column_paths(plan.shape.schema), "the catalog")
    require_columns(given or {}, values, "the values, yet index_catalogs names it")
    typed = {
        name: id_values(each, value_type(plan.shape.schema, name), name) for name, each in values.items()
    }
    found = {
        name: _given_index(given[name], plan.stored_name(name), origin)
        if given and name in given
        else origin.index(plan, name)
        for name in values
    }
    indexes = {name: index for name, index in found.items() if index}
    if not fine and not indexes:
        raise ArgumentError("fine=False needs an index, to know the partitions. Leave it out.")
    return Lookup(plan, typed, indexes, fine)


def _default_index(origin: Origin) -> str:
    about = origin.collection.properties if origin.collection else None
    if about and (about.default_index or len(about.indexes) == 1):
        return about.default_index or next(iter(about.indexes))
    raise ArgumentError("The catalog has no default index. Name the column, as in id_search({'id': 7}).")


def _given_index(given: Any, column: str | None, origin: Origin) -> StoredTable:
    if hasattr(given, "_origin"):
        table = given._origin.table
    else:
        table = open_table(beside(origin.table.location, given) if origin.table else given)
    if not table or table.kind != "index" or table.properties.index_column != column:
        raise ArgumentError(
            f"index_catalogs gives something that is no index on the stored column {column!r}."
        )
    return table
