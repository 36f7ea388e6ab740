"""Text for a terminal."""

from collections.abc import Sequence

from hats_core.errors import printable


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Indented lines, with the cells in columns."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 40) for column in zip(*cells, strict=True)]
    return [f"  {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in cells]
