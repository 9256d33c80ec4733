"""Start again where a trial's fit could be bettered. The lowest loss wins, never the true error."""

from collections.abc import Callable

import torch
from torch import Tensor

from gcs_ray.core.problem import Problem
from gcs_ray.core.solver import CONVERGED, NAN, STALLED, Estimate
from gcs_ray.priors.networks.decoder import Decoder
from gcs_ray.solvers.engines import rules
from gcs_ray.solvers.engines.choice import engine_for, generate
from gcs_ray.solvers.engines.guess import affine_guess

# A relative residual below this is an exact fit, which no other start could better.
EXACT_FIT = {torch.float64: 1e-7, torch.float32: 1e-5}
# Two starts have found the same minimum if their losses differ by less than this share of `rules.progress_scale`.
SAME_MINIMUM = 2e-3

# The random latents of some trials of the batch, for their first start (0) or a later one.
Starts = Callable[[Tensor, int], Tensor]


def _ends(problem: Problem, decoder: Decoder, rule: rules.Rule, policy: rules.Restarts) -> tuple[Tensor, Tensor]:
    """For each trial: the loss that is low enough to end it, and whether agreement or the budget may end it too."""
    low_enough = EXACT_FIT[decoder.dtype] ** 2 * problem.loss_at_zero
    within_noise = problem.loss_within_noise(decoder.k) if policy.agree and not rule.penalty else None
    if within_noise is None or problem.noise is None:
        return low_enough, torch.full_like(low_enough, policy.agree > 0, dtype=torch.bool)
    return low_enough.maximum(within_noise), problem.noise > 0


def descend_with_restarts(
    decoder: Decoder, problem: Problem, rule: rules.Rule, starts: Starts, policy: rules.Restarts, traced: bool = False
) -> Estimate:
    """Run `rule` from the `starts` in turn, except that the second start is minus the first result."""
    engine, loss_at_zero = engine_for(decoder, problem, rule, traced), problem.loss_at_zero
    low_enough, may_give_up = _ends(problem, decoder, rule, policy)
    trials = torch.arange(len(problem), device=decoder.device)
    z, loss = loss_at_zero.new_full((len(problem), decoder.k), torch.nan), torch.full_like(loss_at_zero, torch.inf)
    status, traces = torch.full_like(trials, NAN), []
    iterations, starts_used, agreeing = (torch.zeros_like(trials) for _ in range(3))
    for attempt in range(policy.most + 1):
        start = starts(trials, attempt)
        if attempt == 0 and policy.guess and not problem.hides_sign:
            guess = affine_guess(decoder, problem)
            # At exactly zero a ReLU network without biases has no gradient.
            start = torch.where((guess != 0).any(1, keepdim=True), guess, start)
        if problem.signal_norm is not None:
            # Such a loss is quartic, so a fixed step diverges from a start that is much too large.
            sizes = generate(decoder, start).norm(dim=1) / problem.signal_norm[trials]
            start = start / sizes.clamp(min=1)[:, None]
        if attempt == 1:
            start = torch.where(z[trials].isfinite(), -z[trials], start)
        result = engine.descend(trials, start)
        iterations[trials] += result.iterations
        starts_used[trials] += 1
        traces += [] if result.trace is None else [result.trace]

        usable = (result.status != NAN) & result.loss.isfinite() & result.z.isfinite().all(1)
        new, best = result.loss.where(usable, torch.inf), loss[trials]
        margin = SAME_MINIMUM * rules.progress_scale(new.where(usable, 0), loss_at_zero[trials])
        # Where the loss is even, the start from -z repeats the first, so it is no second opinion.
        agrees = usable & (new - margin <= best) & (attempt != 1)
        agreeing[trials] = torch.where(new + margin < best, 1, agreeing[trials] + agrees)
        wins = (new < best).nonzero()[:, 0]
        z[trials[wins]], loss[trials[wins]], status[trials[wins]] = result.z[wins], new[wins], result.status[wins]

        confirmed = (loss <= low_enough) | (may_give_up & (agreeing >= policy.agree))
        trials = (~confirmed & ~(may_give_up & (iterations >= policy.budget) & loss.isfinite())).nonzero()[:, 0]
        if not len(trials):
            break
    # A minimum on a kink has no small gradient to show for it.
    status = status.where((status != STALLED) | ~confirmed, CONVERGED)
    stats = {"iterations": iterations, "starts": starts_used}
    return Estimate(generate(decoder, z), z, status, stats, torch.cat(traces)[None] if traces else None)
