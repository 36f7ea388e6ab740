"""Build a collection's members from one reading of the rows, or add members to a collection."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence

from hats_core.dataset import find_properties, open_table
from hats_core.dataset.finding import is_finished
from hats_core.errors import ArgumentError, CatalogError, CatalogExistsError, HatsWarning, listed
from hats_core.format.properties import COLLECTION, Properties, words
from hats_core.storage import Location
from hats_import.arguments import checks
from hats_import.arguments.collection import CollectionArguments, Member
from hats_import.arguments.members import IndexArguments
from hats_import.builds.catalog import import_table
from hats_import.builds.collection_output import CollectionOutput
from hats_import.builds.index import IndexBuild
from hats_import.builds.job import Built, Job
from hats_import.builds.margin import MarginBuild
from hats_import.builds.member import MemberBuild, build_members
from hats_import.builds.output import TableOutput


def build_collection(job: Job, arguments: CollectionArguments) -> Built:
    root, options = job.publication.root, arguments._table_options()
    main, margins, indexes = arguments._main(), arguments._margin_members(), arguments._index_members()
    _check_names(root, [main, *margins, *indexes])
    imports = _is_to_build(arguments, main)
    if imports:
        job.publication.claim(overwrite=main.arguments.overwrite)
        checks.refuse(
            "a collection's members need its rows", debug_stats_only=main.arguments.debug_stats_only
        )
    old = Properties() if imports else _old_properties(root, main)
    properties = _listing(arguments, old, main, margins, indexes)
    page = CollectionOutput(job, job.publication.destination(), options.illustrations, updates=bool(old))

    # New rows leave no member that exists up to date, so then all are built.
    wanted = [m for m in [*margins, *indexes] if (m.arguments if imports else _is_to_build(arguments, m))]
    members = [_member_build(job, member, properties.primary_table) for member in wanted]
    _check_existing([m for m in margins if m not in wanted], [m for m in indexes if m not in wanted])
    if imports:
        imported = import_table(main.arguments, page.watching(_output(job, main)), members)
        counts, built = imported.counts, [imported.properties, *imported.member_properties]
    else:
        table = open_table(main.location)
        built = build_members(job, table, members)
        counts = {"rows": table.properties.total_rows or 0, "tiles": len(table.tiles)}

    names = [member.location.name for member in [*([main] if imports else []), *wanted]]
    page.finish(properties, dict(zip(names, built, strict=True)))
    return Built(job.publication.replaced_files(None if imports else names) if names else [], counts)


def _is_to_build(arguments: CollectionArguments, member: Member) -> bool:
    if member.arguments is None:
        return False
    if member.arguments.overwrite or not arguments._reuses_members or not is_finished(member.location):
        return True
    message = f"{member.location} is finished, and is kept as it is. Set overwrite=True to build it again."
    warnings.warn(message, HatsWarning, stacklevel=2)
    return False


def _output(job: Job, member: Member) -> TableOutput:
    destination = job.publication.claim(member.location.name, overwrite=member.arguments.overwrite)
    return TableOutput(job, destination, member.arguments._table_options())


def _member_build(job: Job, member: Member, main: str) -> MemberBuild:
    reference, arguments = main if "/" in main else f"../{main}", member.arguments
    if isinstance(arguments, IndexArguments):
        return IndexBuild.of(_output(job, member), arguments, reference)
    checks.refuse("a collection's margin is whole", debug_filter_pixel_list=arguments.debug_filter_pixel_list)
    return MarginBuild(_output(job, member), arguments._arcsec(), reference)


def _listed_as(root: Location, member: Member) -> str:
    return member.location.relative_to(root) or str(member.location)


def _check_names(root: Location, members: Sequence[Member]) -> None:
    names = [_listed_as(root, member) for member in members]
    for number, name in enumerate(names):
        if name in names[:number]:
            raise ArgumentError(f"Two members of the collection would be named {name}. Name one otherwise.")
        if number and words(name) != (name,):
            raise ArgumentError(
                f"A collection cannot list {name!r}, which holds a space or comma. Rename it."
            )


def _old_properties(root: Location, main: Member) -> Properties:
    """The properties of the collection that is being added to, if there is one."""
    if not is_finished(root):
        return Properties()
    old = find_properties(root)[1]
    if old.kind != COLLECTION or root.resolve(old.primary_table) != main.location:
        raise CatalogExistsError(f"{root} holds another catalog than {main.location}. Choose another output.")
    return old


def _listing(
    arguments: CollectionArguments,
    old: Properties,
    main: Member,
    margins: list[Member],
    indexes: list[Member],
) -> Properties:
    """The collection's properties: the old ones with the new members and keys."""
    root, own = arguments._output(), arguments._table_options().properties
    named = "obs_collection" in (arguments.addl_hats_properties or {})
    properties = Properties({**old, **own}).replace(
        name=own.name if named else old.name or own.name,
        suffix=None,
        primary_table=_listed_as(root, main),
        margins=list(dict.fromkeys([*old.margins, *(_listed_as(root, margin) for margin in margins)])),
        indexes={**old.indexes, **{index.wanted: _listed_as(root, index) for index in indexes}},
    )
    if arguments._default_margin is not None:
        properties = properties.replace(default_margin=_listed_as(root, margins[arguments._default_margin]))
    for key, choices in (("default_margin", properties.margins), ("default_index", properties.indexes)):
        if key in properties and properties[key] not in choices:
            raise ArgumentError(
                f"{key} is {properties[key]}, but the collection has {listed(choices) or 'none'}."
            )
    return properties


def _check_existing(margins: Sequence[Member], indexes: Sequence[Member]) -> None:
    """Raise unless each member that is taken as it stands is what it is listed as."""
    for member in [*margins, *indexes]:
        found = find_properties(member.location)[1]
        if member in margins:
            width = found.margin_arcsec or 0
            fits = found.kind == "margin" and math.isclose(width, member.wanted or width, rel_tol=1e-3)
            what = f"a margin of {member.wanted} arcsec" if member.wanted else "a margin"
        else:
            fits, what = (
                found.kind == "index" and found.index_column == member.wanted,
                f"an index on {member.wanted}",
            )
        if not fits:
            raise CatalogError(f"{member.location} is not {what}. Give another name, or set overwrite=True.")
