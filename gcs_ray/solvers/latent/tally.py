"""The tally: each trial's best result so far, and whether it needs another start. The lowest loss wins.

A tally is a `State` with a row for each trial, and one spare row at the end. Idle slots have the trial number -1, and
so write to that row. All this is tensor code without branches, so that a GPU can restart a trial without the host.
"""

import torch
from torch import Tensor

from gcs_ray.core.problem import Problem
from gcs_ray.core.solver import CONVERGED, MAX_ITERATIONS, NAN, STALLED
from gcs_ray.priors.networks.decoder import Decoder
from gcs_ray.solvers.latent import rules
from gcs_ray.solvers.latent.interface import Descent, State, choose

# By the decoder's precision: a relative residual below this is an exact fit, which no other start could better.
_EXACT_FIT = {torch.float64: 3e-7, torch.float32: 1e-5}
# Two starts have found the same minimum if their losses differ by less than this fraction of `rules.progress_scale`.
_SAME_MINIMUM = 2e-3


def blank_tally(like: Tensor, k: int) -> State:
    """A tally with the fields of a `Descent`, and no results yet. `like` is a float64 number for each trial."""
    loss = like.new_full([len(like) + 1], torch.inf)
    zeros = torch.zeros_like(loss, dtype=torch.int64)
    return {"z": loss.new_full((len(loss), k), torch.nan), "loss": loss, "iterations": zeros, "status": zeros + NAN}


def without_spare_row(tally: State) -> State:
    return {name: values[:-1] for name, values in tally.items()}


def opposite_latents(tally: State, trials: Tensor, otherwise: Tensor) -> Tensor:
    """Minus each trial's best latent, or its row of `otherwise` if no start has given it one."""
    best = tally["z"][trials]
    return (-best).where(best.isfinite(), otherwise)


class StoppingRule:
    """Enters the results of starts in a tally, and decides by a `RestartPolicy` which trials are done."""

    def __init__(self, decoder: Decoder, problem: Problem, rule: rules.Rule, policy: rules.RestartPolicy) -> None:
        self._policy, self._k, self._loss_at_zero = policy, decoder.k, problem.loss_at_zero
        self._max_iterations = rule.max_iterations
        # For each trial: the loss that ends it, and whether it may also end above that, by agreement or by the budget.
        self._low_enough = _EXACT_FIT[decoder.dtype] ** 2 * self._loss_at_zero
        self._may_give_up = torch.full_like(self._low_enough, policy.agree > 0, dtype=torch.bool)
        within_noise = problem.loss_within_noise(decoder.k) if policy.agree and not rule.penalty else None
        if within_noise is not None and problem.noise is not None:
            # A trial without noise has an exact fit, so it goes on looking for that however many starts agree.
            self._low_enough, self._may_give_up = self._low_enough.maximum(within_noise), problem.noise > 0

    def new_tally(self) -> State:
        """A blank tally, whose "iterations" will count over all starts, with four more fields.

        They are the number of "starts"; how many of those were "agreeing" on the best loss; whether the best one
        "was_cut_short" to make way for annealed ones; and whether the trial "is_done".
        """
        tally = blank_tally(self._loss_at_zero, self._k)
        tally |= {name: torch.zeros_like(tally["loss"], dtype=torch.bool) for name in ("is_done", "was_cut_short")}
        return tally | {name: torch.zeros_like(tally["iterations"]) for name in ("starts", "agreeing")}

    def enter(
        self, tally: State, trials: Tensor, result: Descent, is_independent: Tensor | bool, is_new_start: bool = True
    ) -> None:
        """Enter one result for each of these trials, in place.

        Args:
            tally: From `new_tally`.
            trials: Their positions in the batch, or -1.
            result: Where each trial's start ended.
            is_independent: Whether finding the best loss again counts as agreement. An opposite start does not count,
                because where the loss is the same at z and -z it merely repeats the best one.
            is_new_start: False for the continuation of a start that was entered before.
        """
        old, may_give_up = {name: values[trials] for name, values in tally.items()}, self._may_give_up[trials]
        is_usable = (result.status != NAN) & result.loss.isfinite() & result.z.isfinite().all(1)
        loss, best = result.loss.where(is_usable, torch.inf), old["loss"]
        was_cut_short = (result.status == MAX_ITERATIONS) & (result.iterations < self._max_iterations)
        found = {"z": result.z, "loss": loss, "status": result.status, "was_cut_short": was_cut_short}
        new = {name: choose(loss < best, value, old[name]) for name, value in found.items()}
        new["iterations"], new["starts"] = old["iterations"] + result.iterations, old["starts"] + int(is_new_start)

        # A clearly lower loss is a new minimum, which one start has found so far.
        margin = _SAME_MINIMUM * rules.progress_scale(loss.where(is_usable, 0), self._loss_at_zero[trials])
        agrees = is_usable & (loss - margin <= best) & is_independent
        new["agreeing"] = torch.where(loss + margin < best, 1, old["agreeing"] + agrees)

        is_agreed = may_give_up & (new["agreeing"] >= self._policy.agree)
        is_confirmed = (new["loss"] <= self._low_enough[trials]) | is_agreed
        # A start stalls at a minimum that lies on a ReLU's kink, where the gradient is not small. If that minimum is
        # confirmed, the trial has converged all the same.
        new["status"] = new["status"].where((new["status"] != STALLED) | ~is_confirmed, CONVERGED)
        is_over_budget = may_give_up & (new["iterations"] >= self._policy.budget) & new["loss"].isfinite()
        new["is_done"] = is_confirmed | is_over_budget
        for name, values in new.items():
            tally[name][trials] = values
