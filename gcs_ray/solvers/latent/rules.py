"""What each iterative solver does with a loss and its derivatives, written once for both engines.

The classes hold a solver's settings, and the functions are its arithmetic. numba compiles the functions for one trial's
floats, and the slot engine calls them on tensors that hold a batch. So they have no branches and call no library: a
choice is a product with a comparison, `1 - 1 * a` is "not a", and (a + b + |a - b|) / 2 is the larger of a and b.
"""

from typing import Any, NamedTuple

import numpy as np

from gcs_ray.core.prior import PriorInfo
from gcs_ray.core.solver import CONVERGED, NAN, STALLED

# A float in the compiled loops, a tensor in the slots.
Value = Any


class Adam(NamedTuple):
    """Adam on |r|^2 + penalty |z|^2, until the gradient's norm is below `tolerance`."""

    max_iterations: int
    tolerance: float
    penalty: float
    lr: float

    def suits_compiled(self, info: PriorInfo) -> bool:
        """Whether the compiled engine is the faster one for this rule. Every rule has this method.

        For a first-order rule it is so only where it can track ReLUs. Otherwise a step is a product with a vector for
        each trial, and torch does better by making those one product with a matrix.
        """
        return info.has_relu_layers


class Negation(NamedTuple):
    """Replace z by -z if that lowers the loss, and then move by `step` times the gradient of half the loss."""

    max_iterations: int
    tolerance: float
    penalty: float
    step: float

    def suits_compiled(self, info: PriorInfo) -> bool:
        return info.has_relu_layers


class LevenbergMarquardt(NamedTuple):
    """Damped Gauss-Newton steps on |r|^2 + penalty |z|^2.

    A start ends when its relative residual is below `tolerance`, at a minimum, or after `patience` slow steps in a row.
    With `secant`, BFGS updates take the place of the Jacobian, so that an iteration costs one gradient whatever k is.
    """

    max_iterations: int
    tolerance: float
    penalty: float
    patience: int
    secant: bool

    def suits_compiled(self, info: PriorInfo) -> bool:
        return not self.secant


class NoisyDescent(NamedTuple):
    """Annealing without a Jacobian: add noise to the latent, which blurs the loss, and let the noise fade to zero.

    As in `Annealing`, a prior N(0, I) on the latent is weighted by the misfit. The steps have momentum.

    Attributes:
        max_iterations: The number of steps, all of which are taken.
        penalty: The weight of |z|^2.
        noise: The noise's standard deviation in the first step.
        rate: About how far the first step moves each entry of the latent. Later steps are shorter.
    """

    max_iterations: int
    penalty: float
    noise: float
    rate: float

    def suits_compiled(self, info: PriorInfo) -> bool:
        return False


Rule = Adam | Negation | LevenbergMarquardt | NoisyDescent


def takes_jacobians(rule: Rule) -> bool:
    return isinstance(rule, LevenbergMarquardt) and not rule.secant


class RestartPolicy(NamedTuple):
    """How many starts a trial may take, and of which kinds. An exact fit always ends it.

    Attributes:
        restarts: The most starts after the first.
        agree: A trial that may have no exact fit is done once this many starts have found its lowest loss, or once that
            is within the declared noise. 0 turns off both rules, and the budget.
        budget: Such a trial also begins no further start once it has spent this many iterations.
        affine_start: Whether the first start is the fit of an affine approximation, where there is one.
        anneal: Whether some restarts are annealed.
    """

    restarts: int
    agree: int = 0
    budget: float = np.inf
    affine_start: bool = False
    anneal: bool = False


class Annealing(NamedTuple):
    """A way to a good start: fit a blurred network under a prior on the latent, and let both fade as the fit improves.

    The *misfit* is the loss divided by the number of measurements. It is taken for noise, whose variance is the
    *level*. With the prior, that noise gives the latent a Gaussian posterior. Each ReLU is replaced by its mean
    over the posterior, which smooths away the local minima that are narrower than it. No step is refused for raising
    the loss, since the loss itself keeps changing.

    Attributes:
        steps: The most that it takes.
        cooling: In one step, the level falls to no less than this fraction of itself.
        heat: The blur's variance as a multiple of the posterior's, at first. It falls whenever the fit stops improving.
        reheating: With 0, the start begins at the prior's centre, blurred by the whole prior. Otherwise it begins at a
            poor minimum, and escapes from it by setting the level to this many times the misfit there.
    """

    steps: int
    cooling: float
    heat: float
    reheating: float = 0.0


# A damping is a multiple of the curvature's mean eigenvalue.
INITIAL_DAMPING = 1e-2
# Annealing ends near a minimum, where more damping would hold the latent back in the decoder's flat directions.
DAMPING_AFTER_ANNEALING = 1e-9
# The fraction of a Gauss-Newton step that annealing takes.
ANNEALING_STEP = 0.8
# An iteration is slow if it lowers the loss by less than this fraction of `progress_scale`.
SLOW_PROGRESS = 1e-3
# A lightly damped step that promises less than this fraction of `progress_scale` marks a minimum.
NO_PROGRESS = 1e-7


def adam_schedule(lr: float, iteration: Value) -> tuple[Value, Value]:
    """The learning rate and the second moment's factor, both corrected for bias. `iteration` counts from 1."""
    return lr / (1 - 0.9**iteration), 1 / (1 - 0.999**iteration)


def adam_step(
    z: Value, gradient: Value, mean: Value, square: Value, rate: Value, correction: Value
) -> tuple[Value, ...]:
    """The new z and moments. The constants are the defaults of Kingma and Ba."""
    mean = 0.9 * mean + 0.1 * gradient
    square = 0.999 * square + 0.001 * gradient * gradient
    return z - rate * mean / ((square * correction) ** 0.5 + 1e-8), mean, square


def descent_step(z: Value, gradient: Value, step: float) -> Value:
    return z - 0.5 * step * gradient


def gradient_status(squared_norm: Value, tolerance: float) -> Value:
    """The first-order solvers' status, from the gradient's squared norm: CONVERGED, NAN, or else RUNNING,
    which is 0.
    """
    finite = squared_norm < np.inf
    return CONVERGED * (squared_norm < tolerance * tolerance) + NAN * (1 - 1 * finite)


def ridge(damping: Value, trace: Value, k: int) -> Value:
    """What a damping adds to the diagonal of a curvature with this `trace`. It is never zero, so the sum is
    definite.
    """
    return (damping + 1e-14) * trace / k + 1e-30


def progress_scale(loss: Value, loss_at_zero: Value) -> Value:
    """The yardstick for a fall in the loss: about the smaller of the loss and its distance from the loss at zero.

    Under heavy noise no latent can remove most of the loss, and every step would look slow beside the loss itself.
    """
    explained = abs(loss_at_zero - loss)
    return loss * explained / (loss + explained + 1e-300)


def judge_step(
    loss: Value,
    new_loss: Value,
    predicted: Value,
    damping: Value,
    slow_steps: Value,
    scale: Value,
    goal: Value,
    patience: int,
) -> tuple[Value, Value, Value, Value]:
    """Decide on a Levenberg-Marquardt step that has been tried.

    Args:
        loss: The loss before the step.
        new_loss: The loss after it. NaN refuses the step.
        predicted: The fall in the loss that the quadratic model promised.
        damping: The damping with which the step was made.
        slow_steps: How many steps in a row have been slow.
        scale: The `progress_scale`.
        goal: A loss that is low enough.
        patience: The number of slow steps at which a start has stalled.

    Returns:
        Whether to take the step, the next damping, the new count of slow steps, and the status.
    """
    fall = loss - new_loss
    taken = fall > 0
    slow_steps = (slow_steps + 1) * (1 - 1 * (fall > SLOW_PROGRESS * scale))
    at_minimum = (predicted <= NO_PROGRESS * scale) & (damping < INITIAL_DAMPING)
    converged = (new_loss <= goal) | (loss <= goal) | at_minimum
    status = CONVERGED * converged + STALLED * (slow_steps >= patience) * (1 - 1 * converged)
    # The damping is multiplied by 8 after a refused step, and otherwise by 2, 1/2 or 1/8, the better the promise held.
    damping = damping * 8 / (1 + 3 * taken + 12 * (fall > 0.25 * predicted) + 48 * (fall > 0.75 * predicted))
    return taken, damping, slow_steps, status


def blurred_relu(value: Value, variance: Value, leak: float) -> tuple[Value, Value]:
    """The mean and the mean slope of a leaky ReLU whose input has the mean `value` and this `variance`.

    With no variance it is the ReLU itself. The input is taken to have Epanechnikov's density, a parabola of half-width
    `reach`. Unlike a normal density, that leaves a unit exactly off when it is far below zero.
    """
    reach, size = (5 * variance) ** 0.5, abs(value)
    # This is value / reach, clipped to [-1, 1].
    place = 2 * value / (size + reach + abs(size - reach) + 1e-300)
    slope = (1 + place) * (1 + place) * (2 - place) / 4
    mean = value * slope + 3 / 16 * reach * (1 - place * place) * (1 - place * place)
    return leak * value + (1 - leak) * mean, leak + (1 - leak) * slope


def next_variance(old: Value, wanted: Value) -> Value:
    """A unit's next variance: the geometric mean of `old` and `wanted`, or `wanted` if there was no blur.

    To go the whole way at once would make the blur and the misfit oscillate.
    """
    return (old * wanted) ** 0.5 + (old == 0) * wanted


def cool(
    misfit: Value, last_misfit: Value, level: Value, heat: Value, misfit_at_zero: Value, schedule: Annealing
) -> tuple[Value, Value, Value]:
    """The next level and heat of an `Annealing`, and whether it goes on."""
    floor = schedule.cooling * level
    # The level follows the misfit, but no lower than the floor.
    level = (misfit + floor + abs(misfit - floor)) / 2
    # The blur is eased if it is the blur, and not the floor, that keeps the misfit from falling.
    heat = heat - 0.15 * heat * (misfit > 0.97 * last_misfit) * (misfit > floor)
    return level, heat, (heat > 0.02) & (level > 1e-13 * misfit_at_zero) & (level < np.inf)
