"""The pages for people: the front page with its maps, and the examples that TAP clients offer too."""

from __future__ import annotations

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from typing import Any
from urllib.parse import quote

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from hats_core._version import __version__
from hats_core.errors import HatsError
from hats_core.execution import format_size
from hats_core.parquet.voparquet import as_xml_text
from hats_core.query import Catalog
from hats_core.service import tasks
from hats_core.service.limits import Refusal
from hats_core.service.parameters import Parameters
from hats_core.service.published import kept_private
from hats_core.service.site import Site
from hats_core.service.tap_schema import quote_name, quote_table, stated_properties
from hats_core.sql.geometry import FRAME_NAMES
from hats_core.sql.tables import Table
from hats_core.table.descriptions import described_columns
from hats_core.table.history import history

_SHOWN_VERSIONS = 8  # the latest, beside all that have tags
_ASSETS = {"front.css": "text/css", "front.js": "text/javascript"}
_PAGE_POLICY = (
    "default-src 'none'; img-src 'self' data:; style-src 'self'; script-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)


@dataclass(frozen=True)
class Example:
    title: str
    query: str


@dataclass(frozen=True)
class Card:
    """What the pages say of one version of a catalog."""

    name: str
    table_name: str  #: as a query writes it
    stated: dict[str, str]
    figures: dict[str, str]
    columns: list[dict[str, str]]
    versions: list[Any]
    position: tuple[float, float] | None  #: of one of its rows
    frame: str | None
    examples: list[Example]


def _identity(catalog: Catalog) -> object:
    """It changes with the version, and when another program writes the catalog anew."""
    return catalog.version, tuple(catalog.properties.items())


class Front:
    def __init__(self, site: Site) -> None:
        self.site = site
        self._positions: dict[str, tuple[object, tuple[float, float] | None]] = {}
        self._maps: dict[str, tuple[object, bytes]] = {}
        self._drawing = asyncio.Lock()
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, "pages"),
            autoescape=True,
            finalize=lambda value: as_xml_text(value) if type(value) is str else value,
            trim_blocks=True,
            lstrip_blocks=True,
            undefined=jinja2.StrictUndefined,
        )
        self._templates.filters["literal"] = partial(json.dumps, ensure_ascii=False)  # Python reads it too

    def routes(self) -> list[Route]:
        return [
            Route("/", self.front_page),
            Route("/tap/examples", self.examples),
            Route("/maps/{name}.png", self.map),
            Route("/assets/{name}", self.asset),
            *(Route(path, self.to_front_page) for path in ("/tap", "/tap/", "/hats/{name}", "/hats/{name}/")),
        ]

    def _page(self, template: str, request: Request, media_type: str) -> Response:
        cards = []
        for name, catalog in self.site.published.open_all().items():
            with suppress(Refusal), kept_private(name):
                cards.append(self._card(name, catalog))
        text = self._templates.get_template(template).render(
            cards=cards,
            url=self.site.url(request),
            limits=self.site.limits,
            size=format_size,
            release=__version__,
        )
        return HTMLResponse(text, headers={"Content-Security-Policy": _PAGE_POLICY}, media_type=media_type)

    def front_page(self, request: Request) -> Response:
        return self._page("front.html.jinja", request, "text/html")

    def examples(self, request: Request) -> Response:
        return self._page("examples.xhtml.jinja", request, "application/xhtml+xml")

    async def to_front_page(self, request: Request) -> Response:
        name = request.path_params.get("name")
        if name:
            await asyncio.to_thread(self.site.published.locate, name)
        return RedirectResponse(
            f"{self.site.url(request)}/" + (f"#catalog-{quote(name)}" if name else ""), 303
        )

    def asset(self, request: Request) -> Response:
        if (name := request.path_params["name"]) not in _ASSETS:
            raise Refusal("There is no such file.", 404)
        return Response((files(__package__) / "pages" / name).read_bytes(), media_type=_ASSETS[name])

    async def map(self, request: Request) -> Response:
        name = request.path_params["name"]

        async def work(parameters: Parameters) -> Response:
            identity = _identity(await asyncio.to_thread(self.site.published.open, name))
            async with self._drawing:  # one at a time, so that a long page leaves workers for queries
                if self._maps.get(name, (None,))[0] != identity:
                    self._maps[name] = identity, await self.site.workers.run(tasks.draw_map, name)
            return Response(self._maps[name][1], media_type="image/png")

        return self.site.answer(work)

    def _card(self, name: str, catalog: Catalog) -> Card:
        table, about = Table(name, catalog), catalog.properties
        if self._positions.get(name, (None,))[0] != _identity(catalog):
            self._positions[name] = _identity(catalog), _some_position(table, catalog)
        position = self._positions[name][1]
        versions = [each for each in history(self.site.published.locate(name)) if not each.is_pruned]
        figures = {
            "Rows": about.total_rows is not None and f"{about.total_rows:,}",
            "Columns": f"{len(table.columns):,}",
            "Tiles": f"{catalog.npartitions:,}",
            "Size": about.size_kb and format_size(1024 * about.size_kb),
            "Epoch": about.epoch,
            "Indexed": ", ".join(sorted(table.indexed_columns)),
        }
        return Card(
            name,
            quote_table(name),
            stated_properties(catalog),
            {label: str(text) for label, text in figures.items() if text},
            [each for each in described_columns(catalog.schema) if each["name"] != "_healpix_29"],
            [each for age, each in enumerate(reversed(versions)) if age < _SHOWN_VERSIONS or each.tags],
            position,
            table.frame,
            _examples(table, position),
        )


def _some_position(table: Table, catalog: Catalog) -> tuple[float, float] | None:
    """So that the examples find rows."""
    if not (table.position_columns and catalog.npartitions):
        return None
    with suppress(HatsError, TypeError, IndexError):
        rows = catalog.partitions[catalog.npartitions // 2][list(table.position_columns)]
        ra, dec = (float(rows.head(1, progress_bar=False)[name].iloc[0]) for name in table.position_columns)
        return round(ra % 360, 4), round(dec, 4)
    return None


def _examples(table: Table, position: tuple[float, float] | None) -> list[Example]:
    name = quote_table(table.name)
    found = [Example(f"First rows of {table.name}", f"SELECT TOP 10 * FROM {name}")]
    if not (table.position_columns and position):
        return found
    ra, dec = map(quote_name, table.position_columns)
    frame = repr(FRAME_NAMES.get(table.frame, ""))
    point, centre = f"POINT({frame}, {ra}, {dec})", f"{position[0]}, {position[1]}"
    nearest = (
        f"SELECT TOP 20 DISTANCE({point}, POINT({frame}, {centre})) * 3600 AS arcsec, t.*\nFROM {name} AS t\n"
        f"WHERE 1 = CONTAINS({point}, CIRCLE({frame}, {centre}, 0.1))\nORDER BY arcsec"
    )
    counts = (
        f"SELECT FLOOR({dec} / 10) * 10 AS south, COUNT(*) AS n\nFROM {name}\nGROUP BY south\nORDER BY south"
    )
    cone = Example(f"Nearest rows in a cone of {table.name}", nearest)
    return [cone, *found, Example(f"Rows of {table.name} by declination", counts)]
