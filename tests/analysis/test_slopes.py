import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from gcs_analysis import Figure, draw, load
from gcs_analysis.stats.slopes import slopes
from gcs_ray import InputError
from gcs_ray.cli import main


def frame_of(rng, exponents, trials=20):
    """Each trial has a level of its own at every m, as an image would."""
    index = pd.MultiIndex.from_product([exponents, [10, 30, 100, 300], range(trials)], names=["noise", "m", "trial"])
    frame = index.to_frame(index=False).assign(status="converged", planned=trials, adaptive=False, psnr=1.0)
    scatter = rng.normal(size=trials)[frame.trial] + 0.3 * rng.normal(size=len(frame))
    return frame.assign(cell_id=frame.groupby(["noise", "m"]).ngroup(), rre=frame.m**frame.noise * np.exp(scatter))


def test_a_slope_is_that_of_the_geometric_means_and_its_interval_covers():
    frame = frame_of(np.random.default_rng(0), np.linspace(-1, -0.1, 200))
    table = slopes(frame)
    means = np.log(frame.rre).groupby([frame.m, frame.noise]).mean().unstack()
    np.testing.assert_allclose(table.slope, np.polyfit(np.log(means.index), means, 1)[0])
    assert 0.9 < table.noise.between(table.slope_low, table.slope_high).mean() < 0.99


def test_what_has_no_slope():
    frame = frame_of(np.random.default_rng(0), [-0.5])
    assert slopes(frame[frame.m == 10]).slope.isna().all()
    with pytest.raises(InputError, match="logarithmic"):
        slopes(frame, score="psnr")


def test_the_table_and_the_figure_show_each_curves_slope(sweep):
    for solver, exponent in (("lm", -0.5), ("adam", -1.0)):
        for m in (10, 20, 30):
            sweep.cell(m, [m**exponent, 2 * m**exponent], solver=solver)
    out = sweep.write()
    printed = CliRunner().invoke(main, ["table", str(out), "--slopes", "--format", "csv"]).stdout
    assert list(pd.read_csv(io.StringIO(printed)).slope) == pytest.approx([-0.5, -1])
    drawing = draw(load(out), Figure(slope=True))
    (ax,) = drawing.canvas.axes
    assert list(drawing.numbers.slope) == pytest.approx([-0.5] * 3 + [-1] * 3) and ax.get_xscale() == "log"
    assert [text.get_text() for text in ax.artists[0].get_texts()] == ["-0.50", "-1.00"]


def test_a_failed_trial_does_not_flatten_a_figure_of_slopes(sweep):
    for m in (10, 20):
        sweep.cell(m, [1e-3 / m] * 29 + [0.5 if m == 10 else 2e-3 / m])
    frame = load(sweep.write())
    plain, fitted = draw(frame), draw(frame, Figure(slope=True))
    assert plain.canvas.axes[0].get_ylim()[1] > 0.5 and fitted.canvas.axes[0].get_ylim()[1] < 1e-3
    assert list(fitted.numbers.gmean) == list(plain.numbers.gmean)
    assert [note.partition(",")[0] for note in fitted.notes] == ["Not shown: 1 of 60 dots"]


def test_a_slope_is_fitted_past_the_transition_to_the_trials_that_were_recovered(sweep):
    for m, failures in ((12, 10), (16, 2), (24, 6), (40, 2), (80, 0), (160, 1), (320, 0)):
        magnified = 3 if m < 20 else 1
        sweep.cell(m, [0.7] * failures + [magnified * 0.01 * m**-0.5] * (10 - failures), true_residual=0.001)
    row = slopes(load(sweep.write())).squeeze()
    assert row[["trials", "from", "to", "slope"]].tolist() == pytest.approx([8, 40, 320, -0.5])
