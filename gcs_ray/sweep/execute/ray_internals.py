"""All use of Ray's private modules, where it has no public way. CI runs it on the oldest Ray and the newest."""

import copy
import hashlib
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import ray
from ray._private import ray_constants, services, worker
from ray._private.node import Node
from ray._private.parameter import RayParams

from gcs_ray.runtime.overrides import attribute, environment

# Before 2.52 Ray had no tokens, and so nothing that could raise this.
AuthenticationError: type[Exception] = getattr(ray.exceptions, "AuthenticationError", type("Never", (Exception,), {}))
# Ray's node ends with its agent, so Ctrl-C must pass that by.
_IDLE_AGENT = """sh -c "trap '' INT; exec cat" agent"""


def _on_a_free_port(*arguments: Any, **options: Any) -> Any:
    """Ray picks all ports but its agent's, which is 52365 on every node."""
    return _start_raylet(*arguments, **options | {"dashboard_agent_listen_port": 0})


_start_raylet: Any = services.start_raylet


@contextmanager
def without_outside_calls(loopback_only: bool) -> Iterator[None]:
    """A head that starts in this block has no API server, which would probe the cloud's metadata addresses.

    No node that starts in it holds a fixed port.
    """
    with ExitStack() as stack:
        stack.enter_context(attribute(Node, "start_api_server", lambda *_, **__: None))
        # Our clusters never grow by themselves, and starting the autoscaler's process would only delay them.
        stack.enter_context(attribute(Node, "start_monitor", lambda *_, **__: None))
        stack.enter_context(attribute(services, "start_raylet", _on_a_free_port))
        if loopback_only:
            # The public variable for this is read when Ray is imported, which the caller may have done already.
            stack.enter_context(attribute(ray_constants, "ENABLE_RAY_CLUSTER", False))
        yield


@contextmanager
def starting_quickly(before_a_worker: Sequence[str]) -> Iterator[None]:
    """A node that starts in this block puts these words before each worker's command.

    It has no use for the dashboard's agent, which is slow to start. `cat` stands in for that, and ends with the node.
    """

    def changed(word: str) -> str:
        option, _, command = word.partition("=")
        if option == "--python_worker_command" and before_a_worker:
            return f"{option}={subprocess.list2cmdline(before_a_worker)} {command}"
        return f"{option}={_IDLE_AGENT}" if option == "--dashboard_agent_command" else word

    def start_changed(command: list[str], *arguments: Any, **options: Any) -> Any:
        given = {option: value for option, _, value in (word.partition("=") for word in command)}
        # A later Ray waits for the agent to name its ports, where -1 means none.
        if "--dashboard_agent_command" in given and (persist_port := getattr(ray._raylet, "persist_port", None)):
            for name in ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN"):
                persist_port(given["--session_dir"], given["--node_id"], getattr(ray._raylet, f"{name}_PORT_NAME"), -1)
        with environment({"RAY_enable_pipe_based_agent_to_parent_health_check": "1"}):  # What `cat` reads.
            return start(list(map(changed, command)), *arguments, **options)

    def get_node_promptly(address: str, *arguments: Any) -> Any:
        """Ray looks for the new node only once a second."""
        client = ray._raylet.GcsClient(address)  # type: ignore[attr-defined]
        end = time.monotonic() + 2
        while not client.get_all_node_info() and time.monotonic() < end:
            time.sleep(0.02)
        return get_node(address, *arguments)

    start, get_node = services.start_ray_process, services.get_node
    with attribute(services, "start_ray_process", start_changed), attribute(services, "get_node", get_node_promptly):
        yield


def take_over_the_node() -> Node:
    """The node that `ray.init` has started, which `ray.shutdown` now leaves running."""
    node = worker._global_node
    assert node
    worker._global_node = view = copy.copy(node)
    view.all_processes, view.head = {}, False
    return node


def own_address(head: str | None) -> str:
    """This machine's IP address, as the `head` sees it."""
    return str(services.get_node_ip_address(head) if head else ray.util.get_node_ip_address())


def start_node(head: str | None, address: str, **resources: Any) -> Node:
    """Start a node on ports that the system picks. `ray start` uses fixed ones, which clash between jobs."""
    with without_outside_calls(loopback_only=False):
        parameters = RayParams(gcs_address=head, node_ip_address=address, no_monitor=True, **resources)
        return Node(parameters, head=head is None, shutdown_at_exit=False)


def automatic_address() -> str:
    """What `ray.init("auto")` would connect to."""
    return str(services.get_ray_address_from_environment("auto", None))


def upload_archive(client: Any, content: bytes) -> str:
    """Give a zip archive to a cluster through its Jobs client, and return a URI for `working_dir`.

    The client takes a zip file itself only in the latest versions, and a folder only less what a .gitignore matches.
    """
    name = f"_ray_pkg_{hashlib.sha1(content).hexdigest()}.zip"
    if not client._package_exists(f"gcs://{name}"):
        response = client._do_request("PUT", f"/api/packages/gcs/{name}", data=content)
        if response.status_code != 200:
            client._raise_error(response)
    return f"gcs://{name}"
