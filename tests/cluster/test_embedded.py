"""The Ray that `gcs-ray run` starts for itself is private, and leaves nothing behind."""

import contextlib
import sys
from pathlib import Path

import psutil

from .harness import AGENT_PORT, assert_same_rows, has_ended, wait_for

LOOPBACK = {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
# Without a network Ray falls back on loopback by itself, which would hide a fault. So it is told of another address.
WITH_A_NETWORK = """
from unittest import mock
from gcs_ray.cli import main

with mock.patch("ray._private.services.node_ip_address_from_perspective", return_value="127.0.0.2"):
    main()
"""


def test_it_listens_on_loopback_starts_no_api_server_and_leaves_nothing(reference, shell, sweep, proxy, tmp_path):
    (home := tmp_path / "home").mkdir()
    # Should the API server ever start again, this file keeps it from calling out.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    unset = dict.fromkeys(["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_AUTH_TOKEN", "RAY_AUTH_MODE"])
    sweep.allow(2)
    command = "run", sweep.spec, "--out", "out", "--workers", 1
    run = shell.start(sys.executable, "-c", WITH_A_NETWORK, *command, HOME=home, **unset, **proxy)
    wait_for(lambda: len(sweep.calls) > 2, "a worker", run)

    family, sockets, words = run.family(), [], []
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            sockets += process.net_connections("inet")
            words += process.cmdline()
    assert sum(socket.status == psutil.CONN_LISTEN for socket in sockets) >= 3
    assert [s for s in sockets if not {end.ip for end in (s.laddr, s.raddr) if end} <= LOOPBACK] == []
    assert AGENT_PORT not in {socket.laddr.port for socket in sockets if socket.status == psutil.CONN_LISTEN}
    assert any(word.endswith("/gcs_server") for word in words)
    assert [word for word in words if word.endswith("/dashboard.py") or word.startswith("ray-dashboard")] == []
    assert not any(word.endswith("/autoscaler/_private/monitor.py") for word in words)
    (scratch,) = {word.partition("=")[2] for word in words if word.startswith("--temp_dir=")}

    sweep.allow()
    run.ends_with(0)
    assert_same_rows(tmp_path / "out", reference)
    assert [path.name for path in home.rglob("*")] == ["ray_bootstrap_config.yaml"]
    assert not Path(scratch).exists()
    wait_for(lambda: all(map(has_ended, family)), "Ray's processes to end")
