"""One table being written: the writer of its leaves, which tasks carry, and its ending."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from hats_core import checks
from hats_core.execution.checkpoints import TaskOutputs
from hats_core.format import layout
from hats_core.format.properties import Properties
from hats_core.format.skymap import SkyMapPieces
from hats_core.parquet.writer import (
    MOST_GROUP_ROWS,
    ParquetOptions,
    check_options,
    group_rows_for,
    write_parquet,
)
from hats_core.sky.healpix import KEY_COLUMN, KEY_ORDER
from hats_core.sky.pixels import Pixel, Tiles
from hats_core.storage import Location
from hats_core.table.finish import Draft, Extras, Leaf, Overview, finish_table
from hats_core.versions.staging import Destination
from hats_core.write.job import Job
from hats_core.write.spec import TableSpec

_METADATA_SHARE = 0.5  # of the memory budget


@dataclass(frozen=True)
class AddedFiles:
    """The leaf folders that keep their files and gain one more, which sorts after them."""

    tiles: Tiles
    number: int

    def name_in(self, pixel: Pixel) -> str | None:
        return layout.added_leaf_name(pixel, self.number) if pixel in self.tiles else None


@dataclass(frozen=True)
class LeafWriter:
    folder: Location
    schema: pa.Schema
    parquet: ParquetOptions
    suffix: str
    leaf_name: str | None
    group_order_delta: int | None
    added_files: AddedFiles | None = None

    def near(self, tiles: Tiles) -> LeafWriter:
        """The same writer, carrying only what these tiles need."""
        if not (added := self.added_files):
            return self
        own = added.tiles.within(tiles.ranges)
        return replace(self, added_files=replace(added, tiles=own))

    def write(self, pixel: Pixel, tables: Iterable[pa.Table], outputs: TaskOutputs) -> Leaf:
        name = (self.added_files and self.added_files.name_in(pixel)) or self.leaf_name
        path, parquet = layout.leaf_path(pixel, self.suffix, name), self.parquet
        if self.group_order_delta is not None:
            parquet = replace(parquet, group_order=min(pixel.order + self.group_order_delta, KEY_ORDER))
        rows = write_parquet(file := outputs.add(self.folder / path), self.schema, tables, parquet)
        file.begin_sync()
        return Leaf(path, pixel, rows)


@dataclass(frozen=True)
class TableChange:
    """A table whose files are all written. Paths are from the table's own folder."""

    folder: Location  #: where it will be
    properties: Properties
    tiles: int
    added: tuple[str, ...]
    removed: tuple[str, ...] = ()


@dataclass
class TableOutput:
    """A claimed destination and the spec of what goes there."""

    job: Job
    destination: Destination
    spec: TableSpec
    #: Is also shown the finished table, as for its collection's page.
    on_finished: Callable[[Overview], None] | None = None

    def __post_init__(self) -> None:
        self.destination.refuse_foreign_pages(self.spec.illustrations)

    def leaf_writer(self, schema: pa.Schema, sorted_by: Sequence[str], total_rows: int) -> LeafWriter:
        """Raises at once if the options do not suit the schema."""
        options = self.spec.encoding
        if KEY_COLUMN not in schema.names:
            checks.refuse(
                f"the table has no {KEY_COLUMN}", subtile_order_delta=options.group_order_delta is not None
            )
        by_user = options.group_rows is not None or options.group_order_delta is not None
        parquet = ParquetOptions(
            sorted_by=tuple(sorted_by) if set(sorted_by) <= set(schema.names) else (),
            group_rows=options.group_rows
            or (64 * MOST_GROUP_ROWS if by_user else group_rows_for(total_rows, schema)),
            group_bytes=None if by_user else self.job.sizing.chunk_bytes,
            overrides=options.writer_arguments,
        )
        check_options(schema, parquet)
        suffix, name = self.spec.properties.suffix, self.spec.leaf_name
        return LeafWriter(self.destination.folder, schema, parquet, suffix, name, options.group_order_delta)

    def finish(
        self,
        properties: Properties,
        schema: pa.Schema,
        written: Sequence[Leaf],
        *,
        kept: Sequence[Leaf] = (),
        removed: Sequence[str] = (),
        skymap: tuple[int, SkyMapPieces] | None = None,
    ) -> TableChange:
        """Write all that describes the table. `kept` leaves are those of an earlier state that stay."""
        for leaf in written:
            self.destination.add(leaf.path)
        leaves = sorted([*kept, *written], key=lambda leaf: leaf.pixel.start if leaf.pixel else 0)
        options = self.spec
        extras = Extras(
            metadata=options.metadata,
            thumbnail=options.thumbnail,
            statistics=options.statistics,
            skymap_alt_orders=options.skymap_alt_orders,
            illustrate=self._illustrate if options.illustrations or self.on_finished else None,
            memory=int(self.job.checkpoints.executor.memory * _METADATA_SHARE),
        )
        with self.job.timed("finish"):
            draft = Draft(properties, schema, leaves, *skymap or ())
            properties = finish_table(self.destination, draft, extras)
        tiles, added = {leaf.pixel for leaf in leaves} - {None}, tuple(sorted(self.destination.written))
        return TableChange(self.destination.final, properties, len(tiles), added, tuple(removed))

    def _illustrate(self, overview: Overview) -> dict[str, bytes]:
        if self.on_finished:
            self.on_finished(overview)
        return illustrations(self.spec.illustrations, overview)


def illustrations(names: frozenset[str], overview: Overview) -> dict[str, bytes]:
    """The pictures and pages with these file names."""
    if not names:
        return {}
    from hats_core.plot import Illustrator

    return Illustrator(
        skymap_png=layout.SKYMAP_PNG in names and overview.skymap is not None,
        partition_png=layout.PARTITION_PNG in names,
        html=layout.SUMMARY_HTML in names,
        markdown=layout.SUMMARY_MARKDOWN in names,
    )(overview)


def present_illustrations(destination: Destination) -> frozenset[str]:
    """Those of a folder's files that are pictures and pages which we can make again."""
    pictures = (layout.SKYMAP_PNG, layout.PARTITION_PNG)
    return frozenset(
        name for name in destination.names() if name in pictures or destination.has_own_summary(name)
    )
