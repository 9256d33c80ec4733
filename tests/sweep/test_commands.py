import json
import subprocess
import sys
import tomllib

import jsonschema
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import gcs_ray
from gcs_jobs.presets import presets


def modules_after(*words):
    """The heavy libraries that a command loads, and what it prints."""
    script = (
        "import sys; from gcs_ray.cli import main; main(sys.argv[1:], standalone_mode=False)\n"
        "print(sorted({'torch', 'ray', 'numba', 'matplotlib'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script, *map(str, words)], capture_output=True, text=True, check=True)
    return done.stdout.splitlines()[-1], done.stdout + done.stderr


def test_quick_answers_load_nothing_heavy(sweep):
    sweep.write().run()
    for words, answer in (
        (["--help"], "replay"),
        (["status", sweep.out], "finished"),
        (["run", sweep.spec, "--out", sweep.out], "Nothing to compute"),
        (["run", "quikstart"], "Did you mean 'quickstart'"),
    ):
        loaded, said = modules_after(*words)
        assert loaded == "[]" and answer in said


def test_a_preset_from_python(tmp_path):
    summary = gcs_ray.run(tomllib.loads(presets()["digits"].read_text("utf-8")) | {"trials": 10}, tmp_path, local=True)
    rows = pd.read_parquet(tmp_path / "results")
    assert summary.trials == summary.computed == len(rows) == 140
    assert (rows[rows.m >= 60].rre < 1e-9).all() and (rows[rows.m == 15].rre > 1e-5).all()
    assert [Image.open(figure).format for figure in summary.figures] == ["PNG"] * 3
    pictured = rows[rows.x_true.notna()].iloc[0]
    assert pictured.rre == pytest.approx(
        np.linalg.norm(pictured.x_hat - pictured.x_true) / np.linalg.norm(pictured.x_true), abs=1e-6
    )
    (record,) = tmp_path.glob("runs/*.json")
    assert {"torch", "numba"} <= json.loads(record.read_text())["versions"].keys()


def test_a_dry_run_counts_and_writes_nothing(sweep):
    assert "left    6 trials" in sweep.write().run("--dry-run")
    assert not sweep.out.exists()
    sweep.run()
    said = sweep.write(trials=10).run("--dry-run")
    assert all(part in said for part in ("done    6 trials", "left    14 trials", "time ", "memory ", "disk "))
    assert len(sweep.rows()) == 6


@pytest.mark.parametrize("precision", ["float64", "float32"], ids=["compiled", "batched"])
def test_a_dry_run_samples_no_trial_twice(sweep, precision):
    networks = [{"kind": "random", "widths": [3, 40], "precision": precision}]
    said = sweep.write(networks=networks, trials=2, m=6).run("--dry-run")
    assert "left    2 trials" in said and "(from 2 sampled trials)" in said


@pytest.mark.parametrize("more", [(), ("--dry-run",)])
def test_local_takes_no_more_workers(sweep, more):
    assert "--local is one worker in this process" in sweep.write().run("--workers", 2, *more, status=2)


def test_the_schema_is_printed_as_json(sweep):
    schema, spec = json.loads(sweep.command("schema").stdout), tomllib.loads(sweep.write().spec.read_text())
    jsonschema.validate(spec, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(spec | {"trails": 3}, schema)


def test_replay_gives_the_stored_numbers_even_after_the_spec_has_moved_on(sweep):
    sweep.write(solvers=[{"kind": "adam"}]).run()
    row = sweep.rows().iloc[-1]
    sweep.write().run()
    said = sweep.command("replay", sweep.out, row.trial_id).output
    assert said.count(repr(float(row.rre))) == 2
    assert len(pd.read_csv(sweep.out / "figures" / f"replay-{row.trial_id}.csv")) == row.iterations + 1
    assert sweep.command("replay", sweep.out, "nonsense").exit_code == 2


def test_signals_outside_the_range_have_their_errors_told_apart(trials, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (1, 40), dtype=np.uint8)
    np.save(tmp_path / "images.npy", images)
    networks, signals = (
        [{"kind": "random", "widths": [3, 40], "final": "linear"}],
        [{"kind": "dataset", "data": "images.npy"}],
    )
    rows = trials(networks=networks, signals=signals, measurements=[{"kind": "identity"}, {"kind": "gaussian"}], m=8)
    whole, compressed = rows[rows.m == 40], rows[rows.m == 8]
    np.testing.assert_allclose(rows.representation_rre, whole.rre.iloc[0], rtol=1e-6)
    assert (compressed.rre > compressed.representation_rre).all() and rows.latent_rre.isna().all()
    np.testing.assert_allclose(rows.mse, rows.rre**2 * np.mean((images / 255) ** 2), rtol=1e-6)
    np.testing.assert_allclose(rows.psnr, -10 * np.log10(rows.mse))
