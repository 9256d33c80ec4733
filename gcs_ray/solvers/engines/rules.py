"""What each iterative solver does with a loss and its derivatives, written once.

The functions are plain arithmetic without branches. The compiled loops call them on one trial's numbers, and the
torch loops on tensors that hold a batch.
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
        """Where nothing can be tracked, a step is products with vectors, and torch makes those one with a matrix."""
        return info.has_relu_layers


class Negation(NamedTuple):
    """Replace z by -z if that lowers the loss, then descend half the loss by `step` (Huang et al.)."""

    max_iterations: int
    tolerance: float
    penalty: float
    step: float

    def suits_compiled(self, info: PriorInfo) -> bool:
        return info.has_relu_layers


class LevenbergMarquardt(NamedTuple):
    """Damped Gauss-Newton steps, until the relative residual is below `tolerance` or progress ends.

    With `secant`, BFGS updates stand in for the Jacobian, so that an iteration costs one gradient whatever k is.
    """

    max_iterations: int
    tolerance: float
    penalty: float
    patience: int
    secant: bool

    def suits_compiled(self, info: PriorInfo) -> bool:
        return not self.secant


class NoisyDescent(NamedTuple):
    """Annealing for any module: descend with noise in the latent, which blurs the loss, and let the noise fade.

    As in `Annealing`, the prior N(0, I) is weighted by the misfit. Each step has momentum and a length of about `rate`
    for each latent entry. Both `noise`, its standard deviation, and `rate` are those of the first step.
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


class Restarts(NamedTuple):
    """Up to `most` more starts follow the first. With `guess`, the first is an affine fit where one is to be had.
    With `anneal`, most later ones are annealed.

    An exact fit always ends a trial. Unless `agree` is 0, so does a fit within the declared noise. Where the data are
    not declared exact, it also ends once `agree` starts have found its lowest loss, or `budget` iterations are spent.
    """

    most: int
    agree: int = 0
    budget: float = np.inf
    guess: bool = False
    anneal: bool = False


class Annealing(NamedTuple):
    """A way to a good start: fit a blurred network under a fading prior, and sharpen both as the fit improves.

    The misfit that is left is taken for noise of some variance, the `level`. With the prior, that gives the latent a
    Gaussian posterior. Each ReLU is replaced by its mean over that posterior, which smooths away the local minima that
    are narrower than it. Steps are never refused, since the loss that they descend keeps changing.

    Attributes:
        steps: The most that it takes.
        cooling: The level falls by no more than this factor in a step.
        heat: The blur's variance over the posterior's, at first. It falls whenever the fit stops improving.
        reheating: 0 to start from the prior's blur. Otherwise the start is a poor minimum, which is left by raising
            the level to this many times its misfit.
    """

    steps: int
    cooling: float
    heat: float
    reheating: float = 0.0


INITIAL_DAMPING = 1e-2
# An annealed start is near a minimum, where more would hold it back in the decoder's flat directions.
DAMPING_AFTER_ANNEALING = 1e-9
# The share of a Gauss-Newton step that annealing takes.
ANNEALING_STEP = 0.8
# An iteration is slow if it lowers the loss by less than this share of `progress_scale`.
SLOW_PROGRESS = 1e-3
# A lightly damped step that promises less than this share of `progress_scale` marks a minimum.
NO_PROGRESS = 1e-7


def adam_schedule(lr: float, iteration: Value) -> tuple[Value, Value]:
    """The rate and the second moment's correction; `iteration` counts from 1."""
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
    """The stopping rule of the first-order solvers."""
    finite = squared_norm < np.inf
    return CONVERGED * (squared_norm < tolerance * tolerance) + NAN * (1 - 1 * finite)


def ridge(damping: Value, trace: Value, k: int) -> Value:
    """What is added to the curvature's diagonal. The floor keeps it definite where the decoder is flat."""
    return (damping + 1e-14) * trace / k + 1e-30


def progress_scale(loss: Value, loss_at_zero: Value) -> Value:
    """What progress is measured against: about the smaller of the loss and what has been taken off the loss at 0.

    Under heavy noise nearly all of the loss is out of any z's reach, and every step would look slow beside it.
    """
    explained = abs(loss_at_zero - loss)
    return loss * explained / (loss + explained + 1e-300)


def judge_step(
    loss: Value,
    new_loss: Value,
    predicted: Value,
    damping: Value,
    slow: Value,
    scale: Value,
    goal: Value,
    patience: int,
) -> tuple[Value, Value, Value, Value]:
    """Whether to take a Levenberg-Marquardt step; the next damping; the count of slow steps; and the status.

    `predicted` is the fall in loss that the quadratic model promised, and `scale` is the `progress_scale`. A NaN
    `new_loss` is a refused step.
    """
    fall = loss - new_loss
    taken = fall > 0
    slow = (slow + 1) * (1 - 1 * (fall > SLOW_PROGRESS * scale))
    at_minimum = (predicted <= NO_PROGRESS * scale) & (damping < INITIAL_DAMPING)
    converged = (new_loss <= goal) | (loss <= goal) | at_minimum
    status = CONVERGED * converged + STALLED * (slow >= patience) * (1 - 1 * converged)
    damping = damping * 8 / (1 + 3 * taken + 12 * (fall > 0.25 * predicted) + 48 * (fall > 0.75 * predicted))
    return taken, damping, slow, status


def blurred_relu(value: Value, variance: Value, leak: float) -> tuple[Value, Value]:
    """The mean of a leaky ReLU whose input has this mean and variance, and its slope. With no variance, the ReLU.

    The input is taken to have Epanechnikov's density, which unlike a normal one leaves distant units exactly off.
    """
    reach, size = (5 * variance) ** 0.5, abs(value)
    place = 2 * value / (size + reach + abs(size - reach) + 1e-300)
    slope = (1 + place) * (1 + place) * (2 - place) / 4
    mean = value * slope + 3 / 16 * reach * (1 - place * place) * (1 - place * place)
    return leak * value + (1 - leak) * mean, leak + (1 - leak) * slope


def next_variance(old: Value, wanted: Value) -> Value:
    """Their geometric mean, unless there was no blur. To go the whole way makes blur and misfit oscillate."""
    return (old * wanted) ** 0.5 + (old == 0) * wanted


def cool(
    misfit: Value, last_misfit: Value, level: Value, heat: Value, misfit_at_zero: Value, schedule: Annealing
) -> tuple[Value, Value, Value]:
    """The next level and heat, and whether annealing goes on. A misfit is a loss for each measurement."""
    floor = schedule.cooling * level
    level = (misfit + floor + abs(misfit - floor)) / 2
    heat = heat - 0.15 * heat * (misfit > 0.97 * last_misfit) * (misfit > floor)
    return level, heat, (heat > 0.02) & (level > 1e-13 * misfit_at_zero) & (level < np.inf)
