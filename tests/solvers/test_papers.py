"""Published and derived values, each within a few standard errors of a seeded sweep."""

import numpy as np
import pytest
from scipy import stats

UNIT = [{"kind": "latent", "norm": 1}]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def network(*widths, **more):
    return [{"kind": "random", "widths": list(widths), **more}]


def assert_mean(samples, expected, other_error=0.0):
    assert abs(np.mean(samples) - expected) < 3.5 * np.hypot(stats.sem(samples), other_error)


def assert_same_rate(successes, reference, of):
    """Fisher's test against a count from elsewhere, at about three standard errors."""
    table = [[successes.sum(), (~successes).sum()], [reference, of - reference]]
    assert stats.fisher_exact(table).pvalue > 0.002


@pytest.mark.parametrize(("k", "reference"), [(10, 30), (30, 30), slow(50, 30), slow(70, 24)])
def test_negation_descent(trials, k, reference):
    rows = trials(networks=network(k, 250, 600), solvers=[{"kind": "negation"}], m=150, trials=15)
    assert_same_rate(rows.latent_rre < 1e-3, reference, 30)


def test_the_noise_law(trials):
    rows = trials(
        networks=network(10, 100, 200), measurements=[{"kind": "gaussian", "noise": 1e-3}], m=[25, 80], trials=200
    )
    for m, cell in rows.groupby("m"):
        assert_mean(cell.mse * 200, 1e-6 * 10 / (m - 11))


def test_the_one_bit_law(trials):
    one_bit = [{"kind": "one_bit"}]
    rows = trials(networks=network(10, 250, 600), measurements=one_bit, signals=UNIT, m=[4000, 16000], trials=40)
    for m, cell in rows.groupby("m"):
        assert_mean(cell.rre**2, (10 * 9 - 1) / m)


def test_phase_retrieval(trials):
    rows = trials(networks=network(10, 500, 1000), measurements=[{"kind": "phase"}], m=[40, 80], trials=12)
    assert_same_rate(rows[rows.m == 80].rre < 1e-5, 12, 12)
    assert_same_rate(rows[rows.m == 40].rre < 1e-5, 5, 12)


def test_phase_retrieval_is_scored_up_to_sign(trials):
    rows = trials(networks=network(3, 30, final="linear"), measurements=[{"kind": "phase"}], m=30, trials=12)
    assert (rows.rre < 1e-9).all()
    assert set(rows.latent_rre.round(6)) == {0, 2}


def test_deconvolution_needs_expanding_channels(trials):
    networks = [{"kind": "deconvolutional", "side": 3, "expansion": [1, 4], "redraw": True}]
    rows = trials(networks=networks, measurements=[{"kind": "inpaint"}], m=60, trials=12)
    assert (rows[rows.n == 16 * 144].latent_rre < 1e-5).all()
    assert (rows[rows.n == 144].latent_rre > 1e-5).any()


@pytest.mark.parametrize(("theta", "reported"), [(0.287, 0.061), slow(0.564, 0.134), slow(0.841, 0.204)])
def test_spiked_wigner(trials, theta, reported):
    wigner = [{"kind": "wigner", "noise": theta / (18.481 * 10 / 1700) ** 0.5}]
    solvers = [{"kind": "lm", "restarts": 1}]
    rows = trials(networks=network(10, 250, 1700), measurements=wigner, signals=UNIT, solvers=solvers, trials=8)
    assert_mean(rows.rre, reported)


@pytest.mark.parametrize(("k", "m", "reported"), [(10, 82, 0.67), slow(30, 246, 0.65)])
def test_spiked_wishart(trials, k, m, reported):
    wishart, solvers = [{"kind": "wishart", "noise": 1.0}], [{"kind": "lm", "restarts": 1}]
    rows = trials(networks=network(k, 250, 1700), measurements=wishart, signals=UNIT, solvers=solvers, m=m, trials=12)
    assert_mean(rows.rre, reported)


def test_negation_descent_solves_a_spiked_model(trials):
    solvers = [{"kind": "negation", "tolerance": 1e-6}, {"kind": "lm"}]
    rows = trials(
        networks=network(4, 40, 150), measurements=[{"kind": "wigner", "noise": 0.01}], signals=UNIT, solvers=solvers
    )
    np.testing.assert_allclose(rows[rows.solver == "negation"].rre, rows[rows.solver == "lm"].rre, rtol=0.01)


def test_one_layer_is_invertible_with_the_binomial_probability(trials):
    solvers, identity = [{"kind": "layerwise"}], [{"kind": "identity"}]
    rows = trials(networks=network(10, 20, redraw=True), measurements=identity, solvers=solvers, trials=400)
    assert_mean(rows.latent_rre < 1e-8, stats.binom.sf(9, 20, 0.5))
    assert (rows.rre < 1e-6).all()


@pytest.mark.parametrize("final", ["relu", "linear", "sigmoid"])
def test_layerwise_inverts_deep_networks(trials, final):
    networks = network(4, 30, 150, final=final, bias=True)
    rows = trials(networks=networks, measurements=[{"kind": "identity"}], solvers=[{"kind": "layerwise"}])
    assert (rows.latent_rre < 1e-9).all()


def test_adapted_sampling_needs_a_third_of_the_measurements(trials):
    networks = [{"kind": "pretrained", "id": "mnist-high-coherence"}]
    errors = {}
    for sampling, m in (("uniform", 120), ("adapted", 40)):
        measurements = [{"kind": "subsampled", "basis": "dct", "sampling": sampling, "snr_db": 40}]
        errors[sampling] = stats.gmean(trials(networks=networks, measurements=measurements, m=m, trials=40).rre)
    assert errors["adapted"] <= errors["uniform"]


def test_the_transition_of_figure_1_is_adams(trials):
    blend = {"kind": "blend", "low": "mnist-low-coherence", "high": "mnist-sigmoid", "position": [0, 0.3, 1]}
    measurements, solvers = [{"kind": "subsampled", "basis": "dct3"}], [{"kind": "adam"}, {"kind": "lm"}]
    rows = trials(networks=[blend], measurements=measurements, solvers=solvers, m=[100, 300], trials=10)
    low, middle, high = sorted(set(rows.coherence))
    assert middle == pytest.approx(0.7 * low + 0.3 * high, abs=2e-4)
    success = (rows.rre < 1e-5).groupby([rows.solver, rows.coherence]).mean()
    assert success["adam", low] >= 0.9 and success["adam", high] <= 0.6
    assert (success["lm"] == 1).all()


@pytest.mark.parametrize("final", ["relu", "linear"])
@pytest.mark.parametrize(("widths", "m"), [((10, 100), 60), ((5, 30), 25), ((20, 400), 100)])
def test_negations_default_step_suits_one_layer(trials, widths, m, final):
    rows = trials(networks=network(*widths, final=final), solvers=[{"kind": "negation"}], m=m, trials=30)
    assert (rows.status != "nan").all() and (rows.rre < 1e-5).mean() >= 0.9
