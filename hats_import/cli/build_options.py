"""Flags that the commands which write share, and the arguments that they become."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from hats_core.errors import counted
from hats_import.cli.options import compute_options, names, pairs, together

if TYPE_CHECKING:
    from hats_core.write.job import BuildResult

reader_options = together(
    click.option(
        "--reader", "file_reader", metavar="NAME", help="csv, fits, parquet, votable, hdf5, ipac, cds..."
    ),
    click.option("--table", metavar="NAME", help="Or its number, in files that hold several tables."),
    click.option(
        "--schema", "use_schema_file", metavar="FILE", help="A Parquet file that gives the columns' types."
    ),
    click.option(
        "--type", "type_map", metavar="COL=TYPE", multiple=True, callback=pairs, help="One column's type."
    ),
    click.option("--encoding", metavar="NAME", help="Of text input.  [default: UTF-8]"),
    click.option(
        "--bad-rows",
        type=click.Choice(["fail", "skip"]),
        default="fail",
        show_default=True,
        help="skip keeps bad rows, such as those with no valid position, in rejected_rows.parquet.",
    ),
    click.option(
        "--expected-rows", "expected_total_rows", type=int, default=0, metavar="N", help="Check the count."
    ),
)
column_options = together(
    click.option(
        "--columns", metavar="COLS", callback=names, help="Keep only these, and the positions or the key."
    ),
    click.option("--drop-columns", metavar="COLS", callback=names, help="Leave these out."),
)
survey_options = together(
    reader_options,
    column_options,
    click.option("--use-healpix-29", is_flag=True, help="Place rows by their own _healpix_29 column."),
    click.option(
        "--nest", metavar="NAME=INPUT", multiple=True, help="Detections, to be the nested column NAME."
    ),
    click.option(
        "--nest-on",
        metavar="OBJECT_COL=DETECTION_COL",
        multiple=True,
        help="The key that objects and detections share.",
    ),
    click.option(
        "--nest-sort", metavar="COLS", multiple=True, help="Order each object's detections by these."
    ),
    click.option("--nest-reader", metavar="NAME", multiple=True, help="As --reader, for the detections."),
    click.option("--nest-table", metavar="NAME", multiple=True, help="As --table, for the detections."),
)
job_options = together(
    click.option(
        "--compression-level", type=click.IntRange(-7, 22), metavar="N", help="Of zstd.  [default: 1]"
    ),
    click.option(
        "--resume/--no-resume", default=True, help="Keep what an unfinished run left.  [default: resume]"
    ),
    compute_options,
)


def take_job(options: dict[str, Any]) -> dict[str, Any]:
    """Take the flags of `job_options` out of `options`, as arguments."""
    level, quiet = options.pop("compression_level"), options.pop("quiet")
    job = {
        name: options.pop(name) for name in ("resume", "ray_address", "workers", "memory_limit", "tmp_dir")
    }
    job |= {"storage_options": options.pop("storage_options"), "progress_bar": not quiet}
    return job | {"write_table_kwargs": None if level is None else {"compression_level": level}}


def with_inputs(options: dict[str, Any], inputs: Sequence[str]) -> dict[str, Any]:
    """The flags of `reader_options` or `survey_options`, and any others, as arguments."""
    options = options | {"input_file_list": list(inputs), "type_map": options["type_map"] or None}
    return options | _nest_arguments(options) if "nest" in options else options


def _nest_arguments(options: dict[str, Any]) -> dict[str, Any]:
    """A flag that goes with --nest is given once for all nested columns, or once for each in turn."""
    nest: dict[str, list[str]] = {}
    for text in options["nest"]:
        name, _, path = text.partition("=")
        if not path:
            raise click.BadParameter("write it as NAME=INPUT.", param_hint="--nest")
        nest.setdefault(name, []).append(path)

    def by_name(flag: str) -> Any:
        values = options[flag]
        if len(values) > 1 and len(values) != len(nest):
            raise click.UsageError(
                f"Give --{flag.replace('_', '-')} once for all nested columns, or once for each."
            )
        return dict(zip(nest, values, strict=True)) if len(values) > 1 else next(iter(values), None)

    order = list(options["nest_sort"])
    if len(order) == len(nest) > 1 and not any(
        text.partition(".")[0] in nest for text in order if "." in text
    ):
        order = [
            f"{name}.{each.strip()}"
            for name, text in zip(nest, order, strict=True)
            for each in text.split(",")
            if each
        ]
    return {
        "nest": nest or None,
        "nest_on": list(options["nest_on"]) or None,
        "nest_sort": ",".join(order) or None,
        "nest_reader": by_name("nest_reader"),
        "nest_table": by_name("nest_table"),
    }


def describe_result(result: BuildResult) -> str:
    tiles = f" in {counted(result.tiles, 'tile')}" if result.tiles else ""
    return f"{result.path}: {result.rows:,} rows{tiles}, {sum(result.seconds.values()):.1f} s"
