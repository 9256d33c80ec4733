import numpy as np
import pytest
from scipy.special import expit

from gcs_analysis.stats.adaptive import adaptive_trials
from gcs_analysis.stats.intervals import wilson
from gcs_analysis.stats.transition import crossing
from gcs_ray.options.adaptive import Adaptive

MS, TRUTH = np.arange(10, 220, 10), 87
RATES = expit((MS - TRUTH) / 8)


def draws(rng, cap, rates=RATES):
    return rng.random((len(rates), cap)) < rates[:, None]


def finish(rule, outcomes, ms=MS, deliver=lambda have, want: want):
    """The runner's loop. Returns the final counts and the number of calls that asked for more."""
    have, rounds = np.zeros(len(ms), dtype=int), 0
    while True:
        want = adaptive_trials(rule, ms, [cell[:n] for cell, n in zip(outcomes, have, strict=True)], outcomes.shape[1])
        if (want <= have).all():
            return want, rounds
        have, rounds = np.maximum(have, deliver(have, want)), rounds + 1


def wins_of(outcomes, counts):
    return np.array([cell[:n].sum() for cell, n in zip(outcomes, counts, strict=True)])


def test_the_final_trials_depend_on_the_outcomes_alone():
    rng, rule = np.random.default_rng(0), Adaptive(precision=3)
    outcomes = draws(rng, 400)
    counts, rounds = finish(rule, outcomes)
    interrupted, _ = finish(rule, outcomes, deliver=lambda have, want: have + rng.integers(0, 40, len(have)))
    order = rng.permutation(len(MS))
    np.testing.assert_array_equal(interrupted, counts)
    np.testing.assert_array_equal(adaptive_trials(rule, MS, outcomes, 400), counts)
    np.testing.assert_array_equal(adaptive_trials(rule, MS[order], outcomes[order], 400), counts[order])
    assert rounds <= 10


def test_coverage_and_cost_under_the_rule():
    rng, rule, repeats = np.random.default_rng(0), Adaptive(precision=3), 160
    found, costs, covered = [], [], []
    for _ in range(repeats):
        outcomes = draws(rng, 600)
        counts = adaptive_trials(rule, MS, outcomes, 600)
        wins = wins_of(outcomes, counts)
        low, high = wilson(wins, counts)
        found.append(crossing(MS, wins, counts, adaptive=True))
        costs.append(counts.sum())
        covered.append(((low <= RATES) & (high >= RATES))[abs(MS - TRUTH) < 20])
    three_errors = 3 * np.sqrt(0.95 * 0.05 / repeats)
    assert np.mean([one.low <= TRUTH <= one.high for one in found]) == pytest.approx(0.95, abs=three_errors)
    assert np.mean(covered) == pytest.approx(0.95, abs=three_errors)
    assert max(one.precision for one in found) <= rule.precision

    each = int(4 * np.mean(costs) / len(MS))
    uniform = [crossing(MS, rng.binomial(each, RATES), [each] * len(MS)) for _ in range(repeats)]
    assert np.median([one.precision for one in found]) <= np.median([one.precision for one in uniform])


@pytest.mark.parametrize("rate", [0.0, 1.0])
def test_a_curve_that_never_crosses_is_left_early(rate):
    counts, _ = finish(Adaptive(precision=1), draws(np.random.default_rng(0), 1000, np.full(len(MS), rate)))
    assert counts.sum() < 5 * len(MS)


@pytest.mark.parametrize("ms", [[40], [20, 40], [10, 20, 40, 50]])
def test_a_precision_out_of_reach_ends_at_the_cap(ms):
    ms = np.array(ms)
    rates = np.full(1, 0.5) if len(ms) == 1 else (ms > 30).astype(float)
    counts, _ = finish(Adaptive(precision=0.5), draws(np.random.default_rng(0), 50, rates), ms)
    assert counts.max() == counts[ms == 40] == 50
    assert adaptive_trials(Adaptive(precision=1), ms, [np.array([])] * len(ms), cap=2).tolist() == [2] * len(ms)


def test_a_jump_that_the_grid_cannot_resolve_is_left_before_the_cap():
    rates = np.array([0, 0, 0.8, 0.95])
    counts, _ = finish(Adaptive(precision=0.5), draws(np.random.default_rng(0), 2000, rates), [15, 19, 24, 28])
    assert 60 <= counts[1] <= counts.sum() < 500
