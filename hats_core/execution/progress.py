"""Progress as events, and one way to show them."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

_SECONDS_BETWEEN_LINES = 10


@dataclass(frozen=True)
class ProgressEvent:
    """`done` of a stage's `total` tasks have finished."""

    stage: str
    done: int
    total: int


Progress = Callable[[ProgressEvent], None]


@contextmanager
def progress_bars(*, delay: float = 0, plain: bool = False, **tqdm_kwargs: Any) -> Iterator[Progress]:
    """Show each stage on standard error once it has run for `delay` seconds.

    A terminal or a notebook gets bars; `plain` keeps a notebook's as text. Anything else gets lines.
    """
    if not (tqdm_kwargs or sys.stderr.isatty() or "ipykernel" in sys.modules):
        yield _Lines(delay)
        return
    from tqdm import tqdm

    if not plain and "ipykernel" in sys.modules and "ipywidgets" in sys.modules:
        from tqdm.notebook import tqdm
    bars: dict[str, Any] = {}

    def draw(event: ProgressEvent) -> None:
        if event.stage not in bars:
            options = {"desc": f"{event.stage:<10}", "unit": "task", "delay": delay, **tqdm_kwargs}
            bars[event.stage] = tqdm(total=event.total, **options)
        bars[event.stage].update(event.done - bars[event.stage].n)
        if event.done == event.total:
            bars.pop(event.stage).close()

    try:
        yield draw
    finally:
        for bar in bars.values():
            bar.close()


class _Lines:
    """A line when a stage ends, and one now and then while it lasts."""

    def __init__(self, delay: float) -> None:
        self._delay = delay
        self._began: dict[str, float] = {}
        self._last_line = time.monotonic()

    def __call__(self, event: ProgressEvent) -> None:
        now = time.monotonic()
        seconds = now - self._began.setdefault(event.stage, now)
        if event.done == event.total:
            del self._began[event.stage]
        elif now - self._last_line < _SECONDS_BETWEEN_LINES:
            return
        if seconds >= self._delay:
            self._last_line = now
            print(
                f"{event.stage}: {event.done}/{event.total} in {seconds:.1f} s", file=sys.stderr, flush=True
            )
