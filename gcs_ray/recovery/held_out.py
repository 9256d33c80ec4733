"""Estimate the error of an inexact fit from how well it predicts measurements that it was not given."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from gcs_ray.core.batches import real_view, squared_norms
from gcs_ray.core.draws import Keys
from gcs_ray.core.operator import Domain
from gcs_ray.core.problem import Fit
from gcs_ray.core.sizing import has_small_jacobian
from gcs_ray.core.solver import Estimate, Solver
from gcs_ray.operators.rows import Rows
from gcs_ray.priors.networks.decoder import Decoder
from gcs_ray.solvers.engines.decoder_statistics import sample_signals
from gcs_ray.solvers.engines.derivatives import in_float32

_PROBES = 8


class HeldOut(NamedTuple):
    """For each trial: an estimate of the relative error, and whether the fit hardly predicts unseen measurements."""

    error: Tensor
    is_useless: Tensor


def _typical_signal_and_probes(decoder: Decoder) -> tuple[Tensor, Tensor]:
    """The mean of some generated signals, and Gaussian vectors with which to estimate an operator's gain."""
    probes = Keys.of(0, device=decoder.device).split("gain").normal(_PROBES, decoder.n)[0]
    return sample_signals(decoder, 2 * _PROBES).mean(0), probes


def _missed_leaving_each_out(decoder: Decoder, problem: Fit, found: Estimate, residual: Tensor) -> Tensor:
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
    typical = decoder.remember(_typical_signal_and_probes)[0].expand_as(found.x)
    unexplained = real_view(problem.residual(typical))
    return squared_norms(torch.where(leverage < 0.9, real_view(residual) / (1 - leverage), unexplained))


def _missed_after_refitting(
    solver: Solver, decoder: Decoder, problem: Fit, found: Estimate, residual: Tensor, keys: Keys
) -> Tensor:
    """The same sum, estimated from a second fit that leaves out a tenth of the rows, or up to a quarter of a few."""
    m = problem.operator.m
    order = keys.shared().split("held out").permutation(m)[0]
    held, kept = order.tensor_split([max(math.ceil(m / 10), min(m // 4, 30))])
    if not len(kept):
        return problem.loss_at_zero
    rows = Rows(Domain((m,), True), kept, torch.ones_like(kept, dtype=torch.float64))
    fewer = replace(problem, operator=rows @ problem.operator, target=problem.target[:, kept], noise=None)
    unseen = problem.residual(solver.refit(decoder, fewer, found, keys).x)[:, held]
    growth = (squared_norms(unseen) - squared_norms(residual[:, held])).clamp(min=0)
    return squared_norms(residual) + growth * m / len(held)


def held_out_error(solver: Solver, decoder: Decoder, problem: Fit, found: Estimate, keys: Keys) -> HeldOut:
    residual = problem.residual(found.x)
    if solver.stays_in_range and has_small_jacobian(decoder.info):
        missed = _missed_leaving_each_out(decoder, problem, found, residual)
    else:
        missed = _missed_after_refitting(solver, decoder, problem, found, residual, keys)

    typical, probes = decoder.remember(_typical_signal_and_probes)
    without_data = problem.loss(typical.expand_as(found.x)).minimum(problem.loss_at_zero)
    is_useless = missed > torch.maximum(0.25 * problem.loss_at_zero, 0.7 * without_data)
    # The declared noise is in the held-out rows too, and is no error of the fit.
    missed = missed if problem.noise is None else (missed - problem.noise**2).maximum(missed / 4)
    # |A e|^2 is about |e|^2 |A|_F^2 / n if the error e has no special relation to the rows, as when they are random.
    gain = squared_norms(problem.operator.forward_shared(probes)).mean(-1) / decoder.n
    return HeldOut((missed / gain / squared_norms(found.x)).sqrt(), is_useless)
