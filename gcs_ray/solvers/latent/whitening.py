"""Whitening: an equivalent problem with a better shaped loss, whose measurements are mixtures of the given ones.

A trained decoder moves its signal far more in some directions than in others, and a saturated last activation hides
many. The loss is then a narrow valley, whose kinks trap a solver close to the truth. So take the covariance C that the
last hidden layer's units give the measurements, near the best fit so far, and multiply both A and b by the inverse of
C's Cholesky factor. An exact fit of either problem is an exact fit of the other.
"""

from dataclasses import replace

import torch
from torch import Tensor

from gcs_ray.contracts.batches import squared_norms
from gcs_ray.contracts.operator import Domain, Operator
from gcs_ray.contracts.problem import Fit
from gcs_ray.models.decoder import Decoder
from gcs_ray.operators.matrices import Dense, Identity, multiply
from gcs_ray.operators.rows import Rows
from gcs_ray.solvers.latent.decoder_statistics import prior_variances

# Limits on the m x m mixing matrix: its rows, and the arithmetic to make and apply it, counted in Jacobians.
_MOST_MEASUREMENTS, _MOST_JACOBIANS = 1024, 16
# Under a network with fewer weights, an annealed start takes less time than whitening its problem would.
_FEWEST_WEIGHTS = 2**15


def is_worthwhile(decoder: Decoder, problem: Fit, trials: Tensor) -> Tensor:
    """Whether whitening repays its cost, for each of these trials of the batch. Magnitudes cannot be mixed at all."""
    suits = decoder.info.weight_count >= _FEWEST_WEIGHTS and not problem.magnitude
    m = problem.m[trials]
    is_cheap = m * m * (m + decoder.n) <= _MOST_JACOBIANS * decoder.k * decoder.info.weight_count
    return (m <= _MOST_MEASUREMENTS) & is_cheap & suits


def _last_layer(decoder: Decoder, shared: Operator | None) -> Tensor:
    """The last layer's weights as (B or 1, width, n), times the typical size of a hidden unit.

    With an operator that is `shared` by all trials, the last axis holds their measurements instead.
    """
    weight = decoder.layers.weights[-1].double()
    size = decoder.remember(prior_variances)[-1].sum() / weight.square().sum((-2, -1), keepdim=True)
    rows = (weight.mT * size.sqrt()).reshape(-1, *weight.mT.shape[-2:]).contiguous()
    return shared.forward(rows) if shared else rows


def _responses(decoder: Decoder, operator: Operator, z: Tensor, m: int) -> Tensor:
    """How each unit of the last hidden layer moves the measurements near the latents z: (B, width, m or more)."""
    if decoder.info.final != "linear":
        slopes = decoder.layers.slope(decoder.info.final, decoder(z))
        return operator.forward(decoder.remember(_last_layer, None) * slopes[:, None])
    own, shared = operator.factors()
    rows = decoder.remember(_last_layer, shared).expand(len(z), -1, -1)
    if isinstance(own, Rows):
        own = Rows(own.domain, own.rows[..., :m], own.scale[..., :m])
    return own.forward(rows) if own else rows


def _mixed(operator: Operator, matrix: Tensor) -> Operator:
    """`matrix` (B, m, m) times the first m rows of the operator. A factor that all trials share is kept apart."""
    m = matrix.shape[1]
    if isinstance(operator, Dense):
        return Dense(operator.domain, multiply(matrix, operator.matrix[..., :m, :]))
    own, shared = operator.factors()
    mixing: Operator = Dense(Domain((m,), True), matrix)
    if m < operator.m:
        first = torch.arange(m, device=matrix.device)
        mixing = mixing @ Rows(Domain((operator.m,), True), first, torch.ones_like(first, dtype=torch.float64))
    return (mixing @ own if own else mixing) @ (shared or Identity(operator.domain))


def whitened(decoder: Decoder, problem: Fit, z: Tensor, noise: Tensor, scales: Tensor) -> Fit:
    """The whitened form of a problem with linear measurements.

    Args:
        decoder: A fully connected one.
        problem: The given problem, for B trials.
        z: The latents (B, k) near which the covariance is taken.
        noise: A squared norm for each trial (B,). It is added to the covariance, so that directions in which the
            decoder moves the measurements by less than the noise are not amplified.
        scales: The size of the entries of each trial's latent (B,).
    """
    counts = problem.m.clamp(min=1)
    # The zeros that pad a batch are left out. They would take memory, and make the rounding depend on the batch.
    m = int(counts.max())
    responses = (_responses(decoder, problem.operator, z, m)[..., :m] * scales[:, None, None]).contiguous()
    covariance = responses.mT @ responses.conj()
    diagonal = covariance.diagonal(dim1=1, dim2=2)
    diagonal += (noise / counts + 1e-13 * diagonal.real.sum(1) + 1e-300)[:, None]
    identity = torch.eye(m, dtype=covariance.dtype, device=z.device)
    mixing = torch.linalg.solve_triangular(torch.linalg.cholesky_ex(covariance)[0], identity, upper=False)
    target = (mixing @ problem.target[:, :m, None].to(mixing.dtype))[..., 0]
    # Scale it so that the loss at zero stays what it was, and no number leaves float32's range.
    size = (squared_norms(problem.target[:, :m]) / squared_norms(target)).sqrt().nan_to_num(1, 1)[:, None]
    operator = _mixed(problem.operator, (mixing * size[..., None]).contiguous())
    return replace(problem, operator=operator, target=target * size, noise=None, noise_model=None)
