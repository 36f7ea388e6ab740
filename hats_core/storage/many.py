"""Work on many files at once."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from hats_core.storage.location import Location

T = TypeVar("T")
R = TypeVar("R")

_REQUESTS_AT_ONCE = 16


def each_file(place: Location, action: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map over files in order; on a store, several requests at a time."""
    if place.is_local:
        yield from map(action, items)
        return
    waiting = iter(items)
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        while batch := list(islice(waiting, 8 * _REQUESTS_AT_ONCE)):
            yield from pool.map(action, batch)
