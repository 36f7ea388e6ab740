"""Turn the arguments of `write_catalog` and `to_association` into an `Output`, before any row is read."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hats_core.convert.angles import radius_in_arcsec
from hats_core.convert.columns import column_paths
from hats_core.dataset import open_table
from hats_core.dataset.finish import Extras
from hats_core.dataset.publication import is_own_summary
from hats_core.errors import ArgumentError, CatalogExistsError, require_columns
from hats_core.format import layout
from hats_core.format.parquet_writer import LEAST_GROUP_ROWS, ParquetOptions, check_options, group_rows_for
from hats_core.format.properties import Properties, words
from hats_core.format.provenance import check_named_columns, checked_properties
from hats_core.query.api.origin import Origin, beside
from hats_core.query.join.pairing import DISTANCE_COLUMN
from hats_core.query.plan.base import Plan
from hats_core.query.runtime.running import RunOptions, refuse_unknown, with_keys
from hats_core.query.runtime.writing import Output, write
from hats_core.sky.healpix import KEY_COLUMN, KEY_ORDER
from hats_core.sky.partitioning import USUAL_HIGHEST_ORDER
from hats_core.storage import Location, PathLike, StorageOptions, route_options

_LEAST_SKYMAP_ORDER = 8
# What holds for any selection of a catalog's rows. The rest says who published it, and as what.
_ALWAYS_INHERITED = ("hats_frame", "hats_coordinate_epoch", "obs_regime", "data_ucd", "t_min", "t_max")


class TableWriteOptions(RunOptions, total=False):
    """What writing any table accepts."""

    catalog_name: str | None
    inherit_provenance: bool
    addl_hats_properties: Mapping[str, Any] | None
    overwrite: bool
    error_if_empty: bool
    create_parquet_metadata: bool
    create_per_partition_statistics: bool
    write_table_kwargs: Mapping[str, Any] | None
    row_group_kwargs: Mapping[str, int] | None
    storage_options: StorageOptions | None


class WriteOptions(TableWriteOptions, total=False):
    default_columns: Sequence[str] | None
    as_collection: bool
    margin_threshold: Any
    create_thumbnail: bool
    create_summary: bool
    should_write_skymap: bool
    skymap_alt_orders: Sequence[int] | None
    npix_suffix: str
    npix_parquet_name: str | None
    tmp_dir: PathLike | None
    resume: bool


def write_catalog(plan: Plan, origin: Origin, about: Properties, path: PathLike, given: WriteOptions) -> None:
    refuse_unknown(given, list(WriteOptions.__annotations__), "write_catalog")
    if given.get("resume"):
        raise ArgumentError("write_catalog does not take resume: it always starts afresh. Leave it out.")
    shape = plan.shape
    if about.kind not in ("object", "source", "map") or not shape.placed:
        raise ArgumentError(
            "Only rows that lie in their tiles, of an object, source or map table, make a catalog."
        )
    if not shape.position_columns and about.kind != "map":
        raise ArgumentError("A catalog needs its position columns, which this query drops. Keep them.")
    ra, dec = shape.position_columns or (None, None)
    properties = _properties(about, about.kind, given).replace(
        ra_column=ra, dec_column=dec, suffix=_suffix(given)
    )
    if defaults := given.get("default_columns"):
        if isinstance(defaults, str) or any(words(name) != (name,) for name in defaults):
            raise ArgumentError(
                "default_columns must be a list of names without spaces, commas or semicolons."
            )
        properties = properties.replace(default_columns=list(defaults))
    check_named_columns(properties, column_paths(with_keys(shape).result_schema))
    storage = route_options(given.get("storage_options"), [path, given.get("tmp_dir")])
    root, as_collection = Location.of(path, storage), given.get("as_collection", about.kind != "map")
    if as_collection and not re.fullmatch(r"\w[\w.+-]*", properties.name):
        raise ArgumentError(
            f"{properties.name!r} cannot name a folder. Give a catalog_name of letters, digits and ._-"
        )
    alt_orders = tuple(given.get("skymap_alt_orders") or ())
    output = Output(
        root,
        properties,
        extras=_extras(given, alt_orders, root / properties.name if as_collection else root),
        as_collection=as_collection,
        margin_arcsec=_margin_arcsec(plan, origin, given, as_collection),
        skymap_order=_skymap_order(plan, given, alt_orders),
        leaf_name=given.get("npix_parquet_name"),
        tmp_dir=Location.of(tmp_dir, storage) if (tmp_dir := given.get("tmp_dir")) else None,
        **_common(plan, about, given),
    )
    write(plan, output, _run_options(given))


class AssociationSide(NamedTuple):
    """One side of an association."""

    path: PathLike
    column: str
    column_in_leaves: str


def write_association(
    plan: Plan,
    about: Properties,
    path: PathLike,
    sides: tuple[AssociationSide, AssociationSide],
    separation: str | None,
    given: TableWriteOptions,
) -> None:
    refuse_unknown(given, list(TableWriteOptions.__annotations__), "to_association")
    plan.shape.require_sky("An association")
    names, (left, right) = plan.shape.schema.names, sides
    separation = separation or (DISTANCE_COLUMN if DISTANCE_COLUMN in names else None)
    require_columns(
        filter(None, [left.column_in_leaves, right.column_in_leaves, separation]), names, "the catalog"
    )
    root = Location.of(path, given.get("storage_options"))
    for side in sides:
        table = open_table(beside(root, side.path))
        require_columns([side.column], table.schema.names, str(table.location))
    properties = _properties(about.replace(name=root.name), "association", given).replace(
        primary_table=_as_given(left.path),
        primary_column=left.column,
        primary_column_in_leaves=left.column_in_leaves,
        join_table=_as_given(right.path),
        join_column=right.column,
        join_column_in_leaves=right.column_in_leaves,
        has_leaves=True,
        suffix=layout.DEFAULT_SUFFIX,
    )
    extras = _extras(given, (), root)
    output = Output(
        root, properties, extras=extras, separation_column=separation, **_common(plan, about, given)
    )
    write(plan, output, _run_options(given))


def _as_given(path: PathLike) -> str:
    """Without any password or signature that a URL holds."""
    return str(path if Location.of(path).is_local else Location.of(path))


def _run_options(given: Any) -> Any:
    return {name: value for name, value in given.items() if name in RunOptions.__annotations__}


def _properties(about: Properties, kind: str, given: TableWriteOptions) -> Properties:
    inherited = {
        key: value
        for key, value in about.descriptive().items()
        if given.get("inherit_provenance") or key in _ALWAYS_INHERITED
    }
    return Properties({**inherited, **checked_properties(given.get("addl_hats_properties"))}).replace(
        name=given.get("catalog_name") or about.name,
        product_type=kind,
        healpix_column=KEY_COLUMN,
        healpix_order=KEY_ORDER,
    )


def _common(plan: Plan, about: Properties, given: TableWriteOptions) -> dict[str, Any]:
    arguments, groups = dict(given.get("write_table_kwargs") or {}), dict(given.get("row_group_kwargs") or {})
    if "row_group_size" in arguments:
        groups.setdefault("num_rows", arguments.pop("row_group_size"))
    rows, delta = groups.get("num_rows"), groups.get("subtile_order_delta")
    if groups and not (
        len(groups) == 1
        and isinstance(size := delta if rows is None else rows, int)
        and size >= (delta is None)
    ):
        raise ArgumentError(f"row_group_kwargs takes a whole num_rows or subtile_order_delta, not {groups}.")
    schema = with_keys(plan.shape).result_schema
    usual = group_rows_for(len(plan.tiles) * (about.max_rows or LEAST_GROUP_ROWS), schema)
    parquet = ParquetOptions((KEY_COLUMN,), rows or usual, overrides=arguments)
    check_options(schema, parquet)
    return {
        "parquet": parquet,
        "group_order_delta": delta,
        "overwrite": given.get("overwrite", False),
        "error_if_empty": given.get("error_if_empty", True),
    }


def _extras(given: Mapping[str, Any], alt_orders: tuple[int, ...], folder: Location) -> Extras:
    illustrate = None
    if given.get("create_summary"):
        from hats_core.plot import Illustrator

        if (folder / layout.SUMMARY_MARKDOWN).exists() and not is_own_summary(
            folder, layout.SUMMARY_MARKDOWN
        ):
            raise CatalogExistsError(
                f"A summary would replace {folder / layout.SUMMARY_MARKDOWN}. Move it away."
            )
        illustrate = Illustrator(skymap_png=True, partition_png=True, markdown=True)
    return Extras(
        metadata=given.get("create_parquet_metadata", True),
        thumbnail=given.get("create_thumbnail", False),
        statistics=given.get("create_per_partition_statistics", True),
        skymap_alt_orders=alt_orders,
        illustrate=illustrate,
    )


def _suffix(given: WriteOptions) -> str:
    suffix, name = given.get("npix_suffix", layout.DEFAULT_SUFFIX), given.get("npix_parquet_name")
    if not re.fullmatch(r"/|(\.\w+)+", suffix):
        raise ArgumentError(f"npix_suffix must be like .parquet, or / for folders, not {suffix!r}.")
    if name is not None and not (suffix == "/" and re.fullmatch(r"[^\W_][\w.=-]*", name)):
        raise ArgumentError("npix_parquet_name must be a plain file name, and needs npix_suffix='/'.")
    return suffix


def _margin_arcsec(plan: Plan, origin: Origin, given: WriteOptions, as_collection: bool) -> float | None:
    """As asked for, or else as wide as that of the catalog that was opened."""
    possible = as_collection and plan.shape.position_columns
    if "margin_threshold" not in given:
        return origin.margin.arcsec if possible and origin.margin else None
    if given["margin_threshold"] is None:
        return None
    if not possible:
        raise ArgumentError(
            "A margin needs position columns and a collection. Leave out as_collection=False."
        )
    return radius_in_arcsec(given["margin_threshold"], "margin_threshold")


def _skymap_order(plan: Plan, given: WriteOptions, alt_orders: tuple[int, ...]) -> int | None:
    if not all(isinstance(order, int) and 0 <= order <= USUAL_HIGHEST_ORDER for order in alt_orders):
        raise ArgumentError(
            f"skymap_alt_orders must be orders from 0 to {USUAL_HIGHEST_ORDER}, not {alt_orders}."
        )
    if not given.get("should_write_skymap", True):
        if alt_orders:
            raise ArgumentError("skymap_alt_orders needs a sky map. Leave out should_write_skymap=False.")
        return None
    deepest = min(int(plan.tiles.orders.max(initial=0)), USUAL_HIGHEST_ORDER)
    return max(_LEAST_SKYMAP_ORDER, deepest, *alt_orders)
