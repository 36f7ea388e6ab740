"""Keep two jobs from writing to one output.

The lock is a lease that its holder renews. On the holder's own machine its death is seen at once;
from another, the lease has to run out.
"""

from __future__ import annotations

import fcntl
import json
import os
import socket
import threading
import time
from contextlib import ExitStack, suppress
from typing import Any

from hats_core.errors import BusyError, NotFoundError, StorageError
from hats_core.format import layout
from hats_core.storage import Location
from hats_core.storage.failures import explained

LEASE_SECONDS = 120.0
_RENEWALS_PER_LEASE = 6


def _machine() -> str:
    """A name for the set of processes that this one can see."""
    with suppress(OSError):
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()


def _started(pid: int) -> float | None:
    """When a living process began, which tells it from a later one with its number."""
    import psutil

    with suppress(psutil.Error, ValueError):
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else process.create_time()
    return None


class OutputLock:
    """Held while a job writes below a folder."""

    def __init__(self, folder: Location) -> None:
        self._folder, self._file = folder, folder / layout.LOCK
        self._token = os.urandom(8).hex()
        self._stop = threading.Event()
        self._kernel_lock = False
        self._stack = ExitStack()

    def __enter__(self) -> OutputLock:
        with ExitStack() as stack:
            self._kernel_lock = self._folder.is_local and self._lock_folder(stack)
            if not self._file.create(self._lease()):
                self._refuse_if_held()
                self._file.remove()
                if not self._file.create(self._lease()):
                    raise self._busy()
            stack.callback(self._release)
            renewer = threading.Thread(target=self._renew, name="hats-lease", daemon=True)
            renewer.start()
            stack.callback(renewer.join)
            stack.callback(self._stop.set)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def _lock_folder(self, stack: ExitStack) -> bool:
        """Take the kernel's lock, which dies with the process. Some shared file systems have none."""
        with explained(str(self._folder)):
            os.makedirs(self._folder.url, exist_ok=True)
            descriptor = os.open(self._folder.url, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise self._busy() from None
        except OSError:
            return False
        return True

    def _lease(self) -> bytes:
        started = None if self._kernel_lock else _started(os.getpid())
        holder = {"token": self._token, "machine": _machine(), "pid": os.getpid(), "started": started}
        return json.dumps({**holder, "expires": time.time() + LEASE_SECONDS}).encode()

    def _holder(self) -> dict[str, Any]:
        with suppress(NotFoundError, ValueError, TypeError):  # a job may have died while it wrote the file
            return dict(json.loads(self._file.read_bytes()))
        return {}

    def _refuse_if_held(self) -> None:
        holder = self._holder()
        if holder.get("machine") == _machine():
            started = None if self._kernel_lock else _started(holder["pid"])
            if started is not None and abs(started - (holder["started"] or 0)) < 2:
                raise self._busy()
        elif (left := holder.get("expires", 0) - time.time()) > 0:
            raise self._busy(f" If it has died, its lease runs out in {left:.0f} s.")

    def _busy(self, more: str = "") -> BusyError:
        return BusyError(
            f"Another job is writing to {self._folder}. Wait for it, or choose another output.{more}"
        )

    def _renew(self) -> None:
        while not self._stop.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
            with suppress(StorageError):  # `check` tells the job if that cost it the lease
                if self._holder().get("token") != self._token:
                    return
                self._file.write_bytes(self._lease())

    def check(self) -> None:
        """Raise if the lease ran out and another job took it."""
        if self._holder().get("token") != self._token:
            raise BusyError(
                f"Another job took over {self._folder} while this one stalled. Let that one finish."
            )

    def _release(self) -> None:
        with suppress(StorageError):
            if self._holder().get("token") == self._token:
                self._file.remove()
