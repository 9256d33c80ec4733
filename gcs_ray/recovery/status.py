"""How far a recovered signal can be trusted when there is no truth to compare it with, and how that is worded."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gcs_ray.core.draws import Keys
from gcs_ray.core.prior import Prior
from gcs_ray.core.problem import Fit
from gcs_ray.core.solver import FINISHED, STATUS_NAMES, Estimate, Solver
from gcs_ray.priors.networks.decoder import Decoder
from gcs_ray.recovery.determined import is_determined
from gcs_ray.recovery.held_out import held_out_error

# A relative residual below this is an exact fit, for each precision that a decoder may run in.
_EXACT_RESIDUAL = {torch.float64: 1e-5, torch.float32: 1e-4}
# A relative residual above this leaves too much of b unexplained to count as a fit.
_POOR_RESIDUAL = 0.5
_MEANINGS = {
    "approximate": "the fit is not exact, and the estimated error comes from measurements that were held out. That is "
    "to be expected of a real image, which lies outside the network's range, or under noise (give --noise). If "
    "neither applies, check the order of A's columns and the scale of b, and try --set restarts=99.",
    "poor_fit": "the fit hardly predicts the measurements, so x is not to be trusted. Either A does not describe "
    "how b was made (check order, scale and --centred), or the network cannot draw such signals, or a baseline's "
    "alpha is too large, or there are too few measurements for so much noise.",
    "underdetermined": "there are too few independent measurements to single out a signal, so this one may "
    "be wrong however well it fits.",
    "max_iterations": "the solver had not finished; give --set max_iterations=N.",
    "nan": "the network or the operator gave NaN from every start.",
}


class Verdict(NamedTuple):
    """The fields of a `Recovery` that judge a batch of fits. Each has shape (B,)."""

    residual: Tensor
    status: np.ndarray
    estimated_error: Tensor


def _is_within_noise(residual: Tensor, problem: Fit, prior: Prior) -> Tensor:
    """Whether each relative residual is no more than rounding and the declared noise would leave."""
    # The noise's norm is within this factor of its expected size, all but once in a few hundred thousand times.
    allowed = 0 if problem.noise is None else (1 + 3.2 / problem.operator.m**0.5) * problem.noise
    return (residual - _EXACT_RESIDUAL[prior.dtype]) * problem.loss_at_zero.sqrt() <= allowed


def _status_of_inexact_fits(status: np.ndarray, residual: np.ndarray, is_useless: np.ndarray) -> np.ndarray:
    # An underdetermined fit never predicts held-out rows. It is poor only if it misses the others too.
    is_poor = is_useless & ((status != "underdetermined") | (residual > _POOR_RESIDUAL))
    is_explained = np.isin(status, ("underdetermined", "max_iterations"))
    return np.where(is_poor, "poor_fit", np.where(is_explained, status, "approximate"))


def judge(solver: Solver, prior: Prior, problem: Fit, found: Estimate, keys: Keys) -> Verdict:
    """Start from the solver's own status, and replace it where the fit shows it to be too hopeful."""
    residual = (problem.loss(found.x) / problem.loss_at_zero.clamp(min=1e-300)).sqrt()
    codes = torch.full_like(keys.trial, FINISHED) if found.status is None else found.status
    status, error = np.array(STATUS_NAMES, dtype=object)[codes.cpu().numpy()], torch.full_like(residual, torch.nan)
    fits = _is_within_noise(residual, problem, prior)
    if solver.stays_in_range:
        status[~is_determined(prior, problem).cpu().numpy()] = "underdetermined"

    if prior.info.role == "none" and found.status is not None:
        status[((residual > _POOR_RESIDUAL) & ~fits).cpu().numpy()] = "poor_fit"
    elif isinstance(prior, Decoder):
        # A solver that may leave the decoder's range can fit any measurements, so its small residual proves nothing.
        doubtful = (~(fits & solver.stays_in_range) & residual.isfinite()).nonzero()[:, 0]
        if len(doubtful):
            theirs = Estimate(found.x[doubtful], None if found.z is None else found.z[doubtful])
            held_out = held_out_error(solver, prior, problem.select(doubtful), theirs, keys.select(doubtful))
            error[doubtful], rows = held_out.error, doubtful.cpu().numpy()
            residuals, is_useless = residual[doubtful].numpy(force=True), held_out.is_useless.cpu().numpy()
            status[rows] = _status_of_inexact_fits(status[rows], residuals, is_useless)
    elif found.spread is not None:
        error = found.spread.norm(dim=1) / found.x.norm(dim=1)
    status[~residual.isfinite().cpu().numpy()] = "nan"
    return Verdict(residual, status, error)


def describe(status: ArrayLike, residual: ArrayLike, estimated_error: ArrayLike) -> Iterator[str]:
    """A line for each signal, and then the meaning of each status that calls for care."""
    statuses, residuals, errors = np.atleast_1d(status, residual, estimated_error)
    for index, (name, misfit, error) in enumerate(zip(statuses, residuals, errors, strict=True)):
        estimate = "" if np.isnan(error) else f", estimated error {error:.2g}"
        yield f"signal {index}: {name}, relative residual {misfit:.2g}{estimate}"
    for name, count in Counter(statuses).items():
        if name in _MEANINGS:
            word = "Note" if name == "approximate" else "Warning"
            yield f"{word}: {count} of {len(statuses)} {name}: {_MEANINGS[name]}"
