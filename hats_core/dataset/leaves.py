"""Read the leaves of a table, whoever wrote them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hats_core.arrays import Floats, Ints, to_numpy
from hats_core.convert.columns import parquet_paths, select
from hats_core.errors import CatalogError, NotFoundError, listed
from hats_core.format.parquet import ParquetSource
from hats_core.format.properties import Properties
from hats_core.sky import healpix
from hats_core.storage import Location


@dataclass(frozen=True)
class LeafReader:
    """A table's schema, and the columns that place a row on the sky."""

    schema: pa.Schema
    position_columns: tuple[str, str] | None
    cell_column: tuple[str, int] | None  #: the spatial index and its order

    @classmethod
    def of(cls, schema: pa.Schema, properties: Properties) -> LeafReader:
        names = schema.names
        cells = (healpix.KEY_COLUMN, healpix.KEY_ORDER) if healpix.KEY_COLUMN in names else None
        if not cells and properties.healpix_column in names and properties.healpix_order is not None:
            cells = (properties.healpix_column, properties.healpix_order)
        positions = (properties.ra_column, properties.dec_column)
        return cls(schema.remove_metadata(), positions if set(positions) <= set(names) else None, cells)

    @staticmethod
    def open(file: Location) -> ParquetSource:
        try:
            return ParquetSource(file)
        except NotFoundError:
            raise NotFoundError(
                f"The leaf {file} is missing, yet the catalog lists it. Restore it."
            ) from None

    def read(self, files: Sequence[Location], columns: Sequence[str] | None = None) -> pa.Table:
        """All rows of one tile's files."""
        tables = []
        for file in files:
            with self.open(file) as source:
                tables.append(self.read_groups(source, None, columns))
        return pa.concat_tables(tables)

    def read_groups(
        self, source: ParquetSource, groups: Sequence[int] | None, columns: Sequence[str] | None = None
    ) -> pa.Table:
        """Some row groups of an open leaf, with the table's own types."""
        return self._conformed(source.read(self._paths(columns), groups), columns, source.location)

    def chunks(
        self, files: Sequence[Location], chunk_bytes: int, columns: Sequence[str] | None = None
    ) -> Iterator[pa.Table]:
        """The rows of `read`, about `chunk_bytes` at a time."""
        for file in files:
            with self.open(file) as source:
                yield from self.group_chunks(source, None, chunk_bytes, columns)

    def group_chunks(
        self,
        source: ParquetSource,
        groups: Sequence[int] | None,
        chunk_bytes: int,
        columns: Sequence[str] | None = None,
    ) -> Iterator[pa.Table]:
        """The rows of `read_groups`, about `chunk_bytes` at a time."""
        for table in source.chunks(chunk_bytes, self._paths(columns), groups):
            yield self._conformed(table, columns, source.location)

    def _paths(self, columns: Sequence[str] | None) -> list[str] | None:
        return None if columns is None else parquet_paths(self.schema, columns)

    def _conformed(self, table: pa.Table, columns: Sequence[str] | None, file: Location) -> pa.Table:
        names = self.schema.names if columns is None else columns
        try:
            table = select(table, names).replace_schema_metadata()
            schema = (
                self.schema
                if columns is None
                else select(pa.Table.from_batches([], self.schema), names).schema
            )
            if table.schema.equals(schema):
                return pa.Table.from_arrays(table.columns, schema=schema) if len(schema) else table
            return table.cast(schema)
        except (KeyError, ValueError, pa.ArrowException):
            raise CatalogError(
                f"{file} does not hold {listed(names)} as the catalog's schema gives them. Run `hats verify`."
            ) from None

    @property
    def place_columns(self) -> list[str]:
        """The columns that `positions` and `keys` need."""
        return [*(self.position_columns or ()), *(self.cell_column or ())[:1]]

    def positions(self, table: pa.Table) -> tuple[Floats, Floats]:
        """Each row's position in degrees, NaN if null; without such columns, the centre of its cell."""
        if self.position_columns:
            ra, dec = (to_numpy(table[name].cast(pa.float64(), safe=False)) for name in self.position_columns)
            return ra, dec
        if self.cell_column:
            return healpix.cells_to_radec(self._cells(table), self.cell_column[1])
        raise CatalogError("The table has neither position columns nor a spatial index. Import it again.")

    def keys(self, table: pa.Table) -> Ints:
        """Each row's `_healpix_29`: as stored, or else computed. A row with no position is an error."""
        if self.cell_column and (self.cell_column[1] == healpix.KEY_ORDER or not self.position_columns):
            cells, shift = self._cells(table), healpix.key_shift(self.cell_column[1])
            return cells << shift if shift else cells
        ra, dec = self.positions(table)
        if not (np.isfinite(ra) & (np.abs(dec) <= 90)).all():
            raise CatalogError("The table has rows with no valid position. Run `hats verify` to find them.")
        return healpix.radec_to_cells(ra, dec)

    def _cells(self, table: pa.Table) -> Ints:
        assert self.cell_column
        column = table[self.cell_column[0]]
        if column.null_count:
            raise CatalogError(
                f"The table has rows with no {self.cell_column[0]}. Run `hats verify` to find them."
            )
        return to_numpy(column).astype(np.int64, copy=False)
