"""The lazy catalog. Each method checks its arguments, adds a step to the plan, and reads no rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, Concatenate, NoReturn, ParamSpec, TypeVar, Unpack, overload

import pyarrow as pa

from hats_core.arrays import empty_table
from hats_core.convert.columns import column_paths, select
from hats_core.convert.frames import to_frame
from hats_core.convert.to_astropy import to_astropy_table
from hats_core.errors import ArgumentError, ColumnError, counted, require_columns
from hats_core.format.properties import Properties
from hats_core.query.api import display, functions, searches
from hats_core.query.api.columns import Lazy, LazyColumn, Owner, assign_columns, mask_plan, select_column
from hats_core.query.api.coverage import covering_moc
from hats_core.query.api.in_memory import plain_relation, table_relation
from hats_core.query.api.mapped_series import MappedSeries
from hats_core.query.api.naming import Naming
from hats_core.query.api.partitions import Partitions
from hats_core.query.plan.base import Plan
from hats_core.query.plan.explode import explode_plan
from hats_core.query.plan.expressions import dropna_plan, query_plan, sort_plan
from hats_core.query.plan.functions import Call, correct_columns
from hats_core.query.plan.nest_lists import nest_lists_plan
from hats_core.query.plan.results import ColumnsDiffer
from hats_core.query.plan.steps import Select, WholeTiles, renamed, selected, without
from hats_core.query.relation import Origin, Relation
from hats_core.query.run import previews, running, summaries
from hats_core.query.run.filled_tiles import FilledTiles
from hats_core.query.run.mapping import Mapped, with_checked_positions
from hats_core.query.run.running import Estimate, RunOptions, refuse_unknown, with_keys
from hats_core.sky.healpix import KEY_COLUMN
from hats_core.sky.pixels import Pixel
from hats_core.sky.ranges import WHOLE_SKY, pixel_to_ranges
from hats_core.storage import PathLike, StorageOptions

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from nested_pandas import NestedFrame
    from upath import UPath

    from hats_core.lsdb.algorithms import AbstractCrossmatchAlgorithm
    from hats_core.lsdb.structure import CatalogStructure, CollectionStructure, ExtensionStructure
    from hats_core.query.api.joining import JoinRule
    from hats_core.query.api.matching import MatchRule
    from hats_core.query.api.outputs import WriteOptions
    from hats_core.query.api.pictures import Pictures
    from hats_core.query.api.summaries import Summaries
    from hats_core.query.run.explaining import Explanation

P = ParamSpec("P")
R = TypeVar("R")


def _explains_suffixes(method: Callable[Concatenate[Catalog, P], R]) -> Callable[Concatenate[Catalog, P], R]:
    """Let a method say so if a column is missing only because a match spared it its suffix."""

    @wraps(method)
    def run(self: Catalog, /, *args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return method(self, *args, **kwargs)
        except ColumnError as error:
            if name := self._relation.without_suffix(error.column):
                raise ColumnError(
                    f"There is no column {error.column!r}, since by default only names that clash get a "
                    f"suffix. Use {name!r}, or give the match or the join suffix_method='all_columns'."
                ) from None
            raise

    return run


def _learns_columns(method: Callable[Concatenate[Catalog, P], R]) -> Callable[Concatenate[Catalog, P], R]:
    """Let a method that runs the query start again when a function's columns prove to be others."""

    @_explains_suffixes
    @wraps(method)
    def run(self: Catalog, /, *args: P.args, **kwargs: P.kwargs) -> R:
        while True:
            try:
                return method(self, *args, **kwargs)
            except ColumnsDiffer as error:
                self = self._then(correct_columns(self._plan, error))

    return run


class Catalog:
    """A table on the sky, and the steps to apply to it.

    Get one from `open_catalog`, `from_dataframe` or `from_astropy`. A catalog never changes: each step
    returns a new one, and no rows are read until `compute`, `head` or another method asks for a result.

    Angles are numbers in the unit that their name gives, or else in degrees. Astropy quantities work too.

    Examples
    --------
    >>> gaia = hats_core.open_catalog("gaia", columns=["source_id", "parallax"])
    >>> pleiades = gaia.cone_search(56.75, 24.12, radius_arcsec=3600).query("parallax > 7")
    >>> frame = pleiades.compute()
    """

    def __init__(self, relation: Relation) -> None:
        self._relation = relation
        self._plan, self._origin, self._about = relation.plan, relation.origin, relation.about

    def _then(self, plan: Plan, name: str | None = None) -> Catalog:
        return Catalog(self._relation.then(plan, name))

    # ---- What the catalog holds ----

    @property
    def name(self) -> str:
        """The catalog's name, which also gives its columns their suffix in a match."""
        return self._about.name

    @property
    def version(self) -> int | None:
        """The version that was opened, the first being 1. A table in memory has None."""
        return self._origin.table.version if self._origin.table else None

    @property
    def properties(self) -> Properties:
        """The keys of the properties file. After a step, those that it may have made untrue are left out."""
        return self._relation.properties

    @property
    def schema(self) -> pa.Schema:
        """The schema of `to_arrow`. A field's unit, description and UCD are in its metadata."""
        return self._plan.shape.result_schema

    @property
    def columns(self) -> list[str]:
        """The names of the columns of `compute`, which leave out its index."""
        return display.ColumnNames(self._plan.shape.schema.names)

    @property
    def dtypes(self) -> pd.Series:
        """The pandas types of `columns`."""
        return self.meta.dtypes

    @property
    def nested_columns(self) -> list[str]:
        """The names of the columns that hold a table in each row, such as light curves."""
        return to_frame(empty_table(self._plan.shape.schema)).nested_columns

    @property
    def all_columns(self) -> list[str]:
        """The names of all columns that were available at opening, whether selected or not."""
        return self._plan.source.shape.schema.names

    @property
    def exploded_columns(self) -> list[str]:
        """The names of `columns`, and then those of their nested fields, as ``nest.field``."""
        names = self.columns
        return [*names, *(path for path in column_paths(self._plan.shape.schema) if path not in names)]

    @property
    def meta(self) -> NestedFrame:
        """A frame with no rows, and the columns, types and index of `compute`."""
        return self._framed(empty_table(with_keys(self._plan.shape).result_schema))

    @property
    def original_schema(self) -> pa.Schema:
        """The schema of the table that was opened, with all its columns."""
        return self._origin.source.shape.result_schema

    @property
    def hc_structure(self) -> CatalogStructure:
        """The metadata under the names of the hats package, such as ``catalog_info.ra_column``."""
        from hats_core.lsdb.structure import CatalogStructure

        return CatalogStructure(self._relation)

    @property
    def hc_collection(self) -> CollectionStructure | None:
        """The members of the collection that was opened, if one was, under the names of the hats package."""
        from hats_core.lsdb.structure import CollectionStructure

        stored = self._origin.collection
        return CollectionStructure(stored, self.hc_structure) if stored else None

    def rename_catalog(self, name: str) -> Catalog:
        """Give the catalog another name, and its margin one to match.

        Parameters
        ----------
        name : str

        Returns
        -------
        Catalog
        """
        if not name or not isinstance(name, str):
            raise ArgumentError(f"A catalog's name must be some text, not {name!r}.")
        return Catalog(
            Relation(self._plan, self._origin.with_margin_named(name), self._about.replace(name=name))
        )

    @property
    def pixels(self) -> list[Pixel]:
        """The partitions that may hold rows, in sky order. Each has an `order` and a `pixel`."""
        return list(self._relation.tiles)

    def get_healpix_pixels(self) -> list[Pixel]:
        """Return the partitions that may hold rows, in sky order: the same list as `pixels`."""
        return self.pixels

    get_ordered_healpix_pixels = get_healpix_pixels

    @property
    def npartitions(self) -> int:
        """The number of partitions that may hold rows."""
        return len(self._relation.tiles)

    @cached_property
    def moc(self) -> Any:
        """A `mocpy.MOC` outside which there are no rows, from the sky map, the tiles and any searches."""
        return covering_moc(self._plan, self._origin)

    def __len__(self) -> int:
        if not self._origin.keeps_all_rows(self._plan):
            raise ArgumentError(
                "The number of rows is not known until they are read. Use aggregate('count')."
            )
        return self._plan.count(WHOLE_SKY, surely=True)

    def __bool__(self) -> bool:
        return True

    def _heading(self) -> str:
        tiles = None if self._plan.awaits_lookup else len(self._relation.tiles)
        return display.heading(
            self.name, self._about.kind, self.properties.total_rows, tiles, self._plan.shape.schema
        )

    def _shown_statistics(self) -> pd.DataFrame | None:
        if not self._origin.shows_statistics:
            return None
        from hats_core.lsdb.statistics import has_stored_values

        if not has_stored_values(self._plan, self._origin):
            return None
        return self.aggregate_column_statistics(use_default_columns=False)

    def __repr__(self) -> str:
        return display.as_text(self._heading(), self._plan.shape.schema, self._shown_statistics())

    def _repr_html_(self) -> str:
        return display.as_html(self._heading(), self._plan.shape.schema, self._shown_statistics())

    def estimate_size(self) -> Estimate:
        """Print and return the size of the result, estimated from metadata without reading rows.

        The estimate ignores what `query` drops, and gives each row of a join `n_neighbors` partners, or one.

        Returns
        -------
        Estimate
            The number of `partitions`, and about the most `rows` and `nbytes` of memory.
        """
        estimate = running.estimate(self._plan)
        print(f"{estimate} and {counted(len(self.columns), 'column')}.")
        return estimate

    def explain(self) -> Explanation:
        """Say which tiles the query will read, and about how many bytes. Only metadata is fetched.

        It counts the pages that statistics do not rule out, so a filter or a match may need fewer.

        Returns
        -------
        Explanation
            `nbytes` in all, and `reads`: for each stored table its `name`, `pixels`, `columns` and `nbytes`.

        Examples
        --------
        >>> gaia.cone_search(56.75, 24.12, 60)[["parallax"]].explain()
        """
        from hats_core.query.run.explaining import explain_plan

        return explain_plan(self._plan)

    def est_size(self) -> float:
        """Estimate the size on disk, from the shares of the stored rows and bytes that are selected.

        Returns
        -------
        float
            In KiB. If the properties state no size, it is that of `estimate_size`.
        """
        from hats_core.lsdb import statistics

        return statistics.scaled_size_kb(self._plan, self._origin)

    @cached_property
    def margin(self) -> Catalog | None:
        """The margin, with the same steps applied, if there is one."""
        if not (margin := self._origin.margin_of(self._plan)):
            return None
        source = margin.plan.source
        origin = Origin(source, margin.properties, getattr(source, "table", None))
        return Catalog(Relation(margin.plan, origin, margin.properties))

    # ---- Columns and conditions ----

    @overload
    def __getitem__(self, columns: str) -> LazyColumn: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self, columns: Sequence[str] | Lazy) -> Catalog: ...
    @_explains_suffixes
    def __getitem__(self, columns: str | Sequence[str] | Lazy) -> LazyColumn | Catalog:
        """Take one column, keep some columns, or keep the rows of a mask.

        Parameters
        ----------
        columns : str, list of str, or a lazy column of booleans
            A name may be that of a ``nest.field``. Searches and matches work without position columns too.

        Returns
        -------
        Catalog, or a lazy column for one name

        Examples
        --------
        >>> gaia[(gaia["mag"] < 19) & gaia["parallax"].notna()][["source_id", "mag"]]
        >>> gaia["mag"].mean().compute()
        """
        if isinstance(columns, str):
            return select_column(Owner(self._relation, Catalog), columns)
        if isinstance(columns, Lazy):
            return self._then(mask_plan(self._plan, columns))
        names: list[Any] = list(columns) if hasattr(columns, "__iter__") else [columns]
        if not all(isinstance(name, str) for name in names):
            raise ArgumentError(
                "Brackets take a column's name, a list of names, or a mask made from the catalog's own "
                "columns, as in catalog[catalog['mag'] < 19]. For the first rows, use head()."
            )
        return self._then(selected(self._plan, names))

    @_explains_suffixes
    def assign(self, /, **columns: Any) -> Catalog:
        """Add or replace columns. Each is computed only when a result needs it.

        Parameters
        ----------
        **columns : str, lazy column, callable or single value
            Text is an expression, as for `query`, and may use the columns assigned before it. A callable
            takes the catalog and returns one of the others. A name such as ``"lc.flux"`` makes a field.

        Returns
        -------
        Catalog

        Examples
        --------
        >>> gaia.assign(colour="bp - rp", absolute="g + 5 * log10(parallax) - 10").query("colour > 2")
        """
        return self._then(assign_columns(Owner(self._relation, Catalog), columns))

    @_explains_suffixes
    def drop(self, columns: str | Sequence[str], errors: str = "raise") -> Catalog:
        """Leave out columns, or fields of nested columns.

        Parameters
        ----------
        columns : str or list of str
            Column names, or ``nest.field`` names.
        errors : {"raise", "ignore"}
            What to do about a name that is not in the catalog.

        Returns
        -------
        Catalog
        """
        if errors not in ("raise", "ignore"):
            raise ArgumentError(f"errors must be 'raise' or 'ignore', not {errors!r}.")
        names = [columns] if isinstance(columns, str) else list(columns)
        return self._then(without(self._plan, names, must_exist=errors != "ignore"))

    @_explains_suffixes
    def rename(self, columns: Mapping[str, str] | Callable[[str], str]) -> Catalog:
        """Rename columns.

        Parameters
        ----------
        columns : dict or callable
            The new name for each old one, which may be a ``nest.field``, or a function from a column's old
            name to the new.

        Returns
        -------
        Catalog
        """
        names = columns if isinstance(columns, Mapping) else {name: columns(name) for name in self.columns}
        return self._then(renamed(self._plan, names))

    @_explains_suffixes
    def query(self, expr: str) -> Catalog:
        """Keep the rows for which a condition is true, and so neither false nor unknown.

        Parameters
        ----------
        expr : str
            As in pandas. A condition on ``nest.field`` keeps every row, with the elements that meet it.
            A reduction of one, as in ``lc.mag.std() > 0.1``, is over each row's own elements.

        Returns
        -------
        Catalog

        Examples
        --------
        >>> gaia.query("mag < 19 and kind == 'star' and (flags & 4) == 0")
        """
        return self._then(query_plan(self._plan, expr))

    @_explains_suffixes
    def dropna(
        self,
        *,
        subset: str | Sequence[str] | None = None,
        how: str | None = None,
        thresh: int | None = None,
        on_nested: str | None = None,
    ) -> Catalog:
        """Leave out the rows, or the elements of a nested column, that have null or NaN.

        Parameters
        ----------
        subset : str or list of str, optional
            The columns to look at; by default all. With ``nest.field`` names, elements are left out.
        how : {"any", "all"}, optional
            Whether one missing value is enough, as by default, or all must be missing.
        thresh : int, optional
            In place of `how`, the fewest values that must be there.
        on_nested : str, optional
            A nested column whose elements are left out, by all its fields or by those in `subset`.

        Returns
        -------
        Catalog

        Examples
        --------
        >>> gaia.dropna(subset=["parallax", "rv"])
        """
        names = [subset] if isinstance(subset, str) else subset
        return self._then(dropna_plan(self._plan, names, on_nested, how, thresh))

    def sort_values(self, by: str | Sequence[str], *, ascending: bool | Sequence[bool] = True) -> Catalog:
        """Sort the elements of a nested column within each row. The rows stay in sky order.

        Parameters
        ----------
        by : str or list of str
            ``nest.field`` names. Missing values go last, and ties keep their order.
        ascending : bool or list of bool, default True

        Returns
        -------
        Catalog

        Examples
        --------
        >>> ztf.sort_values(["lc.band", "lc.mjd"])
        """
        return self._then(sort_plan(self._plan, [by] if isinstance(by, str) else by, ascending))

    @_explains_suffixes
    def nest_lists(
        self,
        base_columns: Sequence[str] | None = None,
        list_columns: Sequence[str] | None = None,
        name: str = "nested",
    ) -> Catalog:
        """Pack columns of lists, which are equally long in each row, into one nested column.

        Parameters
        ----------
        base_columns : list of str, optional
            The columns to keep as they are; by default all the others.
        list_columns : list of str, optional
            The columns to pack; by default all but `base_columns` or, without those, all that hold lists.
        name : str, default "nested"

        Returns
        -------
        Catalog

        Examples
        --------
        >>> ztf.nest_lists(list_columns=["mjd", "mag", "magerr"], name="lc").query("lc.magerr < 0.1")
        """
        return self._then(nest_lists_plan(self._plan, base_columns, list_columns, name))

    @_explains_suffixes
    def explode(self, column: str) -> Catalog:
        """Give each element of a nested column, or of a column of lists, a row of its own.

        Parameters
        ----------
        column
            Its fields become columns. One whose name is taken, such as ``ra``, becomes ``lc_ra``.

        Returns
        -------
        Catalog
            Each element has the other columns and the position of its row. A row with none is left out.

        Examples
        --------
        >>> objects[["id", "lc"]].explode("lc").write_table("detections.fits")
        """
        return self._then(explode_plan(self._plan, column))

    # ---- Searches ----

    @_explains_suffixes
    def search(self, search: searches.AbstractSearch) -> Catalog:
        """Apply a search that was made beforehand.

        Parameters
        ----------
        search : ConeSearch, BoxSearch, PolygonSearch, MOCSearch, PixelSearch, OrderSearch or IndexSearch
            Or one of your own, derived from `AbstractSearch`. Searches by position combine with ``|``,
            ``&`` and ``~``.

        Returns
        -------
        Catalog

        Examples
        --------
        >>> gaia.search(ConeSearch(56.75, 24.12, 7200) & ~ConeSearch(56.75, 24.12, 3600))
        """
        if not isinstance(search, searches.AbstractSearch):
            raise ArgumentError(
                f"Expected a search such as hats_core.ConeSearch, not {type(search).__name__}."
            )
        if isinstance(search, searches.Search) and not search.is_overridden:
            plan = search.to_plan(self._relation, search.fine)
            picks_partitions = isinstance(search, searches.PixelSearch) and not search.fine
            is_by_position = isinstance(search, searches.SkySearch) and not picks_partitions
            return self._then(with_checked_positions(plan) if is_by_position else plan)
        from hats_core.lsdb.structure import user_search_plan

        return self._then(user_search_plan(self._relation.then(with_checked_positions(self._plan)), search))

    def cone_search(
        self,
        ra: Any,
        dec: Any = None,
        radius_arcsec: Any = None,
        fine: bool = True,
        *,
        frame: str | None = None,
    ) -> Catalog:
        """Keep the rows within a radius of a position, or of any of many. Each row is kept once.

        Parameters
        ----------
        ra, dec : float or array of float
            The centre or the centres, in degrees. A `SkyCoord` may stand for both.
        radius_arcsec : float or array of float
            One for all the centres, or one for each.
        fine : bool, default True
            With False, keep every row of the partitions that the region touches.
        frame : {"icrs", "galactic", "ecliptic"}, optional
            The frame that the numbers are in. It is ICRS by default, and must be given for a catalog in
            another frame.

        Returns
        -------
        Catalog

        Examples
        --------
        >>> gaia.cone_search(56.75, 24.12, radius_arcsec=3600).compute()
        >>> gaia.cone_search(SkyCoord("03h47m", "+24d07m"), 1 * u.deg).compute()
        >>> gaia.cone_search(targets["ra"], targets["dec"], radius_arcsec=5).compute()
        """
        return self.search(searches.ConeSearch(ra, dec, radius_arcsec, fine, frame=frame))

    def box_search(self, ra: Any, dec: Any, fine: bool = True, *, frame: str | None = None) -> Catalog:
        """Keep the rows between two longitudes and two latitudes, edges included.

        Parameters
        ----------
        ra : (float, float)
            The west and east edges in degrees. ``(350, 10)`` crosses RA 0.
        dec : (float, float)
            The south and north edges in degrees.
        fine : bool, default True
            With False, keep every row of the partitions that the region touches.
        frame : {"icrs", "galactic", "ecliptic"}, optional
            As in `cone_search`.

        Returns
        -------
        Catalog

        Examples
        --------
        >>> gaia.box_search(ra=(350, 10), dec=(-5, 5)).compute()
        >>> gaia.box_search((10, 20), (-2, 2), frame="galactic").compute()
        """
        return self.search(searches.BoxSearch(ra, dec, fine, frame=frame))

    def polygon_search(self, vertices: Any, fine: bool = True, *, frame: str | None = None) -> Catalog:
        """Keep the rows inside a polygon whose sides are arcs of great circles.

        Parameters
        ----------
        vertices : list of (ra, dec), or SkyCoord
            The corners in degrees, in either direction. The polygon may be concave, but must fit in a
            hemisphere.
        fine : bool, default True
            With False, keep every row of the partitions that the region touches.
        frame : {"icrs", "galactic", "ecliptic"}, optional
            As in `cone_search`.

        Returns
        -------
        Catalog

        Examples
        --------
        >>> gaia.polygon_search([(10, 0), (12, 0), (11, 2)]).compute()
        """
        return self.search(searches.PolygonSearch(vertices, fine, frame=frame))

    def moc_search(self, moc: Any, fine: bool = True, *, frame: str | None = None) -> Catalog:
        """Keep the rows inside a multi-order coverage map.

        Parameters
        ----------
        moc : mocpy.MOC
        fine : bool, default True
            With False, keep every row of the partitions that the region touches.
        frame : {"icrs", "galactic", "ecliptic"}, optional
            The frame of its cells, as in `cone_search`.

        Returns
        -------
        Catalog
        """
        return self.search(searches.MOCSearch(moc, fine, frame=frame))

    def pixel_search(self, pixels: Any, fine: bool = False, *, frame: str | None = None) -> Catalog:
        """Keep the partitions that overlap some HEALPix cells.

        Parameters
        ----------
        pixels : (order, pixel), Pixel, or a list of them
            Cells in nested numbering. They need not be partitions of the catalog.
        fine : bool, default False
            With True, keep only the rows inside the cells.
        frame : {"icrs", "galactic", "ecliptic"}, optional
            The frame of the cells. By default it is the catalog's own, as for its partitions.

        Returns
        -------
        Catalog
        """
        return self.search(searches.PixelSearch(pixels, fine, frame=frame))

    def order_search(self, min_order: int = 0, max_order: int | None = None) -> Catalog:
        """Keep the partitions whose HEALPix order is in a range. Denser sky has higher orders.

        Parameters
        ----------
        min_order : int, default 0
        max_order : int, optional
            The highest order to keep; by default there is no limit.

        Returns
        -------
        Catalog
        """
        return self.search(searches.OrderSearch(min_order, max_order))

    def id_search(
        self, values: Any, index_catalogs: Mapping[str, Any] | None = None, fine: bool = True
    ) -> Catalog:
        """Keep the rows that have one of the given values in each given column.

        Parameters
        ----------
        values : dict, value or list
            Such as ``{"id": 7}`` or ``{"id": [7, 8]}``. Bare values are for the collection's default index.
        index_catalogs : dict, optional
            For a column, the index to use, as a path or an opened catalog. By default the collection's index
            is used, and a column that has none is scanned.
        fine : bool, default True
            With False, keep every row of the partitions that the index names.

        Returns
        -------
        Catalog

        Examples
        --------
        >>> gaia.id_search({"source_id": [66714384141781760, 65205373152172032]}).compute()
        """
        return self.search(searches.IndexSearch(values, index_catalogs, fine))

    # ---- Partitions ----

    @property
    def partitions(self) -> Partitions[Catalog]:
        """Index this by number, slice, pixel or a list, for a catalog of those partitions alone."""
        return Partitions(self._relation, Catalog)

    def get_partition(self, order: int, pixel: int) -> Catalog:
        """Keep one partition.

        Parameters
        ----------
        order, pixel : int
            Those of one of `pixels`.

        Returns
        -------
        Catalog
        """
        if (tile := Pixel.of((order, pixel))) not in self._relation.tiles:
            raise ArgumentError(
                f"{self.name} has no partition {tile}. Take one of its `pixels`, or use pixel_search."
            )
        return self.pixel_search(tile)

    def prune_empty_partitions(self, **options: Unpack[RunOptions]) -> Catalog:
        """Leave out the partitions that have no rows. They are found when `pixels` or a result is asked for.

        Parameters
        ----------
        **options
            Those of `compute`, for that pass over the partitions.

        Returns
        -------
        Catalog
        """
        running.checked_resources(options)
        return self._then(FilledTiles(self._plan, options))

    # ---- Functions of your own ----

    def map_partitions(
        self,
        func: Callable[..., Any],
        *args: Any,
        meta: Any = None,
        include_pixel: bool = False,
        compute_single_partition: bool = False,
        partition_index: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Apply ``func(frame, *args, **kwargs)`` to each partition that has rows, as a nested-pandas frame.

        Parameters
        ----------
        func
            Returns a frame or a dictionary, or else a series or a number. Rows must stay in their
            partition. It may run in several threads or processes at once, and more than once for a partition.
        meta
            A frame, an Arrow schema, or a mapping from names to types, that describes the result. By
            default `func` is tried on an empty frame, and real rows correct what that shows.
        include_pixel
            Pass the partition's pixel after the frame.
        compute_single_partition
            Call `func` now, in this thread, on one partition, as for a debugger.
        partition_index : int or Pixel, default 0
            That partition.

        Returns
        -------
        Catalog, or a lazy column if `func` returns a series or a number
            With `compute_single_partition`, a result that is no frame is returned as it is.

        Examples
        --------
        >>> gaia.map_partitions(lambda frame: frame.assign(distance=1000 / frame["parallax"]))
        >>> gaia.map_partitions(lambda frame: {"rows": len(frame)}).compute()
        """
        call = functions.partition_call(func, args, kwargs)
        if compute_single_partition:
            one = self.partitions[0 if partition_index is None else partition_index]
            result = call(one.compute(progress_bar=False), *one.pixels * include_pixel)
            is_frame = hasattr(result, "iloc") and result.ndim == 2
            return one._then(functions.result_plan(one._plan, result, meta)) if is_frame else result
        if partition_index is not None:
            raise ArgumentError(
                "partition_index needs compute_single_partition=True. Or use partitions[...]."
            )
        step = Mapped.of(self._plan, call, meta, include_pixel=include_pixel)
        if (name := step.series_name) is not None:
            return MappedSeries(Owner(self._relation.then(step), Catalog), name)
        return self._then(step)

    @_learns_columns
    def map_rows(
        self,
        func: Callable[..., Any],
        columns: str | Sequence[str] | None = None,
        *,
        meta: Any = None,
        row_container: str = "dict",
        output_names: str | Sequence[str] | None = None,
        infer_nesting: bool = True,
        append_columns: bool = False,
        **kwargs: Any,
    ) -> Catalog:
        """Apply a function to each row, with the fields of its nested columns as NumPy arrays.

        Parameters
        ----------
        func : callable
            Returns a dictionary, a tuple or one value. It may run on several threads or processes at once.
        columns : str or list of str, optional
            The columns and ``nest.field`` names that it gets; by default all. No others are read for it.
        meta : dict, frame or Arrow schema, optional
            The names and types of its outputs, such as ``{"mean": float}``. Without it, the function is tried
            on the first row now.
        row_container : {"dict", "args"}
            Call ``func({name: value, ...}, **kwargs)``, or ``func(value, ..., **kwargs)``.
        output_names : str or list of str, optional
            Names for the outputs, in their order, in place of any that `func` gives them.
        infer_nesting : bool, default True
            An output called ``nest.field`` is an array, and becomes a field of that nested column.
        append_columns : bool, default False
            Keep the catalog's columns, and add the outputs to them.

        Returns
        -------
        Catalog

        Examples
        --------
        >>> def amplitude(mag):
        ...     return np.ptp(mag) if len(mag) else None
        >>> ztf.map_rows(amplitude, "lc.mag", row_container="args", meta={"amplitude": float}).compute()
        """
        options = functions.RowOptions(
            columns, meta, row_container, output_names, infer_nesting, append_columns
        )
        return self._then(functions.map_rows_plan(self._plan, Call(func, (), kwargs), options))

    def merge_map(
        self, map_catalog: Catalog, func: Callable[..., Any], *args: Any, meta: Any = None, **kwargs: Any
    ) -> Catalog:
        """Apply a function to the rows and a map, such as one of dust, wherever both have partitions.

        Parameters
        ----------
        map_catalog : Catalog
        func : callable
            Called as ``func(frame, map_frame, pixel, map_pixel, *args, **kwargs)``. `frame` has the rows that
            lie in both partitions, and `map_frame` is the map's whole partition.
        meta : optional
            As in `map_partitions`.

        Returns
        -------
        Catalog
        """
        from hats_core.lsdb.merges import merge_map_plan

        call = functions.partition_call(func, args, kwargs)
        return self._then(merge_map_plan(self._relation, relation_of(map_catalog), call, meta))

    # ---- Matches and joins ----

    @_explains_suffixes
    def at_epoch(
        self, new_epoch: Any, *, pmra: str | None = None, pmdec: str | None = None, epoch: Any = None
    ) -> Catalog:
        """Move the positions by their proper motions, for a search or a match at another epoch.

        Each star moves along a straight line in space, with no radial velocity. A null motion is none.

        Parameters
        ----------
        new_epoch : float, str or astropy.time.Time
            A Julian year, such as 2000.0 or ``"J2000"``.
        pmra, pmdec : str, optional
            The columns of motion, the first with cos(dec) included. By default they are found by name or
            UCD. They are in mas/yr, unless their unit says otherwise.
        epoch : float, str or astropy.time.Time, optional
            The epoch of the positions, or the column that has it. By default the catalog's
            ``hats_coordinate_epoch``, or else a column such as ``ref_epoch``.

        Returns
        -------
        Catalog
            Each row has its new position and ``_healpix_29``, and lies in that partition.

        Examples
        --------
        >>> gaia.at_epoch(2000.0, epoch=2016.0).crossmatch(twomass, radius_arcsec=1)
        """
        from hats_core.query.api.epochs import move_to_epoch

        return self._then(move_to_epoch(self._relation, new_epoch, pmra, pmdec, epoch))

    def offset(self, *, north_arcsec: Any = 0, east_arcsec: Any = 0) -> Catalog:
        """Move every position by the same angle, as for the rate of chance matches.

        Parameters
        ----------
        north_arcsec, east_arcsec : float, default 0
            True angles on the sky, along the axes of the catalog's frame. Rows move along great circles.

        Returns
        -------
        Catalog
            Each row has its new position and ``_healpix_29``, and lies in that partition.

        Examples
        --------
        >>> by_chance = xray.offset(north_arcsec=60).crossmatch(gaia, radius_arcsec=5)
        """
        from hats_core.query.api.epochs import shift_plan

        return self._then(shift_plan(self._relation, east_arcsec, north_arcsec))

    def find_groups(self, radius_arcsec: Any) -> Catalog:
        """Find groups by friends of friends: two rows within the radius of each other are in one group.

        Parameters
        ----------
        radius_arcsec : float
            The linking length. A group may be far wider, and span any number of partitions.

        Returns
        -------
        Catalog
            Every row, with ``_group_size`` and ``_group_id``, which is the least ``_healpix_29`` in its
            group. A row with no friend is a group of one. For a row with no position both are null.

        Examples
        --------
        >>> duplicates = survey.find_groups(radius_arcsec=0.5).query("_group_size > 1")
        """
        from hats_core.query.api.matching import groups_plan

        return self._then(with_checked_positions(groups_plan(self._relation, radius_arcsec)))

    def crossmatch(
        self,
        other: Any,
        *,
        radius_arcsec: Any = None,
        n_neighbors: int | str | None = None,
        min_radius_arcsec: Any = None,
        errors: Sequence[Any] | None = None,
        max_sigma: float | None = None,
        epoch: Any = None,
        exclude_self: bool = False,
        algorithm: AbstractCrossmatchAlgorithm | None = None,
        how: str = "inner",
        one_to_one: bool = False,
        require_right_margin: bool = False,
        suffixes: tuple[str, str] | None = None,
        suffix_method: str | None = None,
        output_catalog_name: str | None = None,
        log_changes: bool = True,
        **refused: Any,
    ) -> Catalog:
        """Pair each row with its nearest rows in another catalog. The result is complete, margin or not.

        Parameters
        ----------
        other : Catalog, or a table that `from_dataframe` or `from_astropy` takes
        radius_arcsec : float or str, default 1
            Or an expression that gives each row its own, such as ``"3 * r50"``. It uses the columns of one
            side: the left, if both have them. A row whose radius is missing has no partner.
        n_neighbors : int or "all", default 1
            The most partners that a row gets, the best first. Their distance is in ``_dist_arcsec``.
        min_radius_arcsec : float, optional
            Only rows farther than this are partners.
        errors : (str or float, str or float), optional
            For each side, a column or an expression of position errors, or one error for all, in arcseconds
            unless a unit says otherwise. ``_dist_sigma`` is the distance over the two errors added in
            quadrature, and the best partner is then the one of fewest sigmas.
        max_sigma : float, optional
            Only rows within this many sigmas are partners. A row with no error then has none.
        epoch : float, str or astropy.time.Time, optional
            Needed if the sides state different epochs. A Julian year moves each side that has proper motions
            to it. A column of one side gives each of its rows its own date, as a Julian year or a time, and
            the other side's rows are compared where they were then. ``"ignore"`` matches as stored.
        exclude_self : bool, default False
            For two sides that come from one catalog: no row is its own partner. Its duplicates still are.
        algorithm : AbstractCrossmatchAlgorithm, optional
            A match of your own, in place of the arguments above.
        how : {"inner", "left", "outer", "anti"}
            ``left`` also keeps the rows with no partner, and ``anti`` keeps only those. ``outer`` keeps,
            besides, those of `other` that are no row's partner, and adds each row's position as ``_ra`` and
            ``_dec``.
        one_to_one : bool, default False
            Keep only the pairs in which each row is the other's best.
        require_right_margin : bool, default False
            Refuse `other` unless it has a margin as wide as the radius.
        suffixes : (str, str), optional
            For the two sides; by default, from their names.
        suffix_method : {"overlapping_columns", "all_columns"}
            Which columns get a suffix; by default, those whose names clash.
        output_catalog_name : str, optional
        log_changes : bool, default True
            Log the renamed columns, at level INFO.

        Returns
        -------
        Catalog

        Examples
        --------
        >>> ztf.crossmatch(gaia, radius_arcsec=1).compute()
        >>> xray.crossmatch(gaia, radius_arcsec=10, errors=("pos_err", 0.01), max_sigma=3)
        >>> gaia.crossmatch(twomass, radius_arcsec=1, epoch=2000.0)
        >>> gaia.crossmatch(gaia, radius_arcsec=60, exclude_self=True)
        """
        from hats_core.query.api.matching import MatchRule

        refuse_unknown(refused, [*MatchRule.__annotations__, "suffixes"], "crossmatch")
        rule = MatchRule(
            radius_arcsec=radius_arcsec,
            n_neighbors=n_neighbors,
            min_radius_arcsec=min_radius_arcsec,
            errors=errors,
            max_sigma=max_sigma,
            epoch=epoch,
            exclude_self=exclude_self,
            algorithm=algorithm,
            how=how,
            one_to_one=one_to_one,
            require_right_margin=require_right_margin,
        )
        naming = Naming(suffixes, suffix_method, log=log_changes)
        return self._match(other, naming, rule, output_catalog_name)

    def crossmatch_nested(
        self,
        other: Any,
        *,
        radius_arcsec: Any = None,
        n_neighbors: int | str | None = None,
        min_radius_arcsec: Any = None,
        errors: Sequence[Any] | None = None,
        max_sigma: float | None = None,
        epoch: Any = None,
        exclude_self: bool = False,
        algorithm: AbstractCrossmatchAlgorithm | None = None,
        how: str = "inner",
        one_to_one: bool = False,
        require_right_margin: bool = False,
        nested_column_name: str | None = None,
        output_catalog_name: str | None = None,
        **refused: Any,
    ) -> Catalog:
        """As `crossmatch`, but each row stays one row, with its partners in a column named after `other`."""
        from hats_core.query.api.matching import MatchRule

        refuse_unknown(refused, [*MatchRule.__annotations__, "nested_column_name"], "crossmatch_nested")
        rule = MatchRule(
            radius_arcsec=radius_arcsec,
            n_neighbors=n_neighbors,
            min_radius_arcsec=min_radius_arcsec,
            errors=errors,
            max_sigma=max_sigma,
            epoch=epoch,
            exclude_self=exclude_self,
            algorithm=algorithm,
            how=how,
            one_to_one=one_to_one,
            require_right_margin=require_right_margin,
        )
        return self._match(other, Naming(nest=nested_column_name or ""), rule, output_catalog_name)

    @_explains_suffixes
    def _match(self, other: Any, naming: Naming, rule: MatchRule, name: str | None) -> Catalog:
        """With an empty `naming.nest`, the partners are nested under the name of their catalog."""
        from hats_core.query.api.matching import match_plan

        right = (
            other._relation
            if isinstance(other, Catalog)
            else table_relation(other, {"catalog_name": "right"})
        )
        naming = replace(naming, nest=right.name) if naming.nest == "" else naming
        if rule.algorithm is None:
            plan = match_plan(self._relation, right, naming, rule)
        else:
            from hats_core.lsdb.user_matches import algorithm_plan

            plan = algorithm_plan(self._relation, right, naming, rule)
        return self._paired(
            with_checked_positions(plan), right, naming, name or f"{self.name}_x_{right.name}"
        )

    def join(
        self,
        other: Any,
        left_on: str | None = None,
        right_on: str | None = None,
        through: Catalog | None = None,
        suffixes: tuple[str, str] | None = None,
        output_catalog_name: str | None = None,
        suffix_method: str | None = None,
        log_changes: bool = True,
        how: str = "inner",
        *,
        radius_arcsec: Any = None,
        epoch: Any = None,
    ) -> Catalog:
        """Pair each row with every row of `other` that has the same key. Columns are as in `crossmatch`.

        Parameters
        ----------
        other : Catalog, or a table that `from_dataframe` or `from_astropy` takes
            A table needs no positions.
        left_on, right_on
            The key columns. A null key joins nothing.
        through
            An association, instead of those. Partners are sought as far away as it says that they lie.
        how : {"inner", "left"}
        radius_arcsec
            Keep only partners this near. Without it they are found wherever they lie, which takes a pass
            over the whole key column of `other`, unless its collection has an index on that.
        epoch
            With a radius: a year or ``"ignore"``, as in `crossmatch`.
        """
        from hats_core.query.api.joining import JoinRule

        rule = JoinRule(
            on=_keys(left_on, right_on, through), how=how, radius_arcsec=radius_arcsec, epoch=epoch
        )
        right, naming = _join_side(other, rule), Naming(suffixes, suffix_method, log=log_changes)
        return self._join(right, naming, rule, output_catalog_name)

    def join_nested(
        self,
        other: Any,
        left_on: str | None = None,
        right_on: str | None = None,
        nested_column_name: str | None = None,
        output_catalog_name: str | None = None,
        how: str = "inner",
        *,
        through: Catalog | None = None,
        radius_arcsec: Any = None,
        epoch: Any = None,
    ) -> Catalog:
        """As `join`, but each row stays one row, with its partners in a column named after `other`."""
        from hats_core.query.api.joining import JoinRule

        rule = JoinRule(
            on=_keys(left_on, right_on, through), how=how, radius_arcsec=radius_arcsec, epoch=epoch
        )
        right = _join_side(other, rule)
        naming = Naming(nest=nested_column_name or right.name)
        return self._join(right, naming, rule, output_catalog_name)

    @_explains_suffixes
    def _join(self, right: Relation, naming: Naming, rule: JoinRule, name: str | None) -> Catalog:
        from hats_core.query.api.joining import join_plan

        plan = join_plan(self._relation, right, naming, rule)
        is_by_position = rule.radius_arcsec is not None or isinstance(rule.on, Relation)
        return self._paired(with_checked_positions(plan) if is_by_position else plan, right, naming, name)

    def _paired(self, plan: Plan, right: Relation, naming: Naming, name: str | None) -> Catalog:
        relation = self._relation.then(plan, name)
        if naming.method is None and naming.nest is None:
            suffixes = (*relation.spared_suffixes, *naming.suffixes_for(self._relation, right))
            relation = replace(relation, spared_suffixes=suffixes)
        return Catalog(relation)

    def merge_asof(
        self,
        other: Catalog,
        direction: str = "backward",
        suffixes: tuple[str, str] | None = None,
        output_catalog_name: str | None = None,
        suffix_method: str | None = None,
        log_changes: bool = True,
    ) -> Catalog:
        """Join each row to the row of `other` with the next ``_healpix_29`` in the same partition.

        This looks values up in a map. For the nearest row on the sky, use `crossmatch`.

        Parameters
        ----------
        other : Catalog
        direction : {"backward", "forward", "nearest"}
            As in `pandas.merge_asof`.
        suffixes, output_catalog_name, suffix_method, log_changes
            As in `crossmatch`.

        Returns
        -------
        Catalog
            The rows that lie in a partition of `other`.
        """
        from hats_core.lsdb.merges import merge_asof_plan

        naming = Naming(suffixes, suffix_method, log=log_changes)
        plan = merge_asof_plan(self._relation, relation_of(other), naming, direction)
        return self._paired(
            plan, other._relation, naming, output_catalog_name or f"{self.name}_merge_asof_{other.name}"
        )

    def concat(
        self, other: Catalog, *, ignore_empty_margins: bool = False, join: str = "outer", **refused: Any
    ) -> Catalog:
        """Put the rows of two catalogs together. Their position columns must have the same names.

        Parameters
        ----------
        other : Catalog
        ignore_empty_margins : bool, default False
            Give the result a margin even if only one side has one. It is complete for both.
        join : {"outer", "inner"}
            Whether a column that one side lacks is null there, or is left out.

        Returns
        -------
        Catalog

        Examples
        --------
        >>> north.concat(south).write_catalog("whole_sky")
        """
        from hats_core.query.api.concat import concatenate

        refuse_unknown(refused, ["ignore_empty_margins", "join"], "concat")
        return Catalog(concatenate(self._relation, relation_of(other), join, ignore_empty_margins))

    @property
    def all_extensions(self) -> dict[str, UPath]:
        """By name, the properties file of each extension that the collection lists."""
        members = self.hc_collection
        return (
            {name: members.get_extension_path(name) for name in members.all_extensions or ()}
            if members
            else {}
        )

    @property
    def extensions(self) -> tuple[ExtensionStructure, ...]:
        """The extensions that `load_extension` has added."""
        from hats_core.lsdb.structure import ExtensionStructure

        return tuple(map(ExtensionStructure, self._origin.extensions))

    def load_extension(
        self,
        name_or_path: PathLike,
        columns: Sequence[str] | str | None = None,
        storage_options: StorageOptions | None = None,
    ) -> Catalog:
        """Add the columns of an extension, which are stored apart from the catalog's own.

        Parameters
        ----------
        name_or_path : str or path
            One of `all_extensions`, or the path of an extension's properties file.
        columns : list of str or "all", optional
            By default, the extension's default columns.
        storage_options : dict, optional
            For an extension that is given by its path.

        Returns
        -------
        Catalog
            A row with nothing in the extension has nulls there, unless the extension asks for an inner join.
        """
        from hats_core.lsdb.extensions import join_extension

        return join_extension(self, name_or_path, columns, storage_options)

    # ---- Reading rows ----

    @_learns_columns
    def read_partition(self, pixel: Any, columns: Sequence[str] | None = None) -> pa.Table:
        """Read one partition as an Arrow table.

        Until a step is added the rows are exactly as stored, and `columns` may name any stored column.

        Parameters
        ----------
        pixel : Pixel or (order, pixel)
            One of `pixels`.
        columns : list of str, optional
            Read only these columns.

        Returns
        -------
        pyarrow.Table
        """
        plan, table, pixel = self._plan, self._origin.table, Pixel.of(pixel)
        if self._about.kind == "index":
            raise ArgumentError("An index has no partitions on the sky. Read its rows with to_arrow().")
        if isinstance(columns, str):
            raise ArgumentError(f"columns must be a list of names, such as [{columns!r}].")
        if table and (plan.child if isinstance(plan, Select) else plan) is self._origin.source:
            if columns is None and isinstance(plan, Select):
                columns = [KEY_COLUMN] * (plan.shape.key_place is not None) + list(plan.paths)
            require_columns(columns or (), column_paths(table.schema), "the catalog")
            return table.read_partition(pixel, None if columns is None else list(columns))
        if pixel not in plan.tiles:
            raise ArgumentError(f"{self.name} has no partition {pixel}. Take one of its `pixels`.")
        plan = WholeTiles(plan if columns is None else selected(plan, columns), pixel_to_ranges(pixel))
        found = running.gather(plan, plan.shape, {"progress_bar": False})
        return found if columns is None else select(found, columns)

    def _framed(self, table: pa.Table) -> NestedFrame:
        if KEY_COLUMN in self.columns or KEY_COLUMN not in table.column_names:
            return to_frame(table, dtypes=self._origin.frame_types)
        return to_frame(table.drop_columns(KEY_COLUMN), table[KEY_COLUMN], self._origin.frame_types)

    def _or_meta(self, frame: NestedFrame | None) -> NestedFrame:
        return self.meta if frame is None else frame

    @_learns_columns
    def compute(
        self, progress_bar: bool = True, tqdm_kwargs: Mapping[str, Any] | None = None, **options: Any
    ) -> NestedFrame:
        """Run the query and gather its rows in memory.

        Parameters
        ----------
        progress_bar : bool, default True
            Show progress once the work has taken a few seconds.
        tqdm_kwargs : dict, optional
            Arguments for the progress bar.
        workers : int, optional
            The number of tasks at once; by default one for each core.
        memory_limit : int or str, optional
            Such as ``"8GB"``. A larger result raises `LimitError`, before any work if its size is known.
        ray_address : str, optional
            A Ray cluster, or ``"local"``. One that this process is connected to is used without asking.

        Returns
        -------
        nested_pandas.NestedFrame
            The rows in sky order, indexed by ``_healpix_29``.

        Examples
        --------
        >>> gaia.query("parallax > 100").compute(workers=8, memory_limit="4GB")
        """
        run_options: Any = {"progress_bar": progress_bar, "tqdm_kwargs": tqdm_kwargs, **options}
        if functions.gives_summaries(self._plan):
            return self._or_meta(summaries.gather_summaries(self._plan, run_options))
        return self._framed(running.gather(self._plan, with_keys(self._plan.shape), run_options))

    @_learns_columns
    def to_arrow(self, **options: Unpack[RunOptions]) -> pa.Table:
        """Run the query and gather its rows in an Arrow table.

        Parameters
        ----------
        **options
            Those of `compute`.

        Returns
        -------
        pyarrow.Table
            The rows in sky order, with the columns of `schema`.
        """
        return running.gather(self._plan, self._plan.shape, options)

    def to_astropy(self, **options: Unpack[RunOptions]) -> Any:
        """Run the query and gather its rows in an Astropy table.

        Parameters
        ----------
        **options
            Those of `compute`.

        Returns
        -------
        astropy.table.Table
            The rows in sky order, with units, descriptions, UCDs and masks, and the frame and epoch in
            `meta`. Numbers that Astropy's FITS writer would change, such as int8, come as a wider type.
        """
        return to_astropy_table(self.to_arrow(**options), self._plan.shape.astrometry)

    def to_reader(self, **options: Unpack[RunOptions]) -> pa.RecordBatchReader:
        """Run the query as a stream, with only a few partitions in memory at a time.

        Parameters
        ----------
        **options
            Those of `compute`.

        Returns
        -------
        pyarrow.RecordBatchReader
            Batches in sky order. DuckDB and Polars read it directly.

        Examples
        --------
        >>> for batch in gaia.to_reader():
        ...     print(batch.num_rows)
        """
        running.checked_resources(options)
        plan = functions.confirm_columns(self._plan, options)
        return pa.RecordBatchReader.from_batches(plan.shape.stream_schema, running.stream(plan, options))

    def to_ray_dataset(self, **options: Unpack[RunOptions]) -> Any:
        """Give the rows as a Ray Dataset, which Ray's workers read in parallel when it is consumed.

        No rows pass through this process. If it is not connected to Ray, it joins the cluster of
        `ray_address` or ``RAY_ADDRESS``, or else starts an instance here, and stays connected.

        Parameters
        ----------
        **options
            Those of `compute`.

        Returns
        -------
        ray.data.Dataset
            With the columns of `schema`. Its blocks come in any order, unless Ray is set to preserve it.

        Examples
        --------
        >>> scored = ztf.query("lc.len() > 9").to_ray_dataset().map_batches(score)
        """
        from hats_core.query.run.ray_dataset import connect_for_good, to_ray_dataset

        connect_for_good(options)
        return to_ray_dataset(functions.confirm_columns(self._plan, options), options)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The stream of `to_reader`, so that `pyarrow.table`, Polars and DuckDB take a catalog as it is."""
        return self.to_reader().__arrow_c_stream__(requested_schema)

    @_learns_columns
    def _first_rows(self, count: int, options: Any) -> pa.Table:
        return running.head(self._plan, self._plan.shape, count, options)

    @_learns_columns
    def head(self, n: int = 5, **options: Unpack[RunOptions]) -> NestedFrame:
        """Return the first rows of `compute`, reading as little as possible.

        Parameters
        ----------
        n : int, default 5
        **options
            Those of `compute`.

        Returns
        -------
        nested_pandas.NestedFrame
        """
        if functions.gives_summaries(self._plan):
            return self._or_meta(summaries.preview_summaries(self._plan, n, options, from_end=False))
        return self._framed(running.head(self._plan, with_keys(self._plan.shape), n, options))

    @_learns_columns
    def tail(self, n: int = 5, **options: Unpack[RunOptions]) -> NestedFrame:
        """Return the last rows of `compute`, reading as little as possible.

        Parameters
        ----------
        n : int, default 5
        **options
            Those of `compute`.

        Returns
        -------
        nested_pandas.NestedFrame
        """
        if functions.gives_summaries(self._plan):
            return self._or_meta(summaries.preview_summaries(self._plan, n, options, from_end=True))
        shape, is_stored = with_keys(self._plan.shape), self._origin.keeps_whole_tiles(self._plan)
        return self._framed(previews.read_last_rows(self._plan, shape, n, options, is_stored=is_stored))

    @_learns_columns
    def random_sample(
        self, n: int = 5, seed: int | None = None, **options: Unpack[RunOptions]
    ) -> NestedFrame:
        """Draw rows at random, each with the same chance and at most once.

        After a step that drops rows, such as `query`, that takes a pass to count them.

        Parameters
        ----------
        n : int, default 5
            The number of rows, unless the catalog has fewer.
        seed : int, optional
        **options
            Those of `compute`.

        Returns
        -------
        nested_pandas.NestedFrame
            In sky order.
        """
        shape, is_stored = with_keys(self._plan.shape), self._origin.keeps_whole_tiles(self._plan)
        return self._framed(previews.sample_rows(self._plan, shape, n, seed, options, is_stored=is_stored))

    def sample(
        self, partition_id: int, n: int = 5, seed: int | None = None, **options: Unpack[RunOptions]
    ) -> NestedFrame:
        """Draw rows at random from one partition.

        Parameters
        ----------
        partition_id : int
            Its place in `pixels`.
        n, seed, **options
            As in `random_sample`.

        Returns
        -------
        nested_pandas.NestedFrame
        """
        return self.partitions[partition_id].random_sample(n, seed, **options)

    # ---- Summaries ----

    @property
    def _summaries(self) -> Summaries:
        from hats_core.query.api.summaries import Summaries

        return Summaries(self._plan, self._origin)

    @_learns_columns
    def aggregate_column_statistics(
        self,
        use_default_columns: bool = True,
        exclude_hats_columns: bool = True,
        exclude_columns: Sequence[str] | None = None,
        include_columns: Sequence[str] | None = None,
        include_pixels: Sequence[Any] | None = None,
        warn_on_modified_catalog: bool = True,
    ) -> pd.DataFrame:
        """Give the extremes and the counts of each column.

        For whole stored partitions they come from the footers. After a step that changes rows or values, such
        as `query`, the query is run to find them.

        Parameters
        ----------
        use_default_columns : bool, default True
            Describe only the default columns, if the catalog names any and `include_columns` is left out.
        exclude_hats_columns : bool, default True
            Leave out ``_healpix_29``, ``Norder``, ``Dir`` and ``Npix``.
        exclude_columns, include_columns : list of str, optional
        include_pixels : list of Pixel, optional
            Describe only these partitions.
        warn_on_modified_catalog : bool, default True
            LSDB then warns that its figures are of other rows. These never are, so nothing is warned of.

        Returns
        -------
        pandas.DataFrame
            For each column or nested field: ``min_value``, ``max_value``, ``null_count`` and ``row_count``.
        """
        from hats_core.lsdb import statistics

        selection = statistics.Selection(
            use_default_columns,
            exclude_hats_columns,
            exclude_columns,
            include_columns,
            include_pixels,
        )
        return statistics.column_statistics(self._plan, self._origin, selection)

    @_learns_columns
    def per_partition_statistics(
        self,
        *,
        use_default_columns: bool = True,
        exclude_hats_columns: bool = True,
        exclude_columns: Sequence[str] | None = None,
        include_columns: Sequence[str] | None = None,
        only_numeric_columns: bool = False,
        include_stats: Sequence[str] | None = None,
        multi_index: bool = False,
        per_row_group: bool = False,
        include_pixels: Sequence[Any] | None = None,
        warn_on_modified_catalog: bool = True,
    ) -> pd.DataFrame:
        """List the statistics of each column in each partition, found as in `aggregate_column_statistics`.

        Parameters
        ----------
        only_numeric_columns : bool, default False
        include_stats : list of str, optional
            Some of ``min_value``, ``max_value``, ``null_count``, ``row_count``, ``disk_bytes`` and
            ``memory_bytes``; by default all.
        multi_index : bool, default False
            Give a row for each partition and column, and a column for each statistic.
        per_row_group : bool, default False
            Give a row for each row group.
        use_default_columns, exclude_hats_columns, exclude_columns, include_columns, include_pixels
            As in `aggregate_column_statistics`, and so is `warn_on_modified_catalog`.

        Returns
        -------
        pandas.DataFrame
            A row for each partition, with columns such as ``mag: min_value``.
        """
        from hats_core.lsdb import statistics

        selection = statistics.Selection(
            use_default_columns,
            exclude_hats_columns,
            exclude_columns,
            include_columns,
            include_pixels,
            only_numeric_columns,
        )
        return statistics.partition_statistics(
            self._plan,
            self._origin,
            selection,
            include_stats,
            multi_index=multi_index,
            per_row_group=per_row_group,
        )

    per_pixel_statistics = per_partition_statistics

    @_learns_columns
    def aggregate(
        self,
        functions: str | Mapping[str, str | float | Sequence[str | float]] = "count",
        *,
        by: str | Lazy | Sequence[str | Lazy] | None = None,
        **options: Unpack[RunOptions],
    ) -> pd.DataFrame:
        """Summarise columns in parallel, without gathering their rows.

        Parameters
        ----------
        functions : dict or "count"
            For each column, ``nest.field`` or expression, one or more of ``count``, ``size``, ``nunique``,
            ``sum``, ``min``, ``max``, ``first``, ``last``, ``mean``, ``std``, ``var``, ``sem``, ``median``,
            ``any``, ``all``, quantiles such as 0.9, and ``at_min(other)`` and ``at_max(other)``. They pass
            over null and NaN. ``"count"`` alone, or ``{"*": "count"}``, counts rows.
        by : str or list of str, optional
            Columns, fields or expressions to group by. The rows with a missing value form a group too.
        **options
            Those of `compute`.

        Returns
        -------
        pandas.DataFrame
            A row for each group, sorted, with the `by` columns and then ones like ``mag_mean``.

        Examples
        --------
        >>> ztf.aggregate({"*": "count", "lc.mag": ["median", "std"]}, by="lc.band")
        """
        return to_frame(self._summaries.aggregate(functions, by, options))

    @_learns_columns
    def describe(
        self, percentiles: Sequence[float] | None = None, **options: Unpack[RunOptions]
    ) -> pd.DataFrame:
        """Summarise every column and nested field of numbers or times, as pandas does.

        Parameters
        ----------
        percentiles : list of float, optional
            From 0 to 1; by default the quartiles. They are exact.
        **options
            Those of `compute`.

        Returns
        -------
        pandas.DataFrame
            For each column its count, mean, standard deviation, least value, percentiles and greatest value.
        """
        return self._summaries.describe(percentiles, options)

    @_learns_columns
    def histogram(
        self,
        *columns: str | Lazy,
        bins: Any = 10,
        range: Any = None,
        weights: str | Lazy | None = None,
        **options: Unpack[RunOptions],
    ) -> tuple[np.ndarray, ...]:
        """Count the rows in bins of one value or two.

        Parameters
        ----------
        *columns : str or lazy column
            One or two columns, ``nest.field`` names or expressions.
        bins, range
            As for `numpy.histogram` or `numpy.histogram2d`. Without a range, finding one may take a pass.
        weights : str or lazy column, optional
            Sum this instead of counting.
        **options
            Those of `compute`.

        Returns
        -------
        tuple of numpy.ndarray
            The counts, and the edges for each column.

        Examples
        --------
        >>> counts, edges = gaia.histogram("mag", bins=50, range=(10, 22))
        >>> counts, colours, mags = gaia.histogram("bp - rp", "mag", bins=200)
        """
        counts, edges = self._summaries.histogram(_unpacked(columns), bins, range, weights, options)
        return counts, *edges

    @_learns_columns
    def sky_map(
        self,
        column: str | Lazy | None = None,
        function: str | float | None = None,
        order: int = 6,
        **options: Unpack[RunOptions],
    ) -> np.ndarray:
        """Summarise the rows in each HEALPix cell.

        Parameters
        ----------
        column : str or lazy column, optional
            A column, ``nest.field`` or expression. Without one, rows are counted.
        function : str or float, optional
            Any function of `aggregate`; by default the mean.
        order : int, default 6
        **options
            Those of `compute`.

        Returns
        -------
        numpy.ndarray
            ``12 * 4**order`` values in nested order. An empty cell has the count 0, and otherwise NaN.

        Examples
        --------
        >>> gaia.sky_map("parallax", "mean", order=6)
        """
        return self._summaries.sky_map(column, function, order, options)

    @_learns_columns
    def nsmallest(
        self, n: int, columns: str | Lazy | Sequence[str | Lazy], **options: Unpack[RunOptions]
    ) -> NestedFrame:
        """Find the rows with the least values, skipping the tiles whose statistics rule them out.

        Parameters
        ----------
        n : int
        columns : str, lazy column, or a list of them
            Columns or expressions. Later ones break ties, and then sky order. Nulls and NaN are passed over.
        **options
            Those of `compute`.

        Returns
        -------
        nested_pandas.NestedFrame
            The least first.

        Examples
        --------
        >>> gaia.nsmallest(10, "mag")
        """
        return self._framed(self._summaries.rank(n, columns, options, descending=False))

    @_learns_columns
    def nlargest(
        self, n: int, columns: str | Lazy | Sequence[str | Lazy], **options: Unpack[RunOptions]
    ) -> NestedFrame:
        """As `nsmallest`, but the rows with the greatest values, the greatest first."""
        return self._framed(self._summaries.rank(n, columns, options, descending=True))

    # ---- Writing ----

    @_learns_columns
    def write_table(
        self,
        path: PathLike,
        *,
        columns: Sequence[str] | None = None,
        limit: int | None = None,
        overwrite: bool = False,
        escape_formulas: bool | None = None,
        tmp_dir: PathLike | None = None,
        storage_options: StorageOptions | None = None,
        **options: Unpack[RunOptions],
    ) -> int:
        """Run the query and write its rows as one file, in bounded memory.

        A column that the format cannot hold raises `ArgumentError`, and no file is left.

        Parameters
        ----------
        path
            A file or URL. Its ending chooses Parquet, CSV, ECSV, FITS or VOTable (``.vot``, ``.xml``).
        columns
            By default all of `columns`. ``_healpix_29`` is written only if it is named here.
        limit
            Write only this many first rows.
        overwrite
            Replace a file there, once the new one is complete.
        escape_formulas
            In CSV, put an apostrophe before text that a spreadsheet would run, such as ``=1+1``. That
            is the default, and False writes all text exactly.
        tmp_dir
            Where the rows of an ECSV, FITS or VOTable file wait for its header; by default beside it.
        storage_options, **options
            As in `write_catalog` and `compute`.

        Returns
        -------
        int
            The number of rows.

        Examples
        --------
        >>> gaia.cone_search(56.75, 24.12, 3600).write_table("pleiades.fits")
        """
        from hats_core.query.run.exporting import write_table

        return write_table(
            self._plan,
            path,
            columns=columns,
            limit=limit,
            overwrite=overwrite,
            escape_formulas=escape_formulas,
            tmp_dir=tmp_dir,
            storage_options=storage_options,
            options=options,
        )

    @_learns_columns
    def write_catalog(self, base_catalog_path: PathLike, **options: Unpack[WriteOptions]) -> None:
        """Run the query and store its rows as a catalog, in bounded memory.

        Parameters
        ----------
        base_catalog_path
            A folder or URL. With ``overwrite=True`` it may be the one that the query reads. All that the
            query does not remove then stays: columns, properties, keys, members and layout.
        catalog_name : str, optional
        as_collection : bool, default True
            Write a collection that holds the table, its margins and its indexes, rather than the table alone.
        pixel_threshold : int, optional
            Tile the rows anew, as an import with this threshold would. By default the partitions stay.
        margin_threshold : float or None, optional
            Arcseconds. By default, each margin of the catalog that was opened is made afresh.
        index_columns : list of str, optional
            By default, each index of the catalog that was opened is made afresh, if its column is kept.
        resume : bool, default False
            Keep what a killed or failed write of the same query left, and leave it if this one fails.
        default_columns : list of str, optional
        inherit_provenance : bool, default False
            Keep the title, creator, identifiers and the like. `addl_hats_properties` adds more.
        overwrite : bool, default False
            Replace a catalog there, once the new one is complete.
        message : str, optional
            For the history.
        error_if_empty : bool, default True
        storage_options, tmp_dir : optional
        **options
            Those of `compute`, and these, as in an import: `create_parquet_metadata`, `create_thumbnail`,
            `create_per_partition_statistics`, `create_summary`, `should_write_skymap`, `skymap_alt_orders`,
            `npix_suffix`, `npix_parquet_name`, `row_group_kwargs`, `write_table_kwargs`.
        """
        from hats_core.query.api.outputs import write_catalog

        write_catalog(self._relation, base_catalog_path, options)

    to_hats = write_catalog

    # ---- What LSDB has, and is done in another way here ----

    @property
    def iloc(self) -> NoReturn:
        """Refused, as in LSDB."""
        raise display.NoIndexer(
            "A lazy catalog has no iloc. Use head, tail or partitions, or compute() first."
        )

    @property
    def loc(self) -> NoReturn:
        """Refused, as in LSDB."""
        raise display.NoIndexer("A lazy catalog has no loc. Use id_search or query, or compute() first.")

    def to_dask_dataframe(self, divisions: bool = True) -> NoReturn:
        """Refused, since Dask is not used here."""
        raise ArgumentError(
            "to_dask_dataframe is for Dask. Use map_partitions, to_ray_dataset or to_reader instead."
        )

    def to_delayed(self) -> NoReturn:
        """Refused, since Dask is not used here."""
        raise ArgumentError("to_delayed is for Dask. Use partitions, each of which has compute, instead.")

    def to_lance(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Refused, since Lance's own writer takes the result of `to_reader`."""
        raise ArgumentError(
            "to_lance is not offered. Use lance.write_dataset(catalog.to_reader(), path) instead."
        )

    # ---- Maps ----

    @property
    def _pictures(self) -> Pictures:
        from hats_core.query.api.pictures import Pictures

        return Pictures(self._plan, self._origin, self._about)

    def plot_pixels(self, projection: str = "MOL", **options: Any) -> tuple[Any, Any]:
        """Map the partitions, coloured by order.

        Parameters
        ----------
        projection : str, default "MOL"
            A WCS code, such as ``"AIT"``.
        color_by_order : bool, optional
            With False, or with a `facecolor`, the partitions have one colour.
        **options
            Those of `plot_density` for the view and the colours.

        Returns
        -------
        matplotlib.figure.Figure, astropy.visualization.wcsaxes.WCSAxes
        """
        return self._pictures.pixels(self._relation.tiles, {"projection": projection, **options})

    def plot_coverage(self, **options: Any) -> tuple[Any, Any]:
        """Shade `moc` in one `color`. The other options and the result are those of `plot_density`."""
        return self._pictures.coverage(options)

    def plot_density(self, **options: Any) -> tuple[Any, Any]:
        """Map the rows per square degree: from the stored sky map or, after any search, by counting them.

        Parameters
        ----------
        title : str, optional
            By default the catalog's name. `plot_title` is the same.
        frame : {"equatorial", "galactic", "ecliptic"}, optional
            The coordinates to show; by default the catalog's own.
        center, fov : optional
            A `SkyCoord` or degrees in `frame`, and an angle or (width, height). By default they fit the data.
        ax : optional
            Axes to draw on, such as those of an earlier map.
        **options
            Those of `hats_core.plot.plot_density`, of Matplotlib, and of `compute`.

        Returns
        -------
        matplotlib.figure.Figure, astropy.visualization.wcsaxes.WCSAxes

        Examples
        --------
        >>> figure, ax = gaia.plot_density(frame="galactic", projection="AIT")
        >>> ax.scatter(56.75, 24.12, transform=ax.get_transform("icrs"), color="red")
        """
        return self._pictures.density(options)

    @_learns_columns
    def plot_points(
        self,
        *,
        ra_column: str | None = None,
        dec_column: str | None = None,
        color_col: str | None = None,
        **options: Any,
    ) -> tuple[Any, Any]:
        """Run the query and mark each row. With `center` and `fov`, only the rows in view are read.

        Parameters
        ----------
        ra_column, dec_column : str, optional
            Other positions than the rows' own, such as the right side's after a match.
        color_col : str, optional
            The column of numbers that colours the marks.
        **options
            Those of `plot_density`, and of Matplotlib's `scatter`, such as `s`, `c` and `marker`.

        Returns
        -------
        matplotlib.figure.Figure, astropy.visualization.wcsaxes.WCSAxes

        Examples
        --------
        >>> figure, ax = gaia.plot_points(center=(56.75, 24.12), fov=2, color_col="parallax")
        """
        return self._pictures.points((ra_column, dec_column), color_col, options)

    @_learns_columns
    def plot_sky_map(
        self, column: str | Lazy | None = None, function: str | None = None, order: int = 6, **options: Any
    ) -> tuple[Any, Any]:
        """Draw `sky_map`. The other options and the result are those of `plot_density`."""
        return self._pictures.sky_map(column, function, order, options)

    @_learns_columns
    def plot_histogram(
        self,
        *columns: str | Lazy,
        bins: Any = 100,
        range: Any = None,
        weights: str | Lazy | None = None,
        **options: Any,
    ) -> tuple[Any, Any]:
        """Draw `histogram`: steps for one column, and an image for two.

        Parameters
        ----------
        *columns, bins, range, weights
            As in `histogram`. An axis runs backward if its range has the greater value first.
        log : bool, default False
            Show the counts on a logarithmic scale.
        **options
            `title`, `ax`, and those of Matplotlib and of `compute`.

        Returns
        -------
        matplotlib.figure.Figure, matplotlib.axes.Axes

        Examples
        --------
        >>> gaia.plot_histogram("bp - rp", "mag", range=[(-1, 4), (21, 5)], log=True)
        """
        return self._pictures.histogram(_unpacked(columns), bins, range, weights, options)


def _unpacked(columns: tuple[Any, ...]) -> Sequence[Any]:
    """Columns may come one by one, or in one list."""
    return columns[0] if len(columns) == 1 and isinstance(columns[0], list | tuple) else columns


def relation_of(catalog: Catalog) -> Relation:
    """What a catalog is made of, for the packages that build on this one."""
    if not isinstance(catalog, Catalog):
        raise ArgumentError(
            f"Expected a Catalog, not {type(catalog).__name__}. "
            "Make one with open_catalog, from_dataframe or from_astropy."
        )
    return catalog._relation


def _join_side(other: Any, rule: JoinRule) -> Relation:
    """A table needs positions only for a join within a radius."""
    if isinstance(other, Catalog):
        return other._relation
    if rule.radius_arcsec is None:
        return plain_relation(other, "right")
    return table_relation(other, {"catalog_name": "right"})


def _keys(left_on: str | None, right_on: str | None, through: Catalog | None) -> tuple[str, str] | Relation:
    if left_on and right_on and through is None:
        return left_on, right_on
    if through is None or left_on or right_on:
        raise ArgumentError("A join needs either both left_on and right_on, or an association as through.")
    return relation_of(through)
