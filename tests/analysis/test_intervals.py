"""Each interval against an independent computation, and its coverage by simulation."""

import numpy as np
import pytest
from scipy import optimize, special, stats

from gcs_analysis.stats import intervals
from gcs_analysis.stats.transition import crossing

MS = np.arange(10.0, 220, 10)


def test_wilson_and_mcnemar_agree_with_scipy():
    for wins, n in [(0, 7), (3, 20), (5, 20), (20, 20), (1, 1), (617, 1000)]:
        test = stats.binomtest(wins, n)
        low, high = test.proportion_ci(0.9, "wilson")
        exact_low, exact_high = test.proportion_ci(0.84, "exact")
        expected = min(low, exact_low), max(high, exact_high)
        np.testing.assert_allclose(intervals.wilson(np.array(wins), np.array(n), 0.9), expected, atol=1e-12)
        assert intervals.mcnemar(wins, n - wins) == pytest.approx(test.pvalue)
    assert intervals.mcnemar(0, 0) == 1


@pytest.mark.parametrize("n", [10, 13, 20, 50, 200])
def test_the_success_rate_is_covered_at_every_rate(n):
    wins, rates = np.arange(n + 1), np.linspace(0.001, 0.999, 999)[:, None]
    low, high = intervals.wilson(wins, np.full(n + 1, n))
    coverage = (stats.binom.pmf(wins, n, rates) * ((low <= rates) & (rates <= high))).sum(axis=1)
    assert coverage.min() >= 0.92


@pytest.mark.parametrize("chances", [(0.3, 0.1, 0.6), (0.15, 0.15, 0.7)])
def test_coverage_of_a_paired_difference(chances):
    only_a, only_b, _ = np.random.default_rng(0).multinomial(40, chances, 10_000).T
    low, high = intervals.paired_difference(only_a, only_b, np.array(40))
    difference = chances[0] - chances[1]
    assert np.mean((low <= difference) & (difference <= high)) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_the_interval_ends_where_scipy_finds_the_likelihood_ratio_critical(level):
    ms, wins, n = (
        np.array([10.0, 20, 35, 40, 60, 80]),
        np.array([2, 9, 24, 21, 37, 79]),
        np.array([40] * 5 + [80]),
    )

    def best(*constraints):
        rising = {"type": "ineq", "fun": np.diff}
        fit = optimize.minimize(
            lambda odds: -stats.binom.logpmf(wins, n, special.expit(odds)).sum(),
            np.linspace(-2, 2, 6),
            constraints=[rising, *constraints],
            tol=1e-10,
        )
        return fit.fun

    found = crossing(ms[::-1], wins[::-1], n[::-1], level)
    for m, expected in ((found.estimate, 0), (found.low, stats.chi2.ppf(0.95, 1)), (found.high, 3.8415)):
        through = {"type": "eq", "fun": lambda odds, m=m: np.interp(m, ms, odds) - special.logit(level)}
        assert 2 * (best(through) - best()) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("level", "curve"),
    [
        (0.5, lambda m: special.expit((m - 87) / 10)),
        (0.9, lambda m: special.expit((m - 87) / 10)),
        (0.5, lambda m: 0.8 * stats.norm.cdf(np.log(m / 50) / 0.3)),
    ],
)
def test_coverage_of_the_crossing(level, curve):
    rng, repeats = np.random.default_rng(0), 250
    truth = optimize.brentq(lambda m: curve(m) - level, MS[0], MS[-1])
    found = [crossing(MS, wins, [40] * 21, level) for wins in rng.binomial(40, curve(MS), (repeats, 21))]
    coverage = np.mean([one.low <= truth <= one.high for one in found])
    assert coverage == pytest.approx(0.95, abs=3 * np.sqrt(0.95 * 0.05 / repeats))


def test_a_step_between_grid_points_is_not_located_more_finely_than_the_grid():
    found = crossing([10, 20, 40, 50], [0, 0, 500, 500], [500] * 4)
    assert (found.low, found.estimate, found.high) == pytest.approx((20, 30, 40), abs=0.01)


def test_a_jump_from_no_success_may_lie_anywhere_in_its_gap():
    found = crossing([15, 19, 24, 28], [0, 0, 70, 95], [100] * 4)
    assert (found.low, found.high) == (19, 24)
    assert crossing([15, 19, 24, 28], [0, 0, 45, 95], [100] * 4).low == 19


def test_a_crossing_off_the_grid_is_not_extrapolated():
    never, always = crossing([10, 20], [0, 1], [50, 50]), crossing([10, 20], [49, 50], [50, 50])
    assert (never.low, never.estimate, never.high) == (20, np.inf, np.inf)
    assert (always.low, always.estimate, always.high) == (-np.inf, -np.inf, 10)
    assert crossing([10], [1], [2]).precision == crossing([10], [0], [0]).precision == np.inf
