"""Each solver's loop, over the trials of a batch and the iterations of each."""

import math
from typing import NamedTuple

from numba import intp, njit
from numpy import ndarray

from gcs_ray.core.solver import MAX_ITERATIONS, NAN, RUNNING
from gcs_ray.solvers.engines import rules
from gcs_ray.solvers.engines.compiled.algebra import copy, dot, solve_damped
from gcs_ray.solvers.engines.compiled.coasting import Coast, begin, gradient_at, loss_at
from gcs_ray.solvers.engines.compiled.lanes import entry, inner
from gcs_ray.solvers.engines.compiled.measured import MeasuredLayer, load_layer
from gcs_ray.solvers.engines.compiled.objective import Target, differentiate, evaluate, gauss_newton, trackable
from gcs_ray.solvers.engines.compiled.tracking import ACTIVATION, RELU, SIZE, WIDTH, Model, forward, reset
from gcs_ray.solvers.engines.rules import INITIAL_DAMPING

adam_schedule = inner(rules.adam_schedule)
adam_step = inner(rules.adam_step)
descent_step = inner(rules.descent_step)
gradient_status = inner(rules.gradient_status)
judge_step = inner(rules.judge_step)
progress_scale = inner(rules.progress_scale)
ridge = inner(rules.ridge)


class Batch(NamedTuple):
    """The `trials` to solve, as rows of `targets`. `z` holds their starts, and is updated in place."""

    trials: ndarray
    targets: ndarray
    group: int
    penalty: float
    k: int
    z: ndarray
    loss: ndarray
    iterations: ndarray
    status: ndarray
    history: ndarray  # the current trial's loss at each iteration
    work: ndarray


@njit(inline="always")
def _take_up(model: Model, layer: MeasuredLayer, batch: Batch, slot: int) -> Target:
    load_layer(model, layer, batch.trials[slot], slot == 0)
    for row in range(len(batch.work)):
        for i in range(batch.work.shape[1]):
            batch.work[row, i] = 0.0
    return Target(batch.targets[batch.trials[slot]], batch.group, batch.penalty, batch.k)


@njit(inline="always")
def _record(batch: Batch, slot: int, loss: float, iterations: int, status: int) -> None:
    batch.loss[slot], batch.iterations[slot], batch.status[slot] = loss, iterations, status or MAX_ITERATIONS


@entry
def generate(model: Model, latents: ndarray, signals: ndarray) -> None:
    is_gated = model.layers[-1, ACTIVATION] == RELU
    for row in range(len(latents)):
        reset(model, latents.shape[1])
        forward(model, latents[row], intp(1))
        for unit in range(signals.shape[1]):
            value = model.values[-1, unit]
            signals[row, unit] = 0.0 if is_gated and value < 0 else value


@entry
def adam(model: Model, coast: Coast, layer: MeasuredLayer, batch: Batch, tolerance: float, lr: float) -> None:
    k, history = batch.k, batch.history
    gradient, mean, square = batch.work[0, :k], batch.work[1], batch.work[2]
    for slot in range(len(batch.trials)):
        target, z = _take_up(model, layer, batch, slot), batch.z[slot]
        begin(model, coast, len(z))
        iteration = 0
        while True:
            history[iteration] = loss_at(model, target, coast, z)
            gradient_at(model, target, coast, z, gradient)
            status = gradient_status(dot(gradient, gradient, k), tolerance)
            if status != RUNNING or iteration + 1 == len(history):
                break
            iteration += 1
            rate, correction = adam_schedule(lr, iteration)
            for i in range(k):
                z[i], mean[i], square[i] = adam_step(z[i], gradient[i], mean[i], square[i], rate, correction)
        _record(batch, slot, evaluate(model, target, z, intp(1)), iteration, status)


@entry
def negation(
    model: Model,
    coast: Coast,
    mirror: Model,
    mirror_coast: Coast,
    layer: MeasuredLayer,
    batch: Batch,
    tolerance: float,
    step: float,
) -> None:
    """`mirror` follows -z, so that neither model jumps between distant regions. They share their last layer."""
    k, history = batch.k, batch.history
    gradient, opposite = batch.work[0, :k], batch.work[1]
    for slot in range(len(batch.trials)):
        target, z = _take_up(model, layer, batch, slot), batch.z[slot]
        mirror.layers[-1, SIZE], mirror.layers[-1, WIDTH] = model.layers[-1, SIZE], model.layers[-1, WIDTH]
        begin(model, coast, len(z))
        begin(mirror, mirror_coast, len(z))
        iteration = 0
        while True:
            for i in range(len(z)):
                opposite[i] = -z[i] if i < k else z[i]
            loss, opposite_loss = loss_at(model, target, coast, z), loss_at(mirror, target, mirror_coast, opposite)
            if opposite_loss < loss:
                model, coast, mirror, mirror_coast, loss = mirror, mirror_coast, model, coast, opposite_loss
                copy(z, opposite, k)
            history[iteration] = loss
            gradient_at(model, target, coast, z, gradient)
            status = gradient_status(dot(gradient, gradient, k), tolerance)
            if status != RUNNING or iteration + 1 == len(history):
                break
            iteration += 1
            for i in range(k):
                z[i] = descent_step(z[i], gradient[i], step)
        _record(batch, slot, evaluate(model, target, z, intp(1)), iteration, status)


@entry
def levenberg_marquardt(
    model: Model, coast: Coast, layer: MeasuredLayer, batch: Batch, tolerance: float, patience: int, factor: ndarray
) -> None:
    k, history, curvature, tracked = batch.k, batch.history, coast.curvature, trackable(model)
    gradient, step, candidate = batch.work[0, :k], batch.work[1], batch.work[2]
    for slot in range(len(batch.trials)):
        target, z = _take_up(model, layer, batch, slot), batch.z[slot]
        reset(model, len(z))
        copy(candidate, z, len(z))
        loss = history[0] = evaluate(model, target, z, tracked)
        loss_at_zero = dot(target.values, target.values, model.layers[-1, SIZE] // max(target.group, 1))
        taken, damping, slow, trace = True, INITIAL_DAMPING, 0, 0.0
        iteration, status = 0, RUNNING if math.isfinite(loss) else NAN
        while status == RUNNING and iteration + 1 < len(history):
            if taken:
                differentiate(model, target, z, tracked, gradient)
                gauss_newton(model, target, len(z), tracked, curvature)
                trace = 0.0
                for i in range(k):
                    trace += curvature[i * (len(curvature) // k + 1)]
            shift = ridge(damping, trace, k)
            solve_damped(step, curvature, shift, gradient, factor)
            predicted = (shift * dot(step, step, k) - dot(step, gradient, k)) / 2
            for i in range(k):
                candidate[i] = z[i] + step[i]
            new_loss = evaluate(model, target, candidate, tracked) if math.isfinite(predicted) else math.nan
            scale, goal = progress_scale(loss, loss_at_zero), tolerance * tolerance * loss_at_zero
            taken, damping, slow, status = judge_step(loss, new_loss, predicted, damping, slow, scale, goal, patience)
            if taken:
                loss = new_loss
                copy(z, candidate, k)
            iteration += 1
            history[iteration] = loss
        _record(batch, slot, loss, iteration, status)
