"""Print what an import would do."""

from typing import Any

import click

from hats_core.errors import printable
from hats_core.execution import format_size
from hats_core.format.voparquet import field_meaning
from hats_import.builds.preview import preview

_MOST_FILES = 20


def show_preview(arguments: Any) -> None:
    found = preview(arguments)
    plan = found.plan
    files = [f"{f}  ({f.format}, {format_size(f.info.size)})" for f in plan.files]
    columns = [f"{f.name}: {f.type}  {field_meaning(f).get('unit', '')}".rstrip() for f in plan.schema]
    sections = {
        f"Files taken ({len(files):,})": _some(files),
        f"Files passed over ({len(plan.passed_over):,})": _some(
            [f"{file}  ({why})" for file, why in plan.passed_over]
        ),
        f"Columns ({len(columns):,})": columns,
        "Positions": [f"{plan.ra_column}, {plan.dec_column}" if plan.ra_column else "from _healpix_29"],
        "Estimates": [
            f"rows: {plan.estimated_rows:,}",
            f"scratch space: {format_size(found.scratch_bytes)}",
            f"memory: {format_size(found.memory_bytes)} with {found.workers} workers",
        ],
        "Warnings": plan.warnings,
    }
    for title, lines in sections.items():
        if lines:
            click.echo("\n  ".join([title, *map(printable, lines)]))
    click.echo("Nothing was written.")


def _some(lines: list[str]) -> list[str]:
    return lines[:_MOST_FILES] + [f"and {len(lines) - _MOST_FILES:,} more"] * (len(lines) > _MOST_FILES)
