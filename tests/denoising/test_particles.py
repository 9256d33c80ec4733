import numpy as np
import pytest
from scipy import special, stats

import gcs_ray
from gcs_ray.runtime.errors import InputError

DRAWS = 400
# Modes far apart, which one measurement hardly tells apart. Guided steps alone give them the wrong weights.
MEANS = np.array([[-8.0, -8.0], [8.0, 8.0], [-8.0, 8.0], [8.0, -8.0]])
WEIGHTS, ROW, SIGMA = np.array([0.1, 0.2, 0.3, 0.4]), np.array([[0.8, 0.6]]), 0.5


def four_modes():
    return gcs_ray.load_prior("mixture", weights=WEIGHTS, means=MEANS, covariances=np.ones(4))


def misweighting(found, likelihoods):
    """The total variation between the draws' shares of the modes and the posterior's."""
    modes = np.linalg.norm(found.x[:, None] - MEANS, axis=2).argmin(1)
    return abs(np.bincount(modes, minlength=4) / DRAWS - special.softmax(np.log(WEIGHTS) + likelihoods)).sum() / 2


def test_particles_give_modes_the_posteriors_weights():
    b = 0.6
    likelihoods = stats.norm(MEANS @ ROW[0], np.hypot(1, SIGMA)).logpdf(b)
    plain, weighed = (
        gcs_ray.recover(four_modes(), ROW, np.full((DRAWS, 1), b), noise=SIGMA, particles=count) for count in (None, 16)
    )
    # A share of 400 exact draws has a standard deviation of 0.025 at most.
    assert misweighting(weighed, likelihoods) < 0.06 < misweighting(plain, likelihoods)
    assert plain.effective_particles is None and "effective particles" in weighed.summary()
    assert (weighed.effective_particles >= 1).all() and 2 < weighed.effective_particles.mean() < 16
    assert weighed.iterations[0] == 16 * plain.iterations[0]


def test_particles_weigh_modes_under_magnitudes():
    b, centres = 11.0, MEANS @ ROW[0]
    likelihoods = np.logaddexp(*(stats.norm(sign * centres, np.hypot(1, SIGMA)).logpdf(b) for sign in (1, -1)))
    found = gcs_ray.recover(four_modes(), ROW, np.full((DRAWS, 1), b), magnitude=True, noise=SIGMA, particles=16)
    assert misweighting(found, likelihoods) < 0.06


def test_one_particle_is_one_chain(reference):
    matrix = np.random.default_rng(0).standard_normal((5, 12))
    plain, one = (
        gcs_ray.recover(reference().prior(), matrix, np.ones(5), noise=0.1, steps=8, particles=count)
        for count in (None, 1)
    )
    assert np.array_equal(plain.x, one.x) and one.effective_particles == 1


def test_a_draws_particles_do_not_depend_on_the_other_draws(monkeypatch):
    def found():
        result = gcs_ray.recover(four_modes(), ROW, np.ones((2, 1)), noise=SIGMA, steps=8, draws=3, particles=4)
        return np.column_stack([result.x, result.spread, result.effective_particles])

    together = found()
    monkeypatch.setattr("gcs_ray.solvers.sampling.base.at_once", lambda *_: 1)
    np.testing.assert_allclose(found(), together, atol=1e-9)


def test_fewer_particles_are_effective_as_m_grows(trials, reference):
    spec = {"networks": [{"kind": "mixture", **vars(reference(n=48))}], "m": [1, 40], "trials": 8, "history": True}
    rows = trials(**spec, measurements=[{"kind": "gaussian", "snr_db": 30}], solvers=[{"kind": "dps", "particles": 8}])
    few, many = rows.groupby("m").stats_effective_particles.mean()
    assert 1 <= many < 2 < few < 8
    assert all(history[-1]["iterations"] == 8 * 50 for history in rows.history)


def test_particles_are_refused_with_a_fixed_step():
    with pytest.raises(InputError, match="leave out zeta and weight"):
        gcs_ray.recover(four_modes(), ROW, np.ones(1), zeta=0.3, particles=4)
