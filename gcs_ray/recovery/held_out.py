"""Estimate the error of a fit from how well it predicts measurements that it was not given."""

import math
import warnings
from typing import NamedTuple

import torch
from torch import Tensor

from gcs_ray.contracts.batches import real_view, squared_norms
from gcs_ray.contracts.operator import Domain, Operator
from gcs_ray.contracts.prior import Prior
from gcs_ray.contracts.problem import Fit
from gcs_ray.contracts.sizing import has_small_jacobian
from gcs_ray.contracts.solver import Estimate, Solver, checked_estimate
from gcs_ray.metrics.standard import aligned
from gcs_ray.models.decoder import Decoder
from gcs_ray.operators.matrices import Dense
from gcs_ray.operators.rows import Rows
from gcs_ray.randomness.draws import Keys
from gcs_ray.recovery.scale import gain, typical_signals
from gcs_ray.solvers.latent.derivatives import in_float32
from gcs_ray.solvers.real_priors import in_view

# A row with this many times the mean energy, as in the centre of k-space, is unlike those that were not measured.
_DOMINANT = 10


class HeldOut(NamedTuple):
    """Each has shape (B,).

    Attributes:
        error: An estimate of the norm of the error.
        doubt: How far a second fit lies from x, beyond what the rows that it lacked would have told it.
        norm: That of x, or of the second fit if that is smaller, since amplified noise swells x.
        predicts_nothing: Whether the fit hardly predicts unseen measurements.
    """

    error: Tensor
    doubt: Tensor
    norm: Tensor
    predicts_nothing: Tensor


def _missed_leaving_each_out(decoder: Decoder, problem: Fit, found: Estimate, typical: Tensor) -> Tensor:
    """The summed squared error in predicting each measurement from a fit to all the others.

    To first order, a measurement that is left out is missed by its residual divided by one minus its leverage.
    """
    assert found.z is not None
    tangents = decoder.remember(in_float32).with_tangents(found.z.float())[1]
    jacobian = problem.to(decoder.device, torch.float32).jacobian(found.x.float(), tangents).double()
    gram = jacobian @ jacobian.mT
    diagonal = gram.diagonal(dim1=1, dim2=2)
    diagonal += 1e-9 * diagonal.mean(1, keepdim=True) + 1e-300
    leverage = (jacobian * torch.linalg.solve(gram, jacobian)).sum(1)
    # At a leverage near 1 the other rows hardly predict a row, so it counts as missed by what a typical signal misses.
    unexplained, residual = real_view(problem.residual(typical)), real_view(problem.residual(found.x))
    return squared_norms(torch.where(leverage < 0.9, residual / (1 - leverage), unexplained))


def _held_and_kept(problem: Fit, keys: Keys) -> tuple[Tensor, Tensor]:
    """A tenth of the rows, or up to a quarter of a few, and the others. All the trials hold out the same."""
    m, order = problem.operator.m, keys.shared().split("held out").permutation(problem.operator.m)[0]
    shares = (problem.target.abs().square() / problem.loss_at_zero[:, None]).nanmean(0)
    order = order[(shares[order] > _DOMINANT / m).int().argsort(stable=True)]
    held, kept = order.tensor_split([max(math.ceil(m / 10), min(m // 4, 30))])
    return held, kept.sort().values


def _refitted(solver: Solver, prior: Prior, problem: Fit, found: Estimate, kept: Tensor, keys: Keys) -> Tensor:
    """The signals that the solver finds from the rows `kept`; NaN if it can solve only the whole problem."""
    whole = problem.operator
    if isinstance(whole, Dense):
        operator: Operator = Dense(whole.domain, whole.matrix[..., kept, :])
    else:
        operator = Rows(Domain((whole.m,), True), kept, torch.ones_like(kept, dtype=torch.float64)) @ whole
    noise = None if problem.noise is None else problem.noise * math.sqrt(len(kept) / whole.m)
    fewer = Fit(operator, problem.target[:, kept], problem.magnitude, noise)
    try:
        return checked_estimate(solver.refit(prior, fewer, found, keys.split("refit")), prior, len(keys)).x
    except Exception as error:  # A user's solver may be made for one size of b.
        warnings.warn(f"the error is not estimated, since the solver failed on fewer rows: {error!r}", stacklevel=2)
        return torch.full_like(found.x, torch.nan)


def held_out_error(solver: Solver, prior: Prior, problem: Fit, found: Estimate, keys: Keys) -> HeldOut:
    typical, m = prior.remember(typical_signals).mean(0).expand_as(found.x), problem.operator.m
    gains, shown = gain(problem.operator, keys), in_view(problem.operator)
    norm = (found.x * shown).norm(dim=1)
    doubt = torch.zeros_like(norm)
    if solver.stays_in_range and isinstance(prior, Decoder) and has_small_jacobian(prior.info):
        missed = _missed_leaving_each_out(prior, problem, found, typical)
    elif m == 1:
        missed = problem.loss_at_zero
    else:
        held, kept = _held_and_kept(problem, keys)
        other, residual = _refitted(solver, prior, problem, found, kept, keys), problem.residual(found.x)
        other = aligned(other, found.x) if problem.hides_sign else other
        seen, unseen = residual[:, held], problem.residual(other)[:, held]
        missed = squared_norms(residual) + (squared_norms(unseen) - squared_norms(seen)).clamp(min=0) * m / len(held)
        moved, norm = ((other - found.x) * shown).norm(dim=1), norm.fmin((other * shown).norm(dim=1))
        # A row's squared norm is about gain n / m. If the rows are orthogonal, this leaves what no row measures.
        doubt = (moved.square() - squared_norms(unseen - seen) * m / (gains * prior.n)).clamp(min=0).sqrt()

    without_data = problem.loss(typical).minimum(problem.loss_at_zero)
    predicts_nothing = missed > torch.maximum(0.25 * problem.loss_at_zero, 0.7 * without_data)
    # The declared noise is in the held-out rows too, and is no error of the fit.
    missed = missed if problem.noise is None else (missed - problem.noise**2).maximum(missed / 4)
    # Noise that the solver amplified lies where A sees little, so it shows only in how far the second fit moves.
    error = (missed / gains).sqrt().maximum(doubt)
    # A denoiser's posterior may be wide where a row is missing, and yet be narrow with it.
    return HeldOut(error, doubt, norm, predicts_nothing & (prior.info.role == "decoder"))
