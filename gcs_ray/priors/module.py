"""The user's own: a live `module`, or the one that `factory(**args)` gives; filled from any `weights`."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import ClassVar, Self

from pydantic import model_validator

from gcs_ray.core.draws import Keys
from gcs_ray.core.errors import InputError
from gcs_ray.data.header import read_header
from gcs_ray.priors import networks
from gcs_ray.priors._decoder_network import DecoderNetwork, Sizes, as_trained
from gcs_ray.priors._user_module import UserModuleNetwork


class ModuleNetwork(UserModuleNetwork, DecoderNetwork):
    # Revision 1 did not invert the images for weights that `gcs-ray train` had trained on inverted ones.
    revision: ClassVar[int] = 2

    latent_shape: Sizes | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.factory is None) == (self.module is None):
            raise InputError('give either factory, as in "models.py:Generator", or from Python a module')
        return self

    def build(self, keys: Keys) -> networks.Decoder:
        decoder = self.prepared(self.filled_module(keys), keys, self.latent_shape, copy=False)
        info = replace(decoder.info, trained_on="other") if decoder.info.trained_on == "nothing" else decoder.info
        with suppress(InputError):  # Most files are not from `gcs-ray train`.
            info = as_trained(info, read_header(self.weights.value, "")) if self.weights else info
        return replace(decoder, info=info)
