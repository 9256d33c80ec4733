"""The user's own denoiser, as a prior."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gcs_ray.core.draws import Keys
from gcs_ray.core.errors import InputError, option
from gcs_ray.core.prior import PriorInfo
from gcs_ray.priors._denoiser import Denoiser, from_parts
from gcs_ray.priors.networks.copies import frozen


@dataclass(frozen=True, eq=False)
class FunctionDenoiser(Denoiser):
    """`function(x, sigma)` takes signals (B, *shape) and their noise levels (B,)."""

    function: Callable[[Tensor, Tensor], Tensor]

    def denoise(self, x: Tensor, sigma: float) -> Tensor:
        # A user's forward may work in place on its input, which is the sampler's own state.
        signals = x.to(self.dtype.to_complex() if self.is_complex else self.dtype, copy=True).view(-1, *self.shape)
        levels = torch.full((len(x),), sigma, dtype=self.dtype, device=self.device)
        return self.function(signals, levels).reshape(x.shape).to(x.dtype)


def own_denoiser(
    function: Callable[[Tensor, Tensor], Tensor], info: PriorInfo, dtype: torch.dtype, device: torch.device
) -> FunctionDenoiser:
    """The prior of a function, or of a module, which is frozen in place.

    It is tried on two noisy signals first. Raises InputError unless it behaves as a denoiser.
    """
    function = frozen(function, device, dtype) if isinstance(function, nn.Module) else function
    low, high = info.value_range or (0.0, 1.0)
    middle = 0.0 if info.is_complex else (low + high) / 2
    centre = torch.full((info.n,), middle, dtype=info.domain.dtype, device=device)
    prior = FunctionDenoiser(info, dtype, device, centre, (high - low) / 2, function)
    noise = from_parts(Keys.of(0, trials=range(2), device=device).split("probe").normal(prior.parts), info.is_complex)
    x = prior.centre + prior.unit * noise
    try:
        with torch.no_grad():
            first, again = prior.denoise(x, prior.unit), prior.denoise(x, prior.unit)
    except Exception as error:
        raise InputError(
            f"the denoiser must take signals x of shape {(2, *info.shape)} and noise levels sigma of shape (2,), and "
            f"return clean signals like x. Is {option('shape', list(info.shape))} right? {error!r}"
        ) from error
    if not first.isfinite().all():
        raise InputError("the denoiser returned NaN or infinity")
    if (first - again).norm() > 1e-4 * first.norm():
        raise InputError("the denoiser is random even in eval mode: the same input gave two different signals")
    return prior
