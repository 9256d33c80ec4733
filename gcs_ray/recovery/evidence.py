"""What can be learned about a recovered signal when there is no truth to compare it with, for the rule to judge."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from gcs_ray.contracts.batches import squared_norms
from gcs_ray.contracts.prior import OFF_SCALE, Prior, PriorInfo
from gcs_ray.contracts.problem import Fit
from gcs_ray.contracts.solver import Estimate, Solver
from gcs_ray.models.denoiser import Denoiser
from gcs_ray.randomness.draws import Keys
from gcs_ray.recovery.determined import is_determined
from gcs_ray.recovery.held_out import held_out_error
from gcs_ray.recovery.phase import explained, has_phase
from gcs_ray.recovery.problem import noise_around
from gcs_ray.recovery.scale import gain, is_atypical
from gcs_ray.solvers.latent.good_fit import exact_residual
from gcs_ray.solvers.real_priors import in_view
from gcs_ray.solvers.verdict import Evidence

# A user's measurements may have been rounded to float32, so a fit is doubted only if it is this far from exact.
_ROUNDING_ALLOWED = 10


class Examined(NamedTuple):
    evidence: Evidence
    estimated_error: Tensor


def examine(solver: Solver, prior: Prior, info: PriorInfo, problem: Fit, found: Estimate, keys: Keys) -> Examined:
    """Gather the evidence on a batch of results, and estimate their relative errors. `info` has the prior's scale."""
    residual, norm_of_b = problem.residual(found.x), problem.loss_at_zero.sqrt().clamp(min=1e-150)
    if problem.noise_model:
        problem = noise_around(problem, residual + problem.target)
    loss, zeros = squared_norms(residual), torch.zeros_like(norm_of_b)
    # The noise's norm is within this factor of its expected size, all but once in a few hundred thousand times.
    noise = zeros if problem.noise is None else (1 + 3.2 / problem.m.sqrt()) * problem.noise
    evidence = Evidence(loss.sqrt() / norm_of_b, noise / norm_of_b, norm_of_b / gain(problem.operator, keys).sqrt())
    evidence = evidence._replace(is_misscaled=explained(residual + problem.target, residual) > 0.75 * loss)
    if problem.target.is_complex() and not found.x.is_complex():
        evidence = evidence._replace(has_phase=has_phase(problem, residual, noise))

    is_doubtful = loss.isfinite()
    if prior.info.role == "decoder":
        # A solver that may leave the decoder's range can fit any measurements, so its small residual proves nothing.
        if solver.stays_in_range or found.spread is not None:
            is_doubtful &= evidence.residual - evidence.noise > _ROUNDING_ALLOWED * exact_residual(prior)
            evidence = evidence._replace(has_too_few=~is_determined(prior, problem))
        evidence = evidence._replace(is_inexact=is_doubtful)
        # A posterior under a decoder has already predicted each measurement from the others.
        is_doubtful = is_doubtful & (found.spread is None)
    elif solver.prior_role == "none" or not isinstance(prior, Denoiser):
        is_doubtful = torch.zeros_like(is_doubtful)
    elif problem.noise is not None:
        # A posterior's spread is the error only if the noise is declared, and x is a signal that the prior knows.
        is_doubtful &= is_atypical(prior, found.x)

    shown = in_view(problem.operator)
    norm = (found.x * shown).norm(dim=1)
    doubt = zeros + (torch.nan if found.spread is None else (found.spread * shown).norm(dim=1))
    error, predicts_nothing = doubt.clone(), torch.zeros_like(is_doubtful)
    if len(rows := is_doubtful.nonzero()[:, 0]):
        theirs = Estimate(found.x[rows], None if found.z is None else found.z[rows])
        held_out = held_out_error(solver, prior, problem.select(rows), theirs, keys.select(rows))
        error[rows], doubt[rows] = error[rows].fmax(held_out.error), doubt[rows].fmax(held_out.doubt)
        norm[rows], predicts_nothing[rows] = held_out.norm, held_out.predicts_nothing
    # A blank image has no relative error to speak of.
    doubt = doubt / norm.clamp(min=info.scale * math.sqrt(info.n) / OFF_SCALE)
    return Examined(evidence._replace(doubt=doubt, predicts_nothing=predicts_nothing), error / norm)
