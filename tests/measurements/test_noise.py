"""Each noise model draws what it says, and its likelihood is that of its draws."""

import numpy as np
import pytest
import torch
from scipy import integrate, special, stats

import gcs_ray
from gcs_ray import Fit, Keys, Noise, Quantiser, Sensor
from gcs_ray.operators import Domain, Identity
from gcs_ray.options.registry import kind_of
from gcs_ray.solvers.latent.propagation.comparison import Comparison

PRIOR = gcs_ray.load_prior("random", widths=[3, 16, 40])
KEYS = Keys.of(1, 500, range(8))
SIGNALS = PRIOR.decode(KEYS.normal(3))


class Laplace(Sensor):
    def log_probability(self, b, u):
        return -torch.log(torch.cosh(4 * (b - u)))


def measured(**table):
    return kind_of("measurement", table["kind"], "kind").entry(table).measure(PRIOR, SIGNALS, 500, KEYS)


def one(value):
    return torch.tensor([[value]], dtype=torch.float64)


def assert_derivatives_of(density, likelihood, mean, tolerance=1e-4):
    """`density` is p(b) as a function of the mean, up to a factor."""
    below, at, above = (np.log(density(mean + step)) for step in (-1e-3, 0, 1e-3))
    assert float(likelihood.slope.flatten()[0]) == pytest.approx((above - below) / 2e-3, tolerance, tolerance)
    assert float(likelihood.curvature.flatten()[0]) == pytest.approx((2 * at - above - below) / 1e-6, tolerance, 1e-3)


def averaged(probability, deviation, kinks=()):
    def integrand(u, mean):
        return probability(u) * np.exp(-(((u - mean) / deviation) ** 2) / 2)

    return lambda mean: integrate.quad(integrand, -8, 8, (mean,), points=[mean, *kinks], epsabs=0, epsrel=1e-11)[0]


LEVELS = Quantiser(0.25, 0.5, 4)
# The noise, b, whether b is a modulus, p(b | u), and the tolerance.
LAWS = {
    "gaussian": (Noise(one(0.3)), 0.8, False, lambda u: stats.norm.pdf(0.8, u, 0.3), 1e-4),
    "outliers": (
        Noise(one(0.1), 0.2, one(2.0)),
        1.5,
        False,
        lambda u: 0.8 * stats.norm.pdf(1.5, u, 0.1) + 0.2 * stats.norm.pdf(1.5, u, 4.01**0.5),
        1e-4,
    ),
    "a noisy cell": (
        Noise(one(0.2), sensor=LEVELS),
        0.75,
        False,
        lambda u: special.ndtr((1 - u) / 0.2) - special.ndtr((0.5 - u) / 0.2),
        1e-4,
    ),
    "the last cell": (Noise(one(0.0), sensor=LEVELS), 1.75, False, lambda u: u > 1.5, 1e-4),
    "the first cell of moduli": (Noise(one(0.0), sensor=LEVELS), 0.25, True, lambda u: abs(u) < 0.5, 1e-4),
    "moduli": (Noise(one(0.1)), 0.8, True, lambda u: stats.norm.pdf(0.8, abs(u), 0.1), 1e-3),
    "a sensor": (Noise(one(0.0), sensor=Laplace()), 0.9, False, lambda u: 1 / np.cosh(4 * (0.9 - u)), 1e-2),
    "a sensor of moduli": (
        Noise(one(0.0), sensor=Laplace()),
        0.9,
        True,
        lambda u: 1 / np.cosh(4 * (0.9 - abs(u))),
        0.1,
    ),
}


@pytest.mark.parametrize(("noise", "b", "magnitude", "probability", "tolerance"), LAWS.values(), ids=LAWS)
def test_a_likelihood_is_the_integral_of_its_law(noise, b, magnitude, probability, tolerance):
    compare = Comparison.of(Fit(Identity(Domain((1,))), one(b), magnitude, noise_model=noise), is_complex=False)
    density = averaged(probability, 0.5, (-0.5, 0, 0.5, 1.5))
    assert_derivatives_of(density, compare(one(0.3), one(0.25)), 0.3, tolerance)


def test_a_complex_modulus_follows_rices_law():
    compare = Comparison.of(Fit(Identity(Domain((1,))), one(0.8), True), is_complex=True)
    found = compare(torch.tensor([[0.3, 0.0]]).double(), torch.tensor([[0.25, 0.25]]).double())
    assert_derivatives_of(lambda mean: stats.rice.pdf(0.8, mean / 0.5, scale=0.5), found, 0.3)


def test_a_cell_far_from_the_prediction_pulls_as_its_edge_would():
    found = LEVELS.likelihood(one(0.75), one(-500.0), one(1.0))
    assert [float(part) for part in found] == pytest.approx([special.log_ndtr(-500.5), 500.5, 1], rel=2e-3)


@pytest.mark.parametrize("is_complex", [False, True])
def test_outliers_have_their_share_and_size(is_complex):
    problem = measured(kind="gaussian", complex=is_complex, outliers=0.2)
    errors, exact = problem.residual(SIGNALS), problem.operator.forward(SIGNALS)
    assert float((errors.real.abs() > 1e-12).double().mean()) == pytest.approx(0.2, abs=0.02)
    assert float((errors.norm(dim=1) / exact.norm(dim=1)).mean()) == pytest.approx(5 * 0.2**0.5, rel=0.08)
    assert float((problem.noise / errors.norm(dim=1)).mean()) == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize(("kind", "span"), [("gaussian", 2), ("phase", 1)])
def test_bits_round_to_the_middle_of_equal_cells(kind, span):
    problem = measured(kind=kind, bits=3)
    assert max(len(row.unique()) for row in problem.target) == 8
    half_a_cell = span * problem.operator.forward(SIGNALS).abs().amax(1) / 16
    torch.testing.assert_close(problem.residual(SIGNALS).abs().amax(1), half_a_cell)


def test_the_signs_behind_a_back_projection_come_from_a_gaussian_matrix_that_explains_both():
    problem = measured(kind="one_bit")
    matrix, drawn = problem.of_signs().operator.matrix, problem.drawn
    assert ((matrix @ SIGNALS[..., None])[..., 0] + drawn.thresholds).sign().equal(drawn.signs)
    torch.testing.assert_close(drawn.limit / 500 * (drawn.signs[:, None] @ matrix)[:, 0], problem.target)
    assert stats.kstest(matrix.flatten(), "norm").pvalue > 1e-3


@pytest.mark.parametrize(
    ("table", "message"),
    [({"bits": 2, "sensor": Laplace}, "either bits or sensor"), ({"sensor": lambda: 3}, "calling `sensor`")],
)
def test_a_noise_model_that_makes_no_sense_is_refused(table, message):
    with pytest.raises(gcs_ray.InputError, match=message):
        measured(kind="gaussian", **table)
