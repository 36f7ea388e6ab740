"""Make a catalog of a table that is in memory."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np
import pyarrow as pa

from hats_core import checks
from hats_core.arrays import Floats, Ints, row_bytes, sum_by_key
from hats_core.convert.epochs import format_epoch
from hats_core.convert.frames import to_numpy_frame, to_table
from hats_core.convert.from_astropy import from_astropy_table, sky_coord_columns
from hats_core.convert.stated_frames import StatedFrame, frame_of_keywords
from hats_core.convert.streams import read_stream
from hats_core.errors import ArgumentError, require_columns
from hats_core.format.properties import Properties
from hats_core.format.provenance import checked_properties
from hats_core.parquet.voparquet import FRAME_KEYWORD
from hats_core.positions import POSITION_UCDS, find_main_pair, find_position_columns
from hats_core.query.plan.rows import Rows, concatenate
from hats_core.query.plan.shape import Shape
from hats_core.query.plan.sources import Held
from hats_core.query.relation import Margin, Origin, Relation
from hats_core.query.run.running import refuse_unknown
from hats_core.sky import healpix
from hats_core.sky.angles import radius_in_arcsec
from hats_core.sky.frames import EQUATORIAL
from hats_core.sky.healpix import KEY_COLUMN, KEY_ORDER
from hats_core.sky.margins import near_edge, rows_near_tiles
from hats_core.sky.partitioning import Histogram, Tiling, choose_tiles
from hats_core.sky.pixels import Pixel
from hats_core.sky.ranges import WHOLE_SKY, pixel_to_ranges, sorted_keys_within
from hats_core.write.placing import clean_table, place_table, with_motions_in_icrs

if TYPE_CHECKING:
    import pandas as pd

_MEAN_OVER_LEAST_WIDTH = 1.6  # of the HEALPix cells of one order, as the hats package reckons it


class MemoryOptions(TypedDict, total=False):
    ra_column: str | None
    dec_column: str | None
    catalog_name: str
    catalog_type: str
    lowest_order: int
    highest_order: int | None
    drop_empty_siblings: bool
    partition_rows: int | None
    partition_bytes: int | None
    margin_threshold: Any
    margin_order: int
    should_generate_moc: bool
    moc_max_order: int
    use_pyarrow_types: bool
    schema: pa.Schema | None
    addl_hats_properties: Mapping[str, Any] | None


def frame_relation(dataframe: Any, options: MemoryOptions) -> Relation:
    """Of anything that `from_dataframe` takes."""
    extra, is_frame = _extra_properties(options, "from_dataframe"), hasattr(dataframe, "iloc")
    table = read_stream(to_table(dataframe) if is_frame else dataframe)
    return _relation(table, "from_dataframe", extra, options, dataframe if is_frame else None)


def astropy_relation(table: Any, options: MemoryOptions, *, flatten_tensors: bool = True) -> Relation:
    if not hasattr(table, "colnames"):
        raise ArgumentError(f"from_astropy takes an astropy table, not {type(table).__name__}.")
    extra = _extra_properties(options, "from_astropy")
    converted = from_astropy_table(table, extra.frame, flatten=flatten_tensors)
    pairs = list(sky_coord_columns(table, extra.frame).values())
    exported = str(table.meta.get(FRAME_KEYWORD))  # a catalog's own frame goes before equatorial columns
    if not pairs and exported in POSITION_UCDS:
        pairs = list(filter(None, [find_main_pair(converted.schema, exported)]))
    if len(pairs) == 1 and not options.get("ra_column") and not options.get("dec_column"):
        options["ra_column"], options["dec_column"] = pairs[0]
    ra, dec = find_position_columns(converted.schema, options.get("ra_column"), options.get("dec_column"))
    coordinates = {pair: table[name] for name, pair in sky_coord_columns(table, extra.frame).items()}
    if (ra, dec) in coordinates:
        stated = StatedFrame(epoch=_observed_epoch(coordinates[ra, dec]))
        converted = _with_motions_of(converted, coordinates[ra, dec], stated.epoch)
    else:
        header = frame_of_keywords({str(key): value for key, value in table.meta.items()})
        stated = header.for_column(ra) if header else StatedFrame()
    extra = extra if extra.epoch else extra.replace(epoch=stated.epoch)
    return _relation(converted, "from_astropy", extra, options, stated=stated)


def _with_motions_of(table: pa.Table, coordinates: Any, epoch: str | None) -> pa.Table:
    """Proper motions beside a `SkyCoord` of an old equinox are in its frame, and are converted with it."""
    if not (system := coordinates.frame.name).startswith("fk"):
        return table
    equinox = coordinates.equinox.byear_str if system.startswith("fk4") else coordinates.equinox.jyear_str
    if (stated := StatedFrame.of(system, equinox, epoch)).is_icrs:
        return table
    angles = coordinates.spherical
    return with_motions_in_icrs(table, stated, np.asarray(angles.lon.deg), np.asarray(angles.lat.deg))


def _observed_epoch(coordinates: Any) -> str | None:
    """The one `obstime` of a `SkyCoord`, if it has that. For FK4, Astropy fills in the equinox."""
    time = coordinates.obstime
    if time is None or np.all(time == getattr(coordinates, "equinox", None)):
        return None
    years = np.unique(time.jyear)
    if len(years) > 1:
        raise ArgumentError(
            "The positions have several obstimes. Give them as plain columns, with their Julian years in "
            "one called ref_epoch."
        )
    return format_epoch(round(float(years[0]), 6))


def table_relation(table: Any, options: MemoryOptions) -> Relation:
    """Of anything that `from_dataframe` or `from_astropy` takes."""
    return astropy_relation(table, options) if hasattr(table, "colnames") else frame_relation(table, options)


def plain_relation(table: Any, name: str) -> Relation:
    """The same as one partition that lies nowhere on the sky, whether or not it has positions."""
    if hasattr(table, "colnames"):
        table = from_astropy_table(table, EQUATORIAL, flatten=True)
    else:
        table = read_stream(to_table(table) if hasattr(table, "iloc") else table)
    table = clean_table(table)
    rows = Rows(table, np.zeros(len(table), np.int64)).select(np.arange(len(table)))  # a copy, as below
    source = Held(Shape(table.schema, key_place=None, has_positions=False, placed=False), {Pixel(0, 0): rows})
    properties = checked_properties({}).replace(name=name, product_type="object", total_rows=len(table))
    return Relation(source, Origin(source, properties), properties)


def _extra_properties(options: Mapping[str, Any], where: str) -> Properties:
    loose = {name: value for name, value in options.items() if name.startswith(("hats_", "obs_"))}
    refuse_unknown(options, [*MemoryOptions.__annotations__, *loose], where)
    return checked_properties({**loose, **(options.get("addl_hats_properties") or {})})


def _relation(
    table: pa.Table,
    name: str,
    extra: Properties,
    options: MemoryOptions,
    frame: pd.DataFrame | None = None,
    stated: StatedFrame | None = None,
) -> Relation:
    frame_types = {} if options.get("use_pyarrow_types", True) else _frame_types(table, frame)
    table = _cast(table, options.get("schema"))
    ra, dec = options.get("ra_column"), options.get("dec_column")
    placed = place_table(table, ra, dec, extra.get("hats_frame"), stated=stated)
    table, (ra, dec), keys = placed.table, placed.position_columns, placed.keys
    kind = getattr(kind := options.get("catalog_type", "object"), "value", kind)
    if kind not in ("object", "source", "map"):
        raise ArgumentError(f"catalog_type must be object, source or map, not {kind!r}.")
    # Taken even if sorted already, so that a later change to the user's table does not reach the catalog.
    rows = Rows(table, keys, placed.points).select(np.argsort(keys, kind="stable"))
    tiling = _tiling(options)
    properties = extra.replace(
        name=options.get("catalog_name", name),
        product_type=kind,
        total_rows=len(table),
        max_rows=None if tiling.by_bytes else tiling.threshold,
        ra_column=ra,
        dec_column=dec,
        healpix_column=KEY_COLUMN,
        healpix_order=KEY_ORDER,
        frame=placed.frame,
    )
    shape = Shape(table.schema, position_columns=(ra, dec)).described_by(properties)
    source = Held(shape, _tiled(rows, tiling))
    margin = partial(_margin, source, properties, arcsec) if (arcsec := _margin_arcsec(options)) else None
    origin = Origin(
        source, properties, open_margin=margin, moc_order=_moc_order(options), frame_types=frame_types
    )
    return Relation(source, origin, properties)


def _frame_types(table: pa.Table, frame: pd.DataFrame | None) -> dict[tuple[str, pa.DataType], Any]:
    """The pandas types that the flat columns had, or would have."""
    flat = [field for field in table.schema if not pa.types.is_nested(field.type)]
    frame = to_numpy_frame(table.select([field.name for field in flat])) if frame is None else frame
    dtypes = {str(name): dtype for name, dtype in frame.dtypes.items()}
    return {(field.name, field.type): dtypes[field.name] for field in flat if field.name in dtypes}


def _margin_arcsec(options: MemoryOptions) -> float | None:
    if (order := options.get("margin_order", -1)) == -1:
        width = options.get("margin_threshold", 5.0)
        return None if width is None or width == 0 else radius_in_arcsec(width, "margin_threshold")
    cells = healpix.cell_count(checks.whole_number("margin_order", order, 0, KEY_ORDER))
    return math.sqrt(4 * math.pi / cells) / _MEAN_OVER_LEAST_WIDTH / healpix.ARCSEC


def _moc_order(options: MemoryOptions) -> int | None:
    if not options.get("should_generate_moc", "moc_max_order" in options):
        return None
    return checks.whole_number("moc_max_order", options.get("moc_max_order", 10), 0, KEY_ORDER)


def _cast(table: pa.Table, schema: pa.Schema | None) -> pa.Table:
    if schema is None:
        return table
    require_columns(set(schema.names) - {KEY_COLUMN}, table.column_names, "the table, yet schema names it")
    try:
        return table.cast(
            pa.schema(schema.field(f.name) if f.name in schema.names else f for f in table.schema)
        )
    except (pa.ArrowException, ValueError) as error:
        raise ArgumentError(f"The table does not fit the schema: {str(error).rstrip('.')}.") from None


def _tiling(options: MemoryOptions) -> Tiling:
    rows, nbytes = options.get("partition_rows"), options.get("partition_bytes")
    lowest, highest = options.get("lowest_order", 0), options.get("highest_order")
    if rows is not None and nbytes is not None:
        raise ArgumentError("Give one of partition_rows and partition_bytes, not both.")
    threshold = next(size for size in (rows, nbytes, Tiling.threshold) if size is not None)
    if threshold < 1 or not 0 <= lowest <= (lowest if highest is None else highest) <= KEY_ORDER:
        raise ArgumentError(
            "The partition size must be positive, and 0 <= lowest_order <= highest_order <= 29."
        )
    return Tiling(
        threshold, nbytes is not None, lowest, highest, None, options.get("drop_empty_siblings", True)
    )


def _tiled(rows: Rows, tiling: Tiling) -> dict[Pixel, Rows]:
    sizes: Floats = np.broadcast_to(row_bytes(rows.table) + 8 if tiling.by_bytes else 0.0, len(rows))

    def count(ranges: Ints, order: int) -> Histogram:
        which = sorted_keys_within(rows.keys, ranges)
        cells = rows.keys[which] >> healpix.key_shift(order)
        return Histogram(
            order, *sum_by_key(cells), sum_by_key(cells, np.ceil(sizes[which]).astype(np.int64))[1]
        )

    tiles = choose_tiles(count(WHOLE_SKY, tiling.map_order), count, tiling).tiles
    return {tile: rows.within(pixel_to_ranges(tile)) for tile in tiles}


def _margin(source: Held, main: Properties, arcsec: float) -> Margin:
    tiles = source.tiles.with_empty_sky()
    found: dict[Pixel, list[Rows]] = {}
    for home, rows in source.parts.items():
        edge = rows.select(near_edge(rows.keys, home, arcsec))
        near, targets = rows_near_tiles(*edge.positions, home, tiles, arcsec)
        for target in np.unique(targets).tolist():
            found.setdefault(tiles[target], []).append(edge.select(np.sort(near[targets == target])))
    plan = Held(
        replace(source.shape, placed=False), {tile: concatenate(parts) for tile, parts in found.items()}
    )
    properties = main.replace(
        name=f"{main.name}_margin",
        product_type="margin",
        primary_table=main.name,
        margin_arcsec=arcsec,
        total_rows=sum(map(len, plan.parts.values())),
    )
    return Margin(plan, properties)
