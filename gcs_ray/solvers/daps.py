"""Decoupled annealing posterior sampling (Zhang et al.).

At each noise level s: estimate the clean signal; draw x from exp(-|A x - b|^2 / 2 s_y^2 - |x - estimate|^2 / 2 s^2);
and add noise of the next level. For a linear A that draw is Gaussian, and is made exactly, in place of their Langevin
steps. For magnitudes it is made with the phases that a draw around the estimate has.

The estimate takes `ode_steps` Euler steps of the probability-flow equation. One step gives the denoiser's own output,
and the whole is then a Langevin step whose variance is right. Their five steps widen the draws.
"""

from __future__ import annotations

from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from gcs_ray.core.batches import real_view
from gcs_ray.core.draws import Keys
from gcs_ray.core.problem import Fit
from gcs_ray.priors._denoiser import Denoiser, karras_levels
from gcs_ray.solvers._sampler import Chains, Run, Sampler
from gcs_ray.solvers._spectrum import RealMap, part_noise, spectrum_of

if TYPE_CHECKING:
    from torch import Tensor

DEFAULT_STEPS = 200


def _damped_inverse(damping: Tensor, values: Tensor) -> list[Tensor]:
    return [(1 / (values + damping)).where(values > 0, 0)]


class DapsSolver(Sampler):
    ode_steps: Annotated[int, Field(ge=1, le=1000)] = 1

    @property
    def calls_per_level(self) -> int:
        return self.ode_steps

    def default_levels(self, prior: Denoiser) -> list[float]:
        return karras_levels(prior.largest_level, prior.smallest_level, self.steps or DEFAULT_STEPS)

    def _clean_estimate(self, chains: Chains, state: Tensor, level: float) -> Tensor:
        way_down = karras_levels(level, min(level, chains.prior.smallest_level), self.ode_steps)
        for here, lower in pairwise([*way_down, 0.0]):
            state = chains.denoise(state, here).lerp(state, lower / here)
        return state

    def runner(self, prior: Denoiser, fit: Fit, levels: list[float], keys: Keys) -> Run:
        real = RealMap(fit.operator)
        spectrum, noise, (m, d) = spectrum_of(real, keys), part_noise(fit), real.shape

        def conditioned(chains: Chains, guess: Tensor, level: float, jitter: Tensor | float) -> Tensor:
            """The most likely x, if it is within `level` of the guess and b is moved by `jitter`."""
            image = fit.operator.forward(chains.signals(guess))
            target = fit.target[:, None] * image.sgn() if fit.magnitude else fit.target[:, None]
            pull = real.adjoint(real_view(target - image) + jitter)
            return guess + spectrum.combine(partial(_damped_inverse, (noise / level).square()), pull)

        def run(chains: Chains) -> Tensor:
            state = chains.start(levels[0])
            for step, (level, lower) in enumerate(pairwise(levels), 1):
                clean = self._clean_estimate(chains, state, level)
                chains.report(clean, self.ode_steps)
                around, afresh, jitter = chains.noise(step, 2 * d + m).split([d, d, m], 2)
                state = conditioned(chains, clean + level * around, level, noise * jitter) + lower * afresh
            return conditioned(chains, self._clean_estimate(chains, state, levels[-1]), levels[-1], 0.0)

        return run
