"""Each public name and argument of LSDB is ours too, or is refused with the way to do it here."""

import inspect

import pytest

import hats_core
from hats_core import ArgumentError
from hats_core.plot.options import MAP
from hats_core.query.api.in_memory import MemoryOptions
from hats_core.query.api.outputs import WriteOptions
from tests.query.skies import sky

pytestmark = pytest.mark.interop

WALK = """
import inspect, lsdb

def arguments(value):
    if not callable(value) or value in (lsdb.Catalog, lsdb.MarginCatalog):
        return []
    found = inspect.signature(value).parameters.values()
    named = [p for p in found if p.name != "self" and "VAR" not in p.kind.name]
    return [[p.name, p.kind == p.KEYWORD_ONLY] for p in named]

def public(owner):
    members = {name: getattr(owner, name) for name in dir(owner) if name[0] != "_"}
    return {name: arguments(value) for name, value in members.items() if not inspect.ismodule(value)}

result = {"": public(lsdb), "Catalog": public(lsdb.Catalog), "PixelSearch": public(lsdb.PixelSearch)}
result["ConeSearch"] = public(lsdb.ConeSearch)
"""
REFUSED = {"to_dask_dataframe": "map_partitions", "to_delayed": "partitions", "to_lance": "to_reader"}
#: Where the arguments are listed that these take as `**options`.
OPTIONS = {
    "from_dataframe": MemoryOptions.__annotations__,
    "from_astropy": MemoryOptions.__annotations__,
    "write_catalog": WriteOptions.__annotations__,
    "to_hats": WriteOptions.__annotations__,
    "crossmatch": inspect.signature(hats_core.Catalog.crossmatch).parameters,
    "plot_points": (*MAP, "title"),
    "plot": MAP,
}


def faults(name, ours, theirs):
    parameters = inspect.signature(ours).parameters
    mine = [each.name for each in parameters.values() if each.kind == each.POSITIONAL_OR_KEYWORD]
    takes_options = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    for argument, _ in theirs:
        if argument not in parameters and not (takes_options and argument in OPTIONS.get(name, ())):
            yield f"{name} does not take {argument}"
    by_position = [argument for argument, is_named in theirs if not is_named]
    if [each for each in mine if each != "self"][: len(by_position)] != by_position:
        yield f"{name} does not take {by_position} by position"


def test_every_name_takes_every_argument(reference):
    found = []
    for owner, names in reference(WALK).items():
        home = getattr(hats_core, owner) if owner else hats_core
        found += [f"{owner}.{name} is missing" for name in names if not hasattr(home, name)]
        for name, arguments in names.items():
            if arguments and name not in REFUSED and hasattr(home, name):
                found += faults(name, getattr(home, name), arguments)
    assert not found, "\n".join(found)


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_about_dask_or_lance_is_refused_with_the_way_here(name):
    with pytest.raises(ArgumentError, match=f"{name}.*{REFUSED[name]}"):
        getattr(hats_core.from_dataframe(sky(1)), name)()
