"""Run tasks on Ray. No other module imports it."""

import logging
import os
import sys
import sysconfig
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from hats_core.errors import ArgumentError, HatsError, StorageError
from hats_core.execution.resources import (
    LEAST_TASK_BYTES,
    MB,
    PROCESS_BYTES,
    Resources,
    chunk_bytes,
    machine_cores,
)
from hats_core.storage import Location

T = TypeVar("T")
R = TypeVar("R")

RETRIES = 8  # for a lost worker or node; an error that a task raises is not retried
_MOST_TASK_BYTES = 1024 * MB
_LOCAL_OBJECT_STORE_BYTES = 256 * MB  # rows travel through scratch files, not through Ray
_OWNER_HOME = "HATS_OWNER_HOME"
_LOOPBACK_ONLY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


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


def _start_local(home: str, resources: Resources) -> None:
    """Start an instance that listens on loopback and contacts nothing.

    Ray probes the cloud metadata addresses unless the home folder holds a cluster configuration.
    """
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    with _environment({**_LOOPBACK_ONLY, "HOME": home, _OWNER_HOME: os.path.expanduser("~")}):
        import ray

        ray.init(
            address="local",
            _node_ip_address="127.0.0.1",
            num_cpus=resources.workers or machine_cores(),
            object_store_memory=_LOCAL_OBJECT_STORE_BYTES,
            include_dashboard=False,
            logging_level=logging.ERROR,
        )


def _join(address: str | None) -> None:
    import ray

    try:
        ray.init(address=address, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise ArgumentError(
            f"No Ray cluster answers at {address} ({error}). Use --ray local for one here."
        ) from None


@contextmanager
def connected(address: str | None, resources: Resources) -> Iterator[None]:
    """Hold a connection to Ray. One that the caller made is used as it is, and left open."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        known = (None, "auto", "local", sys.modules["ray"].get_runtime_context().gcs_address)
        if resources.ray_address not in known:
            raise ArgumentError(
                f"This process is connected to Ray at {known[-1]}, not {resources.ray_address}. "
                "Leave out ray_address, or call ray.shutdown() first."
            )
        yield
        return
    with tempfile.TemporaryDirectory(prefix="hats-ray-") as home:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", FutureWarning)  # notices about Ray's own future defaults
                _start_local(home, resources) if address == "local" else _join(address)
            yield
        finally:
            if "ray" in sys.modules:
                sys.modules["ray"].shutdown()


def _call(function: Callable[[T], R], task: T) -> R | HatsError:
    """Run one task on a worker. Our errors travel as results, so they come back once and unwrapped."""
    if _OWNER_HOME in os.environ:  # where credentials are kept
        os.environ["HOME"] = os.environ.pop(_OWNER_HOME)
    try:
        return function(task)
    except HatsError as error:
        return error


@contextmanager
def _users_code_by_value() -> Iterator[None]:
    """Send the caller's own modules along with the tasks, since other nodes may not have those files."""
    from ray import cloudpickle

    installed = (*sysconfig.get_paths().values(), sys.prefix, sys.base_prefix)
    already = cloudpickle.list_registry_pickle_by_value()
    own = [
        module
        for name, module in list(sys.modules.items())
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
        and file.endswith(".py")
        and not file.startswith(installed)
        and "-packages" not in file
        and module.__name__ == name
        and name not in already
        and name.partition(".")[0] not in ("hats_core", "hats_import", "__main__")
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


class RayExecutor:
    """An `Executor` on the Ray cluster that this process is connected to."""

    def __init__(self, resources: Resources) -> None:
        import ray

        nodes = [node["Resources"] for node in self._nodes()] or [{"CPU": 1}]  # it may be scaling up
        cores = max(int(max(node["CPU"] for node in nodes)), 1)
        smallest = int(min(node.get("memory", 0) for node in nodes))
        self.memory = resources.memory(smallest)
        at_once = max(min(cores, self.memory // (PROCESS_BYTES + LEAST_TASK_BYTES) - 1), 1)
        share = min((self.memory - PROCESS_BYTES) // at_once, _MOST_TASK_BYTES, smallest or _MOST_TASK_BYTES)
        self.chunk_bytes = chunk_bytes(max(share - PROCESS_BYTES, LEAST_TASK_BYTES))
        self._most = resources.workers or (at_once * len(nodes) if at_once < cores else None)
        self.workers = self._most or int(sum(node["CPU"] for node in nodes))
        self._remote = ray.remote(
            num_cpus=1, memory=share, max_retries=RETRIES, scheduling_strategy="SPREAD"
        )(_call)

    @staticmethod
    def _nodes() -> list[dict[str, Any]]:
        import ray

        return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]

    def map(
        self, function: Callable[[T], R], tasks: Iterable[T], *, ordered: bool = False
    ) -> Iterator[tuple[int, R]]:
        import ray

        waiting = enumerate(tasks)
        running: dict[Any, int] = {}
        try:
            with _users_code_by_value():
                while True:
                    for number, task in islice(waiting, (self._most or 2 * self.workers + 2) - len(running)):
                        running[self._remote.remote(function, task)] = number
                    if not running:
                        return
                    (ready,), _ = ray.wait(list(islice(running, 1) if ordered else running), num_returns=1)
                    yield running.pop(ready), self._result(ready)
        finally:
            for reference in running:
                ray.cancel(reference)
            if running:  # so that none writes after the job has given up its lock
                ray.wait(list(running), num_returns=len(running), timeout=60, fetch_local=False)

    @staticmethod
    def _result(reference: Any) -> Any:
        import ray

        try:
            result = ray.get(reference)
        except ray.exceptions.RayTaskError:
            raise
        except ray.exceptions.RayError as error:
            raise HatsError(
                f"Ray lost a task {RETRIES + 1} times ({type(error).__name__}). If its workers run out of "
                "memory, lower --workers or --memory; the same command resumes."
            ) from error
        if isinstance(result, HatsError):
            raise result
        return result

    def check_shared(self, folder: Location) -> None:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        nodes = self._nodes()
        probe = folder / f"probe-{os.urandom(8).hex()}"
        probe.write_bytes(b"shared")
        try:
            checks = [
                self._remote.options(
                    num_cpus=0,
                    memory=0,
                    scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True),
                ).remote(Location.exists, probe)
                for node in nodes
            ]
            seen = [result is True for result in ray.get(checks)]
        finally:
            probe.remove()
        if not all(seen):
            raise StorageError(
                f"The Ray node {nodes[seen.index(False)]['NodeManagerAddress']} cannot see {folder}. Put the "
                "output and --tmp-dir on a shared mount or an object store."
            )
