"""`hats query` and `hats crossmatch`: print a result, or write it as a file or a catalog."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from hats_core.errors import ArgumentError, counted, printable
from hats_import.cli.options import cache_options, compute_options, names, together, version_option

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
        help="Write a .parquet, .csv, .ecsv, .fits or .vot file or, for any other name, a catalog.",
    ),
    click.option(
        "--limit",
        type=click.IntRange(0),
        metavar="N",
        help=f"Only the first rows.  [default: {_PRINTED_ROWS} when printing]",
    ),
    click.option("--overwrite", is_flag=True, help="Replace the output if it exists."),
    click.option(
        "--escape-formulas",
        is_flag=True,
        help="In CSV, put an apostrophe before text that a spreadsheet would run.",
    ),
    cache_options,
    compute_options,
)


@click.command("query")
@click.argument("catalog")
@version_option
@_selection_options
def query_command(catalog: str, **flags: Any) -> None:
    """Select rows and columns of a catalog."""
    (opened,) = _opened([catalog], [flags.pop("version")], flags)
    flags["columns"] = flags["columns"] or _default_columns(opened, opened.columns)
    _deliver(opened, **flags)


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
@click.option("--version", type=int, metavar="N", help="The version of LEFT.  [default: the current one]")
@click.option("--right-version", type=int, metavar="N", help="The version of RIGHT.")
@_selection_options
def crossmatch_command(left: str, right: str, neighbors: str, **flags: Any) -> None:
    """Match two catalogs by position.

    Columns whose names clash get their catalog's name as a suffix, and --where and --columns use those names.
    """
    first, second = _opened([left, right], [flags.pop("version"), flags.pop("right_version")], flags)
    match = first.crossmatch(
        second,
        radius_arcsec=flags.pop("radius"),
        min_radius_arcsec=flags.pop("min_radius"),
        n_neighbors=int(neighbors) if neighbors.isdecimal() else neighbors,
        how=flags.pop("how"),
        one_to_one=flags.pop("one_to_one"),
    )
    middle, end = len(first.columns), len(first.columns) + len(second.columns)
    flags["columns"] = flags["columns"] or [
        *_default_columns(first, match.columns[:middle]),
        *_default_columns(second, match.columns[middle:end]),
        *match.columns[end:],
    ]
    _deliver(match, **flags)


def _opened(paths: list[str], versions: list[int | None], flags: dict[str, Any]) -> list[Catalog]:
    """With all columns, so that any may be named."""
    from hats_core import open_catalog
    from hats_core.storage import route_options

    flags["storage_options"] = route_options(flags["storage_options"], [*paths, flags["output"]])
    store = {key: flags.pop(key) for key in ("cache", "cache_size")}
    return [
        open_catalog(path, columns="all", storage_options=flags["storage_options"], version=version, **store)
        for path, version in zip(paths, versions, strict=True)
    ]


def _default_columns(catalog: Catalog, new_names: list[str]) -> list[str]:
    """What is shown of a catalog when no columns are named, given what its columns are called by then."""
    from hats_core.sky.healpix import KEY_COLUMN

    names = dict(zip(catalog.columns, new_names, strict=True))
    paths = [path for path in catalog.properties.default_columns if path != KEY_COLUMN]
    shown = []
    for path in [*paths, *_position_columns(catalog)] if paths else names:
        column = path if path in names else path.partition(".")[0]
        shown.append(names.get(column, column) + path[len(column) :])
    return shown


def _position_columns(catalog: Catalog) -> list[str]:
    return [
        name
        for name in (catalog.properties.ra_column, catalog.properties.dec_column)
        if name in catalog.columns
    ]


def _deliver(
    catalog: Catalog,
    *,
    cone: tuple[float, float, float] | None,
    where: str | None,
    columns: list[str],
    output: str | None,
    limit: int | None,
    overwrite: bool,
    escape_formulas: bool,
    tmp_dir: str | None,
    storage_options: Any,
    quiet: bool,
    **resources: Any,
) -> None:
    from hats_core.export.files import FORMATS, name_ending
    from hats_core.storage import Location

    catalog = catalog if cone is None else catalog.cone_search(*cone)
    catalog = catalog if where is None else catalog.query(where)
    options = {**resources, "progress_bar": not quiet}
    file = Location.of(output, storage_options) if output else None
    if file and name_ending(file) in (*FORMATS, *_OTHER_FORMATS):
        rows = catalog.write_table(
            file,
            columns=columns,
            limit=limit,
            overwrite=overwrite,
            escape_formulas=escape_formulas,
            tmp_dir=tmp_dir,
            storage_options=storage_options,
            **options,
        )
        click.echo(f"Wrote {file}: {counted(rows, 'row')}")
        return
    if escape_formulas:
        raise ArgumentError("--escape-formulas is for CSV files. Leave it out.")
    if file:
        if limit is not None:
            raise ArgumentError("--limit is for printing and for files. Leave it out to write a catalog.")
        catalog[[*columns, *_position_columns(catalog)]].write_catalog(
            file, overwrite=overwrite, tmp_dir=tmp_dir, storage_options=storage_options, **options
        )
        click.echo(f"Wrote {file}")
        return
    catalog = catalog[columns]
    shown = [name for name in catalog.schema.names if name in (*catalog.columns, *columns)]
    most = _PRINTED_ROWS if limit is None else limit
    table = catalog._first_rows(most + (limit is None), options).select(shown)
    click.echo("\n".join(_lines(table.slice(0, most))))
    if len(table) > most:
        click.echo(f"These are the first {most} rows. Use --limit or --output for more.", err=True)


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
