"""Each trial's best result so far, and whether it needs another start. The lowest loss wins."""

import torch
from torch import Tensor

from gcs_ray.contracts.prior import Prior
from gcs_ray.contracts.problem import Problem
from gcs_ray.contracts.solver import CONVERGED, NAN, STALLED
from gcs_ray.solvers.latent.damping import progress_scale
from gcs_ray.solvers.latent.good_fit import exact_loss, low_enough_loss
from gcs_ray.solvers.latent.interface import Descent, choose
from gcs_ray.solvers.latent.policy import RestartPolicy

# Two starts have found the same minimum if their losses differ by less than this fraction of `progress_scale`.
_SAME_MINIMUM = 2e-3


class Tally:
    """Each tensor has a row for each trial of the batch.

    Attributes:
        z: The best latent, or NaN while there is none.
        loss: Its loss.
        winner: The number of the start that found it.
        status: How that start ended.
        iterations: The count over all starts.
        starts: How many it has taken.
        is_done: Whether it needs no more, by the `RestartPolicy`.
        trace: From a traced engine, the losses of all starts of the one trial (1, T).
    """

    def __init__(self, prior: Prior, problem: Problem, penalty: float, policy: RestartPolicy) -> None:
        self._policy, self._loss_at_zero = policy, problem.loss_at_zero
        self.loss = torch.full_like(self._loss_at_zero, torch.inf)
        self.z = self.loss.new_full((len(problem), prior.k), torch.nan)
        self.status = torch.full_like(self.loss, NAN, dtype=torch.int64)
        self.winner, self.iterations, self.starts, self._agreeing = (torch.zeros_like(self.status) for _ in range(4))
        self.trace: Tensor | None = None
        self.is_done = torch.zeros_like(self.loss, dtype=torch.bool)
        # For each trial: the loss that ends it, and whether it may also end above that, by agreement or by the budget.
        self._low_enough, self._may_give_up = exact_loss(prior, problem), self.is_done | (policy.agree > 0)
        within_noise = problem.loss_within_noise(prior.k) if policy.agree and not penalty else None
        if within_noise is not None and problem.noise is not None:
            # A trial without noise has an exact fit, so it goes on looking for that however many starts agree.
            self._low_enough, self._may_give_up = low_enough_loss(prior, problem), problem.noise > 0

    def best_latents(self, trials: Tensor, otherwise: Tensor) -> Tensor:
        """Each of these trials' best latent, or its row of `otherwise` if no start has given it one."""
        best = self.z[trials]
        return best.where(best.isfinite(), otherwise)

    def enter(self, trials: Tensor, result: Descent, is_independent: bool, is_new: bool = True) -> None:
        """Enter one result for each of these trials.

        Args:
            trials: Their positions in the batch.
            result: Where each trial's start ended.
            is_independent: Whether it counts towards the starts that must agree on a minimum.
            is_new: False for the continuation of a start that was entered before.
        """
        if result.trace is not None:
            self.trace = result.trace[None] if self.trace is None else torch.cat([self.trace, result.trace[None]], 1)
        is_usable = (result.status != NAN) & result.loss.isfinite() & result.z.isfinite().all(1)
        loss, before = result.loss.where(is_usable, torch.inf), self.loss[trials]
        best, status = loss.minimum(before), choose(loss < before, result.status, self.status[trials])
        self.z[trials], self.loss[trials] = choose(loss < before, result.z, self.z[trials]), best
        self.winner[trials] = choose(loss < before, self.starts[trials], self.winner[trials])
        self.iterations[trials] += result.iterations
        self.starts[trials] += int(is_new)

        # A clearly lower loss is a new minimum, which one start has found so far.
        margin = _SAME_MINIMUM * progress_scale(loss.where(is_usable, 0), self._loss_at_zero[trials])
        agrees = is_usable & (loss - margin <= before) & is_independent
        self._agreeing[trials] = agreeing = torch.where(loss + margin < before, 1, self._agreeing[trials] + agrees)

        may_give_up = self._may_give_up[trials]
        is_confirmed = (best <= self._low_enough[trials]) | (may_give_up & (agreeing >= self._policy.agree))
        # A start stalls at a minimum that lies on a ReLU's kink, where the gradient is not small. If that minimum is
        # confirmed, the trial has converged all the same.
        self.status[trials] = status.masked_fill((status == STALLED) & is_confirmed, CONVERGED)
        is_over_budget = may_give_up & (self.iterations[trials] >= self._policy.budget) & best.isfinite()
        self.is_done[trials] = is_confirmed | is_over_budget
