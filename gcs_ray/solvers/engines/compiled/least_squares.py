"""Levenberg-Marquardt's loop over the trials of a batch, with annealing before it."""

import math
from typing import NamedTuple

from numba import intp, njit
from numpy import ndarray

from gcs_ray.core.solver import NAN, RUNNING
from gcs_ray.solvers.engines import rules
from gcs_ray.solvers.engines.compiled.algebra import copy, dot, solve_damped
from gcs_ray.solvers.engines.compiled.lanes import entry, inner
from gcs_ray.solvers.engines.compiled.loops import Batch, note, record, take_up
from gcs_ray.solvers.engines.compiled.measured import MeasuredLayer
from gcs_ray.solvers.engines.compiled.objective import Target, differentiate, evaluate, gauss_newton
from gcs_ray.solvers.engines.compiled.single import (
    Singles,
    narrow,
    rebuild_singles,
    row_length,
    update_blur,
    use_singles_of,
)
from gcs_ray.solvers.engines.compiled.tracking import ACTIVATION, LEAKY, RELU, SIZE, WIDTH, Model, reset
from gcs_ray.solvers.engines.rules import ANNEALING_STEP, DAMPING_AFTER_ANNEALING, INITIAL_DAMPING

cool = inner(rules.cool)
judge_step = inner(rules.judge_step)
progress_scale = inner(rules.progress_scale)
ridge = inner(rules.ridge)


class Settings(NamedTuple):
    """The first `tracked` layers' Jacobians are tracked. `annealing` has no steps if there is to be none."""

    max_iterations: int
    tolerance: float
    patience: int
    tracked: int
    annealing: rules.Annealing
    centres: ndarray  # of the prior, for each trial
    scales: ndarray  # its standard deviation, for each trial
    variances: ndarray  # of each layer's units under N(0, I)
    activations: ndarray  # each layer's own
    curvature: ndarray
    factor: ndarray


@njit(inline="always")
def _set_blur(model: Model, settings: Settings, is_blurred: bool, size: float) -> None:
    for layer in range(len(model.layers)):
        own = settings.activations[layer]
        model.layers[layer, ACTIVATION] = LEAKY if is_blurred and own == RELU else own
        for unit in range(model.variances.shape[1]):
            model.variances[layer, unit] = size * settings.variances[layer, unit]


@entry
def levenberg_marquardt(model: Model, singles: Singles, layer: MeasuredLayer, batch: Batch, settings: Settings) -> None:
    """Annealing and the descent share one loop, so that what they call is compiled into it once."""
    k, annealing, curvature = batch.k, settings.annealing, settings.curvature
    gradient, step, candidate, depth = batch.work[0, :k], batch.work[1], batch.work[2], len(model.layers)
    for slot in range(len(batch.trials)):
        target, z = take_up(model, layer, batch, slot), batch.z[slot]
        if batch.stride:
            use_singles_of(singles, batch.trials[slot])
        if len(singles.weights) > 1 and (slot == 0 or layer.trial_stride or len(layer.columns) > 1):
            narrow(singles.own, row_length(model, depth - 1), model.own, layer.inputs, model.layers[-1, WIDTH])
        count = model.layers[-1, SIZE] // max(target.group, 1)
        loss_at_zero = dot(target.values, target.values, count)
        is_annealing, is_new, taken = annealing.steps > 0, True, True
        damping = DAMPING_AFTER_ANNEALING if is_annealing else INITIAL_DAMPING
        iteration, last, status, slow, tracked = 0, 0, RUNNING, 0, intp(1)
        loss = trace = predicted = level = 0.0
        heat, misfit = annealing.heat, math.inf
        copy(candidate, z, len(z))
        while True:
            if is_new:
                tracked, last = intp(1 if is_annealing else settings.tracked), iteration + settings.max_iterations
                if annealing.steps:
                    from_prior = is_annealing and not annealing.reheating
                    _set_blur(model, settings, is_annealing, from_prior * settings.scales[slot] ** 2)
                reset(model, len(z))
            new_loss = evaluate(model, target, candidate, tracked) if is_new or math.isfinite(predicted) else math.nan
            if is_new or is_annealing:
                taken, status = True, RUNNING if math.isfinite(new_loss) else NAN
            else:
                scale, goal = progress_scale(loss, loss_at_zero), settings.tolerance**2 * loss_at_zero
                taken, damping, slow, status = judge_step(
                    loss, new_loss, predicted, damping, slow, scale, goal, settings.patience
                )
            if taken:
                loss = new_loss
                copy(z, candidate, k)
            note(batch, slot, iteration, loss)
            if status != RUNNING or (iteration == last and not is_annealing):
                break

            if is_annealing:
                level = annealing.reheating * loss / count if is_new else level
                level, heat, goes_on = cool(loss / count, misfit, level, heat, loss_at_zero / count, annealing)
                misfit = loss / count
                if not goes_on or iteration == annealing.steps:
                    is_annealing, is_new = False, True
                    continue
            is_new = False
            if taken:
                trace = _linearise(model, singles, target, z, tracked, gradient, curvature)
            shift = 2 * level / settings.scales[slot] ** 2 if is_annealing else 0.0
            for i in range(k if is_annealing else 0):
                gradient[i] += shift * (z[i] - settings.centres[slot, i])
            shift += ridge(0.0 if is_annealing else damping, trace, k)
            solve_damped(step, curvature, shift, gradient, settings.factor)
            predicted = (shift * dot(step, step, k) - dot(step, gradient, k)) / 2
            for i in range(k):
                candidate[i] = z[i] + (ANNEALING_STEP if is_annealing else 1.0) * step[i]
            if is_annealing:
                update_blur(model, singles, settings.factor, 2 * heat * level)
            iteration += 1
        record(batch, slot, loss, iteration, status)


@njit(inline="always")
def _linearise(
    model: Model, singles: Singles, target: Target, z: ndarray, tracked: int, gradient: ndarray, curvature: ndarray
) -> float:
    """The gradient and curvature at the z that was last evaluated. Returns the curvature's trace."""
    differentiate(model, target, z, tracked, gradient)
    if tracked < len(model.layers) or model.layers[0, ACTIVATION] == LEAKY:
        rebuild_singles(model, singles, tracked, intp(target.k))
        gauss_newton(model, target, singles.jacobians[-1], row_length(model, len(model.layers) - 1), curvature)
    else:
        gauss_newton(model, target, model.jacobians[-1], model.layers[-1, WIDTH], curvature)
    trace = 0.0
    for i in range(target.k):
        trace += curvature[i * (len(curvature) // target.k + 1)]
    return trace
