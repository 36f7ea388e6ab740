"""The half of `Catalog` that describes it and computes it. The other half makes new catalogs from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import pyarrow as pa

from hats_core.arrays import empty_table
from hats_core.dataset.columns import column_paths, select
from hats_core.errors import ArgumentError, require_columns
from hats_core.format.properties import Properties
from hats_core.query import display, pictures, running
from hats_core.query.astropy_tables import to_astropy_table
from hats_core.query.frames import to_frame
from hats_core.query.origin import Origin
from hats_core.query.plan import Plan
from hats_core.query.running import Estimate, RunOptions, with_keys
from hats_core.query.steps import Select, WholeTiles, selected
from hats_core.sky.healpix import KEY_COLUMN
from hats_core.sky.pixels import Pixel, Tiles
from hats_core.sky.ranges import WHOLE_SKY, pixel_to_ranges
from hats_core.storage import PathLike

if TYPE_CHECKING:
    import pandas as pd
    from nested_pandas import NestedFrame

    from hats_core.query.outputs import WriteOptions


class Results:
    def __init__(self, plan: Plan, origin: Origin, properties: Properties) -> None:
        self._plan, self._origin, self._about = plan, origin, properties

    @property
    def name(self) -> str:
        return self._about.name

    @cached_property
    def properties(self) -> Properties:
        """The keys of the properties file. After a step, those that it may have made untrue are left out."""
        if not self._origin.keeps_all_rows(self._plan):
            unknown = ("total_rows", "size_kb", "sky_fraction", "order", "max_rows", "default_columns")
            about = self._about.replace(**dict.fromkeys(unknown))
        elif self._plan is not self._origin.source:
            about = self._about
        else:
            return self._about
        ra, dec = self._plan.shape.position_columns or (None, None)
        return about.replace(ra_column=ra, dec_column=dec)

    @property
    def schema(self) -> pa.Schema:
        """The schema of `to_arrow`. A field's unit, description and UCD are in its metadata."""
        return self._plan.shape.result_schema

    @property
    def columns(self) -> list[str]:
        """The names of the columns of `compute`, which leave out its index."""
        return self._plan.shape.schema.names

    @property
    def dtypes(self) -> pd.Series:
        """The pandas types of `columns`."""
        return to_frame(empty_table(self._plan.shape.schema)).dtypes

    @property
    def nested_columns(self) -> list[str]:
        return to_frame(empty_table(self._plan.shape.schema)).nested_columns

    @property
    def all_columns(self) -> list[str]:
        """The columns that were there to choose from when the catalog was opened."""
        return self._plan.source.shape.schema.names

    @property
    def _tiles(self) -> Tiles:
        return Tiles.of([]) if self._about.kind == "index" else self._plan.tiles

    @property
    def pixels(self) -> list[Pixel]:
        """The partitions that may hold rows, in sky order. Each has an `order` and a `pixel`."""
        return list(self._tiles)

    def get_healpix_pixels(self) -> list[Pixel]:
        """The same as `pixels`."""
        return self.pixels

    @property
    def npartitions(self) -> int:
        return len(self._tiles)

    @cached_property
    def moc(self) -> Any:
        """A `mocpy.MOC` outside which there are no rows, from the sky map, the tiles and any searches."""
        return pictures.moc(self._plan, self._origin)

    def __len__(self) -> int:
        if not self._origin.keeps_all_rows(self._plan):
            raise ArgumentError(
                "The number of rows is not known until they are read. Use aggregate('count')."
            )
        return self._plan.count(WHOLE_SKY, surely=True)

    def __bool__(self) -> bool:
        return True

    def _heading(self) -> str:
        tiles = None if self._plan.awaits_lookup else len(self._tiles)
        return display.heading(
            self.name, self._about.kind, self.properties.total_rows, tiles, self._plan.shape.schema
        )

    def __repr__(self) -> str:
        return display.as_text(self._heading(), self._plan.shape.schema)

    def _repr_html_(self) -> str:
        return display.as_html(self._heading(), self._plan.shape.schema)

    def estimate_size(self) -> Estimate:
        """About the most `rows` and `nbytes` of memory that the result takes, from metadata alone.

        It ignores what `query` drops, and gives each row of a join `n_neighbors` partners, or one.
        """
        return running.estimate(self._plan)

    def read_partition(self, pixel: Any, columns: Sequence[str] | None = None) -> pa.Table:
        """The rows of one of `pixels`, or of an ``(order, pixel)`` pair; only these columns, if given.

        Until a step is added they are exactly as stored, and `columns` may name any stored column.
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
            return to_frame(table)
        return to_frame(table.drop_columns(KEY_COLUMN), table[KEY_COLUMN])

    def compute(self, progress_bar: bool = True, **options: Any) -> NestedFrame:
        """Run the query, for a nested-pandas frame in sky order, indexed by ``_healpix_29``.

        Parameters
        ----------
        progress_bar : bool, default True
            Show progress once the work has taken a few seconds. `tqdm_kwargs` styles the bar.
        workers : int, optional
            Tasks at once; by default one for each core.
        memory_limit : int or str, optional
            Such as ``"8GB"``. A larger result raises `LimitError`, before any work if that is known.
        ray_address : str, optional
            A Ray cluster, or ``"local"``. One that this process is connected to is used without asking.
        """
        run_options: Any = {"progress_bar": progress_bar, **options}
        return self._framed(running.gather(self._plan, with_keys(self._plan.shape), run_options))

    def to_arrow(self, **options: Unpack[RunOptions]) -> pa.Table:
        """Run the query, for an Arrow table. This and the methods below take the options of `compute`."""
        return running.gather(self._plan, self._plan.shape, options)

    def to_astropy(self, **options: Unpack[RunOptions]) -> Any:
        """Run the query, for an astropy table with units, descriptions and masks."""
        return to_astropy_table(self.to_arrow(**options))

    def to_reader(self, **options: Unpack[RunOptions]) -> pa.RecordBatchReader:
        """A stream of Arrow batches in sky order, as DuckDB and Polars take, of any total size."""
        running.checked_resources(options)
        return pa.RecordBatchReader.from_batches(self.schema, running.stream(self._plan, options))

    def _first_rows(self, count: int, options: Any) -> pa.Table:
        return running.head(self._plan, self._plan.shape, count, options)

    def head(self, n: int = 5, **options: Unpack[RunOptions]) -> NestedFrame:
        """The first rows of `compute`, reading as little as it can."""
        return self._framed(running.head(self._plan, with_keys(self._plan.shape), n, options))

    def aggregate(
        self,
        functions: str | Mapping[str, str | Sequence[str]] = "count",
        *,
        by: str | Sequence[str] | None = None,
        **options: Unpack[RunOptions],
    ) -> pd.DataFrame:
        """Summarise columns in parallel, without gathering their rows.

        Parameters
        ----------
        functions
            For each column or ``nest.field``, one or more of ``count``, ``sum``, ``min``, ``max`` and
            ``mean``, which pass over nulls and NaN. ``"count"`` alone, or ``{"*": "count"}``, counts rows.
        by
            Columns to group by. The rows with a missing value there form a group too.

        Returns
        -------
        pandas.DataFrame
            A row for each group, sorted, with the `by` columns and then ones like ``mag_mean``.
        """
        from hats_core.query.aggregation import Aggregation

        return to_frame(Aggregation.of(functions, by, self._plan.shape.schema).run(self._plan, options))

    def write_catalog(self, base_catalog_path: PathLike, **options: Unpack[WriteOptions]) -> None:
        """Run the query and store its rows as a catalog, in bounded memory.

        Parameters
        ----------
        base_catalog_path
            A folder or URL. With ``overwrite=True`` it may be the one that the query reads.
        catalog_name : str, optional
        as_collection : bool, default True
            Write a collection that holds the table and its margin, rather than the table alone.
        margin_threshold : float or None, optional
            Arcseconds; by default as in the catalog that was opened. The margin is made afresh.
        default_columns : list of str, optional
        inherit_provenance : bool, default False
            Keep the title, creator, identifiers and the like. `addl_hats_properties` adds more.
        overwrite : bool, default False
            Replace a catalog there, once the new one is complete.
        error_if_empty : bool, default True
        storage_options, tmp_dir : optional
        **options
            Those of `compute`, and these, as in an import: `create_parquet_metadata`, `create_thumbnail`,
            `create_per_partition_statistics`, `create_summary`, `should_write_skymap`, `skymap_alt_orders`,
            `npix_suffix`, `npix_parquet_name`, `row_group_kwargs`, `write_table_kwargs`.
        """
        from hats_core.query.outputs import write_catalog

        write_catalog(self._plan, self._origin, self._about, base_catalog_path, options)

    def _draw(self, kind: str, *data: Any, **options: Any) -> tuple[Any, Any]:
        from hats_core import plot

        options = {**options, "title": self.name if options.get("title") is None else options["title"]}
        return getattr(plot, kind)(*data, frame=self._about.frame, **options)

    def plot_pixels(self, projection: str = "MOL", **options: Any) -> tuple[Any, Any]:
        """Map the partitions, coloured by order. Returns the figure and the axes.

        Every map takes `title`, `center`, `fov`, `ax`, `fig` and more: see `hats_core.plot.plot_density`.
        """
        return self._draw("plot_pixels", self._tiles, projection=projection, **options)

    def plot_coverage(self, **options: Any) -> tuple[Any, Any]:
        """Map `moc`. Returns the figure and the axes."""
        return self._draw("plot_coverage", pictures.coverage(self._plan, self._origin), **options)

    def plot_density(self, **options: Any) -> tuple[Any, Any]:
        """Map the rows per square degree: from the stored sky map or, after any search, by counting them."""
        skymap = pictures.density(self._plan, self._origin, pictures.split_options(options))
        return self._draw("plot_density", skymap, **options)

    def plot_points(
        self,
        *,
        ra_column: str | None = None,
        dec_column: str | None = None,
        color_col: str | None = None,
        **options: Any,
    ) -> tuple[Any, Any]:
        """Run the query and mark each row, coloured by `color_col`. Returns the figure and the axes."""
        names = (ra_column, dec_column, color_col) if color_col else (ra_column, dec_column)
        ra, dec, *colours = pictures.points(self._plan, names, pictures.split_options(options))
        if colours:
            options = {"values": colours[0], "label": color_col, **options}
        return self._draw("plot_points", ra, dec, **options)
