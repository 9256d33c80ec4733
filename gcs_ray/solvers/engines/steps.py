"""Each solver's iteration on a batch of tensors. Each function starts one, and returns how to go on."""

from collections.abc import Callable

import torch
from torch import Tensor

from gcs_ray.core.batches import real_view
from gcs_ray.core.problem import Fit
from gcs_ray.core.solver import CONVERGED, NAN
from gcs_ray.priors.networks.mlp import MLP
from gcs_ray.solvers.engines import inverse, rules
from gcs_ray.solvers.engines.annealing import AnnealedStart, blurred, prior_variances
from gcs_ray.solvers.engines.derivatives import Objective
from gcs_ray.solvers.engines.inverse import dot

# Tensors with one row a trial. Every state has "z" and its "loss".
State = dict[str, Tensor]
# The state after one more iteration, and each trial's status.
Step = Callable[[Objective, State, int], tuple[State, Tensor]]
Begun = tuple[State, Tensor, Step]

# Below this relative residual, rounding in the decoder hides any progress.
_RESIDUAL_FLOOR = {torch.float32: 5e-7, torch.float64: 0.0}


def choose(mask: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    """Each trial's row of `yes` or `no`."""
    return torch.where(mask.reshape(-1, *[1] * (yes.ndim - 1)), yes, no)


def _differentiated(objective: Objective, z: Tensor, tolerance: float) -> tuple[State, Tensor]:
    loss, gradient = objective.gradient(z)
    return {"z": z, "loss": loss, "gradient": gradient}, rules.gradient_status(dot(gradient, gradient), tolerance)


def adam(objective: Objective, z: Tensor, rule: rules.Adam) -> Begun:
    def step(objective: Objective, old: State, iteration: int) -> tuple[State, Tensor]:
        schedule = rules.adam_schedule(rule.lr, iteration)
        z, mean, square = rules.adam_step(old["z"], old["gradient"], old["mean"], old["square"], *schedule)
        state, status = _differentiated(objective, z, rule.tolerance)
        return state | {"mean": mean, "square": square}, status

    state, status = _differentiated(objective, z, rule.tolerance)
    return state | {"mean": torch.zeros_like(z), "square": torch.zeros_like(z)}, status, step


def negation(objective: Objective, z: Tensor, rule: rules.Negation) -> Begun:
    def better_sign(objective: Objective, z: Tensor) -> tuple[State, Tensor]:
        return _differentiated(objective, choose(objective.loss(-z) < objective.loss(z), -z, z), rule.tolerance)

    def step(objective: Objective, old: State, _: int) -> tuple[State, Tensor]:
        return better_sign(objective, rules.descent_step(old["z"], old["gradient"], rule.step))

    return *better_sign(objective, z), step


def _judged(
    objective: Objective, old: State, new: State, predicted: Tensor, rule: rules.LevenbergMarquardt
) -> tuple[State, Tensor, Tensor]:
    """The state with the `new` point where it is better; whether it was; and the status."""
    scale = rules.progress_scale(old["loss"], old["zero"])
    goal = max(rule.tolerance, _RESIDUAL_FLOOR[objective.decoder.dtype]) ** 2 * old["zero"]
    taken, damping, slow, status = rules.judge_step(
        old["loss"], new["loss"], predicted, old["damping"], old["slow"], scale, goal, rule.patience
    )
    better = {name: choose(taken, value, old[name]) for name, value in new.items()}
    return old | better | {"damping": damping, "slow": slow}, taken, status


def _begun(objective: Objective, state: State, damping: float, step: Step) -> Begun:
    loss = state["loss"]
    state |= {"damping": torch.full_like(loss, damping), "slow": torch.zeros_like(loss)}
    return state | {"zero": objective.problem.loss_at_zero.double()}, NAN * ~loss.isfinite(), step


def _damped_step(curvature: Tensor, gradient: Tensor, damping: Tensor | float, prior: Tensor | float = 0.0) -> State:
    """The "move", the "shift" that was added to the diagonal, and the Cholesky "factor"."""
    damped = curvature.clone()
    diagonal = damped.diagonal(dim1=1, dim2=2)
    shift = prior + rules.ridge(damping, diagonal.sum(-1), gradient.shape[1])
    diagonal.add_(shift[:, None])
    # Unlike cholesky and cholesky_solve, these do not wait for a GPU to report its errors.
    factor, failed = torch.linalg.cholesky_ex(damped)
    halfway = torch.linalg.solve_triangular(factor, -gradient[..., None], upper=False)
    move = torch.linalg.solve_triangular(factor.mT, halfway, upper=True)[..., 0]
    return {"move": move.masked_fill(failed[:, None] != 0, torch.nan), "shift": shift, "factor": factor}


def anneal(objective: Objective, z: Tensor, start: AnnealedStart) -> Begun:
    network, schedule, dtype = objective.decoder.module, start.schedule, objective.decoder.dtype
    assert isinstance(network, MLP) and isinstance(objective.problem, Fit)
    blurs = [f"variances {layer}" for layer in range(len(network.weights))]

    def look_ahead(objective: Objective, state: State, reheating: float = 0.0) -> tuple[State, Tensor]:
        """Evaluate the blurred network at state["z"], and find the next latent and blur."""
        z = state["z"]
        signals, tangents, of_layers = blurred(network, z.to(dtype), [state[name] for name in blurs])
        loss, gradient, curvature = objective.linearise(z, signals, tangents)
        misfit, before = loss / state["count"], state["level"] + reheating * loss / state["count"]
        level, heat, goes_on = rules.cool(misfit, state["misfit"], before, state["heat"], state["zero"], schedule)
        prior = 2 * level / state["scales"] ** 2
        found = _damped_step(curvature, gradient + prior[:, None] * (z - state["centres"]), 0.0, prior)
        new = {"loss": loss, "misfit": misfit, "level": level, "heat": heat}
        for name, jacobian in zip(blurs, of_layers, strict=True):
            squares = torch.linalg.solve_triangular(found["factor"], jacobian.double(), upper=False).square().sum(1)
            new[name] = rules.next_variance(state[name], 2 * (heat * level)[:, None] * squares)
        return state | new | {"next": z + rules.ANNEALING_STEP * found["move"]}, CONVERGED * ~goes_on

    def step(objective: Objective, old: State, _: int) -> tuple[State, Tensor]:
        return look_ahead(objective, old | {"z": old["next"]})

    # The zeros that pad a batch are no measurements.
    target, zeros = real_view(objective.problem.target), torch.zeros_like(start.scales)
    count = (target.flip(1).abs().cumsum(1) > 0).sum(1).clamp(min=1)
    state = {"z": z, "centres": start.centres, "scales": start.scales, "count": count, "level": zeros}
    state |= {
        "zero": objective.problem.loss_at_zero / count,
        "misfit": zeros + torch.inf,
        "heat": zeros + schedule.heat,
    }
    size = zeros if schedule.reheating else start.scales**2
    variances = objective.decoder.remember(prior_variances)
    state |= {name: size[:, None] * variance for name, variance in zip(blurs, variances, strict=True)}
    return *look_ahead(objective, state, schedule.reheating), step


def levenberg_marquardt(
    objective: Objective, z: Tensor, rule: rules.LevenbergMarquardt, damping: float = rules.INITIAL_DAMPING
) -> Begun:
    def linearised(objective: Objective, z: Tensor) -> State:
        return dict(zip(("z", "loss", "gradient", "curvature"), (z, *objective.gauss_newton(z)), strict=True))

    def step(objective: Objective, old: State, _: int) -> tuple[State, Tensor]:
        found = _damped_step(old["curvature"], old["gradient"], old["damping"])
        move = found["move"]
        predicted = (found["shift"] * dot(move, move) - dot(move, old["gradient"])) / 2
        state, _taken, status = _judged(objective, old, linearised(objective, old["z"] + move), predicted, rule)
        return state, status

    if rule.secant:
        return _secant(objective, z, rule)
    return _begun(objective, linearised(objective, z), damping, step)


def _secant(objective: Objective, z: Tensor, rule: rules.LevenbergMarquardt) -> Begun:
    """The step without a Jacobian. Here the damping is the share of the full step that is held back."""
    # A longer step than a latent's own size would throw the decoder into saturation.
    reach = z.shape[1] ** 0.5

    def step(objective: Objective, old: State, iteration: int) -> tuple[State, Tensor]:
        gradient = old["gradient"]
        direction = -inverse.times(old, gradient)
        length = (1 - old["damping"]).minimum(reach / direction.norm(dim=-1))
        move = length[:, None] * direction
        new, _ = _differentiated(objective, old["z"] + move, 0.0)
        state, taken, status = _judged(objective, old, new, -dot(move, gradient) * (1 - length / 2), rule)
        state["damping"] = 1 - torch.where(taken, (2 - 2 * old["damping"]).clamp(max=1), length / 2)
        # A refused step teaches as much about the curvature as one that is taken.
        expected = -length[:, None] * gradient
        return state | inverse.learn(old, move, new["gradient"] - gradient, expected, iteration == 1), status

    state, _ = _differentiated(objective, z, 0.0)
    size = 0.1 * reach / state["gradient"].norm(dim=-1, keepdim=True).clamp(min=1e-150)
    return _begun(objective, state | inverse.scaled_identity(size, z.shape[1]), 0.0, step)
