"""Changed code, files and revisions never mix with stored rows, and what has not changed is never computed again."""

import io
import shutil

import numpy as np
import pandas as pd
import polars
import pytest
import safetensors.torch
import torch

import gcs_analysis
from gcs_ray.solvers.latent.adam import AdamSolver
from gcs_ray.sweep.spec.plan import make_plan
from gcs_ray.sweep.spec.reading import read_spec
from gcs_ray.sweep.spec.snapshot import snapshot

SOLVER = "def shrink(decoder, problem, z):\n    return 0.5 * z\n"
MINE = [{"kind": "custom", "function": "mine.py:shrink"}]
BOTH = [{"kind": "lm"}, {"kind": "adam"}]


def table(sweep, *words):
    result = sweep.command("table", sweep.out, "--format", "csv", *words)
    return pd.read_csv(io.StringIO(result.stdout)), result.stderr


def test_comments_docstrings_type_hints_and_layout_are_no_change(sweep):
    (sweep.folder / "mine.py").write_text(SOLVER)
    sweep.write(solvers=MINE).run()
    edited = (
        '"""Mine."""\n\ndef shrink(\n  decoder, problem, z: int,\n) -> int:\n  "Halve."\n  return (.5*z)  # a guess\n'
    )
    (sweep.folder / "mine.py").write_text(edited)
    assert "Nothing to compute" in sweep.run()


def test_an_edit_needs_update_and_then_stands_beside_the_old_rows_until_they_are_pruned(sweep):
    (sweep.folder / "mine.py").write_text(SOLVER)
    sweep.write(solvers=[*MINE, {"kind": "lm"}]).run()
    (sweep.folder / "mine.py").write_text(SOLVER.replace("0.5", "0"))
    assert "mine.py:shrink) changed" in sweep.run(status=2)
    assert "Computed 6;" in sweep.run("--update")
    assert "Nothing to compute" in sweep.run()

    frame = gcs_analysis.load(sweep.out, all=True).query("solver == 'shrink'")
    assert ((frame.rre == 1) == frame.current).all() and frame.groupby("current").run.nunique().tolist() == [1, 1]
    assert {path.stem for path in sweep.out.glob("runs/*.json")} == set(frame.run)
    shown, notes = table(sweep)
    assert shown.trials.tolist() == [3] * 4 and "Left out: 6 stored rows" in notes
    assert table(sweep, "--all")[0].trials.tolist() == [3] * 6

    assert "would delete 6 of 18 rows" in sweep.command("prune", sweep.out).output
    assert len(sweep.rows(everything=True)) == 18
    sweep.command("prune", sweep.out, "--yes")
    assert len(sweep.rows(everything=True)) == 12 and gcs_analysis.load(sweep.out, all=True).current.all()
    sweep.command("prune", sweep.out, "--where", "m=6", "--yes")
    assert "Computed 6;" in sweep.run()


def test_tables_show_the_latest_spec(sweep):
    sweep.write(trials=5, m=[6, 12, 20]).run()
    sweep.write().run()
    assert table(sweep)[0][["m", "trials"]].values.tolist() == [[6, 3], [20, 3]]
    assert table(sweep, "--all")[0].trials.tolist() == [5, 5, 5]


def test_a_new_revision_leaves_a_finished_sweep_alone_and_otherwise_recomputes_its_own_curves(sweep, monkeypatch):
    sweep.write(solvers=BOTH).run()
    monkeypatch.setattr(AdamSolver, "revision", AdamSolver.revision + 1)
    assert "Nothing to compute" in sweep.run()
    said = sweep.write(solvers=BOTH, trials=4).run()
    assert "the solver 'adam' (revision 1, now 2)" in said and "Computed 10;" in said
    frame = gcs_analysis.load(sweep.out, all=True).query("solver == 'adam'")
    assert frame.groupby(["solver_revision", "current"]).size().to_dict() == {(1, False): 6, (2, True): 8}
    monkeypatch.setattr(AdamSolver, "revision", 1)
    assert "upgrade" in sweep.run(status=2)


def test_two_specs_of_one_name_do_not_share_the_default_output(new_sweep, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = new_sweep("first").write(), new_sweep("second").write(m=[9])
    assert first.command("run", first.spec, "--local").exit_code == 0
    assert "the output of another spec of that name" in second.command("run", second.spec, "--local").output
    assert first.write(trials=4).command("run", first.spec, "--local").exit_code == 0


FACTORIES = """
import numpy as np, torch
from torch import nn

def filled(weight):
    layer = nn.Linear(3, 40, bias=False)
    layer.weight.data = torch.as_tensor(weight).float()
    return layer

def given(path):
    return filled(np.load(path))

def by_numpy():
    return filled(np.load("w.npy"))

def by_torch():
    return filled(torch.load("w.pt"))

def by_safetensors():
    from safetensors.torch import load_file
    return filled(load_file("w.safetensors")["w"])
"""


def save_weights(seed):
    np.save("w.npy", weight := np.random.default_rng(seed).standard_normal((40, 3)))
    torch.save(torch.tensor(weight), "w.pt")
    safetensors.torch.save_file({"w": torch.tensor(weight)}, "w.safetensors")


@pytest.fixture
def with_weights(sweep, monkeypatch):
    monkeypatch.chdir(sweep.folder)
    (sweep.folder / "models.py").write_text(FACTORIES)
    save_weights(0)
    return lambda name, **more: sweep.write(
        m=[2, 20], networks=[{"kind": "module", "factory": f"models.py:{name}", **more}]
    )


@pytest.mark.parametrize("factory", ["by_numpy", "by_torch", "by_safetensors"])
def test_a_change_in_a_file_that_code_opens_is_noticed(with_weights, factory):
    sweep = with_weights(factory)
    sweep.run()
    assert "Nothing to compute" in sweep.run()
    save_weights(1)
    assert f"network '{factory}' no longer gives the results" in sweep.run(status=2)


def test_a_file_named_in_args_is_hashed_and_travels(with_weights, tmp_path):
    sweep = with_weights("given", args={"path": "w.npy"})
    sweep.run()
    cells, copy = make_plan(read_spec(sweep.spec)).cell_ids, snapshot(read_spec(sweep.spec), tmp_path / "job")
    save_weights(1)
    assert "args.path" in sweep.run(status=2)
    assert make_plan(read_spec(copy)).cell_ids == cells


def test_an_output_that_is_moved_with_its_inputs_replays(with_weights, tmp_path):
    sweep = with_weights("given", args={"path": "w.npy"})
    sweep.run()
    row = sweep.rows().iloc[0]
    moved = shutil.move(sweep.folder, tmp_path / "else where")
    assert sweep.command("replay", moved / "out", row.trial_id).output.count(repr(float(row.rre))) == 2


def test_files_with_different_columns_load_together_in_any_reader(sweep):
    (sweep.folder / "mine.py").write_text("def shrink(decoder, problem, z):\n    return {'z': z, 'size': 7}\n")
    sweep.write().run()
    sweep.write(solvers=[{"kind": "lm"}, *MINE]).run()
    for frame in (gcs_analysis.load(sweep.out), sweep.rows(), polars.read_parquet(sweep.out / "results").to_pandas()):
        assert frame.stats_size.notna().tolist() == (frame.solver == "shrink").tolist() and len(frame) == 12
