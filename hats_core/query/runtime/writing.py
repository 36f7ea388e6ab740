"""Write a query's rows as a catalog, a partition at a time, and a margin made afresh from those rows."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hats_core.arrays import sort_table, take, to_numpy
from hats_core.dataset.finding import find_properties
from hats_core.dataset.finish import Draft, Extras, Leaf, finish_table, write_properties
from hats_core.dataset.leaves import LeafReader
from hats_core.dataset.margin import margin_rows
from hats_core.dataset.publication import Destination, Publication, publishing
from hats_core.errors import ArgumentError, DataError, HatsError
from hats_core.format import layout
from hats_core.format.parquet_writer import ParquetOptions, write_parquet
from hats_core.format.properties import Properties
from hats_core.format.skymap import SkyMap
from hats_core.format.voparquet import for_storage
from hats_core.query.plan.base import Plan, Shape
from hats_core.query.plan.rows import Rows
from hats_core.query.runtime.running import QueryRun, RunOptions, Task, all_columns, running
from hats_core.sky.healpix import ARCSEC, KEY_COLUMN, KEY_ORDER
from hats_core.sky.margins import near_edge, tiles_around
from hats_core.sky.matching import Points
from hats_core.sky.pixels import Pixel, Tiles
from hats_core.sky.ranges import WHOLE_SKY, around_ranges, keys_within
from hats_core.storage import Location


@dataclass(frozen=True)
class Output:
    """What to write, and where. The properties are the main table's, without those that its rows decide."""

    root: Location
    properties: Properties
    parquet: ParquetOptions
    extras: Extras = field(default_factory=Extras)
    as_collection: bool = False
    overwrite: bool = False
    error_if_empty: bool = True
    margin_arcsec: float | None = None
    skymap_order: int | None = None
    leaf_name: str | None = None
    group_order_delta: int | None = None
    separation_column: str | None = None  #: of an association
    tmp_dir: Location | None = None

    def leaf_path(self, tile: Pixel) -> str:
        return layout.leaf_path(tile, self.properties.suffix, self.leaf_name)


class Written(NamedTuple):
    """What the driver learns of a leaf."""

    rows: int
    skymap: SkyMap | None
    farthest: float


@dataclass(frozen=True)
class _Writer:
    """What the tasks share. Rows near a tile's edge wait in scratch files for the margin to be made."""

    output: Output
    shape: Shape
    scratch: Location

    @property
    def schema(self) -> pa.Schema:
        return for_storage(self.shape.result_schema)

    @property
    def reader(self) -> LeafReader:
        return LeafReader.of(self.schema, self.output.properties)

    def edge_file(self, tile: Pixel) -> Location:
        return self.scratch / f"edge-{tile.order}-{tile.pixel}.arrow"

    def write_tile(self, folder: Location, task: Task) -> Written | None:
        """Nothing is written for a partition that has no rows."""
        stream, output, tile = task.rows(), self.output, task.tile
        if (first := next(stream, None)) is None:
            return None
        maps: list[SkyMap] = []
        farthest = [0.0]
        options = output.parquet
        if output.group_order_delta is not None:
            options = replace(options, group_order=min(tile.order + output.group_order_delta, KEY_ORDER))

        def tables(edges: pa.ipc.RecordBatchStreamWriter | None) -> Iterator[pa.Table]:
            for rows in chain([first], stream):
                table = self._checked(rows, tile)
                if output.skymap_order is not None:
                    maps.append(SkyMap.of_keys(rows.keys, output.skymap_order))
                if output.separation_column:
                    separations = to_numpy(table[output.separation_column].cast(pa.float64()))
                    farthest.append(float(np.fmax.reduce(separations, initial=0)))
                if edges and output.margin_arcsec:
                    edges.write_table(
                        self.shape.result(rows.select(near_edge(rows.keys, tile, output.margin_arcsec)))
                    )
                yield table

        with self._edge_writer(tile) as edges:
            count = write_parquet(folder / output.leaf_path(tile), self.schema, tables(edges), options)
        return Written(count, SkyMap.total(maps[0].order, maps) if maps else None, max(farthest))

    def _checked(self, rows: Rows, tile: Pixel) -> pa.Table:
        table = self.shape.result(rows)
        if self.reader.position_columns and not Points(*self.reader.positions(table)).valid.all():
            raise DataError(
                f"Some rows of {tile} have no valid position, and a catalog must not hold such rows. "
                "Drop them first, with box_search((0, 360), (-90, 90))."
            )
        return table.replace_schema_metadata(self.schema.metadata)

    @contextmanager
    def _edge_writer(self, tile: Pixel) -> Iterator[pa.ipc.RecordBatchStreamWriter | None]:
        if not self.output.margin_arcsec:
            yield None
            return
        with (
            self.edge_file(tile).writer() as sink,
            pa.ipc.new_stream(sink, self.shape.result_schema) as writer,
        ):
            yield writer

    def write_margin(self, folder: Location, task: tuple[Pixel, list[Pixel]]) -> int:
        """The margin of one tile, from the edges of the tiles near it. It keeps their sky order."""
        tables = self._margin_rows(*task)
        if (first := next(tables, None)) is None:
            return 0
        file = folder / self.output.leaf_path(task[0])
        return write_parquet(file, self.schema, chain([first], tables), self.output.parquet)

    def _margin_rows(self, tile: Pixel, homes: list[Pixel]) -> Iterator[pa.Table]:
        assert self.output.margin_arcsec
        reader, target = self.reader, Tiles.of([tile])
        near = around_ranges(target.ranges, self.output.margin_arcsec * ARCSEC)
        for home in homes:
            with self.edge_file(home).stream() as file:
                for batch in pa.ipc.open_stream(file):
                    table = pa.Table.from_batches([batch])
                    table = take(table, np.flatnonzero(keys_within(reader.keys(table), near)))
                    table = margin_rows(table, reader, home, target, self.output.margin_arcsec)[0]
                    if len(table):
                        yield sort_table(table, [KEY_COLUMN]).replace_schema_metadata(self.schema.metadata)


def write(plan: Plan, output: Output, options: RunOptions) -> None:
    """Nothing at the output changes until all is written, so it may be the query's own source."""
    _refuse_member(output.root)
    name = output.properties.name
    scratch = output.root / layout.SCRATCH
    if output.tmp_dir:
        scratch = output.tmp_dir / f"{layout.SCRATCH}-{os.urandom(8).hex()}"
    writer = _Writer(output, replace(plan.shape, key_place=0), scratch)
    with running(options) as run, publishing(output.root) as publication:
        root = publication.claim(overwrite=output.overwrite)
        with _undone_on_failure(publication, scratch) as begun:
            main = publication.destination(name) if output.as_collection else root
            begun.append(main)
            for folder in (output.root, *([scratch] if output.tmp_dir else [])):
                run.executor.check_shared(folder)
            properties, tiles = _write_main(plan.prepared(WHOLE_SKY, run), writer, main, run)
            members = [properties]
            if output.margin_arcsec:
                margin = _margin_properties(properties, output.margin_arcsec)
                begun.append(publication.destination(margin.name))
                members.append(_write_margin(tiles, margin, writer, begun[-1], run))
            if output.as_collection:
                _write_collection(root, members)
        publication.commit(publication.replaced_files(), {})


def _refuse_member(root: Location) -> None:
    """A collection's margins and indexes would go stale, and answers would then be silently incomplete."""
    try:
        parent = find_properties(root.parent / layout.COLLECTION_PROPERTIES)[1]
    except HatsError:
        return
    if root.name in (parent.primary_table, *parent.margins, *parent.indexes.values()):
        raise ArgumentError(
            f"{root} is a member of the collection {root.parent}. Write to the collection, or elsewhere."
        )


@contextmanager
def _undone_on_failure(publication: Publication, scratch: Location) -> Iterator[list[Destination]]:
    """Remove the scratch files and, if the block fails, what it wrote to the destinations that it lists."""
    begun: list[Destination] = []
    try:
        yield begun
    except BaseException:
        with suppress(HatsError):
            (publication.root / layout.STAGE).remove_tree()
            for destination in (each for each in begun if each.in_place):
                for path in destination.written:
                    (destination.final / path).remove()
                    while path and (destination.final / (path := path.rpartition("/")[0])).remove_if_empty():
                        pass
        raise
    finally:
        with suppress(HatsError):
            scratch.remove_tree()


def _write_main(
    plan: Plan, writer: _Writer, destination: Destination, run: QueryRun
) -> tuple[Properties, Tiles]:
    output = writer.output
    paths = {tile: output.leaf_path(tile) for tile in plan.tiles}
    destination.written |= set(paths.values())
    work = partial(writer.write_tile, destination.folder)
    results = dict(run.each_tile(work, plan, all_columns(plan), "Writing"))
    found = {tile: written for tile in paths if (written := results[tile])}
    destination.written -= {path for tile, path in paths.items() if tile not in found}
    if not found and output.error_if_empty:
        raise DataError(
            "The query gave no rows, so nothing was written. Pass error_if_empty=False to allow that."
        )
    properties = output.properties.replace(max_rows=max((each.rows for each in found.values()), default=None))
    if output.separation_column and found:
        properties = properties.replace(max_separation_arcsec=max(each.farthest for each in found.values()))
    leaves = [Leaf(paths[tile], tile, written.rows) for tile, written in found.items()]
    maps = [written.skymap for written in found.values() if written.skymap]
    draft = Draft(properties, writer.schema, leaves, output.skymap_order, lambda: maps)
    extras = replace(output.extras, memory=run.executor.memory // 4)
    return finish_table(destination, draft, extras), Tiles.of(found)


def _margin_properties(main: Properties, arcsec: float) -> Properties:
    kept = (
        "ra_column",
        "dec_column",
        "healpix_column",
        "healpix_order",
        "suffix",
        "default_columns",
        "order",
    )
    return main.descriptive().replace(
        name=f"{main.name}_{arcsec:g}arcs",
        product_type="margin",
        primary_table=main.name,
        margin_arcsec=arcsec,
        **{name: getattr(main, name) for name in kept},
    )


def _write_margin(
    tiles: Tiles, properties: Properties, writer: _Writer, destination: Destination, run: QueryRun
) -> Properties:
    arcsec, targets = properties.margin_arcsec, tiles.with_empty_sky()
    targets = targets.select(tiles_around(tiles, targets, arcsec))

    def homes(target: Pixel) -> list[Pixel]:
        return [
            home for home in tiles.select(tiles_around(Tiles.of([target]), tiles, arcsec)) if home != target
        ]

    paths = [writer.output.leaf_path(tile) for tile in targets]
    destination.written |= set(paths)
    tasks = ((tile, homes(tile)) for tile in targets)
    counts = dict(run.map(partial(writer.write_margin, destination.folder), tasks, len(targets), "Margin"))
    destination.written -= {path for number, path in enumerate(paths) if not counts[number]}
    leaves = [Leaf(path, targets[n], counts[n]) for n, path in enumerate(paths) if counts[n]]
    extras = Extras(metadata=writer.output.extras.metadata, memory=run.executor.memory // 4)
    return finish_table(destination, Draft(properties, writer.schema, leaves), extras)


def _write_collection(destination: Destination, members: list[Properties]) -> None:
    main, *margins = members
    names = [margin.name for margin in margins]
    properties = main.descriptive().replace(
        name=main.name, primary_table=main.name, margins=names, default_margin=names[0] if names else None
    )
    write_properties(destination, properties, 1024 * sum(member.size_kb for member in members))
