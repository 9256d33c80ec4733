"""The BFGS estimate H of the inverse curvature, which the secant step learns from its gradients.

H is kept in the slots' state, in one of two forms. For a latent of usual size it is the number "size" times the k x k
matrix "inverse". For a large one it is limited-memory BFGS: "size" times the identity, corrected by the last few
"moves" of the latent, the "changes" of the gradient over them, and "weights", the reciprocals of their products.
"""

import torch
from torch import Tensor

from gcs_ray.core.limits import LARGEST_DENSE_LATENT, SECANT_MEMORY
from gcs_ray.solvers.latent.interface import State


def dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(-1)


def identity(z: Tensor) -> State:
    """The state in which H is the identity, for latents like z (B, k)."""
    count, k = z.shape
    size = torch.ones_like(z[:, :1])
    if k <= LARGEST_DENSE_LATENT:
        return {"size": size, "inverse": torch.eye(k, dtype=z.dtype, device=z.device).expand(count, k, k)}
    empty = z.new_zeros(()).expand(count, SECANT_MEMORY, k)
    return {"size": size, "moves": empty, "changes": empty, "weights": empty[..., :1]}


def times(state: State, vector: Tensor) -> Tensor:
    """H times a `vector` (B, k)."""
    if "inverse" in state:
        return state["size"] * (vector[:, None] @ state["inverse"])[:, 0]
    # Nocedal's two-loop recursion. The newest step comes first, and a place that is still empty has a weight of zero.
    steps = list(zip(*(state[name].unbind(1) for name in ("moves", "changes", "weights")), strict=True))
    coefficients = []
    for move, change, weight in steps:
        coefficients.append(weight * dot(move, vector)[:, None])
        vector = vector - coefficients[-1] * change
    vector = state["size"] * vector
    for (move, change, weight), coefficient in zip(steps[::-1], coefficients[::-1], strict=True):
        vector = vector + (coefficient - weight * dot(change, vector)[:, None]) * move
    return vector


def updated(state: State, move: Tensor, change: Tensor, expected: Tensor, is_first: Tensor) -> State:
    """The entries of the state that hold H, after one more step. A move of zero leaves H as it is.

    This is BFGS with Powell's damping, which keeps H definite where the loss is not convex. The k x k form also has
    Al-Baali's self-scaling, which finds a decoder's many flat directions several times sooner.

    Args:
        state: The slots' state. Its "inverse" is updated in place.
        move: The step in the latent (B, k).
        change: The change in the gradient over that step (B, k).
        expected: The change that H predicted (B, k).
        is_first: Whether this is a start's first step (B,).
    """
    curvature, modelled = dot(move, change), dot(move, expected)
    # Powell's damping: where the loss curves far less than predicted, mix in the change that was expected.
    share = torch.where(curvature < 0.2 * modelled, 0.8 * modelled / (modelled - curvature), 1.0)
    change = expected.lerp(change, share[:, None])
    curvature = dot(move, change)[:, None]
    true_size = curvature / dot(change, change)[:, None]
    if "inverse" not in state:
        usable = true_size.isfinite() & (curvature > 0)
        newest = {"moves": move, "changes": change, "weights": 1 / curvature}
        kept = {n: torch.cat([part.where(usable, 0)[:, None], state[n][:, :-1]], 1) for n, part in newest.items()}
        return kept | {"size": true_size.where(usable, state["size"])}
    # The initial size served only to set the first step's length, and that step reveals the true one.
    size = torch.where(is_first[:, None], true_size, state["size"] * (modelled[:, None] / curvature).clamp(1, 5))
    # The BFGS update of H is move partner' + partner move'.
    back = times(state | {"size": size}, change)
    partner = ((1 + dot(change, back)[:, None] / curvature) / 2 * move - back) / (curvature * size)
    usable = partner.isfinite().all(-1, keepdim=True) & (curvature > 0)
    pair = torch.stack([move, partner], 1).where(usable[..., None], 0)
    return {"size": size.where(usable, state["size"]), "inverse": state["inverse"].baddbmm_(pair.mT, pair.flip(1))}
