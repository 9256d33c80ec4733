"""Each solver's iteration, on tensors with a row for each slot. No slot waits for another, so all choices are masks.

`begin` gives the state for a start. `iterate` evaluates the state's "candidate" latent, gives the "z", "loss" and
"status" that follow, and proposes the next candidate. The slots add each start's "iteration", its "last", whether it
"is_new" and so has not been evaluated yet, and its problem's "loss_at_zero".
"""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from gcs_ray.core.batches import real_view
from gcs_ray.core.problem import Fit
from gcs_ray.core.solver import NAN, RUNNING
from gcs_ray.priors.networks.decoder import Decoder
from gcs_ray.solvers.engines import inverse, rules
from gcs_ray.solvers.engines.annealing import latent_noise, measurement_counts, prior_variances
from gcs_ray.solvers.engines.derivatives import Objective
from gcs_ray.solvers.engines.descent import Start, State, choose
from gcs_ray.solvers.engines.inverse import dot

# Below this relative residual, rounding in the decoder hides any progress.
_RESIDUAL_FLOOR = {torch.float32: 5e-7, torch.float64: 0.0}


class Steps(Protocol):
    def begin(self, start: Start) -> State: ...

    def iterate(self, objective: Objective, old: State) -> State:
        """The entries that change."""


def _differentiated(objective: Objective, z: Tensor, tolerance: float) -> tuple[State, Tensor]:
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


class _NoisySteps(NamedTuple):
    """`noise` has a row for each iteration."""

    rule: rules.NoisyDescent
    noise: Tensor

    def begin(self, start: Start) -> State:
        return {"signs": start.z.sign(), "mean": torch.zeros_like(start.z), "square": torch.zeros_like(start.z[:, :1])}

    def iterate(self, objective: Objective, old: State) -> State:
        assert isinstance(objective.problem, Fit)
        z, done = old["candidate"], old["iteration"][:, None].double()
        left = 1 - done / self.rule.max_iterations
        loss, gradient = objective.gradient(z + self.rule.noise * left * old["signs"] * self.noise[old["iteration"]])
        gradient = gradient + (loss / measurement_counts(real_view(objective.problem.target)))[:, None] * z
        mean = 0.8 * old["mean"] + 0.2 * gradient
        square = 0.95 * old["square"] + 0.05 * gradient.square().mean(1, keepdim=True)
        move = self.rule.rate * (0.1 + left) * mean / ((square / (1 - 0.95 ** (done + 1))).sqrt() + 1e-300)
        new = {"z": z, "loss": loss, "status": NAN * ~loss.isfinite()}
        return new | {"candidate": z - move, "mean": mean, "square": square}


def _unjudged(z: Tensor, damping: float) -> State:
    zeros = torch.zeros_like(z[:, 0])
    return {"gradient": torch.zeros_like(z), "damping": zeros + damping, "slow": zeros, "predicted": zeros}


def _judged(
    objective: Objective, old: State, found: State, is_forced: Tensor, rule: rules.LevenbergMarquardt
) -> tuple[State, Tensor]:
    """The state with the point that was `found` where it is better or `is_forced`; and whether it was taken."""
    scale = rules.progress_scale(old["loss"], old["loss_at_zero"])
    goal = max(rule.tolerance, _RESIDUAL_FLOOR[objective.decoder.dtype]) ** 2 * old["loss_at_zero"]
    taken, damping, slow, status = rules.judge_step(
        old["loss"], found["loss"], old["predicted"], old["damping"], old["slow"], scale, goal, rule.patience
    )
    taken = taken | is_forced
    new = {name: choose(taken, value, old[name]) for name, value in found.items()}
    new["damping"], new["slow"] = old["damping"].where(is_forced, damping), old["slow"].where(is_forced, slow)
    return new | {"status": torch.where(is_forced, NAN * ~found["loss"].isfinite(), status)}, taken


def _damped_move(curvature: Tensor, gradient: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
    """With `shift` added to the curvature's diagonal: the Newton move, and the Cholesky factor."""
    # Unlike cholesky and cholesky_solve, these do not wait for a GPU to report its errors.
    factor, failed = torch.linalg.cholesky_ex(curvature + torch.diag_embed(shift[:, None].expand_as(gradient)))
    halfway = torch.linalg.solve_triangular(factor, -gradient[..., None], upper=False)
    move = torch.linalg.solve_triangular(factor.mT, halfway, upper=True)[..., 0]
    return move.masked_fill(failed[:, None] != 0, torch.nan), factor


def _cooled(objective: Objective, old: State, new: State, schedule: rules.Annealing) -> State:
    """Where annealing ends, the descent begins from the same latent, and the count of iterations stands still."""
    assert isinstance(objective.problem, Fit)
    count, iteration = measurement_counts(real_view(objective.problem.target)), old["iteration"]
    misfit = new["loss"] / count
    level = torch.where(old["is_new"], schedule.reheating * misfit, old["level"])
    level, heat, goes_on = rules.cool(misfit, old["misfit"], level, old["heat"], old["loss_at_zero"] / count, schedule)
    ends = old["is_annealing"] & (~goes_on | (iteration == schedule.steps)) & (new["status"] == RUNNING)
    cooled = {"misfit": misfit, "level": level, "heat": heat, "is_annealing": old["is_annealing"] & ~ends}
    return cooled | {"is_new": ends, "last": torch.where(ends, iteration + old["most"], old["last"])}


class _GaussNewtonSteps(NamedTuple):
    """Levenberg-Marquardt, after any `annealing`. `variances` has each blurred layer's under N(0, I), by its number."""

    rule: rules.LevenbergMarquardt
    annealing: rules.Annealing | None
    variances: dict[int, Tensor]

    def begin(self, start: Start) -> State:
        z, most, annealed = start
        state = _unjudged(z, rules.DAMPING_AFTER_ANNEALING if annealed else rules.INITIAL_DAMPING)
        state["curvature"] = z.new_zeros(()).expand(*z.shape, z.shape[1])
        if annealed is None:
            return state
        (schedule, centres, scales), zeros = annealed, state["slow"]
        state |= {"centres": centres, "scales": scales, "is_annealing": zeros == 0}
        state |= {"level": zeros, "misfit": zeros + torch.inf, "heat": zeros + schedule.heat}
        state |= {"most": most, "last": most + schedule.steps}
        size = zeros if schedule.reheating else scales**2
        return state | {f"blur {layer}": size[:, None] * variance for layer, variance in self.variances.items()}

    def iterate(self, objective: Objective, old: State) -> State:
        point = objective.linearised(old["candidate"], {layer: old[f"blur {layer}"] for layer in self.variances})
        found = {"z": old["candidate"], "loss": point.loss, "gradient": point.gradient, "curvature": point.curvature}
        is_forced = old["is_new"] | old["is_annealing"] if self.annealing else old["is_new"]
        new, _ = _judged(objective, old, found, is_forced, self.rule)
        z, gradient, damping, prior = new["z"], new["gradient"], new["damping"], torch.zeros_like(point.loss)
        if self.annealing:
            new |= _cooled(objective, old, new, self.annealing)
            damping = damping.masked_fill(old["is_annealing"], 0.0)
            prior = (2 * new["level"] / old["scales"] ** 2).where(new["is_annealing"], 0.0)
            gradient = gradient + prior[:, None] * (z - old["centres"])
        shift = prior + rules.ridge(damping, new["curvature"].diagonal(dim1=1, dim2=2).sum(-1), z.shape[1])
        move, factor = _damped_move(new["curvature"], gradient, shift)
        new["predicted"] = (shift * dot(move, move) - dot(move, gradient)) / 2
        if self.annealing:
            move = choose(new["is_annealing"], rules.ANNEALING_STEP * move, choose(~old["is_annealing"], move, 0.0))
            new |= self._blurs(old, new, factor, point.of_layers)
        return new | {"candidate": z + move}

    def _blurs(self, old: State, new: State, factor: Tensor, of_layers: list[Tensor]) -> State:
        """Each unit's variance moves towards its variance under the latent's posterior, times the heat."""
        size, blurs = 2 * new["heat"] * new["level"], {}
        identity = torch.eye(factor.shape[1], dtype=factor.dtype, device=factor.device).expand_as(factor)
        whitening = size.sqrt()[:, None, None] * torch.linalg.solve_triangular(factor, identity, upper=False)
        for layer in self.variances:
            wanted = (whitening.to(of_layers[layer].dtype) @ of_layers[layer]).square().sum(1).double()
            blurs[f"blur {layer}"] = choose(new["is_annealing"], rules.next_variance(old[f"blur {layer}"], wanted), 0.0)
        return blurs


class _SecantSteps(NamedTuple):
    """The step without a Jacobian. Here the damping is the share of the full step that is held back."""

    rule: rules.LevenbergMarquardt

    def begin(self, start: Start) -> State:
        state = _unjudged(start.z, 0.0) | inverse.identity(start.z)
        return state | {"move": torch.zeros_like(start.z), "length": torch.zeros_like(state["slow"])}

    def iterate(self, objective: Objective, old: State) -> State:
        z, is_new = old["candidate"], old["is_new"]
        # A longer step than a latent's own size would throw the decoder into saturation.
        reach = z.shape[1] ** 0.5
        loss, gradient = objective.gradient(z)
        new, taken = _judged(objective, old, {"z": z, "loss": loss, "gradient": gradient}, is_new, self.rule)
        new["damping"] = 1 - torch.where(taken, (2 - 2 * old["damping"]).clamp(max=1), old["length"] / 2)
        # A refused step teaches as much about the curvature as one that is taken.
        expected = -old["length"][:, None] * old["gradient"]
        new |= inverse.learn(old, old["move"], gradient - old["gradient"], expected, old["iteration"] == 1)
        new["size"] = choose(is_new, 0.1 * reach / gradient.norm(dim=-1, keepdim=True).clamp(min=1e-150), new["size"])

        direction = -inverse.times(new, new["gradient"])
        length = (1 - new["damping"]).minimum(reach / direction.norm(dim=-1))
        move = length[:, None] * direction
        predicted = -dot(move, new["gradient"]) * (1 - length / 2)
        return new | {"candidate": new["z"] + move, "move": move, "length": length, "predicted": predicted}


def steps_of(rule: rules.Rule, decoder: Decoder, annealing: rules.Annealing | None) -> Steps:
    if isinstance(rule, rules.Adam):
        return _AdamSteps(rule)
    if isinstance(rule, rules.Negation):
        return _NegationSteps(rule)
    if isinstance(rule, rules.NoisyDescent):
        return _NoisySteps(rule, decoder.remember(latent_noise, rule.max_iterations + 1))
    if rule.secant:
        return _SecantSteps(rule)
    blurred = [index for index, (*_, name) in enumerate(decoder.layers.layers()) if annealing and name.endswith("relu")]
    return _GaussNewtonSteps(rule, annealing, {layer: decoder.remember(prior_variances)[layer] for layer in blurred})
