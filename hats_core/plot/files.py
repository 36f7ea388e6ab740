"""Pictures as the bytes of a file, drawn without pyplot, so that no window opens and no backend is chosen."""

import io
import warnings
from collections.abc import Callable
from typing import Any

from hats_core.errors import ArgumentError, listed

FORMATS = ("png", "pdf", "svg", "jpg", "jpeg")


def render(draw: Callable[..., Any], file_format: str = "png") -> bytes:
    """The picture that `draw(fig=...)` makes, in matplotlib's own style whatever the user's is."""
    if file_format not in FORMATS:
        raise ArgumentError(
            f"A picture cannot be written as {file_format!r}. End its name in one of {listed(FORMATS)}."
        )
    import matplotlib.style
    from matplotlib.figure import Figure

    with matplotlib.style.context("default"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing", UserWarning)  # a title in another script
        figure, picture = Figure(figsize=(10.5, 5.6), layout="compressed"), io.BytesIO()
        draw(fig=figure)
        figure.savefig(picture, format=file_format, dpi=150, bbox_inches="tight")
    return picture.getvalue()
