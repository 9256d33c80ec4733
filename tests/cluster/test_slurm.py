"""Jobs through a real Slurm of two nodes."""

import re
from pathlib import Path

import psutil
import pytest

import gcs_analysis

from .harness import AGENT_PORT, AWKWARD, assert_same_rows, stored, wait_for

pytestmark = pytest.mark.slow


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


def _status(login, out):
    return login.gcs_ray("status", out).ends_with(0).out


def _worker_parents(sweep):
    """There is one on each node: its raylet, or the server of forks beside that."""
    return {call["parent"] for call in sweep.calls}


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_job_requeues_before_its_time_limit_and_completes(reference, login, sweep, proxy, nodes):
    sweep.allow(3)
    job_id = _submit(
        login,
        *(sweep.spec, "--out", f"out {AWKWARD}", "--nodes", nodes, "--time", 30, "--memory", 4),
        *("--partition", "sweeps", "--account", "physics", "--setup", "echo set up $((6 * 7))"),
        cwd=sweep.folder,
        **proxy,
    )
    out = sweep.folder / f"out {AWKWARD}"
    (sweep.folder / "layers.py").write_text("raise SystemExit('edited after submission')")
    _until(login, job_id, lambda: stored(out) == 6 and len(_worker_parents(sweep)) == nodes, "every node had work")
    family = [
        process for pid in _worker_parents(sweep) for process in psutil.Process(pid).parent().children(recursive=True)
    ]
    words = [word for process in family if process.name() == "raylet" for word in process.cmdline()]
    scratch = {word.partition("=")[2] for word in words if word.startswith("--temp_dir=")}
    assert len(scratch) == nodes
    listening = {one.laddr.port for process in family for one in process.net_connections() if not one.raddr}
    assert listening and AGENT_PORT not in listening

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
    _until(login, first, lambda: len(_worker_parents(sweep)) == 4, "both jobs worked on both nodes")
    follower = login.gcs_ray("submit", "--follow", first, "--to", "slurm")
    login.gcs_ray("submit", "--stop", first, "--to", "slurm").ends_with(0)
    assert _state(login, first) == "CANCELLED" and "computing 24" in follower.ends_with(143).out
    assert re.search(f"Slurm {first}, .*: stopped", _status(login, "a"))
    sweep.allow()
    _ends(login, second, "COMPLETED")
    assert "lost" not in _log(login, second)
    assert "Restarts=0" in _show(login, first)
    assert_same_rows(tmp_path / "b", reference)


def test_a_held_job_is_shown_and_withdraws_nothing_that_was_asked_for_later(login, sweep, tmp_path):
    held, dropped = (_submit(login, sweep.spec, "--out", "out", "--sbatch=--hold") for _ in range(2))
    login.run("scancel", dropped)
    said = _status(login, "out")
    assert re.search(f"state   queued\njob .* {held}, .*: queued\njob .* {dropped}, .*: cancelled", said), said

    sweep.spec.write_text(sweep.spec.read_text().replace("trials = 12", "trials = 24"))
    login.gcs_ray("run", sweep.spec, "--out", "out", "--local").ends_with(0)
    shown = [tmp_path / "out" / name for name in ("plan.parquet", "sweep.json", "figures/error.png")]
    before = [path.read_bytes() for path in shown]
    login.run("scontrol", "release", held)
    login.gcs_ray("submit", "--follow", held, "--to", "slurm").ends_with(0)

    assert [path.read_bytes() for path in shown] == before
    assert len(gcs_analysis.load(tmp_path / "out")) == 48
    assert re.search(f"done    48.*state   finished.* {held}, [^\n]*: finished", _status(login, "out"), re.S)


def test_a_job_has_its_packages_its_variables_its_folder_and_data_that_came_later(login, needy, tmp_path):
    Path(tmp_path, "offset.txt").write_text("100")
    (tmp_path / "metric.py").write_text(needy.METRIC.replace("+ 0", "+ int(open('offset.txt').read())"))
    needy.data.rename(hidden := tmp_path / "hidden.npy")
    job_id = _submit(login, needy.spec, "--out", "out", *needy.options, "--sbatch=--hold")
    hidden.rename(needy.data)
    login.run("scontrol", "release", job_id)
    login.gcs_ray("submit", "--follow", job_id, "--to", "slurm").ends_with(0)
    needy.assert_computed(tmp_path / "out", offset=100)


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
