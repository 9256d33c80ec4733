"""Wavelet shrinkage with cycle spinning: FISTA's steps, with the wavelets at another shift in each iteration.

One wavelet basis leaves blocks where its grid lies, and soft thresholding takes as much from an edge as from noise.
So the grid moves, and a coefficient c is multiplied by 1 - (threshold / |c|)^1.5, which spares the large ones. No
objective falls in every step, and the iterates keep trembling with the shifts, so the result is their recent mean.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from gcs_ray.contracts import iterates
from gcs_ray.contracts.batches import squared_norms
from gcs_ray.contracts.operator import Domain
from gcs_ray.contracts.solver import CONVERGED, MAX_ITERATIONS, Estimate
from gcs_ray.operators.wavelets import Wavelets, transformed_sides
from gcs_ray.randomness.draws import Keys
from gcs_ray.runtime.lazy import torch
from gcs_ray.solvers.proximal.fista import L1Problem, ToSignals, as_planes, as_signals, largest_eigenvalue

if TYPE_CHECKING:
    from torch import Tensor

# The weight begins at the first number times the largest entry of A* b, and falls to alpha by the second in each step.
# MRI measures an image's largest coefficients, so it can begin lower and fall faster.
_FADING, _FADING_FOR_MRI = (1.0, 0.95), (0.07, 0.87)
# With this momentum, a step is stable up to 1.35 / |A|^2.
_MOST_MOMENTUM, _STEP = 0.9, 1.25
# In a round of iterations, the finest level has each of its shifts once.
_ROUND, _FEWEST_ITERATIONS = 4, 28


def _padded(wavelets: Wavelets) -> Wavelets:
    """The periodic transform of one channel, with its sides padded so that every level halves them."""
    sides = tuple(side + -side % 2**wavelets.levels for side in transformed_sides(wavelets.domain.shape))
    return Wavelets(Domain(sides), wavelets.name, wavelets.levels, "periodic")


def _shrunk(x: Tensor, sides: tuple[int, ...], wavelets: Wavelets, threshold: Tensor, iteration: int) -> Tensor:
    """The signals `x` (B, n) with their details shrunk, at this iteration's shift."""
    images = as_planes(x).unflatten(2, (-1, *sides))
    # The shifts' lowest bits go through their four values in each round, and the higher bits differ between rounds.
    shifts = iteration + iteration // 4 * 2, iteration // 2 * 3 + iteration // 8 * 2
    axes = list(zip(range(-len(sides), 0), sides, wavelets.domain.shape, shifts, strict=False))
    for axis, side, padded, shift in axes:
        images = images.index_select(axis, (torch.arange(padded, device=x.device) + shift) % padded % side)
    found = wavelets.forward(images.flatten(3))
    ratios = found.square().sum(1, keepdim=True).rsqrt_().mul_(threshold.reshape(-1, 1, 1, 1)).clamp_(max=1)
    wavelets.low_band(ratios).zero_()
    images = wavelets.adjoint(found.addcmul_(found, ratios.sqrt().mul_(ratios), value=-1)).view_as(images)
    for axis, side, _, shift in axes:
        images = images.roll(shift, axis).narrow(axis, 0, side)
    return as_signals(images.flatten(2))


def spin(problem: L1Problem, max_iterations: int, tolerance: float, keys: Keys, to_signals: ToSignals) -> Estimate:
    """Solve a problem whose penalty's transform is `Wavelets`.

    The iterates are averaged over windows, each about the last fifth of the run so far. A trial has converged when, on
    average, the gradient step and the shrinking nearly cancel: the squared norm of their sum is at most 10 `tolerance`
    times that of the shrinking.
    """
    wavelets, gram = problem.penalty.transform, problem.gram()
    assert isinstance(wavelets, Wavelets)
    sides, wavelets = transformed_sides(wavelets.domain.shape), _padded(wavelets)
    bound = problem.operator.squared_norm_bound()
    first_weight, fading = _FADING if bound is None else _FADING_FOR_MRI
    if bound is None:
        bound = largest_eigenvalue(gram, keys.split("power method").normal(problem.back.shape[1]).to(problem.back))
    step = torch.where(bound > 0, _STEP / bound, 1).expand_as(problem.alpha)
    x = ahead = mean = last_mean = torch.zeros_like(problem.back)
    found, trials, window = x.clone(), torch.arange(len(x), device=x.device), range(1, _ROUND + 1)
    status, iterations = torch.full_like(trials, MAX_ITERATIONS), torch.full_like(trials, max_iterations)
    for iteration in range(1, max_iterations + 1):
        # However short the run, the weight must be down at alpha for its second half.
        faded = first_weight * fading**iteration * (2 * iteration < max_iterations)
        point = torch.addcmul(ahead, problem.back - gram(ahead), step[:, None])
        x, last = _shrunk(point, sides, wavelets, step * problem.alpha.clamp(min=faded), iteration), x
        ahead = last.lerp(x, 1 + min(iteration / (iteration + 3), _MOST_MOMENTUM))
        mean = mean.lerp(x, 1 / (1 + window.index(iteration)))
        iterates.report_iterate(partial(to_signals, mean, trials), trials)
        if iteration < window[-1]:
            continue
        # At a steady speed, what the step and the shrinking leave of each other is 1 - momentum times that speed.
        left = squared_norms(mean - last_mean) * ((1 - _MOST_MOMENTUM) / len(window)) ** 2
        done = (left <= 10 * tolerance * squared_norms(point - x)) & (faded <= problem.alpha)
        last_mean, window = mean, range(window.stop, window.stop + _ROUND * max(1, iteration // (4 * _ROUND)))
        if iteration >= _FEWEST_ITERATIONS and done.any():
            ended, going = trials[done], (~done).nonzero()[:, 0]
            found[ended], iterations[ended], status[ended] = mean[done], iteration, CONVERGED
            x, ahead, mean, trials, step = (part[going] for part in (x, ahead, mean, trials, step))
            if not len(going):
                break
            problem, last_mean = problem.select(going), mean
            gram = problem.gram()
    found[trials] = mean
    return Estimate(found, None, status, {"iterations": iterations})
