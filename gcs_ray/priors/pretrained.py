"""A shipped network, or a file that `gcs-ray train` wrote."""

from __future__ import annotations

import math
import os
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from gcs_ray.core.draws import Keys
from gcs_ray.core.inputs import Input, VaeInput
from gcs_ray.core.parse import parse
from gcs_ray.core.prior import PriorInfo
from gcs_ray.data.header import Header, read_header
from gcs_ray.priors import networks
from gcs_ray.priors._decoder_network import DecoderNetwork, as_trained


def header_of(file: Input) -> Header:
    return read_header(file.value, file.reference)


@lru_cache(maxsize=2)
def vae_in(file: Input) -> networks.VAE:
    return networks.load_vae(file.value, file.reference)


class PretrainedNetwork(DecoderNetwork):
    id: VaeInput

    def default_label(self) -> str:
        return Path(self.id.reference).stem

    def describe(self) -> PriorInfo:
        header = header_of(self.id)
        info = self.describe_dense(built := header.architecture)
        if built.channels:
            # Each stage keeps its input, its activation and their gradients, on a grid of a quarter the next one's.
            entries = sum(
                count * math.prod(built.shape[-2:]) // 4**at for at, count in enumerate(built.channels[::-1], 1)
            )
            info = PriorInfo(info.shape, info.k, is_double=self.precision == "float64", activation_bytes=16 * entries)
        return replace(as_trained(info, header), has_encoder=True)

    def build(self, keys: Keys) -> networks.Decoder:
        vae = vae_in(self.id)
        return vae.as_prior(self.prepared(vae.decoder, keys, vae.architecture.widths[:1]), self.describe())


def pretrained(name: str | os.PathLike[str]) -> Any:
    """A trained decoder: a torch module in float32, from latents to flat signals.

    Args:
        name: A file that `gcs-ray train` wrote; or "mnist-low-coherence", "mnist-high-coherence" or "mnist-sigmoid",
            which go from 20 latents to 784 pixels and draw dark digits on white: 1 - MNIST; or "phantom-64", a
            convolutional decoder of 64 x 64 phantoms.

    Raises:
        InputError: If it is neither.

    >>> pretrained("mnist-sigmoid").widths
    (20, 500, 500, 784)
    """
    file = parse(PretrainedNetwork, {"kind": "pretrained", "id": name}, spell=lambda _: "name").id
    return networks.load_vae(file.value, file.reference).decoder
