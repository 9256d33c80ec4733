"""Minimise |A x - b|^2 / 2 + alpha |K x|_1 by FISTA, for a batch and without a matrix.

The proximal step of |K x|_1 is taken through its dual, which is carried from one iteration to the next. For an
orthonormal K one dual step is exact, and is soft thresholding. For any other, a few keep pace with the iterates, as
long as the momentum is cut whenever the objective rises. Signals are held as planes (B, 1, n), or (B, 2, n) for real
and imaginary parts.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, ClassVar, NamedTuple

from pydantic import Field, PositiveFloat

from gcs_ray.core import iterates
from gcs_ray.core.batches import Batched, squared_norms
from gcs_ray.core.draws import Keys
from gcs_ray.core.lazy import torch
from gcs_ray.core.operator import Operator
from gcs_ray.core.solver import CONVERGED, MAX_ITERATIONS, Estimate
from gcs_ray.solvers._baseline import Baseline
from gcs_ray.solvers._iterative import Iterations

if TYPE_CHECKING:
    from torch import Tensor

_POWER_ITERATIONS = 15
# A step is this share of what the last curvature allows, and at most this many times the last step.
_STEP_MARGIN, _STEP_GROWTH = 0.8, 1.1
# Starting from a large alpha keeps the iterates sparse. In each iteration it falls by the first factor, and by the
# second once it is a small share of A* b, where the iterates follow it slowly.
_FADING, _SLOW_FADING, _SLOW_BELOW = 0.85, 0.98, 0.003
# Smaller signals gain nothing from single precision, whose rounding of a gradient is about this share of A* b.
_SMALLEST_SINGLE, _SINGLE_ROUNDING = 1024, 1e-7
# At the end, the squared norm of the sum of the two terms' gradients is at most this share of the penalty's.
_MOST_IMBALANCE = 3e-3
# The default alpha, as a share of the largest entry of A* b.
_RELATIVE_ALPHA = 0.002


def shrink(values: Tensor, threshold: Tensor | float) -> Tensor:
    """Soft thresholding, of the modulus if the `values` are complex."""
    return values.sgn() * (values.abs() - threshold).clamp(min=0)


def largest_eigenvalue(gram: Callable[[Tensor], Tensor], start: Tensor) -> Tensor:
    """A little more than |A|^2, of shape (B,), by the power method on x -> A* A x from the signals `start` (B, n)."""
    vector, size = start, squared_norms(start).sqrt()
    for _ in range(_POWER_ITERATIONS):
        vector = gram(vector / size[:, None].clamp(min=torch.finfo(size.dtype).tiny))
        size = squared_norms(vector).sqrt()
    return 1.1 * size


def _planes(x: Tensor) -> Tensor:
    return torch.stack([x.real, x.imag], 1) if x.is_complex() else x[:, None]


def _signals(planes: Tensor) -> Tensor:
    return torch.complex(*planes.unbind(1)) if planes.shape[1] == 2 else planes[:, 0]


def _dots(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum((1, 2), keepdim=True)


@dataclass(frozen=True)
class Penalty:
    """|K x|_1 for a real K.

    Attributes:
        squared_norm: At least |K|^2.
        dual_steps: How many are taken in an iteration.
        group: K x is this many equal parts, whose entries at one place count by their Euclidean length.
        is_orthonormal: Whether K is a basis, so that one dual step is exact.
    """

    transform: Operator
    squared_norm: float = 1.0
    dual_steps: int = 1
    group: int = 1
    is_orthonormal: bool = False

    def _grouped(self, values: Tensor) -> Tensor:
        return values.reshape(len(values), values.shape[1] * self.group, -1)

    def _clipped(self, dual: Tensor, limit: Tensor) -> Tensor:
        parts = self._grouped(dual)
        if parts.shape[1] == 1:
            return dual.clamp_min_(-limit).clamp_max_(limit)
        return parts.mul_(parts.square().sum(1, keepdim=True).rsqrt_().mul_(limit).clamp_(max=1)).view_as(dual)

    def terms(self, x: Tensor) -> Tensor:
        """(B, 1, T): what |K x|_1 is the sum of."""
        parts = self._grouped(self.transform.forward(x))
        return parts.abs() if parts.shape[1] == 1 else parts.square().sum(1, keepdim=True).sqrt_()

    def follow(self, point: Tensor, limit: Tensor, dual: Tensor, pull: Tensor) -> tuple[Tensor, Tensor]:
        """Improve the `dual` of the proximal problem at `point`, and its `pull` K* dual. The result is point - pull."""
        last_moved = dual
        for step in range(self.dual_steps):
            moved = dual.add(self.transform.forward(point - pull), alpha=1 / self.squared_norm)
            # The dual has momentum too. Its gradient is linear, so the last two steps can be extrapolated.
            ahead = last_moved.lerp(moved, 1 + step / (step + 3)) if step else moved.clone()
            last_moved, dual = moved, self._clipped(ahead, limit)
            pull = self.transform.adjoint(dual)
        return dual, pull


@dataclass(frozen=True, eq=False)
class Objective(Batched):
    """|A x - b|^2 / 2 + alpha |K x|_1, known by `back` = A* b (B, n), `energy` = |b|^2 (B,) and `alpha` (B,)."""

    axes_of_one: ClassVar[dict[str, int]] = {"back": 1, "energy": 0, "alpha": 0}

    operator: Operator
    back: Tensor
    energy: Tensor
    alpha: Tensor
    penalty: Penalty


class _State(NamedTuple):
    """Of the trials that are still running.

    Attributes:
        weight: What stands for alpha in this iteration. It falls to alpha.
        descent: Minus the misfit's gradient at x.
        age: Sets the momentum.
        gain: How far the objective has fallen since it was last looked at.
    """

    trials: Tensor
    back: Tensor
    energy: Tensor
    alpha: Tensor
    step: Tensor
    weight: Tensor
    x: Tensor
    descent: Tensor
    terms: Tensor
    last_x: Tensor
    last_descent: Tensor
    age: Tensor
    gain: Tensor
    dual: Tensor
    pull: Tensor


def _first_state(objective: Objective, gram: Callable[[Tensor], Tensor], keys: Keys) -> tuple[_State, bool]:
    """Also whether the step is to follow the curvature. A dual that lags behind needs a constant one."""
    back, alpha, penalty = _planes(objective.back), objective.alpha[:, None, None], objective.penalty
    x, terms, zeros = torch.zeros_like(back), penalty.terms(back), torch.zeros_like(alpha)
    bound = objective.operator.squared_norm_bound()
    # MRI has such a bound. It measures an image's largest coefficients, so a large alpha or step would gain little.
    weight, adapts = (
        (terms.amax(2, keepdim=True), penalty.is_orthonormal) if bound is None else (zeros + _SLOW_BELOW, False)
    )
    weight = weight.maximum(alpha)
    if adapts:
        bound = _dots(back, _planes(gram(objective.back))) / _dots(back, back)
    elif bound is None:
        bound = largest_eigenvalue(gram, keys.split("power method").normal(back.shape[2]).to(objective.back.dtype))
    step = zeros + torch.where(bound > 0, 1 / bound, 1).reshape(-1, 1, 1)
    constants = torch.arange(len(x), device=x.device), back, objective.energy[:, None, None], alpha
    dual = x.new_zeros(*x.shape[:2], penalty.transform.m)
    return _State(*constants, step, weight, x, back, 0 * terms, x, back, zeros, zeros, dual, x), adapts


def _advanced(now: _State, gram: Callable[[Tensor], Tensor], penalty: Penalty, hurry: float, adapts: bool) -> _State:
    fading = torch.where(now.weight > _SLOW_BELOW, _FADING, _SLOW_FADING).minimum((now.alpha / now.weight) ** hurry)
    weight, reach = now.alpha.maximum(fading * now.weight), 1 + now.age / (now.age + 3)
    ahead, descent_ahead = now.last_x.lerp(now.x, reach), now.last_descent.lerp(now.descent, reach)
    point = torch.addcmul(ahead, descent_ahead, now.step)
    dual, pull = penalty.follow(point, weight * now.step, now.dual, now.pull)
    x = point - pull
    descent, terms = now.back - _planes(gram(_signals(x))), penalty.terms(x)
    # Summing differences keeps a small gain from being lost in the rounding of the whole objective.
    gain = _dots(x - now.x, descent + now.descent) / 2 + weight * (now.terms - terms).sum(2, keepdim=True)
    age = torch.where(gain >= 0, now.age + 1, now.age / 2)
    step = now.step
    if adapts:
        # Along the moves of a sparse signal, the curvature is far below |A|^2.
        move = x - ahead
        allowed = _STEP_MARGIN * _dots(move, move) / _dots(move, descent_ahead - descent).abs()
        step = allowed.nan_to_num(torch.inf).clamp(step / 100, _STEP_GROWTH * step)
        dual, pull = dual * (step / now.step), pull * (step / now.step)
    return _State(*now[:4], step, weight, x, descent, terms, now.x, now.descent, age, now.gain + gain, dual, pull)


def _has_converged(now: _State, tolerance: float) -> Tensor:
    misfit = (now.energy - _dots(now.x, now.back + now.descent)).clamp(min=0) / 2
    is_level = now.gain.abs() <= tolerance * (misfit + now.alpha * now.terms.sum(2, keepdim=True))
    # A tiny alpha makes for small gains long before the end, so the two terms' gradients must also nearly cancel.
    left = now.step * now.descent - now.pull
    is_balanced = _dots(left, left) <= min(10 * tolerance, _MOST_IMBALANCE) * _dots(now.pull, now.pull)
    return (is_level & is_balanced & (now.weight == now.alpha)).flatten()


def fista(
    objective: Objective,
    max_iterations: int,
    tolerance: float,
    keys: Keys,
    shown: Callable[[Tensor, Tensor], Tensor],
    start: Tensor | None = None,
) -> Estimate:
    """Solve in the precision of `objective`, from zero or from the signals `start` (B, n).

    A trial ends when the last fifth of its iterations has changed the objective by less than the share `tolerance`.
    `shown` turns iterates, with their trials' places in the batch, into the signals for a history.
    """
    operator, next_check = objective.operator, 10
    gram = operator.gram()
    now, adapts = _first_state(objective, gram, keys)
    if start is not None:
        x, descent = _planes(start), _planes(objective.back - gram(start))
        at_start = {"x": x, "last_x": x, "descent": descent, "last_descent": descent}
        now = now._replace(**at_start, terms=objective.penalty.terms(x), weight=now.alpha)
    found, iterations = now.x.clone(), torch.full_like(now.trials, max_iterations)
    status = torch.full_like(now.trials, MAX_ITERATIONS)
    for iteration in range(1, max_iterations + 1):
        # However short the run, its second half is spent on alpha itself.
        hurry = 1 / max(max_iterations // 2 - iteration + 1, 1)
        now = _advanced(now, gram, objective.penalty, hurry, adapts)
        iterates.report_iterate(lambda now=now: shown(_signals(now.x), now.trials), now.trials)
        if iteration < next_check:
            continue
        done, next_check = _has_converged(now, tolerance), iteration + max(10, iteration // 4)
        now = now._replace(gain=torch.zeros_like(now.gain))
        if done.any():
            ended, going = now.trials[done], (~done).nonzero()[:, 0]
            found[ended], iterations[ended], status[ended] = now.x[done], iteration, CONVERGED
            now = _State(*(part[going] for part in now))
            if not len(going):
                break
            operator = operator.select(going)
            gram = operator.gram()
    found[now.trials] = now.x
    return Estimate(_signals(found), None, status, {"iterations": iterations})


class ProximalSolver(Baseline):
    """A baseline that penalises |K x|_1. Without `alpha`, each trial's is in proportion to its measurements."""

    alpha: PositiveFloat | None = None
    max_iterations: Iterations = 1000
    tolerance: Annotated[float, Field(ge=0, lt=1)] | None = None

    @property
    def given_alpha(self) -> float | None:
        """None if it is to follow the measurements."""
        return self.alpha

    def usual_tolerance(self) -> float:
        return 1e-3

    @property
    def accuracy(self) -> float:
        """The tolerance in force."""
        return self.usual_tolerance() if self.tolerance is None else self.tolerance

    def iterate(self, objective: Objective, keys: Keys, shown: Callable[[Tensor, Tensor], Tensor]) -> Estimate:
        """A subclass may know a faster way than `fista` for some operators."""
        return fista(objective, self.max_iterations, self.accuracy, keys, shown)

    def minimise(self, operator: Operator, target: Tensor, penalty: Penalty, keys: Keys, offset: float = 0) -> Estimate:
        """The signals `offset` + x. Each trial is solved in single precision if that can reach the tolerance."""
        back = operator.adjoint(target)
        back = back.to(operator.domain.dtype) if operator.domain.is_complex else back.real
        # Scaled to about 1, the squares of data in any units are within the range of single precision.
        scale = back.abs().amax(1)
        scale = torch.where(scale > 0, scale, 1)
        alpha = self.given_alpha / scale if self.given_alpha else torch.full_like(scale, _RELATIVE_ALPHA)
        whole = Objective(operator, back / scale[:, None], squared_norms(target / scale[:, None]), alpha, penalty)
        rounding = _SINGLE_ROUNDING * (squared_norms(whole.back) / back.shape[1]).sqrt()
        is_single = (self.accuracy**0.5 * alpha > 10 * rounding) & (back.shape[1] >= _SMALLEST_SINGLE)
        x, status, iterations = torch.empty_like(back), torch.empty_like(keys.trial), torch.empty_like(keys.trial)
        for dtype, chosen in ((torch.float32, is_single), (torch.float64, ~is_single)):
            if not len(some := chosen.nonzero()[:, 0]):
                continue

            def shown(signals: Tensor, trials: Tensor, scales: Tensor = scale[some, None]) -> Tensor:
                return offset + signals * scales[trials]

            own = (whole if len(some) == len(back) else whole.select(some)).to(back.device, dtype)
            own = replace(own, penalty=replace(penalty, transform=penalty.transform.to(back.device, dtype)))
            with iterates.only_trials(some):
                found = self.iterate(own, keys.select(some), shown)
            assert found.status is not None
            x[some], status[some], iterations[some] = found.x.to(x.dtype), found.status, found.stats["iterations"]
        return Estimate(offset + x * scale[:, None], None, status, {"iterations": iterations})
