"""A ReLU layer that expands less than twofold maps two distant inputs to one output (Proposition A.1).

Pick x so that k independent rows are all inactive. Fewer than k rows remain, so some direction is invisible
to them, and x can move along it until one of the first k wakes.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from gcs_ray.core.errors import InputError
from gcs_ray.diagnostics.arguments import as_finite, as_layer


@dataclass(frozen=True)
class Collision:
    """relu(W x + b) = relu(W y + b), and |x - y| is at least `promised`: 1 over the largest row norm."""

    x: Tensor
    y: Tensor
    promised: float

    @property
    def distance(self) -> float:
        return float((self.x - self.y).norm())


def _null_vector(rows: Tensor) -> Tensor | None:
    k = rows.shape[1]
    # Zero rows bring out the null space of a wide matrix.
    _, values, right = torch.linalg.svd(torch.cat([rows, rows.new_zeros(k, k)]), full_matrices=False)
    return right[-1] if values[-1] <= 1e-12 * values[0] else None


def collision(weight: Tensor, bias: Tensor | None = None) -> Collision | None:
    """The proposition's witness for an n x k layer. There is always one for n <= 2k - 1.

    For a taller layer the construction usually fails and the result is None, which does not prove it
    injective.
    """
    weight = as_layer(weight)
    n, k = weight.shape
    bias = weight.new_zeros(n) if bias is None else as_finite("bias", bias)
    if bias.shape != (n,):
        raise InputError(f"bias must have shape ({n},), not {tuple(bias.shape)}")
    promised = 1 / float(weight.norm(dim=1).max())
    if (unseen := _null_vector(weight)) is not None:
        return Collision(unseen * promised, -unseen * promised, promised)

    # Pivoting brings k independent rows to the top.
    order = list(range(n))
    for row, pivot in enumerate(torch.linalg.lu_factor(weight)[1].tolist()):
        order[row], order[pivot - 1] = order[pivot - 1], order[row]
    silenced, others = order[:k], order[k:]
    direction = _null_vector(weight[others])
    if direction is None:
        return None
    x = torch.linalg.solve(weight[silenced], -1 - bias[silenced])
    return Collision(x, x + direction / (weight[silenced] @ direction).abs().max(), promised)
