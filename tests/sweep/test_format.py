"""Results and weights that a release stored must open whole in every later one. Never regenerate these samples."""

import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import gcs_analysis
import gcs_ray

HERE = Path(__file__).parent


@pytest.fixture
def stored(sweep):
    def restore(name):
        shutil.copytree(HERE / name, sweep.folder, dirs_exist_ok=True)
        if (sweep.folder / "results").exists():
            sweep.out.mkdir()
            (sweep.folder / "results").rename(sweep.out / "results")
        return sweep

    return restore


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("name", ["format-1", "format-1-project", "format-2"])
def test_every_value_is_loaded_and_a_finished_sweep_computes_nothing(stored, name):
    sweep = stored(name)
    raw, before = sweep.rows().set_index("trial_id"), contents(sweep.out / "results")
    frame = gcs_analysis.load(sweep.out, latents=True, images=True, traces=True).set_index("trial_id").loc[raw.index]
    assert len(raw) == 8 and frame.current.all() and set(raw) - set(frame) <= {"config", "metrics"}
    for column in set(raw) & set(frame) - {"coherence"}:
        for ours, theirs in zip(frame[column], raw[column], strict=True):
            assert np.array_equal(ours, theirs) or (pd.isna(ours) and pd.isna(theirs)), column
    np.testing.assert_allclose(frame.coherence, raw.coherence.astype(float), atol=1e-9)

    said = sweep.run()
    assert "Computed 0;" in said or "Nothing to compute" in said
    assert contents(sweep.out / "results") == before
    for command in ("status", "table", "report"):
        assert sweep.command(command, sweep.out).exit_code == 0


def test_extending_format_1_computes_new_curves_beside_the_old(stored):
    sweep = stored("format-1")
    old = sweep.rows()
    sweep.spec.write_text(sweep.spec.read_text().replace("trials = 2", "trials = 3"))
    assert "the random draws (revision 1, now 2)" in sweep.run()
    frame = gcs_analysis.load(sweep.out, all=True)
    assert frame.groupby(["draws_revision", "current"]).size().to_dict() == {(1, False): 8, (2, True): 12}
    assert frame.set_index("trial_id").rre[old.trial_id].tolist() == old.rre.tolist()
    assert "another revision" in sweep.command("replay", sweep.out, old.trial_id[0]).output


def test_extending_format_2_computes_only_the_new_trials_of_lm(stored):
    sweep = stored("format-2")
    old = sweep.rows()
    sweep.spec.write_text(sweep.spec.read_text().replace("trials = 2", "trials = 3"))
    assert "Computed 4;" in sweep.run()
    frame = gcs_analysis.load(sweep.out, all=True).set_index("trial_id")
    assert frame.current.all() and (frame.solver == "lm").sum() == 6
    assert frame.rre[old.trial_id].tolist() == old.rre.tolist()


def test_in_format_1_too_a_comment_is_no_change_once_the_code_has_been_seen(stored):
    sweep = stored("format-1-project")
    sweep.run()
    code = sweep.folder / "mine.py"
    code.write_text(f"# A remark.\n{code.read_text()}")
    assert "Nothing to compute" in sweep.run()
    code.write_text(code.read_text().replace("0.1", "0.2"))
    assert "--update" in sweep.run(status=2)


def test_weights_of_format_1_draw_the_signals_that_they_drew(stored):
    sweep = stored("format-1-project")
    rows = sweep.rows().query("network == 'vae' and trial == 0")
    decoder = gcs_ray.pretrained(sweep.folder / "vae.safetensors").double()
    np.testing.assert_allclose(decoder(torch.tensor(np.stack(rows.z))), np.stack(rows.x_hat), rtol=1e-6)


def test_format_2_ids_still_name_the_same_instances(stored):
    sweep = stored("format-2")
    for row in sweep.rows().itertuples():
        trial = gcs_ray.replay(sweep.out, row.trial_id)
        assert trial.replayed["true_residual"] == pytest.approx(row.true_residual, rel=1e-9)


@pytest.fixture
def project(stored, monkeypatch):
    """Its ids hold the digests of whole files, of the launcher and of a file that was opened. It has tuning trials, and
    a replaced version of its solver. `live` is the output of notebook.py, which also uses a plugin."""
    sweep = stored("format-2-project")
    monkeypatch.chdir(sweep.folder)
    monkeypatch.syspath_prepend(sweep.folder)
    yield sweep
    sys.modules.pop("lab_solver", None)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_format_2_with_own_code_resumes_and_extends_without_computing_anything_again(project):
    before, said = project.rows(), project.run()
    assert "Computed 0;" in said and "Cannot tell" not in said
    pd.testing.assert_frame_equal(project.rows(everything=True)[before.columns], before)
    assert project.rows().trial_id.tolist() == sorted(gcs_analysis.load(project.out).trial_id) and len(before) == 36

    edit(project.folder / "mine.py", "def differences", "def unused():\n    return 1\n\n\ndef differences")
    edit(project.spec, "trials = 4", "trials = 5")
    assert "Computed 3;" in project.run()
    edit(project.spec, "0.01, 0.05", "0.001, 0.01, 0.05")
    assert "Computed 6;" in project.run()
    tuned_on = gcs_analysis.load(project.out, tuning=True)
    assert tuned_on.groupby("solver_step").solver_function.unique().map(tuple).nunique() == 1
    row = project.rows().iloc[0]
    assert gcs_ray.replay(project.out, row.trial_id).replayed["true_residual"] == pytest.approx(row.true_residual)

    edit(project.folder / "mine.py", "range(10)", "range(11)")
    assert "mine.py:descend) changed" in project.run(status=2)


def test_format_2_notices_a_file_that_changed_before_the_upgrade(project):
    np.save("weights.npy", np.load("weights.npy")[::-1])
    assert "no longer gives the results" in project.run(status=2)


def test_format_2_with_live_objects_and_a_plugin_resumes_and_still_notices_an_edit(project):
    def run(**changes):
        return gcs_ray.run(runpy.run_path("notebook.py", run_name="__main__")["spec"] | changes, "live", local=True)

    edit(notebook := project.folder / "notebook.py", "min=0.2", "max=0.2")
    with pytest.raises(gcs_ray.InputError, match="solver 'clamped' no longer gives"):
        run()
    edit(notebook, "max=0.2", "min=0.2")
    assert [run().computed, run(trials=3).computed] == [0, 2]
    edit(notebook, "min=0.2", "min=0.2, max=100")
    with pytest.raises(gcs_ray.InputError, match="another solver called 'clamped'"):
        run()
