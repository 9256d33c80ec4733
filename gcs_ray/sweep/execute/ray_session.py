"""Connect to a Ray cluster, or start a private one that listens on loopback only and contacts nothing.

Ray reads some of its settings when it is imported, so it is imported only after they have been set.
"""

import logging
import os
import secrets
import signal
import socket
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from gcs_ray.core.errors import InputError, UnfinishedError
from gcs_ray.core.lazy import ray, ray_internals
from gcs_ray.core.overrides import environment
from gcs_ray.sweep.execute.scratch import private_scratch

# Ray remembers the first token that it sees, so one serves all of a process's sweeps.
_TOKEN = secrets.token_hex(32)
# The second is the default of the latest Ray, and some earlier ones print a warning unless it is set.
_ALWAYS = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
_NO_STATISTICS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": ""}
# For each ray:// client the head forks a server. About one in ten dies at once, because of a race in gRPC's fork
# handlers, so that error is retried.
_CLIENT_SERVER_DIED, _CONNECTION_ATTEMPTS = "Starting Ray client server failed", 8


def usable_cpus() -> int:
    """The CPUs that this process may use. Ray's own count ignores affinity and Slurm's allocation."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, int(os.environ.get("SLURM_CPUS_ON_NODE", allowed)))


def has_tokens() -> bool:
    """Whether the installed Ray can require a token of those who connect to it."""
    return tuple(map(int, metadata.version("ray").split(".")[:2])) >= (2, 52)


def without_a_proxy(*hosts: str) -> dict[str, str]:
    """The variables that keep traffic to this machine and these hosts from any proxy. Ray's metrics would go there."""
    direct = os.environ.get("no_proxy", os.environ.get("NO_PROXY", ""))
    if direct != "*":
        direct = ",".join(filter(None, [direct, "localhost", "127.0.0.1", "::1", *hosts]))
    return dict.fromkeys(["no_proxy", "NO_PROXY"], direct)


def _connect(address: str, **options: Any) -> None:
    for attempt in range(1, _CONNECTION_ATTEMPTS + 1):
        try:
            ray.init(address, logging_level=logging.ERROR, **options)
            break
        except ConnectionError as error:
            if _CLIENT_SERVER_DIED not in str(error) or attempt == _CONNECTION_ATTEMPTS:
                raise
            ray.shutdown()
    if threading.current_thread() is threading.main_thread():
        # Ray puts a crash handler in front of Python's. On SIGTERM it prints a stack and aborts three seconds later,
        # perhaps before the last rows are stored. Setting Python's again removes it.
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))


def _object_store_bytes(shared_bytes: int) -> int:
    """Enough for the sweep's weights and data. By default Ray takes 30% of the machine, whatever a job was given."""
    return 2**28 + 2 * shared_bytes


@contextmanager
def cluster_node(head: str | None, cpus: int, gpus: int | None, shared_bytes: int) -> Iterator[Any]:
    """Run a Ray node for the length of the block. It joins the `head` at that address; with None it is a head."""
    address = ray_internals.own_address(head)
    with environment(_NO_STATISTICS | without_a_proxy(address)), private_scratch() as scratch:
        memory = _object_store_bytes(shared_bytes)
        node = ray_internals.start_node(
            head, address, num_cpus=cpus, num_gpus=gpus, object_store_memory=memory, temp_dir=scratch
        )
        try:
            yield node
        finally:
            node.kill_all_processes(check_alive=False, allow_graceful=True, wait=True)


@contextmanager
def _embedded(workers: int | None, shared_bytes: int) -> Iterator[None]:
    settings = _ALWAYS | _NO_STATISTICS | without_a_proxy() | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    if not ({"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & set(os.environ) or (Path.home() / ".ray/auth_token").exists()):
        # Without this, Ray would write a token into the user's home.
        settings["RAY_AUTH_TOKEN"] = _TOKEN
    with ExitStack() as stack:
        stack.enter_context(environment(settings))
        scratch = stack.enter_context(private_scratch())
        stack.enter_context(ray_internals.without_outside_calls(loopback_only=True))
        stack.callback(ray.shutdown)
        # With None, Ray counts the CPUs. That is better where nothing else restricts us: it heeds a container's quota.
        cpus = workers or (usable_cpus() if usable_cpus() != os.cpu_count() else None)
        memory = _object_store_bytes(shared_bytes)
        _connect("local", num_cpus=cpus, include_dashboard=False, object_store_memory=memory, _temp_dir=scratch)
        yield


def _listening_at(address: str) -> str:
    """The address, with "auto" resolved. Raises if nothing listens there, where Ray would retry for 15 minutes."""
    try:
        address = ray_internals.automatic_address() if address == "auto" else address
        parts = urlsplit(address if address.startswith("ray://") else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError(address)
        socket.create_connection((parts.hostname, parts.port), timeout=30).close()
    except ValueError:
        raise InputError(
            f"--address {address} must be HOST:PORT, ray://HOST:PORT or auto; a dashboard's URL is for `gcs-ray submit`"
        ) from None
    except OSError as error:
        raise UnfinishedError(f"could not connect to Ray at {address}: {error}") from error
    return address


@contextmanager
def _attached(address: str, packages: Sequence[Path]) -> Iterator[None]:
    with environment(_ALWAYS | without_a_proxy()):
        address = _listening_at(address)
        if not address.startswith("ray://"):  # Then this machine is one of the cluster's nodes.
            os.environ.update(without_a_proxy(ray_internals.own_address(address)))
        shipped = {"py_modules": list(map(str, packages)), "excludes": ["__pycache__"]}
        try:
            _connect(address, runtime_env=shipped if packages else None)
        except ray_internals.AuthenticationError as error:
            raise InputError(f"Ray at {address} refused the token (set RAY_AUTH_TOKEN): {error}") from error
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise UnfinishedError(
                f"could not connect to Ray at {address}: {error}\nThis needs the cluster's versions of Python and Ray, "
                "and HOST:PORT works only on one of its nodes. From elsewhere, use `gcs-ray submit`."
            ) from error
        try:
            yield
        finally:
            ray.shutdown()


@contextmanager
def ray_session(
    address: str | None, workers: int | None, shared_bytes: int, plugins: Sequence[Path] = ()
) -> Iterator[bool]:
    """Be connected to Ray for the length of the block. Yields whether the cluster is private, so no node can join.

    If the caller has connected already, that session is used and left open. `shared_bytes` is the size of the sweep's
    weights and data, and `plugins` are packages to send to the workers.
    """
    in_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    if "ray" in sys.modules and ray.is_initialized():
        yield False
    elif address or in_job:
        # A job brings its packages with it. Otherwise they are sent, so that workers run the driver's own versions.
        with _attached(address or "auto", [] if in_job else [Path(__file__).parents[2], *plugins]):
            yield False
    else:
        with _embedded(workers, shared_bytes):
            yield True
