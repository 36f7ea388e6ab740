"""Join a Ray cluster, or start an instance here for one job."""

import logging
import os
import secrets
import socket
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from hats_core.errors import ArgumentError
from hats_core.execution.resources import MB, Resources, machine_cores

OWNER_HOME = "HATS_OWNER_HOME"
_LOCAL_OBJECT_STORE_BYTES = 256 * MB  # rows travel through scratch files, not through Ray
_ANSWER_SECONDS = 10
_POLL_SECONDS = 0.02
_LOCAL_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
}


def is_connected() -> bool:
    return (ray := sys.modules.get("ray")) is not None and ray.is_initialized()


@contextmanager
def connected(address: str | None, resources: Resources) -> Iterator[bool]:
    """Hold a connection, and say whether Ray was started for it. The caller's own is used, and left open."""
    if is_connected():
        _check_same(resources.ray_address)
        yield False
        return
    import ray

    with ExitStack() as stack:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # notices about Ray's own future defaults
            if address == "local":
                _start_local(resources, stack)
            else:
                stack.callback(ray.shutdown)
                _join(str(address))
        yield address == "local"


def _check_same(address: str | None) -> None:
    import ray

    if address in (None, "auto", "local") or "://" in str(address):
        return
    current = ray.get_runtime_context().gcs_address
    host, _, port = str(address).rpartition(":")
    with suppress(OSError):
        host = socket.gethostbyname(_as_ray_names(host))
    if current not in (address, f"{host}:{port}"):
        raise ArgumentError(
            f"This process is connected to Ray at {current}, not {address}. "
            "Leave out ray_address, or call ray.shutdown() first."
        )


def _join(address: str) -> None:
    import ray

    host, _, port = address.rpartition(":")
    if address.startswith(("http://", "https://")):
        raise ArgumentError(
            f"{address} is a Ray dashboard, which takes whole jobs. Use `ray job submit`, or give the "
            "head's HOST:PORT with --ray."
        )
    try:
        if port.isdecimal() and "://" not in address:  # Ray itself would keep trying for many minutes
            socket.create_connection((_as_ray_names(host.strip("[]")), int(port)), _ANSWER_SECONDS).close()
        ray.init(address=address, logging_level=logging.ERROR)
    except (OSError, OverflowError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise ArgumentError(
            f"The Ray cluster at {address} cannot be joined ({str(error).strip().rstrip('.')}). "
            "Check the address, or use --ray local for one here."
        ) from None


def _as_ray_names(host: str) -> str:
    """Ray takes `localhost` for this machine's address on the network."""
    import ray

    return ray.util.get_node_ip_address() if host in ("localhost", "127.0.0.1", "::1") else host


def _start_local(resources: Resources, stack: ExitStack) -> None:
    """Start an instance that listens on loopback and contacts nothing, until `stack` closes.

    Ray probes the cloud metadata addresses unless the home folder holds a cluster configuration.
    """
    import ray
    from ray._private import node, ray_constants, utils

    home = stack.enter_context(tempfile.TemporaryDirectory(prefix="hats-ray-"))
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    own = {"HOME": home, OWNER_HOME: os.path.expanduser("~"), "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    _forget_token()
    stack.callback(_forget_token)
    stack.callback(ray.shutdown)
    # Ray read two of its settings when it was imported. It has none for leaving out the autoscaler and the
    # dashboard's server, which one job has no use for, and which take about half of the start and stop.
    with (
        _environment(_LOCAL_SETTINGS | own),
        _attributes(ray_constants, ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False),
        _attributes(node.Node, start_monitor=_skip, start_api_server=_skip),
        _attributes(utils, get_dashboard_dependency_error=ImportError),  # the agent then loads no dashboard
        _attributes(node.Node, start_ray_processes=_awaiting_node(node.Node)),
    ):
        ray.init(
            address="local",
            _node_ip_address="127.0.0.1",
            num_cpus=resources.workers or machine_cores(),
            num_gpus=0,
            object_store_memory=_LOCAL_OBJECT_STORE_BYTES,
            include_dashboard=False,
            logging_level=logging.ERROR,
        )


def _awaiting_node(node_class: Any) -> Callable[[Any], None]:
    """Start a node's processes, and return as soon as it is up. Ray itself looks only once a second."""
    start = getattr(node_class, "start_ray_processes", _skip)

    def start_and_wait(node: Any) -> None:
        start(node)
        deadline = time.monotonic() + _ANSWER_SECONDS
        with suppress(Exception):  # Ray's own wait follows, and says what is wrong
            while not node.get_gcs_client().get_all_node_info() and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)

    return start_and_wait


def _skip(*args: Any, **kwargs: Any) -> None:
    return None


def _forget_token() -> None:
    """Ray keeps the first token that a process reads, which would not open the next cluster."""
    with suppress(ImportError):  # older versions have no tokens
        from ray._raylet import AuthenticationTokenLoader

        AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def _environment(changes: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def _attributes(target: object, **changes: Any) -> Iterator[None]:
    """Set those of these attributes that this version of Ray has."""
    with ExitStack() as stack:
        for name, value in changes.items():
            if hasattr(target, name):
                stack.callback(setattr, target, name, getattr(target, name))
                setattr(target, name, value)
        yield
