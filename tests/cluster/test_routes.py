"""A project with its own decoder, operator, solver, metric and data, stopped on each route and resumed on the next."""

import signal

import numpy as np
import pytest

from .harness import Sweep, assert_same_rows, rows, stored, wait_for

METHODS = """
import torch


def differences(x):
    return torch.diff(x.flatten(1), dim=1)[:, ::2]


def largest_error(x, x_hat):
    return torch.amax((x - x_hat).flatten(1).abs(), dim=1)
"""
OWN_PARTS = """kind = "custom"
forward = "methods.py:differences"

[[signals]]
kind = "dataset"
data = "signals.npy"
shape = [16]"""
TRIALS = 120
# Each start may first compute a few stored trials again, so this many calls leave some for new ones.
CALLS_ON_A_ROUTE = 10


@pytest.fixture
def project(tmp_path, control):
    project = Sweep(tmp_path, control, TRIALS)
    spec = project.spec.read_text().replace("m = [4, 8]", 'metrics = ["methods.py:largest_error"]')
    project.spec.write_text(spec.replace('kind = "gaussian"', OWN_PARTS))
    (project.folder / "methods.py").write_text(METHODS)
    np.save(project.folder / "signals.npy", np.random.default_rng(0).normal(size=(TRIALS, 16)) / 3)
    return project


@pytest.mark.slow
def test_a_project_is_resumed_on_every_route_and_ends_with_the_rows_of_one_run(project, ray_cluster, login, tmp_path):
    ray_cluster.add_node()
    out, counts = tmp_path / "out", [0]
    login.gcs_ray("run", project.spec, "--local", "--out", "clean").ends_with(0)

    def let_it_work(command):
        project.allow(limit := len(project.calls) + CALLS_ON_A_ROUTE)
        wait_for(lambda: len(project.calls) > limit, "some trials", command)

    def was_stopped(command):
        log = command.ends_with(143).log
        assert f"{counts[-1]} of {TRIALS} trials are in" in log, log
        counts.append(stored(out))
        assert counts[-2] < counts[-1] < TRIALS
        project.allow()

    for route in ["--local"], ["--address", ray_cluster.address]:
        let_it_work(run := login.gcs_ray("run", project.spec, "--out", out, *route))
        run.process.send_signal(signal.SIGTERM)
        was_stopped(run)

    for target, options in (["--address", ray_cluster.url], ["--detach"]), (["--to", "slurm"], []):
        job_id = login.gcs_ray("submit", project.spec, "--out", out, *target, *options).ends_with(0).out.strip()
        let_it_work(follower := login.gcs_ray("submit", "--follow", job_id, *target))
        login.gcs_ray("submit", "--stop", job_id, *target).ends_with(0)
        was_stopped(follower)

    last = login.gcs_ray("run", project.spec, "--out", out, "--workers", 1).ends_with(0)
    assert f"computing {TRIALS - counts[-1]}." in last.log
    clean = rows(tmp_path / "clean")
    assert clean.largest_error.nunique() == TRIALS and clean.error.isna().all()
    assert_same_rows(out, clean)
    said = login.gcs_ray("status", out).ends_with(0).out
    assert "state   finished" in said and said.count(": stopped") == 2
