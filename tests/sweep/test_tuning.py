"""Options are chosen on some signals, and reported on others."""

import itertools

import numpy as np
import pandas as pd
import pytest

import gcs_analysis
from gcs_ray.solvers.custom import CustomSolver
from gcs_ray.sweep.execute.schedule import Schedule

# Under `identity` the error is |gain - 1|, and below `dim` the signal's brightness shifts the best gain to 2.
SOLVER = """
def scaled(decoder, problem, z, gain=1.0, offset=0.0, dim=0.0):
    b = problem.target
    return gain * b / (1 + (b.mean(1, keepdim=True) < dim)) * 1.01 + offset
"""
GAINS = [0.5, 1.0, 2.0, 4.0]


class Stop(Exception):
    pass


def stopping_after(count, function):
    calls = itertools.count()

    def call(*arguments):
        if next(calls) == count:
            raise Stop
        return function(*arguments)

    return call


def scaled(name="scaled", **args):
    return {"kind": "custom", "name": name, "function": "mine.py:scaled", "needs": "none", "args": args}


@pytest.fixture
def study(sweep):
    rng = np.random.default_rng(0)
    (sweep.folder / "mine.py").write_text(SOLVER)
    np.save(sweep.folder / "dim.npy", rng.uniform(0, 0.4, (4, 8, 8)))
    np.save(sweep.folder / "bright.npy", rng.uniform(0.6, 1, (6, 8, 8)))
    signals = [{"kind": "dataset", "name": name, "data": f"{name}.npy"} for name in ("dim", "bright")]
    spec = {"trials": 6, "networks": None, "measurements": [{"kind": "identity"}], "signals": signals}
    spec |= {"solvers": [scaled(gain=GAINS, dim=0.5), scaled("plain")], "tune": {"options": ["gain"], "signal": "dim"}}
    return lambda **changes: sweep.write(**spec | changes)


def test_the_choice_is_made_on_the_first_signals_and_only_the_winner_meets_the_second(study):
    sweep = study(tune={"options": ["gain"], "signal": "dim", "trials": 4})
    assert "left    28 trials" in sweep.run("--dry-run")
    sweep.run()
    assert len(sweep.rows(everything=True)) == 4 * len(GAINS) + 6 + 6
    frame = gcs_analysis.load(sweep.out)
    assert set(frame.signal) == {"bright"} and frame.current.all()
    # On the reported images a gain of 1 would have been best.
    tuned = frame[frame.solver == "scaled"]
    assert list(tuned.tuned_gain) == [2] * 6 and list(tuned.rre) == pytest.approx([1.02] * 6)
    tried = gcs_analysis.load(sweep.out, tuning=True)
    assert tried.groupby("solver_gain").rre.mean().tolist() == pytest.approx([0.7475, 0.495, 0.01, 1.02])
    assert "Nothing to compute" in sweep.run() and "finished" in sweep.command("status", sweep.out).output
    assert "delete 0 of 28 rows" in sweep.command("prune", sweep.out).output
    assert "delete 22 of 28 rows" in sweep.command("prune", sweep.out, "--where", "solver=scaled").output


def test_a_wider_grid_computes_only_what_is_new_and_the_edge_is_named(study):
    sweep = study(solvers=[scaled(gain=[0.5, 1.0], dim=0.5)])
    sweep.run()
    assert "The best gain of scaled is the largest that was tried" in sweep.command("table", sweep.out).output
    assert "Computed 18;" in study(solvers=[scaled(gain=GAINS, dim=0.5)]).run()
    output = sweep.command("table", sweep.out).output
    assert "that was tried" not in output and "Left out: 6 stored rows" in output


def test_each_curve_and_m_has_its_own_choice_and_stays_one_curve(study):
    alphas, bright = [1e-4, 1e-2, 0.3, 3.0], [{"kind": "dataset", "data": "bright.npy"}]
    spec = {"m": [16, 128], "signals": bright, "measurements": [{"kind": "gaussian", "noise": 2.0}]}
    spec["solvers"] = [{"kind": "lasso", "alpha": alphas, "basis": ["dct-2d", "pixel"]}]
    (sweep := study(**spec, tune=None)).run()
    everything = gcs_analysis.load(sweep.out)
    means = everything[everything.trial < 2].groupby(["solver_basis", "m", "solver_alpha"]).psnr.mean()
    best = means.unstack().idxmax(axis=1)
    assert best.nunique() > 1
    assert "Computed 0;" in study(**spec, tune={"options": ["alpha"], "trials": 2}).run()
    frame = gcs_analysis.load(sweep.out).query("current")
    table = gcs_analysis.summarise(frame)
    assert list(table.columns[:3]) == ["solver_basis", "tuned_alpha", "m"] and set(table.trials) == {4}
    assert table.set_index(["solver_basis", "m"]).tuned_alpha.to_dict() == best.to_dict() and not table.pending.any()
    assert not set(frame["item"]) & set(gcs_analysis.load(sweep.out, tuning=True)["item"])


def test_pictures_are_of_reported_trials(study):
    sweep = study(signals=[{"kind": "dataset", "data": "bright.npy"}], tune={"options": ["gain"], "trials": 2})
    sweep.run()
    assert sweep.rows().dropna(subset="x_hat").trial.tolist() == [2, 2]


def test_tuning_a_finished_sweep_fills_in_the_pictures_of_its_first_reported_trials(study):
    signals = [{"kind": "dataset", "data": "bright.npy"}]
    (sweep := study(signals=signals, tune=None)).run()
    before = sweep.rows()
    said = study(signals=signals, tune={"options": ["gain"], "trials": 2}).run()
    assert "Filling in images for 2 stored trials" in said and "Computed 0;" in said
    assert sweep.rows(everything=True).rre.tolist() == before.rre.tolist()
    assert gcs_analysis.load(sweep.out, images=True).dropna(subset="x_hat").trial.tolist() == [2, 2]


def test_a_sweep_that_is_still_tuning_says_so_and_shows_no_tuning_trial(study, monkeypatch):
    monkeypatch.setattr(Schedule, "next_for", stopping_after(3, Schedule.next_for))
    with pytest.raises(Stop):
        (sweep := study()).run()
    table = sweep.command("table", sweep.out, "--methods")
    assert "trials for tuning to go" in table.output and "| scaled" not in table.output
    assert sweep.command("report", sweep.out).exit_code == 0
    sweep.run()
    assert gcs_analysis.load(sweep.out).tuned_gain.dropna().tolist() == [2] * 6


def test_a_candidate_that_fails_loses(study):
    sweep = study(solvers=[scaled("other", gain=[1e308, 3.0])])
    sweep.run()
    assert gcs_analysis.load(sweep.out).query("solver == 'other'").tuned_gain.tolist() == [3] * 6


def test_a_finished_sweep_is_left_alone_by_a_new_revision(study, monkeypatch):
    (sweep := study()).run()
    before = sweep.rows()
    monkeypatch.setattr(CustomSolver, "revision", CustomSolver.revision + 1)
    assert "Nothing to compute" in sweep.run()
    pd.testing.assert_frame_equal(sweep.rows(), before)


def dataset(name, data, **options):
    return {"kind": "dataset", "name": name, "data": data, **options}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tune": {"options": ["gain"]}}, "say what to tune on"),
        ({"tune": {"options": ["gian"], "signal": "dim"}}, "Did you mean 'gain'"),
        ({"tune": {"options": ["gain"], "signal": "din"}}, "Did you mean 'dim'"),
        ({"tune": {"options": ["gain"], "signal": "dim", "on": "psrn"}}, "Did you mean 'psnr'"),
        ({"tune": {"options": ["gain"], "trials": 6}}, "must be fewer than"),
        ({"tune": {"options": ["gain"], "trials": 2}}, "'dim' has 4 images for 6 trials"),
        ({"solvers": [scaled()]}, "no solver has an option with several values"),
        ({"signals": [dataset("dim", "dim.npy")]}, "is the only signal"),
        ({"signals": [dataset("dim", "dim.npy"), dataset("b", "dim.npy", index=1)]}, "1 of the images in 'dim'"),
        ({"adaptive": {"precision": 1}}, "not both"),
    ],
)
def test_what_would_be_unfair_or_makes_no_sense_is_refused(study, changes, message):
    assert message in study(**changes).run(status=2)


def test_a_sweep_whose_tuning_finds_no_finite_score_fails_each_time(study):
    sweep = study(metrics=["scores.py:nothing"], tune={"options": ["gain"], "signal": "dim", "on": "nothing"})
    (sweep.folder / "scores.py").write_text("def nothing(x, x_hat):\n    return x.flatten(1)[:, 0] * float('nan')")
    assert all("found no finite nothing for 1 of" in sweep.run(status=1) for _ in range(2))
    assert set(sweep.rows().solver) == {"plain"}
