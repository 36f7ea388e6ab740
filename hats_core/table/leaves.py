"""Read the leaves of a table, whoever wrote them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from hats_core.arrays import Floats, Ints, from_numpy, to_numpy
from hats_core.convert.columns import parquet_paths, select
from hats_core.errors import CatalogError, NotFoundError, listed
from hats_core.format import layout
from hats_core.format.properties import Properties
from hats_core.parquet.pages import PagedSource
from hats_core.parquet.reader import ParquetSource
from hats_core.parquet.writer import PAGE_ROWS
from hats_core.sky import healpix
from hats_core.sky.healpix import KEY_COLUMN, KEY_ORDER
from hats_core.sky.pixels import Pixel
from hats_core.storage import TAIL_BYTES, Location
from hats_core.table.leaf_keys import bound_keys, mend_keys

_INDEX_BYTES_PER_PAGE = 48
_MOST_INDEX_BYTES = 192 << 10  # of a larger page index, another round gets just the columns that are read


@dataclass(frozen=True)
class LeafReader:
    """A table's schema, and the columns that place a row on the sky.

    In the rows that it reads, a `_healpix_29` that cannot be trusted has been computed from the position.
    """

    schema: pa.Schema
    position_columns: tuple[str, str] | None
    cell_column: tuple[str, int] | None  #: the spatial index and its order
    suffix: str | None = None  #: of the leaves, if their rows must lie in their tiles
    dictionaries: tuple[str, ...] = ()  #: the columns of text that `schema` has as dictionaries

    @classmethod
    def of(cls, schema: pa.Schema, properties: Properties) -> LeafReader:
        names = schema.names
        cells = (KEY_COLUMN, KEY_ORDER) if KEY_COLUMN in names else None
        if not cells and properties.healpix_column in names and properties.healpix_order is not None:
            cells = (properties.healpix_column, properties.healpix_order)
        positions = (properties.ra_column, properties.dec_column)
        has_positions = set(positions) <= set(names)
        if has_positions and KEY_COLUMN in names and schema.field(KEY_COLUMN).type != pa.int64():
            schema = schema.set(names.index(KEY_COLUMN), schema.field(KEY_COLUMN).with_type(pa.int64()))
        suffix = None if properties.product_type in ("margin", "index") else properties.suffix
        return cls(schema.remove_metadata(), positions if has_positions else None, cells, suffix)

    @staticmethod
    def open(file: Location, indexed_columns: int = 0) -> PagedSource:
        """One request gets the footer and, if it is small, the page index of a leaf with so many columns."""
        try:
            return PagedSource(file, tail_bytes=choose_tail_bytes(file, indexed_columns))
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
        return self._conformed(
            source.read(self.paths(source, columns), groups, self.dictionaries), columns, source
        )

    def read_rows(self, source: PagedSource, rows: Ints, columns: Sequence[str]) -> pa.Table:
        """Some ranges of the rows of an open leaf, from the pages that hold them."""
        table = source.read_rows(self.paths(source, columns), rows, self.dictionaries)
        return self._conformed(table, columns, source)

    def with_dictionaries(self, names: Sequence[str]) -> LeafReader:
        """A reader that gives these columns of text as dictionaries, which is how repeated text is stored."""
        fields = (
            f.with_type(pa.dictionary(pa.int32(), f.type)) if f.name in names else f for f in self.schema
        )
        return replace(self, schema=pa.schema(fields), dictionaries=tuple(names))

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
        for table in source.chunks(chunk_bytes, self.paths(source, columns), groups):
            yield self._conformed(table, columns, source)

    def paths(self, source: ParquetSource, columns: Sequence[str] | None) -> list[str]:
        """What must be read of a leaf to give these columns."""
        if columns is None:
            return self.schema.names
        places = self.position_columns if self._must_mend(source, columns) else None
        return parquet_paths(self.schema, [*columns, *(places or ())], source.name_field)

    def _home(self, source: ParquetSource) -> Pixel | None:
        """The tile that a leaf's path names."""
        path = "".join(str(source.location).rpartition(f"{layout.DATASET}/Norder=")[1:])
        return None if self.suffix is None else layout.leaf_pixel(path, self.suffix)

    def _must_mend(self, source: ParquetSource, columns: Sequence[str]) -> bool:
        """Whether keys are wanted, and the leaf's footer does not show that all can be trusted."""
        if self.position_columns is None or KEY_COLUMN not in columns:
            return False
        if source.has_sound_keys is None:
            source.has_sound_keys = self._has_sound_keys(source)
        return not source.has_sound_keys

    def _has_sound_keys(self, source: ParquetSource) -> bool:
        if source.is_own and source.value_type(KEY_COLUMN) == pa.int64():
            return True
        return bool(bound_keys(source.statistics(KEY_COLUMN), KEY_ORDER, self._home(source))[1].all())

    def _conformed(self, table: pa.Table, columns: Sequence[str] | None, source: ParquetSource) -> pa.Table:
        names = self.schema.names if columns is None else columns
        try:
            if self._must_mend(source, names):
                table = self._with_mended_keys(table, source)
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
                f"{source.location} does not hold {listed(names)} as the catalog's schema gives them. "
                "Run `hats verify`."
            ) from None

    def _with_mended_keys(self, table: pa.Table, source: ParquetSource) -> pa.Table:
        stored = table[KEY_COLUMN] if KEY_COLUMN in table.column_names else None
        keys = from_numpy(mend_keys(stored, *self.positions(table), self._home(source)))
        return (table if stored is None else table.drop_columns(KEY_COLUMN)).append_column(KEY_COLUMN, keys)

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
        if self.cell_column and (self.cell_column[1] == KEY_ORDER or not self.position_columns):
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


def choose_tail_bytes(file: Location, indexed_columns: int) -> int:
    """The page index lies just before the footer. A manifest gives the footer's length, and the rows."""
    footer_bytes, rows = getattr(file, "footer_bytes", None), getattr(file, "rows", None)
    if footer_bytes is None or rows is None:
        return TAIL_BYTES * (2 if indexed_columns else 1)
    index_bytes = indexed_columns * (rows // PAGE_ROWS + 1) * _INDEX_BYTES_PER_PAGE + footer_bytes // 2
    return footer_bytes + (index_bytes if indexed_columns and index_bytes <= _MOST_INDEX_BYTES else 0)
