"""The order of a trial's starts, and the schedule of each annealed one. All trials of a batch have the same order.

There are three kinds. A *random* one begins at a latent from N(0, I). An *opposite* one begins at minus the
best latent so far. An *annealed* one first fits a blurred network; `rules.Annealing` and `rules.NoisyDescent` say how.
Random and opposite starts are called *plain*.
"""

import itertools
from collections.abc import Iterator
from typing import Literal, NamedTuple

from gcs_ray.core.prior import PriorInfo
from gcs_ray.core.problem import Fit, Problem
from gcs_ray.solvers.latent import rules

# With Jacobians, a trial's annealed starts take these schedules in turn, each with its `AnnealingPlan.noise_factor`.
# The first and third begin afresh, and the third cools more slowly. The other two begin at the best result so far.
_SCHEDULES = (
    (rules.Annealing(steps=60, cooling=0.4, heat=2.0), 1.0),
    (rules.Annealing(steps=100, cooling=0.9, heat=1.0, reheating=1e2), 1e2),
    (rules.Annealing(steps=120, cooling=0.6, heat=5.0), 1e2),
    (rules.Annealing(steps=60, cooling=0.6, heat=2.0, reheating=1e4), 1.0),
)
# Those schedules are cut to this many steps for each entry of the latent, since a small latent gains nothing from more.
_STEPS_FOR_EACH_LATENT = 8
# Without Jacobians, the annealed starts take these pairs of `noise` and `rate` in turn, for this many steps.
_NOISY_SCHEDULES, _NOISY_STEPS = ((0.8, 0.3), (0.6, 0.15)), 300
# A schedule that is taken again would give the same result, so its prior is then centred on a random latent times this.
_CENTRE_SCALE = 0.2
# With Jacobians, a plain start is cut short after this many iterations if several annealed ones are still to come.
_ITERATIONS_BEFORE_ANNEALING = 30


class AnnealingPlan(NamedTuple):
    """The settings of one annealed start.

    Attributes:
        schedule: How it anneals.
        is_first: Whether it is the trial's first. Annealed starts tend to fail alike, so only the first counts towards
            the starts that must agree on a minimum.
        noise_factor: Whitening takes the noise's squared norm to be this many times the best loss so far.
        centre_scale: The latent's prior is centred on a random latent times this.
    """

    schedule: rules.Annealing | rules.NoisyDescent
    is_first: bool
    noise_factor: float = 0.0
    centre_scale: float = 0.0


class Attempt(NamedTuple):
    """One place in the order of starts. It is a random start unless it `is_opposite` or has `annealing`."""

    max_iterations: int
    is_opposite: bool = False
    annealing: AnnealingPlan | None = None


def _annealing_plan(number: int, k: int, rule: rules.LevenbergMarquardt) -> AnnealingPlan:
    """The plan of a trial's annealed start `number`, counted from 0 among the annealed ones."""
    if rule.secant:
        noise, rate = _NOISY_SCHEDULES[number % len(_NOISY_SCHEDULES)]
        descent = rules.NoisyDescent(min(_NOISY_STEPS, rule.max_iterations), rule.penalty, noise, rate)
        return AnnealingPlan(descent, number == 0, centre_scale=_CENTRE_SCALE)
    schedule, noise_factor = _SCHEDULES[number % len(_SCHEDULES)]
    steps = min(schedule.steps, rule.max_iterations, _STEPS_FOR_EACH_LATENT * k)
    centre_scale = _CENTRE_SCALE if number >= len(_SCHEDULES) else 0.0
    return AnnealingPlan(schedule._replace(steps=steps), number == 0, noise_factor, centre_scale)


def _kinds_of_start(
    policy: rules.RestartPolicy, info: PriorInfo, problem: Problem
) -> Iterator[Literal["random", "opposite", "annealed"]]:
    """Without end."""
    yield "random"
    # For a signal outside the range, annealed starts do no better than random ones, and take longer.
    if not (policy.anneal and isinstance(problem, Fit) and problem.noise_only):
        yield "opposite"
        yield from itertools.repeat("random")
    # The one spurious minimum of a random ReLU network lies opposite the truth. Under other networks the opposite start
    # seldom helps, so it waits, unless it is the only restart.
    elif info.is_homogeneous or policy.restarts == 1:
        yield from ("opposite", "annealed", "annealed")
    else:
        yield from ("annealed", "annealed", "opposite")
    # Annealed starts tend to fail alike, so random ones come between the later ones.
    while True:
        yield from ("random", "annealed")


def order_of_starts(policy: rules.RestartPolicy, info: PriorInfo, problem: Problem, rule: rules.Rule) -> list[Attempt]:
    """All the starts that the policy allows. Most trials are done after the first."""
    kinds = list(itertools.islice(_kinds_of_start(policy, info, problem), policy.restarts + 1))
    cuts_short = rules.takes_jacobians(rule) and kinds.count("annealed") > 1
    attempts, annealed = [], 0
    for kind in kinds:
        if kind == "annealed":
            assert isinstance(rule, rules.LevenbergMarquardt)
            attempts.append(Attempt(rule.max_iterations, annealing=_annealing_plan(annealed, info.k, rule)))
            annealed += 1
        elif cuts_short and not annealed:
            attempts.append(Attempt(min(rule.max_iterations, _ITERATIONS_BEFORE_ANNEALING), kind == "opposite"))
        else:
            attempts.append(Attempt(rule.max_iterations, kind == "opposite"))
    return attempts
