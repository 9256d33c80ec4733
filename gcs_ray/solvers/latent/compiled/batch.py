"""A batch of trials as the kernels see it, and what every solver's loop does to begin, log and end one trial."""

from typing import NamedTuple

from numba import intp
from numpy import ndarray

from gcs_ray.core.solver import MAX_ITERATIONS
from gcs_ray.solvers.latent.compiled.decorators import inlined, kernel
from gcs_ray.solvers.latent.compiled.objective import Target
from gcs_ray.solvers.latent.compiled.operator_layer import OperatorLayer, load_layer
from gcs_ray.solvers.latent.compiled.tracking import ACTIVATION, OFFSET, RELU, Model, forward, reset


class Batch(NamedTuple):
    """The T trials that one call solves. A loop's `row` counts through them, and indexes the arrays of length T."""

    trials: ndarray  # (T,): their positions in the engine's whole problem
    targets: ndarray  # b for the whole problem
    network_stride: int  # how far apart the trials' networks lie in `Model.weights`; 0 if they share one
    magnitude_parts: int  # as in `Target`
    penalty: float
    k: int
    z: ndarray  # (T, inputs): the first latents, which are updated in place
    loss: ndarray  # (T,)
    iterations: ndarray  # (T,)
    status: ndarray  # (T,)
    trace: ndarray  # the current trial's loss at each iteration
    kept_at: ndarray  # for each iteration: where in `iterates` its latent is kept, or -1
    iterates: ndarray  # (T, kept iterations, k), for a history
    work: ndarray  # (3, inputs): vectors for the loop's own use, which are zero when a trial begins


@inlined
def use_network_at(model: Model, offset: int) -> None:
    """Point the decoder's layers at the network that begins at this `offset` in `Model.weights`."""
    shift = offset - model.layers[0, OFFSET]
    for layer in range(len(model.layers)):
        if model.layers[layer, OFFSET] >= 0:
            model.layers[layer, OFFSET] += shift


@inlined
def begin_trial(model: Model, operator: OperatorLayer, batch: Batch, row: int) -> Target:
    """Give the model this trial's network and operator. Returns what it is to fit."""
    use_network_at(model, batch.network_stride * batch.trials[row])
    load_layer(model, operator, batch.trials[row], row == 0)
    for vector in range(len(batch.work)):
        for i in range(batch.work.shape[1]):
            batch.work[vector, i] = 0.0
    return Target(batch.targets[batch.trials[row]], batch.magnitude_parts, batch.penalty, batch.k)


@inlined
def log_iteration(batch: Batch, row: int, iteration: int, loss: float) -> None:
    batch.trace[iteration], place = loss, batch.kept_at[iteration]
    for i in range(batch.k if place >= 0 else 0):
        batch.iterates[row, place, i] = batch.z[row, i]


@inlined
def end_trial(batch: Batch, row: int, loss: float, iterations: int, status: int) -> None:
    """A trial that is still RUNNING, which is 0, has run out of iterations."""
    batch.loss[row], batch.iterations[row], batch.status[row] = loss, iterations, status or MAX_ITERATIONS


@kernel
def decode(model: Model, offsets: ndarray, latents: ndarray, signals: ndarray) -> None:
    """Fill each row of `signals` with G(z), under the network at that row's offset."""
    ends_in_relu = model.layers[-1, ACTIVATION] == RELU
    for row in range(len(latents)):
        use_network_at(model, offsets[row])
        reset(model, latents.shape[1])
        forward(model, latents[row], intp(1))
        for unit in range(signals.shape[1]):
            value = model.values[-1, unit]
            signals[row, unit] = 0.0 if ends_in_relu and value < 0 else value
