"""Progress as events, and one way to show them."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from hats_core.execution.resources import format_size
from hats_core.storage import fetched_bytes

_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_LOOKS = 0.5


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
    A stage that reads from a store or a server also shows the bytes fetched since it began.
    """
    if not (tqdm_kwargs or sys.stderr.isatty() or "ipykernel" in sys.modules):
        with _counting_bytes(_Lines(delay)) as progress:
            yield progress
        return
    from tqdm import tqdm

    if not plain and "ipykernel" in sys.modules and "ipywidgets" in sys.modules:
        from tqdm.notebook import tqdm
    bars: dict[str, Any] = {}

    def draw(event: ProgressEvent, fetched: str) -> None:
        if event.stage not in bars:
            options = {
                "desc": f"{event.stage:<10}",
                "unit": "task",
                "delay": delay,
                "miniters": 0,
                **tqdm_kwargs,
            }
            bars[event.stage] = tqdm(total=event.total, **options)
        if fetched:
            bars[event.stage].set_postfix_str(fetched, refresh=False)
        bars[event.stage].update(event.done - bars[event.stage].n)
        if event.done == event.total:
            bars.pop(event.stage).close()

    try:
        with _counting_bytes(draw) as progress:
            yield progress
    finally:
        for bar in bars.values():
            bar.close()


@contextmanager
def _counting_bytes(show: Callable[[ProgressEvent, str], None]) -> Iterator[Progress]:
    """Show each event with its stage's bytes, and again as more arrive: one far tile can take minutes."""
    unfinished: dict[str, tuple[ProgressEvent, int]] = {}
    showing, over = threading.RLock(), threading.Event()

    def report(event: ProgressEvent) -> None:
        with showing:
            before = unfinished.pop(event.stage, (event, fetched_bytes()))[1]
            if event.done < event.total:
                unfinished[event.stage] = event, before
            nbytes = fetched_bytes() - before
            show(event, f"{format_size(nbytes)} fetched" if nbytes else "")
            if fetched_bytes() and repeater.ident is None and not over.is_set():  # not for local work
                repeater.start()

    def repeat() -> None:
        while not over.wait(_SECONDS_BETWEEN_LOOKS):
            with showing:
                for event, before in list(unfinished.values()):
                    if fetched_bytes() > before:
                        report(event)

    repeater = threading.Thread(target=repeat, name="hats-progress", daemon=True)
    try:
        yield report
    finally:
        with showing:
            over.set()
        if repeater.ident is not None:
            repeater.join()


class _Lines:
    """A line when a stage ends, and one now and then while it lasts."""

    def __init__(self, delay: float) -> None:
        self._delay = delay
        self._began: dict[str, float] = {}
        self._last_line = time.monotonic()

    def __call__(self, event: ProgressEvent, fetched: str) -> None:
        now = time.monotonic()
        seconds = now - self._began.setdefault(event.stage, now)
        if event.done == event.total:
            del self._began[event.stage]
        elif now - self._last_line < _SECONDS_BETWEEN_LINES:
            return
        if seconds >= self._delay:
            self._last_line = now
            line = f"{event.stage}: {event.done}/{event.total} in {seconds:.1f} s"
            print(f"{line}, {fetched}" if fetched else line, file=sys.stderr, flush=True)
