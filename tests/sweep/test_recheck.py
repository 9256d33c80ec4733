"""Stored trials are computed again before they are reused: changes are noticed, and rounding or chance is no change."""

import numpy as np
import pandas as pd
import pytest

import gcs_analysis
from gcs_ray.sweep.execute import worker

CODE = """
import os, numpy as np, torch

def setting(name):
    return float(np.loadtxt(os.path.join(os.path.dirname(__file__), name + ".txt")))

def back_projected(problem):
    return problem.operator.adjoint(problem.target)

def steady(decoder, problem, z, weight=1.0):
    return weight * setting("scale") * back_projected(problem)

def only_at_large_m(decoder, problem, z):
    return torch.where(problem.target[:, 6:].any(1, keepdim=True), setting("scale"), 1.0) * back_projected(problem)

def seeded(decoder, problem, z):
    return setting("scale") * back_projected(problem) + torch.randn(len(z), decoder.n) + np.random.rand()

def unseeded(decoder, problem, z):
    return back_projected(problem) + torch.tensor(np.random.default_rng().normal(size=(len(z), 1)))

def chaotic(decoder, problem, z):
    x = (setting("scale") * back_projected(problem)).sigmoid()
    for _ in range(200):
        x = 4 * x * (1 - x)
    return x

def size(truth, estimate):
    return setting("unit") * estimate.flatten(1).norm(dim=1)
"""
SQUARE = [{"kind": "random", "widths": [3, 16, 64], "shape": [8, 8]}]


class Project:
    def __init__(self, sweep):
        self.sweep = sweep
        (sweep.folder / "mine.py").write_text(CODE)
        self.set(scale=1, unit=1)

    def set(self, **settings):
        for name, value in settings.items():
            (self.sweep.folder / f"{name}.txt").write_text(repr(value))

    def run(self, name, *words, status=0, args=None, **changes):
        solver = {"kind": "custom", "function": f"mine.py:{name}", "returns": "signal"} | (
            {"args": args} if args else {}
        )
        spec = {"trials": 4, "networks": SQUARE, "solvers": [solver, {"kind": "lm"}]}
        return self.sweep.write(**spec | changes).run(*words, status=status)


@pytest.fixture
def project(sweep):
    return Project(sweep)


@pytest.fixture
def change_machine(monkeypatch):
    return lambda: monkeypatch.setattr(worker, "describe_machine", lambda device: "another processor")


@pytest.mark.parametrize("name", ["steady", "only_at_large_m", "seeded", "chaotic"])
def test_a_file_opened_by_a_built_path_is_noticed_and_computed_anew_with_update(new_sweep, name):
    project, fresh = Project(new_sweep()), Project(new_sweep("fresh"))
    project.run(name)
    assert project.run(name).startswith("Nothing to compute")
    for one in (project, fresh):
        one.set(scale=1.001)
    for words in ((), ("--dry-run",)):
        assert f"solver '{name}' no longer gives the results" in project.run(name, *words, trials=5, status=2)
    assert "Computed 8;" in project.run(name, "--update")
    assert project.run(name).startswith("Nothing to compute")
    fresh.run(name)
    ours, theirs = (gcs_analysis.load(one.sweep.out).sort_values(["solver", "m", "trial"]) for one in (project, fresh))
    assert ours.rre.tolist() == theirs.rre.tolist() and len(project.sweep.rows(everything=True)) == 24


def test_a_new_value_on_an_axis_joins_the_latest_edition(project):
    project.run("steady", args={"weight": [1, 2]})
    project.set(scale=2)
    project.run("steady", "--update", args={"weight": [1, 2]})
    assert "Computed 8;" in project.run("steady", args={"weight": [1, 2, 3]})
    assert gcs_analysis.load(project.sweep.out).query("solver == 'steady'").solver_edition.tolist() == [2] * 24


@pytest.mark.parametrize(("name", "scale"), [("steady", 1.1), ("seeded", 3.0)])
def test_a_change_is_noticed_on_another_machine(project, change_machine, name, scale):
    project.run(name)
    change_machine()
    project.set(scale=scale)
    assert "no longer gives the results" in project.run(name, status=2)


@pytest.mark.parametrize(("name", "can_tell"), [("steady", True), ("seeded", True), ("chaotic", False)])
def test_other_rounding_is_no_change(project, change_machine, name, can_tell):
    project.run(name)
    change_machine()
    project.set(scale=1 + 1e-7)
    said = project.run(name, trials=5)
    assert "Computed 4;" in said and ("Cannot tell" not in said) == can_tell


def test_chance_is_no_change(project):
    project.run("unseeded")
    said = project.run("unseeded", "--update")
    assert "Cannot tell whether the solver 'unseeded'" in said and "Nothing to compute" in said


def test_a_metric_that_reads_a_changed_file_is_filled_in_again_and_nothing_else_is_computed(project):
    project.run("steady", metrics=["mine.py:size"])
    before = project.sweep.rows()
    project.set(unit=2)
    assert "metric 'size' no longer gives" in project.run("steady", metrics=["mine.py:size"], status=2)
    assert "Computed 0;" in project.run("steady", "--update", metrics=["mine.py:size"])
    np.testing.assert_allclose(project.sweep.rows()["size"], 2 * before["size"])
    assert project.run("steady", metrics=["mine.py:size"]).startswith("Nothing to compute")


def test_code_that_no_longer_runs_stops_the_run(project):
    project.run("steady")
    (project.sweep.folder / "scale.txt").unlink()
    assert "scale.txt" in project.run("steady", status=1)


def pictured_errors(rows):
    return [np.linalg.norm(x - x_hat) / np.linalg.norm(x) for x, x_hat in zip(rows.x_true, rows.x_hat, strict=True)]


def test_what_is_filled_in_belongs_to_the_stored_solution_even_after_the_grid_has_changed(project):
    project.run("seeded", pictures=0)
    project.run("seeded", pictures=0, trials=6)
    before = project.sweep.rows().query("m == 20").reset_index(drop=True)
    project.run("seeded", pictures=5, trials=6, m=[20])
    project.run("seeded", pictures=5, trials=6, m=[20], metrics=["mine.py:size"])
    rows = project.sweep.rows()
    pd.testing.assert_series_equal(rows.rre, before.rre, check_exact=True)
    rows = rows.query("trial < 5")
    np.testing.assert_allclose(pictured_errors(rows), rows.rre, atol=1e-6)
    np.testing.assert_allclose(rows.x_hat.map(np.linalg.norm), rows["size"], rtol=1e-6)


def test_nothing_is_filled_in_from_another_solution(project):
    project.run("unseeded", pictures=0)
    assert "get no images" in project.run("unseeded", pictures=2)
    rows = project.sweep.rows().query("trial < 2").dropna(subset="x_hat")
    np.testing.assert_allclose(pictured_errors(rows), rows.rre, rtol=2e-3, atol=1e-6)
    assert "Nothing to compute" in project.run("unseeded", pictures=2)
    assert "size cannot be filled in" in project.run("unseeded", metrics=["mine.py:size"], status=1)


def test_replay_repeats_a_solver_that_draws_from_the_global_generators(project):
    project.run("seeded")
    row = project.sweep.rows().query("solver == 'seeded'").iloc[-1]
    assert project.sweep.command("replay", project.sweep.out, row.trial_id).output.count(repr(float(row.rre))) == 2
