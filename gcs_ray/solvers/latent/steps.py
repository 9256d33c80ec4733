"""Each rule's iteration in the slot engine, on a state with a row for each slot. slots.py lists its common entries.

No slot waits for another, so one may be at its first iteration, another annealing and a third at its last. Every
choice between them is therefore a mask, and not a branch.
"""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from gcs_ray.core.problem import Fit
from gcs_ray.core.solver import NAN, RUNNING
from gcs_ray.priors.networks.decoder import Decoder
from gcs_ray.solvers.latent import bfgs, rules
from gcs_ray.solvers.latent.bfgs import dot
from gcs_ray.solvers.latent.decoder_statistics import fixed_latents, prior_variances
from gcs_ray.solvers.latent.derivatives import Objective
from gcs_ray.solvers.latent.interface import Start, State, choose

# Below this relative residual, rounding in the decoder hides any progress.
_RESIDUAL_FLOOR = {torch.float32: 5e-7, torch.float64: 0.0}


class Steps(Protocol):
    def begin(self, start: Start) -> State:
        """The rule's own entries of the state, for slots that begin these starts."""

    def iterate(self, objective: Objective, old: State) -> State:
        """Evaluate each slot's "candidate", and propose the next.

        Returns:
            The entries that change: "z", "loss", "status", "candidate" and the rule's own.
        """


def _differentiated(objective: Objective, z: Tensor, tolerance: float) -> tuple[State, Tensor]:
    """For a first-order rule, which takes every step: the state at z, and the gradient there."""
    loss, gradient = objective.gradient(z)
    return {"z": z, "loss": loss, "status": rules.gradient_status(dot(gradient, gradient), tolerance)}, gradient


class _AdamSteps(NamedTuple):
    rule: rules.Adam

    def begin(self, start: Start) -> State:
        return {"mean": torch.zeros_like(start.z), "square": torch.zeros_like(start.z)}

    def iterate(self, objective: Objective, old: State) -> State:
        new, gradient = _differentiated(objective, old["candidate"], self.rule.tolerance)
        schedule = rules.adam_schedule(self.rule.lr, old["iteration"][:, None].double() + 1)
        candidate, mean, square = rules.adam_step(new["z"], gradient, old["mean"], old["square"], *schedule)
        return new | {"candidate": candidate, "mean": mean, "square": square}


class _NegationSteps(NamedTuple):
    rule: rules.Negation

    def begin(self, start: Start) -> State:
        return {}

    def iterate(self, objective: Objective, old: State) -> State:
        z = old["candidate"]
        z = choose(objective.loss(-z) < objective.loss(z), -z, z)
        new, gradient = _differentiated(objective, z, self.rule.tolerance)
        return new | {"candidate": rules.descent_step(z, gradient, self.rule.step)}


def _real_measurements(problem: Fit) -> Tensor:
    """How many real numbers each trial measures; 1 for a trial that happened to draw no rows."""
    return (problem.m * (1 + problem.target.is_complex())).clamp(min=1)


class _NoisySteps(NamedTuple):
    """All slots share the `noise`, which has a row for each iteration, but each gives it "signs" of its own."""

    rule: rules.NoisyDescent
    noise: Tensor

    def begin(self, start: Start) -> State:
        return {"signs": start.z.sign(), "mean": torch.zeros_like(start.z), "square": torch.zeros_like(start.z[:, :1])}

    def iterate(self, objective: Objective, old: State) -> State:
        assert isinstance(objective.problem, Fit)
        z, done = old["candidate"], old["iteration"][:, None].double()
        remaining = 1 - done / self.rule.max_iterations
        noisy = z + self.rule.noise * remaining * old["signs"] * self.noise[old["iteration"]]
        loss, gradient = objective.gradient(noisy)
        # The prior N(0, I), weighted by the misfit.
        gradient = gradient + (loss / _real_measurements(objective.problem))[:, None] * z
        # Adam's step, with one second moment for all entries of the latent.
        mean = 0.8 * old["mean"] + 0.2 * gradient
        square = 0.95 * old["square"] + 0.05 * gradient.square().mean(1, keepdim=True)
        move = self.rule.rate * (0.1 + remaining) * mean / ((square / (1 - 0.95 ** (done + 1))).sqrt() + 1e-300)
        new = {"z": z, "loss": loss, "status": NAN * ~loss.isfinite()}
        return new | {"candidate": z - move, "mean": mean, "square": square}


def _before_first_step(z: Tensor, damping: float) -> State:
    """The entries that `rules.judge_step` needs, at the beginning of a start."""
    zeros = torch.zeros_like(z[:, 0])
    return {"gradient": torch.zeros_like(z), "damping": zeros + damping, "slow_steps": zeros, "predicted": zeros}


def _after_judging(
    objective: Objective, old: State, found: State, is_forced: Tensor, rule: rules.LevenbergMarquardt
) -> tuple[State, Tensor]:
    """Move each slot to the point that was `found`, if its loss is lower or the move `is_forced`.

    Returns:
        The entries that change, and whether each slot moved.
    """
    scale = rules.progress_scale(old["loss"], old["loss_at_zero"])
    goal = max(rule.tolerance, _RESIDUAL_FLOOR[objective.decoder.dtype]) ** 2 * old["loss_at_zero"]
    taken, damping, slow_steps, status = rules.judge_step(
        old["loss"], found["loss"], old["predicted"], old["damping"], old["slow_steps"], scale, goal, rule.patience
    )
    taken = taken | is_forced
    new = {name: choose(taken, value, old[name]) for name, value in found.items()}
    new["damping"] = old["damping"].where(is_forced, damping)
    new["slow_steps"] = old["slow_steps"].where(is_forced, slow_steps)
    return new | {"status": torch.where(is_forced, NAN * ~found["loss"].isfinite(), status)}, taken


def _damped_move(curvature: Tensor, gradient: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
    """The Newton step with `shift` added to the curvature's diagonal, or NaN; and that matrix's Cholesky factor."""
    # Unlike cholesky and cholesky_solve, these do not wait for a GPU to report its errors.
    factor, failed = torch.linalg.cholesky_ex(curvature + torch.diag_embed(shift[:, None].expand_as(gradient)))
    halfway = torch.linalg.solve_triangular(factor, -gradient[..., None], upper=False)
    move = torch.linalg.solve_triangular(factor.mT, halfway, upper=True)[..., 0]
    return move.masked_fill(failed[:, None] != 0, torch.nan), factor


def _cooled(objective: Objective, old: State, new: State, schedule: rules.Annealing) -> State:
    """The entries that follow the annealing schedule.

    A slot whose annealing ends is marked as new. Its latent is then evaluated again without the blur, at no cost in
    iterations, and its "max_iterations" count from there.
    """
    assert isinstance(objective.problem, Fit)
    count, iteration = _real_measurements(objective.problem), old["iteration"]
    misfit = new["loss"] / count
    level = torch.where(old["is_new"], schedule.reheating * misfit, old["level"])
    level, heat, goes_on = rules.cool(misfit, old["misfit"], level, old["heat"], old["loss_at_zero"] / count, schedule)
    ends = old["is_annealing"] & (~goes_on | (iteration == schedule.steps)) & (new["status"] == RUNNING)
    cooled = {"misfit": misfit, "level": level, "heat": heat, "is_annealing": old["is_annealing"] & ~ends}
    last_iteration = torch.where(ends, iteration + old["max_iterations"], old["last_iteration"])
    return cooled | {"is_new": ends, "last_iteration": last_iteration}


class _GaussNewtonSteps(NamedTuple):
    """Levenberg-Marquardt with Jacobians, after any `annealing`.

    `variances` has the `prior_variances` of each layer that is blurred, by the layer's number. Each such layer has an
    entry "blur NUMBER" in the state, with its units' present variances.
    """

    rule: rules.LevenbergMarquardt
    annealing: rules.Annealing | None
    variances: dict[int, Tensor]

    def begin(self, start: Start) -> State:
        z, max_iterations, annealed = start
        state = _before_first_step(z, rules.DAMPING_AFTER_ANNEALING if annealed else rules.INITIAL_DAMPING)
        state["curvature"] = z.new_zeros(()).expand(*z.shape, z.shape[1])
        if annealed is None:
            return state
        (schedule, centres, scales), zeros = annealed, state["slow_steps"]
        state |= {"centres": centres, "scales": scales, "is_annealing": zeros == 0}
        state |= {"level": zeros, "misfit": zeros + torch.inf, "heat": zeros + schedule.heat}
        state |= {"max_iterations": max_iterations, "last_iteration": max_iterations + schedule.steps}
        size = zeros if schedule.reheating else scales**2
        return state | {f"blur {layer}": size[:, None] * variance for layer, variance in self.variances.items()}

    def iterate(self, objective: Objective, old: State) -> State:
        point = objective.linearised(old["candidate"], {layer: old[f"blur {layer}"] for layer in self.variances})
        found = {"z": old["candidate"], "loss": point.loss, "gradient": point.gradient, "curvature": point.curvature}
        is_forced = old["is_new"] | old["is_annealing"] if self.annealing else old["is_new"]
        new, _ = _after_judging(objective, old, found, is_forced, self.rule)
        z, gradient, damping, prior = new["z"], new["gradient"], new["damping"], torch.zeros_like(point.loss)
        if self.annealing:
            # While a slot anneals, the curvature of its prior takes the place of the damping.
            new |= _cooled(objective, old, new, self.annealing)
            damping = damping.masked_fill(old["is_annealing"], 0.0)
            prior = (2 * new["level"] / old["scales"] ** 2).where(new["is_annealing"], 0.0)
            gradient = gradient + prior[:, None] * (z - old["centres"])
        shift = prior + rules.ridge(damping, new["curvature"].diagonal(dim1=1, dim2=2).sum(-1), z.shape[1])
        move, factor = _damped_move(new["curvature"], gradient, shift)
        new["predicted"] = (shift * dot(move, move) - dot(move, gradient)) / 2
        if self.annealing:
            # A slot whose annealing has just ended stays where it is.
            move = choose(new["is_annealing"], rules.ANNEALING_STEP * move, choose(~old["is_annealing"], move, 0.0))
            new |= self._blurs(old, new, factor, point.layer_jacobians)
        return new | {"candidate": z + move}

    def _blurs(self, old: State, new: State, factor: Tensor, layer_jacobians: list[Tensor]) -> State:
        """Move each unit's variance towards its variance under the latent's posterior, times the heat.

        The posterior's covariance is 2 level (L L')^-1, where L is `factor`.
        """
        size, blurs = 2 * new["heat"] * new["level"], {}
        identity = torch.eye(factor.shape[1], dtype=factor.dtype, device=factor.device).expand_as(factor)
        root = size.sqrt()[:, None, None] * torch.linalg.solve_triangular(factor, identity, upper=False)
        for layer in self.variances:
            wanted = (root.to(layer_jacobians[layer].dtype) @ layer_jacobians[layer]).square().sum(1).double()
            blurs[f"blur {layer}"] = choose(new["is_annealing"], rules.next_variance(old[f"blur {layer}"], wanted), 0.0)
        return blurs


class _SecantSteps(NamedTuple):
    """Levenberg-Marquardt's rules with BFGS steps, which need no Jacobian.

    The step is a fraction, its "length", of the full BFGS step. Here the "damping" is one minus that fraction.
    """

    rule: rules.LevenbergMarquardt

    def begin(self, start: Start) -> State:
        state = _before_first_step(start.z, 0.0) | bfgs.identity(start.z)
        return state | {"move": torch.zeros_like(start.z), "length": torch.zeros_like(state["slow_steps"])}

    def iterate(self, objective: Objective, old: State) -> State:
        z, is_new = old["candidate"], old["is_new"]
        # A longer step than a latent's own size would throw the decoder into saturation.
        reach = z.shape[1] ** 0.5
        loss, gradient = objective.gradient(z)
        new, taken = _after_judging(objective, old, {"z": z, "loss": loss, "gradient": gradient}, is_new, self.rule)
        # The length doubles after a step that is taken, up to 1, and halves after one that is refused.
        new["damping"] = 1 - torch.where(taken, (2 - 2 * old["damping"]).clamp(max=1), old["length"] / 2)
        # A refused step teaches as much about the curvature as one that is taken.
        expected = -old["length"][:, None] * old["gradient"]
        new |= bfgs.updated(old, old["move"], gradient - old["gradient"], expected, old["iteration"] == 1)
        # A start's first step is a tenth of the reach.
        new["size"] = choose(is_new, 0.1 * reach / gradient.norm(dim=-1, keepdim=True).clamp(min=1e-150), new["size"])

        direction = -bfgs.times(new, new["gradient"])
        length = (1 - new["damping"]).minimum(reach / direction.norm(dim=-1))
        move = length[:, None] * direction
        predicted = -dot(move, new["gradient"]) * (1 - length / 2)
        return new | {"candidate": new["z"] + move, "move": move, "length": length, "predicted": predicted}


def steps_of(rule: rules.Rule, decoder: Decoder, annealing: rules.Annealing | None) -> Steps:
    """The iteration of this rule, for starts that are all annealed by this schedule, or none of which are."""
    if isinstance(rule, rules.Adam):
        return _AdamSteps(rule)
    if isinstance(rule, rules.Negation):
        return _NegationSteps(rule)
    if isinstance(rule, rules.NoisyDescent):
        return _NoisySteps(rule, decoder.remember(fixed_latents, "latent noise", rule.max_iterations + 1))
    if rule.secant:
        return _SecantSteps(rule)
    blurred = [index for index, (*_, name) in enumerate(decoder.layers.layers()) if annealing and name.endswith("relu")]
    return _GaussNewtonSteps(rule, annealing, {layer: decoder.remember(prior_variances)[layer] for layer in blurred})
