"""What a summary page says of a table or a collection, as plain text."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from hats_core.execution import format_size
from hats_core.format.properties import Properties
from hats_core.sky import healpix
from hats_core.table.descriptions import described_columns

if TYPE_CHECKING:
    from hats_core.table.finish import Overview

_LABELS = {
    "hats_creator": "Creator",
    "creator_did": "Identifier",
    "publisher_id": "Publisher",
    "obs_regime": "Regime",
    "hats_frame": "Frame",
    "hats_coordinate_epoch": "Epoch",
    "t_min": "First observation (MJD)",
    "t_max": "Last observation (MJD)",
    "prov_progenitor": "Made from",
    "hats_progenitor_url": "Source",
    "hats_service_url": "Served at",
    "bib_reference": "Reference",
    "bib_reference_url": "Paper",
    "obs_ack": "Acknowledgement",
    "obs_copyright": "Copyright of the data",
    "obs_copyright_url": "Terms of use",
    "hats_copyright": "Copyright of the catalog",
    "hats_status": "Status",
}
_HEADINGS = {
    "name": "Name",
    "type": "Type",
    "unit": "Unit",
    "range": "Range",
    "ucd": "UCD",
    "description": "Description",
}
_MOST_LETTERS = 24


def page_facts(overview: Overview) -> dict[str, Any]:
    own = overview.collection or overview.properties
    stated = {**overview.properties.descriptive(), **own.descriptive()}
    title, description = stated.pop("obs_title", "") or own.name, stated.pop("obs_description", "")
    provenance = [(_LABELS.get(key, key), stated[key]) for key in {**_LABELS, **stated} if stated.get(key)]
    columns = [
        each | _range(overview.ranges.get(each["name"])) for each in described_columns(overview.schema)
    ]
    shown = [key for key in _HEADINGS if any(key in column for column in columns)]
    return {
        "title": title,
        "kind": f"HATS {own.kind}" + (" catalog" if own.kind in ("object", "source") else ""),
        "description": description,
        "figures": _figures(overview, own),
        "provenance": [*provenance, ("Built by", own.builder), ("Created", own.creation_date)],
        "members": _members(own) if overview.collection else [],
        "headings": {key: _HEADINGS[key] for key in shown},
        "columns": columns,
        "snippet": _snippet(overview),
    }


def _figures(overview: Overview, own: Properties) -> list[tuple[str, str]]:
    properties, tiles = overview.properties, overview.tiles
    figures = {
        "Rows": f"{properties.total_rows or 0:,}",
        "Columns": f"{len(overview.schema):,}",
        "Tiles": len(tiles) and f"{len(tiles):,}",
        "HEALPix orders": len(tiles)
        and " to ".join(map(str, sorted({tiles.orders.min(), tiles.orders.max()}))),
        "Sky in tiles": len(tiles) and f"{100 * tiles.sky_fraction:.3g}%",
        "Margin": properties.margin_arcsec and f"{properties.margin_arcsec:g} arcsec",
        "Index on": properties.index_column,
        "Size": own.size_kb and format_size(1024 * own.size_kb),
    }
    return [(label, text) for label, text in figures.items() if text]


def _members(collection: Properties) -> list[tuple[str, str]]:
    members = [
        (collection.primary_table, "Main catalog"),
        *(
            (path, "Default margin" if path == collection.default_margin else "Margin")
            for path in collection.margins
        ),
        *((path, f"Index on {column}") for column, path in collection.indexes.items()),
        *((path, f"Extension {alias}") for alias, path in collection.extensions.items()),
    ]
    # A member kept elsewhere goes by its name alone: its path may be private, or hold a signature.
    return [(path.partition("?")[0].rstrip("/").rpartition("/")[2], role) for path, role in members]


def _range(bounds: tuple[Any, Any] | None) -> dict[str, str]:
    return {"range": " to ".join(dict.fromkeys(map(_spelt, bounds)))} if bounds else {}


def _spelt(value: Any) -> str:
    if isinstance(value, float):
        return f"{value + 0.0:.7g}"
    if not isinstance(value, str | bytes):
        return str(value)
    text = value if isinstance(value, str) else value.hex()
    return f"“{text[:_MOST_LETTERS]}{'…' if len(text) > _MOST_LETTERS else ''}”"


def _snippet(overview: Overview) -> list[str]:
    """Lines that open the catalog, and search where it has rows. A path on the builder's disk is left out."""
    location, skymap = overview.location, overview.skymap
    opening = f"catalog = hats_core.open_catalog({location.name if location.is_local else str(location)!r})"
    lines = [
        "import hats_core",
        "",
        opening + ("  # the path or URL of this folder" if location.is_local else ""),
    ]
    if skymap is not None and len(skymap.cells) and overview.properties.kind in ("object", "source"):
        typical = skymap.counts.argsort()[[len(skymap.cells) // 2]]
        (ra,), (dec,) = healpix.cells_to_radec(skymap.cells[typical], skymap.order)
        radius = int(healpix.cell_radius(skymap.order) / healpix.ARCSEC) + 2
        cone = f"ra={ra:.4f}, dec={dec:.4f}, radius_arcsec={radius}"
        if (frame := overview.properties.frame) != "equatorial":
            cone += f", frame={frame!r}"
        lines.append(f"rows = catalog.cone_search({cone}).compute()")
    return lines
