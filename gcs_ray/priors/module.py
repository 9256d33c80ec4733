"""The user's own: a live `module`, or the one that `factory(**args)` gives; filled from any `weights`."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Self

from pydantic import model_validator

from gcs_ray.core.draws import Keys
from gcs_ray.core.errors import InputError, option
from gcs_ray.core.inputs import Arguments, CodeInput, Input, ModuleInput, WeightsInput, keyword_arguments
from gcs_ray.core.lazy import torch
from gcs_ray.data.header import read_header
from gcs_ray.priors import networks
from gcs_ray.priors._decoder_network import DecoderNetwork, Sizes, as_trained

if TYPE_CHECKING:
    from torch import nn


class ModuleNetwork(DecoderNetwork):
    # Revision 1 did not invert the images for weights that `gcs-ray train` had trained on inverted ones.
    revision: ClassVar[int] = 2
    takes_args: ClassVar[str] = "factory"

    factory: CodeInput | None = None
    module: ModuleInput | None = None
    args: Arguments | None = None
    weights: WeightsInput | None = None
    weights_key: str | None = None
    latent_shape: Sizes | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.factory is None) == (self.module is None):
            raise InputError('give either factory, as in "models.py:Generator", or from Python a module')
        return self

    @property
    def _source(self) -> Input:
        source = self.factory or self.module
        assert source
        return source

    def default_label(self) -> str:
        return str(self._source.value.name)

    def make_module(self, keys: Keys) -> nn.Module:
        found, name = self._source.value.load(), self._source.reference
        if self.module or isinstance(found, torch.nn.Module):
            if self.args:
                raise InputError(f"{name} is a module that is already built, so it takes no {option('args')}")
            return networks.copy_of(found) if isinstance(found, torch.nn.Module) else found
        # Without weights, the seed fixes the initial ones.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(keys.words(1)))
            try:
                module = found(**keyword_arguments(self.args))
            except Exception as error:
                raise InputError(
                    f"{name} failed with {option('args')} {self.options.get('args', {})}: {error!r}"
                ) from error
        if not isinstance(module, torch.nn.Module):
            raise InputError(f"{name} must return a torch.nn.Module, not a {type(module).__name__}")
        # A factory may hand out layers that it keeps, which must not be changed.
        return networks.copy_of(module)

    def build(self, keys: Keys) -> networks.Decoder:
        module = self.make_module(keys.on("cpu"))
        if self.weights:
            networks.load_weights(module, self.weights.value, self.weights.reference, self.weights_key)
            if unfilled := networks.unfilled_batch_norms(module):
                raise InputError(
                    f"in {self.weights.reference}, the BatchNorm layer {unfilled[0]!r} never had its running "
                    "statistics filled in, so in eval mode this is not the network that was trained. Fill them with "
                    "torch.optim.swa_utils.update_bn, and save the weights again"
                )
        decoder = self.prepared(module, keys, self.latent_shape, copy=False)
        info = replace(decoder.info, trained_on="other") if decoder.info.trained_on == "nothing" else decoder.info
        with suppress(InputError):  # Most files are not from `gcs-ray train`.
            info = as_trained(info, read_header(self.weights.value, "")) if self.weights else info
        return replace(decoder, info=info)
