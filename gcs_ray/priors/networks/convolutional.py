"""The two halves of a convolutional autoencoder. Each stage doubles or halves the sides, as in DCGAN.

An image whose sides are not multiples of 2^stages is the top left part of the next larger one.
"""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from gcs_ray.data.header import Architecture
from gcs_ray.priors.networks.decoder import Decoder

_ACTIVATIONS = {"relu": nn.ReLU, "softplus": nn.Softplus, "tanh": nn.Tanh, "silu": nn.SiLU}


def _image_shape(built: Architecture) -> tuple[int, int, int]:
    """Channels, height and width."""
    return built.shape[0] if len(built.shape) == 3 else 1, built.shape[-2], built.shape[-1]


def _coarsest_sides(built: Architecture) -> tuple[int, int]:
    height, width = (-(-side // 2 ** len(built.channels)) for side in built.shape[-2:])
    return height, width


class ConvolutionalDecoder(nn.Module):
    """Latents (B, k) to flat images (B, n): a linear layer, then a transposed convolution for each stage."""

    def __init__(self, built: Architecture) -> None:
        super().__init__()
        self.architecture, (height, width) = built, _coarsest_sides(built)
        self.first = nn.Linear(built.widths[0], height * width * built.channels[0], built.bias)
        self.stages = nn.Sequential()
        for before, after in pairwise([*built.channels, _image_shape(built)[0]]):
            layer = nn.ConvTranspose2d(before, after, 4, stride=2, padding=1, bias=built.bias)
            self.stages.extend([_ACTIVATIONS[built.activation](), layer])

    def preactivation(self, z: Tensor) -> Tensor:
        _, height, width = _image_shape(self.architecture)
        # With the channels last in memory, convolutions are faster on a CPU.
        coarse = self.first(z).unflatten(1, (*_coarsest_sides(self.architecture), -1)).movedim(-1, 1)
        images: Tensor = self.stages(coarse)
        return images[..., :height, :width].flatten(1)

    def forward(self, z: Tensor) -> Tensor:
        logits = self.preactivation(z)
        return logits.sigmoid() if self.architecture.final == "sigmoid" else logits


class ConvolutionalEncoder(nn.Module):
    """Flat images (B, n) to the latent's mean and log-variance (B, 2 k). It mirrors the decoder."""

    def __init__(self, built: Architecture) -> None:
        super().__init__()
        self.architecture, (height, width) = built, _coarsest_sides(built)
        self.stages = nn.Sequential()
        for before, after in pairwise([_image_shape(built)[0], *reversed(built.channels)]):
            self.stages.extend([nn.Conv2d(before, after, 4, stride=2, padding=1), _ACTIVATIONS[built.activation]()])
        self.last = nn.Linear(height * width * built.channels[0], 2 * built.widths[0])

    def forward(self, flat: Tensor) -> Tensor:
        images, factor = flat.unflatten(1, _image_shape(self.architecture)), 2 ** len(self.architecture.channels)
        images = nn.functional.pad(images, (0, -images.shape[-1] % factor, 0, -images.shape[-2] % factor))
        moments: Tensor = self.last(self.stages(images.to(memory_format=torch.channels_last)).flatten(1))
        return moments


@dataclass(frozen=True, eq=False)
class EncodingDecoder(Decoder):
    """A convolutional decoder with its encoder, which computes in double precision."""

    inverse: nn.Module | None = None

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        assert self.inverse
        mean, log_variance = self.inverse(images).chunk(2, -1)
        return mean.contiguous(), log_variance.contiguous()
