"""The lazy catalog. Each method checks its arguments, adds a step to the plan, and reads no rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from hats_core.errors import ArgumentError
from hats_core.query import combining, searches
from hats_core.query.combining import Naming, Side
from hats_core.query.mapping import Call, Mapped, query_plan
from hats_core.query.origin import Origin
from hats_core.query.plan import Plan
from hats_core.query.results import Results
from hats_core.query.running import refuse_unknown
from hats_core.query.steps import renamed, selected, without


class Catalog(Results):
    """A table on the sky, and the steps to apply to it. Get one from `open_catalog` or `from_dataframe`.

    A catalog never changes: each step gives a new one, and nothing is read until a result is asked for.
    Angles are numbers in the unit that their name gives, or else degrees; astropy quantities do too.
    """

    def _then(self, plan: Plan, name: str | None = None) -> Catalog:
        return Catalog(plan, self._origin, self._about.replace(name=name) if name else self._about)

    @cached_property
    def margin(self) -> Catalog | None:
        """The margin, with the same steps applied, if there is one."""
        if not (margin := self._origin.margin_of(self._plan)):
            return None
        source = margin.plan.source
        return Catalog(
            margin.plan, Origin(source, margin.properties, getattr(source, "table", None)), margin.properties
        )

    def __getitem__(self, columns: Sequence[str]) -> Catalog:
        """Only these columns and ``nest.field`` names. Searches and matches work without positions too."""
        if isinstance(columns, str | Catalog) or not hasattr(columns, "__iter__"):
            raise ArgumentError(
                "Select columns with a list, as in catalog[['mag']], and rows with query('mag < 19')."
            )
        return self._then(selected(self._plan, columns))

    def drop(self, columns: str | Sequence[str], errors: str = "raise") -> Catalog:
        """Without these columns. With ``errors="ignore"``, they need not exist."""
        if errors not in ("raise", "ignore"):
            raise ArgumentError(f"errors must be 'raise' or 'ignore', not {errors!r}.")
        names = [columns] if isinstance(columns, str) else list(columns)
        return self._then(without(self._plan, names, must_exist=errors != "ignore"))

    def rename(self, columns: Mapping[str, str] | Callable[[str], str]) -> Catalog:
        """With new names for columns, from a mapping or a function."""
        names = columns if isinstance(columns, Mapping) else {name: columns(name) for name in self.columns}
        return self._then(renamed(self._plan, names))

    def query(self, expr: str) -> Catalog:
        """The rows for which a nested-pandas expression is true, such as ``"mag < 19 and kind == 'star'"``.

        A condition on ``nest.field`` keeps every row, and those of its elements that meet it.
        """
        return self._then(query_plan(self._plan, expr))

    def search(self, search: searches.Search) -> Catalog:
        """Apply a `ConeSearch` or one of its kin."""
        if not isinstance(search, searches.Search):
            raise ArgumentError(
                f"Expected a search such as hats_core.ConeSearch, not {type(search).__name__}."
            )
        return self._then(search._plan(self._plan, self._about.frame))

    def cone_search(self, ra: Any, dec: Any = None, radius_arcsec: Any = None, fine: bool = True) -> Catalog:
        """The rows within a radius of a position, which may also be one `SkyCoord`.

        In every search, ``fine=False`` keeps all rows of the partitions that it touches.
        """
        return self.search(searches.ConeSearch(ra, dec, radius_arcsec, fine))

    def box_search(self, ra: Any, dec: Any, fine: bool = True) -> Catalog:
        """The rows from ``ra[0]`` eastward to ``ra[1]``, and ``dec[0]`` to ``dec[1]``, edges included."""
        return self.search(searches.BoxSearch(ra, dec, fine))

    def polygon_search(self, vertices: Any, fine: bool = True) -> Catalog:
        """The rows within great-circle arcs between ``(ra, dec)`` pairs or a `SkyCoord`'s positions.

        The polygon may be concave and run either way round, but must fit in a hemisphere.
        """
        return self.search(searches.PolygonSearch(vertices, fine))

    def moc_search(self, moc: Any, fine: bool = True) -> Catalog:
        """The rows within a `mocpy.MOC`, which is taken to be in the catalog's frame."""
        return self.search(searches.MOCSearch(moc, fine))

    def pixel_search(self, pixels: Any, fine: bool = False) -> Catalog:
        """The partitions that touch ``(order, pixel)`` cells or, with ``fine=True``, the rows in them."""
        return self.search(searches.PixelSearch(pixels, fine))

    def order_search(self, min_order: int = 0, max_order: int | None = None) -> Catalog:
        """The partitions of these HEALPix orders."""
        return self.search(searches.OrderSearch(min_order, max_order))

    def id_search(
        self, values: Any, index_catalogs: Mapping[str, Any] | None = None, fine: bool = True
    ) -> Catalog:
        """The rows that have one of the given values in each given column.

        Parameters
        ----------
        values
            Such as ``{"id": 7}`` or ``{"id": [7, 8]}``; bare values are for the collection's default index.
        index_catalogs
            For a column, the path of an index to use. By default the collection's is used, and if there
            is none, the column is scanned.
        """
        return self._then(searches.id_plan(self._plan, self._origin, values, index_catalogs, fine))

    def map_partitions(
        self,
        func: Callable[..., Any],
        *args: Any,
        meta: Any = None,
        include_pixel: bool = False,
        **kwargs: Any,
    ) -> Catalog:
        """Apply ``func(frame, *args, **kwargs)`` to each partition that has rows, as a nested-pandas frame.

        Parameters
        ----------
        func
            Returns a frame, or a series, dictionary or number, which becomes one. Rows must stay in
            their partition. It may run on several threads at once, and more than once for a partition.
        meta
            A frame, an Arrow schema, or a mapping from names to types, that describes the result. By
            default `func` is tried on an empty frame.
        include_pixel
            Pass the partition's pixel after the frame.
        """
        refuse_unknown(
            dict.fromkeys({"compute_single_partition", "partition_index"} & set(kwargs)), [], "map_partitions"
        )
        return self._then(Mapped.of(self._plan, Call(func, args, kwargs, include_pixel), meta))

    def crossmatch(
        self,
        other: Catalog,
        *,
        radius_arcsec: Any = None,
        n_neighbors: int | str | None = None,
        min_radius_arcsec: Any = None,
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
        radius_arcsec : default 1
        n_neighbors : int or "all", default 1
            The most partners that a row gets, nearest first. Their distance is in ``_dist_arcsec``.
        min_radius_arcsec
            Only rows farther than this are partners.
        how : {"inner", "left", "outer"}
            ``left`` also keeps the rows with no partner. ``outer`` keeps, besides, those of `other` that
            are no row's partner, and adds each row's position as ``_ra`` and ``_dec``.
        one_to_one
            Keep only the pairs in which each row is the other's nearest.
        require_right_margin
            Refuse `other` unless it has a margin as wide as the radius.
        suffixes
            For the two sides; by default, from their names.
        suffix_method : {"overlapping_columns", "all_columns"}
            Which columns get a suffix; by default, those whose names clash.
        log_changes
            Log the renamed columns, at level INFO.
        """
        refuse_unknown(
            refused, ["radius_arcsec", "n_neighbors", "min_radius_arcsec", "suffixes"], "crossmatch"
        )
        limits = combining.match_limits(n_neighbors, radius_arcsec, min_radius_arcsec)
        naming = Naming(suffixes, suffix_method, log=log_changes)
        plan = combining.match_plan(
            _side(self),
            _side(other),
            naming,
            limits,
            how,
            one_to_one=one_to_one,
            require_margin=require_right_margin,
        )
        return self._then(plan, output_catalog_name or f"{self.name}_x_{other.name}")

    def crossmatch_nested(
        self,
        other: Catalog,
        *,
        radius_arcsec: Any = None,
        n_neighbors: int | str | None = None,
        min_radius_arcsec: Any = None,
        how: str = "inner",
        one_to_one: bool = False,
        require_right_margin: bool = False,
        nested_column_name: str | None = None,
        output_catalog_name: str | None = None,
        **refused: Any,
    ) -> Catalog:
        """As `crossmatch`, but each row stays one row, with its partners in a column named after `other`."""
        refuse_unknown(refused, ["radius_arcsec", "n_neighbors", "nested_column_name"], "crossmatch_nested")
        limits = combining.match_limits(n_neighbors, radius_arcsec, min_radius_arcsec)
        right = _side(other)
        naming = Naming(nest=nested_column_name or other.name)
        plan = combining.match_plan(
            _side(self),
            right,
            naming,
            limits,
            how,
            one_to_one=one_to_one,
            require_margin=require_right_margin,
        )
        return self._then(plan, output_catalog_name or f"{self.name}_x_{other.name}")

    def join(
        self,
        other: Catalog,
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
    ) -> Catalog:
        """Pair each row with every row of `other` that has the same key. Columns are as in `crossmatch`.

        Parameters
        ----------
        left_on, right_on
            The key columns. A null key joins nothing.
        through
            An association, instead of those. Partners are sought as far away as it says that they lie.
        how : {"inner", "left"}
        radius_arcsec
            Keep only partners this near. Without it they are found wherever they lie, which takes a pass
            over the whole key column of `other`, unless its collection has an index on that.
        """
        naming, on = Naming(suffixes, suffix_method, log=log_changes), _keys(left_on, right_on, through)
        plan = combining.join_plan(_side(self), _side(other), naming, on, how, radius_arcsec)
        return self._then(plan, output_catalog_name)

    def join_nested(
        self,
        other: Catalog,
        left_on: str | None = None,
        right_on: str | None = None,
        nested_column_name: str | None = None,
        output_catalog_name: str | None = None,
        how: str = "inner",
        *,
        through: Catalog | None = None,
        radius_arcsec: Any = None,
    ) -> Catalog:
        """As `join`, but each row stays one row, with its partners in a column named after `other`."""
        right, on = _side(other), _keys(left_on, right_on, through)
        naming = Naming(nest=nested_column_name or other.name)
        plan = combining.join_plan(_side(self), right, naming, on, how, radius_arcsec)
        return self._then(plan, output_catalog_name)


def _side(catalog: Catalog) -> Side:
    if not isinstance(catalog, Catalog):
        raise ArgumentError(
            f"Expected a Catalog, not {type(catalog).__name__}. "
            "Make one with open_catalog, from_dataframe or from_astropy."
        )
    return Side(catalog._plan, catalog._origin, catalog._about)


def _keys(left_on: str | None, right_on: str | None, through: Catalog | None) -> tuple[str, str] | Side:
    if left_on and right_on and through is None:
        return left_on, right_on
    if through is None or left_on or right_on:
        raise ArgumentError("A join needs either both left_on and right_on, or an association as through.")
    return _side(through)
