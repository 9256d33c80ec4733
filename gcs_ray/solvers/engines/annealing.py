"""Annealed starts (see `rules.Annealing`): which ones a trial gets, and their steps in torch."""

from typing import NamedTuple

import torch
from torch import Tensor

from gcs_ray.core.batches import squared_norms
from gcs_ray.core.draws import Keys
from gcs_ray.core.problem import Fit
from gcs_ray.priors.networks.decoder import Decoder
from gcs_ray.priors.networks.mlp import MLP
from gcs_ray.solvers.engines import rules
from gcs_ray.solvers.engines.choice import generate

_SAMPLES, _SAMPLES_FOR_SCALE = 64, 8
# A trial takes them in turn. Each is slower than the last, or begins at the best result so far.
SCHEDULES = (
    rules.Annealing(60, 0.4, 2.0),
    rules.Annealing(100, 0.9, 1.0, reheating=1e2),
    rules.Annealing(120, 0.6, 5.0),
    rules.Annealing(60, 0.6, 2.0, reheating=1e4),
)
# On later rounds the prior's centre is a random latent times this, so that they differ from the first.
_SPREAD = 0.2
# In very few dimensions, more steps than this gain nothing.
_STEPS_FOR_EACH_LATENT = 8


class AnnealedStart(NamedTuple):
    """The prior is normal, with `centres` (B, k) and standard deviations `scales` (B,)."""

    schedule: rules.Annealing
    centres: Tensor
    scales: Tensor


def _sample_latents(decoder: Decoder, count: int) -> Tensor:
    return Keys.of(0, device=decoder.device).split("annealing").normal(count, decoder.k)[0]


def prior_variances(decoder: Decoder) -> list[Tensor]:
    """Of each layer's pre-activations, for latents from N(0, I)."""
    network, values, variances = decoder.module, _sample_latents(decoder, _SAMPLES).to(decoder.dtype), []
    assert isinstance(network, MLP)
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
    samples = decoder.remember(_sample_signals)
    typical = sum(squared_norms(problem.operator.measure(x.expand(len(problem), -1))) for x in samples) / len(samples)
    return (problem.loss_at_zero / typical).sqrt().nan_to_num(1, 1).clamp(min=1e-100)


def annealed_start(
    number: int, random: Tensor, best: Tensor, scales: Tensor, max_iterations: int
) -> tuple[Tensor, AnnealedStart]:
    """The first latents of a trial's annealed start of this `number`, from `random` ones and its `best` so far."""
    schedule = SCHEDULES[number % len(SCHEDULES)]
    centres = random * scales[:, None] * _SPREAD * (number >= len(SCHEDULES))
    latents = best.where(best.isfinite(), centres) if schedule.reheating else centres
    steps = min(schedule.steps, max_iterations, _STEPS_FOR_EACH_LATENT * random.shape[1])
    return latents, AnnealedStart(schedule._replace(steps=steps), centres, scales)


def blurred(network: MLP, z: Tensor, variances: list[Tensor]) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The blurred signals; their derivatives (B, k, n); and the derivatives of each layer's pre-activations."""
    tangents, of_layers = network.weights[0].T.expand(len(z), -1, -1), []
    for index, ((weight, bias, name), variance) in enumerate(zip(network.layers(), variances, strict=True)):
        z = torch.nn.functional.linear(z, weight, bias)
        of_layers.append(tangents @ weight.T if index else tangents)
        if name in ("relu", "leaky_relu"):
            z, slopes = (part.to(z) for part in rules.blurred_relu(z.double(), variance, network.leak))
        else:
            slopes = network.slope(name, z := network.activate(name, z))
        tangents = of_layers[-1] * slopes[:, None]
    return z, tangents, of_layers
