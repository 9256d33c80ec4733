import csv
import io

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

from gcs_analysis import compare, diagnose, load, render, summarise, transitions
from gcs_analysis.stats.intervals import wilson
from gcs_ray.cli import main
from gcs_ray.runtime.errors import InputError

WON, LOST = 1e-9, 0.5


def test_the_summary_agrees_with_scipy(sweep):
    errors = np.random.default_rng(0).lognormal(-10, 3, 25)
    row = summarise(load(sweep.cell(20, list(errors)).write()), threshold=1e-4, confidence=0.9).iloc[0]
    assert (row["gmean"], row["gsd"]) == pytest.approx((stats.gmean(errors), stats.gstd(errors)))
    low, high = stats.ttest_1samp(np.log(errors), 0).confidence_interval(0.9)
    assert 0 <= low - np.log(row["gmean_low"]) < 0.15 * (high - low)
    assert 0 <= np.log(row["gmean_high"]) - high < 0.15 * (high - low)
    assert (row["success_low"], row["success_high"]) == pytest.approx(wilson((errors < 1e-4).sum(), np.array(25), 0.9))
    assert row["gsd_low"] < row["gsd"] < row["gsd_high"]


def test_the_interval_of_a_mean_holds_only_values_that_the_score_can_have(sweep):
    spread = {"iterations": [5, 5, 900, 5], "psnr": [-3.0, 1.0, 9.0, 2.0], "ssim": [0.99, 0.99, 0.2, 0.99]}
    frame = load(sweep.cell(20, [WON, WON, LOST, WON], **spread).write())
    iterations, psnr, ssim = (summarise(frame, score=name).iloc[0] for name in spread)
    assert iterations["mean_low"] == 0 and iterations["mean_high"] > iterations["mean"] == 228.75
    assert psnr["mean_low"] <= stats.ttest_1samp(spread["psnr"], 0).confidence_interval().low < 0
    assert -1 < ssim["mean_low"] < ssim["mean"] < ssim["mean_high"] == 1


def test_errors_nans_zeros_and_unfinished_trials_are_counted(sweep):
    frame = load(sweep.cell(20, [None, np.nan, np.inf, 0.0, 1e-2], planned=8).write())
    table = summarise(frame)
    counts = table[["trials", "pending", "errors", "nans", "zeros", "successes"]].iloc[0]
    assert list(counts) == [5, 3, 1, 2, 1, 1]
    assert table["gmean"][0] == pytest.approx(np.sqrt(1e-16 * 1e-2), rel=1e-9, abs=0)
    assert all(words in render(table) for words in ("3 trials to go", "1 trial ended in an error", "1e-16"))


def test_success_on_the_latent_leaves_out_solvers_without_one(sweep):
    sweep.cell(20, [6e-6, 1e-6]).cell(20, [WON], solver="lasso", latent_rre=None)
    frame = load(sweep.write())
    table = summarise(frame, on="latent_rre")
    assert list(table["trials"]) == [2, 0]
    assert table["success"][0] == 0.5
    assert "1 trial without a finite latent_rre" in render(table)
    with pytest.raises(InputError, match="no trial has a latent_rre"):
        summarise(frame[frame["solver"] == "lasso"], on="latent_rre")


def test_every_axis_that_varies_is_kept_unless_pooled(sweep):
    for seed in (0, 1):
        for k in (5, 10):
            config = {"seed": seed, "network_widths": [k, 4 * k]}
            sweep.cell(20, [WON if seed else LOST], k=k, n=4 * k, config=config)
    frame = load(sweep.write())
    assert list(summarise(frame).columns[:4]) == ["k", "seed", "m", "trials"]
    assert list(summarise(frame, pool=["seed"])["success"]) == [0.5, 0.5]
    assert list(summarise(frame, pool=["k"])["success"]) == [0, 1]


def test_transitions_of_curves_on_different_grids(sweep):
    for solver, ms in (("lm", (10, 20)), ("adam", (50, 90))):
        for m, wins in zip(ms, (2, 8), strict=True):
            sweep.cell(m, [WON] * wins + [LOST] * (10 - wins), solver=solver)
    table = transitions(load(sweep.write()))
    assert list(table["solver"]) == ["lm", "lm", "adam", "adam"]
    assert list(table["m"]) == pytest.approx([15, np.inf, 70, np.inf])


def test_a_paired_comparison_agrees_with_scipy(sweep):
    rng = np.random.default_rng(0)
    a = rng.lognormal(-12, 3, 30)
    b = a * rng.lognormal(2, 1, 30)
    sweep.cell(20, list(a), solver="a").cell(20, [*b, WON], solver="b").cell(40, [WON], solver="b")
    row = compare(load(sweep.write()), "solver", "a", "b").squeeze()
    only_a, only_b = ((a < 1e-5) & (b >= 1e-5)).sum(), ((b < 1e-5) & (a >= 1e-5)).sum()
    assert (row["pairs"], row["only_a"], row["only_b"]) == (30, only_a, only_b)
    assert row["p_value"] == pytest.approx(stats.binomtest(only_a, only_a + only_b).pvalue)
    assert row["ratio"] == pytest.approx(stats.gmean(a / b)) and np.isnan(row["ratio_low"])


def test_under_noise_the_ratio_of_errors_has_students_interval(sweep):
    a, b = np.random.default_rng(0).lognormal(-3, 0.3, (2, 30))
    sweep.cell(20, list(a), solver="a", true_residual=0.1).cell(20, list(b), solver="b", true_residual=0.1)
    row = compare(load(sweep.write()), "solver", "a", "b").squeeze()
    expected = np.exp(stats.ttest_rel(np.log(a), np.log(b)).confidence_interval())
    assert (row["ratio_low"], row["ratio_high"]) == pytest.approx(expected)


def test_a_comparison_matches_the_other_axes(sweep):
    for position, coherence in ((0.0, 0.8), (1.0, 0.9)):
        blend = {"network_position": position}
        sweep.cell(20, [LOST, WON], solver="adam", config=blend, coherence=coherence)
        for restarts, errors in ((0, [LOST, WON]), (5, [WON, WON])):
            sweep.cell(20, errors, config={**blend, "solver_restarts": restarts}, coherence=coherence)
    frame = load(sweep.write())
    table = compare(frame, "solver", "lm", "adam", pool=["coherence"])
    assert table[["solver_restarts", "pairs", "difference"]].values.tolist() == [[0, 4, 0], [5, 4, 0.5]]
    assert list(compare(frame, "network_position", 0, 1)["pairs"]) == [2, 2, 2]
    with pytest.raises(InputError, match="more than once"):
        compare(frame, "solver", "lm", "adam", pool=["solver_restarts"])
    with pytest.raises(InputError, match="cannot be paired"):
        compare(frame, "m", 20, 40)


@pytest.mark.parametrize(
    ("verdict", "rre", "residual", "true_residual"),
    [
        ("recovered", 1e-9, 1e-9, 0.0),
        ("stalled", 0.5, 0.2, 0.0),
        ("stalled", 5e-5, 8e-6, 0.0),
        ("too_few", 0.5, 1e-12, 0.0),
        ("noise_limited", 0.006, 0.009, 0.01),
        ("stalled", 0.5, 0.1, 0.01),
        ("too_few", 0.5, 0.001, 0.01),
        ("nans", np.nan, np.nan, 0.0),
        ("errors", None, None, None),
    ],
)
def test_a_stalled_solver_is_told_from_too_few_measurements(sweep, verdict, rre, residual, true_residual):
    sweep.cell(20, [rre], residual=residual, true_residual=true_residual)
    assert diagnose(load(sweep.write()))[verdict].tolist() == [1]


def test_labels_stay_text_in_every_format(sweep):
    for name in ("=1+1", "<script>a|b", r"$x_1$ 5% \input{f}", '[a],"b"\nc'):
        sweep.cell(20, [0.1], solver=name, psnr=-3.0)
    table = summarise(load(sweep.write()), score="psnr")
    rows = list(csv.DictReader(io.StringIO(render(table, "csv"))))
    assert [row["solver"] for row in rows] == ["'=1+1", "<script>a|b", r"$x_1$ 5% \input{f}", '[a],"b"\nc']
    assert float(rows[0]["mean"]) == -3
    assert r"| &lt;script>a\|b " in render(table, "markdown")
    assert r"\$x\_1\$ 5\% \textbackslash{}input\{f\} &" in render(table, "latex")
    assert '\n{[}a{]},"b" c &' in render(table, "latex")


def test_the_command_takes_its_threshold_from_the_adaptive_rule(sweep):
    sweep.cell(20, [0.1, 0.1]).cell(40, [1e-3, 1e-3]).cell(40, [0.1, 0.1], solver="adam")
    out = str(sweep.write(adaptive={"precision": 5, "threshold": 0.01}))

    def table(*arguments):
        return CliRunner().invoke(main, ["table", out, "--format", "csv", *arguments])

    def column(name, *arguments):
        return [float(row[name]) for row in csv.DictReader(io.StringIO(table(*arguments).stdout))]

    assert column("success") == [0, 1, 0]
    assert column("success", "--threshold", "1", "--where", "m=40") == [1, 1]
    assert column("m", "--transitions", "--rate", "0.5", "--where", "solver=lm") == [30]
    assert column("difference", "--compare", "solver", "lm", "adam") == [1]
    assert column("stalled", "--failures") == [2, 0, 2]
    assert "Adaptive sweep" in table().stderr
    for wrong in (
        ["--rate", "0.5"],
        ["--transitions", "--rate", "50"],
        ["--threshold", "0"],
        ["--where", "m"],
    ):
        assert table(*wrong).exit_code == 2
