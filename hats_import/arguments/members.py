"""The arguments of the tables that are made from a catalog: margins, indexes, extensions, conversions."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from hats_core.errors import ArgumentError
from hats_core.format.properties import words
from hats_core.sky.healpix import KEY_ORDER
from hats_core.sky.pixels import Pixel
from hats_import.arguments import checks
from hats_import.arguments.runtime import DerivedArguments

USUAL_MARGIN_ARCSEC = 5.0
_ORDER_0_ARCSEC = 131922.678  # the threshold that margin order 0 stands for; each order halves it
_HALF_CIRCLE_ARCSEC = 180 * 3600


@dataclass
class MarginCacheArguments(DerivedArguments):
    """Build a margin: for each tile, the rows that lie outside it but within a threshold of it.

    Parameters
    ----------
    margin_threshold, margin_order
        The width in arcseconds (5 by default), or else the HEALPix order whose cells give it.
    fine_filtering
        Either value gives a margin that is filtered by distance.
    debug_filter_pixel_list
        Build the margin of these tiles only, from their rows only.
    """

    _: KW_ONLY
    margin_threshold: float = USUAL_MARGIN_ARCSEC
    margin_order: int = -1
    fine_filtering: bool = False
    debug_filter_pixel_list: Sequence[Any] = field(default_factory=list)

    def _check(self) -> None:
        super()._check()
        self._arcsec()
        self._only_pixels()
        checks.refuse(
            "a margin has no sky map",
            skymap_alt_orders=self.skymap_alt_orders,
            create_skymap_png=self.create_skymap_png,
        )

    def _arcsec(self) -> float:
        return margin_arcsec(self.margin_threshold, self.margin_order)

    def _only_pixels(self) -> tuple[Pixel, ...]:
        return tuple(map(Pixel.of, self.debug_filter_pixel_list or ()))


def margin_arcsec(threshold: Any, order: Any) -> float:
    if checks.whole_number("margin_order", order, -1, KEY_ORDER) >= 0:
        arcsec: float = _ORDER_0_ARCSEC / 2**order
        if (
            threshold
            and threshold != USUAL_MARGIN_ARCSEC
            and not math.isclose(threshold, arcsec, rel_tol=1e-3)
        ):
            raise ArgumentError(
                f"margin_order={order} means {arcsec:.4g} arcsec, not {threshold}. Give only one."
            )
        return arcsec
    if hasattr(threshold, "to_value"):
        threshold = threshold.to_value("arcsec")
    if not isinstance(threshold, numbers.Real) or not 0 < float(threshold) <= _HALF_CIRCLE_ARCSEC:
        raise ArgumentError(
            f"A margin's threshold must be above 0 and at most 648000 arcsec, not {threshold!r}."
        )
    return float(threshold)


@dataclass
class IndexArguments(DerivedArguments):
    """Build an index, which finds the tiles that hold a value of `indexing_column` (or of ``nest.field``).

    Parameters
    ----------
    extra_columns, include_radec, include_healpix_29, include_order_pixel
        What the index carries beside the value. Look-ups need the order and pixel.
    drop_duplicates
        Keep one of each set of identical index rows.
    compute_partition_size
        About the most bytes, in memory, of one file of the index.
    division_hints
        Values at which a new file begins, beside the cuts that the build samples.
    """

    _: KW_ONLY
    indexing_column: str = ""
    extra_columns: Sequence[str] = field(default_factory=list)
    include_healpix_29: bool = True
    include_order_pixel: bool = True
    include_radec: bool = False
    drop_duplicates: bool = True
    compute_partition_size: int = 1_000_000_000
    division_hints: Sequence[Any] | None = None

    def _check(self) -> None:
        super()._check()
        checks.require("indexing_column", self.indexing_column)
        checks.column_names("extra_columns", self.extra_columns)
        checks.whole_number("compute_partition_size", self.compute_partition_size, 100_000)
        if not (self.include_healpix_29 or self.include_order_pixel):
            raise ArgumentError(
                "An index needs include_healpix_29 or include_order_pixel, to say where rows are."
            )
        checks.refuse(
            "an index has no tiles",
            skymap_alt_orders=self.skymap_alt_orders,
            create_skymap_png=self.create_skymap_png,
            create_partition_info_png=self.create_partition_info_png,
            create_per_partition_stats=self.create_per_partition_stats,
            npix_parquet_name=self.npix_parquet_name,
            subtile_order_delta="subtile_order_delta" in (self.row_group_kwargs or {}),
        )
        if not self.create_metadata:
            raise ArgumentError("LSDB finds an index's files through _metadata. Leave create_metadata on.")


@dataclass
class ExtensionArguments(DerivedArguments):
    """Split a catalog or collection in two: a core, and an extension that takes `extension_columns`.

    Parameters
    ----------
    primary_column, join_column
        The key that joins the two: its name in the core, and in the extension if that differs.
    extension_name, extension_alias
        The extension's folder, and the name by which the collection lists it if that differs.
    """

    _: KW_ONLY
    extension_columns: Sequence[str] = field(default_factory=list)
    primary_column: str = ""
    join_column: str = ""
    extension_name: str = ""
    extension_alias: str = ""
    join_style: str = "left"
    product_type_served: str | None = None

    def _check(self) -> None:
        super()._check()
        checks.require("extension_columns", checks.column_names("extension_columns", self.extension_columns))
        checks.require("primary_column", self.primary_column)
        checks.folder_name("extension_name", self.extension_name)
        checks.folder_name("extension_alias", self.extension_alias or self.extension_name)
        checks.one_of("join_style", self.join_style, ("left", "inner"))
        for name in checks.column_names("extension_columns", self.extension_columns):
            require_listable(name)


@dataclass
class ConversionArguments(DerivedArguments):
    """Convert a HiPSCat catalog, the format before HATS. Its tiles and the order of its rows stay."""

    _: KW_ONLY
    create_thumbnail: bool = True


def require_listable(column: str) -> None:
    if words(column) != (column,):
        raise ArgumentError(
            f"A properties file cannot list the column {column!r}, whose name holds a space, comma or "
            "semicolon. Rename the column."
        )
