"""Tell passing failures of a store from lasting ones, retry the first and explain the second."""

import errno
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from hats_core.errors import AccessError, HatsError, NotFoundError, StorageError

T = TypeVar("T")

ATTEMPTS = 7
FIRST_PAUSE_SECONDS = 0.2  # doubles each time, so a store has about 12 s to recover

# By name, so that aiohttp and botocore are imported only by the file systems that use them.
_PASSING_CLASSES = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "FSTimeoutError",
    "HTTPClientError",
    "IncompleteReadError",
    "TimeoutError",
}


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _status(error: BaseException) -> int | None:
    """The HTTP status behind an error. fsspec reports 403 and 503 as a missing file, but keeps the cause."""
    for cause in _causes(error):
        if isinstance(status := getattr(cause, "status", None), int):
            return status
        if isinstance(response := getattr(cause, "response", None), dict):
            return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return None


def _is_passing(error: BaseException) -> bool:
    if status := _status(error):
        return status in (408, 429) or status >= 500
    return any(kind.__name__ in _PASSING_CLASSES for cause in _causes(error) for kind in type(cause).__mro__)


def _explain(error: Exception, name: str) -> StorageError:
    """Our own error for a failure. It never quotes a client's message, which may hold a signed URL."""
    status = _status(error)
    if _is_passing(error):
        cause = f"HTTP {status}" if status else type(list(_causes(error))[-1]).__name__
        return StorageError(f"{name} could not be reached in {ATTEMPTS} tries ({cause}). Try again later.")
    if status in (401, 403) or isinstance(error, PermissionError) or "Credentials" in type(error).__name__:
        cause = f" (HTTP {status})" if status else ""
        return AccessError(f"Access to {name} was refused{cause}. Check the permissions or storage_options.")
    if isinstance(error, FileNotFoundError | NotADirectoryError) and status in (None, 404):
        return NotFoundError(f"{name} does not exist. Check the path.")
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return StorageError(
            f"The disk is full at {name}. Free some space, or move the scratch files with --tmp-dir, "
            "and run the same command to resume."
        )
    cause = f"HTTP {status}" if status else getattr(error, "strerror", None) or type(error).__name__
    return StorageError(f"{name} could not be used: {cause}.")


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Turn the operating system's errors into our own, naming the file."""
    try:
        yield
    except OSError as error:
        if isinstance(error, HatsError) or error.errno is None:
            raise
        raise _explain(error, name) from None


def retried(call: Callable[[], T], name: str) -> T:
    """Call a store, backing off after time-outs, cut connections and 408, 429 and 5xx replies."""
    attempt = 0
    while True:
        try:
            return call()
        except (HatsError, FileExistsError):
            raise
        except Exception as error:
            attempt += 1
            if attempt == ATTEMPTS or not _is_passing(error):
                raise _explain(error, name) from None
        time.sleep(FIRST_PAUSE_SECONDS * 2 ** (attempt - 1) * random.uniform(0.75, 1.25))
