"""`hats info`: what a catalog holds, from its metadata alone."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from hats_core.errors import HatsError, counted, printable
from hats_import import flags
from hats_import.output import aligned

if TYPE_CHECKING:
    from hats_core.table import StoredCollection, StoredTable

_COLUMN_FACTS = ("name", "type", "unit", "ucd", "description")


@click.command("info")
@click.argument("catalog")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every property.")
@flags.version
@flags.cache
@flags.storage
def command(catalog: str, as_json: bool, version: int | str | None, **store: Any) -> None:
    """Show a catalog's size, tiles, versions, members, provenance and columns."""
    from hats_core.table import StoredCollection, open_stored
    from hats_core.table.caching import locate_catalog

    try:
        stored = open_stored(location := locate_catalog(catalog, **store), version=version)
        facts = _collection_facts(stored) if isinstance(stored, StoredCollection) else _table_facts(stored)
        facts |= _history_facts(stored if version is None else open_stored(location), stored)
    except HatsError as error:  # its message may quote the catalog
        raise type(error)(printable(str(error))) from None
    click.echo(json.dumps(facts, indent=2) if as_json else "\n".join(map(printable, _lines(facts))))


def _history_facts(
    current: StoredTable | StoredCollection, shown: StoredTable | StoredCollection
) -> dict[str, Any]:
    from hats_core.table.history import list_versions
    from hats_core.table.opening import find_root
    from hats_core.versions.history import History
    from hats_core.versions.pruning import measure_history

    versions = list_versions(current)
    return {
        "catalog_id": shown.catalog_id,
        "role": head.role if (head := History(find_root(current)).read_head()) else None,
        "tags": {name: each.version for each in versions for name in each.tags},
        "version": shown.version,
        "current_version": current.version,
        "kept_versions": len(versions),
        "history_bytes": measure_history(find_root(current)),
    }


def _table_facts(table: StoredTable) -> dict[str, Any]:
    from hats_core.table.descriptions import described_columns

    properties, tiles, tiled = table.properties, table.tiles, table.kind != "index"
    return {
        "name": properties.name,
        "kind": table.kind,
        "path": str(table.location),
        "rows": properties.total_rows,
        "tiles": len(tiles) if tiled else None,
        "tiles_by_order": dict(sorted(Counter(tiles.orders.tolist()).items())),
        "sky_fraction": tiles.sky_fraction if tiled else None,
        "size_bytes": 1024 * properties.size_kb if properties.size_kb else None,
        "members": [],
        "properties": dict(properties),
        "columns": described_columns(table.schema),
    }


def _collection_facts(collection: StoredCollection) -> dict[str, Any]:
    """The facts of the main table, under the collection's name and size."""
    properties, facts = collection.properties, _table_facts(collection.main)

    def member(path: str, table: StoredTable, **more: Any) -> dict[str, Any]:
        return {"path": path, "kind": table.kind, "rows": table.properties.total_rows, **more}

    members = [member(properties.primary_table, collection.main)]
    for path, margin in zip(properties.margins, collection.margins, strict=True):
        arcsec = margin.properties.margin_arcsec
        members.append(member(path, margin, arcsec=arcsec, default=path == properties.default_margin))
    for column, index in collection.indexes.items():
        is_default = column == properties.default_index
        members.append(member(properties.indexes[column], index, column=column, default=is_default))
    members += [{"path": path, "kind": "extension", "rows": None} for path in properties.extensions.values()]
    return facts | {
        "name": properties.name,
        "kind": properties.kind,
        "path": str(collection.location),
        "size_bytes": 1024 * properties.size_kb if properties.size_kb else facts["size_bytes"],
        "members": members,
        "properties": facts["properties"] | dict(properties),
    }


def _lines(facts: dict[str, Any]) -> Iterator[str]:
    from hats_core.format.properties import Properties

    columns = facts["columns"]
    shown = [key for key in _COLUMN_FACTS if any(key in column for column in columns)]
    sections: dict[str, list[Sequence[str]]] = {
        "Members": [_member_row(member) for member in facts["members"]],
        "Provenance": list(Properties(facts["properties"]).descriptive().items()),
        "Columns": [[column.get(key, "") for key in shown] for column in columns],
    }
    yield f"{facts['name']} ({facts['kind']})"
    yield from aligned([(label, text) for label, text in _summary(facts).items() if text])
    for title, rows in sections.items():
        if rows:
            yield from ["", title, *aligned(rows)]


def _summary(facts: dict[str, Any]) -> dict[str, str | None]:
    from hats_core.execution.resources import format_size
    from hats_core.format.properties import Properties

    properties, rows, tiles = Properties(facts["properties"]), facts["rows"], facts["tiles"]
    orders = ", ".join(f"{count:,} of order {order}" for order, count in facts["tiles_by_order"].items())
    joined = f"{properties.primary_column} to {properties.join_column} of {properties.join_table}"
    earlier, cost = facts["kept_versions"] - 1, facts["history_bytes"]
    kept = counted(earlier, "earlier version") + (
        f"; `hats prune` can free {format_size(cost)}" if cost else ""
    )
    later = "" if facts["version"] == facts["current_version"] else f" (now {facts['current_version']})"
    return {
        "Path": facts["path"],
        "Rows": "not stated" if rows is None else f"{rows:,}",
        "Tiles": None if tiles is None else f"{tiles:,}" + (f" ({orders})" if orders else ""),
        "Sky": f"{100 * facts['sky_fraction']:.3g}% is in tiles" if tiles else None,
        "Size": facts["size_bytes"] and format_size(facts["size_bytes"]),
        "Version": f"{facts['version']}{later}",
        "Tags": ", ".join(f"{name} (version {number})" for name, number in facts["tags"].items()),
        "History": kept if earlier or cost else None,
        "Copy": facts["role"] and f"a {facts['role']}, which takes no changes",
        "Positions": properties.ra_column and f"{properties.ra_column}, {properties.dec_column}",
        "Made from": None if facts["members"] else properties.primary_table,
        "Margin": properties.margin_arcsec and f"{properties.margin_arcsec:g} arcsec",
        "Index on": properties.index_column,
        "Joins": properties.join_table and joined,
        "Built by": properties.builder,
        "Created": properties.creation_date,
    }


def _member_row(member: dict[str, Any]) -> list[str]:
    details = [
        member.get("arcsec") and f"{member['arcsec']:g} arcsec",
        member.get("column") and f"on {member['column']}",
        member.get("default") and "default",
    ]
    rows = "" if member["rows"] is None else counted(member["rows"], "row")
    return [member["path"], member["kind"], rows, ", ".join(filter(None, details))]
