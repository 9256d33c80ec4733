"""Solve a batch: take each trial through its starts, on whichever engine suits it, until it is done.

start_order.py says which start comes next, and tally.py keeps the best results and says when a trial is done.
"""

import itertools
from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor

from gcs_ray.core import iterates
from gcs_ray.core.problem import Fit, Problem
from gcs_ray.core.sizing import whitened_at_once
from gcs_ray.core.solver import Estimate
from gcs_ray.priors.networks.decoder import Decoder
from gcs_ray.solvers.latent import rules, whitening
from gcs_ray.solvers.latent.affine_start import affine_fit
from gcs_ray.solvers.latent.choice import engine_for, generate
from gcs_ray.solvers.latent.decoder_statistics import latent_scales
from gcs_ray.solvers.latent.interface import AnnealedStart, Descent, choose
from gcs_ray.solvers.latent.slot_engine import SlotEngine
from gcs_ray.solvers.latent.start_order import AnnealingPlan, Attempt, order_of_starts
from gcs_ray.solvers.latent.start_queues import PlainStarts
from gcs_ray.solvers.latent.tally import StoppingRule, opposite_latents, without_spare_row

# If the noise is unknown, and annealing has left a relative residual above this, the signal is taken to lie outside the
# decoder's range. Its later starts are then random ones.
_NEAR_RANGE = 0.02

# From some trials' positions in the batch (T,) and the number of a start, counted from 0: their random latents (T, k).
RandomLatents = Callable[[Tensor, int], Tensor]


class _Search:
    """The state of one batch between its starts. Throughout, `trials` are positions in the batch."""

    def __init__(
        self,
        decoder: Decoder,
        problem: Problem,
        rule: rules.Rule,
        random_latents: RandomLatents,
        policy: rules.RestartPolicy,
        traced: bool,
    ) -> None:
        self._decoder, self._problem, self._rule, self._traced = decoder, problem, rule, traced
        self._random_latents = random_latents
        self._starts_from_affine_fit = policy.affine_start and not (problem.hides_sign or decoder.is_stacked)
        self._engine = engine_for(decoder, problem, rule, traced)
        self._attempts = order_of_starts(policy, decoder.info, problem, rule)
        self._stopping = StoppingRule(decoder, problem, rule, policy)
        self._tally = self._stopping.new_tally()
        self._traces: list[Tensor | None] = []
        # Each trial's `latent_scales`, filled in at its first annealed start, since most trials never need one.
        self._scales = torch.empty_like(self._tally["loss"])

    def run(self) -> Estimate:
        """Go in rounds: all trials take a first start, then those that are not done take a second, and so on."""
        trials = torch.arange(len(self._problem), device=self._decoder.device)
        taken = self._take_plain_starts_in_slots(self._engine, trials) if isinstance(self._engine, SlotEngine) else 0
        for number, attempt in enumerate(self._attempts[taken:], taken):
            if not len(trials := trials[~self._tally["is_done"][trials]]):
                break
            if attempt.annealing:
                self._take_annealed_start(trials, number, attempt)
            else:
                self._take_plain_start(trials, number, attempt)
        self._continue_starts_cut_short()

        best, traces = without_spare_row(self._tally), [trace for trace in self._traces if trace is not None]
        stats = {name: best[name] for name in ("iterations", "starts")}
        trace = torch.cat(traces)[None] if traces else None
        return Estimate(generate(self._decoder, best["z"]), best["z"], best["status"], stats, trace)

    def _first_latents(self, trials: Tensor, number: int) -> Tensor:
        """Where start `number` begins, if it is a random one. Start 0 is always for the whole batch."""
        z, norms = self._random_latents(trials, number), self._problem.signal_norm
        if number == 0 and self._starts_from_affine_fit:
            fit = affine_fit(self._decoder, self._problem)
            # At exactly zero a ReLU network without biases has no gradient, so such a trial keeps its random latent.
            z = choose((fit != 0).any(1), fit, z)
        if norms is not None:
            # A spiked model's loss is quartic, so a fixed step diverges from a signal that is much too large.
            z = z / (generate(self._decoder.for_trials(trials), z).norm(dim=1) / norms[trials]).clamp(min=1)[:, None]
        return z

    def _enter(self, trials: Tensor, result: Descent, is_independent: bool, is_new_start: bool = True) -> None:
        self._traces.append(result.trace)
        self._stopping.enter(self._tally, trials, result, is_independent, is_new_start)

    def _take_plain_starts_in_slots(self, engine: SlotEngine, trials: Tensor) -> int:
        """Slots need no rounds for the starts before the first annealed one. Returns how many such starts there are."""
        plain = list(itertools.takewhile(lambda attempt: not attempt.annealing, self._attempts))
        latents = torch.stack([self._first_latents(trials, number) for number in range(len(plain))], 1)
        self._traces.append(engine.work_through(PlainStarts.of(self._stopping, plain, latents), self._tally))
        return len(plain)

    def _take_plain_start(self, trials: Tensor, number: int, attempt: Attempt) -> None:
        z = self._first_latents(trials, number)
        z = opposite_latents(self._tally, trials, z) if attempt.is_opposite else z
        result = self._engine.descend(trials, z, max_iterations=attempt.max_iterations)
        self._enter(trials, result, is_independent=not attempt.is_opposite)

    def _take_annealed_start(self, trials: Tensor, number: int, attempt: Attempt) -> None:
        problem, plan = cast(Fit, self._problem), cast(AnnealingPlan, attempt.annealing)
        if problem.noise is None and not plan.is_first:
            is_near = self._tally["loss"][trials] < _NEAR_RANGE**2 * problem.loss_at_zero[trials]
            if len(far := trials[~is_near]):
                self._take_plain_start(far, number, attempt)
            if not len(trials := trials[is_near]):
                return
        if isinstance(plan.schedule, rules.NoisyDescent):
            self._anneal_by_noise(trials, number, plan)
            return
        if plan.is_first:
            self._scales[trials] = latent_scales(self._decoder, problem.select(trials))
        whitens = whitening.is_worthwhile(self._decoder, problem, trials) & (not self._rule.penalty)
        if len(others := trials[~whitens]):
            self._enter(others, self._engine.descend(others, *self._blurred_start(others, number, plan)), plan.is_first)
        if len(trials := trials[whitens]):
            m = int(problem.m[trials].clamp(min=1).max())
            for group in trials.split(whitened_at_once(self._decoder.info, m, on_gpu=trials.device.type != "cpu")):
                self._anneal_whitened(group, number, plan)

    def _anneal_by_noise(self, trials: Tensor, number: int, plan: AnnealingPlan) -> None:
        engine = engine_for(self._decoder, self._problem, cast(rules.NoisyDescent, plan.schedule), self._traced)
        annealed = engine.descend(trials, plan.centre_scale * self._first_latents(trials, number))
        everyone = torch.arange(len(trials), device=trials.device)
        self._enter(trials, self._polished(trials, annealed, everyone), plan.is_first)

    def _best_latents(self, trials: Tensor, otherwise: Tensor) -> Tensor:
        best = self._tally["z"][trials]
        return best.where(best.isfinite(), otherwise)

    def _blurred_start(self, trials: Tensor, number: int, plan: AnnealingPlan) -> tuple[Tensor, AnnealedStart]:
        """The first latents of a start that blurs the network's ReLUs, and its annealing."""
        schedule, scales = cast(rules.Annealing, plan.schedule), self._scales[trials]
        centres = self._first_latents(trials, number) * scales[:, None] * plan.centre_scale
        z = self._best_latents(trials, centres) if schedule.reheating else centres
        return z, AnnealedStart(schedule, centres, scales)

    def _anneal_whitened(self, trials: Tensor, number: int, plan: AnnealingPlan) -> None:
        decoder, problem = self._decoder.for_trials(trials), cast(Fit, self._problem.select(trials))
        z, start = self._blurred_start(trials, number, plan)
        noise = plan.noise_factor * self._tally["loss"][trials].minimum(problem.loss_at_zero)
        whitened = whitening.whitened(decoder, problem, self._best_latents(trials, start.centres), noise, start.scales)
        engine = engine_for(decoder, whitened, self._rule, self._traced)
        with iterates.only_trials(trials):
            annealed = engine.descend(torch.arange(len(trials), device=trials.device), z, start)
        # Unless the fit is exact, the two problems have their minima in slightly different places.
        loss = problem.loss(generate(decoder, annealed.z))
        is_exact = loss <= cast(rules.LevenbergMarquardt, self._rule).tolerance ** 2 * problem.loss_at_zero
        inexact = (~is_exact).nonzero()[:, 0]
        self._enter(trials, self._polished(trials, annealed._replace(loss=loss), inexact), plan.is_first)

    def _polished(self, trials: Tensor, result: Descent, rows: Tensor) -> Descent:
        """The `result` of another problem or rule, after these `rows` of it have gone on to descend the true one."""
        if not len(rows):
            return result
        then = self._engine.descend(trials[rows], result.z[rows])
        result.z[rows], result.loss[rows], result.status[rows] = then.z, then.loss, then.status
        result.iterations[rows] += then.iterations
        if result.trace is None or then.trace is None:
            return result
        return result._replace(trace=torch.cat([result.trace[:-1], then.trace]))

    def _continue_starts_cut_short(self) -> None:
        """Where a start that was cut short has won all the same, give it the rest of its iterations."""
        remaining = self._rule.max_iterations - self._attempts[0].max_iterations
        if remaining > 0 and len(trials := self._tally["was_cut_short"][:-1].nonzero()[:, 0]):
            result = self._engine.descend(trials, self._tally["z"][trials], max_iterations=remaining)
            self._enter(trials, result, is_independent=False, is_new_start=False)


def descend_with_restarts(
    decoder: Decoder,
    problem: Problem,
    rule: rules.Rule,
    random_latents: RandomLatents,
    policy: rules.RestartPolicy,
    traced: bool = False,
) -> Estimate:
    """Run `rule` from one start after another, on the trials that need more. `traced` is for a batch of one."""
    return _Search(decoder, problem, rule, random_latents, policy, traced).run()
