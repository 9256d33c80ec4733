"""Jobs through a real Slurm of two nodes."""

import re
from pathlib import Path

import psutil
import pytest

from .harness import AWKWARD, assert_same_rows, stored, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def login(slurm, shell):
    shell.env = shell.env | slurm
    yield shell
    shell.run("scancel", "--me")
    wait_for(lambda: not shell.run("squeue", "--noheader"), "the queue to empty")


def _show(login, job_id):
    return login.run("scontrol", "show", "job", job_id)


def _state(login, job_id):
    return re.search(r"JobState=(\w+)", _show(login, job_id))[1]


def _submit(login, *words, **env):
    return login.gcs_ray("submit", "--to", "slurm", *words, **env).ends_with(0).out.strip()


def _log(login, job_id):
    return "".join(path.read_text() for path in login.folder.rglob(f"slurm-{job_id}.out"))


def _until(login, job_id, condition, what):
    def check():
        ended = _state(login, job_id) in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")
        met = condition()
        assert met or not ended, f"the job ended before {what}:\n{_show(login, job_id)}{_log(login, job_id)}"
        return met

    wait_for(check, what, every=1)


def _ends(login, job_id, state):
    _until(login, job_id, lambda: _state(login, job_id) == state, f"it was {state}")


def _raylets(sweep):
    return {call["parent"] for call in sweep.calls}


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_job_requeues_before_its_time_limit_and_completes(reference, login, sweep, tmp_path, nodes):
    sweep.allow(3)
    job_id = _submit(
        login,
        *(sweep.spec, "--out", f"out {AWKWARD}", "--nodes", nodes, "--time", 30, "--memory", 4),
        *("--partition", "sweeps", "--account", "physics", "--setup", "echo set up $((6 * 7))"),
        cwd=sweep.folder,
    )
    out = sweep.folder / f"out {AWKWARD}"
    (sweep.folder / "layers.py").write_text("raise SystemExit('edited after submission')")
    _until(login, job_id, lambda: stored(out) == 6 and len(_raylets(sweep)) == nodes, "every node had work")
    scratch = [psutil.Process(pid).cmdline() for pid in _raylets(sweep)]
    scratch = {word.partition("=")[2] for words in scratch for word in words if word.startswith("--temp_dir=")}
    assert len(scratch) == nodes

    # Slurm's own warning follows from a nearer end. It looks every half minute, and warns a minute ahead.
    login.run("scontrol", "update", f"JobId={job_id}", "EndTime=now+90seconds")
    _until(login, job_id, lambda: "Restarts=1" in _show(login, job_id), "it was requeued")
    login.run("scontrol", "update", f"JobId={job_id}", "TimeLimit=30")
    sweep.allow()
    _ends(login, job_id, "COMPLETED")

    log = _log(login, job_id)
    assert log.count("set up 42") == 2
    assert re.search("computing 24.*queueing the job again.*computing 18", log, re.S)
    assert {"Partition=sweeps", "Account=physics", f"NumNodes={nodes}"} <= set(_show(login, job_id).split())
    assert_same_rows(out, reference)
    assert not any(Path(folder).exists() for folder in scratch)


def test_cancelling_a_job_leaves_its_neighbour_on_the_same_nodes_alone(reference, login, sweep, tmp_path):
    sweep.allow(0)
    first, second = (_submit(login, sweep.spec, "--out", out, "--nodes", 2, "--partition", "sweeps") for out in "ab")
    _until(login, first, lambda: len(_raylets(sweep)) == 4, "both jobs worked on both nodes")
    login.run("scancel", first)
    _ends(login, first, "CANCELLED")
    sweep.allow()
    _ends(login, second, "COMPLETED")
    assert "lost" not in _log(login, second)
    assert "Restarts=0" in _show(login, first)
    assert_same_rows(tmp_path / "b", reference)


def test_requeues_are_bounded(login, sweep):
    sweep.allow(0)
    job_id = _submit(login, sweep.spec, "--retries", 0)
    _until(login, job_id, lambda: sweep.calls, "it had work")
    login.run("scancel", "--batch", "--signal=USR1", job_id)
    _ends(login, job_id, "FAILED")
    assert "no retries are left" in _log(login, job_id)
    assert "ExitCode=143:0" in _show(login, job_id)


def test_sbatch_reads_a_printed_script_and_its_options_as_text(login, tmp_path):
    comment = AWKWARD.replace("\n", " # \\ ")
    options = "--print", f"--sbatch=--comment={comment}", "--setup", "false"
    (tmp_path / "job.sh").write_text(_submit(login, "quickstart", *options))
    assert not login.run("squeue", "--noheader")
    job_id = login.run("sbatch", "--parsable", "job.sh").strip()
    _ends(login, job_id, "FAILED")
    assert f"Comment={comment} \n" in _show(login, job_id)
    assert not (tmp_path / "runs/quickstart/results").exists()


def test_sbatch_s_refusal_is_passed_on(login):
    refused = login.gcs_ray("submit", "quickstart", "--to", "slurm", "--partition", "absent").ends_with(1)
    assert "invalid partition specified: absent" in refused.log
