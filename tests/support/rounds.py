"""Count the rounds of requests that a server gets: those that are sent before any of them is answered."""

import threading
import time
from contextlib import contextmanager

QUIET_SECONDS = 0.6


@contextmanager
def counted_rounds(server):
    """Holds each reply until no request has come for a while. Gives the paths of each round."""
    rounds, lock, state = [], threading.Lock(), {"due": 0.0}

    def hold(request):
        with lock:
            if time.monotonic() >= state["due"]:
                rounds.append([])
            rounds[-1].append(request.path)
            state["due"], number = time.monotonic() + QUIET_SECONDS, len(rounds)
        while number == len(rounds) and time.monotonic() < state["due"]:
            time.sleep(0.01)

    server.fault = hold
    try:
        yield rounds
    finally:
        server.fail_next()
