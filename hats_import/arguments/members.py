"""The arguments of the tables that are made from a catalog: margins, indexes, extensions, conversions."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from hats_core import checks
from hats_core.errors import ArgumentError
from hats_core.sky.healpix import KEY_ORDER
from hats_core.sky.pixels import Pixel
from hats_core.write.spec import IndexLayout, IndexSpec, JobSpec, MarginSpec
from hats_import.arguments.runtime import DerivedArguments
from hats_import.specs import ConversionSpec, DerivedSpec, ExtensionSpec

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
        self._member_spec()
        checks.refuse(
            "a margin has no sky map",
            skymap_alt_orders=self.skymap_alt_orders,
            create_skymap_png=self.create_skymap_png,
        )

    def _member_spec(self) -> MarginSpec:
        only = tuple(map(Pixel.of, self.debug_filter_pixel_list or ()))
        return MarginSpec(self._table_spec(), margin_arcsec(self.margin_threshold, self.margin_order), only)

    def _spec(self, job: JobSpec) -> DerivedSpec:
        return DerivedSpec(self._source(), self._member_spec())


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

    def _member_spec(self) -> IndexSpec:
        layout = IndexLayout(
            self.indexing_column,
            checks.column_names("extra_columns", self.extra_columns),
            with_key=self.include_healpix_29,
            with_pixel=self.include_order_pixel,
            distinct=self.drop_duplicates,
            part_bytes=int(self.compute_partition_size),
        )
        hints = () if self.division_hints is None else tuple(self.division_hints)
        return IndexSpec(self._table_spec(), layout, self.include_radec, hints)

    def _spec(self, job: JobSpec) -> DerivedSpec:
        return DerivedSpec(self._source(), self._member_spec())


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
            checks.require_listable(name)

    def _spec(self, job: JobSpec) -> ExtensionSpec:
        return ExtensionSpec(
            self._source(),
            self._table_spec(),
            checks.column_names("extension_columns", self.extension_columns),
            self.primary_column,
            self.join_column or self.primary_column,
            self.extension_name,
            self.extension_alias or self.extension_name,
            self.join_style,
            self.product_type_served,
        )


@dataclass
class ConversionArguments(DerivedArguments):
    """Convert a HiPSCat catalog, the format before HATS. Its tiles and the order of its rows stay."""

    _: KW_ONLY
    create_thumbnail: bool = True

    def _spec(self, job: JobSpec) -> ConversionSpec:
        return ConversionSpec(self._source(), self._table_spec())
