"""The Lasso for a stored matrix of far more columns than rows, solved on a few columns at a time.

A solution has at most m coefficients that are not zero. So each round runs FISTA on the 2 m most promising columns, and
takes one product with the whole matrix to see whether any other is wanted. The first rounds lead down to alpha from a
large value, which keeps the right columns among the promising ones.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from gcs_ray.core import iterates
from gcs_ray.core.batches import squared_norms
from gcs_ray.core.draws import Keys
from gcs_ray.core.lazy import torch
from gcs_ray.core.operator import Domain
from gcs_ray.core.solver import CONVERGED, MAX_ITERATIONS, Estimate
from gcs_ray.operators.matrices import Dense, Identity
from gcs_ray.solvers._proximal import Objective, Penalty, fista

if TYPE_CHECKING:
    from torch import Tensor

# On the way down, alpha is this share of the largest gradient, for a round of this many iterations.
# Later rounds are longer.
_FADING, _SHORT_ROUND, _LONG_ROUND = 0.5, 30, 60
# A shorter run might end before it is down at alpha.
_FEWEST_COLUMNS, _FEWEST_ITERATIONS = 256, 600


def _size(m: int) -> int:
    return max(2 * m, _FEWEST_COLUMNS)


def suits_working_sets(objective: Objective, max_iterations: int) -> bool:
    """Whether they apply, and save enough to make up for picking the columns."""
    operator = objective.operator
    is_real_matrix = isinstance(operator, Dense) and not (operator.is_complex or operator.domain.is_complex)
    is_wide = operator.domain.n >= 4 * _size(operator.m)
    return is_real_matrix and is_wide and objective.penalty.is_orthonormal and max_iterations >= _FEWEST_ITERATIONS


def fista_on_working_sets(
    objective: Objective, max_iterations: int, tolerance: float, keys: Keys, shown: Callable[[Tensor, Tensor], Tensor]
) -> Estimate:
    """As `fista`, where `suits_working_sets`."""
    assert isinstance(objective.operator, Dense)
    basis, matrix, m = objective.penalty.transform, objective.operator.matrix, objective.operator.m
    size = _size(m)
    matrix = torch.cat([basis.forward(rows) for rows in matrix.flatten(0, -2).split(16)]).unflatten(
        0, matrix.shape[:-1]
    )
    whole = replace(objective, operator=Dense(Domain((basis.m,)), matrix), back=basis.forward(objective.back))
    penalty = Penalty(Identity(Domain((size,))), is_orthonormal=True)
    found, descent, weight = torch.zeros_like(whole.back), whole.back, whole.back.abs().amax(1)
    trials, iterations = torch.arange(len(found), device=found.device), torch.zeros_like(keys.trial)
    status = torch.full_like(trials, MAX_ITERATIONS)
    while len(trials):
        weight, x = (_FADING * descent.abs().amax(1)).clamp(whole.alpha, weight), found[trials]
        is_last = weight == whole.alpha
        chosen = (descent.abs() + weight[:, None] * x.sign().abs()).topk(size, sorted=False).indices.sort().values
        own = whole.operator.transposed().mT.expand(len(x), -1, -1).gather(2, chosen[:, None].expand(-1, m, -1))
        part = Objective(Dense(Domain((size,)), own), whole.back.gather(1, chosen), whole.energy, weight, penalty)

        def signals(values: Tensor, places: Tensor, chosen: Tensor = chosen, trials: Tensor = trials) -> Tensor:
            spread = values.new_zeros(len(values), basis.m).scatter(1, chosen[places], values)
            return shown(basis.adjoint(spread), trials[places])

        spent = int(iterations[trials].max())
        length = min(max(_LONG_ROUND, spent // 2) if is_last.all() else _SHORT_ROUND, max_iterations - spent)
        with iterates.only_trials(trials):
            # From a good start the first iterations gain little, so a round is held to a tighter tolerance.
            inner = fista(part, length, tolerance / 10, keys.select(trials), signals, x.gather(1, chosen))
        found[trials] = x = torch.zeros_like(x).scatter(1, chosen, inner.x)
        iterations[trials] += inner.stats["iterations"]
        descent = whole.back - whole.operator.gram()(x)
        excess = (descent.abs() - whole.alpha[:, None]).clamp(min=0).scatter(1, chosen, 0)
        done = is_last & (inner.status == CONVERGED) & (squared_norms(excess) <= tolerance * whole.alpha**2)
        status[trials[done]] = CONVERGED
        if len(going := (~done & (iterations[trials] < max_iterations)).nonzero()[:, 0]) < len(trials):
            whole, trials, descent, weight = whole.select(going), trials[going], descent[going], weight[going]
    return Estimate(basis.adjoint(found), None, status, {"iterations": iterations})
