"""The solvers that we are timed against. Each returns latents, from the same first starts as ours.

They get the shortcuts that a competent user would take: a linear last layer is folded into the basis once, Jacobians
are analytic, finished trials are dropped, and JAX's compilation is left out of its time.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
from scipy.optimize import least_squares
from scipy.special import expit
from workloads import Workload

import gcs_ray
from gcs_ray import Fit
from gcs_ray.contracts.batches import real_view
from gcs_ray.operators import Dense, Rows
from gcs_ray.solvers.latent.derivatives import objective_of


def hand_batched_adam(
    work: Workload,
    lr: float = 0.1,
    steps: int = 5000,
    tolerance: float = 1e-7,
    **preparation: str,
) -> np.ndarray:
    """Every trial in one batch, by autograd."""
    decoder = gcs_ray.prepare(work.module, **preparation) if preparation else work.decoder
    device = decoder.device
    objective = objective_of(decoder, work.cells[0].followed_by(work.cells[1:]), 0.0)
    z = torch.tensor(work.starts, dtype=decoder.dtype, device=device)
    mean, square, found, slots = (
        torch.zeros_like(z),
        torch.zeros_like(z),
        z.clone(),
        torch.arange(len(z), device=device),
    )
    for step in range(1, steps + 1):
        (gradient,) = torch.autograd.grad(objective.problem.loss(objective.decoder(z.requires_grad_())).sum(), z)
        z = z.detach()
        going = gradient.norm(dim=1) >= tolerance
        if not going.all():
            found[slots], keep = z, going.nonzero()[:, 0]
            z, gradient, mean, square, slots = (part[keep] for part in (z, gradient, mean, square, slots))
            objective = objective.select(keep)
            if not len(z):
                break
        mean.lerp_(gradient, 0.1)
        square.mul_(0.999).addcmul_(gradient, gradient, value=0.001)
        z.addcdiv_(mean, (square / (1 - 0.999**step)).sqrt_().add_(1e-8), value=-lr / (1 - 0.9**step))
    found[slots] = z
    return found.cpu().double().numpy()


Layer = tuple[Any, Any]


def _trials(work: Workload) -> Iterator[tuple[list[Layer], tuple[str, ...], np.ndarray]]:
    """Each trial's network, with its measurement as the last layer; the activations; and its real target."""
    network = work.decoder.module
    layers = [
        (w.numpy(), 0.0 if b is None else b.numpy()) for w, b in zip(network.weights, network.biases, strict=True)
    ]
    names = (network.activation,) * (len(layers) - 1) + (network.final,)
    foldable, table = network.final == "linear" and network.biases[-1] is None, None
    for cell in work.cells:
        operator, basis = cell.operator.factors()
        if isinstance(operator, Rows) and table is None:
            source = network.weights[-1].T if foldable else torch.eye(work.decoder.n, dtype=torch.float64)
            table = basis.forward(source.contiguous()).T.contiguous()
        for trial, target in enumerate(real_view(cell.target).numpy()):
            if isinstance(operator, Rows):
                matrix, folded = table[operator.rows[trial]] * operator.scale[trial, :, None], foldable
            elif isinstance(operator, Dense):
                matrix, folded = operator.matrix[trial], False
            else:
                yield layers, names, target
                continue
            own = real_view(matrix.T).T.contiguous().numpy() if matrix.is_complex() else matrix.numpy()
            kept = len(layers) - folded
            yield [*layers[:kept], (own, 0.0)], (*names[:kept], "linear"), target


def _finish(outputs: Any, cell: Fit, xp: Any) -> Any:
    if not cell.magnitude:
        return outputs
    return xp.hypot(outputs[::2], outputs[1::2]) if cell.operator.is_complex else abs(outputs)


def scipy_least_squares(work: Workload, method: str) -> np.ndarray:
    cell, found = work.cells[0], []
    for (layers, names, target), start in zip(_trials(work), work.starts, strict=True):
        seen: dict[str, Any] = {}

        def residual(
            z: np.ndarray, layers: Any = layers, names: Any = names, target: Any = target, seen: Any = seen
        ) -> Any:
            seen["z"], seen["slopes"] = z.copy(), []
            for (weight, bias), name in zip(layers, names, strict=True):
                z, slope = weight @ z + bias, None
                if name == "relu":
                    slope = z > 0
                    z = z * slope
                elif name == "sigmoid":
                    z = expit(z)
                    slope = z * (1 - z)
                elif name == "tanh":
                    z = np.tanh(z)
                    slope = 1 - z * z
                elif name == "softplus":
                    z, slope = np.logaddexp(0, z), expit(z)
                seen["slopes"].append(slope)
            seen["outputs"] = z
            return _finish(z, cell, np) - target

        def jacobian(z: np.ndarray, layers: Any = layers, seen: Any = seen, residual: Any = residual) -> Any:
            if not np.array_equal(z, seen["z"]):
                residual(z)
            product = None
            for (weight, _), slope in zip(layers, seen["slopes"], strict=True):
                product = weight if product is None else weight @ product
                product = product if slope is None else product * slope[:, None]
            if cell.magnitude:
                parts, sizes = 1 + cell.operator.is_complex, _finish(seen["outputs"], cell, np)
                product = (product * seen["outputs"][:, None]).reshape(len(sizes), parts, -1).sum(1) / sizes[:, None]
            return product

        found.append(least_squares(residual, start, jacobian, method=method, max_nfev=200).x)
    return np.array(found)


@cache
def _optimistix_solver(names: tuple[str, ...], cell: Fit, normal_equations: bool) -> Any:
    import jax
    import lineax
    import optimistix

    jax.config.update("jax_enable_x64", True)
    activations = {"linear": lambda x: x, "relu": jax.nn.relu, "sigmoid": jax.nn.sigmoid, "softplus": jax.nn.softplus}
    activations["tanh"] = jax.numpy.tanh

    def residual(z: Any, data: Any) -> Any:
        for (weight, bias), name in zip(data[0], names, strict=True):
            z = activations[name](weight @ z + bias)
        return _finish(z, cell, jax.numpy) - data[1]

    linear = lineax.Normal(lineax.Cholesky()) if normal_equations else lineax.QR()
    solver = optimistix.LevenbergMarquardt(rtol=1e-8, atol=1e-8, linear_solver=linear)
    return jax.jit(
        lambda z, data: optimistix.least_squares(residual, solver, z, data, max_steps=200, throw=False).value
    )


def optimistix_lm(work: Workload, normal_equations: bool = False) -> np.ndarray:
    import jax

    found, shared = [], None
    for (layers, names, target), start in zip(_trials(work), work.starts, strict=True):
        solve = _optimistix_solver(names, work.cells[0], normal_equations)
        shared = shared or jax.device_put(layers[:-1])
        found.append(np.asarray(solve(start, ([*shared, layers[-1]], target))))
    return np.array(found)


def deepinv_csgm(work: Workload) -> np.ndarray:
    """`CSGMGenerator` with its defaults, a trial at a time, since it stops on a batch's mean loss."""
    import deepinv

    model, found, starts = deepinv.models.CSGMGenerator(work.decoder), [], iter(work.starts)
    for cell in work.cells:
        for trial in torch.arange(len(cell))[:, None]:
            one = cell.select(trial).to(work.decoder.device, work.decoder.dtype)

            def measure(x: torch.Tensor, one: Fit = one, **_: object) -> torch.Tensor:
                return one.operator.forward(x).abs() if one.magnitude else real_view(one.operator.forward(x))

            start = torch.tensor(next(starts)[None], dtype=work.decoder.dtype)
            found.append(model.optimize_z(start, real_view(one.target), deepinv.physics.Physics(measure)).detach()[0])
    return torch.stack(found).double().numpy()
