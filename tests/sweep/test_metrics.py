import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from skimage import data as photos
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import gcs_analysis
import gcs_ray
from gcs_ray.solvers.latent.lm import LmSolver

CODE = """
def largest(truth, estimate):
    return (truth - estimate).flatten(1).abs().amax(1)

def signals(decoder, problem, z):
    return problem.operator.adjoint(problem.target)
"""
SQUARE = [{"kind": "random", "widths": [3, 16, 64], "shape": [8, 8]}]


@pytest.mark.parametrize(
    ("axis", "arrange"), [(None, np.s_[..., 1]), (-1, ...), (0, ...)], ids=["grey", "last", "first"]
)
@pytest.mark.parametrize("scale", [None, 1e-4], ids=["8 bits", "tiny floats"])
def test_ssim_and_psnr_are_scikit_images(trials, axis, arrange, scale):
    images = np.stack([photos.astronaut()[top : top + 48 : 2, 200:240:2] for top in (60, 150)])[arrange]
    images = np.moveaxis(images, -1, 1) if axis == 0 else images
    images, peak = (images, 1) if scale is None else (images * scale, np.ptp(images) * scale)

    def reference(truth, estimate, function, **options):
        return [
            function(*pair, data_range=peak, **options) for pair in zip(truth.numpy(), estimate.numpy(), strict=True)
        ]

    rows = trials(
        networks=[{"kind": "random", "widths": [3, images[0].size], "shape": list(images.shape[1:])}],
        measurements=[{"kind": "identity", "snr_db": 15}],
        signals=[{"kind": "dataset", "data": images}],
        solvers=[{"kind": "custom", "function": lambda decoder, problem, z: problem.target, "returns": "signal"}],
        metrics=[
            "ssim",
            {"name": "a", "function": reference, "args": {"function": structural_similarity, "channel_axis": axis}},
            {"name": "b", "function": reference, "args": {"function": peak_signal_noise_ratio}},
        ],
    )
    np.testing.assert_allclose(rows[["ssim", "psnr"]], rows[["a", "b"]], rtol=1e-10)


def test_a_metric_that_is_added_later_is_filled_in(new_sweep):
    solvers = [{"kind": "lm"}, {"kind": "custom", "function": "mine.py:signals", "returns": "signal"}]
    later, whole, metrics = new_sweep("later"), new_sweep("whole"), ["ssim", "mine.py:largest"]
    for sweep in (later, whole):
        (sweep.folder / "mine.py").write_text(CODE)
    later.write(networks=SQUARE, solvers=solvers).run()
    before = later.rows()
    said = later.write(networks=SQUARE, solvers=solvers, metrics=metrics).run()
    assert "Filling in ssim, largest for 12 stored trials" in said and "Computed 0;" in said
    whole.write(networks=SQUARE, solvers=solvers, metrics=metrics).run()
    later.assert_same_rows(whole)
    pd.testing.assert_frame_equal(later.rows()[["seconds", "run"]], before[["seconds", "run"]])

    (later.folder / "mine.py").write_text(CODE.replace(".amax(1)", ".amax(1) * 2"))
    later.write(networks=SQUARE, metrics=metrics)
    assert "another metric called 'largest'" in later.run(status=2)
    later.run("--update")
    frame, old = gcs_analysis.load(later.out, all=True), gcs_analysis.load(whole.out).set_index("trial_id").largest
    assert frame[frame.current].largest.tolist() == (2 * old[frame[frame.current].trial_id]).tolist()
    assert frame[~frame.current].largest.isna().all(), "values of the old version never stand under the new one's name"


def test_images_that_are_asked_for_later_are_filled_in(new_sweep):
    solvers = [{"kind": "lm"}, {"kind": "custom", "function": "mine.py:signals", "returns": "signal"}]
    later, whole = new_sweep("later"), new_sweep("whole")
    for sweep, pictures in ((later, 1), (whole, 2)):
        (sweep.folder / "mine.py").write_text(CODE)
        sweep.write(networks=SQUARE, solvers=solvers, pictures=pictures).run()
    before = later.rows()
    said = later.write(networks=SQUARE, solvers=solvers, pictures=2).run()
    assert "Filling in images for 4 stored trials" in said and "Computed 0;" in said
    images = ["shape", "x_true", "x_hat"]
    pd.testing.assert_frame_equal(later.rows().drop(columns=images), before.drop(columns=images), check_exact=True)
    pd.testing.assert_frame_equal(later.rows()[images], whole.rows()[images], atol=1e-6)
    assert "Nothing to compute" in later.run()


def test_a_newer_revision_does_not_lend_its_images_to_old_rows(sweep, monkeypatch):
    sweep.write(networks=SQUARE, pictures=0).run()
    monkeypatch.setattr(LmSolver, "revision_under", lambda *_: LmSolver.revision + 1)
    assert "Nothing to compute" in sweep.write(networks=SQUARE).run()
    assert sweep.rows().x_hat.isna().all()


def test_any_metric_serves_in_tables_figures_comparisons_and_thresholds(tmp_path):
    def closeness(truth, estimate):
        return torch.cosine_similarity(truth.flatten(1), estimate.flatten(1))

    summary = gcs_ray.run(
        {
            "trials": 12,
            "m": [2, 20],
            "metrics": ["ssim", {"function": closeness, "better": "higher"}],
            "networks": SQUARE,
            "measurements": [{"kind": "gaussian", "noise": 0.01}],
            "solvers": [{"kind": "lm"}, {"kind": "lasso"}],
            "figures": [
                {"name": "a", "y": "ssim"},
                {"name": "b", "y": "success", "on": "closeness", "threshold": 0.99},
            ],
        },
        out=tmp_path,
        local=True,
    )
    assert [Image.open(figure).format for figure in summary.figures] == ["PNG"] * 2
    frame = gcs_analysis.load(summary.out)
    cells = frame.groupby(["solver", "m"], observed=True)
    assert pd.read_csv(tmp_path / "figures/a.csv")["mean"].tolist() == pytest.approx(cells.ssim.mean().tolist())
    rates = cells.closeness.agg(lambda values: (values > 0.99).mean()).tolist()
    assert pd.read_csv(tmp_path / "figures/b.csv").success.tolist() == pytest.approx(rates) and rates[1] == 1
    compared = gcs_analysis.compare(frame, "solver", "lm", "lasso", score="ssim")
    means = cells.ssim.mean()
    assert compared.mean_difference.tolist() == pytest.approx((means["lm"] - means["lasso"]).tolist())


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        (["sim"], "Did you mean 'ssim'"),
        (["ssim"], "needs images"),
        ([{"function": "mine.py:largest", "name": "rre"}], "could be another column"),
        (["mine.py:absent"], "has no 'absent'"),
    ],
)
def test_a_wrong_metric_is_refused(sweep, metrics, message):
    (sweep.folder / "mine.py").write_text(CODE)
    assert message in sweep.write(metrics=metrics).run(status=2)
