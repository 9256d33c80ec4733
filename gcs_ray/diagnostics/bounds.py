"""The bounds of Berk et al., as formulas. Where a theorem has an unknown constant it is set to 1."""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from gcs_ray.core.errors import InputError
from gcs_ray.diagnostics.arguments import as_finite, require_count, require_inside
from gcs_ray.diagnostics.coherence import measurement_norm
from gcs_ray.diagnostics.regions import log_region_bound
from gcs_ray.operators.bases import Basis


def _require_coherence(alpha: float) -> None:
    # A computed coherence can pass 1 by as much as a stored basis falls short of unitary.
    if not 0 < alpha <= 1 + 1e-3:
        raise InputError(f"alpha = {alpha!r} must be a coherence: above 0 and at most 1")


def sample_complexity(
    widths: Sequence[int],
    alpha: float,
    *,
    delta: float = 0.5,
    epsilon: float = 0.01,
    differences: bool = True,
) -> float:
    """The m, up to a constant, for distortion `delta` with probability 1 - `epsilon`. It is no guarantee.

    That is Theorem II.1 and Corollary II.3; with `differences=False`, Theorem II.2. `widths` runs from k to
    n.
    """
    _require_coherence(alpha)
    require_inside("delta", delta, 0, 1)
    require_inside("epsilon", epsilon, 0, 1)
    copies = 2 if differences else 1
    logarithms = copies * log_region_bound(widths) + math.log(2 * copies * widths[0] / epsilon)
    return alpha**2 * widths[-1] / delta**2 * logarithms


def recovery_bound(
    delta: float,
    *,
    noise: float = 0.0,
    best_fit_error: float = 0.0,
    measured_model_error: float = 0.0,
    slack: float = 0.0,
) -> float:
    """Theorem II.1's bound on |x_0 - x^| for an operator whose distortion on differences is at most `delta`.

    The terms are |eta|, |x_* - x_0|, |A x_perp|, and how far the solver's residual lies above the least
    possible.
    """
    terms = {
        "delta": delta,
        "noise": noise,
        "best_fit_error": best_fit_error,
        "measured_model_error": measured_model_error,
        "slack": slack,
    }
    for name, value in terms.items():
        if not value >= 0:
            raise InputError(f"{name} = {value!r} must not be negative")
    if delta >= 1:
        return math.inf
    return ((5 + 3 * delta) * best_fit_error + 2 * noise + slack + 2 * measured_model_error) / (1 - delta)


def typical_coherence_bound(widths: Sequence[int], *, gamma: float = 2.0) -> float:
    """Theorem III.2, up to a constant: with probability 1 - 2 exp(-gamma^2) for a Gaussian last layer."""
    require_inside("gamma", gamma, 0)
    regions = log_region_bound(widths)
    k, n = widths[0], widths[-1]
    return (math.sqrt(k) + math.sqrt(math.log(n)) + math.sqrt(regions) + gamma) / math.sqrt(n)


def subspace_tail_bound(dimension: int, alpha: float, n: int, m: int, delta: float) -> float:
    """Lemma II.4: the probability that Bernoulli rows distort an alpha-coherent subspace by `delta` or more.

    This is the Bernstein inequality in the lemma's proof, which has no unknown constant.
    """
    _require_coherence(alpha)
    require_count("dimension", dimension, most=n)
    require_count("m", m, most=n)
    require_inside("delta", delta, 0)
    gap = max(delta, delta**2)
    exponent = m * gap**2 / (2 * n * alpha**2 * (1 - m / n + gap / 3))
    return min(1.0, 2 * dimension * math.exp(-exponent))


def spikiness(
    signal: Tensor | np.ndarray, basis: str | Tensor | Basis = "dct", shape: Sequence[int] | None = None
) -> float:
    """R = n |x|_U^2 / |x|^2: 1 for a signal spread evenly over the basis, n for one of its rows."""
    flat = as_finite("signal", signal).flatten()
    if not flat.any():
        raise InputError("the signal is zero, so it has no direction")
    return len(flat) * float(measurement_norm(flat, basis, shape or signal.shape) / flat.norm()) ** 2


def tail_bound(spikiness: float, m: int, t: float) -> float:
    """Proposition A.7: P(|A x|^2 >= t |x|^2) for a fixed x of this `spikiness` and Bernoulli rows.

    The proof bounds this one tail, and only for t >= R; below that the result is 1.
    """
    require_inside("spikiness", spikiness, 1 - 1e-6)
    require_count("m", m)
    require_inside("t", t, 0)
    ratio = max(t / spikiness, 1.0)
    return math.exp(-m * (ratio * math.log(ratio) - ratio + 1))


def tail_level(spikiness: float, m: int, probability: float) -> float:
    """The t at which `tail_bound` falls to this probability."""
    # Imported here because every worker of a sweep loads this package, and none needs scipy for it.
    from scipy.optimize import brentq

    require_inside("probability", probability, 0, 1)
    # s log s - s + 1 >= s once s >= e^2, which brackets the root.
    beyond = spikiness * max(math.e**2, -math.log(probability))
    return float(brentq(lambda t: tail_bound(spikiness, m, t) - probability, spikiness, beyond))
