"""What the kinds that take the user's own torch module have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from gcs_ray.core.draws import Keys
from gcs_ray.core.errors import InputError, option
from gcs_ray.core.inputs import Arguments, CodeInput, Input, ModuleInput, WeightsInput, keyword_arguments
from gcs_ray.core.lazy import torch
from gcs_ray.core.prior import Network
from gcs_ray.priors import networks

if TYPE_CHECKING:
    from torch import nn


class UserModuleNetwork(Network):
    """A live `module`, or the one that `factory(**args)` gives; filled from any `weights`."""

    takes_args: ClassVar[str] = "factory"

    factory: CodeInput | None = None
    module: ModuleInput | None = None
    args: Arguments | None = None
    weights: WeightsInput | None = None
    weights_key: str | None = None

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

    def filled_module(self, keys: Keys) -> nn.Module:
        """A copy of the module on the CPU, with its weights."""
        module = self.make_module(keys.on("cpu"))
        if self.weights:
            networks.load_weights(module, self.weights.value, self.weights.reference, self.weights_key)
            if unfilled := networks.unfilled_batch_norms(module):
                raise InputError(
                    f"in {self.weights.reference}, the BatchNorm layer {unfilled[0]!r} never had its running "
                    "statistics filled in, so in eval mode this is not the network that was trained. Fill them with "
                    "torch.optim.swa_utils.update_bn, and save the weights again"
                )
        return module
