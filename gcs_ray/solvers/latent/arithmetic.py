"""Arithmetic that both engines share."""

from typing import Any

# A rule's arithmetic is written once. numba compiles it for one trial's floats, and the slot engine calls it on tensors
# that hold a batch. So a function of Values has no branches and calls no library: a choice is a product with a
# comparison, `1 - 1 * a` is "not a", and (a + b + |a - b|) / 2 is the larger of a and b.
Value = Any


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
