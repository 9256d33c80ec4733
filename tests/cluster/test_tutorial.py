"""The commands of docs/tutorials/cluster.md, as a reader types them. Only ports, folders and `trials` differ."""

import contextlib
import os
import re
import signal
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
import yaml

from .harness import has_ended, rows, stored, wait_for
from .servers import free_ports


@pytest.fixture
def terminal(shell, tmp_path):
    """Runs a block of the page, for a reader who has no token yet."""
    (home := tmp_path / "home").mkdir()
    # Without this file, Ray's head asks cloud metadata addresses where it is.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    env = dict.fromkeys(["RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"])
    env |= {"HOME": home, "PATH": f"{Path(sys.executable).parent}:{shell.env['PATH']}"}
    return lambda block: shell.start("bash", "-ec", block, **env)


def press_ctrl_c(command):
    os.killpg(command.process.pid, signal.SIGINT)


def counts(status):
    return {name: int(number.replace(",", "")) for name, number in re.findall(r"^(done|left) +(\S+)", status, re.M)}


@contextlib.contextmanager
def paused_workers(head):
    """So that the sweep cannot finish before the reader has stopped it."""
    workers = []
    for process in head.family():
        with contextlib.suppress(psutil.NoSuchProcess):
            if "ray::WorkerActor" in " ".join(process.cmdline()):
                process.suspend()
                workers.append(process)
    yield
    for process in workers:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.resume()


@pytest.mark.slow
def test_the_tutorial(manual, terminal, tmp_path):
    port, dashboard, client = free_ports(3)
    blocks = [block.strip().replace(":8265", f":{dashboard}") for block in manual("tutorials/cluster.md").blocks("sh")]
    start, init, submit, status, stop, resume, slurm, kuberay = blocks
    out, spec = tmp_path / "runs/sweep", tmp_path / "sweep.toml"
    terminal(init).ends_with(0)
    spec.write_text(spec.read_text().replace("trials = 20", "trials = 1"))

    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short:
        head = terminal(
            f"{start} --port {port} --dashboard-port {dashboard} --ray-client-server-port {client} --temp-dir {short} "
            f"--dashboard-agent-listen-port 0 --min-worker-port 0 --max-worker-port 0 --object-store-memory {2**28}"
        )
        wait_for(lambda: "Ray runtime started" in head.log, "Ray's head", head)
        job = terminal(submit)
        wait_for(lambda: stored(out), "the first trials", job)
        with paused_workers(head):
            press_ctrl_c(job)
            assert "The job goes on" in job.ends_with(130).log
            assert "state   running" in terminal(status).ends_with(0).out
            stopped = terminal(stop.replace("JOB_ID", job.out.split()[0])).ends_with(0).out
        done, left = counts(stopped).values()
        assert "state   stopped" in stopped and done > 0 and left > 0 and done + left == 21 * 21

        assert resume == submit and f"computing {left}." in terminal(resume).ends_with(0).out
        assert rows(out).trial_id.nunique() == len(rows(out)) == done + left
        assert {path.name for path in out.glob("figures/*.png")} == {"fig1a.png", "fig1b.png"}

        family = head.family()
        press_ctrl_c(head)
        wait_for(lambda: all(map(has_ended, family)), "Ray's processes to end")

    assert "#SBATCH --nodes=2" in terminal(f"{slurm} --dry-run").ends_with(0).out
    terminal(f"{kuberay} --dry-run").ends_with(0)
    assert yaml.safe_load((tmp_path / "job.yaml").read_text())["kind"] == "RayJob"
