"""Split a catalog by columns into a core and an extension with the same tiles and rows."""

from __future__ import annotations

import shutil
import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial

import pyarrow as pa

from hats_core import checks
from hats_core.convert.columns import column_paths
from hats_core.errors import ArgumentError, CatalogError, HatsWarning, listed, require_columns
from hats_core.execution.checkpoints import TaskOutputs
from hats_core.execution.digest import digest
from hats_core.format import layout
from hats_core.format.properties import EXTENSION, Properties, require_listable
from hats_core.format.provenance import check_named_columns
from hats_core.parquet.voparquet import for_storage
from hats_core.sky.partitioning import USUAL_HIGHEST_ORDER
from hats_core.sky.pixels import Pixel
from hats_core.storage import Location
from hats_core.table import StoredCollection, StoredTable, open_stored
from hats_core.table.finish import write_properties
from hats_core.table.index import index_parts
from hats_core.table.members import find_staleness
from hats_core.write.collection import CollectionOutput
from hats_core.write.job import Job, Outcome, RowCounts
from hats_core.write.member import Primary
from hats_core.write.output import TableOutput
from hats_core.write.spec import JobSpec, TableSpec
from hats_core.write.stored import files_of, leaf_sources
from hats_core.write.table import TableContents, build_table
from hats_import.arguments.runtime import (
    Build,
    DerivedArguments,
    InputCatalog,
)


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

    def _build(self, job: JobSpec) -> Build:
        spec = ExtensionSpec(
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
        return partial(build_extension, spec=spec)


@dataclass(frozen=True)
class ExtensionSpec:
    source: InputCatalog
    table: TableSpec
    columns: tuple[str, ...]
    primary_column: str
    join_column: str
    name: str
    alias: str
    join_style: str
    product_type_served: str | None


@dataclass(frozen=True)
class _Side:
    """One of the two collections that result."""

    folder: str  #: from the output's root, with its slash
    name: str
    columns: dict[str, str]  #: the input's columns that it holds, each with its name here

    def __call__(self, table: pa.Table, pixel: Pixel) -> pa.Table:
        return table.rename_columns(list(self.columns.values()))

    def schema(self, whole: pa.Schema) -> pa.Schema:
        return for_storage(pa.schema([whole.field(old).with_name(new) for old, new in self.columns.items()]))

    def held(self, paths: tuple[str, ...]) -> list[str]:
        """Those of these columns and `nest.field`s that are on this side, by their names here."""
        return [
            self.columns.get(p, p) for p in paths if p in self.columns or p.partition(".")[0] in self.columns
        ]


def build_extension(job: Job, spec: ExtensionSpec) -> Outcome:
    stored = open_stored(spec.source.location)
    collection = stored if isinstance(stored, StoredCollection) else None
    table = stored.main if isinstance(stored, StoredCollection) else stored
    for member in (*collection.margins, *collection.indexes.values()) if collection else ():
        if reason := find_staleness(member, table):
            raise CatalogError(f"{member.location} cannot be split, since {reason}. Build it again.")
    core, extension = _sides(table, spec)
    root = job.transaction.claim(overwrite=spec.table.overwrite)
    if collection and collection.properties.extensions:
        message = f"The input's own extensions ({listed(collection.properties.extensions)}) are not copied."
        warnings.warn(message, HatsWarning, stacklevel=2)
    split = _Split(job, spec.table, table, collection, core)
    file = f"{extension.name}.properties"
    split.write(extension, {})
    split.write(core, {spec.alias: file})
    described = Properties().replace(
        name=extension.name,
        product_type=EXTENSION,
        primary_table=root.final.name,
        join_table=extension.name,
        primary_column=spec.primary_column,
        join_column=extension.columns[spec.primary_column],
        extension_columns=spec.columns,
        extension_join_style=spec.join_style,
        extension_shares_positions=True,
        product_type_served=spec.product_type_served,
    )
    root.add(file).write_bytes(described.stamped(1024 * split.sizes_kb[extension.name]).to_bytes())
    return Outcome(job.transaction.replaced_files(), RowCounts(split.rows, len(table.tiles)))


def _sides(table: StoredTable, spec: ExtensionSpec) -> tuple[_Side, _Side]:
    if table.kind not in ("object", "source"):
        raise ArgumentError(
            f"Only an object or source catalog can be split, but this is of kind {table.kind}."
        )
    key, moved, names, reader = spec.primary_column, spec.columns, table.schema.names, table.reader
    require_columns([key, *moved], column_paths(table.schema), "the catalog")
    if fields := [name for name in (key, *moved) if name not in names]:
        raise ArgumentError(f"{fields[0]} is a field of a nested column. Name a whole column.")
    shared = list(dict.fromkeys([*(reader.cell_column or ())[:1], key, *(reader.position_columns or ())]))
    if both := [name for name in moved if name in shared]:
        raise ArgumentError(f"{both[0]} is on both sides anyway. Take it out of extension_columns.")
    columns = {name: name for name in [*shared, *moved]} | {key: spec.join_column}
    if len(set(columns.values())) < len(columns) or (key in reader.place_columns and columns[key] != key):
        raise ArgumentError(f"The extension's key cannot be named {spec.join_column}. Choose another name.")
    core = _Side("", table.location.name, {name: name for name in names if name not in moved})
    if spec.name in (core.name, "hats", "collection"):
        raise ArgumentError(f"The name {spec.name} is taken. Choose another extension_name.")
    return core, _Side(f"{spec.name}/", spec.name, columns)


class _Split:
    def __init__(
        self,
        job: Job,
        options: TableSpec,
        main: StoredTable,
        collection: StoredCollection | None,
        core: _Side,
    ) -> None:
        self._job, self._options, self._main, self._collection, self._core = (
            job,
            options,
            main,
            collection,
            core,
        )
        self._taken: set[str] = set()
        self.sizes_kb: dict[str, int] = {}
        self.rows = 0

    def write(self, side: _Side, extensions: dict[str, str]) -> None:
        """Write one side's main table, margins and indexes, as a collection."""
        job, old = self._job, self._collection.properties if self._collection else Properties()
        page = CollectionOutput(
            job, job.transaction.destination(side.folder[:-1]), self._options.illustrations
        )
        self._taken.add(side.folder[:-1])
        built = {side.name: self._copy_table(side, side.name, self._main, page)}
        margins, indexes = {}, {}
        for reference in old.margins if self._collection else ():
            margin = self._collection.member(reference, ("margin",))  # type: ignore[union-attr]
            name = margins[reference] = self._member_name(side, margin)
            built[name] = self._copy_table(side, name, margin)
        for column, index in self._collection.indexes.items() if self._collection else ():
            if bool(self._core.held((column,))) == (side is self._core):
                name = indexes[column] = self._member_name(side, index)
                built[name] = self._copy_index(side, name, index)
        own = self._options.properties
        properties = Properties({**old.descriptive(), **own.descriptive()}).replace(
            name=own.name if side is self._core else side.name,
            primary_table=side.name,
            margins=list(margins.values()),
            default_margin=margins.get(old.default_margin),
            indexes=indexes,
            default_index=old.default_index if old.default_index in indexes else None,
            extensions=extensions,
        )
        page.finish(properties, built)
        self.rows, self.sizes_kb[side.name] = (
            built[side.name].total_rows,
            sum(p.size_kb for p in built.values()),
        )

    def _member_name(self, side: _Side, member: StoredTable) -> str:
        name = member.location.name
        return name if side is self._core else f"{side.name}_{name.removeprefix(f'{self._core.name}_')}"

    def _claim(self, side: _Side, name: str) -> TableOutput:
        if side.folder + name in self._taken:
            raise ArgumentError(f"The name {name} is taken by a member. Choose another extension_name.")
        self._taken.add(side.folder + name)
        return TableOutput(self._job, self._job.transaction.destination(side.folder + name), self._options)

    def _properties(self, side: _Side, name: str, table: StoredTable) -> Properties:
        old, own = table.properties, self._options.properties
        check_named_columns(own, column_paths(self._main.schema))
        return Properties({**old, **own.descriptive()}).replace(
            name=name,
            suffix=own.suffix,
            primary_table=f"../{side.name}" if old.primary_table else None,
            default_columns=side.held(own.default_columns or old.default_columns),
            survey_id_columns=side.held(own.survey_id_columns or old.survey_id_columns),
            sort_columns=",".join(side.held(old.sort_columns)) or None,
            **dict.fromkeys(("builder", "creation_date", "skymap_order", "skymap_alt_orders")),
        )

    def _copy_table(
        self, side: _Side, name: str, table: StoredTable, page: CollectionOutput | None = None
    ) -> Properties:
        output, options = self._claim(side, name), self._options
        output = page.watching(output) if page else output
        schema, properties = side.schema(table.schema), self._properties(side, name, table)
        order = table.properties.skymap_order
        order = max(USUAL_HIGHEST_ORDER if order is None else order, *options.skymap_alt_orders, 0)
        sources = leaf_sources(self._job, table.reader, files_of(table), list(side.columns), side)
        primary, rows = Primary(properties, schema, table.tiles), table.properties.total_rows or 0
        contents = TableContents(primary, sources, (), rows, order if page else None)
        return build_table(output, contents, stage=f"copy {name}")[0].properties

    def _copy_index(self, side: _Side, name: str, index: StoredTable) -> Properties:
        destination = self._claim(side, name).destination
        extra = (layout.METADATA, layout.COMMON_METADATA, layout.INDEX_PARTS)
        paths = [
            *(part.path for part in index_parts(index)),
            *(p for p in extra if (index.location / p).exists()),
        ]
        copies = [(index.location / path, destination.add(path)) for path in paths]
        tasks = {digest(copy, copy[0].info()): copy for copy in copies}
        nbytes = sum(self._job.run(f"copy {name}", _copy_file, tasks))
        properties = index.properties.replace(name=name, primary_table=f"../{side.name}")
        return write_properties(destination, properties, nbytes)


def _copy_file(task: tuple[Location, Location], outputs: TaskOutputs) -> int:
    with task[0].stream() as source, outputs.add(task[1]).writer() as sink:
        shutil.copyfileobj(source, sink, 1 << 22)
        return int(sink.tell())
