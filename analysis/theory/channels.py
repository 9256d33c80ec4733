"""What one noisy look at relu(u), or at |u|, says about a number u: the scalar problems of state evolution.

u is normal around a known guess w, with variance 1. The guesses of a layer's units are themselves normal around 0.
`unknown` is the share of the mean square of u that the guesses leave open, so w has the variance 1 / `unknown` - 1.
The *information* of a look is the mean of |E[u | look] - w|^2. It is 1 for an exact look at u itself.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy import ndarray
from scipy.interpolate import RectBivariateSpline
from scipy.special import erf, expit, i0e, i1e, log_ndtr, ndtr, softmax

# A function of `unknown`, and of the look's precision, which is 1 over the variance of its noise.
Channel = Callable[[ndarray, ndarray], ndarray]

# Each channel is tabulated at these points, in a form that tends to a constant beyond them.
_ROOTS_OF_UNKNOWN, _LOG_PRECISIONS = np.linspace(1e-9, 1, 33), np.linspace(-12, 16, 29)
# A normal number lies within this many standard deviations.
_REACH = 6


def _tabulated(guesses: ndarray, cdf: Callable[[ndarray], ndarray], values: ndarray) -> Channel:
    """The mean over w of `values` (precision, w). `cdf` is that of w over its root mean square."""
    deviations = np.sqrt(_ROOTS_OF_UNKNOWN**-2 - 1).clip(min=1e-9)[:, None]
    chances = np.diff(cdf((guesses[1:] + guesses[:-1]) / 2 / deviations), prepend=0, append=1)
    spline = RectBivariateSpline(_ROOTS_OF_UNKNOWN, _LOG_PRECISIONS, chances @ values.T)
    return lambda unknown, precision: spline.ev(np.sqrt(unknown), np.log(precision.clip(min=1e-300))).clip(min=0)


def _if_positive(mean: ndarray, log_chance: ndarray) -> tuple[ndarray, ndarray]:
    """The mean and variance of N(`mean`, 1), given that it is positive, which has this `log_chance`."""
    shift = np.exp(-(mean**2) / 2 - log_chance) / np.sqrt(2 * np.pi)
    return mean + shift, (1 - shift * (mean + shift)).clip(min=0)


def _relu_given(w: ndarray, precision: float) -> tuple[ndarray, ndarray]:
    """For each guess in the column `w`: the posterior variance of relu(u), and the information, both rescaled."""
    total, noise = 1 + precision, precision**-0.5
    # The looks y lie densely near 0, where it is in doubt whether the unit is on.
    angles = np.linspace(-np.arcsinh(_REACH), np.arcsinh(_REACH + 2 * _REACH / noise), 160)
    y = noise * np.sinh(angles)
    centre = (w + precision * y) / np.sqrt(total)
    log_on, log_off = log_ndtr(centre), log_ndtr(-w)
    if_on = log_on - np.log(total) / 2 - (y - w) ** 2 * precision / total / 2
    if_off = log_off - y**2 * precision / 2
    chances, on = softmax(np.logaddexp(if_on, if_off) + np.log(np.cosh(angles)), 1), expit(if_on - if_off)
    mean, variance = _if_positive(centre, log_on)
    shift = on * mean / np.sqrt(total) - (1 - on) * _if_positive(-w, log_off)[0] - w
    return (chances * on * (variance + (1 - on) * mean**2)).sum(1), (chances * shift**2).sum(1) * total / precision


@cache
def _relu_tables() -> tuple[Channel, Channel]:
    w = np.linspace(-_REACH, _REACH, 121)
    errors, informations = zip(*(_relu_given(w[:, None], one) for one in np.exp(_LOG_PRECISIONS)), strict=True)
    return _tabulated(w, ndtr, np.array(errors)), _tabulated(w, ndtr, np.array(informations))


def relu_error(unknown: ndarray, precision: ndarray) -> ndarray:
    """The least mean squared error with which relu(u) can be estimated, from w and a look at relu(u)."""
    return _relu_tables()[0](unknown, precision) / (1 + precision)


def relu_information(unknown: ndarray, precision: ndarray) -> ndarray:
    return _relu_tables()[1](unknown, precision) * precision / (1 + precision)


@cache
def _magnitude_table(is_complex: bool) -> Channel:
    """By symmetry w is real and positive. The magnitudes lie on a grid, and the looks on a wider one."""
    w, size = np.linspace(0, 2 * _REACH, 601)[:, None], np.arange(0.05, 3 * _REACH, 0.1)
    # For each w and magnitude: the magnitude's density, and the mean of the lost sign or phase.
    if is_complex:
        density, phase = size * np.exp(-((size - w) ** 2)) * i0e(2 * size * w), i1e(2 * size * w) / i0e(2 * size * w)
    else:
        density, phase = np.exp(-((size - w) ** 2) / 2) * (1 + np.exp(-2 * size * w)), np.tanh(size * w)
    chances, informations = density / density.sum(1, keepdims=True), []
    shifts = size * phase - (chances * size * phase).sum(1, keepdims=True)
    for precision in np.exp(_LOG_PRECISIONS):
        looks = size + np.linspace(-_REACH, _REACH, len(size)) / np.sqrt(precision)
        seen = softmax(-((looks - size[:, None]) ** 2) * precision / 2, 1)
        information = (((chances * shifts) @ seen) ** 2 / (chances @ seen + 1e-300)).sum(1)
        informations.append(information * (1 + precision) / precision)
    cdf = (lambda ratio: -np.expm1(-(ratio**2))) if is_complex else (lambda ratio: erf(ratio / np.sqrt(2)))
    return _tabulated(w[:, 0], cdf, np.array(informations))


def magnitude_information(unknown: ndarray, precision: ndarray, is_complex: bool) -> ndarray:
    """The information of a look at |u|. A complex u shares its variance between its two parts."""
    return _magnitude_table(is_complex)(unknown, precision) * precision / (1 + precision)
