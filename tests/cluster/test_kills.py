"""Twenty kills at random moments lose no trial, and store none twice."""

import contextlib
import os
import random
import signal
import time

import psutil
import pytest

from .harness import Sweep, assert_same_rows, rows, wait_for

KILLS = ["driver"] * 7 + ["actor"] * 7 + ["node"] * 6
CALLS_BETWEEN_KILLS = 25


def _actors(nodes):
    for process in (process for node in nodes for process in node.family()):
        with contextlib.suppress(psutil.NoSuchProcess):
            if "ray::WorkerActor" in " ".join(process.cmdline()):
                yield process.pid


@pytest.mark.slow
def test_kills_of_driver_actor_and_node(ray_cluster, shell, control, tmp_path):
    rng = random.Random(int(os.environ.get("GCS_RAY_KILL_SEED", "0")))
    # A call is two trials, at one of two values of m. The last calls are left for after the last kill.
    sweep = Sweep(tmp_path, control, trials=CALLS_BETWEEN_KILLS * (len(KILLS) + 1))
    shell.gcs_ray("run", sweep.spec, "--local", "--out", "reference").ends_with(0)
    nodes = [ray_cluster.add_node() for _ in range(3)]
    command = "run", sweep.spec, "--out", "out", "--address", ray_cluster.address

    driver = None
    for victim in rng.sample(KILLS, len(KILLS)):
        before = len(sweep.calls)
        sweep.allow(before + CALLS_BETWEEN_KILLS, seconds=0.3)
        driver = driver or shell.gcs_ray(*command)
        # Most kills come while trials are computed; the others while the last kill is still being mended.
        if rng.random() < 0.7:
            wait_for(lambda before=before: len(sweep.calls) > before, "the sweep to go on", driver)
        time.sleep(rng.uniform(0, 2.5))
        assert driver.process.poll() is None, driver.log
        if victim == "driver":
            driver.process.kill()
            driver.ends_with(-signal.SIGKILL)
            driver = None
        elif victim == "actor":
            actors = wait_for(lambda: list(_actors(nodes)), "an actor", driver)
            with contextlib.suppress(ProcessLookupError):
                os.kill(actors[int(rng.random() * len(actors))], signal.SIGKILL)
        else:
            nodes.pop(rng.randrange(len(nodes))).kill()
            nodes.append(ray_cluster.add_node())

    sweep.allow()
    (driver or shell.gcs_ray(*command)).ends_with(0)
    reference = rows(tmp_path / "reference")
    assert reference["trial_id"].nunique() == sweep.trials
    assert_same_rows(tmp_path / "out", reference)
