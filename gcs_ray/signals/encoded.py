"""G(E(image)), with the encoder's mean; or, with `sample`, a draw from its posterior."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from gcs_ray.core.draws import Keys
from gcs_ray.core.errors import InputError
from gcs_ray.core.prior import Prior, PriorInfo
from gcs_ray.core.signal import Truth
from gcs_ray.signals._images import ImagesSignal
from gcs_ray.solvers import engines

if TYPE_CHECKING:
    from gcs_ray.priors.networks.decoder import Decoder


class EncodedSignal(ImagesSignal):
    sample: bool = False

    def check(self, info: PriorInfo) -> None:
        if not info.has_encoder:
            raise InputError('it needs an encoder, which only networks of kind = "pretrained" have')
        super().check(info)
        self.check_scale(info, *self.value_range(info), "Scale them to [0, 1], or save 8-bit pixels as integers")

    def draw(self, prior: Prior, keys: Keys) -> Truth:
        items, images = self.pick(prior, keys)
        mean, log_variance = cast("Decoder", prior).encode(images)
        z = mean + (log_variance / 2).exp() * keys.normal(prior.k) if self.sample else mean
        return Truth(engines.generate(prior, z), prior.shape, z, items)
