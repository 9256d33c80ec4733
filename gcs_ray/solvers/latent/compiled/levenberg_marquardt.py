"""The kernel of `lm`. It follows the same rules, in the same order, as `Annealing` and `GaussNewton` do in torch."""

import math
from typing import NamedTuple

from numba import intp
from numpy import ndarray

from gcs_ray.core.solver import NAN, RUNNING
from gcs_ray.solvers.latent import annealing as annealing_rule
from gcs_ray.solvers.latent import damping as damping_rule
from gcs_ray.solvers.latent.annealing import ANNEALING_STEP, Schedule
from gcs_ray.solvers.latent.compiled.algebra import copy, dot, solve_damped
from gcs_ray.solvers.latent.compiled.batch import Batch, begin_trial, end_trial, log_iteration
from gcs_ray.solvers.latent.compiled.decorators import inlined, inner, kernel
from gcs_ray.solvers.latent.compiled.float32 import (
    Float32Model,
    copy_rows,
    rebuild_jacobians,
    row_length,
    update_blur,
    use_weights_of,
)
from gcs_ray.solvers.latent.compiled.objective import Target, differentiate, evaluate, gauss_newton
from gcs_ray.solvers.latent.compiled.operator_layer import OperatorLayer
from gcs_ray.solvers.latent.compiled.tracking import ACTIVATION, LEAKY, RELU, SIZE, WIDTH, Model, reset
from gcs_ray.solvers.latent.damping import DAMPING_AFTER_ANNEALING, INITIAL_DAMPING

cool = inner(annealing_rule.cool)
judge_step = inner(damping_rule.judge_step)
progress_scale = inner(damping_rule.progress_scale)
ridge = inner(damping_rule.ridge)


class Settings(NamedTuple):
    """The rule's settings, those of any annealing before it, and two matrices to work in."""

    max_iterations: int
    tolerance: float
    patience: int
    tracked: int  # how many layers are tracked, once there is no blur
    annealing: Schedule  # of 0 steps if there is none
    centres: ndarray  # (T, k): the mean of each trial's prior
    scales: ndarray  # (T,): that prior's standard deviation
    variances: ndarray  # (layer, unit): the `prior_variances`
    activations: ndarray  # each layer's activation when it is not blurred
    curvature: ndarray  # as `gauss_newton` writes it
    factor: ndarray  # (k, k), for its Cholesky factor


@inlined
def _set_blur(model: Model, settings: Settings, is_blurred: bool, size: float) -> None:
    """Make the ReLUs blurred or sharp, and set each unit's variance to `size` times its variance under the prior."""
    for layer in range(len(model.layers)):
        sharp = settings.activations[layer]
        model.layers[layer, ACTIVATION] = LEAKY if is_blurred and sharp == RELU else sharp
        for unit in range(model.variances.shape[1]):
            model.variances[layer, unit] = size * settings.variances[layer, unit]


@kernel
def levenberg_marquardt(
    model: Model, model32: Float32Model, operator: OperatorLayer, batch: Batch, settings: Settings
) -> None:
    """Anneal each trial, if the settings ask for that, and then descend.

    The two phases share one loop, so that what they call is compiled into it only once. `is_new` marks the first pass
    of either, which evaluates the latent where it stands.
    """
    k, annealing, curvature = batch.k, settings.annealing, settings.curvature
    gradient, step, candidate, depth = batch.work[0, :k], batch.work[1], batch.work[2], len(model.layers)
    for row in range(len(batch.trials)):
        target, z = begin_trial(model, operator, batch, row), batch.z[row]
        if batch.network_stride:
            use_weights_of(model32, batch.trials[row])
        # If float32 is in use and this trial's operator has just been loaded, it needs a float32 copy too.
        if len(model32.weights) > 1 and (row == 0 or operator.trial_stride or len(operator.columns) > 1):
            copy_rows(model32.own, row_length(model, depth - 1), model.own, operator.inputs, model.layers[-1, WIDTH])
        count = model.layers[-1, SIZE] // max(target.magnitude_parts, 1)
        loss_at_zero = dot(target.values, target.values, count)
        is_annealing, is_new, taken = annealing.steps > 0, True, True
        damping = DAMPING_AFTER_ANNEALING if is_annealing else INITIAL_DAMPING
        iteration, last_iteration, status, slow_steps, tracked = 0, 0, RUNNING, 0, intp(1)
        loss = trace = predicted = level = 0.0
        heat, misfit = annealing.heat, math.inf
        copy(candidate, z, len(z))
        while True:
            if is_new:
                tracked = intp(1 if is_annealing else settings.tracked)
                last_iteration = iteration + settings.max_iterations
                if annealing.steps:
                    from_prior = is_annealing and not annealing.reheating
                    _set_blur(model, settings, is_annealing, from_prior * settings.scales[row] ** 2)
                reset(model, len(z))
            # Evaluate the candidate, and judge the step to it. A step that could not be solved for is refused.
            new_loss = evaluate(model, target, candidate, tracked) if is_new or math.isfinite(predicted) else math.nan
            if is_new or is_annealing:
                taken, status = True, RUNNING if math.isfinite(new_loss) else NAN
            else:
                scale, goal = progress_scale(loss, loss_at_zero), settings.tolerance**2 * loss_at_zero
                taken, damping, slow_steps, status = judge_step(
                    loss, new_loss, predicted, damping, slow_steps, scale, goal, settings.patience
                )
            if taken:
                loss = new_loss
                copy(z, candidate, k)
            log_iteration(batch, row, iteration, loss)
            if status != RUNNING or (iteration == last_iteration and not is_annealing):
                break

            # Follow the annealing's schedule. Where it ends, begin the descent from the same latent.
            if is_annealing:
                level = annealing.reheating * loss / count if is_new else level
                level, heat, goes_on = cool(loss / count, misfit, level, heat, loss_at_zero / count, annealing)
                misfit = loss / count
                if not goes_on or iteration == annealing.steps:
                    is_annealing, is_new = False, True
                    continue
            is_new = False

            # Propose the next candidate. While annealing, the prior's curvature takes the place of the damping.
            if taken:
                trace = _linearise(model, model32, target, z, tracked, gradient, curvature)
            shift = 2 * level / settings.scales[row] ** 2 if is_annealing else 0.0
            for i in range(k if is_annealing else 0):
                gradient[i] += shift * (z[i] - settings.centres[row, i])
            shift += ridge(0.0 if is_annealing else damping, trace, k)
            solve_damped(step, curvature, shift, gradient, settings.factor)
            predicted = (shift * dot(step, step, k) - dot(step, gradient, k)) / 2
            for i in range(k):
                candidate[i] = z[i] + (ANNEALING_STEP if is_annealing else 1.0) * step[i]
            if is_annealing:
                update_blur(model, model32, settings.factor, 2 * heat * level)
            iteration += 1
        end_trial(batch, row, loss, iteration, status)


@inlined
def _linearise(
    model: Model, model32: Float32Model, target: Target, z: ndarray, tracked: int, gradient: ndarray, curvature: ndarray
) -> float:
    """Write the gradient and the curvature at the z that was last evaluated. Returns the curvature's trace."""
    differentiate(model, target, z, tracked, gradient)
    if tracked < len(model.layers) or model.layers[0, ACTIVATION] == LEAKY:
        rebuild_jacobians(model, model32, tracked, intp(target.k))
        gauss_newton(model, target, model32.jacobians[-1], row_length(model, len(model.layers) - 1), curvature)
    else:
        gauss_newton(model, target, model.jacobians[-1], model.layers[-1, WIDTH], curvature)
    trace = 0.0
    for i in range(target.k):
        trace += curvature[i * (len(curvature) // target.k + 1)]
    return trace
