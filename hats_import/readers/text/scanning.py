"""Find short patterns in megabytes of text, many times as fast as a regular expression does."""

from collections.abc import Callable

import numpy as np

from hats_core.arrays import Ints, Mask

STRIDE_BYTES = 256 << 10  # a scan takes several passes, which are fast while the bytes stay in the cache


def places(codes: np.ndarray, matches: Callable[..., Mask], width: int = 1) -> Ints:
    """Where `matches` holds of `width` bytes in a row, which it is given as that many arrays."""
    found = [np.empty(0, np.int64)]
    for start in range(0, len(codes) - width + 1, STRIDE_BYTES):
        end = min(start + STRIDE_BYTES, len(codes) - width + 1)
        mask = matches(*(codes[start + shift : end + shift] for shift in range(width)))
        if mask.any():
            found.append(start + np.flatnonzero(mask))
    return np.concatenate(found)


def is_among(codes: np.ndarray, characters: str) -> Mask:
    table = np.zeros(256, bool)
    table[list(characters.encode())] = True
    return table[codes]


def is_digit(codes: np.ndarray) -> Mask:
    return codes - np.uint8(ord("0")) < 10
