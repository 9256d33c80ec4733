import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

import gcs_analysis
import gcs_ray


def custom(function, **more):
    return [{"kind": "custom", "function": function, **more}]


def test_it_may_return_signals_outside_the_range(trials):
    def inverse(decoder, problem, z):
        return (torch.linalg.pinv(problem.operator.matrix) @ problem.target[..., None]).reshape(len(z), -1)

    rows = trials(solvers=custom(inverse, returns="signal"), m=[10, 40], trials=100)
    # A random subspace of m dimensions holds m / n of a signal's energy.
    assert (rows.rre**2).groupby(rows.m).mean().tolist() == pytest.approx([0.75, 0], abs=0.03)
    assert set(rows.status) == {"finished"} and rows.z.isna().all() and (rows.residual < 1e-9).all()


def test_it_sees_the_noise_and_reports_how_it_went(trials):
    def talkative(decoder, problem, z, noise):
        status = ["converged", "stalled", "max_iterations"][: len(z)]
        found = {"z": z, "status": status, "iterations": 2, "trace": [z[:, 0], z[:, 1]]}
        return found | {"level": problem.noise, "sigma": problem.sigma, "option": noise}

    # Under so much noise any z fits, so the solver's own status stands.
    measurements = [{"kind": "gaussian", "noise": 40}]
    rows = trials(solvers=custom(talkative, args={"noise": 7}), measurements=measurements, m=16)
    assert rows.status.tolist() == ["converged", "stalled", "max_iterations"]
    np.testing.assert_allclose(rows[["stats_level", "stats_sigma", "stats_option", "iterations"]], [[40, 10, 7, 2]] * 3)
    np.testing.assert_array_equal(np.stack(rows.trace), np.stack(rows.z)[:, :2])


def test_its_randomness_does_not_depend_on_its_batch(trials):
    def wander(decoder, problem, z, keys):
        return z + sum(keys.normal(decoder.k, draw=step) for step in range(3))

    alone, together = (trials(solvers=custom(wander), batch_size=size) for size in (1, 6))
    assert alone.rre.tolist() == together.rre.tolist() and alone.rre.is_unique


def test_lists_in_args_are_numeric_axes(tmp_path, no_figures):
    def scale(decoder, problem, z, factor=1.0, noise=None, taps=(1,)):
        return {"z": factor * z, "seen": factor + noise + sum(taps)}

    args = {"factor": [0.5, 2], "noise": {"sweep": [10, 20]}, "taps": [100, 200]}
    spec = {
        "trials": 1,
        "m": 9,
        "networks": [{"kind": "random", "widths": [2, 20]}],
        "solvers": custom(scale, args=args),
    }
    gcs_ray.run(spec | {"measurements": [{"kind": "gaussian", "noise": 0.25}]}, out=tmp_path, local=True)
    frame = gcs_analysis.load(tmp_path)
    assert len(frame) == 4 and (frame.stats_seen == frame.solver_factor + frame.solver_noise + 300).all()
    assert set(frame.noise) == {0.25}
    drawing = gcs_analysis.draw(frame, gcs_analysis.Figure(x="solver_factor"))
    assert drawing.numbers.solver_factor.tolist() == [0.5, 2, 0.5, 2]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda decoder, problem, z: decoder(z), 'give returns = "signal"'),
        (lambda decoder, problem, z: None, "as numbers"),
        (lambda decoder, problem, z: {"z": z, "status": "done"}, "'done' is not known"),
        (lambda decoder, problem, z: {"latent": z}, 'as "z"'),
    ],
)
def test_a_wrong_result_is_named(trials, function, message):
    with pytest.raises(AssertionError, match=message):
        trials(solvers=custom(function))


def test_the_guide_to_own_methods_runs(manual, no_figures):
    names = {"__name__": "__main__"}
    for code in manual("how-to/own-methods.md").blocks("python"):
        exec(code, names)
    frame = gcs_analysis.load("runs/first")
    residuals = frame[frame.solver == "descend"].pivot(index=["m", "trial"], columns="solver_steps", values="residual")
    assert residuals[100].mean() < residuals[10].mean() and frame[["ssim", "sharpness"]].notna().all(axis=None)
    assert frame[frame.solver == "back_projection"].stats_norm.gt(0).all()


def test_the_guides_functions_work_from_a_file(manual, trials):
    page = manual("how-to/own-methods.md")
    Path("methods.py").write_text("\n\n".join(page.blocks("python")[:3]), "utf-8")
    rows = trials(**tomllib.loads(page.blocks("toml")[0]), metrics=["methods.py:sharpness"], m=20)
    assert len(rows) == 2 * 3 and rows.sharpness.gt(0).all()
