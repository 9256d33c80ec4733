"""The user's own denoiser, as a prior."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from gcs_ray.contracts.prior import PriorInfo
from gcs_ray.models.copies import frozen
from gcs_ray.models.denoiser import Denoiser, from_parts, require_level
from gcs_ray.randomness.draws import Keys
from gcs_ray.runtime.errors import InputError, option

Denoise = Callable[[Tensor, Tensor], Tensor]


class _Recomputed(torch.autograd.Function):
    """Calls a function anew for each backward pass, and differentiates it as its training did.

    Blocks that recompute themselves, as in guided-diffusion, allow only one backward pass for each forward one, and ask
    for the gradients of their weights.
    """

    @staticmethod
    def forward(context: Any, function: Denoise, signals: Tensor, levels: Tensor) -> Tensor:
        context.call = function, signals.detach(), levels
        return function(signals.clone(), levels)

    @staticmethod
    def backward(context: Any, *changes: Tensor) -> tuple[None, Tensor, None]:
        function, signals, levels = context.call
        signals = signals.detach().requires_grad_()
        module = function if isinstance(function, nn.Module) else nn.Module()
        module.requires_grad_(True)
        try:
            with torch.enable_grad():
                function(signals.clone(), levels).backward(*changes)
        finally:
            module.requires_grad_(False).zero_grad()
        return None, signals.grad, None


@dataclass(frozen=True, eq=False)
class FunctionDenoiser(Denoiser):
    """`function(x, sigma)` takes signals (B, *shape) and their noise levels (B,)."""

    function: Denoise

    def _arguments(self, x: Tensor, sigma: float) -> tuple[Tensor, Tensor]:
        # A user's forward may work in place on its input, which is the sampler's own state.
        signals = x.to(self.dtype.to_complex() if self.is_complex else self.dtype, copy=True).view(-1, *self.shape)
        return signals, torch.full((len(x),), sigma, dtype=self.dtype, device=self.device)

    @cached_property
    def recomputes(self) -> bool:
        """Whether two backward passes through one call fail. It is tried when gradients are first needed."""
        x = self.centre.repeat(2, 1).requires_grad_()
        clean = self.function(*self._arguments(x, self.smallest_level))
        try:
            for _ in range(2 * clean.requires_grad):
                torch.autograd.grad(clean, x, torch.ones_like(clean), retain_graph=True)
        except Exception:
            return True
        return False

    def denoise(self, x: Tensor, sigma: float) -> Tensor:
        require_level(self.info, sigma)
        recomputes = x.requires_grad and torch.is_grad_enabled() and self.recomputes
        function = partial(_Recomputed.apply, self.function) if recomputes else self.function
        return function(*self._arguments(x, sigma)).reshape(x.shape).to(x.dtype)


def own_denoiser(function: Denoise, info: PriorInfo, dtype: torch.dtype, device: torch.device) -> FunctionDenoiser:
    """The prior of a function, or of a module, which is frozen in place.

    It is tried on two noisy signals first. Raises InputError unless it behaves as a denoiser.
    """
    function = frozen(function, device, dtype) if isinstance(function, nn.Module) else function
    low, high = info.value_range or (0.0, 1.0)
    middle = 0.0 if info.is_complex else (low + high) / 2
    centre = torch.full((info.n,), middle, dtype=info.domain.dtype, device=device)
    prior = FunctionDenoiser(info, dtype, device, centre, (high - low) / 2, function)
    noise = from_parts(Keys.of(0, trials=range(2), device=device).split("probe").normal(prior.parts), info.is_complex)
    level = min(prior.unit, prior.largest_level)
    x = prior.centre + level * noise
    try:
        with torch.no_grad():
            first, again = prior.denoise(x, level), prior.denoise(x, level)
    except Exception as error:
        raise InputError(
            f"the denoiser must take signals x of shape {(2, *info.shape)} and noise levels sigma of shape (2,), and "
            f"return clean signals like x. Is {option('shape', list(info.shape))} right? {error!r}"
        ) from error
    if not first.isfinite().all():
        raise InputError(
            f"the denoiser returned NaN or infinity at the noise level {level:g}. If it is only for lower levels, give "
            f"{option('largest_level')}"
        )
    if (first - again).norm() > 1e-4 * first.norm():
        raise InputError("the denoiser is random even in eval mode: the same input gave two different signals")
    return prior
