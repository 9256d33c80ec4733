"""Solvers report their iterates, and a sweep keeps their errors."""

import time

import numpy as np
import pandas as pd
import pytest
import torch

import gcs_analysis
import gcs_ray
from gcs_ray.contracts import iterates


def custom(function, **options):
    return [{"kind": "custom", "function": function, "returns": "signal", **options}]


def closing_in(decoder, problem, z, steps=200):
    """Under `identity`, b is the truth, so the error after t iterations is 0.95^t."""
    gcs_ray.report_iterate(torch.zeros_like(problem.target), steps=0)
    for step in range(1, steps + 1):
        x = (1 - 0.95**step) * problem.target
        assert gcs_ray.report_iterate(x) is None
    return x


def one_at_a_time(decoder, problem, z):
    for trial, b in enumerate(problem.target.numpy()):
        with iterates.only_trials([trial]):
            for step in range(201):
                gcs_ray.report_iterate((1 - 0.95**step) * b[None], steps=int(step > 0))
                with iterates.unreported():
                    gcs_ray.report_iterate(z)
    return (1 - 0.95**200) * problem.target


def after_the_fact(decoder, problem, z):
    """In two stages of 100 iterations, as with a restart."""
    counts, batch = np.append(iterates.kept_iterations(99), 100), len(z)
    trials, steps = np.repeat(np.arange(batch), len(counts)), np.tile(counts, batch)
    for before in (0, 100):
        points = torch.tensor(1 - 0.95 ** (before + steps))[:, None] * problem.target[trials]
        iterates.report_recorded(2 * points, trials, steps, steps / 8, decode=lambda doubled: doubled / 2)
    return (1 - 0.95**200) * problem.target


@pytest.mark.parametrize("solver", [closing_in, one_at_a_time, after_the_fact])
def test_the_history_has_the_true_error_of_each_kept_iterate(trials, solver):
    rows = trials(history=True, measurements=[{"kind": "identity"}], solvers=custom(solver))
    for row in rows.itertuples():
        points = pd.DataFrame(list(row.history))
        np.testing.assert_allclose(points[["rre", "residual"]], np.c_[(0.95**points.iterations,) * 2], rtol=1e-8)
        assert points.iloc[-1][["iterations", "rre", "psnr"]].tolist() == [200, row.rre, row.psnr]
        assert points.seconds.is_monotonic_increasing
        if solver is after_the_fact:
            np.testing.assert_allclose(points.seconds[:-1], points.iterations[:-1] / 8)
        else:
            assert points.iterations.tolist() == [*iterates.kept_iterations(200), 200] and len(points) < 50


def test_scoring_and_warming_up_are_off_the_clock_and_only_done_if_asked(trials, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def slow_to_show(x):
        clock[0] += 1000
        return x

    def solver(decoder, problem, z):
        clock[0] += 500 * (len(z) == 1)  # Only the first call, which is for one trial, has to compile.
        for active in ([0, 1, 2], [True, False, False]) if len(z) == 3 else ():
            clock[0] += 6
            gcs_ray.report_iterate(z[:0], [False] * 3)
            gcs_ray.report_iterate(lambda active=active: slow_to_show(decoder(z)[active]), active)
        return decoder(z)

    spec = {"m": [6], "solvers": custom(solver, version=1)}
    assert trials(**spec).history.isna().all() and clock == [12]
    rows = trials(history=True, **spec)
    assert [[point["seconds"] for point in points] for points in rows.history] == [[2, 8, 8], [2, 2], [2, 2]]
    assert rows.seconds.sum() == pytest.approx(12)


@pytest.mark.parametrize("kind", ["lm", "adam"])
@pytest.mark.parametrize("precision", ["float32", "float64"], ids=["in torch", "compiled"])
def test_a_built_in_solvers_history_has_its_iterations_and_changes_nothing(trials, kind, precision):
    network = {"kind": "random", "widths": [3, 16, 40], "precision": precision}
    spec = {"networks": [network], "solvers": [{"kind": kind, "max_iterations": 30, "restarts": 2}]}
    rows, plain = trials(history=True, **spec), trials(**spec)
    assert list(rows.rre) == list(plain.rre)
    assert [points[-1]["iterations"] for points in rows.history] == list(rows.iterations)
    assert all(len(points) > 3 and points[0]["rre"] > 1e-3 for points in rows.history)


def test_warming_up_takes_a_few_iterations(trials):
    steps = []

    def solver(decoder, problem, z):
        for _ in range(50):
            steps.append(len(z))
            gcs_ray.report_iterate(decoder(z))
        return decoder(z)

    trials(history=True, m=[6], solvers=custom(solver, version=1))
    assert steps == [1] * 4 + [3] * 50


def test_latents_in_place_of_signals_are_named(trials):
    with pytest.raises(AssertionError, match=r"needs signals of shape \(1, 40\), not \(1, 3\)"):
        trials(history=True, solvers=custom(lambda decoder, problem, z: gcs_ray.report_iterate(z)))


def test_a_history_is_filled_in_later_and_changes_no_result(sweep):
    sweep.write().run()
    before = sweep.rows()
    assert "Filling in history for 6 stored trials" in sweep.write(history=True).run()
    (sweep.folder / "score.py").write_text("def size(truth, estimate):\n    return estimate.norm(dim=1)\n")
    sweep.write(history=True, metrics=["score.py:size"]).run()
    after = sweep.rows()
    pd.testing.assert_frame_equal(*(rows[["trial_id", "rre", "iterations", "seconds"]] for rows in (before, after)))
    assert [points[-1]["rre"] for points in after.history] == list(after.rre)
    assert "history" not in gcs_analysis.load(sweep.out)
    assert gcs_analysis.load(sweep.out, history=True)["history"].notna().all()
