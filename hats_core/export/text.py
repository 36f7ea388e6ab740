"""Cells and rows as text, a column at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from hats_core.arrays import to_numpy


def spell_values(values: pa.Array, words: Mapping[str, str]) -> pa.Array:
    """Numbers in the fewest digits that keep them, with a format's words for Arrow's, such as ``inf``."""
    text = values.cast(pa.string())
    if pa.types.is_boolean(values.type) or pc.is_finite(values).false_count:
        places = pc.index_in(text, pa.array(list(words)))
        return pc.coalesce(pa.array(list(words.values())).take(places), text)
    return text


def replace_all(text: pa.Array, replacements: Mapping[str, str]) -> pa.Array:
    for old, new in replacements.items():
        text = pc.replace_substring(text, old, new)
    return text


def join_cells(parts: Sequence[pa.Array | str], separator: str = "") -> pa.Array:
    """For each row, its parts end to end. It is null if one of them is."""
    return pc.binary_join_element_wise(*parts, separator)


def write_lines(sink: pa.NativeFile, lines: pa.Array) -> None:
    """Write text that has no nulls, as it lies in Arrow's buffer."""
    sink.write(lines.buffers()[2].slice(0, int(to_numpy(pc.binary_length(lines)).sum())))
