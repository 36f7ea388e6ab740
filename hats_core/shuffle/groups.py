"""Walk sorted chunks by their keys: the leading columns of an ordering, those that count for its cuts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import pyarrow as pa

from hats_core.shuffle.keys import Key, Ordering


def regroup_by_key(chunks: Iterable[pa.Table], ordering: Ordering) -> Iterator[pa.Table]:
    """The same rows, in chunks that no key spans. Memory grows with the rows of the commonest key."""
    by = ordering.for_cuts
    held: list[pa.Table] = []
    held_key: Key | None = None
    for chunk in filter(len, chunks):
        (last,) = by.keys(chunk[-1:])
        if last != held_key:
            start = by.position(chunk, last)
            if held or start:
                yield pa.concat_tables([*held, chunk[:start]])
            held, held_key, chunk = [], last, chunk[start:]
        held.append(chunk)
    if held:
        yield pa.concat_tables(held)


def pair_chunks(
    chunks: Iterable[pa.Table], lookups: Iterable[pa.Table], ordering: Ordering
) -> Iterator[tuple[pa.Table, pa.Table | None]]:
    """Two streams that are sorted alike, side by side: each piece of `chunks` with the lookup for its keys.

    No key may span two lookups. Past the last of them there is None. Every lookup is drawn, even those that
    no piece needs.
    """
    by, lookups = ordering.for_cuts, filter(len, lookups)
    lookup = next(lookups, None)
    for chunk in chunks:
        while len(chunk) and lookup is not None:
            end = by.position(chunk, by.keys(lookup[-1:])[0], after=True)
            if end:
                yield chunk[:end], lookup
            if len(chunk := chunk[end:]):
                lookup = next(lookups, None)
        if len(chunk):
            yield chunk, None
    for _ in lookups:
        pass
