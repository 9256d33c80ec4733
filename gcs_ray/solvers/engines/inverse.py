"""The inverse curvature that the secant step learns from its gradients, as part of the slots' state.

For a latent of usual size it is a `size` times a k x k matrix. For a large one it is a size and the last few steps
(limited-memory BFGS).
"""

import torch
from torch import Tensor

from gcs_ray.core.limits import LARGEST_DENSE_LATENT, SECANT_MEMORY
from gcs_ray.solvers.engines.descent import State


def dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(-1)


def identity(z: Tensor) -> State:
    count, k = z.shape
    size = torch.ones_like(z[:, :1])
    if k <= LARGEST_DENSE_LATENT:
        return {"size": size, "inverse": torch.eye(k, dtype=z.dtype, device=z.device).expand(count, k, k)}
    empty = z.new_zeros(()).expand(count, SECANT_MEMORY, k)
    return {"size": size, "moves": empty, "changes": empty, "weights": empty[..., :1]}


def times(state: State, vector: Tensor) -> Tensor:
    if "inverse" in state:
        return state["size"] * (vector[:, None] @ state["inverse"])[:, 0]
    # Nocedal's two loops. The newest step is first, and one that is not there yet has a weight of zero.
    steps, shares = list(zip(*(state[name].unbind(1) for name in ("moves", "changes", "weights")), strict=True)), []
    for move, change, weight in steps:
        shares.append(weight * dot(move, vector)[:, None])
        vector = vector - shares[-1] * change
    vector = state["size"] * vector
    for (move, change, weight), share in zip(steps[::-1], shares[::-1], strict=True):
        vector = vector + (share - weight * dot(change, vector)[:, None]) * move
    return vector


def learn(state: State, move: Tensor, change: Tensor, expected: Tensor, is_first: Tensor) -> State:
    """Update it from a move, the gradient's `change`, and the change that was `expected`. No move teaches nothing.

    This is BFGS with Powell's damping, which keeps it definite where the loss is not convex. The matrix also has
    Al-Baali's self-scaling, which finds a decoder's many flat directions several times sooner.
    """
    bend, modelled = dot(move, change), dot(move, expected)
    share = torch.where(bend < 0.2 * modelled, 0.8 * modelled / (modelled - bend), 1.0)
    change = expected.lerp(change, share[:, None])
    bend = dot(move, change)[:, None]
    true_size = bend / dot(change, change)[:, None]
    if "inverse" not in state:
        usable = true_size.isfinite() & (bend > 0)
        newest = {"moves": move, "changes": change, "weights": 1 / bend}
        kept = {n: torch.cat([part.where(usable, 0)[:, None], state[n][:, :-1]], 1) for n, part in newest.items()}
        return kept | {"size": true_size.where(usable, state["size"])}
    # The starting size only set the first step's length; that step tells the curvature's true size.
    size = torch.where(is_first[:, None], true_size, state["size"] * (modelled[:, None] / bend).clamp(1, 5))
    back = times(state | {"size": size}, change)
    partner = ((1 + dot(change, back)[:, None] / bend) / 2 * move - back) / (bend * size)
    usable = partner.isfinite().all(-1, keepdim=True) & (bend > 0)
    pair = torch.stack([move, partner], 1).where(usable[..., None], 0)
    return {"size": size.where(usable, state["size"]), "inverse": state["inverse"].baddbmm_(pair.mT, pair.flip(1))}
