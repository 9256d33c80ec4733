"""The inverse curvature that the secant step learns from its gradients, as part of a batch's state.

For a latent of usual size it is a k x k matrix. For a large one it is the last few steps (limited-memory BFGS).
"""

import torch
from torch import Tensor

from gcs_ray.core.limits import LARGEST_DENSE_LATENT, SECANT_MEMORY

State = dict[str, Tensor]


def dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(-1)


def scaled_identity(size: Tensor, k: int) -> State:
    """`size` (B, 1) times I."""
    if k <= LARGEST_DENSE_LATENT:
        return {"inverse": torch.diag_embed(size.expand(-1, k))}
    empty = size.new_zeros(len(size), SECANT_MEMORY, k)
    return {"size": size, "moves": empty, "changes": empty.clone(), "weights": empty[..., :1].clone()}


def times(state: State, vector: Tensor) -> Tensor:
    if "inverse" in state:
        return (vector[:, None] @ state["inverse"])[:, 0]
    # Nocedal's two loops. The newest step is first, and one that is not there yet has a weight of zero.
    steps, shares = list(zip(*(state[name].unbind(1) for name in ("moves", "changes", "weights")), strict=True)), []
    for move, change, weight in steps:
        shares.append(weight * dot(move, vector)[:, None])
        vector = vector - shares[-1] * change
    vector = state["size"] * vector
    for (move, change, weight), share in zip(reversed(steps), reversed(shares), strict=True):
        vector = vector + (share - weight * dot(change, vector)[:, None]) * move
    return vector


def learn(state: State, move: Tensor, change: Tensor, expected: Tensor, first: bool) -> State:
    """Update it from a move, the gradient's `change`, and the change that was `expected`.

    This is BFGS with Powell's damping, which keeps it definite where the loss is not convex. The matrix also has
    Al-Baali's self-scaling, which finds a decoder's many flat directions several times sooner.
    """
    bend, modelled = dot(move, change), dot(move, expected)
    share = torch.where(bend < 0.2 * modelled, 0.8 * modelled / (modelled - bend), 1.0)
    change = expected.lerp(change, share[:, None])
    bend = dot(move, change)
    true_size = bend / dot(change, change)
    if "inverse" not in state:
        usable = (true_size.isfinite() & (bend > 0))[:, None]
        newest = {"moves": move, "changes": change, "weights": 1 / bend[:, None]}
        kept = {n: torch.cat([part.where(usable, 0)[:, None], state[n][:, :-1]], 1) for n, part in newest.items()}
        return kept | {"size": true_size[:, None].where(usable, state["size"])}
    inverse = state["inverse"]
    # The starting matrix only set the first step's length; that step tells the curvature's true size.
    scale = true_size / inverse[:, 0, 0] if first else (modelled / bend).clamp(1, 5)
    back = scale[:, None] * times(state, change)
    partner = ((1 + dot(change, back) / bend)[:, None] / 2 * move - back) / bend[:, None]
    usable = partner.isfinite().all(-1) & (bend > 0)
    pair = torch.stack([move, partner], 1).masked_fill(~usable[:, None, None], 0)
    return {"inverse": inverse.mul_(scale.where(usable, 1.0)[:, None, None]).baddbmm_(pair.mT, pair.flip(1))}
