"""The flags that narrow a result, and printing it or writing it as a file or a catalog."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import click

import hats_core
from hats_core.errors import ArgumentError, counted, printable
from hats_import import flags
from hats_import.output import report

if TYPE_CHECKING:
    import pyarrow as pa

    from hats_core import Catalog
    from hats_core.storage import Location

_Shapes = Sequence[tuple[float, ...]]

PRINTED_ROWS = 50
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

#: Passes `overwrite` and `escape_formulas`.
file_flags = flags.together(
    click.option("--overwrite", is_flag=True, help="Replace the output if it exists."),
    click.option(
        "--escape-formulas/--no-escape-formulas",
        default=None,
        help="In CSV, put an apostrophe before text that a spreadsheet would run.  [default: do]",
    ),
    flags.as_json,
)

selection_flags = flags.together(
    click.option(
        "--cone",
        "cones",
        type=float,
        nargs=3,
        multiple=True,
        metavar="RA DEC ARCSEC",
        help="Only rows in this cone. With several cones or boxes, those in any of them.",
    ),
    click.option(
        "--box",
        "boxes",
        type=float,
        nargs=4,
        multiple=True,
        metavar="WEST EAST SOUTH NORTH",
        help="Only rows in this box.",
    ),
    click.option(
        "--exclude-cone",
        "holes",
        type=float,
        nargs=3,
        multiple=True,
        metavar="RA DEC ARCSEC",
        help="No rows in this cone. It may be repeated.",
    ),
    click.option(
        "--frame",
        type=click.Choice(["icrs", "galactic", "ecliptic"], case_sensitive=False),
        help="Of the cones and boxes. It must be given for a catalog that is not in ICRS.",
    ),
    click.option("--where", metavar="EXPR", help='Only rows that meet this, such as "mag < 19".'),
    click.option(
        "--explode",
        metavar="COL",
        help="A row for each element of this nested column or list, after --where.",
    ),
    click.option(
        "--columns", metavar="COLS", callback=flags.names, help="Only these columns, with commas between."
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
        help=f"Only the first rows.  [default: {PRINTED_ROWS} when printing]",
    ),
    click.option("--explain", is_flag=True, help="Only say which tiles and how many bytes would be read."),
    file_flags,
    flags.message,
    flags.cache,
    flags.compute,
)


def open_with_flags(paths: list[str], options: dict[str, Any]) -> Callable[..., Catalog]:
    """Takes the cache's flags. The function that it returns opens all columns, so that any may be named."""
    from hats_core import open_catalog
    from hats_core.storage import route_options

    options["storage_options"] = route_options(options["storage_options"], [*paths, options["output"]])
    store = {key: options.pop(key) for key in ("cache", "cache_size")}
    return partial(open_catalog, columns="all", storage_options=options["storage_options"], **store)


def default_columns(catalog: Catalog, new_names: list[str], opened: Catalog) -> list[str]:
    """What is shown of a catalog when no columns are named, given what its columns are called by then."""
    from hats_core.sky.healpix import KEY_COLUMN

    names = dict(zip(catalog.columns, new_names, strict=True))
    paths = [path for path in opened.properties.default_columns if path != KEY_COLUMN]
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


def _search(catalog: Catalog, cones: _Shapes, boxes: _Shapes, holes: _Shapes, frame: str | None) -> Catalog:
    from hats_core import BoxSearch, ConeSearch

    if frame and not (cones or boxes or holes):
        raise ArgumentError("Without --cone, --box or --exclude-cone there is no use for --frame.")
    wanted: list[Any] = [ConeSearch(ra, dec, arcsec, frame=frame) for ra, dec, arcsec in cones]
    wanted += [BoxSearch(box[:2], box[2:], frame=frame) for box in boxes]
    parts: list[Any] = [~ConeSearch(ra, dec, arcsec, frame=frame) for ra, dec, arcsec in holes]
    if wanted:
        parts.insert(0, reduce(operator.or_, wanted))
    return catalog.search(reduce(operator.and_, parts)) if parts else catalog


def _explode(catalog: Catalog, name: str, columns: list[str]) -> tuple[Catalog, list[str]]:
    """With the columns by their new names. They may be given by those, or as `nest` and `nest.field`."""
    from hats_core.convert.columns import nested_fields

    exploded = catalog.explode(name)
    fields = [f"{name}.{field.name}" for field in nested_fields(catalog.schema.field(name).type)]
    new_names = exploded.columns[catalog.columns.index(name) :][: max(len(fields), 1)]
    renamed = {name: new_names} | {old: [new] for old, new in zip(fields, new_names, strict=False)}
    return exploded, [new for old in columns for new in renamed.get(old, [old])]


def deliver(
    catalog: Catalog,
    *,
    cones: _Shapes,
    boxes: _Shapes,
    holes: _Shapes,
    frame: str | None,
    where: str | None,
    explode: str | None,
    columns: list[str],
    output: str | None,
    limit: int | None,
    explain: bool,
    overwrite: bool,
    escape_formulas: bool | None,
    as_json: bool,
    message: str | None,
    tmp_dir: str | None,
    storage_options: Any,
    **options: Any,
) -> None:
    from hats_core.storage import Location

    catalog = _search(catalog, cones, boxes, holes, frame)
    catalog = catalog if where is None else catalog.query(where)
    if explode is not None:
        catalog, columns = _explode(catalog, explode, columns)
    file = Location.of(output, storage_options) if output and not explain else None
    is_table = file is not None and _is_table_file(file)
    if as_json and not file:
        raise ArgumentError("--json reports what was written. Add --output, or leave it out.")
    if message and (is_table or not file):
        raise ArgumentError("--message is for the history of a catalog that --output names. Leave it out.")
    if explain:
        click.echo(repr(catalog[columns].explain()))
        return
    if file and is_table:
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
        report_file(file, rows, as_json=as_json)
        return
    if escape_formulas:
        raise ArgumentError("--escape-formulas is for CSV files. Leave it out.")
    if file:
        if limit is not None:
            raise ArgumentError("--limit is for printing and for files. Leave it out to write a catalog.")
        catalog[[*columns, *_position_columns(catalog)]].write_catalog(
            file,
            overwrite=overwrite,
            message=message,
            tmp_dir=tmp_dir,
            storage_options=storage_options,
            **options,
        )
        made = hats_core.history(file)[-1]
        report(
            f"Wrote {file}", {"path": str(file), "rows": made.rows, "version": made.version}, as_json=as_json
        )
        return
    catalog = catalog[columns]
    shown = [name for name in catalog.schema.names if name in (*catalog.columns, *columns)]
    most = PRINTED_ROWS if limit is None else limit
    table = catalog._first_rows(most + (limit is None), options).select(shown)
    print_rows(table, most, "--limit or --output")


def _is_table_file(file: Location) -> bool:
    from hats_core.export.files import FORMATS, name_ending

    return name_ending(file) in (*FORMATS, *_OTHER_FORMATS)


def report_file(file: Location, rows: int, *, as_json: bool) -> None:
    report(f"Wrote {file}: {counted(rows, 'row')}", {"path": str(file), "rows": rows}, as_json=as_json)


def print_rows(table: pa.Table, most: int, way_to_more: str) -> None:
    """Print the first rows, and say so if the table has more."""
    click.echo("\n".join(_lines(table.slice(0, most))))
    if len(table) > most:
        click.echo(f"These are the first {most} rows. Use {way_to_more} for more.", err=True)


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
