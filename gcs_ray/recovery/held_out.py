"""How wrong an inexact fit is: fit again without some measurements, and see how well that predicts them."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from gcs_ray.core.batches import squared_norms
from gcs_ray.core.draws import Keys
from gcs_ray.core.operator import Domain
from gcs_ray.core.prior import Prior
from gcs_ray.core.problem import Fit
from gcs_ray.core.solver import Estimate, Solver
from gcs_ray.operators.rows import Rows
from gcs_ray.recovery.determined import sample_signals

# The measurements are cut into this many parts. One part after another is held out, until there have been enough.
_PARTS, _ENOUGH_ROWS = 10, 100
_PROBES = 16


class HeldOut(NamedTuple):
    """For each trial: an estimate of |x' - x| / |x|, and whether the fit says next to nothing about unseen rows."""

    error: Tensor
    is_useless: Tensor


def _residuals(problem: Fit, x: Tensor) -> Tensor:
    image = problem.operator.forward(x)
    return (image.abs() if problem.magnitude else image) - problem.target


def held_out_error(solver: Solver, prior: Prior, problem: Fit, found: Estimate, keys: Keys) -> HeldOut:
    operator, m = problem.operator, problem.operator.m
    order = keys.shared().split("held out").permutation(m)[0]
    size = math.ceil(m / _PARTS)
    held = order[: size * math.ceil(_ENOUGH_ROWS / size)]
    missed = torch.zeros_like(problem.loss_at_zero)
    for part in held.split(size):
        kept = order[~torch.isin(order, part)].sort().values if m > 1 else order
        rows = Rows(Domain((m,), True), kept, torch.ones_like(kept, dtype=torch.float64))
        fewer = replace(problem, operator=rows @ operator, target=problem.target[:, kept], noise=None)
        missed += squared_norms(_residuals(problem, solver.refit(prior, fewer, found, keys).x)[:, part])
    missed *= m / len(held)
    # |A e|^2 is about |e|^2 |A|_F^2 / n if the error e has no special relation to the rows, as when they are random.
    gain = (
        squared_norms(operator.forward_shared(keys.shared().split("gain").normal(_PROBES, prior.n)[0])).mean(-1)
        / prior.n
    )
    without_data = squared_norms(_residuals(problem, sample_signals(prior, _PROBES).mean(0).expand_as(found.x)))
    is_useless = missed > torch.maximum(0.25 * problem.loss_at_zero, 0.7 * without_data.minimum(problem.loss_at_zero))
    # The declared noise is in the held-out rows too, and is no error of the fit.
    missed = missed if problem.noise is None else (missed - problem.noise**2).maximum(missed / 4)
    return HeldOut((missed / gain / squared_norms(found.x)).sqrt(), is_useless)
