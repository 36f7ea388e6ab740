"""What a change is made to: a catalog or its whole collection, and each table of that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import pyarrow as pa

from hats_core.arrays import to_numpy
from hats_core.errors import ArgumentError, CatalogError, HatsError
from hats_core.format import layout
from hats_core.format.properties import COLLECTION, Properties
from hats_core.shuffle import Ordering, is_sortable
from hats_core.sky.healpix import KEY_COLUMN
from hats_core.sky.pixels import Pixel, Tiles
from hats_core.storage import Location, each_file
from hats_core.table import StoredCollection, StoredTable, find_properties
from hats_core.table.finish import Leaf
from hats_core.table.index import index_parts
from hats_core.table.leaves import LeafReader
from hats_core.table.row_keys import RowKey, UniqueKey, declared_keys, with_unique_keys
from hats_core.write.job import Job
from hats_core.write.nests import NestRule
from hats_core.write.output import TableChange, TableOutput, present_illustrations
from hats_core.write.rewrite.schema_change import SchemaChange
from hats_core.write.spec import EncodingSpec, TableSpec
from hats_core.write.stored import files_of, leaf_sources
from hats_core.write.stream import TileSource
from hats_core.write.tiles import PATH_COLUMNS, key_columns, path_values, position_ordering


def rewrite_root(catalog: Location) -> Location:
    """The folder that a change is made to: for a collection's main catalog, the whole collection."""
    with suppress(HatsError):
        if (catalog.parent / layout.JOURNAL).exists():
            return catalog.parent
        if (catalog.parent / layout.COLLECTION_PROPERTIES).exists():
            folder, properties = find_properties(catalog.parent)
            if properties.kind == COLLECTION and folder.resolve(properties.primary_table) == catalog:
                return folder
    return catalog


@dataclass(frozen=True)
class RewriteTarget:
    """The catalog at a job's output, and its collection if it has one.

    Its schema, its properties and the rows that it reads are those that the change is to leave.
    """

    table: StoredTable
    collection: StoredCollection | None
    schema_change: SchemaChange | None = None
    new_keys: tuple[tuple[str, ...], ...] = ()  #: that the change declares to be unique
    new_fields: tuple[pa.Field, ...] = ()  #: the nested columns that it adds, which such keys may lie in

    @classmethod
    def open(cls, job: Job, *, changes_rows: bool = True) -> RewriteTarget:
        """Raises unless all that depends on the catalog can change with it, in one step."""
        stored = job.open_base()
        target = cls(stored.main, stored) if isinstance(stored, StoredCollection) else cls(stored, None)
        if target.table.kind not in ("object", "source", "map"):
            raise ArgumentError(
                f"{target.table.location} is of kind {target.table.kind}. "
                "Change the catalog that it belongs to."
            )
        if changes_rows and target.collection and target.collection.properties.extensions:
            raise CatalogError(
                f"{stored.location} has extensions, which would no longer match its rows. Change the catalog "
                "that it was split from, and split that again."
            )
        for table in (target.table, *target.margins, *target.indexes.values()):
            _folder_of(job, table)
        return target

    @property
    def margins(self) -> list[StoredTable]:
        return self.collection.margins if self.collection else []

    @property
    def indexes(self) -> Mapping[str, StoredTable]:
        return self.collection.indexes if self.collection else {}

    @property
    def schema(self) -> pa.Schema:
        return self.schema_change.after if self.schema_change else self.table.schema

    def restate(self, properties: Properties) -> Properties:
        """Those of any of its tables, with the columns' new names."""
        return self.schema_change.restate(properties) if self.schema_change else properties

    @cached_property
    def properties(self) -> Properties:
        properties = self.restate(self.table.properties)
        return with_unique_keys(properties, [*properties.unique_keys, *self.new_keys])

    @cached_property
    def reader(self) -> LeafReader:
        return LeafReader.of(self.schema, self.properties)

    @cached_property
    def unique_keys(self) -> list[UniqueKey]:
        """The declared keys, and the columns by which detections find their objects."""
        links = ([rule.object_column] for rule in map(NestRule.of, self.schema) if rule)
        properties = with_unique_keys(self.properties, [*self.properties.unique_keys, *links])
        return declared_keys(properties, pa.schema([*self.schema, *self.new_fields]))

    def declared_key(self, nest: str | None = None) -> RowKey | None:
        """The first key of the rows, or of a nested column's detections."""
        return next((each.key for each in self.unique_keys if each.key.nest == nest), None)

    @cached_property
    def ordering(self) -> Ordering:
        """How its rows are shuffled: with `_healpix_29`, and without columns that repeat a leaf's path."""
        has_paths = set(PATH_COLUMNS) <= set(self.schema.names) and _repeats_paths(self.table)
        left_out = {KEY_COLUMN, *(PATH_COLUMNS if has_paths else ())}
        fields = {each.name: each.with_nullable(True) for each in self.schema if each.name not in left_out}
        by = self.properties.sort_columns
        can_sort = all(name in fields and is_sortable(fields[name].type) for name in by)
        return position_ordering(
            pa.schema([(KEY_COLUMN, pa.int64()), *fields.values()]), by if can_sort else ()
        )

    def read_tiles(self, job: Job, tiles: Tiles, paths: Sequence[str] | None = None) -> list[TileSource]:
        """Sources of the stored rows of some tiles, with at least these columns and `nest.field`s."""
        change, leaves = self.schema_change, files_of(self.table, tiles)
        if change is None:
            columns = None if paths is None else list(dict.fromkeys(paths))
            return list(leaf_sources(job, self.table.reader, leaves, columns))
        names = self.schema.names
        if paths is not None:
            wanted = [*paths, *key_columns(self.reader)]
            names = [name for name in names if any(f"{path}.".startswith(f"{name}.") for path in wanted)]
        convert = partial(_convert, change, names)
        return list(leaf_sources(job, self.table.reader, leaves, change.source_columns(names), convert))


def _convert(change: SchemaChange, names: Sequence[str], table: pa.Table, home: Pixel) -> pa.Table:
    return change.apply(table, names)


def _repeats_paths(table: StoredTable) -> bool:
    """Whether `Norder`, `Dir` and `Npix` give the tile of every row, and so are not the user's own."""
    schema = table.schema
    if not all(
        name in schema.names and pa.types.is_integer(schema.field(name).type) for name in PATH_COLUMNS
    ):
        return False

    def agrees(pixel: Pixel) -> bool:
        rows = table.read_partition(pixel, PATH_COLUMNS)
        return all((to_numpy(rows[name]) == value).all() for name, value in path_values(pixel).items())

    return bool(len(table.tiles)) and all(each_file(table.location, agrees, list(table.tiles)))


def _folder_of(job: Job, table: StoredTable) -> str:
    root = job.transaction.root
    name = "" if table.location == root else table.location.relative_to(root)
    if name is None:
        raise CatalogError(
            f"The member {table.location} lies outside {root}, and cannot change in one step with it. "
            "Move it into the collection's folder."
        )
    return name


def is_outdated(job: Job, member: StoredTable) -> bool:
    """Whether another program changed the catalog after this member of its collection was made."""
    return _folder_of(job, member) in job.transaction.require_state().record.outdated


class TableRewrite:
    """A stored table that is being written again in part, with the optional files that it has now."""

    def __init__(self, job: Job, target: RewriteTarget, stored: StoredTable, encoding: EncodingSpec) -> None:
        self.job, self.stored, self.folder = job, stored, _folder_of(job, stored)
        destination = job.transaction.destination(self.folder)
        present = destination.names()
        spec = TableSpec(
            target.restate(stored.properties),
            skymap_alt_orders=stored.properties.skymap_alt_orders,
            metadata=destination.has(layout.METADATA),
            thumbnail=layout.THUMBNAIL in present,
            statistics=layout.STATISTICS in present,
            illustrations=present_illustrations(destination),
            encoding=encoding,
        )
        self.output = TableOutput(job, destination, spec)

    @property
    def is_outdated(self) -> bool:
        """Whether it is a member that another program left behind, so that none of its rows can be kept."""
        return is_outdated(self.job, self.stored)

    @property
    def unchanged(self) -> TableChange:
        return TableChange(self.stored.location, self.stored.properties, len(self.stored.tiles), ())

    def own_files(self) -> list[str]:
        """The paths of all that an index consists of, from the job's output."""
        parts = (part.path for part in index_parts(self.stored))
        described = (layout.METADATA, layout.COMMON_METADATA, *self.output.destination.names())
        paths = [*parts, *(path for path in described if layout.is_own_file(path, []))]
        return [layout.join(self.folder, path) for path in paths]

    def divide_files(self, replaced: Tiles) -> tuple[list[Leaf], list[str]]:
        """The leaves that stay when these tiles are replaced, and the files that go unless written anew."""
        kept, removed = [], [layout.METADATA]
        for pixel, files in files_of(self.stored):
            paths = [str(file.relative_to(self.stored.location)) for file in files]
            if pixel in replaced:
                removed += paths
            else:
                kept += [Leaf(path, pixel) for path in paths]
        return kept, removed
