"""What a plan's rows look like, and what their values mean."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from hats_core.arrays import from_numpy
from hats_core.convert.columns import nested_fields, select
from hats_core.convert.epochs import parse_epoch
from hats_core.convert.nesting import element_schema
from hats_core.convert.units import field_unit
from hats_core.errors import ArgumentError
from hats_core.format.properties import Properties
from hats_core.parquet.voparquet import Astrometry, for_storage
from hats_core.positions import POSITION_UCDS
from hats_core.query.plan.rows import Rows
from hats_core.roles import NO_COLUMN, find_role, has_role_name
from hats_core.sky.frames import frame_name
from hats_core.sky.healpix import KEY_COLUMN


@dataclass(frozen=True)
class Shape:
    """The columns of a plan's rows, and the frame, epoch and motions of their positions.

    A column's unit is in its field's metadata. Derive one shape from another with `dataclasses.replace`,
    which forgets the role of any column that the new schema lacks.
    """

    schema: pa.Schema  #: without `_healpix_29`, which travels apart
    key_place: int | None = 0  #: where `_healpix_29` stands in a result, if it is there
    position_columns: tuple[str, str] | None = None
    has_positions: bool = True  #: rows keep their positions even when those columns are dropped
    #: Whether rows lie in their tiles. If not, as in a margin, a tile is read whole or not at all.
    placed: bool = True
    frame: str = "equatorial"
    epoch: str | None = None  #: of all the positions, as it was stated, such as ``J2016``
    epoch_column: str | None = None  #: has the epoch of each row's own position, and not of a partner's
    motion_columns: tuple[str, str] | None = None  #: the proper motions of those positions, east and north

    def __post_init__(self) -> None:
        if self.epoch_column and not self.has(self.epoch_column):
            object.__setattr__(self, "epoch_column", None)
        for role in ("position_columns", "motion_columns"):
            if not all(map(self.has, getattr(self, role) or ())):
                object.__setattr__(self, role, None)

    # ---- Columns ----

    def has(self, path: str) -> bool:
        """Whether there is such a column or `nest.field`."""
        return self._find(path) is not None

    def field(self, path: str) -> pa.Field:
        """Of a column or a `nest.field`."""
        found = self._find(path)
        assert found, path
        return found[1]

    def unit(self, path: str) -> str | None:
        """The unit of a column or a `nest.field`, or None if none was ever stated."""
        return field_unit(self.field(path))

    def is_element(self, path: str) -> bool:
        """Whether a path has a value for each element of a nested column, and not one for each row."""
        column = self.column_of(path)
        return column != path and element_schema(self.schema.field(column).type) is not None

    def _find(self, path: str) -> tuple[str, pa.Field] | None:
        """The column that a path lies in, and its own field."""
        if (place := self.schema.get_field_index(path)) >= 0:
            return path, self.schema.field(place)
        column = path
        while column := column.rpartition(".")[0]:
            if (place := self.schema.get_field_index(column)) >= 0:
                for inner in nested_fields(self.schema.field(place).type):
                    if path == f"{column}.{inner.name}":
                        return column, inner
        return None

    def column_of(self, path: str) -> str:
        """The column that a name or a `nest.field` belongs to."""
        if self.schema.get_field_index(path) >= 0:
            return path
        return max((name for name in self.schema.names if path.startswith(f"{name}.")), key=len)

    def columns_of(self, paths: Iterable[str]) -> tuple[str, ...]:
        distinct = tuple(dict.fromkeys(paths))
        if self._names.issuperset(distinct):
            return distinct
        return tuple(dict.fromkeys(map(self.column_of, distinct)))

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset(self.schema.names)

    def with_columns(self, paths: Sequence[str]) -> Shape:
        schema = select(pa.Table.from_batches([], self.schema), paths).schema
        return replace(self, schema=schema, key_place=None if self.key_place is None else 0)

    def renamed(self, schema: pa.Schema, new_names: Mapping[str, str]) -> Shape:
        """With this schema, in which every column has the name that a mapping gives for its old one."""

        def rename(pair: tuple[str, str] | None) -> tuple[str, str] | None:
            return pair and (new_names[pair[0]], new_names[pair[1]])

        shape = replace(
            self,
            schema=schema,
            position_columns=rename(self.position_columns),
            epoch_column=self.epoch_column and new_names[self.epoch_column],
            motion_columns=rename(self.motion_columns),
        )
        return shape.with_roles(new for old, new in new_names.items() if new != old and has_role_name(new))

    # ---- Results ----

    @property
    def result_schema(self) -> pa.Schema:
        key = pa.field(KEY_COLUMN, pa.int64())
        return self.schema if self.key_place is None else self.schema.insert(self.key_place, key)

    def result(self, rows: Rows) -> pa.Table:
        """Rows that have all the columns, as a table of `result_schema`."""
        columns = rows.table.select(self.schema.names).columns
        if self.key_place is not None:
            columns.insert(self.key_place, from_numpy(rows.keys))
        return pa.Table.from_arrays(columns, schema=self.result_schema)

    # ---- Positions ----

    @property
    def year(self) -> float | None:
        """`epoch` as a Julian year, if it spells one."""
        return parse_epoch(self.epoch) if self.epoch else None

    @property
    def astrometry(self) -> Astrometry | None:
        """What a file of these rows is to say of their positions, if they have any."""
        if self.position_columns is None:
            return None
        frame = self.frame if self.frame in POSITION_UCDS else "equatorial"
        return Astrometry(self.position_columns, frame, self.year, self.epoch_column, self.motion_columns)

    @property
    def stream_schema(self) -> pa.Schema:
        """`result_schema`, which states what the columns do not, as an exported Parquet file would."""
        astrometry = self.astrometry
        if not astrometry or astrometry.follows_from(self.schema):
            return self.result_schema
        return for_storage(astrometry.label(self.result_schema), astrometry)

    def has_other_epoch(self, other: Shape) -> bool:
        """Whether both state an epoch, and these differ."""
        if not (self.epoch and other.epoch):
            return False
        return (self.year or self.epoch) != (other.year or other.epoch)

    def require_sky(self, action: str) -> None:
        if not (self.placed and self.has_positions):
            raise ArgumentError(
                f"{action} needs rows that lie in their tiles and have positions, which those of a margin, "
                "an index or a summary do not. Use the catalog that they come from."
            )

    def with_roles(self, new_columns: Iterable[str]) -> Shape:
        """With the epoch and the motions, where they were not known, if some new columns look like them."""
        fields = [self.schema.field(name) for name in new_columns]
        epoch_column, motion_columns = self.epoch_column, self.motion_columns
        if not epoch_column and len(found := find_role(fields, "epoch")) == 1:
            epoch_column = found[0]
        is_sought = not motion_columns and self.frame == "equatorial"
        if is_sought and (find_role(fields, "pmra") or find_role(fields, "pmdec")):
            east, north = find_role(self.schema, "pmra"), find_role(self.schema, "pmdec")
            if len(east) == len(north) == 1:
                motion_columns = east[0], north[0]
        return replace(self, epoch_column=epoch_column, motion_columns=motion_columns)

    def described_by(self, properties: Properties) -> Shape:
        """With the frame, the epoch and the motions of a table that has these properties."""
        shape = replace(self, frame=frame_name(properties.frame), epoch=properties.epoch)
        shape = shape.with_roles(name for name in self.schema.names if self.has(name))
        if properties.epoch_column:
            shape = replace(shape, epoch_column=properties.epoch_column)
        if properties.pmra_column and properties.pmdec_column:
            shape = replace(shape, motion_columns=(properties.pmra_column, properties.pmdec_column))
        return shape

    def describe(self, properties: Properties) -> Properties:
        """The properties from which `described_by` restores this shape. Plain roles are not spelled out."""
        is_stated = frame_name(properties.frame) == self.frame
        properties = properties if is_stated else properties.replace(frame=self.frame)
        properties = properties.replace(
            epoch=self.epoch, epoch_column=None, pmra_column=None, pmdec_column=None
        )
        plain = replace(self, epoch_column=None, motion_columns=None).described_by(properties)
        if self.epoch_column != plain.epoch_column:
            properties = properties.replace(epoch_column=self.epoch_column or NO_COLUMN)
        if self.motion_columns != plain.motion_columns:
            east, north = self.motion_columns or (NO_COLUMN, NO_COLUMN)
            properties = properties.replace(pmra_column=east, pmdec_column=north)
        return properties
