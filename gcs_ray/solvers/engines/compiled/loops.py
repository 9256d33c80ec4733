"""The first-order solvers' loops, over the trials of a batch and the iterations of each."""

from typing import NamedTuple

from numba import intp, njit
from numpy import ndarray

from gcs_ray.core.solver import MAX_ITERATIONS, RUNNING
from gcs_ray.solvers.engines import rules
from gcs_ray.solvers.engines.compiled.algebra import copy, dot
from gcs_ray.solvers.engines.compiled.coasting import Coast, begin, gradient_at, loss_at
from gcs_ray.solvers.engines.compiled.lanes import entry, inner
from gcs_ray.solvers.engines.compiled.measured import MeasuredLayer, load_layer
from gcs_ray.solvers.engines.compiled.objective import Target, evaluate
from gcs_ray.solvers.engines.compiled.tracking import ACTIVATION, OFFSET, RELU, SIZE, WIDTH, Model, forward, reset

adam_schedule = inner(rules.adam_schedule)
adam_step = inner(rules.adam_step)
descent_step = inner(rules.descent_step)
gradient_status = inner(rules.gradient_status)


class Batch(NamedTuple):
    """The `trials` to solve, as rows of `targets`. `z` holds their starts, and is updated in place."""

    trials: ndarray
    targets: ndarray
    stride: int  # between the trials' networks in the model's weights; 0 if they share one
    group: int
    penalty: float
    k: int
    z: ndarray
    loss: ndarray
    iterations: ndarray
    status: ndarray
    history: ndarray  # the current trial's loss at each iteration
    places: ndarray  # for each iteration: where in `iterates` its latent is kept, or -1
    iterates: ndarray  # (trials, places, k)
    work: ndarray


@njit(inline="always")
def _use_network_at(model: Model, offset: int) -> None:
    shift = offset - model.layers[0, OFFSET]
    for layer in range(len(model.layers)):
        if model.layers[layer, OFFSET] >= 0:
            model.layers[layer, OFFSET] += shift


@njit(inline="always")
def take_up(model: Model, layer: MeasuredLayer, batch: Batch, slot: int) -> Target:
    _use_network_at(model, batch.stride * batch.trials[slot])
    load_layer(model, layer, batch.trials[slot], slot == 0)
    for row in range(len(batch.work)):
        for i in range(batch.work.shape[1]):
            batch.work[row, i] = 0.0
    return Target(batch.targets[batch.trials[slot]], batch.group, batch.penalty, batch.k)


@njit(inline="always")
def note(batch: Batch, slot: int, iteration: int, loss: float) -> None:
    batch.history[iteration], place = loss, batch.places[iteration]
    for i in range(batch.k if place >= 0 else 0):
        batch.iterates[slot, place, i] = batch.z[slot, i]


@njit(inline="always")
def record(batch: Batch, slot: int, loss: float, iterations: int, status: int) -> None:
    batch.loss[slot], batch.iterations[slot], batch.status[slot] = loss, iterations, status or MAX_ITERATIONS


@entry
def generate(model: Model, offsets: ndarray, latents: ndarray, signals: ndarray) -> None:
    is_gated = model.layers[-1, ACTIVATION] == RELU
    for row in range(len(latents)):
        _use_network_at(model, offsets[row])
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
        target, z = take_up(model, layer, batch, slot), batch.z[slot]
        begin(model, coast, len(z))
        iteration = 0
        while True:
            note(batch, slot, iteration, loss_at(model, target, coast, z))
            gradient_at(model, target, coast, z, gradient)
            status = gradient_status(dot(gradient, gradient, k), tolerance)
            if status != RUNNING or iteration + 1 == len(history):
                break
            iteration += 1
            rate, correction = adam_schedule(lr, iteration)
            for i in range(k):
                z[i], mean[i], square[i] = adam_step(z[i], gradient[i], mean[i], square[i], rate, correction)
        record(batch, slot, evaluate(model, target, z, intp(1)), iteration, status)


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
        target, z = take_up(model, layer, batch, slot), batch.z[slot]
        _use_network_at(mirror, batch.stride * batch.trials[slot])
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
            note(batch, slot, iteration, loss)
            gradient_at(model, target, coast, z, gradient)
            status = gradient_status(dot(gradient, gradient, k), tolerance)
            if status != RUNNING or iteration + 1 == len(history):
                break
            iteration += 1
            for i in range(k):
                z[i] = descent_step(z[i], gradient[i], step)
        record(batch, slot, evaluate(model, target, z, intp(1)), iteration, status)
