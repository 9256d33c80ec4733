"""Which of a spec's files travel with a job, and what is checked and recorded before it is queued."""

import re
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import gcs_jobs
from gcs_jobs.same_files import stamp
from gcs_ray import InputError
from gcs_ray.storage.output import Output
from gcs_ray.sweep.run import load_spec
from gcs_ray.sweep.spec.plan import make_plan
from gcs_ray.sweep.store.jobs import JobRecord, note_stopped, record_job, recorded_jobs
from gcs_ray.sweep.store.manifest import input_names

BASELINE = {"networks": None, "m": [4], "solvers": [{"kind": "adjoint"}]}


@pytest.fixture(autouse=True)
def in_the_sweep_s_folder(sweep, monkeypatch):
    monkeypatch.chdir(sweep.folder)


def staged(spec, out="out"):
    """The job's copy of the spec, and its script."""
    script = gcs_jobs.submit(spec, out, to="slurm", print_only=True).text
    return Path(re.search("^gcs_bundle=(.*)", script, re.MULTILINE)[1], "spec.toml"), script


def test_copies_keep_their_names_and_a_data_set_is_not_copied(sweep):
    for folder, sign in ("a", 1), ("b", -1):
        Path(folder).mkdir()
        np.savez(f"{folder}/bases.npz", first=sign * np.eye(8), second=np.eye(8)[::-1])
    np.save("set.npy", np.random.default_rng(0).random((3, 8)))
    measurements = [{"kind": "subsampled", "basis": ["a/bases.npz:first", "b/bases.npz:first"]}]
    sweep.write(**BASELINE, measurements=measurements, signals=[{"kind": "dataset", "data": "set.npy", "shape": [8]}])
    here, (copy, _) = make_plan(load_spec(sweep.spec)), staged(sweep.spec)
    assert sorted(path.name for path in copy.parent.rglob("*.np[yz]")) == ["bases.npz", "bases.npz"]
    Path("a/bases.npz").unlink()
    there = make_plan(load_spec(copy))
    assert (there.cell_ids, input_names(there.spec)) == (here.cell_ids, input_names(here.spec))


@pytest.mark.parametrize(
    "entry",
    [
        {"signals": [{"kind": "dataset", "data": "FILE"}]},
        {"signals": [{"kind": "encoded", "data": "FILE"}]},
        {"measurements": [{"kind": "subsampled", "basis": "FILE"}]},
        {"measurements": [{"kind": "mri", "mask": "FILE", "coils": "FILE"}]},
        {"measurements": [{"kind": "inpaint", "mask": "FILE"}]},
        {"measurements": [{"kind": "custom", "matrix": "FILE"}]},
        {"networks": [{"kind": "pretrained", "id": "FILE"}]},
        {"networks": [{"kind": "diffusion", "id": "FILE"}]},
        {"networks": [{"kind": "mixture", "data": "FILE"}]},
        {"signals": [{"kind": "dataset", "data": "FILE", "groups": "FILE.txt"}], "trials": "all"},
        {"networks": [{"kind": "module", "factory": "torch.nn:Identity", "weights": "FILE", "latent_shape": [3]}]},
    ],
    ids=str,
)
def test_a_file_that_only_the_cluster_sees_is_left_to_the_job(sweep, entry, tmp_path, capsys):
    text = sweep.write(**entry).spec.read_text()
    sweep.spec.write_text(text.replace("FILE", absent := str(tmp_path / "cluster/file.npy")))
    assert absent in staged(sweep.spec)[0].read_text()
    assert f"checked when the job starts, since {absent}" in capsys.readouterr().err
    sweep.spec.write_text(text.replace("FILE", "a/b/c/d.npy"))
    with pytest.raises(InputError, match="does not exist"):
        staged(sweep.spec)


@pytest.mark.parametrize("solver", [{"kind": "custom", "function": "/absent/a.py:f"}, {"kind": "/absent/a.py:Kind"}])
def test_code_must_be_here(sweep, solver):
    with pytest.raises(InputError, match="does not exist"):
        staged(sweep.write(solvers=[solver]).spec)


def test_live_objects_are_the_same_trials_in_a_job():
    spec = {
        "m": 4,
        "networks": [{"kind": "module", "module": torch.nn.Linear(2, 8), "latent_shape": [2]}],
        "measurements": [{"kind": "subsampled", "basis": np.eye(8)}],
        "signals": [{"kind": "dataset", "data": np.ones((2, 8))}],
        "solvers": [
            {"kind": "custom", "function": lambda decoder, problem, z, by: z * by, "args": {"by": torch.ones(1)}}
        ],
        "metrics": [{"name": "first", "function": lambda x, x_hat: x[:, 0]}],
    }
    here, there = make_plan(load_spec(spec)), make_plan(load_spec(staged(spec)[0]))
    assert (there.cell_ids, there.metrics) == (here.cell_ids, here.metrics)
    assert input_names(there.spec) == input_names(here.spec)


@pytest.mark.parametrize("target", [("--to", "slurm", "--print"), ("--dry-run",)])
def test_a_spec_that_does_not_fit_the_output_is_refused_before_it_is_queued(sweep, target):
    sweep.write().run()
    sweep.write(networks=[{"name": "net", "kind": "random", "widths": [3, 17, 40]}])
    refused = sweep.command("submit", sweep.spec, "--out", sweep.out, *target)
    assert refused.exit_code == 2 and "--update" in refused.output and not (sweep.out / "jobs").exists()
    assert sweep.command("submit", sweep.spec, "--out", sweep.out, *target, "--update").exit_code == 0


def test_a_file_in_args_that_only_the_cluster_sees_is_not_taken_for_a_change(sweep):
    Path("metric.py").write_text("def first(x, x_hat, table):\n    return x[:, 0]")
    (table := sweep.folder / "table.txt").write_text("1")
    sweep.write(metrics=[{"function": "metric.py:first", "args": {"table": str(table)}}]).run()
    table.unlink()
    assert str(table) in staged(sweep.spec)[0].read_text()


def test_code_that_opens_a_file_here_is_refused_where_it_could_not(sweep):
    Path("metric.py").write_text("SCALE = float(open('scale.txt').read())\ndef first(x, x_hat):\n    return x[:, 0]")
    Path("scale.txt").write_text("2")
    staged(sweep.write(metrics=["metric.py:first"]).spec)
    with pytest.raises(InputError, match=r"with only the files that the spec names.*scale\.txt"):
        gcs_jobs.submit(sweep.spec, "s3://bucket/name", to="kuberay", image="image", dry_run=True)


def test_status_follows_a_job_from_before_its_start_to_its_end(sweep):
    copy, script = staged(sweep.write().spec)
    assert re.fullmatch(
        "state   no trial .*\njob     Slurm gcs-sweep, .*: printed.*\n", sweep.command("status", "out").output
    )
    asked = re.search(r"--asked-at (\S+)", script)[0].split()
    assert sweep.command("run", copy, "--out", "out", "--local", *asked).exit_code == 0
    assert re.search(
        "done    6.*state   finished\njob     Slurm .*: finished\n$", sweep.command("status", "out").output, re.S
    )
    assert sweep.command("run", "absent.toml", "--out", "out", *asked).exit_code == 2
    assert ": refused (absent.toml is neither" in sweep.command("status", "out").output


def test_files_are_the_same_only_with_the_same_names_and_content():
    for folder in "ab":
        Path(folder).mkdir()
        Path(folder, "one").write_text("1")
    Path("b/.hidden").touch()
    assert stamp(["a"], 10) == stamp(["b"], 10) != stamp(["absent"], 10)
    Path("b/one").write_text("2")
    assert stamp(["a"], 10) != stamp(["b"], 10) and stamp(["a/one"], 10) != stamp(["b/one"], 10)
    Path("b/two").touch()
    assert stamp(["a"], 0) != stamp(["b"], 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"to": "pbs"}, "slurm"), ({"to": "slurm", "nodes": 0}, "nodes"), ({"partition": "gpu"}, "is not an option")],
)
def test_wrong_arguments_from_python(options, message):
    with pytest.raises(InputError, match=message):
        gcs_jobs.submit("quickstart", "/results", dry_run=True, **options)


def test_a_ray_job_that_never_started_is_not_queued_for_ever(sweep):
    now = time.time()
    for asked_at in now - 1000, now - 1, now:
        record_job(Output("out"), JobRecord(asked_at, "ray"))
    note_stopped("out", now - 1)
    assert [job.state for job in recorded_jobs(Output("out"))] == ["gone", "stopped", "queued"]
