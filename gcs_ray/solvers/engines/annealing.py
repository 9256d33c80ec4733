"""Annealed starts (see `rules.Annealing`): their schedules, and the sizes that they need to know."""

from typing import NamedTuple

import torch
from torch import Tensor

from gcs_ray.core.batches import squared_norms
from gcs_ray.core.draws import Keys
from gcs_ray.core.problem import Fit
from gcs_ray.priors.networks.decoder import Decoder
from gcs_ray.solvers.engines import rules
from gcs_ray.solvers.engines.choice import generate

_SAMPLES, _SAMPLES_FOR_SCALE = 64, 8
# A trial takes them in turn, each with its `caution`. Each is slower than the last, or begins at the best result.
SCHEDULES = (
    (rules.Annealing(60, 0.4, 2.0), 1.0),
    (rules.Annealing(100, 0.9, 1.0, reheating=1e2), 1e2),
    (rules.Annealing(120, 0.6, 5.0), 1e2),
    (rules.Annealing(60, 0.6, 2.0, reheating=1e4), 1.0),
)
# For a decoder without Jacobians: the noise and the rate of each annealed start in turn, and the steps of all.
_NOISY_SCHEDULES, _NOISY_STEPS = ((0.8, 0.3), (0.6, 0.15)), 300
# On later rounds the prior's centre is a random latent times this, so that they differ from the first.
_SPREAD = 0.2
# In very few dimensions, more steps than this gain nothing.
_STEPS_FOR_EACH_LATENT = 8


class AnnealingPlan(NamedTuple):
    """One of a trial's annealed starts.

    Attributes:
        schedule: How it anneals.
        is_first: Annealed starts tend to fail alike, so only the first counts as a second opinion.
        caution: Whitening takes the noise to be this many times the misfit of the best result so far.
        spread: The centre of its prior is a random latent times this.
    """

    schedule: rules.Annealing | rules.NoisyDescent
    is_first: bool
    caution: float = 0.0
    spread: float = 0.0


def annealing_plan(number: int, k: int, rule: rules.LevenbergMarquardt) -> AnnealingPlan:
    """For a trial's annealed start of this `number`."""
    if rule.secant:
        noise, rate = _NOISY_SCHEDULES[number % len(_NOISY_SCHEDULES)]
        descent = rules.NoisyDescent(min(_NOISY_STEPS, rule.max_iterations), rule.penalty, noise, rate)
        return AnnealingPlan(descent, number == 0, spread=_SPREAD)
    schedule, caution = SCHEDULES[number % len(SCHEDULES)]
    steps = min(schedule.steps, rule.max_iterations, _STEPS_FOR_EACH_LATENT * k)
    return AnnealingPlan(schedule._replace(steps=steps), number == 0, caution, _SPREAD * (number >= len(SCHEDULES)))


def latent_noise(decoder: Decoder, steps: int) -> Tensor:
    """(steps, k) standard normal numbers. Each start gives them signs of its own."""
    return Keys.of(0, device=decoder.device).split("latent noise").normal(steps, decoder.k)[0]


def measurement_counts(target: Tensor) -> Tensor:
    """The length of each row of measurements, without the zeros that pad a batch."""
    return ((target != 0) * torch.arange(1, target.shape[1] + 1, device=target.device)).amax(1).clamp(min=1)


def _sample_latents(decoder: Decoder, count: int) -> Tensor:
    return Keys.of(0, device=decoder.device).split("annealing").normal(count, decoder.k)[0]


def prior_variances(decoder: Decoder) -> list[Tensor]:
    """Of each layer's pre-activations, for latents from N(0, I)."""
    if decoder.is_stacked:
        return decoder.representative.remember(prior_variances)
    network, values, variances = decoder.layers, _sample_latents(decoder, _SAMPLES).to(decoder.dtype), []
    for weight, bias, name in network.layers():
        values = torch.nn.functional.linear(values, weight, bias)
        variances.append(values.var(0))
        values = network.activate(name, values)
    return variances


def _sample_signals(decoder: Decoder) -> Tensor:
    return generate(decoder, _sample_latents(decoder, _SAMPLES_FOR_SCALE))


def latent_scales(decoder: Decoder, problem: Fit) -> Tensor:
    """The size of each trial's latent entries. It is 1, except where the decoder can draw a signal at any size."""
    if not decoder.info.is_homogeneous:
        return torch.ones_like(problem.loss_at_zero)
    samples = decoder.representative.remember(_sample_signals)
    typical = sum(squared_norms(problem.operator.measure(x.expand(len(problem), -1))) for x in samples) / len(samples)
    return (problem.loss_at_zero / typical).sqrt().nan_to_num(1, 1).clamp(min=1e-100)
