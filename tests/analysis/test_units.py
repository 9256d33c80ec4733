"""Items weigh equally, and the item or its group is the unit of every interval and test."""

import numpy as np
import pytest
from scipy import stats

import gcs_ray
from gcs_analysis import (
    Adaptive,
    Figure,
    adaptive_trials,
    compare,
    diagnose,
    draw,
    load,
    methods_table,
    select,
    summarise,
)
from gcs_analysis.stats.intervals import wilson
from gcs_ray.storage.scores import Score
from gcs_ray.sweep.store.demand import _best

TV, LASSO = np.random.default_rng(0).normal([[30], [29]], 1, (2, 12))


def images(sweep, psnr, items, solver="tv", **columns):
    """`psnr` has a value for each item, and `items` the item of each trial."""
    psnr = np.asarray(psnr, float)[items]
    columns = {"signal": "dataset", "item": list(items), "psnr": list(psnr)} | columns
    return sweep.cell(columns.pop("m", 20), list(10 ** (-psnr / 20)), solver=solver, **columns)


def both(sweep, items, **columns):
    return load(images(images(sweep, TV, items, **columns), LASSO, items, "lasso", **columns).write())


@pytest.mark.parametrize("trials", [20, 120])
def test_copies_of_an_image_change_no_number(sweep, other, trials):
    once, repeated = both(sweep, np.arange(12)), both(other, np.arange(trials) % 12)
    for table_of in (
        lambda frame: summarise(frame, on="psnr", threshold=30),
        lambda frame: compare(frame, "solver", "tv", "lasso", on="psnr", threshold=30),
        methods_table,
        lambda frame: draw(frame, Figure(y="psnr")).numbers,
    ):
        expected = table_of(once).select_dtypes(float)
        np.testing.assert_allclose(table_of(repeated)[expected.columns], expected)
    table = compare(repeated, "solver", "tv", "lasso")
    assert table["score_p_value"][0] == pytest.approx(stats.ttest_rel(TV, LASSO).pvalue)
    assert table[["pairs", "items"]].values.tolist() == [[trials, 12]]
    assert f"{trials} trials of 12 items" in draw(repeated, Figure(y="psnr")).caption


def test_slices_of_one_patient_are_one_unit(sweep):
    frame = both(sweep, np.arange(12), group=list("aaabbbcccddd"))
    test = stats.ttest_rel(TV.reshape(4, 3).mean(1), LASSO.reshape(4, 3).mean(1))
    row = compare(frame, "solver", "tv", "lasso").squeeze()
    assert row[["mean_difference_low", "mean_difference_high"]].tolist() == pytest.approx(test.confidence_interval())
    assert (row["score_p_value"], row["groups"]) == (pytest.approx(test.pvalue), 4)
    rate = summarise(frame, on="psnr", threshold=0).iloc[0]
    assert rate["success_low"] == pytest.approx(wilson(np.array(4), np.array(4))[0])


def test_a_comparison_of_two_data_sets_counts_the_items_of_the_smaller(sweep):
    images(images(sweep, TV, np.arange(12), signal="large"), LASSO, np.arange(12) % 3, signal="small")
    row = compare(load(sweep.write()), "signal", "large", "small", score="psnr").squeeze()
    assert row["score_p_value"] == pytest.approx(stats.ttest_rel(TV.reshape(4, 3).mean(0), LASSO[:3]).pvalue)


def test_one_group_or_one_item_gives_no_interval(sweep, other):
    for frame, advice in ((both(sweep, np.arange(12), group="a"), "groups ="), (both(other, [3] * 9), "one item")):
        table = summarise(frame)
        assert table["psnr_low"].isna().all() and advice in " ".join(table.attrs["notes"])
        assert compare(frame, "solver", "tv", "lasso")["score_p_value"].isna().all()


def test_an_item_chosen_by_index_has_an_interval_over_its_draws_but_not_over_copies(sweep):
    for index, psnr in enumerate([TV, LASSO, np.full(12, 20.0)]):
        images(sweep, psnr, np.arange(12), item=index, config={"signal_index": index})
    frame = load(sweep.write())
    table = summarise(frame)
    low, high = stats.ttest_1samp(TV, 0).confidence_interval()
    assert table["psnr_high"][0] - table["psnr_low"][0] == pytest.approx(high - low, rel=0.2)
    assert np.isnan(table["psnr_low"][2])
    assert summarise(frame, pool=["signal_index"])["psnr_low"][0] < 15, "three items say little"


def test_an_item_that_always_raises_counts_once(sweep):
    sweep.cell(20, [1e-9, 1e-9, None] * 10, signal="dataset", item=[0, 1, 2] * 10)
    assert summarise(load(sweep.write()))["success"][0] == pytest.approx(2 / 3)


def test_seconds_go_by_batch_in_new_and_old_rows(sweep):
    seconds = [0.1] * 4 + [0.2] * 4 + [0.4] * 4
    images(sweep, TV, np.arange(12), "new", seconds=seconds, batch=list("aaaabbbbcccc"), machine="a")
    images(sweep, TV, np.arange(12), "old", seconds=seconds)
    images(sweep, TV, np.arange(12), "once", seconds=0.1)
    table = summarise(load(sweep.write()), score="seconds")
    low = np.exp(stats.ttest_1samp(np.log([0.1, 0.2, 0.4]), 0).confidence_interval().low)
    np.testing.assert_allclose(table["gmean_low"], [low, low, np.nan], rtol=1e-6)


def test_an_adaptive_sweep_counts_items_and_stops_once_it_has_had_them_all():
    ms, needed, cap = np.arange(10, 100, 10), np.linspace(25, 75, 11), 400
    items = np.tile(np.arange(cap) * 4 % 11, (len(ms), 1))
    outcomes, rule = ms[:, None] > needed[items], Adaptive(precision=3)
    assert adaptive_trials(rule, ms, outcomes, cap).max() > 50
    assert 11 <= adaptive_trials(rule, ms, outcomes, cap, items).max() <= 22


@pytest.mark.parametrize("rre", [0.0, np.nan])
def test_a_perfect_or_blank_image_decides_neither_the_mean_nor_what_leads(sweep, rre):
    sweep.cell(20, [0.1, 0.2, rre], signal="dataset", item=[0, 1, 2], psnr=[20.0, 14.0, np.inf])
    table = summarise(load(sweep.write()))
    assert table["psnr"][0] == 17 and np.isfinite(table["psnr_low"][0]) and "success" in table.attrs["hidden"]


def test_a_method_does_not_become_the_best_by_failing_on_the_hard_images(sweep):
    images(images(sweep, [30, 20], [0, 1]), [29, np.nan], [0, 1], "lasso")
    assert list(methods_table(load(sweep.write()))["m = 20_best"]) == [True, False]


@pytest.mark.parametrize(
    ("psnr", "items", "best"),
    [
        ([[10, np.inf], [50, np.inf]], [0, 1], 1),
        ([[10, np.inf], [50, 90]], [0, 1], 1),
        ([[10, np.nan], [50, np.nan]], [0, 1], 1),
        ([[50, np.nan], [10, 10]], [0, 1], 1),
        ([[50, 50], [np.inf, np.inf]], [0, 1], 1),
        ([[32, 20, 32], [30, 23, 30]], [0, 1, 0], 1),
        ([[32, 20, 32], [30, 23, 30]], [np.nan] * 3, 0),
        ([[np.nan], [np.nan]], [0], None),
    ],
)
def test_tuning_goes_by_the_finite_scores_of_items(psnr, items, best):
    assert _best(np.array(psnr, float), np.array(items), Score("linear", "higher")) == best


def test_a_blank_image_does_not_decide_the_tuning(tmp_path):
    """The noise gives it a finite PSNR, which is highest for the solver that returns the least."""

    def scaled(decoder, problem, z, gain=1.0):
        return gain * problem.target

    pixels = np.random.default_rng(0).random((3, 4, 4)) * np.array([1, 0, 1])[:, None, None]
    signals = [
        {"kind": "dataset", "name": name, "data": data, "axes": "nhw"}
        for name, data in (("a", pixels[:2]), ("b", pixels[2:]))
    ]
    spec = {
        "measurements": [{"kind": "identity", "noise": 0.01}],
        "signals": signals,
        "solvers": [{"kind": "custom", "function": scaled, "needs": "none", "args": {"gain": [1e-6, 1.0]}}],
        "tune": {"options": ["gain"], "signal": "a"},
        "figures": [{"y": "psnr"}],
    }
    gcs_ray.run(spec, out=tmp_path, local=True)
    assert set(load(tmp_path)["tuned_gain"]) == {1.0}


@pytest.mark.parametrize(
    ("signal", "said", "verdict"),
    [
        ("phantom", {"latent_rre": None}, "unknown"),
        ("plugin", {"latent_rre": None}, "unknown"),
        ("plugin", {}, "stalled"),
        ("latent", {"in_range": False}, "unknown"),
        ("phantom", {"in_range": True, "status": "stalled"}, "stalled"),
    ],
)
def test_a_verdict_goes_by_what_the_row_says_and_not_by_its_kind(sweep, signal, said, verdict):
    assert diagnose(load(sweep.cell(20, [0.5], signal=signal, **said).write()))[verdict].tolist() == [1]


def test_none_selects_the_trials_that_lack_an_option(sweep):
    sweep.cell(20, [0.1], config={"solver_restarts": 3, "solver_start": "zero"}).cell(20, [0.1], solver="tv")
    frame = load(sweep.write())
    for column in ("solver_restarts", "solver_start"):
        assert list(select(frame, {column: ["none"]}).solver) == ["tv"]
    assert len(select(frame, {"solver_restarts": [None, 3]})) == 2
