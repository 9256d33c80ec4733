"""An equivalent problem whose loss is better shaped: the same measurements, mixed so that all count alike.

A trained decoder moves its signal far more in some directions than in others, and a saturated end hides many. The loss
is then a narrow valley, whose kinks trap a solver close to the truth. So the measurements are whitened by the spread
that the last hidden layer gives them near the best fit so far. An exact fit of either problem is one of the other.
"""

from dataclasses import replace

import torch
from torch import Tensor

from gcs_ray.core.batches import squared_norms
from gcs_ray.core.operator import Domain, Operator
from gcs_ray.core.problem import Fit
from gcs_ray.operators.matrices import Dense, Identity, multiply
from gcs_ray.operators.rows import Rows
from gcs_ray.priors.networks.decoder import Decoder
from gcs_ray.solvers.engines.annealing import measurement_counts, prior_variances

# The m x m matrix may have this many rows, and take as much arithmetic to make and apply as this many Jacobians.
_MOST_MEASUREMENTS, _MOST_JACOBIANS = 1024, 16
# Under a network with fewer weights, an annealed start takes less time than setting up its own problem would.
_FEWEST_WEIGHTS = 2**15


def is_worthwhile(decoder: Decoder, problem: Fit, trials: Tensor) -> Tensor:
    """For each of these trials of the batch. Magnitudes cannot be mixed."""
    suits = decoder.info.weight_count >= _FEWEST_WEIGHTS and not problem.magnitude
    m = measurement_counts(problem.target[trials])
    is_cheap = m * m * (m + decoder.n) <= _MOST_JACOBIANS * decoder.k * decoder.info.weight_count
    return (m <= _MOST_MEASUREMENTS) & is_cheap & suits


def _last_layer(decoder: Decoder, shared: Operator | None) -> Tensor:
    """What each hidden unit typically adds to the signal, or to its image under `shared`: (B or 1, width, n)."""
    weight = decoder.layers.weights[-1].double()
    size = decoder.remember(prior_variances)[-1].sum() / weight.square().sum((-2, -1), keepdim=True)
    rows = (weight.mT * size.sqrt()).reshape(-1, *weight.mT.shape[-2:]).contiguous()
    return shared.forward(rows) if shared else rows


def _responses(decoder: Decoder, operator: Operator, z: Tensor, m: int) -> Tensor:
    """The change in the measurements for each hidden unit, near the latents z: (B, width, m or more)."""
    if decoder.info.final != "linear":
        slopes = decoder.layers.slope(decoder.info.final, decoder(z))
        return operator.forward(decoder.remember(_last_layer, None) * slopes[:, None])
    own, shared = operator.factors()
    rows = decoder.remember(_last_layer, shared).expand(len(z), -1, -1)
    if isinstance(own, Rows):
        own = Rows(own.domain, own.rows[..., :m], own.scale[..., :m])
    return own.forward(rows) if own else rows


def _mixed(operator: Operator, matrix: Tensor) -> Operator:
    """`matrix` (B, m, m) times the first m rows of the operator. What all trials share stays a factor."""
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
    """The problem for linear measurements, whitened near the latents `z`, whose entries have sizes `scales`.

    Directions in which the decoder moves the measurements by less than `noise`, a squared norm, are not raised further.
    """
    counts = measurement_counts(problem.target)
    # The zeros that pad a batch would take room, and change the rounding.
    m = int(counts.max())
    responses = (_responses(decoder, problem.operator, z, m)[..., :m] * scales[:, None, None]).contiguous()
    spread = responses.mT @ responses.conj()
    diagonal = spread.diagonal(dim1=1, dim2=2)
    diagonal += (noise / counts + 1e-13 * diagonal.real.sum(1) + 1e-300)[:, None]
    identity = torch.eye(m, dtype=spread.dtype, device=z.device)
    mixing = torch.linalg.solve_triangular(torch.linalg.cholesky_ex(spread)[0], identity, upper=False)
    target = (mixing @ problem.target[:, :m, None].to(mixing.dtype))[..., 0]
    # The loss at zero stays what it was, so that no number leaves float32's range.
    size = (squared_norms(problem.target[:, :m]) / squared_norms(target)).sqrt().nan_to_num(1, 1)[:, None]
    operator = _mixed(problem.operator, (mixing * size[..., None]).contiguous())
    return replace(problem, operator=operator, target=target * size, noise=None)
