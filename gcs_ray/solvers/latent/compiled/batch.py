"""A batch of trials as the kernels see it, and what every solver's loop does to begin, log and end one trial."""

from typing import NamedTuple

from numpy import ndarray

from gcs_ray.contracts.solver import MAX_ITERATIONS
from gcs_ray.solvers.latent.compiled.decorators import inner
from gcs_ray.solvers.latent.compiled.layers import Target, use_network_at
from gcs_ray.solvers.latent.compiled.simd import at


class Batch(NamedTuple):
    """The T trials that one call solves. A loop's `row` counts through them, and indexes the arrays of length T."""

    trials: ndarray  # (T,): their positions in the engine's whole problem
    targets: ndarray  # `Target.values` for the whole problem
    network_stride: int  # how far apart the trials' networks lie in the weights; 0 if they share one
    loss_kind: int  # as in `Target`
    penalty: float
    k: int
    z: ndarray  # (T, inputs): the first latents, which are updated in place
    loss: ndarray  # (T,)
    iterations: ndarray  # (T,)
    status: ndarray  # (T,)
    trace: ndarray  # the current trial's loss at each iteration
    kept_at: ndarray  # for each iteration: where in `iterates` its latent is kept, or -1
    iterates: ndarray  # (T, kept iterations, k), for a history
    work: ndarray  # (4, the widest layer): vectors for the loop's own use


@inner
def begin_trial(layers: ndarray, batch: Batch, row: int) -> Target:
    """Point the layers at this trial's network. Returns what it is to fit."""
    use_network_at(layers, batch.network_stride * batch.trials[row])
    return Target(at(batch.targets, batch.trials[row]), batch.loss_kind, batch.penalty, batch.k)


@inner
def log_iteration(batch: Batch, row: int, iteration: int, loss: float) -> None:
    at(batch.trace, 0)[iteration], place = loss, at(batch.kept_at, 0)[iteration]
    for i in range(batch.k if place >= 0 else 0):
        at(batch.iterates, row)[place * batch.k + i] = at(batch.z, row)[i]


@inner
def end_trial(batch: Batch, row: int, loss: float, iterations: int, status: int) -> None:
    """A trial that is still RUNNING, which is 0, has run out of iterations."""
    batch.loss[row], batch.iterations[row], batch.status[row] = loss, iterations, status or MAX_ITERATIONS
