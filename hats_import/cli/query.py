"""`hats query` and `hats crossmatch`: print a result, or write it as a file or a catalog."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

import click

from hats_core.errors import ArgumentError, listed, printable
from hats_import.cli.options import compute_options, names, together

if TYPE_CHECKING:
    import pyarrow as pa

    from hats_core import Catalog

_PRINTED_ROWS = 50
_CELL_WIDTH = 40
# Names that users give to files. A catalog's folder must not be mistaken for one.
_OTHER_FORMATS = (
    ".gz",
    ".bz2",
    ".zst",
    ".zip",
    ".txt",
    ".tsv",
    ".vot",
    ".xml",
    ".json",
    ".h5",
    ".hdf5",
    ".xlsx",
    ".arrow",
    ".feather",
)

_selection_options = together(
    click.option("--cone", type=float, nargs=3, metavar="RA DEC ARCSEC", help="Only rows in this cone."),
    click.option("--where", metavar="EXPR", help='Only rows that meet this, such as "mag < 19".'),
    click.option(
        "--columns", metavar="COLS", callback=names, help="Only these columns, with commas between."
    ),
    click.option(
        "--output",
        "-o",
        metavar="FILE",
        help="Write a .parquet, .csv, .fits or .ecsv file or, for any other name, a catalog.",
    ),
    click.option(
        "--limit",
        type=click.IntRange(0),
        metavar="N",
        help=f"Only the first rows.  [default: {_PRINTED_ROWS} when printing]",
    ),
    click.option("--overwrite", is_flag=True, help="Replace the output if it exists."),
    compute_options,
)


@click.command("query")
@click.argument("catalog")
@_selection_options
def query_command(catalog: str, cone: tuple[float, float, float] | None, **flags: Any) -> None:
    """Select rows and columns of a catalog."""
    opened, defaults = _opened(catalog, flags)
    _deliver(
        opened.cone_search(*cone) if cone else opened, **{**flags, "columns": flags["columns"] or defaults}
    )


@click.command("crossmatch")
@click.argument("left")
@click.argument("right")
@click.option(
    "--radius", type=float, required=True, metavar="ARCSEC", help="The farthest that partners may be."
)
@click.option("--min-radius", type=float, metavar="ARCSEC", help="Partners must be farther than this.")
@click.option(
    "--neighbors", default="1", metavar="N|all", show_default=True, help="Partners for each left row."
)
@click.option(
    "--how",
    type=click.Choice(["inner", "left", "outer"]),
    default="inner",
    show_default=True,
    help="Which rows with no partner stay.",
)
@click.option("--one-to-one", is_flag=True, help="Only pairs in which each row is the other's nearest.")
@_selection_options
def crossmatch_command(
    left: str, right: str, cone: tuple[float, float, float] | None, neighbors: str, **flags: Any
) -> None:
    """Match two catalogs by position.

    Columns whose names clash get their catalog's name as a suffix, and --where and --columns use those names.
    """
    from hats_core import open_catalog
    from hats_core.storage import route_options

    storage = route_options(flags["storage_options"], [left, right, flags["output"]])
    match = open_catalog(left, storage_options=storage).crossmatch(
        open_catalog(right, storage_options=storage),
        radius_arcsec=flags.pop("radius"),
        min_radius_arcsec=flags.pop("min_radius"),
        n_neighbors=int(neighbors) if neighbors.isdecimal() else neighbors,
        how=flags.pop("how"),
        one_to_one=flags.pop("one_to_one"),
    )
    _deliver(match.cone_search(*cone) if cone else match, **{**flags, "storage_options": storage})


def _opened(path: str, flags: dict[str, Any]) -> tuple[Catalog, list[str] | None]:
    """With all columns, so that any may be named, and the default ones for when none are."""
    from hats_core import open_catalog
    from hats_core.storage import route_options

    flags["storage_options"] = route_options(flags["storage_options"], [path, flags["output"]])
    catalog = open_catalog(path, columns="all", storage_options=flags["storage_options"])
    defaults = list(catalog.properties.default_columns)
    return catalog, [*defaults, *_position_columns(catalog)] if defaults else None


def _position_columns(catalog: Catalog) -> list[str]:
    return [
        name
        for name in (catalog.properties.ra_column, catalog.properties.dec_column)
        if name in catalog.columns
    ]


def _deliver(
    catalog: Catalog,
    *,
    where: str | None,
    columns: list[str] | None,
    output: str | None,
    limit: int | None,
    overwrite: bool,
    tmp_dir: str | None,
    storage_options: Any,
    quiet: bool,
    **resources: Any,
) -> None:
    import pyarrow as pa

    from hats_core.query.files import STREAMED, WRITERS
    from hats_core.storage import Location

    catalog = catalog if where is None else catalog.query(where)
    options = {**resources, "progress_bar": not quiet}
    file = Location.of(output, storage_options) if output else None
    ending = PurePosixPath(file.name).suffix.lower() if file else ""
    if file and ending not in WRITERS:
        if ending in _OTHER_FORMATS:
            raise ArgumentError(
                f"A {ending} file cannot be written. End the name in one of {listed(WRITERS)}."
            )
        if limit is not None:
            raise ArgumentError("--limit is for printing and for files. Leave it out to write a catalog.")
        catalog = catalog[[*columns, *_position_columns(catalog)]] if columns else catalog
        catalog.write_catalog(
            file, overwrite=overwrite, tmp_dir=tmp_dir, storage_options=storage_options, **options
        )
        return
    catalog = catalog[columns] if columns else catalog
    shown = [name for name in catalog.schema.names if name in (*catalog.columns, *(columns or ()))]
    if not file:
        most = _PRINTED_ROWS if limit is None else limit
        table = catalog._first_rows(most + (limit is None), options).select(shown)
        click.echo("\n".join(_lines(table.slice(0, most))))
        if len(table) > most:
            click.echo(f"These are the first {most} rows. Use --limit or --output for more.", err=True)
        return
    if file.exists() and not overwrite:
        raise ArgumentError(f"{file} exists. Choose another output, or replace it with --overwrite.")
    tables: Any
    if limit is not None:
        tables = [catalog._first_rows(limit, options)]
    elif WRITERS[ending] in STREAMED:
        tables = (pa.Table.from_batches([batch]) for batch in catalog.to_reader(**options))
    else:
        tables = [catalog.to_arrow(**options)]
    WRITERS[ending](
        file, pa.schema(map(catalog.schema.field, shown)), (table.select(shown) for table in tables)
    )


def _lines(table: pa.Table) -> Iterator[str]:
    """Numbers line up on the right, and all else on the left."""
    import pyarrow as pa

    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        values = (column.cast(pa.string()) if is_number else column).to_pylist()
        cells = [printable(name), *(_cell(value) for value in values)]
        width = max(map(len, cells))
        columns.append([cell.rjust(width) if is_number else cell.ljust(width) for cell in cells])
    return ("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))


def _cell(value: Any) -> str:
    text = "--" if value is None else printable(str(value))
    return (
        text
        if len(text) <= _CELL_WIDTH or not isinstance(value, dict | list)
        else text[: _CELL_WIDTH - 3] + "..."
    )
