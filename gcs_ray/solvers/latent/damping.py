"""How `lm` decides on its steps, whichever curvature proposes them: which to take, how to damp, and when to end."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from gcs_ray.contracts.solver import CONVERGED, NAN, STALLED
from gcs_ray.runtime.lazy import torch
from gcs_ray.solvers.latent.arithmetic import Value
from gcs_ray.solvers.latent.interface import State, choose, dot

if TYPE_CHECKING:
    from torch import Tensor

    from gcs_ray.solvers.latent.derivatives import Objective

# A damping is a multiple of the curvature's mean eigenvalue.
INITIAL_DAMPING = 1e-2
# Annealing ends near a minimum, where more damping would hold the latent back in the decoder's flat directions.
DAMPING_AFTER_ANNEALING = 1e-9
# An iteration is slow if it lowers the loss by less than this fraction of `progress_scale`.
_SLOW_PROGRESS = 1e-3
# A lightly damped step that promises less than this fraction of `progress_scale` marks a minimum.
_NO_PROGRESS = 1e-7
# A fit is close to exact once its loss is below this fraction of the loss at zero.
_CLOSE = 1e-4
# Below this relative residual, rounding in a float32 decoder hides any progress.
_FLOAT32_FLOOR = 5e-7


def ridge(damping: Value, trace: Value, k: int) -> Value:
    """What a damping adds to the diagonal of a curvature with this `trace`. It makes the sum definite."""
    return (damping + 1e-14) * trace / k + 1e-30


def progress_scale(loss: Value, loss_at_zero: Value) -> Value:
    """The yardstick for a fall in the loss: about the smaller of the loss and its distance from the loss at zero.

    Under heavy noise no latent can remove most of the loss, and every step would look slow beside the loss itself.
    """
    explained = abs(loss_at_zero - loss)
    return loss * explained / (loss + explained + 1e-300)


def judge_step(
    loss: Value,
    new_loss: Value,
    predicted: Value,
    damping: Value,
    slow_steps: Value,
    scale: Value,
    loss_at_zero: Value,
    tolerance: float,
    patience: int,
) -> tuple[Value, Value, Value, Value]:
    """Decide on a Levenberg-Marquardt step that has been tried.

    Args:
        loss: The loss before the step.
        new_loss: The loss after it. NaN refuses the step.
        predicted: The fall in the loss that the quadratic model promised.
        damping: The damping with which the step was made.
        slow_steps: How many steps in a row have been slow.
        scale: The `progress_scale`.
        loss_at_zero: That of the trial's problem.
        tolerance: A relative residual that is low enough.
        patience: The number of slow steps at which a start has stalled.

    Returns:
        Whether to take the step, the next damping, the new count of slow steps, and the status.
    """
    fall, goal = loss - new_loss, tolerance**2 * loss_at_zero
    taken = fall > 0
    slow_steps = (slow_steps + 1) * (1 - 1 * (fall > _SLOW_PROGRESS * scale))
    at_minimum = (predicted <= _NO_PROGRESS * scale) & (damping < INITIAL_DAMPING)
    converged = (new_loss <= goal) | (loss <= goal) | at_minimum
    status = CONVERGED * converged + STALLED * (slow_steps >= patience) * (1 - 1 * converged)
    # The damping is multiplied by 8 after a refused step, and otherwise by 2, 1/2 or 1/8, the better the promise held.
    damping = damping * 8 / (1 + 3 * taken + 12 * (fall > 0.25 * predicted) + 48 * (fall > 0.75 * predicted))
    # Close to an exact fit only the damping slows the steps, so it then falls as fast as the loss.
    is_closing = (new_loss < _CLOSE * loss_at_zero) & (8 * new_loss < loss)
    damping = damping * (8 * new_loss / (loss + 1e-300)) ** (1.0 * is_closing)
    return taken, damping, slow_steps, status


class Control(NamedTuple):
    """What `judge_step` needs from one iteration for the next, and the `gradient` at the current latent."""

    gradient: Tensor
    damping: Tensor
    slow_steps: Tensor
    predicted: Tensor

    @classmethod
    def at(cls, z: Tensor, damping: float) -> Control:
        zeros = torch.zeros_like(z[:, 0])
        return cls(torch.zeros_like(z), zeros + damping, zeros, zeros)


def judged(
    objective: Objective, old: State, loss: Tensor, gradient: Tensor, tolerance: float, patience: int
) -> tuple[State, Control, Tensor]:
    """Move each start to its candidate, which has this `loss` and `gradient`, if that is lower or the start is new.

    Returns:
        The state, the next `memory.control`, and whether each start moved.
    """
    control, is_new = old.memory.control, old.is_new
    tolerance = max(tolerance, _FLOAT32_FLOOR * (objective.decoder.dtype == torch.float32))
    scale = progress_scale(old.loss, old.loss_at_zero)
    _, damping, slow_steps, predicted = control
    taken, damping, slow_steps, status = judge_step(
        old.loss, loss, predicted, damping, slow_steps, scale, old.loss_at_zero, tolerance, patience
    )
    taken, status = taken | is_new, torch.where(is_new, NAN * ~loss.isfinite(), status)
    damping, slow_steps = control.damping.where(is_new, damping), control.slow_steps.where(is_new, slow_steps)
    new = old._replace(z=choose(taken, old.candidate, old.z), loss=choose(taken, loss, old.loss), status=status)
    return new, Control(choose(taken, gradient, control.gradient), damping, slow_steps, control.predicted), taken


def damped_move(
    curvature: Tensor, gradient: Tensor, damping: Tensor | float, prior: Tensor | float = 0.0
) -> tuple[Tensor, Tensor, Tensor]:
    """The Newton step, or NaN, once the `damping`'s ridge and the curvature of a `prior` are added to the diagonal.

    Returns:
        The step (B, k), the fall in the loss that it promises, and the Cholesky factor of the damped curvature.
    """
    shift = prior + ridge(damping, curvature.diagonal(dim1=1, dim2=2).sum(-1), gradient.shape[1])
    # Unlike cholesky and cholesky_solve, these do not wait for a GPU to report its errors.
    factor, failed = torch.linalg.cholesky_ex(curvature + torch.diag_embed(shift[:, None].expand_as(gradient)))
    halfway = torch.linalg.solve_triangular(factor, -gradient[..., None], upper=False)
    move = torch.linalg.solve_triangular(factor.mT, halfway, upper=True)[..., 0]
    move = move.masked_fill(failed[:, None] != 0, torch.nan)
    return move, (shift * dot(move, move) - dot(move, gradient)) / 2, factor
