"""Solve a batch by a rule and a policy of restarts, on whichever engine suits it."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor

from gcs_ray.core import iterates
from gcs_ray.core.problem import Fit, Problem
from gcs_ray.core.sizing import whitened_at_once
from gcs_ray.core.solver import Estimate
from gcs_ray.priors.networks.decoder import Decoder
from gcs_ray.solvers.engines import rules, whitening
from gcs_ray.solvers.engines.annealing import AnnealingPlan, latent_scales, measurement_counts
from gcs_ray.solvers.engines.choice import engine_for, generate
from gcs_ray.solvers.engines.course import Attempt, DrawnAhead, Restarting
from gcs_ray.solvers.engines.descent import AnnealedStart, Descent, choose
from gcs_ray.solvers.engines.guess import affine_guess
from gcs_ray.solvers.engines.slot_engine import SlotEngine

# With unknown noise, a signal is taken to be outside the range if annealing has left a relative residual above this.
NEAR_RANGE = 0.02

# The random latents of some trials of the batch, for their first start (0) or a later one.
Starts = Callable[[Tensor, int], Tensor]


class _Search:
    """The starts of one batch. `tally` holds each trial's best result so far."""

    def __init__(
        self, decoder: Decoder, problem: Problem, rule: rules.Rule, starts: Starts, policy: rules.Restarts, traced: bool
    ) -> None:
        self._decoder, self._problem, self._rule, self._traced = decoder, problem, rule, traced
        self._starts, self._guesses = starts, policy.guess and not (problem.hides_sign or decoder.is_stacked)
        self._engine = engine_for(decoder, problem, rule, traced)
        self._course = Restarting(decoder, problem, rule, policy)
        self.tally = self._course.new_tally()
        self.traces: list[Tensor | None] = []

    def _random_latents(self, trials: Tensor, number: int) -> Tensor:
        z, norms = self._starts(trials, number), self._problem.signal_norm
        if number == 0 and self._guesses:
            guess = affine_guess(self._decoder, self._problem)
            # At exactly zero a ReLU network without biases has no gradient.
            z = choose((guess != 0).any(1), guess, z)
        if norms is not None:
            # Such a loss is quartic, so a fixed step diverges from a start that is much too large.
            z = z / (generate(self._decoder.for_trials(trials), z).norm(dim=1) / norms[trials]).clamp(min=1)[:, None]
        return z

    def _enter(self, trials: Tensor, result: Descent, is_second_opinion: bool) -> None:
        self.traces.append(result.trace)
        self._course.close(self.tally, trials, result, is_second_opinion)

    def _start_plainly(self, trials: Tensor, number: int, attempt: Attempt) -> None:
        z = self._random_latents(trials, number)
        z = self._course.opposite(self.tally, trials, z) if attempt.is_opposite else z
        self._enter(trials, self._engine.descend(trials, z, most=attempt.most), not attempt.is_opposite)

    def _finish(self, trials: Tensor, first: Descent, unfinished: Tensor, plan: AnnealingPlan) -> None:
        """Enter the results of another problem or rule, once the `unfinished` ones have descended on the true one."""
        if len(unfinished):
            then = self._engine.descend(trials[unfinished], first.z[unfinished])
            first.z[unfinished], first.loss[unfinished], first.status[unfinished] = then.z, then.loss, then.status
            first.iterations[unfinished] += then.iterations
            if first.trace is not None and then.trace is not None:
                first = first._replace(trace=torch.cat([first.trace[:-1], then.trace]))
        self._enter(trials, first, plan.is_first)

    def _start_with_noise(self, trials: Tensor, number: int, plan: AnnealingPlan) -> None:
        engine = engine_for(self._decoder, self._problem, cast(rules.NoisyDescent, plan.schedule), self._traced)
        first = engine.descend(trials, plan.spread * self._random_latents(trials, number))
        self._finish(trials, first, torch.arange(len(trials), device=trials.device), plan)

    def _start_blurred(self, trials: Tensor, number: int, plan: AnnealingPlan, whitens: bool) -> None:
        problem, schedule = cast(Fit, self._problem.select(trials)), cast(rules.Annealing, plan.schedule)
        scales, best = latent_scales(self._decoder, problem), self.tally["z"][trials]
        centres = self._random_latents(trials, number) * scales[:, None] * plan.spread
        best = best.where(best.isfinite(), centres)
        z, annealed = best if schedule.reheating else centres, AnnealedStart(schedule, centres, scales)
        if not whitens:
            self._enter(trials, self._engine.descend(trials, z, annealed), plan.is_first)
            return
        decoder = self._decoder.for_trials(trials)
        noise = plan.caution * self.tally["loss"][trials].minimum(problem.loss_at_zero)
        engine = engine_for(
            decoder, whitening.whitened(decoder, problem, best, noise, scales), self._rule, self._traced
        )
        with iterates.only_trials(trials):
            first = engine.descend(torch.arange(len(trials), device=trials.device), z, annealed)
        # Under noise, the whitened problem has its minimum a little to the side.
        loss, tolerance = problem.loss(generate(decoder, first.z)), cast(rules.LevenbergMarquardt, self._rule).tolerance
        is_exact = loss <= tolerance**2 * problem.loss_at_zero
        self._finish(trials, first._replace(loss=loss), (~is_exact).nonzero()[:, 0], plan)

    def _take(self, trials: Tensor, number: int, attempt: Attempt) -> None:
        """One start of each of these trials."""
        if (plan := attempt.annealing) is None:
            self._start_plainly(trials, number, attempt)
            return
        problem = cast(Fit, self._problem)
        if problem.noise is None and not plan.is_first:
            is_near = self.tally["loss"][trials] < NEAR_RANGE**2 * problem.loss_at_zero[trials]
            if len(far := trials[~is_near]):
                self._start_plainly(far, number, attempt)
            trials = trials[is_near]
        if not len(trials):
            return
        if isinstance(plan.schedule, rules.NoisyDescent):
            self._start_with_noise(trials, number, plan)
            return
        whitens = whitening.is_worthwhile(self._decoder, problem, trials) & (not self._rule.penalty)
        if len(others := trials[~whitens]):
            self._start_blurred(others, number, plan, whitens=False)
        if not len(trials := trials[whitens]):
            return
        m = int(measurement_counts(problem.target[trials]).max())
        for group in trials.split(whitened_at_once(self._decoder.info, m, on_gpu=trials.device.type != "cpu")):
            self._start_blurred(group, number, plan, whitens=True)

    def run(self) -> None:
        """In rounds: all trials take a first start, then those that need it a second, and so on.

        Slots need no rounds, and take each trial through its starts as far as the first that is annealed.
        """
        trials, taken = torch.arange(len(self._problem), device=self._decoder.device), 0
        if isinstance(self._engine, SlotEngine):
            taken = self._course.plain_starts
            latents = torch.stack([self._random_latents(trials, number) for number in range(taken)], 1)
            self.tally, trace = self._engine.follow(DrawnAhead.of(self._course, latents))
            self.traces.append(trace)
        for number, attempt in list(enumerate(self._course.attempts))[taken:]:
            if not len(trials := trials[~self.tally["is_done"][trials]]):
                break
            self._take(trials, number, attempt)
        if (left := self._rule.max_iterations - self._course.attempts[0].most) > 0:
            self._complete(self.tally["was_cut_short"][:-1].nonzero()[:, 0], left)

    def _complete(self, trials: Tensor, most: int) -> None:
        """Go on with the starts that were ended early in favour of annealed ones, and have won all the same."""
        if len(trials):
            self._enter(trials, self._engine.descend(trials, self.tally["z"][trials], most=most), False)
            self.tally["starts"][trials] -= 1


def descend_with_restarts(
    decoder: Decoder, problem: Problem, rule: rules.Rule, starts: Starts, policy: rules.Restarts, traced: bool = False
) -> Estimate:
    """Run `rule` from one start after another, on the trials that need more."""
    search = _Search(decoder, problem, rule, starts, policy, traced)
    search.run()
    found = {name: values[:-1] for name, values in search.tally.items()}
    traces = [trace for trace in search.traces if trace is not None]
    stats = {name: found[name] for name in ("iterations", "starts")}
    return Estimate(
        generate(decoder, found["z"]), found["z"], found["status"], stats, torch.cat(traces)[None] if traces else None
    )
