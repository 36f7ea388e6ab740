"""Whether rows hold the very same values, so that writing one in place of the other would change nothing."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hats_core.arrays import Mask, contiguous, from_numpy, to_numpy
from hats_core.convert.cells import list_lengths
from hats_core.keys import to_plain


def equal_rows(left: pa.Table, right: pa.Table) -> Mask:
    """Compare two tables of one schema row by row. Null equals null and NaN equals NaN; -0.0 is not 0.0."""
    same = np.ones(len(left), bool)
    for pair in zip(left.columns, right.columns, strict=True):
        same &= _equal_cells(*map(contiguous, pair))
    return same


def _equal_cells(left: pa.Array, right: pa.Array) -> Mask:
    left, right = to_plain(left), to_plain(right)
    is_null = to_numpy(left.is_null())
    return (is_null == to_numpy(right.is_null())) & (is_null | _equal_values(left, right))


def _equal_values(left: pa.Array, right: pa.Array) -> Mask:
    """What it says of a null does not count."""
    kind, same = left.type, np.ones(len(left), bool)
    if pa.types.is_null(kind) or not len(left):
        return same
    if pa.types.is_map(kind):
        pairs = pa.list_(pa.struct([kind.key_field, kind.item_field]))
        return _equal_values(left.cast(pairs), right.cast(pairs))
    if pa.types.is_struct(kind):
        for pair in zip(left.flatten(), right.flatten(), strict=True):
            same &= _equal_cells(*pair)
        return same
    if pa.types.is_nested(kind):
        lengths = list_lengths(left)
        rows = np.flatnonzero(same := lengths == list_lengths(right))
        elements = _equal_cells(*(side.take(from_numpy(rows)).flatten() for side in (left, right)))
        same[np.repeat(rows, lengths[rows])[~elements]] = False
        return same
    if pa.types.is_floating(kind):
        first, second = to_numpy(left), to_numpy(right)
        return ((first == second) & (np.signbit(first) == np.signbit(second))) | (
            np.isnan(first) & np.isnan(second)
        )
    return to_numpy(pc.coalesce(pc.equal(left, right), from_numpy(same)))
