"""A margin or an index on its own, built from a stored catalog."""

from hats_core.dataset import StoredTable, open_table
from hats_core.errors import ArgumentError
from hats_core.format import layout
from hats_core.format.partition_info import tiles_from_csv
from hats_core.format.properties import Properties
from hats_core.sky.pixels import Tiles
from hats_import.arguments.members import IndexArguments, MarginCacheArguments
from hats_import.arguments.runtime import DerivedArguments
from hats_import.builds.index import IndexBuild
from hats_import.builds.job import Built, Job
from hats_import.builds.margin import MarginBuild
from hats_import.builds.member import build_members
from hats_import.builds.output import TableOutput


def build_margin(job: Job, arguments: MarginCacheArguments) -> Built:
    table, output = _opened(job, arguments)
    only = arguments._only_pixels()
    if unknown := [pixel for pixel in only if pixel not in table.tiles.with_empty_sky()]:
        raise ArgumentError(f"debug_filter_pixel_list has {unknown[0]}, which is no tile of the catalog.")
    margin = MarginBuild(output, arguments._arcsec(), _reference(arguments), only)
    tiles = Tiles.of(pixel for pixel in only if pixel in table.tiles) if only else None
    (properties,) = build_members(job, table, [margin], tiles)
    listing = output.destination.current(layout.PARTITION_INFO)
    return _built(job, properties, len(tiles_from_csv(listing.read_bytes(), str(listing))))


def build_index(job: Job, arguments: IndexArguments) -> Built:
    table, output = _opened(job, arguments)
    (properties,) = build_members(job, table, [IndexBuild.of(output, arguments, _reference(arguments))])
    return _built(job, properties, 0)


def _opened(job: Job, arguments: DerivedArguments) -> tuple[StoredTable, TableOutput]:
    table = open_table(arguments._input())
    if job.publication.root in (arguments._input(), table.location, table.location.parent):
        raise ArgumentError(f"The output {job.publication.root} holds the input catalog. Choose another.")
    destination = job.publication.claim(overwrite=arguments.overwrite)
    return table, TableOutput(job, destination, arguments._table_options())


def _reference(arguments: DerivedArguments) -> str:
    """The input's path as it was given, less any secret."""
    location = arguments._input()
    return str(arguments.input_catalog_path if location.is_local else location)


def _built(job: Job, properties: Properties, tiles: int) -> Built:
    return Built(job.publication.replaced_files(), {"rows": properties.total_rows, "tiles": tiles})
