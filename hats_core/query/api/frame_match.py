"""Cross-match tables that are in memory, without first making catalogs of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from hats_core.errors import ArgumentError
from hats_core.query.api.in_memory import as_catalog
from hats_core.query.catalog import Catalog


def crossmatch(
    left: Any,
    right: Any,
    *,
    ra_column: str | None = None,
    dec_column: str | None = None,
    left_args: Mapping[str, Any] | None = None,
    right_args: Mapping[str, Any] | None = None,
    **options: Any,
) -> Catalog:
    """Cross-match two frames, two catalogs, or one of each.

    Parameters
    ----------
    left, right : Catalog, pandas.DataFrame, pyarrow.Table or astropy.table.Table
        A table is called ``left`` or ``right``, which gives its columns their default suffix.
    ra_column, dec_column : str, optional
        The position columns of the tables. By default they are found by their names.
    left_args, right_args : dict, optional
        Arguments of `from_dataframe` for one table. They override `ra_column` and `dec_column`.
    **options
        Those of `Catalog.crossmatch`, such as `radius_arcsec`, `n_neighbors`, `how` and `suffixes`.

    Returns
    -------
    Catalog

    Examples
    --------
    >>> hats_core.crossmatch(targets, hats_core.open_catalog("gaia"), radius_arcsec=1).compute()
    """
    positions = {"ra_column": ra_column, "dec_column": dec_column}
    if isinstance(left, Catalog) and isinstance(right, Catalog) and any(positions.values()):
        raise ArgumentError(
            "ra_column and dec_column are for frames, and both sides are catalogs. Leave them out."
        )
    sides = (
        _as_catalog(left, "left", positions, left_args),
        _as_catalog(right, "right", positions, right_args),
    )
    return sides[0].crossmatch(sides[1], **options)


def _as_catalog(
    table: Any, side: str, positions: Mapping[str, Any], own: Mapping[str, Any] | None
) -> Catalog:
    if not isinstance(table, Catalog):
        options: Any = {"catalog_name": side, **positions, **(own or {})}
        return as_catalog(table, **options)
    if own:
        raise ArgumentError(f"{side}_args is for a frame, and the {side} side is a catalog. Leave it out.")
    return table
