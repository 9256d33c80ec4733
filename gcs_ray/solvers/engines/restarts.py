"""Start again where a trial's fit could be bettered. The lowest loss wins, never the true error."""

import itertools
from collections.abc import Callable, Iterator
from typing import cast

import torch
from torch import Tensor

from gcs_ray.core.problem import Fit, Problem
from gcs_ray.core.solver import CONVERGED, NAN, STALLED, Estimate
from gcs_ray.priors.networks.decoder import Decoder
from gcs_ray.solvers.engines import rules
from gcs_ray.solvers.engines.annealing import annealed_start, latent_scales
from gcs_ray.solvers.engines.choice import engine_for, generate
from gcs_ray.solvers.engines.guess import affine_guess

# A relative residual below this is an exact fit, which no other start could better.
EXACT_FIT = {torch.float64: 3e-7, torch.float32: 1e-5}
# Two starts have found the same minimum if their losses differ by less than this share of `rules.progress_scale`.
SAME_MINIMUM = 2e-3
# With unknown noise, a signal is taken to be outside the range if annealing has left a relative residual above this.
NEAR_RANGE = 0.02

# The random latents of some trials of the batch, for their first start (0) or a later one.
Starts = Callable[[Tensor, int], Tensor]


def _ends(problem: Problem, decoder: Decoder, rule: rules.Rule, policy: rules.Restarts) -> tuple[Tensor, Tensor]:
    """For each trial: the loss that is low enough to end it, and whether agreement or the budget may end it too."""
    low_enough = EXACT_FIT[decoder.dtype] ** 2 * problem.loss_at_zero
    within_noise = problem.loss_within_noise(decoder.k) if policy.agree and not rule.penalty else None
    if within_noise is None or problem.noise is None:
        return low_enough, torch.full_like(low_enough, policy.agree > 0, dtype=torch.bool)
    return low_enough.maximum(within_noise), problem.noise > 0


def _kinds_of_start(policy: rules.Restarts, decoder: Decoder, problem: Problem) -> Iterator[str]:
    """Minus the best result is the way out of the one spurious minimum that a random network has.

    Annealed starts tend to fail alike, so random ones come between the later ones. For a signal outside the range
    they do no better than random ones, and take longer.
    """
    yield "guess" if policy.guess and not problem.hides_sign else "random"
    if not (policy.anneal and isinstance(problem, Fit) and problem.noise_only):
        yield from itertools.chain(["opposite"], itertools.repeat("random"))
    is_like_random = decoder.info.is_homogeneous or policy.most == 1
    yield from ["opposite", "annealed", "annealed"] if is_like_random else ["annealed", "annealed", "opposite"]
    yield from itertools.cycle(["random", "annealed"])


def descend_with_restarts(
    decoder: Decoder, problem: Problem, rule: rules.Rule, starts: Starts, policy: rules.Restarts, traced: bool = False
) -> Estimate:
    """Run `rule` from one start after another, on the trials that need more."""
    engine, loss_at_zero = engine_for(decoder, problem, rule, traced), problem.loss_at_zero
    low_enough, may_give_up = _ends(problem, decoder, rule, policy)
    trials = torch.arange(len(problem), device=decoder.device)
    z, loss = loss_at_zero.new_full((len(problem), decoder.k), torch.nan), torch.full_like(loss_at_zero, torch.inf)
    status, traces = torch.full_like(trials, NAN), []
    iterations, starts_used, agreeing = (torch.zeros_like(trials) for _ in range(3))
    kinds = list(itertools.islice(_kinds_of_start(policy, decoder, problem), policy.most + 1))

    def take_start(trials: Tensor, attempt: int, kind: str) -> None:
        start, annealed = starts(trials, attempt), None
        if kind == "guess":
            guess = affine_guess(decoder, problem)
            # At exactly zero a ReLU network without biases has no gradient.
            start = torch.where((guess != 0).any(1, keepdim=True), guess, start)
        if problem.signal_norm is not None:
            # Such a loss is quartic, so a fixed step diverges from a start that is much too large.
            sizes = generate(decoder, start).norm(dim=1) / problem.signal_norm[trials]
            start = start / sizes.clamp(min=1)[:, None]
        if kind == "opposite":
            start = torch.where(z[trials].isfinite(), -z[trials], start)
        if kind == "annealed":
            number, scales = kinds[:attempt].count(kind), latent_scales(decoder, cast(Fit, problem.select(trials)))
            start, annealed = annealed_start(number, start, z[trials], scales, rule.max_iterations)
        result = engine.descend(trials, start, annealed)
        iterations[trials] += result.iterations
        starts_used[trials] += 1
        traces.extend([] if result.trace is None else [result.trace])

        usable = (result.status != NAN) & result.loss.isfinite() & result.z.isfinite().all(1)
        new, best = result.loss.where(usable, torch.inf), loss[trials]
        margin = SAME_MINIMUM * rules.progress_scale(new.where(usable, 0), loss_at_zero[trials])
        # Where the loss is even, the start from -z repeats the first. Nor are later annealed starts second opinions.
        is_independent = kind != "opposite" and not (kind == "annealed" and kind in kinds[:attempt])
        agrees = usable & (new - margin <= best) & is_independent
        agreeing[trials] = torch.where(new + margin < best, 1, agreeing[trials] + agrees)
        wins = (new < best).nonzero()[:, 0]
        z[trials[wins]], loss[trials[wins]], status[trials[wins]] = result.z[wins], new[wins], result.status[wins]

    for attempt, kind in enumerate(kinds):
        groups = [(trials, kind)]
        if kind == "annealed" and kind in kinds[:attempt] and problem.noise is None:
            is_near = loss[trials] < NEAR_RANGE**2 * loss_at_zero[trials]
            groups = [(trials[is_near], kind), (trials[~is_near], "random")]
        for group, own_kind in groups:
            if len(group):
                take_start(group, attempt, own_kind)
        confirmed = (loss <= low_enough) | (may_give_up & (agreeing >= policy.agree))
        trials = (~confirmed & ~(may_give_up & (iterations >= policy.budget) & loss.isfinite())).nonzero()[:, 0]
        if not len(trials):
            break
    # A minimum on a kink has no small gradient to show for it.
    status = status.where((status != STALLED) | ~confirmed, CONVERGED)
    stats = {"iterations": iterations, "starts": starts_used}
    return Estimate(generate(decoder, z), z, status, stats, torch.cat(traces)[None] if traces else None)
