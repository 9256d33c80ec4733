"""The loss of a batch of problems as a function of the latents, with its derivatives, in torch."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from gcs_ray.core.errors import InputError
from gcs_ray.core.operator import Operator
from gcs_ray.core.problem import Fit, Problem
from gcs_ray.operators.matrices import Identity
from gcs_ray.priors.networks.decoder import Decoder, dense_decoder
from gcs_ray.priors.networks.mlp import MLP


@dataclass(frozen=True, eq=False)
class Objective:
    """Latents and all that is returned are float64, whatever precision the decoder runs in."""

    decoder: Decoder
    problem: Problem
    penalty: float

    def select(self, index: Tensor) -> Self:
        return replace(self, problem=self.problem.select(index))

    def _penalised(self, loss: Tensor, z: Tensor) -> Tensor:
        return loss.double() + self.penalty * z.square().sum(-1) if self.penalty else loss.double()

    def loss(self, z: Tensor) -> Tensor:
        return self._penalised(self.problem.loss(self.decoder(z)), z)

    def gradient(self, z: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            z = z.detach().requires_grad_()
            signals = self.decoder(z)
            if not signals.requires_grad:
                raise InputError("the decoder passes no gradient to its latent; does it detach, or use no_grad?")
            loss = self._penalised(self.problem.loss(signals), z)
            return loss.detach(), torch.autograd.grad(loss.sum(), z)[0]

    def gauss_newton(self, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The loss, its gradient, and twice J'J. For fully connected decoders."""
        assert isinstance(self.decoder.module, MLP)
        return self.linearise(z, *self.decoder.module.with_tangents(z.to(self.decoder.dtype)))

    def linearise(self, z: Tensor, signals: Tensor, tangents: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        gradient, curvature = (part.double() for part in self.problem.gauss_newton(signals, tangents))
        curvature.diagonal(dim1=1, dim2=2).add_(2 * self.penalty)
        return self._penalised(self.problem.loss(signals), z), gradient + 2 * self.penalty * z, curvature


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
    if decoder.info.final == "linear" and isinstance(problem, Fit) and not problem.operator.is_complex:
        own, shared = problem.operator.factors()
        if shared:
            decoder = decoder.remember(_folded, shared)
            problem = replace(problem, operator=own or Identity(decoder.info.domain))
    return Objective(decoder, problem.to(decoder.device, decoder.dtype), penalty)
