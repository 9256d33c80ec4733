"""All use of Ray's private modules, where it has no public way. pyproject.toml bounds Ray's version for this."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import ray
from ray._private import ray_constants, services
from ray._private.node import Node
from ray._private.parameter import RayParams

from gcs_ray.core.overrides import attribute


@contextmanager
def without_outside_calls(loopback_only: bool) -> Iterator[None]:
    """A head that starts in this block has no API server, which would probe the cloud's metadata addresses."""
    with ExitStack() as stack:
        stack.enter_context(attribute(Node, "start_api_server", lambda *_, **__: None))
        # Our clusters never grow by themselves, and starting the autoscaler's process would only delay them.
        stack.enter_context(attribute(Node, "start_monitor", lambda *_, **__: None))
        if loopback_only:
            # The public variable for this is read when Ray is imported, which the caller may have done already.
            stack.enter_context(attribute(ray_constants, "ENABLE_RAY_CLUSTER", False))
        yield


def start_node(head: str | None, **resources: Any) -> Node:
    """Start a node on ports that the system picks. `ray start` uses fixed ones, which clash between jobs."""
    address = services.get_node_ip_address(head) if head else ray.util.get_node_ip_address()
    with without_outside_calls(loopback_only=False):
        parameters = RayParams(gcs_address=head, node_ip_address=address, no_monitor=True, **resources)
        return Node(parameters, head=head is None, shutdown_at_exit=False)


def automatic_address() -> str:
    """What `ray.init("auto")` would connect to."""
    return str(services.get_ray_address_from_environment("auto", None))
