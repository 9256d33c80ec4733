"""A fully connected network for each trial of a batch, as one decoder. Row i of its latents goes through network i."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from gcs_ray.priors.networks.decoder import Decoder
from gcs_ray.priors.networks.mlp import Layers


class StackedLayers(Layers):
    """Weights (B, outputs, inputs) and biases (B, outputs), with the activations of the network they are `like`."""

    def __init__(self, weights: Sequence[Tensor], biases: Sequence[Tensor | None], like: Layers) -> None:
        self.weights, self.biases = weights, biases
        self.activation, self.final, self.leak = like.activation, like.final, like.leak

    def affine(self, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        outputs = (inputs[:, None] @ weight.mT)[:, 0]
        return outputs if bias is None else outputs + bias

    def select(self, index: Tensor) -> "StackedLayers":
        biases = [None if bias is None else bias[index] for bias in self.biases]
        return StackedLayers([weight[index] for weight in self.weights], biases, self)


@dataclass(frozen=True, eq=False, kw_only=True)
class StackedDecoder(Decoder):
    """`typical` is one more network from the same distribution. It tells the sizes that all of them have."""

    own: StackedLayers
    typical: Decoder

    @classmethod
    def like(cls, typical: Decoder, weights: Sequence[Tensor], biases: Sequence[Tensor] | None) -> Self:
        cast = [bias.to(typical.dtype) for bias in biases] if biases else [None] * len(weights)
        own = StackedLayers([weight.to(typical.dtype) for weight in weights], cast, typical.layers)
        return cls(
            typical.info, typical.dtype, typical.device, typical.module, typical.latent_shape, own=own, typical=typical
        )

    @property
    def layers(self) -> Layers:
        return self.own

    @property
    def representative(self) -> Decoder:
        return self.typical

    def decode(self, z: Tensor) -> Tensor:
        return self.own.activate(self.own.final, self.own.preactivation(z.to(self.device, self.dtype)))

    def for_trials(self, index: Tensor) -> Self:
        return type(self)(
            self.info,
            self.dtype,
            self.device,
            self.module,
            self.latent_shape,
            own=self.own.select(index),
            typical=self.typical,
        )
