"""Work on many files at once."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from hats_core.errors import HatsError
from hats_core.storage.location import MOST_WHOLE_BYTES, Location
from hats_core.storage.traffic import REQUESTS_AT_ONCE, start_request

T = TypeVar("T")
R = TypeVar("R")


def each_file(
    place: Location, action: Callable[[T], R], items: Iterable[T], *, at_once: int = REQUESTS_AT_ONCE
) -> Iterator[R]:
    """Map over files in order; on a store, `at_once` of them at a time."""
    if place.is_local or (isinstance(items, Sized) and len(items) < 2):
        yield from map(action, items)
        return
    pool, begun = ThreadPoolExecutor(at_once), deque[Future[R]]()
    try:
        for item in items:
            begun.append(pool.submit(action, item))
            if len(begun) == 2 * at_once:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def fetch_files(files: Iterable[Location], *, most: int = MOST_WHOLE_BYTES) -> list[Future[bytes]]:
    """Begin to read small files whole, all at once. A file's error is raised by its `result()` alone."""
    return [
        _read_now(file, most) if file.is_local else start_request(partial(file.read_bytes, most=most))
        for file in files
    ]


def _read_now(file: Location, most: int) -> Future[bytes]:
    done = Future[bytes]()
    try:
        done.set_result(file.read_bytes(most=most))
    except HatsError as error:
        done.set_exception(error)
    return done
