"""Annealed starts against quadrature and autograd, on both paths, and by what they recover."""

import numpy as np
import pytest
import torch
from scipy.integrate import quad

import gcs_ray
from gcs_ray import Fit, Keys
from gcs_ray.operators import sampling
from gcs_ray.solvers.engines import annealing, rules
from gcs_ray.solvers.engines.batched import BatchedEngine
from gcs_ray.solvers.engines.compiled.engine import CompiledEngine

LM = rules.LevenbergMarquardt(50, 1e-12, 0.0, 6, False)


def gaussian_trials(module, m, count, size=1.0):
    decoder, keys = gcs_ray.prepare(module), Keys.of(5, m, range(count))
    truth = size * decoder(keys.split("signal").normal(decoder.k))
    operator = sampling.gaussian(decoder.info.domain, m, keys)
    return decoder, Fit(operator, operator.measure(truth)), truth


def smooth_network(activation, final, leak=0.0):
    stack = gcs_ray.random_decoder([5, 30, 40, 64], bias=True)
    return gcs_ray.MLP(list(stack.weights), list(stack.biases), final=final, activation=activation, leak=leak)


@pytest.mark.parametrize("leak", [0.0, 0.2])
@pytest.mark.parametrize("value", [-3.0, -0.7, 0.0, 0.4, 2.5])
def test_a_blurred_relu_is_the_mean_of_a_relu(value, leak):
    variance = 0.8
    reach = (5 * variance) ** 0.5

    def mean_of(function):
        return quad(lambda u: 0.75 * (1 - u * u) * function(value + reach * u), -1, 1, points=[-value / reach])[0]

    assert mean_of(lambda x: (x - value) ** 2) == pytest.approx(variance)
    expected = mean_of(lambda x: max(x, leak * x)), mean_of(lambda x: 1 if x > 0 else leak)
    assert rules.blurred_relu(value, variance, leak) == pytest.approx(expected, abs=1e-9)
    assert rules.blurred_relu(value, 0.0, leak)[0] == pytest.approx(max(value, leak * value))


def test_the_blurred_networks_jacobian_is_its_derivative():
    decoder = gcs_ray.prepare(smooth_network("leaky_relu", "tanh", 0.1))
    z, variances = Keys.of(0).normal(1, 5)[0], annealing.prior_variances(decoder)
    expected = torch.autograd.functional.jacobian(lambda z: annealing.blurred(decoder.module, z, variances)[0], z)
    torch.testing.assert_close(annealing.blurred(decoder.module, z, variances)[1][0], expected[0, :, 0].T)


@pytest.mark.parametrize("reheating", [0.0, 100.0])
def test_the_paths_anneal_alike(case, instances, reheating):
    decoder, problem, _, _, starts = instances(*case, noise=0.01)
    scales = annealing.latent_scales(decoder, problem)
    start = annealing.AnnealedStart(rules.Annealing(5, 0.4, 2.0, reheating), 0.3 * starts[:, 1], scales)
    compiled, batched = (
        engine(decoder, problem, LM, True).descend(torch.arange(4), starts[:, 0], start)
        for engine in (CompiledEngine, BatchedEngine)
    )
    # The compiled path steers in float32.
    np.testing.assert_allclose(compiled.trace[:6], batched.trace[:6], rtol=1e-3)


@pytest.mark.parametrize(
    "options",
    [("leaky_relu", "tanh", 0.2), ("softplus", "sigmoid"), ("tanh", "linear"), ("relu", "tanh"), ("tanh", "softplus")],
    ids=str,
)
def test_the_paths_agree_on_other_activations(options):
    decoder, problem, truth = gaussian_trials(smooth_network(*options), 40, 4)
    starts = 0.5 * Keys.of(0, 0, range(4)).normal(5)
    compiled, batched = (
        engine(decoder, problem, LM, True).descend(torch.arange(4), starts)
        for engine in (CompiledEngine, BatchedEngine)
    )
    assert compiled.trace[0] == pytest.approx(problem.loss(decoder(starts))[-1].item(), rel=1e-13)
    np.testing.assert_allclose(compiled.trace[:3], batched.trace[:3], rtol=1e-3)
    np.testing.assert_allclose(decoder(compiled.z), truth, atol=1e-9)


@pytest.mark.parametrize("size", [1e-4, 1.0, 1e4])
def test_annealing_recovers_from_fewer_measurements_at_any_size_of_signal(size):
    module = gcs_ray.random_decoder([16, 80, 160, 160, 300], final="linear")
    decoder, problem, truth = gaussian_trials(module, 23, 40, size)

    def recovered(**options):
        found = gcs_ray.recover(decoder, problem.operator, problem.target, noise=0, **options).x
        return ((found - truth).norm(dim=1) < 1e-5 * truth.norm(dim=1)).double().mean()

    assert recovered() >= max(0.8, recovered(anneal=False) + 0.25)


def test_an_easy_trial_never_anneals():
    decoder, problem, _ = gaussian_trials(gcs_ray.random_decoder([4, 60, 200]), 100, 10)
    default, plain = (
        gcs_ray.recover(decoder, problem.operator, problem.target, **options) for options in ({}, {"anneal": False})
    )
    assert default.z.tolist() == plain.z.tolist() and default.iterations.tolist() == plain.iterations.tolist()
