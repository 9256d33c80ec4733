"""What is typical of a decoder under latents from N(0, I), estimated from samples that are the same in every run."""

import torch
from torch import Tensor

from gcs_ray.contracts.batches import squared_norms
from gcs_ray.contracts.prior import Prior
from gcs_ray.contracts.problem import Fit
from gcs_ray.models.decoder import Decoder
from gcs_ray.randomness.draws import Keys
from gcs_ray.solvers.latent.choice import generate

_SAMPLES_FOR_VARIANCES, _SAMPLES_FOR_SCALES = 64, 8
_DECODED_AT_ONCE = 32


def fixed_latents(prior: Prior, purpose: str, count: int) -> Tensor:
    """(count, k) standard normal numbers that depend on `purpose` alone, and on no trial or seed."""
    return Keys.of(0, device=prior.device).split(purpose).normal(count, prior.k)[0]


def sample_signals(prior: Prior, count: int, purpose: str = "samples") -> Tensor:
    """The signals (count, n) of `fixed_latents`, in double precision. An entry that is not finite becomes zero."""
    latents = fixed_latents(prior, purpose, count)
    return torch.cat([generate(prior, part) for part in latents.split(_DECODED_AT_ONCE)]).nan_to_num(0, 0, 0)


def prior_variances(decoder: Decoder) -> list[Tensor]:
    """For each layer of a fully connected decoder, the variance of each unit's pre-activation."""
    if decoder.is_stacked:
        return decoder.representative.remember(prior_variances)
    network, variances = decoder.layers, []
    values = fixed_latents(decoder, "annealing", _SAMPLES_FOR_VARIANCES).to(decoder.dtype)
    for weight, bias, name in network.layers():
        values = torch.nn.functional.linear(values, weight, bias)
        variances.append(values.var(0))
        values = network.activate(name, values)
    return variances


def relu_variances(decoder: Decoder) -> dict[int, Tensor]:
    """The `prior_variances` of each layer that has ReLUs, by the layer's number."""
    layers = [index for index, (*_, name) in enumerate(decoder.layers.layers()) if name.endswith("relu")]
    return {layer: decoder.remember(prior_variances)[layer] for layer in layers}


def latent_scales(decoder: Decoder, problem: Fit) -> Tensor:
    """The likely size of the entries of each trial's latent, of shape (B,).

    It is 1, unless G(c z) = c G(z), as for a ReLU network without biases. Such a decoder can be given a signal of any
    size, so the scale is then the norm of b over that of a typical signal's measurements.
    """
    if not decoder.info.is_homogeneous:
        return torch.ones_like(problem.loss_at_zero)
    signals = decoder.representative.remember(sample_signals, _SAMPLES_FOR_SCALES, "annealing")
    typical = squared_norms(problem.operator.forward_shared(signals)).mean(1)
    return (problem.loss_at_zero / typical).sqrt().nan_to_num(1, 1).clamp(min=1e-100)
