"""The course of a trial: which start it takes next, and when it has had enough. The lowest loss wins, never the truth.

Both engines follow it. It is tensor code without branches, so a GPU can restart a trial without asking the host. Its
tally has one spare row at the end, which idle slots write to under the trial number -1.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from gcs_ray.core.problem import Fit, Problem
from gcs_ray.core.solver import CONVERGED, MAX_ITERATIONS, NAN, STALLED
from gcs_ray.priors.networks.decoder import Decoder
from gcs_ray.solvers.engines import rules
from gcs_ray.solvers.engines.annealing import AnnealingPlan, annealing_plan
from gcs_ray.solvers.engines.descent import AnnealedStart, Descent, Start, State, choose

# A relative residual below this is an exact fit, which no other start could better.
EXACT_FIT = {torch.float64: 3e-7, torch.float32: 1e-5}
# Two starts have found the same minimum if their losses differ by less than this share of `rules.progress_scale`.
SAME_MINIMUM = 2e-3
# A start with Jacobians that is still creeping after this many iterations ends, if annealed ones are to follow.
_ITERATIONS_BEFORE_ANNEALING = 30


class Course(Protocol):
    """What the slot engine is told to do with a batch. `trials` are numbers in the batch, or -1."""

    @property
    def annealing(self) -> rules.Annealing | None:
        """The schedule of all its starts, if they are annealed."""

    def new_tally(self) -> State: ...

    def start(self, tally: State, trials: Tensor) -> Start:
        """The next start of each trial."""

    def close(self, tally: State, trials: Tensor, result: Descent) -> Tensor:
        """Enter a start's result in the tally. Returns whether each trial leaves its slot."""


class Attempt(NamedTuple):
    """One in the order of a trial's starts, with its `most` iterations. An opposite one begins at minus the best z."""

    most: int
    is_opposite: bool = False
    annealing: AnnealingPlan | None = None


def _kinds_of_start(policy: rules.Restarts, decoder: Decoder, problem: Problem) -> Iterator[str]:
    """Minus the best result is the way out of the one spurious minimum that a random network has.

    Annealed starts tend to fail alike, so random ones come between the later ones. For a signal outside the range
    they do no better than random ones, and take longer.
    """
    yield "random"
    if not (policy.anneal and isinstance(problem, Fit) and problem.noise_only):
        yield from itertools.chain(["opposite"], itertools.repeat("random"))
    is_like_random = decoder.info.is_homogeneous or policy.most == 1
    yield from ["opposite", "annealed", "annealed"] if is_like_random else ["annealed", "annealed", "opposite"]
    yield from itertools.cycle(["random", "annealed"])


def _attempts(policy: rules.Restarts, decoder: Decoder, problem: Problem, rule: rules.Rule) -> Iterator[Attempt]:
    kinds, most = (
        list(itertools.islice(_kinds_of_start(policy, decoder, problem), policy.most + 1)),
        rule.max_iterations,
    )
    to_come, annealed = kinds.count("annealed"), 0
    for kind in kinds:
        if kind == "annealed":
            assert isinstance(rule, rules.LevenbergMarquardt)
            yield Attempt(most, annealing=annealing_plan(annealed, decoder.k, rule))
            annealed += 1
        else:
            is_brief = rules.takes_jacobians(rule) and not annealed and to_come > 1
            yield Attempt(min(most, _ITERATIONS_BEFORE_ANNEALING) if is_brief else most, kind == "opposite")


def _blank_results(loss_at_zero: Tensor, k: int) -> State:
    loss = loss_at_zero.new_full([len(loss_at_zero) + 1], torch.inf)
    count = torch.zeros_like(loss, dtype=torch.int64)
    return {"z": loss.new_full((len(loss), k), torch.nan), "loss": loss, "iterations": count, "status": count + NAN}


class Restarting:
    """The starts that a policy allows, and when they end. The first `plain_starts` are not annealed."""

    def __init__(self, decoder: Decoder, problem: Problem, rule: rules.Rule, policy: rules.Restarts) -> None:
        self.attempts = tuple(_attempts(policy, decoder, problem, rule))
        self.plain_starts = [*(bool(attempt.annealing) for attempt in self.attempts), True].index(True)
        self._policy, self._k, self._loss_at_zero = policy, decoder.k, problem.loss_at_zero
        self._max_iterations = rule.max_iterations
        # For each trial: the loss that is low enough to end it, and whether agreement or the budget may end it too.
        self._low_enough = EXACT_FIT[decoder.dtype] ** 2 * self._loss_at_zero
        self._may_give_up = torch.full_like(self._low_enough, policy.agree > 0, dtype=torch.bool)
        within_noise = problem.loss_within_noise(decoder.k) if policy.agree and not rule.penalty else None
        if within_noise is not None and problem.noise is not None:
            self._low_enough, self._may_give_up = self._low_enough.maximum(within_noise), problem.noise > 0

    def new_tally(self) -> State:
        tally = _blank_results(self._loss_at_zero, self._k)
        tally |= {name: torch.zeros_like(tally["loss"], dtype=torch.bool) for name in ("is_done", "was_cut_short")}
        return tally | {name: torch.zeros_like(tally["iterations"]) for name in ("starts", "agreeing")}

    def opposite(self, tally: State, trials: Tensor, otherwise: Tensor) -> Tensor:
        """Minus each trial's best latent, if it has one."""
        best = tally["z"][trials]
        return (-best).where(best.isfinite(), otherwise)

    def close(self, tally: State, trials: Tensor, result: Descent, is_second_opinion: Tensor | bool) -> None:
        """Enter a start's result. One from -z is no second opinion: where the loss is even, it repeats the first."""
        old, may_give_up = {name: values[trials] for name, values in tally.items()}, self._may_give_up[trials]
        usable = (result.status != NAN) & result.loss.isfinite() & result.z.isfinite().all(1)
        loss, best = result.loss.where(usable, torch.inf), old["loss"]
        margin = SAME_MINIMUM * rules.progress_scale(loss.where(usable, 0), self._loss_at_zero[trials])
        agrees = usable & (loss - margin <= best) & is_second_opinion
        was_cut_short = (result.status == MAX_ITERATIONS) & (result.iterations < self._max_iterations)
        found = {"z": result.z, "loss": loss, "status": result.status, "was_cut_short": was_cut_short}
        new = {name: choose(loss < best, value, old[name]) for name, value in found.items()}
        new["agreeing"] = torch.where(loss + margin < best, 1, old["agreeing"] + agrees)
        new["iterations"], new["starts"] = old["iterations"] + result.iterations, old["starts"] + 1

        confirmed = (new["loss"] <= self._low_enough[trials]) | (may_give_up & (new["agreeing"] >= self._policy.agree))
        # A minimum on a kink has no small gradient to show for it.
        new["status"] = new["status"].where((new["status"] != STALLED) | ~confirmed, CONVERGED)
        is_spent = may_give_up & (new["iterations"] >= self._policy.budget) & new["loss"].isfinite()
        new["is_done"] = confirmed | is_spent
        for name, values in new.items():
            tally[name][trials] = values


class DrawnAhead(NamedTuple):
    """The `Course` of the plain starts of `restarting`, with their random `latents` (B, starts, k) on the device."""

    restarting: Restarting
    latents: Tensor
    most: Tensor
    is_opposite: Tensor
    annealing: None = None

    @classmethod
    def of(cls, restarting: Restarting, latents: Tensor) -> "DrawnAhead":
        attempts = [attempt[:2] for attempt in restarting.attempts[: latents.shape[1]]]
        most, is_opposite = torch.tensor(attempts, dtype=torch.int64, device=latents.device).T.contiguous()
        return cls(restarting, latents, most.clone(), is_opposite != 0)

    def new_tally(self) -> State:
        return self.restarting.new_tally()

    def _number(self, tally: State, trials: Tensor) -> Tensor:
        return tally["starts"][trials].clamp(max=len(self.most) - 1)

    def start(self, tally: State, trials: Tensor) -> Start:
        number = self._number(tally, trials)
        z = self.latents[trials, number]
        return Start(choose(self.is_opposite[number], self.restarting.opposite(tally, trials, z), z), self.most[number])

    def close(self, tally: State, trials: Tensor, result: Descent) -> Tensor:
        self.restarting.close(tally, trials, result, ~self.is_opposite[self._number(tally, trials)])
        return tally["is_done"][trials] | (tally["starts"][trials] >= len(self.most))


class OneStart(NamedTuple):
    """The `Course` of trials that each take one given start."""

    given: Start

    @property
    def annealing(self) -> rules.Annealing | None:
        return self.given.annealed.schedule if self.given.annealed else None

    def new_tally(self) -> State:
        return _blank_results(self.given.z[:, 0], self.given.z.shape[1])

    def start(self, tally: State, trials: Tensor) -> Start:
        z, most, annealed = self.given
        own = annealed and AnnealedStart(annealed.schedule, annealed.centres[trials], annealed.scales[trials])
        return Start(z[trials], most[trials], own)

    def close(self, tally: State, trials: Tensor, result: Descent) -> Tensor:
        for name, values in tally.items():
            values[trials] = getattr(result, name)
        return torch.ones_like(trials, dtype=torch.bool)
