"""The solver `layerwise`: least squares, or else a linear program, for one layer after another."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from gcs_ray.contracts.measurement import Measurement
from gcs_ray.contracts.prior import Prior, PriorInfo
from gcs_ray.contracts.problem import Problem
from gcs_ray.contracts.sizing import CPU_BYTES, at_once
from gcs_ray.contracts.solver import CONVERGED, STALLED, Estimate, Solver
from gcs_ray.randomness.draws import Keys
from gcs_ray.runtime.errors import InputError
from gcs_ray.runtime.lazy import optimize, torch
from gcs_ray.solvers.latent.choice import generate
from gcs_ray.solvers.latent.good_fit import exact_loss

if TYPE_CHECKING:
    from torch import Tensor

    from gcs_ray.models.decoder import Decoder

# A recovered activation below this fraction of the largest is taken for a zero with rounding error.
_ZERO = 1e-9


def invert_layer(weight: Tensor, values: Tensor, active: Tensor, nonnegative: bool) -> Tensor:
    """Each trial's input h with (W h)_i = values_i on the `active` units, and (W h)_i <= values_i on the rest.

    Where there is no such h, it is the least-squares fit to the active units.
    """
    found = torch.linalg.lstsq(weight * active[..., None], (values * active)[..., None], rcond=1e-10, driver="gelsd")
    inputs: Tensor = found.solution[..., 0].clone()
    for trial in (found.rank < weight.shape[1]).nonzero()[:, 0]:
        on, off = active[trial], ~active[trial]
        constraints = (part.numpy() for part in (weight[off], values[trial, off], weight[on], values[trial, on]))
        program = optimize.linprog([0] * weight.shape[1], *constraints, (0 if nonnegative else None, None))
        if program.success:
            inputs[trial] = torch.from_numpy(program.x)
    return inputs


class LayerwiseSolver(Solver):
    """Inverts a fully connected ReLU network from its last layer back (Lei, Jalal, Dhillon and Dimakis).

    It needs the whole signal without noise, which is the measurement `identity`. Each positive output of a layer is an
    equation for that layer's input, and each zero is an inequality. Equations of full rank settle the input; otherwise
    a linear program finds one of the inputs that fit. A trial has converged if its fit is exact.
    The inversion runs on the CPU, whatever the device.
    """

    @property
    def stays_in_range(self) -> bool:
        return True

    def check(self, info: PriorInfo, measurement: Measurement, largest_m: int) -> None:
        if not info.is_relu_stack:
            raise InputError("it inverts fully connected ReLU networks only")
        if measurement.kind != "identity" or measurement.is_noisy:
            raise InputError('it needs the whole signal without noise: a measurement of kind = "identity"')

    def solve(self, prior: Prior, problem: Problem, keys: Keys) -> Estimate:
        stack, fit = cast("Decoder", prior).stack, problem.as_linear("the layerwise solver")
        if not stack or fit.operator.factors() != (None, None):
            raise InputError("the layerwise solver needs a fully connected ReLU network and the whole signal (A=None)")
        values, depth = fit.target.cpu(), len(stack.weights)
        values = values.logit() if stack.final == "sigmoid" else values
        for layer in reversed(range(depth)):
            weight, bias = stack.weights[layer].cpu().double(), stack.biases[layer]
            has_relu = stack.final == "relu" or layer + 1 < depth
            active = values > _ZERO * values.abs().amax(1, keepdim=True) if has_relu else values.isfinite()
            values = values.where(active, 0) - (0 if bias is None else bias.cpu())
            size = at_once(weight.nbytes, CPU_BYTES)
            parts = zip(values.split(size), active.split(size), strict=True)
            values = torch.cat([invert_layer(weight, *part, nonnegative=layer > 0) for part in parts])
        z = values.to(prior.device)
        x = generate(prior, z)
        status = torch.where(fit.loss(x) <= exact_loss(prior, fit), CONVERGED, STALLED)
        return Estimate(x, z, status, {"iterations": torch.full_like(status, depth)})
