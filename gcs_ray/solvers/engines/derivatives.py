"""The loss of a batch of problems as a function of the latents, with its derivatives, in torch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor

from gcs_ray.core.operator import Operator
from gcs_ray.core.problem import Fit, Problem
from gcs_ray.operators.matrices import Identity
from gcs_ray.priors.networks.decoder import Decoder, dense_decoder
from gcs_ray.priors.networks.mlp import MLP
from gcs_ray.solvers.engines import rules


class Linearised(NamedTuple):
    """The loss, its gradient, twice J'J, and the derivatives (B, k, width) of each layer's pre-activations."""

    loss: Tensor
    gradient: Tensor
    curvature: Tensor
    of_layers: list[Tensor]


def _blurred_relu(variances: Tensor, leak: float, values: Tensor) -> tuple[Tensor, Tensor]:
    mean, slope = rules.blurred_relu(values.double(), variances, leak)
    return mean.to(values.dtype), slope.to(values.dtype)


def _with_gradient(function: Callable[[Tensor], Tensor], at: Tensor) -> tuple[Tensor, Tensor]:
    """For a function that gives a number for each row."""
    if torch.compiler.is_compiling():
        values, pull_back = torch.func.vjp(function, at)[:2]
        return values, pull_back(torch.ones_like(values))[0]
    # torch.func is what a compiler can follow, but it is slower and refuses some of users' modules.
    with torch.enable_grad():
        values = function(at := at.detach().requires_grad_())
        return values.detach(), torch.autograd.grad(values.sum(), at)[0]


@dataclass(frozen=True, eq=False)
class Objective:
    """Latents and all that is returned are float64, whatever precision the decoder runs in.

    `steering` is a float32 copy of a fully connected decoder, if its Jacobians are to be taken in that precision. The
    loss and the gradient decide where a solver ends, and never come from it.
    """

    decoder: Decoder
    problem: Problem
    penalty: float
    steering: MLP | None = None

    def select(self, index: Tensor) -> "Objective":
        return Objective(self.decoder.for_trials(index), self.problem.select(index), self.penalty, self.steering)

    def steered_in_float32(self) -> Self:
        is_possible = self.decoder.widths and self.decoder.dtype == torch.float64 and isinstance(self.problem, Fit)
        if not is_possible or self.decoder.is_stacked:
            return self
        return replace(self, steering=self.decoder.remember(in_float32))

    def _penalised(self, loss: Tensor, z: Tensor) -> Tensor:
        return loss.double() + self.penalty * z.square().sum(-1) if self.penalty else loss.double()

    def loss(self, z: Tensor) -> Tensor:
        return self._penalised(self.problem.loss(self.decoder(z)), z)

    def gradient(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The loss and its gradient."""
        return _with_gradient(self.loss, z)

    def linearised(self, z: Tensor, variances: Mapping[int, Tensor]) -> Linearised:
        """For a fully connected decoder, whose layers are blurred if they have `variances`."""
        network, problem = self.decoder.layers, self.problem
        blurred = {layer: partial(_blurred_relu, own, network.leak) for layer, own in variances.items()}
        signals, slopes = network.with_slopes(z.to(self.decoder.dtype), blurred)
        tangents, of_layers = (network if self.steering is None else self.steering).tangents(slopes, len(z))
        if self.steering is None:
            loss, (gradient, curvature) = problem.loss(signals), problem.gauss_newton(signals, tangents)
        else:
            assert isinstance(problem, Fit)
            loss, gradient = _with_gradient(problem.loss, signals)
            for weight, slope in list(zip(network.weights, slopes, strict=True))[::-1]:
                gradient = (gradient if slope is None else gradient * slope) @ weight
            jacobian = problem.jacobian(signals, tangents).double()
            curvature = 2 * (jacobian @ jacobian.mT)
        gradient, curvature = gradient.double(), curvature.double()
        if self.penalty:
            gradient = gradient + 2 * self.penalty * z
            curvature = curvature + torch.diag_embed(torch.full_like(z, 2 * self.penalty))
        return Linearised(self._penalised(loss, z), gradient, curvature, of_layers)


def in_float32(decoder: Decoder) -> MLP:
    assert isinstance(decoder.module, MLP)
    return decoder.module.frozen(decoder.device, torch.float32)


def _folded(decoder: Decoder, shared: Operator) -> Decoder:
    """The network with `shared` moved into its linear last layer, where it costs nothing at each step."""
    network, shared = decoder.module, shared.to(decoder.device, decoder.dtype)
    assert isinstance(network, MLP)
    *weights, last = network.weights
    *biases, bias = network.biases
    weights.append(shared.forward(last.T).T.contiguous())
    biases.append(None if bias is None else shared.forward(bias[None])[0])
    folded = MLP(weights, biases, activation=network.activation, leak=network.leak).requires_grad_(False)
    return dense_decoder(folded, decoder.dtype, decoder.device)


def objective_of(decoder: Decoder, problem: Problem, penalty: float) -> Objective:
    if (
        decoder.info.final == "linear"
        and not decoder.is_stacked
        and isinstance(problem, Fit)
        and not problem.operator.is_complex
    ):
        own, shared = problem.operator.factors()
        if shared:
            decoder = decoder.remember(_folded, shared)
            problem = replace(problem, operator=own or Identity(decoder.info.domain))
    return Objective(decoder, problem.to(decoder.device, decoder.dtype), penalty)
